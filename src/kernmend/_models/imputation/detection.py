"""Holes that follow low values: how to notice them, and how to fill them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kernmend._core.memory import require_memory
from kernmend._gaussian.absence import Absence
from kernmend._gaussian.censored import Censored
from kernmend._gaussian.model import fit_gaussian
from kernmend._search.neighbours import similar_groups
from kernmend._tables.holdout import at_most_rows
from kernmend._tables.scaling import Units, centred

_MOST_FITTED_ROWS, _MOST_JOINT_COLUMNS, _ROWS_PER_COLUMN = 3000, 100, 3
# So many count as a work array of fixed size. A wide table needs more.
_MOST_SCANNED_CELLS, _BYTES_PER_SCANNED_CELL = 2**18, 36
# A plain sign has a rank correlation beyond this, and beyond this many standard errors.
_PLAIN_CORRELATION, _PLAIN_ERRORS = 0.3, 5
# In standard errors: a sign this strong can be told from none, and one this weak is none.
_CLEAR, _WEAK = 4.0, 2.5
# Holes count as random below this share of the sign that a sharp limit would give.
_FAINT = 0.15
# Cutting a normal at the share q leaves a skewness of about this times sqrt(q).
_SKEW_OF_A_CUT = 1.4
# Where holes otherwise fall at random, a cell must be this surely absent to be filled low.
_SURELY = 0.95
# The variance of an absent cell, in that of its column.
_ABSENT_VARIANCE = 0.25
# With holes in fewer of the columns, a table cannot show whose the limit is.
_FEW_COLUMNS = 0.05
# Most columns in one unit have deviations within this factor.
_SAME_UNIT = 20
# In standard deviations. A cell beyond this says no more about the others than one at it.
_FARTHEST = 1e6


def _falls_with_level(values: np.ndarray, errors: float) -> bool:
    """Say whether a row's share of holes plainly falls as its observed mean rises."""
    counts = np.sum(~np.isnan(values), axis=1)
    values, counts = values[counts > 0], counts[counts > 0]
    if len(counts) < 3:
        return False
    pair = np.nansum(values, axis=1) / counts, counts
    x, y = (np.searchsorted(np.sort(z), z) + np.searchsorted(np.sort(z), z, "right") for z in pair)
    r = np.corrcoef(x, y)[0, 1] if np.ptp(x) and np.ptp(y) else 0
    if r <= max(_PLAIN_CORRELATION, errors / np.sqrt(len(x))):
        return False
    # Ranks alone also follow differences too small to mean anything.
    return bool(np.corrcoef(pair[0].clip(-1, 1), counts)[0, 1] > _PLAIN_CORRELATION / 2)


def _limit_is_shared(values: np.ndarray, errors: float) -> bool:
    """In a wide table with one unit, such as samples by proteins, low columns have more holes."""
    if len(values) >= values.shape[1]:
        return False
    sample = at_most_rows(values.T, max(_MOST_SCANNED_CELLS // len(values), 200))
    return _falls_with_level(Units.of(sample).remove(sample), errors)


def follow_low_values(values: np.ndarray, graded: np.ndarray) -> bool:
    """Say whether the holes of the `graded` columns are plainly where the table is low."""
    if not graded.any():
        return False
    n_rows = min(max(_MOST_SCANNED_CELLS // graded.sum(), 200), len(values))
    needed = _BYTES_PER_SCANNED_CELL * (n_rows * graded.sum() - _MOST_SCANNED_CELLS)
    require_memory(needed, None, "Looking for a detection limit", "pass fewer columns")
    sample = at_most_rows(values, n_rows)[:, graded]
    if not np.isnan(sample).any():
        return False
    data = Units.of(sample, by_column=True).remove(sample)
    if _falls_with_level(data, _PLAIN_ERRORS):
        return True
    return len(values) < sample.shape[1] and _limit_is_shared(sample, _PLAIN_ERRORS)


def _limited_columns(data: np.ndarray, filled: np.ndarray, graded: np.ndarray) -> np.ndarray:
    """Mark the `graded` columns, but for those whose holes are shown to fall at random.

    Under a limit, the other columns predict lower values for the holes than for the rest.
    Where they predict nothing, a limit still leaves the observed cells skewed.
    """
    # An empty row predicts nothing, whatever emptied it.
    if data.shape[1] > 1 and (rows := ~np.isnan(data).all(axis=1)).any():
        data, filled = data[rows], filled[rows]
    holes, (n, p), filled = np.isnan(data), data.shape, centred(filled)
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
    # To count as random, a column must also fall short of what the columns show on the whole.
    needed = np.minimum(needed, expected * (found @ expected) / (strength**2 + 1e-12) - 2)
    return graded & ((expected < _CLEAR) | (found > needed))


@dataclass(frozen=True)
class _Group:
    """Standardised columns that are modelled together. Only the `limited` ones have a limit.

    The others lose each cell by a chance of their own, which is in `shares`.
    """

    columns: np.ndarray
    limited: np.ndarray
    shares: np.ndarray
    censored: Censored | None
    absence: Absence

    @classmethod
    def fit(
        cls, table: np.ndarray, columns: np.ndarray, graded: np.ndarray, seed: int, n_threads: int
    ) -> "_Group":
        data = table[:, columns]
        gaussian = fit_gaussian(data, n_threads, max_iter=4)
        limited = _limited_columns(data, gaussian.fill(data, n_threads), graded)
        censored = Censored.fit(data, limited, seed) if limited.any() else None
        chances = shares = np.isnan(data).mean(axis=0)
        if censored:
            chances = np.where(limited, censored.chances(censored.fill(data)[0]), shares)
        absence = Absence.fit(
            data, chances, (censored.gaussian if censored else gaussian).covariance, graded
        )
        return cls(columns, limited, shares, censored, absence)

    def _present(self, data: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each cell's mean and variance if it is present, and its chance to be absent."""
        means, variances, chances = data, np.zeros(data.shape), self.shares
        if self.censored:
            means, variances = self.censored.fill(data)
            chances = np.where(self.limited, self.censored.chances(means), self.shares)
        absent = self.absence.chance(np.isnan(data), chances)
        is_sure = (absent > 0.5) & (absent.max(axis=1, keepdims=True) > _SURELY)
        absent = np.where(self.limited, absent, is_sure)
        return np.where(self.limited, means, data), variances * self.limited, absent

    def fill(self, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means, variances, absent = self._present(data)
        is_new = np.isnan(means) & (absent > 0)
        drop = np.fmax(means - self.absence.level, 0)
        variances += absent * (1 - absent) * drop**2
        variances += absent * ((drop > 0) | is_new) * _ABSENT_VARIANCE
        return np.where(is_new, self.absence.level, means - absent * drop), variances

    def draw(self, data: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        draws = (
            np.where(self.limited, self.censored.draw(data, rng), data) if self.censored else data
        )
        if not self.absence.shares.any():
            return draws
        means, _, absent = self._present(data)
        # One uniform a row, since replicates are absent together.
        is_absent = (rng.random((len(data), 1)) < absent) & ~(means <= self.absence.level)
        return np.where(
            is_absent, rng.normal(self.absence.level, _ABSENT_VARIANCE**0.5, data.shape), draws
        )


@dataclass(frozen=True)
class ColumnLimits:
    """Fills the holes that are low, with a model for each group of columns. Other holes stay.

    `has_effect` is False where the fitted table had holes, and all seemed to fall at random.
    """

    units: Units
    groups: list[_Group]
    has_effect: bool = True

    @classmethod
    def fit(
        cls, values: np.ndarray, graded: np.ndarray, seed: int, n_threads: int
    ) -> "ColumnLimits":
        units = Units.of(values, by_column=True)
        data = units.remove_rounded(at_most_rows(values, _MOST_FITTED_ROWS))
        graded = graded & (units.spread > 0) & ~np.isnan(data).all(axis=0)
        size = int(np.clip(len(data) // _ROWS_PER_COLUMN, 2, _MOST_JOINT_COLUMNS))
        groups = similar_groups(centred(data).T, size, np.random.default_rng(seed))
        return cls(units, [_Group.fit(data, g, graded[g], seed, n_threads) for g in groups])

    def fill(self, values: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the values with those holes filled, and their deviations; zero elsewhere."""
        data, variances = self._standardised(values), np.zeros(values.shape)
        for group in self.groups:
            data[:, group.columns], variances[:, group.columns] = group.fill(data[:, group.columns])
        return self._restored(values, data), np.sqrt(variances) * self.units.spread

    def draw(self, values: np.ndarray, rng: np.random.Generator, n_threads: int = 1) -> np.ndarray:
        """Return the values with those holes drawn from their distribution below the limit."""
        data = self._standardised(values)
        for group in self.groups:
            data[:, group.columns] = group.draw(data[:, group.columns], rng)
        return self._restored(values, data)

    def resampled(self, values: np.ndarray, rng: np.random.Generator) -> "ColumnLimits":
        """Fit the same columns' limits again, to a bootstrap of the fitted rows."""
        rows = rng.integers(len(values), size=min(len(values), _MOST_FITTED_ROWS))
        data, groups = self._standardised(values[rows]), list(self.groups)
        for k, group in enumerate(groups):
            part = data[:, group.columns]
            if group.censored and not np.isnan(part).all(axis=0).any():
                censored = Censored.fit(part, group.limited, int(rng.integers(2**31)))
                groups[k] = replace(group, censored=censored)
        return replace(self, groups=groups)

    def _standardised(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.units.remove(values).clip(-_FARTHEST, _FARTHEST) * (self.units.spread > 0)

    def _restored(self, values: np.ndarray, data: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), self.units.restore(data), values)


@dataclass(frozen=True)
class RowLimits:
    """Each row has a limit of its own, across the `graded` columns, which share one unit."""

    graded: np.ndarray
    reference: np.ndarray
    seed: int
    has_effect: bool = True

    def _fits(
        self, values: np.ndarray, n_threads: int
    ) -> Iterator[tuple[int, np.ndarray, ColumnLimits]]:
        """Fit each row with holes as a first column, beside the fitted rows most like it."""
        for i in np.flatnonzero(np.isnan(values[:, self.graded]).any(axis=1)).tolist():
            row = values[i, self.graded]
            order = np.argsort(np.nansum(np.abs(self.reference - row), axis=1), kind="stable")
            table = np.column_stack([row, *self.reference[order[: _MOST_JOINT_COLUMNS // 10]]])
            is_first = np.arange(table.shape[1]) == 0
            yield i, table, ColumnLimits.fit(table, is_first, self.seed, n_threads)

    def fill(self, values: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        filled, deviations = values.astype(float), np.zeros(values.shape)
        for i, table, limits in self._fits(values, n_threads):
            means, spread = limits.fill(table, n_threads)
            filled[i, self.graded], deviations[i, self.graded] = means[:, 0], spread[:, 0]
        return filled, deviations

    def draw(self, values: np.ndarray, rng: np.random.Generator, n_threads: int = 1) -> np.ndarray:
        drawn = values.astype(float)
        for i, table, limits in self._fits(values, n_threads):
            drawn[i, self.graded] = limits.draw(table, rng)[:, 0]
        return drawn


def _rows_are_samples(values: np.ndarray) -> bool:
    """Say whether to give each row a limit: if the holes show one, or are too few to deny it."""
    if _limit_is_shared(values, _WEAK):
        return True
    gappy = np.isnan(values).any(axis=0)
    if not (len(values) < values.shape[1] and gappy.any() and gappy.mean() < _FEW_COLUMNS):
        return False
    spread = Units.of(values, by_column=True).spread
    return bool(np.quantile(spread, 0.9) < _SAME_UNIT * np.quantile(spread, 0.1))


def fit_limits(
    values: np.ndarray, graded: np.ndarray, seed: int, n_threads: int
) -> tuple[ColumnLimits | RowLimits, np.ndarray, np.ndarray]:
    """Return a model of detection for further rows, and what its `fill` gives for these."""
    model: ColumnLimits | RowLimits
    if _rows_are_samples(across := values[:, graded]):
        limits = ColumnLimits.fit(across.T, np.ones(len(values), bool), seed, n_threads)
        filled, deviations = values.astype(float), np.zeros(values.shape)
        filled[:, graded], deviations[:, graded] = (x.T for x in limits.fill(across.T, n_threads))
        model = RowLimits(graded, filled[:, graded], seed)
    else:
        model = ColumnLimits.fit(values, graded, seed, n_threads)
        filled, deviations = model.fill(values, n_threads)
    has_effect = bool(deviations.any() or not np.isnan(values).any())
    return replace(model, has_effect=has_effect), filled, deviations
