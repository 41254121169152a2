"""A standardised table with holes, and what the methods learn about it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernmend._coclustering.distances import Fills
from kernmend._coclustering.multiscale import swept_fills
from kernmend._gaussian.model import Gaussian, fit_gaussian
from kernmend._search.graphs import Graph
from kernmend._search.neighbours import neighbour_graph
from kernmend._search.squares import pairwise_squares, typical_distance


@dataclass(frozen=True, eq=False)
class ImputeProblem:
    """A table with mean near 0 and spread near 1, with its long axis as rows.

    `graphs` are the user's. `whole` is the model of a larger table that this one is part of.
    Columns with the same number in `owners` are the indicators of one category.
    """

    data: np.ndarray
    graphs: tuple[Graph | None, Graph | None]
    n_neighbors: int
    seed: int
    n_threads: int
    whole: Gaussian | None = None
    owners: np.ndarray | None = None

    def with_data(self, data: np.ndarray) -> "ImputeProblem":
        return replace(self, data=data)

    def part(self, rows: np.ndarray, columns: np.ndarray) -> "ImputeProblem":
        down, across = (
            graph and graph.subgraph(nodes)
            for graph, nodes in zip(self.graphs, (rows, columns), strict=True)
        )
        data = self.data[rows].take(columns, axis=1)
        owners = None if self.owners is None else self.owners[columns]
        return replace(self, data=data, graphs=(down, across), owners=owners)

    @cached_property
    def observed(self) -> np.ndarray:
        return ~np.isnan(self.data)

    @cached_property
    def known(self) -> np.ndarray:
        """The table with zeros in its holes."""
        return np.where(self.observed, self.data, 0)

    def completed(self, estimate: np.ndarray) -> np.ndarray:
        return np.where(self.observed, self.data, estimate)

    @cached_property
    def gaussian(self) -> Gaussian:
        return fit_gaussian(self.data, self.n_threads, start=self.whole)

    @cached_property
    def gaussian_fill(self) -> np.ndarray:
        return self.gaussian.fill(self.data, self.n_threads)

    @cached_property
    def fills(self) -> tuple[Fills, Fills]:
        """The multi-scale fills, along the rows and along the columns."""
        rows, columns = self.graphs
        graphs = (
            rows or neighbour_graph(self.gaussian_fill, self.n_neighbors),
            columns or neighbour_graph(self.gaussian_fill.T, self.n_neighbors),
        )
        return swept_fills(self.data, graphs, self.n_threads)

    def distances(self, axis: int) -> np.ndarray:
        """Return the distances between rows (0) or columns (1), with median near 1.

        The multi-scale distance sees local structure, and that in the Gaussian fill sees linear
        relations. Neither is the better on every table, so this is their mean.
        """
        points = self.gaussian_fill.T if axis else self.gaussian_fill
        linear = np.sqrt(pairwise_squares(points, self.n_threads, np.float32))
        return (by_median(self.fills[axis].distances()) + by_median(linear)) / 2


def by_median(distances: np.ndarray) -> np.ndarray:
    distances /= typical_distance(distances, most=2**16)
    return distances
