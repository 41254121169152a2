"""Approximate neighbours in a long table, through faiss's inverted file.

The file sorts the rows into lists around centres, and a query is compared with the lists nearest to
it. An exact search for a sample of the queries says how many lists that takes. As in the tree, a
candidate holds its variance in one more coordinate, where a query is zero.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from kernmend._core.errors import import_optional
from kernmend._core.matrices.base import bands
from kernmend._core.memory import room_under
from kernmend._core.progress import Progress
from kernmend._core.resources import Resources
from kernmend._core.tasks import check_cancelled, map_tasks
from kernmend._core.threads import blas_threads
from kernmend._search.neighbours import tiles
from kernmend._search.ranking import Ranking, largest_in_tiles, nearest_others
from kernmend._search.squares import squared_norms
from kernmend._tables.cells import row_chunks

# An exact search takes a few seconds up to this many multiplications; a pair costs 64 more.
_MOST_EXACT_WORK, _PAIR_WORK = 2e11, 64
_LISTS_PER_ROOT, _TRAINING_ROWS_PER_LIST, _TRAINING_STEPS = 2, 24, 5
# With fewer queries, building the file costs more than it saves. A batch has as many.
_QUERIES_PER_LIST = 16
_SAMPLED_QUERIES = 500
# Shares of the sample's exact neighbours: to aim at, and to reach in spite of single precision.
_AIM, _LEAST_RECALL = 0.965, 0.955
# A search that reads more of the rows than this gains too little on the exact one.
_MOST_READ = 0.3


def approximate_nearest(
    points: np.ndarray,
    variances: np.ndarray,
    queries: range,
    candidates: np.ndarray,
    k: int,
    resources: Resources,
    progress: Progress,
) -> Ranking | None:
    """Like `Tree.nearest`. None without faiss, or if the exact search is about as fast."""
    n, width = len(candidates), points.shape[1] + 1
    n_lists = int(_LISTS_PER_ROOT * n**0.5)
    batch = _QUERIES_PER_LIST * n_lists
    if len(queries) * n * (width + _PAIR_WORK) <= _MOST_EXACT_WORK or len(queries) < batch:
        return None
    # The file twice, and a batch's queries, lists and candidates.
    room = room_under(resources.memory_limit) - 8 * n * width
    at_once = min(resources.n_threads, room // (batch * (24 * width + 12 * n_lists + 64 * k)))
    if at_once < 1 or k >= _MOST_READ * n or find_spec("faiss") is None:
        return None
    rows, rng = np.array(queries), resources.rng("search")
    with blas_threads(1):
        file = _InvertedFile(points, variances, candidates, n_lists, rng, at_once)
        sample = rng.choice(rows, min(_SAMPLED_QUERIES, len(rows)), replace=False)
        if (n_probes := file.probes_needed(sample, k)) is None:
            return None

        def search(part: slice) -> Ranking:
            found = file.nearest(rows[part], k, n_probes)
            progress.advance((part.stop - part.start) / len(rows))
            return found

        # The batches do not depend on the threads, so neither does the result.
        parts = map_tasks(search, bands(len(rows), batch), at_once)
    indices, squares = (np.vstack(arrays) for arrays in zip(*parts, strict=True))
    return indices, squares


@contextmanager
def _faiss() -> Iterator[Any]:
    """Give the library, held to the calling thread."""
    faiss = import_optional("faiss", "search")
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield faiss
    finally:
        faiss.omp_set_num_threads(before)


class _List(NamedTuple):
    """Rows as `terms` of their squared distances, which from the `centre` keep their digits."""

    members: np.ndarray
    centre: np.ndarray
    terms: np.ndarray

    @classmethod
    def of(cls, stored: tuple[np.ndarray, np.ndarray], centre: np.ndarray) -> "_List":
        gaps = stored[1].view(np.float32).reshape(-1, len(centre)) - centre
        terms = np.vstack([-2 * gaps.T, np.ones(len(gaps), np.float32), squared_norms(gaps)])
        return cls(stored[0], np.pad(centre, (0, 2)), terms)

    def offer(self, queries: np.ndarray, rows: np.ndarray, heaps: Any) -> None:
        """Offer the members to the heaps of some `rows` of queries that end with two zeros."""
        check_cancelled()
        with np.errstate(over="ignore", invalid="ignore"):
            for part in tiles(rows, len(self.members)) if len(self.members) else ():
                gaps = queries.take(part, axis=0)
                gaps -= self.centre
                gaps[:, -2], gaps[:, -1] = squared_norms(gaps), 1
                heaps.add_result_subset(part, gaps @ self.terms, self.members)


class _InvertedFile:
    def __init__(
        self,
        points: np.ndarray,
        variances: np.ndarray,
        candidates: np.ndarray,
        n_lists: int,
        rng: np.random.Generator,
        n_threads: int,
    ) -> None:
        self._points, self._variances, self._candidates = points, variances, candidates
        n, width = len(candidates), points.shape[1] + 1
        training = rng.choice(candidates, min(n, _TRAINING_ROWS_PER_LIST * n_lists), replace=False)
        self._origin = np.median(points[training[:_SAMPLED_QUERIES]], axis=0)
        with _faiss() as faiss:
            from faiss.contrib.inspect_tools import get_invlist
            from faiss.contrib.ivf_tools import add_preassigned

            self._index = index = faiss.index_factory(width, f"IVF{n_lists},Flat")
            index.cp.niter, index.cp.min_points_per_centroid = _TRAINING_STEPS, 1
            index.train(self._lifted(training, True))
            self._centres = index.quantizer.reconstruct_n(0, n_lists)
            self._of_centres = _List.of((np.arange(n_lists), self._centres), np.zeros(width, "f4"))

            def assign(part: slice) -> np.ndarray:
                return self._nearest_lists(self._lifted(candidates[part], True), 1)[:, 0]

            batches = bands(n, _QUERIES_PER_LIST * n_lists)
            self._homes = np.concatenate(map_tasks(assign, batches, n_threads))
            for part in batches:
                add_preassigned(index, self._lifted(candidates[part], True), self._homes[part])
            stored = (get_invlist(index.invlists, number) for number in range(n_lists))
            self._lists = list(map(_List.of, stored, self._centres))
            index.invlists.reset()

    def probes_needed(self, sample: np.ndarray, k: int) -> int | None:
        """Return how many lists hold nearly all neighbours, or None if that is too many."""
        exact, squares = self._ranked(sample, self._scanned(sample, k + 1), k)
        lists = self._nearest_lists(self._lifted(sample), len(self._centres))
        homes = self._homes[self._candidates.searchsorted(exact)]
        places = np.take_along_axis(lists.argsort(axis=1), homes, axis=1)
        n_probes = int(np.quantile(places, _AIM)) + 1
        sizes = np.bincount(self._homes, minlength=len(self._centres))
        if sizes[lists[:, :n_probes]].sum(axis=1).mean() > _MOST_READ * len(self._homes):
            return None
        recall = np.mean(self.nearest(sample, k, n_probes)[1] <= squares[:, -1:])
        return n_probes if recall >= _LEAST_RECALL else None

    def nearest(self, rows: np.ndarray, k: int, n_probes: int) -> Ranking:
        """faiss's own search takes a pair at a time. A product for each list is far faster."""
        queries = self._lifted(rows)
        lists = self._nearest_lists(queries, n_probes).ravel()
        counts = np.bincount(lists, minlength=len(self._centres))
        order = lists.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")
        visitors = np.split(order // n_probes, counts.cumsum()[:-1])
        queries = np.pad(queries, ((0, 0), (0, 2)))
        with _faiss() as faiss:
            heaps = faiss.ResultHeap(len(rows), k + 1)
            for own, visiting in zip(self._lists, visitors, strict=True):
                own.offer(queries, visiting, heaps)
        found = self._candidates[heaps.I]
        if (is_short := (heaps.I < 0).any(axis=1)).any():
            found[is_short] = self._scanned(rows[is_short], k + 1)
        return self._ranked(rows, found, k)

    def _lifted(self, rows: np.ndarray, with_variance: bool = False) -> np.ndarray:
        last = np.sqrt(self._variances[rows]) * with_variance
        return np.column_stack([self._points[rows] - self._origin, last]).astype(np.float32)

    def _nearest_lists(self, lifted: np.ndarray, count: int) -> np.ndarray:
        with _faiss() as faiss:
            heaps, everyone = faiss.ResultHeap(len(lifted), count), np.arange(len(lifted))
            self._of_centres.offer(np.pad(lifted, ((0, 0), (0, 2))), everyone, heaps)
            heaps.finalize()
        return np.maximum(heaps.I, 0)  # A row too far out for single precision gets -1.

    def _scanned(self, rows: np.ndarray, k: int) -> np.ndarray:
        """Return the nearest of all candidates, in double precision."""
        origin, candidates = self._origin.astype(float), self._candidates
        left, n = self._points[rows] - origin, len(candidates)

        def closeness(down: slice, across: slice) -> np.ndarray:
            right = self._points[candidates[across]] - origin
            tile = left[down.start - n : down.stop - n] @ right.T
            tile -= (squared_norms(right) + self._variances[candidates[across]]) / 2
            return tile

        # Numbered after the candidates, no query is kept from finding itself.
        return candidates[largest_in_tiles(closeness, range(n, n + len(rows)), n, k, (512, 256))[0]]

    def _ranked(self, rows: np.ndarray, found: np.ndarray, k: int) -> Ranking:
        """Measure the pairs directly, and keep each row's k nearest others."""
        squares = np.add(self._variances[found], self._variances[rows, None], dtype=float)
        for part in row_chunks(len(rows), found.shape[1] * self._points.shape[1], budget=2**17):
            gaps = np.subtract(
                self._points[found[part]], self._points[rows[part], None], dtype=float
            )
            squares[part] += squared_norms(gaps)
        return nearest_others(rows, found, squares, k)
