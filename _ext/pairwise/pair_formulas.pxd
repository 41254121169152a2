# The metrics of real rows, exactly from the shared values. Inline only.
from libc.math cimport NAN, fabs, frexp, ldexp, sqrt


cdef extern from "pair_rule.h":
    enum:
        COSINE "KM_COSINE"
        JACCARD "KM_JACCARD"
        INNER "KM_INNER"
        PEARSON "KM_PEARSON"
        RBF "KM_RBF"

    enum:
        XY "KM_XY"
        XX "KM_XX"
        YY "KM_YY"
        COUNT "KM_COUNT"
        X "KM_X"
        Y "KM_Y"
        N_SUMS "KM_N_SUMS"

    ctypedef struct Rule "km_rule":
        int metric
        double n_features
        double min_overlap
        double root_gamma
        double tiny
        double cancellation

    double within_one "km_within_one"(double) noexcept nogil
    bint needs_count "km_needs_count"(const Rule*) noexcept nogil


cdef inline int check_code(const Rule* rule) except -1:
    if not COSINE <= rule.metric <= RBF:
        raise ValueError(f"No kernel has the code {rule.metric}")
    return 0


cdef inline void rescale(double* x, Py_ssize_t n) noexcept nogil:
    """Bring the largest magnitude near 1, exactly."""
    cdef Py_ssize_t k
    cdef double peak = 0, scale
    cdef int exponent
    for k in range(n):
        peak = fabs(x[k]) if fabs(x[k]) > peak else peak
    frexp(peak, &exponent)
    scale = ldexp(1, -max(exponent, -1000))
    for k in range(n):
        x[k] *= scale


cdef inline double centre(double* x, Py_ssize_t n, double n_zeros) noexcept nogil:
    """Subtract the mean, and return what the zeros become. Equal values become exactly zero."""
    cdef Py_ssize_t k
    cdef double origin = x[0] if n_zeros == 0 else 0, mean = 0
    for k in range(n):
        mean += x[k] - origin
    mean /= n + n_zeros
    for k in range(n):
        x[k] = (x[k] - origin) - mean
    return -mean


cdef inline double exact_entry(
    const Rule* rule, double* x, double* y, Py_ssize_t n, double n_zeros
) noexcept nogil:
    """Cosine, Pearson or the rbf exponent of n shared values and `n_zeros` shared zeros.

    Overwrites x and y.
    """
    cdef Py_ssize_t k
    cdef double xy = 0, xx = 0, yy = 0, x_zero, y_zero, step
    if rule.metric == RBF:
        for k in range(n):
            step = (x[k] - y[k]) * rule.root_gamma
            xx += step * step
        return -xx * (rule.n_features / (n + n_zeros))
    if n == 0:
        return NAN
    rescale(x, n)
    rescale(y, n)
    if rule.metric == PEARSON:
        x_zero, y_zero = centre(x, n, n_zeros), centre(y, n, n_zeros)
        xy, xx, yy = x_zero * y_zero * n_zeros, x_zero * x_zero * n_zeros, y_zero * y_zero * n_zeros
    for k in range(n):
        xy += x[k] * y[k]
        xx += x[k] * x[k]
        yy += y[k] * y[k]
    return within_one(xy / sqrt(xx * yy))
