"""One half of a sweep of the ratings model: a Bayesian regression for each row, or each column.

A line has factors u and a bias a. The other side reads its moments of (u, 1, a), packed.
"""

import numpy as np

cimport dispatch  # no-cython-lint
from cython.parallel cimport prange, threadid
from libc.string cimport memcpy


cdef extern from "latent_lanes.h" nogil:
    enum:
        BATCH "KM_BATCH"
    Py_ssize_t packed "KM_PACKED"(Py_ssize_t)


cdef extern from "latent_solves.h" nogil:
    ctypedef struct Batch "km_batch":
        float prior_weight[16]
        float noise[16]
        float explained[16]
        float volume[16]
        float trace[16]
    void solve_batch "KM_BEST(solve_batch)"(
        Batch*, float*, Py_ssize_t, float*, Py_ssize_t, Py_ssize_t, Py_ssize_t, const float*,
        const float*, float*,
    )


cdef extern from "ratings_loops.h" nogil:
    void sum_listed "KM_BEST(sum_listed)"(
        float*, float*, const float*, Py_ssize_t, Py_ssize_t, Py_ssize_t, const Py_ssize_t*,
        const float*, Py_ssize_t,
    )


def regress_lines(
    const Py_ssize_t[::1] starts,  # IN: a CSR matrix, with the next two
    const Py_ssize_t[::1] indices,
    const float[::1] values,
    const float[:, ::1] others,  # IN: the other side's moments, each over its line's noise
    const float[::1] prior,  # IN: a packed precision matrix
    const float[::1] noise,  # IN
    float[:, ::1] means,  # IN: the prior precision times the prior mean. OUT: E[(u, a)]
    float[:, ::1] moments,  # OUT
    double[::1] errors,  # OUT: the expected squared errors, summed over the others' noise
    Py_ssize_t rank,
    int n_threads,
):
    cdef Py_ssize_t n = means.shape[0], width = others.shape[1], mean_width = means.shape[1], first
    if not n == starts.shape[0] - 1 == noise.shape[0] == moments.shape[0] == errors.shape[0]:
        raise ValueError("Every array needs an entry for each line")
    if width % BATCH or mean_width % BATCH or moments.shape[1] != width:
        raise ValueError("The widths must be padded")
    if width < packed(rank + 2) or mean_width <= rank or prior.shape[0] != packed(rank + 1):
        raise ValueError("The arrays must match the rank")
    cdef const Py_ssize_t* listed = &indices[0] if indices.shape[0] else NULL
    cdef const float* cells = &values[0] if values.shape[0] else NULL
    cdef float[:, ::1] scratch = np.empty((n_threads, BATCH * (width + 5 * mean_width)), "f")
    for first in prange(0, n, BATCH, nogil=True, schedule="dynamic", num_threads=n_threads):
        regress_batch(
            &starts[first], min(<Py_ssize_t>BATCH, n - first), listed, cells,
            &others[0, 0], width, &prior[0], &noise[first], &means[first, 0], mean_width,
            &moments[first, 0], &errors[first], rank, &scratch[threadid(), 0],
        )


cdef void regress_batch(
    const Py_ssize_t* starts, Py_ssize_t count, const Py_ssize_t* indices, const float* values,
    const float* others, Py_ssize_t width, const float* prior, const float* noise, float* means,
    Py_ssize_t mean_width, float* moments, double* errors, Py_ssize_t k, float* scratch,
) noexcept nogil:
    cdef Py_ssize_t size = k + 1, edge = packed(k), last = packed(size), i, c, p
    cdef float* pulls = scratch
    cdef float* moment
    cdef float* mean
    cdef float* pull
    cdef const float* other
    cdef Batch batch
    for i in range(BATCH):
        batch.noise[i] = batch.prior_weight[i] = noise[min(i, count - 1)]
    for i in range(count):
        moment, mean, pull = moments + i * width, means + i * mean_width, pulls + i * mean_width
        memcpy(pull, mean, size * sizeof(float))
        sum_listed(moment, mean, others, width, edge, size, indices + starts[i],
                   values + starts[i], starts[i + 1] - starts[i])
        errors[i] = moment[last + size] + size * noise[i]
        for c in range(starts[i], starts[i + 1]):
            other = others + indices[c] * width + last
            errors[i] += values[c] * (<double>values[c] * other[-1] - 2 * other[k])
        for p in range(size):
            mean[p] += noise[i] * pull[p] - moment[last + p]
    solve_batch(&batch, moments, width, means, mean_width, count, size, prior, prior,
                scratch + BATCH * mean_width)
    for i in range(count):
        moment, mean, pull = moments + i * width, means + i * mean_width, pulls + i * mean_width
        errors[i] -= batch.explained[i] + noise[i] * batch.trace[i]
        for p in range(size):
            errors[i] += 2 * noise[i] * pull[p] * mean[p]
        # From the moments of (u, a) to those of (u, 1, a).
        memcpy(moment + last, moment + edge, k * sizeof(float))
        moment[last + k], moment[last + size] = mean[k], moment[last - 1]
        memcpy(moment + edge, mean, k * sizeof(float))
        moment[last - 1] = 1
