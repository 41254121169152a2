"""Rows that observe no column in common."""

import numpy as np
from scipy import sparse

from kernmend._tables import cells
from kernmend._tables.table import Table

_PAIRS_PER_CHUNK = 2**21


def isolated_rows(table: Table) -> np.ndarray:
    """Return the rows that share no observed column with any other row."""
    n, p = table.shape
    if cells.absent_is_zero(table) or n < 3:
        return np.flatnonzero(cells.observed_counts(table) == 0)
    if table.is_sparse:
        seen = _seen(table)
        return np.flatnonzero(seen @ (seen.sum(axis=0) > 1) == 0)
    chunks = cells.row_chunks(n, p)
    is_shared = n - sum(np.isnan(table.values[rows]).sum(axis=0) for rows in chunks) > 1
    shares = [np.any(~np.isnan(table.values[rows]) & is_shared, axis=1) for rows in chunks]
    return np.flatnonzero(~np.concatenate(shares))


def disjoint_pairs(table: Table) -> tuple[int, tuple[int, int] | None]:
    """Count the pairs of rows that observe no column in common, and return the first of them."""
    counts, p = cells.observed_counts(table), table.shape[1]
    # Two rows that observe more than p cells between them must meet.
    rows = np.flatnonzero(counts + counts.min() <= p)
    part = Table(table.values[rows], implicit=table.implicit)
    if len(rows) < 2:
        return 0, None
    if table.is_sparse and not cells.absent_is_zero(table):
        seen = _seen(part)
    else:
        seen = (~np.isnan(cells.dense_rows(part, slice(None)))).astype(np.float32)
    total, first = 0, None
    for chunk in cells.row_chunks(len(rows), len(rows), budget=_PAIRS_PER_CHUNK):
        shared = seen[chunk] @ seen[chunk.start :].T
        apart = np.triu((shared.toarray() if sparse.issparse(shared) else shared) == 0, 1)
        if first is None and apart.any():
            i, j = np.unravel_index(apart.argmax(), apart.shape)
            first = int(rows[chunk.start + i]), int(rows[chunk.start + j])
        total += int(np.count_nonzero(apart))
    return total, first


def _seen(table: Table) -> sparse.csr_array:
    values = cells.without_empty_columns(table.values)
    marks = (~np.isnan(values.data)).astype(np.float32)
    return sparse.csr_array((marks, values.indices, values.indptr), values.shape)
