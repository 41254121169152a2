"""One calibration from start to end: store the matrix, check it, and solve."""

import hashlib
from dataclasses import replace

import numpy as np

from kernmend._core.linalg import LARGEST_EIGENPROBLEM
from kernmend._core.matrices.base import SMALL_TILE, TILE, SymmetricMatrix, bands
from kernmend._core.matrices.computed import ComputedMatrix, compute_tile
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.spectrum import LEADING_BLOCK, has_cholesky, is_psd
from kernmend._core.matrices.survey import Survey
from kernmend._core.progress import Monitor, progress_bar
from kernmend._core.threads import blas_threads_for
from kernmend._repair.results.affinity import Affinity
from kernmend._repair.results.outcome import Outcome
from kernmend._repair.solving import storage
from kernmend._repair.solving.checkpoint import Checkpoint
from kernmend._repair.solving.projection import project
from kernmend._repair.solving.run import Solution, SolverRun
from kernmend._repair.solving.settings import SolverSettings
from kernmend._repair.solving.solvers import SOLVERS, able_solvers
from kernmend._repair.solving.task import Task
from kernmend._repair.statement.box import Box
from kernmend._repair.statement.constraints import Constraints
from kernmend._repair.statement.estimate import Estimate, array_digest
from kernmend._repair.statement.feasibility import check_feasible, find_anchor
from kernmend._repair.statement.mistakes import refuse_mistakes
from kernmend._repair.statement.problem import (
    ScaledProblem,
    sufficient_survey,
    warn_of_unknown,
    weights_of,
)
from kernmend._repair.statement.start import normalised_start, read_start
from kernmend._repair.statement.weights import as_product
from kernmend._tables.matrix_mistakes import has_mixed_units, refuse_mixed_units

_UNKNOWN_ARE: dict[str | float, str] = {
    "free": "left free",
    "maxdet": "filled for the largest determinant",
}


# From this size, leaving unknown entries free costs seconds more than starting them at the mean.
_LARGE = 500


def _few_gaps_in_large_invalid(matrix: SymmetricMatrix, found: Survey) -> bool:
    """Whether no completion can keep the known entries, and the unknown are too few to matter."""
    if matrix.n <= _LARGE or found.n_unknown_pairs > matrix.n / 8:
        return False
    whole = np.flatnonzero((found.unknown_per_row == 0) & ~np.isnan(found.diagonal))
    block = matrix.to_dense()[np.ix_(whole, whole)]
    # Entries that were rounded to a few digits can still be kept nearly as they are.
    np.fill_diagonal(block, block.diagonal() * 1.01)
    return bool(len(whole)) and not is_psd(block)


class Calibration:
    """`check_input` refuses a matrix that is almost surely meant for another function."""

    def __init__(
        self,
        estimate: Estimate,
        constraints: Constraints,
        settings: SolverSettings,
        *,
        check_input: bool = False,
    ) -> None:
        self.check_input = check_input
        self.estimate, self.constraints, self.n = estimate, constraints, estimate.n
        self.settings = settings.fitted_to(self.n)
        constraints.bind(estimate)
        self.earlier = None if settings.start is None else read_start(settings.start, estimate)

    def result(self) -> Affinity:
        estimate, constraints, settings = self.estimate, self.constraints, self.settings
        solver = self._able_solvers(has_unknown=False)[0]
        run = self._new_run()
        self._refuse_early(run)
        matrix = storage.store(estimate, settings, solver, run)
        fill_tol = run.tol if constraints.unknown == "mean" else np.inf
        with progress_bar("read", settings.progress and self.n > TILE) as progress:
            found = sufficient_survey(matrix, estimate, fill_tol, run.generator(6), progress)
        if self.check_input:
            refuse_mistakes(estimate, found, constraints.diagonal)
        box = constraints.box(estimate, found.diagonal, settings.threads)
        if is_automatic := constraints.unknown == "auto":
            self._choose_for_unknown(matrix, found, box, run)
        self.problem = ScaledProblem.of(found, box, constraints)
        self.problem.may_leave_free = is_automatic
        if estimate.origin:
            warn_of_unknown(estimate, found, self._how_unknown_are_filled())
        able = self._able_solvers(found.n_unknown > 0)
        settings.warn_of_unused(solver if is_automatic else able[0])
        matrix = storage.settled(matrix, estimate, self.problem, able[0], run)
        has_units = self.check_input and isinstance(constraints.diagonal, str)
        has_units = has_units and constraints.weights is None and has_mixed_units(found.diagonal)
        with run.monitor:
            if settings.uses_blocks:
                # They may work in place, so it is too late to refuse afterwards.
                whole = matrix.array if isinstance(matrix, DenseMatrix) else estimate.target
                if has_units and (whole is None or not is_psd(whole)):
                    refuse_mixed_units(found.diagonal)
                solution = self._solve_by_blocks(matrix, run)
            else:
                solution = self._solve_exactly(able, matrix, found, run)
                run.flush()
                # A completion moves no known entry, and is free of units.
                if has_units and run.method != "maxdet" and (run.n_iter or solution.gain):
                    refuse_mixed_units(found.diagonal)
        outcome = Outcome(estimate, constraints, self.problem, run, settings.backend)
        return outcome.affinity(solution, found, is_dense=isinstance(matrix, DenseMatrix))

    def _choose_for_unknown(
        self, matrix: SymmetricMatrix, found: Survey, box: Box, run: SolverRun
    ) -> None:
        """Keep the known entries, wherever a solver that can do so is able to run."""
        constraints, settings, n = self.constraints, self.settings, self.n
        constraints.unknown = "mean"
        if not found.n_unknown_pairs and box.pinned[np.isnan(found.diagonal)].all():
            return
        if constraints.widths:
            constraints.unknown = "free"
            return
        resumed = run.checkpoint.method if run.checkpoint is not None else ""
        needed = SOLVERS["maxdet"].memory(n, np.dtype(float), run)
        if settings.uses_blocks or settings.backend is not None:
            obstacle = "a block method" if settings.uses_blocks else "a client"
        elif needed > run.memory_limit or n > LARGEST_EIGENPROBLEM:
            obstacle = "a matrix too large to decompose in memory"
        elif resumed not in ("", "admm"):
            obstacle = "this checkpoint"
        elif _few_gaps_in_large_invalid(matrix, found):
            return
        else:
            constraints.unknown = "maxdet" if run.checkpoint is None else "free"
            self.settings = replace(settings, method="auto")
            return
        outcome = f"with {obstacle} they start at the mean, which can move the known entries"
        warn_of_unknown(self.estimate, found, f"{outcome}. Pass unknown='mean' to accept that")

    def _refuse_early(self, run: SolverRun) -> None:
        """Where unknown entries would need a solver that cannot fit, one band of rows may tell."""
        if self.constraints.unknown not in _UNKNOWN_ARE or self.n <= 2 * TILE:
            return
        try:
            solver = self._able_solvers(has_unknown=True)[0]
            storage.require_decomposition(solver, self.n, self.estimate.source.dtype, run)
        except ValueError:
            source, rows = self.estimate.source, slice(0, SMALL_TILE)
            tiles = (compute_tile(source, rows, c, run.n_threads) for c in bands(self.n, TILE))
            if self.settings.backend is None and any(np.isnan(tile).any() for tile in tiles):
                raise

    def _how_unknown_are_filled(self) -> str:
        fill, how = self.problem.fill, _UNKNOWN_ARE.get(self.constraints.unknown)
        return f"{how or f'started at {fill.value:.4g}'} (see the option `unknown`)" if fill else ""

    def _able_solvers(self, has_unknown: bool) -> list[str]:
        client = [] if self.settings.backend is None else ["client"]
        able = able_solvers(self.settings.method, [*self.constraints.needs(has_unknown), *client])
        if (need := SOLVERS[able[0]].serves) and self.settings.checkpoint is not None:
            raise ValueError(f"checkpoint cannot be combined with {need}")
        return able

    def _new_run(self) -> SolverRun:
        settings, origin = self.settings, self.estimate.origin
        tol = settings.tolerance(self.n, self.estimate.source.dtype, origin.tol if origin else None)
        run = SolverRun(
            tol,
            settings.max_iter,
            Monitor("calibrate", tol=tol, callback=settings.callback, progress=settings.progress),
            settings.seed,
            settings.threads,
            storage.memory_limit_of(settings, self.n),
            settings.options,
            settings.block_count(self.n),
            {name: solver.max_iter for name, solver in SOLVERS.items()},
            max(self.constraints.widths.values(), default=0),
        )
        if settings.checkpoint is not None:
            run.resume(Checkpoint(settings.checkpoint, self._fingerprint(tol)))
        if settings.method != "auto":
            run.method = settings.method
        return run

    def _fingerprint(self, tol: float) -> str:
        """Identify all that decides the answer. Threads, memory and `max_iter` do not."""
        settings = self.settings
        options = {
            name: array_digest(*value) if name == "index_sets" else value
            for name, value in sorted(settings.options.items())
        }
        job = settings.method, options, settings.n_blocks, tol, settings.seed
        text = repr((self.estimate.digest(), self.constraints.digest(), job))
        return hashlib.sha256(text.encode()).hexdigest()

    def _solve_by_blocks(self, matrix: SymmetricMatrix, run: SolverRun) -> Solution:
        estimate, problem, backend = self.estimate, self.problem, self.settings.backend
        check_feasible(problem.box, problem.diagonal, estimate.name_pair, problem.scale)
        run.begin(run.method)
        if backend is None:
            matrix = storage.writeable(matrix, estimate, run)
        matrix = problem.normalised(problem.filled(matrix))
        try:
            solution = SOLVERS[run.method].solve(Task(matrix, problem, run, backend=backend))
        except BaseException:
            if isinstance(matrix, DenseMatrix):
                matrix.array /= problem.scale  # it may be the user's own array
            raise
        return problem.restored(solution)

    def _solve_exactly(
        self, able: list[str], matrix: SymmetricMatrix, found: Survey, run: SolverRun
    ) -> Solution:
        estimate, problem, backend = self.estimate, self.problem, self.settings.backend
        if estimate.origin and estimate.origin.is_valid_if_known and not found.n_unknown:
            if not isinstance(matrix, DenseMatrix):
                matrix = ComputedMatrix(estimate.source, run.n_threads, tile_size=SMALL_TILE)
            return Solution(0.0, 0.0, True, True, matrix)
        resumed = run.checkpoint.method if run.checkpoint is not None else ""
        if run.checkpoint is not None and backend is not None and resumed not in ("", *able):
            raise run.checkpoint.refusal(f"holds a {resumed} run, which takes no client")
        if not SOLVERS[first := resumed if resumed in able else able[0]].reads_tiles:
            storage.require_decomposition(first, self.n, matrix.dtype, run)
        weights = weights_of(estimate, self.constraints, found, run.n_threads)
        anchor = find_anchor(problem.box, problem.diagonal, estimate.name_pair, problem.scale)
        unknown = np.isnan(matrix.to_dense()) if first == "maxdet" else None
        matrix = problem.filled(matrix)
        if (
            SOLVERS[first].serves is None
            and isinstance(matrix, DenseMatrix)
            and (clipped := self._if_box_is_enough(matrix, weights))
        ):
            return clipped
        matrix = problem.normalised(matrix)
        task = Task(matrix, problem, run, anchor, weights, backend, unknown)
        if SOLVERS[first].serves:
            run.begin(first)
            return problem.restored(SOLVERS[first].solve(task))
        if weights is not None:
            rows = self.constraints.row_weights if able[0] != "admm" else None
            if rows is None and self.settings.method == "auto":
                rows, able = as_product(weights, problem.box.pinned, run.tol), ["newton", "admm"]
            task = replace(task, row_weights=rows)
        if self.earlier is not None:
            task = replace(task, earlier=normalised_start(self.earlier, problem, run.memory_limit))
        return problem.restored(project(able, task))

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
