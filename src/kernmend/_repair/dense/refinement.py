"""Finish a nearly valid matrix from one decomposition in float32.

When only the diagonal is constrained and its multipliers have little way to go, the negative
eigenvectors move little. They are corrected in float64 against the other eigenpairs, which stay as
they are, while the multipliers converge. A step costs about a tenth of a decomposition.
"""

import math

import numpy as np
from scipy import linalg

from kernmend._core.linalg import matmul
from kernmend._repair.dense.dual import DualPoint, DualProblem
from kernmend._repair.dense.jacobian import Jacobian

# Shares of n: the most vectors that are worth refining, and the positive ones refined with them.
_MOST_VECTORS, _BUFFER = 0.3, 0.03
_FEWEST_ROWS = 250
_MOST_STEPS = 16
# A step must shrink the residual at least so much, or decompositions are the faster way.
_SLOWEST_RATE = 0.5


def _window(problem: DualProblem) -> int:
    return problem.n_nonpositive + int(_BUFFER * problem.n)


def is_refinable(problem: DualProblem, point: DualPoint) -> bool:
    """Whether the next step is short, against the gap from zero to the vectors that stay."""
    n, window = problem.n, _window(problem)
    if n < _FEWEST_ROWS or window > _MOST_VECTORS * n or len(problem.entries) > n:
        return False
    return bool(problem.trace) and 2 * point.residual.std() < problem.spectrum[window]


def refine(
    problem: DualProblem, point: DualPoint, limit: float
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return multipliers, and W if A + Z + W W' is then right to `limit` in each row."""
    window, start, entries = _window(problem), problem.given, problem.entries
    others, far = problem.vectors[window:], problem.spectrum[window:, None]
    curvature = Jacobian(problem, np.float32).diagonal(entries)
    basis, values = problem.vectors[:window].T.astype(float), problem.spectrum[:window]
    multipliers, residual, misfit = point.multipliers, point.residual, np.zeros_like(basis)
    error = 2 * point.residual_norm
    for _ in range(_MOST_STEPS):
        step = residual / curvature
        misfit += (step - step.mean())[:, None] * basis
        gaps = np.maximum(
            far + (multipliers + step - point.multipliers).mean() - values, far[0] / 2
        )
        along = matmul(others, misfit.astype(others.dtype)) / gaps.astype(others.dtype)
        basis -= matmul(others.T, along)
        image = matmul(start, basis) + (multipliers + step)[:, None] * basis
        values, turn = linalg.eigh(matmul(basis.T, image), matmul(basis.T, basis), driver="gvd")
        basis = matmul(basis, turn)
        misfit = matmul(image, turn) - basis * values
        count = int(values.searchsorted(0))
        factor = basis[:, :count] * np.sqrt(-values[:count])
        diagonal = start.diagonal() + multipliers + step + np.einsum("ij,ij->i", factor, factor)
        residual = entries.lower - diagonal
        earlier, error = (
            error,
            math.hypot(linalg.norm(residual), np.sqrt(np.square(misfit[:, :count]).sum())),
        )
        if count == window or not error < _SLOWEST_RATE * earlier:
            break
        multipliers = multipliers + step
        if error <= limit * problem.n**0.5:
            return multipliers, factor
    return multipliers, None
