"""How far off each fill is likely to be, learnt from the errors on held-out cells."""

from dataclasses import dataclass, replace

import numpy as np

# Each column gets this many pseudo-cells of the usual error, and each slope is held by this many.
_COLUMN_PRIOR, _SLOPE_PRIOR = 4, 30
_STEPS, _PACE = 10, 0.7
_MEDIAN_SQUARE = 0.455  # of a standard normal
# In standard deviations: nearer to a column's extreme than this is no different from being on it.
_NEAR = 0.05
_LEAST_VARIANCE = 1e-6
_N_SIGNS = 5
# Of the logarithms of the columns' levels.
_LEVEL_VARIANCE = 0.25
# One column's squared error counts for the others as at most this many times the mean one.
_WORST_ERROR = 50


@dataclass(frozen=True)
class Spread:
    """A fill's variance is the linear model's, times a factor that depends on some signs.

    The factor's logarithm is a level for the column, plus a linear function of the signs. A normal
    with `core` times the deviations fits the bulk of the errors, without their heavy tails.
    """

    extremes: np.ndarray
    levels: np.ndarray
    slopes: np.ndarray
    ranges: np.ndarray
    core: float = 1.0

    @classmethod
    def plain(cls, extremes: np.ndarray) -> "Spread":
        """The linear model's own variances. `extremes` are the columns' least and greatest."""
        return cls(
            extremes, np.ones(extremes.shape[1]), np.zeros(_N_SIGNS), np.zeros((2, _N_SIGNS))
        )

    def signs(
        self, data: np.ndarray, i: np.ndarray, j: np.ndarray, mean: np.ndarray, variance: np.ndarray
    ) -> np.ndarray:
        """Return what is known of the holes (i, j), whose fills and linear variances are given."""
        seen = ~np.isnan(data)
        sizes = (np.sum(data**2, axis=1, where=seen) + 1) / (seen.sum(axis=1) + 1)
        low, high = self.extremes[:, j]
        signs = [
            np.maximum(variance, _LEAST_VARIANCE),
            sizes[i],
            1 + mean**2,
            np.maximum(mean - low, 0) + _NEAR,
            np.maximum(high - mean, 0) + _NEAR,
        ]
        return np.log(np.array(signs, np.float32)).T

    def fitted(
        self,
        signs: np.ndarray,
        j: np.ndarray,
        errors: np.ndarray,
        is_graded: np.ndarray,
        column_variances: np.ndarray,
    ) -> "Spread":
        """Fit a gamma regression to the errors of held-out cells in the columns j.

        An indicator is sure near its extremes, which says nothing of a column that `is_graded`.
        """
        signs, p = signs.astype(float), len(self.levels)
        variances = np.exp(signs[:, 0])
        squares = (errors.astype(float) ** 2 + 1e-12) / variances
        centre, counts = signs.mean(axis=0), np.bincount(j, minlength=p)
        cut = len(signs) // 200
        ranges = np.sort(signs, axis=0)[[cut, -1 - cut]]
        signs, slopes = signs.clip(*ranges) - centre, np.zeros(_N_SIGNS)
        used = is_graded[j] | ~is_graded[j].any()
        design = signs[used] - signs[used].mean(axis=0)
        ridge = _SLOPE_PRIOR * np.diag(design.var(axis=0) + 1e-6)
        inverse = np.linalg.inv(design.T @ design + ridge)
        for step in range(_STEPS + 1):  # Fisher scoring
            ratios = squares / np.exp(signs @ slopes)
            levels = np.bincount(j, ratios, p) + _COLUMN_PRIOR * ratios.sum() / len(j)
            levels /= counts + _COLUMN_PRIOR
            ratios /= levels[j]
            if step < _STEPS:
                score = design.T @ (ratios[used] - 1) - ridge @ slopes
                slopes += _PACE * (inverse @ score).clip(-1, 1)
                slopes[0] = max(slopes[0], -1)  # a surer linear model never means a wider error
        core = min(np.sqrt(np.median(ratios[used]) / _MEDIAN_SQUARE), 1)
        found, expected = squares * variances, np.exp(signs @ slopes) * variances
        # On average a fill is no less certain than its column's mean, unless its errors say so.
        most = np.maximum(np.bincount(j, found, p), counts * column_variances)
        sums, levels = np.bincount(j, expected, p), _levels(found, expected, j, counts)
        np.divide(most, sums, out=levels, where=levels * sums > most)
        # The variance of a level that few cells have set widens the deviation.
        levels *= np.exp(-centre @ slopes) * (1 + 2 / (counts + _COLUMN_PRIOR))
        return replace(self, levels=levels, slopes=slopes, ranges=ranges, core=float(core))

    def deviations(self, data: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Return a standard deviation for each hole of standardised rows, and zero elsewhere."""
        out, (i, j) = np.zeros(data.shape, np.float32), np.nonzero(holes := np.isnan(data))
        signs = self.signs(data, i, j, mean[holes], variance[holes])
        logs = signs[:, 0] + signs.clip(*self.ranges.astype(np.float32)) @ self.slopes.astype("f")
        out[holes] = np.sqrt(self.levels[j]) * np.exp(logs / 2)
        return out


def _levels(
    found: np.ndarray, expected: np.ndarray, j: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Return each column's squared errors over their expected sum, as far as chance allows.

    Matching sums lets the variances of a row's holes add up to its squared error. A ratio that
    rests on a few cells, or on one large error, is drawn towards the table's.
    """
    found_sums, expected_sums = (np.bincount(j, x, len(counts)) + 1e-30 for x in (found, expected))
    ratios, capped = found_sums / expected_sums, np.minimum(found, _WORST_ERROR * expected.mean())
    noise = np.bincount(j, (found - ratios[j] * expected) ** 2, len(counts)) / found_sums**2
    trust = _LEVEL_VARIANCE * counts / (_LEVEL_VARIANCE * counts + np.maximum(noise * counts, 2))
    levels = (ratios * expected.sum() / capped.sum()) ** trust
    return levels * capped.sum() / (levels[j] @ expected)
