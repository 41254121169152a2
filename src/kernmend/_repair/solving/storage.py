"""Where the matrix is kept while it is calibrated: the fastest place that fits in memory."""

import math

import numpy as np

from kernmend._core.linalg import LARGEST_EIGENPROBLEM
from kernmend._core.matrices.base import (
    SMALL_TILE,
    SMALLEST_TILE,
    TILE,
    SymmetricMatrix,
    TileSource,
)
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.matrices.dense import DenseMatrix, written_to
from kernmend._core.matrices.sources import SingleSource, can_gather, unwrapped
from kernmend._core.memory import available_memory, require_memory, resident_memory
from kernmend._repair.factored import landmarks
from kernmend._repair.solving.choice import plain_first_rank
from kernmend._repair.solving.run import SINGLE_TOL, SolverRun
from kernmend._repair.solving.settings import SolverSettings
from kernmend._repair.solving.solvers import SOLVERS
from kernmend._repair.statement.estimate import Estimate
from kernmend._repair.statement.problem import ScaledProblem

# Up to this size a job is too small to be worth a look at the available memory.
_UNMETERED_ROWS = 256
# An entry this quick costs less to compute than to multiply: a few passes do not repay gigabytes.
_QUICK_CYCLES, _FREELY_KEPT_BYTES = 40, 2**30
# This many columns give the mean, at which undefined pairs start, well within such a tolerance.
_SURVEY_COLUMNS, _LEAST_SAMPLED_TOL = 1024, 1e-2


def memory_limit_of(settings: SolverSettings, n: int) -> int:
    if settings.limit is not None:
        return settings.limit
    return available_memory() if n > _UNMETERED_ROWS else 2**40


def require_decomposition(solver: str, n: int, dtype: np.dtype, run: SolverRun) -> None:
    """Raise unless this solver, which decomposes the whole matrix, has room."""
    extras = [need for need in SOLVERS[solver].takes if need not in SOLVERS["factored"].takes]
    remedy = "use method='factored'" + (f" without {' or '.join(extras)}" if extras else "")
    if serves := SOLVERS[solver].serves:
        remedy = f"raise memory_limit, or do without {serves}"
    job = f"Decomposing a {n:,} x {n:,} matrix"
    require_memory(SOLVERS[solver].memory(n, dtype, run), run.memory_limit, job, remedy)
    if n > LARGEST_EIGENPROBLEM:
        raise ValueError(f"{job} is past LAPACK's limit of {LARGEST_EIGENPROBLEM:,} rows; {remedy}")


def store(
    estimate: Estimate, settings: SolverSettings, solver: str, run: SolverRun
) -> SymmetricMatrix:
    """Raise before allocating if the solver cannot run within the memory limit."""
    n, dtype, limit = estimate.n, estimate.source.dtype, run.memory_limit
    sample = _survey_columns(estimate, solver, run)
    matrix: SymmetricMatrix
    if settings.backend is not None:
        matrix = settings.backend.store(_economical(estimate, solver, run), run.n_threads)
    elif not SOLVERS[solver].is_exact:
        matrix = _store_for_blocks(estimate, solver, run)
    elif not SOLVERS[solver].reads_tiles:
        require_decomposition(solver, n, dtype, run)
        matrix = _dense(estimate, run.n_threads)
    elif (
        n > LARGEST_EIGENPROBLEM
        or SOLVERS["newton"].memory(n, dtype, run) > limit
        or (settings.method == solver and estimate.array is None and n > 2 * TILE)
        or (sample is not None and estimate.origin and estimate.origin.is_unit_scale)
    ):
        matrix = tiled(_economical(estimate, solver, run), run.n_threads, limit)
    elif (
        n >= landmarks.SMALLEST
        and _is_coarse(estimate, solver, run)
        and can_gather(estimate.source)
    ):
        matrix = tiled(_economical(estimate, solver, run), run.n_threads, limit)
        matrix.is_provisional = settings.method == "auto"
    else:
        return _dense(estimate, run.n_threads)
    matrix.survey_columns = sample
    return matrix


def settled(
    matrix: SymmetricMatrix, estimate: Estimate, problem: ScaledProblem, solver: str, run: SolverRun
) -> tuple[SymmetricMatrix, int | None]:
    """Exchange provisional tiles for the whole array, unless the factored method will do alone.

    Also return that method's first rank, where it has been estimated on the way.
    """
    if not matrix.is_provisional:
        return matrix, None
    if solver == "factored" and run.resumed_method in ("", solver) and not problem.floor.any():
        start = ComputedMatrix(problem.started(_economical(estimate, solver, run)), run.n_threads)
        if problem.normalise is not None:
            start = start.edited(problem.normalise)
        if first_rank := plain_first_rank(start, problem.box, run):
            return matrix, first_rank
    matrix.reserve(run.memory_limit)
    return _dense(estimate, run.n_threads), None


def tiled(source: TileSource, n_threads: int, limit: int) -> ComputedMatrix:
    """Keep as many tiles as fit. The process's present size counts against the limit too."""
    n, size, tile_size = source.n, source.dtype.itemsize, TILE
    while tile_size > SMALLEST_TILE and 40 * tile_size**2 * size > limit:
        tile_size //= 2
    held = max(min(resident_memory(), limit // 4), source.nbytes)
    budget = int(0.96 * limit) - held - 6 * tile_size**2 * size
    matrix = ComputedMatrix(source, n_threads, tile_size=tile_size, budget=max(budget, 0))
    matrix.reserve(min(limit // 2, 4000 * n * size))
    is_quick = getattr(unwrapped(source), "cycles_per_pair", math.inf) <= _QUICK_CYCLES
    matrix.is_frugal = is_quick and n * n * size / 2 > _FREELY_KEPT_BYTES
    return matrix


def _survey_columns(estimate: Estimate, solver: str, run: SolverRun) -> np.ndarray | None:
    """Choose columns to stand for an estimate from data, if landmarks may never read the rest."""
    n, origin = estimate.n, estimate.origin
    if origin is None or origin.is_valid_if_known or not SOLVERS[solver].reads_tiles:
        return None
    if n < landmarks.SMALLEST or run.tol < _LEAST_SAMPLED_TOL or not can_gather(estimate.source):
        return None
    return np.sort(run.generator(5).choice(n, min(_SURVEY_COLUMNS, n // 4), replace=False))


def _is_coarse(estimate: Estimate, solver: str, run: SolverRun) -> bool:
    """Whether float32 holds the estimate well enough."""
    is_unit_scale = estimate.origin is not None and estimate.origin.is_unit_scale
    return is_unit_scale and run.tol >= SINGLE_TOL and SOLVERS[solver].is_exact


def _economical(estimate: Estimate, solver: str, run: SolverRun) -> TileSource:
    is_halved = _is_coarse(estimate, solver, run) and estimate.source.dtype != np.float32
    return SingleSource(estimate.source) if is_halved else estimate.source


def _dense(estimate: Estimate, n_threads: int) -> DenseMatrix:
    array = estimate.to_dense(n_threads) if estimate.array is None else estimate.array
    return DenseMatrix(array, n_threads)


def _store_for_blocks(estimate: Estimate, solver: str, run: SolverRun) -> SymmetricMatrix:
    n, dtype, in_place = estimate.n, estimate.source.dtype, _in_place(estimate, run) is not None
    require_memory(
        SOLVERS[solver].memory(n, dtype, run) + (0 if in_place else n * n * dtype.itemsize),
        run.memory_limit,
        f"method={solver!r} on a {n:,} x {n:,} matrix",
        "use method='factored', or overwrite=True with a larger n_blocks and no checkpoint",
    )
    if in_place and estimate.array is None:
        # Its triangles differ, and are averaged in place only once every check has passed.
        return ComputedMatrix(estimate.source, run.n_threads, tile_size=SMALL_TILE)
    return _dense(estimate, run.n_threads)


def writeable(matrix: SymmetricMatrix, estimate: Estimate, run: SolverRun) -> DenseMatrix:
    """Return what `store` gave for a block method as an array that it may change."""
    if (target := _in_place(estimate, run)) is not None:
        return written_to(target, matrix)
    return DenseMatrix(np.require(matrix.to_dense(), requirements=["W"]), run.n_threads)


def _in_place(estimate: Estimate, run: SolverRun) -> np.ndarray | None:
    """The caller's array in C order, if a block method can work in it."""
    target = estimate.target
    if target is None or run.checkpoint is not None:  # resuming needs the input as it was
        return None
    return next((view for view in (target, target.T) if view.flags.c_contiguous), None)
