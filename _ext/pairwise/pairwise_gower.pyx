"""Tiles of Gower's similarity: 1 - the mean of min(|x - y|, 1) over a pair's shared features."""

cimport dispatch  # no-cython-lint
from cython cimport floating
from cython.parallel cimport prange
from libc.math cimport NAN, fabs


cdef extern from "pairwise_gower_loops.h" nogil:
    enum:
        LANES
    void add_gaps "KM_BEST(add_gaps)"(
        const floating*, const floating*, Py_ssize_t, double*, double*
    )


cdef enum:
    HEIGHT = 64  # rows that share one copy of those columns
    DEPTH = 128  # features that are summed in the table's own precision


cdef inline double similarity(double gaps, double count, Py_ssize_t min_overlap) noexcept nogil:
    return NAN if count < min_overlap else 1 - gaps / count


cdef void fill_block(
    const floating* rows, Py_ssize_t height, const floating* columns, Py_ssize_t width,
    Py_ssize_t p, Py_ssize_t min_overlap, floating* out, Py_ssize_t stride,
) noexcept nogil:
    cdef floating panel[DEPTH * LANES]
    cdef double gaps[HEIGHT * LANES]
    cdef double counts[HEIGHT * LANES]
    cdef Py_ssize_t start = 0, depth, i, j, k
    for i in range(height * LANES):
        gaps[i] = counts[i] = 0
    while start < p:
        depth = min(DEPTH, p - start)
        for j in range(LANES):
            for k in range(depth):
                panel[k * LANES + j] = columns[min(j, width - 1) * p + start + k]
        for i in range(height):
            add_gaps(rows + i * p + start, &panel[0], depth, gaps + i * LANES, counts + i * LANES)
        start += depth
    for i in range(height):
        for j in range(width):
            k = i * LANES + j
            out[i * stride + j] = <floating>similarity(gaps[k], counts[k], min_overlap)


def fill_dense(
    const floating[:, ::1] cells, Py_ssize_t min_overlap, Py_ssize_t top, Py_ssize_t left,
    floating[:, :] out, bint upper_only, int n_threads,
):
    """Write the tile whose first entry is (top, left). `upper_only` may skip the lower triangle."""
    cdef Py_ssize_t n_across = (out.shape[1] - 1) // LANES + 1, index, r, c
    cdef Py_ssize_t n_blocks = ((out.shape[0] - 1) // HEIGHT + 1) * n_across
    cdef Py_ssize_t stride = out.strides[0] // <Py_ssize_t>sizeof(floating)
    for index in prange(
        n_blocks, nogil=True, schedule="dynamic", chunksize=HEIGHT // LANES, num_threads=n_threads
    ):
        r = index // n_across * HEIGHT
        c = index % n_across * LANES
        if not (upper_only and left + c + LANES <= top + r):
            fill_block(
                &cells[top + r, 0], min(HEIGHT, out.shape[0] - r),
                &cells[left + c, 0], min(LANES, out.shape[1] - c),
                cells.shape[1], min_overlap, &out[r, c], stride,
            )


cdef double sparse_pair(
    const floating* values, const Py_ssize_t* features, const Py_ssize_t* x, const Py_ssize_t* y,
    Py_ssize_t n_features, bint absent_is_zero, Py_ssize_t min_overlap,
) noexcept nogil:
    """x and y point at the starts of the two rows, which their ends follow."""
    cdef Py_ssize_t a = x[0], b = y[0], left, right, n_stored = 0, n_shared = 0
    cdef double gap, gaps = 0, absent = 0 if absent_is_zero else NAN
    while a < x[1] or b < y[1]:
        left = features[a] if a < x[1] else n_features
        right = features[b] if b < y[1] else n_features
        gap = fabs(
            (values[a] if left <= right else absent) - (values[b] if right <= left else absent)
        )
        gaps += 1 if gap > 1 else gap if gap == gap else 0
        n_shared += gap == gap
        n_stored += 1
        a += left <= right
        b += right <= left
    return similarity(gaps, n_shared + absent_is_zero * (n_features - n_stored), min_overlap)


def fill_sparse(
    const floating[::1] values, const Py_ssize_t[::1] features, const Py_ssize_t[::1] starts,
    Py_ssize_t n_features, bint absent_is_zero, Py_ssize_t min_overlap, Py_ssize_t top,
    Py_ssize_t left, floating[:, :] out, bint upper_only, int n_threads,
):
    """Like `fill_dense`, for CSR rows with one spare cell after them."""
    cdef Py_ssize_t index, i, j, width = out.shape[1]
    for index in prange(
        out.shape[0] * width, nogil=True, schedule="dynamic", chunksize=LANES, num_threads=n_threads
    ):
        i, j = top + index // width, left + index % width
        if i <= j or not upper_only:
            out[i - top, j - left] = <floating>sparse_pair(
                &values[0], &features[0], &starts[i], &starts[j], n_features, absent_is_zero,
                min_overlap,
            )
