"""From a table with holes to an affinity matrix."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from kernmend._api.repair import solver_settings
from kernmend._core.errors import DataWarning, warn
from kernmend._core.matrices.base import SMALL_TILE, TILE, SymmetricMatrix
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.survey import Survey, survey
from kernmend._core.memory import claim_memory, within_memory_limit
from kernmend._core.options import RandomState, check_choice
from kernmend._core.progress import Callback
from kernmend._core.resources import Resources
from kernmend._core.types import (
    Between,
    DaskClient,
    Entrywise,
    FilePath,
    Implicit,
    MatrixLike,
    MemoryLimit,
    TableLike,
)
from kernmend._models.imputation.registry import LATENT
from kernmend._models.options import FitOptions
from kernmend._models.table import FittedTable
from kernmend._repair.pipeline import Calibration
from kernmend._repair.results.affinity import Affinity
from kernmend._repair.solving import storage
from kernmend._repair.solving.settings import SolverSettings
from kernmend._repair.solving.solvers import Method
from kernmend._repair.statement.constraints import Constraints
from kernmend._repair.statement.estimate import DataOrigin, Estimate, array_digest
from kernmend._repair.statement.problem import warn_of_unknown
from kernmend._search.ranking import blank_rows
from kernmend._similarity import METRICS, metric_range, pair_bounds, pairwise_estimate
from kernmend._similarity.metrics import MetricName
from kernmend._similarity.model.caveats import warn_of_assumptions
from kernmend._similarity.model.estimate import ModelEstimate
from kernmend._similarity.pairwise import checked_gamma
from kernmend._similarity.preparation import Features, as_prepared, compared, read
from kernmend._tables.cells import row_peaks, table_bytes
from kernmend._tables.coverage import Coverage
from kernmend._tables.kinds import TypedTable
from kernmend._tables.overlap import isolated_rows
from kernmend._tables.table import Table

EstimatorName = Literal["calibrated", "pairwise", "model", "auto"]
BoundsLike = Literal["range", "tight"] | tuple[Entrywise | None, Entrywise | None]
_DEFAULT_TOL = 1e-4
_SCAN_COPIES = 2.5


@dataclass(frozen=True)
class Estimator:
    """A way to deal with holes: `method` fills the cells, or else pairs use their shared cells."""

    method: str | None = None
    calibrates: bool = False


ESTIMATORS = {
    "pairwise": Estimator(),
    "calibrated": Estimator(calibrates=True),
    "model": Estimator(LATENT),
    "auto": Estimator("auto"),
}


@within_memory_limit
def affinity(
    X: TableLike,
    metric: MetricName = "cosine",
    *,
    estimator: EstimatorName = "auto",
    between: Between = "rows",
    standardize: bool = False,
    bounds: BoundsLike = "range",
    gamma: float | None = None,
    value_range: tuple[float, float] | None = None,
    min_overlap: int = 1,
    implicit: Implicit = "zero",
    dtype: DTypeLike | None = None,
    lower: Entrywise | None = None,
    upper: Entrywise | None = None,
    diagonal: Literal["auto", "keep"] | ArrayLike | None = "auto",
    fixed: Entrywise | None = None,
    weights: Entrywise | None = None,
    unknown: Literal["mean", "free"] | float = "mean",
    min_eigenvalue: float = 0.0,
    method: Method = "auto",
    method_options: Mapping[str, Any] | None = None,
    n_blocks: int | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    start: MatrixLike | None = None,
    check_input: bool = True,
    random_state: RandomState = None,
    n_threads: int | None = None,
    memory_limit: MemoryLimit | None = None,
    client: DaskClient | None = None,
    checkpoint: FilePath | None = None,
    callback: Callback | None = None,
    progress: bool = False,
) -> Affinity:
    """Return the affinities between the rows of a table with missing cells.

    The result is positive semi-definite and within the metric's range. By default it is what a
    model of the table expects the complete rows to have. `estimator="calibrated"` assumes nothing,
    and has a guarantee instead.

    Parameters
    ----------
    X : array, sparse matrix or data frame
        Rows are samples. NaN is a missing cell.
    metric : {"cosine", "jaccard", "inner", "pearson", "rbf", "spearman", "gower"}, default "cosine"
        "jaccard" is for zeros and ones. "gower" takes a frame with text, categories and times.
    estimator : {"auto", "calibrated", "model", "pairwise"}, default "auto"
        "auto" uses the model of `fit`, and looks for near-duplicates. Given an option that only
        calibration takes, such as `tol` or `bounds`, it calibrates instead. "pairwise" compares
        two rows on the features that both observe, and leaves undefined pairs NaN. "calibrated"
        repairs that matrix. "model" uses latent factors alone.
    between : {"rows", "columns"}, default "rows"
        What to compare.
    standardize : bool, default False
        Give every column mean 0 and standard deviation 1 first. Set it where units differ.
    bounds : "range", "tight" or (lower, upper), default "range"
        The metric's range, the bounds that the observed cells give each pair, or your own.
    gamma : float, optional
        For rbf; by default 1 / the median squared distance.
    value_range : (low, high), optional
        The interval that holds every cell, for `bounds="tight"`.
    min_overlap : int, default 1
        Pairs that share fewer observed features are undefined.
    implicit : {"zero", "missing"}, default "zero"
        What the absent cells of a sparse matrix are.
    dtype : float32 or float64, optional
        By default float32 input stays float32, and anything else gives float64.
    lower, upper : float or array, optional
        Another way to give `bounds`. This and all down to `start` are as in `calibrate`.
    diagonal : "auto", "keep", None, float or vector, default "auto"
        "auto" keeps it, but leaves it free for the inner product.
    fixed : boolean array, optional
        Entries that must not change.
    weights : array, optional
        Weights of the squared changes.
    unknown : "mean", "free" or float, default "mean"
        Where an undefined pair starts.
    min_eigenvalue : float, default 0.0
        A floor under the eigenvalues.
    method : str, default "auto"
        The solver.
    method_options : dict, optional
        The solver's own options.
    n_blocks : int, optional
        Blocks in each round of "cyclic" and "parallel".
    tol : float, optional
        The relative accuracy; by default 1e-4.
    max_iter : int, optional
        The most iterations.
    start : Affinity, square array or data frame, optional
        The result for a similar table with the same rows, from which the solver begins.
    check_input : bool, default True
        Refuse input that is almost surely a mistake, such as -999 for a missing cell.
    random_state : int or generator, optional
        None is seed 0.
    n_threads : int, optional
        By default all that are available.
    memory_limit : int or str, optional
        Bytes, or a size such as "4GB". By default, what is free.
    client : dask.distributed.Client, optional
        Calibrate on this cluster.
    checkpoint : path, optional
        Save the calibration's progress here, and resume from it.
    callback : callable, optional
        Called with each step of the calibration. It stops the run by returning True.
    progress : bool, default False
        Draw progress bars on standard error.

    Returns
    -------
    Affinity
        `matrix` is the array. After "auto", `method` and `choice` say what was chosen.

    Warns
    -----
    DataWarning
        If pairs are undefined, a few columns' units swamp the rest, or an option has no effect.

    See Also
    --------
    neighbors, distances : Similar rows, and distances.
    compare : Ranks the estimators on your own table.
    calibrate : Repairs a matrix that you already have.

    Notes
    -----
    The true affinity matrix is positive semi-definite and within the metric's range. Those
    matrices form a convex set. Calibration projects the pairwise estimate onto it, and so is no
    further from the truth, in the sum of squared differences, than that estimate was.

    References
    ----------
    Wenye Li, "Scalable Calibration of Affinity Matrices from Incomplete Observations".

    Examples
    --------
    >>> import kernmend as km
    >>> km.affinity([[1, 1, 0, None], [1, 0, 0, 1]], "jaccard", estimator="calibrated").matrix
    array([[1. , 0.5],
           [0.5, 1. ]])
    """
    refuse_second_table(metric, "distances")
    record = METRICS[check_choice("metric", metric, METRICS)]
    check_choice("estimator", estimator, ESTIMATORS)
    if isinstance(bounds, str):
        check_choice("bounds", bounds, ("range", "tight"))
    elif not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise ValueError(f"bounds must be 'range', 'tight' or (lower, upper); got {bounds!r}")
    constraints = given(
        lower=lower,
        upper=upper,
        diagonal=diagonal,
        fixed=fixed,
        weights=weights,
        unknown=unknown,
        min_eigenvalue=min_eigenvalue,
    )
    places = given(client=client, checkpoint=checkpoint)
    steering = given(
        method=method,
        method_options=method_options,
        n_blocks=n_blocks,
        tol=tol,
        max_iter=max_iter,
        start=start,
        callback=callback,
    )
    demands = [*constraints, *places, *given(bounds=bounds)]
    chosen = chosen_estimator(estimator, demands, list(steering), min_overlap)
    if gamma is not None and not record.has_gamma:
        warn(f"gamma has no effect: {metric=} has none", DataWarning)
    if value_range is not None and not (isinstance(bounds, str) and bounds == "tight"):
        warn("value_range has no effect: it needs bounds='tight'", DataWarning)
    resources = Resources.of(random_state, n_threads, memory_limit, progress)
    reading = {"dtype": dtype, "implicit": implicit, "check_input": check_input}
    typed = (
        as_prepared(X, record)
        if isinstance(X, Table)
        else read(X, record, None, between, **reading)
    )
    fitted, features = unfitted(typed, chosen, resources), Features()
    if not isinstance(X, Table):  # else prepared by another part of the package
        fitted, features = compared(fitted, record, between, standardize, checks_units=False)
    if ESTIMATORS[chosen].method:
        return modelled_affinity(fitted, features, metric, gamma)
    settings = solver_settings(
        **steering,
        **places,
        random_state=resources.seed,
        n_threads=n_threads,
        memory_limit=memory_limit,
        progress=progress,
    )
    table = features(fitted.typed)
    if chosen == "pairwise":
        return _uncalibrated(_estimate(table, metric, gamma, min_overlap, settings), settings)
    return calibrated(table, metric, settings, gamma, min_overlap, bounds, value_range, constraints)


def given(**options: Any) -> dict[str, Any]:
    """Keep the options of `affinity` that differ from their defaults."""
    defaults = affinity.__kwdefaults__ or {}
    return {
        name: value
        for name, value in options.items()
        if not (isinstance(value, str | int | float | None) and value == defaults[name])
    }


def chosen_estimator(name: str, demands: list[str], steering: list[str], min_overlap: int) -> str:
    """Return the estimator that can honour the options that were given.

    Only calibration meets `demands`, which the others refuse, or reads `steering`.
    """
    needs_overlap = bool(given(min_overlap=min_overlap))
    if name == "calibrated" or (name == "auto" and (demands or steering or needs_overlap)):
        return "calibrated"
    needs = f"needs estimator='calibrated'; got {name!r}"
    if demands:
        raise ValueError(f"{demands[0]} {needs}")
    if name == "model" and needs_overlap:
        raise ValueError("min_overlap does not apply to estimator='model', which needs no overlap")
    for option in steering:
        warn(f"{option} has no effect: it {needs}", DataWarning)
    return name


def unfitted(typed: TypedTable, estimator: str, resources: Resources) -> FittedTable:
    """Return the model that an estimator would use. One that compares pairs fits none of it."""
    return FittedTable(typed, FitOptions(method=ESTIMATORS[estimator].method or LATENT), resources)


def modelled_affinity(
    fitted: FittedTable, features: Features, metric: str, gamma: float | None
) -> Affinity:
    table, n_threads = features(fitted.typed), fitted.resources.n_threads
    estimate = ModelEstimate(
        fitted, features, metric, checked_gamma(table, metric, gamma, n_threads)
    )
    source, n_undefined, choice = estimate.source, warn_of_assumptions(estimate), estimate.choice
    claim_memory(table_bytes(table), "A copy of X", "pass fewer rows or columns")
    kept = replace(table, values=table.values.copy())  # The caller may change theirs.
    peak = 1.0 if METRICS[metric].diagonal else float(row_peaks(table).max())
    return Affinity(
        ComputedMatrix(source, n_threads, tile_size=TILE // 2),
        method=str(choice or LATENT),
        labels=table.row_labels,
        container=table.container,
        factor=source.factor,
        extra_diagonal=source.extra_diagonal,
        gamma=estimate.gamma,
        n_undefined=n_undefined,
        is_psd=True,
        no_evidence=np.union1d(isolated_rows(table), source.undefined_rows),
        choice=choice,
        start=partial(pairwise_estimate, kept, metric, gamma=estimate.gamma, n_threads=n_threads),
        unit=peak * peak or 1.0,
    )


def calibrated(
    table: Table,
    metric: str,
    settings: SolverSettings,
    gamma: float | None = None,
    min_overlap: int = 1,
    bounds: Any = "range",
    value_range: tuple[float, float] | None = None,
    given: dict[str, Any] | None = None,
) -> Affinity:
    """Calibrate the pairwise estimate of a prepared table. `given` are further constraints."""
    is_plain = set(given or ()) <= {"unknown"} and isinstance(bounds, str)
    estimate = _estimate(table, metric, gamma, min_overlap, settings, is_plain)
    if isinstance(bounds, str) and bounds == "tight":
        bounds = pair_bounds(
            table,
            metric,
            gamma=estimate.origin.gamma if estimate.origin else None,
            value_range=value_range,
            n_threads=settings.threads,
            memory_limit=settings.limit,
        )
    return Calibration(estimate, _constraints(metric, bounds, given or {}), settings).result()


def refuse_second_table(argument: Any, function: str) -> None:
    """Catch the call f(X, Y), which scikit-learn's functions of pairs take."""
    if isinstance(argument, list) or len(getattr(argument, "shape", ())) == 2:
        raise ValueError(
            "The second argument is a table. To compare the rows of X with those of Y, call "
            f"km.{function}(X, reference=Y), or for affinities "
            "kernmend.sklearn.AffinityKernel().fit(Y).transform(X)"
        )


def _estimate(
    table: Table,
    metric: str,
    gamma: float | None,
    min_overlap: int,
    settings: SolverSettings,
    is_plain: bool = True,
) -> Estimate:
    source = pairwise_estimate(
        table, metric, gamma=gamma, min_overlap=min_overlap, n_threads=settings.threads
    )
    coverage = Coverage.of(table)
    origin = DataOrigin(
        partial(_caveat, table, coverage),
        _DEFAULT_TOL,
        is_unit_scale=METRICS[metric].diagonal is not None,
        is_valid_if_known=coverage.is_complete and is_plain,
        gamma=source.gamma,
    )
    digest = partial(_digest, table, metric, source.gamma, min_overlap)
    return Estimate(source, digest, table.row_labels, table.container, origin=origin)


def _constraints(metric: str, bounds: Any, given: dict[str, Any]) -> Constraints:
    # The inner product's diagonal is only an estimate for an incomplete row.
    options: dict[str, Any] = {"diagonal": METRICS[metric].diagonal and "keep", **given}
    own = (None, None) if isinstance(bounds, str) else bounds
    for name, bound, widest in zip(("lower", "upper"), own, metric_range(metric), strict=True):
        if bound is not None and name in given:
            raise ValueError(f"give either bounds or {name}, not both")
        options.setdefault(name, widest if bound is None else bound)
    return Constraints(**options)


def _uncalibrated(estimate: Estimate, settings: SolverSettings) -> Affinity:
    source = estimate.source
    matrix: SymmetricMatrix = ComputedMatrix(source, settings.threads, tile_size=SMALL_TILE)
    # The scan of a dense matrix takes copies of its tiles.
    needed = (source.n**2 + _SCAN_COPIES * min(source.n, TILE) ** 2) * source.dtype.itemsize
    if needed + source.nbytes <= storage.memory_limit_of(settings, source.n):
        matrix = DenseMatrix(ComputedMatrix(source, settings.threads).to_dense(), settings.threads)
    found = survey(matrix)
    warn_of_unknown(estimate, found, "left as NaN")
    return Affinity(
        matrix,
        method="pairwise",
        labels=estimate.labels,
        container=estimate.container,
        gamma=estimate.origin.gamma if estimate.origin else None,
        n_undefined=found.n_unknown_pairs,
        gain=0.0,
        gain_certified=True,
        is_psd=False if found.n_unknown else None,
        start=source,
        no_evidence=blank_rows(found),
    )


def _digest(table: Table, *options: Any) -> str:
    values = table.values
    arrays = (values.data, values.indices, values.indptr) if table.is_sparse else (values,)
    return repr((array_digest(*arrays), table.shape, table.implicit, options))


def _caveat(table: Table, coverage: Coverage, estimate: Estimate, found: Survey) -> str:
    """Name the rows and columns that have nothing observed, or no defined pair."""
    n = table.shape[0]
    cut_off = np.setdiff1d(np.flatnonzero(found.unknown_per_row == n - 1), coverage.empty_rows)
    sentences = [coverage.describe(table)]
    if n > 2 and cut_off.size:
        names = ", ".join(table.name_row(i) for i in cut_off[:5])
        sentences.append(f"No pair is defined for {names}{', ...' if cut_off.size > 5 else ''}.")
    return " ".join(filter(None, sentences))
