"""The derivative of X = psd(A + Z) on a list of entries.

With eigenvectors P it maps H to P (W * (P' H P)) P', where W is 1 between positive eigenvalues, 0
between the others, and l_a / (l_a - l_b) across. Only rows of the smaller side are ever formed.
"""

from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import blas

from kernmend._core.conjugate_gradients import conjugate_gradients
from kernmend._core.linalg import matmul
from kernmend._ext.duality import solve_newton_system
from kernmend._repair.dense.decomposition import Decomposition
from kernmend._repair.dense.preconditioner import StrongNegatives, count_strong
from kernmend._repair.statement.entries import Entries

_DIRECT_FLOPS = 4e6
_FEW_NEGATIVE = 4


class Jacobian:
    """Valid until the problem's next evaluation. Products are taken in `dtype`."""

    def __init__(self, problem: Decomposition, dtype: DTypeLike) -> None:
        self.problem, self.dtype = problem, dtype
        split = problem.n_nonpositive
        self.from_negative = 2 * split < problem.n
        self.first, self.last = (0, split) if self.from_negative else (split, problem.n)

    @cached_property
    def vectors(self) -> np.ndarray:
        return self.problem.vectors.astype(self.dtype, copy=False)

    @cached_property
    def side(self) -> np.ndarray:
        return np.ascontiguousarray(self.vectors[self.first : self.last].T)

    @cached_property
    def weights(self) -> np.ndarray:
        sizes = np.abs(self.problem.spectrum)
        own = sizes[self.first : self.last, None]
        weights = (own / (own + sizes + np.finfo(sizes.dtype).tiny)).astype(self.dtype)
        weights[:, self.first : self.last] = 0.5  # this block is counted twice
        return weights

    def apply(self, entries: Entries, values: np.ndarray) -> np.ndarray:
        if not self.side.shape[1]:
            return self._complete(values, np.zeros_like(values))
        core = matmul(entries.product(values, self.side).T, self.vectors.T)
        core *= self.weights
        return self._complete(
            values, entries.sample_both(matmul(self.vectors.T, core.T), self.side)
        )

    def apply_dense(self, upper: np.ndarray) -> np.ndarray:
        """Apply it to a whole matrix. Both it and the result are upper triangles, by columns."""
        if not self.side.shape[1]:
            return self._complete(upper, np.zeros_like(upper))
        symm, syr2k = blas.get_blas_funcs(("symm", "syr2k"), (self.side,))
        core = matmul(symm(1.0, upper, self.side.T, side=1), self.vectors.T)
        core *= self.weights
        half = matmul(self.vectors.T, core.T).T
        sign, kept = (-1.0, 1.0) if self.from_negative else (1.0, 0.0)
        return syr2k(sign, half, self.side.T, kept, upper, trans=1, overwrite_c=True)

    def second_order(self, entries: Entries, values: np.ndarray) -> np.ndarray:
        """Return what a step adds to X beyond its first order, by turning very negative vectors."""
        count, split = count_strong(self.problem, entries), self.problem.n_nonpositive
        if not count:
            return np.zeros(len(entries))
        sizes, positive = -self.problem.spectrum[:count], self.vectors[split:]
        pushed = entries.product(values, np.ascontiguousarray(self.vectors[:count].T))
        turn = (
            matmul(positive, pushed)
            * np.sqrt(sizes)
            / (self.problem.spectrum[split:, None] + sizes)
        )
        turn = matmul(positive.T, turn.astype(self.dtype))
        return entries.sample_both(turn, turn) / 2

    def diagonal(self, entries: Entries) -> np.ndarray:
        """Return its diagonal: exact on the matrix's diagonal, and the main term off it."""
        spread = matmul(np.square(self.vectors).T, self.weights.T)
        return np.maximum(self._complete(1.0, entries.sample_both(spread, self.side**2)), 1e-8)

    def solve(
        self, entries: Entries, target: np.ndarray, ridge: float, accuracy: float
    ) -> np.ndarray:
        """Return d with (J + ridge) d = target, to a relative `accuracy`."""
        if len(entries) ** 2 * (self.last - self.first + 1) * self.problem.n < _DIRECT_FLOPS:
            return self._solve_directly(entries, target, ridge)
        scale = entries.dot(target, target) ** 0.5
        count = count_strong(self.problem, entries)
        strong = StrongNegatives(self.problem, entries, count, ridge) if count else None
        # With few negative eigenvalues, the strong ones account for what the diagonal would show.
        is_near_identity = count and self.problem.n_nonpositive <= _FEW_NEGATIVE * count
        inverse = 1 / ((1.0 if is_near_identity else self.diagonal(entries)) + ridge)

        def preconditioned(values: np.ndarray) -> np.ndarray:
            return inverse * values + (0 if strong is None else strong.apply(values))

        solution = conjugate_gradients(
            lambda values: self.apply(entries, values) + ridge * values,
            target / scale,
            most_steps=200,
            tol=accuracy,
            precondition=preconditioned,
            dot=entries.dot,
        ).solution
        return scale * solution if solution.any() else target

    def _solve_directly(self, entries: Entries, target: np.ndarray, ridge: float) -> np.ndarray:
        problem, m, step = self.problem, len(entries), target.copy()
        solved = solve_newton_system(
            problem.vectors,
            problem.spectrum,
            self.first,
            self.last,
            self.from_negative,
            entries.rows,
            entries.columns,
            ridge,
            np.empty((m, (self.last - self.first) * problem.n + m)),
            step,
        )
        return step if solved else target

    def _complete(self, whole: np.ndarray | float, part: np.ndarray) -> np.ndarray:
        return whole - part if self.from_negative else part
