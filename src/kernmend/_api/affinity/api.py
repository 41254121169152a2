"""The entry point: `affinity`, and the estimator that its options call for."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from numpy.typing import ArrayLike, DTypeLike

from kernmend._api.affinity.modelled import MODEL_ESTIMATORS, modelled_affinity, unfitted
from kernmend._api.affinity.pairwise import calibrated_affinity, pairwise_affinity
from kernmend._api.repair import solver_settings
from kernmend._core.errors import DataWarning, warn
from kernmend._core.memory import within_memory_limit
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
from kernmend._repair.results.affinity import Affinity
from kernmend._repair.solving.solvers import Method
from kernmend._similarity import METRICS
from kernmend._similarity.metrics import MetricName
from kernmend._similarity.preparation import Features, as_prepared, compared, read
from kernmend._tables.table import Table

EstimatorName = Literal["pairwise", "calibrated", "model", "auto"]
ESTIMATORS = get_args(EstimatorName)
BoundsLike = Literal["range", "tight"] | tuple[Entrywise | None, Entrywise | None]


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
    if isinstance(X, Table):  # prepared by another part of the package
        fitted, features = unfitted(as_prepared(X, record), chosen, resources), Features()
    else:
        typed = read(
            X, record, None, between, dtype=dtype, implicit=implicit, check_input=check_input
        )
        fitted = unfitted(typed, chosen, resources)
        fitted, features = compared(fitted, record, between, standardize, checks_units=False)
    if chosen in MODEL_ESTIMATORS:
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
        return pairwise_affinity(table, metric, settings, gamma, min_overlap)
    return calibrated_affinity(
        table, metric, settings, gamma, min_overlap, bounds, value_range, constraints
    )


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


def refuse_second_table(argument: Any, function: str) -> None:
    """Catch the call f(X, Y), which scikit-learn's functions of pairs take."""
    if isinstance(argument, list) or len(getattr(argument, "shape", ())) == 2:
        raise ValueError(
            "The second argument is a table. To compare the rows of X with those of Y, call "
            f"km.{function}(X, reference=Y), or for affinities "
            "kernmend.sklearn.AffinityKernel().fit(Y).transform(X)"
        )
