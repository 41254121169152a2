"""Variational Bayes for a cell `u_i . v_j + a_i + b_j`, with noise of variance `s_i t_j`.

Rows and columns are treated alike, as two sides that are regressed on each other in turn. A line's
factors and bias have a Gaussian prior whose mean is linear in the logarithm of its number of
cells, since what is often rated is often liked.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from kernmend._ext.latent import aligned_zeros, padded
from kernmend._ext.ratings import regress_lines
from kernmend._models.latent.factors import packed_size

# A line's noise is drawn to the usual one as if by this many cells.
_PSEUDO_CELLS = 20
_LEAST_NOISE = 1e-4
# A kernel call of this many operations ends well within a second, so that Ctrl-C is heard.
_OPERATIONS_PER_CALL, _OPERATIONS_PER_THREAD = 2**30, 2**20


@dataclass(frozen=True)
class Lines:
    """The standardised cells of each row, or of each column, as the parts of a CSR matrix."""

    starts: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, cells: sparse.csr_array) -> "Lines":
        return cls(cells.indptr.astype(np.intp), cells.indices.astype(np.intp), cells.data)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.diff(self.starts)

    @cached_property
    def features(self) -> np.ndarray:
        return np.column_stack([np.ones(len(self.counts)), np.log1p(self.counts)])


@dataclass(frozen=True)
class Prior:
    """A line's factors and bias have the mean `features @ slopes`."""

    slopes: np.ndarray
    precision: np.ndarray
    noise: float


@dataclass(frozen=True)
class Side:
    """The lines' posteriors: means of (u, a), and packed moments of (u, 1, a) over `noise`."""

    rank: int
    means: np.ndarray
    moments: np.ndarray
    noise: np.ndarray

    @classmethod
    def certain(cls, factors: np.ndarray, biases: np.ndarray) -> "Side":
        n, rank = factors.shape
        means = np.zeros((n, padded(rank + 1)), np.float32)
        means[:, :rank], means[:, rank] = factors, biases
        moments, full = aligned_zeros(n, padded(packed_size(rank + 2))), with_one(means, rank)
        for i in range(rank + 2):
            moments[:, packed_size(i) : packed_size(i + 1)] = full[:, i, None] * full[:, : i + 1]
        return cls(rank, means, moments, np.ones(n, np.float32))

    def mean_moment(self, weights: np.ndarray) -> np.ndarray:
        """Return the weighted mean over the lines of the moments of (u, 1, a)."""
        size, shares = self.rank + 2, weights / weights.sum() * self.noise
        square, lower = np.empty((size, size)), np.tri(size, dtype=bool)
        packed = np.einsum("i,ip->p", shares, self.moments)
        square[lower] = square.T[lower] = packed[: packed_size(size)]
        return square

    def uncertainty(self, other_moment: np.ndarray) -> np.ndarray:
        """Return the variance that each line's own parameters add to a typical cell of it."""
        order = [*range(self.rank), self.rank + 1, self.rank]  # one side's 1 meets the other's bias
        probe, full = other_moment[np.ix_(order, order)], with_one(self.means, self.rank)
        packed = (probe * (2 - np.eye(len(probe))))[np.tri(len(probe), dtype=bool)]
        second = np.einsum("ip,p->i", self.moments[:, : len(packed)], packed) * self.noise
        return np.maximum(second - np.einsum("ik,ik->i", full @ probe, full), 0)


def with_one(means: np.ndarray, rank: int) -> np.ndarray:
    return np.insert(means[:, : rank + 1], rank, 1, axis=1)


def regress(
    lines: Lines, other: Side, prior: Prior, noise: np.ndarray, n_threads: int
) -> tuple[Side, float]:
    """Return the posteriors of lines that had this `noise`, and the mean noise that they show."""
    (n,), rank, width = lines.counts.shape, other.rank, other.moments.shape[1]
    means, moments = np.zeros((n, padded(rank + 1)), np.float32), aligned_zeros(n, width)
    means[:, : rank + 1] = lines.features @ (prior.slopes @ prior.precision)
    packed, errors = prior.precision[np.tri(rank + 1, dtype=bool)].astype(np.float32), np.empty(n)
    costs = width * np.cumsum(lines.counts + rank)
    cuts = np.searchsorted(costs, np.arange(0, costs[-1], _OPERATIONS_PER_CALL * n_threads))
    team = int(min(n_threads, 1 + costs[-1] // _OPERATIONS_PER_THREAD))
    for start, stop in pairwise([*cuts, n]):
        own = noise[start:stop], means[start:stop], moments[start:stop], errors[start:stop]
        cells = lines.starts[start : stop + 1], lines.indices, lines.values
        regress_lines(*cells, other.moments, packed, *own, rank, team)
    np.maximum(errors, 0, out=errors)
    noise = (errors + _PSEUDO_CELLS * prior.noise) / (lines.counts + _PSEUDO_CELLS) + _LEAST_NOISE
    noise = noise.astype(np.float32)
    moments /= noise[:, None]
    return Side(rank, means, moments, noise), errors.sum() / max(len(lines.values), 1)


def learn_prior(lines: Lines, side: Side, noise: float) -> Prior:
    """Return the prior that makes the lines' posteriors likeliest."""
    size, weights = side.rank + 1, (lines.counts > 0).astype(float)
    own = [*range(side.rank), size]
    moment, weighted = side.mean_moment(weights)[np.ix_(own, own)], lines.features.T * weights
    # Where the counts hardly differ, the ridge leaves the slope at zero.
    gram, cross = weighted @ lines.features + np.diag([0, 10]), weighted @ side.means[:, :size]
    slopes = np.linalg.solve(gram, cross)
    variances, axes = np.linalg.eigh(moment - cross.T @ slopes / weights.sum())
    precision = (axes / np.maximum(variances, 1e-5 * variances[-1] + 1e-8)) @ axes.T
    return Prior(slopes, precision, noise)
