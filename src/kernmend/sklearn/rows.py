"""What the estimators share that compare new rows with the training rows."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from kernmend._api.affinity import ESTIMATORS
from kernmend._api.affinity.modelled import unfitted
from kernmend._core.options import check_choice, check_flag
from kernmend._core.resources import Resources
from kernmend._models.table import numbers
from kernmend._similarity.metrics import Metric
from kernmend._similarity.preparation import scaling_of
from kernmend._tables.containers import container_kind
from kernmend._tables.kinds import Column, TypedTable
from kernmend._tables.table import Table
from kernmend.sklearn.stored import StoredEstimator
from kernmend.sklearn.validation import checked_table, checked_typed_table


class ComparesRows(ClassNamePrefixFeaturesOutMixin, TransformerMixin, StoredEstimator):
    """Reads each table with the column kinds and the units of the training table."""

    _keeps_rows = True
    implicit: str
    standardize: bool
    _columns: tuple[Column, ...]

    def _read(self, X: Any, metric: Metric, reset: bool, dtype: Any) -> TypedTable:
        options: dict[str, Any] = {"implicit": self.implicit, "dtype": dtype, "keep_sparse": True}
        like = None if reset else self._columns
        had_kinds = any(column.kind != "real" for column in like or ())
        if metric.is_mixed and (container_kind(X) != "array" or had_kinds):
            typed = checked_typed_table(self, X, reset=reset, like=like, **options)
        else:
            typed = numbers(checked_table(self, X, reset=reset, **options))
        if reset:
            self._columns = typed.columns
        return typed

    def _in_units(
        self,
        typed: TypedTable,
        metric: Metric,
        estimator: str,
        reset: bool,
        checks_units: bool = True,
    ) -> Table:
        if reset:
            standardize, basis = check_flag("standardize", self.standardize), typed
            if (standardize or metric.is_mixed) and not typed.table.is_sparse:
                # As in the functions, no outlier sets a column's unit.
                check_choice("estimator", estimator, ESTIMATORS)
                values = unfitted(typed, estimator, Resources.of()).ordinary_values
                basis = replace(typed, table=replace(typed.table, values=values))
            self._scaling = scaling_of(basis, metric, standardize, checks_units)
        return self._scaling(typed.table)

    def _typed(self, table: Table) -> TypedTable:
        """Give rows that are in the metric's units their kinds again."""
        used = (column for column in self._columns if column.kind != "unused")
        return TypedTable(table, tuple(c if c.kind == "category" else Column() for c in used))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def row_keys(table: Table) -> Iterator[bytes]:
    """Yield a digest of each row that does not depend on how the row is stored."""
    values = table.values
    for i in range(table.shape[0]):
        if table.is_sparse:
            span = slice(*values.indptr[i : i + 2])
            columns, row = values.indices[span], values.data[span]
        else:
            columns, row = np.arange(table.shape[1]), values[i]
        kept = row != 0 if table.implicit == "zero" else ~np.isnan(row)
        # Zero and NaN each have several bit patterns.
        canonical = np.where(np.isnan(row[kept]), np.inf, row[kept] + 0)
        content = columns[kept].astype(np.int64).tobytes() + canonical.tobytes()
        yield hashlib.sha256(content).digest()
