"""Begin from the answer X to a similar problem.

The dense solvers work on multipliers, which X does not show. But the slack S lives on the null
space N of X, and on the entries that no constraint holds it equals W (X - A). So S = N M N' is
fitted to those entries, and the multipliers Z = W (X - A) - S follow on the others.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from kernmend._core.conjugate_gradients import conjugate_gradients
from kernmend._core.linalg import eigenpairs, matmul
from kernmend._repair.solving.checkpoint import State
from kernmend._repair.statement.box import Box
from kernmend._repair.statement.entries import Entries

# As shares of the diagonal: pivots below the first count as zero, and entries within the second of
# a bound as held by it. Both are above what the final repair of a solver leaves.
_ZERO_PIVOT, _AT_BOUND = 1e-3, 1e-5
# The fit stops at this relative residual, or after about this many products of n x n matrices.
_FIT_TOL, _FIT_PRODUCTS = 1e-5, 12
_SPARE_COLUMNS, _SPARE_SIZE = 8, 3e-3
_PENALTY = 6.0  # on bounds, as at the start of any factored run


@dataclass
class Earlier:
    """An earlier answer in the solvers' form: as a factor or a matrix."""

    factor: np.ndarray | None = None
    matrix: np.ndarray | None = None

    def dense(self) -> np.ndarray:
        if self.matrix is None:
            assert self.factor is not None
            self.matrix = matmul(self.factor, self.factor.T)
        return self.matrix

    @cached_property
    def null_space(self) -> np.ndarray:
        return _null_space(self.dense())

    def scaled(self, scale: np.ndarray) -> "Earlier":
        return Earlier(matrix=self.dense() * scale)

    def factored_state(self) -> State:
        factor, none = self.factor, np.empty(0, np.intp)
        if factor is None:
            lower, order, root = _pivoted_cholesky(self.dense())
            factor = lower[np.argsort(order)] * root[:, None]
        # Faint extra columns show the solver whether the rank has to grow.
        shape = len(factor), min(_SPARE_COLUMNS, max(len(factor) - factor.shape[1], 0))
        lengths = np.sqrt(np.einsum("ij,ij->i", factor, factor))[:, None]
        spare = np.random.default_rng(0).normal(0, _SPARE_SIZE, shape) * lengths
        bounds = {"rows": none, "columns": none, "multipliers": np.empty(0), "penalty": _PENALTY}
        return {"factor": np.hstack([factor, spare], dtype=factor.dtype), **bounds}

    def multipliers(self, start: np.ndarray, box: Box) -> State:
        """Return them in the form of the dual solvers' state."""
        entries, left, null = self._fit(start, box, 1.0)
        held = self.dense()[entries.rows, entries.columns] - start[entries.rows, entries.columns]
        multipliers = held - entries.sample(left, null)
        return {"rows": entries.rows, "columns": entries.columns, "multipliers": multipliers}

    def slack(self, start: np.ndarray, box: Box, weights: np.ndarray) -> np.ndarray:
        _, left, null = self._fit(start, box, weights)
        return matmul(left, null.T)

    def slack_factor(self, start: np.ndarray, box: Box) -> np.ndarray:
        """Return a factor of the slack. No column is zero, for such a one could not grow."""
        _, left, null = self._fit(start, box, 1.0)
        values, axes = eigenpairs(matmul(null.T, left))
        least = _ZERO_PIVOT * float(self.dense().diagonal().mean())
        return matmul(null, axes) * np.sqrt(np.maximum(values, least))

    def _fit(
        self, start: np.ndarray, box: Box, weights: np.ndarray | float
    ) -> tuple[Entries, np.ndarray, np.ndarray]:
        """Return the held entries, N M and N."""
        matrix, n = self.dense(), len(start)
        entries, null = _held_entries(matrix, box), self.null_space
        pull = weights * np.subtract(matrix, start, dtype=float)
        pull[entries.rows, entries.columns] = pull[entries.columns, entries.rows] = 0

        def off_held(core: np.ndarray) -> np.ndarray:
            held = entries.sample_both(matmul(null, core), null) / 2
            return core - matmul(null.T, entries.product(held, null))

        target = matmul(null.T, matmul(pull, null))
        most_steps = min(_FIT_PRODUCTS * n // max(3 * len(target), 1), 300)
        core = conjugate_gradients(off_held, target, most_steps=most_steps, tol=_FIT_TOL).solution
        return entries, matmul(null, core), null


def _pivoted_cholesky(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the factor on the correlation scale, the order of its rows, and that scale."""
    root = np.sqrt(np.maximum(matrix.diagonal(), 0), dtype=float)
    inverse = np.divide(1, root, out=np.zeros(len(root)), where=root > 0)
    scaled = matrix * inverse * inverse[:, None]
    lower, pivots, rank, _ = lapack.dpstrf(scaled.T, _ZERO_PIVOT, lower=True, overwrite_a=True)
    return np.tril(lower[:, :rank]), pivots - 1, root


def _null_space(matrix: np.ndarray) -> np.ndarray:
    lower, order, root = _pivoted_cholesky(matrix)
    n, rank = lower.shape
    basis = np.zeros((n, n - rank))
    if 0 < rank < n:
        basis[order[:rank]] = -linalg.solve_triangular(lower[:rank], lower[rank:].T, "T", True)
    basis[order[rank:], np.arange(n - rank)] = 1
    basis /= np.where(root > 0, root, 1)[:, None]
    return np.ascontiguousarray(linalg.qr(basis, mode="economic")[0]) if rank < n else basis


def _held_entries(matrix: np.ndarray, box: Box) -> Entries:
    near = _AT_BOUND * float(matrix.diagonal().max())
    held = np.zeros(matrix.shape, bool)
    if box.can_bind:
        held = np.triu((matrix <= box.lower + near) | (matrix >= box.upper - near))
    lowest, highest = box.diagonal.T
    np.fill_diagonal(
        held, (matrix.diagonal() <= lowest + near) | (matrix.diagonal() >= highest - near)
    )
    return Entries.of(box, *np.nonzero(held))
