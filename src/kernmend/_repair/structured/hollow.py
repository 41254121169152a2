"""The nearest Euclidean distances to a complete matrix without weights, by Newton's method.

Squared distances are Euclidean if their diagonal is zero and their Gram matrix is PSD. The dual
has one variable for each diagonal entry: with G the Gram matrix of `squares + diag(y)` and N its
negative part, the objective is |y|^2 / 2 - 2 |N|^2.
"""

from collections.abc import Iterator

import numpy as np

from kernmend._core.conjugate_gradients import conjugate_gradients
from kernmend._core.linalg import Eigensolver, matmul

_MOST_HALVINGS = 10
_MOST_CG_STEPS = 50


def gram_of(squares: np.ndarray) -> np.ndarray:
    """The inner products about the points' centre, as in principal coordinates analysis."""
    halves = squares.mean(axis=0) / 2 - squares.mean() / 4
    return np.add.outer(halves, halves) - squares / 2


class _Dual:
    def __init__(self, squares: np.ndarray, y: np.ndarray, solver: Eigensolver) -> None:
        self.y, self.vectors, self._solver = y, gram_of(squares + np.diag(y)), solver
        self.values = solver.decompose(self.vectors).copy()
        self.vectors -= self.vectors.mean(axis=1, keepdims=True)  # the constant one plays no part
        self.split = int(self.values.searchsorted(0, side="right"))
        negative, vectors = self.values[: self.split], self.vectors[: self.split]
        self.gradient = y + 2 * np.einsum("a,ai,ai->i", negative, vectors, vectors)
        self.objective = np.sum(y**2) / 2 - 2 * np.sum(negative**2)
        self.norm = float(np.sqrt(np.sum(self.gradient**2)))

    def gram(self) -> np.ndarray:
        gram = np.empty_like(self.vectors)
        self._solver.rebuild(self.vectors[self.split :], self.values[self.split :], gram)
        return gram

    def newton_step(self, accuracy: float) -> np.ndarray:
        n, vectors, negative = len(self.y), self.vectors, self.vectors[: self.split]
        own = self.values[: self.split, None]
        weights = np.ones((self.split, n))
        weights[:, self.split :] = 2 * own / (own - self.values[self.split :])

        def hessian(h: np.ndarray) -> np.ndarray:
            core = matmul(negative * h, vectors.T) * weights
            return h - np.einsum("ai,ai->i", negative, matmul(core, vectors))

        diagonal = 1 - np.einsum("ai,ai->i", negative**2, matmul(weights, vectors**2))
        return conjugate_gradients(
            hessian,
            -self.gradient,
            most_steps=_MOST_CG_STEPS,
            tol=accuracy,
            precondition=lambda h: h / diagonal,
        ).solution


def newton_grams(squares: np.ndarray, size: float) -> Iterator[tuple[np.ndarray, float]]:
    """Yield ever better Gram matrices and their error relative to `size`, until rounding stalls."""
    solver = Eigensolver(len(squares), float)
    point = _Dual(squares, np.zeros(len(squares)), solver)
    first_norm, noise = point.norm, 1e-14 * size**2
    while True:
        # What is left on the diagonal spreads over its whole row and column.
        yield point.gram(), 2 * len(squares) ** 0.5 * point.norm / size
        step = point.newton_step(0.02 * min(point.norm / first_norm, 1) + 1e-5)
        slope = float(np.sum(step * point.gradient))
        for share in 0.5 ** np.arange(_MOST_HALVINGS):
            trial = _Dual(squares, point.y + share * step, solver)
            fall = point.objective - trial.objective
            if trial.norm < point.norm if -slope < noise else fall >= -1e-4 * share * slope:
                break
        else:
            return
        point = trial
