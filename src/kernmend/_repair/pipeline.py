"""One calibration from start to end: store the matrix, check it, and solve."""

from dataclasses import replace

import numpy as np

from kernmend._core.matrices.base import SMALL_TILE, TILE, SymmetricMatrix, bands
from kernmend._core.matrices.computed import ComputedMatrix, compute_tile
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.spectrum import is_psd
from kernmend._core.matrices.survey import Survey
from kernmend._core.progress import progress_bar
from kernmend._repair.results.affinity import Affinity
from kernmend._repair.results.outcome import as_affinity
from kernmend._repair.solving import storage
from kernmend._repair.solving.projection import clipped_if_valid, project
from kernmend._repair.solving.run import Solution
from kernmend._repair.solving.settings import SolverSettings
from kernmend._repair.solving.solvers import SOLVERS, able_solvers
from kernmend._repair.solving.task import Task
from kernmend._repair.solving.unknown import automatic_unknown
from kernmend._repair.statement.constraints import Constraints
from kernmend._repair.statement.estimate import Estimate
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
        self.estimate, self.constraints, self.n = estimate, constraints, estimate.n
        self.check_input, self.is_automatic = check_input, constraints.unknown == "auto"
        self.settings = settings = settings.fitted_to(self.n)
        constraints.bind(estimate)
        self.earlier = None if settings.start is None else read_start(settings.start, estimate)
        # Unknown entries can change both, once the matrix has been read.
        self.method = settings.method
        self.able = self._able_solvers(has_unknown=False)
        self.run = settings.new_run(
            estimate, constraints, storage.memory_limit_of(settings, self.n)
        )

    def result(self) -> Affinity:
        estimate, settings, run = self.estimate, self.settings, self.run
        self._refuse_early()
        matrix = storage.store(estimate, settings, self.able[0], run)
        found = self._survey(matrix)
        problem = self._state_problem(matrix, found)
        matrix, first_rank = storage.settled(matrix, estimate, problem, self.able[0], run)
        with run.monitor:
            if settings.uses_blocks:
                solution = self._solve_by_blocks(matrix, problem, found)
            else:
                solution = self._solve_exactly(matrix, problem, found, first_rank)
                run.flush()
                # A completion moves no known entry, and is free of units.
                has_moved = run.method != "maxdet" and (run.n_iter or solution.gain)
                if has_moved and self._has_mixed_units(found):
                    refuse_mixed_units(found.diagonal)
        return as_affinity(
            solution,
            estimate,
            self.constraints,
            problem,
            found,
            run,
            settings.backend,
            is_dense=isinstance(matrix, DenseMatrix),
        )

    def _able_solvers(self, has_unknown: bool) -> list[str]:
        client = [] if self.settings.backend is None else ["client"]
        able = able_solvers(self.method, [*self.constraints.needs(has_unknown), *client])
        if (need := SOLVERS[able[0]].serves) and self.settings.checkpoint is not None:
            raise ValueError(f"checkpoint cannot be combined with {need}")
        return able

    def _refuse_early(self) -> None:
        """Where unknown entries would need a solver that cannot fit, one band of rows may tell."""
        if self.constraints.unknown not in _UNKNOWN_ARE or self.n <= 2 * TILE:
            return
        source, run = self.estimate.source, self.run
        try:
            solver = self._able_solvers(has_unknown=True)[0]
            storage.require_decomposition(solver, self.n, source.dtype, run)
        except ValueError:
            rows = slice(0, SMALL_TILE)
            tiles = (compute_tile(source, rows, c, run.n_threads) for c in bands(self.n, TILE))
            if self.settings.backend is None and any(np.isnan(tile).any() for tile in tiles):
                raise

    def _survey(self, matrix: SymmetricMatrix) -> Survey:
        estimate, run = self.estimate, self.run
        fill_tol = run.tol if self.constraints.unknown == "mean" else np.inf
        with progress_bar("read", self.settings.progress and self.n > TILE) as progress:
            found = sufficient_survey(matrix, estimate, fill_tol, run.generator(6), progress)
        if self.check_input:
            refuse_mistakes(estimate, found, self.constraints.diagonal)
        return found

    def _state_problem(self, matrix: SymmetricMatrix, found: Survey) -> ScaledProblem:
        """Settle how unknown entries are filled, and so which solvers are able."""
        estimate, constraints, settings = self.estimate, self.constraints, self.settings
        box = constraints.box(estimate, found.diagonal, settings.threads)
        if self.is_automatic:
            constraints.unknown = automatic_unknown(
                estimate, matrix, found, box, settings, self.run
            )
            if constraints.unknown != "mean":
                self.method = "auto"
        problem = ScaledProblem.of(found, box, constraints)
        if estimate.origin:
            start = f"started at {problem.fill.value:.4g}" if problem.fill else ""
            how = _UNKNOWN_ARE.get(constraints.unknown, start)
            warn_of_unknown(estimate, found, f"{how} (see the option `unknown`)")
        planned, self.able = self.able, self._able_solvers(has_unknown=found.n_unknown > 0)
        settings.warn_of_unused((planned if self.is_automatic else self.able)[0])
        return problem

    def _has_mixed_units(self, found: Survey) -> bool:
        """Whether a change by plain squared error would be refused."""
        is_plain = isinstance(self.constraints.diagonal, str) and self.constraints.weights is None
        return self.check_input and is_plain and has_mixed_units(found.diagonal)

    def _solve_by_blocks(
        self, matrix: SymmetricMatrix, problem: ScaledProblem, found: Survey
    ) -> Solution:
        estimate, run, backend = self.estimate, self.run, self.settings.backend
        # They may work in place, so it is too late to refuse afterwards.
        whole = matrix.array if isinstance(matrix, DenseMatrix) else estimate.target
        if self._has_mixed_units(found) and (whole is None or not is_psd(whole)):
            refuse_mixed_units(found.diagonal)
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
        self, matrix: SymmetricMatrix, problem: ScaledProblem, found: Survey, first_rank: int | None
    ) -> Solution:
        estimate, constraints, run, able = self.estimate, self.constraints, self.run, self.able
        if estimate.origin and estimate.origin.is_valid_if_known and not found.n_unknown:
            if not isinstance(matrix, DenseMatrix):
                matrix = ComputedMatrix(estimate.source, run.n_threads, tile_size=SMALL_TILE)
            return Solution(0.0, 0.0, gain_certified=True, matrix=matrix)
        first = self._first_solver(matrix.dtype)
        weights = weights_of(estimate, constraints, found, run.n_threads)
        anchor = find_anchor(problem.box, problem.diagonal, estimate.name_pair, problem.scale)
        unknown = np.isnan(matrix.to_dense()) if first == "maxdet" else None
        matrix = problem.filled(matrix)
        if (
            SOLVERS[first].serves is None
            and isinstance(matrix, DenseMatrix)
            and (clipped := clipped_if_valid(matrix, problem, constraints.min_eigenvalue, weights))
        ):
            return clipped
        matrix = problem.normalised(matrix)
        task = Task(matrix, problem, run, anchor, weights, first_rank=first_rank)
        if SOLVERS[first].serves:
            run.begin(first)
            task = replace(task, unknown=unknown, may_leave_free=self.is_automatic)
            return problem.restored(SOLVERS[first].solve(task))
        if weights is not None:
            rows = constraints.row_weights if able[0] != "admm" else None
            if rows is None and self.method == "auto":
                rows, able = as_product(weights, problem.box.pinned, run.tol), ["newton", "admm"]
            task = replace(task, row_weights=rows)
        if self.earlier is not None:
            task = replace(task, earlier=normalised_start(self.earlier, problem, run.memory_limit))
        return problem.restored(project(able, task))

    def _first_solver(self, dtype: np.dtype) -> str:
        """Return the checkpoint's solver or the first able one. Raise if it cannot run."""
        run, resumed = self.run, self.run.resumed_method
        if run.checkpoint and self.settings.backend is not None and resumed not in ("", *self.able):
            raise run.checkpoint.refusal(f"holds a {resumed} run, which takes no client")
        first = resumed if resumed in self.able else self.able[0]
        if not SOLVERS[first].reads_tiles:
            storage.require_decomposition(first, self.n, dtype, run)
        return first
