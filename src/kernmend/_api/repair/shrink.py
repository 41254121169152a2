"""`shrink_to_valid`."""

from typing import Any, NamedTuple

import numpy as np

from kernmend._api.repair.general import like_input, with_labels
from kernmend._core.errors import InfeasibleError
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.spectrum import has_cholesky, is_psd
from kernmend._core.memory import require_memory, within_memory_limit
from kernmend._core.options import check_flag
from kernmend._core.threads import blas_threads_for
from kernmend._core.types import Entrywise, MatrixLike, MemoryLimit
from kernmend._repair.solving.settings import SolverSettings
from kernmend._repair.statement.constraints import Constraints, kept_diagonal
from kernmend._repair.statement.estimate import Estimate, open_matrix
from kernmend._repair.statement.mistakes import refuse_mistakes
from kernmend._repair.statement.problem import checked_survey
from kernmend._repair.structured.shrinking import least_share
from kernmend._tables.labels import order_by_labels

_MATRICES_NEEDED = 10


class Shrunk(NamedTuple):
    """A valid matrix, and the share of the target in it."""

    matrix: Any
    share: float


@within_memory_limit
def shrink_to_valid(
    A: MatrixLike,
    target: MatrixLike | None = None,
    *,
    fixed: Entrywise | None = None,
    min_eigenvalue: float = 0.0,
    symmetrize: bool = False,
    check_input: bool = True,
    n_threads: int | None = None,
    memory_limit: MemoryLimit | None = None,
) -> Shrunk:
    """Blend a matrix with a target, just enough to make it positive semi-definite.

    Every entry moves the same share of its way to the target. That is easy to explain, and quick,
    but it changes the matrix more than `calibrate` does.

    Parameters
    ----------
    A : square array, data frame, Affinity, or path of a .npy file
        Symmetric. An unknown entry (NaN) takes the target's value.
    target : square array or data frame, optional
        By default the diagonal of `A`, with zero elsewhere.
    fixed : boolean n x n, optional
        Entries that keep every bit. They replace those of the target.
    min_eigenvalue : float, default 0.0
        A floor for the eigenvalues. Above 0, a Cholesky factorisation of the result succeeds.
    symmetrize : bool, default False
        Average `A` with its transpose, rather than refuse an asymmetry beyond rounding.
    check_input : bool, default True
        Refuse what is almost surely a mistake, such as distances, totals or a code like -99.
    n_threads : int, optional
        By default all that are available.
    memory_limit : bytes or a size such as "4GB", optional
        By default what is available. The job needs 80 bytes for each entry of `A`.

    Returns
    -------
    matrix : array or frame
        `(1 - share) * A + share * target`, in the container and with the labels of `A`.
    share : float
        The least that makes it valid: 0 if `A` already is.

    Raises
    ------
    InfeasibleError
        If no share from 0 to 1 does.

    See Also
    --------
    nearest_correlation, nearest_covariance : The least change instead.

    Notes
    -----
    This is the shrinking of Higham, Strabić and Šego. The share is found by Newton's method on
    the lowest eigenvalue, so the target may be singular.

    Examples
    --------
    >>> import kernmend as km
    >>> matrix, share = km.shrink_to_valid([[1, 1, 0], [1, 1, 1], [0, 1, 1]])
    >>> round(share, 3)
    0.293
    >>> matrix.round(3)
    array([[1.   , 0.707, 0.   ],
           [0.707, 1.   , 0.707],
           [0.   , 0.707, 1.   ]])
    """
    settings = SolverSettings(n_threads=n_threads, memory_limit=memory_limit)
    constraints = Constraints(fixed=fixed, min_eigenvalue=min_eigenvalue)
    A = with_labels(A, settings.limit)
    estimate = open_matrix(A, symmetrize=check_flag("symmetrize", symmetrize), overwrite=False)
    n, floor = estimate.n, constraints.min_eigenvalue
    job = f"Shrinking a {n:,} x {n:,} matrix"
    require_memory(_MATRICES_NEEDED * 8 * n * n, settings.limit, job, "use calibrate")
    constraints.bind(estimate)
    given = estimate.to_dense()
    found = checked_survey(DenseMatrix(given, 1), estimate)
    if check_flag("check_input", check_input):
        refuse_mistakes(estimate, found)
    goal = _goal(estimate, given, target, constraints.fixed)
    np.copyto(given, goal, "unsafe", where=np.isnan(given))
    with blas_threads_for(n, settings.threads):
        if is_psd(given, floor) and (not floor or has_cholesky(given)):
            return Shrunk(like_input(A, given), 0.0)
        if (share := _share(given, goal, floor)) is None:
            raise InfeasibleError(_obstacle(estimate, goal, floor))
    blend = np.where(given == goal, given, (1 - share) * given.astype(float) + share * goal)
    return Shrunk(like_input(A, blend.astype(given.dtype, copy=False)), share)


def _goal(
    estimate: Estimate, given: np.ndarray, target: Any, fixed: np.ndarray | None
) -> np.ndarray:
    if target is None:
        goal = np.diag(kept_diagonal(given.diagonal())).astype(float)
    else:
        other = open_matrix(with_labels(target), symmetrize=False, overwrite=False, name="target")
        if other.n != estimate.n:
            raise ValueError(f"target must be {estimate.n} x {estimate.n}; got {other.n} rows")
        goal = other.to_dense().astype(float, copy=False)
        order = order_by_labels(other.labels, estimate.labels, "the labels of target", "those of A")
        goal = goal if order is None else goal[np.ix_(order, order)]
    if fixed is not None:
        np.copyto(goal, given, where=fixed)
    if not np.isfinite(goal).all():
        i, j = np.argwhere(~np.isfinite(goal))[0]
        owner = "A" if target is None or (fixed is not None and fixed[i, j]) else "target"
        raise ValueError(
            f"entry {estimate.name_pair(i, j)} of {owner} is {goal[i, j]}, but must be a number"
        )
    return goal


def _share(given: np.ndarray, goal: np.ndarray, floor: float) -> float | None:
    """Work on the correlation scale, so that small variances are judged as closely as large."""
    sizes = np.maximum(np.abs(given.diagonal()), np.abs(goal.diagonal()))
    if not floor and given[sizes == 0].any() and not goal[sizes == 0].any():
        return 1.0 if is_psd(goal) else None  # no variance allows no covariance, however small
    scale = 1 / np.sqrt(np.where(sizes > 0, sizes, sizes.max() or 1))
    start = given * scale * scale[:, None]
    change = goal * scale * scale[:, None] - start
    if floor:
        # Below this margin, rounding could still make a Cholesky factorisation fail.
        margin = np.finfo(given.dtype).eps * (len(given) + 16) * 4
        np.fill_diagonal(start, start.diagonal() - np.maximum(floor * scale**2, margin))
    share = least_share(start, change, (2 if floor else 16) * np.finfo(float).eps)
    if share is None and not floor and given.dtype == np.float32:
        # A singular target is valid only to the rounding of its own precision.
        return least_share(start, change, float(np.finfo(np.float32).eps))
    return share


def _obstacle(estimate: Estimate, goal: np.ndarray, floor: float) -> str:
    least = f"min_eigenvalue={floor:g}" if floor else "zero"
    if goal[i := int(goal.diagonal().argmin()), i] < floor:
        cause = f"entry {estimate.name_pair(i, i)} of the target is {goal[i, i]:g}, below {least}"
    else:
        values, vectors = np.linalg.eigh(goal)
        rows = np.sort(np.argsort(-np.abs(vectors[:, 0]))[:3])
        cause = (
            f"the target, with any fixed entries, has an eigenvalue of {values[0]:.3g}, below "
            f"{least} (mostly among {', '.join(map(estimate.name, rows))})"
        )
    return f"no share of the target makes A valid: {cause}. Give another target, or use calibrate"
