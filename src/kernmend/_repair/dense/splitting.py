"""ADMM's iteration, with a penalty for each row and most decompositions replaced by products.

With the penalty sqrt(p_i p_j) on entry (i, j), rows and columns are scaled by p^(1/4), which keeps
a matrix PSD and makes the penalty 1. One step is then the fixed-point map
Y = psd(V), X = clip((W A + 2 Y - V) / (W + 1)), V += X - Y.
Between decompositions psd is replaced by its linearisation. Matrices are packed triangles.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from kernmend._core.anderson import Anderson
from kernmend._core.matrices.base import mirror_upper
from kernmend._repair.dense.decomposition import Decomposition
from kernmend._repair.dense.jacobian import Jacobian
from kernmend._repair.statement.box import Box

_MEMORY = 6
_RELAXATION = 1.5
_MOST_LINEAR_STEPS = 12
# Penalties are reviewed after this many steps, then ever more rarely, unless steps are this fast.
_FIRST_REVIEW, _FAST_RATE = 8, 0.65
# A review changes no penalty by more than the first factor, and none for less than the second.
_LARGEST_CHANGE, _LEAST_CHANGE = 30.0, 2.5


def packed(matrix: np.ndarray) -> np.ndarray:
    """Return the upper triangle by columns, of a matrix that is symmetric or in Fortran order."""
    by_columns = matrix if matrix.flags.f_contiguous else matrix.T
    return lapack.get_lapack_funcs("trttp", (matrix,))(by_columns)[0]


def triangle(values: np.ndarray, n: int) -> np.ndarray:
    return lapack.get_lapack_funcs("tpttr", (values,))(n, values)[0]


def unpacked(values: np.ndarray, n: int) -> np.ndarray:
    matrix = triangle(values, n)
    mirror_upper(matrix, 1)
    return matrix.T


def norm_of(values: np.ndarray) -> float:
    """The Frobenius norm, but for the diagonal's being counted twice."""
    return (2 * float(blas.get_blas_funcs("dot", (values,))(values, values))) ** 0.5


@dataclass
class Iterate:
    """V, Y and X - Y for these penalties, which `scale` turns back into the matrix's units."""

    point: np.ndarray
    psd: np.ndarray
    residual: np.ndarray
    residual_norm: float
    penalty: np.ndarray
    scale: np.ndarray
    n_steps: int


class Splitting:
    def __init__(
        self, start: np.ndarray, weights: np.ndarray, box: Box, eigen: Decomposition
    ) -> None:
        self.eigen, self.n = eigen, box.n
        self._diagonal = np.cumsum(np.arange(1, self.n + 1)) - 1
        self.start, self.weights = packed(start), packed(weights) if weights.ndim else weights
        self._bounds = [packed(b) if b.ndim else b for b in (box.lower, box.upper)]
        self._box, self._n_steps = box, 0
        self.latest: Iterate | None = None

    def iterates(self, point: np.ndarray, penalty: np.ndarray, aim: float) -> Iterator[Iterate]:
        """Yield the best iterate after each decomposition. No residual below `aim` is wanted."""
        self._set_penalty(penalty)
        current = reviewed = self.evaluate(point * self._scale)
        period, trust, most, best = _FIRST_REVIEW, 0.3, _MOST_LINEAR_STEPS, current.residual_norm
        while True:
            yield current
            enough = min(aim * norm_of(current.psd), current.residual_norm / 8)
            goal = max(trust * current.residual_norm, enough)
            point, psd, onward, promised = self._linear_steps(current, goal, most)
            self.eigen.expect(promised, self.n**2)
            if (steps := self._n_steps - reviewed.n_steps) >= period:
                is_slow = promised > _FAST_RATE**steps * reviewed.residual_norm
                if is_slow and (factor := self._balance(reviewed, point, psd)) is not None:
                    psd, slack = psd / self._scale, (psd - point) * self._scale
                    self._set_penalty(self._penalty * factor)
                    current = reviewed = self.evaluate(psd * self._scale - slack / self._scale)
                    period, trust, best = period + 2, 0.3, current.residual_norm
                    continue
                reviewed = current
            trial = self.evaluate(onward)
            if trial.residual_norm <= (1.5 if current.residual_norm == best else 1) * best:
                # The linearisation's error falls with the power 1.5 of the step.
                fall = trial.residual_norm / max(current.residual_norm, 1e-200)
                miss = fall if trial.residual_norm > promised else 0.8 * min(fall, trust)
                trust = min(max(miss * fall**0.5, 3e-3), 0.7)
                most = min(2 * most, _MOST_LINEAR_STEPS)
            else:  # a plain step never raises the residual
                yield current
                trial = self.evaluate(current.point + current.residual)
                trust, most, best = 0.7, max(most // 3, 1), trial.residual_norm
            current, best = trial, min(best, trial.residual_norm)

    def evaluate(self, point: np.ndarray) -> Iterate:
        eigen = self.eigen
        eigen.vectors = unpacked(point.astype(eigen.vectors.dtype, copy=False), self.n)
        eigen.decompose()
        from_negative = 2 * eigen.n_nonpositive < self.n
        part = np.zeros_like(eigen.vectors)
        (eigen.remove_negative_part if from_negative else eigen.positive_part)(part)
        psd = point + packed(part) if from_negative else packed(part).astype(float, copy=False)
        residual = np.clip(self._unclipped(point, psd), self._lower, self._upper)
        residual -= psd
        self._n_steps += 1
        self.latest = Iterate(
            point, psd, residual, norm_of(residual), self._penalty, self._scale, self._n_steps
        )
        return self.latest

    def _set_penalty(self, penalty: np.ndarray) -> None:
        root = penalty**0.25
        self._penalty, self._scale = penalty, packed(np.outer(root, root))
        stiffness = self.weights / self._scale**2
        self._give = 1 / (1 + stiffness)
        self._pull = stiffness * self._give * self._scale * self.start
        self._lower, self._upper = (bound * self._scale for bound in self._bounds)
        for bound, own in zip((self._lower, self._upper), self._box.diagonal.T, strict=True):
            bound[self._diagonal] = own * root * root

    def _unclipped(self, point: np.ndarray, psd: np.ndarray) -> np.ndarray:
        values = 2 * psd
        values -= point
        values *= self._give
        values += self._pull
        return values

    def _linear_steps(
        self, at: Iterate, goal: float, most: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Return the last V, its Y, the V after it, and the residual. Changes need only float32."""
        unit = np.float64(max(at.residual_norm, 1e-200))
        with np.errstate(over="ignore"):
            free, lower, upper = (
                np.multiply(values - at.psd, 1 / unit, out=np.empty(len(values), np.float32))
                for values in (self._unclipped(at.point, at.psd), self._lower, self._upper)
            )
        give, jacobian = self._give.astype(np.float32), Jacobian(self.eigen, np.float32)
        anderson, residual = Anderson(_MEMORY), np.clip(free, lower, upper)
        onward = np.float32(_RELAXATION) * residual
        anderson.mix(onward, residual)
        for _ in range(most):
            move = onward
            change = packed(jacobian.apply_dense(triangle(move, self.n)))
            residual = 2 * change
            residual -= move
            residual *= give
            residual += free
            np.clip(residual, lower, upper, out=residual)
            residual -= change
            onward = anderson.mix(move + np.float32(_RELAXATION) * residual, residual)
            self._n_steps += 1
            if (promised := norm_of(residual) * unit) < 2 * goal:
                break
        return at.point + unit * move, at.psd + unit * change, at.point + unit * onward, promised

    def _balance(self, earlier: Iterate, point: np.ndarray, psd: np.ndarray) -> np.ndarray | None:
        """Return factors for the penalties that would make Y and Y - V move equally in each row."""
        primal = psd - earlier.psd
        moved, dual_moved = (self._row_norms(m) for m in (primal, primal - point + earlier.point))
        if not moved.any() and not dual_moved.any():
            return None
        logs = np.log(dual_moved + dual_moved.mean() / 100 + 1e-200)
        logs -= np.log(moved + moved.mean() / 100 + 1e-200)
        if np.abs(logs).max() < np.log(_LEAST_CHANGE) or np.square(logs).mean() < 0.1:
            return None
        return np.clip(np.exp(logs), 1 / _LARGEST_CHANGE, _LARGEST_CHANGE)

    def _row_norms(self, values: np.ndarray) -> np.ndarray:
        squares = triangle(values * values, self.n)
        return np.sqrt(squares.sum(axis=0) + squares.sum(axis=1))
