"""The affinities between the rows that a fitted table expects, and those of further rows."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from kernmend._core.memory import claim_memory, require_memory
from kernmend._core.progress import progress_bar
from kernmend._core.threads import blas_threads
from kernmend._models.expectation import expected_rows
from kernmend._models.moments import Moments
from kernmend._models.ratings.cells import MOST_OBSERVED, suits_ratings
from kernmend._models.row_sizes import RowSizes, fit_row_sizes, sized
from kernmend._models.table import FittedTable
from kernmend._similarity.metrics import Metric, get_metric
from kernmend._similarity.model.choice import Choice
from kernmend._similarity.model.columns import correlation_root, suits_covariance
from kernmend._similarity.model.gower import MixedSource, mixed_rows
from kernmend._similarity.model.layout import plan_layout
from kernmend._similarity.model.quantiles import among_all_cells, row_quantiles
from kernmend._similarity.model.ratings import RatingsGeometry
from kernmend._similarity.model.twins import Twins
from kernmend._similarity.model.vectors import Geometry, Vectors, VectorSource
from kernmend._similarity.preparation import Features
from kernmend._tables import cells
from kernmend._tables.holdout import at_most_rows
from kernmend._tables.kinds import Column, TypedTable
from kernmend._tables.scaling import observed_means
from kernmend._tables.table import Table

_CELLS_PER_BATCH, _BATCH_BYTES_PER_CELL, _DENSE_BYTES_PER_CELL = 2**21, 64, 100
# In a larger table each row is filled from itself alone, in time and memory that stay small.
_MOST_REFINED_CELLS = 2**21
# An error that few cells carry is mostly below its mean, and counts less: by the first share if
# errors are normal, by up to the second under heavy tails, and fading over this many cells.
_DISCOUNT, _MOST_DISCOUNT, _CELLS_TO_FADE = 0.35, 0.75, 32


class ModelEstimate:
    """`source` is positive semi-definite and within the metric's range.

    Most metrics read the table's own fill. One that ignores each row's size or level, or takes its
    ranks, has the same model fitted to what is left of the rows, so that it ignores them too.
    """

    def __init__(
        self, fitted: FittedTable, features: Features, metric: str, gamma: float | None = None
    ) -> None:
        self.metric, self.gamma = metric, gamma
        self._fitted, self._features, self._resources = fitted, features, fitted.resources
        self.table = table = features(fitted.typed)
        self._is_auto = not fitted.imputer.is_plain
        self._binary = cells.first_non_binary(table) is None and not self.record.is_ranked
        self.layout = plan_layout(self._ranked if table.is_sparse else table)
        if self.layout.n_features == 0:
            raise ValueError("X has no observed cell, so there is nothing to fit a model to")
        n, width = table.shape[0], len(self.layout.block)
        self._is_refined = n * max(width, len(fitted.typed.used)) <= _MOST_REFINED_CELLS
        # The fit sets those that it uses.
        self._model_used: FittedTable | None = None
        self._ratings: RatingsGeometry | None = None
        self._twins: Twins | None = None
        self._is_covariance = False
        self.source = self._fit()

    def _fit(self) -> VectorSource | MixedSource:
        table, metric, gamma, resources = self.table, self.metric, self.gamma, self._resources
        n, width, dtype = table.shape[0], len(self.layout.block), table.values.dtype
        if (observed := self._few_observed()) is not None:
            self._ratings, vectors = RatingsGeometry.fit(observed, metric, gamma, resources)
        elif self._is_auto and suits_covariance(table, self.record):
            self._is_covariance, root = True, correlation_root(table, self.record, resources)
            vectors = Geometry("cosine", dtype, n, None).vectors(root, None, np.zeros(n))
        else:
            needed = 2 * n * width * (8 if gamma else dtype.itemsize)
            needed += _BATCH_BYTES_PER_CELL * min(n * width, _CELLS_PER_BATCH)
            claim_memory(needed, "The model estimate", "pass fewer rows or columns")
            if self.record.is_mixed:
                return self._mixed(None)
            vectors = self._with_twins(self._vectors(None, self._ranked))
        return VectorSource(metric, dtype, vectors)

    def _with_twins(self, vectors: Vectors) -> Vectors:
        if self._is_auto and self._model_used and self.layout.rest is None:
            with progress_bar("near-duplicates", self._resources.progress) as progress:
                self._twins, vectors = Twins.find(
                    vectors,
                    self.table,
                    self.layout,
                    self.record,
                    self._resources.n_threads,
                    progress,
                )
        return vectors

    @cached_property
    def _geometry(self) -> Geometry:
        layout, origin = self.layout, np.zeros(())
        if self.gamma:  # From a point amid the rows, their distances lose few digits.
            origin = observed_means(at_most_rows(layout.split(self.table, slice(4096))[0]))
        dtype = self.table.values.dtype
        return Geometry(self.metric, dtype, layout.n_features, layout.rest, self.gamma, origin)

    @property
    def record(self) -> Metric:
        return get_metric(self.metric)

    @property
    def choice(self) -> Choice | None:
        if not self._is_auto:
            return None
        pairs = np.empty((0, 2), np.intp) if self._twins is None else self._twins.pairs
        if self._ratings is not None:
            return Choice({"ratings": 1.0}, pairs)
        if (model := self._model_used) is None:
            return Choice({"covariance": 1.0} if self._is_covariance else {}, pairs)
        uses_logs = model.coding.logs is not None
        return Choice(model.shares(self._is_refined), pairs, uses_logs, tuple(model.notes))

    def joined(self, new: TypedTable) -> VectorSource | MixedSource:
        """Return the source with new rows after the fitted ones, without a refit.

        A copy of an incomplete fitted row counts as another sample, with holes of its own.
        """
        table = self._features(new)
        if table.is_sparse and self.layout.implicit not in (None, table.implicit):
            raise ValueError(
                f"The new rows must have implicit={self.layout.implicit!r}, as when fitted"
            )
        if table.is_sparse and not self.table.is_sparse:
            new = replace(new, table=Table(cells.dense_rows(new.table, slice(None))))
        if isinstance(self.source, MixedSource):
            return self.source.joined(self._mixed(new))
        ranked = row_quantiles(table) if self.record.is_ranked else table
        if self._ratings is None:
            added = self._vectors(new, ranked)
        else:
            added = self._ratings.vectors(self.layout.observed(ranked), self._resources.n_threads)
        if self._twins is not None:
            return self._twins.joined(self.source, added, table, self._resources.n_threads)
        return replace(self.source, vectors=Vectors.stack([self.source.vectors, added]))

    def _few_observed(self) -> sparse.csr_array | None:
        """Return the observed cells, if they call for the ratings model."""
        table, most = self.table, MOST_OBSERVED * self.table.shape[0] * len(self.layout.block)
        if self.record.is_mixed or not self._fitted.sees_only_numbers:
            return None
        if cells.absent_is_zero(table) or cells.observed_counts(table).sum() > most:
            return None
        observed = self.layout.observed(self._ranked)
        return observed if suits_ratings(observed, table.is_sparse) else None

    @cached_property
    def _ranked(self) -> Table:
        return row_quantiles(self.table) if self.record.is_ranked else self.table

    @property
    def _models_features(self) -> bool:
        """The latent model alone weighs columns by their units, so it needs the metric's."""
        is_rescaled = not self._is_auto and self._features.scaling.scale is not None
        return self.table.is_sparse or len(self.layout.dropped) > 0 or is_rescaled

    @cached_property
    def _is_derived(self) -> bool:
        """Whether the cells that are modelled differ from the table's own."""
        if self._models_features or self.record.is_ranked:
            return True
        return self.record.is_scale_free and not self._binary and self._fitted.sees_only_numbers

    @cached_property
    def _derived(self) -> tuple[FittedTable, RowSizes | None]:
        """The model of those cells, and of the sizes that were taken out of their rows."""
        block, sizes = self.layout.split(self._ranked, slice(None))[0], None
        claim_memory(2 * block.nbytes, "The model estimate", "pass fewer rows or columns")
        if self.record.is_scale_free and not self._binary:
            with blas_threads(1):
                sizes = fit_row_sizes(block, self.record.is_centred, self._resources)
            block = sized(block, sizes)
        return self._fitted.derived(Table(block)), sizes

    def _expected(
        self, new: TypedTable | None, block: np.ndarray, rows: slice
    ) -> tuple[Moments, np.ndarray | float]:
        """Return the moments of the block of some rows. Deviations are in units of the second."""
        if not self._is_derived:
            model = self._model_used = self._fitted
            mean, std, _ = expected_rows(model, new, rows, is_refined=self._is_refined)
            return self._features.moments(block, Moments(mean, std)), 1.0
        model, sizes = self._derived
        self._model_used = model
        levels, scales = (0.0, np.ones((1, 1))) if sizes is None else sizes.of(block)
        if new is not None:
            inner = block if sizes is None else ((block - levels) / scales).astype(np.float32)
            new, rows = replace(model.typed, table=Table(inner)), slice(None)
        mean, std, _ = expected_rows(model, new, rows, is_refined=self._is_refined)
        return Moments(np.where(np.isnan(block), mean * scales + levels, block), std), scales[:, 0]

    def _vectors(self, new: TypedTable | None, table: Table) -> Vectors:
        batches = cells.row_chunks(table.shape[0], len(self.layout.block), budget=_CELLS_PER_BATCH)
        # New rows of a group inform each other, so they stay together.
        batches = batches if new is None or self._is_derived else [slice(None)]
        parts = [self._vectors_of(new, table, batches[0])]  # this fits, with bars of its own
        with progress_bar("rows", self._resources.progress and len(batches) > 1) as progress:
            for rows in batches[1:]:
                parts.append(self._vectors_of(new, table, rows))
                progress.advance(1 / (len(batches) - 1))
        return Vectors.stack(parts)

    def _vectors_of(self, new: TypedTable | None, table: Table, rows: slice) -> Vectors:
        block, outside = self.layout.split(table, rows)
        stored, spread = None, np.zeros(len(block))
        if (holes := np.isnan(block)).any():
            (block, std), scales = self._expected(new, block, rows)
            spread = self._row_spread(block, std) * scales
            if self.record.is_ranked and self.layout.rest is None:
                block = among_all_cells(block, holes, spread)
        if self.layout.rest is not None:
            stored, spread_outside = self.layout.rest.complete(outside, block)
            spread = np.hypot(spread, spread_outside)
        with np.errstate(over="ignore", under="ignore"):
            return self._geometry.vectors(block, stored, spread)

    def _row_spread(self, filled: np.ndarray, std: np.ndarray) -> np.ndarray:
        """Return the size of each row's private coordinate."""
        unit = np.maximum(std.max(axis=1), np.finfo(std.dtype).tiny)
        variances, record = np.square(std / unit[:, None]), self.record
        model = self._derived[0] if self._is_derived else self._fitted
        if self._is_derived and (sizes := self._derived[1]) is not None and not sizes.is_binary:
            variances *= _shares_across(filled, record.is_centred)
        total, unit = variances.sum(axis=1, dtype=float), unit.astype(float)
        freedom = total**2 / np.maximum(np.einsum("ij,ij->i", variances, variances), 1e-30)
        freedom = np.maximum(freedom, 1)
        if self._is_auto and record.diagonal is not None:
            in_tails = 1 - model.core_share(self._is_refined) ** 2
            discount = min(_DISCOUNT + in_tails, _MOST_DISCOUNT)
            total *= 1 - discount * np.exp(-freedom / _CELLS_TO_FADE)
        elif self.gamma and record.diagonal:
            # exp(-gamma s^2) is then the expectation of exp(-gamma |error|^2).
            root = np.sqrt(self.gamma)
            with np.errstate(over="ignore"):
                exponent = np.log1p(2 * total * (root * unit) ** 2 / freedom) * freedom / 2
            return np.sqrt(exponent) / root
        return unit * np.sqrt(total)

    def _mixed(self, new: TypedTable | None) -> MixedSource:
        fitted, features = self._fitted, self._features
        if self._models_features:
            n_cells = (new or fitted.typed).table.shape[0] * self.table.shape[1]
            what, remedy = f"Gower's metric on {n_cells:,} cells", "choose another metric"
            require_memory(_DENSE_BYTES_PER_CELL * n_cells, None, what, remedy)
            kept = np.flatnonzero(~np.isnan(cells.dense_rows(self.table, slice(None))).all(axis=0))
            # The columns of a sparse table may come without a description.
            kinds = features.among(fitted.typed.used) or [Column()] * self.table.shape[1]

            def narrowed(typed: TypedTable) -> TypedTable:
                values = cells.dense_rows(features(typed), slice(None))[:, kept]
                return TypedTable(Table(values), tuple(kinds[j] for j in kept))

            if self._model_used is None:
                self._model_used = FittedTable(
                    narrowed(fitted.typed), fitted.options, fitted.resources
                )
            fitted, new, features = self._model_used, new and narrowed(new), Features()
        if np.isnan((new or fitted.typed).table.values).any():
            self._model_used = fitted
        return mixed_rows(fitted, new, features, self._is_refined)


def _shares_across(filled: np.ndarray, is_centred: bool) -> np.ndarray:
    """Return the share of each cell's error that lies across its row: the rest does not turn it."""
    rows = filled - filled.mean(axis=1, keepdims=True, dtype=float) * is_centred
    rows /= np.abs(rows).max(axis=1, keepdims=True) + np.finfo(float).tiny
    squares = np.square(rows, out=rows)
    return 1 - squares / np.maximum(squares.sum(axis=1, keepdims=True), 1)
