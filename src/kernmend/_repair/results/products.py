"""A result as a linear operator, and its leading eigenpairs, from products alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from kernmend._core.errors import ConvergenceWarning, warn
from kernmend._core.linalg import team_matmul
from kernmend._core.matrices.base import SymmetricMatrix
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.matrices.sources import FactorSource
from kernmend._core.matrices.subspace import Subspace
from kernmend._core.memory import require_memory
from kernmend._core.threads import outer_team

# Further columns in a block, which speed up the last of the wanted pairs.
_SPARE = 8
_MOST_BLOCKS, _KEPT_BLOCKS = 8, 3
_MOST_STEPS = 1000
# With a larger share of clipped entries, their list would rival the matrix in size.
_MOST_CLIPPED = 0.05


def is_unclipped(matrix: SymmetricMatrix) -> bool:
    """Whether a result that has a factor is known to equal its product, without a look at it."""
    if not isinstance(matrix, ComputedMatrix):
        return False
    source = matrix.source
    if not isinstance(source, FactorSource):
        return True  # a model's entries are within the metric's range
    if source.lower.ndim or source.upper.ndim:
        return False
    return bool(min(-source.lower, source.upper) >= source.diagonal.max())  # by Cauchy-Schwarz


@dataclass(frozen=True)
class FactorProduct:
    """Multiplies by `factor @ factor.T + rest`: the extra diagonal, and what clipping changed."""

    factor: np.ndarray
    rest: sparse.csr_array
    n_threads: int

    @classmethod
    def of(
        cls, matrix: SymmetricMatrix, factor: np.ndarray, extra: np.ndarray, is_exact: bool
    ) -> "FactorProduct | None":
        """Unless `is_exact`, read the matrix once. Return None if much of it was clipped."""
        factor = factor.astype(matrix.dtype, copy=False)
        rest = sparse.diags_array(extra.astype(matrix.dtype), format="csr")
        if not is_exact:
            with outer_team(matrix.n_threads):
                parts = matrix.map_tiles(partial(_clipped, factor, matrix.visit_threads))
            if any(part is None for part in parts):
                return None
            rows, columns, changes = map(np.concatenate, zip(*parts, strict=True))
            upper = sparse.csr_array((changes, (rows, columns)), rest.shape)
            rest = rest + upper + upper.T
        return cls(factor, rest, matrix.n_threads)

    def __call__(self, block: np.ndarray) -> np.ndarray:
        inner = team_matmul(self.factor.T, block, self.n_threads)
        return team_matmul(self.factor, inner, self.n_threads, self.rest @ block, beta=1.0)


def _clipped(
    factor: np.ndarray, n_threads: int, rows: slice, columns: slice, tile: np.ndarray
) -> tuple[np.ndarray, ...] | None:
    """List the entries above the diagonal that differ from the product by more than rounding."""
    down, across = factor[rows], factor[columns]
    changes = team_matmul(down, across.T, n_threads, tile.copy(), alpha=-1.0, beta=1.0)
    lengths = np.outer(np.linalg.norm(down, axis=1), np.linalg.norm(across, axis=1))
    i, j = np.nonzero(
        np.triu(
            np.abs(changes) > 8 * np.finfo(tile.dtype).eps * lengths, rows.start - columns.start + 1
        )
    )
    if len(i) > max(_MOST_CLIPPED * tile.size, len(tile)):
        return None
    return rows.start + i, columns.start + j, changes[i, j]


class SymmetricOperator(LinearOperator):
    """Multiplies in the matrix's precision, whatever the type and scale of the vectors."""

    def __init__(self, matrix: SymmetricMatrix, factored: FactorProduct | None) -> None:
        super().__init__(matrix.dtype, (matrix.n, matrix.n))
        self._multiply: Callable[[np.ndarray], np.ndarray] = factored or matrix.multiply
        self.n_threads = matrix.n_threads

    def _matmat(self, X: np.ndarray) -> np.ndarray:
        block = np.asarray(X)
        if np.iscomplexobj(block):
            return self._matmat(block.real) + 1j * self._matmat(block.imag)
        block = block.astype(np.result_type(block, self.dtype), copy=False)
        exponents = np.frexp(np.abs(block).max(axis=0))[1]
        with outer_team(self.n_threads):
            product = self._multiply(np.ascontiguousarray(np.ldexp(block, -exponents), self.dtype))
        return np.ldexp(product.astype(block.dtype, copy=False), exponents)

    def _adjoint(self) -> "SymmetricOperator":
        return self

    _transpose = _adjoint


def leading_eigenpairs(
    operator: SymmetricOperator, k: int, likely_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the k largest eigenvalues and their vectors, by block Lanczos with restarts.

    A block finds repeated eigenvalues, and reads the matrix once for all its columns. The search
    also starts from the axes `likely_rows`.
    """
    n, dtype = operator.shape[0], operator.dtype
    width = min(k + _SPARE, n)
    size = min(_MOST_BLOCKS * width, n)
    what = f"Finding {k:,} eigenvectors of {n:,} rows"
    require_memory(8 * (3 * n * size + 4 * size**2), None, what, "ask for fewer")
    # In a space that is nearly whole, steps would cost more than taking all of it.
    start = np.eye(n) if size == n else np.random.default_rng(0).standard_normal((n, width))
    axes = np.zeros((n, len(likely_rows)))
    axes[likely_rows, np.arange(len(likely_rows))] = 1
    # Without it, the squares of a matrix in extreme units would leave the range of floats.
    unit = float(np.abs(operator.matmat(np.cos(np.arange(n))[:, None])).max()) or 1.0
    tol = max(16 * float(np.finfo(dtype).eps), 1e-10)
    with outer_team(operator.n_threads):
        space = Subspace(lambda block: operator.matmat(block) / unit, start, operator.n_threads)
        space.expand(axes)
        for _ in range(_MOST_STEPS):
            values, coordinates = space.ritz()
            leading = np.ascontiguousarray(coordinates[:, : -_KEPT_BLOCKS * width - 1 : -1])
            pairs = space.pairs(values[::-1][:width], leading[:, :width])
            errors = np.linalg.norm(pairs.residuals, axis=0) / (np.abs(values).max() or 1)
            if errors[:k].max() <= tol or space.size == n:
                break
            if space.size + width > size:
                space.restrict(leading)
            space.expand(pairs.residuals[:, errors > tol])
        else:
            warn(
                f"the eigenvalues lie so close that the vectors are good only to a residual of "
                f"{errors[:k].max():.1e} of the largest",
                ConvergenceWarning,
            )
    vectors = pairs.vectors[:, :k]
    # Not the largest entry, since which of two equal ones that is depends on rounding.
    first_large = np.argmax(np.abs(vectors) > 0.61 * np.abs(vectors).max(axis=0), axis=0)
    signs = np.sign(vectors[first_large, np.arange(k)])
    return (unit * pairs.values[:k]).astype(dtype), (vectors * signs).astype(dtype)
