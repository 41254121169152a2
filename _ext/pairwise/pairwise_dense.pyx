"""Tiles of the pairwise estimate of dense real rows, by one product and some masked sums."""

import numpy as np

cimport dispatch  # no-cython-lint
from blas cimport gemm
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY
from libc.stdint cimport uint8_t
from pair_formulas cimport (
    COUNT, INNER, N_SUMS, PEARSON, XX, XY, YY, Rule, X, Y, check_code, exact_entry, finish_sums,
    needs_count,
)


cdef extern from "masked_sums.h" nogil:
    enum:
        KM_MASK_ROWS
    ctypedef struct Masked "km_masked":
        const void* terms
        const uint8_t* masks
        void* sums
        Py_ssize_t n_terms, n_masks, n_groups, mask_step, term_step
        int square, first
    void masked_floats "KM_BEST(masked_sums_float)"(const Masked*)
    void masked_doubles "KM_BEST(masked_sums_double)"(const Masked*)


cdef enum:
    BLOCK = KM_MASK_ROWS  # rows and columns that one thread takes at a time
    MOST_GROUPS = 256  # of four features, in one product
    # The paddings keep neighbouring rows, and the kinds of sums, in different cache sets.
    PITCH = BLOCK + 16
    SUMS = BLOCK * PITCH + 80

BLOCK_ROWS = BLOCK


cdef struct Block:
    Py_ssize_t top, left
    int height, width


# A block's rows or columns over some of the features, which are padded to groups of four.
cdef struct Side:
    void* values  # normalised, and 0 where missing
    void* seen  # 1 where observed
    uint8_t* masks  # the same, by groups
    int n


cdef struct Step:
    Side rows, columns
    int n_groups
    bint first


cdef void expand(
    const floating* cells, const floating* centres, Py_ssize_t n, floating scale, floating shift,
    floating tiny, Side side, Py_ssize_t row,
) noexcept nogil:
    """Write n cells as one row of a side."""
    cdef floating cell, value, zero = 0, one = 1, floor = tiny if shift == 0 else zero
    cdef Py_ssize_t k, n_groups = (n + 3) // 4
    cdef floating* values = <floating*>side.values + 4 * n_groups * row
    cdef floating* seen = <floating*>side.seen + 4 * n_groups * row
    cdef uint8_t* masks = side.masks + n_groups * row
    for k in range(n):
        cell = cells[k]
        value = (cell - centres[k]) * scale - shift
        # What is not zero must not underflow to it, because a zero norm is taken as exact.
        value = floor if (value < floor) & (value > -floor) & (cell != zero) else value
        values[k] = value if cell == cell else zero
        seen[k] = one if cell == cell else zero
    for k in range(n, 4 * n_groups):
        values[k] = seen[k] = zero
    for k in range(n_groups):
        value = seen[k + 2 * n_groups] + 2 * seen[k + 3 * n_groups]
        masks[k] = <uint8_t>(8 * <int>(seen[k] + 2 * seen[k + n_groups] + 4 * value))


cdef inline void add_masked(
    const Step* step, bint of_rows, const void* terms, bint square, floating* sums
) noexcept nogil:
    """Sum terms of the rows over what each column observes, or the other way round."""
    cdef Side own = step.rows if of_rows else step.columns
    cdef Side other = step.columns if of_rows else step.rows
    cdef Masked job = Masked(
        terms, other.masks, sums, own.n, other.n, step.n_groups,
        1 if of_rows else PITCH, PITCH if of_rows else 1, square, step.first,
    )
    if floating is float:
        masked_floats(&job)
    else:
        masked_doubles(&job)


cdef void add_sums(const Rule* rule, const Step* step, floating* sums) noexcept nogil:
    cdef const floating* x = <const floating*>step.rows.values
    cdef const floating* y = <const floating*>step.columns.values
    cdef int depth = 4 * step.n_groups
    gemm(
        False, True, step.rows.n, step.columns.n, depth,
        <floating>1, x, depth, y, depth, <floating>(not step.first), sums + XY * SUMS, PITCH,
    )
    if rule.metric != INNER:
        add_masked(step, True, x, True, sums + XX * SUMS)
        add_masked(step, False, y, True, sums + YY * SUMS)
    if needs_count(rule):
        add_masked(step, False, step.columns.seen, False, sums + COUNT * SUMS)
    if rule.metric == PEARSON:
        add_masked(step, True, x, False, sums + X * SUMS)
        add_masked(step, False, y, False, sums + Y * SUMS)


cdef void sum_block(
    const Rule* rule, Block block, const floating[:, ::1] cells, const floating[::1] centres,
    const floating[::1] scales, const floating[::1] shifts, floating* sums,
    uint8_t* masks,
) noexcept nogil:
    """Fill `sums`, which has room for the four planes of the sides after it."""
    cdef Py_ssize_t n_features = cells.shape[1], most_groups = groups_per_step(n_features)
    cdef Py_ssize_t plane = 4 * most_groups * BLOCK, start = 0, depth, r, i
    cdef floating* planes = sums + N_SUMS * SUMS
    cdef Step step
    step.rows = Side(planes, planes + plane, masks, block.height)
    step.columns = Side(planes + 2 * plane, planes + 3 * plane, masks + plane // 4, block.width)
    while start < n_features:
        depth = min(4 * most_groups, n_features - start)
        step.n_groups, step.first = <int>(depth + 3) // 4, start == 0
        for r in range(block.height):
            i = block.top + r
            expand(
                &cells[i, start], &centres[start], depth, scales[i], shifts[i],
                <floating>rule.tiny, step.rows, r,
            )
        for r in range(block.width):
            i = block.left + r
            expand(
                &cells[i, start], &centres[start], depth, scales[i], shifts[i],
                <floating>rule.tiny, step.columns, r,
            )
        add_sums(rule, &step, sums)
        start += depth


cdef inline Py_ssize_t groups_per_step(Py_ssize_t n_features) noexcept nogil:
    """Share the features evenly among as few products as can take them."""
    cdef Py_ssize_t n_steps = (n_features - 1) // (4 * MOST_GROUPS) + 1
    return (n_features - 1) // (4 * n_steps) + 1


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
        finish_sums(rule[0], sums + r * PITCH, SUMS, block.width, row)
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
    check_code(&rule)
    if not 0 < edge <= BLOCK:
        raise ValueError(f"edge must be from 1 to {BLOCK_ROWS}")
    cdef Py_ssize_t n_across = (out.shape[1] - 1) // edge + 1
    cdef Py_ssize_t n_blocks = ((out.shape[0] - 1) // edge + 1) * n_across
    n_threads = <int>min(n_threads, n_blocks)
    cdef Py_ssize_t n_masks = groups_per_step(cells.shape[1]) * BLOCK
    cdef floating[:, ::1] scratch = np.empty(
        (n_threads, N_SUMS * SUMS + 16 * n_masks), "f4" if floating is float else "f8"
    )
    cdef uint8_t[:, ::1] masks = np.zeros((n_threads, 2 * n_masks), np.uint8)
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
            sum_block(
                &rule, block, cells, centres, scales, shifts,
                &scratch[threadid(), 0], &masks[threadid(), 0],
            )
            finish_block(
                &rule, block, cells, <const floating*>&scratch[threadid(), 0],
                &pairs[threadid(), 0], &out[r, c], stride,
            )
