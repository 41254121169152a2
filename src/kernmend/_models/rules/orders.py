"""Pairs of columns of which one never exceeds the other."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from kernmend._models.rules.evidence import is_beyond_chance

# An order can only be broken where two ranges overlap, so each column meets its nearest in size.
_COMPARED = 12
_FEWEST_STRICT = 12
_FIRST_LOOK, _CELLS_PER_LOOK = 8, 2**20


@dataclass(frozen=True)
class Order:
    """Column `upper` is at least `margin` above column `lower`."""

    lower: int
    upper: int
    margin: float


def find_orders(
    values: np.ndarray,
    columns: np.ndarray,
    means: np.ndarray,
    steps: np.ndarray,
    is_hinted: np.ndarray,
) -> list[Order]:
    """Return the orders among `columns`, lowest first. `is_hinted` marks the ends of spans."""
    columns = columns[np.argsort(means[columns], kind="stable")]
    first, second = np.divmod(np.arange(len(columns) * _COMPARED), _COMPARED)
    second += first + 1
    pairs = columns[np.array([first, second])[:, second < len(columns)]]
    # Means of different rows can be in the wrong order.
    pairs, start, size = np.hstack([pairs, pairs[::-1]]), 0, _FIRST_LOOK
    n_tried, strict = pairs.shape[1], np.zeros(pairs.shape[1], int)
    while start < len(values) and pairs.size:
        rows = values[start : start + size]
        low, high = rows[:, pairs[0]], rows[:, pairs[1]]
        holds = ~(low > high).any(axis=0)
        pairs, strict = pairs[:, holds], (strict + np.count_nonzero(low < high, axis=0))[holds]
        start, size = start + size, min(4 * size, _CELLS_PER_LOOK // (pairs.size + 1) + 1)
    pairs = pairs[:, strict >= np.where(is_hinted[pairs].all(axis=0), 1, _FEWEST_STRICT)]
    if not pairs.size:
        return []
    overlap = np.fmax.reduce(values)[pairs[0]] > np.fmin.reduce(values)[pairs[1]]
    found = []
    for lower, upper in pairs[:, overlap].T.tolist():
        both = values[:, [lower, upper]]
        low, high = both[~np.isnan(both).any(axis=1)].T.astype(float)
        if _is_shown(low, high, n_tried, bool(is_hinted[lower] and is_hinted[upper])):
            margin = min((high - low).min(), max(steps[lower], steps[upper]))
            found.append(Order(lower, upper, float(margin)))
    return found


def _is_shown(low: np.ndarray, high: np.ndarray, n_tried: int, is_hinted: bool) -> bool:
    """Rows paired at random must break the order often.

    So must differences without a floor: related columns often lie well apart by chance.
    """
    n, ranked = len(low), np.sort(np.append(low, high))
    broken = np.searchsorted(np.sort(high), low).mean() / n
    if is_hinted:
        return bool(is_beyond_chance(-n * np.log1p(-broken), 0.02))
    # Ranks, so that a long tail does not pass for a wide spread.
    gaps = np.searchsorted(ranked, high) - np.searchsorted(ranked, low)
    unbounded = ndtr(-gaps.mean() / (gaps.std() + 1e-300))
    return bool(is_beyond_chance(-n * np.log1p(-broken), n_tried) and n * unbounded >= 3)
