# Tables of blocks are padded with zeros to a multiple of W along both axes. A panel of W rows is
# transposed into scratch, so that the row graph and the column graph share one vectorised loop.
# Sums are taken per panel or per chunk and added in order, whatever the number of threads.

from cython cimport floating

cdef enum:
    W = 16  # spelled out where Cython needs a literal step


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
