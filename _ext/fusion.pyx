"""The conjugate gradients of the fusion solver, on a table in panels (see panels.pxd)."""

from cloned cimport aligned_zeros, cloned_void
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.string cimport memcpy, memset
from panels cimport W, lane_sum, ordered_sum, transpose_panel

import numpy as np


cdef extern from "graph_pull.h" nogil:
    void km_pull_float(
        const float*, const float*, Py_ssize_t, const Py_ssize_t*, const float*,
        Py_ssize_t, Py_ssize_t, float*,
    )
    void km_pull_double(
        const double*, const double*, Py_ssize_t, const Py_ssize_t*, const double*,
        Py_ssize_t, Py_ssize_t, double*,
    )


cdef struct Links:
    Py_ssize_t n
    const Py_ssize_t* starts
    const Py_ssize_t* neighbours
    const void* conductances  # of the table's type, one per entry of `neighbours`
    const void* sizes


cdef struct System:
    Links rows
    Links columns
    Py_ssize_t width
    const void* counts


cdef inline void pull(
    const floating* x, Py_ssize_t stride, const Links* links, Py_ssize_t i, floating* out
) noexcept nogil:
    """Write the Laplacian at node i of the W signals that start at `x`."""
    cdef const floating* own = x + i * stride
    cdef const floating* conductances = <const floating*> links.conductances
    cdef Py_ssize_t first = links.starts[i], end = links.starts[i + 1]
    if floating is float:
        km_pull_float(own, x, stride, links.neighbours, conductances, first, end, out)
    else:
        km_pull_double(own, x, stride, links.neighbours, conductances, first, end, out)


cdef cloned_void apply_panel(
    const System* system,
    const floating* x,
    Py_ssize_t first,
    floating* scratch,
    floating* out,
    double* energy,
) noexcept nogil:
    """out = counts * x + (L_r x) diag(b) + diag(a) (x L_c) on one panel; energy = <x, out>."""
    cdef Py_ssize_t width = system.width, i, j, s, start, at
    cdef const floating* counts = <const floating*> system.counts
    cdef const floating* a = <const floating*> system.rows.sizes
    cdef const floating* b = <const floating*> system.columns.sizes
    cdef floating flipped[W * W]
    cdef floating across[W * W]
    cdef floating down[W]
    cdef floating lanes[W]
    transpose_panel(x + first * width, width, scratch)
    for s in range(W):
        lanes[s] = 0
    for start in range(0, width, 16):
        for j in range(min(<Py_ssize_t> W, system.columns.n - start)):
            pull(scratch, W, &system.columns, start + j, flipped + j * W)
        for s in range((system.columns.n - start) * W, W * W):
            flipped[s] = 0
        for j in range(W):
            for s in range(W):
                across[j * W + s] = flipped[s * W + j]
        for i in range(first, min(first + W, system.rows.n)):
            pull(x + start, width, &system.rows, i, down)
            at = i * width + start
            for s in range(W):
                down[s] = (
                    counts[at + s] * x[at + s]
                    + down[s] * b[start + s]
                    + a[i] * across[(i - first) * W + s]
                )
                lanes[s] += down[s] * x[at + s]
            for s in range(W):
                out[at + s] = down[s]
    energy[0] = lane_sum(lanes)


cdef cloned_void advance(
    floating* x, const floating* direction, floating step, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        x[i] += step * direction[i]


cdef cloned_void lower(
    floating* residual,
    const floating* product,
    const floating* scaling,
    floating step,
    Py_ssize_t count,
    double* energy,
) noexcept nogil:
    cdef Py_ssize_t i, s
    cdef floating lanes[W]
    for i in range(count):
        residual[i] -= step * product[i]
    for s in range(W):
        lanes[s] = 0
    for i in range(0, count, 16):
        for s in range(W):
            lanes[s] += residual[i + s] * scaling[i + s] * residual[i + s]
    energy[0] = lane_sum(lanes)


cdef cloned_void redirect(
    floating* direction,
    const floating* residual,
    const floating* scaling,
    floating keep,
    Py_ssize_t count,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        direction[i] = residual[i] * scaling[i] + keep * direction[i]


cdef inline double degree(const Links* links, Py_ssize_t i, floating unused) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t e
    for e in range(links.starts[i], links.starts[i + 1]):
        total += (<const floating*> links.conductances)[e]
    return total


cdef cloned_void jacobi_panel(
    const System* system, const floating* column_degrees, Py_ssize_t first, floating* scaling
) noexcept nogil:
    cdef const floating* counts = <const floating*> system.counts
    cdef const floating* b = <const floating*> system.columns.sizes
    cdef Py_ssize_t i, j, width = system.width
    cdef floating own, size, diagonal
    for i in range(first, min(first + W, system.rows.n)):
        size = (<const floating*> system.rows.sizes)[i]
        own = <floating> degree(&system.rows, i, size)
        for j in range(width):
            diagonal = counts[i * width + j] + own * b[j] + size * column_degrees[j]
            scaling[i * width + j] = (<floating> 1) / diagonal if diagonal > 0 else 0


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
            jacobi_panel(&system, &degrees[0], k * W, scaling)
            apply_panel(&system, x, k * W, &scratch[threadid(), 0], product, &parts[k])
            lower(residual + at, product + at, scaling + at, <floating> 1, count, &parts[k])
        first_energy = energy = ordered_sum(parts)
        for _ in range(n_steps):
            if not energy > 1e-12 * first_energy:
                break
            for k in prange(panels, num_threads=n_threads, schedule="static"):
                at = k * count
                redirect(direction + at, residual + at, scaling + at, keep, count)
            for k in prange(panels, num_threads=n_threads, schedule="static"):
                apply_panel(&system, direction, k * W, &scratch[threadid(), 0], product, &parts[k])
            curvature = ordered_sum(parts)
            if not curvature > 0:
                break
            step = <floating> (energy / curvature)
            for k in prange(panels, num_threads=n_threads, schedule="static"):
                at = k * count
                advance(x + at, direction + at, step, count)
                lower(residual + at, product + at, scaling + at, step, count, &parts[k])
            keep = <floating> (ordered_sum(parts) / energy)
            energy = ordered_sum(parts)
