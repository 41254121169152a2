"""The factored method: passes on a surrogate where they pay, and otherwise exact steps."""

import math

import numpy as np

from kernmend._core.matrices.base import SymmetricMatrix
from kernmend._core.matrices.rounded import LEAST_LEADING, RoundedMatrix
from kernmend._core.matrices.survey import survey
from kernmend._core.threads import outer_team
from kernmend._repair.factored.bounds import BYTES_PER_BOUND
from kernmend._repair.factored.finish import finish, gain_at
from kernmend._repair.factored.passes import Passes
from kernmend._repair.factored.search import FactorSearch, working_memory
from kernmend._repair.factored.start import first_factor, leading_part
from kernmend._repair.solving.checkpoint import State
from kernmend._repair.solving.costs import Costs
from kernmend._repair.solving.repair import Anchor
from kernmend._repair.solving.run import Solution, SolverRun
from kernmend._repair.statement.box import Box

# Of the columns: the part that is kept out of the rounding, and out of the search for the rest.
_LEADING_SHARE = 0.2


class FactoredSolver:
    """Projects a matrix that it knows through products. `squares` is its squared norm, or NaN."""

    def __init__(
        self,
        matrix: SymmetricMatrix,
        squares: float,
        box: Box,
        anchor: Anchor | None,
        run: SolverRun,
    ) -> None:
        self.matrix, self.squares, self.box, self.run = matrix, squares, box, run
        self.search = FactorSearch(matrix, squares, box, anchor, run)
        self.passes: Passes | None = None

    def iterate(
        self, rank: int, state: State | None = None, most_steps: int | None = None
    ) -> float:
        """Descend from `state`, or from a start of this rank, and return the error reached."""
        run, search = self.run, self.search
        last_step = math.inf if most_steps is None else run.n_iter + most_steps
        with outer_team(run.n_threads):
            factor = search.restore(state) if state else None
            rank = rank if factor is None else factor.shape[1]
            costs = Costs(self.matrix.n, rank, may_round=self._may_round(rank))
            # A run that had come to exact steps goes on with them.
            is_open = not state or "passes" in state or not (run.resumed or "is_exact" in state)
            if is_open and costs.by_passes(run.tol) < costs.factored(run.tol):
                self.passes = Passes.if_worthwhile(self.matrix, search)
            if self.passes is not None:
                error = self.passes.iterate(factor if state and state.get("passes", 1) else None)
                if error is not None:
                    return error
                run.flush()
                factor, self.passes = self.passes.abandon(), None
            self._begin_exactly(rank, factor)
            del factor
            return math.inf if run.must_stop else search.descend(last_step)

    def finish(self, error: float) -> Solution:
        search, passes = self.search, self.passes
        with outer_team(self.run.n_threads):
            if passes is not None:
                gain = passes.gain(error)
                solution = finish(search, passes.abandon())[0]
                solution.gain = gain
            else:
                if search.lowest_slack == -np.inf:  # stopped early, so the last step is unchecked
                    error = max(search.inspect(), 2 * self.run.tol)
                solution, repair = finish(search, search.descent.point.factor)
                solution.gain = gain_at(search, repair)
        solution.error, solution.obstacle = error, search.obstacle
        return solution

    def state(self) -> State:
        return self.passes.state() if self.passes else {**self.search.state(), "is_exact": True}

    def dual(self) -> State:
        """The multipliers of the diagonal and the bounds, as a guess for a dense solver."""
        every = np.arange(self.box.n)
        if self.passes is not None and self.passes.placed is not None:
            return {"rows": every, "columns": every, "multipliers": -self.passes.shifts}
        point, bounds = self.search.descent.point, self.search.objective.bounds
        push = bounds.push(point.bounded_values)
        held = np.flatnonzero(push)
        return {
            "rows": np.concatenate([every, bounds.entries.rows[held]]),
            "columns": np.concatenate([every, bounds.entries.columns[held]]),
            "multipliers": np.concatenate([point.row_multipliers, push[held]]),
        }

    def _may_round(self, rank: int) -> bool:
        """Whether a rounded copy would leave the factor and the bounds as much memory again."""
        matrix = self.matrix
        spare = self.search.memory - working_memory(matrix.n, rank, matrix.dtype)
        spare -= BYTES_PER_BOUND * len(self.search.objective.bounds.entries)
        fits = 2 * RoundedMatrix.bytes_for(matrix) <= spare
        return fits and matrix.is_local and matrix.dtype == np.float32

    def _begin_exactly(self, rank: int, factor: np.ndarray | None) -> None:
        matrix, search, objective = self.matrix, self.search, self.search.objective
        search.use(matrix, self.run.memory_limit)
        rank = min(rank if factor is None else factor.shape[1], search.most_columns)
        rounds = Costs(matrix.n, rank, may_round=self._may_round(rank)).rounding_pays()
        copy = RoundedMatrix.bytes_for(matrix) if rounds else 0
        matrix.expect_many_products()
        matrix.reserve(working_memory(matrix.n, rank, matrix.dtype) + copy)
        objective.squares = survey(matrix).squares if np.isnan(self.squares) else self.squares
        if rounds or factor is None:
            count = min(max(LEAST_LEADING, int(_LEADING_SHARE * rank)), rank)
            leading, weights = leading_part(matrix, count, search.rng)
        if rounds:
            objective.rounded = RoundedMatrix(matrix, leading, weights, search.rng)
        if factor is None:
            multiply = (objective.rounded or matrix).multiply
            factor, objective.negatives = first_factor(
                matrix, multiply, leading, self.box, rank, search.rng
            )
        search.begin(factor)
