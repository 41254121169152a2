"""A transformer from rows with missing cells to a precomputed kernel."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from kernmend._api.affinity.api import (
    ESTIMATORS,
    BoundsLike,
    EstimatorName,
    affinity,
    chosen_estimator,
    given,
)
from kernmend._api.affinity.modelled import MODEL_ESTIMATORS, unfitted
from kernmend._core.errors import DataWarning, warn
from kernmend._core.matrices.base import bands
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.options import RandomState, check_choice, check_number
from kernmend._core.resources import Resources
from kernmend._core.threads import blas_threads, resolve_threads
from kernmend._repair.new_rows import RowSpace
from kernmend._similarity import PairwiseEstimate, pairwise_estimate
from kernmend._similarity.metrics import METRICS, MetricName, check_values
from kernmend._similarity.model.caveats import warn_of_assumptions
from kernmend._similarity.model.estimate import ModelEstimate
from kernmend._similarity.pairwise import checked_gamma
from kernmend._similarity.preparation import Features
from kernmend._tables import cells
from kernmend._tables.coverage import warn_of_empty_rows
from kernmend._tables.table import Table
from kernmend.sklearn.rows import ComparesRows, row_keys
from kernmend.sklearn.validation import unfitted_on_failure

_CELLS_PER_BATCH = 1 << 22
_CALIBRATION_OPTIONS = ("bounds", "value_range", "method", "tol", "max_iter", "random_state")


class AffinityKernel(ComparesRows):
    """Affinities of rows with missing cells to the training rows.

    The output feeds ``SVC(kernel="precomputed")`` or ``KernelPCA(kernel="precomputed")``. New
    rows need no refit. A row that equals a training row, holes included, is that sample: it gets
    its row of `kernel_`.

    Parameters
    ----------
    metric : {"cosine", "jaccard", "inner", "pearson", "rbf", "spearman", "gower"}, default "cosine"
        As in `kernmend.affinity`.
    estimator : {"auto", "calibrated", "model", "pairwise"}, default "auto"
        As in `kernmend.affinity`: with `bounds`, `min_overlap`, `method`, `tol` or `max_iter`,
        "auto" calibrates. The "pairwise" kernel need not be positive semi-definite.
    bounds : "range", "tight" or (lower, upper), default "range"
        For "calibrated". Your own must be two numbers. New rows keep to those, or else to the
        metric's range.
    gamma : float, optional
        For rbf; by default 1 / the median squared distance.
    value_range : (low, high), optional
        The interval that holds every cell, for `bounds="tight"`.
    min_overlap : int, default 1
        Pairs that share fewer observed features are undefined.
    standardize : bool, default False
        Scale every column by the mean and standard deviation that it has in the training rows.
    implicit : {"zero", "missing"}, default "zero"
        What the absent cells of a sparse matrix are.
    binarize : float, optional
        Count values above this as 1 and the others as 0. Without it, "jaccard" refuses others.
    method : str, default "auto"
        The solver, as in `kernmend.calibrate`.
    tol : float, optional
        Its relative accuracy; by default 1e-4.
    max_iter : int, optional
        The most iterations that it may take.
    check_input : bool, default True
        Refuse input that is almost surely a mistake, such as -999 for a missing cell.
    random_state : int or generator, optional
        None is seed 0.
    n_threads : int, optional
        By default all that are available.

    Attributes
    ----------
    kernel_ : ndarray of shape (n_samples, n_samples)
        The affinities between the training rows.
    estimator_ : str
        What ran: "calibrated", "pairwise", "model", or the parts that "auto" chose.
    gamma_ : float or None
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str

    See Also
    --------
    kernmend.affinity : The same as a function, for one table.
    NeighborsGraph : Only each row's nearest training rows.

    Examples
    --------
    >>> import kernmend as km
    >>> from kernmend.sklearn import AffinityKernel
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.svm import SVC
    >>> model = make_pipeline(AffinityKernel("rbf"), SVC(kernel="precomputed"))
    >>> X = [[1.0, 2.0, 3.0], [1.1, None, 3.1], [5.0, 6.0, 9.0], [5.1, 6.2, None]]
    >>> model.fit(X, ["low", "low", "high", "high"]).predict([[None, 6.1, 9.2]]).tolist()
    ['high']
    """

    def __init__(
        self,
        metric: MetricName = "cosine",
        *,
        estimator: EstimatorName = "auto",
        bounds: BoundsLike = "range",
        gamma: float | None = None,
        value_range: tuple[float, float] | None = None,
        min_overlap: int = 1,
        standardize: bool = False,
        implicit: str = "zero",
        binarize: float | None = None,
        method: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        check_input: bool = True,
        random_state: RandomState = None,
        n_threads: int | None = None,
    ) -> None:
        self.metric = metric
        self.estimator = estimator
        self.bounds = bounds
        self.gamma = gamma
        self.value_range = value_range
        self.min_overlap = min_overlap
        self.standardize = standardize
        self.implicit = implicit
        self.binarize = binarize
        self.method = method
        self.tol = tol
        self.max_iter = max_iter
        self.check_input = check_input
        self.random_state = random_state
        self.n_threads = n_threads

    @unfitted_on_failure
    def fit(self, X: Any, y: Any = None) -> "AffinityKernel":
        """Compute the kernel between the rows of X. `y` is ignored."""
        self.estimator_ = check_choice("estimator", self.estimator, ESTIMATORS)
        if self.estimator == "auto":
            steering = given(
                bounds=self.bounds, method=self.method, tol=self.tol, max_iter=self.max_iter
            )
            self.estimator_ = chosen_estimator("auto", [], list(steering), self.min_overlap)
        table, n_threads = self._table(X, reset=True), resolve_threads(self.n_threads)
        self._space: RowSpace | None = None
        if self.estimator_ in MODEL_ESTIMATORS:
            kernel = self._fit_model(table, Resources.of(self.random_state, n_threads))
        else:
            kernel = self._fit_pairs(table, n_threads)
        self._mean = _fill_unknown(kernel)
        self.gamma_, self._n_features_out = self._estimate.gamma, len(kernel)

        # Equal rows must get equal affinities. Repeating rows and columns keeps a matrix PSD.
        self._positions: dict[bytes, int] = {}
        first = [self._positions.setdefault(key, i) for i, key in enumerate(row_keys(table))]
        is_distinct = len(self._positions) == len(kernel)
        self.kernel_ = kernel if is_distinct else kernel[np.ix_(first, first)]
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the affinities of the rows of X (down) to the training rows (across)."""
        check_is_fitted(self)
        table, n_threads = self._table(X, reset=False), resolve_threads(self.n_threads)
        positions = np.array([self._positions.get(key, -1) for key in row_keys(table)])
        result, new = self.kernel_[positions], np.flatnonzero(positions < 0)
        check_values(table, self.metric)  # while an error can still name the caller's row
        size, undefined = max(1, _CELLS_PER_BATCH // len(self.kernel_)), []
        if isinstance(self._estimate, ModelEstimate):
            warn_of_empty_rows(table)
        else:  # A batch as large as the fitted table repays its preparation and at most doubles it.
            size = min(size, max(len(self.kernel_), 256))
        for batch in bands(len(new), size):
            rows = Table(table.values[new[batch]], implicit=table.implicit)
            estimates = self._cross(rows, n_threads)
            undefined += new[batch][np.isnan(estimates).any(axis=1)].tolist()
            with blas_threads(n_threads):
                result[new[batch]] = self._finished(rows, estimates)
        if undefined:
            warn(
                f"{len(undefined):,} of the new rows, first {table.name_row(undefined[0])}, have "
                f"undefined affinities; those were estimated as the mean, {self._mean:.3g}",
                DataWarning,
            )
        return result

    def _table(self, X: Any, reset: bool) -> Table:
        metric = METRICS[check_choice("metric", self.metric, METRICS)]
        typed = self._read(X, metric, reset, None if reset else self.kernel_.dtype)
        table = typed.table
        if reset:  # The estimate keeps the rows, and the caller may change theirs.
            table = replace(table, values=table.values.copy())
        if self.binarize is not None:
            table = _binarized(table, check_number("binarize", self.binarize))
        typed = replace(typed, table=table)
        return self._in_units(typed, metric, self.estimator_, reset, checks_units=False)

    def _fit_model(self, table: Table, resources: Resources) -> np.ndarray:
        gamma = checked_gamma(table, self.metric, self.gamma, resources.n_threads)
        fitted = unfitted(self._typed(table), self.estimator_, resources)
        model = ModelEstimate(fitted, Features(), self.metric, gamma)
        warn_of_assumptions(model)
        self._estimate: ModelEstimate | PairwiseEstimate = model
        self.estimator_, self.n_iter_ = str(model.choice or self.estimator_), 1
        return ComputedMatrix(model.source, resources.n_threads).to_dense()

    def _cross(self, rows: Table, n_threads: int) -> np.ndarray:
        n, estimate = len(self.kernel_), self._estimate
        joint = (
            estimate.joined(self._typed(rows))
            if isinstance(estimate, ModelEstimate)
            else estimate.joined(rows)
        )
        result = np.empty((joint.n - n, n), self.kernel_.dtype)
        joint.fill(slice(n, None), slice(n), result, n_threads)
        return result

    def _fit_pairs(self, table: Table, n_threads: int) -> np.ndarray:
        calibrates = self.estimator_ == "calibrated"
        options: dict[str, Any] = {"min_overlap": self.min_overlap, "n_threads": n_threads}
        self._estimate = pairwise_estimate(table, self.metric, gamma=self.gamma, **options)
        options |= {"gamma": self._estimate.gamma, "estimator": self.estimator_}
        if calibrates:
            self._limits = _scalar_limits(self.metric, self.bounds)
            options |= {name: getattr(self, name) for name in _CALIBRATION_OPTIONS}
        result = affinity(cast(Any, table), self.metric, **options)
        self.n_iter_ = max(result.n_iter, 1)
        if calibrates:
            self._is_exact = bool(_is_complete(table).all()) and result.distance == 0
            with blas_threads(n_threads):
                self._space = RowSpace.of(result.matrix, result.factor)
        return result.matrix

    def _finished(self, rows: Table, estimates: np.ndarray) -> np.ndarray:
        is_undefined = np.isnan(estimates)
        estimates[is_undefined] = self._mean
        if self._space is None:
            return estimates
        # Between complete rows the estimate is the affinity itself.
        is_exact = self._is_exact & _is_complete(rows) & ~is_undefined.any(axis=1)
        diagonal = METRICS[self.metric].diagonal
        estimates[~is_exact] = self._space.place(estimates[~is_exact], diagonal)
        return np.clip(estimates, *self._limits, out=estimates)


def _scalar_limits(metric: str, bounds: Any) -> tuple[float, float]:
    lowest, highest = METRICS[metric].range
    if isinstance(bounds, str):
        return lowest, highest
    if not (isinstance(bounds, tuple | list) and [np.ndim(bound) for bound in bounds] == [0, 0]):
        raise ValueError("bounds must be 'range', 'tight' or two numbers, to hold for new rows too")
    return lowest if bounds[0] is None else bounds[0], highest if bounds[1] is None else bounds[1]


def _binarized(table: Table, threshold: float) -> Table:
    if threshold < 0 and cells.absent_is_zero(table):
        raise ValueError(f"binarize must be at least 0 for a sparse matrix; got {threshold:g}")
    values = table.values.copy()
    stored = values.data if table.is_sparse else values
    np.copyto(stored, stored > threshold, where=~np.isnan(stored))
    return replace(table, values=values)


def _is_complete(table: Table) -> np.ndarray:
    return np.asarray(cells.observed_counts(table) == table.shape[1])


def _fill_unknown(kernel: np.ndarray) -> float:
    """Put the mean off the diagonal in place of NaN, as calibration would start, and return it."""
    diagonal = np.nan_to_num(kernel.diagonal())
    np.fill_diagonal(kernel, np.nan)
    is_known = ~np.isnan(kernel)
    mean = float(kernel.mean(where=is_known, dtype=np.float64)) if is_known.any() else 0.0
    kernel[~is_known] = mean
    np.fill_diagonal(kernel, diagonal)
    return mean
