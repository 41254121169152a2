"""A table whose rows can be searched: for each other, or for new rows."""

from typing import Any, Literal

import numpy as np

from kernmend._api.affinity import ESTIMATORS
from kernmend._api.neighbors.calibrated import CalibratedRows
from kernmend._api.neighbors.search import Search
from kernmend._core.errors import DataWarning, warn
from kernmend._core.memory import claim_memory
from kernmend._core.options import check_choice
from kernmend._repair.solving.settings import SolverSettings
from kernmend._similarity import pairwise_estimate
from kernmend._similarity.auto import Choice
from kernmend._similarity.metrics import CLOSENESS, METRICS, Metric, check_values, get_metric
from kernmend._similarity.model import warn_of_assumptions
from kernmend._similarity.preparation import Scaling
from kernmend._tables import cells
from kernmend._tables.coverage import Coverage, warn_of_gaps
from kernmend._tables.overlap import isolated_rows
from kernmend._tables.table import Table

DistanceName = Literal["euclidean", "cosine", "pearson", "spearman", "jaccard", "gower"]
EUCLIDEAN = "euclidean"

# Values beyond this power of two, either way, are rescaled so that their squares keep their digits.
_SAFE_EXPONENT = 24


class DistanceNames:
    """The choices of `metric`: 1 less any affinity with a diagonal of 1 and no width to set."""

    def __iter__(self) -> Any:
        affinities = (name for name, m in METRICS.items() if m.diagonal == 1 and not m.has_gamma)
        return iter([EUCLIDEAN, *affinities])

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __contains__(self, name: object) -> bool:
        return name in list(iter(self))


DISTANCES = DistanceNames()


def affinity_behind(metric: str) -> tuple[str, Metric]:
    """Return the name and record of the affinity that falls as this distance grows."""
    if isinstance(metric, str) and metric == "correlation":
        raise ValueError("SciPy's metric 'correlation' is called 'pearson' here")
    name = CLOSENESS if check_choice("metric", metric, DISTANCES) == EUCLIDEAN else metric
    return name, get_metric(name)


class Index:
    """The estimate between the rows of a prepared table. It can be pickled."""

    def __init__(self, table: Table, metric: str, estimator: str, settings: SolverSettings) -> None:
        self.metric, record = affinity_behind(metric)
        chosen = ESTIMATORS[check_choice("estimator", estimator, ESTIMATORS)]
        self.n, self.estimator = table.shape[0], estimator
        self.unit: float | None = None
        self.choice: Choice | None = None
        self._rescaling, gamma, coverage = Scaling(), None, Coverage.of(table)
        if record.has_gamma:
            self.unit, gamma = _unit_of(table), 1.0
        if self.unit not in (None, 1):
            self._rescaling = Scaling(*np.full((table.shape[1], 2), (0, self.unit)).T)
        table, self.empty = self._rescaling(table), coverage.empty_rows
        self.isolated = isolated_rows(table)
        # Without holes all estimators agree, and a tree can search the model's form.
        is_plain = coverage.is_complete and record.has_gamma and not table.is_sparse
        if fit := ESTIMATORS["model"].fit if is_plain and not chosen.fit else chosen.fit:
            options = {"random_state": settings.seed, "memory_limit": settings.limit}
            source = fit(table, self.metric, gamma=gamma, n_threads=settings.threads, **options)
            warn_of_assumptions(table, source)
            self.source: Any = source
            self.empty = np.union1d(self.empty, source.undefined_rows)
            if chosen.choice_of is not None:
                self.choice = chosen.choice_of(source, coverage)
                self.estimator = str(self.choice)
        elif chosen.calibrates:
            self.source = CalibratedRows(table, self.metric, settings)
            self.isolated = np.union1d(self.isolated, self.source.result.no_evidence)
        else:
            needed = 4 * cells.table_bytes(table)
            claim_memory(needed, "The pairwise estimate", "pass fewer rows")
            self.source = pairwise_estimate(
                table, self.metric, gamma=gamma, n_threads=settings.threads
            )
            if sentence := coverage.describe(table):
                warn(sentence, DataWarning)

    def among_themselves(self, settings: SolverSettings) -> Search:
        last = np.union1d(self.empty, self.isolated)
        return Search(self.source, range(self.n), self.n, last, self.unit, settings)

    def last_against_first(self, n_first: int, settings: SolverSettings) -> Search:
        last = self.empty[self.empty < n_first]
        return Search(self.source, range(n_first, self.n), n_first, last, self.unit, settings)

    def for_new(self, table: Table, settings: SolverSettings) -> Search:
        """Prepare to search for new rows, each of which is estimated on its own."""
        check_values(table, self.metric)
        warn_of_gaps(table, Coverage(False, Coverage.of(table).empty_rows))
        joint = self.source.joined(self._rescaling(table), settings.threads)
        return Search(joint, range(self.n, joint.n), self.n, self.empty, self.unit, settings)


def _unit_of(table: Table) -> float:
    exponent = int(np.frexp(cells.row_peaks(table).max())[1])
    return 1.0 if abs(exponent) <= _SAFE_EXPONENT else float(np.ldexp(0.5, exponent))
