"""Holes that follow low values: how to notice them, and how to fill them."""

from dataclasses import dataclass

import numpy as np

from kernmend._core.errors import DataWarning, warn
from kernmend._gaussian.censored import Censored
from kernmend._gaussian.model import quick_fill
from kernmend._models.imputation.problem import standardised
from kernmend._search.neighbours import similar_groups
from kernmend._tables.holdout import at_most_rows
from kernmend._tables.scaling import Units, centred

_MOST_FITTED_ROWS, _MOST_JOINT_COLUMNS, _ROWS_PER_COLUMN = 3000, 100, 3
_MOST_SCANNED_CELLS = 2**18
# A plain sign has a rank correlation beyond this, and beyond this many standard errors.
_PLAIN_CORRELATION, _PLAIN_ERRORS = 0.3, 5
# In standard errors: a sign this strong can be told from none, and one this weak is none.
_CLEAR, _WEAK = 4.0, 2.5
# Holes count as random below this share of the sign that a sharp limit would give.
_FAINT = 0.15
# Cutting a normal at the share q leaves a skewness of about this times sqrt(q).
_SKEW_OF_A_CUT = 1.4


def _falls_with_level(values: np.ndarray) -> bool:
    """Say whether a row's share of holes plainly falls as its observed mean rises."""
    counts = np.sum(~np.isnan(values), axis=1)
    values, counts = values[counts > 0], counts[counts > 0]
    if len(counts) < 3:
        return False
    pair = np.nansum(values, axis=1) / counts, counts
    x, y = (np.searchsorted(np.sort(z), z) + np.searchsorted(np.sort(z), z, "right") for z in pair)
    r = np.corrcoef(x, y)[0, 1] if np.ptp(x) and np.ptp(y) else 0
    if r <= max(_PLAIN_CORRELATION, _PLAIN_ERRORS / np.sqrt(len(x))):
        return False
    # Ranks alone also follow differences too small to mean anything.
    return bool(np.corrcoef(pair[0].clip(-1, 1), counts)[0, 1] > _PLAIN_CORRELATION / 2)


def _limit_is_shared(values: np.ndarray) -> bool:
    """In a wide table with one unit, such as samples by proteins, low columns have more holes."""
    if len(values) >= values.shape[1]:
        return False
    sample = at_most_rows(values.T, max(_MOST_SCANNED_CELLS // len(values), 200))
    return _falls_with_level(Units.of(sample).remove(sample))


def follow_low_values(values: np.ndarray) -> bool:
    """Say whether the holes of a table of numbers are plainly where it is low."""
    if not values.size or not np.isnan(values).any():
        return False
    sample = at_most_rows(values, max(_MOST_SCANNED_CELLS // values.shape[1], 200))
    data = Units.of(sample, by_column=True).remove(sample)
    return _falls_with_level(data) or _limit_is_shared(values)


def _limited_columns(data: np.ndarray, graded: np.ndarray, n_threads: int) -> np.ndarray:
    """Mark the `graded` columns, but for those whose holes are shown to fall at random.

    Under a limit, the other columns predict lower values for the holes than for the rest.
    Where they predict nothing, a limit still leaves the observed cells skewed.
    """
    holes, (n, p) = np.isnan(data), data.shape
    filled = centred(quick_fill(data, n_threads))
    precision = np.linalg.inv(filled.T @ filled + p * np.eye(p))
    # Holes count as means here, so that no cell predicts itself through their fills.
    known, shares = centred(data), holes.mean(axis=0)
    predicted = known - known @ precision / precision.diagonal()
    predicted /= np.linalg.norm(predicted, axis=0) + 1e-12
    found = -np.sum(predicted * (holes - shares), axis=0) / np.sqrt(shares * (1 - shares) + 1e-12)
    fit = np.sum(predicted * known, axis=0) ** 2 / (np.sum(known**2, axis=0) * (1 - shares) + 1e-12)
    fit = np.clip(fit - (p + 2 * np.sqrt(2 * p)) / (n * (1 - shares) + 1), 0, 1)
    expected = graded * np.sqrt(2.5 * n * fit * shares * (1 - shares))
    if np.linalg.norm(expected) < _CLEAR:
        errors = np.sqrt(6 / (n * (1 - shares) + 1))
        found = np.sum(known**3, axis=0) / (n * (1 - shares) + 1) / errors
        expected = graded * _SKEW_OF_A_CUT * np.sqrt(shares) / errors
    strength, needed = np.linalg.norm(expected), np.maximum(_WEAK, _FAINT * expected)
    if strength > _CLEAR and found @ expected < strength * max(_WEAK, _FAINT * strength):
        return graded & (found > np.maximum(_CLEAR, needed))
    return graded & ((expected < _CLEAR) | (found > needed))


@dataclass(frozen=True)
class ColumnLimits:
    """Fills the holes of the `limited` columns, with a model for each group of columns."""

    units: Units
    limited: np.ndarray
    models: list[tuple[np.ndarray, Censored]]

    @classmethod
    def fit(
        cls, values: np.ndarray, graded: np.ndarray, seed: int, n_threads: int
    ) -> "ColumnLimits":
        units = Units.of(values, by_column=True)
        data = units.remove_rounded(at_most_rows(values, _MOST_FITTED_ROWS))
        limited, models = graded & (units.spread > 0), []
        size = int(np.clip(len(data) // _ROWS_PER_COLUMN, 2, _MOST_JOINT_COLUMNS))
        for group in similar_groups(centred(data).T, size, np.random.default_rng(seed)):
            limited[group] = _limited_columns(data[:, group], limited[group], n_threads)
            if limited[group].any():
                models.append((group, Censored.fit(data[:, group], limited[group], seed)))
        return cls(units, limited, models)

    def fill(self, values: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the values with those holes filled, and their deviations; zero elsewhere."""
        data, deviations = standardised(values, self.units), np.zeros(values.shape)
        for group, model in self.models:
            data[:, group], deviations[:, group] = model.fill(data[:, group])
        own = np.isnan(values) & self.limited
        return np.where(own, self.units.restore(data), values), own * deviations * self.units.spread


@dataclass(frozen=True)
class RowLimits:
    """Each row has a limit of its own, across the `graded` columns, which share one unit."""

    graded: np.ndarray
    reference: np.ndarray
    seed: int

    def fill(self, values: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Fit each row beside the filled rows of the table that are most like it."""
        filled, deviations = values.astype(float), np.zeros(values.shape)
        for i in np.flatnonzero(np.isnan(values[:, self.graded]).any(axis=1)):
            row = values[i, self.graded]
            order = np.argsort(np.nansum(np.abs(self.reference - row), axis=1), kind="stable")
            table = np.column_stack([row, *self.reference[order[: _MOST_JOINT_COLUMNS // 10]]])
            limits = ColumnLimits.fit(table, np.arange(table.shape[1]) == 0, self.seed, n_threads)
            means, spread = limits.fill(table, n_threads)
            filled[i, self.graded], deviations[i, self.graded] = means[:, 0], spread[:, 0]
        return filled, deviations


def fit_limits(
    values: np.ndarray, graded: np.ndarray, seed: int, n_threads: int
) -> tuple[ColumnLimits | RowLimits, np.ndarray, np.ndarray]:
    """Return a model of detection for further rows, and what its `fill` gives for these."""
    model: ColumnLimits | RowLimits
    if _limit_is_shared(across := values[:, graded]):
        limits = ColumnLimits.fit(across.T, np.ones(len(values), bool), seed, n_threads)
        filled, deviations = values.astype(float), np.zeros(values.shape)
        filled[:, graded], deviations[:, graded] = (x.T for x in limits.fill(across.T, n_threads))
        model = RowLimits(graded, filled[:, graded], seed)
    else:
        model = ColumnLimits.fit(values, graded, seed, n_threads)
        filled, deviations = model.fill(values, n_threads)
    if np.isnan(values).any() and not deviations.any():
        message = "missing='low' has no effect: the holes do not follow low values"
        warn(f"{message}, and are filled as if they fell at random", DataWarning)
    return model, filled, deviations
