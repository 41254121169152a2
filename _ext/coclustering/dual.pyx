"""Accelerated projected gradient on the dual of convex biclustering.

The edges of each graph are cut into a fixed number of chunks. Each chunk adds its flows into a
table of its own, and those are summed in order, whatever the number of threads.
"""

cimport cython
cimport dispatch  # no-cython-lint
from aligned cimport aligned_zeros
from cython.parallel cimport prange
from libc.math cimport sqrt

import numpy as np


cdef extern from "dual_loops.h" nogil:
    enum:
        W
    ctypedef struct Arrays "km_flows":
        Py_ssize_t n_edges, n_chunks, height, width
        const Py_ssize_t* heads
        const Py_ssize_t* tails
        const double* steps
        const double* radii
        double* vectors
        double* shrink
        double* outflow
        double* ahead
        int now
    void step_chunk "KM_BEST(step_chunk)"(Arrays, Py_ssize_t, double)
    double update_panel "KM_BEST(update_panel)"(
        Arrays, Arrays, Py_ssize_t, const double*, double*, double
    )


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

    cdef Arrays arrays(self) noexcept nogil:
        cdef Arrays arrays
        arrays.n_edges, arrays.n_chunks = self.heads.shape[0], self.outflow.shape[0]
        arrays.height, arrays.width = self.ahead.shape[0], self.ahead.shape[1]
        arrays.outflow, arrays.ahead = &self.outflow[0, 0, 0], &self.ahead[0, 0]
        arrays.now = self.now
        with cython.boundscheck(False):  # a graph may have no edges
            arrays.heads, arrays.tails = &self.heads[0], &self.tails[0]
            arrays.steps, arrays.radii = &self.steps[0], &self.radii[0]
            arrays.vectors, arrays.shrink = &self.vectors[0, 0, 0], &self.shrink[0, 0]
        return arrays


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
        cdef Arrays rows = self.rows.arrays(), columns = self.columns.arrays()
        for k in prange(2 * chunks, num_threads=self.n_threads, schedule="static", chunksize=1):
            if k < chunks:
                step_chunk(rows, k, self.momentum)
            else:
                step_chunk(columns, k - chunks, self.momentum)
        self.rows.now = self.columns.now = 1 - self.rows.now
        self.momentum, self.pace = (self.pace - 1) / pace, pace
        for k in prange(self.ascents.shape[0], num_threads=self.n_threads, schedule="static"):
            self.ascents[k] = update_panel(
                rows, columns, k * W, &self.target[k * W, 0], &self.shifts[k * W, 0], self.momentum
            )
        for k in range(self.ascents.shape[0]):
            ascent += self.ascents[k]
        if ascent < 0:
            self.pace = 1
