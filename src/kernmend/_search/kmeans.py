"""Group complete rows around centres."""

import numpy as np
from scipy import sparse


def nearest_centres(points: np.ndarray, centres: np.ndarray, count: int = 1) -> np.ndarray:
    """Return each point's `count` nearest centres."""
    distances = points @ (-2 * centres.T)
    distances += np.sum(centres**2, axis=1)
    found = [distances.argmin(axis=1)]
    for _ in range(1, min(count, len(centres))):  # for a few, quicker than a partition
        distances[np.arange(len(points)), found[-1]] = np.inf
        found.append(distances.argmin(axis=1))
    return np.column_stack(found)


def spread_centres(points: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Return a k-means++ start."""
    centres, squares = points[rng.integers(len(points), size=k)], np.full(len(points), np.inf)
    for c in range(1, k):
        squares = np.minimum(squares, np.sum((points - centres[c - 1]) ** 2, axis=1))
        if squares.any():
            centres[c] = points[rng.choice(len(points), p=squares / squares.sum())]
    return centres


def k_means(
    points: np.ndarray, centres: np.ndarray, most_steps: int, *, drop_empty: bool = False
) -> np.ndarray:
    """Return the centres after Lloyd's iteration. One without points stays, or is dropped."""
    n, labels = len(points), np.full(len(points), -1)
    for _ in range(most_steps):
        previous, labels = labels, nearest_centres(points, centres)[:, 0]
        if np.array_equal(labels, previous):
            break
        members = np.ones(n, points.dtype), labels, np.arange(n + 1)
        sums = sparse.csc_array(members, (len(centres), n)) @ points
        sizes = np.bincount(labels, minlength=len(centres))[:, None]
        centres = np.divide(sums, sizes, out=centres.copy(), where=sizes > 0)
        centres = centres[sizes[:, 0] > 0] if drop_empty else centres
    return centres
