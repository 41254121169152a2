"""`nearest_distances`."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import squareform

from kernmend._api.repair.general import like_input, with_labels
from kernmend._core.errors import ConvergenceWarning, DataWarning, warn
from kernmend._core.memory import require_memory, within_memory_limit
from kernmend._core.options import check_flag
from kernmend._core.overloads import keeps_container
from kernmend._core.progress import Callback, Monitor
from kernmend._core.threads import blas_threads_for
from kernmend._core.types import Entrywise, MatrixLike, MemoryLimit
from kernmend._repair.solving.settings import SolverSettings
from kernmend._repair.statement.constraints import Constraints
from kernmend._repair.statement.estimate import Estimate, open_matrix
from kernmend._repair.structured import euclidean
from kernmend._tables.containers import cells_of
from kernmend._tables.matrix_mistakes import refuse_coded_entries
from kernmend._tables.table import as_raw_table

_MAX_ITER = 2000
# Distances from inner products are this far from zero on the diagonal, relative to the largest.
_DIAGONAL_ROUNDING = 1e-3


@keeps_container
@within_memory_limit
def nearest_distances(
    D: MatrixLike,
    *,
    squared: bool = False,
    weights: Entrywise | None = None,
    symmetrize: bool = False,
    check_input: bool = True,
    tol: float | None = None,
    max_iter: int | None = None,
    n_threads: int | None = None,
    memory_limit: MemoryLimit | None = None,
    callback: Callback | None = None,
    progress: bool = False,
) -> Any:
    """Return the nearest Euclidean distance matrix: one that some set of points really has.

    Principal coordinates analysis (PCoA) of the result has no negative eigenvalue. A matrix that
    is already Euclidean comes back unchanged.

    Parameters
    ----------
    D : square array, data frame, or path of a .npy file
        Symmetric, not negative, and zero on the diagonal. NaN is an unknown distance, and so is
        an absent entry of a sparse matrix. The condensed vector of SciPy's `pdist` works too.
    squared : bool, default False
        Whether `D`, and so the result, holds squared distances.
    weights : n x n, optional
        How much each entry counts. By default all count the same.
    symmetrize : bool, default False
        Average `D` with its transpose, rather than refuse an asymmetry beyond rounding.
    check_input : bool, default True
        Refuse what is almost surely a mistake, such as a code like 999 for an unknown distance.
    tol : float, optional
        The relative distance from the exact answer to aim for: 1e-6, or 1e-4 for float32.
    max_iter : int, optional
        By default 2,000. Reaching it gives a Euclidean result and a `ConvergenceWarning`.
    n_threads : int, optional
        By default all that are available.
    memory_limit : bytes or a size such as "4GB", optional
        By default what is available. The job needs 224 bytes for each entry of `D`.
    callback : callable, optional
        Called after each iteration, as in `calibrate`; returning True stops the run.
    progress : bool, default False
        Draw a progress bar on standard error.

    Returns
    -------
    array or frame
        In the form and with the labels of `D`.

    See Also
    --------
    distances : Estimate distances from a table with holes.
    calibrate : Repair a matrix of similarities.

    Notes
    -----
    It minimises sum(weights * (X**2 - D**2)**2) over the known entries. That problem is convex,
    so the squared distances come no further from those of any true set of points. Where the known
    entries leave an unknown one some freedom, it stays near the shortest path over known ones.

    Examples
    --------
    No triangle has sides 1, 1 and 3.

    >>> import kernmend as km
    >>> km.nearest_distances([[0, 1, 3], [1, 0, 1], [3, 1, 0]]).round(3)
    array([[0.   , 1.453, 2.906],
           [1.453, 0.   , 1.453],
           [2.906, 1.453, 0.   ]])
    """
    settings = SolverSettings(
        tol=tol,
        max_iter=max_iter,
        n_threads=n_threads,
        memory_limit=memory_limit,
        callback=callback,
        progress=progress,
    )
    squared, symmetrize = check_flag("squared", squared), check_flag("symmetrize", symmetrize)
    D = with_labels(D, settings.limit)
    square, is_condensed = _as_square(D, settings.limit)
    estimate = open_matrix(square, symmetrize=symmetrize, overwrite=False, name="D")
    _require_room(estimate.n, settings.limit)
    constraints = Constraints(weights=weights)
    constraints.bind(estimate)
    given = _checked_distances(estimate)
    if check_flag("check_input", check_input):
        greatest = float(np.fmax.reduce(given, axis=None))
        refuse_coded_entries(given.max(axis=1, where=given < greatest, initial=0), 0, greatest)
    _warn_of_unlinked(estimate, given)
    with blas_threads_for(estimate.n, settings.threads):
        result = _repaired(given, 1 if squared else 2, constraints.weights, settings)
    return squareform(result, checks=False) if is_condensed else like_input(D, result)


def _require_room(n: int, limit: int | None) -> None:
    job, remedy = f"Repairing {n:,} x {n:,} distances", "pass fewer rows"
    require_memory(euclidean.MATRICES_NEEDED * 8 * n * n, limit, job, remedy)


def _as_square(D: Any, limit: int | None) -> tuple[Any, bool]:
    if sparse.issparse(D):
        _require_room(D.shape[0], limit)
        return as_raw_table(D, implicit="missing", name="D").values, False
    if getattr(D, "ndim", 1) != 1 or (cells := cells_of(D, "D")).ndim != 1:
        return D, False
    n = round(0.5 + (0.25 + 2 * len(cells)) ** 0.5)
    if n * (n - 1) // 2 != len(cells):
        raise ValueError(f"D must be square, or list n (n - 1) / 2 pairs; got {len(cells)} numbers")
    _require_room(n, limit)
    return squareform(as_raw_table(cells[None], name="D").values[0]), True


def _checked_distances(estimate: Estimate) -> np.ndarray:
    given = estimate.to_dense()
    largest = np.abs(given).max(where=np.isfinite(given), initial=0)
    if (apart := np.abs(given.diagonal()) > _DIAGONAL_ROUNDING * largest).any():
        i = int(apart.argmax())
        raise ValueError(
            f"D must be zero on its diagonal, but entry {estimate.name_pair(i, i)} is "
            f"{given[i, i]:g}. For similarities or correlations, use calibrate"
        )
    np.fill_diagonal(given, 0)
    if (bad := np.isinf(given) | (given < -32 * np.finfo(given.dtype).eps * largest)).any():
        i, j = np.argwhere(bad)[0]
        raise ValueError(
            f"D must be finite and not negative, but entry {estimate.name_pair(i, j)} is "
            f"{given[i, j]:g}; use NaN for an unknown distance"
        )
    if len(given) > 1 and np.isnan(given).sum() == given.size - len(given):
        raise ValueError("every distance in D is unknown")
    return np.maximum(given, 0, out=given)


def _warn_of_unlinked(estimate: Estimate, given: np.ndarray) -> None:
    if not np.isnan(given).any():
        return
    groups = csgraph.connected_components(sparse.csr_array(~np.isnan(given)))[1]
    if len(apart := np.flatnonzero(groups != np.bincount(groups).argmax())):
        names = ", ".join(map(estimate.name, apart[:5])) + ", ..." * (len(apart) > 5)
        message = f"No known distance links {names} to the other rows, so those are a guess"
        warn(message, DataWarning)


def _repaired(
    given: np.ndarray, power: int, weights: np.ndarray | None, settings: SolverSettings
) -> np.ndarray:
    unit = float(np.nanmax(given)) or 1.0
    squares = (given.astype(float) / unit) ** power
    start, rounding = euclidean.first_guess(squares), 4 * float(np.finfo(given.dtype).eps)
    weights = ~np.isnan(given) * (1.0 if weights is None else weights / weights.max())
    np.fill_diagonal(weights, 0)
    if euclidean.is_euclidean(start, rounding + 32 * np.finfo(float).eps):
        return np.where(np.isnan(given), (start ** (1 / power) * unit).astype(given.dtype), given)
    if not weights.any():
        raise ValueError("weights must not be zero at every known distance")
    del squares
    tol, max_iter = settings.tolerance(len(given), given.dtype), settings.max_iter or _MAX_ITER
    monitor = Monitor("distances", tol=tol, callback=settings.callback, progress=settings.progress)
    with monitor:
        for gram, error in euclidean.nearest_grams(start, weights):  # noqa: B007
            if monitor.record(error) or error <= tol or len(monitor.history) == max_iter:
                break
    if error > tol and not monitor.stopped:
        warn(
            f"nearest_distances stopped after {len(monitor.history)} iterations at a relative "
            f"error of about {error:.2g}, with tol={tol:g}. The result is Euclidean all the same; "
            "raise max_iter or tol",
            ConvergenceWarning,
        )
    return (euclidean.squares_of(gram) ** (1 / power) * unit).astype(given.dtype)
