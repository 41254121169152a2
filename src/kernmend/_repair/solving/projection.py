"""Run the chosen solver, and go further where the whole change is no larger than its error.

`tol` is relative to the matrix. If the matrix needs hardly any change, an answer within `tol` can
be further from the truth than the input was.
"""

from dataclasses import replace

import numpy as np

from kernmend._core.linalg import matmul
from kernmend._core.matrices.base import bands
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.spectrum import LEADING_BLOCK, has_cholesky, is_psd
from kernmend._core.threads import blas_threads_for
from kernmend._ext.tile_passes import squared_distance
from kernmend._repair.solving.choice import choose
from kernmend._repair.solving.earlier import Earlier
from kernmend._repair.solving.run import Solution
from kernmend._repair.solving.solvers import SOLVERS
from kernmend._repair.solving.task import Task
from kernmend._repair.statement.problem import ScaledProblem

# An error below this share of the change is harmless. A further run aims this much lower.
_HARMLESS, _TIGHTER = 0.1, 1e-2
_MOST_RUNS = 3
# A dense solver in float64, beside the first answer and what is derived from it.
_MATRICES = 14


def project(able: list[str], task: Task) -> Solution:
    run, tol = task.run, task.run.tol
    solution = _run(able, task)
    finest = 8 * float(np.finfo(task.matrix.dtype).eps) + 1e-13
    has_room = _MATRICES * 8 * task.matrix.n**2 <= run.memory_limit
    for _ in range(_MOST_RUNS):
        if solution.gain >= 0 or solution.error > tol or not isinstance(task.matrix, DenseMatrix):
            break
        if solution.error * task.problem.squares**0.5 <= _HARMLESS * _change(solution, task):
            # The bound is too coarse to show it, but a projection loses nothing.
            solution.gain, solution.gain_certified = 0.0, False
            break
        if run.must_stop or run.tol <= finest or not has_room:
            break
        run.flush()
        run.tol, run.resumed = max(_TIGHTER * min(run.tol, solution.error), finest), {}
        dense = solution.matrix if isinstance(solution.matrix, np.ndarray) else None
        method = run.method
        finer = _run(able, replace(task, earlier=Earlier(solution.factor, dense)))
        if finer.error >= solution.error:
            run.method = method
            break
        solution = finer
    run.tol = tol
    return solution


def clipped_if_valid(
    matrix: DenseMatrix, problem: ScaledProblem, floor: float, weights: np.ndarray | None
) -> Solution | None:
    """Return the user's matrix clipped to the box, if that is PSD: then it is the projection."""
    n, box = matrix.n, problem.user_box
    with blas_threads_for(n, matrix.n_threads):
        for size in sorted({min(LEADING_BLOCK, n), n}):
            clipped = matrix.array[:size, :size].copy()
            (box if size == n else box.principal(np.arange(size))).project(clipped)
            if not is_psd(clipped, floor) or (floor and not has_cholesky(clipped)):
                return None
    gain = 0.0
    for rows in bands(n, 256):
        change = (clipped[rows].astype(float) - matrix.array[rows]) * problem.scale
        gain += float((change**2 * (1 if weights is None else weights[rows])).sum())
    return Solution(0.0, gain / problem.scale / problem.scale, gain_certified=True, matrix=clipped)


def _run(able: list[str], task: Task) -> Solution:
    solver, task = choose(able, task)
    task.run.begin(solver)
    return SOLVERS[solver].solve(task)


def _change(solution: Solution, task: Task) -> float:
    """The distance between the input and the answer."""
    start, factor = task.matrix.to_dense(), solution.factor
    total = 0.0
    for rows in bands(len(start), 256):
        answer = (
            np.asarray(solution.matrix)[rows] if factor is None else matmul(factor[rows], factor.T)
        )
        total += squared_distance(start[rows], answer.astype(start.dtype, copy=False))
    return total**0.5
