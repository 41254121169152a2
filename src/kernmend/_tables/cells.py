"""Passes over the cells of a dense or sparse table, with temporaries of bounded size."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from kernmend._core.matrices.base import bands
from kernmend._tables.table import Table, densified

_CELLS_PER_CHUNK = 2**18


def row_chunks(
    n_rows: int, cost: float, multiple: int = 1, *, budget: int = _CELLS_PER_CHUNK, least: int = 1
) -> list[slice]:
    """Cut rows that each cost `cost` into runs that fit the budget, of a `multiple` of rows."""
    return bands(n_rows, max(least, multiple * max(1, int(budget / (multiple * max(cost, 1))))))


def stored_cells(table: Table) -> np.ndarray:
    """Return a flat view of the cells that are held in memory."""
    return table.values.data if table.is_sparse else table.values.reshape(-1)


def table_bytes(table: Table) -> int:
    values = table.values
    index_bytes = values.indices.nbytes + values.indptr.nbytes if table.is_sparse else 0
    return stored_cells(table).nbytes + index_bytes


def absent_is_zero(table: Table) -> bool:
    return table.is_sparse and table.implicit == "zero"


def first_cell(
    table: Table, condition: Callable[[np.ndarray], np.ndarray]
) -> tuple[int, int] | None:
    """Return the row and column of the first stored cell that meets `condition`."""
    cells = stored_cells(table)
    for chunk in row_chunks(cells.size, 1):
        found = condition(cells[chunk])
        if found.any():
            return table.stored_position(chunk.start + int(found.argmax()))
    return None


def first_non_binary(table: Table) -> tuple[int, int] | None:
    return first_cell(table, lambda cells: (cells != 0) & (cells != 1) & (cells == cells))


def reduce_rows(
    table: Table,
    reduction: np.ufunc,
    term: Callable[[np.ndarray], np.ndarray],
    scales: np.ndarray | None = None,
) -> np.ndarray:
    """Reduce `term(cell * scale)` over each row's stored cells in float64. NaN terms count as 0."""
    values, n = table.values, table.shape[0]
    result = np.zeros(n)
    for rows in row_chunks(n, stored_cells(table).size / n):
        if table.is_sparse:
            starts = values.indptr[rows.start : rows.stop + 1]
            cells = values.data[starts[0] : starts[-1]].astype(np.float64)
        else:
            starts = np.arange(rows.start, rows.stop + 1) * table.shape[1]
            cells = values[rows].astype(np.float64).reshape(-1)
        lengths = np.diff(starts)
        if scales is not None:
            cells *= np.repeat(scales[rows], lengths)
        with np.errstate(over="ignore", invalid="ignore"):
            terms = term(cells).astype(np.float64, copy=False)
            terms = np.where(np.isnan(terms), 0, terms)
            filled = lengths > 0
            result[rows][filled] = reduction.reduceat(terms, starts[:-1][filled] - starts[0])
    return result


def row_peaks(table: Table) -> np.ndarray:
    """Return the largest observed magnitude in each row."""
    return reduce_rows(table, np.maximum, np.abs)


def observed_counts(table: Table) -> np.ndarray:
    """Return the number of cells that each row observes."""
    if not table.is_sparse:
        chunks = (table.values[rows] for rows in row_chunks(*table.shape))
        holes = [np.isnan(chunk).sum(axis=1, dtype=np.uint32) for chunk in chunks]
        return table.shape[1] - np.concatenate(holes, dtype=np.float64)
    if absent_is_zero(table):
        return table.shape[1] - reduce_rows(table, np.add, np.isnan)
    return reduce_rows(table, np.add, np.isfinite)


def dense_rows(table: Table, rows: slice) -> np.ndarray:
    """Return a few rows as an array, with NaN for every missing cell."""
    return densified(table.values[rows], table.implicit) if table.is_sparse else table.values[rows]


def sparse_rows(dense: np.ndarray, implicit: str) -> sparse.csr_array:
    """Store the cells of an array that differ from what `implicit` says of absent ones."""
    stored = np.nonzero(dense != 0 if implicit == "zero" else ~np.isnan(dense))
    return sparse.csr_array((dense[stored], stored), shape=dense.shape)


def without_empty_columns(values: Any) -> sparse.csr_array:
    """Renumber the columns, in order, so that there are no more of them than stored cells."""
    if values.shape[1] <= max(values.nnz, 1):
        return values
    used, indices = np.unique(values.indices, return_inverse=True)
    shape = values.shape[0], max(len(used), 1)
    return sparse.csr_array(
        (values.data, indices.astype(values.indptr.dtype), values.indptr), shape=shape
    )
