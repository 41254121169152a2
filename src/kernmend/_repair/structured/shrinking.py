"""The least step from one matrix towards another that ends at a valid one."""

import numpy as np
from scipy import linalg

from kernmend._core.linalg import matmul

_MOST_STEPS = 200


def least_share(start: np.ndarray, change: np.ndarray, rounding: float) -> float | None:
    """Return the least share up to 1 for which `start + share * change` is PSD, if there is one.

    The lowest eigenvalue is concave in the share. So Newton's method from 0 rises to its first
    root without passing it, and a tangent that stays below zero proves that there is none.
    """
    share = 0.0
    for _ in range(_MOST_STEPS):
        blend = start + share * change
        slack = rounding * max(linalg.blas.dnrm2(blend.ravel()), 1)
        lowest, vector = _lowest_eigenpair(blend)
        if lowest >= -slack:
            return share
        slope = float(matmul(vector.T, matmul(change, vector))[0, 0])
        if share == 1 or lowest + (1 - share) * slope < -slack:
            return None
        # With huge entries, the step can be too small for the share to show it.
        share = min(max(share - lowest / slope, float(np.nextafter(share, 1))), 1.0)
    return None


def _lowest_eigenpair(matrix: np.ndarray) -> tuple[float, np.ndarray]:
    values, vectors = linalg.eigh(matrix, subset_by_index=(0, 0))
    if not len(values):  # LAPACK's subset drivers can lose eigenvalues that tie
        values, vectors = linalg.eigh(matrix, driver="ev")
    return float(values[0]), vectors[:, :1]
