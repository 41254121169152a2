"""Inputs for the calibration tests, and slow NumPy versions of the methods."""

import numpy as np

EXACT = ["dykstra", "newton", "factored", "auto"]
BLOCKS = ["cyclic", "parallel"]
METRICS = ["cosine", "jaccard", "inner", "pearson", "rbf"]


def correlation(n, rank, rng, ridge=0.0):
    factor = rng.standard_normal((n, rank))
    gram = factor @ factor.T + ridge * rank * np.eye(n)
    root = np.sqrt(gram.diagonal())
    matrix = gram / np.outer(root, root)
    np.fill_diagonal(matrix, 1)
    return matrix


def noisy(n, noise=0.3, seed=0, rank=4):
    """Return an indefinite matrix, and the truth behind it, whose entries lie in [0, 1]."""
    rng = np.random.default_rng(seed)
    truth = correlation(n, rank, rng, ridge=0.1) ** 2
    error = np.triu(noise * rng.standard_normal((n, n)), 1)
    return truth + error + error.T, truth


def binary_table(n, p=60, observed=0.5, seed=0, dtype=np.float64):
    """Return a clustered table of zeros and ones with holes, and the whole table."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(0.15, 0.85, (4, p))
    full = (rng.random((n, p)) < centres[rng.integers(4, size=n)]).astype(dtype)
    return np.where(rng.random(full.shape) < observed, full, np.nan).astype(dtype), full


def symmetric_mask(n, share, rng):
    upper = np.triu(rng.random((n, n)) < share, 1)
    return upper | upper.T


def relative_error(result, exact):
    return np.linalg.norm(np.asarray(result, float) - exact) / np.linalg.norm(exact)


def psd_part(matrix):
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, 0) @ vectors.T


def full_bounds(A, lower=-np.inf, upper=np.inf):
    """Return n x n bounds that keep the diagonal."""
    lower, upper = np.full(A.shape, lower, float), np.full(A.shape, upper, float)
    for bound in (lower, upper):
        np.fill_diagonal(bound, A.diagonal())
    return lower, upper


def reference_dykstra(A, lower, upper, steps):
    """Equations 2 to 5 of the paper, with an increment on both projections."""
    boxed, psd_increment, box_increment = A, np.zeros_like(A), np.zeros_like(A)
    for _ in range(steps):
        definite = psd_part(boxed - psd_increment)
        psd_increment = definite - (boxed - psd_increment)
        boxed = np.clip(definite - box_increment, lower, upper)
        box_increment = boxed - (definite - box_increment)
    return np.clip(definite, lower, upper)


def reference_cyclic(A, lower, upper, sets, sweeps, inner):
    X, increments = A.copy(), [0.0] * len(sets)
    for _ in range(sweeps):
        for k, index in enumerate(sets):
            block = np.ix_(index, index)
            start = X[block] - increments[k]
            X[block] = reference_dykstra(start, lower[block], upper[block], inner)
            increments[k] = X[block] - start
    return np.clip(X, lower, upper)


def reference_parallel(A, lower, upper, sets, rounds, inner, extrapolate):
    X = A.copy()
    for _ in range(rounds):
        changes = np.zeros((len(sets), *A.shape))
        for change, index in zip(changes, sets, strict=True):
            block = np.ix_(index, index)
            change[block] = (
                reference_dykstra(X[block], lower[block], upper[block], inner) - X[block]
            )
        mean = changes.mean(axis=0)
        step = np.square(changes).sum() / len(sets) / np.square(mean).sum() if extrapolate else 1
        X = np.clip(X + step * mean, lower, upper)
    return X


def stop_at(iteration):
    return lambda step: step.iteration >= iteration
