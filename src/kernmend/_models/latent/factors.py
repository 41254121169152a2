"""Bayesian factor analysis of incomplete data, fitted by variational EM.

A cell is `w_j . (z_i, 1)` plus noise of its column's variance. Both the rows' scores z and the
columns' loadings w keep a Gaussian posterior, and both priors are learnt, so components that the
data do not support shrink away instead of overfitting.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import lapack

from kernmend._ext.latent import Scorer, Trainer, aligned_zeros, padded
from kernmend._ext.latent_cells import paired_products
from kernmend._models.latent.cells import Cells

_POWER_STEPS = 2
_SPARE_DIRECTIONS = 8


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


@dataclass(frozen=True)
class Groups:
    """Group g holds `rows[starts[g]:starts[g + 1]]`."""

    starts: np.ndarray
    rows: np.ndarray

    @classmethod
    def whole(cls, n: int) -> "Groups":
        return cls(np.array([0, n], np.intp), np.arange(n, dtype=np.intp))


@dataclass(frozen=True)
class Scores:
    """For each row, the mean of (z, 1), and the share of the modelled variance that stays open."""

    means: np.ndarray
    open_share: np.ndarray


@dataclass(frozen=True)
class Factors:
    """A stack of models, one for each group of rows, in float32.

    A symmetric matrix is packed as its lower triangle, which puts all that involves the constant 1
    at the end. Packed matrices and loadings are padded with zeros to whole vectors.
    """

    rank: int
    loadings: np.ndarray  # groups x columns x padded; entry `rank` is the column's offset
    moments: np.ndarray  # E[w w'] / noise, with log(noise) added to the last entry
    totals: np.ndarray  # of `moments`, over the columns
    precisions: np.ndarray  # 1 / noise
    residuals: np.ndarray  # each column's unexplained variance
    loading_priors: np.ndarray  # precision matrices
    score_priors: np.ndarray  # -2 log density, as a quadratic form in (z, 1)

    @classmethod
    def blank(cls, n_groups: int, d: int, rank: int) -> "Factors":
        width = padded(packed_size(rank + 1))
        totals, loading_priors, score_priors = np.zeros((3, n_groups, width), np.float32)
        precisions, residuals = np.ones((2, n_groups, d), np.float32)
        loadings, moments = (aligned_zeros(n_groups, d, w) for w in (padded(rank + 1), width))
        return cls(
            rank, loadings, moments, totals, precisions, residuals, loading_priors, score_priors
        )

    def refitted(self, cells: Cells, groups: Groups, rule: NoiseRule) -> "Factors":
        """Return the models after one more EM step, on `cells`."""
        n_groups, d = self.precisions.shape
        model = Factors.blank(n_groups, d, self.rank)
        for name in vars(self).keys() - {"rank"}:
            getattr(model, name)[:] = getattr(self, name)
        Trainer(cells, model, groups.starts, groups.rows, rule).improve()
        return model

    def place(self, cells: Cells, groups: Groups) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean scores of each group's rows, and how likely its model finds them."""
        return Scorer(cells, self).score(groups.starts, groups.rows)

    def infer(self, cells: Cells) -> Scores:
        """Return the scores of all rows under a single model."""
        k, whole = self.rank, Groups.whole(len(cells.values))
        w, prior, lower = self.loadings[0, :, :k], np.zeros((k, k)), _lower(k)
        prior[lower] = prior.T[lower] = self.score_priors[0, : packed_size(k)]
        gram = w.T @ w
        gram /= max(np.linalg.solve(prior, gram).trace(), 1e-4)
        means, second = Scorer(cells, self).score(whole.starts, whole.rows, gram[lower])
        z = means[:, :k]
        return Scores(means, (second - np.einsum("ik,ik->i", z @ gram, z)).clip(0, 1))

    def predict_cells(self, means: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """`columns` counts on from one model's to the next one's."""
        return paired_products(means, rows, self.loadings.reshape(-1, means.shape[1]), columns)


def principal_scores(
    table: np.ndarray, rank: int, rule: NoiseRule, rng: np.random.Generator
) -> np.ndarray:
    """Return a start for EM: the leading left singular vectors of a table, with variance 1."""
    n, d = table.shape
    weights = (1 / rule.units).astype(np.float32)[:, None]
    right = rng.standard_normal((d, min(rank + _SPARE_DIRECTIONS, d)), np.float32) * np.sqrt(
        weights
    )
    for _ in range(_POWER_STEPS + 1):
        left = _orthonormal(table @ right)
        right = table.T @ left * weights
    order = np.linalg.eigh(right.T @ (right / weights))[1][:, ::-1]
    return left @ (order[:, :rank] * n**0.5)


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """Orthonormalise columns by Cholesky's factor. Those that depend on the others fade away."""
    wide = columns.astype(np.float64)
    gram = wide.T @ wide
    gram.flat[:: len(gram) + 1] += 1e-10 * gram.trace() + 1e-30
    return columns @ lapack.dtrtri(lapack.dpotrf(gram)[0])[0].astype(np.float32)


def packed_size(k: int) -> int:
    return k * (k + 1) // 2


@cache
def _lower(k: int) -> np.ndarray:
    return np.tri(k, dtype=bool)
