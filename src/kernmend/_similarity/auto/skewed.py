"""Model heavily skewed columns, such as intensities or counts, as logarithms.

On their own scale a few large cells set the fit, and the doubt of every row. That doubt then
swamps the distances between the many small rows.
"""

from dataclasses import dataclass

import numpy as np

from kernmend._models.imputation.skew import LogScale
from kernmend._models.latent.predictor import counted_shares
from kernmend._similarity.auto.blend import Blend, fit_blend
from kernmend._tables.cells import row_chunks
from kernmend._tables.scaling import Units, with_holes_from


@dataclass(frozen=True)
class Evened:
    """Takes logarithms of the heights above `low`, which no shift of a column changes.

    Each column then gets its `weights` as its spread, so that it counts as much as before.
    """

    low: np.ndarray
    logs: LogScale
    units: Units
    weights: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        out, columns = np.empty_like(values), self.logs.columns
        for rows in row_chunks(*values.shape):
            heights = values[rows] - self.low
            heights[:, columns] = np.maximum(heights[:, columns], 0)
            out[rows] = self.units.remove(self.logs.apply(heights)) * self.weights
        return out

    def moments(self, means: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and deviations of cells whose errors are `shares` of their spread."""
        deviations = shares * self.units.spread
        heights = self.logs.expected(self.units.restore(means / self.weights), deviations)
        heights[:, self.logs.columns] = np.maximum(heights[:, self.logs.columns], 0)
        return heights + self.low, self.logs.deviations(heights, deviations)


@dataclass(frozen=True)
class OnLogs:
    """A blend of evened cells, with its fills and doubts in the table's own units."""

    inner: Blend
    evened: Evened
    across: str | None

    @property
    def nbytes(self) -> int:
        return self.inner.nbytes

    def complete(self, values: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        filled, spread = self.inner.complete(self.evened(values), n_threads)
        variances = self.evened.weights**2 * (self.evened.units.spread > 0)
        for rows in row_chunks(*values.shape):
            holes = np.isnan(values[rows])
            # Each hole is taken to keep the same share of its column's deviation.
            shares = spread[rows] / np.sqrt(np.maximum(holes @ variances, np.finfo(float).tiny))
            means, deviations = self.evened.moments(
                filled[rows], holes * shares.clip(0, 1)[:, None]
            )
            filled[rows] = with_holes_from(values[rows], means)
            deviations *= np.sqrt(counted_shares(holes, filled[rows], self.across))
            spread[rows] = np.hypot.reduce(deviations, axis=1)
        return filled, spread


def fit_on_best_scale(
    values: np.ndarray,
    binary: bool,
    seed: int,
    n_threads: int,
    *,
    across: str | None = None,
    owners: np.ndarray | None = None,
) -> Blend | OnLogs:
    """Like `fit_blend`, on logarithms where they predict held-out cells better."""
    if binary or (evened := _evened(values, seed, n_threads)) is None:
        return fit_blend(values, binary, seed, n_threads, across=across, owners=owners)
    return OnLogs(fit_blend(evened(values), False, seed, n_threads, owners=owners), evened, across)


def _evened(values: np.ndarray, seed: int, n_threads: int) -> Evened | None:
    low, every = np.fmin.reduce(values).astype(float), np.ones(values.shape[1], bool)
    heights = values - low
    logs = LogScale.of(heights, every, together=False)
    if not (len(logs.columns) and logs.helps(heights, every, seed, n_threads)):
        return None
    spreads = Units.of(heights, by_column=True).spread
    weights = np.where(spreads > 0, spreads / spreads.max(), 1)
    return Evened(low, logs, Units.of(logs.apply(heights), by_column=True), weights)
