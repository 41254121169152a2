"""Invert, for every row of a table, the block of one positive definite matrix that it selects.

Small blocks of L rows of similar size are inverted side by side, one per vector lane.
A batch stores its lower triangles packed, lanes innermost. A short row is padded with the index
p, which stands for a unit diagonal that is coupled to nothing.
"""

cimport dispatch  # no-cython-lint
from cython.parallel cimport prange, threadid
from libc.math cimport NAN, log, sqrt
from scipy.linalg.cython_lapack cimport dpotrf, dpotri

import numpy as np


cdef extern from "blocks_loops.h" nogil:
    enum:
        L
    void invert "KM_BEST(invert)"(double*, Py_ssize_t, double*, double*)
    void multiply "KM_BEST(multiply)"(const double*, Py_ssize_t, const double*, double*)
    void apply_block "KM_BEST(apply_block)"(
        const double*, const Py_ssize_t*, Py_ssize_t, const double*, double*, double*
    )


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


cdef class BlockInverses:
    """The inverses for some rows. `rows` is sorted by the size of the selection, ascending."""

    cdef readonly Py_ssize_t n_entries
    cdef const Py_ssize_t[::1] rows
    cdef Py_ssize_t[::1] sizes, cells, cell_starts, block_starts
    cdef double[::1] blocks, pivots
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
        self.n_entries = block_starts.max() + cell_starts.max() + 2
        for r in range(self.rows.shape[0]):
            at = self.cell_starts[r // L] + r % L
            for j in range(self.p):
                if selected[self.rows[r], j]:
                    self.cells[at] = j
                    at += L

    def factor(self, const double[:, ::1] matrix, double[::1] store, int n_threads):
        """Invert the blocks of `matrix`, which has an extra last row and column of zeros.

        They are kept in `store`, which holds at least `n_entries` numbers.
        """
        if store.shape[0] < self.n_entries:
            raise ValueError("the store is too small")
        self.pivots, self.blocks = store, store[self.cells.shape[0]:]
        cdef double[:, ::1] scratch = np.empty((n_threads, (self.p + 4) * L))
        cdef Py_ssize_t b
        cdef double* block
        for b in prange(self.sizes.shape[0], nogil=True, num_threads=n_threads, schedule="dynamic"):
            block = &self.blocks[self.block_starts[b]]
            gather(matrix, &self.cells[self.cell_starts[b]], self.sizes[b], block)
            invert(block, self.sizes[b], &scratch[threadid(), 0], &self.pivots[self.cell_starts[b]])

    def forget(self):
        self.pivots = self.blocks = None

    def log_determinants(self, double[::1] out):
        """Write that of each row's block; NaN where it is not positive definite."""
        cdef Py_ssize_t r, k
        cdef double total, product, pivot
        with nogil:
            for r in range(self.rows.shape[0]):
                total, product = 0, 1
                for k in range(self.sizes[r // L]):
                    pivot = self.pivots[self.cell_starts[r // L] + k * L + r % L]
                    product *= pivot
                    if not 1e-100 < product < 1e100:
                        total, product = total + log(product), 1
                out[self.rows[r]] = total + log(product)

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

    def add_to(self, double[:, ::1] total, const double[::1] weights, int n_threads):
        """Add the weighted inverses to the lower triangle of `total`, padded like the matrix."""
        cdef Py_ssize_t part
        for part in prange(n_threads, nogil=True, num_threads=n_threads, schedule="static"):
            self.add_part(total, &weights[0], band_start(self.p, part, n_threads),
                          band_start(self.p, part + 1, n_threads))

    cdef void add_part(
        self, double[:, ::1] total, const double* weights, Py_ssize_t top, Py_ssize_t bottom
    ) noexcept nogil:
        cdef Py_ssize_t b, i, j, s
        cdef const Py_ssize_t* cells
        cdef const double* block = &self.blocks[0]
        cdef double* row
        cdef double weight
        for b in range(self.sizes.shape[0]):
            cells = &self.cells[self.cell_starts[b]]
            for i in range(self.sizes[b]):
                for s in range(L):
                    if top <= cells[i * L + s] < bottom:
                        row, weight = &total[cells[i * L + s], 0], weights[self.rows[b * L + s]]
                        for j in range(i + 1):
                            row[cells[j * L + s]] += weight * block[j * L + s]
                block += (i + 1) * L


cdef class PatternInverses:
    """The same, with one LAPACK inverse for all the rows that select the same cells.

    Pattern k has `rows[row_starts[k]:row_starts[k + 1]]`, and selects at least one cell.
    """

    cdef readonly Py_ssize_t n_entries
    cdef const Py_ssize_t[::1] rows, row_starts, cells, cell_starts, block_starts
    cdef double[::1] blocks, logs
    cdef Py_ssize_t[::1] pattern_of
    cdef Py_ssize_t p

    def __init__(self, selected, rows, row_starts):
        patterns = selected[rows[row_starts[: len(row_starts) - 1]]]
        sizes = np.count_nonzero(patterns, axis=1)
        self.rows, self.row_starts, self.p = rows, row_starts, selected.shape[1]
        self.cells = np.ascontiguousarray(np.nonzero(patterns)[1])
        self.cell_starts = np.cumsum(np.r_[0, sizes])
        self.block_starts = block_starts = np.cumsum(np.r_[0, sizes * sizes])
        self.pattern_of = np.repeat(np.arange(len(sizes)), np.diff(row_starts))
        self.n_entries, self.logs = block_starts.max(), np.empty(len(sizes))

    def factor(self, const double[:, ::1] matrix, double[::1] store, int n_threads):
        cdef Py_ssize_t k
        if store.shape[0] < self.n_entries:
            raise ValueError("the store is too small")
        self.blocks = store
        for k in prange(self.logs.shape[0], nogil=True, num_threads=n_threads, schedule="dynamic"):
            self.logs[k] = invert_block(matrix, &self.cells[self.cell_starts[k]], self.size(k),
                                        &self.blocks[self.block_starts[k]])

    cdef inline int size(self, Py_ssize_t k) noexcept nogil:
        return <int>(self.cell_starts[k + 1] - self.cell_starts[k])

    def forget(self):
        self.blocks = None

    def log_determinants(self, out):
        out[np.asarray(self.rows)] = np.asarray(self.logs)[np.asarray(self.pattern_of)]

    def solve(self, const double[:, ::1] table, double[:, ::1] out, int n_threads):
        cdef double[:, ::1] scratch = np.empty((n_threads, 2 * self.p + 8))
        cdef Py_ssize_t r, k
        for r in prange(self.rows.shape[0], nogil=True, num_threads=n_threads, schedule="guided"):
            k = self.pattern_of[r]
            apply_block(&self.blocks[self.block_starts[k]], &self.cells[self.cell_starts[k]],
                        self.size(k), &table[self.rows[r], 0], &out[self.rows[r], 0],
                        &scratch[threadid(), 0])

    def add_to(self, double[:, ::1] total, const double[::1] weights, int n_threads):
        cdef Py_ssize_t part
        for part in prange(n_threads, nogil=True, num_threads=n_threads, schedule="static"):
            self.add_part(total, &weights[0], band_start(self.p, part, n_threads),
                          band_start(self.p, part + 1, n_threads))

    cdef void add_part(
        self, double[:, ::1] total, const double* weights, Py_ssize_t top, Py_ssize_t bottom
    ) noexcept nogil:
        cdef Py_ssize_t k, i, j, size
        cdef const Py_ssize_t* cells
        cdef const double* source
        cdef double* row
        cdef double weight
        for k in range(self.logs.shape[0]):
            cells, size, weight = &self.cells[self.cell_starts[k]], self.size(k), 0
            for i in range(self.row_starts[k], self.row_starts[k + 1]):
                weight += weights[self.rows[i]]
            for i in range(size):
                if top <= cells[i] < bottom:
                    row, source = &total[cells[i], 0], &self.blocks[self.block_starts[k] + i * size]
                    for j in range(i + 1):
                        row[cells[j]] += weight * source[j]


cdef inline Py_ssize_t band_start(Py_ssize_t p, Py_ssize_t part, int n_parts) noexcept nogil:
    """Cut a lower triangle into bands of equal area. A sum stays in one band, and so in order."""
    return <Py_ssize_t>(p * sqrt(<double>part / n_parts))


cdef double invert_block(
    const double[:, ::1] matrix, const Py_ssize_t* cells, int size, double* block
) noexcept nogil:
    """Write the lower triangle of the inverse, and return the log determinant or NaN."""
    cdef Py_ssize_t i, j
    cdef const double* row
    cdef double total = 0
    cdef char upper = b"U"  # LAPACK is column-major
    cdef int status
    for i in range(size):
        row = &matrix[cells[i], 0]
        for j in range(i + 1):
            block[i * size + j] = row[cells[j]]
    dpotrf(&upper, &size, block, &size, &status)
    if status:
        return NAN
    for i in range(size):
        total += log(block[i * size + i])
    dpotri(&upper, &size, block, &size, &status)
    return 2 * total
