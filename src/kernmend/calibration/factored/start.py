"""A first factor: the leading eigenpairs of A, lowered until they have the right trace."""

import numpy as np

from kernmend._base.linalg import eigenpairs, orthonormal_columns, team_matmul
from kernmend._ext.projections import shift_for_trace
from kernmend.matrices.base import SymmetricMatrix


def first_factor(
    matrix: SymmetricMatrix, trace: float | None, rank: int, rng: np.random.Generator
) -> np.ndarray:
    """Return an n x rank factor from two products. Its rows still have to be normalised."""
    n_threads = matrix.n_threads
    factor = rng.random((matrix.n, rank), matrix.dtype.type) - matrix.dtype.type(0.5)
    # Some columns of A span as much as a product with random vectors would, and cost nothing.
    sample = matrix.columns(np.sort(rng.choice(matrix.n, rank, replace=False)))
    sample += 0.01 * float(np.abs(sample).mean()) * factor
    basis = orthonormal_columns(matrix.multiply(orthonormal_columns(sample, n_threads)), n_threads)
    del sample
    if not basis.shape[1]:
        return factor
    image = matrix.multiply(basis)
    values, coordinates = eigenpairs(team_matmul(basis.T, image, n_threads))
    shift = max(shift_for_trace(values, trace), 0.0) if trace else 0.0
    # A column that starts near zero grows slowly, so each gets a fair weight.
    floor = 0.3 * max(shift, 0.1 * float(np.median(np.abs(values))))
    weights = np.maximum(values - shift, floor)
    # The image is a better eigenvector, unless negative eigenvalues dominate it.
    mixed = team_matmul(image, coordinates[:, ::-1], n_threads)
    team_matmul(basis, coordinates[:, ::-1], n_threads, mixed, alpha=max(shift, floor), beta=1.0)
    lengths = np.sqrt(np.einsum("ij,ij->j", mixed, mixed))
    factor *= np.sqrt(12 * floor / matrix.n)
    factor[:, : len(values)] = mixed * (np.sqrt(weights[::-1]) / np.maximum(lengths, 1e-30))
    return factor
