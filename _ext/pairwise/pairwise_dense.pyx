"""Tiles of the pairwise estimate of dense real rows. dense_sums.h has the method."""

import numpy as np

cimport dispatch  # no-cython-lint
from aligned cimport aligned_zeros
from cython cimport floating
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY
from libc.stdint cimport uint8_t
from pair_formulas cimport COUNT, N_SUMS, RBF, Rule, check_code, exact_entry


cdef extern from "dense_sums.h" nogil:
    enum:
        KM_BLOCK, KM_WORD, KM_MOST_WORDS, KM_PITCH, KM_SUMS, KM_WORK_BYTES
    ctypedef struct Side "km_side":
        int n, depth
        void* values
    void prepare_row "KM_BEST(prepare_row)"(
        const floating*, const floating*, floating, floating, floating, Side*, int
    )
    void sum_sides "KM_BEST(sum_sides)"(
        const Rule*, const Side*, const Side*, bint, floating*, floating*
    )
    double shared_distance "KM_BEST(shared_distance)"(
        const floating*, const floating*, Py_ssize_t, double
    )


cdef extern from "sum_formulas.h" nogil:
    bint finish_sums "KM_BEST(finish_sums)"(
        Rule, const floating*, Py_ssize_t, Py_ssize_t, floating*
    )


BLOCK_ROWS = KM_BLOCK


# The table and its normalisation, in the table's type.
cdef struct Source:
    Rule rule
    const void* cells
    const void* centres
    const void* scales
    const void* shifts
    Py_ssize_t n_features


# What one thread keeps. Each side remembers its first cell, so that it is not prepared again.
cdef struct Scratch:
    Side sides[2]
    const void* holds[2]
    void* work
    void* sums
    double* pair


cdef void prepare(
    const Source* source, const floating* cells, Py_ssize_t first, int n, Py_ssize_t start,
    Scratch* scratch, int which,
) noexcept nogil:
    cdef Side* side = &scratch.sides[which]
    cdef int r
    cells += first * source.n_features + start
    if scratch.holds[which] == cells and side.n == n:
        return
    scratch.holds[which], side.n = cells, n
    side.depth = <int>min(<Py_ssize_t>KM_MOST_WORDS * KM_WORD, source.n_features - start)
    for r in range(n):
        prepare_row(
            cells + r * source.n_features, <const floating*>source.centres + start,
            (<const floating*>source.scales)[first + r],
            (<const floating*>source.shifts)[first + r], <floating>source.rule.tiny, side, r,
        )


cdef double recompute(
    const Rule* rule, const floating* first, const floating* second, Py_ssize_t n, double count,
    double* x,
) noexcept nogil:
    if rule.metric == RBF:
        return -shared_distance(first, second, n, rule.root_gamma) * (rule.n_features / count)
    cdef double* y = x + n
    cdef Py_ssize_t k, n_shared = 0
    for k in range(n):
        x[n_shared] = first[k]
        y[n_shared] = second[k]
        n_shared += (first[k] == first[k]) & (second[k] == second[k])
    return exact_entry(rule, x, y, n_shared, 0)


cdef void fill_block(
    const Source* source, Py_ssize_t top, Py_ssize_t left, int height, int width, Scratch* scratch,
    floating* out, Py_ssize_t stride,
) noexcept nogil:
    cdef const floating* cells = <const floating*>source.cells
    cdef floating* sums = <floating*>scratch.sums
    cdef Py_ssize_t p = source.n_features, start = 0, r, c
    while start < p:
        prepare(source, cells, top, height, start, scratch, 0)
        prepare(source, cells, left, width, start, scratch, 1)
        sum_sides(
            &source.rule, &scratch.sides[0], &scratch.sides[1], start > 0,
            <floating*>scratch.work, sums,
        )
        start += KM_MOST_WORDS * KM_WORD
    for r in range(height):
        if finish_sums(source.rule, <const floating*>sums, KM_SUMS, width, out):
            for c in range(width):
                if out[c] == INFINITY:
                    out[c] = <floating>recompute(
                        &source.rule, cells + (top + r) * p, cells + (left + c) * p, p,
                        sums[COUNT * KM_SUMS + c], scratch.pair,
                    )
        sums += KM_PITCH
        out += stride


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
    if not 0 < edge <= KM_BLOCK:
        raise ValueError(f"edge must be from 1 to {BLOCK_ROWS}")
    cdef Py_ssize_t n_across = (out.shape[1] - 1) // edge + 1, p = cells.shape[1]
    cdef Py_ssize_t n_blocks = ((out.shape[0] - 1) // edge + 1) * n_across
    n_threads = <int>min(n_threads, n_blocks)
    cdef Source source = Source(rule, &cells[0, 0], &centres[0], &scales[0], &shifts[0], p)

    cdef Py_ssize_t n_words = min(<Py_ssize_t>KM_MOST_WORDS, (p - 1) // KM_WORD + 1)
    cdef Py_ssize_t side_bytes = n_words * KM_BLOCK * KM_WORD * sizeof(floating)
    cdef uint8_t[:, ::1] arrays = aligned_zeros(
        (n_threads, 2 * side_bytes + KM_WORK_BYTES + N_SUMS * KM_SUMS * sizeof(floating)), np.uint8
    )
    cdef uint8_t[::1] records = np.zeros(n_threads * sizeof(Scratch), np.uint8)
    cdef double[:, ::1] pairs = np.empty((n_threads, 2 * p))
    cdef Scratch* scratch = <Scratch*>&records[0]
    cdef Py_ssize_t stride = out.strides[0] // <Py_ssize_t>sizeof(floating), index, r, c
    for r in range(n_threads):
        scratch[r].sides[0].values = &arrays[r, 0]
        scratch[r].sides[1].values = &arrays[r, side_bytes]
        scratch[r].work = &arrays[r, 2 * side_bytes]
        scratch[r].sums = &arrays[r, 2 * side_bytes + KM_WORK_BYTES]
        scratch[r].pair = &pairs[r, 0]

    for index in prange(n_blocks, nogil=True, schedule="dynamic", num_threads=n_threads):
        r = index // n_across * edge
        c = index % n_across * edge
        if not (upper_only and left + min(c + edge, out.shape[1]) <= top + r):
            fill_block(
                &source, top + r, left + c, <int>min(edge, out.shape[0] - r),
                <int>min(edge, out.shape[1] - c), scratch + threadid(), &out[r, c], stride,
            )
