"""A product and a Cholesky factorisation, shared among an OpenMP team with BLAS on one thread.

The tiles are fixed, so the result does not depend on the number of threads.
"""

from blas cimport gemm
from cython.parallel cimport prange
from scipy.linalg.cython_blas cimport dtrsm
from scipy.linalg.cython_lapack cimport dpotrf

cdef enum:
    BAND = 64
    TILE = 128
    # A product is cut into this many parts, but none beyond these heights.
    PARTS = 8
    LEAST_PART = 96
    MOST_PART = 512


cdef inline int leading(const double[:, :] a) except -1:
    if a.shape[1] > 1 and a.strides[1] != sizeof(double):
        raise ValueError("the rows of a matrix must be contiguous")
    return <int>(a.strides[0] // <Py_ssize_t>sizeof(double) if a.shape[0] > 1 else a.shape[1])


def multiply(
    const double[:, :] a,  # IN
    bint transpose_a,
    const double[:, :] b,  # IN
    bint transpose_b,
    double alpha,
    double beta,
    double[:, :] out,  # IN OUT
    int n_threads,
):
    """out = alpha op(a) op(b) + beta out, cut along its longer side. No matrix may be empty."""
    cdef int m = <int>out.shape[0], n = <int>out.shape[1], longer = max(m, n), start
    cdef int inner = <int>(a.shape[0] if transpose_a else a.shape[1])
    cdef int lda = leading(a), ldb = leading(b), ldc = leading(out)
    cdef int part = min(max((longer // PARTS // 16 + 1) * 16, LEAST_PART), MOST_PART)
    cdef int team = n_threads if longer > part and <double>m * n * inner > 1e6 else 1
    for start in prange(0, longer, part, nogil=True, num_threads=team, schedule="dynamic"):
        if m >= n:
            gemm(transpose_a, transpose_b, min(part, m - start), n, inner, alpha,
                 &a[0, start] if transpose_a else &a[start, 0], lda, &b[0, 0], ldb,
                 beta, &out[start, 0], ldc)
        else:
            gemm(transpose_a, transpose_b, m, min(part, n - start), inner, alpha, &a[0, 0], lda,
                 &b[start, 0] if transpose_b else &b[0, start], ldb, beta, &out[0, start], ldc)


def factor_in_place(double[:, ::1] matrix, int n_threads):
    """Replace the lower triangle by its factor, and spoil the rest. Return whether it exists."""
    cdef int n = <int>matrix.shape[0], band, left, width, top, team, status = 0
    cdef char upper = b"U"  # LAPACK is column-major
    if matrix.shape[1] != n:
        raise ValueError("the matrix must be square")
    with nogil:
        for band in range((n + BAND - 1) // BAND):
            left = band * BAND
            width = min(<int>BAND, n - left)
            subtract_left(matrix, left, width, left, width)
            dpotrf(&upper, &width, &matrix[left, left], &n, &status)
            if status:
                break
            team = n_threads if n - left > 2 * TILE else 1
            for top in prange(left + width, n, TILE, num_threads=team, schedule="dynamic"):
                solve_tile(matrix, top, min(<int>TILE, n - top), left, width)
    return status == 0


cdef void subtract_left(
    double[:, ::1] matrix, int top, int height, int left, int width
) noexcept nogil:
    cdef int n = <int>matrix.shape[0]
    if left:
        gemm(False, True, height, width, left, -1.0, &matrix[top, 0], n, &matrix[left, 0], n,
             1.0, &matrix[top, left], n)


cdef void solve_tile(
    double[:, ::1] matrix, int top, int height, int left, int width
) noexcept nogil:
    cdef int n = <int>matrix.shape[0]
    cdef char side = b"L", upper = b"U", transposed = b"T", plain = b"N"
    cdef double one = 1
    subtract_left(matrix, top, height, left, width)
    dtrsm(&side, &upper, &transposed, &plain, &width, &height, &one, &matrix[left, left], &n,
          &matrix[top, left], &n)
