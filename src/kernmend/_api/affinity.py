"""From a table with holes to an affinity matrix."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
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
from kernmend._core.memory import within_memory_limit
from kernmend._core.options import RandomState, check_choice
from kernmend._core.progress import Callback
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
from kernmend._similarity.auto import Choice, choice_of, fit_auto
from kernmend._similarity.metrics import MetricName
from kernmend._similarity.model import Fitted, fit_model, warn_of_assumptions
from kernmend._similarity.preparation import prepared
from kernmend._tables.coverage import Coverage
from kernmend._tables.overlap import isolated_rows
from kernmend._tables.table import Table

EstimatorName = Literal["calibrated", "pairwise", "model", "auto"]
BoundsLike = Literal["range", "tight"] | tuple[Entrywise | None, Entrywise | None]
_DEFAULT_TOL = 1e-4
_SCAN_COPIES = 2.5


@dataclass(frozen=True)
class Estimator:
    """A way to deal with holes: `fit` models the cells, or else pairs use their shared cells."""

    fit: Callable[..., Fitted] | None = None
    calibrates: bool = False
    # Under every metric, and not only those for which raw units are nearly always a mistake.
    checks_units: bool = False
    choice_of: Callable[[Fitted, Coverage], Choice] | None = None


ESTIMATORS = {
    "pairwise": Estimator(),
    "calibrated": Estimator(calibrates=True),
    "model": Estimator(fit_model),
    "auto": Estimator(fit_auto, checks_units=True, choice_of=choice_of),
}


@within_memory_limit
def affinity(
    X: TableLike,
    metric: MetricName = "cosine",
    *,
    estimator: EstimatorName = "calibrated",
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
    symmetrize: bool = False,
    overwrite: bool = False,
    random_state: RandomState = None,
    n_threads: int | None = None,
    memory_limit: MemoryLimit | None = None,
    client: DaskClient | None = None,
    checkpoint: FilePath | None = None,
    callback: Callback | None = None,
    progress: bool = False,
) -> Affinity:
    """Return the affinities between the rows of a table with missing cells.

    By default each pair is compared on the features that both rows observe, and the matrix is then
    calibrated: it becomes positive semi-definite, and no further from the true affinity. To find
    similar rows use `estimator="auto"`, or `neighbors`: calibration can lose true neighbours.

    Parameters
    ----------
    X : array, sparse matrix or data frame
        Rows are samples. NaN is a missing cell.
    metric : {"cosine", "jaccard", "inner", "pearson", "rbf", "spearman", "gower"}, default "cosine"
        "jaccard" is for zeros and ones. "gower" takes a frame with text, categories and times.
    estimator : {"calibrated", "pairwise", "model", "auto"}, default "calibrated"
        "pairwise" stops before calibration, and leaves undefined pairs NaN. "model" fits a latent
        model. "auto" weighs that against the imputer and looks for near-duplicates. These two are
        mostly more accurate, and are positive semi-definite too, but have no guarantee.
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
        Another way to give `bounds`. This and all down to `max_iter` are as in `calibrate`, and
        need `estimator="calibrated"`.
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
    symmetrize, overwrite : bool, default False
        Without effect: the estimate is symmetric, and X is never changed.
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
        Draw the calibration's progress bar on standard error.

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
    matrices form a convex set, so the projection of an estimate onto it is no further from the
    truth, in the sum of squared differences, than the estimate was.

    References
    ----------
    Wenye Li, "Scalable Calibration of Affinity Matrices from Incomplete Observations".

    Examples
    --------
    >>> import kernmend as km
    >>> km.affinity([[1, 1, 0, None], [1, 0, 0, 1]], "jaccard").matrix
    array([[1. , 0.5],
           [0.5, 1. ]])
    """
    options = dict(locals())
    refuse_second_table(metric, "distances")
    check_choice("metric", metric, METRICS)
    chosen = ESTIMATORS[check_choice("estimator", estimator, ESTIMATORS)]
    given = {f.name: options[f.name] for f in fields(Constraints) if _is_set(f.name, options)}
    settings = solver_settings(**options)
    if isinstance(bounds, str):
        check_choice("bounds", bounds, ("range", "tight"))
    elif not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise ValueError(f"bounds must be 'range', 'tight' or (lower, upper); got {bounds!r}")
    _check_effects(chosen, options)
    table = prepared(
        X,
        METRICS[metric],
        between,
        standardize,
        checks_units=chosen.checks_units,
        dtype=dtype,
        implicit=implicit,
    )
    if chosen.fit is not None:
        return _modelled(table, metric, estimator, gamma, settings)
    if not chosen.calibrates:
        return _uncalibrated(_estimate(table, metric, gamma, min_overlap, settings), settings)
    return calibrated(table, metric, settings, gamma, min_overlap, bounds, value_range, given)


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


def _is_set(name: str, options: dict[str, Any]) -> bool:
    value, default = options[name], (affinity.__kwdefaults__ or {})[name]
    return not (isinstance(value, str | int | float | None) and value == default)


def _check_effects(chosen: Estimator, options: dict[str, Any]) -> None:
    """Refuse an option that the result would break, and warn of one that changes nothing."""
    needs = f"needs estimator='calibrated'; got {options['estimator']!r}"
    idle = dict.fromkeys(("symmetrize", "overwrite"), "it applies to `calibrate` only")
    if not chosen.calibrates:
        for name in (*(f.name for f in fields(Constraints)), "client", "checkpoint", "bounds"):
            if _is_set(name, options):
                raise ValueError(f"{name} {needs}")
        steering = "method method_options n_blocks tol max_iter start callback progress"
        idle |= dict.fromkeys(steering.split(), f"it {needs}")
    if chosen.fit is not None and _is_set("min_overlap", options):
        raise ValueError(
            f"min_overlap does not apply to estimator={options['estimator']!r}, "
            "which needs no overlap"
        )
    if not METRICS[options["metric"]].has_gamma:
        idle["gamma"] = f"metric={options['metric']!r} has none"
    if not (isinstance(options["bounds"], str) and options["bounds"] == "tight"):
        idle["value_range"] = "it needs bounds='tight'"
    for name, reason in idle.items():
        if _is_set(name, options):
            warn(f"{name} has no effect: {reason}", DataWarning)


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


def _modelled(
    table: Table,
    metric: str,
    name: str,
    gamma: float | None,
    settings: SolverSettings,
) -> Affinity:
    chosen = ESTIMATORS[name]
    assert chosen.fit is not None
    source = chosen.fit(
        table,
        metric,
        gamma=gamma,
        random_state=settings.seed,
        n_threads=settings.threads,
        memory_limit=settings.limit,
    )
    n_undefined = warn_of_assumptions(table, source)
    choice = chosen.choice_of(source, Coverage.of(table)) if chosen.choice_of else None
    return Affinity(
        ComputedMatrix(source, settings.threads),
        method=str(choice or name),
        labels=table.row_labels,
        container=table.container,
        factor=source.factor,
        extra_diagonal=source.extra_diagonal,
        gamma=source.gamma,
        n_undefined=n_undefined,
        is_psd=True,
        no_evidence=np.union1d(isolated_rows(table), source.undefined_rows),
        choice=choice,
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
