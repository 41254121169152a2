"""Rows as vectors, such that each metric is a positive definite kernel between them.

A row becomes its expected values, plus one coordinate of its own that holds their uncertainty.
That coordinate counts in the row's length but in no product with another row, which is what the
expected product and the expected squared length of the complete rows would be.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from kernmend._core.linalg import matmul, team_matmul
from kernmend._core.matrices.base import diagonal_cells
from kernmend._core.threads import outer_team
from kernmend._search.squares import squared_norms
from kernmend._similarity.metrics import Metric, get_metric
from kernmend._similarity.model.layout import Rest
from kernmend._tables.cells import row_chunks

_EPSILON = np.finfo(np.float64).eps
# Beyond this squared length, a distance taken from products has lost too many digits for exp().
_FAR = 1e4
# So has one that is this small a share of the squared length.
_CANCELLED = 2.0**-20
_ENTRIES_PER_PART = 2**20


@dataclass(frozen=True)
class Vectors:
    """The product of two rows is that of `dense`, plus that of `stored`, less that of `twice`.

    `twice` is the part of `stored` that `dense` holds as well. `own` is the square of the
    private coordinate, and `squares` the whole squared length, `own` included.
    """

    dense: np.ndarray
    own: np.ndarray
    squares: np.ndarray
    stored: sparse.csr_array | None
    twice: np.ndarray

    def __getitem__(self, rows: slice | np.ndarray) -> "Vectors":
        stored = None if self.stored is None else self.stored[rows]
        return Vectors(
            self.dense[rows], self.own[rows], self.squares[rows], stored, self.twice[rows]
        )

    @property
    def nbytes(self) -> int:
        held = [self.dense, self.own, self.squares, self.twice]
        if self.stored is not None:
            held += [self.stored.data, self.stored.indices, self.stored.indptr]
        return sum(array.nbytes for array in held)

    @classmethod
    def stack(cls, parts: list["Vectors"]) -> "Vectors":
        if len(parts) == 1:
            return parts[0]
        dense, own, squares, twice = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("dense", "own", "squares", "twice")
        )
        stored = (
            None if parts[0].stored is None else sparse.vstack([p.stored for p in parts], "csr")
        )
        return cls(dense, own, squares, stored, twice)


@dataclass
class VectorSource:
    """A `TileSource` of a metric between vectors.

    `raised` holds, for pairs of a new row (down) and a fitted one, what their entry is at least.
    """

    metric: str
    dtype: np.dtype
    vectors: Vectors
    raised: sparse.csr_array | None = None

    def __post_init__(self) -> None:
        self.n, self.nbytes = len(self.vectors.own), self.vectors.nbytes

    @property
    def record(self) -> Metric:
        return get_metric(self.metric)

    @property
    def factor(self) -> np.ndarray | None:
        """Where there is one, the matrix is `factor @ factor.T + diag(extra_diagonal)`."""
        is_product = self.record.is_product and self.vectors.stored is None
        return self.vectors.dense if is_product else None

    @property
    def extra_diagonal(self) -> np.ndarray | None:
        return None if self.factor is None else self.vectors.own.astype(self.dtype)

    @property
    def undefined_rows(self) -> np.ndarray:
        """The rows that are certainly zero (constant, for Pearson); they get similarity 0."""
        is_ratio = self.record.is_scale_free or self.record.is_binary
        return np.flatnonzero((self.vectors.squares == 0) & is_ratio)

    @property
    def n_undefined(self) -> int:
        """The number of pairs with such a row; for Jaccard, with two of them."""
        count = len(self.undefined_rows)
        return count * (count - 1) // 2 + self.record.is_scale_free * count * (self.n - count)

    def fill(self, rows: slice, columns: slice, out: np.ndarray, n_threads: int) -> None:
        """Write a tile into `out`, which has unit column stride and any row stride."""
        rows, columns = (slice(*span.indices(self.n)) for span in (rows, columns))
        record, down, across = self.record, self.vectors[rows], self.vectors[columns]
        # BLAS's own threads would spin while the OpenMP team scans the tile.
        with outer_team(n_threads):
            for part in row_chunks(out.shape[1], out.shape[0], budget=_ENTRIES_PER_PART):
                if self.factor is None:
                    tile = similarities(record, down, across[part], n_threads)
                else:  # in place, so that the whole team maps the new pages
                    tile = team_matmul(down.dense, across.dense[part].T, n_threads, out[:, part])
                np.clip(tile, *record.range, out=out[:, part])
        shared, cells = diagonal_cells(rows, columns)
        out[cells] = self.vectors.squares[shared] if record.diagonal is None else record.diagonal
        if self.raised is not None:
            entries = self.raised[rows, columns].tocoo()
            out[entries.row, entries.col] = np.maximum(out[entries.row, entries.col], entries.data)


@dataclass(frozen=True)
class Geometry:
    """How a metric turns expected rows into vectors. rbf has `origin` and `gamma`."""

    metric: str
    dtype: np.dtype
    n_features: int
    rest: Rest | None
    gamma: float | None = None
    origin: np.ndarray | float = 0.0

    def vectors(
        self, block: np.ndarray, stored: sparse.csr_array | None, spread: np.ndarray
    ) -> Vectors:
        """Return the vectors of rows whose expected values are `block` and `stored`."""
        scale = self._row_scales(block, stored, spread)
        dense = np.subtract(block, self.origin, dtype=np.float64) * scale[:, None]
        own, twice = (spread * scale) ** 2, np.empty((len(block), 0))
        stored = None if stored is None else _scaled(stored, scale)
        mean = np.zeros(len(block))
        if get_metric(self.metric).is_centred:
            mean = dense.sum(axis=1) + (0 if stored is None else stored.sum(axis=1))
            mean /= self.n_features
            dense -= mean[:, None]
            own *= 1 - 1 / self.n_features
        squares = own.copy()
        if stored is not None and self.rest is not None:
            if get_metric(self.metric).is_centred:
                # The row's mean would fill in the sparse columns, so it is one coordinate more.
                root = np.sqrt(self.rest.width)
                twice = stored.sum(axis=1)[:, None] / root
                dense = np.hstack([dense, twice - root * mean[:, None]])
            # Columns that no fitted row uses are private to a new row, like its uncertainty.
            own += stored[:, len(self.rest.columns) :].power(2).sum(axis=1)
            squares += stored.power(2).sum(axis=1) - squared_norms(twice)
            stored = stored[:, : len(self.rest.columns)]
        vectors = Vectors(dense, own, squares + squared_norms(dense), stored, twice)
        if get_metric(self.metric).is_scale_free:
            rounding = 16 * _EPSILON * (squared_norms(twice) + _EPSILON * self.n_features * mean**2)
            vectors = normalised(vectors, vectors.squares > rounding)
        # rbf subtracts large numbers, so it stays in double precision.
        precision = np.float64 if self.gamma or stored is not None else self.dtype
        return replace(vectors, dense=vectors.dense.astype(precision, copy=False))

    def _row_scales(
        self, block: np.ndarray, stored: sparse.csr_array | None, spread: np.ndarray
    ) -> np.ndarray:
        """Where a row's scale is free, pick a power of two that keeps its squares in range."""
        if not get_metric(self.metric).is_scale_free:
            return np.full(len(block), np.sqrt(self.gamma or 1.0))
        peaks = np.maximum(np.abs(block).max(axis=1, initial=0), spread)
        if stored is not None:
            peaks = np.maximum(peaks, abs(stored).max(axis=1).toarray().ravel())
        return np.ldexp(1.0, -np.maximum(np.frexp(peaks)[1], -1000))


def similarities(metric: Metric, down: Vectors, across: Vectors, n_threads: int) -> np.ndarray:
    """Return the metric between distinct rows, not yet clipped. Call it in `outer_team`."""
    if metric.has_gamma:
        with np.errstate(over="ignore"):
            return metric.finish(-_squared_distances(down, across, metric.range[0] < 0, n_threads))
    products = team_matmul(down.dense, across.dense.T, n_threads)
    if down.stored is not None and across.stored is not None:
        products += (down.stored @ across.stored.T).toarray() - matmul(down.twice, across.twice.T)
    if metric.is_product:
        return products
    left, right = (side.squares.astype(products.dtype) for side in (down, across))
    return metric.finish(metric.formula(products, left[:, None], right))


def _squared_distances(
    down: Vectors, across: Vectors, to_every_digit: bool, n_threads: int
) -> np.ndarray:
    """What the products give badly is redone. An exponent only needs a small absolute error."""
    lengths = squared_norms(down.dense), squared_norms(across.dense)
    with np.errstate(invalid="ignore"):
        distances = team_matmul(down.dense, across.dense.T, n_threads, alpha=-2.0)
        distances += lengths[0][:, None]
        distances += lengths[1]
    far_down, far_across = (np.flatnonzero(squares > _FAR) for squares in lengths)
    if to_every_digit:
        i, j = np.nonzero(distances < _CANCELLED * lengths[0][:, None])
        for part in row_chunks(len(i), down.dense.shape[1]):
            distances[i[part], j[part]] = squared_norms(down.dense[i[part]] - across.dense[j[part]])
    elif len(far_down) and len(far_across):
        direct = cdist(down.dense[far_down], across.dense[far_across], "sqeuclidean")
        distances[np.ix_(far_down, far_across)] = direct
    if down.stored is not None and across.stored is not None:
        distances += np.add.outer(
            down.stored.power(2).sum(axis=1) - squared_norms(down.twice),
            across.stored.power(2).sum(axis=1) - squared_norms(across.twice),
        )
        distances += 2 * matmul(down.twice, across.twice.T)
        distances -= 2 * (down.stored @ across.stored.T).toarray()
    np.maximum(distances, 0, out=distances)
    distances += down.own[:, None]
    distances += across.own
    return distances


def normalised(vectors: Vectors, defined: np.ndarray) -> Vectors:
    """Scale to unit length. A row without a direction is similar to itself alone."""
    scale = defined / np.sqrt(np.where(defined, vectors.squares, 1))
    return Vectors(
        vectors.dense * scale[:, None],
        np.where(defined, vectors.own * scale**2, 1),
        defined.astype(np.float64),
        None if vectors.stored is None else _scaled(vectors.stored, scale),
        vectors.twice * scale[:, None],
    )


def _scaled(rows: sparse.csr_array, scale: np.ndarray) -> sparse.csr_array:
    data = rows.data * np.repeat(scale, np.diff(rows.indptr))
    return sparse.csr_array((data, rows.indices, rows.indptr), rows.shape)
