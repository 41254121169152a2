from libc.math cimport log


cdef inline double invert(double* a, Py_ssize_t k, double ridge) noexcept nogil:
    """Invert a small covariance in place by Gauss-Jordan sweeps; return its log determinant.

    It need only be positive definite to within `ridge` times its largest variance.
    """
    cdef Py_ssize_t p, i, j
    cdef double least = 1e-300, log_determinant = 0, pivot, multiple
    for p in range(k):
        least = max(least, ridge * a[p * k + p])
    for p in range(k):
        pivot = max(a[p * k + p], 0) + least
        log_determinant += log(pivot)
        a[p * k + p] = 1
        for j in range(k):
            a[p * k + j] /= pivot
        for i in range(k):
            if i != p:
                multiple, a[i * k + p] = a[i * k + p], 0
                for j in range(k):
                    a[i * k + j] -= multiple * a[p * k + j]
    return log_determinant
