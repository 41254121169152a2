"""The estimate of "auto", and the record of what it chose."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from kernmend._core.options import RandomState, as_seed
from kernmend._models.latent.sizes import SizedPredictor
from kernmend._similarity.auto import twins
from kernmend._similarity.auto.blend import Blend
from kernmend._similarity.auto.columns import CovarianceEstimate, suits_covariance
from kernmend._similarity.auto.skewed import OnLogs, fit_on_best_scale
from kernmend._similarity.metrics import get_metric
from kernmend._similarity.model.estimate import Fitted, ModelEstimate
from kernmend._similarity.model.gower import GowerEstimate
from kernmend._similarity.model.vectors import Vectors
from kernmend._similarity.pairwise import checked_gamma
from kernmend._tables.cells import row_chunks
from kernmend._tables.coverage import Coverage
from kernmend._tables.table import Table

# Cells count as continuous if fewer than this share equal their neighbour in sorted order.
_MOST_TIES = 0.3
_SORTED_CELLS = 64
# Up to this many families of twins, or one for each column, their coordinates are dense.
_DENSE_FAMILIES = 64


@dataclass(frozen=True)
class Choice:
    """What `estimator="auto"` chose for a table.

    Attributes
    ----------
    shares : dict
        The weight of each source of the fill: "model", and "imputer" or "gaussian". Or just
        "covariance". It is empty if no cell was missing.
    near_duplicates : ndarray of shape (m, 2)
        The pairs of rows that were found to be near-duplicates.
    uses_logs : bool
        Whether heavily skewed columns were modelled as logarithms.
    """

    shares: dict[str, float]
    near_duplicates: np.ndarray
    uses_logs: bool = False

    def __str__(self) -> str:
        return "+".join(self.shares) or "exact"


class AutoEstimate(ModelEstimate):
    """A model estimate in which near-duplicates inform each other."""

    near_duplicates = np.empty((0, 2), np.intp)
    # For pairs of a new row (down) and a fitted one: what replaces the model's entry.
    _overrides: sparse.csr_array | None = None

    def find_twins(self, table: Table, n_threads: int) -> None:
        self._test: twins.TwinTest | None = None
        if self.layout.rest is not None or len(self.layout.block) <= twins.MOST_NARROW_COLUMNS:
            return
        holes = self._holes_of(table)
        self._holes = np.packbits(holes, axis=1)
        is_continuous = _is_continuous(self.layout.split(table, slice(_SORTED_CELLS))[0])
        self._test = twins.TwinTest.of(self._vectors.dense, holes, is_continuous)
        pairs = self._twins(self._vectors, holes, n_threads)
        if pairs is None:
            return
        self.near_duplicates = np.column_stack([pairs.left, pairs.right])
        variances, is_scale_free = self._test.variances, self.record.is_scale_free
        vectors = twins.merged(self._vectors, holes, pairs, variances, is_scale_free)
        assert vectors.stored is not None
        if vectors.stored.shape[1] <= max(holes.shape[1], _DENSE_FAMILIES):
            dense = np.hstack([vectors.dense, vectors.stored.toarray()])
            vectors = replace(vectors, dense=dense, stored=None)
        self._vectors = vectors

    def joined(self, new_table: Table, n_threads: int) -> Self:
        joint = super().joined(new_table, n_threads)
        if self._test is None:
            return joint
        fitted = np.unpackbits(self._holes, axis=1, count=len(self.layout.block)).view(bool)
        holes, vectors = np.vstack([fitted, self._holes_of(new_table)]), joint._vectors
        if (pairs := self._twins(vectors, holes, n_threads)) is not None:
            # The fitted rows stay as they are, so only the pair's own entry can show it.
            squares = vectors.squares[pairs.left], vectors.squares[pairs.right]
            products = (sum(squares) - self._test.squared_distances(pairs)) / 2
            entries = self.record.finish(self.record.formula(products, *squares))
            places = pairs.right, pairs.left
            joint._overrides = sparse.csr_array(
                (entries.clip(*self.record.range), places), (joint.n, joint.n)
            )
        return joint

    def fill(self, rows: slice, columns: slice, out: np.ndarray, n_threads: int) -> None:
        super().fill(rows, columns, out, n_threads)
        if self._overrides is not None:
            entries = self._overrides[rows, columns].tocoo()
            out[entries.row, entries.col] = np.maximum(out[entries.row, entries.col], entries.data)

    def _twins(self, vectors: Vectors, holes: np.ndarray, n_threads: int) -> twins.Pairs | None:
        if self._test is None or len(holes) < 2 or not holes.any():
            return None
        pairs = self._test.confirmed(vectors, holes, *twins.candidates(vectors, self.n, n_threads))
        return pairs if len(pairs.left) else None

    def _holes_of(self, table: Table) -> np.ndarray:
        parts = row_chunks(table.shape[0], len(self.layout.block))
        return np.vstack([np.isnan(self.layout.split(table, rows)[0]) for rows in parts])

    def _vectors_of(self, table: Table, rows: slice, n_threads: int) -> Vectors:
        """A new row belongs to no family, so its coordinates for them are zero."""
        vectors, fitted = super()._vectors_of(table, rows, n_threads), vars(self).get("_vectors")
        if fitted is None or not len(self.near_duplicates):
            return vectors
        (n, width), families = vectors.dense.shape, fitted.stored
        return replace(
            vectors,
            dense=np.pad(vectors.dense, ((0, 0), (0, fitted.dense.shape[1] - width))),
            stored=None
            if families is None
            else sparse.csr_array((n, families.shape[1]), dtype=families.dtype),
        )


def _is_continuous(rows: np.ndarray) -> bool:
    """Look along both axes, as a scaling of the rows or of the columns hides the other's ties."""
    for cells in (rows[:, :_SORTED_CELLS], rows[:, :_SORTED_CELLS].T):
        steps = np.diff(np.sort(cells), axis=1)
        if np.count_nonzero(steps == 0) > _MOST_TIES * np.count_nonzero(steps >= 0):
            return False
    return True


def fit_auto(
    table: Table,
    metric: str,
    *,
    gamma: float | None = None,
    random_state: RandomState = None,
    n_threads: int,
    memory_limit: int | None = None,
) -> Fitted:
    """Like `fit_model`, with the best fill that held-out cells can find."""
    gamma, seed = checked_gamma(table, metric, gamma, n_threads), as_seed(random_state)
    if get_metric(metric).is_mixed:
        return GowerEstimate(table, metric, seed, n_threads, memory_limit, fit_on_best_scale)
    if suits_covariance(table, get_metric(metric)):
        return CovarianceEstimate(table, metric, seed, n_threads, memory_limit)
    estimate = AutoEstimate(table, metric, gamma, seed, n_threads, memory_limit, fit_on_best_scale)
    estimate.find_twins(table, n_threads)
    return estimate


def choice_of(estimate: Fitted, coverage: Coverage) -> Choice:
    model = estimate.model
    blend, shares = model.inner if isinstance(model, SizedPredictor) else model, {}
    if uses_logs := isinstance(blend, OnLogs):
        blend = blend.inner
    if isinstance(estimate, CovarianceEstimate):
        shares["covariance"] = 1.0
    elif isinstance(blend, Blend):
        shares["model"] = 1 - blend.share
        if blend.imputation is not None:
            shares["imputer" if blend.imputation.method == "auto" else "gaussian"] = blend.share
    elif not coverage.is_complete:
        shares["model"] = 1.0
    pairs = (
        estimate.near_duplicates
        if isinstance(estimate, AutoEstimate)
        else AutoEstimate.near_duplicates
    )
    return Choice({name: share for name, share in shares.items() if share > 0}, pairs, uses_logs)
