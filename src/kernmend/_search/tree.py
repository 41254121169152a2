"""Exact neighbours in a narrow table, through a k-d tree.

A squared distance is that between two points plus both their variances. A candidate holds its
variance in one more coordinate, where a query is zero.
"""

import numpy as np
from scipy.spatial import KDTree

from kernmend._core.matrices.base import bands
from kernmend._core.tasks import check_cancelled, map_tasks
from kernmend._core.threads import blas_threads
from kernmend._search.ranking import Ranking, nearest_others

_LEAF = 32
# Ctrl-C is heard between calls of the tree.
_QUERIES_PER_CALL = 4096
# The tree prunes too little once this share of the rows lies within twice the neighbours' radius.
_CROWDED_SHARE, _PROBES = 0.015, 64
# It then only bounds each radius, with this slack, and a scan in tiles of this shape does the rest.
# BLAS has a quick path for products this small, and a stack of them stays in the cache.
_SLACK, _TILE, _STACK = 8.0, (128, 512), 3
_MOST_HITS_PER_NEIGHBOUR = 100
# Covers the rounding of a product in single precision, relative to the squared lengths.
_ROUNDING = 1e-5
_FARTHEST = 1e12


class Tree:
    """Finds the k nearest other candidates of some queries. There are more than k."""

    def __init__(
        self,
        points: np.ndarray,
        variances: np.ndarray,
        queries: range,
        candidates: np.ndarray,
        k: int,
    ) -> None:
        self._points, self._variances, self._queries = points, variances, queries
        self._candidates, self._k, self._order = candidates, k, np.array(queries)
        lifted = np.column_stack([points[candidates], np.sqrt(variances[candidates])])
        self._tree = tree = KDTree(lifted, _LEAF)
        if queries.start == 0:  # Neighbouring queries find their part of the tree in the cache.
            self._order = np.append(candidates[tree.indices], np.setdiff1d(self._order, candidates))
        probes = _lifted(points[self._order[:: -(-len(queries) // _PROBES)]])
        radii = tree.query(probes, k + 1)[0][:, -1]
        crowd = tree.query_ball_point(probes, 2 * radii, return_length=True).mean()
        self.is_crowded = bool(crowd > _CROWDED_SHARE * tree.n)

    def nearest(self, n_threads: int) -> Ranking:
        """Return the neighbours, and their squared distances."""
        tree, order, k, first = self._tree, self._order, self._k, self._queries.start
        scan = _Scan(tree) if self.is_crowded else None
        indices, squares = np.empty((len(order), k), np.intp), np.empty((len(order), k))

        def search(rows: np.ndarray) -> None:
            check_cancelled()
            lifted = _lifted(self._points[rows])
            gaps, found = (scan and scan.query(lifted, k + 1)) or tree.query(lifted, k + 1)
            found, gaps = self._candidates[found], gaps**2 + self._variances[rows, None]
            indices[rows - first], squares[rows - first] = nearest_others(rows, found, gaps, k)

        parts = bands(len(order), _TILE[0] if scan else _QUERIES_PER_CALL // n_threads + 1)
        with blas_threads(1):
            map_tasks(search, [order[part] for part in parts], n_threads)
        return indices, squares


def _lifted(points: np.ndarray) -> np.ndarray:
    return np.pad(points.astype(np.float64), ((0, 0), (0, 1)))


class _Scan:
    """Finds the points within a radius by the sign of one product, and then measures only those."""

    def __init__(self, tree: KDTree) -> None:
        self._tree, self._unit = tree, np.abs(tree.data).max() or 1.0
        points = tree.data / self._unit
        lengths = (1 - _ROUNDING) * np.sum(points**2, axis=1)
        terms = np.vstack([points.T, -lengths, np.ones(tree.n)]).astype(np.float32)
        padded = np.pad(terms, ((0, 0), (0, -tree.n % (_STACK * _TILE[1]))))
        padded[-2, tree.n :] = -(_FARTHEST**2)  # too long to be anyone's neighbour
        stacks = padded.reshape(len(terms), -1, _STACK, _TILE[1])
        self._stacks = np.ascontiguousarray(stacks.transpose(1, 2, 0, 3))

    def query(self, queries: np.ndarray, k: int) -> Ranking | None:
        """Like the tree's own. None if too many points are about as near as the k-th."""
        radii = self._tree.query(queries, k, eps=_SLACK)[0][:, -1] / self._unit
        points = queries / self._unit
        room = (1 + _ROUNDING) * radii**2 - (1 - _ROUNDING) * np.sum(points**2, axis=1)
        if not np.abs(room).max() < _FARTHEST:
            return None
        terms = np.column_stack([2 * points, np.ones(len(points)), room]).astype(np.float32)
        found, spare = [], _MOST_HITS_PER_NEIGHBOUR * k * len(points)
        products = np.empty((_STACK, len(points), _TILE[1]), np.float32)
        for number, stack in enumerate(self._stacks):
            hits = np.flatnonzero(np.matmul(terms, stack, out=products) >= 0)
            if (spare := spare - len(hits)) < 0:
                return None
            found.append(hits + number * products.size)
        panels, places = np.divmod(np.concatenate(found), products[0].size)
        i, j = places // _TILE[1], panels * _TILE[1] + places % _TILE[1]
        counts = np.bincount(i, minlength=len(points))
        if counts.min() < k:  # by underflow
            return None
        gaps = np.linalg.norm(queries[i] - self._tree.data[j], axis=1)
        chosen = np.lexsort((gaps, i))[(counts.cumsum() - counts)[:, None] + np.arange(k)]
        return gaps[chosen], j[chosen]
