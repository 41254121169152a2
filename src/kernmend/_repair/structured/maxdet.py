"""Fill unknown entries so that the determinant is largest, after repairing the known if need be."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.spectrum import has_cholesky
from kernmend._core.threads import blas_threads_for
from kernmend._repair.dense.admm import admm_memory, solve_admm
from kernmend._repair.solving.run import Solution, SolverRun
from kernmend._repair.solving.task import Task
from kernmend._repair.statement.box import Box
from kernmend._repair.structured.barrier import MATRICES_NEEDED, maximise_determinant
from kernmend._repair.structured.chordal import chordal_stages, complete_in_stages

_MOST_RAISES = 12
# The nearest repair has only singular completions, so it is made to this floor, times the diagonal.
_ROOM = 1e-6
# Where only nearly singular completions exist, the best is slow to find, and little better than
# any. Budgets count products of the Hessian; a small matrix gets _FREE_WORK / n^3 of them.
_FIRST_PRODUCTS, _MOST_PRODUCTS, _FREE_WORK = 60, 300, 2e9
_UNMOVED = 1e-4

# A matrix and its estimated error, or None if no valid one was found.
Completion = tuple[np.ndarray, float] | None


def maxdet_memory(n: int, dtype: np.dtype, run: SolverRun) -> int:
    return max(8 * MATRICES_NEEDED * n * n, admm_memory(n, dtype, run))


def solve_maxdet(task: Task) -> Solution:
    assert task.unknown is not None
    box, run, known = task.problem.box.astype(float), task.run, ~task.unknown
    rounding = 2 * float(np.finfo(task.matrix.dtype).eps) + 16 * np.finfo(float).eps
    matrix = task.matrix.to_dense().astype(float)
    np.fill_diagonal(known, True)
    with blas_threads_for(len(matrix), run.n_threads):
        # If the clipped entries have a completion, clipping is their least repair.
        box.project(inside := matrix.copy())
        complete = partial(_complete_diagonal, task, inside, known, rounding)
        if task.may_leave_free:
            return _within_budget(task, complete, inside, known)
        if (found := complete(np.inf)) is not None:
            return _completed(*found)
        del inside, complete
        was_cut_short, repaired = run.must_stop, _repair(task, known, _ROOM)
        assert isinstance(repaired.matrix, np.ndarray)
        if was_cut_short:
            return replace(repaired, error=1.0, gain=np.nan)
        if not run.must_stop:
            found = _complete_within(repaired.matrix, known, box, rounding, run, np.inf)
    if found is None:
        obstacle = (
            "" if run.must_stop else "the determinant could not be raised; set min_eigenvalue"
        )
        return replace(repaired, error=1.0, gain=np.nan, obstacle=obstacle)
    return _completed(found[0], max(found[1], repaired.error))


def _completed(matrix: np.ndarray, error: float) -> Solution:
    return Solution(error, matrix=matrix)


def _within_budget(
    task: Task, complete: Callable[[float], Completion], given: np.ndarray, known: np.ndarray
) -> Solution:
    """Search briefly, and longer only once the repair has shown that a completion exists."""
    run, budget = task.run, max(_FIRST_PRODUCTS, _FREE_WORK / len(given) ** 3)
    if (found := complete(budget)) is not None:
        return _completed(*found)
    was_cut_short = run.must_stop
    run.begin("admm")
    repaired = _repair(task, known, 0.0)
    assert isinstance(repaired.matrix, np.ndarray)
    if was_cut_short:
        return replace(repaired, error=1.0, gain=np.nan)
    moved = np.abs(repaired.matrix - given).max(where=known, initial=0)
    if budget < _MOST_PRODUCTS and moved < _UNMOVED * given.diagonal().max() and not run.must_stop:
        run.begin("maxdet")
        if (found := complete(_MOST_PRODUCTS)) is not None:
            return _completed(*found)
        run.begin("admm")
    return repaired


def _complete_diagonal(
    task: Task, matrix: np.ndarray, known: np.ndarray, rounding: float, budget: float
) -> Completion:
    """Unknown diagonal entries have no best value, so they are raised only as far as is needed."""
    assert task.unknown is not None
    free = np.flatnonzero(task.unknown.diagonal())
    matrix = matrix.copy() if len(free) else matrix
    for _ in range(_MOST_RAISES):
        found = _complete_above_floor(task, matrix, known, rounding, budget)
        raised = np.minimum(4 * matrix[free, free], task.problem.box.diagonal[free, 1])
        if found or task.run.must_stop or (raised == matrix[free, free]).all():
            break
        matrix[free, free] = raised
    return found


def _complete_above_floor(
    task: Task, matrix: np.ndarray, known: np.ndarray, rounding: float, budget: float
) -> Completion:
    """The task has the floor taken off its diagonal. That changes the answer, so try without."""
    box, run = task.problem.box.astype(float), task.run
    if (floor := task.problem.floor * task.problem.scale).any():
        raised = matrix * known + np.diag(floor)
        unfloored = box.rescaled(1, -floor)
        if not (found := _complete_within(raised, known, unfloored, rounding, run, budget)):
            return None
        np.fill_diagonal(found[0], matrix.diagonal())
        if has_cholesky(found[0]):
            return found
    return _complete_within(matrix * known, known, box, rounding, run, budget)


def _repair(task: Task, known: np.ndarray, share: float) -> Solution:
    """The nearest valid matrix in the known entries, with a share of the diagonal to spare."""
    matrix, box = task.matrix.to_dense().astype(float), task.problem.box
    room = share * np.clip(np.abs(matrix.diagonal()), *box.diagonal.T)
    np.fill_diagonal(matrix, matrix.diagonal() - room)
    solution = solve_admm(
        replace(
            task,
            matrix=DenseMatrix(matrix, task.run.n_threads),
            problem=replace(task.problem, box=box.rescaled(1, room)),
            anchor=task.anchor and replace(task.anchor, diagonal=task.anchor.diagonal - room),
            weights=known * (1.0 if task.weights is None else task.weights),
        )
    )
    assert isinstance(solution.matrix, np.ndarray)
    np.fill_diagonal(solution.matrix, np.clip(solution.matrix.diagonal() + room, *box.diagonal.T))
    return solution


def _complete_within(
    start: np.ndarray, known: np.ndarray, box: Box, rounding: float, run: SolverRun, budget: float
) -> Completion:
    """Try without the bounds first: they seldom bind, and rule out the closed form."""
    lower, upper = box.matrices
    widest = np.outer(*[np.sqrt(start.diagonal())] * 2)
    decided = ~known & (np.maximum(lower, -widest) >= np.minimum(upper, widest))
    start, known = np.where(decided, np.clip(0, lower, upper), start), known | decided
    slack = rounding * widest
    del widest, decided
    found = _complete(start, known, None, rounding, run, budget)
    if found and (~known & ((found[0] < lower - slack) | (found[0] > upper + slack))).any():
        found = None if run.must_stop else _complete(found[0], known, box, rounding, run, budget)
    if found:
        box.project(found[0])
    return found


def _complete(
    start: np.ndarray,
    known: np.ndarray,
    box: Box | None,
    rounding: float,
    run: SolverRun,
    budget: float,
) -> Completion:
    """Work on the correlation scale, with `rounding` added so that singular blocks pass too."""
    roots = np.sqrt(start.diagonal())
    if (start * known)[roots == 0].any():
        return None
    scale = np.outer(*[np.where(roots > 0, roots, 1)] * 2)
    unit = start / scale
    np.fill_diagonal(unit, 1)
    np.fill_diagonal(unit, 1 + rounding * np.linalg.norm(unit * known))
    if box is None and (stages := chordal_stages(known)) is not None:
        completed = complete_in_stages(unit, stages)
        found = None if completed is None else (completed, 0.0)
    else:
        pairs = np.triu(~known)
        bounds = None if box is None else tuple(b[pairs] / scale[pairs] for b in box.matrices)
        found = maximise_determinant(unit, known, bounds, run, budget)
    return found and (np.where(known, start, found[0] * np.outer(roots, roots)), found[1])
