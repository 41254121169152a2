"""Passes over one tile of a symmetric matrix. Tiles have unit column stride unless noted."""
from cython cimport floating
from cython.parallel cimport prange
from libc.math cimport INFINITY, isnan

from blas cimport gemm
cimport dispatch  # no-cython-lint
from kernmend.cython_api cimport clip


cdef extern from "tile_passes_loops.h" nogil:
    void summarise_row "KM_BEST(summarise_row)"(const floating*, Py_ssize_t, double*, int*)
    void replace_in_row "KM_BEST(replace_in_row)"(floating*, Py_ssize_t, floating)


cdef inline int leading(const floating[:, :] a) noexcept nogil:
    cdef Py_ssize_t stride = a.strides[0] // <Py_ssize_t>sizeof(floating)
    return <int>(stride if a.shape[0] > 1 else a.shape[1])


def multiply(
    const floating[:, :] a,  # IN
    bint transpose_a,
    const floating[:, :] b,  # IN
    bint transpose_b,
    double alpha,
    double beta,
    floating[:, :] out,  # IN OUT
    int n_threads,
):
    """out = alpha op(a) op(b) + beta out, with the rows of `out` shared among the threads."""
    cdef Py_ssize_t part, start, rows = out.shape[0]
    cdef Py_ssize_t share = (rows + n_threads - 1) // n_threads
    cdef int inner = <int>(a.shape[0] if transpose_a else a.shape[1])
    cdef int lda = leading(a), ldb = leading(b), ldc = leading[floating](out)
    for part in prange(n_threads, nogil=True, num_threads=n_threads, schedule="static"):
        start = part * share
        if start < rows:
            gemm(
                transpose_a, transpose_b, <int>min(share, rows - start), <int>out.shape[1], inner,
                <floating>alpha, &a[0, start] if transpose_a else &a[start, 0], lda,
                &b[0, 0], ldb, <floating>beta, &out[start, 0], ldc,
            )


def transpose_into(const floating[:, :] tile, floating[:, :] out, bint lower_only, int n_threads):
    """out = tile.T, or only its part below the diagonal."""
    cdef Py_ssize_t band, block, i, j, rows = out.shape[0], columns = out.shape[1]
    for band in prange(0, rows, 16, nogil=True, num_threads=n_threads, schedule="dynamic"):
        for block in range(0, band + 1 if lower_only else columns, 16):
            for i in range(band, min(band + 16, rows)):
                for j in range(block, min(block + 16, i if lower_only else columns)):
                    out[i, j] = tile[j, i]


def summarise_rows(
    const floating[:, :] tile,  # IN
    double[:, ::1] out,  # OUT, per row: sum, sum of squares, least, greatest, and count of NaN
    int[:, ::1] unknown,  # IN OUT, a row per thread: += the count of NaN in each column
):
    cdef Py_ssize_t part, i, n = tile.shape[0]
    cdef int n_threads = <int>unknown.shape[0]
    for part in prange(n_threads, nogil=True, num_threads=n_threads, schedule="static"):
        for i in range(part * n // n_threads, (part + 1) * n // n_threads):
            summarise_row(&tile[i, 0], tile.shape[1], &out[i, 0], &unknown[part, 0])


def replace_nan(floating[:, :] tile, double value):
    cdef Py_ssize_t i
    with nogil:
        for i in range(tile.shape[0]):
            replace_in_row(&tile[i, 0], tile.shape[1], <floating>value)


def equals_transpose(const floating[:, :] tile, const floating[:, :] mirror):
    """Whether tile == mirror.T everywhere; any strides."""
    cdef Py_ssize_t band, i, j
    cdef bint equal = True
    with nogil:
        for band in range(0, tile.shape[1], 16):
            for i in range(tile.shape[0]):
                for j in range(band, min(band + 16, tile.shape[1])):
                    equal &= tile[i, j] == mirror[j, i]
    return equal


def squared_distance(const floating[:, :] a, const floating[:, :] b):
    """Sum of (a - b)^2 in double precision, skipping NaN; any strides."""
    cdef Py_ssize_t i, j
    cdef double difference, total = 0
    with nogil:
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                difference = <double>a[i, j] - b[i, j]
                if not isnan(difference):
                    total += difference * difference
    return total


def scale_and_clip(
    floating[:, ::1] matrix,  # IN OUT
    const double[::1] scale,  # IN
    const floating[:, :] lower,  # IN
    const floating[:, :] upper,  # IN
):
    """matrix[i, j] = clip(scale[i] scale[j] matrix[i, j]), which keeps symmetry exact."""
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(matrix.shape[0]):
            for j in range(matrix.shape[1]):
                matrix[i, j] = clip(
                    <floating>((scale[i] * scale[j]) * matrix[i, j]), lower[i, j], upper[i, j]
                )


cdef inline bint ranks_below(
    floating value, Py_ssize_t index, floating other, Py_ssize_t other_index
) noexcept nogil:
    return value < other or (value == other and index > other_index)


cdef inline void replace_weakest(
    floating* values, Py_ssize_t* indices, Py_ssize_t k, floating value, Py_ssize_t index
) noexcept nogil:
    cdef Py_ssize_t parent = 0, child = 1
    while child < k:
        if child + 1 < k and ranks_below(
            values[child + 1], indices[child + 1], values[child], indices[child]
        ):
            child += 1
        if not ranks_below(values[child], indices[child], value, index):
            break
        values[parent], indices[parent] = values[child], indices[child]
        parent, child = child, 2 * child + 1
    values[parent], indices[parent] = value, index


def keep_largest(
    const floating[:, :] tile,  # IN, any strides
    Py_ssize_t first_row,
    Py_ssize_t first_column,
    floating[:, ::1] values,  # IN OUT, one heap per row of the whole matrix, weakest first
    Py_ssize_t[:, ::1] indices,  # IN OUT
    int n_threads,
):
    """Offer a tile's entries to their rows' heaps. NaN counts as -inf; ties go to low indices."""
    cdef Py_ssize_t i, j, row, column
    cdef floating value
    for i in prange(tile.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        row = first_row + i
        for j in range(tile.shape[1]):
            value = tile[i, j]
            if value < values[row, 0]:
                continue
            column = first_column + j
            if isnan(value):
                value = -INFINITY
            if column != row and ranks_below(values[row, 0], indices[row, 0], value, column):
                replace_weakest(&values[row, 0], &indices[row, 0], values.shape[1], value, column)
