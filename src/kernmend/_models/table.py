"""One table, prepared once, and the parts of its model. Each is fitted when first needed.

Outliers are set aside, values under a detection limit are filled, and the columns are coded as real
numbers for the model of the cells. `expectation` and `fills` read their answers off the parts.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernmend._core.memory import hold_memory, require_memory
from kernmend._core.resources import Resources
from kernmend._core.threads import blas_threads
from kernmend._models.cells import CellModel
from kernmend._models.coding import Coding
from kernmend._models.imputation.detection import ColumnLimits, RowLimits, fit_limits
from kernmend._models.imputation.job import BYTES_PER_CELL, Imputation, Imputer
from kernmend._models.imputation.legal import Legal
from kernmend._models.imputation.registry import get_imputer
from kernmend._models.linear_cells import require_room_to_fit
from kernmend._models.moments import Moments
from kernmend._models.options import FitOptions
from kernmend._models.outliers import Outliers
from kernmend._models.panel.fitting import fit_panel
from kernmend._models.panel.model import Panel
from kernmend._models.panel.search import is_named
from kernmend._models.parts import Parts
from kernmend._models.ratings.cells import MOST_OBSERVED, observed_cells, suits_ratings
from kernmend._models.ratings.dense import RatingsCells
from kernmend._models.rules.model import Rules
from kernmend._models.rules.search import find_rules
from kernmend._models.skew import LogScale
from kernmend._tables.kinds import Column, TypedTable, as_typed_table
from kernmend._tables.table import Table

_COPIES_TO_CODE = 4


class Prepared(NamedTuple):
    """Rows as the model of the cells gets them. `std` is that of cells that were filled before."""

    coded: np.ndarray
    std: np.ndarray | None


def numbers(table: Table) -> TypedTable:
    """A sparse table may have millions of columns, which are not described one by one."""
    return TypedTable(table, () if table.is_sparse else (Column(),) * table.shape[1])


class FittedTable:
    """Methods take `new` rows that were read like `typed`, or None for the fitted ones."""

    def __init__(
        self,
        typed: TypedTable,
        options: FitOptions,
        resources: Resources,
        parts: dict[str, Any] | None = None,
    ) -> None:
        self.typed, self.options, self.resources = typed, options, resources
        self.parts = parts if isinstance(parts, Parts) else Parts(parts or {})
        self._last_served: tuple[TypedTable | None, Moments] | None = None

    @property
    def imputer(self) -> Imputer:
        return get_imputer(self.options.method)

    def derived(self, table: Table) -> "FittedTable":
        """Return the same model for other real numbers, such as these transposed or as ranks."""
        options = FitOptions(method=self.options.method, group=None, time=None)
        return FittedTable(numbers(table), options, self.resources)

    @cached_property
    def dense(self) -> "FittedTable":
        """The same for a sparse table with all its cells."""
        if not (table := self.typed.table).is_sparse:
            return self
        typed = as_typed_table(
            table.values, implicit=table.implicit, drop_empty=True, check_input=False
        )
        return FittedTable(typed, self.options, self.resources)

    @property
    def sees_only_numbers(self) -> bool:
        """Whether a model of the numbers alone, in other units, would know as much."""
        is_plain = not self.typed.are("category", "time").any() and self.options.missing != "low"
        return is_plain and self.panel is None

    @property
    def is_measured(self) -> np.ndarray:
        """Mark the columns that describe a row, and do not just name it."""
        is_measured, options = np.ones(len(self.typed.used), bool), self.options
        if self.panel is not None:
            keys = [*self.panel.groups.keys] * is_named(options.group)
            keys += [self.panel.time] if self.panel.time and is_named(options.time) else []
            is_measured[[j for key in keys if (j := key.column(self.typed)) is not None]] = False
        return is_measured

    @cached_property
    def _graded(self) -> np.ndarray:
        return self.typed.are("real", "integer")

    def shares(self, is_refined: bool) -> dict[str, float]:
        """Return the weight of each source of the fill."""
        before = {} if self.limits is None else {"detection": 1.0}
        if self.panel is not None and "linear" not in self.parts:
            return {"panel": 1.0}
        has_holes = np.isnan(self.prepared.coded).any() or "linear" in self.parts
        return self.cells.shares(is_refined) if has_holes else before

    def core_share(self, is_refined: bool) -> float:
        """The share of a deviation that fits the bulk of the errors: 1 if they are normal."""
        return self.cells.core_share(is_refined) if self.panel is self.limits is None else 1.0

    def with_method(self, method: str) -> "FittedTable":
        """The forms of the model share their parts."""
        if method == self.options.method:
            return self
        imputers = self.imputer, get_imputer(method)
        is_model = all(not (each.estimate or each.is_plain) for each in imputers)
        options = replace(self.options, method=method)
        return FittedTable(self.typed, options, self.resources, self.parts if is_model else None)

    def fit_first_parts(self) -> None:
        """Fit what every answer for a dense table needs."""
        table = self.typed.table
        if table.is_sparse or not np.isnan(table.values).any():
            return
        if not self._are_ratings:  # The steps before the fit take no more than it does.
            require_room_to_fit(table.shape[0], self._coded_width, self.resources.memory_limit)
        if self.panel is None and np.isnan(self.prepared.coded).any():
            self.cells.fit_linear()

    def times(self, new: TypedTable | None) -> np.ndarray | None:
        if self.panel is None:
            return None
        return self.panel.times if new is None else self.panel.clock(new)

    def from_panel(self, new: TypedTable | None) -> Moments:
        """Return the panel's fills of all these rows, which callers ask for piece by piece."""
        if (last := self._last_served) is None or last[0] is not new:
            assert self.panel is not None
            values = None if new is None else self.without_outliers(new.table.values)
            with blas_threads(1):
                mean, variance = self.panel.predict(new, values)
            std = np.where(self.typed.are("category"), np.nan, np.sqrt(variance))
            last = self._last_served = new, Moments(mean, std)
        return last[1]

    def require_room(self, n_rows: int, with_std: bool = False) -> None:
        n_cells = n_rows * self._coded_width
        is_dear = with_std or self.options.missing == "low"
        needed = n_cells * (BYTES_PER_CELL if is_dear else self.imputer.bytes_per_cell)
        what = f"Imputing {n_cells:,} cells"
        require_memory(needed, self.resources.memory_limit, what, "pass fewer rows")

    @property
    def _coded_width(self) -> int:
        return len((self.parts.get("coding") or Coding.of(self.typed)).owners)

    @property
    def legal(self) -> Legal:
        given = self.options.min_value, self.options.max_value, self.options.discrete
        return self.parts.fitted("legal", lambda: Legal.of(self.typed, *given, self._are_ratings))

    @property
    def outliers(self) -> Outliers | None:
        """None if the method takes the table as it stands."""
        if self.imputer.is_plain or not self.imputer.reads_rows:
            return None
        values = self.typed.table.values
        return self.parts.fitted("outliers", lambda: Outliers.fit(values, self._graded))

    @property
    def panel(self) -> Panel | None:
        """None if no column gains by a group or a time, or the method takes no notice of them."""
        panel = self.panel_for_draws
        return panel if panel and panel.models else None

    @property
    def panel_for_draws(self) -> Panel | None:
        options, imputer = self.options, self.imputer
        if (
            imputer.estimate
            or imputer.is_plain
            or options.missing == "low"
            or self.typed.table.is_sparse
        ):
            return None
        keys = options.group, options.time, options.past_only
        return self.parts.fitted(
            "panel", lambda: fit_panel(self.typed, self.ordinary_values, self.resources, *keys)
        )

    @property
    def rules(self) -> Rules | None:
        """None if the method fills each column on its own, or too few cells meet to show a rule."""
        if not self.imputer.reads_rows or self._are_ratings:
            return None
        times, keys = self.times(None), self.panel.groups.keys if self.panel else ()
        return self.parts.fitted(
            "rules", lambda: find_rules(self.typed, self.ordinary_values, times, keys)
        )

    def without_outliers(self, values: np.ndarray) -> np.ndarray:
        if self.outliers is None or not (marked := self.outliers.mask(values)).any():
            return values
        return np.where(marked, np.nan, values)

    @cached_property
    def ordinary_values(self) -> np.ndarray:
        """The fitted rows, with holes in place of their outliers."""
        return self.without_outliers(self.typed.table.values)

    @property
    def coding(self) -> Coding:
        return self.parts.fitted("coding", self._fit_coding)

    @property
    def limits(self) -> ColumnLimits | RowLimits | None:
        return self._detection[0] if self.options.missing == "low" else None

    @cached_property
    def prepared(self) -> Prepared:
        if self.limits is not None:
            return Prepared(*self._detection[1:])
        coding, values = self.coding, self.ordinary_values
        if coding.logs or coding.categories:
            size = 8 * len(values) * len(coding.owners)
            require_memory(_COPIES_TO_CODE * size, None, "Coding the columns", "pass fewer rows")
            hold_memory(size)
        return Prepared(coding.encode(values), None)

    @cached_property
    def cells(self) -> CellModel | RatingsCells:
        coding, options, (coded, std) = self.coding, self.options, self.prepared
        if options.graphs[1] and len(coding.owners) > len(self.typed.used):
            raise ValueError("column_graph cannot join categories of more than two levels")
        job = Imputation(
            coded,
            self.parts.fitted("units", lambda: coding.units(coded, options.standardize)),
            self.resources,
            coding.owners if coding.categories else None,
            options.graphs,
            options.n_neighbors,
            None if std is None else std > 0,
        )
        if self._are_ratings:
            return RatingsCells(job, self.parts)
        return CellModel(job, options.method, self.parts)

    @cached_property
    def _are_ratings(self) -> bool:
        """Whether the default model is wanted, for numbers of which few are observed."""
        values, options = self.typed.table.values, self.options
        if self.imputer.estimate or self.imputer.ways or any(options.graphs) or options.n_neighbors:
            return False
        if np.count_nonzero(values == values) > MOST_OBSERVED * values.size:
            return False
        return suits_ratings(observed_cells(values)) and self.sees_only_numbers

    @property
    def notes(self) -> list[str]:
        """What the user would not expect of the fit so far."""
        size = self.cells.smaller_window if "cells" in vars(self) else None
        return (
            [f"To stay within memory_limit, a kernel joins {size:,} rows at most"] if size else []
        )

    def prepare(self, new: TypedTable, rows: slice) -> Prepared:
        coded = self.coding.encode(self.without_outliers(new.table.values[rows]))
        if self.limits is None:
            return Prepared(coded, None)
        with blas_threads(1):
            return Prepared(*self.limits.fill(coded, self.resources.n_threads))

    @property
    def _detection(self) -> tuple[ColumnLimits | RowLimits, np.ndarray, np.ndarray]:
        def fit() -> tuple[ColumnLimits | RowLimits, np.ndarray, np.ndarray]:
            self.require_room(self.typed.table.shape[0])
            coded, graded = (
                self.coding.encode(self.ordinary_values),
                self._graded[self.coding.owners],
            )
            return fit_limits(coded, graded, self.resources.seed, self.resources.n_threads)

        return self.parts.fitted("detection", fit)

    def _fit_coding(self) -> Coding:
        """Held-out cells cannot judge a scale for what lies below them, so "low" takes logs."""
        coding, values, graded = Coding.of(self.typed), self.ordinary_values, self._graded
        is_low, shares_unit = self.options.missing == "low", not self.options.standardize
        if not (self.imputer.takes_logs or is_low):
            return coding
        seed, n_threads = self.resources.seed, self.resources.n_threads
        for together in (True, False) if len(values) < graded.sum() else (shares_unit,):
            logs = LogScale.of(values, graded, together or shares_unit, is_low)
            if len(logs.columns) and (is_low or logs.helps(values, graded, seed, n_threads)):
                return replace(coding, logs=logs)
        return coding
