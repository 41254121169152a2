"""Preconditioned L-BFGS on the spheres. A step costs one product with A."""

from collections.abc import Callable

import numpy as np

from kernmend._core.linalg import team_matmul
from kernmend._ext import factors
from kernmend._repair.factored.objective import FactorObjective, FactorPoint, Known
from kernmend._repair.factored.ritz import Ritz
from kernmend._repair.factored.trail import Trail

# n x k arrays alive at once: two points of three, a direction, the pairs and some scratch.
ARRAYS_NEEDED = 14
_ERROR_PER_STEP = 1.8


class Descent:
    """Holds the current point, and estimates its distance from the optimum at this rank."""

    def __init__(self, objective: FactorObjective, point: FactorPoint) -> None:
        self.objective, self.point = objective, point
        self.is_stuck = False
        self._pairs: list[tuple[np.ndarray, np.ndarray, float]] = []
        self.trail = Trail(len(point.factor), point.factor.dtype, objective.n_threads)
        self.trail.add(point.factor)
        self._scale = 0.5
        self._plan: tuple[np.ndarray, float] | None = None

    def replace_point(self, point: FactorPoint) -> None:
        self.point, self._plan, self.is_stuck = point, None, False

    def step_error(self) -> float:
        """The distance of V V' from the optimum as the quasi-Newton model sees it."""
        slope = max(self._planned()[1], 0.0)
        # A few stiff directions shorten the whole step, but leave the others as far to go.
        return _ERROR_PER_STEP * (slope / min(2 * self._scale, 1.0)) ** 0.5

    def error(self) -> float:
        """The same, raised if V V' has been moving too steadily for that to be true."""
        return max(self.step_error(), self.trail.remaining())

    def step(self) -> None:
        objective, point = self.objective, self.point
        direction, slope = self._planned()
        self._plan = None
        memory = 3 if point.factor.size > 2**16 else 10
        self._pairs = self._pairs[1 - memory :]
        length, weights = 1.0, point.gram.diagonal().copy()
        for _ in range(8):
            moved = self._move(point.factor, -length, direction, weights, np.empty_like(direction))
            trial = objective.at(moved, point.known)
            fall = point.value - trial.value
            if abs(fall) < 4 * objective.noise(point):
                # Rounding hides the difference of the values, but not the mean of the slopes.
                fall = length * (slope + objective.dot(trial.gradient, direction)) / 2
            if fall > 0:
                self._accept(trial, fall)
                return
            del trial, moved
            length *= max(0.1, length * slope / (2 * (length * slope - fall))) if slope > 0 else 0.1
        self.is_stuck, self._pairs = not self._pairs, []
        self.trail.add(point.factor)

    def ritz(self) -> Ritz:
        return Ritz.of(self.objective, self.point, float(self._stiffness().mean()))

    def reweigh(self, ritz: Ritz, count: int, floor: float, added: np.ndarray, exact: bool) -> None:
        """Step from the first `count` Ritz vectors, at their weights or `floor`, and `added`.

        Descent is slow to move the weights of weak columns, and this sets them all at once. It
        also leaves the columns orthogonal, as the preconditioner assumes. It costs one product.
        """
        objective, point, n_threads = self.objective, self.point, self.objective.n_threads
        self._pairs, self._plan, dtype = [], None, point.factor.dtype
        weights = np.maximum(ritz.values[:count], floor).astype(dtype)
        turn = ritz.turn[:, :count] * np.sqrt(weights)
        shape = len(point.factor), count + added.shape[1]
        origin, product = np.zeros(shape, dtype), np.zeros(shape, dtype)
        factor = team_matmul(point.factor, turn, n_threads)
        team_matmul(point.product, turn, n_threads, product[:, :count])
        origin[:, :count] = factor
        residual = factor * (ritz.values[:count] + ritz.shift).astype(dtype)
        residual -= point.row_multipliers[:, None].astype(dtype) * factor
        residual -= product[:, :count]
        push = objective.bounds.push(point.bounded_values)
        objective.bounds.entries.add_product(-push, factor, residual, n_threads)
        curvature = np.outer(self._stiffness().astype(dtype), weights)
        curvature += point.damping[:, None].astype(dtype)
        soften = self._softener(weights)
        residual = soften(np.divide(soften(residual), curvature, out=residual))
        self._move(factor, -min(self._scale, 1.0), residual, weights, factor)
        del residual, curvature
        factor = np.hstack([factor, added]) if added.size else factor
        rounded = np.append(
            np.einsum("i,ij,ij->j", point.rounded, turn, turn), np.zeros(added.shape[1])
        )
        self.replace_point(objective.at(factor, None if exact else Known(origin, product, rounded)))
        self.trail.add(self.point.factor)

    def _softener(self, weights: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return what goes on both sides of the rows' preconditioner. It works in place."""
        negatives, n_threads = self.objective.negatives, self.objective.n_threads
        if negatives is None:
            return lambda block: block
        shares = negatives.shares(weights, self.point.damping)
        return lambda block: negatives.soften(block, shares, n_threads)

    def _stiffness(self) -> np.ndarray:
        return 1 + self.objective.bounds.stiffness(self.point.bounded_values)

    def _curvature(self) -> np.ndarray:
        """For each row: a multiple of the columns' weights, and a constant."""
        return np.column_stack([self._stiffness(), self.point.damping])

    def _move(
        self,
        start: np.ndarray,
        length: float,
        direction: np.ndarray,
        weights: np.ndarray,
        out: np.ndarray,
    ) -> np.ndarray:
        radius, scratch = self.objective.radius, self.objective.scratch(start)
        factors.move_rows(
            start, length, direction, radius, weights, self._curvature(), out, scratch
        )
        return out

    def _accept(self, trial: FactorPoint, fall: float) -> None:
        old, objective = self.point, self.objective
        move = np.subtract(trial.factor, old.factor, out=old.factor)
        curvature = self._combine(trial.gradient, -1.0, old.gradient, move, old.product)
        if curvature > objective.eps * fall:
            self._pairs.append((move, old.product, curvature))
        self.point = trial
        self.trail.add(trial.factor)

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
        curvature = self._curvature()
        direction, soften = np.empty_like(point.factor), self._softener(point.gram.diagonal())
        reduced, shares = (pairs[-1][1] if pairs else point.gradient).copy(), [0.0] * len(pairs)
        if not pairs:
            slope = self._precondition(2 * curvature, soften(reduced), direction)
            return soften(direction), slope
        model = self._precondition(curvature, soften(reduced), direction)
        self._scale = scale = min(max(pairs[-1][2] / max(model, 1e-300), 1e-6), 1e6)
        source, inner = point.gradient, objective.dot(pairs[-1][0], point.gradient)
        for i in reversed(range(len(pairs))):
            shares[i] = inner / pairs[i][2]
            inner = self._combine(source, -shares[i], pairs[i][1], pairs[max(i - 1, 0)][0], reduced)
            source = reduced
        self._precondition(curvature / scale, soften(reduced), direction)
        inner = objective.dot(pairs[0][1], soften(direction))
        for i, (move, _, pair_curvature) in enumerate(pairs):
            probe = pairs[i + 1][1] if i + 1 < len(pairs) else point.gradient
            share = shares[i] - inner / pair_curvature
            inner = self._combine(direction, share, move, probe, direction)
        return direction, inner

    def _precondition(self, curvature: np.ndarray, vector: np.ndarray, out: np.ndarray) -> float:
        objective, factor = self.objective, self.point.factor
        weights, scratch = self.point.gram.diagonal().copy(), objective.scratch(factor)
        factors.precondition(
            factor, objective.radius, weights, curvature, vector, out, scratch, objective.sums
        )
        return float(objective.sums.sum())
