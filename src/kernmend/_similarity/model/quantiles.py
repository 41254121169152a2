"""Spearman's correlation under a model: Pearson's, of each cell's quantile within its row."""

from dataclasses import replace

import numpy as np
from scipy import special

from kernmend._similarity.ranks import row_ranks
from kernmend._tables import cells
from kernmend._tables.table import Table

_GRID = np.linspace(0, 1, 17)
# A logistic curve this steep is close to the normal distribution function.
_PROBIT_SLOPE = 1.7


def row_quantiles(table: Table) -> Table:
    """Replace each cell by the share of its row's observed cells that lie below it, ties half.

    A sparse table of zeros stays sparse: its rows are shifted to keep zero at zero.
    """
    counts = np.maximum(cells.observed_counts(table), 1)
    if not table.is_sparse:
        return replace(table, values=(row_ranks(table.values) - 0.5) / counts[:, None])
    values = table.values.astype(np.float64)
    for i, (start, stop) in enumerate(zip(values.indptr, values.indptr[1:], strict=False)):
        row = values.data[start:stop]
        rising, n_absent = np.sort(row), (table.shape[1] - len(row)) * cells.absent_is_zero(table)
        below = (rising.searchsorted(row) + rising.searchsorted(row, "right")) / 2
        if cells.absent_is_zero(table):
            below -= (rising.searchsorted(0) + rising.searchsorted(0, "right")) / 2
        row[...] = (below + n_absent / 2 * np.sign(row)) / counts[i]
    return replace(table, values=values)


def among_all_cells(filled: np.ndarray, holes: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Turn quantiles among a row's observed cells into expected quantiles among all its cells."""
    n_holes, p = holes.sum(axis=1, keepdims=True), holes.shape[1]
    # A sparse row was shifted.
    observed = np.where(holes, 0, filled).sum(axis=1, keepdims=True) / np.maximum(p - n_holes, 1)
    quantiles = filled + np.where(n_holes < p, 0.5 - observed, 0)
    deviations = np.maximum(spread[:, None] / np.sqrt(np.maximum(n_holes, 1)), _GRID[1] / 2)
    slopes = _PROBIT_SLOPE / deviations
    below = np.column_stack(
        [special.expit((knot - quantiles) * slopes).sum(axis=1, where=holes) for knot in _GRID]
    )
    places = quantiles.clip(0, 1) / _GRID[1]
    left = np.minimum(places.astype(np.intp), len(_GRID) - 2)
    low, high = (np.take_along_axis(below, left + step, 1) for step in (0, 1))
    return ((p - n_holes) * quantiles + low + (places - left) * (high - low)) / p
