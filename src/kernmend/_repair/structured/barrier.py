"""The completion of largest determinant for any pattern, by Newton's method on the unknown entries.

No valid start is needed: the diagonal is raised by a `shift` that makes the matrix positive
definite, and each step lowers that as far as it safely can. At the maximum, the inverse is zero at
every unknown entry that is not at a bound.
"""

import numpy as np
from scipy import linalg, optimize
from scipy.linalg import blas, lapack

from kernmend._core.conjugate_gradients import conjugate_gradients
from kernmend._core.linalg import matmul, potrf
from kernmend._core.matrices.base import bands, mirror_upper
from kernmend._core.memory import require_memory
from kernmend._repair.solving.run import SolverRun
from kernmend._repair.structured.bound_barrier import BoundBarrier

# Conjugate gradients slow down near a singular completion. From then on, Newton's equations are
# solved directly, if they have no more unknowns than this and fit in memory.
_MOST_CG_STEPS, _MOST_DIRECT = 300, 4000
_PRODUCTS_PER_STEP = 6  # what the factorisations of a step cost
MATRICES_NEEDED, _MATRICES_FOR_BOUNDS, _VECTORS_PER_BOUND = 14, 8, 12
# The shift is lowered only from a point whose Newton step is this short, in the local norm.
_CENTRED = 0.7
_SHARE_TO_BOUNDARY = 0.8
# A rough solve can pass a point for the maximum, so closer ones must confirm a dead end.
_CONFIRMATIONS = 3

# The lower and upper bounds of the unknown entries above the diagonal, row by row.
Bounds = tuple[np.ndarray, ...]


class _Hessian:
    """Maps values D at the unknown entries to those of K D K, where K is the inverse matrix."""

    def __init__(self, known: np.ndarray, memory_limit: int) -> None:
        self.n, self.pairs = len(known), np.nonzero(np.triu(~known))
        count, spare = len(self.pairs[0]), memory_limit / 8 - MATRICES_NEEDED * known.size
        self._may_be_direct = count <= _MOST_DIRECT and count * (count + 500) <= spare
        self._is_direct = self._may_be_direct and count <= 2 * self.n + 100
        self.products = 0.0  # the work so far, in applications of the map

    def update(self, inverse: np.ndarray, extra: np.ndarray) -> None:
        """`extra` is added to the map's diagonal."""
        self._inverse, self._extra, self._root = inverse, extra, None
        self.products += _PRODUCTS_PER_STEP
        if not self._is_direct:
            return
        i, j = self.pairs
        self.products += (len(i) / self.n) ** 3 / 6
        hessian = np.empty((len(i), len(i)))
        for rows in bands(len(i), min(64, self.n)):
            first, second = inverse[i[rows]], inverse[j[rows]]
            hessian[rows] = first[:, i] * second[:, j] + first[:, j] * second[:, i]
        # Near a singular completion, this freezes the directions that rounding has swamped.
        hessian.ravel()[:: len(i) + 1] *= 1 + 1e-15 * (len(i) + 100)
        hessian.ravel()[:: len(i) + 1] += extra
        root, failed = potrf(hessian.T, lower=True, overwrite_a=True, clean=False)
        self._root = None if failed else root

    def spread(self, values: np.ndarray) -> np.ndarray:
        square = np.zeros((self.n, self.n))
        square[self.pairs] = square.T[self.pairs] = values
        return square

    def solve(self, target: np.ndarray, accuracy: float) -> np.ndarray:
        if self._root is not None:
            return lapack.dpotrs(self._root, target, lower=True)[0]
        inverse, (i, j) = self._inverse, self.pairs
        diagonal = inverse[i, i] * inverse[j, j] + inverse[i, j] ** 2 + self._extra
        root = np.sqrt(diagonal)

        def scaled(direction: np.ndarray) -> np.ndarray:
            self.products += 1
            direction = direction / root
            image = matmul(inverse, matmul(self.spread(direction), inverse))[self.pairs]
            return (image + self._extra * direction) / root

        solution, converged = conjugate_gradients(
            scaled, target / root, most_steps=_MOST_CG_STEPS, tol=accuracy
        )
        self._is_direct |= self._may_be_direct and not converged
        return solution / root


def maximise_determinant(
    start: np.ndarray, known: np.ndarray, bounds: Bounds | None, run: SolverRun, budget: float
) -> tuple[np.ndarray, float] | None:
    """Return the completion and its estimated error, or None if no valid one was found.

    `start` has a diagonal near 1, and a first guess at each unknown entry. The search gives up
    after `budget` products of the Hessian, or four times that once it holds a valid completion.
    """
    lower, upper = bounds or (np.array(-np.inf), np.array(np.inf))
    held = 8 * _VECTORS_PER_BOUND * int(np.sum(lower > -1) + np.sum(upper < 1))
    if bounds:
        held += 8 * _MATRICES_FOR_BOUNDS * known.size
        job, needed = "A completion within bounds", held + 8 * MATRICES_NEEDED * known.size
        require_memory(needed, run.memory_limit, job, "bound fewer unknown entries")
    hessian, matrix = _Hessian(known, run.memory_limit - held), start.copy()
    n, pairs = hessian.n, hessian.pairs
    barrier = BoundBarrier(values := matrix[pairs], lower, upper, n, run.tol)
    matrix[pairs] = matrix.T[pairs] = values
    diagonal, shift, decrement, dead_ends = matrix.ravel()[:: n + 1], 0.0, np.inf, 0
    if potrf(matrix, lower=True)[1]:
        shift = 0.1 - 1.5 * float(linalg.eigvalsh(matrix)[0])
    while True:
        diagonal[:] = start.diagonal() + shift
        root, failed = potrf(matrix, lower=True)
        if failed or hessian.products > (budget if shift else 4 * budget):
            return None
        inverse = lapack.dpotri(root, lower=True)[0].T
        mirror_upper(inverse, 1)
        hessian.update(inverse, barrier.curvature())
        accuracy = 1e-6 if dead_ends else 0.1 if shift else min(0.1, max(decrement, 1e-3))
        step = hessian.solve(gradient := inverse[pairs] + barrier.gradient(), accuracy)
        previous, decrement = decrement, np.sqrt(2 * abs(blas.ddot(step, gradient)))
        error = np.sqrt(2 * blas.ddot(step, step) / n) if decrement < 1 and not shift else 1.0
        slack = 2 * barrier.weight * barrier.count  # what the barrier can cost the log-determinant
        if not barrier.is_negligible:
            error = max(error, 2 * run.tol, min(slack**0.5, 1))
        if run.step(error, dict):
            return None if shift else (matrix, error)
        # At the maximum, trace(A K) <= n + slack - shift trace(K). A valid A keeps that above 0.
        lowering = shift > 0 and decrement < _CENTRED
        if lowering and shift * np.trace(inverse) * (1 - decrement) > 2 * (n + slack):
            if (dead_ends := dead_ends + 1) == _CONFIRMATIONS:
                return None
            lowering = False
        if lowering:
            dead_ends = 0
            step += hessian.solve(shift * matmul(inverse, inverse)[pairs], 0.03)
        change = hessian.spread(step)
        np.fill_diagonal(change, -shift * lowering)
        rates = barrier.rates(step)
        if lowering or decrement > 0.3:
            share = _step_length(root, change, lowering, rates, 2 * barrier.weight)
        else:
            share = min(1.0, 0.99 / max(-rates.min(initial=0), 1e-3))
        barrier.follow(rates, share)
        is_centred = not shift and share > 0.5 and decrement**2 < _CENTRED * slack
        if is_centred and not barrier.is_negligible:
            barrier.reduce_weight()
        change *= share
        matrix += change
        shift *= 1 - share * lowering
        if error <= run.tol and (error <= 0.01 * run.tol or decrement > previous / 2):
            return matrix, error


def _step_length(
    root: np.ndarray, change: np.ndarray, lowering: bool, gap_rates: np.ndarray, weight: float
) -> float:
    """Along a step, the determinant changes by the product of 1 + share * rate; gaps likewise."""
    relative = lapack.dsygst(change, root, lower=True)[0]
    rates = linalg.eigvalsh(relative, overwrite_a=True, check_finite=False, driver="ev")
    boundary = 1 / max(-rates[0], -gap_rates.min(initial=0), 1e-3)
    if lowering:
        return min(1.0, _SHARE_TO_BOUNDARY * boundary)

    def slope(share: float) -> float:
        own, gaps = (np.sum(r / (1 + share * r)) for r in (rates, gap_rates))
        return float(own + weight * gaps)

    if slope(farthest := 0.999 * boundary) >= 0 or slope(0) <= 0:
        return min(farthest, 1.0)
    return optimize.brentq(slope, 0, farthest, rtol=1e-3)
