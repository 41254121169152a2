"""The search for the best factor: steps, multiplier updates, rank changes and the stop."""

import math

import numpy as np

from kernmend._core.matrices.subspace import RitzPairs
from kernmend._core.memory import require_memory
from kernmend._repair.factored import rank as ranks
from kernmend._repair.factored.bounds import BYTES_PER_BOUND
from kernmend._repair.factored.descent import ARRAYS_NEEDED, Descent
from kernmend._repair.factored.objective import FactorObjective, Known, Operator
from kernmend._repair.factored.ritz import Ritz
from kernmend._repair.factored.rounding import drift, stop_rounding, trusted_ritz
from kernmend._repair.solving.checkpoint import State
from kernmend._repair.solving.repair import Anchor
from kernmend._repair.solving.run import SolverRun
from kernmend._repair.statement.box import Box

# Steps between reviews of the columns. The gap doubles while reviews fail to cut the error so far.
_REVIEW_GAP, _LONGEST_ROUNDED_GAP, _LONGEST_REVIEW_GAP, _STALLED_RATE = 3, 12, 32, 0.7
_SLOW_MULTIPLIER_RATE = 0.8
_SETTLED_FORCES, _SETTLED_TOLS, _WIDEST_MARGIN = 1.5, 0.3, 0.003
_FALL_PER_SCAN, _LASTING_MARGIN = 4, 3
# Shares of the tolerance: for the columns that are left out, and for the drift of rounded products.
_NEGLIGIBLE, _MOST_DRIFT = 0.1, 0.4
# A review lowers the error by up to this factor, so a smaller drift can wait for the next one.
_FALL_PER_REVIEW = 16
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
        self.n_steps = self._n_missing = 0
        self._since_update, self._has_reviewed_stuck = 0, False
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
        }

    def begin(self, factor: np.ndarray, age: int = 0) -> None:
        """`age` is the steps that have shaped this factor already."""
        vars(self).pop("descent", None)  # frees its arrays first
        factor = np.ascontiguousarray(factor[:, : self.most_columns])
        self._reserve(factor.shape[1])
        nothing = np.broadcast_to(factor.dtype.type(0), factor.shape)
        known = Known(nothing, nothing, np.zeros(factor.shape[1]))
        self.descent = Descent(self.objective, self.objective.at(factor, known))
        self.lowest_slack, self._is_scanned = -np.inf, False
        self._age, self._gap, self._next_review = age, _REVIEW_GAP, age + _REVIEW_GAP

    def refresh(self, product: np.ndarray) -> None:
        """Note that the matrix has changed a little, and has this product with the factor."""
        self._reserve(product.shape[1])
        known = self.descent.point.known._replace(product=product)
        self.descent.replace_point(self.objective.given(known))
        self.descent.trail.restart(self.descent.point.factor)
        self._reviewed_error = np.inf

    def descend(self, last_step: float) -> float:
        """Take recorded steps until the run's tolerance is met, and return the error."""
        run, dtype = self.run, self.objective.matrix.dtype
        while True:
            self._step(run.tol, is_exact=True)
            if ((error := self.error()) <= run.tol or self.descent.is_stuck) and self._scan_anew():
                error = self.error()
            stop = run.step(error, self.state) or run.n_iter >= last_step
            accurate = error <= run.tol and (stop or run.is_accurate(error, self.box.n, dtype))
            if stop and not accurate:
                return math.inf
            if accurate or self.descent.is_stuck:
                is_stuck, ritz = self.descent.is_stuck, self._ritz()
                error = max(error, ritz.error / self.norm())
                if error > run.tol and not (stop or (is_stuck and self._has_reviewed_stuck)):
                    self._review(run.tol, ritz, may_drop=True)
                    self._has_reviewed_stuck = is_stuck
                    continue
                missing, slack = self._check_rank(ritz)
                if self._is_wide_enough(ritz, missing, error, run.tol):
                    self.obstacle = _ROUNDING if error > run.tol and not stop else ""
                    return max(error, missing)
                if stop or not self._grow(ritz, slack):
                    return max(error + missing, 2 * run.tol)

    def relax(self, tol: float, most_steps: int) -> None:
        """Take unrecorded steps on a surrogate. Spare columns stay: a pass may revive them."""
        for step in range(most_steps):
            self._step(tol, is_exact=False)
            if self.descent.is_stuck or (min(step, self._age - 4) >= 2 and self.error() <= tol):
                return

    def confirm(self, error: float, tol: float) -> float:
        """Return the error after a look for broken bounds and missing columns, which are added."""
        if self._scan_anew() and (error := max(error, self.error())) > tol:
            return error
        ritz = self._ritz()
        if (error := max(error, ritz.error / self.norm())) > tol:
            self._review(tol, ritz, may_drop=False)
            return error
        missing, slack = self._check_rank(ritz)
        if self._is_wide_enough(ritz, missing, error, self.run.tol):
            return max(error, min(missing, tol))
        # A wider factor needs another pass, which a few stray rows are not worth.
        if count := ranks.count_strays(ritz, slack):
            self._reweigh(ritz, self.width - count, self.width, self.run.tol, slack)
        else:
            self._grow(ritz, slack)
        return max(error + missing, 2 * self.run.tol)

    def inspect(self) -> float:
        """Return the error of a search that was cut short."""
        self.rescan()
        return self.error() + self._check_rank(self._ritz())[0]

    @property
    def width(self) -> int:
        return self.descent.point.factor.shape[1]

    def norm(self) -> float:
        return max(self.descent.point.norm, self.objective.eps * self.objective.squares**0.5, 1e-30)

    def error(self) -> float:
        bounds, point, norm = self.objective.bounds, self.descent.point, self.norm()
        error = math.hypot(self.descent.error(), self._drift()) / norm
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
        room = self.memory - working_memory(self.box.n, self.width, point.factor.dtype)
        room -= self.objective.rounded.nbytes if self.objective.rounded else 0
        bounds.multipliers = bounds.multipliers if multipliers is None else multipliers
        bounds.rescan(point.factor, margin, room)
        self._reserve(self.width)
        self._is_scanned = True
        self.descent.replace_point(self.objective.given(point.known))

    def _scan_anew(self) -> bool:
        """Look at all bounds, unless that was done at this point. Return whether it has to be."""
        if is_due := self.objective.bounds.is_needed and not self._is_scanned:
            is_stuck = self.descent.is_stuck
            self.rescan(_LASTING_MARGIN * self.descent.step_error())
            self.descent.is_stuck = is_stuck
        return is_due

    def _drift(self) -> float:
        return drift(self.descent, self.run.tol * self.norm())

    def _ritz(self) -> Ritz:
        if self.objective.rounded and self._gap > _LONGEST_ROUNDED_GAP:  # noise may be the cause
            stop_rounding(self.descent)
            self._gap, self._reviewed_error = _REVIEW_GAP, np.inf
        return trusted_ritz(self.descent, self.run.tol * self.norm())

    def _step(self, tol: float, *, is_exact: bool) -> None:
        """`is_exact` says that the matrix is no surrogate."""
        if self._age >= self._next_review:
            self._review(tol, self._ritz(), may_drop=is_exact)
        else:
            self.descent.step()
            self._note_move()
        if self.objective.bounds.is_needed and self._update_is_due(tol):
            self._update_multipliers(always_scans=is_exact and not self.objective.rounded)

    def _note_move(self) -> None:
        self.n_steps += 1
        self._age, self._since_update = self._age + 1, self._since_update + 1
        self.lowest_slack, self._is_scanned = -np.inf, False

    def _reserve(self, rank: int) -> None:
        objective, matrix = self.objective, self.objective.matrix
        size = working_memory(matrix.n, rank, matrix.dtype)
        size += BYTES_PER_BOUND * len(objective.bounds.entries)
        if objective.rounded and size + objective.rounded.nbytes > self.memory:
            stop_rounding(self.descent)
        matrix.reserve(size + (objective.rounded.nbytes if objective.rounded else 0))

    def _update_is_due(self, tol: float) -> bool:
        bounds = self.objective.bounds
        force = bounds.penalty**0.5 * bounds.residual(self.descent.point.bounded_values)
        enough = max(_SETTLED_FORCES * force, _SETTLED_TOLS * tol * self.norm())
        wait = 2 if self.descent.step_error() <= enough else 8 if len(bounds.entries) else 4
        return self.descent.is_stuck or self._since_update >= wait

    def _update_multipliers(self, *, always_scans: bool) -> None:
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
        # The less the bounds matter beside the descent, the longer their list will do.
        fall = _FALL_PER_SCAN * (_FALL_PER_SCAN if 10 * force < inner else 1)
        if always_scans:
            self.rescan(inner, push)
        elif not self._scanned_error / fall < error < self._scanned_error * 2:
            # A scan costs many steps on a surrogate, so its list has to last.
            self.rescan(_LASTING_MARGIN * error, push)
            self._scanned_error = error
        else:
            bounds.multipliers = push
            self.descent.replace_point(self.objective.given(point.known))
        self.descent.is_stuck = stuck

    def _is_wide_enough(self, ritz: Ritz, missing: float, error: float, tol: float) -> bool:
        """Only a factor that is full, or has a column to spare, is optimal."""
        negligible = max(self.run.tol, 10 * self.objective.eps) * self.norm() / 2
        is_full = self.width == self.box.n or len(ritz.values) < self.width
        has_spare = is_full or ritz.values[-1] < negligible
        return has_spare and missing <= max(tol - error, tol / 4, error / 2)

    def _check_rank(self, ritz: Ritz) -> tuple[float, RitzPairs]:
        """Return the relative error that missing columns account for, and those columns."""
        self.final_error = self.descent.error()
        harmless = self.run.tol * self.norm() / 2
        slack = ranks.lowest_slack(self.descent, ritz, harmless, self.rng)
        self.lowest_slack = float(slack.values[0])
        tail, self._n_missing = ranks.missing_tail(self.descent, ritz, harmless, self.rng)
        return max(ranks.negative_part(slack.values), tail) / self.norm(), slack

    def _review(self, tol: float, ritz: Ritz, *, may_drop: bool) -> None:
        """Set the columns' weights, and add or drop columns."""
        error, width = math.hypot(self.descent.step_error(), ritz.error), self.width
        is_stalled = error > _STALLED_RATE * self._reviewed_error
        self._reviewed_error = error
        self._gap = min(2 * self._gap, _LONGEST_REVIEW_GAP) if is_stalled else self._gap
        negligible = _NEGLIGIBLE * self.run.tol * self.norm()
        if ranks.lacks_spare(ritz, width, negligible) and self._grow(ritz, None):
            return
        if is_stalled and self._gap == _LONGEST_REVIEW_GAP:
            missing, slack = self._check_rank(ritz)  # too few columns may not meet the bounds
            if missing > self.error() / 4 and self._grow(ritz, slack):
                return
        ample = ranks.ample_rank(ritz.count_needed(negligible), max(self._age, 1), width)
        width = ample if may_drop and ample < 0.95 * width else width
        self._reweigh(ritz, width, width, tol, None)

    def _grow(self, ritz: Ritz, slack: RitzPairs | None) -> bool:
        n, width = self.descent.point.factor.shape
        kept, wider = width, ranks.wider_rank(ritz, width, self._n_missing, self.most_columns)
        if self._n_missing > width and self.run.is_too_slow:
            self.run.is_too_slow.expect_tail(min(width + self._n_missing, n))
        self._n_missing = 0
        if wider <= width < n:
            self.obstacle = f"the rank is capped at {width} by memory; raise memory_limit"
            return False
        if width == n:
            if slack is None:
                return False
            # A full factor is at a saddle or short of the optimum: renew its weakest columns.
            kept, wider = max(n - int((slack.values < 0).sum()), 1), n
        self._reserve(wider)
        self._age, self._gap, self._reviewed_error = 0, _REVIEW_GAP, np.inf
        self._reweigh(ritz, kept, wider, self.run.tol, slack)
        return True

    def _reweigh(
        self, ritz: Ritz, kept: int, width: int, tol: float, slack: RitzPairs | None
    ) -> None:
        descent, kept, allowed = self.descent, min(kept, len(ritz.values)), tol * self.norm()
        # Spare columns are kept so faint that they add nothing to the error, nor to the objective.
        floor = max(_NEGLIGIBLE * allowed, self.objective.eps * self.norm()) / width**0.5
        floor *= min(floor / float(descent.point.damping.mean()), 1.0)
        is_short = width > self.width == len(ritz.values)
        weight = max(float(ritz.values[-1]) / 4, floor) if is_short else floor
        added = ranks.new_columns(descent, width - kept, weight, slack, self.rng)
        exact = self._drift() > max(_MOST_DRIFT * allowed, descent.step_error() / _FALL_PER_REVIEW)
        descent.reweigh(ritz, kept, floor, added, exact)
        self._note_move()
        self._next_review = self._age + self._gap
