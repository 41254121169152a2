"""Descend on a surrogate, and correct it by one exact product at a time."""

import math
from functools import partial

import numpy as np

from kernmend._core.conjugate_gradients import dot_columns
from kernmend._core.linalg import eigenpairs, team_matmul
from kernmend._core.matrices.base import SymmetricMatrix
from kernmend._core.matrices.rounded import rounding_step
from kernmend._repair.factored import landmarks
from kernmend._repair.factored.landmarks import Landmarks
from kernmend._repair.factored.probe import probe
from kernmend._repair.factored.rounded_surrogate import RoundedSurrogate
from kernmend._repair.factored.search import FactorSearch, working_memory
from kernmend._repair.solving.checkpoint import State
from kernmend._repair.solving.costs import Costs

# The rest of the memory limit is for the probes, and vectors of length n.
_SHARE_OF_MEMORY = 0.85
# The figures below were set on the benchmarks of `large.py`.
_COVERED_PER_COLUMN, _LEAST_COVERED_PER_COLUMN = 4, 1.5
_MOST_COST = 0.6  # of a product with the surrogate, against an exact one
_GLANCED_ROWS, _PROBED_ROWS = 96, 512  # to steer the descent, and to end it
_USUAL_PLACED_ERROR = 2e-2
_SHARE_OF_TOL = 0.9
_LEAD_PER_STEP = 0.7  # the cheaper its steps, the further the descent gets ahead of the passes
# The share of what is new that a pass leaves out: more where little accuracy is left to gain.
_LEAST_SKIPPED, _MOST_SKIPPED, _SKIPPED_TOLS = 0.1, 0.3, 0.4
_ROUNDED_TOLS = 0.4  # the error that a rounded pass may leave
_FEWEST_STEPS, _MOST_STEPS = 5, 12
_STEP_OVERHEAD = 1000  # the rest of a step costs as much as a product with this many rows
# Exact steps take over when passes, or this many steps, fail to bring the error to this share.
_PROGRESS, _MOST_FAILURES, _PATIENCE = 0.7, 1, 80


class Passes:
    """The factor is `placed` until a descent is needed, which takes far more memory."""

    def __init__(self, matrix: SymmetricMatrix, search: FactorSearch, found: Landmarks) -> None:
        self.search, self.run, self.landmarks = search, search.run, found
        self.surrogate = found.surrogate(matrix, search.box)
        self.placed: np.ndarray | None = None
        self.is_surveyed = not np.isnan(search.objective.squares)
        self.count, self._probed_at, self._covered_rank = 0, -1, 0

    @classmethod
    def if_worthwhile(cls, matrix: SymmetricMatrix, search: FactorSearch) -> "Passes | None":
        if matrix.n < landmarks.SMALLEST:
            return None
        found = Landmarks.draw(
            matrix, search.box, search.run, int(_SHARE_OF_MEMORY * search.memory)
        )
        return None if found is None else cls(matrix, search, found)

    def iterate(self, resumed: np.ndarray | None) -> float | None:
        """Return the error reached, or None where exact steps must take over."""
        run, search = self.run, self.search
        if not self._begin(resumed):
            return None
        best, best_at, before, failures = math.inf, 0, math.inf, 0
        while True:
            outer, inner = self._errors()
            error = math.hypot(outer, inner)
            if run.must_stop or run.step(error, self.state) or error <= run.tol:
                if self.placed is None and error > run.tol:
                    search.rescan()  # the repair needs every broken bound
                return error
            if error < _PROGRESS * best:
                best, best_at = error, search.n_steps
            failures += outer > max(_PROGRESS * before, inner)
            is_noise = self.seen.hidden > max(run.tol / 2, 2 * self.seen.error, inner)
            is_stalled = search.n_steps > best_at + _PATIENCE
            if failures > _MOST_FAILURES or is_stalled or (is_noise and self.count > 1):
                return None
            run.flush()
            if self.placed is not None and not self._begin_descent():
                if search.most_columns > _PROGRESS * self.placed.shape[1]:
                    return None
                # Exact steps would have to drop so many columns that they could only do worse.
                search.obstacle = "there is no room for an exact pass; raise memory_limit or tol"
                return error
            before = outer if outer > max(_PROGRESS * run.tol, inner / 3) else math.inf
            if before < math.inf or (self._has_uncovered_columns() and inner <= 3 * run.tol):
                self._take_pass(error, outer)
                outer /= _LEAD_PER_STEP * self._steps_per_round()
            # Stop short of what the next pass would undo, unless there need be no next pass.
            enough = _SHARE_OF_TOL * math.sqrt(max(run.tol**2 - outer**2, 0))
            search.relax(max(outer, enough), self._steps_per_round())

    def state(self) -> State:
        return {**self.search.state(self._factor()), "passes": self.count}

    def gain(self, error: float) -> float:
        """An estimate of the exact projection's gain, less what the error can cost."""
        seen, search = self.seen, self.search
        distance = seen.distance - 3 * seen.standard_error
        if self.is_surveyed and self.count:
            point = search.descent.point
            distance = search.objective.squared_distance(point) - search.objective.noise(point)
        return distance - 4 * (error * seen.norm) ** 2

    def abandon(self) -> np.ndarray:
        """Return the factor, and free all else."""
        factor, self.placed = self._factor(), None
        self.search.objective.rounded, self.search.objective.n_blurred = None, 0
        self.search.use(self.surrogate.exact, self.run.memory_limit)
        del self.surrogate
        return factor

    def _factor(self) -> np.ndarray:
        return self.search.descent.point.factor if self.placed is None else self.placed

    def _has_uncovered_columns(self) -> bool:
        return self.count > 0 and self._factor().shape[1] > self._covered_rank

    def _steps_per_round(self) -> int:
        """As many as cost two exact products."""
        cost = self.surrogate.depth + _STEP_OVERHEAD
        return min(max(2 * self.surrogate.n // cost, _FEWEST_STEPS), _MOST_STEPS)

    def _begin(self, resumed: np.ndarray | None) -> bool:
        run, search = self.run, self.search
        if resumed is None:
            self.placed, self.shifts = self.landmarks.place_all(self.surrogate, search.box, run)
            if not search.objective.bounds.is_needed:
                return True
        else:
            self.placed = resumed
        if not self._begin_descent():
            return False
        if resumed is not None:
            self._take_pass(run.tol, math.inf)
        search.relax(run.tol / 2, _MOST_STEPS)
        return True

    def _errors(self) -> tuple[float, float]:
        """Return the relative errors that are due to the surrogate, and to the descent on it."""
        search, tol, product, inner = self.search, self.run.tol, None, 0.0
        if self.placed is None:
            point, inner = search.descent.point, search.error()
            self.shifts, product = -point.row_multipliers, point.product
        # Between passes the first error hardly changes, and matters only once the second is small.
        if inner <= tol or self._probed_at != self.count:
            rng, self._probed_at = self.run.generator(4, self.run.n_iter), self.count
            look = partial(probe, self.surrogate, self._factor(), search.objective.radius)
            if not (may_end := inner < tol >= _USUAL_PLACED_ERROR):
                self.seen = look(self.shifts, product, _GLANCED_ROWS, rng)
                may_end = math.hypot(self.seen.error, self.seen.hidden, inner) <= 1.25 * tol
            if may_end:
                self.seen = look(self.shifts, product, _PROBED_ROWS, rng)
        outer = math.hypot(self.seen.error, self.seen.hidden)
        if self.placed is None and math.hypot(outer, inner) <= tol:
            if self._has_uncovered_columns():  # only a pass can tell whether they are enough
                return outer, 2 * tol
            inner = search.confirm(inner, math.sqrt(tol**2 - outer**2))
        return outer, inner

    def _begin_descent(self) -> bool:
        """Return False if the surrogate is too dear for that, in time or in memory."""
        surrogate, search, factor = self.surrogate, self.search, self._factor()
        (n, rank), width = factor.shape, surrogate.basis.shape[1]
        spare = self.run.memory_limit - surrogate.least_bytes
        spare -= working_memory(n, int(1.2 * rank) + 16, factor.dtype)
        spare //= 2 if search.objective.bounds.is_needed else 1
        # A correction is two arrays, and two more while it is being made.
        most = min(spare / (2 * n * factor.itemsize) - rank, (_MOST_COST * n - 2 * width) / 4)
        self.covered_per_column = min(most / rank, _COVERED_PER_COLUMN)
        if self.covered_per_column < _LEAST_COVERED_PER_COLUMN:
            return False
        corrections = int(2 * (self.covered_per_column + 1) * factor.nbytes)
        search.use(surrogate, self.run.memory_limit - corrections)
        if not self.is_surveyed:
            search.objective.squares = surrogate.squares()
        search.begin(factor, age=_MOST_STEPS // 2)
        self.placed = None
        return True

    def _may_round(self, outer: float) -> bool:
        """Whether a pass that removes this error can be rounded, which leaves a share for good."""
        surrogate, exact = self.surrogate, self.surrogate.exact
        if not (surrogate.corrections and exact.is_local and exact.dtype == np.float32):
            return False
        # Against the entries that the surrogate misses, which its first correction has measured.
        missed = np.hsplit(surrogate.corrections[0], 2)[1]
        usual = float(np.median(dot_columns(missed, missed)) / exact.n) ** 0.5
        largest = max(float(self.search.box.diagonal[:, 1].max()), 1e-30)
        is_fine = outer * rounding_step() * largest <= _ROUNDED_TOLS * self.run.tol * usual
        return is_fine and Costs(exact.n, missed.shape[1]).rounding_pays()

    def _take_pass(self, error: float, outer: float) -> None:
        point, n_threads = self.search.descent.point, self.run.n_threads
        weights, rotation = eigenpairs(point.gram.astype(float))
        weights = np.maximum(weights[::-1], np.finfo(point.gram.dtype).eps ** 1.5 * weights[-1])
        # An error in a column costs in proportion to its weight, or the weight it may yet gain.
        uncertain = error * point.norm
        likely = weights + np.minimum(uncertain, np.sqrt(weights * uncertain))
        matters = likely / (likely + max(np.median(-point.row_multipliers), 0)) / np.sqrt(weights)
        scaled = (rotation[:, ::-1] * matters).astype(point.factor.dtype)
        n_alive, most = (
            int((weights > uncertain / 4).sum()),
            int(self.covered_per_column * len(weights)),
        )
        skipped = min(
            max(_SKIPPED_TOLS * self.run.tol / (outer + 1e-300), _LEAST_SKIPPED), _MOST_SKIPPED
        )
        surrogate, block = self.surrogate, team_matmul(point.factor, scaled, n_threads)
        if surrogate.correct(block, n_alive, skipped, most, self._may_round(outer)):
            self.search.refresh(surrogate.add_last_correction(point.factor, point.product))
        else:
            self.search.refresh(surrogate.multiply(point.factor))
        self._round_steps()
        self.count, self._covered_rank = self.count + 1, len(weights)

    def _round_steps(self) -> None:
        """From the first pass on, unless the descent has given that up."""
        surrogate, search = self.surrogate, self.search
        if self.count and search.objective.rounded is None:
            return
        if surrogate.dtype == np.float32 and Costs(surrogate.depth, search.width).rounding_pays():
            sizes = dot_columns(self._factor().T, self._factor().T)
            search.objective.rounded = RoundedSurrogate(surrogate, sizes, search.rng)
