"""Variational EM for a stack of factor models, each of its own group of rows.

`_models/latent/factors.py` describes the model and its arrays. Lines, which are rows or columns,
are worked on in tiles. A line's result does not depend on its tile, and so not on the threads.
"""

import numpy as np

cimport dispatch  # no-cython-lint
from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid
from libc.math cimport log
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset
from small_inverse cimport invert


cdef extern from "latent_lanes.h" nogil:
    enum:
        BATCH "KM_BATCH"
        TILE "KM_MOST_LINES"
    Py_ssize_t packed "KM_PACKED"(Py_ssize_t)


cdef extern from "latent_sums.h" nogil:
    int lowest_bit "km_lowest_bit"(uint64_t)
    void sum_observed "KM_BEST(sum_observed)"(
        float*, const float*, const float*, Py_ssize_t, Py_ssize_t, const uint64_t*,
        const Py_ssize_t*, Py_ssize_t,
    )
    void sum_values "KM_BEST(sum_values)"(
        float*, const float*, const float*, Py_ssize_t, Py_ssize_t, const float*,
        const Py_ssize_t*, Py_ssize_t, const Py_ssize_t*, Py_ssize_t, Py_ssize_t,
    )
    void sum_squares "KM_BEST(sum_squares)"(float*, const float*, const float*, Py_ssize_t)
    void add_and_scale "KM_BEST(add_and_scale)"(double*, float*, Py_ssize_t, double, float)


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


# Every column is treated as having this many extra cells of ordinary variance.
cdef double PSEUDO_CELLS = 2
# Single precision cannot resolve less noise than this, in units of a column's variance.
cdef double LEAST_NOISE = 1e-4
# A thread does this many operations well within a second, after which Ctrl-C is heard.
cdef double OPERATIONS_PER_ROUND = 2.0**32


cdef struct Stack:  # a table, and its models
    Py_ssize_t d, rank, mean_width, width
    const float* values
    const uint64_t* masks
    const Py_ssize_t* columns  # 0, 1, 2...
    float* loadings
    float* moments
    float* totals
    float* precisions
    float* residuals
    float* loading_priors
    float* score_priors


cdef struct Group:  # the rows that one model is being fitted to
    Py_ssize_t index, n
    const Py_ssize_t* rows
    float* means
    float* moments
    float* total  # of `moments`
    uint64_t* masks  # of the columns
    double* counts  # one for each column, like the next four
    double* squares
    double* variances
    double* spreads
    double* errors
    double* sum  # one packed matrix
    double* square  # one full one


def padded(Py_ssize_t size):
    return (size + BATCH - 1) // BATCH * BATCH


def aligned_zeros(*shape):
    """Return float32 zeros that start on a cache line, where vectors load twice as fast."""
    cdef Py_ssize_t size = 1, skip
    for length in shape:
        size *= length
    spare = np.zeros(size + BATCH, np.float32)
    cdef float[::1] view = spare
    skip = (64 - <size_t>&view[0] % 64) % 64 // sizeof(float)
    return spare[skip : skip + size].reshape(shape)


cdef float* floats(array, tuple shape) except NULL:
    if array.shape != shape or not array.flags.c_contiguous:
        raise ValueError(f"The latent model needs a C-contiguous array of shape {shape}")
    cdef const float[::1] view = array.ravel()
    return <float*>&view[0]


cdef void score_tile(
    const Stack* s, Py_ssize_t group, const Py_ssize_t* rows, Py_ssize_t count, float* means,
    float* moments, const float* probe, float* summaries, float* scratch,
) noexcept nogil:
    """The E step. A row's summary is trace(probe E[z z']), or without one its log evidence."""
    cdef Py_ssize_t d = s.d, k = s.rank, last = packed(k), part, first, size, i, j
    cdef const float* prior = s.score_priors + group * s.width
    cdef const float* precisions = s.precisions + group * d
    cdef float* mean
    cdef float* edge
    cdef float misfit[BATCH]
    cdef Batch batch
    sum_observed(moments, s.moments + group * d * s.width, s.totals + group * s.width, d, s.width,
                 s.masks, rows, count)
    sum_values(means, s.loadings + group * d * s.mean_width, precisions, d, s.mean_width,
               s.values, rows, d, s.columns, 1, count)
    for i in range(BATCH):
        batch.prior_weight[i], batch.noise[i], misfit[i] = 1, 1, 0
    for part in range((count + BATCH - 1) // BATCH):
        first = part * BATCH
        size = min(<Py_ssize_t>BATCH, count - first)
        for i in range(size):
            mean, edge = means + (first + i) * s.mean_width, moments + (first + i) * s.width + last
            for j in range(k):
                mean[j] -= edge[j] + prior[last + j]
            if probe == NULL:
                sum_squares(&misfit[i], s.values + rows[first + i] * d, precisions, d)
                misfit[i] += edge[k] + prior[last + k] - 2 * mean[k]
            mean[k] = 1
        solve_batch(&batch, moments + first * s.width, s.width, means + first * s.mean_width,
                    s.mean_width, size, k, prior, probe, scratch)
        for i in range(size):
            memcpy(moments + (first + i) * s.width + last, means + (first + i) * s.mean_width,
                   (k + 1) * sizeof(float))
            summaries[first + i] = (
                batch.trace[i] if probe != NULL
                else (batch.explained[i] - misfit[i] - batch.volume[i]) / 2
            )


cdef void load_tile(
    const Stack* s, Group* g, Py_ssize_t start, Py_ssize_t count, float* scratch
) noexcept nogil:
    """The M step for the loadings of `count` columns, and their squared errors."""
    cdef Py_ssize_t size = s.rank + 1, at = g.index * s.d + start, part, first, used, i, j
    cdef float* loadings = s.loadings + at * s.mean_width
    cdef float* moments = s.moments + at * s.width
    cdef const float* prior = s.loading_priors + g.index * s.width
    cdef Batch batch
    sum_observed(moments, g.moments, g.total, g.n, s.width, g.masks, s.columns + start, count)
    sum_values(loadings, g.means, NULL, g.n, s.mean_width, s.values, s.columns + start, 1, g.rows,
               s.d, count)
    for part in range((count + BATCH - 1) // BATCH):
        first, used = part * BATCH, min(<Py_ssize_t>BATCH, count - part * BATCH)
        for i in range(BATCH):
            j = first + min(i, used - 1)
            batch.noise[i] = 1 / s.precisions[at + j]
            batch.prior_weight[i] = <float>(batch.noise[i] / g.spreads[start + j])
        solve_batch(&batch, moments + first * s.width, s.width, loadings + first * s.mean_width,
                    s.mean_width, used, size, prior, prior, scratch)
        for i in range(used):
            j = start + first + i
            g.errors[j] = max(
                g.squares[j] - batch.explained[i] + size * batch.noise[i]
                - batch.prior_weight[i] * batch.trace[i], 0
            )


cdef void unpack(double* square, const double* lower, Py_ssize_t k, double factor) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(k):
        for j in range(i + 1):
            square[i * k + j] = square[j * k + i] = factor * lower[packed(i) + j]


cdef void pack(float* lower, const double* square, Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(k):
        for j in range(i + 1):
            lower[packed(i) + j] = <float>square[i * k + j]


cdef void add_up(
    float* total, double* sum, float* rows, Py_ssize_t n, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t i
    memset(sum, 0, width * sizeof(double))
    for i in range(n):
        add_and_scale(sum, rows + i * width, width, 1, 1)
    for i in range(width):
        total[i] = <float>sum[i]


cdef void learn_score_prior(const Stack* s, Group* g) noexcept nogil:
    """Sum the rows' moments, and store -2 log density of their Gaussian as a form in (z, 1)."""
    cdef Py_ssize_t k = s.rank, i, j
    cdef float* prior = s.score_priors + g.index * s.width
    cdef double* sums = g.sum + packed(k)
    cdef double constant, pull
    add_up(g.total, g.sum, g.moments, g.n, s.width)
    unpack(g.square, g.sum, k, 1.0 / g.n)
    for i in range(k):
        for j in range(k):
            g.square[i * k + j] -= sums[i] * sums[j] / g.n / g.n
        g.square[i * k + i] += 1e-6
    constant = invert(g.square, k, 1e-6)
    pack(prior, g.square, k)
    for i in range(k):
        pull = 0
        for j in range(k):
            pull += g.square[i * k + j] * sums[j] / g.n
        prior[packed(k) + i] = <float>-pull
        constant += pull * sums[i] / g.n
    prior[packed(k) + k] = <float>constant


cdef class Models:
    """A table's cells, and the arrays of a `Factors`, which must outlive any work on them."""

    cdef Stack stack
    cdef object owners
    cdef Py_ssize_t n, n_groups
    cdef int n_threads
    cdef float[:, ::1] scratch

    def __init__(self, cells, model):
        cdef const float[:, ::1] values = cells.values
        cdef const uint64_t[:, ::1] masks = cells.masks
        cdef const Py_ssize_t[::1] columns = np.arange(values.shape[1], dtype=np.intp)
        cdef Stack* s = &self.stack
        self.owners, self.n_threads = (cells, model, columns), cells.n_threads
        self.n, self.n_groups = values.shape[0], len(model.loadings)
        s.d, s.rank = values.shape[1], model.rank
        s.mean_width, s.width = padded(s.rank + 1), padded(packed(s.rank + 1))
        if masks.shape[0] != self.n or masks.shape[1] != (s.d + 63) // 64:
            raise ValueError("masks needs a bit for each cell")
        s.values, s.masks, s.columns = &values[0, 0], &masks[0, 0], &columns[0]
        s.loadings = floats(model.loadings, (self.n_groups, s.d, s.mean_width))
        s.moments = floats(model.moments, (self.n_groups, s.d, s.width))
        s.precisions = floats(model.precisions, (self.n_groups, s.d))
        s.residuals = floats(model.residuals, (self.n_groups, s.d))
        s.totals = floats(model.totals, (self.n_groups, s.width))
        s.loading_priors = floats(model.loading_priors, (self.n_groups, s.width))
        s.score_priors = floats(model.score_priors, (self.n_groups, s.width))
        solver_floats = BATCH * (s.width + 4 * s.mean_width)
        self.scratch = aligned_zeros(self.n_threads, TILE * s.width + solver_floats)

    cdef int run_tiles(self, Py_ssize_t n_tiles, double cost) except -1:
        """Call `tile` for each, in rounds between which Ctrl-C is heard."""
        cdef Py_ssize_t step = self.n_threads * <Py_ssize_t>(1 + OPERATIONS_PER_ROUND / cost), t
        cdef Py_ssize_t first = 0, last
        cdef int team = <int>max(1, min(self.n_threads, n_tiles, n_tiles * cost / 5e5))
        while first < n_tiles:
            last = min(first + step, n_tiles)
            for t in prange(first, last, nogil=True, schedule="dynamic", num_threads=team):
                self.tile(t, threadid())
            first = last
            PyErr_CheckSignals()
        return 0

    cdef void tile(self, Py_ssize_t t, int thread) noexcept nogil:
        pass

    cdef double line_cost(self, Py_ssize_t length):
        return self.stack.width * (length / 2 + self.stack.rank)


cdef class Scorer(Models):
    """Infers the scores of rows."""

    cdef const Py_ssize_t[::1] rows
    cdef Py_ssize_t[:, ::1] tiles
    cdef const float* probe
    cdef float[:, ::1] means
    cdef float[::1] summaries

    def score(self, const Py_ssize_t[::1] starts, const Py_ssize_t[::1] rows, probe=None):
        """Return the means and summaries of `score_tile` for the rows of each group."""
        cdef Py_ssize_t group, first, n_tiles = 0
        self.tiles = np.empty((rows.shape[0] // TILE + self.n_groups, 3), np.intp)
        for group in range(self.n_groups):
            for first in range(starts[group], starts[group + 1], TILE):
                self.tiles[n_tiles, 0], self.tiles[n_tiles, 1] = group, first
                self.tiles[n_tiles, 2] = min(<Py_ssize_t>TILE, starts[group + 1] - first)
                n_tiles += 1
        self.rows, self.probe = rows, NULL
        if probe is not None:
            self.probe = floats(probe, (packed(self.stack.rank),))
        self.means = means = aligned_zeros(rows.shape[0], self.stack.mean_width)
        self.summaries = summaries = np.empty(rows.shape[0], np.float32)
        self.run_tiles(n_tiles, TILE * self.line_cost(self.stack.d))
        return means, summaries

    cdef void tile(self, Py_ssize_t t, int thread) noexcept nogil:
        cdef Py_ssize_t first = self.tiles[t, 1]
        cdef float* moments = &self.scratch[thread, 0]
        score_tile(&self.stack, self.tiles[t, 0], &self.rows[first], self.tiles[t, 2],
                   &self.means[first, 0], moments, self.probe, &self.summaries[first],
                   moments + TILE * self.stack.width)


cdef enum Phase:
    WHOLE_GROUPS
    ROWS
    COLUMNS


cdef class Trainer(Models):
    """Improves the models in place. Threads share the groups, or the lines of a single one."""

    cdef const Py_ssize_t[::1] starts, rows
    cdef const double[::1] units
    cdef const float[:, ::1] first_scores
    cdef double pooling, discount
    cdef Py_ssize_t n_steps, tile_size
    cdef Phase phase
    cdef Group single
    cdef float[:, :, ::1] row_means, row_moments
    cdef uint64_t[:, ::1] column_masks
    cdef double[:, ::1] numbers
    cdef readonly object means  # the scores that a single model was last fitted to

    def __init__(self, cells, model, starts, rows, rule):
        Models.__init__(self, cells, model)
        cdef Stack* s = &self.stack
        cdef Py_ssize_t most = 1, group
        self.starts, self.rows, self.units = starts, rows, rule.units
        self.pooling, self.discount = rule.pooling, rule.discount
        for group in range(self.n_groups):
            most = max(most, self.starts[group + 1] - self.starts[group])
        team = min(self.n_threads, self.n_groups)
        self.row_means = means = aligned_zeros(team, most, s.mean_width)
        self.row_moments = aligned_zeros(team, most + 1, s.width)
        self.column_masks = np.empty((team, s.d * ((most + 63) // 64)), np.uint64)
        self.numbers = np.empty((team, 5 * s.d + s.width + (s.rank + 1) ** 2))
        self.means = means[0]
        if self.n_groups == 1:
            self.open_group(&self.single, 0, 0)

    def improve(self, Py_ssize_t n_steps=1, const float[:, ::1] first_scores=None):
        """Take EM steps: from the given scores, one for each of `rows`, or from the models."""
        cdef Stack* s = &self.stack
        cdef Group* g = &self.single
        cdef double cost = 2 * n_steps * self.line_cost(s.d) * self.rows.shape[0]
        if first_scores is not None and (
            first_scores.shape[0] != self.rows.shape[0] or first_scores.shape[1] != s.rank
        ):
            raise ValueError("first_scores needs a score for each row and factor")
        self.first_scores, self.n_steps = first_scores, n_steps
        if self.n_groups > 1:
            self.phase = WHOLE_GROUPS
            self.run_tiles(self.n_groups, cost / self.n_groups)
            return
        self.tile_size = TILE if self.n_threads == 1 or s.d > 2 * TILE * self.n_threads else BATCH
        for step in range(n_steps):
            if step == 0 and first_scores is not None:
                self.begin(g)
            else:
                self.phase = ROWS
                self.run_tiles((g.n + TILE - 1) // TILE, TILE * self.line_cost(s.d))
                learn_score_prior(s, g)
            self.phase = COLUMNS
            self.run_tiles((s.d - 1) // self.tile_size + 1, self.tile_size * self.line_cost(g.n))
            self.learn_noise(g)

    cdef void tile(self, Py_ssize_t t, int thread) noexcept nogil:
        cdef Py_ssize_t first = t * self.tile_size
        if self.phase == WHOLE_GROUPS:
            self.fit_group(t, thread)
        elif self.phase == ROWS:
            self.score_rows(&self.single, t * TILE, thread)
        else:
            load_tile(&self.stack, &self.single, first, min(self.tile_size, self.stack.d - first),
                      &self.scratch[thread, 0])

    cdef void fit_group(self, Py_ssize_t index, int thread) noexcept nogil:
        cdef Py_ssize_t d = self.stack.d, step, t
        cdef Group g
        if self.starts[index] == self.starts[index + 1]:
            return
        self.open_group(&g, index, thread)
        for step in range(self.n_steps):
            if step == 0 and self.first_scores is not None:
                self.begin(&g)
            else:
                for t in range((g.n + TILE - 1) // TILE):
                    self.score_rows(&g, t * TILE, thread)
                learn_score_prior(&self.stack, &g)
            for t in range((d + TILE - 1) // TILE):
                load_tile(&self.stack, &g, t * TILE, min(<Py_ssize_t>TILE, d - t * TILE),
                          &self.scratch[thread, 0])
            self.learn_noise(&g)

    cdef void score_rows(self, Group* g, Py_ssize_t first, int thread) noexcept nogil:
        cdef Stack* s = &self.stack
        cdef float unused[TILE]
        score_tile(s, g.index, g.rows + first, min(<Py_ssize_t>TILE, g.n - first),
                   g.means + first * s.mean_width, g.moments + first * s.width, g.total, unused,
                   &self.scratch[thread, 0])

    cdef void open_group(self, Group* g, Py_ssize_t index, int thread) noexcept nogil:
        """Lay the group out in a thread's memory, and describe its columns."""
        cdef Stack* s = &self.stack
        cdef Py_ssize_t d = s.d, across = (d + 63) // 64, down, i, j, w
        cdef const float* row
        cdef uint64_t word
        cdef double typical
        g.index, g.n = index, self.starts[index + 1] - self.starts[index]
        g.rows, g.means = &self.rows[self.starts[index]], &self.row_means[thread, 0, 0]
        g.total, g.moments = &self.row_moments[thread, 0, 0], &self.row_moments[thread, 1, 0]
        g.masks, g.counts = &self.column_masks[thread, 0], &self.numbers[thread, 0]
        g.squares, g.variances, g.spreads = g.counts + d, g.counts + 2 * d, g.counts + 3 * d
        g.errors, g.sum, g.square = g.counts + 4 * d, g.counts + 5 * d, g.counts + 5 * d + s.width
        down = (g.n + 63) // 64
        memset(g.masks, 0, d * down * sizeof(uint64_t))
        memset(g.counts, 0, 3 * d * sizeof(double))
        for i in range(g.n):
            row = s.values + g.rows[i] * d
            for j in range(d):
                g.squares[j] += <double>row[j] * row[j]
                g.variances[j] += row[j]
            for w in range(across):
                word = s.masks[g.rows[i] * across + w]
                while word:
                    j, word = 64 * w + lowest_bit(word), word & (word - 1)
                    g.masks[j * down + (i >> 6)] |= <uint64_t>1 << (i & 63)
                    g.counts[j] += 1
        for j in range(d):
            g.variances[j] = max(g.squares[j] - g.variances[j] ** 2 / (g.counts[j] + 1), 0)
            g.variances[j] = (g.variances[j] + PSEUDO_CELLS) / (g.counts[j] + PSEUDO_CELLS)
        # Loadings are expected in proportion to their column's spread among these rows.
        typical = self.typical(g.variances)
        for j in range(d):
            g.spreads[j] = g.variances[j] + self.pooling / 5 * typical * self.units[j]

    cdef void begin(self, Group* g) noexcept nogil:
        """Take the first scores as certain, and guess that they explain half of the variance."""
        cdef Stack* s = &self.stack
        cdef Py_ssize_t k = s.rank, i, a, b
        cdef float* z
        cdef float* prior = s.loading_priors + g.index * s.width
        for i in range(g.n):
            z = g.means + i * s.mean_width
            memcpy(z, &self.first_scores[self.starts[g.index] + i, 0], k * sizeof(float))
            z[k] = 1
            for a in range(k + 1):
                for b in range(a + 1):
                    g.moments[i * s.width + packed(a) + b] = z[a] * z[b]
        learn_score_prior(s, g)
        for a in range(k + 1):
            for b in range(a + 1):
                prior[packed(a) + b] = <float>((k + 1) * (g.sum[packed(a) + b] / g.n + (a == b)))
        for i in range(s.d):
            g.errors[i] = g.variances[i] / 2
        self.set_noise(g, g.errors)

    cdef void learn_noise(self, Group* g) noexcept nogil:
        """End the M step: the noise and the loadings' prior, and then what the E step reads."""
        cdef Stack* s = &self.stack
        cdef Py_ssize_t d = s.d, size = s.rank + 1, j
        cdef float* moments = s.moments + g.index * d * s.width
        cdef float* precisions = s.precisions + g.index * d
        cdef double unexplained = 0, n_cells = 0, votes = 0, vote
        for j in range(d):
            unexplained += g.errors[j] / g.variances[j]
            n_cells += g.counts[j]
        unexplained /= max(n_cells, 1)
        for j in range(d):
            g.errors[j] += PSEUDO_CELLS * unexplained * g.variances[j]
            g.errors[j] /= g.counts[j] + PSEUDO_CELLS
            s.residuals[g.index * d + j] = <float>g.errors[j]
        self.set_noise(g, g.errors)
        memset(g.sum, 0, s.width * sizeof(double))
        for j in range(d):
            vote = g.variances[j] / g.spreads[j]
            votes += vote
            add_and_scale(g.sum, moments + j * s.width, s.width, vote / g.spreads[j], precisions[j])
            moments[j * s.width + packed(size) - 1] -= <float>log(precisions[j])
        unpack(g.square, g.sum, size, 1 / votes)
        invert(g.square, size, 1e-6)
        pack(s.loading_priors + g.index * s.width, g.square, size)
        add_up(s.totals + g.index * s.width, g.sum, moments, d, s.width)

    cdef void set_noise(self, Group* g, const double* residuals) noexcept nogil:
        cdef Py_ssize_t d = self.stack.d, j
        cdef double shared = self.pooling * self.typical(residuals)
        for j in range(d):
            self.stack.precisions[g.index * d + j] = <float>(
                1 / (self.discount * (residuals[j] + shared * self.units[j]) + LEAST_NOISE)
            )

    cdef double typical(self, const double* variances) noexcept nogil:
        cdef Py_ssize_t j
        cdef double total = 0
        for j in range(self.stack.d):
            total += variances[j] / self.units[j]
        return total / self.stack.d
