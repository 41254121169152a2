"""Invert, for every row of a table, the block of one positive definite matrix that it selects.

Blocks are small, so L rows of similar size are inverted side by side, one per vector lane.
A batch stores its lower triangles packed, lanes innermost. A short row is padded with the index
p, which stands for a unit diagonal that is coupled to nothing.
"""

from cloned cimport cloned_void
from cython.parallel cimport prange, threadid

import numpy as np

cdef enum:
    L = 4


cdef inline void gather(
    const double[:, ::1] matrix, const Py_ssize_t* cells, Py_ssize_t size, double* block
) noexcept nogil:
    cdef Py_ssize_t i, j, s, padding = matrix.shape[0] - 1
    cdef const double* row
    for i in range(size):
        for s in range(L):
            row = &matrix[cells[i * L + s], 0]
            for j in range(i + 1):
                block[j * L + s] = row[cells[j * L + s]]
            if cells[i * L + s] == padding:
                block[i * L + s] = 1
        block += (i + 1) * L


cdef cloned_void invert(double* block, Py_ssize_t size, double* column) noexcept nogil:
    """Grow the inverse by one row and column at a time, from the Schur complement."""
    cdef Py_ssize_t k, i, j, s
    cdef double* border
    cdef double* row
    cdef double pivot[L]
    cdef double own[L]
    cdef double total[L]
    cdef double entry[L]
    for k in range(size):
        border = block + k * (k + 1) // 2 * L
        multiply(block, k, border, column)
        for s in range(L):
            total[s] = border[k * L + s]
        for i in range(k):
            for s in range(L):
                total[s] -= border[i * L + s] * column[i * L + s]
        for s in range(L):
            pivot[s] = 1 / total[s]
        row = block
        for i in range(k):
            for s in range(L):
                own[s] = column[i * L + s] * pivot[s]
            for j in range(i + 1):
                for s in range(L):
                    entry[s] = row[j * L + s] + own[s] * column[j * L + s]
                for s in range(L):
                    row[j * L + s] = entry[s]
            for s in range(L):
                border[i * L + s] = -own[s]
            row += (i + 1) * L
        for s in range(L):
            border[k * L + s] = pivot[s]


cdef cloned_void multiply(
    const double* block, Py_ssize_t size, const double* x, double* out
) noexcept nogil:
    cdef Py_ssize_t i, j, s
    cdef double own[L]
    cdef double total[L]
    cdef double entry[L]
    for i in range(size):
        for s in range(L):
            own[s] = x[i * L + s]
            total[s] = block[i * L + s] * own[s]
        for j in range(i):
            for s in range(L):
                total[s] += block[j * L + s] * x[j * L + s]
                entry[s] = out[j * L + s] + block[j * L + s] * own[s]
            for s in range(L):
                out[j * L + s] = entry[s]
        for s in range(L):
            out[i * L + s] = total[s]
        block += (i + 1) * L


cdef class BlockInverses:
    """The inverses for some rows. `rows` is sorted by the size of the selection, ascending."""

    cdef const Py_ssize_t[::1] rows
    cdef Py_ssize_t[::1] sizes, cells, cell_starts, block_starts
    cdef double[::1] blocks
    cdef Py_ssize_t p

    def __init__(self, const unsigned char[:, ::1] selected, rows):
        cdef Py_ssize_t r, j, at
        self.rows, self.p = rows, selected.shape[1]
        counts = np.count_nonzero(np.asarray(selected)[rows], axis=1)
        self.sizes = sizes = np.maximum.reduceat(counts, np.arange(0, len(rows), L))
        self.cell_starts = cell_starts = L * np.cumsum(np.r_[0, sizes])
        self.block_starts = block_starts = L * np.cumsum(np.r_[0, sizes * (sizes + 1) // 2])
        # One spare entry keeps the address of an empty last batch in bounds.
        self.cells = np.full(cell_starts.max() + 1, self.p, np.intp)
        self.blocks = np.empty(block_starts.max() + 1)
        for r in range(self.rows.shape[0]):
            at = self.cell_starts[r // L] + r % L
            for j in range(self.p):
                if selected[self.rows[r], j]:
                    self.cells[at] = j
                    at += L

    def factor(self, const double[:, ::1] matrix, int n_threads):
        """Invert the blocks of `matrix`, which has an extra last row and column of zeros."""
        cdef double[:, ::1] scratch = np.empty((n_threads, (self.p + 4) * L))
        cdef Py_ssize_t b
        cdef double* block
        for b in prange(self.sizes.shape[0], nogil=True, num_threads=n_threads, schedule="dynamic"):
            block = &self.blocks[self.block_starts[b]]
            gather(matrix, &self.cells[self.cell_starts[b]], self.sizes[b], block)
            invert(block, self.sizes[b], &scratch[threadid(), 0])

    def solve(self, const double[:, ::1] table, double[:, ::1] out, int n_threads):
        """Write each inverse times its row's selected cells into the same cells of `out`."""
        cdef double[:, ::1] scratch = np.empty((n_threads, (2 * self.p + 4) * L))
        cdef Py_ssize_t b
        for b in prange(self.sizes.shape[0], nogil=True, num_threads=n_threads, schedule="dynamic"):
            self.solve_batch(b, &table[0, 0], &out[0, 0], &scratch[threadid(), 0])

    cdef void solve_batch(
        self, Py_ssize_t b, const double* table, double* out, double* x
    ) noexcept nogil:
        cdef const Py_ssize_t* cells = &self.cells[self.cell_starts[b]]
        cdef Py_ssize_t size = self.sizes[b], p = self.p, at
        cdef double* product = x + size * L
        for at in range(size * L):
            x[at] = table[self.rows[b * L + at % L] * p + cells[at]] if cells[at] < p else 0
        multiply(&self.blocks[self.block_starts[b]], size, x, product)
        for at in range(size * L):
            if cells[at] < p:
                out[self.rows[b * L + at % L] * p + cells[at]] = product[at]

    def add_to(self, double[:, ::1] total):
        """Add the inverses to the lower triangle of `total`, padded like the matrix."""
        cdef Py_ssize_t b, i, j, s
        cdef const Py_ssize_t* cells
        cdef const double* block = &self.blocks[0]
        cdef double* row
        with nogil:
            for b in range(self.sizes.shape[0]):
                cells = &self.cells[self.cell_starts[b]]
                for i in range(self.sizes[b]):
                    for s in range(L):
                        row = &total[cells[i * L + s], 0]
                        for j in range(i + 1):
                            row[cells[j * L + s]] += block[j * L + s]
                    block += (i + 1) * L
