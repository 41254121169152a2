"""Tile by tile over all pairs of rows: summed distances, and the product with a kernel."""

from blas cimport gemm
cimport dispatch  # no-cython-lint
from cython cimport floating
from cython.parallel cimport prange, threadid

import numpy as np


cdef extern from "tiles_loops.h" nogil:
    void finish_row "KM_BEST(finish_row)"(
        floating*, const floating*, const floating*, Py_ssize_t, Py_ssize_t, floating,
        const floating*, bint, double*,
    )


cdef enum:
    TILE = 192


def add_distances(
    const floating[:, :, ::1] left,  # IN: a stack of tables
    const floating[:, :, ::1] right,  # IN: as many, as wide
    double[:, :] out,  # IN, OUT: unit column stride
    bint upper,
    bint root,
    int n_threads,
):
    """Add the distances, or their squares, between the rows of each pair of tables.

    With `upper`, tiles wholly below the diagonal are skipped.
    """
    cdef Py_ssize_t n = left.shape[1], m = right.shape[1], width = left.shape[2]
    cdef Py_ssize_t across = (m + TILE - 1) // TILE, tiles = (n + TILE - 1) // TILE * across
    cdef Py_ssize_t t, s, i, top, first, height, count
    cdef floating[:, ::1] left_norms = np.einsum("sij,sij->si", left, left)
    cdef floating[:, ::1] right_norms = np.einsum("sij,sij->si", right, right)
    dtype = np.float32 if floating is float else np.float64
    cdef floating[:, ::1] scratch = np.empty((n_threads, TILE * TILE), dtype)
    cdef floating* tile
    for t in prange(tiles, nogil=True, num_threads=n_threads, schedule="dynamic"):
        top, first, tile = t // across * TILE, t % across * TILE, &scratch[threadid(), 0]
        if upper and first < top:
            continue
        height, count = min(<Py_ssize_t> TILE, n - top), min(<Py_ssize_t> TILE, m - first)
        for s in range(left.shape[0]):
            gemm(
                False, True, <int> height, <int> count, <int> width,
                <floating> -2, &left[s, top, 0], <int> width, &right[s, first, 0], <int> width,
                <floating> 0, tile, TILE,
            )
            for i in range(height):
                finish_row(
                    tile + i * TILE, &left[s, top + i, 0], &right[s, first, 0], count, width,
                    left_norms[s, top + i], &right_norms[s, first], root, &out[top + i, first],
                )


def product(const floating[:, ::1] kernel, const floating[:, ::1] table, int n_threads):
    """Return kernel @ table. The panels are fixed, so any number of threads rounds the same."""
    cdef Py_ssize_t n = kernel.shape[0], t
    cdef int inner = <int> kernel.shape[1], width = <int> table.shape[1]
    result = np.empty((n, width), np.float32 if floating is float else np.float64)
    cdef floating[:, ::1] out = result
    for t in prange((n + TILE - 1) // TILE, nogil=True, num_threads=n_threads, schedule="dynamic"):
        gemm(
            False, False, <int> min(<Py_ssize_t> TILE, n - t * TILE), width, inner,
            <floating> 1, &kernel[t * TILE, 0], inner, &table[0, 0], width,
            <floating> 0, &out[t * TILE, 0], width,
        )
    return result
