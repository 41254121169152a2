"""k-means from good starts."""

import numpy as np
from scipy.cluster import hierarchy
from scipy.cluster.vq import vq
from scipy.spatial.distance import pdist

from kernmend._core.tasks import check_cancelled
from kernmend._search.kmeans import k_means, spread_centres
from kernmend._tables.holdout import at_most_rows

MOST_IN_TREE = 1000
# Few points have many local optima, and starts cost little there.
_FEWEST_STARTS, _MOST_STARTS, _POINTS_IN_STARTS = 10, 40, 5000
_FIRST_STEPS, _MOST_STEPS = 10, 100


def labels_of(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return vq(points, centres, check_finite=False)[0].astype(np.intp)


class WardTree:
    """Ward's merges of a sample. Unlike random starts, its cuts rarely miss a small cluster."""

    def __init__(self, points: np.ndarray) -> None:
        self._points = at_most_rows(points, MOST_IN_TREE)
        self._merges = hierarchy.linkage(pdist(self._points), "ward")

    def centres(self, most: int) -> np.ndarray:
        labels = hierarchy.fcluster(self._merges, most, "maxclust")
        return np.array([self._points[labels == k].mean(axis=0) for k in np.unique(labels)])


def best_centres(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Take a few steps from each start, and finish the best."""
    if count == 1:
        return points.mean(axis=0, keepdims=True)

    def misfit(centres: np.ndarray) -> float:
        check_cancelled()
        return float(np.sum(vq(points, centres, check_finite=False)[1] ** 2))

    n_starts = np.clip(_POINTS_IN_STARTS // len(points), _FEWEST_STARTS, _MOST_STARTS)
    starts = [spread_centres(points, count, rng) for _ in range(n_starts)]
    runs = (k_means(points, s, _FIRST_STEPS) for s in [WardTree(points).centres(count), *starts])
    return k_means(points, min(runs, key=misfit), _MOST_STEPS)
