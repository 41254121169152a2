"""The blocks of a given number whose means fit the observed cells best."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from kernmend._clustering.centres import best_centres, labels_of
from kernmend._clustering.embedding import Axes
from kernmend._core.tasks import check_cancelled
from kernmend._tables.holdout import at_most_rows

_MOST_ROUNDS, _MOST_FOR_START = 100, 4000


@dataclass(frozen=True)
class Checkerboard:
    """`misfit` is half the sum of squares of the observed cells about their block's mean."""

    rows: np.ndarray
    columns: np.ndarray
    means: np.ndarray
    misfit: float
    converged: bool

    def smooth(self) -> np.ndarray:
        return self.means[self.rows].take(self.columns, axis=1)


def fit_checkerboard(data: np.ndarray, filled: np.ndarray, counts: tuple[int, int]) -> Checkerboard:
    """Start from the clusters of a fill on each axis, and from those of the other's means."""
    rng = np.random.default_rng(0)
    rows, columns = _clusters(filled, counts[0], rng), _clusters(filled.T, counts[1], rng)
    starts = [
        (rows, columns),
        (_clusters(_pooled(filled.T, columns).T, counts[0], rng), columns),
        (rows, _clusters(_pooled(filled, rows).T, counts[1], rng)),
    ]
    return min((_alternate(data, *start) for start in starts), key=lambda found: found.misfit)


def _clusters(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    if count == len(points):
        return np.arange(count)
    sample = at_most_rows(points, max(_MOST_FOR_START, 10 * count))
    axes = Axes.fit(sample, count, rng)
    labels = labels_of(axes(points), best_centres(axes(sample), count, rng))
    return np.unique(labels, return_inverse=True)[1]


def _summed(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels))))) @ values


def _pooled(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the clusters' mean rows, each weighing as much in a distance as its members do."""
    return _summed(values, labels) / np.sqrt(np.bincount(labels))[:, None]


def _alternate(data: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> Checkerboard:
    """Move each row to the cluster whose means fit it best, then each column, until none moves."""
    known, seen = np.nan_to_num(data), (~np.isnan(data)).astype(float)
    for _ in range(_MOST_ROUNDS):
        check_cancelled()
        before = np.r_[rows, columns]
        rows = _moved(rows, _summed(known.T, columns).T, _summed(seen.T, columns).T)
        columns = _moved(columns, _summed(known, rows).T, _summed(seen, rows).T)
        if converged := np.array_equal(before, np.r_[rows, columns]):
            break
    sums, counts = (_summed(_summed(x, rows).T, columns).T for x in (known, seen))
    means = sums / np.maximum(counts, 1)
    misfit = np.sum(seen * (known - means[rows].take(columns, axis=1)) ** 2) / 2
    return Checkerboard(rows, columns, means, float(misfit), converged)


def _moved(labels: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`sums` and `counts` are of each row's observed cells in each cluster of the other axis."""
    if labels.max() + 1 == len(labels):
        return labels
    means = _summed(sums, labels) / np.maximum(_summed(counts, labels), 1)
    errors = counts @ (means**2).T - 2 * sums @ means.T
    gains = errors[np.arange(len(labels)), labels] - errors.min(axis=1)
    # The row that fits a cluster best stays, so that none is left empty.
    order = np.lexsort((gains, labels))
    gains[order[np.unique(labels[order], return_index=True)[1]]] = 0
    return np.where(gains > 1e-9, errors.argmin(axis=1), labels)
