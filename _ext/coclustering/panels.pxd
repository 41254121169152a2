# Tables of blocks are padded with zeros to a multiple of W along both axes. A panel of W rows is
# transposed into scratch, so that the row graph and the column graph share one vectorised loop.
# Sums are taken per panel or per chunk and added in order, whatever the number of threads.

cdef extern from "panels.h":
    enum:
        W


cdef inline double ordered_sum(const double[::1] parts) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(parts.shape[0]):
        total += parts[i]
    return total
