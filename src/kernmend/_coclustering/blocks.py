"""A table whose rows and columns have been merged into clusters."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kernmend._coclustering.penalties import Penalty
from kernmend._ext import block_tables
from kernmend._search.graphs import Graph

Pair = tuple[np.ndarray, np.ndarray]

# Starting a team of threads costs more than this many cells take.
_CELLS_PER_THREAD = 10_000


def useful_threads(cells: int, n_threads: int) -> int:
    return max(1, min(n_threads, cells // _CELLS_PER_THREAD))


def _padded_shape(*shape: int) -> tuple[int, ...]:
    return tuple(-(-n // block_tables.PANEL) * block_tables.PANEL for n in shape)


def _padded(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    out = np.zeros(_padded_shape(*array.shape), dtype)
    out[tuple(map(slice, array.shape))] = array
    return out


def in_order_of_appearance(labels: np.ndarray) -> np.ndarray:
    firsts = np.unique(labels, return_index=True)[1]
    return np.argsort(np.argsort(firsts))[labels]


@dataclass(frozen=True)
class Clusters:
    """The clusters of one axis: their graph, their padded sizes, and who belongs to which."""

    graph: Graph
    sizes: np.ndarray
    labels: np.ndarray

    @classmethod
    def singletons(cls, graph: Graph, dtype: DTypeLike) -> "Clusters":
        return cls(graph, _padded(np.ones(graph.n), dtype), np.arange(graph.n))

    def merged(self, labels: np.ndarray) -> "Clusters":
        if labels[-1] == self.graph.n - 1:  # labels count up, so nothing merges
            return self
        sizes = _padded(np.bincount(labels, self.sizes[: self.graph.n]), self.sizes.dtype)
        return Clusters(self.graph.contracted(labels), sizes, labels[self.labels])


class _Groups(NamedTuple):
    starts: np.ndarray
    members: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Blocks:
    """One value per block, with the count and the sum of the block's observed cells.

    Arrays are padded with zeros for the kernels. `spread` is the sum of squares of the observed
    cells about the means of their blocks.
    """

    values: np.ndarray
    counts: np.ndarray
    sums: np.ndarray
    rows: Clusters
    columns: Clusters
    spread: float
    most_threads: int

    @classmethod
    def of_cells(
        cls,
        data: np.ndarray,
        start: np.ndarray,
        graphs: tuple[Graph, Graph],
        n_threads: int,
        dtype: DTypeLike = float,
    ) -> "Blocks":
        observed = ~np.isnan(data)
        values, counts, sums = (
            _padded(array, dtype) for array in (start, observed, np.where(observed, data, 0))
        )
        rows, columns = (Clusters.singletons(graph, dtype) for graph in graphs)
        return cls(values, counts, sums, rows, columns, 0.0, n_threads)

    @classmethod
    def for_fusion(
        cls,
        data: np.ndarray,
        graphs: tuple[Graph, Graph],
        n_threads: int,
        dtype: DTypeLike = float,
    ) -> "Blocks":
        """Start with zeros in the holes, and with neighbours near one another in memory."""
        down, across = (graph.banded_order() for graph in graphs)
        data = data[down].take(across, 1)
        graphs = graphs[0].subgraph(down), graphs[1].subgraph(across)
        cells = cls.of_cells(data, np.nan_to_num(data), graphs, n_threads, dtype)
        rows = replace(cells.rows, labels=np.argsort(down))
        return replace(cells, rows=rows, columns=replace(cells.columns, labels=np.argsort(across)))

    @property
    def axes(self) -> tuple[Clusters, Clusters]:
        return self.rows, self.columns

    @property
    def n_threads(self) -> int:
        return useful_threads(self.values.size, self.most_threads)

    def with_cells(self, cells: np.ndarray) -> "Blocks":
        return replace(self, values=_padded(cells, self.values.dtype))

    def expanded(self) -> np.ndarray:
        """Return the table of full size."""
        return self.values[self.rows.labels].take(self.columns.labels, axis=1)

    def lengths(self) -> Pair:
        """Return the Euclidean lengths of the row and column edges in the table of full size."""
        rows, columns = self.rows.graph, self.columns.graph
        down = block_tables.row_squares(
            self.values, self.columns.sizes, rows.heads, rows.tails, self.n_threads
        )
        across = block_tables.column_squares(
            self.values, self.rows.sizes, columns.heads, columns.tails, self.n_threads
        )
        return np.sqrt(down), np.sqrt(across)

    def _misfit(self, values: np.ndarray) -> float:
        return block_tables.misfit(values, self.counts, self.sums, self.n_threads)

    def objective(self, gammas: tuple[float, float], penalty: Penalty, lengths: Pair) -> float:
        total = (self._misfit(self.values) + self.spread) / 2
        for axis, gamma, length in zip(self.axes, gammas, lengths, strict=True):
            total += gamma * np.dot(axis.graph.weights, penalty.value(length))
        return float(total)

    def merged(self, row_edges: np.ndarray, column_edges: np.ndarray) -> "Blocks":
        """Merge the ends of the chosen edges. A new block takes the mean of its cells."""
        if not (row_edges.any() or column_edges.any()):
            return self
        row_labels = self.rows.graph.components(row_edges)
        column_labels = self.columns.graph.components(column_edges)
        rows, columns = self.rows.merged(row_labels), self.columns.merged(column_labels)
        starts = np.concatenate([[0], np.cumsum(np.bincount(row_labels))])
        members = np.argsort(row_labels, kind="stable")

        def pooled(table: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
            out = np.zeros((len(rows.sizes), len(columns.sizes)), table.dtype)
            groups = _Groups(starts, members, down)
            block_tables.pool(table, groups, column_labels, across, out, self.n_threads)
            return out

        row_shares = self.rows.sizes[: len(row_labels)] / rows.sizes[row_labels]
        column_shares = self.columns.sizes[: len(column_labels)] / columns.sizes[column_labels]
        ones = np.ones_like(row_shares), np.ones_like(column_shares)
        counts, sums = pooled(self.counts, *ones), pooled(self.sums, *ones)
        means = (sums / np.maximum(counts, 1)).take(_padded(column_labels, np.intp), axis=1)
        spread = self.spread + self._misfit(means[_padded(row_labels, np.intp)])
        values = pooled(self.values, row_shares, column_shares)
        return Blocks(values, counts, sums, rows, columns, spread, self.most_threads)
