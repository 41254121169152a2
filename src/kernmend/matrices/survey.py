"""One pass over a matrix that finds its range, its diagonal and its unknown entries."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from kernmend._ext.tile_passes import summarise_rows
from kernmend.matrices.base import SymmetricMatrix, length

_EXAMPLES = 3


@dataclass
class Survey:
    """Sums cover the known entries of both triangles. An unknown pair counts once."""

    total: float
    squares: float
    least: float
    greatest: float
    n_unknown_pairs: int
    examples: list[tuple[int, int]]
    diagonal: np.ndarray
    unknown_per_row: np.ndarray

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


def survey(matrix: SymmetricMatrix) -> Survey:
    n = matrix.n
    whole = Survey(0, 0, np.inf, -np.inf, 0, [], np.empty(n, matrix.dtype), np.zeros(n, np.intp))
    for rows, columns, part in matrix.map_tiles(partial(_survey_tile, matrix.visit_threads)):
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


def _survey_tile(
    n_threads: int, rows: slice, columns: slice, tile: np.ndarray
) -> tuple[slice, slice, Survey]:
    sums = np.empty((len(tile), 4))
    summarise_rows(tile, sums, n_threads if tile.size > 2**19 else 1)
    diagonal = tile.diagonal().copy() if rows == columns else np.empty(0)
    least, greatest = float(sums[:, 2].min()), float(sums[:, 3].max())
    part = Survey(0, 0, least, greatest, 0, [], diagonal, np.empty(0, np.intp))
    holed = np.flatnonzero(np.isnan(sums[:, 1]))
    if holed.size:
        _note_unknown(part, rows, columns, tile, holed)
        known = np.empty((holed.size, 4))
        summarise_rows(np.nan_to_num(tile[holed], copy=False), known, 1)
        sums[holed] = known
    with np.errstate(over="ignore", invalid="ignore"):
        part.total, part.squares = sums[:, :2].sum(axis=0).tolist()
    return rows, columns, part


def _note_unknown(
    part: Survey, rows: slice, columns: slice, tile: np.ndarray, holed: np.ndarray
) -> None:
    unknown = np.isnan(tile[holed])
    if rows == columns:
        unknown &= holed[:, None] < np.arange(len(tile))
    per_row = np.zeros(len(tile), np.intp)
    per_row[holed] = unknown.sum(axis=1)
    part.n_unknown_pairs = int(per_row.sum())
    part.unknown_per_row = np.concatenate([per_row, unknown.sum(axis=0)])
    first = np.flatnonzero(per_row[holed])[:_EXAMPLES]
    part.examples = [
        (rows.start + int(holed[i]), columns.start + int(j))
        for i, j in ((first[a], b) for a, b in np.argwhere(unknown[first])[:_EXAMPLES])
    ]
