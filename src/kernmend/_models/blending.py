"""Weights for a blend of several guesses at held-out cells."""

import numpy as np
from scipy import optimize

# A ridge on the weights, as strong as this many held-out cells.
_PRIOR_CELLS = 0.5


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
