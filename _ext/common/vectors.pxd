# Short vector loops that compilers vectorise without reordering sums. Inline only.
from cython cimport floating


cdef inline floating dot(const floating* a, const floating* b, Py_ssize_t size) noexcept nogil:
    cdef floating lanes[16]
    cdef floating total = 0
    cdef Py_ssize_t i, lane, whole = size - size % 16
    for lane in range(16):
        lanes[lane] = 0
    for i in range(whole // 16):
        for lane in range(16):
            lanes[lane] += a[16 * i + lane] * b[16 * i + lane]
    for i in range(whole, size):
        total += a[i] * b[i]
    for lane in range(16):
        total += lanes[lane]
    return total


cdef inline void axpy(
    floating alpha, const floating* x, floating* y, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        y[i] += alpha * x[i]


cdef inline double trace_shift(
    const floating* ascending, Py_ssize_t n, double trace
) noexcept nogil:
    """The shift after which the positive eigenvalues sum to `trace`."""
    cdef double total = ascending[n - 1], shift = total - trace
    cdef Py_ssize_t count = 1
    while count < n and ascending[n - 1 - count] > shift:
        total += ascending[n - 1 - count]
        count += 1
        shift = (total - trace) / count
    return shift
