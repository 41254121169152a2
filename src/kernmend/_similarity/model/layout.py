"""Which columns the model sees, and what stands in for it in the others.

Columns with nothing observed are left out. Where absent cells are zeros, only the busiest columns
are modelled, as a dense block in proportion to the stored cells. The rest stay sparse, and their
missing cells are read off the table's leading singular vectors.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from kernmend._core.threads import blas_threads
from kernmend._models.ratings.cells import observed_cells, row_products, without
from kernmend._tables.cells import dense_rows, sparse_rows
from kernmend._tables.table import Table

_SMALL_BLOCK_CELLS = 2**21
_BLOCK_CELLS_PER_STORED = 4
_MOST_BLOCK_COLUMNS = 2048
_MOST_AXES, _POWER_STEPS, _PROJECTIONS = 32, 4, 3


@dataclass(frozen=True)
class Rest:
    """The columns of a sparse table that store a cell but lie outside the block.

    `width` also counts the columns of zeros that store nothing. `axes` has a row for each
    of the `columns`, and then for each of the block's; it is None if they had no hole.
    """

    columns: np.ndarray
    means: np.ndarray
    deviations: np.ndarray
    width: int
    axes: np.ndarray | None = None

    def complete(
        self, cells: sparse.coo_array, block: np.ndarray
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the sparse rows, and each row's root expected squared distance from them.

        `block` is filled already. Columns that only new rows use are numbered after the known ones.
        """
        n, known = cells.shape[0], len(self.columns)
        places = _positions(self.columns, cells.col)
        hole, data = np.isnan(cells.data), cells.data.astype(np.float64)
        unit = self.deviations.max(initial=0) or 1.0
        # The appended zero is what an unknown column, at place -1, gets.
        means, variances = np.append(self.means, 0), np.append(self.deviations / unit, 0) ** 2
        data[hole] = means[places[hole]]
        if self.axes is not None:
            is_known = places >= 0
            own = data[is_known], (cells.row[is_known], places[is_known])
            given = (
                sparse.csr_array(own, (n, known)) @ self.axes[:known] + block @ self.axes[known:]
            )
            at = hole & is_known
            data[at] = _projected(given, self.axes, cells.row[at], places[at], data[at])
        variance, keep = np.bincount(cells.row[hole], variances[places[hole]], n), data != 0
        places[places < 0] = known + np.unique(cells.col[places < 0], return_inverse=True)[1]
        shape = n, max(known, places.max(initial=0) + 1)
        rows = sparse.csr_array((data[keep], (cells.row[keep], places[keep])), shape)
        return rows, unit * np.sqrt(variance)


@dataclass(frozen=True)
class Layout:
    """`implicit` is None if the fitted table was dense. `dropped` lists stored, empty columns."""

    n_columns: int
    block: np.ndarray
    dropped: np.ndarray
    implicit: str | None = None
    rest: Rest | None = None

    @property
    def n_features(self) -> int:
        return len(self.block) + (self.rest.width if self.rest else 0)

    def split(self, table: Table, rows: slice) -> tuple[np.ndarray, sparse.coo_array | None]:
        """Return some rows' block, with NaN for missing, and their stored cells outside it."""
        if self.implicit is None:
            values = dense_rows(table, rows)
            return (values.take(self.block, axis=1) if len(self.dropped) else values), None
        values = table.values[rows]
        cells = (values if table.is_sparse else sparse_rows(values, self.implicit)).tocoo()
        places = _positions(self.block, cells.col)
        inside, absent = places >= 0, 0 if self.implicit == "zero" else np.nan
        block = np.full((cells.shape[0], len(self.block)), absent, cells.dtype)
        block[cells.row[inside], places[inside]] = cells.data[inside]
        others = ~inside & (_positions(self.dropped, cells.col) < 0)
        rest = cells.data[others], (cells.row[others], cells.col[others])
        return block, sparse.coo_array(rest, cells.shape)

    def observed(self, table: Table) -> sparse.csr_array:
        """Return the observed cells of the block, without making a sparse table dense."""
        is_listed = table.is_sparse and table.implicit == "missing"
        cells = observed_cells(table.values if is_listed else dense_rows(table, slice(None)))
        places = _positions(self.block, cells.indices)
        kept, shape = without(cells, np.flatnonzero(places < 0)), (table.shape[0], len(self.block))
        return sparse.csr_array((kept.data, places[places >= 0], kept.indptr), shape)


def plan_layout(table: Table) -> Layout:
    (n, d), values = table.shape, table.values
    if not table.is_sparse:
        empty = np.isnan(np.fmax.reduce(values))
        return Layout(d, np.flatnonzero(~empty), np.flatnonzero(empty))
    used, places, stored = np.unique(values.indices, return_inverse=True, return_counts=True)
    seen = ~np.isnan(values.data)
    observed = np.bincount(places[seen], minlength=len(used))
    if table.implicit == "missing":
        return Layout(d, used[observed > 0], used[observed == 0], table.implicit)
    observed += n - stored
    affordable = min(_BLOCK_CELLS_PER_STORED * values.nnz // n, _MOST_BLOCK_COLUMNS)
    busiest = np.argsort(-stored * (observed > 0), kind="stable")
    in_block = np.zeros(len(used), bool)
    in_block[busiest[: max(affordable, _SMALL_BLOCK_CELLS // n, 1)]] = True
    in_block &= observed > 0
    in_rest, rest = ~in_block & (observed > 0), None
    if width := np.count_nonzero(in_rest) + d - len(used):
        chosen = seen & in_rest[places]
        at = (np.cumsum(in_rest) - 1)[places[chosen]]
        means, deviations = sparse_moments(values.data[chosen], at, observed[in_rest])
        rest = Rest(used[in_rest], means, deviations, int(width))
        if not seen[in_rest[places]].all():
            filled = values.data.astype(float)
            averages = np.bincount(places, np.nan_to_num(filled)) / observed.clip(1)
            filled[~seen] = averages[places[~seen]]
            axes = _leading_axes(sparse.csr_array((filled, places, values.indptr), (n, len(used))))
            rest = replace(rest, axes=np.vstack([axes[in_rest], axes[in_block]]))
    return Layout(d, used[in_block], used[observed == 0], table.implicit, rest)


def _leading_axes(rows: sparse.csr_array) -> np.ndarray:
    """Return the leading right singular vectors, with every row counting alike."""
    rows = rows / (np.abs(rows.data).max() or 1.0)
    rows = sparse.diags_array(1 / np.sqrt(rows.power(2).sum(axis=1) + 1e-300)) @ rows
    count = np.clip(4 * rows.nnz // sum(rows.shape), 1, min(_MOST_AXES, *rows.shape))
    axes = np.random.default_rng(0).standard_normal((rows.shape[1], count))
    with blas_threads(1):
        for _ in range(_POWER_STEPS):
            axes = np.linalg.qr(rows.T @ (rows @ axes))[0]
    return axes


def _projected(
    scores: np.ndarray, axes: np.ndarray, i: np.ndarray, j: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Move the holes (i, j) from `start`, where rows have `scores`, to the span of `axes`."""
    fills = start
    for _ in range(_PROJECTIONS):
        moved = sparse.csr_array((fills - start, (i, j)), (len(scores), len(axes))) @ axes
        fills = row_products(scores + moved, i, axes, j)
    return fills


def sparse_moments(
    data: np.ndarray, columns: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and deviation. Zeros make up the difference to `counts`."""
    unit, d = float(np.abs(data).max(initial=0)) or 1.0, len(counts)
    scaled = data.astype(np.float64) / unit
    means = np.bincount(columns, scaled, d) / counts
    zeros = counts - np.bincount(columns, minlength=d)
    scatter = np.bincount(columns, (scaled - means[columns]) ** 2, d) + zeros * means**2
    return unit * means, unit * np.sqrt(scatter / counts)


def _positions(ascending: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return where each wanted number is in an ascending list, or -1."""
    places = np.searchsorted(ascending, wanted)
    return np.where(np.concatenate([ascending, [-1]])[places] == wanted, places, -1)
