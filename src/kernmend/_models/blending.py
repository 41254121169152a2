"""Weights for a blend of several guesses at held-out cells."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize

# A ridge on the weights, as strong as this many held-out cells.
_PRIOR_CELLS = 0.5
# A column's weights lean towards the table's, as if it had this many more held-out cells.
_SHARED_CELLS = 200
_FEWEST_OWN_CELLS = 20


def free_weights(guesses: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return non-negative weights, of any sum, for the columns of `guesses`."""
    return optimize.nnls(guesses, truth, maxiter=1000)[0]


def blend_weights(guesses: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return non-negative weights with sum 1 for the columns of `guesses`."""
    errors = guesses - truth[:, None]
    gram = errors.T @ errors
    gram += np.diag(gram.diagonal() * _PRIOR_CELLS / len(truth) + 1e-12 * len(truth))
    # The minimiser of w'Gw over the simplex is that of w'Gw - 2 sum(w) over w >= 0, rescaled.
    factor = np.linalg.cholesky(gram / gram.diagonal().min())
    weights = free_weights(factor.T, np.linalg.solve(factor, np.ones(len(gram))))
    return weights / weights.sum()


def column_weights(errors: np.ndarray, columns: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Return weights for each fill (down) in each column of a table (across).

    `errors` has a row for each held-out cell, which lies in one of `columns`, and a column for each
    fill. Columns with the same number in `owners` share their weights.
    """
    errors, places = errors.astype(float), owners[columns]
    weights = np.tile(blend_weights(errors, np.zeros(len(errors)))[:, None], len(owners))
    # A few rows with the Gram matrix of all errors, which has a mean diagonal of 1.
    shared = np.asarray(np.linalg.qr(errors, "r"))
    shared /= np.sqrt(np.sum(shared**2) / len(weights)) or 1
    order, counts = np.argsort(places, kind="stable"), np.bincount(places)
    ends = np.cumsum(counts)
    for owner in np.flatnonzero(counts >= _FEWEST_OWN_CELLS):
        own, is_own = errors[order[ends[owner] - counts[owner] : ends[owner]]], owners == owner
        both = np.vstack([own, shared * np.sqrt(_SHARED_CELLS * is_own.sum() * np.mean(own**2))])
        weights[:, is_own] = blend_weights(both, np.zeros(len(both)))[:, None]
    return weights.astype(np.float32)


def least_loss(errors: np.ndarray) -> float:
    """Return the sum of squared errors of the best blend of the columns of `errors`."""
    errors = errors.astype(float)
    return float(np.sum((errors @ blend_weights(errors, np.zeros(len(errors)))) ** 2))


def blended(weights: np.ndarray, fills: Sequence[np.ndarray]) -> np.ndarray:
    total = weights[0] * fills[0]
    for weight, fill in zip(weights[1:], fills[1:], strict=True):
        total += weight * fill
    return total
