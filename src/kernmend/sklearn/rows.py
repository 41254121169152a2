"""What the estimators share that compare new rows with the training rows."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from kernmend._core.options import check_flag
from kernmend._similarity.metrics import Metric
from kernmend._similarity.preparation import read, scaling_of
from kernmend._tables.containers import container_kind
from kernmend._tables.kinds import Column, TypedTable
from kernmend._tables.table import Table
from kernmend.sklearn.stored import StoredEstimator
from kernmend.sklearn.validation import checked_table


class ComparesRows(StoredEstimator):
    """Reads each table with the column kinds and the units of the training table."""

    implicit: str
    standardize: bool
    _columns: tuple[Column, ...] = ()

    def _read(self, X: Any, metric: Metric, reset: bool, dtype: Any) -> TypedTable:
        options = {"implicit": self.implicit, "dtype": dtype}
        if not (
            metric.is_mixed and (container_kind(X) != "array" or (self._columns and not reset))
        ):
            table = checked_table(self, X, reset=reset, keep_sparse=True, **options)
            typed = TypedTable(table, ())
        else:
            if not reset:
                check_is_fitted(self)
            validate_data(self, X, reset=reset, skip_check_array=True)
            typed = read(X, metric, None if reset else self._columns, **options)
        if reset:
            self._columns = typed.columns
        return typed

    def _in_units(
        self, typed: TypedTable, metric: Metric, reset: bool, checks_units: bool = True
    ) -> Table:
        if reset:
            self._scaling = scaling_of(
                typed, metric, check_flag("standardize", self.standardize), checks_units
            )
        return self._scaling(typed.table)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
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
        yield hashlib.sha256(
            columns[kept].astype(np.int64).tobytes() + canonical.tobytes()
        ).digest()
