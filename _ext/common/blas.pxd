# Row-major wrappers over SciPy's BLAS, for float and double. Inline only.
from cython cimport floating
from scipy.linalg.cython_blas cimport dgemm, dsyrk, sgemm, ssyrk


cdef inline void gemm(
    bint transpose_a, bint transpose_b, int m, int n, int k,
    floating alpha, const floating* a, int lda, const floating* b, int ldb,
    floating beta, floating* c, int ldc,
) noexcept nogil:
    """c (m x n) = alpha op(a) op(b) + beta c."""
    cdef char op_a = b"T" if transpose_a else b"N"
    cdef char op_b = b"T" if transpose_b else b"N"
    if floating is float:
        sgemm(&op_b, &op_a, &n, &m, &k, &alpha, <float*>b, &ldb, <float*>a, &lda, &beta, c, &ldc)
    else:
        dgemm(&op_b, &op_a, &n, &m, &k, &alpha, <double*>b, &ldb, <double*>a, &lda, &beta, c, &ldc)


cdef inline void syrk(
    bint transpose, int n, int k, floating alpha, const floating* a, int lda,
    floating beta, floating* c, int ldc,
) noexcept nogil:
    """Upper triangle of c (n x n) = alpha a a' + beta c, or a' a if transposed."""
    cdef char op = b"N" if transpose else b"T"
    cdef char lower = b"L"
    if floating is float:
        ssyrk(&lower, &op, &n, &k, &alpha, <float*>a, &lda, &beta, c, &ldc)
    else:
        dsyrk(&lower, &op, &n, &k, &alpha, <double*>a, &lda, &beta, c, &ldc)
