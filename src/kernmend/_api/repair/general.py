"""`calibrate`."""

import os
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from kernmend._core.memory import require_memory, within_memory_limit
from kernmend._core.options import RandomState, check_flag
from kernmend._core.progress import Callback
from kernmend._core.types import DaskClient, Entrywise, FilePath, MatrixLike, MemoryLimit
from kernmend._repair.pipeline import Calibration
from kernmend._repair.results.affinity import Affinity
from kernmend._repair.results.loading import load_npz
from kernmend._repair.solving.settings import SolverSettings
from kernmend._repair.solving.solvers import Method
from kernmend._repair.statement.constraints import Constraints, Unknown
from kernmend._repair.statement.estimate import open_matrix
from kernmend._tables.containers import build_container, container_kind, labels_of
from kernmend._tables.labelled import unwrapped
from kernmend._tables.labels import order_by_labels


@within_memory_limit
def calibrate(
    A: MatrixLike,
    *,
    lower: Entrywise | None = None,
    upper: Entrywise | None = None,
    diagonal: Literal["keep"] | ArrayLike | None = "keep",
    fixed: Entrywise | None = None,
    weights: Entrywise | None = None,
    unknown: Unknown = "auto",
    min_eigenvalue: float = 0.0,
    rank: int | None = None,
    n_factors: int | None = None,
    symmetrize: bool = False,
    check_input: bool = True,
    method: Method = "auto",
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
) -> Affinity:
    """Return the nearest positive semi-definite matrix that meets the constraints.

    Positive semi-definite (PSD) means that no eigenvalue is negative. The result is no further
    than `A` from any PSD matrix that meets the constraints too, such as the unknown true one.

    Parameters
    ----------
    A : square array, data frame, Affinity, or path of a .npy file or a saved .npz
        Symmetric. NaN is an unknown entry. With a client, also a Dask or Zarr array.
    lower, upper : number or n x n, optional
        Bounds on the entries; NaN is no bound. They apply to the diagonal only where it is free.
        A data frame may name only some of the variables.
    diagonal : "keep", None, number or vector, default "keep"
        The result's diagonal; None frees it.
    fixed : boolean n x n, optional
        Entries to keep as they are. A data frame may name only some of the variables.
    weights : n x n or vector, optional
        Minimise `sum(weights * (X - A)**2)`. A vector w stands for `outer(w, w)`, and is faster.
    unknown : "auto", "maxdet", "free", "mean" or number, default "auto"
        How NaN entries are filled. "auto" keeps the known entries if any valid matrix has them,
        and takes the completion of largest determinant; else it changes them least. "maxdet"
        seeks that determinant at any cost, also after a repair. "free" takes any fill that lets
        the known entries change least. A number, or "mean" for that of the known entries, is a
        start that is repaired like them.
    min_eigenvalue : float, default 0
        A floor for the eigenvalues. Above 0, a Cholesky factorisation of the result succeeds.
        The inverse has eigenvalues up to 1 / floor, so a tiny floor does not make it usable.
    rank : int, optional
        The most non-zero eigenvalues that the result may have. It is then a local optimum, with
        no guarantee. Takes weights, but no bounds, fixed entries or `min_eigenvalue`.
    n_factors : int, optional
        Make the result `B @ B.T` off its diagonal, for `loadings` B with this many columns. Also
        a local optimum, with no guarantee. Takes weights and `min_eigenvalue`.
    symmetrize : bool, default False
        Average `A` with its transpose, rather than refuse an asymmetry beyond rounding.
    check_input : bool, default True
        Refuse what is almost surely a mistake, such as distances, totals or a code like -99.
    method : str, default "auto"
        "factored", "newton", "dykstra" and "admm" give the same answer, and "auto" picks among
        them. "cyclic" and "parallel" project blocks: they keep the guarantee, but the result need
        not be PSD.
    method_options : dict, optional
        `accelerate` (dykstra, blocks), `rank` (the first rank of factored), `inner_iter` and
        `index_sets` (blocks), `extrapolate` (parallel).
    n_blocks : int, optional
        Blocks per round of the block methods; each has about 2 n / n_blocks rows.
    tol : float, optional
        The relative distance from the exact answer to aim for: by default 1e-6, or 1e-4 for
        float32. For the block methods, the relative change per round at which to stop.
    max_iter : int, optional
        Reaching it gives a usable result, `converged=False` and a `ConvergenceWarning`.
    start : Affinity, square array or data frame, optional
        The result of a similar problem, to begin from. It changes the time, not the answer.
    overwrite : bool, default False
        Write the result into `A`. The block methods then need only block-sized memory.
    random_state : int or generator, optional
        None is seed 0.
    n_threads : int, optional
        By default all that are available.
    memory_limit : bytes or a size such as "4GB", optional
        By default what is available, container limits included.
    client : dask.distributed.Client, optional
        Keep the matrix on its workers.
    checkpoint : path, optional
        Save the solver's state there as it goes. The same call resumes from it.
    callback : callable, optional
        Called with each entry of `history`; returning True stops the run.
    progress : bool, default False
        Draw a progress bar on standard error.

    Returns
    -------
    Affinity
        The matrix, with its labels and a record of how it was found.

    See Also
    --------
    nearest_correlation, nearest_covariance : The same, returning a matrix like the input.
    diagnose : Report what is wrong without changing it.
    affinity : Start from a table with missing cells.

    Notes
    -----
    X minimises `sum(weights * (X - A)**2)` over the PSD matrices that meet the constraints. That
    set is convex, so for every T in it `|A - T|^2 - |X - T|^2 >= |X - A|^2`. The result's `gain`
    is this bound, less what the solver's remaining error could cost.

    References
    ----------
    Wenye Li, "Scalable Calibration of Affinity Matrices from Incomplete Observations".

    H. Qi and D. Sun, "A quadratically convergent Newton method for computing the nearest
    correlation matrix", 2006.

    Examples
    --------
    >>> import kernmend as km
    >>> km.calibrate([[1, 1, 0], [1, 1, 1], [0, 1, 1]]).matrix.round(3)
    array([[1.   , 0.761, 0.157],
           [0.761, 1.   , 0.761],
           [0.157, 0.761, 1.   ]])
    """
    settings = solver_settings(
        method=method,
        method_options=method_options,
        n_blocks=n_blocks,
        tol=tol,
        max_iter=max_iter,
        start=start,
        random_state=random_state,
        n_threads=n_threads,
        memory_limit=memory_limit,
        client=client,
        checkpoint=checkpoint,
        callback=callback,
        progress=progress,
    )
    constraints = Constraints(
        lower, upper, diagonal, fixed, weights, unknown, min_eigenvalue, rank, n_factors
    )
    symmetrize, overwrite = check_flag("symmetrize", symmetrize), check_flag("overwrite", overwrite)
    check_input = check_flag("check_input", check_input)
    opener = open_matrix if settings.backend is None else settings.backend.open_matrix
    estimate = opener(with_labels(A, settings.limit), symmetrize=symmetrize, overwrite=overwrite)
    return Calibration(estimate, constraints, settings, check_input=check_input).result()


def solver_settings(client: DaskClient = None, **options: Any) -> SolverSettings:
    """Check those keywords of `calibrate` that steer the solver."""
    settings = SolverSettings(**options)
    if client is not None:
        from kernmend.distributed.backend import DaskBackend

        n_threads = options.get("n_threads")
        settings.backend = DaskBackend(client, None if n_threads == -1 else n_threads)
    return settings


def with_labels(A: Any, limit: int | None = None) -> Any:
    """An earlier result, or its .npz file, is read as a frame if it has labels."""
    if isinstance(A, str | os.PathLike) and os.fspath(A).lower().endswith(".npz"):
        A = load_npz(A, 1, limit)
        n = A.shape[0]
        # Half of the limit is left for the repair.
        require_memory(2 * n * n * A.dtype.itemsize, limit, "Reading its matrix", "use load")
    if not isinstance(A, str | os.PathLike):
        A = unwrapped(A, "A")
    return A.to_frame() if isinstance(A, Affinity) and A.labels is not None else A


def like_input(A: Any, matrix: np.ndarray) -> Any:
    rows, columns = labels_of(A)
    if (order := order_by_labels(rows, columns, "the row labels", "the column labels")) is not None:
        require_memory(2 * matrix.nbytes, None, "Ordering the result", "sort both axes alike")
        matrix = matrix[:, order]
    return build_container(container_kind(A), matrix, rows, columns)
