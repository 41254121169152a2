"""The derivative of X = psd(A + Z) on a list of entries.

With eigenvectors P it maps H to P (W * (P' H P)) P', where W is 1 between positive eigenvalues, 0
between the others, and l_a / (l_a - l_b) across. Only rows of the smaller side are ever formed.
"""

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import lapack

from kernmend._base.linalg import matmul
from kernmend.calibration.dense.dual import DualProblem
from kernmend.calibration.entries import Entries

_DIRECT_FLOPS = 4e6


class Jacobian:
    def __init__(self, problem: DualProblem, dtype: DTypeLike) -> None:
        split, spectrum = problem.n_nonpositive, problem.spectrum
        self.from_negative = 2 * split < problem.n
        side = slice(0, split) if self.from_negative else slice(split, None)
        self.vectors = problem.vectors.astype(dtype, copy=False)
        self.side = np.ascontiguousarray(self.vectors[side].T)
        own = np.abs(spectrum[side])[:, None]
        self.weights = (own / (own + np.abs(spectrum) + np.finfo(spectrum.dtype).tiny)).astype(
            dtype
        )
        self.weights[:, side] = 0.5  # this block is counted twice

    def apply(self, entries: Entries, values: np.ndarray) -> np.ndarray:
        if not self.side.shape[1]:
            return self._complete(values, np.zeros_like(values))
        core = matmul(entries.product(values, self.side).T, self.vectors.T)
        core *= self.weights
        return self._complete(
            values, entries.sample_both(matmul(self.vectors.T, core.T), self.side)
        )

    def diagonal(self, entries: Entries) -> np.ndarray:
        """Return its diagonal: exact on the matrix's diagonal, and the main term off it."""
        spread = matmul(np.square(self.vectors).T, self.weights.T)
        return np.maximum(self._complete(1.0, entries.sample_both(spread, self.side**2)), 1e-8)

    def solve(
        self, entries: Entries, target: np.ndarray, ridge: float, accuracy: float
    ) -> np.ndarray:
        """Return d with (J + ridge) d = target, to a relative `accuracy`."""
        if len(entries) ** 2 * self.weights.size < _DIRECT_FLOPS:
            return self._solve_directly(entries, target, ridge)
        scale = entries.dot(target, target) ** 0.5
        inverse = 1 / (self.diagonal(entries) + ridge)
        solution, residual = np.zeros_like(target), target / scale
        direction = inverse * residual
        energy = entries.dot(residual, direction)
        for _ in range(200):
            image = self.apply(entries, direction) + ridge * direction
            curvature = entries.dot(direction, image)
            if curvature <= 0:
                break
            solution += energy / curvature * direction
            residual -= energy / curvature * image
            if entries.dot(residual, residual) <= accuracy**2:
                break
            previous, energy = energy, entries.dot(residual, inverse * residual)
            direction = inverse * residual + energy / previous * direction
        return scale * solution if solution.any() else target

    def _solve_directly(self, entries: Entries, target: np.ndarray, ridge: float) -> np.ndarray:
        rows, columns, full = entries.rows, entries.columns, self.vectors.T
        basis = self.side[rows, :, None] * full[columns, None, :]
        basis += self.side[columns, :, None] * full[rows, None, :]
        basis = basis.reshape(len(entries), -1).astype(float, copy=False)
        # Written for d * copies, the system is symmetric.
        system = matmul(basis * self.weights.reshape(-1), basis.T)
        system *= -0.5 if self.from_negative else 0.5
        system.reshape(-1)[:: len(system) + 1] += (ridge + self.from_negative) / entries.copies
        _, solution, info = lapack.dposv(system.T, target, overwrite_a=True)
        return target if info else solution / entries.copies

    def _complete(self, whole: np.ndarray | float, part: np.ndarray) -> np.ndarray:
        return whole - part if self.from_negative else part
