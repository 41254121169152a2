"""Preconditioned L-BFGS on the spheres. A step costs one product with A."""

from collections.abc import Callable
from statistics import median

import numpy as np

from kernmend._core.linalg import eigenpairs, team_matmul
from kernmend._ext import factors
from kernmend._repair.factored.objective import FactorObjective, FactorPoint

# n x k arrays alive at once: two points of three, a direction, the pairs and some scratch.
ARRAYS_NEEDED = 14
# Tuned on the MNIST and repair benchmarks, for fewest steps and an error that is not underrated.
_SLACK_FLOOR, _MULTIPLIER_SHARE, _ERROR_PER_STEP, _SLOWEST_RATE = 0.3, 0.7, 1.8, 0.8
_SMALLEST_SHARE = 1e-4


class Descent:
    """Holds the current point, and estimates its distance from the optimum at this rank."""

    def __init__(self, objective: FactorObjective, point: FactorPoint) -> None:
        self.objective, self.point = objective, point
        self.is_stuck = False
        self._pairs: list[tuple[np.ndarray, np.ndarray, float]] = []
        self.falls: list[float] = []
        self._scale = 0.5
        self._off_spheres = False
        self._plan: tuple[np.ndarray, float] | None = None

    def replace_point(self, point: FactorPoint, *, forget: bool = False) -> None:
        self.point, self._plan, self.is_stuck = point, None, False
        if forget:
            self._pairs, self.falls = [], []

    def damping(self) -> np.ndarray:
        """The size of the dual slack as each row sees it, which bounds its curvature from below."""
        objective, point = self.objective, self.point
        squared = max(objective.squared_distance(point), objective.noise(point), 1e-30)
        floor = _SLACK_FLOOR * (squared / len(point.factor)) ** 0.5
        if not objective.has_equal_rows:  # the slack is in proportion to a row's size
            sizes = np.einsum("ij,ij->i", point.factor, point.factor) + np.float64(1e-300)
            floor *= np.maximum(sizes / sizes.mean(), _SMALLEST_SHARE)
        return np.maximum(-_MULTIPLIER_SHARE * point.row_multipliers, floor)

    def step_error(self) -> float:
        """The distance of V V' from the optimum as the quasi-Newton model sees it."""
        slope = max(self._planned()[1], 0.0)
        # A few stiff directions shorten the whole step, but leave the others as far to go.
        return _ERROR_PER_STEP * (slope / min(2 * self._scale, 1.0)) ** 0.5

    def error(self) -> float:
        """The same, raised if the objective has been falling too slowly for that to be true.

        The objective is strongly convex in X: |X - X*|^2 <= 4 (f - f*).
        """
        span = max(2, len(self.falls) // 6)
        recent, earlier = self.falls[-span:], self.falls[-2 * span : -span]
        if not earlier:
            return self.step_error()
        # Medians, because each update of the multipliers is followed by one large fall.
        fall, before = median(recent), median(earlier)
        rate = min(fall / before, _SLOWEST_RATE) if before > 0 else 0.5
        return max(self.step_error(), (2 * span * fall * rate / (1 - rate)) ** 0.5)

    def step(self) -> None:
        objective, point = self.objective, self.point
        direction, slope = self._planned()
        self._plan = None
        memory = 3 if point.factor.size > 2**16 else 10
        self._pairs = self._pairs[1 - memory :]
        length = 1.0
        for _ in range(8):
            trial = objective.along(point, direction, -length)
            fall = point.value - trial.value
            if abs(fall) < 4 * objective.noise(point):
                # Rounding hides the difference of the values, but not the mean of the slopes.
                fall = length * (slope + objective.dot(trial.gradient, direction)) / 2
            if fall > 0:
                self._accept(trial, fall)
                return
            del trial
            if self._off_spheres:  # the comparison was with an infeasible point
                self.point, self._off_spheres = objective.at(point.factor), False
                return
            length *= max(0.1, length * slope / (2 * (length * slope - fall))) if slope > 0 else 0.1
        self.is_stuck, self._pairs = not self._pairs, []
        self.falls.append(0.0)

    def align_columns(self, *, forget: bool = False) -> None:
        """Rotate V to orthogonal columns of falling length, as the preconditioner assumes."""
        if forget:
            self._pairs = []
        weights, rotation = eigenpairs(self.point.gram)
        rotation = np.ascontiguousarray(rotation[:, ::-1])
        self._transform(lambda a: team_matmul(a, rotation, self.objective.n_threads))
        self.point.gram = np.diag(np.maximum(weights[::-1], 0))

    def keep_columns(self, count: int) -> None:
        """Drop the last columns. The next step puts the rows back on their spheres."""
        self._off_spheres = True
        self._transform(lambda a: np.ascontiguousarray(a[:, :count]))
        self.point.gram = self.point.gram[:count, :count]

    def _transform(self, change: Callable[[np.ndarray], np.ndarray]) -> None:
        point, self._plan = self.point, None
        point.factor = change(point.factor)
        point.product = change(point.product)
        point.gradient = change(point.gradient)
        for i, (move, turn, curvature) in enumerate(self._pairs):
            self._pairs[i] = change(move), change(turn), curvature

    def _accept(self, trial: FactorPoint, fall: float) -> None:
        old, objective = self.point, self.objective
        move = np.subtract(trial.factor, old.factor, out=old.factor)
        curvature = self._combine(trial.gradient, -1.0, old.gradient, move, old.product)
        if curvature > objective.eps * fall:
            self._pairs.append((move, old.product, curvature))
        self.falls.append(fall)
        self.point, self._off_spheres = trial, False

    def _combine(
        self, start: np.ndarray, alpha: float, added: np.ndarray, probe: np.ndarray, out: np.ndarray
    ) -> float:
        """Set `out = start + alpha added`, and return its inner product with `probe`."""
        objective = self.objective
        factors.add_and_dot(start, alpha, added, probe, out, objective.sums, objective.n_threads)
        return float(objective.sums.sum())

    def _planned(self) -> tuple[np.ndarray, float]:
        """Return the uphill direction and its inner product with the gradient."""
        if self._plan is None:
            self._plan = self._two_loop()
            if self._plan[1] <= 0 and self._pairs:
                self._pairs = []
                self._plan = self._two_loop()
        return self._plan

    def _two_loop(self) -> tuple[np.ndarray, float]:
        objective, point, pairs = self.objective, self.point, self._pairs
        stiffness = 1 + objective.bounds.stiffness(point.bounded_values)
        curvature = np.column_stack([stiffness, self.damping()])
        direction = np.empty_like(point.factor)
        if not pairs:
            slope = self._precondition(2 * curvature, point.gradient, direction)
            return direction, slope
        scale = pairs[-1][2] / max(self._precondition(curvature, pairs[-1][1], direction), 1e-300)
        self._scale = scale = min(max(scale, 1e-6), 1e6)
        shares, reduced = [0.0] * len(pairs), np.empty_like(direction)
        source, inner = point.gradient, objective.dot(pairs[-1][0], point.gradient)
        for i in reversed(range(len(pairs))):
            shares[i] = inner / pairs[i][2]
            inner = self._combine(source, -shares[i], pairs[i][1], pairs[max(i - 1, 0)][0], reduced)
            source = reduced
        self._precondition(curvature / scale, reduced, direction)
        inner = objective.dot(pairs[0][1], direction)
        for i, (move, _, pair_curvature) in enumerate(pairs):
            probe = pairs[i + 1][1] if i + 1 < len(pairs) else point.gradient
            share = shares[i] - inner / pair_curvature
            inner = self._combine(direction, share, move, probe, direction)
        factors.project_gradient(
            point.factor, objective.radius, direction, objective.sums, objective.n_threads
        )
        return direction, inner

    def _precondition(self, curvature: np.ndarray, vector: np.ndarray, out: np.ndarray) -> float:
        objective, factor = self.objective, self.point.factor
        weights = np.ascontiguousarray(self.point.gram.diagonal())
        # Padded, so that no two threads write to one cache line.
        scratch = np.empty((objective.n_threads, factor.shape[1] + 32), factor.dtype)
        factors.precondition(
            factor, objective.radius, weights, curvature, vector, out, scratch, objective.sums
        )
        return float(objective.sums.sum())
