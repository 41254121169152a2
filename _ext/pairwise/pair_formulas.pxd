# The metrics of real rows: quickly from sums, or exactly from the shared values. Inline only.
from cython cimport floating
from libc.math cimport INFINITY, NAN, fabs, frexp, ldexp, sqrt


cdef extern from "pair_rule.h":
    enum:
        COSINE "KM_COSINE"
        JACCARD "KM_JACCARD"
        INNER "KM_INNER"
        PEARSON "KM_PEARSON"
        RBF "KM_RBF"

    ctypedef struct Rule "km_rule":
        int metric
        double n_features
        double min_overlap
        double root_gamma
        double tiny
        double cancellation


# Sums over the features that rows x and y share.
cdef enum:
    XY, XX, YY, COUNT, X, Y, N_SUMS


cdef inline int check_code(const Rule* rule) except -1:
    if not COSINE <= rule.metric <= RBF:
        raise ValueError(f"No kernel has the code {rule.metric}")
    return 0


cdef inline bint needs_count(const Rule* rule) noexcept nogil:
    return rule.min_overlap > 1 or not (rule.metric == COSINE or rule.metric == JACCARD)


cdef inline double within_one(double value) noexcept nogil:
    value = 1 if value > 1 else value
    return -1 if value < -1 else value


cdef inline double quick_cosine(double xy, double xx, double yy, double tiny) noexcept nogil:
    cdef double value = within_one(xy / sqrt(xx * yy))
    value = value if (xx >= tiny) & (yy >= tiny) else INFINITY
    return NAN if (xx == 0) | (yy == 0) else value


cdef inline void finish_sums(
    Rule rule, const floating* sums, Py_ssize_t stride, Py_ssize_t n, floating* out
) noexcept nogil:
    """Turn n sets of sums, whose kinds lie `stride` apart, into entries.

    An entry that the sums cannot give accurately becomes +infinity: `exact_entry` must redo it.
    A NaN among the sums has the same effect.
    """
    cdef const floating* xy = sums + XY * stride
    cdef const floating* xx = sums + XX * stride
    cdef const floating* yy = sums + YY * stride
    cdef const floating* count = sums + COUNT * stride
    cdef Py_ssize_t c
    cdef double total, distance
    if rule.metric == COSINE:
        for c in range(n):
            out[c] = <floating>quick_cosine(xy[c], xx[c], yy[c], rule.tiny)
    elif rule.metric == JACCARD:
        for c in range(n):
            out[c] = <floating>within_one(xy[c] / (<double>xx[c] + yy[c] - xy[c]))
    elif rule.metric == INNER:
        for c in range(n):
            out[c] = <floating>(xy[c] * (rule.n_features / count[c]))
    elif rule.metric == PEARSON:
        finish_pearson(rule, sums, stride, n, out)
    else:
        for c in range(n):
            total = <double>xx[c] + yy[c]
            distance = total - 2 * <double>xy[c]
            out[c] = <floating>(
                -distance * (rule.n_features / count[c])
                if (distance >= rule.cancellation * total) & (distance < INFINITY)
                else INFINITY
            )
    if needs_count(&rule):
        for c in range(n):
            out[c] = <floating>NAN if count[c] < rule.min_overlap else out[c]


cdef inline void finish_pearson(
    Rule rule, const floating* sums, Py_ssize_t stride, Py_ssize_t n, floating* out
) noexcept nogil:
    cdef Py_ssize_t c
    cdef double count, share, x, y, xx, yy, x_spread, y_spread, value
    for c in range(n):
        count, x, y = sums[COUNT * stride + c], sums[X * stride + c], sums[Y * stride + c]
        xx, yy = sums[XX * stride + c], sums[YY * stride + c]
        share = 1 / count
        x_spread, y_spread = xx - x * x * share, yy - y * y * share
        value = quick_cosine(sums[XY * stride + c] - x * y * share, x_spread, y_spread, rule.tiny)
        value = (
            value
            if (x_spread > rule.cancellation * xx) & (y_spread > rule.cancellation * yy)
            else INFINITY
        )
        out[c] = <floating>(NAN if (count < 2) | (xx == 0) | (yy == 0) else value)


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
