"""A low-rank stand-in for a matrix, which exact products correct."""

from functools import cached_property

import numpy as np
from scipy import linalg

from kernmend._core.linalg import eigenpairs, orthonormal_columns, remove_span, team_matmul
from kernmend._core.matrices.base import Span, SymmetricMatrix
from kernmend._core.matrices.rounded import rounded_product

_RIDGE, _ROUNDING = 1e-4, 1e-6


class Surrogate:
    """`basis diag(weights) basis' + diag(diagonal)`, plus `U R' + R U'` for each correction.

    A correction is the array [U, R]. All the U together have orthonormal columns, and on their span
    the surrogate equals `exact`.
    """

    def __init__(
        self, exact: SymmetricMatrix, basis: np.ndarray, weights: np.ndarray, diagonal: np.ndarray
    ) -> None:
        self.exact, self.basis, self.weights, self.diagonal = exact, basis, weights, diagonal
        self.n, self.dtype, self.n_threads = len(basis), basis.dtype, exact.n_threads
        self.corrections: list[np.ndarray] = []

    @property
    def n_covered(self) -> int:
        return sum(correction.shape[1] for correction in self.corrections) // 2

    @property
    def depth(self) -> int:
        """A product costs as much as one with a matrix of this many columns."""
        return 2 * self.basis.shape[1] + 4 * self.n_covered

    @property
    def nbytes(self) -> int:
        return self.basis.nbytes + sum(correction.nbytes for correction in self.corrections)

    @property
    def least_bytes(self) -> int:
        return self.exact.least_bytes + self.basis.nbytes

    @cached_property
    def _gram(self) -> np.ndarray:
        return team_matmul(self.basis.T, self.basis, self.n_threads).astype(float)

    def miniature(self, index: np.ndarray) -> "Surrogate":
        """The block of these rows, mended to have the eigenvalues of the whole, in proportion."""
        part = self.basis[index]
        own = team_matmul(part.T, part, self.n_threads).astype(float)
        roots = [
            linalg.cholesky(gram + np.diag(_RIDGE * self._gram.diagonal()))
            for gram in (own, self._gram * (len(index) / self.n))
        ]
        part = team_matmul(part, linalg.solve_triangular(*roots).astype(self.dtype), self.n_threads)
        return Surrogate(
            self.exact, part, self.weights, self.diagonal[index] * (len(index) / self.n)
        )

    def squares(self) -> float:
        """The squared norm of the low-rank part."""
        return float((self._gram**2 * np.outer(self.weights, self.weights)).sum())

    def next_vectors(self, factor: np.ndarray, count: int) -> np.ndarray:
        """Up to `count` leading eigenvectors of the low-rank part, outside the factor's span."""
        leading = np.flatnonzero(self.weights > 0)[: factor.shape[1] + count]
        block = self.basis.take(leading, axis=1)
        block *= np.sqrt(self.weights[leading])
        remove_span(block, orthonormal_columns(factor, self.n_threads), self.n_threads)
        if not leading.size:
            return block
        directions = eigenpairs(team_matmul(block.T, block, self.n_threads))[1][:, -count:]
        return orthonormal_columns(team_matmul(block, directions, self.n_threads), self.n_threads)

    def coordinates(self, factor: np.ndarray) -> np.ndarray:
        """The product of the low-rank part with a factor is `basis` times these."""
        return self.weights[:, None] * team_matmul(self.basis.T, factor, self.n_threads)

    def multiply(self, factor: np.ndarray, rows: Span = slice(None)) -> np.ndarray:
        product = self.diagonal[rows, None] * factor[rows]
        team_matmul(self.basis[rows], self.coordinates(factor), self.n_threads, product, beta=1.0)
        return self._add_corrections(self.corrections, factor, rows, product)

    def columns(self, index: np.ndarray) -> np.ndarray:
        units = np.zeros((self.n, len(index)), self.dtype)
        units[index, np.arange(len(index))] = 1
        return self.multiply(units)

    def reserve(self, size: int) -> None:
        self.exact.reserve(size + self.nbytes)

    def correct(
        self,
        block: np.ndarray,
        n_alive: int,
        skipped: float,
        most_covered: int,
        is_rounded: bool = False,
    ) -> bool:
        """Become exact on the columns of `block`, whose lengths say how much each matters.

        It costs one pass, which leaves out the share `skipped` of what is new in the
        first `n_alive`. Return whether one more correction is all that has changed.
        """
        if forgets := self.n_covered + block.shape[1] // 2 > most_covered:
            self._forget_all_but(block)
        new = self._uncovered(block)
        if self.corrections:
            gram = team_matmul(new.T, new, self.n_threads)
            sizes, directions = eigenpairs(gram)
            enough = skipped**2 * gram.diagonal()[:n_alive].sum()
            kept = (np.cumsum(sizes) > enough) & (sizes > _ROUNDING * sizes[-1])
            kept[: max(self.n_covered + len(sizes) - most_covered, 0)] = False
            new = team_matmul(new, directions[:, kept] / np.sqrt(sizes[kept]), self.n_threads)
        else:
            new = orthonormal_columns(new, self.n_threads)
        new = orthonormal_columns(self._uncovered(new), self.n_threads)
        if not new.shape[1]:
            return False
        asked = new.copy() if is_rounded else new
        error = rounded_product(self.exact, asked) if is_rounded else self.exact.multiply(asked)
        error -= self.diagonal[:, None] * asked
        team_matmul(self.basis, self.coordinates(asked), self.n_threads, error, -1.0, 1.0)
        if is_rounded:  # rounding has given it a part that is covered already
            error -= self._add_corrections(
                self.corrections, asked, slice(None), np.zeros_like(asked)
            )
        del asked
        # The corrections act on `new` only within their own span, where no error is left.
        self.corrections.append(self._correction(new, self._uncovered(error)))
        return not forgets

    def add_last_correction(self, factor: np.ndarray, product: np.ndarray) -> np.ndarray:
        return self._add_corrections(self.corrections[-1:], factor, slice(None), product)

    def last_change(self) -> np.ndarray:
        """How much the last correction changed each row, squared."""
        if not self.corrections:
            return np.zeros(self.n)
        change = np.hsplit(self.corrections[-1], 2)[1]
        return np.einsum("ij,ij->i", change, change).astype(float)

    def _add_corrections(
        self, corrections: list[np.ndarray], factor: np.ndarray, rows: Span, product: np.ndarray
    ) -> np.ndarray:
        for correction in corrections:
            inner = team_matmul(correction.T, factor, self.n_threads)
            swapped = np.roll(inner, len(inner) // 2, axis=0)
            team_matmul(correction[rows], swapped, self.n_threads, product, beta=1.0)
        return product

    def _uncovered(self, block: np.ndarray) -> np.ndarray:
        """Remove the covered part of a block, in place."""
        for correction in self.corrections:
            remove_span(block, np.hsplit(correction, 2)[0], self.n_threads)
        return block

    def _correction(self, covered: np.ndarray, error: np.ndarray) -> np.ndarray:
        inner = team_matmul(covered.T, error, self.n_threads)
        team_matmul(covered, inner, self.n_threads, error, alpha=-0.5, beta=1.0)
        return np.hstack([covered, error])

    def _forget_all_but(self, block: np.ndarray) -> None:
        """Merge the corrections into one, on the covered part of `block`, without a pass."""
        covered = orthonormal_columns(block - self._uncovered(block.copy()), self.n_threads)
        covered = orthonormal_columns(covered, self.n_threads)
        error = self._add_corrections(
            self.corrections, covered, slice(None), np.zeros_like(covered)
        )
        self.corrections.clear()
        self.corrections.append(self._correction(covered, error))
