"""The loops of the fusion solver: edge lengths, conjugate gradients and merging.

Every table here is padded with zeros to a multiple of PANEL along both axes. A panel of rows is
transposed into scratch, so that the row graph and the column graph share one vectorised loop.
Sums are taken per panel or per chunk and added in order, whatever the number of threads.
"""

from cloned cimport aligned_zeros, cloned_void
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.string cimport memcpy, memset

import numpy as np

cdef enum:
    W = 16  # spelled out where Cython needs a literal step
    MOST_CHUNKS = 32

PANEL = W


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


cdef inline double lane_sum(const floating* lanes) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t s
    for s in range(W):
        total += lanes[s]
    return total


cdef inline double ordered_sum(const double[::1] parts) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(parts.shape[0]):
        total += parts[i]
    return total


cdef inline void transpose_panel(
    const floating* panel, Py_ssize_t width, floating* out
) noexcept nogil:
    cdef Py_ssize_t first, j, s
    cdef floating tile[W * W]
    for first in range(0, width, 16):
        for s in range(W):
            for j in range(W):
                tile[s * W + j] = panel[s * width + first + j]
        for j in range(W):
            for s in range(W):
                out[(first + j) * W + s] = tile[s * W + j]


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
