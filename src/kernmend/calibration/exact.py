"""Run an exact method in the cheapest precision that meets the tolerance."""

from dataclasses import replace

import numpy as np

from kernmend._base.progress import Monitor
from kernmend._base.threads import outer_team
from kernmend.calibration.checkpoint import State
from kernmend.calibration.choice import Plan
from kernmend.calibration.dense.solver import solve_dual
from kernmend.calibration.factored.solver import FactoredSolver
from kernmend.calibration.problem import Problem
from kernmend.calibration.repair import Anchor
from kernmend.calibration.run import SMALL, Run, Solution
from kernmend.calibration.storage import SINGLE_TOL, decomposition_dtype
from kernmend.matrices.base import SymmetricMatrix
from kernmend.matrices.dense import DenseMatrix

_WARM_START_STEPS = 80


def solve_exactly(
    plan: Plan, matrix: SymmetricMatrix, problem: Problem, anchor: Anchor | None, run: Run
) -> Solution:
    def factored(dtype: type | np.dtype, run: Run) -> FactoredSolver:
        cast = matrix
        if dtype != matrix.dtype:
            cast = DenseMatrix(matrix.to_dense().astype(dtype), run.n_threads)
        return FactoredSolver(cast, problem.squares, problem.box, anchor, run)

    precise = decomposition_dtype(matrix.n, matrix.dtype, run.tol)
    if plan.method != "factored":
        guess = None
        if plan.rank and not run.resumed:
            tol = max(run.tol, 1e-4 if problem.box.can_bind else SINGLE_TOL)
            quiet = Run(tol, _WARM_START_STEPS, Monitor("start"), run.seed, run.n_threads)
            guess = _descend(factored(np.float32, quiet), plan.rank, None).dual()
        start, box = matrix.to_dense().astype(precise, copy=False), problem.box.astype(precise)
        return solve_dual(
            start, box, anchor, run, plan.method, guess=guess, few_negative=plan.few_negative
        )
    rank, state = plan.rank or matrix.n, run.resumed
    if not isinstance(matrix, DenseMatrix):
        return factored(matrix.dtype, run).solve(rank, state)
    if matrix.n > SMALL and run.tol >= SINGLE_TOL:
        return factored(np.float32, run).solve(rank, state)
    if matrix.n > SMALL and not state and run.max_iter > _WARM_START_STEPS:
        coarse = replace(run, tol=SINGLE_TOL, max_iter=run.max_iter // 2)
        state = _descend(factored(np.float32, coarse), rank, None).state()
    return factored(precise, run).solve(rank, state)


def _descend(solver: FactoredSolver, rank: int, state: State | None) -> FactoredSolver:
    with outer_team(solver.run.n_threads):
        solver.iterate(rank, state)
    return solver
