"""Least absolute deviations on a few features, any of which may be missing."""

from dataclasses import dataclass

import numpy as np

_EM_STEPS = 5
_REWEIGHTINGS = 8
_RIDGE = 1e-5


@dataclass(frozen=True)
class Regression:
    """A missing feature counts as its mean given the others, under their `covariance`.

    Features and target have mean zero. `noise` is the variance that all features leave, and
    `spread` scales all deviations.
    """

    scales: np.ndarray
    covariance: np.ndarray
    weights: np.ndarray
    noise: float
    spread: float

    @classmethod
    def fit(cls, features: np.ndarray, target: np.ndarray) -> "Regression":
        n, width = features.shape
        missing, sizes = np.isnan(features), np.abs(np.nan_to_num(features))
        scales = sizes.sum(axis=0) / np.maximum((~missing).sum(axis=0), 1)
        scales = np.where(scales > 1e-9, scales, np.inf)
        features, (patterns, kinds) = np.nan_to_num(features) / scales, _patterns(missing)
        # Student's weights, so that a few wild rows do not decide the covariance.
        trust = (width + 4) / (np.square(features).sum(axis=1) + 4)
        filled, unknown = features, np.zeros((len(patterns), width, width))
        for _ in range(_EM_STEPS if missing.any() else 1):
            covariance = (filled.T * trust) @ filled + np.tensordot(np.bincount(kinds), unknown, 1)
            covariance = (covariance + np.eye(width) * (0.1 + _RIDGE * n)) / max(n, 1)
            filled, unknown = _conditional(features, patterns, kinds, covariance)
        weights, errors = np.zeros(width), target
        usual = _usual(target)
        for step in range(_REWEIGHTINGS):
            noise = _usual(errors[~missing.any(axis=1)]) if step else usual
            deviations = np.sqrt(noise**2 + (unknown @ weights @ weights))[kinds]
            size = _usual(errors / deviations) * deviations
            trust = 1 / (size * np.maximum(np.abs(errors), size / 4))
            precision = (filled.T * trust) @ filled + np.eye(width) * (2 * width / usual**2)
            # An exact fit gives its rows so much trust that the ridge would be lost in rounding.
            precision += np.eye(width) * 1e-12 * precision.trace()
            weights = np.linalg.solve(precision, (trust * target) @ filled)
            errors = target - filled @ weights
        # What the missing features add is known, and the rest is noise.
        added = (unknown @ weights @ weights)[kinds].clip(0)
        noises = _usual(errors) ** 2 * np.geomspace(0.01, 2, 12)
        trials = noises[:, None] + added
        losses = np.log((np.abs(errors) / np.sqrt(trials)).mean(axis=1) + 1e-300)
        noise = noises[(losses + np.log(trials).mean(axis=1) / 2).argmin()]
        spread = spread_of(errors / np.sqrt(noise + added)) * (n + 2) / max(n - width, 1)
        return cls(scales, covariance, weights, float(noise), spread)

    def predict(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return means and variances."""
        weights = self.weights
        patterns, kinds = _patterns(np.isnan(features))
        scaled = np.nan_to_num(features) / self.scales
        filled, unknown = _conditional(scaled, patterns, kinds, self.covariance)
        return filled @ weights, self.spread**2 * (
            self.noise + (unknown @ weights @ weights)[kinds]
        )


def spread_of(errors: np.ndarray) -> float:
    """Return the deviation of a normal distribution with the same central 95%."""
    return max(float(np.quantile(np.abs(errors), 0.95)) / 1.96, 1e-6)


def _usual(errors: np.ndarray) -> float:
    return float(np.abs(errors).mean() + 1e-12) if len(errors) else 1.0


def _patterns(missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bits = 1 << np.arange(missing.shape[1])
    keys, kinds = np.unique(missing @ bits, return_inverse=True)
    return keys[:, None] & bits > 0, kinds


def _conditional(
    features: np.ndarray, patterns: np.ndarray, kinds: np.ndarray, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fill the zeros that stand for holes. Also return the holes' covariance in each pattern."""
    precision, both = np.linalg.inv(covariance), patterns[:, :, None] & patterns[:, None]
    unknown = np.linalg.inv(np.where(both, precision, np.eye(len(precision)))) * both
    return features - np.einsum("ijk,ik->ij", unknown[kinds], features @ precision), unknown
