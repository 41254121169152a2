"""The model estimate, as a matrix whose tiles are computed on demand."""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from kernmend._core.memory import hold_memory, require_memory
from kernmend._core.options import RandomState, as_seed
from kernmend._core.threads import outer_team
from kernmend._models.latent.predictor import (
    FIT_BYTES_PER_CELL,
    MOST_FITTED_ROWS,
    CellModel,
    FitCells,
    Predictor,
    fit_predictor,
    sample_rows,
)
from kernmend._models.latent.sizes import SizedPredictor, fit_directions, fit_positions
from kernmend._similarity.metrics import Metric, check_values, get_metric
from kernmend._similarity.model.gower import GowerEstimate
from kernmend._similarity.model.layout import plan_layout
from kernmend._similarity.model.quantiles import among_all_cells, row_quantiles
from kernmend._similarity.model.vectors import Geometry, Vectors, rbf_spread, similarities
from kernmend._similarity.pairwise import checked_gamma
from kernmend._tables.cells import first_non_binary, row_chunks
from kernmend._tables.table import Table

_CELLS_PER_BATCH, _BATCH_BYTES_PER_CELL = 2**22, 44
# The part of the fit's memory that is still in use while another model is fitted.
_KEPT_BYTES_PER_CELL = 24


class ModelEstimate:
    """A `TileSource` that is positive semi-definite and within the metric's range.

    For cosine, Pearson and inner products of a dense table the matrix is
    `factor @ factor.T + diag(extra_diagonal)`; otherwise both are None.
    """

    _fit_cells: FitCells = staticmethod(fit_predictor)

    def __init__(
        self,
        table: Table,
        metric: str,
        gamma: float | None,
        seed: int,
        n_threads: int,
        memory_limit: int | None,
        fit_cells: FitCells = fit_predictor,
    ) -> None:
        self.metric, self.gamma = metric, gamma
        self.n, self.dtype = table.shape[0], table.values.dtype
        table, self._fit_cells = self._modelled(table), fit_cells
        self._binary, self._seed = first_non_binary(table) is None, seed
        self.layout = plan_layout(table, self._binary)
        if self.layout.n_features == 0:
            raise ValueError("X has no observed cell, so there is nothing to fit a model to")
        width, itemsize = len(self.layout.block), 8 if gamma else self.dtype.itemsize
        needed = width * (
            2 * self.n * itemsize + FIT_BYTES_PER_CELL * min(self.n, MOST_FITTED_ROWS)
        )
        needed += _BATCH_BYTES_PER_CELL * min(self.n * width, _CELLS_PER_BATCH)
        require_memory(needed, memory_limit, "The model estimate", "pass fewer rows or columns")
        hold_memory(
            width * (2 * self.n * itemsize + _KEPT_BYTES_PER_CELL * min(self.n, MOST_FITTED_ROWS))
        )
        # The fit waits for the first missing cell, which complete data may never bring.
        sample = sample_rows(self.layout.split(table, slice(None))[0], seed)
        self._model: CellModel | np.ndarray = sample
        self._geometry = Geometry(metric, self.dtype, self.layout.n_features, self.layout.rest)
        if gamma:
            self._geometry = replace(self._geometry, gamma=gamma, origin=_middle(sample))
        del sample
        self._vectors = Vectors.stack(
            [self._vectors_of(table, rows, n_threads) for rows in self._batches(self.n)]
        )

    @property
    def record(self) -> Metric:
        return get_metric(self.metric)

    @property
    def model(self) -> CellModel | None:
        """The model of the cells, if a hole has called for one."""
        return None if isinstance(self._model, np.ndarray) else self._model

    @property
    def vectors(self) -> Vectors:
        return self._vectors

    @property
    def nbytes(self) -> int:
        return self._vectors.nbytes + self._model.nbytes

    @property
    def factor(self) -> np.ndarray | None:
        is_product = (
            self.record.is_product and self.layout.implicit is None and self._vectors.stored is None
        )
        return self._vectors.dense if is_product else None

    @property
    def extra_diagonal(self) -> np.ndarray | None:
        return None if self.factor is None else self._vectors.own.astype(self.dtype)

    @property
    def undefined_rows(self) -> np.ndarray:
        """The rows that are certainly zero (constant, for Pearson); they get similarity 0."""
        is_ratio = self.record.is_scale_free or self.record.is_binary
        return np.flatnonzero((self._vectors.squares == 0) & is_ratio)

    @property
    def n_undefined(self) -> int:
        """The number of pairs with such a row; for Jaccard, with two of them."""
        count = len(self.undefined_rows)
        return count * (count - 1) // 2 + self.record.is_scale_free * count * (self.n - count)

    def fill(self, rows: slice, columns: slice, out: np.ndarray, n_threads: int) -> None:
        """Write a tile into `out`, which has unit column stride and any row stride."""
        down, across = range(self.n)[rows], range(self.n)[columns]
        if down.step != 1 or across.step != 1 or out.shape != (len(down), len(across)):
            raise ValueError("A tile's rows and columns must be consecutive, and match out")
        self._compare(self._vectors[rows], self._vectors[columns], out, n_threads)
        own = np.arange(max(down.start, across.start), min(down.stop, across.stop))
        diagonal = (
            self._vectors.squares[own] if self.record.diagonal is None else self.record.diagonal
        )
        out[own - down.start, own - across.start] = diagonal

    def joined(self, new_table: Table, n_threads: int) -> Self:
        """Return the estimate with new rows after the fitted ones, without a refit."""
        table = self._modelled(new_table)
        added = [self._vectors_of(table, rows, n_threads) for rows in self._batches(table.shape[0])]
        joint = copy(self)
        joint.n, joint._vectors = self.n + table.shape[0], Vectors.stack([self._vectors, *added])
        return joint

    def cross(self, new_table: Table, n_threads: int) -> np.ndarray:
        """Return the affinities of new rows (down) with the fitted rows (across), without a refit.

        A copy of an incomplete fitted row counts as another sample, with holes of its own, so
        their affinity is below the diagonal's.
        """
        n_new, n_columns = new_table.shape
        if n_columns != self.layout.n_columns:
            raise ValueError(
                f"The new rows have {n_columns} features, the fitted rows {self.layout.n_columns}"
            )
        if new_table.is_sparse and self.layout.implicit not in (None, new_table.implicit):
            raise ValueError(
                f"The new rows must have implicit={self.layout.implicit!r}, as when fitted"
            )
        check_values(new_table, self.metric, self.dtype)
        dtype = np.result_type(self.dtype, new_table.values.dtype)
        what = f"Comparing {n_new:,} new rows with {self.n:,} fitted ones"
        require_memory(n_new * self.n * dtype.itemsize, None, what, "pass fewer rows at a time")
        result = np.empty((n_new, self.n), dtype)
        joint = self.joined(new_table, n_threads)
        joint.fill(slice(self.n, None), slice(self.n), result, n_threads)
        return result

    def _modelled(self, table: Table) -> Table:
        return row_quantiles(table) if self.record.is_ranked else table

    def _batches(self, n_rows: int) -> list[slice]:
        return row_chunks(n_rows, len(self.layout.block), budget=_CELLS_PER_BATCH)

    def _vectors_of(self, table: Table, rows: slice, n_threads: int) -> Vectors:
        block, outside = self.layout.split(table, rows)
        stored, spread = None, np.zeros(len(block))
        if (holes := np.isnan(block)).any():
            predictor = self.predictor(n_threads)
            block, spread = predictor.complete(block, n_threads)
            inner = predictor.inner if isinstance(predictor, SizedPredictor) else predictor
            if self.record.has_gamma and self.record.diagonal and isinstance(inner, Predictor):
                spread = rbf_spread(spread, self.gamma or 1, inner.columns.scale)
            if self.record.is_ranked and self.layout.rest is None:
                block = among_all_cells(block, holes, spread)
        if self.layout.rest is not None:
            stored, spread_outside = self.layout.rest.complete(outside)
            spread = np.hypot(spread, spread_outside)
        with np.errstate(over="ignore", under="ignore"):
            return self._geometry.vectors(block, stored, spread)

    def predictor(self, n_threads: int) -> CellModel:
        """Return the fitted model of the cells."""
        model = self._model
        if isinstance(model, np.ndarray):
            if self.record.is_scale_free and not self._binary:
                model = fit_directions(
                    model, self.record.is_centred, self._seed, n_threads, self._fit_cells
                )
            elif self.record.has_gamma and not self._binary:
                model = fit_positions(model, self._seed, n_threads, self._fit_cells)
            else:
                model = self._fit_cells(model, self._binary, self._seed, n_threads)
            self._model = model
        return model

    def _compare(self, down: Vectors, across: Vectors, out: np.ndarray, n_threads: int) -> None:
        # BLAS's own threads would spin while the OpenMP team scans the tile.
        with outer_team(n_threads):
            for part in row_chunks(out.shape[1], out.shape[0], budget=_CELLS_PER_BATCH):
                tile = similarities(self.record, down, across[part], n_threads)
                np.clip(tile, *self.record.range, out=out[:, part])


Fitted = ModelEstimate | GowerEstimate


def _middle(sample: np.ndarray) -> np.ndarray:
    """Return a point amid the rows, so that their distances lose few digits."""
    seen = ~np.isnan(sample)
    return np.nansum(sample / seen.sum(axis=0), axis=0)


def fit_model(
    table: Table,
    metric: str,
    *,
    gamma: float | None = None,
    random_state: RandomState = None,
    n_threads: int,
    memory_limit: int | None = None,
) -> Fitted:
    """Fit a latent model to a table's observed cells, and return the affinity that it expects.

    It keeps no reference to the values, and does not depend on the number of threads.
    """
    gamma = checked_gamma(table, metric, gamma, n_threads)
    if get_metric(metric).is_mixed:
        return GowerEstimate(table, metric, as_seed(random_state), n_threads, memory_limit)
    return ModelEstimate(table, metric, gamma, as_seed(random_state), n_threads, memory_limit)
