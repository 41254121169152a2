"""The level and size of each row, measured so that they follow any shift or scaling of that row.

A row's plain mean and spread depend on which of its cells are observed. These measures compare it
with what is typical of the same columns instead, and trust the steady columns most.
"""

from dataclasses import dataclass

import numpy as np

# The rows' levels and sizes, n x 1. A row that shows nothing has size 1.
Sizes = tuple[np.ndarray | float, np.ndarray]
_ROUNDS = 4
_LEAST_VARIANCE = 1e-12


@dataclass(frozen=True)
class Magnitude:
    """Measures a row by its observed magnitudes over the `typical` ones of the same columns."""

    typical: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, pooling: float) -> "Magnitude":
        """Measure the columns with the rows' sizes divided out, and the rows, in turn."""
        measure = cls(*np.ones((2, values.shape[1])))
        for _ in range(_ROUNDS):
            means, variances = _moments(np.abs(values) / measure.of(values)[1])
            measure = cls(means, np.sqrt(_precisions(variances, pooling)))
        return measure

    def of(self, values: np.ndarray) -> Sizes:
        seen = ~np.isnan(values)
        totals = np.einsum("ij,j->i", np.where(seen, np.abs(values), 0), self.weights)[:, None]
        usual = np.einsum("ij,j->i", seen, self.typical * self.weights)[:, None]
        sizes = np.divide(totals, usual, out=np.ones_like(totals), where=(totals > 0) & (usual > 0))
        return 0.0, sizes


@dataclass(frozen=True)
class LevelAndSpread:
    """Gives a row the mean and variance that the `profile` and its noise have in those columns."""

    profile: np.ndarray
    variances: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, pooling: float) -> "LevelAndSpread":
        measure = cls(np.zeros(values.shape[1]), *np.ones((2, values.shape[1])))
        for _ in range(_ROUNDS):
            levels, sizes = measure.of(values)
            means, variances = _moments((values - levels) / sizes)
            variances += _LEAST_VARIANCE
            measure = cls(means, variances, _precisions(variances, pooling))
        return measure

    def of(self, values: np.ndarray) -> Sizes:
        low, width = Extent(centred=True).of(values)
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
class Extent:
    """Takes a row's largest magnitude to 1, or if `centred` its range to that from 0 to 1."""

    centred: bool

    def of(self, values: np.ndarray) -> Sizes:
        low, high = (
            np.nan_to_num(extreme.reduce(values, axis=1, keepdims=True).astype(np.float64))
            for extreme in (np.fmin, np.fmax)
        )
        peaks = np.maximum(high, -low)
        peaks[peaks == 0] = 1
        return (low, np.where(high > low, high - low, peaks)) if self.centred else (0.0, peaks)


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and variance; zero for an empty one."""
    seen = ~np.isnan(values)
    counts = np.maximum(seen.sum(axis=0), 1)
    means = np.where(seen, values, 0).sum(axis=0) / counts
    deviations = np.where(seen, values - means, 0)
    return means, np.einsum("ij,ij->j", deviations, deviations) / counts


def _precisions(variances: np.ndarray, pooling: float) -> np.ndarray:
    """Weigh columns by 1 / their variance plus the share `pooling` of the mean one; at most 1."""
    floor = pooling * variances.mean() + _LEAST_VARIANCE
    return floor / (variances + floor)
