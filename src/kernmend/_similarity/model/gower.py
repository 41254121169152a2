"""The Gower similarity that a model of the cells expects.

A category becomes a chance for each level, and two rows match there by the product of their
chances. Numbers are compared by their expected values, less an allowance for each row's doubt.
"""

from copy import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from kernmend._core.linalg import team_matmul
from kernmend._core.matrices.base import diagonal_cells
from kernmend._core.memory import require_memory
from kernmend._core.threads import outer_team
from kernmend._models.latent.predictor import (
    FIT_BYTES_PER_CELL,
    MOST_FITTED_ROWS,
    CellModel,
    FitCells,
    fit_predictor,
    sample_rows,
)
from kernmend._similarity.gower import gower_kernel
from kernmend._similarity.metrics import Metric, get_metric
from kernmend._similarity.rule import Rule
from kernmend._similarity.tiles import fill_tile
from kernmend._tables.cells import dense_rows
from kernmend._tables.scaling import Units, observed_means
from kernmend._tables.table import Table

# The model predicts a column's commonest levels. The others match only where both are observed.
_MOST_LEVELS = 32
_LEAST_CHANCE = 1e-3
# An error of one deviation adds 0.8 of it to a gap of zero, and nothing to a wide one.
_GAP_PER_DEVIATION = 0.25


@dataclass(frozen=True)
class MixedRows:
    """`trust` is the factor by which a row's doubt lowers its likeness in the numbers."""

    numbers: np.ndarray
    trust: np.ndarray
    chances: np.ndarray
    rare: sparse.csr_array

    def joined(self, other: "MixedRows") -> "MixedRows":
        names = "numbers", "trust", "chances"
        dense = (np.concatenate([getattr(side, name) for side in (self, other)]) for name in names)
        return MixedRows(*dense, sparse.vstack([self.rare, other.rare], "csr"))  # type: ignore[call-arg]


class GowerEstimate:
    """A positive semi-definite `TileSource`, for a table as `preparation` encodes it.

    There a column of whole numbers is a category: a number that spans 1 is whole only if it has
    two values, and then it is one.
    """

    gamma = factor = extra_diagonal = None
    undefined_rows = np.empty(0, np.intp)
    n_undefined = 0

    def __init__(
        self,
        table: Table,
        metric: str,
        seed: int,
        n_threads: int,
        memory_limit: int | None,
        fit_cells: FitCells = fit_predictor,
    ) -> None:
        self.metric, self.n, self.dtype = metric, table.shape[0], table.values.dtype
        what, remedy = "The model estimate", "pass fewer rows or columns"
        require_memory(32 * self.n * table.shape[1], memory_limit, what, remedy)
        values = dense_rows(table, slice(None))
        used = ~np.isnan(values).all(axis=0)
        if not used.any():
            raise ValueError("X has no observed cell, so there is nothing to fit a model to")
        is_whole = ~np.any(values % 1 > 0, axis=0)
        self._numeric = np.flatnonzero(used & ~is_whole)
        self._levels = {j: _by_frequency(values[:, j]) for j in np.flatnonzero(used & is_whole)}
        width = len(self._numeric) + sum(min(len(x), _MOST_LEVELS) for x in self._levels.values())
        needed = width * (48 * self.n + FIT_BYTES_PER_CELL * min(self.n, MOST_FITTED_ROWS))
        require_memory(needed, memory_limit, what, remedy)
        self._means = observed_means(values[:, self._numeric])
        self._sample, self._fit = self._expanded(sample_rows(values, seed)), (fit_cells, seed)
        self._spreads = Units.of(self._sample, by_column=True).spread
        self.model: CellModel | None = None
        self._place(self._rows_of(values, n_threads))

    @property
    def record(self) -> Metric:
        return get_metric(self.metric)

    @property
    def nbytes(self) -> int:
        return 2 * self._rows.numbers.nbytes + self._rows.chances.nbytes + self._sample.nbytes

    def fill(self, rows: slice, columns: slice, out: np.ndarray, n_threads: int) -> None:
        """Write a tile into `out`, which has unit column stride and any row stride."""
        rows, columns = (slice(*span.indices(self.n)) for span in (rows, columns))
        held, n_numeric = self._rows, len(self._numeric)
        out[...] = 0
        if n_numeric:
            fill_tile(self._kernel, rows.start, columns.start, out, n_threads)
            out *= n_numeric * held.trust[rows, None]
            out *= held.trust[columns]
        if self._levels:
            with outer_team(n_threads):
                out += team_matmul(held.chances[rows], held.chances[columns].T, n_threads)
        if held.rare.nnz:
            out += (held.rare[rows] @ held.rare[columns].T).toarray()
        out /= n_numeric + len(self._levels)
        np.clip(out, 0, 1, out=out)
        out[diagonal_cells(rows, columns)[1]] = 1

    def joined(self, new_table: Table, n_threads: int) -> Self:
        """Return the estimate with new rows after the fitted ones, without a refit."""
        added = self._rows_of(dense_rows(new_table, slice(None)), n_threads)
        joint = copy(self)
        joint._place(self._rows.joined(added))
        return joint

    def cross(self, new_table: Table, n_threads: int) -> np.ndarray:
        """Return the affinities of new rows (down) with the fitted rows (across)."""
        result = np.empty((new_table.shape[0], self.n), self.dtype)
        self.joined(new_table, n_threads).fill(
            slice(self.n, None), slice(self.n), result, n_threads
        )
        return result

    def _place(self, rows: MixedRows) -> None:
        self.n, self._rows = len(rows.numbers), rows
        if len(self._numeric):
            self._kernel = gower_kernel(Table(rows.numbers), Rule(self.record))

    def _expanded(self, values: np.ndarray) -> np.ndarray:
        """Return the centred numbers, and a column of 0 and 1 for each modelled level."""
        parts = [values[:, self._numeric] - self._means]
        for j, levels in self._levels.items():
            parts.append(_matches(values[:, j], _modelled(levels)))
        return np.hstack(parts, dtype=np.float64)

    def _completed(self, cells: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        if not np.isnan(cells).any():
            return cells, np.zeros(len(cells))
        if self.model is None:  # The fit waits for the first hole.
            fit, seed = self._fit
            widths = [1] * len(self._numeric) + [len(_modelled(x)) for x in self._levels.values()]
            owners = np.repeat(np.arange(len(widths)), widths) if max(widths) > 1 else None
            self.model = fit(self._sample, not len(self._numeric), seed, n_threads, owners=owners)
        return self.model.complete(cells, n_threads)

    def _rows_of(self, values: np.ndarray, n_threads: int) -> MixedRows:
        cells, n_numeric = self._expanded(values), len(self._numeric)
        holes, (filled, spread) = np.isnan(cells), self._completed(cells, n_threads)
        # Each hole is taken to keep the same share of its column's deviation.
        unexplained = spread / np.sqrt(np.maximum(holes @ self._spreads**2, 1e-300))
        doubt = np.minimum(unexplained, 1) * (holes[:, :n_numeric] @ self._spreads[:n_numeric])
        trust = np.exp(-_GAP_PER_DEVIATION * doubt / max(n_numeric, 1))
        chances, rare, start = [np.empty((len(values), 0))], [sparse.csr_array((len(values), 0))], 0
        for j, levels in self._levels.items():
            part = filled[:, n_numeric + start :][:, : len(_modelled(levels))]
            chances.append(_chances(part, values[:, j], levels))
            start += part.shape[1]
            if len(levels) > _MOST_LEVELS:
                rare.append(_indicators(values[:, j], np.sort(levels[_MOST_LEVELS:])))
        return MixedRows(
            np.ascontiguousarray(filled[:, :n_numeric], self.dtype),
            trust.astype(self.dtype),
            np.hstack(chances, dtype=self.dtype),
            sparse.hstack(rare, "csr"),
        )


def _by_frequency(codes: np.ndarray) -> np.ndarray:
    levels, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
    return levels[np.argsort(-counts, kind="stable")]


def _modelled(levels: np.ndarray) -> np.ndarray:
    """Of two levels, one says it all."""
    return levels[: 1 if len(levels) == 2 else _MOST_LEVELS]


def _matches(codes: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return 1 for the same level and 0 for another; a new row's number may lie between two."""
    return np.maximum(1 - np.abs(codes[:, None] - levels), 0)


def _chances(predicted: np.ndarray, codes: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return each common level's chance. They sum to 1, or to less where others are rare."""
    if len(levels) == 2:
        predicted = np.hstack([predicted, 1 - predicted])
    chances = predicted.clip(_LEAST_CHANCE, 1)
    totals = chances.sum(axis=1, keepdims=True)
    chances /= np.maximum(totals, 1) if len(levels) > _MOST_LEVELS else totals
    seen = ~np.isnan(codes)
    chances[seen] = _matches(codes[seen], levels[:_MOST_LEVELS])
    return chances


def _indicators(codes: np.ndarray, ascending: np.ndarray) -> sparse.csr_array:
    rows = np.flatnonzero(np.isin(codes, ascending))
    places = rows, np.searchsorted(ascending, codes[rows])
    return sparse.csr_array((np.ones(len(rows)), places), (len(codes), len(ascending)))
