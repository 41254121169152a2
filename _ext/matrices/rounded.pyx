"""Products of float32 matrices that are rounded to bytes first: faster, and good to 2 digits.

Each run of DEPTH terms in a row of the left matrix, or in a column of the right one, has its own
scale. A run that holds NaN or infinity makes its sums NaN or infinite.
"""

cimport dispatch  # no-cython-lint
from cython.parallel cimport prange

import numpy as np


cdef extern from "rounded_loops.h" nogil:
    enum:
        KM_LINES, KM_DEPTH, KM_MOST_PACKED
    ctypedef struct Strip "km_strip":
        pass
    int levels "KM_BEST(rounded_levels)"()
    double speed "KM_BEST(rounded_speed)"()
    void pack_by_line "KM_BEST(pack_by_line)"(const float*, Py_ssize_t, int, int, Strip*)
    void pack_by_group "KM_BEST(pack_by_group)"(
        const float*, Py_ssize_t, int, int, bint, Strip*, float*
    )
    void add_layer "KM_BEST(add_layer)"(
        const Strip*, bint, int, const Strip*, Py_ssize_t, int, float*, Py_ssize_t
    )

cdef enum:
    TASK_ROWS = 128  # their bytes and their part of the result stay in the second-level cache

DEPTH = KM_DEPTH


def precision():
    """Return the largest whole number that entries are rounded to, and a rough speed-up on BLAS."""
    return levels(), speed()


cdef inline Py_ssize_t n_parts(Py_ssize_t size, Py_ssize_t part) noexcept nogil:
    return (size + part - 1) // part


cdef class Packed:
    """A rounded matrix, in layers of strips (see rounded_loops.h)."""

    cdef object memory
    cdef Strip* strips
    cdef Py_ssize_t n_lines, depth, n_strips, n_layers
    cdef bint is_left, by_group
    cdef int path

    def __cinit__(self, Py_ssize_t n_lines, Py_ssize_t depth, bint is_left, bint by_group):
        self.n_lines, self.depth, self.is_left, self.by_group = n_lines, depth, is_left, by_group
        self.n_strips, self.n_layers = n_parts(n_lines, KM_LINES), n_parts(depth, KM_DEPTH)
        self.memory = np.empty(self.n_strips * self.n_layers * sizeof(Strip) + 64, np.uint8)
        cdef size_t address = self.memory.ctypes.data
        self.strips, self.path = <Strip*>(address + -address % 64), dispatch.path

    @property
    def nbytes(self):
        return self.memory.nbytes

    cdef inline int depth_of(self, Py_ssize_t layer) noexcept nogil:
        return <int>min(<Py_ssize_t>KM_DEPTH, self.depth - layer * KM_DEPTH)

    cdef inline Strip* strip_of(self, Py_ssize_t layer, Py_ssize_t line) noexcept nogil:
        return self.strips + layer * self.n_strips + line // KM_LINES

    cdef void fill(
        self, const float* source, Py_ssize_t stride, bint write_back, int n_threads
    ) noexcept nogil:
        cdef Py_ssize_t width = KM_MOST_PACKED if self.by_group else KM_LINES, task, layer, line
        cdef const float* first
        cdef int n
        for task in prange(
            n_parts(self.n_lines, width) * self.n_layers, num_threads=n_threads, schedule="static"
        ):
            layer, line = task % self.n_layers, task // self.n_layers * width
            n = <int>min(width, self.n_lines - line)
            if self.by_group:
                first = source + layer * KM_DEPTH * stride + line
                pack_by_group(
                    first, stride, n, self.depth_of(layer), self.is_left,
                    self.strip_of(layer, line), <float*>first if write_back else NULL,
                )
            else:
                first = source + line * stride + layer * KM_DEPTH
                pack_by_line(first, stride, n, self.depth_of(layer), self.strip_of(layer, line))


cdef bint has_unit_stride(const float[:, :] matrix, int axis):
    return matrix.shape[axis] <= 1 or matrix.strides[axis] == sizeof(float)


def pack_left(const float[:, :] tile, int n_threads):
    """Round a left matrix, which has unit stride along either axis."""
    cdef bint by_group = not has_unit_stride(tile, 1)
    if by_group and not has_unit_stride(tile, 0):
        raise ValueError("The tile needs unit stride along one axis")
    cdef Packed packed = Packed(tile.shape[0], tile.shape[1], True, by_group)
    if tile.shape[0] and tile.shape[1]:
        with nogil:
            packed.fill(&tile[0, 0], tile.strides[<int>by_group] // 4, False, n_threads)
    return packed


def pack_right(block, int n_threads, bint write_back=False):
    """Round a right matrix. With `write_back`, it is overwritten by its rounded values."""
    cdef const float[:, :] view = block
    if not has_unit_stride(view, 1) or (write_back and not block.flags.writeable):
        raise ValueError("The block needs contiguous rows, and to be writeable for write_back")
    cdef Packed packed = Packed(view.shape[1], view.shape[0], False, True)
    if view.shape[0] and view.shape[1]:
        with nogil:
            packed.fill(&view[0, 0], view.strides[0] // 4, write_back, n_threads)
    return packed


def add_product(Packed left not None, Packed right not None, float[:, :] out, int n_threads):
    """out += left @ right, with the same result on any number of threads."""
    if not left.is_left or right.is_left or not left.path == right.path == dispatch.path:
        raise ValueError("The matrices were packed for other sides, or another instruction set")
    if (left.n_lines, left.depth, right.n_lines) != (out.shape[0], right.depth, out.shape[1]):
        raise ValueError("The shapes do not match")
    if not has_unit_stride(out, 1):
        raise ValueError("out needs contiguous rows")
    if out.shape[0] == 0 or out.shape[1] == 0:
        return
    # A short result is cut finer, so that every thread has an equal part of it.
    cdef Py_ssize_t task, top, layer, n_tasks = n_parts(out.shape[0], TASK_ROWS * n_threads)
    cdef Py_ssize_t height = KM_LINES * n_parts(out.shape[0], KM_LINES * n_tasks * n_threads)
    n_tasks = n_parts(out.shape[0], height)
    for task in prange(n_tasks, nogil=True, num_threads=n_threads, schedule="dynamic"):
        top = task * height
        for layer in range(left.n_layers):
            add_layer(
                left.strip_of(layer, top), left.by_group,
                <int>min(height, out.shape[0] - top), right.strip_of(layer, 0),
                out.shape[1], left.depth_of(layer), &out[top, 0], out.strides[0] // 4,
            )
