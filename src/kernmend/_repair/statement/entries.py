"""A list of constrained entries of a symmetric matrix, on which sparse multipliers live."""

from dataclasses import dataclass

import numpy as np

from kernmend._core.linalg import matmul
from kernmend._ext.factors import add_sparse_product, sample_products
from kernmend._repair.statement.box import Box

# Past this share of the matrix, BLAS on a dense copy beats the sparse kernels.
_DENSE_SHARE = 1 / 40


@dataclass(frozen=True)
class Entries:
    """Positions on or above the diagonal, with their bounds. `copies` is 2 off the diagonal."""

    rows: np.ndarray
    columns: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    copies: np.ndarray

    @classmethod
    def of(cls, box: Box, rows: np.ndarray, columns: np.ndarray) -> "Entries":
        rows, columns = np.ascontiguousarray(rows, np.intp), np.ascontiguousarray(columns, np.intp)
        return cls(rows, columns, *box.at(rows, columns), 2.0 - (rows == columns))

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, which: np.ndarray) -> "Entries":
        return Entries(*(field[which] for field in vars(self).values()))

    def joined(self, other: "Entries") -> "Entries":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Entries(*(np.concatenate(pair) for pair in pairs))

    def dot(self, a: np.ndarray, b: np.ndarray) -> float:
        """The Frobenius inner product of two symmetric matrices given on these entries."""
        return float(np.add.reduce(self.copies * a * b))

    def clip(self, values: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(values, self.lower), self.upper)

    def multipliers(
        self, values: np.ndarray, previous: np.ndarray, step: float | np.ndarray
    ) -> np.ndarray:
        """Take a projected gradient step on the multipliers; they are positive at a lower bound."""
        shifted = values - previous / step
        return step * (self.clip(shifted) - shifted)

    def pressed_bounds(self, multipliers: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The bound that each multiplier presses on, or the clipped value where it is zero."""
        free = np.where(multipliers < 0, self.upper, self.clip(values))
        return np.where(multipliers > 0, self.lower, free)

    def add_to(self, matrix: np.ndarray, values: np.ndarray) -> None:
        total = matrix[self.rows, self.columns] + values
        matrix[self.rows, self.columns] = matrix[self.columns, self.rows] = total

    def add_product(
        self, values: np.ndarray, factor: np.ndarray, out: np.ndarray, n_threads: int = 1
    ) -> None:
        """Add (the symmetric matrix with these values) @ factor to `out`."""
        if len(self):
            add_sparse_product(self.rows, self.columns, values, factor, out, n_threads)

    def sample(self, left: np.ndarray, right: np.ndarray, n_threads: int = 1) -> np.ndarray:
        """Return these entries of `left @ right.T`."""
        out = np.zeros(len(self))
        if len(self) and left.shape[1]:
            sample_products(self.rows, self.columns, left, right, out, n_threads)
        return out

    def product(self, values: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """Like `add_product`, for callers that can afford an n x n temporary."""
        n = len(factor)
        if len(self) > max(n, _DENSE_SHARE * n * n):
            dense = np.zeros((n, n), factor.dtype)
            self.add_to(dense, values)
            return matmul(dense, factor)
        out = np.zeros_like(factor)
        self.add_product(values, factor, out)
        return out

    def sample_both(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return these entries of `left @ right.T + right @ left.T`, with the same proviso."""
        n = len(left)
        if len(self) > max(n, _DENSE_SHARE * n * n):
            dense = matmul(left, right.T)
            return np.add(
                dense[self.rows, self.columns], dense[self.columns, self.rows], dtype=float
            )
        return self.sample(left, right) + self.sample(right, left)
