"""Calibrate the estimates of new rows against a calibrated matrix that stays as it is.

With the matrix V V', a new row's affinities k and own entry d keep it positive semi-definite
exactly if k = V v for some v with |v|^2 <= d. The nearest such k to the estimate a has
(V'V + mu I) v = V'a for the least mu >= 0 that keeps v that short: the equation that the rows of
the solution themselves meet.
"""

from dataclasses import dataclass

import numpy as np

from kernmend._core.linalg import eigenpairs, matmul
from kernmend._core.memory import require_memory

_ROUNDING = 4  # in units of the largest eigenvalue's last place


@dataclass(frozen=True)
class RowSpace:
    """The eigenvectors of a calibrated matrix whose eigenvalues are positive beyond rounding."""

    basis: np.ndarray
    eigenvalues: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray, factor: np.ndarray | None = None) -> "RowSpace":
        """Decompose `matrix`, through its n x k `factor` if it has one."""
        if factor is None:
            n = len(matrix)
            require_memory(24 * n * n, None, f"The eigenvectors of {n:,} rows", "fit fewer rows")
            values, vectors = eigenpairs(matrix.astype(np.float64, copy=False))
        else:
            factor = factor.astype(np.float64)
            values, vectors = eigenpairs(matmul(factor.T, factor))
        kept = values > _ROUNDING * np.finfo(matrix.dtype).eps * values[-1]
        values, vectors = values[kept], vectors[:, kept]
        return cls(vectors if factor is None else matmul(factor, vectors / np.sqrt(values)), values)

    def place(self, estimates: np.ndarray, diagonal: float | None) -> np.ndarray:
        """Return the nearest valid row to each row of `estimates`.

        `diagonal` is a new row's affinity with itself, or None if that is free.
        """
        coordinates = matmul(estimates.astype(np.float64, copy=False), self.basis)
        if diagonal is not None:
            shifts = _least_shifts(coordinates**2 * self.eigenvalues / diagonal, self.eigenvalues)
            coordinates *= self.eigenvalues / (self.eigenvalues + shifts)
        return matmul(coordinates, self.basis.T).astype(estimates.dtype, copy=False)


def _least_shifts(weights: np.ndarray, eigenvalues: np.ndarray) -> np.ndarray:
    """Return for each row the least mu >= 0 with sum(weights / (eigenvalues + mu)^2) <= 1."""
    shifts = np.zeros((len(weights), 1), weights.dtype)
    rows = np.arange(len(weights))
    for _ in range(60):
        inverse = 1 / (eigenvalues + shifts[rows])
        terms = weights[rows] * inverse**2
        squares = terms.sum(axis=1)
        is_long = squares > 1 + 1e-12
        if not is_long.any():
            break
        slopes = np.einsum("ij,ij->i", terms, inverse)[is_long]
        rows, squares = rows[is_long], squares[is_long]
        # Newton's method on 1 / |v|, which is concave in mu: the steps never overshoot.
        shifts[rows, 0] += squares / slopes * (np.sqrt(squares) - 1)
    return shifts
