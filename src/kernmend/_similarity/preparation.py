"""From the user's table to the numbers that a metric compares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernmend._core.errors import DataWarning, warn
from kernmend._core.memory import claim_memory
from kernmend._core.options import check_choice, check_flag
from kernmend._similarity.metrics import Metric
from kernmend._similarity.model.layout import sparse_moments
from kernmend._tables import cells
from kernmend._tables.kinds import Column, TypedTable, as_typed_table
from kernmend._tables.scaling import Units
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
            table = replace(table, values=as_table(table.values, warns=False).values)
        claim_memory(cells.table_bytes(table), "A rescaled copy of X", "pass fewer rows")
        values, units = table.values.copy(), Units(self.centre, self.scale)
        if table.is_sparse:
            units = Units(self.centre[values.indices], self.scale[values.indices])
            values.data[...] = units.remove(values.data)
        else:
            for rows in cells.row_chunks(*table.shape):
                values[rows] = units.remove(values[rows])
        return replace(table, values=values)


def prepared(
    X: Any,
    metric: Metric,
    between: str,
    standardize: bool,
    *,
    checks_units: bool = True,
    **options: Any,
) -> Table:
    """Read a table, and return the rows to compare in their units. `options` go to `as_table`."""
    if isinstance(X, Table):  # prepared by another part of the package
        return X
    typed = oriented(read(X, metric, **options), metric, between, standardize)
    return scaling_of(typed, metric, standardize, checks_units)(typed.table)


def read(
    X: Any, metric: Metric, like: Sequence[Column] | None = None, **options: Any
) -> TypedTable:
    """Check a table, which for a mixed metric may hold text, categories and times."""
    if metric.is_mixed:
        typed = as_typed_table(X, like=like or None, keep_sparse=True, **options)
        if not like:
            typed.warn_of_unused()
        return typed
    return TypedTable(as_table(X, keep_sparse=True, **options), ())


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
    return TypedTable(table.transposed(), ())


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
    result[:2] = sparse_moments(
        data, columns, (np.bincount(columns, minlength=p) + n_zeros).clip(1)
    )
    result[2:] = np.where(n_zeros, 0, np.nan)
    for extreme, out in zip(_EXTREMES, result[2:], strict=True):
        extreme.at(out, columns, data)
    result[1, result[2] == result[3]] = 0
    return result
