"""Variances that borrow from one another: those of short columns, and those of single rows.

Each is a chi-squared estimate of a true variance, and the true ones follow a scaled inverse
chi-squared (G. Smyth, 2004). For rows, that is Student's t.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from kernmend._gaussian.expectation import Density, distances
from kernmend._gaussian.model import Gaussian
from kernmend._models.covariance.columns import Columns
from kernmend._models.covariance.stages import Stages

# Degrees of freedom: rows with more have light tails, and columns with fewer differ in units.
_LIGHT_TAILS, _LEAST_AMONG_PEERS = 10.0, 2.0
_TAIL_ROUNDS, _FEWEST_ROWS = 3, 30
# A column is short with fewer cells than this, and than half its peers'.
_SHORT, _FEWEST_PEERS = 12, 4
# In the peers' deviations: how far a column in their unit can be, and what is only rounding.
_SAME_UNIT, _ROUNDING = 5.0, 1e-3
_DEGREES = np.geomspace(1000, 0.1, 200)


@dataclass(frozen=True)
class VariancePrior:
    degrees: float
    variance: float

    @classmethod
    def fit(cls, variances: np.ndarray, degrees: np.ndarray) -> "VariancePrior":
        """Match the moments of the logarithms, of which the farthest are pulled in."""
        logs = np.log(np.maximum(variances, 1e-300)) - _log_bias(degrees)
        noise, middle = special.zeta(2, degrees / 2), np.median(logs)
        reach = 4.5 * np.median(np.abs(logs - middle))
        logs, weights = logs.clip(middle - reach, middle + reach), 1 / (noise + 0.25) ** 2
        mean = np.average(logs, weights=weights)
        excess = np.average((logs - mean) ** 2 - noise, weights=weights)
        own = float(np.interp(excess, special.zeta(2, _DEGREES / 2), _DEGREES))
        return cls(own, float(np.exp(mean + _log_bias(own))))


def _log_bias(degrees: np.ndarray | float) -> np.ndarray:
    return special.digamma(degrees / 2) - np.log(degrees / 2)


def even_out_rows(
    columns: Columns, stages: Stages, rough: Gaussian, refit: Callable[[Gaussian], Gaussian]
) -> np.ndarray | None:
    """If the rows are heavy-tailed, divide each by its own scale, in place, and return those.

    This is EM for Student's t. Skewed tables are left alone, as their large rows have other
    correlations than the rest.
    """
    data, rows, team = columns.data, columns.rows, stages.n_threads
    if len(rows) < _FEWEST_ROWS:
        return None
    counts, scales = np.sum(~np.isnan(data), axis=1)[rows], np.ones(len(data))
    for round_ in range(_TAIL_ROUNDS):
        model = Density.of(rough.mean, rough.covariance)
        squares = (distances(data, model, team)[0] * scales**2)[rows]
        prior = VariancePrior.fit(squares / counts, counts)
        own = np.sqrt((prior.degrees + squares / prior.variance) / (prior.degrees + counts))
        if not round_:
            if prior.degrees > _LIGHT_TAILS or _is_skewed(data[rows] - model.mean, own, model):
                return None
            columns.shift(rough.mean)
            rough = Gaussian(np.zeros(stages.width), rough.covariance)
        data[rows] *= (scales[rows] / own)[:, None]
        scales[rows] = own
        columns.rescale(np.sqrt(columns.mean_squares()))
        rough = refit(rough) if round_ + 1 < _TAIL_ROUNDS else rough
    return scales


def _is_skewed(deviations: np.ndarray, scales: np.ndarray, model: Density) -> bool:
    """Say whether, in the mean over the columns, large rows lie on another side than small ones."""
    sizes = np.log(scales) - np.log(scales).mean()
    terms = np.nan_to_num(deviations, copy=False) * (sizes / scales)[:, None]
    evidence = np.sum(terms.sum(axis=0) ** 2 / (np.sum(terms**2, axis=0) + 1e-300))
    # Without skew, this is a sum of chi-squares with these correlations.
    scale = model.covariance.diagonal() ** -0.5
    return bool(
        evidence > len(scale) + 5 * np.linalg.norm(model.covariance * scale * scale[:, None])
    )


@dataclass(frozen=True)
class Peers:
    """The well observed columns that share a unit, and all those (`alike`) that seem to have it."""

    members: np.ndarray
    alike: np.ndarray
    prior: VariancePrior

    @classmethod
    def of(cls, columns: Columns) -> "Peers | None":
        sizes, spread = columns.sizes, columns.spread
        members = (spread > 0) & (sizes >= max(min(_SHORT, np.median(sizes) / 2), 3))
        if members.sum() < _FEWEST_PEERS:
            return None
        typical = np.median(spread[members])
        with np.errstate(over="ignore"):
            ratios = np.minimum(spread / typical, 1e100)
            offsets = np.abs(columns.centre - np.median(columns.centre[members])) / typical
        prior = VariancePrior.fit(ratios[members] ** 2, sizes[members] - 1)
        alike, n_full = np.maximum(ratios, offsets) < _SAME_UNIT, members.sum()
        members &= alike & (ratios > 1 / _SAME_UNIT)
        if prior.degrees < _LEAST_AMONG_PEERS or members.sum() < max(_FEWEST_PEERS, 0.75 * n_full):
            return None
        return cls(members, alike, VariancePrior(prior.degrees, prior.variance * typical**2))

    def short(self, columns: Columns) -> np.ndarray:
        most = min(_SHORT, np.median(columns.sizes[self.members]) / 2)
        return self.alike & ~self.members & (columns.sizes < most)

    def nearly_constant(self, columns: Columns) -> np.ndarray:
        return self.alike & (columns.spread < _ROUNDING * self.prior.variance**0.5)

    def moderate(self, columns: Columns, std: np.ndarray, correlation: np.ndarray) -> None:
        """Move each short column's variance and correlations towards its peers', in place."""
        shares = self.members / self.members.sum()
        own_part = shares @ shares
        for j in np.flatnonzero(self.short(columns)):
            size = columns.sizes[j]
            borrowed = min(self.prior.degrees, _SHORT) * (1 - (size / _SHORT) ** 4)
            share = borrowed / (borrowed + max(size - 1, 0))
            std[j] = np.sqrt(share * self.prior.variance + (1 - share) * std[j] ** 2)
            # That is the inverse of the expected precision. The expected variance is larger.
            std[j] /= np.sqrt(max(1 - 2 * share**2 / borrowed, 0.5))
            # Its own correlations are already shrunk towards zero, so they count for less again.
            share = 1 - (1 - share) ** 2
            # A typical peer is their mean, times a slope, plus noise: so the matrix stays definite.
            with_mean = correlation @ shares
            slope = max((with_mean @ shares - own_part) / (1 - own_part), 0) / (with_mean @ shares)
            correlation[j] = correlation[:, j] = (1 - share) * correlation[
                j
            ] + share * slope * with_mean
            correlation[j, j] = 1
