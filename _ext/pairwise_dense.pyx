"""Tiles of the pairwise estimate of dense real rows, by matrix products."""

import numpy as np

from blas cimport gemm
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY
from pair_formulas cimport (
    COUNT, INNER, N_SUMS, PEARSON, XX, XY, YY, Rule, X, Y, exact_entry, finish_sums, needs_count,
)

cdef enum:
    BLOCK = 256  # rows and columns that one thread takes at a time
    DEPTH = 320  # the most features in one product
    PLANE = BLOCK * DEPTH
    # The padding keeps the kinds of sums in different cache sets.
    SUMS = BLOCK * BLOCK + 80

cdef enum:
    VALUES, SQUARES, SEEN, N_PLANES

BLOCK_ROWS = BLOCK


cdef struct Block:
    Py_ssize_t top, left
    int height, width


cdef void expand(
    const floating* cells, const floating* centres, int n, floating scale, floating shift,
    floating tiny, floating* planes,
) noexcept nogil:
    """Write n cells of a row as normalised values, their squares and a mask, 0 where missing."""
    cdef floating cell, value, zero = 0, one = 1, floor = tiny if shift == 0 else zero
    cdef Py_ssize_t k
    for k in range(n):
        cell = cells[k]
        value = (cell - centres[k]) * scale - shift
        # What is not zero must not underflow to it, because a zero norm is taken as exact.
        value = floor if (value < floor) & (value > -floor) & (cell != zero) else value
        value = value if cell == cell else zero
        planes[VALUES * PLANE + k] = value
        planes[SQUARES * PLANE + k] = value * value
        planes[SEEN * PLANE + k] = one if cell == cell else zero


cdef inline void add_product(
    Block block, int depth, const floating* a, const floating* b, bint first, floating* sums
) noexcept nogil:
    gemm(
        False, True, block.height, block.width, depth,
        <floating>1, a, depth, b, depth, <floating>(not first), sums, BLOCK,
    )


cdef void add_sums(
    const Rule* rule, Block block, int depth, const floating* a, const floating* b, bint first,
    floating* sums,
) noexcept nogil:
    add_product(block, depth, a + VALUES * PLANE, b + VALUES * PLANE, first, sums + XY * SUMS)
    if rule.metric != INNER:
        add_product(block, depth, a + SQUARES * PLANE, b + SEEN * PLANE, first, sums + XX * SUMS)
        add_product(block, depth, a + SEEN * PLANE, b + SQUARES * PLANE, first, sums + YY * SUMS)
    if needs_count(rule):
        add_product(block, depth, a + SEEN * PLANE, b + SEEN * PLANE, first, sums + COUNT * SUMS)
    if rule.metric == PEARSON:
        add_product(block, depth, a + VALUES * PLANE, b + SEEN * PLANE, first, sums + X * SUMS)
        add_product(block, depth, a + SEEN * PLANE, b + VALUES * PLANE, first, sums + Y * SUMS)


cdef void sum_block(
    const Rule* rule, Block block, const floating[:, ::1] cells, const floating[::1] centres,
    const floating[::1] scales, const floating[::1] shifts, floating* sums,
) noexcept nogil:
    cdef floating* a = sums + N_SUMS * SUMS
    cdef floating* b = a + N_PLANES * PLANE
    cdef Py_ssize_t n_features = cells.shape[1], n_steps = (n_features - 1) // DEPTH + 1
    cdef Py_ssize_t step, start, r, i
    cdef int depth
    for step in range(n_steps):
        start = step * n_features // n_steps
        depth = <int>((step + 1) * n_features // n_steps - start)
        for r in range(block.height + block.width):
            i = block.top + r if r < block.height else block.left + r - block.height
            expand(
                &cells[i, start], &centres[start], depth, scales[i], shifts[i], <floating>rule.tiny,
                a + r * depth if r < block.height else b + (r - block.height) * depth,
            )
        add_sums(rule, block, depth, <const floating*>a, <const floating*>b, step == 0, sums)


cdef double recompute(
    const Rule* rule, const floating* first, const floating* second, Py_ssize_t n, double* x
) noexcept nogil:
    cdef double* y = x + n
    cdef Py_ssize_t k, n_shared = 0
    for k in range(n):
        x[n_shared] = first[k]
        y[n_shared] = second[k]
        n_shared += (first[k] == first[k]) & (second[k] == second[k])
    return exact_entry(rule, x, y, n_shared, 0)


cdef void finish_block(
    const Rule* rule, Block block, const floating[:, ::1] cells, const floating* sums,
    double* pair, floating* out, Py_ssize_t out_stride,
) noexcept nogil:
    cdef Py_ssize_t r, c
    cdef floating* row
    for r in range(block.height):
        row = out + r * out_stride
        finish_sums(rule[0], sums + r * BLOCK, SUMS, block.width, row)
        for c in range(block.width):
            if row[c] == INFINITY:
                row[c] = <floating>recompute(
                    rule, &cells[block.top + r, 0], &cells[block.left + c, 0], cells.shape[1], pair
                )


def fill_tile(
    Rule rule, const floating[:, ::1] cells, const floating[::1] centres,
    const floating[::1] scales, const floating[::1] shifts, Py_ssize_t top, Py_ssize_t left,
    floating[:, :] out, Py_ssize_t edge, bint upper_only, int n_threads,
):
    """Write the tile whose first entry is (top, left), in blocks of `edge` <= BLOCK_ROWS.

    The sums are taken of (cells - centres[column]) * scales[row] - shifts[row]. With
    `upper_only`, blocks below the matrix's diagonal are left as they are.
    """
    if not 0 < edge <= BLOCK:
        raise ValueError(f"edge must be from 1 to {BLOCK_ROWS}")
    cdef Py_ssize_t n_across = (out.shape[1] - 1) // edge + 1
    cdef Py_ssize_t n_blocks = ((out.shape[0] - 1) // edge + 1) * n_across
    n_threads = <int>min(n_threads, n_blocks)
    cdef floating[:, ::1] scratch = np.empty(
        (n_threads, N_SUMS * SUMS + 2 * N_PLANES * PLANE), "f4" if floating is float else "f8"
    )
    cdef double[:, ::1] pairs = np.empty((n_threads, 2 * cells.shape[1]))
    cdef Py_ssize_t stride = out.strides[0] // <Py_ssize_t>sizeof(floating), index, r, c
    cdef Block block
    for index in prange(n_blocks, nogil=True, schedule="dynamic", num_threads=n_threads):
        r = index // n_across * edge
        c = index % n_across * edge
        block = Block(
            top + r, left + c, <int>min(edge, out.shape[0] - r), <int>min(edge, out.shape[1] - c)
        )
        if not (upper_only and block.left + block.width <= block.top):
            sum_block(&rule, block, cells, centres, scales, shifts, &scratch[threadid(), 0])
            finish_block(
                &rule, block, cells, <const floating*>&scratch[threadid(), 0],
                &pairs[threadid(), 0], &out[r, c], stride,
            )
