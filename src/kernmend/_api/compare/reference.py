"""A noisy stand-in for the true affinity that no estimator can anticipate.

The estimators see the training cells. Every other cell is either hidden by us or really missing,
by chance, so the hidden ones are a random sample of all that the estimators do not know. Take any
guess of the unknown cells and add the hidden cells' residuals, divided by that chance. Given the
training cells, the expectation of such a row is the complete row. So the noise adds the same
amount to the squared error of anything that was computed from the training cells.

Inner products and squared distances of such rows are unbiased. For the other metrics each row
becomes two, moved forwards and backwards along its correction, whose weighted sum has the right
first-order term and a second-order term of the right size.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import sparse, special

from kernmend._core.linalg import matmul
from kernmend._similarity.metrics import Metric


@dataclass(frozen=True)
class _Rows:
    """`own` is added to each row's squared length; `weights` are the rows' shares in the sum."""

    values: np.ndarray
    own: np.ndarray
    weights: np.ndarray


def reference_affinity(
    X: np.ndarray, hidden: np.ndarray, share: float, guess: np.ndarray, metric: Metric
) -> np.ndarray:
    """Estimate the complete rows' affinity. Each observed cell was hidden with chance `share`.

    `guess` is any fill of the training cells' holes. Its errors cancel on average, and a good
    one leaves less noise. Gamma is 1. The diagonal has no meaning.
    """
    unknown, chances = np.isnan(X) | hidden, _hiding_chances(~np.isnan(X), share)
    weights = hidden / chances
    # In each column the hidden cells stand for exactly the unknown ones.
    weights *= unknown.sum(axis=0) / np.maximum(weights.sum(axis=0), 1)
    if metric.is_mixed:
        return _mean_over_columns(guess, np.where(hidden, X, guess), weights)
    residuals = np.where(hidden, X - guess, 0)
    variances = np.sum(weights * residuals**2, axis=0) / np.maximum(unknown.sum(axis=0), 1)
    correction = weights * residuals
    own, own_correction = unknown @ variances, np.sum(weights * (residuals**2 - variances), axis=1)
    step = np.sqrt((unknown.sum(axis=1) + 1e-9) / (np.sum(unknown / chances, axis=1) + 1e-9))
    if metric.has_gamma:
        guess = guess - guess.mean(axis=0)
    pair = [
        _Rows(
            guess + move[:, None] * correction,
            own + move * own_correction - move**2 * np.sum(correction**2, axis=1),
            (1 + 1 / move) / 2,
        )
        for move in (step, -step)
    ]
    total = np.zeros((len(X), len(X)))
    for down, across in product(pair, repeat=2):
        total += down.weights[:, None] * _metric(down, across, metric) * across.weights
    return total


def _mean_over_columns(guess: np.ndarray, told: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Gower's similarity, with each cell a signed mixture of its guess and its hidden value."""
    total = np.zeros((len(guess), len(guess)))
    for guesses, values, shares in zip(guess.T, told.T, weights.T, strict=True):
        rows = np.flatnonzero(shares)
        points = np.concatenate([guesses, values[rows]])
        mixture = sparse.csr_array(
            (
                np.append(1 - shares, shares[rows]),
                (np.append(np.arange(len(guess)), rows), np.arange(len(points))),
            )
        )
        total += mixture @ (mixture @ np.maximum(1 - np.abs(points[:, None] - points), 0)).T
    return total / guess.shape[1]


def _hiding_chances(seen: np.ndarray, share: float) -> np.ndarray:
    """Return each cell's chance of being hidden, given that it is not a training cell.

    Columns have their own rates of observation. So do rows, as far as their counts differ by more
    than luck.
    """
    by_column, counts = seen.mean(axis=0), seen.sum(axis=1)
    luck = np.sum(by_column * (1 - by_column))
    if luck == 0:
        return np.ones(seen.shape)
    credibility = max(0.0, 1 - luck / max(counts.var(), luck))
    by_row = (counts.mean() + credibility * (counts - counts.mean())) / seen.shape[1]
    shift = special.logit(np.clip(by_row, 1e-6, 1 - 1e-6)) - special.logit(seen.mean())
    observed = special.expit(special.logit(by_column) + shift[:, None])
    return share * observed / (1 - (1 - share) * observed)


def _metric(down: _Rows, across: _Rows, metric: Metric) -> np.ndarray:
    (a, squares_a), (b, squares_b) = (_lengths(rows, metric) for rows in (down, across))
    return metric.finish(metric.formula(matmul(a, b.T), squares_a[:, None], squares_b))


def _lengths(rows: _Rows, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
    values, own = rows.values, rows.own
    if metric.is_centred:
        values, own = values - values.mean(axis=1, keepdims=True), own * (1 - 1 / values.shape[1])
    return values, np.einsum("ij,ij->i", values, values) + own
