"""The trees of a draw. Targets belong to the first rows of the points."""

import numpy as np

from kernmend._ext.forest import FEATURE_MULTIPLE, Forest

_FOLDS, _TREES, _ROWS_PER_TREE = 3, 4, 2000
_FEATURES, _FEATURES_OF_FIT = 16, 4
_SMALLEST_LEAF, _CAUTION = 2, 20


def tree_points(
    features: np.ndarray, targets: np.ndarray, fit: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a `fit` beside some of the features, of which the related ones are favoured."""
    n = len(targets)
    if fit.shape[1] > _FEATURES_OF_FIT:
        fit = fit @ np.linalg.eigh(fit[:n].T @ fit[:n])[1][:, -_FEATURES_OF_FIT:]
    if features.shape[1] > (room := _FEATURES - fit.shape[1]):
        strength = np.linalg.norm(features[:n].T @ targets, axis=1)
        features = features[:, np.argsort(-strength * rng.random(len(strength)))[:room]]
    width = features.shape[1] + fit.shape[1]
    points = np.zeros((len(features), width + -width % FEATURE_MULTIPLE), np.float32)
    points[:, :width] = np.hstack([features, fit])
    return points


def cross_fitted(
    points: np.ndarray, targets: np.ndarray, fit: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the trees' guesses for each row, and what they would add to the linear `fit`.

    No row is predicted by a tree that has seen it, so rows with and without a target are alike.
    """
    n, k = targets.shape
    # A leaf's mean suits steps, and its mean residual suits smooth relations.
    aims = np.hstack([targets, targets - fit[:n]]) if k == 1 else targets
    out = np.empty((len(points), 2, aims.shape[1]))
    for fold in range(_FOLDS):
        rows = np.flatnonzero(np.arange(n) % _FOLDS != fold)[:_ROWS_PER_TREE]
        found = _guesses(points[rows], aims[rows], points[fold::_FOLDS], _TREES, rng)
        out[fold::_FOLDS] = found.transpose(1, 0, 2)
    return (out.reshape(len(out), -1), out[:, 1, 1:]) if k == 1 else (out[:, 0], out[:, 0] - fit)


def leaves_of(points: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a number for each row that only the rows in its leaf of one tree share."""
    cautious = _guesses(points[: len(targets)], targets, points, 1, rng)[1]  # follows the path
    return np.sum(cautious * (1 + rng.random(targets.shape[1])), axis=1)


def _guesses(
    points: np.ndarray, aims: np.ndarray, asked: np.ndarray, n_trees: int, rng: np.random.Generator
) -> np.ndarray:
    points, aims, asked = (np.ascontiguousarray(x, np.float32) for x in (points, aims, asked))
    sums = np.zeros((2, len(asked), aims.shape[1]))
    forest = Forest(points, aims, asked, sums, _SMALLEST_LEAF, _CAUTION)
    for seed in rng.integers(2**62, size=n_trees).tolist():
        forest.add_tree(seed)
    return sums / n_trees
