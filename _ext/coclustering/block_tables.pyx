"""Edge lengths, misfit and merging, on a table in panels (see panels.pxd)."""

cimport dispatch  # no-cython-lint
from cython cimport floating
from cython.parallel cimport prange, threadid
from panels cimport W, ordered_sum

import numpy as np


cdef extern from "block_tables_loops.h" nogil:
    double weighted_square "KM_BEST(weighted_square)"(
        const floating*, const floating*, const floating*, Py_ssize_t
    )
    void add_column_squares "KM_BEST(add_column_squares)"(
        const floating*, Py_ssize_t, const floating*, const Py_ssize_t*, const Py_ssize_t*,
        Py_ssize_t, floating*, double*,
    )
    double misfit_panel "KM_BEST(misfit_panel)"(
        const floating*, const floating*, const floating*, Py_ssize_t
    )
    void pool_row "KM_BEST(pool_row)"(
        const floating*, Py_ssize_t, const Py_ssize_t*, Py_ssize_t, const floating*, floating*
    )


cdef enum:
    MOST_CHUNKS = 32

PANEL = W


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
        out[e] = weighted_square(
            &values[heads[e], 0], &values[tails[e], 0], &column_sizes[0], values.shape[1]
        )
    return result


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
                &values[k * W, 0], width, &row_sizes[k * W], &heads[0], &tails[0], heads.shape[0],
                &scratch[threadid(), 0], &out[chunk, 0],
            )
    return result.sum(axis=0)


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
        parts[k] = misfit_panel(
            &values[k * W, 0], &counts[k * W, 0], &sums[k * W, 0], W * values.shape[1]
        )
    return ordered_sum(parts)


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
        pool_row(
            &table[0, 0], table.shape[1], &members[starts[g]], starts[g + 1] - starts[g],
            &row_weights[0], pooled,
        )
        if not columns_stay:
            for j in range(p):
                out[g, column_labels[j]] += column_weights[j] * pooled[j]
