"""The conjugate gradients of the fusion solver, on a table in panels (see panels.pxd)."""

cimport dispatch  # no-cython-lint
from aligned cimport aligned_zeros
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.string cimport memcpy, memset
from panels cimport W, ordered_sum

import numpy as np


cdef extern from "fusion_loops.h" nogil:
    ctypedef struct Links "km_links":
        Py_ssize_t n
        const Py_ssize_t* starts
        const Py_ssize_t* neighbours
        const void* conductances
        const void* sizes
    ctypedef struct System "km_system":
        Links rows, columns
        Py_ssize_t width
        const void* counts
    double apply_panel "KM_BEST(apply_panel)"(
        const System*, const floating*, Py_ssize_t, floating*, floating*
    )
    void advance "KM_BEST(advance)"(floating*, const floating*, floating, Py_ssize_t)
    double lower "KM_BEST(lower)"(floating*, const floating*, const floating*, floating, Py_ssize_t)
    void redirect "KM_BEST(redirect)"(
        floating*, const floating*, const floating*, floating, Py_ssize_t
    )
    void jacobi_row "KM_BEST(jacobi_row)"(
        const System*, Py_ssize_t, floating, const floating*, floating*
    )


cdef inline double degree(const Links* links, Py_ssize_t i, floating unused) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t e
    for e in range(links.starts[i], links.starts[i + 1]):
        total += (<const floating*> links.conductances)[e]
    return total


def workspace(values):
    """Return the scratch that `relax` needs for tables up to this size."""
    return aligned_zeros(4 * values.size, values.dtype)


cdef Links links_of(axis, const floating[::1] conductances) except *:
    # The caller keeps `axis` and `conductances` alive.
    cdef const Py_ssize_t[::1] starts = axis.graph.starts, neighbours = axis.graph.neighbours
    cdef const floating[::1] sizes = axis.sizes
    if starts.shape[0] == 0 or starts[starts.shape[0] - 1] != conductances.shape[0]:
        raise ValueError("the conductances do not match the graph")
    if conductances.shape[0] == 0:
        return Links(starts.shape[0] - 1, &starts[0], NULL, NULL, &sizes[0])
    return Links(starts.shape[0] - 1, &starts[0], &neighbours[0], &conductances[0], &sizes[0])


def relax(
    floating[:, ::1] values,  # IN, OUT
    blocks,  # IN: counts, sums, rows, columns
    const floating[::1] row_conductances,  # IN: one per entry of the adjacency
    const floating[::1] column_conductances,  # IN
    floating[::1] work,  # scratch, from `workspace`
    Py_ssize_t n_steps,
    int n_threads,
):
    """Take Jacobi-preconditioned conjugate-gradient steps on the quadratic bound."""
    cdef const floating[:, ::1] counts = blocks.counts, sums = blocks.sums
    cdef Py_ssize_t width = values.shape[1], panels = values.shape[0] // W, count = W * width
    cdef System system = System(
        links_of(blocks.rows, row_conductances),
        links_of(blocks.columns, column_conductances),
        width,
        &counts[0, 0],
    )
    dtype = np.float32 if floating is float else np.float64
    cdef floating[:, ::1] scratch = np.empty((n_threads, count), dtype)
    cdef floating[::1] degrees = np.zeros(width, dtype)
    cdef double[::1] parts = np.empty(panels)
    cdef floating* x = &values[0, 0]
    cdef floating* residual = &work[0]
    cdef floating* direction = &work[panels * count]
    cdef floating* product = &work[2 * panels * count]
    cdef floating* scaling = &work[3 * panels * count]
    cdef Py_ssize_t k, j, at, _
    cdef double energy, first_energy, curvature
    cdef floating step, keep = 0

    with nogil:
        for j in range(system.columns.n):
            degrees[j] = <floating> degree(&system.columns, j, keep)
        for k in prange(panels, num_threads=n_threads, schedule="static"):
            at = k * count
            memset(direction + at, 0, count * sizeof(floating))
            memset(product + at, 0, count * sizeof(floating))
            memset(scaling + at, 0, count * sizeof(floating))
            memcpy(residual + at, &sums[k * W, 0], count * sizeof(floating))
            for j in range(k * W, min(k * W + W, system.rows.n)):
                jacobi_row(
                    &system, j, <floating> degree(&system.rows, j, keep), &degrees[0], scaling
                )
            parts[k] = apply_panel(&system, x, k * W, &scratch[threadid(), 0], product)
            parts[k] = lower(residual + at, product + at, scaling + at, <floating> 1, count)
        first_energy = energy = ordered_sum(parts)
        for _ in range(n_steps):
            if not energy > 1e-12 * first_energy:
                break
            for k in prange(panels, num_threads=n_threads, schedule="static"):
                at = k * count
                redirect(direction + at, residual + at, scaling + at, keep, count)
            for k in prange(panels, num_threads=n_threads, schedule="static"):
                parts[k] = apply_panel(&system, direction, k * W, &scratch[threadid(), 0], product)
            curvature = ordered_sum(parts)
            if not curvature > 0:
                break
            step = <floating> (energy / curvature)
            for k in prange(panels, num_threads=n_threads, schedule="static"):
                at = k * count
                advance(x + at, direction + at, step, count)
                parts[k] = lower(residual + at, product + at, scaling + at, step, count)
            keep = <floating> (ordered_sum(parts) / energy)
            energy = ordered_sum(parts)
