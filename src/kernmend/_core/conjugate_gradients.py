"""The project's conjugate-gradient loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernmend._core.tasks import check_cancelled

LinearMap = Callable[[np.ndarray], np.ndarray]


class Solved(NamedTuple):
    solution: np.ndarray
    converged: bool


def dot_all(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.einsum("i,i->", a.ravel(), b.ravel()))


def dot_columns(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b)


def conjugate_gradients(
    apply: LinearMap,
    target: np.ndarray,
    *,
    most_steps: int,
    tol: float = 0.0,
    precondition: LinearMap = lambda residual: residual,
    dot: Callable[[np.ndarray, np.ndarray], Any] = dot_all,
) -> Solved:
    """Solve `apply(x) = target` from zero, until the residual is `tol` times the target.

    Both maps are positive definite under `dot`. With `dot_columns`, each column is a system of its
    own. A system stops where its curvature is not positive.
    """
    solution, residual = np.zeros_like(target), target.copy()
    direction, energy = np.zeros_like(target), 0.0
    squares = dot(residual, residual)
    enough = tol**2 * squares
    for _ in range(most_steps):
        check_cancelled()
        if np.all(squares <= enough):
            break
        descent = precondition(residual)
        previous, energy = energy, dot(residual, descent)
        direction *= _ratio(energy, previous)
        direction += descent
        image = apply(direction)
        length = _ratio(energy, dot(direction, image))
        if not np.any(length):
            break
        solution += length * direction
        residual -= length * image
        squares = dot(residual, residual)
    return Solved(solution, bool(np.all(squares <= enough)))


def _ratio(above: Any, below: Any) -> Any:
    """Zero where `below` is not positive."""
    if np.ndim(above):
        return np.divide(above, below, out=np.zeros_like(above), where=below > 0)
    return above / below if below > 0 else 0.0
