"""The latent model's passes over the cells of a table, and over its held-out cells."""

import numpy as np

from cython cimport floating
from cython.parallel cimport prange
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from small_inverse cimport invert

cdef enum:
    MOST_BLENDED = 7
    CELLS_PER_THREAD = 50000


def column_moments(const floating[:, ::1] values):
    """Return each column's count, least and greatest value, mean and standard deviation."""
    cdef Py_ssize_t n = values.shape[0], d = values.shape[1], i, j
    result = np.zeros((6, d))
    cdef double[:, ::1] out = result
    cdef double* count = &out[0, 0]
    cdef double* low = count + d
    cdef double* high = count + 2 * d
    cdef double* mean = count + 3 * d
    cdef double* square = count + 4 * d
    cdef double* width = count + 5 * d
    cdef double x
    with nogil:
        for j in range(d):
            low[j], high[j] = INFINITY, -INFINITY
        for i in range(n):
            for j in range(d):
                x = values[i, j]
                low[j] = x if x < low[j] else low[j]
                high[j] = x if x > high[j] else high[j]
        for j in range(d):
            width[j] = high[j] - low[j] if high[j] > low[j] else 1
        # On the unit interval no square can overflow or vanish.
        for i in range(n):
            for j in range(d):
                x = (values[i, j] - low[j]) / width[j]
                count[j] += 1.0 if x >= 0 else 0.0
                x = x if x > 0 else 0
                mean[j] += x
                square[j] += x * x
        for j in range(d):
            x = mean[j] / count[j]
            mean[j] = low[j] + width[j] * x
            square[j] = width[j] * max(square[j] / count[j] - x * x, 0) ** 0.5
    return result[:5]


def standardise(
    const floating[:, ::1] values,
    const double[::1] centre,
    const double[::1] scale,
    double farthest,
    int n_threads,
):
    """Return float32 cells in standard units, with 0 for NaN, and a bit for each of the others."""
    cdef Py_ssize_t n = values.shape[0], d = values.shape[1], i, j, w
    if centre.shape[0] != d or scale.shape[0] != d:
        raise ValueError("centre and scale need an entry for each column")
    cells, bits = np.empty((n, d), np.float32), np.empty((n, (d + 63) // 64), np.uint64)
    cdef float[:, ::1] out = cells
    cdef uint64_t[:, ::1] masks = bits
    cdef uint64_t word
    cdef double x
    n_threads = <int>min(n_threads, 1 + n * d // CELLS_PER_THREAD)
    for i in prange(n, nogil=True, num_threads=n_threads):
        for j in range(d):
            x = (values[i, j] - centre[j]) / scale[j]
            x = x if x == x else 0
            x = x if x < farthest else farthest
            out[i, j] = <float>(x if x > -farthest else -farthest)
        for w in range(masks.shape[1]):
            word = 0
            for j in range(64 * w, min(d, 64 * w + 64)):
                word = word | <uint64_t>(values[i, j] == values[i, j]) << (j & 63)
            masks[i, w] = word
    return cells, bits


def row_misfits(
    const float[:, ::1] values,  # standardised
    const uint64_t[:, ::1] masks,
    const float[:, ::1] fitted,
    const double[::1] weights,
    const float[::1] precisions,
    int n_threads,
):
    """Return 1, and each row's squared residuals and squared values, relative to the usual."""
    cdef Py_ssize_t n = values.shape[0], d = values.shape[1], i, j
    result = np.ones((3, n))
    cdef double[:, ::1] out = result
    cdef double[::1] noise = np.empty(d)
    cdef double usual_misfit = 0, usual_size = 0, misfit, size, noises, total, seen, miss
    # Every row is given two ordinary cells more.
    for j in range(d):
        noise[j] = weights[j] / precisions[j]
        usual_misfit, usual_size = usual_misfit + 2 * noise[j] / d, usual_size + 2 * weights[j] / d
    n_threads = <int>min(n_threads, 1 + n * d // CELLS_PER_THREAD)
    for i in prange(n, nogil=True, num_threads=n_threads):
        misfit, noises, size, total = usual_misfit, usual_misfit, usual_size, usual_size
        for j in range(d):
            seen, miss = <int>(masks[i, j >> 6] >> (j & 63) & 1), values[i, j] - fitted[i, j]
            misfit, noises = misfit + seen * weights[j] * miss * miss, noises + seen * noise[j]
            size = size + weights[j] * values[i, j] * values[i, j]
            total = total + seen * weights[j]
        out[1, i], out[2, i] = misfit / noises, size / total
    return result


def fill_holes(
    floating[:, ::1] values,  # IN, OUT
    float[:, ::1] cells,  # IN: standardised predictions. OUT: 1 at each hole, 0 elsewhere
    columns,
    link,
    int n_threads,
):
    """Replace each NaN with its prediction, in the column's units and through the link."""
    cdef const double[::1] centre = columns.centre, scale = columns.scale
    cdef const double[::1] low = columns.low, high = columns.high, bend = link.bend
    cdef Py_ssize_t n = values.shape[0], d = values.shape[1], last = bend.shape[0] - 1, i, j, k
    cdef double start = link.reach[0], step = (link.reach[1] - start) / last, x, width, place
    cdef bint clip_low = link.clip_low, clip_high = link.clip_high
    if cells.shape[0] != n or not d == cells.shape[1] == centre.shape[0]:
        raise ValueError("values, cells and columns must match")
    n_threads = <int>min(n_threads, 1 + n * d // CELLS_PER_THREAD)
    for i in prange(n, nogil=True, num_threads=n_threads):
        for j in range(d):
            x, width = centre[j] + scale[j] * cells[i, j], high[j] - low[j]
            cells[i, j] = values[i, j] != values[i, j]
            if cells[i, j] == 0:
                continue
            place = ((x - low[j]) / width - start) / step
            place = min(place, <double>last) if place > 0 else 0
            k = min(<Py_ssize_t>place, last - 1)
            x = x + width * (bend[k] + (place - k) * (bend[k + 1] - bend[k]))
            x = max(x, low[j]) if clip_low else x
            values[i, j] = <floating>(min(x, high[j]) if clip_high else x)


def paired_products(
    const float[:, ::1] left,
    const Py_ssize_t[::1] left_rows,
    const float[:, ::1] right,
    const Py_ssize_t[::1] right_rows,
):
    """Return the inner product of each pair of rows, whose width is a multiple of 4."""
    cdef Py_ssize_t c, p
    result = np.empty(left_rows.shape[0])
    cdef double[::1] out = result
    cdef const float* a
    cdef const float* b
    cdef float first, second, third, fourth
    with nogil:
        for c in range(out.shape[0]):
            a, b = &left[left_rows[c], 0], &right[right_rows[c], 0]
            first = second = third = fourth = 0
            for p in range(0, left.shape[1], 4):
                first, second = first + a[p] * b[p], second + a[p + 1] * b[p + 1]
                third, fourth = third + a[p + 2] * b[p + 2], fourth + a[p + 3] * b[p + 3]
            out[c] = first + second + third + fourth
    return result


cdef void fit_weights(double* best, const double* gram, const double* pull, int p) noexcept nogil:
    """Non-negative least squares for a few unknowns, by trying each set of positive ones."""
    cdef double system[MOST_BLENDED * MOST_BLENDED]
    cdef double weights[MOST_BLENDED]
    cdef double gain, most = -1
    cdef int used, a, b
    for used in range(1 << p):
        for a in range(p):
            for b in range(p):
                system[a * p + b] = gram[a * p + b] if a == b or used >> a & used >> b & 1 else 0
        invert(system, p, 1e-10)
        gain = 0
        for a in range(p):
            weights[a] = 0
            for b in range(p):
                if used >> a & used >> b & 1:
                    weights[a] += system[a * p + b] * pull[b]
            gain += weights[a] * pull[a] if weights[a] >= 0 else -INFINITY
        if gain > most:
            most = gain
            for a in range(p):
                best[a] = weights[a]


def blend(
    const double[:, ::1] guesses,  # a row for each model
    const double[::1] truth,
    const double[::1] importance,
    const double[::1] side,  # an error of this sign does not count
    double most_weight,
):
    """Return the models' non-negative weights of least squared error, and that error."""
    cdef int p = <int>guesses.shape[0], a, b
    cdef Py_ssize_t n = truth.shape[0], c
    if p > MOST_BLENDED or not n == guesses.shape[1] == importance.shape[0] == side.shape[0]:
        raise ValueError("blend takes a few models, with a guess at each cell")
    result = np.zeros(p)
    cdef double[::1] weights = result, counted = np.array(importance), misses = np.empty(n)
    cdef double gram[MOST_BLENDED * MOST_BLENDED]
    cdef double pull[MOST_BLENDED]
    cdef double total
    cdef bint changed = True
    cdef int rounds = 0
    while changed and rounds < 3:
        for a in range(p):
            pull[a] = weighted_dot(&guesses[a, 0], &truth[0], &counted[0], n)
            for b in range(a + 1):
                total = weighted_dot(&guesses[a, 0], &guesses[b, 0], &counted[0], n)
                gram[a * p + b] = gram[b * p + a] = total
        fit_weights(&weights[0], gram, pull, p)
        total = 0
        for a in range(p):
            total += weights[a]
        for c in range(n):
            misses[c] = -truth[c]
        for a in range(p):
            weights[a] /= max(1.0, total / most_weight)
            for c in range(n):
                misses[c] += weights[a] * guesses[a, c]
        changed, rounds = False, rounds + 1
        for c in range(n):
            total = importance[c] * (side[c] * misses[c] <= 0)
            changed, counted[c] = changed | (total != counted[c]), total
    return result, weighted_dot(&misses[0], &misses[0], &counted[0], n)


cdef double weighted_dot(
    const double* x, const double* y, const double* w, Py_ssize_t n
) noexcept nogil:
    cdef double sums[8]
    cdef Py_ssize_t c, lane
    sums[:] = [0, 0, 0, 0, 0, 0, 0, 0]
    for c in range(n // 8):
        for lane in range(8):
            sums[lane] += x[8 * c + lane] * y[8 * c + lane] * w[8 * c + lane]
    for c in range(n // 8 * 8, n):
        sums[0] += x[c] * y[c] * w[c]
    return sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7]
