"""How far off each fill is likely to be, learnt from the errors on held-out cells."""

from dataclasses import dataclass, replace

import numpy as np

from kernmend._models.imputation.problem import standardised
from kernmend._tables.cells import row_chunks
from kernmend._tables.holdout import at_most_rows
from kernmend._tables.scaling import Units

_PARTNERS = 6
_MOST_CELLS = 100_000
_CELLS_FOR_CORRELATIONS = 2**21
# Each column gets this many pseudo-cells of the usual error, and each slope is held by this many.
_COLUMN_PRIOR, _SLOPE_PRIOR = 4, 30
_STEPS = 20
_MEDIAN_SQUARE = 0.455  # of a standard normal
# In standard deviations: nearer to a column's extreme than this is no different from being on it.
_NEAR = 0.05


@dataclass(frozen=True)
class Spread:
    """The log variance of a fill is its column's level plus a linear function of some signs.

    `open_shares` holds, for each column and each pattern of holes among its `partners`, the
    share of its variance that the partners leave open. A normal with `core` times the deviations
    fits the bulk of the errors, without their heavy tails.
    """

    units: Units
    extremes: np.ndarray
    partners: np.ndarray
    open_shares: np.ndarray
    levels: np.ndarray
    slopes: np.ndarray | None = None
    ranges: np.ndarray | None = None
    core: float = 1.0

    @classmethod
    def fit(cls, values: np.ndarray, filled: np.ndarray, guesses: np.ndarray) -> "Spread":
        """`guesses` is NaN but in the observed cells that were held out."""
        units = Units.of(values, by_column=True)
        if (empty := np.isnan(values).all(axis=0)).any():
            units = replace(units, spread=np.where(empty, Units.of(values).spread, units.spread))
        data, p = standardised(values, units), values.shape[1]
        sample = standardised(at_most_rows(filled, max(_CELLS_FOR_CORRELATIONS // p, 200)), units)
        extremes = np.nan_to_num([np.fmin.reduce(data, axis=0), np.fmax.reduce(data, axis=0)])
        model = cls(units, extremes, *_partners(sample), np.ones(p))
        cells = np.flatnonzero(~np.isnan(guesses) & (units.spread > 0))
        if not len(cells):
            return model
        i, j = np.divmod(at_most_rows(cells, _MOST_CELLS), p)
        guessed = standardised(guesses, units)[i, j]
        signs, squares = model._signs(data, i, j, guessed), (guessed - data[i, j]) ** 2 + 1e-12
        centre, counts = signs.mean(axis=0), np.bincount(j, minlength=p)
        ranges, signs = np.quantile(signs, [0.005, 0.995], axis=0), signs - centre
        signs, slopes = signs.clip(*(ranges - centre)), np.zeros(len(centre))
        ridge = _SLOPE_PRIOR * np.diag(signs.var(axis=0) + 1e-6)
        for step in range(_STEPS + 1):  # Fisher scoring of a gamma regression, at half pace
            ratios = squares / np.exp(signs @ slopes)
            levels = np.bincount(j, ratios, p) + _COLUMN_PRIOR * ratios.mean()
            levels /= counts + _COLUMN_PRIOR
            if step < _STEPS:
                slope = signs.T @ (ratios / levels[j] - 1) - ridge @ slopes
                slopes += np.linalg.solve(signs.T @ signs + ridge, slope).clip(-1, 1) / 2
        core = min(np.sqrt(np.median(ratios / levels[j]) / _MEDIAN_SQUARE), 1)
        # The variance of a level that few cells have set widens the deviation.
        levels *= np.exp(-centre @ slopes) * (1 + 2 / (counts + _COLUMN_PRIOR))
        return replace(
            model, levels=np.where(empty, np.nan, levels), slopes=slopes, ranges=ranges, core=core
        )

    def _signs(
        self, data: np.ndarray, i: np.ndarray, j: np.ndarray, guessed: np.ndarray
    ) -> np.ndarray:
        """What is known of the cells (i, j), other than their own values."""
        holes, p = np.isnan(data), data.shape[1]
        patterns = sum(holes[i, near[j]] << k for k, near in enumerate(self.partners.T))
        n_others = (p - holes.sum(axis=1))[i] - ~holes[i, j]
        squares = np.nansum(data**2, axis=1)[i] - np.nan_to_num(data[i, j]) ** 2
        low, high = self.extremes[:, j]
        signs = [
            self.open_shares[j, patterns],
            n_others + 1,
            (np.maximum(squares, 0) + 1) / (n_others + 1),
            1 + guessed**2,
            np.maximum(guessed - low, 0) + _NEAR,
            np.maximum(high - guessed, 0) + _NEAR,
        ]
        return np.log(np.column_stack(signs))

    def deviations(self, values: np.ndarray, filled: np.ndarray) -> np.ndarray:
        """Return a standard deviation for each hole of `values`, and zero elsewhere."""
        out = np.isnan(values).astype(float)
        for rows in row_chunks(len(values), 8 * values.shape[1]):
            if self.slopes is None or self.ranges is None:
                break
            data, (i, j) = standardised(values[rows], self.units), np.nonzero(out[rows])
            signs = self._signs(data, i, j, standardised(filled[rows], self.units)[i, j])
            variances = self.levels[j] * np.exp(signs.clip(*self.ranges) @ self.slopes)
            out[rows][i, j] = np.sqrt(np.nan_to_num(variances, nan=1))
        return out * self.units.spread


def _partners(filled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's most correlated others, and its open share under each pattern."""
    (n, p), x = filled.shape, filled - filled.mean(axis=0)
    x = np.ascontiguousarray((x / (np.linalg.norm(x, axis=0) + 1e-12)).T)
    k = min(_PARTNERS, p - 1)
    partners, shares = np.empty((p, k), np.intp), np.ones((p, 2**k))
    seen = (np.arange(2**k)[:, None] >> np.arange(k) & 1) == 0
    for own in row_chunks(p, max(p, k * n, 2**k * k * k)) if k else ():
        strengths = np.abs(x[own] @ x.T).round(6)
        np.fill_diagonal(strengths[:, own], -1)
        partners[own] = np.argpartition(-strengths, k - 1, axis=1)[:, :k]
        near = x[partners[own]]
        gram = (near @ near.transpose(0, 2, 1))[:, None] * seen[:, None] * seen[:, :, None]
        cross = (near @ x[own, :, None])[:, None] * seen[:, :, None]
        explained = cross * np.linalg.solve(gram + k / n * np.eye(k), cross)
        shares[own] = np.maximum(1 - explained.sum(axis=(2, 3)), 1e-4)
    return partners, shares
