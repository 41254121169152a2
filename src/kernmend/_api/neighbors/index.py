"""A table whose rows can be searched: for each other, or for new rows."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from kernmend._api.affinity import ESTIMATORS
from kernmend._api.affinity.modelled import MODEL_ESTIMATORS
from kernmend._api.neighbors.calibrated import CalibratedRows
from kernmend._api.neighbors.search import Search
from kernmend._core.errors import DataWarning, warn
from kernmend._core.memory import claim_memory
from kernmend._core.options import check_choice
from kernmend._models.table import FittedTable
from kernmend._similarity import pairwise_estimate
from kernmend._similarity.metrics import CLOSENESS, METRICS, Metric, check_values, get_metric
from kernmend._similarity.model.caveats import warn_of_assumptions
from kernmend._similarity.model.choice import Choice
from kernmend._similarity.model.estimate import ModelEstimate
from kernmend._similarity.preparation import Features
from kernmend._tables import cells
from kernmend._tables.coverage import Coverage, warn_of_empty_rows
from kernmend._tables.kinds import TypedTable
from kernmend._tables.overlap import isolated_rows
from kernmend._tables.table import Table

DistanceName = Literal["euclidean", "cosine", "pearson", "spearman", "jaccard", "gower"]
EUCLIDEAN = "euclidean"
# The others are 1 less any affinity with a diagonal of 1 and no width to set.
DISTANCES = EUCLIDEAN, *(name for name, m in METRICS.items() if m.diagonal == 1 and not m.has_gamma)

# Values beyond this power of two, either way, are rescaled so that their squares keep their digits.
_SAFE_EXPONENT = 24


def affinity_behind(metric: str) -> tuple[str, Metric]:
    """Return the name and record of the affinity that falls as this distance grows."""
    if isinstance(metric, str) and metric == "correlation":
        raise ValueError("SciPy's metric 'correlation' is called 'pearson' here")
    name = CLOSENESS if check_choice("metric", metric, DISTANCES) == EUCLIDEAN else metric
    return name, get_metric(name)


class Index:
    """The estimate between the rows of a table, made when it is first searched."""

    def __init__(
        self, fitted: FittedTable, features: Features, distance: str, estimator: str
    ) -> None:
        self.fitted, self.features, self.resources = fitted, features, fitted.resources
        self.distance, self.metric = distance, affinity_behind(distance)[0]
        self.estimator = check_choice("estimator", estimator, ESTIMATORS)
        self.choice: Choice | None = None
        self.n = fitted.typed.table.shape[0]
        self._table = features(fitted.typed)
        check_values(self._table, self.metric)
        self.unit = _unit_of(self._table) if self._record.has_gamma else None
        if self.unit not in (None, 1):
            scaling = features.scaling.times(self.unit, self._table)
            self.features = replace(features, scaling=scaling)
            self._table = self.features(fitted.typed)

    @cached_property
    def estimate(self) -> Any:
        """It has a `source`, or is one, and can be `joined` with new rows."""
        table, gamma = self._table, 1.0 if self._record.has_gamma else None
        coverage = Coverage.of(table)
        self._empty, self._isolated = coverage.empty_rows, isolated_rows(table)
        # Without holes all estimators agree, and a tree can search the model's form.
        is_plain = coverage.is_complete and gamma and not table.is_sparse
        if self.estimator in MODEL_ESTIMATORS or is_plain:
            estimate = ModelEstimate(self.fitted, self.features, self.metric, gamma)
            warn_of_assumptions(estimate)
            self._empty = np.union1d(self._empty, estimate.source.undefined_rows)
            self.choice = estimate.choice
            self.estimator = str(self.choice or self.estimator)
            return estimate
        if self.estimator == "calibrated":
            rows = CalibratedRows(table, self.metric, self.resources)
            self._isolated = np.union1d(self._isolated, rows.result.no_evidence)
            return rows
        claim_memory(4 * cells.table_bytes(table), "The pairwise estimate", "pass fewer rows")
        if sentence := coverage.describe(table):
            warn(sentence, DataWarning)
        return pairwise_estimate(
            table, self.metric, gamma=gamma, n_threads=self.resources.n_threads
        )

    def among_themselves(self) -> Search:
        source, last = self._source, np.union1d(self._empty, self._isolated)
        return self._search(source, range(self.n), self.n, last)

    def last_against_first(self, n_first: int) -> Search:
        source, last = self._source, self._empty[self._empty < n_first]
        return self._search(source, range(n_first, self.n), n_first, last)

    def for_new(self, new: TypedTable) -> Search:
        """Prepare to search for new rows, each of which is estimated on its own."""
        new, beyond = self._within_range(new) if self._record.is_mixed else (new, None)
        check_values(table := self.features(new), self.metric)
        warn_of_empty_rows(table)
        joint = self.estimate.joined(new if isinstance(self.estimate, ModelEstimate) else table)
        search = self._search(joint, range(self.n, joint.n), self.n, self._empty)
        return replace(search, beyond=beyond)

    def _search(self, source: Any, queries: range, n: int, last: np.ndarray) -> Search:
        is_sparse = self._table.is_sparse
        return Search(source, queries, n, last, self.unit, self.resources, is_sparse=is_sparse)

    @property
    def _record(self) -> Metric:
        return get_metric(self.metric)

    @property
    def _source(self) -> Any:
        return self.estimate.source if isinstance(self.estimate, ModelEstimate) else self.estimate

    def _within_range(self, new: TypedTable) -> tuple[TypedTable, np.ndarray | None]:
        """Move numbers into their fitted range, and return the mean length of each row's moves.

        That is as far from every fitted row, so no cap on a gap can tie them.
        """
        own = self.fitted.typed
        if own.table.is_sparse or new.table.is_sparse:
            return new, None
        values = new.table.values
        low, high = np.fmin.reduce(own.table.values), np.fmax.reduce(own.table.values)
        moved = np.where(own.are("category") | ~(low < high), values, values.clip(low, high))
        inside = replace(new, table=replace(new.table, values=moved.astype(values.dtype)))
        moves = np.abs(self.features(new).values - self.features(inside).values)
        return inside, np.nansum(moves, axis=1, keepdims=True) / moves.shape[1]


def _unit_of(table: Table) -> float:
    exponent = int(np.frexp(cells.row_peaks(table).max())[1])
    return 1.0 if abs(exponent) <= _SAFE_EXPONENT else float(np.ldexp(0.5, exponent))
