"""The search for the best factor: steps, multiplier updates, rank changes and the stop."""

import math

import numpy as np

from kernmend._core.matrices.subspace import RitzPairs
from kernmend._core.memory import require_memory
from kernmend._repair.factored import rank as ranks
from kernmend._repair.factored.bounds import BYTES_PER_BOUND
from kernmend._repair.factored.descent import ARRAYS_NEEDED, Descent
from kernmend._repair.factored.objective import FactorObjective, Operator
from kernmend._repair.solving.checkpoint import State
from kernmend._repair.solving.repair import Anchor
from kernmend._repair.solving.run import SolverRun
from kernmend._repair.statement.box import Box

# These counts of steps, and the shares below, were tuned on the MNIST and repair benchmarks.
_FIRST_REVIEW, _LONGEST_REVIEW_GAP, _STALL_AGE = 4, 16, 32
_STALLED_RATE, _SLOW_MULTIPLIER_RATE = 0.7, 0.8
_SETTLED_FORCES, _SETTLED_TOLS, _WIDEST_MARGIN = 1.5, 0.3, 0.003
_GROWTH_PER_WEAK_COLUMN = 1.25
_FALL_PER_SCAN, _LASTING_MARGIN = 4, 3
_FIRST_SHARE = 0.75
_ROUNDING = "rounding errors stop further progress; raise tol"


def working_memory(n: int, rank: int, dtype: np.dtype) -> int:
    return (ARRAYS_NEEDED * n + 6 * rank) * rank * dtype.itemsize + 200 * n


class FactorSearch:
    """Descends on `matrix`, whose squared norm is `squares`."""

    def __init__(
        self, matrix: Operator, squares: float, box: Box, anchor: Anchor | None, run: SolverRun
    ) -> None:
        self.objective = FactorObjective(matrix, squares, box, run.n_threads)
        self.box, self.anchor, self.run = box, anchor, run
        self.rng = run.generator(1)
        self.obstacle = ""
        self.n_steps = 0
        self._since_update = 0
        self._last_residual = self._reviewed_error = self._scanned_error = np.inf
        self.use(matrix, run.memory_limit)

    def use(self, matrix: Operator, memory: int) -> None:
        """Multiply by this matrix from now on. With it, take at most this many bytes."""
        n, own = self.box.n, self.objective.bounds.box
        held = matrix.least_bytes + (0 if own is self.box else own.lower.nbytes + own.upper.nbytes)
        smallest = held + working_memory(n, min(n, 16), matrix.dtype)
        require_memory(smallest, memory, "The smallest factor", "raise memory_limit")
        self.objective.matrix, self.memory = matrix, memory - held

    @property
    def most_columns(self) -> int:
        n, bounds, dtype = self.box.n, self.objective.bounds, self.objective.matrix.dtype
        room, rank = self.memory - BYTES_PER_BOUND * len(bounds.entries), n
        if bounds.is_needed and not len(bounds.entries):  # there has been no scan yet
            room = int(_FIRST_SHARE * room)
        while rank > 16 and working_memory(n, rank, dtype) > room:
            rank = int(0.95 * rank)
        return rank

    def restore(self, state: State) -> np.ndarray:
        """Take the multipliers of a saved state, and return its factor."""
        bounds = self.objective.bounds
        bounds.assign(state["rows"], state["columns"], state["multipliers"])
        bounds.penalty = float(state["penalty"])
        return state["factor"].astype(self.objective.matrix.dtype)

    def state(self, factor: np.ndarray | None = None) -> State:
        bounds = self.objective.bounds
        return {
            "factor": self.descent.point.factor if factor is None else factor,
            "rows": bounds.entries.rows,
            "columns": bounds.entries.columns,
            "multipliers": bounds.multipliers,
            "penalty": bounds.penalty,
            "falls": self.descent.falls if factor is None else [],
        }

    def begin(self, factor: np.ndarray, age: int = 0) -> None:
        """`age` is the steps that have shaped this factor already."""
        vars(self).pop("descent", None)  # frees its arrays first
        factor = np.ascontiguousarray(factor[:, : self.most_columns])
        self._reserve(factor.shape[1])
        self.descent = Descent(self.objective, self.objective.at(factor))
        self.lowest_slack = -np.inf
        self._age, self._next_review = age, age + max(age, _FIRST_REVIEW)

    def refresh(self, product: np.ndarray) -> None:
        """Note that the matrix has changed a little, and has this product with the factor."""
        self._reserve(product.shape[1])
        self.descent.replace_point(self.objective.given(self.descent.point.factor, product))
        self.descent.falls = []

    def descend(self, last_step: float) -> float:
        """Take recorded steps until the run's tolerance is met, and return the error."""
        run = self.run
        while True:
            scanned, error = self._step(run.tol, always_scans=True), self.error()
            stop = run.step(error, self.state) or run.n_iter >= last_step
            accurate = scanned and error <= run.tol
            dtype = self.objective.matrix.dtype
            accurate = accurate and (stop or run.is_accurate(error, self.box.n, dtype))
            if stop and not accurate:
                return math.inf
            if accurate or (scanned and self.descent.is_stuck):
                missing, slack = self._check_rank(is_final=True)
                if self._is_wide_enough(missing, error, run.tol):
                    self.obstacle = _ROUNDING if error > run.tol else ""
                    return max(error, missing)
                if stop or not self._grow(slack):
                    return max(error + missing, 2 * run.tol)
            elif self._review_rank(error):
                negligible = max(self.descent.step_error(), run.tol * self.norm()) / 20
                ranks.drop_dead_columns(self.descent, negligible)

    def relax(self, tol: float, most_steps: int) -> None:
        """Take unrecorded steps on a surrogate. Dying columns stay: a lesson may revive them."""
        for step in range(most_steps):
            if step:
                self._review_rank(self.error())
            self._step(tol, always_scans=False)
            if self.descent.is_stuck or (min(step, self._age - 4) >= 2 and self.error() <= tol):
                return

    def confirm(self, error: float, tol: float) -> float:
        """Return the error after a look for broken bounds and missing columns, which are added."""
        if self.objective.bounds.is_needed:
            self.rescan(error * self.norm())
            if (error := max(error, self.error())) > tol:
                return error
        missing, slack = self._check_rank(is_final=True)
        if self._is_wide_enough(missing, error, self.run.tol):
            return max(error, min(missing, tol))
        # A wider factor needs another pass, which a few stray rows are not worth.
        if count := ranks.count_strays(self.descent, slack):
            rank = self.descent.point.factor.shape[1]
            self.descent.keep_columns(rank - count)
            self._restart(rank, slack)
        else:
            self._grow(slack)
        return max(error + missing, 2 * self.run.tol)

    def inspect(self) -> float:
        """Return the error of a search that was cut short."""
        self.rescan()
        error = self.error()
        return error + self._check_rank(is_final=True)[0]

    def norm(self) -> float:
        return max(self.descent.point.norm, self.objective.eps * self.objective.squares**0.5, 1e-30)

    def error(self) -> float:
        bounds, point, norm = self.objective.bounds, self.descent.point, self.norm()
        error = self.descent.error() / norm
        if not bounds.is_needed:
            return error
        violation = (4 + bounds.penalty) ** 0.5 * bounds.residual(point.bounded_values)
        repair = bounds.plan_repair(point.factor, point.bounded_values, self.anchor, norm)[0]
        return math.hypot(error, violation / norm, repair.error, bounds.unlisted / norm)

    def rescan(self, error: float = 0.0, multipliers: np.ndarray | None = None) -> None:
        """List the entries that an absolute error of this size can take beyond their bounds."""
        point, bounds = self.descent.point, self.objective.bounds
        if not bounds.is_needed:
            return
        margin = min(error, _WIDEST_MARGIN * self.norm()) / self.box.n
        room = self.memory - working_memory(self.box.n, point.factor.shape[1], point.factor.dtype)
        bounds.multipliers = bounds.multipliers if multipliers is None else multipliers
        bounds.rescan(point.factor, margin, room)
        self._reserve(point.factor.shape[1])
        self.descent.replace_point(self.objective.given(point.factor, point.product))

    def _step(self, tol: float, *, always_scans: bool) -> bool:
        """Return whether all bounds are known to have been looked at since."""
        self.descent.step()
        self.n_steps += 1
        self._age, self._since_update = self._age + 1, self._since_update + 1
        self.lowest_slack = -np.inf
        if not self.objective.bounds.is_needed:
            return True
        if is_due := self._update_is_due(tol):
            self._update_multipliers(always_scans)
        return is_due

    def _reserve(self, rank: int) -> None:
        matrix, n_bounds = self.objective.matrix, len(self.objective.bounds.entries)
        matrix.reserve(working_memory(matrix.n, rank, matrix.dtype) + BYTES_PER_BOUND * n_bounds)

    def _update_is_due(self, tol: float) -> bool:
        bounds = self.objective.bounds
        force = bounds.penalty**0.5 * bounds.residual(self.descent.point.bounded_values)
        enough = max(_SETTLED_FORCES * force, _SETTLED_TOLS * tol * self.norm())
        wait = 2 if self.descent.step_error() <= enough else 8 if len(bounds.entries) else 4
        return self.descent.is_stuck or self._since_update >= wait

    def _update_multipliers(self, always_scans: bool) -> None:
        bounds, point = self.objective.bounds, self.descent.point
        residual, inner = bounds.residual(point.bounded_values), self.descent.step_error()
        push, force = bounds.push(point.bounded_values), bounds.penalty**0.5 * residual
        # A stiff penalty speeds up the multipliers and slows down the descent: keep them level.
        if residual > _SLOW_MULTIPLIER_RATE * self._last_residual and force > 2 * inner:
            bounds.stiffen(2.0, point.factor.shape[1])
        elif 2 * force < inner:
            bounds.stiffen(0.5, point.factor.shape[1])
        self._last_residual, self._since_update = residual or np.inf, 0
        stuck = self.descent.is_stuck and residual <= 100 * self.objective.eps * self.norm()
        error = math.hypot(inner, force)
        if always_scans:
            self.rescan(inner, push)
        elif not self._scanned_error / _FALL_PER_SCAN < error < self._scanned_error * 2:
            # A scan costs many steps on a surrogate, so its list has to last.
            self.rescan(_LASTING_MARGIN * error, push)
            self._scanned_error = error
        else:
            bounds.multipliers = push
            self.descent.replace_point(self.objective.given(point.factor, point.product))
        self.descent.is_stuck = stuck

    def _is_wide_enough(self, missing: float, error: float, tol: float) -> bool:
        return missing <= max(tol - error, tol / 4, error / 2) and self._has_spare()

    def _has_spare(self) -> bool:
        """Whether the factor is full, or has columns that are dying. Only then is it optimal."""
        n, rank = self.descent.point.factor.shape
        negligible = max(self.run.tol, 10 * self.objective.eps) * self.norm() / 2
        return rank == n or bool((ranks.target_weights(self.descent) < negligible).any())

    def _check_rank(self, *, is_final: bool = False) -> tuple[float, RitzPairs]:
        """Return the relative error that missing columns account for, and those columns."""
        if is_final:
            self.final_error = self.descent.error()
            self.descent.align_columns(forget=True)
        slack = ranks.lowest_slack(self.descent, self.rng)
        self.lowest_slack = float(slack.values[0])
        return float(np.linalg.norm(np.minimum(slack.values, 0))) / self.norm(), slack

    def _review_rank(self, relative_error: float) -> bool:
        """If it is time, align the columns and add some. Return whether some may go instead."""
        if self._age < self._next_review:
            return False
        self._next_review = self._age + min(self._age, _LONGEST_REVIEW_GAP)
        descent = self.descent
        descent.align_columns()
        error, weights = descent.step_error(), descent.point.gram.diagonal()
        dying = int((ranks.target_weights(descent) < weights / 2).sum())
        # Before the error is this small, even a column that will die looks healthy.
        if dying < 2 and weights[-1] > error / len(weights) ** 0.5 and self._grow(None):
            return False
        stalled = self._age >= _STALL_AGE and relative_error > _STALLED_RATE * self._reviewed_error
        self._reviewed_error = relative_error
        if stalled:  # too few columns may be unable to meet the bounds at all
            missing, slack = self._check_rank()
            return not (missing > relative_error / 4 and self._grow(slack))
        return True

    def _grow(self, slack: RitzPairs | None) -> bool:
        n, rank = self.descent.point.factor.shape
        weights = self.descent.point.gram.diagonal()
        # The fewer weak columns there are, the more are likely to be missing.
        missing = _GROWTH_PER_WEAK_COLUMN * int((weights < 2 * weights[-1]).sum())
        wider = ranks.rounded_rank(rank + max(2 * ranks.SPARE, missing), self.most_columns)
        if wider <= rank:
            if rank < n:
                self.obstacle = f"the rank is capped at {rank} by memory; raise memory_limit"
            elif slack is not None:
                # A full factor is at a saddle or short of the optimum: renew its weakest columns.
                self.descent.keep_columns(max(n - int((slack.values < 0).sum()), 1))
                return self._restart(n, slack)
            return False
        return self._restart(wider, slack)

    def _restart(self, rank: int, slack: RitzPairs | None) -> bool:
        self._reserve(rank)
        factor = ranks.widened(self.descent, rank, slack, self.rng)
        self.descent.replace_point(self.descent.point, forget=True)
        self.objective.bounds.stiffen(1 / 8, rank)
        self.descent.replace_point(self.objective.at(factor))
        self._age, self._next_review = 0, _FIRST_REVIEW
        return True
