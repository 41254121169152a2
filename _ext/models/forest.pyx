"""Extremely randomised trees that are grown, used and forgotten in one pass.

A node is grown only if a query reaches it. Its random draws depend on its path alone, so a query
gets the same answer in any company. Each node tries one cut on every feature at once, a feature
to a vector lane. Several targets are judged along one random direction for each node.
"""

cimport cython
cimport dispatch  # no-cython-lint
from libc.stdint cimport uint64_t

import numpy as np


cdef extern from "forest_loops.h" nogil:
    Py_ssize_t best_cut "KM_BEST(best_cut)"(
        const float*, Py_ssize_t, const Py_ssize_t*, const float*, float, Py_ssize_t, const float*,
        float, float*,
    )

cdef enum:
    MOST_FEATURES = 1024
    DEEPEST = 60
    DRAWN = 4096

FEATURE_MULTIPLE = 8
# One draw picks a run of these for all features.
cdef float SHARES[DRAWN + MOST_FEATURES]


cdef inline float uniform(uint64_t* state) noexcept nogil:
    state[0] = state[0] * 6364136223846793005ULL + 1442695040888963407ULL
    return <float> (<int> (state[0] >> 40)) * <float> (1.0 / 16777216)


cdef void draw_shares() noexcept:
    cdef uint64_t state = 0
    for i in range(DRAWN + MOST_FEATURES):
        SHARES[i] = uniform(&state)


draw_shares()


cdef inline uint64_t branch(uint64_t state, uint64_t side) noexcept nogil:
    state = (state ^ (state >> 31) ^ side) * 0x9E3779B97F4A7C15ULL
    return state ^ (state >> 29)


cdef inline Py_ssize_t partition(
    const float* feature, Py_ssize_t width, float cut, Py_ssize_t* rows, Py_ssize_t n
) noexcept nogil:
    """Move the rows above the cut to the front, and return their number."""
    cdef Py_ssize_t i, row, above = 0
    for i in range(n):
        row = rows[i]
        rows[i] = rows[above]
        rows[above] = row
        above += feature[row * width] > cut
    return above


@cython.final
cdef class Forest:
    """Trees on the rows of `features`. `sums` collects two answers to each query.

    One is the mean of its leaf. The other follows the path to it, but takes from a node of n rows
    only the share n / (n + `caution`) of each step.
    """

    cdef const float[:, ::1] features, targets, queries
    cdef double[:, :, ::1] sums
    cdef double[:, ::1] means, cautious
    cdef float[::1] projected
    cdef Py_ssize_t smallest_leaf
    cdef double caution

    def __init__(self, features, targets, queries, sums, smallest_leaf, caution):
        if features.shape[1] % FEATURE_MULTIPLE or features.shape[1] > MOST_FEATURES:
            raise ValueError("The features must be few, and padded to FEATURE_MULTIPLE")
        self.features, self.targets, self.queries, self.sums = features, targets, queries, sums
        self.smallest_leaf, self.caution = smallest_leaf, caution
        self.projected = np.empty(len(features), np.float32)
        # Row d + 1 is for the node at depth d on the present path.
        self.means, self.cautious = np.zeros((2, DEEPEST + 2, targets.shape[1]))

    def add_tree(self, uint64_t seed):
        cdef Py_ssize_t[::1] rows = np.arange(self.features.shape[0], dtype=np.intp)
        cdef Py_ssize_t[::1] asked = np.arange(self.queries.shape[0], dtype=np.intp)
        with nogil:
            self.grow(&rows[0], rows.shape[0], &asked[0], asked.shape[0], branch(seed, 3), 0, 1)

    cdef void grow(
        self,
        Py_ssize_t* rows,
        Py_ssize_t n,
        Py_ssize_t* asked,
        Py_ssize_t m,
        uint64_t state,
        int depth,
        double trust,
    ) noexcept nogil:
        cdef Py_ssize_t width = self.features.shape[1], feature = -1, above, asked_above, i, c
        cdef float cut = 0, centre
        cdef bint differ
        if m == 0:
            return
        differ = self.summarise(rows, n, &state, depth, trust, &centre)
        if differ and n >= 2 * self.smallest_leaf and depth < DEEPEST:
            feature = best_cut(
                &self.features[0, 0], width, rows, &self.projected[0], centre, n,
                &SHARES[<int> (uniform(&state) * DRAWN)], self.smallest_leaf, &cut,
            )
        if feature < 0:
            for i in range(m):
                for c in range(self.targets.shape[1]):
                    self.sums[0, asked[i], c] += self.means[depth + 1, c]
                    self.sums[1, asked[i], c] += self.cautious[depth + 1, c]
            return
        above = partition(&self.features[0, feature], width, cut, rows, n)
        asked_above = partition(&self.queries[0, feature], width, cut, asked, m)
        trust = n / (n + self.caution)
        self.grow(rows, above, asked, asked_above, branch(state, 1), depth + 1, trust)
        rows, asked = rows + above, asked + asked_above
        self.grow(rows, n - above, asked, m - asked_above, branch(state, 2), depth + 1, trust)

    cdef inline bint summarise(
        self, const Py_ssize_t* rows, Py_ssize_t n, uint64_t* state, int depth, double trust,
        float* centre,
    ) noexcept nogil:
        """Take the node's means, and its targets along a random direction; do these differ?"""
        cdef Py_ssize_t i, c, k = self.targets.shape[1]
        cdef const float* targets = &self.targets[0, 0]
        cdef float* y = &self.projected[0]
        cdef float weight, first, value
        cdef double total
        cdef bint differ = False
        centre[0] = 0
        for c in range(k):
            weight, total, first = 1 if k == 1 else uniform(state), 0, targets[rows[0] * k + c]
            for i in range(n):
                value = targets[rows[i] * k + c]
                y[i] = weight * value + (y[i] if c else 0)
                total += value
                differ |= value != first
            total /= n
            centre[0] += weight * <float> total
            self.means[depth + 1, c] = total
            total = trust * (total - self.means[depth, c])
            self.cautious[depth + 1, c] = self.cautious[depth, c] + total
        return differ
