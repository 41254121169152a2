"""Matrix products through SciPy's BLAS.

NumPy bundles a second BLAS whose threads spin after each call, so `@` is kept out of iterations.
"""

import numpy as np
from scipy.linalg import blas


def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the C-ordered product of two 2-D float arrays; transposed views are not copied."""
    single = a.dtype == b.dtype == np.float32
    if a.size == 0 or b.size == 0:
        return np.zeros((a.shape[0], b.shape[1]), np.float32 if single else np.float64)
    # BLAS is column-major: compute b' a'.
    flip_a, flip_b = a.flags.f_contiguous, b.flags.f_contiguous
    gemm = blas.sgemm if single else blas.dgemm
    return gemm(1.0, b if flip_b else b.T, a if flip_a else a.T, trans_a=flip_b, trans_b=flip_a).T
