"""A table, or a table and its reference, read and made ready for a search."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernmend._api.affinity import ESTIMATORS
from kernmend._api.neighbors.index import Index, affinity_behind
from kernmend._api.neighbors.search import Search
from kernmend._core.options import check_choice
from kernmend._core.progress import Monitor
from kernmend._repair.solving.settings import SolverSettings
from kernmend._similarity.metrics import check_values
from kernmend._similarity.pairwise import stacked
from kernmend._similarity.preparation import oriented, read, scaling_of
from kernmend._tables import containers
from kernmend._tables.labelled import LabelledSparse, unwrapped, with_labels
from kernmend._tables.labels import order_by_labels
from kernmend._tables.table import Table


@dataclass(frozen=True)
class Job:
    """The prepared `rows`, and the `others` to compare them with, which may be the same table."""

    rows: Table
    others: Table
    metric: str
    estimator: str

    @classmethod
    def of(
        cls,
        X: Any,
        metric: str,
        reference: Any,
        estimator: str,
        between: str,
        standardize: bool,
        implicit: str,
    ) -> "Job":
        name, record = affinity_behind(metric)
        check_choice("estimator", estimator, ESTIMATORS)
        if reference is None:
            typed = oriented(read(X, record, implicit=implicit), record, between, standardize)
            table = scaling_of(typed, record, standardize)(typed.table)
            return cls(table, table, metric, estimator)
        if len(getattr(X, "shape", ())) == 1:
            raise ValueError("X must be a 2-D table; for one row pass X[None] or X.to_frame().T")
        fitted = read(reference, record, implicit=implicit, name="reference")
        new = read(_aligned(X, reference, between), record, fitted.columns, implicit=implicit)
        fitted, new = (oriented(each, record, between, standardize) for each in (fitted, new))
        if new.table.shape[1] != fitted.table.shape[1]:
            raise ValueError(
                f"X has {new.table.shape[1]:,} {'columns' if between == 'rows' else 'rows'}, "
                f"but the reference has {fitted.table.shape[1]:,}"
            )
        if (
            fitted.table.is_sparse
            and new.table.is_sparse
            and fitted.table.implicit != new.table.implicit
        ):
            raise ValueError("The absent cells of X and of the reference must mean the same")
        dtype = np.result_type(new.table.values.dtype, fitted.table.values.dtype)
        tables = [
            replace(t.table, values=t.table.values.astype(dtype, copy=False)) for t in (new, fitted)
        ]
        for table in tables:
            check_values(table, name)
        job = cls(tables[0], tables[1], metric, estimator)
        scaling = scaling_of(replace(fitted, table=job.fitted()), record, standardize)
        return cls(scaling(job.rows), scaling(job.others), metric, estimator)

    @property
    def is_joint(self) -> bool:
        """A reference could teach little about a longer table, or about a new column."""
        is_longer = self.rows.shape[0] > self.others.shape[0]
        return is_longer or (self.rows.is_transposed and self.rows is not self.others)

    def fitted(self) -> Table:
        if not self.is_joint:
            return self.others
        values = stacked(self.others, self.rows, slice(None), self.rows.values.dtype).values
        return replace(self.others, values=values, row_labels=_joint_labels(self.others, self.rows))

    def search(self, settings: SolverSettings, monitor: Monitor) -> tuple[Index, Search]:
        monitor.record(0)
        index = Index(self.fitted(), self.metric, self.estimator, settings)
        if self.rows is self.others:
            return index, index.among_themselves(settings)
        if self.is_joint:
            return index, index.last_against_first(self.others.shape[0], settings)
        return index, index.for_new(self.rows, settings)


def _joint_labels(reference: Table, rows: Table) -> list[Any]:
    """Let a warning name a row of the stacked tables as the user knows it."""
    first, second = (
        range(t.shape[0]) if t.row_labels is None else t.row_labels for t in (reference, rows)
    )
    return [*(f"{label} of the reference" for label in first), *second]


def _aligned(X: Any, reference: Any, between: str) -> Any:
    """Put the features of a frame in the reference's order."""
    X, reference = unwrapped(X, "X"), unwrapped(reference, "reference")
    axis, what = (0, "row") if between == "columns" else (1, "column")
    own, wanted = (_labels_of(table)[axis] for table in (X, reference))
    order = order_by_labels(own, wanted, f"The {what} labels of X", "those of the reference")
    if order is None:
        return X
    if isinstance(X, LabelledSparse):
        names = list(_labels_of(X))
        names[axis] = names[axis][order]
        return with_labels(
            X[:, order] if axis else X[order], names[0], names[1], X.absent_is_missing
        )
    return X.take(order, axis=axis) if containers.is_pandas(X) else X[:, order.tolist()]


def _labels_of(X: Any) -> tuple[Any, Any]:
    return (
        (X.row_labels, X.column_labels)
        if isinstance(X, LabelledSparse)
        else containers.labels_of(X)
    )
