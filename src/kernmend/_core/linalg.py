"""Products and eigendecompositions through SciPy's BLAS and LAPACK.

NumPy bundles a second BLAS whose threads spin after each call, so `@` is kept out of iterations.
"""

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import blas, lapack

from kernmend._ext import projections, tile_passes
from kernmend._ext.runtime import has_openmp

# Beyond this, syevd's workspace size does not fit in its 32-bit argument.
LARGEST_EIGENPROBLEM = 32_766
_SMALL_PRODUCT = 2**20


def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the C-ordered product of two 2-D float arrays; transposed views are not copied."""
    single = a.dtype == b.dtype == np.float32
    if a.size == 0 or b.size == 0:
        return np.zeros((a.shape[0], b.shape[1]), np.float32 if single else np.float64)
    # BLAS is column-major: compute b' a'.
    flip_a, flip_b = a.flags.f_contiguous, b.flags.f_contiguous
    gemm = blas.sgemm if single else blas.dgemm
    return gemm(1.0, b if flip_b else b.T, a if flip_a else a.T, trans_a=flip_b, trans_b=flip_a).T


def frobenius_dot(a: np.ndarray, b: np.ndarray) -> float:
    """Return the sum of `a * b` in float64, without BLAS or a copy."""
    return float(np.einsum("ij,ij->", a, b, dtype=float))


def team_matmul(
    a: np.ndarray,
    b: np.ndarray,
    n_threads: int,
    out: np.ndarray | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
) -> np.ndarray:
    """Return `alpha a @ b + beta out`, shared among an OpenMP team. Call it in `outer_team`."""
    if out is None:
        out = np.empty((a.shape[0], b.shape[1]), a.dtype)
    if a.size == 0 or b.size == 0:
        out[...] = beta * out if beta else 0
        return out
    team = n_threads if has_openmp() and a.size * b.shape[1] > _SMALL_PRODUCT else 1
    tile_passes.multiply(*as_rows(a), *as_rows(b), alpha, beta, out, team)
    return out


def team_gram(a: np.ndarray, b: np.ndarray, n_threads: int) -> np.ndarray:
    """Return `a.T @ b`, which is known to be symmetric, from the blocks of one triangle."""
    k = a.shape[1]
    out, width = np.empty((k, k), a.dtype), max(-(-k // 64) * 16, 128)
    for start in range(0, k, width):
        band = slice(start, start + width)
        team_matmul(a[:, : band.stop].T, b[:, band], n_threads, out[: band.stop, band])
    tile_passes.transpose_into(out, out, True, 1)
    return out


def as_rows(a: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return `a` or its transpose as BLAS can read it by rows, and whether it is the transpose."""
    for view, transposed in ((a, False), (a.T, True)):
        if view.strides[1] == a.itemsize and view.shape[1] <= view.strides[0] / a.itemsize < 2**31:
            return view, transposed
    return np.array(a, order="C"), False


def potrf(
    a: np.ndarray, lower: bool = False, clean: bool = True, overwrite_a: bool = False
) -> tuple[np.ndarray, int]:
    """LAPACK's Cholesky factorisation and its status, by panels where OpenBLAS's could crash."""
    direct = lapack.spotrf if a.dtype == np.float32 else lapack.dpotrf
    if len(a) <= projections.WIDEST_SYRK:
        return direct(a, lower, clean, overwrite_a)
    factor = a if overwrite_a else np.array(a, order="F")
    root, width = factor if lower else factor.T, projections.WIDEST_SYRK // 8
    trsm = blas.get_blas_funcs("trsm", dtype=a.dtype)
    for start in range(0, len(a), width):
        own = slice(start, start + width)
        panel = np.array(root[start:, own], order="C")
        team_matmul(root[start:, :start], root[own, :start].T, 1, panel, -1.0, 1.0)
        corner, status = direct(panel[:width], lower=True)
        if status:
            return factor, start + status
        np.copyto(root[own, own], corner, where=clean or np.tri(len(corner), dtype=bool))
        if own.stop < len(a):
            root[own.stop :, own] = trsm(
                1.0, corner, panel[width:].T, lower=True, overwrite_b=True
            ).T
            if clean:
                root[own, own.stop :] = 0
    return factor, 0


def orthonormal_columns(block: np.ndarray, n_threads: int) -> np.ndarray:
    """Return a nearly orthonormal basis of the columns, less those that rounding swamps."""
    if not block.shape[1]:
        return block
    gram = team_gram(block, block, n_threads)
    scale = 1 / np.sqrt(np.maximum(gram.diagonal(), np.finfo(block.dtype).tiny))
    values, vectors = eigenpairs(gram * scale * scale[:, None])
    kept = values > 8 * np.finfo(block.dtype).eps * values[-1]
    return team_matmul(block, scale[:, None] * vectors[:, kept] / np.sqrt(values[kept]), n_threads)


def remove_span(block: np.ndarray, basis: np.ndarray, n_threads: int) -> None:
    """Subtract, in place, the part of `block` that lies in the span of an orthonormal basis."""
    inner = team_matmul(basis.T, block, n_threads)
    team_matmul(basis, inner, n_threads, block, alpha=-1.0, beta=1.0)


def eigenpairs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns."""
    vectors = np.array(matrix, order="C")
    return Eigensolver(len(matrix), matrix.dtype).decompose(vectors).copy(), vectors.T


def check_status(status: int) -> None:
    """Raise the error that a kernel's status code stands for."""
    if status == 1:
        raise ValueError("the matrix holds NaN or infinity")
    if status:
        raise np.linalg.LinAlgError(f"an eigendecomposition failed with status {status}")


def eigen_workspace(n: int, dtype: DTypeLike, copies: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return the float and integer workspace for decomposing n x n matrices, a row per copy."""
    if n > LARGEST_EIGENPROBLEM:
        raise ValueError(
            f"LAPACK cannot decompose a matrix of {n:,} rows (the limit is "
            f"{LARGEST_EIGENPROBLEM:,}); calibrate with method='factored' or with more blocks"
        )
    floats, integers = projections.work_sizes(n)
    return np.empty((copies, floats), dtype), np.empty((copies, integers), np.intc)


class Eigensolver:
    """Decomposes n x n matrices in place, reusing one workspace."""

    def __init__(self, n: int, dtype: DTypeLike) -> None:
        self.n = n
        (self.work,), (self.iwork,) = eigen_workspace(n, dtype)

    def decompose(self, matrix: np.ndarray) -> np.ndarray:
        """Replace `matrix` by its eigenvectors as rows, and return a view of the eigenvalues."""
        check_status(projections.eigendecompose(matrix, self.work, self.iwork))
        return self.work[: self.n]

    def rebuild(
        self, vectors: np.ndarray, values: np.ndarray, out: np.ndarray, keep: float = 0.0
    ) -> None:
        """Set `out = keep * out + sum of |value| v v'`, symmetric bit for bit."""
        projections.add_eigenpairs(vectors, values, self.work[self.n :], keep, out)
