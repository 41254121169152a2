"""Which columns are better modelled as log(x + offset)."""

from dataclasses import dataclass

import numpy as np

from kernmend._gaussian.model import quick_fill
from kernmend._tables.holdout import at_most_rows, hide_tenth
from kernmend._tables.scaling import Units, observed_means

_HEAVY_SKEW = 1.25
_MOST_SKEW_LEFT = 2.0
_FEWEST_CELLS = 30
# The offsets that are tried besides zero, as quantiles of the positive cells.
_OFFSET_QUANTILES = (0.002, 0.01, 0.1, 0.5)
# Logarithms must cut the held-out error to this share, as a mean over both scales.
_WORTHWHILE = 0.95
_TRIAL_ROWS, _TRIAL_COLUMNS = 2000, 60
# In a new row, a cell counts as no less than this share of the smallest one so far.
_LOWEST_SHARE = 1e-2


@dataclass(frozen=True)
class LogScale:
    """The `columns` with their `offsets`, the range that their logarithms may take, and `spreads`.

    No cell counts as less certain than the spread of its column's logarithms. In a column of
    mostly zeros the errors are far from normal, and a larger deviation would explode in `exp`.
    """

    columns: np.ndarray
    offsets: np.ndarray
    floors: np.ndarray
    ceilings: np.ndarray
    spreads: np.ndarray

    @classmethod
    def of(
        cls, values: np.ndarray, candidates: np.ndarray, together: bool, from_zero: bool
    ) -> "LogScale":
        """Take the heavily skewed ones of the `candidates`; if `together`, all of them or none.

        Heights count from a column's least cell, so that no shift of it matters. Where they count
        `from_zero`, as they do together, there is room below that cell.
        """
        sample, offsets = at_most_rows(values, _TRIAL_ROWS), np.full(values.shape[1], np.nan)
        low, high = (f.reduce(values).astype(float) for f in (np.fmin, np.fmax))
        candidates = candidates & ~np.isnan(low)
        origins = np.zeros(len(low)) if from_zero or together else low
        possible = candidates & (low >= origins)
        if not together:
            is_graded = np.any((sample > low) & (sample < high), axis=0)
            chosen = np.flatnonzero(possible & is_graded)
            for j in chosen[skewness(sample[:, chosen]) >= _HEAVY_SKEW] if len(chosen) else ():
                offsets[j] = _offset(sample[:, j] - origins[j], low[j] == origins[j]) - origins[j]
        elif possible.any() and (possible == candidates).all():
            cells = at_most_rows(sample[:, possible].ravel())
            offsets[possible] = _offset(cells, (low[possible] == 0).any())
        columns = np.flatnonzero(low + offsets > 0)
        ends = (np.log(x[columns] / 2 + offsets[columns] / 2) + np.log(2) for x in (low, high))
        (low, high), logs = ends, np.log(sample[:, columns] / 2 + offsets[columns] / 2)
        spreads = Units.of(logs, by_column=not together).spread if len(columns) else low
        return cls(columns, offsets[columns], low + np.log(_LOWEST_SHARE), high + 1, spreads)

    def apply(self, values: np.ndarray) -> np.ndarray:
        logs = values.astype(float)
        with np.errstate(divide="ignore"):
            halves = np.maximum(logs[:, self.columns] / 2 + self.offsets / 2, 0)
            logs[:, self.columns] = np.maximum(np.log(halves) + np.log(2), self.floors)
        return logs

    def expected(self, logs: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        """Return the means of cells whose logarithms are normal. `logs` are for all columns."""
        own, values = np.minimum(deviations[:, self.columns], self.spreads), logs.copy()
        means = logs[:, self.columns] + own**2 / 2
        with np.errstate(over="ignore"):
            values[:, self.columns] = np.exp(np.minimum(means, self.ceilings))
        values[:, self.columns] -= self.offsets
        return values

    def deviations(self, values: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        """Return the deviations of those cells, whose means are `values`."""
        own, deviations = deviations[:, self.columns], deviations.copy()
        relative = np.sqrt(np.expm1(np.minimum(own, self.spreads).clip(max=26) ** 2))
        deviations[:, self.columns] = np.abs(values[:, self.columns] + self.offsets) * relative
        return deviations

    def helps(self, values: np.ndarray, candidates: np.ndarray, seed: int, n_threads: int) -> bool:
        """Fill held-out cells by a Gaussian on either scale, and judge both fills on both."""
        rng, p = np.random.default_rng(seed), values.shape[1]
        logged = np.isin(np.arange(p), self.columns)
        most = _TRIAL_COLUMNS if len(values) > _TRIAL_COLUMNS else _TRIAL_ROWS
        used = np.zeros(p, bool)
        for group in (logged, candidates & ~logged):
            used[rng.permutation(np.flatnonzero(group))[:most]] = True
        sample = at_most_rows(values, _TRIAL_ROWS).astype(float)
        sample[:, ~used] = np.nan
        held = hide_tenth(sample, rng, logged)
        if len(held.cells) < _FEWEST_CELLS:
            return False
        training, logs = held.training(), self.apply(sample)
        raw, in_logs = (
            _gaussian_fill(x, used, n_threads) for x in (training, self.apply(training))
        )
        noise = np.sqrt(np.mean((held.guesses(in_logs) - held.guesses(logs)) ** 2))
        back, columns = self.expected(in_logs, np.full(sample.shape, noise)), held.cells % p
        raw = raw.clip(np.fmin.reduce(sample, axis=0), None)
        ratio = 1.0
        for truth, old, new in ((sample, raw, back), (logs, self.apply(raw), self.apply(back))):
            scale = Units.of(truth, by_column=True).scale[columns]
            before, after = (np.abs(held.guesses(x - truth) / scale).mean() for x in (old, new))
            ratio *= after / max(before, 1e-12)
        return bool(ratio < _WORTHWHILE**2)


def _gaussian_fill(values: np.ndarray, used: np.ndarray, n_threads: int) -> np.ndarray:
    units, filled = Units.of(values[:, used], by_column=True), values.copy()
    filled[:, used] = units.restore(quick_fill(units.remove_rounded(values[:, used]), n_threads))
    return filled


def skewness(cells: np.ndarray) -> np.ndarray:
    """Return it for each column, or for a vector."""
    scores = Units.of(cells, by_column=cells.ndim > 1).remove(cells)
    return observed_means(scores * scores * scores)


def _offset(cells: np.ndarray, has_zeros: bool) -> float:
    """Return the offset that makes the logarithms most even; NaN if they are not called for."""
    cells = cells[~np.isnan(cells)].astype(float)
    if len(cells) < _FEWEST_CELLS or (before := skewness(cells)) < _HEAVY_SKEW:
        return np.nan
    offsets = [0.0] * (not has_zeros) + list(np.quantile(cells[cells > 0], _OFFSET_QUANTILES))
    after = np.abs([skewness(np.log(cells / 2 + offset / 2)) for offset in offsets]).round(6)
    return offsets[after.argmin()] if after.min() < min(before / 2, _MOST_SKEW_LEFT) else np.nan
