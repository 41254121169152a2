"""A hole takes its value or noise from a donor: a row with a like prediction, or in its leaf."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from kernmend._models.draws.regression import Prediction

# A value that holds this share of a column is a state of its own, such as zero.
_SHARE_OF_A_STATE = 0.1
# A column whose values come this often, on average, takes no others.
_REPEATS_ON_A_GRID = 5
_FEWEST_DONORS = 5
# A residual is moved to its new row, so it may come from further away than a value.
_BREADTH_FOR_RESIDUALS = 4
_MOST_DIRECTIONS = 8


@dataclass(frozen=True)
class Support:
    """The values that a column of numbers takes: `states`, all on a `grid`, or any in a range."""

    states: np.ndarray
    grid: np.ndarray | None
    low: float
    high: float

    @classmethod
    def of(cls, cells: np.ndarray, low: float, high: float) -> "Support":
        values, counts = np.unique(cells, return_counts=True)
        is_state = counts >= max(_SHARE_OF_A_STATE * len(cells), 3)
        is_state |= len(values) <= 2 < len(cells)
        is_grid = np.sum(counts[counts < _REPEATS_ON_A_GRID]) < 0.1 * len(cells)
        is_end = is_state | (counts >= _REPEATS_ON_A_GRID)
        low = max(low, values[0]) if is_end[0] else low
        high = min(high, values[-1]) if is_end[-1] else high
        return cls(values[is_state], values if is_grid else None, low, high)

    def draw(
        self, cells: np.ndarray, found: Prediction, weights: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return values for the rows after those of `cells`: the mean, and a donor's residual.

        A donor in a state gives its value, and so does one whose residual would cross a bound.
        """
        n, mean, scale = len(cells), found.mean[:, 0] + cells.mean(), found.scale
        is_discrete = len(self.states) or self.grid is not None
        donors = matched(found, weights, rng, 1 if is_discrete else _BREADTH_FOR_RESIDUALS)
        own, rounding = cells[donors], np.full(len(donors), 0.5)
        if found.leaves is None:
            drawn = mean[n:] + (own - mean[donors]) * found.inflation * scale[n:] / scale[donors]
            rounding = rng.random(len(own))  # keeps the mean
        else:
            drawn = own + _trend(mean[n:], mean[n:] - mean[donors])
        if self.grid is not None:
            places = np.interp(drawn, self.grid, np.arange(len(self.grid))) + rounding
            is_inside = (drawn > self.grid[0]) & (drawn < self.grid[-1])
            drawn[is_inside] = self.grid[places[is_inside].astype(np.intp)]
        is_kept = np.isin(own, self.states) | (drawn < self.low) | (drawn > self.high)
        return np.where(is_kept, own, drawn)


def _trend(mean: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Donors from a leaf lie nearer the middle than their rows. Return that part of the `gaps`."""
    centred = mean - mean.mean()
    return gaps.mean() + centred * (centred @ gaps) / (centred @ centred + 1)


def matched(
    found: Prediction, weights: np.ndarray, rng: np.random.Generator, breadth: int = 1
) -> np.ndarray:
    """Return a donor among the first rows, which have `weights`, for each of the others."""
    n, count, mean = len(weights), breadth * len(weights) ** 0.5 / 2, found.mean
    if (leaves := found.leaves) is not None:
        order = np.argsort(leaves[:n])
        first, end = (
            np.searchsorted(leaves[order], leaves[n:], side) for side in ("left", "right")
        )
        # Among so few rows, plain bootstrap weights would vary the mean too little.
        return order[_by_weight(weights[order] ** 1.5, first, end, rng)]
    if mean.shape[1] == 1:
        return _nearby(mean[:, 0], weights, count, rng)
    points = mean @ np.linalg.eigh(mean[:n].T @ mean[:n])[1][:, -_MOST_DIRECTIONS:]
    points += 1e-7 * rng.standard_normal(points.shape)
    ranks = np.arange(min(n, _FEWEST_DONORS)) + 1
    near = KDTree(points[:n]).query(points[n:], ranks, eps=0.5)[1]
    return near[
        np.arange(len(near)), np.argmax(weights[near] / rng.exponential(size=near.shape), 1)
    ]


def _nearby(
    mean: np.ndarray, weights: np.ndarray, count: float, rng: np.random.Generator
) -> np.ndarray:
    """Choose by weight among the `count` nearest donors. Ties are broken at random."""
    n, keys = len(weights), mean + 1e-7 * rng.random(len(mean))
    k, order = min(max(int(count), _FEWEST_DONORS), n), np.argsort(keys[:n])
    ranked = keys[order]
    first = np.searchsorted((ranked[: n - k] + ranked[k:]) / 2, keys[n:])
    return order[_by_weight(weights[order], first, first + k, rng)]


def _by_weight(
    weights: np.ndarray, first: np.ndarray, end: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    totals = np.append(0, np.cumsum(weights))
    places = totals[first] + rng.random(len(first)) * (totals[end] - totals[first])
    return (np.searchsorted(totals, places, "right") - 1).clip(first, end - 1)
