"""Tiles of the pairwise estimate of sparse rows, through an index of the rows by feature."""

import numpy as np

cimport dispatch  # no-cython-lint
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t
from libc.string cimport memset
from pair_formulas cimport COUNT, JACCARD, N_SUMS, XX, XY, YY, Rule, X, Y, check_code, exact_entry


cdef extern from "sum_formulas.h" nogil:
    bint finish_sums "KM_BEST(finish_sums_double)"(
        Rule, const double*, Py_ssize_t, Py_ssize_t, double*
    )


# Columns of the totals of each row.
cdef enum:
    SQUARES, SUM, HOLES, N_TOTALS


cdef struct Lists:
    const Py_ssize_t* starts
    const int32_t* indices
    const void* values


cdef struct Job:
    Rule rule
    bint absent_is_zero
    Lists rows, normalised  # features by row, with the values as given and as they are summed
    Lists present, holes  # rows by feature: the normalised values, and the stored NaNs
    const double* totals
    Py_ssize_t stride  # between the kinds of sums


cdef Lists lists_of(lists):
    cdef const Py_ssize_t[::1] starts = lists.starts
    cdef const int32_t[::1] indices = lists.indices
    cdef const unsigned char[::1] values = lists.values.view(np.uint8)
    if indices.shape[0] == 0:
        return Lists(&starts[0], NULL, NULL)
    return Lists(&starts[0], &indices[0], &values[0])


cdef inline Py_ssize_t first_from(
    const Lists* index, Py_ssize_t feature, Py_ssize_t row
) noexcept nogil:
    """Return where the rows from `row` on start in a feature's list."""
    cdef Py_ssize_t low = index.starts[feature], length = index.starts[feature + 1] - low, half
    while length > 1:
        half = length // 2
        low += half if index.indices[low + half - 1] < row else 0
        length -= half
    return low + (length == 1 and index.indices[low] < row)


cdef void sum_stored(
    const Job* job, const floating* values, Py_ssize_t i, Py_ssize_t left, Py_ssize_t right,
    double* sums,
) noexcept nogil:
    """Where absent cells are missing, the shared features are those that both rows store."""
    cdef const floating* others = <const floating*>job.present.values
    cdef Py_ssize_t e, p, feature, stride = job.stride
    cdef double x, y
    cdef double* pair
    for e in range(job.rows.starts[i], job.rows.starts[i + 1]):
        feature, x = job.rows.indices[e], values[e]
        if x != x:
            continue
        for p in range(first_from(&job.present, feature, left), job.present.starts[feature + 1]):
            if job.present.indices[p] >= right:
                break
            y, pair = others[p], sums + (job.present.indices[p] - left)
            pair[XY * stride] += x * y
            pair[XX * stride] += x * x
            pair[YY * stride] += y * y
            pair[COUNT * stride] += 1
            pair[X * stride] += x
            pair[Y * stride] += y


cdef void sum_products_and_losses(
    const Job* job, const floating* values, Py_ssize_t i, Py_ssize_t left, Py_ssize_t right,
    double* sums,
) noexcept nogil:
    """Where absent cells are zero, sum the products, and what each row loses to the other's holes.

    COUNT receives the holes that the rows have in common.
    """
    cdef const floating* others = <const floating*>job.present.values
    cdef Py_ssize_t e, p, feature, stride = job.stride
    cdef double x, y
    cdef double* pair
    for e in range(job.rows.starts[i], job.rows.starts[i + 1]):
        feature, x = job.rows.indices[e], values[e]
        for p in range(first_from(&job.present, feature, left), job.present.starts[feature + 1]):
            if job.present.indices[p] >= right:
                break
            y, pair = others[p], sums + (job.present.indices[p] - left)
            if x == x:
                pair[XY * stride] += x * y
            else:
                pair[YY * stride] += y * y
                pair[Y * stride] += y
        if job.holes.indices == NULL:
            continue
        for p in range(first_from(&job.holes, feature, left), job.holes.starts[feature + 1]):
            if job.holes.indices[p] >= right:
                break
            pair = sums + (job.holes.indices[p] - left)
            if x == x:
                pair[XX * stride] += x * x
                pair[X * stride] += x
            else:
                pair[COUNT * stride] += 1


cdef inline double remainder(double total, double lost, double least_share) noexcept nogil:
    return total - lost if total - lost >= least_share * total else NAN


cdef void subtract_losses(
    const Job* job, Py_ssize_t i, Py_ssize_t left, Py_ssize_t right, double least_share,
    double* sums,
) noexcept nogil:
    cdef const double* own = job.totals + i * N_TOTALS
    cdef const double* other
    cdef double* pair
    cdef Py_ssize_t j, stride = job.stride
    for j in range(left, right):
        pair, other = sums + (j - left), job.totals + j * N_TOTALS
        pair[XX * stride] = remainder(own[SQUARES], pair[XX * stride], least_share)
        pair[YY * stride] = remainder(other[SQUARES], pair[YY * stride], least_share)
        pair[X * stride] = own[SUM] - pair[X * stride]
        pair[Y * stride] = other[SUM] - pair[Y * stride]
        pair[COUNT * stride] += job.rule.n_features - own[HOLES] - other[HOLES]


cdef double recompute(
    const Job* job, const floating* values, Py_ssize_t i, Py_ssize_t j, double* x
) noexcept nogil:
    """Merge two rows, and give their shared values to the exact formula."""
    cdef const int32_t* features = job.rows.indices
    cdef Py_ssize_t p = job.rows.starts[i], p_end = job.rows.starts[i + 1]
    cdef Py_ssize_t q = job.rows.starts[j], q_end = job.rows.starts[j + 1]
    cdef double* y = x + (p_end - p) + (q_end - q)
    cdef double absent = 0 if job.absent_is_zero else NAN
    cdef double n_unstored = job.rule.n_features
    cdef Py_ssize_t n = 0
    cdef bint in_first, in_second
    while p < p_end or q < q_end:
        in_first = q == q_end or (p < p_end and features[p] <= features[q])
        in_second = p == p_end or (q < q_end and features[q] <= features[p])
        x[n] = values[p] if in_first else absent
        y[n] = values[q] if in_second else absent
        n += (x[n] == x[n]) & (y[n] == y[n])
        p += in_first
        q += in_second
        n_unstored -= 1
    return exact_entry(&job.rule, x, y, n, n_unstored if job.absent_is_zero else 0)


cdef void fill_row(
    const Job* job, Py_ssize_t i, Py_ssize_t left, Py_ssize_t right, double* sums, floating* out
) noexcept nogil:
    cdef const floating* normalised = <const floating*>job.normalised.values
    cdef const floating* given = <const floating*>job.rows.values
    cdef double* entries = sums + N_SUMS * job.stride
    # The share of a row's squares that must remain for a result as precise as `out`.
    cdef double least_share = 2.0 ** (-20 if floating is float else -4)
    cdef Py_ssize_t c
    memset(sums, 0, N_SUMS * job.stride * sizeof(double))
    if job.absent_is_zero:
        sum_products_and_losses(job, normalised, i, left, right, sums)
        subtract_losses(job, i, left, right, 0 if job.rule.metric == JACCARD else least_share, sums)
    else:
        sum_stored(job, normalised, i, left, right, sums)
    finish_sums(job.rule, <const double*>sums, job.stride, right - left, entries)
    for c in range(right - left):
        if entries[c] == INFINITY:
            entries[c] = recompute(job, given, i, left + c, entries + job.stride)
        out[c] = <floating>entries[c]


def fill_tile(
    Rule rule, index, Py_ssize_t top, Py_ssize_t left, floating[:, :] out, bint upper_only,
    int n_threads,
):
    """Write the tile whose first entry is (top, left). `index` is a `SparseKernel` of out's dtype.

    With `upper_only`, entries below the matrix's diagonal are left as they are.
    """
    check_code(&rule)
    cdef const double[:, ::1] totals = index.totals
    cdef Job job = Job(
        rule,
        index.absent_is_zero,
        lists_of(index.rows),
        lists_of(index.normalised),
        lists_of(index.present),
        lists_of(index.holes),
        &totals[0, 0],
        out.shape[1] + 24,  # the padding keeps the kinds of sums in different cache sets
    )
    cdef double[:, ::1] scratch = np.empty(
        (n_threads, (N_SUMS + 1) * job.stride + 4 * index.longest_row + 1)
    )
    cdef Py_ssize_t r, start, right = left + out.shape[1]
    for r in prange(out.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
        start = max(left, top + r) if upper_only else left
        if start < right:
            fill_row(&job, top + r, start, right, &scratch[threadid(), 0], &out[r, start - left])
