"""The commands whose subject is a square matrix: affinity, calibrate, shrink and diagnose."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import kernmend as km
from kernmend._core.errors import import_optional
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.sources import ArraySource
from kernmend._core.wording import counted, flag
from kernmend._similarity import METRICS
from kernmend.cli.console import Console, convergence
from kernmend.cli.job import Job
from kernmend.cli.parser import library_default
from kernmend.io.dataset import Dataset, TextColumn
from kernmend.io.output import columns_output, matrix_output, neighbors_output

_ESTIMATE_OPTIONS = (
    *("metric", "between", "implicit", "min_overlap", "standardize"),
    *("dtype", "n_threads", "check_input"),
)
_DIAGNOSIS = (
    *("is_psd", "min_eigenvalue", "n_negative"),
    *("asymmetry", "n_unknown", "min_entry", "max_entry", "condition_number"),
)


def affinity(arguments: dict[str, Any], console: Console) -> None:
    """Estimate the affinities between the rows or columns of a table."""
    job = Job(arguments, console)
    options, k = job.options, job.options.pop("neighbors", None)
    if "bounds" in options:
        options["bounds"] = _bounds(options["bounds"])
    if "value_range" in options:
        options["value_range"] = tuple(options["value_range"])
    is_mixed = METRICS[options.get("metric", library_default("affinity", "metric"))].is_mixed
    table, between = job.read_table(with_text=is_mixed), options.get("between", "rows")
    X = table.frame() if is_mixed else table.labelled()
    _expect(job, table.values.shape[between == "columns"], table.labels(between), k)
    if options.get("estimator") != "pairwise":  # which takes no time
        job.show_progress()
    with _solver_options(job):
        result = km.affinity(X, **options)
        _write(job, result, table.labels(between), k)
        console.say(_summary(result))
        if job.picture:
            same = {name: options[name] for name in _ESTIMATE_OPTIONS if name in options}
            with warnings.catch_warnings(action="ignore"):  # They have been given once.
                before = km.affinity(X, estimator="pairwise", gamma=result.gamma, **same)
            _draw(job, before, result)


def calibrate(arguments: dict[str, Any], console: Console) -> None:
    """Repair a matrix."""
    job = Job(arguments, console)
    k = job.options.pop("neighbors", None)
    is_covariance = job.options.pop("covariance", False)
    if is_covariance and "diagonal" in job.options:
        raise ValueError("--covariance keeps the variances, so it takes no --diagonal")
    is_distances = job.options.pop("distances", False)
    wants_loadings = job.options.pop("result", "matrix") == "loadings"
    if is_distances:
        _check_distance_flags([*job.options, *["covariance"] * is_covariance])
    if wants_loadings and (is_covariance or k or not {"rank", "n_factors"} & set(job.options)):
        raise ValueError(
            "--result loadings needs --rank or --n-factors, without --covariance or --neighbors"
        )
    if is_distances and (k or job.picture or job.format == ".npz"):
        raise ValueError(
            "--neighbors, --plot and .npz output are for similarities, not --distances"
        )
    keeps_diagonal = not (is_covariance or is_distances) and "diagonal" not in job.options
    matrix = job.read_matrix(needs_diagonal=keeps_diagonal, repairs=not (k or wants_loadings))
    if not wants_loadings:
        _expect(job, matrix.values.shape[0], matrix.id_column, k)
    job.load_option("lower", blank=-np.inf)
    job.load_option("upper", blank=np.inf)
    job.show_progress()
    with _solver_options(job):
        if is_covariance:
            result = _as_result(km.nearest_covariance, matrix, job.options)
        elif is_distances:
            result = _as_result(km.nearest_distances, matrix, job.options)
        else:
            result = km.calibrate(matrix.labelled(), **job.options)
        if wants_loadings:
            _write_loadings(job, result, matrix.id_column)
        else:
            _write(job, result, matrix.id_column, k)
        console.say(f"{_summary(result)}; distance from the input {result.distance:.7g}")
        if job.picture:
            _draw(job, matrix.values, result)


def shrink(arguments: dict[str, Any], console: Console) -> None:
    """Blend a matrix with a target until it is valid."""
    job = Job(arguments, console)
    given = job.read_matrix(needs_diagonal=True, repairs=True)
    job.expect_pairs(given.values.shape[0], given.id_column)
    job.load_option("target")
    job.load_mask()
    matrix, share = km.shrink_to_valid(given.labelled(), **job.options)
    job.write(matrix_output(np.asarray(matrix), given.id_column, given.id_column))
    console.say(f"Result: the share of the target is {share:.10g}")


def diagnose(arguments: dict[str, Any], console: Console) -> None:
    """Describe a matrix, as a table with one row."""
    job = Job(arguments, console)
    matrix = job.read_matrix()
    found = km.diagnose(matrix.labelled(), **job.options)
    values = [getattr(found, name) for name in _DIAGNOSIS]
    parts = [pd.Series([v]) if isinstance(v, bool) else np.array([[v]]) for v in values]
    job.write(columns_output(list(_DIAGNOSIS), parts))
    console.say(
        f"{'Positive' if found.is_psd else 'Not positive'} semi-definite: "
        f"{counted(found.n_negative, 'negative eigenvalue')}, lowest {found.min_eigenvalue:.3g}"
    )
    if job.picture:
        with job.picture.panels() as (ax,):
            job.picture.plot.spectrum(matrix.values, ax=ax)


def _check_distance_flags(given: list[str]) -> None:
    if others := [name for name in given if name not in signature(km.nearest_distances).parameters]:
        raise ValueError(f"{flag(others[0])} does not apply to --distances")


def _write_loadings(job: Job, result: Any, labels: TextColumn | None) -> None:
    beside = [] if labels is None or job.format in (".npy", ".npz") else [labels]
    names = [column.name or "label" for column in beside]
    names += [f"factor_{number + 1}" for number in range(result.factor.shape[1])]
    job.write(columns_output(names, [*beside, result.factor]))


def _as_result(repair: Any, matrix: Dataset, options: dict[str, Any]) -> km.Affinity:
    """Run a function that returns a bare matrix, and give that what the writers ask of a result."""
    repaired = np.ascontiguousarray(repair(matrix.labelled(), **options))
    given = matrix.values.toarray() if sparse.issparse(matrix.values) else matrix.values
    start = ArraySource(np.asarray(given, repaired.dtype), repaired.dtype)
    store = DenseMatrix(repaired, 1)
    return km.Affinity(store, method=repair.__name__, labels=matrix.row_names, start=start)


def _expect(job: Job, n: int, labels: TextColumn | None, k: int | None) -> None:
    if job.format != ".npz":  # which may hold a factor
        job.expect_pairs(n, labels, k)


def _bounds(given: list[float | str]) -> Any:
    if given in (["range"], ["tight"]):
        return given[0]
    if len(given) != 2 or any(isinstance(bound, str) for bound in given):
        raise ValueError("--bounds takes 'range', 'tight' or two numbers, and comes after FILE")
    return tuple(given)


@contextmanager
def _solver_options(job: Job) -> Iterator[None]:
    """Give the solver's flags their library form. A cluster stays connected while writing."""
    options = job.options
    job.load_option("weights")
    job.load_option("start")
    job.load_mask()
    if "method_options" in options:
        options["method_options"] = dict(options["method_options"])
    if options.get("diagonal") in ("free", "none", "None"):
        options["diagonal"] = None
    if "scheduler" not in options:
        yield
        return
    distributed = import_optional("distributed", "dask")
    with distributed.Client(options.pop("scheduler")) as client:
        options["client"] = client
        yield


def _write(job: Job, result: Any, labels: TextColumn | None, k: int | None) -> None:
    if k is not None:
        names = None if job.format == ".npy" else labels
        indices, values = result.neighbors(k)
        job.write(neighbors_output(indices, values, "affinity", names, names))
    elif job.format in (".npy", ".npz"):
        result.save(job.output)
    else:
        job.write(matrix_output(result, labels, labels))


def _summary(result: Any) -> str:
    facts = [f"{result.shape[0]:,} x {result.shape[0]:,}", f"method {result.method}"]
    if result.n_iter:
        facts.append(convergence(result))
    if result.gain:
        surely = "at least" if result.gain_certified else "about"
        facts.append(f"{surely} {result.gain:.4g} of squared error removed")
    if result.gamma is not None:
        facts.append(f"gamma {result.gamma:.6g}")
    if result.method in ("cyclic", "parallel", "pairwise"):
        verb = {True: "is", False: "is not", None: "need not be"}[result._known_psd()]
        facts.append(f"{verb} positive semi-definite".removeprefix("is "))
    return f"Result: {'; '.join(facts)}"


def _draw(job: Job, before: Any, result: Any) -> None:
    assert job.picture is not None
    with job.picture.panels(2 if len(result.history) > 1 else 1) as axes:
        job.picture.plot.spectrum(
            before, None if result.method == "pairwise" else result, ax=axes[0]
        )
        for ax in axes[1:]:
            job.picture.plot.convergence(result, ax=ax)
