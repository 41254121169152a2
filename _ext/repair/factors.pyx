"""Row by row work on n x k factors. Sums are kept per row, so thread counts do not matter."""
from cython cimport floating
from cython.parallel cimport prange
from libc.math cimport sqrt

cimport dispatch  # no-cython-lint
from vectors cimport axpy, dot


cdef extern from "factors_loops.h" nogil:
    void place_row "KM_BEST(place_row)"(
        floating*, const floating*, double, floating*, Py_ssize_t, double*
    )


cdef enum:
    WEAKEST = 8  # the last columns, which are spare


def row_dots(const floating[:, ::1] a, const floating[:, ::1] b, double[::1] out, int n_threads):
    cdef Py_ssize_t i
    for i in prange(a.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        out[i] = dot(&a[i, 0], &b[i, 0], a.shape[1])


def add_and_dot(
    const floating[:, ::1] start,  # IN, may be `out`
    double alpha,
    const floating[:, ::1] added,  # IN
    const floating[:, ::1] probe,  # IN
    floating[:, ::1] out,  # OUT: start + alpha added
    double[::1] dots,  # OUT: of the rows of `out` and `probe`
    int n_threads,
):
    cdef Py_ssize_t i, k = out.shape[1]
    for i in prange(out.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        combine(&start[i, 0], <floating>alpha, &added[i, 0], &out[i, 0], k)
        dots[i] = dot(&out[i, 0], &probe[i, 0], k)


cdef inline void combine(
    const floating* start, floating alpha, const floating* added, floating* out, Py_ssize_t k
) noexcept nogil:
    cdef Py_ssize_t j
    if start == out:
        axpy(alpha, added, out, k)
    else:
        for j in range(k):
            out[j] = start[j] + alpha * added[j]


def split_gradient(
    const floating[:, ::1] factor,  # IN
    const double[::1] radius,  # IN, negative for a row of free length
    const floating[::1] weights,  # IN, the squared lengths of the columns
    double share,
    double[::1] damping,  # IN: its least value. OUT: raised to `share` of the pull on the sphere
    floating[:, ::1] gradient,  # IN OUT: less `multiplier` times the row
    double[::1] multiplier,  # OUT
    floating[:, ::1] scratch,  # one row per thread
):
    """Read each row's multiplier off its weak columns, as errors in stiff ones would swamp it."""
    cdef Py_ssize_t part, i, n = factor.shape[0], k = factor.shape[1]
    cdef int n_threads = <int>scratch.shape[0]
    cdef double rough, length
    for part in prange(n_threads, nogil=True, num_threads=n_threads, schedule="static"):
        for i in range(part * n // n_threads, (part + 1) * n // n_threads):
            multiplier[i] = 0
            if radius[i] > 0:
                rough = dot(&gradient[i, 0], &factor[i, 0], k) / (radius[i] * radius[i])
                set_normal(
                    &factor[i, 0], &weights[0], <floating>1,
                    <floating>max(-share * rough, damping[i]), &scratch[part, 0], k,
                )
                length = dot(&factor[i, 0], &scratch[part, 0], k)
                multiplier[i] = rough
                if length > 0:  # that of a tiny row can underflow
                    multiplier[i] = dot(&gradient[i, 0], &scratch[part, 0], k) / length
                damping[i] = max(-share * multiplier[i], damping[i])
                axpy(<floating>(-multiplier[i]), &factor[i, 0], &gradient[i, 0], k)


cdef inline void set_normal(
    const floating* row, const floating* weights, floating stiffness, floating damping,
    floating* normal, Py_ssize_t k,
) noexcept nogil:
    """The cheapest direction in which to change a row's length."""
    cdef Py_ssize_t j
    for j in range(k):
        normal[j] = row[j] * (damping / (stiffness * weights[j] + damping))


cdef inline double precondition_row(
    const floating* row, double radius, const floating* weights, floating stiffness,
    floating damping, const floating* vector, floating* out, floating* normal, Py_ssize_t k,
) noexcept nogil:
    cdef Py_ssize_t j
    cdef floating inverse, length
    for j in range(k):
        inverse = 1 / (stiffness * weights[j] + damping)
        out[j] = vector[j] * inverse
        normal[j] = row[j] * inverse
    length = dot(normal, row, k)
    if radius > 0 and length > 0:
        axpy(-dot(out, row, k) / length, normal, out, k)
    return dot(out, vector, k)


def precondition(
    const floating[:, ::1] factor,  # IN
    const double[::1] radius,  # IN
    const floating[::1] weights,  # IN, the squared lengths of the columns
    const double[:, ::1] curvature,  # IN, per row: a multiple of the weights, and a constant
    const floating[:, ::1] vector,  # IN
    floating[:, ::1] out,  # OUT, tangent to the spheres
    floating[:, ::1] scratch,  # one row per thread
    double[::1] dots,  # OUT: of the rows of `out` and `vector`
):
    """Solve each row's own Newton system, which is diagonal when the columns are orthogonal."""
    cdef Py_ssize_t part, i, n = factor.shape[0], k = factor.shape[1]
    cdef int n_threads = <int>scratch.shape[0]
    for part in prange(n_threads, nogil=True, num_threads=n_threads, schedule="static"):
        for i in range(part * n // n_threads, (part + 1) * n // n_threads):
            dots[i] = precondition_row(
                &factor[i, 0], radius[i], &weights[0], <floating>curvature[i, 0],
                <floating>curvature[i, 1], &vector[i, 0], &out[i, 0], &scratch[part, 0], k,
            )


cdef inline void set_length(floating* row, double radius, Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t j
    cdef double length = sqrt(dot(row, row, k))
    cdef floating scale
    if length == 0:
        row[0] = <floating>radius
    else:
        scale = <floating>(radius / length)
        for j in range(k):
            row[j] *= scale


def retract(floating[:, ::1] factor, const double[::1] radius, int n_threads):
    """Scale the rows to their radius, where that is not negative."""
    cdef Py_ssize_t i
    for i in prange(factor.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        if radius[i] >= 0:
            set_length(&factor[i, 0], radius[i], factor.shape[1])


cdef inline void mend_length(
    floating* row, double radius, const floating* weights, floating stiffness, floating damping,
    floating* normal, Py_ssize_t k,
) noexcept nogil:
    cdef Py_ssize_t j
    set_normal(row, weights, stiffness, damping, normal, k)
    cdef double excess = dot(row, row, k) - radius * radius
    cdef double mixed = dot(row, normal, k), other = dot(normal, normal, k)
    cdef double reach = mixed * mixed - other * excess
    if other == 0:
        return
    # If the sphere is out of reach along the normal, go as near as that leads.
    cdef double stretch = -excess / (mixed + sqrt(reach)) if reach > 0 else -mixed / other
    axpy(<floating>min(stretch, 1.0), normal, row, k)
    if stretch > 1:
        # More would make the multiplier negative: the row is slack, and needs a column of its own.
        j = max(k - WEAKEST, 0)
        excess = dot(row, row, j) - radius * radius
        set_length(row + j, sqrt(max(-excess, 0.0)), k - j)


def move_rows(
    const floating[:, ::1] factor,  # IN, may be `out`
    double length,
    const floating[:, ::1] direction,  # IN
    const double[::1] radius,  # IN
    const floating[::1] weights,  # IN, as for `precondition`
    const double[:, ::1] curvature,  # IN
    floating[:, ::1] out,  # OUT: factor + length direction, on or near the spheres
    floating[:, ::1] scratch,  # one row per thread
):
    """Mend the rows' lengths in the weak columns, as scaling would disturb the stiff ones."""
    cdef Py_ssize_t part, i, n = factor.shape[0], k = factor.shape[1]
    cdef int n_threads = <int>scratch.shape[0]
    for part in prange(n_threads, nogil=True, num_threads=n_threads, schedule="static"):
        for i in range(part * n // n_threads, (part + 1) * n // n_threads):
            combine(&factor[i, 0], <floating>length, &direction[i, 0], &out[i, 0], k)
            if radius[i] > 0:
                mend_length(
                    &out[i, 0], radius[i], &weights[0], <floating>curvature[i, 0],
                    <floating>curvature[i, 1], &scratch[part, 0], k,
                )


def place_rows(
    floating[:, ::1] rows,  # IN: pulls. OUT: pull / (weights + the least mu >= 0 that fits)
    const floating[::1] weights,  # IN, positive
    const double[::1] radius,  # IN, negative for a row of free length
    double[::1] shifts,  # OUT: mu
    floating[:, ::1] scratch,  # a row of 2 k or more per thread
):
    cdef Py_ssize_t part, i, n = rows.shape[0]
    cdef int n_threads = <int>scratch.shape[0]
    for part in prange(n_threads, nogil=True, num_threads=n_threads, schedule="static"):
        for i in range(part * n // n_threads, (part + 1) * n // n_threads):
            place_row(
                &rows[i, 0], &weights[0], radius[i], &scratch[part, 0], rows.shape[1], &shifts[i]
            )


def sample_products(
    const Py_ssize_t[::1] rows,  # IN
    const Py_ssize_t[::1] columns,  # IN
    const floating[:, ::1] left,  # IN
    const floating[:, ::1] right,  # IN
    double[::1] out,  # OUT: the listed entries of left @ right.T
    int n_threads,
):
    cdef Py_ssize_t e
    for e in prange(rows.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        out[e] = dot(&left[rows[e], 0], &right[columns[e], 0], left.shape[1])


def add_sparse_product(
    const Py_ssize_t[::1] rows,  # IN, one triangle of a symmetric matrix
    const Py_ssize_t[::1] columns,  # IN
    const double[::1] values,  # IN
    const floating[:, ::1] factor,  # IN
    floating[:, ::1] out,  # IN OUT: += that matrix @ factor
    int n_threads,
):
    cdef Py_ssize_t part, first, last, e, i, j, n = factor.shape[0], k = factor.shape[1]
    # Each thread reads every entry and writes only its own rows.
    for part in prange(n_threads, nogil=True, num_threads=n_threads, schedule="static"):
        first = part * n // n_threads
        last = (part + 1) * n // n_threads
        for e in range(rows.shape[0]):
            i = rows[e]
            j = columns[e]
            if values[e] != 0 and first <= i < last:
                axpy(<floating>values[e], &factor[j, 0], &out[i, 0], k)
            if values[e] != 0 and first <= j < last and i != j:
                axpy(<floating>values[e], &factor[i, 0], &out[j, 0], k)
