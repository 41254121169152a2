"""`calibrate` for correlation and covariance matrices."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernmend._api.repair.general import calibrate, like_input, with_labels
from kernmend._core.errors import DataWarning, InfeasibleError, warn
from kernmend._core.memory import (
    claim_memory,
    require_memory,
    resolve_memory_limit,
    within_memory_limit,
)
from kernmend._core.options import RandomState, check_flag
from kernmend._core.overloads import keeps_container
from kernmend._core.progress import Callback
from kernmend._core.types import DaskClient, Entrywise, FilePath, MatrixLike, MemoryLimit
from kernmend._repair.solving.solvers import SOLVERS, ExactMethod
from kernmend._repair.stack_input import as_stack
from kernmend._repair.stacks import StackRepair
from kernmend._repair.statement.constraints import Constraints, Unknown
from kernmend._repair.statement.estimate import Estimate, open_matrix
from kernmend._tables.cells import row_chunks
from kernmend._tables.containers import build_container
from kernmend._tables.matrix_mistakes import refuse_coded_entries, refuse_distances


@keeps_container
@within_memory_limit
def nearest_correlation(
    A: MatrixLike,
    *,
    lower: Entrywise | None = None,
    upper: Entrywise | None = None,
    fixed: Entrywise | None = None,
    weights: Entrywise | None = None,
    unknown: Unknown = "auto",
    min_eigenvalue: float = 0.0,
    rank: int | None = None,
    n_factors: int | None = None,
    symmetrize: bool = False,
    check_input: bool = True,
    method: ExactMethod = "auto",
    method_options: Mapping[str, Any] | None = None,
    n_blocks: int | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    start: MatrixLike | None = None,
    overwrite: bool = False,
    random_state: RandomState = None,
    n_threads: int | None = None,
    memory_limit: MemoryLimit | None = None,
    client: DaskClient = None,
    checkpoint: FilePath | None = None,
    callback: Callback | None = None,
    progress: bool = False,
) -> Any:
    """Return the nearest correlation matrix: positive semi-definite, with ones on its diagonal.

    Parameters
    ----------
    A : square array, data frame, Affinity, path, or a stack of matrices
        Symmetric. NaN is an unknown entry. A stack has the shape (count, n, n), or is the frame
        that pandas' `rolling().corr()` gives.
    lower, upper : number or n x n, optional
        Bounds on the correlations; NaN is no bound.
    fixed : boolean n x n, optional
        Entries to keep as they are.
    weights : n x n or vector, optional
        How much a change in each correlation costs. A vector w stands for `outer(w, w)`.
    unknown : "auto", "maxdet", "free", "mean" or number, default "auto"
        How NaN entries are filled; see `calibrate`. By default, known entries stay if they can.
    min_eigenvalue : float, default 0
        A floor for the eigenvalues of the correlation matrix. Without one, a repaired matrix is
        singular.
    rank, n_factors : int, optional
        Limit the rank, or the number of common factors; see `calibrate`.
    symmetrize : bool, default False
        Average `A` with its transpose, rather than refuse an asymmetry beyond rounding.
    check_input : bool, default True
        Refuse what is almost surely a mistake, such as distances or a code like -99.
    method : {"auto", "factored", "newton", "dykstra", "admm"}, default "auto"
        All give the same answer.
    method_options, n_blocks, tol, max_iter : as in calibrate, optional
        They steer the solver.
    start : square array, data frame or Affinity, optional
        The result of a similar problem, to begin from. It changes the time, not the answer.
    overwrite : bool, default False
        Write the result into `A`.
    random_state, n_threads, memory_limit, client, checkpoint, callback : as in calibrate, optional
        They say where and how it runs.
    progress : bool, default False
        Draw a progress bar on standard error.

    Returns
    -------
    array or data frame
        In the container and with the labels of `A`.

    See Also
    --------
    calibrate : The same repair, with a record of how it went.
    nearest_covariance : For a matrix with variances on its diagonal.
    covariance : Estimate a matrix that is fit to invert, from the data themselves.

    Notes
    -----
    X minimises `sum(weights * (X - A)**2)` over the PSD matrices with a diagonal of ones.

    References
    ----------
    N. Higham, "Computing the nearest correlation matrix - a problem from finance", 2002.

    H. Qi and D. Sun, "A quadratically convergent Newton method for computing the nearest
    correlation matrix", 2006.

    Examples
    --------
    >>> import kernmend as km
    >>> km.nearest_correlation([[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]]).round(3)
    array([[ 1. ,  0.5,  0.5],
           [ 0.5,  1. , -0.5],
           [ 0.5, -0.5,  1. ]])
    """
    options = _exact(
        lower=lower, upper=upper, fixed=fixed, weights=weights, unknown=unknown,
        min_eigenvalue=min_eigenvalue, rank=rank, n_factors=n_factors, symmetrize=symmetrize,
        check_input=check_input, overwrite=overwrite, method=method, method_options=method_options,
        n_blocks=n_blocks, tol=tol, max_iter=max_iter, start=start, random_state=random_state,
        n_threads=n_threads, memory_limit=memory_limit, client=client, checkpoint=checkpoint,
        callback=callback, progress=progress,
    )  # fmt: skip
    if (stack := as_stack(A, overwrite=overwrite)) is not None:
        return StackRepair(stack, nearest_correlation, options, keeps_variances=False).result()
    A = with_labels(A, _limit(memory_limit))
    return like_input(A, _dense_result(A, options, diagonal=1.0))


@keeps_container
@within_memory_limit
def nearest_covariance(
    A: MatrixLike,
    *,
    lower: Entrywise | None = None,
    upper: Entrywise | None = None,
    fixed: Entrywise | None = None,
    weights: Entrywise | None = None,
    unknown: Unknown = "auto",
    min_eigenvalue: float = 0.0,
    rank: int | None = None,
    n_factors: int | None = None,
    symmetrize: bool = False,
    check_input: bool = True,
    method: ExactMethod = "auto",
    method_options: Mapping[str, Any] | None = None,
    n_blocks: int | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    start: MatrixLike | None = None,
    overwrite: bool = False,
    random_state: RandomState = None,
    n_threads: int | None = None,
    memory_limit: MemoryLimit | None = None,
    client: DaskClient = None,
    checkpoint: FilePath | None = None,
    callback: Callback | None = None,
    progress: bool = False,
) -> Any:
    """Return a valid covariance matrix with the variances of `A`.

    Parameters
    ----------
    A : square array, data frame, Affinity, path, or a stack of matrices
        Symmetric. NaN is an unknown entry. A stack has the shape (count, n, n), or is the frame
        that pandas' `rolling().cov()` gives.
    lower, upper : number or n x n, optional
        Bounds on the correlations; NaN is no bound.
    fixed : boolean n x n, optional
        Entries to keep as they are.
    weights : n x n or vector, optional
        How much a change in each correlation costs. A vector w stands for `outer(w, w)`.
    unknown : "auto", "maxdet", "free", "mean" or number, default "auto"
        How NaN entries are filled; see `calibrate`. By default, known entries stay if they can.
    min_eigenvalue : float, default 0
        A floor for the eigenvalues of the correlation matrix. Without one, a repaired matrix is
        singular.
    rank, n_factors : int, optional
        Limit the rank, or the number of common factors; see `calibrate`.
    symmetrize : bool, default False
        Average `A` with its transpose, rather than refuse an asymmetry beyond rounding.
    check_input : bool, default True
        Refuse what is almost surely a mistake, such as distances or a code like -99.
    method : {"auto", "factored", "newton", "dykstra", "admm"}, default "auto"
        All give the same answer.
    method_options, n_blocks, tol, max_iter : as in calibrate, optional
        They steer the solver.
    start : square array, data frame or Affinity, optional
        The result of a similar problem, to begin from. It changes the time, not the answer.
    overwrite : bool, default False
        Write the result into `A`.
    random_state, n_threads, memory_limit, client, checkpoint, callback : as in calibrate, optional
        They say where and how it runs.
    progress : bool, default False
        Draw a progress bar on standard error.

    Returns
    -------
    array or data frame
        In the container and with the labels of `A`.

    See Also
    --------
    nearest_correlation : For a matrix with ones on its diagonal.
    covariance : Estimate a matrix that is fit to invert, from the data themselves.

    Notes
    -----
    The result is D C D, where D holds the standard deviations and C is the correlation matrix
    nearest to inv(D) A inv(D). So the variables' units do not matter. A variable with no variance
    keeps a row of zeros.

    References
    ----------
    N. Higham, "Computing the nearest correlation matrix - a problem from finance", 2002.

    Examples
    --------
    >>> import kernmend as km
    >>> km.nearest_covariance([[4, 7], [7, 9]]).round(3)
    array([[4., 6.],
           [6., 9.]])
    """
    options = _exact(
        lower=lower, upper=upper, fixed=fixed, weights=weights, unknown=unknown,
        min_eigenvalue=min_eigenvalue, rank=rank, n_factors=n_factors, symmetrize=symmetrize,
        check_input=check_input, overwrite=overwrite, method=method, method_options=method_options,
        n_blocks=n_blocks, tol=tol, max_iter=max_iter, start=start, random_state=random_state,
        n_threads=n_threads, memory_limit=memory_limit, client=client, checkpoint=checkpoint,
        callback=callback, progress=progress,
    )  # fmt: skip
    if (stack := as_stack(A, overwrite=overwrite)) is not None:
        return StackRepair(stack, nearest_covariance, options, keeps_variances=True).result()
    A = with_labels(A, _limit(memory_limit))
    symmetrize = check_flag("symmetrize", options.pop("symmetrize"))
    overwrite = check_flag("overwrite", options.pop("overwrite"))
    estimate = open_matrix(A, symmetrize=symmetrize, overwrite=overwrite)
    result = _repaired_as_correlations(estimate, options)
    if estimate.target is not None:
        estimate.target[...] = result
        result = estimate.target
    return like_input(A, result)


def _repaired_as_correlations(estimate: Estimate, options: dict[str, Any]) -> np.ndarray:
    """Divide by the standard deviations, repair, and multiply by them again."""
    n, dtype, has_floor = estimate.n, estimate.source.dtype, bool(options["min_eigenvalue"])
    size = (1 + (estimate.array is None)) * n * n * dtype.itemsize
    claim_memory(size, f"The correlations of {n:,} variables", "repair them with calibrate")
    covariance = estimate.to_dense() if estimate.array is None else estimate.array
    variances = covariance.diagonal().copy()
    if check_flag("check_input", options.pop("check_input")):
        least, greatest = (f.reduce(covariance, axis=None) for f in (np.fmin, np.fmax))
        refuse_distances(variances, least, greatest)
        refuse_coded_entries(variances, least, greatest)
    _check_variances(estimate, variances, has_floor)
    roots, start = np.sqrt(variances), np.zeros((n, n), dtype)
    for rows in row_chunks(n, n):
        scale = np.outer(roots[rows], roots)
        np.divide(covariance[rows], scale, out=start[rows], where=scale > 0)
    np.fill_diagonal(start, (variances > 0) | has_floor)
    if not variances.all():
        options |= _without_constants(variances == 0, start, estimate, options)
    labelled = build_container(estimate.container, start, estimate.labels, estimate.labels)
    result = _dense_result(labelled, options, check_input=False)
    for rows in row_chunks(n, n):
        scale = np.outer(roots[rows], roots)
        is_kept = (result[rows] == start[rows]) & (scale > 0)  # and so keeps every bit
        start[rows] = np.where(is_kept, covariance[rows], result[rows] * scale)
    return start


def _check_variances(estimate: Estimate, variances: np.ndarray, has_floor: bool) -> None:
    if (bad := ~np.isfinite(variances) | (variances < 0)).any():
        i = int(bad.argmax())
        raise InfeasibleError(
            f"the variance of {estimate.name(i)} is {variances[i]:g}; variances are kept, so they "
            "must be known and not negative"
        )
    if has_floor and not variances.all():
        constant = [estimate.name(i) for i in np.flatnonzero(variances == 0).tolist()]
        warn(
            f"the variance of {', '.join(constant[:5])}{', ...' * (len(constant) > 5)} is zero, so "
            "those rows stay zero and the result is singular; min_eigenvalue holds for the others",
            DataWarning,
        )


def _without_constants(
    constant: np.ndarray, start: np.ndarray, estimate: Estimate, options: dict[str, Any]
) -> dict[str, Any]:
    """Variables without variance have no correlations to bound, or to count in their mean."""
    claim_memory(20 * start.size, "Leaving out the variables without variance", "drop them first")
    wanted = Constraints(options["lower"], options["upper"], unknown=options["unknown"])
    wanted.bind(estimate)
    idle = constant | constant[:, None]
    changes: dict[str, Any] = {}
    for name, bound, binds in (
        ("lower", wanted.lower, wanted.lower > 0),
        ("upper", wanted.upper, wanted.upper < 0),
    ):
        if binds.any():
            changes[name] = np.where(idle, np.nan, bound)
    np.fill_diagonal(idle, True)
    if wanted.unknown == "mean" and (holes := np.isnan(start)).any():
        known = start[~idle & ~holes]
        changes["unknown"] = known.mean(dtype=float) if known.size else 0.0
    return changes


def _dense_result(A: Any, options: dict[str, Any], **own: Any) -> np.ndarray:
    """Calibrate, once it is clear that the matrix will fit beside the factor that it comes from."""
    if not options.get("overwrite"):
        size = 4 if getattr(A, "dtype", None) == np.float32 else 8
        needed = 1.25 * size * math.prod(getattr(A, "shape", ()))
        require_memory(needed, None, "The dense result", "use calibrate, which can keep a factor")
    result = calibrate(A, **options, **own)
    result._start = None  # frees any copy of the input
    return result.matrix


def _exact(**options: Any) -> dict[str, Any]:
    """Return these keywords for `calibrate`, unless they name a method that is not exact."""
    if (method := options["method"]) in [name for name in SOLVERS if not SOLVERS[name].is_exact]:
        raise ValueError(
            f"a result of method={method!r} need not be positive semi-definite; "
            "choose an exact method, or use calibrate"
        )
    return options


def _limit(memory_limit: MemoryLimit | None) -> int | None:
    return None if memory_limit is None else resolve_memory_limit(memory_limit)
