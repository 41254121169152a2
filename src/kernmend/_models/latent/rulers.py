"""The level and size of each row, measured so that they follow any shift or scaling of that row.

A row's plain mean and spread depend on which of its cells are observed. These rulers compare it
with what is typical of the same columns instead, and trust the steady columns most.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

Frame = tuple[np.ndarray | float, np.ndarray]
_ROUNDS = 6
_LEAST_VARIANCE = 1e-12


class AnyRuler(Protocol):
    def frame(self, values: np.ndarray) -> Frame:
        """Return the rows' levels and sizes, n x 1. A row that shows nothing has size 1."""


@dataclass(frozen=True)
class Ruler:
    """Measures a row by its observed magnitudes over the `typical` ones of the same columns."""

    typical: np.ndarray
    weights: np.ndarray | float = 1.0

    @classmethod
    def fit(cls, values: np.ndarray, pooling: float) -> "Ruler":
        """Measure the columns with the rows' sizes divided out, and the rows, in turn."""
        ruler = cls(np.ones(values.shape[1]))
        for _ in range(_ROUNDS):
            magnitudes = np.abs(measured(values, ruler))
            variances = np.nanvar(magnitudes, axis=0)
            ruler = cls(np.nanmean(magnitudes, axis=0), np.sqrt(_precisions(variances, pooling)))
        return ruler

    def frame(self, values: np.ndarray) -> Frame:
        totals = np.nansum(np.abs(values) * self.weights, axis=1, keepdims=True, dtype=np.float64)
        usual = np.sum(~np.isnan(values) * (self.typical * self.weights), axis=1, keepdims=True)
        sizes = np.divide(totals, usual, out=np.ones_like(totals), where=(totals > 0) & (usual > 0))
        return 0.0, sizes


@dataclass(frozen=True)
class LevelRuler:
    """Gives a row the mean and variance that the `profile` and its noise have in those columns."""

    profile: np.ndarray
    variances: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, pooling: float) -> "LevelRuler":
        ruler = cls(np.zeros(values.shape[1]), *np.ones((2, values.shape[1])))
        for _ in range(_ROUNDS):
            rows = measured(values, ruler)
            variances = np.nanvar(rows, axis=0) + _LEAST_VARIANCE
            ruler = cls(np.nanmean(rows, axis=0), variances, _precisions(variances, pooling))
        return ruler

    def frame(self, values: np.ndarray) -> Frame:
        low, width = RangeRuler(centred=True).frame(values)
        unit = np.nan_to_num((values - low) / width, copy=False)
        shares = ~np.isnan(values) * self.weights
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), np.finfo(float).tiny)

        def mean(cells: np.ndarray) -> np.ndarray:
            return np.sum(shares * cells, axis=1, keepdims=True)

        level, usual_level = mean(unit), mean(self.profile)
        spread = mean((unit - level) ** 2)
        usual = mean(self.variances + (self.profile - usual_level) ** 2)
        sizes = np.sqrt(np.divide(spread, usual, out=np.ones_like(spread), where=spread > 0))
        return low + width * (level - sizes * usual_level), width * sizes


@dataclass(frozen=True)
class RangeRuler:
    """Takes a row's largest magnitude to 1, or if `centred` its range to that from 0 to 1."""

    centred: bool

    def frame(self, values: np.ndarray) -> Frame:
        low, high = (
            np.nan_to_num(extreme.reduce(values, axis=1, keepdims=True).astype(np.float64))
            for extreme in (np.fmin, np.fmax)
        )
        peaks = np.maximum(high, -low)
        peaks[peaks == 0] = 1
        return (low, np.where(high > low, high - low, peaks)) if self.centred else (0.0, peaks)


@dataclass(frozen=True)
class ColumnRuler:
    """Measures every row alike, from an `origin` for each column. The `widths` are one length."""

    origin: np.ndarray
    widths: np.ndarray

    def frame(self, values: np.ndarray) -> Frame:
        return self.origin, np.broadcast_to(self.widths, values.shape)


def measured(values: np.ndarray, ruler: AnyRuler) -> np.ndarray:
    levels, sizes = ruler.frame(values)
    return (values - levels) / sizes


def _precisions(variances: np.ndarray, pooling: float) -> np.ndarray:
    """Weigh columns by 1 / their variance plus the share `pooling` of the mean one; at most 1."""
    floor = pooling * variances.mean() + _LEAST_VARIANCE
    return floor / (variances + floor)
