"""Near-duplicates: pairs of rows that agree on their shared cells far better than a model could.

A model of all rows cannot know what only two of them have in common. Such rows predict each
other's holes, and where neither has a cell, their errors are alike.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from kernmend._core.linalg import team_matmul
from kernmend._core.memory import require_memory
from kernmend._core.progress import Progress
from kernmend._core.threads import blas_threads, outer_team
from kernmend._search.neighbours import nearest, random_trees
from kernmend._search.ranking import most_similar
from kernmend._search.squares import squared_norms
from kernmend._similarity.metrics import Metric
from kernmend._similarity.model.layout import Layout
from kernmend._similarity.model.vectors import Vectors, VectorSource, normalised
from kernmend._tables.cells import row_chunks
from kernmend._tables.table import Table

# Rows this short can agree by chance alone. They are also short enough for a k-d tree.
MOST_NARROW_COLUMNS = 12
_CANDIDATES = 3
_FEWEST_SHARED = 6
# Beyond this many multiplications, candidates are sought within the leaves of random trees.
_MOST_EXACT_WORK = 2e11
_LEAF, _TREES = 512, 4
# A pair must differ by less than this share of what is expected,
_MOST_GAP = 0.9
# and so that chance would give it to one row in this many.
_ODDS = 100
# A closer match of continuous cells is no more surprising than this one.
_LEAST_GAP = 1e-3
_MOMENT_CELLS = 2**18
_BYTES_PER_TWIN_CELL = 64
# Cells count as continuous if fewer than this share equal their neighbour in sorted order.
_MOST_TIES = 0.3
_SORTED_CELLS = 64
# Up to this many families of twins, or one for each column, their coordinates are dense.
_DENSE_FAMILIES = 64


@dataclass(frozen=True)
class Pairs:
    """`likeness` is the correlation of two rows' errors, and `gap` their mean squared difference.

    The gap is in units of the columns' variances.
    """

    left: np.ndarray
    right: np.ndarray
    likeness: np.ndarray
    gap: np.ndarray


@dataclass(frozen=True)
class TwinTest:
    """The columns' second and fourth moments, as vectors hold them, in units of `unit`."""

    unit: float
    variances: np.ndarray
    fourth: np.ndarray
    is_continuous: bool

    @classmethod
    def of(cls, dense: np.ndarray, holes: np.ndarray, is_continuous: bool) -> "TwinTest":
        step = max(1, min(holes.size // _MOMENT_CELLS, len(holes) // _LEAF))
        seen, cells = ~holes[::step], dense[::step].astype(float)
        counts = np.maximum(seen.sum(axis=0), 1)
        cells = (cells - np.sum(cells * seen, axis=0) / counts) * seen
        unit = float(np.abs(cells).max()) or 1.0
        squares = (cells / unit) ** 2
        return cls(
            unit, squares.sum(axis=0) / counts, (squares**2).sum(axis=0) / counts, is_continuous
        )

    def confirmed(
        self, vectors: Vectors, holes: np.ndarray, left: np.ndarray, right: np.ndarray
    ) -> Pairs:
        """Keep the pairs whose agreement is beyond chance."""
        (n, p), variances = holes.shape, self.variances
        terms = np.column_stack([np.ones(p), variances, variances**2, self.fourth])
        sums, open_variance = np.empty((5, len(left))), np.empty(len(left))
        for part in row_chunks(len(left), p):
            i, j = left[part], right[part]
            shared = ~(holes[i] | holes[j])
            differences = (vectors.dense[i, :p] - vectors.dense[j, :p]) * shared / self.unit
            sums[:4, part] = (shared @ terms).T
            sums[4, part] = squared_norms(differences)
            open_variance[part] = holes[i] @ variances + holes[j] @ variances
        count, variance, squared, fourth, scatter = sums
        with np.errstate(all="ignore"):
            private = (vectors.own[left] + vectors.own[right]) / self.unit**2
            unexplained = np.minimum(private / open_variance, 1)
            ratio = scatter / (2 * unexplained * variance)
            # Chernoff's bounds: for a count of mismatches, and for a sum of squares.
            mismatches = unexplained * 2 * variance**2 / (fourth + 3 * squared)
            evidence = mismatches * (1 - ratio + special.xlogy(ratio, ratio))
            if self.is_continuous:
                floored = np.maximum(ratio, _LEAST_GAP)
                evidence = 2 * variance**2 / (fourth + squared) * (floored - 1 - np.log(floored))
            kept = (ratio < _MOST_GAP) & (evidence > np.log(_ODDS * n)) & (count >= _FEWEST_SHARED)
        shrunk = (evidence[kept] * ratio[kept] + 1) / (evidence[kept] + 1)
        return Pairs(left[kept], right[kept], 1 - shrunk, 2 * unexplained[kept] * shrunk)

    def squared_distances(self, pairs: Pairs) -> np.ndarray:
        return pairs.gap * self.variances.sum() * self.unit**2


@dataclass(frozen=True)
class Twins:
    """The `pairs` of twins among the fitted rows, whose `holes` are packed as bits."""

    test: TwinTest
    layout: Layout
    holes: np.ndarray
    pairs: np.ndarray

    @classmethod
    def find(
        cls,
        vectors: Vectors,
        table: Table,
        layout: Layout,
        metric: Metric,
        n_threads: int,
        progress: Progress,
    ) -> tuple["Twins | None", Vectors]:
        """Also return the vectors, in which twins now inform each other."""
        if len(layout.block) <= MOST_NARROW_COLUMNS:
            return None, vectors
        holes, n = _holes(table, layout), table.shape[0]
        is_continuous = _is_continuous(layout.split(table, slice(_SORTED_CELLS))[0])
        test, found = TwinTest.of(vectors.dense, holes, is_continuous), np.empty((0, 2), np.intp)
        if n > 1:
            near = candidates(vectors, n, n_threads, progress.part(0.85))
            pairs = test.confirmed(vectors, holes, *near)
            found = np.column_stack([pairs.left, pairs.right])
        if len(found):
            vectors = merged(vectors, holes, pairs, test.variances, metric.is_scale_free)
        return cls(test, layout, np.packbits(holes, axis=1), found), vectors

    def joined(
        self, source: VectorSource, added: Vectors, table: Table, n_threads: int
    ) -> VectorSource:
        """Append the vectors of new rows. They belong to no family, so have zero there."""
        (n, width), fitted = added.dense.shape, source.vectors
        added = replace(
            added, dense=np.pad(added.dense, ((0, 0), (0, fitted.dense.shape[1] - width)))
        )
        if fitted.stored is not None:
            added = replace(added, stored=sparse.csr_array((n, fitted.stored.shape[1])))
        vectors, metric = Vectors.stack([fitted, added]), source.record
        holes = np.unpackbits(self.holes, axis=1, count=len(self.layout.block)).view(bool)
        holes = np.vstack([holes, _holes(table, self.layout)])
        pairs = self.test.confirmed(
            vectors, holes, *candidates(vectors, source.n, n_threads, Progress())
        )
        # The fitted rows stay as they are, so only the pair's own entry can show it.
        squares = vectors.squares[pairs.left], vectors.squares[pairs.right]
        products = (sum(squares) - self.test.squared_distances(pairs)) / 2
        entries = metric.finish(metric.formula(products, *squares)).clip(*metric.range)
        raised = sparse.csr_array((entries, (pairs.right, pairs.left)), (len(holes),) * 2)
        return replace(source, vectors=vectors, raised=raised if len(entries) else None)


def _holes(table: Table, layout: Layout) -> np.ndarray:
    parts = row_chunks(table.shape[0], len(layout.block))
    return np.vstack([np.isnan(layout.split(table, rows)[0]) for rows in parts])


def _is_continuous(rows: np.ndarray) -> bool:
    """Look along both axes, as a scaling of the rows or of the columns hides the other's ties."""
    for cells in (rows[:, :_SORTED_CELLS], rows[:, :_SORTED_CELLS].T):
        steps = np.diff(np.sort(cells), axis=1)
        if np.count_nonzero(steps == 0) > _MOST_TIES * np.count_nonzero(steps >= 0):
            return False
    return True


class _Closeness:
    """A `TileSource` of minus half the expected squared distances."""

    def __init__(self, points: np.ndarray, halves: np.ndarray) -> None:
        self._points, self._halves = points, halves
        self.n, self.dtype, self.nbytes = len(points), points.dtype, points.nbytes

    def fill(self, rows: slice, columns: slice, out: np.ndarray, n_threads: int) -> None:
        np.add(self._halves[rows, None], self._halves[columns], out=out)
        team_matmul(self._points[rows], self._points[columns].T, n_threads, out, beta=-1.0)


def candidates(
    vectors: Vectors, n_fitted: int, n_threads: int, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """Pair rows with their few nearest: the rows after the fitted ones, or if none, those."""
    (n, p), points = vectors.dense.shape, vectors.dense
    halves = (squared_norms(points) + vectors.own) / 2
    has_new = n > n_fitted
    queries = range(n_fitted if has_new else 0, n)
    k = min(_CANDIDATES, n_fitted if has_new else n - 1)
    if has_new or n * n * (p + 64) <= _MOST_EXACT_WORK:
        closeness, shape = _Closeness(points, halves.astype(points.dtype)), (_LEAF, _LEAF)
        with outer_team(n_threads):
            others = most_similar(closeness, queries, n_fitted, k, shape, n_threads, progress)[0]
    else:
        others = _nearest_in_leaves(points, halves, k, n_threads, progress)
    rows, others = np.repeat(queries, k), others.ravel()
    pairs = np.sort(np.minimum(rows, others) * n + np.maximum(rows, others))
    return np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], n)


def _nearest_in_leaves(
    points: np.ndarray, halves: np.ndarray, k: int, n_threads: int, progress: Progress
) -> np.ndarray:
    """Twins nearly always share a leaf of some random tree, so they need no index."""

    def distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        progress.advance(len(rows) / len(points) / _TREES)
        tile = (points[rows] @ points[others].T).astype(float, copy=False)
        return np.subtract(halves[others], tile, out=tile)

    with blas_threads(1):
        trees = random_trees(points, _TREES, _LEAF, n_threads)
        return nearest(distances, len(points), k, trees, n_threads)


def merged(
    vectors: Vectors, holes: np.ndarray, pairs: Pairs, variances: np.ndarray, to_unit_length: bool
) -> Vectors:
    """Let twins fill each other's holes, and give each family a coordinate of its own."""
    members, ends = np.unique([pairs.left, pairs.right], return_inverse=True)
    needed = _BYTES_PER_TWIN_CELL * len(members) * holes.shape[1] + 2 * vectors.dense.nbytes
    require_memory(needed, None, f"Merging {len(members):,} near-duplicates", "pass fewer rows")
    (left, right), shape = ends.reshape(2, -1), (len(members), len(members))
    odds = sparse.csr_array((pairs.likeness / (1 - pairs.likeness), (left, right)), shape)
    odds = odds + odds.T
    own, open_cells = vectors.dense[members].astype(float), holes[members]
    told, total = odds @ ~open_cells, odds.sum(axis=1)[:, None]
    likeness, unseen = total / (1 + total), open_cells & (told == 0)
    filled = (own + odds @ (own * ~open_cells)) / (1 + told)
    filled[unseen] = ((own + odds @ own / (1 + total)) / (1 + likeness))[unseen]
    per_variance = vectors.own[members] / np.maximum(open_cells @ variances, np.finfo(float).tiny)
    shared = per_variance * likeness[:, 0] * (unseen @ variances)
    private = per_variance * ((open_cells * (1 - (told / (1 + told)) ** 2)) @ variances) - shared
    rows = np.where(open_cells, filled, own)
    n_families, families = connected_components(odds, directed=False)
    squares = squared_norms(rows) + private + shared
    changed = Vectors(np.column_stack([rows, np.sqrt(shared)]), private, squares, None, rows[:, :0])
    if to_unit_length:
        changed = normalised(changed, squares > 0)
    result = replace(vectors, own=vectors.own.copy(), squares=vectors.squares.copy())
    result.dense[members] = changed.dense[:, :-1]
    result.own[members], result.squares[members] = changed.own, changed.squares
    extra = sparse.csr_array((changed.dense[:, -1], (members, families)), (len(holes), n_families))
    extra = extra.astype(result.dense.dtype)
    if n_families <= max(holes.shape[1], _DENSE_FAMILIES):
        return replace(result, dense=np.hstack([result.dense, extra.toarray()]))
    return replace(result, stored=extra)
