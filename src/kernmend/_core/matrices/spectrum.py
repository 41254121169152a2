"""Whether a matrix is positive semi-definite, and what its spectrum looks like."""

import numpy as np
from scipy import linalg

from kernmend._core.errors import ConvergenceWarning, warn
from kernmend._core.linalg import potrf
from kernmend._core.matrices.base import SymmetricMatrix
from kernmend._core.matrices.subspace import Subspace
from kernmend._core.memory import require_memory
from kernmend._core.threads import blas_threads, outer_team

# An indefinite matrix nearly always shows it in a leading block this small.
LEADING_BLOCK = 192
_LARGEST_DIRECT = 12_000


def has_cholesky(matrix: np.ndarray, *, overwrite: bool = False) -> bool:
    factor, info = potrf(matrix.T, lower=True, clean=False, overwrite_a=overwrite)
    return info == 0 and bool(np.isfinite(factor.diagonal()).all())


def is_psd(matrix: np.ndarray, floor: float = 0.0) -> bool:
    """Whether `matrix - floor I` is PSD to rounding, judged on the correlation scale."""
    if len(matrix) > 2 * LEADING_BLOCK and not is_psd(
        matrix[:LEADING_BLOCK, :LEADING_BLOCK], floor
    ):
        return False
    diagonal = matrix.diagonal().astype(float)
    if not diagonal.min() > 0:
        if diagonal.min() != 0 or floor > 0 or matrix[diagonal == 0].any():
            return False
        diagonal[diagonal == 0] = 1
    scale = 1 / np.sqrt(diagonal)
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = matrix * scale
        scaled *= scale[:, None]
    size = linalg.blas.dnrm2(scaled.reshape(-1)) if scaled.size < 2**31 else len(scaled)
    if not size <= 2 * len(scaled):
        return False
    # Entries may be off by a few roundings each, and so may the factorisation itself.
    slack = size * (4 * float(np.finfo(matrix.dtype).eps) + 32 * np.finfo(float).eps)
    np.fill_diagonal(scaled, 1 - floor / diagonal + slack)
    return has_cholesky(scaled, overwrite=True)


def lowest_eigenvalue(matrix: SymmetricMatrix) -> float:
    """Compute it directly, or by block Lanczos where the matrix is too large for that."""
    if matrix.n <= _LARGEST_DIRECT:
        with blas_threads(matrix.n_threads):
            return float(eigenvalues(matrix.to_dense())[0])
    start = np.random.default_rng(0).standard_normal((matrix.n, 16)).astype(matrix.dtype)
    with outer_team(matrix.n_threads):
        space = Subspace(matrix.multiply, start, matrix.n_threads)
        for _ in range(40):
            values, coordinates = space.ritz()
            pairs = space.pairs(values[:16], coordinates[:, :16])
            residual = float(np.linalg.norm(pairs.residuals[:, 0]))
            noise = 32 * np.finfo(matrix.dtype).eps * np.abs(values).max()
            if residual <= 1e-3 * abs(values[0]) + noise or not space.expand(pairs.residuals):
                return float(values[0])
    warn(
        f"the lowest eigenvalue of this large matrix is an estimate, good to about {residual:.1e}",
        ConvergenceWarning,
    )
    return float(values[0])


def eigenvalues(matrix: np.ndarray) -> np.ndarray:
    return linalg.eigvalsh(matrix.astype(float).T, overwrite_a=True, driver="ev")


def condition_number(matrix: np.ndarray, ascending: np.ndarray) -> float:
    """The largest eigenvalue over the lowest; infinite unless that is positive beyond rounding.

    Like `is_psd`, it judges rounding on the correlation scale.
    """
    if _is_definite(ascending, matrix.dtype):
        return float(ascending[-1] / ascending[0])
    if not 0 < matrix.diagonal().min() < matrix.diagonal().max() or not is_psd(matrix):
        return np.inf
    require_memory(32 * matrix.size, None, "The condition number", "scale the diagonal to 1")
    deviations = np.sqrt(matrix.diagonal(), dtype=float)
    correlation = matrix / deviations
    correlation /= deviations[:, None]
    if not _is_definite(eigenvalues(correlation), matrix.dtype):
        return np.inf
    return scaled_condition_number(correlation, deviations)


def _is_definite(ascending: np.ndarray, dtype: np.dtype) -> bool:
    noise = np.finfo(dtype).eps * np.linalg.norm(ascending / (np.abs(ascending).max() or 1))
    return bool(ascending[0] > noise * ascending[-1])


def scaled_condition_number(correlation: np.ndarray, deviations: np.ndarray) -> float:
    """From two largest eigenvalues: very different units drown a lowest one in rounding."""

    def largest(own: np.ndarray, scale: np.ndarray) -> float:
        own *= scale
        own *= scale[:, None]
        return float(linalg.eigvalsh(own.T, overwrite_a=True, driver="ev")[-1])

    ratio = float(deviations.max()) / float(deviations.min())
    top = largest(correlation.copy(), deviations / deviations.max())
    return top * largest(np.linalg.inv(correlation), deviations.min() / deviations) * ratio * ratio
