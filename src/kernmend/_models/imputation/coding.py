"""A typed table as the real columns that the imputers work on."""

from dataclasses import dataclass

import numpy as np

from kernmend._models.imputation.categories import FEWEST_INDICATORS, MOST_INDICATORS, Indicators
from kernmend._models.imputation.skew import LogScale
from kernmend._tables.kinds import TypedTable
from kernmend._tables.scaling import Units


@dataclass(frozen=True)
class Coding:
    """Categories become indicators, and skewed columns may become logarithms.

    `owners` gives each coded column's place in the table. `alone` marks the table's columns
    whose unit is their own, whatever the others share.
    """

    categories: dict[int, Indicators]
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
        categories = {j: Indicators.of(values[:, j], most) for j in places.tolist()}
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

    def units(self, coded: np.ndarray, standardize: bool) -> Units:
        """The indicators of a category together get the spread of one column."""
        if not self.alone.any():
            return Units.of(coded, standardize)
        units, shared = Units.of(coded, by_column=True), ~self.alone[self.owners]
        spread = np.hypot.reduceat(units.spread, self.firsts)[self.owners]
        if not standardize and shared.any():
            spread[shared] = np.hypot.reduce(spread[shared]) / np.sqrt(shared.sum())
        return Units(units.centre, spread)
