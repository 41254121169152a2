"""Accelerated projected gradient on the dual of convex biclustering.

The edges of each graph are cut into a fixed number of chunks. Each chunk adds its flows into a
table of its own, and those are summed in order, whatever the number of threads.
"""

from cloned cimport aligned_zeros, cloned_void
from cython.parallel cimport prange
from libc.math cimport sqrt
from libc.string cimport memcpy, memset

import numpy as np

cdef enum:
    W = 8  # both axes are padded to a multiple; spelled out where Cython needs a literal step


cdef inline double lane_sum(const double* x) noexcept nogil:
    return ((x[0] + x[4]) + (x[1] + x[5])) + ((x[2] + x[6]) + (x[3] + x[7]))


cdef class Flows:
    """The dual variables of one graph: on each edge, `shrink` times a vector, inside a ball."""

    cdef const Py_ssize_t[::1] heads, tails
    cdef const double[::1] steps
    cdef public double[::1] radii
    cdef double[:, :, ::1] vectors  # the last two iterates
    cdef double[:, ::1] shrink
    cdef double[:, :, ::1] outflow  # by chunk and node
    cdef double[:, ::1] ahead  # the extrapolated primal point, one row per node
    cdef int now

    def __init__(self, graph, steps, Py_ssize_t width, Py_ssize_t n_chunks):
        n, width = (graph.n + W - 1) // W * W, (width + W - 1) // W * W
        self.heads, self.tails, self.steps = graph.heads, graph.tails, steps
        self.radii, self.shrink = np.zeros(len(steps)), np.ones((2, len(steps)))
        self.vectors, self.now = aligned_zeros((2, len(steps), width), float), 0
        self.outflow = aligned_zeros((n_chunks, n, width), float)
        self.ahead = aligned_zeros((n, width), float)

    @property
    def slack(self):
        """Which edges lie strictly inside their balls. At the optimum their ends are equal."""
        return (np.asarray(self.shrink)[self.now] == 1) & (np.asarray(self.radii) > 0)


cdef inline double extrapolate(
    const double* head,
    const double* tail,
    const double* newer,
    double* older,  # IN, OUT
    Py_ssize_t width,
    double of_newer,
    double of_older,
    double step,
) noexcept nogil:
    """Overwrite `older` with the next vector, and return its squared length."""
    cdef double lanes[W]
    cdef double z[W]
    cdef Py_ssize_t j, s
    for s in range(W):
        lanes[s] = 0
    for j in range(0, width, 8):
        for s in range(W):
            z[s] = of_newer * newer[j + s] + of_older * older[j + s]
            z[s] += step * (head[j + s] - tail[j + s])
            lanes[s] += z[s] * z[s]
        for s in range(W):
            older[j + s] = z[s]
    return lane_sum(lanes)


cdef inline void send(
    const double* vector, double shrink, Py_ssize_t width, double* head, double* tail
) noexcept nogil:
    cdef double gained[W]
    cdef double lost[W]
    cdef Py_ssize_t j, s
    for j in range(0, width, 8):
        for s in range(W):
            gained[s] = head[j + s] + shrink * vector[j + s]
            lost[s] = tail[j + s] - shrink * vector[j + s]
        for s in range(W):
            head[j + s] = gained[s]
        for s in range(W):
            tail[j + s] = lost[s]


cdef cloned_void step_chunk(Flows side, Py_ssize_t chunk, double momentum) noexcept nogil:
    cdef Py_ssize_t m = side.heads.shape[0], chunks = side.outflow.shape[0], e, head, tail
    cdef Py_ssize_t width = side.ahead.shape[1], now = side.now
    cdef const double* ahead = &side.ahead[0, 0]
    cdef double* outflow = &side.outflow[chunk, 0, 0]
    cdef double* vector
    cdef double square, radius, shrink
    memset(outflow, 0, side.ahead.shape[0] * width * sizeof(double))
    for e in range(chunk * m // chunks, (chunk + 1) * m // chunks):
        head, tail, radius = side.heads[e] * width, side.tails[e] * width, side.radii[e]
        vector = &side.vectors[1 - now, e, 0]
        square = extrapolate(
            ahead + head, ahead + tail, &side.vectors[now, e, 0], vector, width,
            (1 + momentum) * side.shrink[now, e], -momentum * side.shrink[1 - now, e],
            side.steps[e],
        )
        shrink = radius / sqrt(square) if square > radius * radius else 1
        side.shrink[1 - now, e] = shrink
        send(vector, shrink, width, outflow + head, outflow + tail)


cdef class DualAscent:
    """The state of the iteration. The primal point is `target - shift`."""

    cdef Flows rows, columns
    cdef double[:, ::1] target, shifts
    cdef double[::1] ascents
    cdef double pace, momentum
    cdef Py_ssize_t n, p
    cdef int n_threads

    def __init__(self, Flows rows, Flows columns, int n_threads):
        self.rows, self.columns, self.n_threads = rows, columns, n_threads
        self.target, self.shifts = aligned_zeros((2, *np.shape(rows.ahead)), float)
        self.ascents = np.empty(columns.ahead.shape[1] // W)

    @property
    def shift(self):
        return np.asarray(self.shifts)[: self.n, : self.p]

    def restart(self, target):
        """Drop the momentum, and go on from the present flows towards `target`."""
        self.n, self.p = target.shape
        self.pace, self.momentum = 1, 0
        np.asarray(self.target)[: self.n, : self.p] = target
        np.subtract(self.target, self.shifts, out=np.asarray(self.rows.ahead))
        np.asarray(self.columns.ahead)[:] = np.asarray(self.rows.ahead).T

    def run(self, Py_ssize_t n_steps):
        cdef Py_ssize_t _
        with nogil:
            for _ in range(n_steps):
                self.step()

    cdef void step(self) noexcept nogil:
        cdef Py_ssize_t k, chunks = self.rows.outflow.shape[0]
        cdef double ascent = 0, pace = (1 + sqrt(1 + 4 * self.pace * self.pace)) / 2
        for k in prange(2 * chunks, num_threads=self.n_threads, schedule="static", chunksize=1):
            if k < chunks:
                step_chunk(self.rows, k, self.momentum)
            else:
                step_chunk(self.columns, k - chunks, self.momentum)
        self.rows.now = self.columns.now = 1 - self.rows.now
        self.momentum, self.pace = (self.pace - 1) / pace, pace
        for k in prange(self.ascents.shape[0], num_threads=self.n_threads, schedule="static"):
            update_panel(self, self.rows, self.columns, k)
        for k in range(self.ascents.shape[0]):
            ascent += self.ascents[k]
        if ascent < 0:
            self.pace = 1


cdef inline void transpose_tile(
    const double* source, Py_ssize_t source_stride, double* out, Py_ssize_t out_stride
) noexcept nogil:
    cdef double tile[W * W]
    cdef double flipped[W * W]
    cdef Py_ssize_t i, s
    for i in range(W):
        memcpy(tile + i * W, source + i * source_stride, W * sizeof(double))
    for i in range(W):
        for s in range(W):
            flipped[i * W + s] = tile[s * W + i]
    for i in range(W):
        memcpy(out + i * out_stride, flipped + i * W, W * sizeof(double))


cdef inline void add(const double* source, double* out, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        out[j] += source[j]


cdef cloned_void update_panel(
    DualAscent state, Flows rows, Flows columns, Py_ssize_t panel
) noexcept nogil:
    """Form the primal point on W rows from the outflows, and how far the dual objective rose."""
    cdef Py_ssize_t first = panel * W, width = rows.ahead.shape[1], count = W * width, chunk, j, s
    cdef Py_ssize_t height = columns.ahead.shape[1]
    cdef const double* target = &state.target[first, 0]
    cdef double* total = &rows.outflow[0, first, 0]
    cdef double* shift = &state.shifts[first, 0]
    cdef double* ahead = &rows.ahead[first, 0]
    cdef double lanes[W]
    cdef double momentum = state.momentum
    for chunk in range(1, rows.outflow.shape[0]):
        add(&rows.outflow[chunk, first, 0], total, count)
    for chunk in range(columns.outflow.shape[0]):
        for j in range(0, width, 8):
            transpose_tile(&columns.outflow[chunk, j, first], height, ahead + j, width)
        add(ahead, total, count)
    for s in range(W):
        lanes[s] = 0
    for j in range(0, count, 8):
        for s in range(W):
            lanes[s] += (total[j + s] - shift[j + s]) * (
                target[j + s] - 0.5 * (total[j + s] + shift[j + s])
            )
    state.ascents[panel] = lane_sum(lanes)
    for j in range(count):
        ahead[j] = target[j] - total[j] - momentum * (total[j] - shift[j])
    memcpy(shift, total, count * sizeof(double))
    for j in range(0, width, 8):
        transpose_tile(ahead + j, width, &columns.ahead[j, first], height)
