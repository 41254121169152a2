"""A search of an index: for its own rows, or for those of another table."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernmend._api.affinity import ESTIMATORS
from kernmend._api.affinity.modelled import unfitted
from kernmend._api.neighbors.index import Index, affinity_behind
from kernmend._api.neighbors.result import Neighbors, warn_of_undefined
from kernmend._api.neighbors.search import Search
from kernmend._core.errors import DataWarning, warn
from kernmend._core.memory import claim_memory
from kernmend._core.options import check_choice, check_flag, check_integer
from kernmend._core.progress import progress_bar
from kernmend._core.resources import Resources
from kernmend._search.ranking import BYTES_PER_NEIGHBOUR
from kernmend._similarity.metrics import Metric, check_values
from kernmend._similarity.pairwise import stacked
from kernmend._similarity.preparation import Features, compared, oriented, read
from kernmend._tables import containers
from kernmend._tables.kinds import TypedTable
from kernmend._tables.labelled import LabelledSparse, unwrapped, with_labels
from kernmend._tables.labels import order_by_labels
from kernmend._tables.table import Table

DEFAULT_K = 10


@dataclass(frozen=True)
class Query:
    """`new` rows are sought among those of the index. With a `reference`, it ends with them."""

    index: Index
    new: TypedTable | None = None
    reference: Table | None = None

    @classmethod
    def of(
        cls,
        X: Any,
        metric: str,
        reference: Any,
        estimator: str,
        between: str,
        standardize: bool,
        resources: Resources,
        **options: Any,
    ) -> "Query":
        """Read a table, or a table and its reference. `options` go to `as_table`."""
        name, record = affinity_behind(metric)
        check_choice("estimator", estimator, ESTIMATORS)
        if reference is None:
            fitted = unfitted(read(X, record, between=between, **options), estimator, resources)
            return cls(Index(*compared(fitted, record, between, standardize), metric, estimator))
        new, known = _read_alike(X, reference, record, between, standardize, options)
        for typed in (new, known):
            check_values(typed.table, name)
        # A reference could teach little about a longer table, or about a new column.
        is_joint, whole = new.table.shape[0] > known.table.shape[0] or between == "columns", known
        if is_joint:
            values = stacked(known.table, new.table).values
            labels = _joint_labels(known.table, new.table)
            whole = TypedTable(
                replace(known.table, values=values, row_labels=labels), tuple(known.used)
            )
        fitted = unfitted(whole, estimator, resources)
        index = Index(fitted, Features.of(fitted, record, standardize), metric, estimator)
        return cls(index, new, known.table if is_joint else None)

    def neighbors(self, k: int, exact: bool = False) -> Neighbors:
        (rows, others), index, k = self._tables, self.index, check_integer("k", k)
        exact = check_flag("exact", exact)
        if (available := others.shape[0] - (self.new is None)) == 0:
            raise ValueError(
                f"X has one {'column' if rows.is_transposed else 'row'}, which has no neighbours"
            )
        if available < k != DEFAULT_K:
            warn(f"k is {k:,}, but there are only {available:,} to choose from", DataWarning)
        k = min(k, available)
        needed = BYTES_PER_NEIGHBOUR * rows.shape[0] * k
        claim_memory(needed, f"A list of {k:,} neighbours per row", "lower k")
        search = self._search()
        with progress_bar("neighbors", index.resources.progress) as progress:
            indices, found, is_exact = search.nearest(k, progress, exact)
        warn_of_undefined(found, rows)
        return Neighbors(
            indices,
            found,
            rows.row_labels,
            others.row_labels,
            index.distance,
            index.estimator,
            index.choice,
            is_exact,
            _n_reference=None if self.new is None else available,
            _container=rows.container,
        )

    def distances(self) -> Any:
        rows, others = self._tables
        n, m = rows.shape[0], others.shape[0]
        remedy = "`neighbors` lists the nearest rows without it"
        needed = n * m * (rows.values.dtype.itemsize + 1)
        claim_memory(needed, f"The {n:,} x {m:,} matrix of distances", remedy)
        search = self._search()
        with progress_bar("distances", self.index.resources.progress) as progress:
            found = search.distances(progress)
        warn_of_undefined(found, rows)
        return containers.build_container(rows.container, found, rows.row_labels, others.row_labels)

    @property
    def _tables(self) -> tuple[Table, Table]:
        """The rows to search for, and those to search among."""
        own = self.index.fitted.typed.table
        return own if self.new is None else self.new.table, self.reference or own

    def _search(self) -> Search:
        if self.new is None:
            return self.index.among_themselves()
        if self.reference is not None:
            return self.index.last_against_first(self.reference.shape[0])
        return self.index.for_new(self.new)


def _read_alike(
    X: Any, reference: Any, record: Metric, between: str, standardize: bool, options: dict[str, Any]
) -> tuple[TypedTable, TypedTable]:
    """Read a table and its reference, with the same features and the same type of float."""
    if len(getattr(X, "shape", ())) == 1:
        raise ValueError("X must be a 2-D table; for one row pass X[None] or X.to_frame().T")
    known = read(reference, record, between=between, name="reference", **options)
    like = known.columns if between == "rows" else None
    new = read(_aligned(X, reference, between), record, like, between, **options)
    known, new = (oriented(each, record, between, standardize) for each in (known, new))
    tables = known.table, new.table
    if new.table.shape[1] != known.table.shape[1]:
        raise ValueError(
            f"X has {new.table.shape[1]:,} {'columns' if between == 'rows' else 'rows'}, "
            f"but the reference has {known.table.shape[1]:,}"
        )
    if all(table.is_sparse for table in tables) and tables[0].implicit != tables[1].implicit:
        raise ValueError("The absent cells of X and of the reference must mean the same")
    dtype = np.result_type(*(table.values.dtype for table in tables))
    known, new = (
        replace(t, table=replace(t.table, values=t.table.values.astype(dtype, copy=False)))
        for t in (known, new)
    )
    return new, known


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
        ordered = X[:, order] if axis else X[order]
        return with_labels(ordered, names[0], names[1], X.absent_is_missing)
    return X.take(order, axis=axis) if containers.is_pandas(X) else X[:, order.tolist()]


def _labels_of(X: Any) -> tuple[Any, Any]:
    if isinstance(X, LabelledSparse):
        return X.row_labels, X.column_labels
    return containers.labels_of(X)
