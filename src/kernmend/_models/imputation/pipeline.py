"""From a typed table to what an imputer sees, and from its estimates back to legal values."""

from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np

from kernmend._core.errors import DataWarning, warn
from kernmend._core.options import check_choice
from kernmend._core.threads import blas_threads
from kernmend._models.imputation.categories import Voters
from kernmend._models.imputation.coding import Coding
from kernmend._models.imputation.detection import (
    ColumnLimits,
    RowLimits,
    fit_limits,
    follow_low_values,
)
from kernmend._models.imputation.implied import Rule, find_rules, with_implied
from kernmend._models.imputation.job import (
    BYTES_PER_CELL,
    Imputation,
    ImputeSettings,
    RowFiller,
    require_room,
)
from kernmend._models.imputation.legal import Legal
from kernmend._models.imputation.problem import standardised
from kernmend._models.imputation.skew import LogScale
from kernmend._models.imputation.spread import Spread
from kernmend._search.graphs import Graph
from kernmend._tables.coverage import check_observed
from kernmend._tables.kinds import TypedTable
from kernmend._tables.scaling import Units, with_holes_from
from kernmend._tables.table import Table
from kernmend._tables.times import DAY

Missing = Literal["random", "low"]


@dataclass(frozen=True)
class Decoder:
    """Turns a filled table of coded columns into one with the table's own."""

    coding: Coding
    units: Units
    legal: Legal | None
    rules: list[Rule]
    spread: Spread | None = None
    voters: dict[int, Voters] = field(default_factory=dict)

    def points(self, coded: np.ndarray, without: int) -> np.ndarray:
        """Standardise the coded columns of all the table's but one."""
        return standardised(coded, self.units)[:, self.coding.owners != without]

    def deviations(
        self, data: np.ndarray, coded: np.ndarray, detected: np.ndarray | float
    ) -> np.ndarray:
        """For the table's columns, on the model's scale. `detected` are those of low holes."""
        assert self.spread is not None
        return (self.spread.deviations(data, coded) + detected)[:, self.coding.firsts]

    def decode(
        self, values: np.ndarray, data: np.ndarray, coded: np.ndarray, n_threads: int
    ) -> np.ndarray:
        """`data` is what the imputer got for `values`, and `coded` is what it gave."""
        coding = self.coding
        estimate = coded[:, coding.firsts].astype(float, copy=False)
        if coding.logs and self.spread:
            deviations = self.deviations(data, coded, 0) * self.spread.core
            estimate = coding.logs.expected(estimate, deviations)
        for j, indicators in coding.categories.items():
            holes = np.isnan(values[:, j])
            shares = coded[holes][:, coding.owners == j]
            estimate[holes, j] = (
                self.voters[j].likeliest(shares, self.points(coded[holes], j), n_threads)
                if j in self.voters
                else indicators.likeliest(shares)
            )
        estimate = (
            with_holes_from(with_implied(values, self.rules), estimate) if self.rules else estimate
        )
        return with_holes_from(values, self.legal.nearest(estimate) if self.legal else estimate)


@dataclass(frozen=True)
class NewRows:
    """The same steps for further rows."""

    decoder: Decoder
    limits: ColumnLimits | RowLimits | None
    filler: RowFiller

    def fill(self, values: np.ndarray, n_threads: int) -> np.ndarray:
        data = self.decoder.coding.encode(values)
        data = self.limits.fill(data, n_threads)[0] if self.limits else data
        coded = with_holes_from(data, self.filler.fill(data, n_threads))
        return self.decoder.decode(values, data, coded, n_threads)


class Pipeline:
    """Fills a typed table. Without `legal`, numbers keep their scale and their expected values."""

    def __init__(
        self,
        typed: TypedTable,
        settings: ImputeSettings,
        legal: Legal | None = None,
        missing: Missing = "random",
        graphs: tuple[Graph | None, Graph | None] = (None, None),
    ) -> None:
        check_choice("missing", missing, get_args(Missing))
        self._typed, self._values, coding = typed, typed.table.values, Coding.of(typed)
        if graphs[1] and len(coding.owners) > self._values.shape[1]:
            raise ValueError("column_graph cannot join categories of more than two levels")
        require_room(
            len(self._values) * len(coding.owners), settings, BYTES_PER_CELL * (missing == "low")
        )
        check_observed(typed.table)
        typed.warn_of_unused()
        self._limits: ColumnLimits | RowLimits | None = None
        self._detected: np.ndarray | float = 0.0
        graded, threads = typed.are("real", "integer"), settings.n_threads
        with blas_threads(1):
            if legal and (settings.imputer.takes_logs or missing == "low"):
                coding = replace(coding, logs=self._logs(graded, settings, missing))
            data = coding.encode(self._values)
            if missing == "low":
                limited = graded[coding.owners]
                self._limits, data, self._detected = fit_limits(
                    data, limited, settings.seed, threads
                )
            elif legal and follow_low_values(self._values[:, graded]):
                warn(
                    "The holes are mostly where values are low, as under a detection limit, so "
                    "these fills are likely too high. Pass missing='low' if that is their cause",
                    DataWarning,
                )
            units = coding.units(data, settings.standardize)
            owners = coding.owners if coding.categories else None
            self.job = Imputation(Table(data), settings, graphs, units, owners)
            self._coded = self.job.filled()
            rules = find_rules(self._values, typed.are("category") & settings.imputer.reads_rows)
            self.decoder = Decoder(
                coding, units, legal, rules, self._spread() if coding.logs else None
            )
            for j, indicators in coding.categories.items():
                if indicators.has_rare and settings.imputer.reads_rows:
                    points = self.decoder.points(self._coded, j)
                    self.decoder.voters[j] = Voters.of(indicators, points, self._values[:, j])
            self.filled = self.decoder.decode(self._values, data, self._coded, threads)

    def points(self) -> np.ndarray:
        """Return the filled rows as points, in whose distances each column counts once."""
        return self.job.units.remove(self.decoder.coding.encode(self.filled))

    def _logs(self, graded: np.ndarray, settings: ImputeSettings, missing: str) -> LogScale | None:
        """Held-out cells cannot judge a scale for what lies below them, so "low" takes logs."""
        values, is_wide = self._values, len(self._values) < graded.sum()
        for together in (True, False) if is_wide else (not settings.standardize,):
            logs = LogScale.of(values, graded, together or not settings.standardize)
            if len(logs.columns) and (
                missing == "low" or logs.helps(values, graded, settings.seed, settings.n_threads)
            ):
                return logs
        return None

    def _spread(self) -> Spread:
        guesses = np.where(self._detected, np.nan, self.job.held_out_guesses())
        return Spread.fit(self.job.values, self._coded, guesses)

    def deviations(self) -> np.ndarray:
        """Return the standard deviation of each fill: in days for a time, NaN for a category."""
        holes, typed = np.isnan(self._values), self._typed
        if not holes.any():
            return np.zeros_like(self._values)
        with blas_threads(1):
            decoder = replace(self.decoder, spread=self.decoder.spread or self._spread())
            deviations = decoder.deviations(self.job.values, self._coded, self._detected)
        if logs := decoder.coding.logs:
            deviations = logs.deviations(self.filled, deviations)
        deviations[~np.isnan(with_implied(self._values, decoder.rules))] = 0
        deviations[:, typed.are("time")] /= DAY
        deviations[:, typed.are("category")] = np.nan
        return with_holes_from(np.where(holes, self._values, 0), deviations)

    def for_new_rows(self) -> NewRows:
        filler = self.job.settings.imputer.for_new_rows(self.job, self._coded)
        return NewRows(self.decoder, self._limits, filler)
