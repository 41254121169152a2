"""The nearest rows, or all distances, of an estimate: by a tree, an index or tile by tile."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernmend._api.neighbors.calibrated import CalibratedRows
from kernmend._core.matrices.base import SMALL_TILE, bands, mirror_upper
from kernmend._core.matrices.computed import compute_tile
from kernmend._core.memory import room_under
from kernmend._core.progress import Progress
from kernmend._core.resources import Resources
from kernmend._search import ranking
from kernmend._search.approximate import approximate_nearest
from kernmend._search.tree import Tree
from kernmend._similarity.model.twins import MOST_NARROW_COLUMNS
from kernmend._similarity.model.vectors import VectorSource

_FEWEST_POINTS = 1000
# A tile and the temporaries of its formula, in bytes for each entry.
_TILE_BYTES = 40
# No power of two, as a tile is also read down its columns.
_SMALLEST_TILE, _LARGEST_TILE = 120, 1008
_ENTRIES_PER_BAND = 2**22


@dataclass(frozen=True)
class Search:
    """Some `queries` among the rows of `source`, to be compared with its first `n` rows.

    `last` are those among the first that show nothing to compare.
    """

    source: Any
    queries: range
    n: int
    last: np.ndarray
    unit: float | None  # of Euclidean distances
    resources: Resources
    beyond: np.ndarray | None = None  # added to all distances of each query
    is_sparse: bool = False

    def nearest(
        self, k: int, progress: Progress, exact: bool
    ) -> tuple[np.ndarray, np.ndarray, bool]:
        """Return each query's k nearest rows, their distances, and whether the search was exact."""
        threads, source = self.resources.n_threads, self.source
        tree, found = self._tree(k), None
        if self._has_points and not exact and (tree is None or tree.is_crowded):
            found = self._approximate(k, progress)
        if found is not None:
            indices, closeness = found
        elif tree is not None:
            indices, squares = tree.nearest(threads)
            closeness = self._as_closeness(squares)
        else:
            indices, closeness = ranking.most_similar(
                source, self.queries, self.n, k, self._shape, threads, progress, self.last
            )
        # A row with no evidence comes last, so it is no nearer than those before it.
        gaps = self._as_distances(closeness)
        if self.beyond is not None:
            gaps += self.beyond
        gaps = np.where(np.isnan(gaps), gaps, np.fmax.accumulate(gaps, axis=1))
        return indices, gaps, found is None

    def distances(self, progress: Progress) -> np.ndarray:
        """Return all distances from the queries (down) to the first rows (across)."""
        result = np.empty((len(self.queries), self.n), self.source.dtype)
        first, threads, (height, width) = self.queries.start, self.resources.n_threads, self._shape
        places = [
            (rows, columns)
            for rows in bands(len(result), height)
            for columns in bands(self.n, width)
            if first or columns.stop > rows.start
        ]
        for rows, columns in places:
            queries = slice(first + rows.start, first + rows.stop)
            closeness = compute_tile(self.source, queries, columns, threads)
            result[rows, columns] = self._as_distances(closeness)
            progress.advance(1 / len(places))
        if not first:
            mirror_upper(result, threads)
            np.fill_diagonal(result, 0)
        if self.beyond is not None:
            result += self.beyond
        return result

    @property
    def _shape(self) -> tuple[int, int]:
        room = room_under(self.resources.memory_limit) // 8
        entries = min(_ENTRIES_PER_BAND, room // _TILE_BYTES)
        if isinstance(self.source, CalibratedRows):
            return min(SMALL_TILE, max(1, entries // self.n)), self.n
        return (min(_LARGEST_TILE, max(_SMALLEST_TILE, int(entries**0.5))),) * 2

    @property
    def _has_points(self) -> bool:
        """Whether the distance grows with that of dense points, families of twins aside."""
        source = self.source
        return (
            isinstance(source, VectorSource)
            and (self.unit is not None or source.record.is_scale_free)
            and (source.vectors.stored is None or not self.is_sparse)
            and self.n - len(self.last) > _FEWEST_POINTS
        )

    @property
    def _candidates(self) -> np.ndarray:
        return np.delete(np.arange(self.n), self.last)

    def _tree(self, k: int) -> Tree | None:
        if not self._has_points or self.n - len(self.last) <= 4 * k:
            return None
        vectors = self.source.vectors
        if vectors.stored is not None or vectors.dense.shape[1] > MOST_NARROW_COLUMNS:
            return None
        return Tree(vectors.dense, vectors.own, self.queries, self._candidates, k)

    def _approximate(self, k: int, progress: Progress) -> ranking.Ranking | None:
        """Twins are nearer than their points, so more candidates are ranked where there are any."""
        vectors, raised = self.source.vectors, self.source.raised
        families, wanted = vectors.stored, k if vectors.stored is None and raised is None else 2 * k
        variances = vectors.own + (0 if families is None else families.power(2).sum(axis=1))
        problem = vectors.dense, variances, self.queries, self._candidates, wanted
        if (found := approximate_nearest(*problem, self.resources, progress)) is None:
            return None
        (indices, squares), rows = found, np.array(self.queries)
        for place in range(0 if families is None else wanted):
            squares[:, place] -= 2 * (families[rows] * families[indices[:, place]]).sum(axis=1)
        closeness = self._as_closeness(squares.clip(0))
        if raised is not None:
            entries = raised.tocoo()
            own = entries.row - self.queries.start
            pairs, places = np.nonzero(indices[own] == entries.col[:, None])
            np.maximum.at(closeness, (own[pairs], places), entries.data[pairs])
        return ranking.best_first(indices, closeness, k)

    def _as_closeness(self, squares: np.ndarray) -> np.ndarray:
        return (1 - squares / 2 if self.unit is None else -squares).astype(self.source.dtype)

    def _as_distances(self, closeness: np.ndarray) -> np.ndarray:
        if self.unit is None:
            return (1 - closeness).clip(0, 2)
        return np.sqrt(0 - closeness) * closeness.dtype.type(self.unit)
