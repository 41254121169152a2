"""One pass over a matrix that finds its range, its diagonal and its unknown entries."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from kernmend._core.matrices.base import SymmetricMatrix, bands, length
from kernmend._core.progress import Progress
from kernmend._ext.tile_passes import summarise_rows

_EXAMPLES = 3


@dataclass
class Survey:
    """Sums cover the known entries of both triangles. An unknown pair counts once.

    Unless it `is_whole`, the figures are estimates, and `squares` is NaN. `relative_error` is
    then the standard error of the matrix with its unknown entries at the mean, over its size.
    """

    total: float
    squares: float
    least: float
    greatest: float
    n_unknown_pairs: int
    examples: list[tuple[int, int]]
    diagonal: np.ndarray
    unknown_per_row: np.ndarray
    is_whole: bool = True
    relative_error: float = 0.0

    @property
    def n_unknown(self) -> int:
        """Unknown pairs and unknown diagonal entries."""
        return self.n_unknown_pairs + int(np.isnan(self.diagonal).sum())

    @property
    def magnitude(self) -> float:
        return max(-self.least, self.greatest, 0.0)

    def off_diagonal_mean(self) -> float:
        n = len(self.diagonal)
        count = n * (n - 1) - 2 * self.n_unknown_pairs
        return (self.total - float(np.nansum(self.diagonal, dtype=float))) / count if count else 0.0


def survey(matrix: SymmetricMatrix, progress: Progress | None = None) -> Survey:
    n, visit = matrix.n, partial(_survey_tile, matrix.visit_threads)
    whole = Survey(0, 0, np.inf, -np.inf, 0, [], np.empty(n, matrix.dtype), np.zeros(n, np.intp))
    for rows, columns, part in matrix.map_tiles(visit, progress):
        copies = 1 if rows == columns else 2
        whole.total += copies * part.total
        whole.squares += copies * part.squares
        whole.least = min(whole.least, part.least)
        whole.greatest = max(whole.greatest, part.greatest)
        if rows == columns:
            whole.diagonal[rows] = part.diagonal
        if part.n_unknown_pairs:
            whole.n_unknown_pairs += part.n_unknown_pairs
            whole.examples = sorted(whole.examples + part.examples)[:_EXAMPLES]
            whole.unknown_per_row[rows] += part.unknown_per_row[: length(rows)]
            whole.unknown_per_row[columns] += part.unknown_per_row[length(rows) :]
    return whole


def sampled_survey(matrix: SymmetricMatrix, diagonal: np.ndarray, index: np.ndarray) -> Survey:
    """Estimate the survey from the columns `index`, in time linear in n."""
    n, share = matrix.n, len(index) / matrix.n
    whole = Survey(0, np.nan, np.inf, -np.inf, 0, [], diagonal, np.zeros(n, np.intp), False)
    per_column, row_sums = np.zeros(len(index), np.intp), np.zeros(n)
    for rows, chosen, panel in matrix.panels(index):
        sums, unknown = _summarise(panel, matrix.n_threads)
        row_sums[rows] += sums[:, 0]
        whole.least = min(whole.least, float(sums[:, 2].min()))
        whole.greatest = max(whole.greatest, float(sums[:, 3].max()))
        whole.unknown_per_row[rows] += sums[:, 4].astype(np.intp)
        per_column[chosen] += unknown
        found = [(rows.start + i, int(index[chosen][j])) for i, j in _first_unknown(panel, sums)]
        pairs = {(min(pair), max(pair)) for pair in found if pair[0] != pair[1]}
        whole.examples = sorted({*whole.examples, *pairs})[:_EXAMPLES]
    per_row = np.minimum(np.rint(whole.unknown_per_row / share), n - 1).astype(np.intp)
    per_row[index] = per_column - np.isnan(diagonal[index])
    suspects = np.flatnonzero(per_row == n - 1)
    for batch in bands(len(suspects), len(index)):  # a row is called blank only if it is
        checked = suspects[batch]
        per_row[checked] = -np.isnan(diagonal[checked]).astype(np.intp)
        for _, chosen, panel in matrix.panels(checked):
            per_row[checked[chosen]] += _summarise(panel, matrix.n_threads)[1]
    # A blank row would swing the count by being among the columns or not, so it is counted apart.
    is_blank = per_row == n - 1
    blank, others = int(is_blank.sum()), index[~is_blank[index]]
    with_blank = blank * (n - 1) - blank * (blank - 1) // 2
    per_other = np.maximum(per_row[others] - blank, 0).sum() / max(len(others), 1)
    whole.n_unknown_pairs = min(with_blank + round(per_other * (n - blank) / 2), n * (n - 1) // 2)
    known = len(index) * (n - 1) - per_row[index].sum()
    mean = (row_sums.sum() - np.nansum(diagonal[index], dtype=float)) / max(known, 1)
    n_known = n * (n - 1) - 2 * whole.n_unknown_pairs
    whole.total = float(np.nansum(diagonal, dtype=float) + mean * n_known)
    # By symmetry, the columns that were not drawn differ from each other as the rows do.
    counts = len(index) - whole.unknown_per_row
    if spread := float(np.std(row_sums - mean * counts) / max(counts.mean(), 1)):
        variance = 2 * whole.n_unknown_pairs / n**2 * (1 - share) / len(index)
        whole.relative_error = variance**0.5 * spread / math.hypot(mean, spread)
    whole.unknown_per_row = per_row
    return whole


def _summarise(tile: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the kernel's five figures for each row, and the count of NaN in each column."""
    sums = np.empty((len(tile), 5))
    unknown = np.zeros((n_threads if tile.size > 2**17 else 1, tile.shape[1]), np.intc)
    summarise_rows(tile, sums, unknown)
    return sums, unknown.sum(axis=0)


def _first_unknown(tile: np.ndarray, sums: np.ndarray) -> list[tuple[int, int]]:
    """The first few NaN of the first few rows that have any."""
    return [
        (i, j)
        for i in np.flatnonzero(sums[:, 4])[: 2 * _EXAMPLES].tolist()
        for j in np.flatnonzero(np.isnan(tile[i]))[: 2 * _EXAMPLES + 1].tolist()
    ]


def _survey_tile(
    n_threads: int, rows: slice, columns: slice, tile: np.ndarray
) -> tuple[slice, slice, Survey]:
    sums, per_column = _summarise(tile, n_threads)
    diagonal = tile.diagonal().copy() if rows == columns else np.empty(0)
    if rows == columns:
        sums[:, 4] -= np.isnan(diagonal)
        per_column[:] = 0
    with np.errstate(over="ignore", invalid="ignore"):
        total, squares, _, _, count = sums.sum(axis=0).tolist()
    least, greatest = float(sums[:, 2].min()), float(sums[:, 3].max())
    part = Survey(total, squares, least, greatest, 0, [], diagonal, np.empty(0, np.intp))
    if count:
        part.n_unknown_pairs = int(count) // (1 + (rows == columns))
        part.unknown_per_row = np.concatenate([sums[:, 4].astype(np.intp), per_column])
        cells = [(rows.start + i, columns.start + j) for i, j in _first_unknown(tile, sums)]
        part.examples = [(i, j) for i, j in cells if i < j][:_EXAMPLES]
    return rows, columns, part
