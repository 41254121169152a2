"""Per-line sums and solves of the latent model. A line is a row or a column of the table.

Symmetric k x k matrices are packed: the lower triangle, row after row.
"""

import numpy as np

cimport dispatch  # no-cython-lint
from cython.parallel cimport prange, threadid
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

cdef extern from "latent_loops.h" nogil:
    void km_add_rows "KM_BEST(add_rows)"(
        float*, const float*, Py_ssize_t, const int32_t*, const float*, Py_ssize_t
    )
    double km_sweep "KM_BEST(sweep)"(double*, double*, Py_ssize_t, Py_ssize_t)

cdef enum:
    # A task's lines take turns over a block of sources small enough to stay in the cache.
    LINES_PER_TASK = 32
    FLOATS_PER_BLOCK = 49152


def sum_sources(
    const int64_t[::1] indptr,  # IN
    const int32_t[::1] indices,  # IN, ascending within each line
    const float[::1] weights,  # IN, one per index, or None for ones
    const float[:, ::1] sources,  # IN
    float[:, ::1] out,  # OUT
    int n_threads,
):
    """Multiply a CSR matrix with `sources`: each line sums the sources that it lists."""
    cdef Py_ssize_t n = out.shape[0], first
    cdef const float* weight_data = NULL
    if indptr.shape[0] != n + 1 or out.shape[1] != sources.shape[1]:
        raise ValueError("out needs one row per line and the width of the sources")
    if indices.shape[0] == 0 or out.shape[1] == 0:
        out[:, :] = 0
        return
    if weights is not None:
        weight_data = &weights[0]
    for first in prange(0, n, LINES_PER_TASK, nogil=True, schedule="dynamic",
                        num_threads=n_threads):
        _sum_task(&indptr[first], min(<Py_ssize_t>LINES_PER_TASK, n - first), &indices[0],
                  weight_data, sources, &out[first, 0])


cdef void _sum_task(
    const int64_t* indptr, Py_ssize_t n_lines, const int32_t* indices, const float* weights,
    const float[:, ::1] sources, float* out,
) noexcept nogil:
    cdef Py_ssize_t width = sources.shape[1], block_end = 0, line, start, stop
    cdef Py_ssize_t[LINES_PER_TASK] cursor
    memset(out, 0, n_lines * width * sizeof(float))
    for line in range(n_lines):
        cursor[line] = indptr[line]
    while block_end < sources.shape[0]:
        block_end += max(64, FLOATS_PER_BLOCK // width)
        for line in range(n_lines):
            start = stop = cursor[line]
            while stop < indptr[line + 1] and indices[stop] < block_end:
                stop += 1
            km_add_rows(out + line * width, &sources[0, 0], width, indices + start,
                        weights + start if weights != NULL else weights, stop - start)
            cursor[line] = stop


def solve_posteriors(
    float[:, ::1] moments,  # IN: a packed Gram matrix leads each row. OUT: E[z z'] in its place
    float[:, ::1] means,  # IN: the right-hand sides. OUT: E[z]
    const double[:, ::1] prior,  # IN
    const double[::1] prior_weight,  # IN
    const double[::1] noise,  # IN
    double[::1] log_determinants,  # OUT: of each system; NaN where it is not positive definite
    int n_threads,
):
    """Solve one Bayesian regression per line, in double precision.

    With S = Gram + prior_weight * prior, the mean solves S z = right-hand side and the
    covariance is noise * inverse(S).
    """
    cdef Py_ssize_t n = means.shape[0], k = means.shape[1], stride = (k + 3) // 4 * 4, i
    if moments.shape[0] != n or moments.shape[1] < k * (k + 1) // 2:
        raise ValueError("moments needs a packed k x k matrix for each row of means")
    if prior.shape[0] != k or prior.shape[1] != k:
        raise ValueError("prior must be k x k")
    if not n == prior_weight.shape[0] == noise.shape[0] == log_determinants.shape[0]:
        raise ValueError("prior_weight, noise and log_determinants need one entry per line")
    # The spare cache line keeps the threads' scratch apart.
    cdef double[:, ::1] scratch = np.empty((n_threads, (k + 2) * stride + 8))
    for i in prange(n, nogil=True, schedule="dynamic", chunksize=16, num_threads=n_threads):
        log_determinants[i] = _solve_line(&moments[i, 0], &means[i, 0], &prior[0, 0], k,
                                          prior_weight[i], noise[i], &scratch[threadid(), 0])


cdef double _solve_line(
    float* moment, float* mean, const double* prior, Py_ssize_t k, double prior_weight,
    double noise, double* system,
) noexcept nogil:
    cdef Py_ssize_t stride = (k + 3) // 4 * 4, i, j
    cdef double* solution = system + (k + 1) * stride
    cdef double log_determinant, total
    cdef float* packed
    memset(system, 0, (k + 2) * stride * sizeof(double))
    for i in range(k):
        packed = moment + i * (i + 1) // 2
        for j in range(i + 1):
            system[i * stride + j] = packed[j] + prior_weight * prior[i * k + j]
        # The Gram matrix was summed in single precision and may be indefinite by that much.
        system[i * stride + i] += 1e-5 * packed[i]
    log_determinant = km_sweep(system, system + k * stride, k, stride)
    for i in range(k):
        total = system[i * stride + i] * mean[i]
        for j in range(i):
            total += system[i * stride + j] * mean[j]
            solution[j] -= system[i * stride + j] * mean[i]
        solution[i] -= total
    for i in range(k):
        mean[i] = <float>solution[i]
        packed = moment + i * (i + 1) // 2
        for j in range(i + 1):
            packed[j] = <float>(solution[i] * solution[j] - noise * system[i * stride + j])
    return log_determinant
