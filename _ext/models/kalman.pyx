"""Kalman filter and smoother of series that are a level, a fading slope, a swing and noise.

Series lie end to end. `gaps` holds the time since the row before, and infinity where a series
starts. A process is six numbers: the variances of the level at the start, of the slope, of the
swing and of the noise, then the times in which the slope and the swing fade to 1/e.
"""

import numpy as np

from libc.math cimport INFINITY, exp, expm1, fabs, isnan, log, sqrt

cdef enum:
    LEVEL, SLOPE, SWING, NOISE, SLOPE_TIME, SWING_TIME

# The state is (level, slope, swing), and a cell is level + swing + noise.
ctypedef struct Symmetric:
    double ll, ls, lw, ss, sw, ww

ctypedef struct Step:
    double gap, reach, slope, swing  # the transition
    double ll, ls, ss, ww  # the covariance that it adds


cdef inline void _set_step(Step* step, double gap, const double* process) noexcept nogil:
    cdef double time = process[SLOPE_TIME], x = gap / time, lost
    if gap == step.gap:
        return
    step.gap = gap
    if gap == INFINITY:
        step.reach = step.slope = step.swing = step.ls = 0
        step.ll, step.ss, step.ww = process[LEVEL], process[SLOPE], process[SWING]
        return
    lost = -expm1(-x)
    step.reach, step.slope, step.swing = time * lost, 1 - lost, exp(-gap / process[SWING_TIME])
    step.ll = x * x * x * (2.0 / 3 - x / 2) if x < 1e-3 else 2 * (x - lost) - lost * lost
    step.ll *= process[SLOPE] * time * time
    step.ls = process[SLOPE] * time * lost * lost
    step.ss = process[SLOPE] * lost * (2 - lost)
    step.ww = process[SWING] * (1 - step.swing * step.swing)


cdef inline void _advance_covariance(Symmetric* p, const Step* t) noexcept nogil:
    if t.gap == INFINITY:
        p.ll = 0
    p.ll += t.reach * (2 * p.ls + t.reach * p.ss) + t.ll
    p.ls = t.slope * (p.ls + t.reach * p.ss) + t.ls
    p.lw = t.swing * (p.lw + t.reach * p.sw)
    p.ss = t.slope * t.slope * p.ss + t.ss
    p.sw = t.slope * t.swing * p.sw
    p.ww = t.swing * t.swing * p.ww + t.ww


cdef inline void _advance_state(double* state, const Step* t) noexcept nogil:
    state[0] = 0 if t.gap == INFINITY else state[0] + t.reach * state[1]
    state[1] *= t.slope
    state[2] *= t.swing


cdef inline double _set_gain(double* gain, const Symmetric* p, double noise) noexcept nogil:
    """Return the variance of the next cell."""
    cdef double variance = p.ll + 2 * p.lw + p.ww + noise, inverse
    variance = variance if variance > noise else noise
    inverse = 1 / variance
    gain[0] = (p.ll + p.lw) * inverse
    gain[1] = (p.ls + p.sw) * inverse
    gain[2] = (p.lw + p.ww) * inverse
    return variance


cdef inline void _observe(Symmetric* p, const double* gain, double variance) noexcept nogil:
    p.ll -= variance * gain[0] * gain[0]
    p.ls -= variance * gain[0] * gain[1]
    p.lw -= variance * gain[0] * gain[2]
    p.ss -= variance * gain[1] * gain[1]
    p.sw -= variance * gain[1] * gain[2]
    p.ww -= variance * gain[2] * gain[2]


def losses(const double[::1] gaps, const double[::1] cells, const double[:, ::1] processes):
    """Return minus the log-likelihood of each process, for Laplace errors of the best scale."""
    if gaps.shape[0] != cells.shape[0] or processes.shape[1] != 6:
        raise ValueError("each cell needs a gap, and each process six numbers")
    result = np.empty(processes.shape[0])
    cdef double[::1] out = result
    cdef Py_ssize_t k
    with nogil:
        for k in range(processes.shape[0]):
            out[k] = _loss(gaps, cells, &processes[k, 0])
    return result


cdef double _loss(
    const double[::1] gaps, const double[::1] cells, const double* process
) noexcept nogil:
    cdef Symmetric p = Symmetric(0, 0, 0, 0, 0, 0)
    cdef Step step
    cdef double[3] state = [0, 0, 0], gain
    cdef double deviation, variance, error, errors = 0, logs = 0, product = 1, count = 0
    cdef Py_ssize_t i, k
    step.gap = -1
    for i in range(gaps.shape[0]):
        _set_step(&step, gaps[i], process)
        _advance_covariance(&p, &step)
        _advance_state(state, &step)
        if isnan(cells[i]):
            continue
        variance = _set_gain(gain, &p, process[NOISE])
        _observe(&p, gain, variance)
        error, deviation = cells[i] - state[0] - state[2], sqrt(variance)
        for k in range(3):
            state[k] += gain[k] * error
        errors += fabs(error) / deviation
        count += 1
        product *= deviation
        if not 1e-200 < product < 1e200:
            logs, product = logs + log(product), 1
    return count * log(errors / count + 1e-300) + logs + log(product)


def remainders(
    const double[::1] gaps,
    const unsigned char[::1] seen,
    const double[:, ::1] cells,  # finite
    const double[::1] process,
    bint past_only,
):
    """Return each cell less its prediction from the other seen rows, and the variance of that."""
    cdef Py_ssize_t n = cells.shape[0], width = cells.shape[1], i, j, k
    if gaps.shape[0] != n or seen.shape[0] != n or process.shape[0] != 6:
        raise ValueError("each row needs a gap and a mark, and the process six numbers")
    result = np.empty((n, width)), np.empty(n)
    cdef double[:, ::1] errors = result[0], gains = np.empty((n, 3)), states = np.zeros((width, 3))
    cdef double[::1] variances = result[1]
    cdef Symmetric p = Symmetric(0, 0, 0, 0, 0, 0)
    cdef Step step
    step.gap = -1
    with nogil:
        for i in range(n):
            _set_step(&step, gaps[i], &process[0])
            _advance_covariance(&p, &step)
            variances[i] = _set_gain(&gains[i, 0], &p, process[NOISE])
            if seen[i]:
                _observe(&p, &gains[i, 0], variances[i])
            for j in range(width):
                _advance_state(&states[j, 0], &step)
                errors[i, j] = cells[i, j] - states[j, 0] - states[j, 2]
                if seen[i]:
                    for k in range(3):
                        states[j, k] += gains[i, k] * errors[i, j]
        if not past_only:
            states[:, :] = 0
            _smooth(gaps, seen, &process[0], gains, states, errors, variances)
    return result


cdef void _smooth(
    const double[::1] gaps, const unsigned char[::1] seen, const double* process,
    const double[:, ::1] gains, double[:, ::1] scores, double[:, ::1] errors, double[::1] variances,
) noexcept nogil:
    """De Jong's backward pass. `scores` and `m` say what the later rows tell of the state."""
    cdef Symmetric m = Symmetric(0, 0, 0, 0, 0, 0)
    cdef Step t
    cdef const double* g
    cdef double* r
    cdef double ml, ms, mw, later, precision, variance, pull
    cdef Py_ssize_t i, j
    t.gap = -1
    for i in range(errors.shape[0] - 1, -1, -1):
        g, variance = &gains[i, 0], variances[i]
        ml = m.ll * g[0] + m.ls * g[1] + m.lw * g[2]
        ms = m.ls * g[0] + m.ss * g[1] + m.sw * g[2]
        mw = m.lw * g[0] + m.sw * g[1] + m.ww * g[2]
        later = ml * g[0] + ms * g[1] + mw * g[2]
        precision = 1 / variance + later
        variances[i] = 1 / precision if seen[i] else variance * (1 - variance * later)
        if variances[i] < process[NOISE]:
            variances[i] = process[NOISE]
        if seen[i]:
            m.ll += precision - 2 * ml
            m.ls -= ms
            m.lw += precision - ml - mw
            m.sw -= ms
            m.ww += precision - 2 * mw
        _set_step(&t, gaps[i], process)
        for j in range(errors.shape[1]):
            r = &scores[j, 0]
            pull = g[0] * r[0] + g[1] * r[1] + g[2] * r[2]
            if seen[i]:
                pull = errors[i, j] / variance - pull
                errors[i, j] = pull / precision
                r[0] += pull
                r[2] += pull
            else:
                errors[i, j] -= variance * pull
            r[1] = t.reach * r[0] + t.slope * r[1]
            r[2] *= t.swing
            if t.gap == INFINITY:
                r[0] = 0
        m.ss = t.reach * (t.reach * m.ll + 2 * t.slope * m.ls) + t.slope * t.slope * m.ss
        m.ls = t.reach * m.ll + t.slope * m.ls
        m.sw = t.swing * (t.reach * m.lw + t.slope * m.sw)
        m.lw *= t.swing
        m.ww *= t.swing * t.swing
        if t.gap == INFINITY:
            m.ll = 0


def simulate(const double[::1] gaps, const double[::1] process, const double[:, ::1] normals):
    """Return series of the process, made from four standard normal numbers a row."""
    if normals.shape[0] != gaps.shape[0] or normals.shape[1] != 4 or process.shape[0] != 6:
        raise ValueError("each row needs a gap and four numbers, and the process six")
    result = np.empty(gaps.shape[0])
    cdef double[::1] cells = result
    cdef double[3] state = [0, 0, 0]
    cdef double shared, own
    cdef Step t
    cdef Py_ssize_t i
    t.gap = -1
    with nogil:
        for i in range(gaps.shape[0]):
            _set_step(&t, gaps[i], &process[0])
            _advance_state(state, &t)
            shared = t.ls / sqrt(t.ss) if t.ss > 0 else 0
            own = t.ll - shared * shared
            state[0] += shared * normals[i, 1] + (sqrt(own) * normals[i, 0] if own > 0 else 0)
            state[1] += sqrt(t.ss) * normals[i, 1]
            state[2] += sqrt(t.ww) * normals[i, 2]
            cells[i] = state[0] + state[2] + sqrt(process[NOISE]) * normals[i, 3]
    return result
