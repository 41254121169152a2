"""Bayesian factor analysis of incomplete data, fitted by variational EM.

A cell is `w_j . (z_i, 1)` plus noise of its column's variance. Both the rows' scores z and the
columns' loadings w keep a Gaussian posterior, and both priors are learnt, so components that the
data do not support shrink away instead of overfitting. Second moments are packed as the lower
triangle, which puts everything that involves the constant 1 at the end.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernmend._ext.latent import solve_posteriors
from kernmend._models.latent.cells import OPERATIONS_PER_CALL, Cells
from kernmend._tables.cells import row_chunks

# Every column is treated as having this many extra cells of ordinary variance.
_PSEUDO_CELLS = 2
# Single precision cannot resolve less noise than this, in units of a column's variance.
_LEAST_NOISE = 1e-4


@dataclass(frozen=True)
class NoiseRule:
    """How a column's noise variance follows from its residuals.

    A column that is nearly constant would otherwise be trusted without limit, so each gets the
    share `pooling` of the typical noise on top of its own. `units` gives the relative size of
    "typical" in each column. A `discount` below 1 lets a model follow the data more closely than
    is best for it alone, which pays when many are averaged.
    """

    units: np.ndarray
    pooling: float = 0.1
    discount: float = 1.0

    def typical(self, variances: np.ndarray) -> np.ndarray:
        return self.units * np.mean(variances / self.units)

    def noise(self, residuals: np.ndarray) -> np.ndarray:
        return self.discount * (residuals + self.pooling * self.typical(residuals)) + _LEAST_NOISE


@dataclass(frozen=True)
class Scores:
    """The posterior of (z, 1) for each row."""

    means: np.ndarray
    moments: np.ndarray
    log_evidence: np.ndarray | None = None

    @classmethod
    def certain(cls, z: np.ndarray) -> "Scores":
        means = np.column_stack([z, np.ones(len(z))]).astype(np.float32)
        i, j = np.tril_indices(means.shape[1])
        return cls(means, means.take(i, axis=1) * means.take(j, axis=1))

    def average_moment(self) -> np.ndarray:
        return unpack(self.moments.mean(axis=0, dtype=np.float64))


@dataclass(frozen=True)
class FactorModel:
    loadings: np.ndarray  # columns x (rank + 1); the last is the column's offset
    scaled_moments: np.ndarray  # E[w w'] / noise
    noise: np.ndarray
    residuals: np.ndarray  # each column's unexplained variance
    loading_precision: np.ndarray
    score_mean: np.ndarray
    score_covariance: np.ndarray

    @property
    def rank(self) -> int:
        return self.loadings.shape[1] - 1

    def infer(self, cells: Cells, *, evidence: bool = False) -> Scores:
        """Return the rows' scores, and on request how likely the model finds each row."""
        k, prior = self.rank, _inverse(self.score_covariance)
        with_one = slice(packed_size(k), -1)
        moments = cells.sum(self.scaled_moments)
        products = cells.sum(self.loadings / self.noise[:, None], cells.values)
        target = products[:, :k] - moments[:, with_one] + prior @ self.score_mean
        z, log_determinants = _solve(moments, target, prior, 1.0, 1.0, cells.n_threads)
        log_evidence = None
        if evidence:
            misfit = cells.total(cells.values**2, 1 / self.noise) - 2 * products[:, k]
            misfit += moments[:, -1] - np.einsum("ik,ik->i", z, target)
            misfit += self.score_mean @ prior @ self.score_mean
            volume = cells.sum(np.log(self.noise)[:, None])[:, 0] + log_determinants
            log_evidence = -(misfit + volume - np.linalg.slogdet(prior)[1]) / 2
        moments[:, with_one], moments[:, -1] = z, 1
        return Scores(np.column_stack([z, np.ones(len(z), np.float32)]), moments, log_evidence)

    def unexplained_share(self, scores: Scores) -> np.ndarray:
        """For each row, the share of the modelled variance that its cells leave open."""
        w, z = self.loadings[:, :-1].astype(np.float64), scores.means[:, :-1]
        gram = w.T @ w
        second = scores.moments[:, : packed_size(self.rank)] @ _trace_weights(gram)
        total = max(float(np.sum(gram * self.score_covariance)), _LEAST_NOISE)
        return np.clip((second - np.einsum("ik,ik->i", z @ gram, z)) / total, 0, 1)


def improve(
    cells: Cells, scores: Scores, rule: NoiseRule, start: FactorModel | None = None
) -> Iterator[tuple[FactorModel, np.ndarray]]:
    """Yield the model after each EM step, with the mean scores that it was fitted to."""
    columns = cells.transposed
    counts, squares = columns.counts, columns.total(columns.values**2)
    scatter = np.maximum(squares - columns.total(columns.values) ** 2 / (counts + 1), 0)
    variances = (scatter + _PSEUDO_CELLS) / (counts + _PSEUDO_CELLS)
    # Loadings are expected in proportion to their column's spread among these rows.
    spread = variances + rule.pooling / 5 * rule.typical(variances)
    size = scores.means.shape[1]
    # A first guess that the factors explain about half of the variance.
    noise = start.noise if start else rule.noise(variances / 2)
    precision = (
        start.loading_precision if start else size * (scores.average_moment() + np.eye(size))
    )
    while True:
        moments, target = columns.sum(scores.moments), columns.sum(scores.means, columns.values)
        ridge = noise / spread
        loadings, _ = _solve(moments, target, precision, ridge, noise, cells.n_threads)
        errors = squares - np.einsum("jk,jk->j", loadings, target) + size * noise
        errors = np.maximum(errors - ridge * (moments @ _trace_weights(precision)), 0)
        unexplained = np.sum(errors / variances) / max(counts.sum(), 1)
        residuals = (errors + _PSEUDO_CELLS * unexplained * variances) / (counts + _PSEUDO_CELLS)
        noise = rule.noise(residuals)
        votes = variances / spread
        precision = _inverse(unpack((votes / spread / votes.sum()).astype(np.float32) @ moments))
        moments /= noise[:, None].astype(np.float32)
        model = FactorModel(loadings, moments, noise, residuals, precision, *_score_prior(scores))
        yield model, scores.means
        del scores  # the largest array by far: free it before its successor is made
        scores = model.infer(cells)


def principal_scores(cells: Cells, rank: int, rule: NoiseRule, rng: np.random.Generator) -> Scores:
    """Return a start for EM: the leading left singular vectors of the zero-filled table."""
    weights = (1 / rule.units)[:, None]
    right = rng.standard_normal((len(weights), rank + 8)) * np.sqrt(weights)
    for _ in range(3):
        left = np.linalg.qr(cells.sum(right, cells.values))[0]
        right = cells.transposed.sum(left, cells.transposed.values) * weights
    order = np.linalg.eigh(right.T @ (right / weights))[1][:, ::-1]
    return Scores.certain(left @ order[:, :rank] * np.sqrt(cells.n))


def packed_size(k: int) -> int:
    return k * (k + 1) // 2


def unpack(packed: np.ndarray) -> np.ndarray:
    k = int(np.sqrt(2 * len(packed)))
    lower = np.zeros((k, k))
    lower[np.tri(k, dtype=bool)] = packed
    return lower + np.tril(lower, -1).T


def _trace_weights(matrix: np.ndarray) -> np.ndarray:
    """Return the vector whose product with a packed M is trace(matrix M)."""
    k = len(matrix)
    return (matrix * (2 - np.eye(k)))[np.tri(k, dtype=bool)].astype(np.float32)


def _inverse(covariance: np.ndarray) -> np.ndarray:
    """Invert a covariance that is only positive definite to single precision."""
    values, vectors = np.linalg.eigh(covariance)
    return (vectors / np.maximum(values, 1e-6 * values[-1])) @ vectors.T


def _score_prior(scores: Scores) -> tuple[np.ndarray, np.ndarray]:
    moment = scores.average_moment()
    mean = moment[-1, :-1]
    return mean, moment[:-1, :-1] - np.outer(mean, mean) + 1e-6 * np.eye(len(mean))


def _solve(
    moments: np.ndarray,
    target: np.ndarray,
    prior: np.ndarray,
    prior_weight: np.ndarray | float,
    noise: np.ndarray | float,
    n_threads: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Turn Gram matrices into second moments in place; return the means and log determinants."""
    means, (n, k) = np.array(target, np.float32, order="C"), target.shape
    weights, noises, logs = np.full(n, prior_weight), np.full(n, noise), np.empty(n)
    for part in row_chunks(n, k**3, budget=OPERATIONS_PER_CALL):
        solve_posteriors(
            moments[part], means[part], prior, weights[part], noises[part], logs[part], n_threads
        )
    if not np.isfinite(logs).all():
        raise FloatingPointError("the latent model broke down; use estimator='calibrated'")
    return means, logs
