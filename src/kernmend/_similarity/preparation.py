"""From the user's table to the numbers that a metric compares."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kernmend._core.errors import DataWarning, warn
from kernmend._core.memory import claim_memory
from kernmend._core.options import check_choice, check_flag
from kernmend._models.fills import fill
from kernmend._models.moments import Moments
from kernmend._models.table import FittedTable, numbers
from kernmend._similarity.metrics import Metric
from kernmend._similarity.model.layout import sparse_moments
from kernmend._tables import cells
from kernmend._tables.containers import container_kind, labels_of
from kernmend._tables.kinds import Column, TypedTable, as_typed_table
from kernmend._tables.mistakes import is_id_name
from kernmend._tables.scaling import Units, with_holes_from
from kernmend._tables.table import Table, as_table
from kernmend._tables.units import warn_of_units

_EXTREMES = np.fmin, np.fmax


@dataclass(frozen=True)
class Scaling:
    """Takes `centre` from each column and divides it by `scale`. Without them it does nothing."""

    centre: np.ndarray | None = None
    scale: np.ndarray | None = None

    def __call__(self, table: Table) -> Table:
        if self.centre is None or self.scale is None:
            return table
        if cells.absent_is_zero(table) and self.centre.any():
            table = replace(table, values=as_table(table.values, check_input=False).values)
        claim_memory(cells.table_bytes(table), "A rescaled copy of X", "pass fewer rows")
        values, units = table.values.copy(), Units(self.centre, self.scale)
        if table.is_sparse:
            units = Units(self.centre[values.indices], self.scale[values.indices])
            values.data[...] = units.remove(values.data)
        else:
            for rows in cells.row_chunks(*table.shape):
                values[rows] = units.remove(values[rows])
        return replace(table, values=values)

    def times(self, unit: float, table: Table) -> "Scaling":
        """Divide the columns of such a table by `unit` too."""
        if self.centre is None or self.scale is None:
            return Scaling(np.zeros(table.shape[1]), np.full(table.shape[1], unit))
        return Scaling(self.centre, self.scale * unit)


@dataclass(frozen=True)
class Features:
    """The `columns` of a typed table that a metric compares, by default all, and their units."""

    columns: np.ndarray | None = None
    scaling: Scaling = field(default_factory=Scaling)

    @classmethod
    def of(
        cls, fitted: FittedTable, metric: Metric, standardize: bool, checks_units: bool = True
    ) -> "Features":
        """Only a mixed metric compares categories and times. No outlier sets a column's unit."""
        typed, chosen = fitted.typed, cls()
        if not typed.table.is_sparse:
            is_compared = fitted.is_measured & (metric.is_mixed | ~typed.are("category", "time"))
            if not is_compared.any():
                raise ValueError("X has no column of numbers to compare; use metric='gower'")
            chosen = chosen if is_compared.all() else cls(np.flatnonzero(is_compared))
            if standardize or metric.is_mixed:
                typed = replace(typed, table=replace(typed.table, values=fitted.ordinary_values))
        typed = TypedTable(chosen(typed), tuple(chosen.among(typed.used)))
        return replace(chosen, scaling=scaling_of(typed, metric, standardize, checks_units))

    def __call__(self, typed: TypedTable) -> Table:
        table = typed.table
        if self.columns is not None:
            labels = table.column_labels
            labels = None if labels is None else self.among(list(labels))
            values = cells.dense_rows(table, slice(None)).take(self.columns, axis=1)
            table = replace(table, values=values, column_labels=labels)
        return self.scaling(table)

    def among(self, items: list[Any]) -> list[Any]:
        return items if self.columns is None else [items[j] for j in self.columns]

    def moments(self, values: np.ndarray, moments: Moments) -> Moments:
        """Take the moments of typed rows to those of their features, which are `values`."""
        mean, std = moments if self.columns is None else (x[:, self.columns] for x in moments)
        if self.scaling.centre is None or self.scaling.scale is None:
            return Moments(mean, std)
        mean = Units(self.scaling.centre, self.scaling.scale).remove(mean)
        return Moments(with_holes_from(values, mean), std / self.scaling.scale)


def compared(
    fitted: FittedTable, metric: Metric, between: str, standardize: bool, checks_units: bool = True
) -> tuple[FittedTable, Features]:
    """Return the model and the features of the rows to compare, which may be the columns."""
    if fitted.options.missing == "low":
        fitted = with_low_fills(fitted) if between != "rows" or metric.is_ranked else fitted.dense
    if (typed := oriented(fitted.typed, metric, between, standardize)) is not fitted.typed:
        fitted = FittedTable(typed, fitted.derived(typed.table).options, fitted.resources)
    return fitted, Features.of(fitted, metric, standardize, checks_units)


def with_low_fills(fitted: FittedTable) -> FittedTable:
    """Fill the holes that hide low values, which a new model would take for random ones."""
    if fitted.options.missing != "low":
        return fitted
    fitted = fitted.dense
    table, std = fitted.typed.table, fitted.prepared.std
    is_low = False if std is None else std[:, fitted.coding.firsts] > 0
    values = np.where(is_low, fill(fitted, all_numbers=True).mean, table.values)
    typed = replace(fitted.typed, table=replace(table, values=values))
    return FittedTable(typed, fitted.derived(table).options, fitted.resources)


def prepared(X: Any, metric: Metric, between: str, standardize: bool, **options: Any) -> Table:
    """Read a table, and return the rows to compare in their units. `options` go to `as_table`."""
    typed = oriented(read(X, metric, between=between, **options), metric, between, standardize)
    return scaling_of(typed, metric, standardize, checks_units=False)(typed.table)


def read(
    X: Any,
    metric: Metric,
    like: Sequence[Column] | None = None,
    between: str = "rows",
    **options: Any,
) -> TypedTable:
    """Check a table, which for a mixed metric may hold text, categories and times.

    A column of IDs is no measurement, and is left out.
    """
    if metric.is_mixed:
        return as_typed_table(X, like=like or None, keep_sparse=True, **options)
    labels = labels_of(X)[1] if container_kind(X) != "array" and between == "rows" else None
    if labels is not None and any(is_id_name(str(label)) for label in labels):
        typed = as_typed_table(X, like=like or None, keep_sparse=True, **options)
        unused = (x for x, c in zip(labels, typed.columns, strict=False) if c.kind == "unused")
        drops_only_ids = all(is_id_name(str(label)) for label in unused)
        if (like or drops_only_ids) and not typed.are("category", "time").any():
            return typed
    return numbers(as_table(X, keep_sparse=True, **options))


def as_prepared(table: Table, metric: Metric) -> TypedTable:
    """Tell the kinds of a table that `prepared` gave: a number that spans 1 is no code."""
    if not metric.is_mixed:
        return numbers(table)
    if table.is_sparse:
        return TypedTable(table, (Column(),) * table.shape[1])
    columns = []
    for column in table.values.T:
        is_coded = np.fmax.reduce(column) > 1 and not np.any((column % 1 > 0) | (column < 0))
        levels = tuple(range(int(np.fmax.reduce(column)) + 1)) if is_coded else ()
        columns.append(Column("category", levels) if is_coded else Column())
    return TypedTable(table, tuple(columns))


def oriented(typed: TypedTable, metric: Metric, between: str, standardize: bool) -> TypedTable:
    """Turn the table so that rows are compared. Its own columns are standardised before that."""
    check_flag("standardize", standardize)
    if check_choice("between", between, ("rows", "columns")) == "rows":
        return typed
    if typed.columns and typed.are("category", "time").any():
        raise ValueError("between='columns' needs numbers, but X holds categories or times")
    table = typed.table
    if standardize and not metric.is_binary:
        table = _standardising(table, keep_zeros=False)(table)
    table = table.transposed()
    return as_prepared(table, metric) if table.is_sparse else numbers(table)


def scaling_of(
    typed: TypedTable, metric: Metric, standardize: bool, checks_units: bool = True
) -> Scaling:
    """Choose the units of the features, and warn where those that they have are a trap."""
    table = typed.table
    if standardize and (metric.is_binary or (metric.is_mixed and not table.is_transposed)):
        warn("standardize has no effect: this metric ignores the columns' units", DataWarning)
    if metric.is_mixed:
        return _by_range(table, typed.are("category") if typed.columns else False)
    if table.is_transposed or metric.is_binary:
        return Scaling()
    if not standardize:
        if checks_units or metric.has_gamma or metric.is_ranked:
            warn_of_units(table)
        return Scaling()
    return _standardising(table, keep_zeros=metric.has_gamma)


def _standardising(table: Table, keep_zeros: bool) -> Scaling:
    """A distance ignores the centres, so for one a sparse table may `keep_zeros`."""
    means, deviations = _summary(table)[:2]
    centre = np.zeros_like(means) if keep_zeros and table.is_sparse else means
    return Scaling(centre, np.where(deviations > 0, deviations, 1.0))


def _by_range(table: Table, is_category: np.ndarray | bool) -> Scaling:
    """Let each number span 1. Codes stay, so that two categories differ by at least that."""
    low, high = _summary(table)[2:]
    width = np.where((high > low) & ~np.asarray(is_category), high - low, 1.0)
    return Scaling(np.where(is_category | table.is_sparse, 0, np.nan_to_num(low)), width)


def _summary(table: Table) -> np.ndarray:
    """Return the columns' means, deviations, minima and maxima."""
    (n, p), values = table.shape, table.values
    result = np.zeros((4, p))
    if not table.is_sparse:
        for part in cells.row_chunks(p, n):
            block = values[:, part]
            units = Units.of(block, by_column=True)
            result[:, part] = units.centre, units.spread, *(f.reduce(block) for f in _EXTREMES)
        return result
    seen = ~np.isnan(values.data)
    data, columns = values.data[seen], values.indices[seen]
    n_zeros = (n - np.bincount(values.indices, minlength=p)) * cells.absent_is_zero(table)
    counts = np.bincount(columns, minlength=p) + n_zeros
    result[:2] = sparse_moments(data, columns, counts.clip(1))
    result[2:] = np.where(n_zeros, 0, np.nan)
    for extreme, out in zip(_EXTREMES, result[2:], strict=True):
        extreme.at(out, columns, data)
    result[1, result[2] == result[3]] = 0
    return result
