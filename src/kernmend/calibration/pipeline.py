"""One calibration from start to end: store, check, solve, and describe the result."""

import hashlib

import numpy as np

from kernmend._base.errors import ConvergenceWarning, warn
from kernmend._base.progress import Monitor
from kernmend._base.threads import blas_threads_for
from kernmend.calibration import storage
from kernmend.calibration.blocks.solver import solve_blocks
from kernmend.calibration.box import Box
from kernmend.calibration.checkpoint import Checkpoint
from kernmend.calibration.choice import choose
from kernmend.calibration.constraints import Constraints
from kernmend.calibration.dense.admm import solve_weighted
from kernmend.calibration.estimate import Estimate, array_digest, distributed
from kernmend.calibration.exact import ExactSolver
from kernmend.calibration.feasibility import check_feasible, find_anchor
from kernmend.calibration.problem import Problem, checked_survey, warn_of_unknown, weights_of
from kernmend.calibration.result import Affinity
from kernmend.calibration.run import Run, Solution
from kernmend.calibration.settings import Settings
from kernmend.matrices.base import SMALL_TILE, SymmetricMatrix, bands
from kernmend.matrices.computed import ComputedMatrix
from kernmend.matrices.dense import DenseMatrix
from kernmend.matrices.sources import FactorSource
from kernmend.matrices.spectrum import LEADING_BLOCK, has_cholesky, is_psd
from kernmend.matrices.survey import Survey


class Calibration:
    def __init__(self, estimate: Estimate, constraints: Constraints, settings: Settings) -> None:
        self.estimate, self.constraints, self.settings = estimate, constraints, settings
        self.n = estimate.source.n
        settings.fit_to(self.n, estimate.source.dtype, estimate.default_tol)
        constraints.bind(estimate)
        self._check_combination(weighted=constraints.weights is not None)
        self.limit = storage.memory_limit_of(settings, self.n)

    def result(self) -> Affinity:
        estimate, constraints, settings = self.estimate, self.constraints, self.settings
        monitor = Monitor(
            "calibrate",
            tol=settings.tolerance,
            callback=settings.callback,
            progress=settings.progress,
        )
        run = self._new_run(monitor)
        matrix = storage.store(estimate, settings, self.limit, constraints.weights is not None)
        found = checked_survey(matrix, estimate)
        box = constraints.box(estimate, found.diagonal, settings.threads)
        self.problem = Problem.of(found, box, constraints)
        start = 0.0 if self.problem.fill is None else self.problem.fill.value
        how = "left free" if constraints.unknown == "free" else f"started at {start:.4g}"
        warn_of_unknown(estimate, found, f"{how} (see the option `unknown`)")
        with monitor:
            if settings.uses_blocks:
                solution = self._solve_by_blocks(matrix, found, run)
            else:
                solution = self._solve_exactly(matrix, found, run)
                run.flush()
        return self._describe(solution, found, run, is_dense=isinstance(matrix, DenseMatrix))

    def _check_combination(self, *, weighted: bool) -> None:
        method = self.settings.method
        if weighted and (method not in ("auto", "dykstra") or self.settings.client is not None):
            raise ValueError(
                "weights and unknown='free' need method='dykstra' or 'auto', without a client; "
                f"got method={method!r}"
            )
        if self.constraints.min_eigenvalue and self.settings.uses_blocks:
            raise ValueError(
                f"min_eigenvalue needs an exact method: a result of method={method!r} need not "
                "be positive semi-definite"
            )

    def _new_run(self, monitor: Monitor) -> Run:
        settings = self.settings
        run = Run(
            settings.tolerance,
            settings.max_iter,
            monitor,
            settings.seed,
            settings.threads,
            self.limit,
            settings.options,
        )
        if settings.checkpoint is not None:
            run.resume(Checkpoint(settings.checkpoint, self._fingerprint()))
        if settings.method != "auto":
            run.method = settings.method
        return run

    def _fingerprint(self) -> str:
        """Identify all that decides the answer. Threads, memory and `max_iter` do not."""
        settings = self.settings
        options = {
            name: array_digest(*value) if name == "index_sets" else value
            for name, value in sorted(settings.options.items())
        }
        job = settings.method, options, settings.n_blocks, settings.tolerance, settings.seed
        text = repr((self.estimate.digest(), self.constraints.digest(), job))
        return hashlib.sha256(text.encode()).hexdigest()

    def _solve_by_blocks(self, matrix: SymmetricMatrix, found: Survey, run: Run) -> Solution:
        estimate, problem, settings = self.estimate, self.problem, self.settings
        self._check_combination(weighted=self.constraints.unknown == "free" and found.n_unknown > 0)
        check_feasible(problem.box, problem.diagonal, estimate.name_pair, problem.scale)
        run.begin(settings.method)
        if settings.client is not None:
            matrix = problem.normalised(problem.filled(matrix))
            norm, count = problem.squares**0.5, settings.block_count
            return problem.restored(
                distributed().solve_parallel(matrix, norm, problem.box, run, count)
            )
        assert isinstance(matrix, DenseMatrix)
        if estimate.target is not None and estimate.array is not None and run.checkpoint is None:
            target = estimate.target
            matrix = DenseMatrix(target if target.flags.c_contiguous else target.T, run.n_threads)
        array = DenseMatrix(matrix.writeable(), run.n_threads)
        problem.normalised(problem.filled(array))
        try:
            solution = solve_blocks(
                array.array,
                problem.squares**0.5,
                problem.box,
                run,
                run.method,
                settings.block_count,
            )
        except BaseException:
            array.array /= problem.scale  # it may be the user's own array
            raise
        return problem.restored(solution)

    def _solve_exactly(self, matrix: SymmetricMatrix, found: Survey, run: Run) -> Solution:
        estimate, problem, settings = self.estimate, self.problem, self.settings
        if estimate.is_valid_if_known and not found.n_unknown:
            if not isinstance(matrix, DenseMatrix):
                matrix = ComputedMatrix(estimate.source, run.n_threads, tile_size=SMALL_TILE)
            return Solution(0.0, 0.0, True, True, matrix)
        if weighted := self.constraints.unknown == "free" and found.n_unknown > 0:
            self._check_combination(weighted=True)
        weights = None
        if weighted or self.constraints.weights is not None:
            storage.require_decomposition(self.n, matrix.dtype, run.tol, self.limit, True)
            weights = weights_of(estimate, self.constraints, found, run.n_threads)
        anchor = find_anchor(problem.box, problem.diagonal, estimate.name_pair, problem.scale)
        matrix = problem.filled(matrix)
        if isinstance(matrix, DenseMatrix) and (clipped := self._if_box_is_enough(matrix, weights)):
            return clipped
        matrix = problem.normalised(matrix)
        if weights is not None:
            run.begin("dykstra")
            start, box = matrix.to_dense().astype(float, copy=False), problem.box.astype(float)
            return problem.restored(solve_weighted(start, weights, box, anchor, run))
        resumed_method = run.checkpoint.method if run.checkpoint is not None else ""
        if resumed_method in ("dykstra", "newton") and not isinstance(matrix, DenseMatrix):
            if settings.client is not None and run.checkpoint is not None:
                raise run.checkpoint.refusal(f"holds a {resumed_method} run, which takes no client")
            storage.require_decomposition(self.n, matrix.dtype, run.tol, self.limit, False)
        plan = choose(settings.method, resumed_method, matrix, problem.box, run)
        return problem.restored(ExactSolver(matrix, problem, anchor, run).solve(plan))

    def _if_box_is_enough(self, matrix: DenseMatrix, weights: np.ndarray | None) -> Solution | None:
        """Return the clipped matrix if that is PSD: then it is the projection."""
        box, floor = self.problem.user_box, self.constraints.min_eigenvalue
        with blas_threads_for(self.n, matrix.n_threads):
            for size in sorted({min(LEADING_BLOCK, self.n), self.n}):
                clipped = matrix.array[:size, :size].copy()
                (box if size == self.n else box.principal(np.arange(size))).project(clipped)
                if not is_psd(clipped, floor) or (floor and not has_cholesky(clipped)):
                    return None
        gain = 0.0
        for rows in bands(self.n, 256):
            change = (clipped[rows].astype(float) - matrix.array[rows]) * self.problem.scale
            gain += float((change**2 * (1 if weights is None else weights[rows])).sum())
        return Solution(0.0, gain / self.problem.scale / self.problem.scale, True, True, clipped)

    def _describe(self, solution: Solution, found: Survey, run: Run, *, is_dense: bool) -> Affinity:
        estimate, problem = self.estimate, self.problem
        store = _result_matrix(solution, problem.user_box, run.n_threads)
        converged = solution.error <= run.tol
        if self.constraints.min_eigenvalue and is_dense and not has_cholesky(store.to_dense()):
            converged, solution.is_psd = False, None
            solution.obstacle = "Cholesky fails on the result; raise min_eigenvalue or max_iter"
        if not converged and not run.monitor.stopped:
            remedy = solution.obstacle or f"raise max_iter (now {run.iteration_limit}) or tol"
            warn(
                f"{run.method} stopped after {run.n_iter} iterations at a relative error of about "
                f"{solution.error:.2g}, with tol={run.tol:g}: {remedy}",
                ConvergenceWarning,
            )
        if solution.gain < 0 and converged:
            # The bound is too coarse to show it, but a projection loses nothing.
            solution.gain, solution.gain_certified = 0.0, False
        if estimate.target is not None:
            store = _written_to(estimate.target, store)
        if self.settings.client is not None:
            store = distributed().adopt(store, estimate)
        if estimate.write_back is not None:
            estimate.write_back(store)
        is_free = self.constraints.unknown == "free"
        start = estimate.source if is_free else problem.started(estimate.source)
        return Affinity(
            store,
            method=run.method,
            labels=estimate.labels,
            container=estimate.container,
            factor=solution.factor,
            extra_diagonal=solution.extra_diagonal,
            gamma=estimate.gamma,
            n_undefined=found.n_unknown_pairs,
            converged=converged,
            history=run.monitor.history,
            gain=solution.gain,
            gain_certified=solution.gain_certified,
            is_psd=solution.is_psd,
            start=None if estimate.overwrite else start,
            unit=1 / problem.scale,
            measure_now=not estimate.from_data,
        )


def _result_matrix(solution: Solution, box: Box, n_threads: int) -> SymmetricMatrix:
    if isinstance(solution.matrix, np.ndarray):
        return DenseMatrix(solution.matrix, n_threads)
    if solution.matrix is not None:
        return solution.matrix
    assert solution.factor is not None
    squares = np.einsum("ij,ij->i", solution.factor, solution.factor, dtype=float)
    diagonal = np.clip(squares + solution.extra_diagonal, *box.diagonal.T)
    source = FactorSource(solution.factor, diagonal, box.lower, box.upper)
    return ComputedMatrix(source, n_threads, tile_size=SMALL_TILE)


def _written_to(target: np.ndarray, result: SymmetricMatrix) -> DenseMatrix:
    if not (isinstance(result, DenseMatrix) and np.may_share_memory(result.array, target)):
        for rows, columns, tile in result.tiles():
            target[rows, columns], target[columns, rows] = tile, tile.T
    return DenseMatrix(target, result.n_threads)
