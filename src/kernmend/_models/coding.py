"""A typed table as the real columns that the imputers work on."""

from dataclasses import dataclass

import numpy as np

from kernmend._core.memory import require_memory
from kernmend._models.categories import FEWEST_INDICATORS, MOST_INDICATORS, Indicators, Thresholds
from kernmend._models.moments import Moments
from kernmend._models.skew import LogScale
from kernmend._tables.holdout import at_most_rows
from kernmend._tables.kinds import TypedTable
from kernmend._tables.scaling import Units

_CELLS_FOR_UNITS, _BYTES_PER_CELL = 2**21, 26


@dataclass(frozen=True)
class Coding:
    """Categories become indicators, and skewed columns may become logarithms.

    `owners` gives each coded column's place in the table. `alone` marks the table's columns
    whose unit is their own, whatever the others share.
    """

    categories: dict[int, Indicators | Thresholds]
    owners: np.ndarray
    alone: np.ndarray
    logs: LogScale | None = None

    @classmethod
    def of(cls, typed: TypedTable) -> "Coding":
        values, places = typed.table.values, np.flatnonzero(typed.are("category"))
        sizes = np.sort([len(typed.used[j].levels) for j in places])
        caps = range(MOST_INDICATORS // 2, FEWEST_INDICATORS, -1)
        fitting = (cap for cap in caps if np.minimum(sizes, cap).sum() <= MOST_INDICATORS)
        most = next(fitting, FEWEST_INDICATORS)
        categories = {}
        for j in places.tolist():
            counts = np.bincount(values[~np.isnan(values[:, j]), j].astype(np.intp), minlength=1)
            categories[j] = (Thresholds if typed.used[j].is_ordered else Indicators).of(
                counts, most
            )
        widths = [categories[j].width if j in categories else 1 for j in range(values.shape[1])]
        alone = typed.are("category", "time")
        alone |= typed.are("boolean") & alone.any()
        return cls(categories, np.repeat(np.arange(len(widths)), widths), alone)

    @property
    def firsts(self) -> np.ndarray:
        """The first coded column of each of the table's."""
        return np.searchsorted(self.owners, np.arange(len(self.alone)))

    def encode(self, values: np.ndarray) -> np.ndarray:
        values = self.logs.apply(values) if self.logs else values
        if not self.categories:
            return values
        coded = values.take(self.owners, axis=1)
        for j, indicators in self.categories.items():
            coded[:, self.owners == j] = indicators.encode(values[:, j])
        return coded

    def decode(self, coded: np.ndarray, std: np.ndarray, core_std: np.ndarray) -> Moments:
        """Undo `encode` for filled rows. A category gets its likeliest level, and no deviation.

        The mean of a logged cell rests on `core_std`, the deviation without the errors' tails.
        """
        if not (self.categories or self.logs):
            return Moments(coded, std)
        mean, std, core_std = (
            np.broadcast_to(x, coded.shape)[:, self.firsts].astype(float, copy=False)
            for x in (coded, std, core_std)
        )
        if self.logs:
            mean = self.logs.expected(mean, core_std)
            std = self.logs.deviations(mean, std)
        for j, levels in self.categories.items():
            mean[:, j], std[:, j] = levels.likeliest(coded[:, self.owners == j]), np.nan
        return Moments(mean, std)

    def units(self, coded: np.ndarray, standardize: bool) -> Units:
        """The indicators of a category together get the spread of one column."""
        coded = _enough_rows(coded)
        if not self.alone.any():
            return Units.of(coded, standardize)
        units, shared = Units.of(coded, by_column=True), ~self.alone[self.owners]
        spread = np.hypot.reduceat(units.spread, self.firsts)[self.owners]
        if not standardize and shared.any():
            spread[shared] = np.hypot.reduce(spread[shared]) / np.sqrt(shared.sum())
        return Units(units.centre, spread)


def _enough_rows(values: np.ndarray) -> np.ndarray:
    """Of a large table take a sample, and where that shows a column as constant, its extremes."""
    n_rows = min(max(_CELLS_FOR_UNITS // values.shape[1], 2000), len(values))
    needed = _BYTES_PER_CELL * n_rows * values.shape[1]
    require_memory(needed, None, "Scaling the columns", "pass fewer rows or columns")
    sample = at_most_rows(values, n_rows)
    if sample is not values:
        is_flat = ~(np.fmin.reduce(sample) < np.fmax.reduce(sample))
        flat = values[:, is_flat]
        sample[0, is_flat], sample[1, is_flat] = np.fmin.reduce(flat), np.fmax.reduce(flat)
    return sample
