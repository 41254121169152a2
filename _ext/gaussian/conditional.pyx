"""What a Gaussian expects of rows with holes: the E step of EM, fills and their variances.

A row needs the inverse of the precision on its holes, or (`direct`) of the covariance on its
observed cells. Rows with the same holes form a pattern and share it. Patterns of similar size form
a batch, and batches a part. The parts do not depend on the threads, and are summed in order.
"""

cimport dispatch  # no-cython-lint
from cython.parallel cimport prange
from libc.math cimport isfinite, log
from libc.stdint cimport int32_t, int64_t, uint32_t, uintptr_t
from libc.string cimport memcmp, memcpy, memset
from scipy.linalg.cython_blas cimport dsyrk
from scipy.linalg.cython_lapack cimport dpotrf, dpotri

import numpy as np


cdef extern from "conditional_loops.h" nogil:
    enum:
        BATCH
    ctypedef struct Sweep:
        Py_ssize_t p, n_rows, stride, data_stride
        const Py_ssize_t* cell_starts
        const Py_ssize_t* row_starts
        const Py_ssize_t* rows
        const int32_t* cells
        const double* data
        const double* weights
        const double* mean
        const double* covariance
        const double* precision
        double log_determinant
        double* filled
        double* variances
        double* logs
    bint condition "KM_BEST(condition)"(
        const Sweep*, Py_ssize_t, Py_ssize_t, bint, Py_ssize_t, double*, double*, double*, double*
    )

cdef enum:
    PARTS = 16
    # Rows whose products one BLAS call adds up, and rows of one pattern.
    GRAM_ROWS = 192
    MOST_SHARED = 48

# In multiplications: the bounds of a part, and the work between two looks at Ctrl-C.
cdef double LEAST_PART = 2e6, MOST_PART = 5e8


cdef class Patterns:
    """The `rows` of a table, sorted by their `holes`, which has one line for each of them.

    Rows go `direct` where that is less work, if it saves more than `overhead` in all.
    """

    cdef readonly Py_ssize_t p, n_direct
    cdef Py_ssize_t[::1] _rows, row_starts, cell_starts, batch_starts, part_starts
    cdef int32_t[::1] cells
    cdef Py_ssize_t n_rows, n_batches, n_parts, first_direct, widest, most_rows
    cdef double part_work

    def __init__(self, const unsigned char[:, ::1] holes, rows, double overhead):
        cdef Py_ssize_t n = holes.shape[0], p = holes.shape[1], i, j, size, n_cells = 0
        cdef double saving = 0
        cdef uint32_t code
        keys = np.empty(n, np.int64)
        cdef int64_t[::1] key = keys
        self.p, self.n_rows = p, n
        cdef uint32_t[::1] codes = np.empty(p, np.uint32)
        with nogil:
            for j in range(p):
                codes[j] = scrambled(j)
            for i in range(n):
                size, code = 0, 0
                for j in range(p):
                    size += holes[i, j]
                    code += codes[j] & -<uint32_t>holes[i, j]
                key[i] = <int64_t>size << 32 | code
                if 2 * size > p:
                    saving += cube(size) - cube(p - size)
            for i in range(n):
                size = key[i] >> 32
                if saving > overhead and 2 * size > p:
                    size, self.n_direct = p - size, self.n_direct + 1
                    key[i] = <int64_t>1 << 62 | <int64_t>size << 32 | <uint32_t>key[i]
                n_cells += size
        order = keys.argsort()
        self.cells = np.empty(n_cells + p + 1, np.int32)
        self.row_starts, self.cell_starts, self.batch_starts = np.empty((3, n + 1), np.intp)
        self.group(holes, key, order)
        self._rows = order if rows is None else rows[order]
        self.part_starts = np.zeros(self.n_batches + 1, np.intp)
        self.cut()

    @property
    def rows(self):
        """The rows in sorted order, which is that of `logs`."""
        return np.asarray(self._rows)

    cdef void group(
        self, const unsigned char[:, ::1] holes, int64_t[::1] key, Py_ssize_t[::1] order
    ) noexcept nogil:
        cdef Py_ssize_t at, i, j, size = 0, shared = 0, g = 0, used = 0, last = 0
        cdef bint direct
        for at in range(self.n_rows):
            i, shared = order[at], shared + 1
            # A large pattern is cut up, so that its rows fill the lanes.
            if at and key[i] == key[last] and shared < min(8 + size // 4, <int>MOST_SHARED):
                if not memcmp(&holes[i, 0], &holes[last, 0], self.p):
                    continue
            direct, size, shared, last = key[i] >> 62, key[i] >> 32 & 0x3FFFFFFF, 0, i
            if (
                not g or g - self.batch_starts[self.n_batches - 1] == BATCH
                or at == self.n_rows - self.n_direct
            ):
                self.batch_starts[self.n_batches] = g
                self.n_batches += 1
                self.first_direct += not direct
            self.row_starts[g], self.cell_starts[g], g = at, used, g + 1
            for j in range(self.p):
                self.cells[used] = <int32_t>j
                used += holes[i, j] != direct
        self.row_starts[g], self.cell_starts[g] = self.n_rows, used
        self.batch_starts[self.n_batches] = g

    cdef inline Py_ssize_t side(self, Py_ssize_t b) noexcept nogil:
        cdef Py_ssize_t end = self.batch_starts[b + 1]
        return (self.cell_starts[end] - self.cell_starts[end - 1] + 3) // 4 * 4

    cdef inline Py_ssize_t height(self, Py_ssize_t b) noexcept nogil:
        return self.row_starts[self.batch_starts[b + 1]] - self.row_starts[self.batch_starts[b]]

    cdef inline double work(self, Py_ssize_t b) noexcept nogil:
        cdef double n = self.side(b), p = self.p + 24
        return BATCH * n * n * (n / 2 + 30) + self.height(b) * p * (p / 2 + 2 * n)

    cdef void cut(self) noexcept nogil:
        cdef Py_ssize_t b, n
        cdef double total = 0
        for b in range(self.n_batches):
            total, n = total + self.work(b), self.side(b)
            self.widest, self.most_rows = max(self.widest, n), max(self.most_rows, self.height(b))
        # A part has a matrix of sums to clear and to add, which must be worth while.
        self.part_work = max(min(total / PARTS, MOST_PART), LEAST_PART, 100.0 * self.p * self.p)
        for b in range(self.n_batches):
            if b == 0 or b == self.first_direct or total >= self.part_work:
                self.part_starts[self.n_parts], total = b, 0
                self.n_parts += 1
            total += self.work(b)
        self.part_starts[self.n_parts] = self.n_batches

    def sweep(
        self,
        const double[:, :] data,  # with contiguous rows
        const double[::1] mean,
        const double[:, :] covariance,
        const double[:, :] precision,
        double log_determinant,
        int n_threads,
        check,
        const double[::1] weights=None,
        double[:, :, ::1] sums=None,
        double[::1] logs=None,
        double[:, ::1] filled=None,
        double[:, ::1] variances=None,
    ):
        """Write the outputs that are given, and return whether every block was definite.

        A row's vector is its filled deviations or, if direct, their product with the precision.
        `sums` is (2, p + 1, p + 1), the direct rows second. Its lower
        triangles gain the expected products of the vectors, with a 1 appended; for direct rows,
        less the precision. `logs` gets the log determinant of each row's observed covariance.
        `variances` starts as zeros.
        """
        cdef Py_ssize_t p = self.p, stride = p // 8 * 8 + 8, square = (p + 1) * stride
        cdef Py_ssize_t n = self.widest, first = 0, k, i, j, failures = 0
        cdef int team = <int>max(min(n_threads, self.n_parts), 1), wave
        cdef Py_ssize_t own_size = (
            BATCH * n * (3 * n // 2 + 10) + (GRAM_ROWS + self.most_rows) * stride
            + square * (sums is not None)
        )
        cdef Py_ssize_t matrices = (self.n_direct > 0) + (self.n_direct < self.n_rows)
        cdef double[::1] room = np.empty(stride + matrices * square + team * own_size + 8)
        cdef double* at = aligned(room)
        cdef double* part_sums
        cdef double* total
        cdef double done
        cdef Sweep job
        if not self.n_rows:
            return True
        memset(&job, 0, sizeof(job))
        job.p, job.n_rows, job.stride, job.log_determinant = p, self.n_rows, stride, log_determinant
        job.rows, job.row_starts = &self._rows[0], &self.row_starts[0]
        job.cells, job.cell_starts = &self.cells[0], &self.cell_starts[0]
        if data.shape[1] != p or (p > 1 and data.strides[1] != sizeof(double)):
            raise ValueError(f"the rows must be contiguous, and have {p} cells")
        job.data, job.data_stride = &data[0, 0], data.strides[0] // <Py_ssize_t>sizeof(double)
        job.mean = <double*>memcpy(at, &mean[0], p * sizeof(double))
        at += stride
        if self.n_direct:
            job.covariance, at = padded(covariance, stride, at), at + square
        if self.n_direct < self.n_rows:
            job.precision, at = padded(precision, stride, at), at + square
        if weights is not None:
            job.weights = &weights[0]
        job.logs = NULL if logs is None else &logs[0]
        job.filled = NULL if filled is None else &filled[0, 0]
        job.variances = NULL if variances is None else &variances[0, 0]
        cdef bint adds = sums is not None
        while first < self.n_parts and not failures:
            check()
            with nogil:
                done = 0
                while first < self.n_parts and done < MOST_PART:
                    wave = <int>min(team, self.n_parts - first)
                    for k in prange(wave, num_threads=wave, schedule="static"):
                        failures += not self.run(&job, first + k, at + k * own_size, adds)
                    for k in range(wave * adds):
                        part_sums = at + k * own_size
                        total = &sums[<int>(self.part_starts[first + k] >= self.first_direct), 0, 0]
                        for i in range(p + 1):
                            for j in range(i + 1):
                                total[i * (p + 1) + j] += part_sums[i * stride + j]
                    first, done = first + wave, done + self.part_work
        return not failures

    cdef bint run(self, const Sweep* job, Py_ssize_t part, double* room, bint adds) noexcept nogil:
        cdef int side = <int>self.p + 1, stride = <int>job.stride, count = 0
        cdef Py_ssize_t b, last = self.part_starts[part + 1]
        cdef double* sums = room if adds else NULL
        cdef double* vectors = room + <Py_ssize_t>adds * side * stride
        cdef double* inverses = vectors + (GRAM_ROWS + self.most_rows) * stride
        cdef double* scratch = inverses + BATCH * self.widest * (self.widest + 1) // 2
        cdef double one = 1
        cdef char upper = b"U", plain = b"N"  # BLAS is column-major
        if adds:
            memset(sums, 0, <size_t>side * stride * sizeof(double))
        for b in range(self.part_starts[part], last):
            if not condition(
                job, self.batch_starts[b], self.batch_starts[b + 1], b >= self.first_direct,
                self.side(b), inverses, scratch, vectors + <Py_ssize_t>count * stride, sums,
            ):
                return False
            count += <int>self.height(b) * adds
            if count and (count >= GRAM_ROWS or b == last - 1):
                dsyrk(&upper, &plain, &side, &count, &one, vectors, &stride, &one, sums, &stride)
                count = 0
        return True


cdef inline double cube(double x) noexcept nogil:
    return x * x * x


cdef inline uint32_t scrambled(Py_ssize_t j) noexcept nogil:
    cdef uint32_t x = <uint32_t>(j + 1) * <uint32_t>0x9E3779B1U
    x = (x ^ x >> 15) * <uint32_t>0x85EBCA6BU
    return x ^ x >> 13


cdef inline double* aligned(double[::1] room) noexcept nogil:
    return &room[0] + (-<uintptr_t>&room[0] & 63) // sizeof(double)


cdef double* padded(const double[:, :] matrix, Py_ssize_t stride, double* out) noexcept nogil:
    cdef Py_ssize_t p = matrix.shape[0], i, j
    for i in range(p):
        for j in range(p):
            out[i * stride + j] = matrix[i, j]
        memset(out + i * stride + p, 0, (stride - p) * sizeof(double))
    memset(out + p * stride, 0, stride * sizeof(double))
    return out


def centre(const double[:, ::1] data):
    """Return the columns' means, the deviations, 1 for each observed cell, and the rows' counts.

    Holes are zero in both tables.
    """
    cdef Py_ssize_t n = data.shape[0], p = data.shape[1], i, j
    outputs = np.zeros(p), np.empty((n, p)), np.empty((n, p), np.float32), np.empty(n)
    cdef double[::1] means = outputs[0], counts = outputs[3], heights = np.zeros(p)
    cdef double[:, ::1] deviations = outputs[1]
    cdef float[:, ::1] seen = outputs[2]
    cdef double x
    cdef int count
    with nogil:
        for i in range(n):
            for j in range(p):
                x = data[i, j]
                means[j] += x if x == x else 0
                heights[j] += 1.0 if x == x else 0
        for j in range(p):
            means[j] /= max(heights[j], 1)
        for i in range(n):
            count = 0
            for j in range(p):
                x = data[i, j] - means[j]
                deviations[i, j] = x if x == x else 0
            for j in range(p):
                seen[i, j] = data[i, j] == data[i, j]
                count += data[i, j] == data[i, j]
            counts[i] = count
    return outputs


def mirror(double[:, :] matrix):
    """Copy the lower triangle of a small matrix onto the upper one."""
    cdef Py_ssize_t i, j
    for i in range(matrix.shape[0]):
        for j in range(i):
            matrix[j, i] = matrix[i, j]


def invert_in_place(double[:, ::1] matrix):
    """Invert from the lower triangle. Return the log determinant, or None if it is not definite."""
    cdef int n = <int>matrix.shape[0], status = 0, i
    cdef char upper = b"U"
    cdef double total = 0
    if not n:
        return 0.0
    with nogil:
        dpotrf(&upper, &n, &matrix[0, 0], &n, &status)
        if not status:
            for i in range(n):
                total += 2 * log(matrix[i, i])
            dpotri(&upper, &n, &matrix[0, 0], &n, &status)
    mirror(matrix)
    return None if status or not isfinite(total) else total
