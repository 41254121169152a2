"""The last step of an exact method: from PSD and nearly in the box to both at once.

Clipping adds a small sparse matrix C, which can make the result indefinite. Adding the row sums
of |C| to the diagonal undoes that (Gershgorin), and scaling rows and columns then restores the
diagonal. Scaling pulls entries towards zero, so where the box excludes zero the result is blended
with an anchor, a feasible positive definite matrix, instead.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from kernmend._core.matrices.spectrum import has_cholesky
from kernmend._ext.tile_passes import scale_and_clip
from kernmend._repair.statement.box import Box
from kernmend._repair.statement.entries import Entries

# Where the signs of C are random, about twice its rows' norms do the work of their far larger sums.
_ROW_NORMS = (1.6, 2.4, 4.0)


@dataclass(frozen=True)
class Anchor:
    """A feasible matrix that is diagonal outside `rows`.

    Scaled to a unit diagonal, its lowest eigenvalue is at least `margin`.
    """

    rows: np.ndarray
    block: np.ndarray
    diagonal: np.ndarray
    margin: float


@dataclass(frozen=True)
class Repair:
    """X becomes `clip(scale X scale)` with `diagonal`, then moves `blend` of the way to `anchor`.

    `error` estimates the relative change.
    """

    scale: np.ndarray
    diagonal: np.ndarray
    error: float
    is_psd: bool | None = True
    blend: float = 0.0
    anchor: Anchor | None = None

    def apply(self, matrix: np.ndarray, box: Box) -> None:
        scale_and_clip(matrix, self.scale, *box.matrices)
        np.fill_diagonal(matrix, self.diagonal)
        if self.anchor is not None and self.blend:
            matrix *= 1 - self.blend
            matrix[np.ix_(self.anchor.rows, self.anchor.rows)] += self.blend * self.anchor.block
            np.fill_diagonal(
                matrix, self.diagonal + self.blend * (self.anchor.diagonal - self.diagonal)
            )
            box.project(matrix)


def plan_repair(
    box: Box,
    anchor: Anchor | None,
    diagonal: np.ndarray,
    entries: Entries,
    values: np.ndarray,
    norm: float,
    budget: float = 0.0,
    row_squares: np.ndarray | None = None,
) -> Repair:
    """Plan for a PSD matrix of this diagonal and norm, whose violations are all among `entries`.

    A factorisation of an n x n matrix is spent where it can bring the error within `budget`.
    `row_squares` are in proportion to the squared norms of its rows; by default, the diagonal is.
    """
    squares = diagonal if row_squares is None else row_squares
    plan = partial(_plan, box, anchor, diagonal, squares, norm)
    if not box.can_bind:
        return _rescale(box, diagonal, squares, diagonal, norm, may_grow=True)
    change = (entries.clip(values) - values) * (entries.copies - 1)
    size = diagonal
    if box.rows_excluding_zero.size:
        size = np.clip(diagonal, *box.diagonal.T) if anchor is None else anchor.diagonal
    repair = plan(_dominant_diagonal(entries, np.abs(change), size))
    if repair.error > budget > 0 and size.all():
        root = np.sqrt(size)
        change /= root[entries.rows] * root[entries.columns]
        moved = sum(
            np.bincount(index, change**2, box.n) for index in (entries.rows, entries.columns)
        )
        for multiple in _ROW_NORMS:
            added = multiple * np.sqrt(moved)
            sharper = plan(added * size)
            if sharper.error > budget:
                break
            if _dominates(added, entries, change):
                return sharper
    return repair


def _dominates(diagonal: np.ndarray, entries: Entries, values: np.ndarray) -> bool:
    """Whether this diagonal makes the matrix with these other entries PSD, with room to spare."""
    root, used = np.sqrt(diagonal), np.flatnonzero(values)
    rows, columns = entries.rows[used], entries.columns[used]
    scaled = np.diag(np.full(len(diagonal), 0.99, np.float32))
    scaled[rows, columns] = scaled[columns, rows] = values[used] / (root[rows] * root[columns])
    return has_cholesky(scaled, overwrite=True)


def _plan(
    box: Box,
    anchor: Anchor | None,
    diagonal: np.ndarray,
    squares: np.ndarray,
    norm: float,
    added: np.ndarray,
) -> Repair:
    """`added` is the diagonal that keeps the clipped matrix PSD."""
    if not box.rows_excluding_zero.size:
        return _rescale(box, diagonal, squares, diagonal + added, norm, may_grow=False)
    target = np.clip(diagonal, *box.diagonal.T)
    deficit = np.maximum(diagonal - target, 0) + added
    if anchor is None:
        error = deficit.max() / target.mean() if target.any() else 0.0
        return Repair(np.ones(box.n), target, float(error), is_psd=None)
    size = anchor.diagonal
    worst = float(np.divide(deficit, size, out=np.zeros(box.n), where=size > 0).max())
    blend = worst / (worst + anchor.margin)
    reach = 1 + float(np.linalg.norm(np.maximum(size - target, 0))) / max(norm, 1e-300)
    return Repair(np.ones(box.n), target, blend * reach, True, blend, anchor)


def _dominant_diagonal(entries: Entries, violation: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return d with diag(d) + C PSD for any signs of C, in proportion to the rows' own sizes."""
    root, n = np.sqrt(size), len(size)
    row, column = root[entries.rows], root[entries.columns]
    ratio = np.divide(row, column, out=np.ones(len(row)), where=row * column > 0)
    return np.bincount(entries.rows, violation * ratio, n) + np.bincount(
        entries.columns, violation / ratio, n
    )


def _rescale(
    box: Box,
    diagonal: np.ndarray,
    squares: np.ndarray,
    needed: np.ndarray,
    norm: float,
    *,
    may_grow: bool,
) -> Repair:
    target = np.minimum(np.maximum(needed, box.diagonal[:, 0]), box.diagonal[:, 1])
    ratio = np.divide(target, needed, out=np.ones(box.n), where=needed > 0)
    scale = np.sqrt(np.minimum(ratio, 2.0 if may_grow else 1.0))
    total = np.add.reduce(squares)
    scaling = 4 * np.add.reduce(squares * (1 - scale) ** 2) / total if total > 0 else 0.0
    added = np.add.reduce((target - scale * scale * diagonal) ** 2)
    return Repair(scale, target, float(np.sqrt(scaling + added / max(norm * norm, added, 1e-300))))
