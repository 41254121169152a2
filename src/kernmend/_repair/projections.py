"""The two projections on their own, in place, for authors of other solvers."""

from typing import Any

import numpy as np

from kernmend._core.linalg import check_status, eigen_workspace
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.memory import require_memory
from kernmend._core.threads import blas_threads, resolve_threads
from kernmend._ext import projections
from kernmend._repair.statement.estimate import open_matrix
from kernmend._repair.statement.problem import checked_survey


def _by_rows(A: Any) -> np.ndarray:
    """Check that `A` can be changed in place, and return it or its transpose in C order."""
    is_plain = isinstance(A, np.ndarray) and not isinstance(A, np.ma.MaskedArray)
    if not is_plain or A.dtype not in (np.float32, np.float64):
        got = f"{type(A).__name__} of {A.dtype}" if isinstance(A, np.ndarray) else type(A).__name__
        raise TypeError(
            f"A is changed in place, so it must be a float32 or float64 array; got {got}"
        )
    if A.ndim != 2:
        raise ValueError(f"A must be 2-D; got shape {A.shape}")
    if not (
        A.flags.writeable and A.flags.aligned and (A.flags.c_contiguous or A.flags.f_contiguous)
    ):
        raise ValueError("A is changed in place, so it must be writeable and contiguous")
    return np.asarray(A if A.flags.c_contiguous else A.T)


def project_psd(A: np.ndarray, *, n_threads: int | None = None) -> np.ndarray:
    """Replace a symmetric matrix by the nearest positive semi-definite one, and return it.

    Parameters
    ----------
    A : contiguous float32 or float64 array, n x n
        It is changed in place.
    n_threads : int, optional
        By default all that are available.

    Returns
    -------
    ndarray
        `A` itself.

    See Also
    --------
    calibrate : Also keep the diagonal, or bounds.

    Notes
    -----
    The negative eigenvalues are set to zero, which changes the diagonal too.

    References
    ----------
    N. Higham, "Computing the nearest correlation matrix - a problem from finance", 2002.

    Examples
    --------
    >>> import kernmend as km
    >>> import numpy as np
    >>> km.project_psd(np.array([[1.0, 3.0], [3.0, 1.0]])).round(3)
    array([[2., 2.],
           [2., 2.]])
    """
    matrix, threads = _by_rows(A), resolve_threads(n_threads)
    n = len(matrix)
    require_memory(2 * matrix.nbytes, None, "LAPACK's workspace", "use calibrate")
    (work,), (iwork,) = eigen_workspace(n, matrix.dtype)
    estimate = open_matrix(A, symmetrize=False, overwrite=False)
    if np.isnan(matrix).any():
        i, j = np.argwhere(np.isnan(A))[0]
        raise ValueError(f"A is NaN at entry ({i}, {j}); calibrate handles unknown entries")
    checked_survey(DenseMatrix(matrix, threads), estimate)
    with blas_threads(threads):
        check_status(projections.project_psd(matrix, work, iwork))
    return A


def project_box(
    A: np.ndarray, lower: Any = None, upper: Any = None, *, n_threads: int | None = None
) -> np.ndarray:
    """Clip a matrix in place, and return it.

    Parameters
    ----------
    A : contiguous float32 or float64 array, 2-D
        NaN stays NaN.
    lower, upper : number or array, optional
        They broadcast as in NumPy.
    n_threads : int, optional
        By default all that are available.

    Returns
    -------
    ndarray
        `A` itself.

    See Also
    --------
    calibrate : Meet the bounds and be positive semi-definite at once.

    Notes
    -----
    Each entry becomes `min(max(A[i, j], lower[i, j]), upper[i, j])`. The result need not be PSD.

    Examples
    --------
    >>> import kernmend as km
    >>> import numpy as np
    >>> km.project_box(np.array([[1.0, -0.2], [-0.2, 1.5]]), 0, 1)
    array([[1., 0.],
           [0., 1.]])
    """
    matrix = _by_rows(A)
    with np.errstate(over="ignore"):
        low = np.asarray(-np.inf if lower is None else lower, A.dtype)
        high = np.asarray(np.inf if upper is None else upper, A.dtype)
    try:
        bounds = [np.broadcast_to(np.require(b, requirements=["A"]), A.shape) for b in (low, high)]
    except ValueError as error:
        raise ValueError(
            f"bounds of shapes {low.shape} and {high.shape} do not fit A of shape {A.shape}"
        ) from error
    if not (ordered := low <= high).all():
        i, j = np.unravel_index(np.broadcast_to(ordered, A.shape).argmin(), A.shape)
        raise ValueError(
            f"lower must not exceed upper, but at entry ({i}, {j}) they are "
            f"{bounds[0][i, j]:g} and {bounds[1][i, j]:g}"
        )
    if A.size:
        low, high = bounds if A.flags.c_contiguous else (bound.T for bound in bounds)
        projections.project_box(matrix, low, high, resolve_threads(n_threads))
    return A
