"""Distances between the rows of a table, summed over its fills at many scales."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from kernmend._coclustering.sweep import Scale
from kernmend._ext.tiles import add_distances
from kernmend._search.graphs import Graph
from kernmend._search.neighbours import MOST_EXACT, neighbour_graph
from kernmend._search.squares import add_upper, mirrored
from kernmend._tables.scaling import observed_means

_CELLS_PER_STACK = 2**19


@dataclass(frozen=True)
class Fills:
    """A table's fills at all scales, seen along its rows or, if `transposed`, its columns."""

    data: np.ndarray
    scales: list[Scale]
    weights: np.ndarray
    transposed: bool
    n_threads: int

    @cached_property
    def _table(self) -> np.ndarray:
        return np.ascontiguousarray(self.data.T if self.transposed else self.data, np.float32)

    def __len__(self) -> int:
        return len(self._table)

    def _each(self, rows: np.ndarray | slice = slice(None)) -> Iterator[tuple[float, np.ndarray]]:
        """Yield each scale's share of the weight, and its fill."""
        data = self._table[rows]
        holes = np.isnan(data)
        if not holes.any():
            yield 1.0, data
            return
        known, holes = np.where(holes, 0, data), holes.astype(np.float32)
        for share, scale in zip(self.weights / self.weights.sum(), self.scales, strict=True):
            values, down, across = scale.block_values, scale.row_labels, scale.column_labels
            if self.transposed:
                values, down, across = values.T, across, down
            fill = values[down[rows]].take(across, axis=1)
            fill *= holes
            fill += known
            yield float(share), fill

    def mean(self) -> np.ndarray:
        """Return the weighted mean of the fills."""
        total = np.zeros(self._table.shape)
        for share, fill in self._each():
            total += share * fill
        return total

    def _summed(self, root: bool, dtype: DTypeLike) -> np.ndarray:
        depth = min(len(self.scales), -(-_CELLS_PER_STACK // self._table.size))
        total = np.zeros((len(self), len(self)))
        stack = np.empty((depth, *self._table.shape), dtype)
        centre, used = observed_means(self._table).astype(dtype), 0
        for share, fill in self._each():
            np.subtract(fill, centre, out=stack[used])
            stack[used] *= share if root else share**0.5
            if (used := used + 1) == depth:
                add_upper(stack, total, root, self.n_threads)
                used = 0
        if used:
            add_upper(stack[:used], total, root, self.n_threads)
        total *= self.weights.sum()
        return mirrored(total)

    def distances(self) -> np.ndarray:
        """Return the weighted sums of the Euclidean distances."""
        return self._summed(True, np.float32 if np.isnan(self._table).any() else float)

    def squares(self) -> np.ndarray:
        """Return the weighted sums of the squared distances, which are Euclidean again."""
        return self._summed(False, float)

    def _between(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        total = np.zeros((len(rows), len(others)))
        for share, fill in self._each(np.concatenate([rows, others])):
            left, right = np.split(share * (fill - fill[0])[None], [len(rows)], axis=1)
            add_distances(left, right, total, False, True, self.n_threads)
        return total

    def graph(self, k: int, distances: np.ndarray | None = None) -> Graph:
        """Return the connected graph of the k nearest by `distances()`."""
        if distances is None and len(self) > MOST_EXACT:
            return neighbour_graph(self.mean(), k, self._between)
        dense = self.distances() if distances is None else distances
        return neighbour_graph(self._table, k, lambda i, j: dense[i].take(j, axis=1), exact=True)
