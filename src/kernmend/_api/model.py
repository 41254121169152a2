"""`fit`, and the model that it returns."""

from typing import Any, Literal, overload

from numpy.typing import ArrayLike

from kernmend._api.affinity import modelled_affinity
from kernmend._api.cluster import clusters_of
from kernmend._api.draws import drawn_tables, level_chances
from kernmend._api.fitting import (
    detached,
    filled_table,
    fitted_table,
    lazily_filled,
    rows_to_fit,
    warn_of_low_holes,
)
from kernmend._api.neighbors.index import DistanceName, Index, affinity_behind
from kernmend._api.neighbors.query import DEFAULT_K, Query
from kernmend._api.neighbors.result import Neighbors
from kernmend._core.archive import write_archive
from kernmend._core.errors import import_optional
from kernmend._core.memory import within_memory_limit
from kernmend._core.options import RandomState, check_choice
from kernmend._core.overloads import Container
from kernmend._core.resources import Resources
from kernmend._core.types import Between, FilePath, Frame, Implicit, MemoryLimit, TableLike
from kernmend._models.clusters import Standardize
from kernmend._models.covariance.estimate import Shrinkage, estimate_covariance
from kernmend._models.covariance.result import Covariance
from kernmend._models.fills import fit_for_new_rows
from kernmend._models.imputation.legal import Bound, ColumnChoice
from kernmend._models.imputation.registry import ImputerName
from kernmend._models.options import FitOptions, Missing
from kernmend._models.panel.search import KeyChoice
from kernmend._models.report import report_columns
from kernmend._models.saving import FORMAT, KIND, saved_form
from kernmend._models.table import FittedTable
from kernmend._repair.results.affinity import Affinity
from kernmend._similarity.metrics import METRICS, MetricName
from kernmend._similarity.preparation import Features, compared, with_low_fills
from kernmend._tables.containers import is_dask
from kernmend._tables.kinds import TypedTable, as_typed_table


@within_memory_limit
def fit(
    X: TableLike,
    *,
    group: KeyChoice = "auto",
    time: KeyChoice = "auto",
    past_only: bool = False,
    missing: Missing = "random",
    min_value: Bound | None = None,
    max_value: Bound | None = None,
    discrete: ColumnChoice | None = None,
    implicit: Implicit = "zero",
    check_input: bool = True,
    random_state: RandomState = None,
    n_threads: int | None = None,
    memory_limit: MemoryLimit | None = None,
    progress: bool = False,
) -> "TableModel":
    """Fit a table with missing cells once, to read many answers off it or to apply it later.

    Parameters
    ----------
    X : array, frame or sparse matrix of shape (n, p)
        NaN, None or null is a missing cell. A frame may also hold text, categories and dates.
        Of a long Dask frame or array, up to 100,000 rows are drawn. `impute()` then fills all of
        it, and the model's other answers are about the drawn rows.
    group, time : label or None, default "auto"
        The column or index level that says whose a row is (or a list of them), and the one that
        says when. "auto" looks for them, and uses them where held-out cells gain.
    past_only : bool, default False
        Fill no cell from a later time.
    missing : {"random", "low"}, default "random"
        "low" says that cells are more often missing where they are small.
    min_value, max_value : float, sequence or dict, optional
        Bounds on the fills, as in `impute`.
    discrete : bool or list, optional
        The columns to fill only with values that they already have.
    implicit : {"zero", "missing"}, default "zero"
        What an absent cell of a sparse matrix means.
    check_input : bool, default True
        Refuse input that is almost surely a mistake, such as -999 for a missing cell. It holds
        for new rows too.
    random_state : int or generator, optional
        Chooses the held-out cells and the trees. None is seed 0.
    n_threads : int, optional
        By default, all that this process may use. It does not change the result.
    memory_limit : int or str, optional
        Bytes, or a size such as "4GB", for each call. By default, what is available.
    progress : bool, default False
        Draw progress bars on standard error.

    Returns
    -------
    TableModel
        Its methods answer as the functions of the same names do.

    See Also
    --------
    load : Opens a saved model.
    impute, neighbors, affinity, cluster : One answer, with no model to keep.

    Examples
    --------
    >>> import kernmend as km
    >>> import pandas as pd
    >>> pets = pd.DataFrame({"kind": ["cat", "dog"] * 20, "kilos": [4.0, 30.0, 5.0, 28.0] * 10})
    >>> model = km.fit(pets)
    >>> model.impute(pd.DataFrame({"kilos": [27.0], "kind": [None]}))["kind"].tolist()
    ['dog']
    """
    resources = Resources.of(random_state, n_threads, memory_limit, progress)
    options = FitOptions(
        missing, min_value, max_value, discrete, group=group, time=time, past_only=past_only
    )
    X, sample = rows_to_fit(X, options, resources)
    typed = as_typed_table(
        X, implicit=implicit, keep_sparse=True, drop_empty=True, check_input=check_input
    )
    fitted = fitted_table(detached(typed), options, resources)
    warn_of_low_holes(fitted)
    fitted.fit_first_parts()
    return TableModel(fitted, check_input, memory_limit, sample)


class TableModel:
    """A table with missing cells, and a model of it, as `fit` returns them.

    It holds a copy of the table. A part that only some answers need is fitted when one of them is
    first asked for, and then kept. `new` rows are matched to the columns by name, and never change
    the model.

    See Also
    --------
    fit : Makes one.
    load : Opens a saved one.
    """

    def __init__(
        self,
        fitted: FittedTable,
        check_input: bool = True,
        memory_limit: MemoryLimit | None = None,
        sample: Any = None,
    ) -> None:
        self._fitted, self.check_input, self.memory_limit = fitted, check_input, memory_limit
        self._sample = sample  # of a Dask table, which is not saved
        self._indexes: dict[tuple[str, str, bool], Index] = {}

    @property
    def notes(self) -> list[str]:
        """What else has decided the answers so far, such as a tight `memory_limit`."""
        if self._sample is None or self._sample.is_whole:
            return self._fitted.notes
        drawn, n = len(self._sample.rows), sum(self._sample.lengths)
        return [f"The fitted rows are a sample: {drawn:,} of {n:,}", *self._fitted.notes]

    @overload
    def impute(self, new: Container, *, columns: ColumnChoice | None = None) -> Container: ...
    @overload
    def impute(
        self, new: Container, *, columns: ColumnChoice | None = None, return_std: Literal[True]
    ) -> tuple[Container, Container]: ...
    @overload
    def impute(
        self, new: Any = None, *, columns: ColumnChoice | None = None, return_std: bool = False
    ) -> Any: ...
    @within_memory_limit
    def impute(
        self,
        new: TableLike | None = None,
        *,
        columns: ColumnChoice | None = None,
        return_std: bool = False,
    ) -> Any:
        """Return the fitted rows, or `new` ones, with their holes filled, as `impute` does.

        `columns` names the only columns to fill. With `return_std` it also returns each fill's
        standard deviation. The fills of a Dask frame or array are lazy.
        """
        fitted, source = self._fitted.dense, self._sample if new is None else new
        if is_dask(new) or (new is None and source is not None):
            checks = self.check_input, self.memory_limit
            return lazily_filled(fitted, source, columns, return_std, *checks)
        return filled_table(fitted, self._read(new, fitted, keep_sparse=False), columns, return_std)

    @within_memory_limit
    def multiple_impute(
        self, m: int = 20, new: TableLike | None = None, *, columns: ColumnChoice | None = None
    ) -> list[Any]:
        """Return `m` random completions of the fitted or `new` rows, as `multiple_impute` does."""
        fitted = self._fitted.dense
        return drawn_tables(fitted, m, self._read(new, fitted, keep_sparse=False), columns)

    @within_memory_limit
    def probabilities(self, column: Any, new: TableLike | None = None) -> Frame:
        """Return the chance of each level of a category or a boolean, in the fitted or `new` rows.

        Returns
        -------
        data frame
            A column for each level. An observed cell has a 1 at its own. `impute` takes the
            likeliest level, or the median one of an ordered category. A row is NaN for a level that
            the fit has not seen, and for a hole that `impute` leaves empty.
        """
        fitted = self._fitted.dense
        return level_chances(fitted, column, self._read(new, fitted, keep_sparse=False))

    @within_memory_limit
    def affinity(
        self,
        metric: MetricName = "cosine",
        *,
        between: Between = "rows",
        standardize: bool = False,
        gamma: float | None = None,
    ) -> Affinity:
        """Return the affinities between the fitted rows, as `affinity` does.

        Categories and dates inform the fills, but only "gower" compares them.
        """
        record = METRICS[check_choice("metric", metric, METRICS)]
        fitted, features = compared(self._fitted, record, between, standardize, checks_units=False)
        return modelled_affinity(fitted, features, metric, gamma)

    @within_memory_limit
    def neighbors(
        self,
        k: int = DEFAULT_K,
        metric: DistanceName = "euclidean",
        *,
        new: TableLike | None = None,
        between: Between = "rows",
        standardize: bool = False,
        exact: bool = False,
    ) -> Neighbors:
        """Return the fitted rows nearest to each of them, or to each `new` row.

        Categories and dates inform the fills, but only "gower" compares them.
        """
        return self._query(metric, new, between, standardize).neighbors(k, exact)

    @within_memory_limit
    def distances(
        self,
        metric: DistanceName = "euclidean",
        *,
        new: TableLike | None = None,
        between: Between = "rows",
        standardize: bool = False,
    ) -> Any:
        """Return the distances among the fitted rows, or from `new` rows (down) to them."""
        return self._query(metric, new, between, standardize).distances()

    @within_memory_limit
    def covariance(
        self,
        *,
        sample_weight: ArrayLike | None = None,
        shrinkage: Shrinkage = "auto",
        tol: float | None = None,
        max_iter: int = 1000,
    ) -> Covariance:
        """Return the covariance of the columns of numbers, as `covariance` does.

        Under `missing="low"` the fills of low values count as observed.
        """
        fitted = with_low_fills(self._fitted)
        return estimate_covariance(
            Features.of(fitted, METRICS["inner"], False, checks_units=False)(fitted.typed),
            fitted.resources,
            sample_weight=sample_weight,
            shrinkage=shrinkage,
            tol=tol,
            max_iter=max_iter,
        )

    @within_memory_limit
    def cluster(
        self,
        n_clusters: int | None = None,
        *,
        between: Between = "rows",
        method: ImputerName = "kriging",
        standardize: Standardize = "auto",
    ) -> Any:
        """Return the cluster of each fitted row, as `cluster` does."""
        return clusters_of(self._fitted.dense, n_clusters, between, method, standardize)

    @within_memory_limit
    def report(self) -> Frame:
        """Return a frame with a row for each column of the table.

        Returns
        -------
        data frame
            `kind`, and the number of `holes`. `error` is that of the model on held-out cells, and
            `baseline_error` that of the column's mean or commonest level: the root mean square in
            the column's units (days for a date), or a category's share of wrong levels. Both are
            NaN where no cell was held out. `found` names outliers and whatever else the model uses.
            For a polars table it is a polars frame, whose first column is `column`.
        """
        fitted = self._fitted.dense
        columns, labels = report_columns(fitted), fitted.typed.labels
        labels = range(len(columns["kind"])) if labels is None else labels
        if fitted.typed.table.container == "polars":
            return import_optional("polars", "cli").DataFrame({"column": labels} | columns)
        frame = import_optional("pandas", "cli").DataFrame(columns, index=labels)
        return frame if frame.index.nlevels > 1 else frame.rename_axis("column")

    @within_memory_limit
    def save(self, path: FilePath) -> None:
        """Write the model to a .npz file, which `kernmend.load` opens. It holds the fitted rows.

        What new rows need is fitted first. The file has no pickle, and later releases open it.
        """
        if not self._fitted.typed.table.is_sparse:
            fit_for_new_rows(self._fitted)
        write_archive(path, KIND, FORMAT, saved_form(self._fitted, self.check_input))

    def __repr__(self) -> str:
        typed = self._fitted.typed
        return f"TableModel({typed.table.shape[0]:,} rows x {len(typed.columns):,} columns)"

    def _read(
        self, new: TableLike | None, fitted: FittedTable, keep_sparse: bool = True
    ) -> TypedTable | None:
        if new is None:
            return None
        if len(getattr(new, "shape", ())) == 1:
            raise ValueError("new must be a 2-D table; for one row pass x[None] or x.to_frame().T")
        return as_typed_table(
            new,
            like=fitted.typed.columns,
            name="new",
            implicit=self._fitted.typed.table.implicit,
            keep_sparse=keep_sparse and fitted.typed.table.is_sparse,
            check_input=self.check_input,
        )

    def _query(self, metric: str, new: TableLike | None, between: str, standardize: bool) -> Query:
        if new is not None and between != "rows":
            raise ValueError("new holds further rows, so it needs between='rows'")
        record, rows = affinity_behind(metric)[1], self._read(new, self._fitted)
        if (key := (metric, between, standardize)) not in self._indexes:
            fitted, features = compared(self._fitted, record, between, standardize)
            self._indexes[key] = Index(fitted, features, metric, "auto")
        return Query(self._indexes[key], rows)
