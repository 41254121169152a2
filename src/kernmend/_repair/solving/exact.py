"""Run an exact method in the cheapest precision that meets the tolerance."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.progress import Monitor
from kernmend._repair.dense.admm import solve_admm, suits_admm
from kernmend._repair.dense.solver import DUAL_MATRICES, solve_dual
from kernmend._repair.factored.search import working_memory
from kernmend._repair.factored.solver import FactoredSolver
from kernmend._repair.solving.checkpoint import State
from kernmend._repair.solving.congruence import solve_congruent
from kernmend._repair.solving.costs import Costs, Patience
from kernmend._repair.solving.run import (
    DOUBLE_ROWS,
    SINGLE_TOL,
    STEPS_TO_LEARN_RATE,
    Solution,
    SolverRun,
    decomposition_dtype,
)
from kernmend._repair.solving.task import Task

_WARM_START_STEPS = 70
# Near the best that float32 can do.
_WARM_START_TOL = 4e-6


def dual_memory(n: int, dtype: np.dtype, run: SolverRun) -> int:
    return DUAL_MATRICES * decomposition_dtype(n, dtype, run.tol).itemsize * n * n


def factor_memory(n: int, dtype: np.dtype, run: SolverRun) -> int:
    return working_memory(n, min(n, 16), dtype)


def warm_start_tol(task: Task) -> float:
    """The error to which a factored run in float32 goes before Newton's method."""
    return max(task.run.tol, 1e-4 if task.problem.box.can_bind else _WARM_START_TOL)


def solve_by_decomposition(
    task: Task, guess: State | None = None, is_near: bool = False
) -> Solution:
    """Run Newton's or Dykstra's method."""
    matrix, run, earlier = task.matrix, task.run, task.earlier
    if task.row_weights is not None:
        return solve_congruent(
            matrix.to_dense(), task.row_weights, task.problem.box, task.anchor, run, earlier
        )
    if task.first_rank and guess is None:
        costs = Costs(matrix.n, task.first_rank, task.binding)
        steps = min(costs.newton(is_warm=True) / costs.step(SINGLE_TOL), _WARM_START_STEPS)
        quiet = replace(run, tol=warm_start_tol(task), monitor=Monitor("start"), checkpoint=None)
        solver = _factored(task, np.float32, replace(quiet, max_iter=math.ceil(steps)))
        is_near = solver.iterate(task.first_rank) < SINGLE_TOL
        guess = solver.dual()
        del solver
    dtype = decomposition_dtype(matrix.n, matrix.dtype, run.tol)
    start, box = matrix.to_dense().astype(dtype, copy=False), task.problem.box.astype(dtype)
    return solve_dual(
        start,
        box,
        task.anchor,
        run,
        guess=guess,
        earlier=earlier,
        few_negative=task.few_negative,
        is_near=is_near and run.tol < SINGLE_TOL,
    )


def solve_by_factor(task: Task) -> Solution:
    matrix, run = task.matrix, task.run
    rank, state, dtype = task.first_rank or matrix.n, run.resumed, matrix.dtype
    if task.earlier is not None and not state:
        state, run.trusted_from = task.earlier.factored_state(), run.n_iter + STEPS_TO_LEARN_RATE
    if task.may_switch:
        width = state["factor"].shape[1] if state else rank
        run.is_too_slow = Patience(Costs(matrix.n, width, task.binding), run.tol, run.n_iter)
    if isinstance(matrix, DenseMatrix):
        dtype = decomposition_dtype(matrix.n, np.dtype(np.float32), run.tol)
        if dtype == np.float64 and matrix.n > DOUBLE_ROWS and not run.resumed:
            coarse = _factored(task, np.float32, replace(run, tol=max(run.tol, _WARM_START_TOL)))
            coarse.iterate(rank, state, _WARM_START_STEPS)
            if run.is_too_slow and not run.must_stop and run.is_too_slow(run.monitor.history):
                guess = coarse.dual()
                del coarse
                return _hand_over(task, guess)
            state = coarse.state()
            del coarse
    solver = _factored(task, dtype, run)
    error = solver.iterate(rank, state)
    if error <= run.tol or run.must_stop or not task.may_switch:
        run.is_too_slow = None
        return solver.finish(error)
    guess = solver.dual()
    del solver
    return _hand_over(task, guess)


def _hand_over(task: Task, guess: State) -> Solution:
    run, n = task.run, task.matrix.n
    run.resumed, run.is_too_slow = {}, None
    if suits_admm(2 * (len(guess["rows"]) - n) / n**2, n, run):
        run.begin("admm")
        return solve_admm(replace(task, earlier=None))
    is_near = run.monitor.history[-1].residual < SINGLE_TOL
    run.begin("newton")
    return solve_by_decomposition(task, guess, is_near)


def _factored(task: Task, dtype: DTypeLike, run: SolverRun) -> FactoredSolver:
    matrix = task.matrix
    if dtype != matrix.dtype:
        matrix = DenseMatrix(matrix.to_dense().astype(dtype), run.n_threads)
    return FactoredSolver(matrix, task.problem.squares, task.problem.box, task.anchor, run)
