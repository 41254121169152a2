"""Correlations between columns, for which the rows are samples: those of `covariance`."""

import numpy as np

from kernmend._core.resources import Resources
from kernmend._models.covariance.estimate import correlations
from kernmend._similarity.metrics import Metric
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


def correlation_root(table: Table, metric: Metric, resources: Resources) -> np.ndarray:
    """Return rows whose cosines are the correlations between those of `table`."""
    dense = Table(cells.dense_rows(table, slice(None)))
    values = (row_quantiles(dense) if metric.is_ranked else dense).values
    varies = np.fmin.reduce(values, axis=1) != np.fmax.reduce(values, axis=1)
    correlation = correlations(np.ascontiguousarray(values.T), resources)
    eigenvalues, vectors = np.linalg.eigh(correlation)
    root = vectors * np.sqrt(np.maximum(eigenvalues, 0)) * varies[:, None]
    return root.astype(table.values.dtype)
