"""Rows of ratings as vectors: a few coordinates, and the sparse residuals of the observed cells.

Well known rows are expected to be near every row, merely because the others are uncertain. Where
that would put one into very many lists of neighbours, the best known rows are given more variance.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from kernmend._core.resources import Resources
from kernmend._core.threads import blas_threads
from kernmend._models.ratings.model import Ratings, fit_ratings
from kernmend._search.squares import squared_norms
from kernmend._similarity.metrics import get_metric
from kernmend._similarity.model.vectors import Vectors, normalised, similarities
from kernmend._tables.cells import row_chunks

# No row should be among the ten nearest of more rows than this, as a sample of them tells.
_LIST_LENGTH, _MOST_LISTS = 10, 400
_MOST_ROWS_TRIED, _ROWS_PER_QUERY, _FEWEST_QUERIES = 16_384, 12, 400
_SHARES_TO_LEVEL = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)


@dataclass(frozen=True)
class RatingsGeometry:
    """`floor` is the least private part of a row's squared length: relative, unless for rbf."""

    model: Ratings
    metric: str
    gamma: float | None
    floor: float = 0.0

    @classmethod
    def fit(
        cls, cells: sparse.csr_array, metric: str, gamma: float | None, resources: Resources
    ) -> tuple["RatingsGeometry", Vectors]:
        geometry = cls(fit_ratings(cells, resources).model, metric, gamma)
        vectors = geometry.vectors(cells, resources.n_threads)
        if get_metric(metric).diagonal is not None and cells.shape[0] > _MOST_LISTS:
            with blas_threads(1):
                geometry = geometry._without_hubs(vectors, resources)
        return geometry, geometry._levelled(vectors)

    def vectors(self, cells: sparse.csr_array, n_threads: int) -> Vectors:
        model, record, d = self.model, get_metric(self.metric), cells.shape[1]
        unit = np.abs(model.extremes).max() or 1.0
        unit = unit if record.is_scale_free else (self.gamma or 1) ** -0.5
        with blas_threads(1):
            rows, basis = model.scores(cells, n_threads), model.basis
            stored = model.residuals(cells, rows) / unit
            left, right = model.variance_factors(rows)
            if self.gamma:  # from a point amid the rows, their distances lose few digits
                basis[:, -1] -= model.centre
            axes, weights = np.linalg.qr(np.column_stack([np.ones(d), basis / unit]))
            twice = stored @ axes
            dense = rows.means @ weights[:, 1:].T + twice
            right *= (model.scale[:, None] / unit) ** 2
            seen = sparse.csr_array((np.ones(cells.nnz), cells.indices, cells.indptr), cells.shape)
            own = np.einsum("ik,ik->i", left, np.maximum(right.sum(axis=0) - seen @ right, 0))
        own[np.diff(cells.indptr) == d] = 0
        if record.is_centred:
            dense[:, 0] = 0
        squares = own + np.sum(dense**2 - twice**2, axis=1) + stored.power(2).sum(axis=1)
        return self._levelled(Vectors(dense, own, squares, stored, twice))

    def _private(self, vectors: Vectors) -> tuple[np.ndarray, np.ndarray | float]:
        """Return the part of each squared length that factors do not carry, and its yardstick."""
        shared = squared_norms(vectors.dense)
        unit = 1.0 if self.gamma else np.maximum(shared, 1e-12 * vectors.squares + 1e-300)
        return vectors.squares - shared, unit

    def _levelled(self, vectors: Vectors) -> Vectors:
        private, unit = self._private(vectors)
        extra = np.maximum(self.floor * unit - private, 0) * (vectors.own > 0)
        vectors = replace(vectors, own=vectors.own + extra, squares=vectors.squares + extra)
        is_scale_free = get_metric(self.metric).is_scale_free
        return normalised(vectors, vectors.squares > 0) if is_scale_free else vectors

    def _without_hubs(self, vectors: Vectors, resources: Resources) -> "RatingsGeometry":
        """Return the geometry with the lowest floor that leaves no hub."""
        sample = vectors[resources.rng("hubs").permutation(len(vectors.own))[:_MOST_ROWS_TRIED]]
        n, (private, unit) = len(sample.own), self._private(sample)
        n_queries = max(n // _ROWS_PER_QUERY, _FEWEST_QUERIES)
        for share in _SHARES_TO_LEVEL:
            geometry = replace(self, floor=float(np.quantile(private / unit, share)) * (share > 0))
            rows, lists = geometry._levelled(sample), np.zeros(n)
            for part in row_chunks(n_queries, n, budget=2**21):
                tile = similarities(get_metric(self.metric), rows[part], rows, resources.n_threads)
                np.fill_diagonal(tile[:, part], -np.inf)
                nearest = np.argpartition(tile, -_LIST_LENGTH, axis=1)[:, -_LIST_LENGTH:]
                lists += np.bincount(nearest.ravel(), minlength=n)
            if lists.max() * n / n_queries <= _MOST_LISTS:
                break
        return geometry
