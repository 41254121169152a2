"""Dykstra steps on principal submatrices, one block per thread."""
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY

from kernmend cimport cython_api as api
from vectors cimport trace_shift

# The planes of a block's state; each holds an m x m matrix, contiguously.
cdef enum:
    BASE = 0  # the matrix that is being projected
    DUAL = 1  # the box's increment
    RESULT = 2

# The columns of `sums`.
cdef enum:
    GAIN = 0  # squared distance to any feasible block that the step removed, at least
    CHANGE = 1  # squared norm of RESULT - BASE

cdef struct Bounds:
    # Byte addresses and strides, so that one struct serves both precisions.
    const char* lower
    const char* upper
    Py_ssize_t lower_row, lower_column, upper_row, upper_column
    const double* diagonal  # lower and upper, interleaved


cdef inline void bounds_at(
    const Bounds* box, Py_ssize_t i, Py_ssize_t j, floating* lower, floating* upper
) noexcept nogil:
    if i == j:
        lower[0], upper[0] = <floating>box.diagonal[2 * i], <floating>box.diagonal[2 * i + 1]
    else:
        lower[0] = (<const floating*>(box.lower + i * box.lower_row + j * box.lower_column))[0]
        upper[0] = (<const floating*>(box.upper + i * box.upper_row + j * box.upper_column))[0]


cdef inline Bounds bounds_of(
    const floating[:, :] lower, const floating[:, :] upper, const double[:, ::1] diagonal
) noexcept nogil:
    cdef Bounds box
    box.lower, box.upper = <const char*>&lower[0, 0], <const char*>&upper[0, 0]
    box.lower_row, box.lower_column = lower.strides[0], lower.strides[1]
    box.upper_row, box.upper_column = upper.strides[0], upper.strides[1]
    box.diagonal = &diagonal[0, 0]
    return box


cdef inline double pinned_trace(
    const Bounds* box, const Py_ssize_t* index, Py_ssize_t m
) noexcept nogil:
    """The trace of every feasible block, or -1 if a diagonal entry is free."""
    cdef double trace = 0
    cdef Py_ssize_t i
    for i in range(m):
        if box.diagonal[2 * index[i]] != box.diagonal[2 * index[i] + 1]:
            return -1
        trace += box.diagonal[2 * index[i]]
    return trace


cdef inline int psd_step(
    const floating* base, floating* dual, floating* result, Py_ssize_t m, double trace,
    floating* work, long long work_size, int* iwork,
) noexcept nogil:
    """result = psd(base + dual), first shifting the dual's diagonal to meet a known trace."""
    cdef Py_ssize_t i, first
    cdef floating shift
    cdef int status
    for i in range(m * m):
        result[i] = base[i] + dual[i]
    status = api.eigendecompose(result, m, work, work_size, iwork, api.psd_iwork_size(m))
    if status != api.KM_OK:
        return status
    if trace > 0:
        shift = <floating>trace_shift(work, m, trace)
        for i in range(m):
            work[i] -= shift
            dual[i * m + i] -= shift
    first = api.count_nonpositive(work, m)
    if 2 * first >= m:
        api.add_eigenpairs(result + first * m, work + first, m - first, m, work + m, 0, result)
        return api.KM_OK
    for i in range(first * m):
        work[m + i] = result[i]
    for i in range(m * m):
        result[i] = base[i] + dual[i]
    api.add_eigenpairs(work + m, work, first, m, work + m, 1, result)
    return api.KM_OK


cdef inline void box_step(
    const floating* base, floating* dual, floating* result, const Py_ssize_t* index, Py_ssize_t m,
    const Bounds* box, double* sums,
) noexcept nogil:
    """Clip the result, account for the gain, and move the dual on."""
    cdef Py_ssize_t i, j, e
    cdef floating x, z, clipped, bound, lower = -INFINITY, upper = INFINITY
    cdef double gain = 0, change = 0
    for i in range(m):
        for j in range(m):
            e = i * m + j
            bounds_at(box, index[i], index[j], &lower, &upper)
            x, z = result[e], dual[e]
            clipped = api.clip(x, lower, upper)
            gain += <double>(x - base[e]) * (x - base[e])
            change += <double>(clipped - base[e]) * (clipped - base[e])
            if z != 0 or clipped != x:
                bound = lower if z > 0 else upper if z < 0 else x
                gain += 2 * <double>z * (bound - x) + <double>(clipped - x) * (clipped - x)
                dual[e] = api.clip(x - z, lower, upper) - (x - z)
                result[e] = clipped
    sums[GAIN], sums[CHANGE] = gain, change


def dykstra_step(
    floating[:, :, ::1] state,  # IN OUT, blocks x planes x entries
    const Py_ssize_t[:, ::1] index,  # IN, the rows of each block
    const Py_ssize_t[::1] sizes,  # IN
    const floating[:, :] lower,  # IN, of the whole matrix
    const floating[:, :] upper,  # IN
    const double[:, ::1] diagonal,  # IN, n x 2
    bint shift_trace,
    floating[:, ::1] work,  # one row per thread
    int[:, ::1] iwork,
    double[:, ::1] sums,  # OUT, one row per block
    int[::1] status,  # OUT
):
    """One decomposition and one box step for each block."""
    cdef Bounds box = bounds_of(lower, upper, diagonal)
    cdef Py_ssize_t b
    cdef int thread, n_threads = <int>work.shape[0]
    for b in prange(sizes.shape[0], nogil=True, num_threads=n_threads, schedule="dynamic"):
        thread = threadid()
        status[b] = psd_step(
            &state[b, BASE, 0], &state[b, DUAL, 0], &state[b, RESULT, 0], sizes[b],
            pinned_trace(&box, &index[b, 0], sizes[b]) if shift_trace else -1,
            &work[thread, 0], work.shape[1], &iwork[thread, 0],
        )
        box_step(
            &state[b, BASE, 0], &state[b, DUAL, 0], &state[b, RESULT, 0], &index[b, 0], sizes[b],
            &box, &sums[b, 0],
        )


def combine_changes(
    floating[:, ::1] matrix,  # IN OUT
    const floating[::1] changes,  # IN, the blocks' m x m changes, end to end
    const Py_ssize_t[::1] members,  # IN, the blocks' rows, end to end
    const Py_ssize_t[::1] row_starts,  # IN, into `pieces`, per row of the matrix
    const Py_ssize_t[:, ::1] pieces,  # IN: offset in `changes`, offset in `members`, length
    double step,
    double[:, ::1] scratch,  # zeros, one row of n per thread
    double[::1] squares,  # OUT
):
    """Add step x the sum of the changes to the matrix, and measure that sum's rows.

    A step of 0 only measures. Every entry sums its blocks in one order, so symmetry is exact.
    """
    cdef Py_ssize_t i, piece, j, column
    cdef double total, change
    cdef int thread, n_threads = <int>scratch.shape[0]
    for i in prange(matrix.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        thread = threadid()
        total = 0
        for piece in range(row_starts[i], row_starts[i + 1]):
            for j in range(pieces[piece, 2]):
                scratch[thread, members[pieces[piece, 1] + j]] += changes[pieces[piece, 0] + j]
        for piece in range(row_starts[i], row_starts[i + 1]):
            for j in range(pieces[piece, 2]):
                column = members[pieces[piece, 1] + j]
                change = scratch[thread, column]
                scratch[thread, column] = 0
                total = total + change * change
                if step != 0:
                    matrix[i, column] += <floating>(step * change)
        squares[i] = total
