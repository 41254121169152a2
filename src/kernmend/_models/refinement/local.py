"""Means of the complete rows that best match a row's observed cells."""

import numpy as np

from kernmend._ext.edges import keep_nearest
from kernmend._search.neighbours import tiles

COUNTS = (4, 20)
# Adding this makes ties of distances that are equal but for the order of summation.
_ROUNDING_OFFSET = 2.0**23


def local_means(data: np.ndarray, reference: np.ndarray, same_rows: bool = False) -> np.ndarray:
    """Fill `data` from a few rows of `reference`, and from many.

    A row's own guesses play no part, so a wrong one cannot confirm itself, as it can in kriging.
    With `same_rows`, `reference` starts with a fill of `data`, and no row is its own neighbour.
    """
    observed, n, offset = ~np.isnan(data), len(reference), 0 if same_rows else len(data)
    left = np.hstack([np.where(observed, data, 0), observed], dtype=float)
    right = np.hstack([-2 * reference, reference**2], dtype=float)
    most, means = min(max(COUNTS), n - same_rows), np.zeros((len(COUNTS), *data.shape), np.float32)
    best, chosen = np.full((len(data), most), np.inf), np.full((len(data), most), -1, np.intp)
    for rows in tiles(np.flatnonzero(~observed.all(axis=1)), n) if most else ():
        tile = left[rows] @ right.T
        tile += _ROUNDING_OFFSET
        keep_nearest(tile, rows, offset + np.arange(n), best, chosen)
        nearest = chosen[rows].T - offset
        means[:, rows] = [sum(reference[i] for i in nearest[:k]) / min(k, most) for k in COUNTS]
    return np.where(observed, data, means)
