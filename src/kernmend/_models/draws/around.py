"""Draws around the fill, for tables with too many columns to give each an equation."""

import numpy as np
from scipy.special import betaincinv, ndtr

from kernmend._models.draws.chances import chances
from kernmend._models.draws.gaussians import Bootstrap
from kernmend._models.expectation import expected_rows
from kernmend._models.ratings.dense import RatingsCells
from kernmend._models.table import FittedTable
from kernmend._tables.kinds import TypedTable

_MOST_JOINT_COLUMNS = 50
# In deviations: a bound this near bends a cell's distribution, and none is further than the second.
_NEAR, _FAR = 3.0, 30.0
_TIES_AT_A_BOUND = 5
_FARTHEST = 1e3


class AroundFill:
    """Each hole keeps its fill's mean and deviation. Gaussians make the errors go together."""

    def __init__(self, fitted: FittedTable, new: TypedTable | None) -> None:
        typed, coding, units = new or fitted.typed, fitted.coding, fitted.cells.job.units
        self._holes, self._firsts = np.isnan(typed.table.values), coding.firsts
        self._mean, self._std, _ = expected = expected_rows(fitted, new)
        self._cumulative = {
            j: chances(fitted, j, new, expected)[self._holes[:, j]].cumsum(axis=1)
            for j in coding.categories
            if self._holes[:, j].any()
        }

        def standardised(values: np.ndarray) -> np.ndarray:
            coded = coding.encode(fitted.without_outliers(values))
            with np.errstate(over="ignore"):
                return units.remove(coded).clip(-_FARTHEST, _FARTHEST)

        values = fitted.typed.table.values
        rows, rng = standardised(values), fitted.resources.rng("groups")
        self._gaussians = Bootstrap.fit(rows, _MOST_JOINT_COLUMNS, rng)
        self._data = rows if new is None else standardised(typed.table.values)
        ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
        if are_alike := isinstance(fitted.cells, RatingsCells):
            ends[0], ends[1] = ends[0].min(), ends[1].max()
        ties = np.sum(values == ends[:, None], axis=1)
        counts = np.sum(values == values, axis=0)
        if are_alike:
            ties[:], counts[:] = ties.sum(axis=1, keepdims=True), counts.sum()
        self._is_two_valued = ties.sum(axis=0) >= np.maximum(counts, 3)
        is_bound = (ties >= _TIES_AT_A_BOUND) | self._is_two_valued
        self._ends = np.where(is_bound, ends, [fitted.legal.low, fitted.legal.high])

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        i, j = np.nonzero(self._holes)
        errors, out = self._gaussians.errors(self._data, rng)[i, self._firsts[j]], self._mean.copy()
        mean, std = self._mean[i, j].astype(float), np.nan_to_num(self._std[i, j].astype(float))
        (low, high), is_coin = self._ends[:, j], self._is_two_valued[j]
        drawn = mean + std * errors
        at = (np.minimum(mean - low, high - mean) < _NEAR * std) & ~is_coin
        drawn[at] = _within(*(x[at] for x in (mean, std, low, high, errors)))
        low, high, chance = low[is_coin], high[is_coin], ndtr(-errors[is_coin])
        drawn[is_coin] = np.where(low + chance * (high - low) < mean[is_coin], high, low)
        out[i, j] = drawn
        for column, below in self._cumulative.items():
            levels = np.sum(below[:, :-1] < rng.random((len(below), 1)), axis=1)
            out[self._holes[:, column], column] = levels
        return out


def _within(
    mean: np.ndarray, std: np.ndarray, low: np.ndarray, high: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """Turn normal errors into those of a beta distribution, since clipping would move the mean."""
    low, high = np.maximum(low, mean - _FAR * std), np.minimum(high, mean + _FAR * std)
    width = np.maximum(high - low, 1e-9 * std)
    share = ((mean - low) / width).clip(1e-6, 1 - 1e-6)
    size = np.maximum(share * (1 - share) * (width / std) ** 2 - 1, 1e-2)
    return low + width * betaincinv(share * size, (1 - share) * size, ndtr(errors))
