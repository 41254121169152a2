"""Correlations between columns, for which the rows are samples: those of `covariance`."""

import warnings

import numpy as np

from kernmend._core.errors import DataWarning
from kernmend._models.covariance.estimate import CovarianceSettings, estimate
from kernmend._similarity.metrics import Metric, get_metric
from kernmend._similarity.model.estimate import ModelEstimate
from kernmend._similarity.model.quantiles import row_quantiles
from kernmend._tables import cells
from kernmend._tables.table import Table

# Its time grows with the cube of this, and it needs the table dense.
_MOST_COLUMNS = 1500
_MOST_DENSE_CELLS = 2**24


def suits_covariance(table: Table, metric: Metric) -> bool:
    n, p = table.shape
    if not (table.is_transposed and metric.is_centred and 1 < n <= _MOST_COLUMNS):
        return False
    counts = cells.observed_counts(table)
    is_small = not table.is_sparse or n * p <= _MOST_DENSE_CELLS
    return bool(is_small and counts.min() < p and counts.max() > 1)


class CovarianceEstimate(ModelEstimate):
    """The correlations, held as the cosines between the rows of their square root."""

    def __init__(
        self, table: Table, metric: str, seed: int, n_threads: int, memory_limit: int | None
    ) -> None:
        dense = Table(cells.dense_rows(table, slice(None)))
        values = (row_quantiles(dense) if get_metric(metric).is_ranked else dense).values
        samples = Table(np.ascontiguousarray(values.T))
        settings = CovarianceSettings(n_threads, seed, memory_limit=memory_limit)
        # The caller warns of the same things, in the words of the other estimators.
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            correlation = estimate(samples, np.ones(samples.shape[0]), settings).correlation
        eigenvalues, vectors = np.linalg.eigh(correlation)
        root = vectors * np.sqrt(np.maximum(eigenvalues, 0))
        root[np.fmin.reduce(values, axis=1) == np.fmax.reduce(values, axis=1)] = 0
        rows = Table(root.astype(table.values.dtype))
        super().__init__(rows, "cosine", None, seed, n_threads, memory_limit)
        self.metric = metric
