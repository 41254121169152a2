"""Tiles of Spearman's correlation, with the ranks taken anew on each pair's shared features.

Each row is sorted once. Its ranks on any subset are then running counts along that order. Ranks
are doubled, so that the average rank of a tie is whole and every sum is exact.
"""

import numpy as np

cimport dispatch  # no-cython-lint
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.math cimport NAN, sqrt
from libc.stdint cimport int16_t, uint8_t


cdef extern from "pairwise_ranks_loops.h" nogil:
    enum:
        LANES, PAIRS
    ctypedef union Lanes "km_lanes":
        pass
    ctypedef struct Side "km_side":
        const int16_t* order
        const int16_t* ends
        Py_ssize_t n
    ctypedef struct Sums "km_sums":
        double products[PAIRS]
        double row_ties[PAIRS]
        double column_ties[PAIRS]
        double counts[PAIRS]
    void sum_block "KM_BEST(sum_block)"(Side, Side, Py_ssize_t, Lanes*, Sums*)


MOST_FEATURES = 16383  # for a doubled rank to fit 16 bits


cdef inline double correlation(double xy, double xx, double yy) noexcept nogil:
    if xx <= 0 or yy <= 0:
        return NAN
    cdef double value = xy / sqrt(xx * yy)
    return 1 if value > 1 else -1 if value < -1 else value


cdef void fill_block(
    Side rows, Side columns, Py_ssize_t p, Py_ssize_t min_overlap, Lanes* scratch,
    floating* out, Py_ssize_t stride,
) noexcept nogil:
    cdef Sums sums
    cdef Py_ssize_t i, j
    cdef double m, untied
    sum_block(rows, columns, p, scratch, &sums)
    for i in range(rows.n):
        for j in range(columns.n):
            m = sums.counts[i * LANES + j]
            untied = m * (m * m - 1)
            out[i * stride + j] = <floating>(NAN if m < min_overlap else correlation(
                3 * (sums.products[i * LANES + j] - m * m * m),
                untied - sums.row_ties[i * LANES + j],
                untied - sums.column_ties[j * LANES + i],
            ))


def fill_dense(
    const int16_t[:, ::1] order, const int16_t[:, ::1] ends, Py_ssize_t min_overlap,
    Py_ssize_t top, Py_ssize_t left, floating[:, :] out, bint upper_only, int n_threads,
):
    """Write the tile whose first entry is (top, left). `upper_only` may skip the lower triangle."""
    cdef Py_ssize_t p = order.shape[1], n_across = (out.shape[1] - 1) // LANES + 1
    if p > MOST_FEATURES:
        raise ValueError(f"there may be {MOST_FEATURES} features at most")
    cdef Py_ssize_t n_blocks = ((out.shape[0] - 1) // LANES + 1) * n_across, index, r, c
    cdef Py_ssize_t stride = out.strides[0] // <Py_ssize_t>sizeof(floating)
    n_threads = <int>min(n_threads, n_blocks)
    cdef int16_t[:, ::1] scratch = np.zeros((n_threads, p * (LANES + 2 * PAIRS)), np.int16)
    for index in prange(n_blocks, nogil=True, schedule="dynamic", num_threads=n_threads):
        r = index // n_across * LANES
        c = index % n_across * LANES
        if not (upper_only and left + c + LANES <= top + r):
            fill_block(
                Side(&order[top + r, 0], &ends[top + r, 0], min(LANES, out.shape[0] - r)),
                Side(&order[left + c, 0], &ends[left + c, 0], min(LANES, out.shape[1] - c)),
                p, min_overlap, <Lanes*>&scratch[threadid(), 0], &out[r, c], stride,
            )


# The stored cells of one sparse row, and scratch for as many.
cdef struct Stored:
    const Py_ssize_t* features
    const Py_ssize_t* order  # positions in the row, by rising value and with NaN last
    Py_ssize_t n
    uint8_t* is_shared
    double* ranks


cdef double rank_stored(
    Stored row, const floating* values, double n_shared, double* zero_rank
) noexcept nogil:
    """Write the doubled, centred ranks of the shared cells, and return their sum of squares.

    Shared features that the row does not store are zeros, and form one more tie.
    """
    cdef Py_ssize_t start = 0, stop, place, n_stored = 0, n_negative = 0, size, below = 0
    for place in range(row.n):
        n_stored += row.is_shared[place]
        n_negative += row.is_shared[place] & (values[place] < 0)
    cdef double n_zeros = n_shared - n_stored, rank
    zero_rank[0] = 2 * n_negative + n_zeros - n_shared if n_zeros else 0
    cdef double squares = n_zeros * zero_rank[0] * zero_rank[0]
    cdef floating value
    while below < n_stored:
        value, size, stop = values[row.order[start]], row.is_shared[row.order[start]], start + 1
        while stop < row.n and values[row.order[stop]] == value:
            size += row.is_shared[row.order[stop]]
            stop += 1
        rank = 2 * (below + n_zeros * (value > 0)) + size - n_shared
        for place in range(start, stop):
            row.ranks[row.order[place]] = rank
        squares += size * rank * rank
        below, start = below + size, stop
    return squares


cdef double sparse_pair(
    Stored x, const floating* x_values, Stored y, const floating* y_values, Py_ssize_t n_features,
    bint absent_is_zero, Py_ssize_t min_overlap, Py_ssize_t* matches,
) noexcept nogil:
    cdef Py_ssize_t a = 0, b = 0, k, n_matches = 0, n_shared = n_features, left, right
    while a < x.n and b < y.n:
        left, right = x.features[a], y.features[b]
        matches[2 * n_matches], matches[2 * n_matches + 1] = a, b
        n_matches += left == right
        a += left <= right
        b += right <= left
    for a in range(x.n):
        x.is_shared[a] = absent_is_zero & (x_values[a] == x_values[a])
        n_shared -= x_values[a] != x_values[a]
    for b in range(y.n):
        y.is_shared[b] = absent_is_zero & (y_values[b] == y_values[b])
        n_shared -= y_values[b] != y_values[b]
    n_shared *= absent_is_zero
    cdef bint x_seen, y_seen
    for k in range(n_matches):
        a, b = matches[2 * k], matches[2 * k + 1]
        x_seen, y_seen = x_values[a] == x_values[a], y_values[b] == y_values[b]
        x.is_shared[a] = y.is_shared[b] = x_seen & y_seen
        n_shared += not (x_seen | y_seen) if absent_is_zero else x_seen & y_seen
    if n_shared < max(min_overlap, 2):
        return NAN
    cdef double x_zero, y_zero, products = 0
    cdef double xx = rank_stored(x, x_values, n_shared, &x_zero)
    cdef double yy = rank_stored(y, y_values, n_shared, &y_zero)
    # Measured from the rank of zero, only cells that both rows store add to the product.
    for k in range(n_matches):
        a, b = matches[2 * k], matches[2 * k + 1]
        if x.is_shared[a]:
            products += (x.ranks[a] - x_zero) * (y.ranks[b] - y_zero)
    return correlation(products - n_shared * x_zero * y_zero, xx, yy)


def fill_sparse(
    const floating[::1] values, const Py_ssize_t[::1] features, const Py_ssize_t[::1] starts,
    const Py_ssize_t[::1] order, Py_ssize_t n_features, Py_ssize_t longest, bint absent_is_zero,
    Py_ssize_t min_overlap, Py_ssize_t top, Py_ssize_t left, floating[:, :] out, bint upper_only,
    int n_threads,
):
    """Like `fill_dense`, for CSR rows of at most `longest` cells and one spare cell after them.

    No zero may be stored if `absent_is_zero`.
    """
    cdef Py_ssize_t index, i, j, x, y, width = out.shape[1], room = longest + 1
    cdef uint8_t[:, :, ::1] shared = np.empty((n_threads, 2, room), np.uint8)
    cdef double[:, :, ::1] ranks = np.empty((n_threads, 2, room))
    cdef Py_ssize_t[:, ::1] matches = np.empty((n_threads, 2 * room), np.intp)
    cdef int own
    for index in prange(
        out.shape[0] * width, nogil=True, schedule="dynamic", chunksize=LANES, num_threads=n_threads
    ):
        i, j, own = top + index // width, left + index % width, threadid()
        if i <= j or not upper_only:
            x, y = starts[i], starts[j]
            out[i - top, j - left] = <floating>sparse_pair(
                Stored(
                    &features[x], &order[x], starts[i + 1] - x, &shared[own, 0, 0],
                    &ranks[own, 0, 0],
                ),
                &values[x],
                Stored(
                    &features[y], &order[y], starts[j + 1] - y, &shared[own, 1, 0],
                    &ranks[own, 1, 0],
                ),
                &values[y], n_features, absent_is_zero, min_overlap, &matches[own, 0],
            )
