"""The observed cells of a table, their units, and whether they call for the ratings model."""

import numpy as np
from scipy import sparse

from kernmend._models.latent.columns import pool_columns
from kernmend._tables.cells import row_chunks

# Above the first share of observed cells a dense model does as well. Below the second it finds
# little that factors miss, and in a table of the third size it would mostly work on holes.
MOST_OBSERVED, _SCANT, _LARGE = 0.25, 0.05, 2**23
_FEWEST_LINES, _FEWEST_CELLS = 20, 200
# Columns with fewer cells than this gain much from each other, as do lines of such uneven length.
_THIN, _UNEVEN = 20, 0.5
# Columns have units of their own if their deviations, or their means, differ by more than this.
_LOG_DEVIATIONS_APART, _DEVIATIONS_APART, _FEWEST_TO_MEASURE = 0.4, 3, 5


def observed_cells(values: np.ndarray | sparse.csr_array) -> sparse.csr_array:
    """Store just the cells that are neither NaN nor absent."""
    if sparse.issparse(values):
        return without(values, np.flatnonzero(np.isnan(values.data)))
    places, (n, d) = np.flatnonzero(values == values), values.shape
    starts = np.searchsorted(places, np.arange(n + 1) * d)
    return sparse.csr_array((values.take(places), places % d, starts), (n, d))


def without(cells: sparse.csr_array, places: np.ndarray) -> sparse.csr_array:
    """Leave out the cells at these places of `cells.data`."""
    starts = cells.indptr - np.searchsorted(np.sort(places), cells.indptr)
    kept = (np.delete(each, places) for each in (cells.data, cells.indices))
    return sparse.csr_array((*kept, starts), cells.shape)


def suits_ratings(cells: sparse.csr_array, stays_sparse: bool = False) -> bool:
    """Whether biases and factors are the best model of a table without empty columns.

    They are where columns measure alike, and many have too few cells to be described alone. A
    large table that `stays_sparse` has no other model.
    """
    share = cells.nnz / max(np.prod(cells.shape, dtype=float), 1)
    if share < (MOST_OBSERVED if stays_sparse else _SCANT) and cells.nnz > max(share * _LARGE, 1):
        return True
    if share > MOST_OBSERVED or min(cells.shape) < _FEWEST_LINES or cells.nnz < _FEWEST_CELLS:
        return False
    counts = np.diff(cells.indptr), np.bincount(cells.indices)
    # Beyond what chance gives to lines that are all as likely to be observed.
    is_uneven = any(each.var() - each.mean() > (_UNEVEN * each.mean()) ** 2 for each in counts)
    is_thin = share < _SCANT or np.median(counts[1]) < _THIN or is_uneven
    return bool(is_thin and not np.ptp(column_units(cells), axis=1).any())


def column_units(cells: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return a centre and a scale for each column: the same for all, unless they plainly differ."""
    d, j, unit = cells.shape[1], cells.indices, float(np.abs(cells.data).max()) or 1.0
    data, counts = cells.data.astype(float) / unit, np.maximum(np.bincount(j, minlength=d), 1)
    means = np.bincount(j, data, d) / counts
    deviations = np.sqrt(np.bincount(j, (data - means[j]) ** 2, d) / np.maximum(counts - 1, 1))
    varies = deviations > 1e-12 * np.abs(means)
    if np.sum(is_measured := varies & (counts >= _FEWEST_TO_MEASURE)) > 1:
        typical = np.median(deviations[is_measured])
        logs, freedom = np.log(np.where(varies, deviations, typical) / typical), counts - 1
        chance = 1 / np.maximum(
            freedom, 0.5
        )  # the variance of such a logarithm, with room for tails
        scatter = np.average((logs**2 - chance)[is_measured], weights=counts[is_measured])
        if scatter > _LOG_DEVIATIONS_APART**2 or (
            means[is_measured].std() > _DEVIATIONS_APART * typical
        ):
            scale = typical * np.exp(logs * max(scatter, 0) / (max(scatter, 0) + chance))
            return unit * pool_columns(means, scale, counts, False)[0], unit * scale
    return np.full(d, unit * data.mean()), np.full(d, unit * (data.std() or 1e-8))


def row_products(left: np.ndarray, i: np.ndarray, right: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Return `left[i] . right[j]` for each pair."""
    out = np.empty(len(i))
    for part in row_chunks(len(i), left.shape[1]):
        out[part] = np.einsum("ck,ck->c", left[i[part]], right[j[part]])
    return out
