"""One draw of a column's regression on the rest of the row.

It is linear in the other columns, in the products that plainly matter, and in what trees predict.
So a draw keeps every linear relation, also beyond the observed rows, and curved ones within them.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from kernmend._models.draws.trees import cross_fitted, leaves_of, tree_points

_SEARCHED_ROWS = 5000
# In standard errors: what the trees or a change of scale must show in order to count.
_PLAIN = 2.5
_MOST_PRODUCTS, _ROWS_PER_PRODUCT, _ROUNDS_OF_PRODUCTS = 10, 25, 2
# In standard deviations. A product grows no further beyond this.
_FARTHEST_FACTOR = 3.0
_FEWEST_ROWS_FOR_TREES = 30
_LEAST_SCALE = 0.25
_LEAST_VARIANCE = 1e-8


class Prediction(NamedTuple):
    """A mean and a relative scale for each row, and its leaf in one tree if trees have helped.

    Residuals must grow by `inflation`, as the fit has followed their noise.
    """

    mean: np.ndarray
    scale: np.ndarray
    inflation: float
    leaves: np.ndarray | None


def predict(
    features: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    tries_trees: bool,
    rng: np.random.Generator,
) -> Prediction:
    """The `targets` and their bootstrap `weights` belong to the first rows of `features`.

    Those rows must be in random order.
    """
    n, searched = len(targets), slice(min(len(targets), _SEARCHED_ROWS))
    plain = features = features - features[:n].mean(axis=0)
    targets, leaves = targets - targets.mean(axis=0), None
    fit = _ridge(features, targets[searched], 0.1)
    for _ in range(_ROUNDS_OF_PRODUCTS):
        if not (products := _products(features, (targets - fit[:n])[searched], rng)).size:
            break
        features = np.hstack([features, products])
        fit = _ridge(features, targets[searched], 0.1)
    residuals = (targets - fit[:n])[searched]
    if tries_trees and n >= _FEWEST_ROWS_FOR_TREES:
        points = tree_points(plain, targets[searched], fit, rng)
        guesses, gain = cross_fitted(points, targets[searched], fit, rng)
        if _agree(gain[searched], residuals):
            features = np.hstack([features, guesses - guesses[:n].mean(axis=0)])
            leaves = points
    noise = np.mean(residuals**2) / (1 - _used_share(features.shape[1], len(residuals)))
    mean = _drawn_ridge(features, targets, weights, noise, rng)
    if leaves is not None:
        leaves = leaves_of(tree_points(plain, targets[searched], mean, rng), targets, rng)
    # A bootstrap follows the noise twice as closely as a plain fit.
    inflation = (1 - _used_share(features.shape[1] + 1, n)) ** -1
    return Prediction(mean, _scales(features, (targets - mean[:n])[searched]), inflation, leaves)


def _used_share(n_parameters: int, n_rows: int) -> float:
    return n_parameters / (n_rows + n_parameters)


def _solve(gram: np.ndarray, right: np.ndarray, ridge: float) -> np.ndarray:
    if not len(gram):
        return right
    gram.flat[:: len(gram) + 1] += ridge + 1e-11 * gram.trace()
    return dposv(gram, right)[1]


def _ridge(features: np.ndarray, targets: np.ndarray, noise: float) -> np.ndarray:
    """Predict all rows. Beforehand, the features together are expected to have variance one."""
    known = features[: len(targets)]
    return features @ _solve(known.T @ known, known.T @ targets, noise * features.shape[1])


def _drawn_ridge(
    features: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    noise: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """The same with bootstrap weights, and with the prior's centre drawn too."""
    n, p = len(targets), features.shape[1]
    shares, roots = weights / weights.sum(), np.sqrt(weights)[:, None]
    centre, level = shares @ features[:n], shares @ targets
    known = (features[:n] - centre) * roots
    ridge = p * max(noise / (np.mean(targets**2) + 1e-300), _LEAST_VARIANCE)
    prior = rng.standard_normal((p, targets.shape[1])) * np.sqrt(ridge * noise)
    slopes = _solve(known.T @ known, known.T @ ((targets - level) * roots) + prior, ridge)
    return features @ slopes + (level - centre @ slopes)


def _products(features: np.ndarray, residuals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return products of two features, each kept by the chance that the residuals follow it."""
    n, p = len(residuals), features.shape[1]
    if not (most := min(_MOST_PRODUCTS, n // _ROWS_PER_PRODUCT, p * (p + 1) // 2)):
        return features[:, :0]
    factors = features[:n].clip(-_FARTHEST_FACTOR, _FARTHEST_FACTOR)
    if residuals.shape[1] > 1:
        residuals = residuals @ np.linalg.eigh(residuals.T @ residuals)[1][:, -1:]
    left = factors * residuals
    scores = (left.T @ factors) ** 2 / ((left**2).T @ factors**2 + 1e-12) - 1e9 * np.tri(p, k=-1)
    first, second = (
        features[:, j].clip(-_FARTHEST_FACTOR, _FARTHEST_FACTOR)
        for j in np.divmod(np.argsort(-scores.ravel())[:most], p)
    )
    products = first * second
    products -= products[:n].mean(axis=0)
    products -= _ridge(features, products[:n], 1e-3)
    squares = (residuals[:, 0] @ products[:n]) ** 2 / (np.sum(products[:n] ** 2, axis=0) + 1)
    # Twice the log odds, if about one of all the products is expected to matter.
    odds = squares / (np.mean(residuals**2) + 1e-300) - 2 * np.log(p * (p + 1))
    return products[:, odds > 2 * rng.logistic(size=most)]


def _agree(guesses: np.ndarray, truth: np.ndarray) -> bool:
    terms = np.sum(guesses * truth, axis=1)
    return bool(terms.sum() > _PLAIN * np.linalg.norm(terms))


def _scales(features: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Regress the residuals' sizes on the features and their sizes, as far as that is no noise."""
    if residuals.shape[1] > 1 or not (sizes := np.abs(residuals)).any():
        return np.ones(len(features))
    n, sizes = len(sizes), sizes / sizes.mean() - 1
    terms = np.hstack([features, np.abs(features)])
    fit = _ridge(terms - terms[:n].mean(axis=0), sizes, 2.0)
    by_chance = terms.shape[1] + _PLAIN * np.sqrt(2 * terms.shape[1])
    trust = 1 - by_chance * np.mean(sizes**2) / (np.vdot(fit[:n], sizes) + 1e-12)
    return np.maximum(1 + max(trust, 0) ** 0.5 * fit[:, 0], _LEAST_SCALE)
