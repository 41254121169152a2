"""Small tables with known structure, for the co-clustering and imputation tests."""

import numpy as np


def checkerboard(n, p, noise=0.3, seed=0):
    """Return a noisy table of 3 x 2 blocks, and the labels of its rows and columns."""
    rng = np.random.default_rng(seed)
    rows, columns = rng.permutation(n) % 3, rng.permutation(p) % 2
    means = np.array([[2.0, -2.0], [-2.0, 0.0], [1.0, 3.0]])
    return means[rows][:, columns] + noise * rng.standard_normal((n, p)), rows, columns


def low_rank(n, p, noise=0.2, seed=0):
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal((n, 2)) @ rng.standard_normal((2, p))
    return signal + noise * rng.standard_normal((n, p))


def hide(full, share, seed=1):
    """Hide about `share` of the cells, but leave one in every row and column."""
    hidden = np.random.default_rng(seed).random(full.shape) < share
    steps = np.arange(max(full.shape))
    hidden[steps % full.shape[0], steps % full.shape[1]] = False
    return np.where(hidden, np.nan, full)


def rmse(filled, truth, incomplete):
    return np.sqrt(np.mean((np.asarray(filled) - truth)[np.isnan(incomplete)] ** 2))
