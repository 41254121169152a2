"""Fit V V' to a matrix, with the length of each row of V held to a range, by L-BFGS.

Steps are measured in each row's own curvature, V' V plus its multiplier, so that one dominant
factor does not slow the others. A row that presses on a limit moves along it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from kernmend._core.linalg import matmul
from kernmend._repair.solving.quasi_newton import cached_rows, inner

# Keeps the curvature invertible where a column dies, relative to the strongest column.
_LEAST_CURVATURE = 1e-12


@dataclass(frozen=True)
class Fit:
    """Minimise sum(weights (V V' - target)^2) / 4, with `shortest <= |v_i|^2 <= longest`.

    With `tops_up`, a diagonal entry that falls short costs nothing: it gets a variance of its own.
    """

    target: np.ndarray
    weights: np.ndarray | None
    shortest: np.ndarray
    longest: np.ndarray
    tops_up: bool

    @cached_property
    def row_weights(self) -> np.ndarray:
        """w such that outer(w, w) is about the weights."""
        if self.weights is None:
            return np.ones(len(self.target))
        means = self.weights.mean(axis=1)
        return np.maximum(means, 1e-6 * means.max()) / np.sqrt(means.mean())

    def feasible(self, factor: np.ndarray) -> np.ndarray:
        squares = np.vecdot(factor, factor)
        allowed = np.minimum(np.maximum(squares, self.shortest), self.longest)
        return factor * np.sqrt(allowed / np.where(squares > 0, squares, 1))[:, None]

    def residual(self, factor: np.ndarray, rows: slice) -> np.ndarray:
        residual = matmul(factor[rows], factor.T)
        residual -= self.target[rows]
        if self.tops_up:
            diagonal = residual.ravel()[rows.start :: len(factor) + 1]
            np.maximum(diagonal, 0, out=diagonal)
        return residual

    def at(self, factor: np.ndarray) -> "Point":
        factor, objective = self.feasible(factor), 0.0
        gradient = np.empty_like(factor)
        for rows in cached_rows(len(factor)):
            residual = self.residual(factor, rows)
            weighted = residual if self.weights is None else residual * self.weights[rows]
            objective += inner(weighted, residual) / 4
            gradient[rows] = matmul(weighted, factor)
        return Point(self, factor, objective, gradient)


@dataclass
class Point:
    fit: Fit
    factor: np.ndarray
    objective: float
    gradient: np.ndarray

    def moved(self, step: np.ndarray) -> "Point":
        return self.fit.at(self.factor + step)

    def settle(self) -> "Point":
        """Find the rows that press on a limit, and keep the part of the gradient along it."""
        fit, factor, weights = self.fit, self.factor, self.fit.row_weights[:, None]
        self.gram = matmul(factor.T, factor * weights)
        self.strengths, self._axes, _ = lapack.dsyev(self.gram)
        squares = np.vecdot(factor, factor)
        longest, shortest = (
            squares >= fit.longest * (1 - 1e-12),
            squares <= fit.shortest * (1 + 1e-12),
        )
        pressure = -np.vecdot(self.gradient, factor) / np.where(squares > 0, squares, 1)
        curvature = weights * (self.strengths + _LEAST_CURVATURE * self.strengths[-1] + 1e-200)
        self._inverse = 1 / (curvature + (np.maximum(pressure, 0) * longest)[:, None])
        self._inverse[fit.longest == 0] = 0
        self._bent = self._scaled(factor)
        outward = np.vecdot(self._bent, self.gradient) < 0
        held = np.where(outward, longest, shortest) & (squares > 0)
        self._normal = held / np.where(held, np.vecdot(self._bent, factor), 1)
        self.multipliers = pressure * held
        self.slope = self.gradient + self.multipliers[:, None] * factor
        return self

    def _scaled(self, rows: np.ndarray) -> np.ndarray:
        return matmul(matmul(rows, self._axes) * self._inverse, self._axes.T)

    def along_limits(self, step: np.ndarray) -> np.ndarray:
        return step - (np.vecdot(step, self.factor) * self._normal)[:, None] * self._bent

    def preconditioned(self, slope: np.ndarray) -> np.ndarray:
        return self.along_limits(self._scaled(slope))

    def relative_size(self, step: np.ndarray) -> float:
        """About how far a step moves V V', relative to the target's diagonal."""
        weighted = step * self.fit.row_weights[:, None]
        moved = 2 * inner(matmul(step, self.gram), weighted)
        diagonal = self.fit.target.diagonal() * self.fit.row_weights
        return float(np.sqrt(abs(moved) / max(inner(diagonal, diagonal), moved, 1e-300)))
