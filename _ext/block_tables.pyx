"""Edge lengths, misfit and merging, on a table in panels (see panels.pxd)."""

from cloned cimport cloned_void
from cython cimport floating
from cython.parallel cimport prange, threadid
from panels cimport W, lane_sum, ordered_sum, transpose_panel

import numpy as np

cdef enum:
    MOST_CHUNKS = 32

PANEL = W


cdef cloned_void weighted_square(
    const floating* u, const floating* v, const floating* weights, Py_ssize_t width, double* out
) noexcept nogil:
    cdef floating lanes[8]
    cdef floating gap
    cdef Py_ssize_t j, s
    for s in range(8):
        lanes[s] = 0
    for j in range(0, width, 8):
        for s in range(8):
            gap = u[j + s] - v[j + s]
            lanes[s] += weights[j + s] * gap * gap
    out[0] = (
        ((lanes[0] + lanes[4]) + (lanes[1] + lanes[5]))
        + ((lanes[2] + lanes[6]) + (lanes[3] + lanes[7]))
    )


def row_squares(
    const floating[:, ::1] values,
    const floating[::1] column_sizes,
    const Py_ssize_t[::1] heads,
    const Py_ssize_t[::1] tails,
    int n_threads,
):
    """Return the squared length of each row edge, with every column counted by its size."""
    result = np.empty(heads.shape[0])
    cdef double[::1] out = result
    cdef Py_ssize_t e
    for e in prange(heads.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        weighted_square(
            &values[heads[e], 0], &values[tails[e], 0], &column_sizes[0], values.shape[1], &out[e]
        )
    return result


cdef cloned_void add_column_squares(
    const floating* panel,
    Py_ssize_t width,
    const floating* sizes,
    const Py_ssize_t[::1] heads,
    const Py_ssize_t[::1] tails,
    floating* scratch,
    double* out,
) noexcept nogil:
    cdef Py_ssize_t e
    cdef double square
    transpose_panel(panel, width, scratch)
    for e in range(heads.shape[0]):
        weighted_square(scratch + heads[e] * W, scratch + tails[e] * W, sizes, W, &square)
        out[e] += square


def column_squares(
    const floating[:, ::1] values,
    const floating[::1] row_sizes,
    const Py_ssize_t[::1] heads,
    const Py_ssize_t[::1] tails,
    int n_threads,
):
    """Return the squared length of each column edge, with every row counted by its size."""
    cdef Py_ssize_t width = values.shape[1], panels = values.shape[0] // W, chunk, k
    cdef Py_ssize_t chunks = min(panels, <Py_ssize_t> MOST_CHUNKS)
    if heads.shape[0] == 0:
        return np.empty(0)
    result = np.zeros((chunks, heads.shape[0]))
    cdef double[:, ::1] out = result
    dtype = np.float32 if floating is float else np.float64
    cdef floating[:, ::1] scratch = np.empty((n_threads, W * width), dtype)
    for chunk in prange(chunks, nogil=True, num_threads=n_threads, schedule="static"):
        for k in range(chunk * panels // chunks, (chunk + 1) * panels // chunks):
            add_column_squares(
                &values[k * W, 0], width, &row_sizes[k * W], heads, tails,
                &scratch[threadid(), 0], &out[chunk, 0],
            )
    return result.sum(axis=0)


cdef cloned_void misfit_panel(
    const floating* x, const floating* counts, const floating* sums, Py_ssize_t count, double* out
) noexcept nogil:
    cdef floating misfit[W]
    cdef floating mean, gap
    cdef Py_ssize_t i, s
    for s in range(W):
        misfit[s] = 0
    for i in range(0, count, 16):
        for s in range(W):
            mean = sums[i + s] / (counts[i + s] if counts[i + s] > 1 else 1)
            gap = x[i + s] - mean
            misfit[s] += counts[i + s] * gap * gap
    out[0] = lane_sum(misfit)


def misfit(
    const floating[:, ::1] values,
    const floating[:, ::1] counts,
    const floating[:, ::1] sums,
    int n_threads,
):
    """Return sum(counts * (values - means)^2) over the blocks."""
    cdef Py_ssize_t k, panels = values.shape[0] // W
    cdef double[::1] parts = np.empty(panels)
    for k in prange(panels, nogil=True, num_threads=n_threads, schedule="static"):
        misfit_panel(
            &values[k * W, 0], &counts[k * W, 0], &sums[k * W, 0], W * values.shape[1], &parts[k]
        )
    return ordered_sum(parts)


cdef cloned_void pool_row(
    const floating[:, ::1] table,
    const Py_ssize_t* members,
    Py_ssize_t n_members,
    const floating* row_weights,
    floating* out,
) noexcept nogil:
    cdef Py_ssize_t m, j
    cdef const floating* row
    cdef floating weight
    for j in range(table.shape[1]):
        out[j] = 0
    for m in range(n_members):
        row, weight = &table[members[m], 0], row_weights[members[m]]
        for j in range(table.shape[1]):
            out[j] += weight * row[j]


def pool(
    const floating[:, ::1] table,  # IN
    rows,  # IN: starts, members and weights of the groups of rows
    const Py_ssize_t[::1] column_labels,  # IN
    const floating[::1] column_weights,  # IN
    floating[:, ::1] out,  # OUT, zero on entry
    int n_threads,
):
    """Add up the weighted cells of `table` over groups of rows and groups of columns."""
    cdef const Py_ssize_t[::1] starts = rows.starts, members = rows.members
    cdef const floating[::1] row_weights = rows.weights
    dtype = np.float32 if floating is float else np.float64
    cdef floating[:, ::1] scratch = np.empty((n_threads, table.shape[1] + W), dtype)
    cdef Py_ssize_t g, j, p = column_labels.shape[0]
    cdef floating* pooled
    # Groups are numbered in the order of their first members.
    cdef bint columns_stay = column_labels[p - 1] == p - 1
    for g in prange(starts.shape[0] - 1, nogil=True, num_threads=n_threads, schedule="static"):
        pooled = &out[g, 0] if columns_stay else &scratch[threadid(), 0]
        pool_row(table, &members[starts[g]], starts[g + 1] - starts[g], &row_weights[0], pooled)
        if not columns_stay:
            for j in range(p):
                out[g, column_labels[j]] += column_weights[j] * pooled[j]
