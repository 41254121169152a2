"""A calibrated affinity, and new rows placed against it, as whole rows of closeness."""

from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from kernmend._api.affinity.pairwise import calibrated_affinity
from kernmend._api.repair import solver_settings
from kernmend._core.matrices.base import SMALL_TILE, SMALLEST_TILE, bands
from kernmend._core.memory import claim_memory
from kernmend._core.resources import Resources
from kernmend._core.threads import blas_threads
from kernmend._repair.new_rows import RowSpace
from kernmend._similarity import pairwise_estimate
from kernmend._similarity.metrics import CLOSENESS, get_metric
from kernmend._similarity.preparation import Scaling
from kernmend._tables.scaling import observed_means
from kernmend._tables.table import Table


class CalibratedRows:
    """Euclidean distances come from the calibrated inner products of the centred columns."""

    def __init__(self, table: Table, metric: str, resources: Resources) -> None:
        self.n, self.dtype = table.shape[0], table.values.dtype
        self._is_distance, self._centring = metric == CLOSENESS, Scaling()
        if self._is_distance and not table.is_sparse:
            self._centring = Scaling(observed_means(table.values), np.ones(table.shape[1]))
        table, self._metric = self._centring(table), "inner" if self._is_distance else metric
        settings = solver_settings(
            random_state=resources.seed,
            n_threads=resources.n_threads,
            memory_limit=resources.memory_limit,
            progress=resources.progress,
        )
        self.result = calibrated_affinity(table, self._metric, settings)
        band_bytes = min(SMALL_TILE, self.n) * self.n * self.dtype.itemsize
        claim_memory(band_bytes, "A band of calibrated rows", "use estimator='model'")
        self._pairs = pairwise_estimate(table, self._metric, n_threads=settings.threads)
        self._n_fitted, self._diagonal = self.n, np.empty(0)
        parts = bands(self.n, SMALLEST_TILE)
        if self._is_distance:
            self._diagonal = np.concatenate([self._band(b).diagonal(b.start).copy() for b in parts])
        self._mean = float(self._band(parts[0]).mean())
        self._n_threads = resources.n_threads

    @cached_property
    def _space(self) -> RowSpace:
        factor = self.result.factor
        # With a factor, only the matrix's type is read.
        matrix = self.result.matrix if factor is None else np.empty(0, self.dtype)
        with blas_threads(self._n_threads):
            return RowSpace.of(matrix, factor)

    def joined(self, new: Table) -> Self:
        joint = copy(self)
        joint._space = self._space  # found once, for all batches of new rows
        joint._pairs = self._pairs.joined(self._centring(new))
        joint.n = joint._pairs.n
        return joint

    def fill(self, rows: slice, columns: slice, out: np.ndarray, n_threads: int) -> None:
        """Write a tile of fitted rows, or of new ones, against fitted ones."""
        if rows.start < self._n_fitted:
            band, own = self._band(rows), self._diagonal[rows]
        else:
            band, own = self._placed(rows, n_threads)
        out[...] = band[:, columns]
        if self._is_distance:
            np.minimum(2 * out - np.add.outer(own, self._diagonal[columns]), 0, out=out)

    def _band(self, rows: slice) -> np.ndarray:
        return self.result.rows(rows.start, rows.stop)

    def _placed(self, rows: slice, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        band = np.empty((rows.stop - rows.start, self._n_fitted), self.dtype)
        self._pairs.fill(rows, slice(self._n_fitted), band, n_threads)
        np.nan_to_num(band, copy=False, nan=self._mean)
        own = self._pairs.diagonal[rows].astype(float)
        own = np.where(own > 0, own, np.where(own == 0, 0, self._diagonal.sum() / self._n_fitted))
        # Each row may be as long as its own cells say: place it at length 1, and scale it back.
        lengths = np.sqrt(own)[:, None]
        with blas_threads(n_threads):
            band = self._space.place(band / np.where(lengths > 0, lengths, 1), 1.0) * lengths
        return band.clip(*get_metric(self._metric).range), own
