"""Columns that a few others predict far better than a model of the whole row does.

One ridge or rank serves all columns, so among many unrelated ones it blurs a close relation, such
as that of a discharge to its admission. Forward selection finds those; held-out cells test them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernmend._core.memory import require_memory
from kernmend._tables.cells import row_chunks
from kernmend._tables.holdout import at_most_rows
from kernmend._tables.scaling import observed_means

# Fewer columns blur nothing, and more take too long to search.
FEWEST_COLUMNS, MOST_COLUMNS = 7, 2000
_MOST_PREDICTORS, _SEARCHED_ROWS, _ROWS_PER_PREDICTOR = 4, 2000, 5
# Of the squared error: the share that a regression may leave, and a further predictor.
_MOST_ERROR, _MOST_ERROR_OF_MORE = 0.7, 0.8
# The logarithm of the ratio of two errors must exceed so many of its standard errors.
_PLAIN, _SPREAD_OF_LOG_RATIO = 3.0, np.pi / 2
_PAIRS_AT_ONCE = 2**16
_FARTHEST = 8  # in standard deviations of the predictors


@dataclass(frozen=True)
class Regression:
    """Of one standardised column on a few `predictors` and a constant.

    `precision` is the inverse of their mean products.
    """

    target: int
    predictors: np.ndarray
    coefficients: np.ndarray
    precision: np.ndarray
    std: float

    def predict(self, data: np.ndarray) -> np.ndarray:
        """Return NaN where a predictor is missing, or far from those that were fitted."""
        design = np.column_stack([data[:, self.predictors], np.ones(len(data))])
        is_near = np.einsum("ij,ij->i", design @ self.precision, design) < _FARTHEST**2
        return np.where(is_near, design @ self.coefficients, np.nan)


def fit_regressions(
    data: np.ndarray, is_target: np.ndarray, cells: tuple[np.ndarray, ...], errors: np.ndarray
) -> tuple[Regression, ...]:
    """Return those that beat the `errors` at the held-out `cells`, a target's best one last."""
    (rows, columns), p = cells, data.shape[1]
    counts = np.bincount(columns, minlength=p)
    to_beat = _MOST_ERROR * np.bincount(columns, errors**2, p) / np.maximum(counts, 1)
    related = _correlations(sample := at_most_rows(data, _SEARCHED_ROWS))
    parts = [_forward_selection(related, part) for part in row_chunks(p, p, budget=_PAIRS_AT_ONCE)]
    chosen, unexplained = map(np.concatenate, zip(*parts, strict=True))
    unexplained *= observed_means(np.square(sample))
    found = []
    for j in np.flatnonzero(is_target & (unexplained < to_beat)).tolist():
        tested, rival = rows[columns == j], np.abs(errors[columns == j])
        for regression, left_out in _nested_fits(data, j, chosen[j]):
            if _beats(np.abs(left_out[tested]), rival):
                found.append(regression)
    return tuple(found)


def _correlations(data: np.ndarray) -> np.ndarray:
    """Taken on the shared rows, they stay near 1 for a close pair, whatever the holes."""
    p = data.shape[1]
    require_memory(4 * p * p + 16 * data.size, None, "Comparing the columns", "pass fewer")
    seen, cells = (data == data).astype(np.float32), np.nan_to_num(data).astype(np.float32)
    squares, related = np.square(cells), cells.T @ cells
    for part in row_chunks(p, p, budget=_PAIRS_AT_ONCE):
        related[part] /= np.sqrt((squares[:, part].T @ seen) * (seen[:, part].T @ squares)) + 1e-6
        related[part] *= seen[:, part].T @ seen >= 2 * _ROWS_PER_PREDICTOR
    return related


def _forward_selection(related: np.ndarray, targets: slice) -> tuple[np.ndarray, np.ndarray]:
    """Return the targets' predictors in order, and roughly the share of variance that is left."""
    left, chosen = related[targets].copy(), []
    factors: list[np.ndarray] = []  # the rows of each target's Cholesky factor
    own, unexplained = np.arange(len(left)), np.ones(len(left))
    variances = 1 - np.eye(len(left), len(related), targets.start, "f")  # of each candidate
    for _ in range(_MOST_PREDICTORS):
        gains = np.square(left) / np.maximum(variances, 1e-2) * (variances > 1e-2)
        best = gains.argmax(axis=1)
        size = np.sqrt(np.maximum(variances[own, best], 1e-2))[:, None]
        factor = (related[best] - sum(f[own, best][:, None] * f for f in factors)) / size
        unexplained -= gains[own, best]
        left -= left[own, best][:, None] / size * factor
        variances -= np.square(factor)
        factors.append(factor)
        chosen.append(best)
    return np.transpose(chosen), unexplained


def _nested_fits(
    data: np.ndarray, target: int, predictors: np.ndarray
) -> Iterator[tuple[Regression, np.ndarray]]:
    """Yield ever better regressions, and each row's error when it is left out, or NaN."""
    best, rows = np.inf, np.flatnonzero(~np.isnan(data[:, target]))
    for count in range(1, len(predictors) + 1):
        rows = rows[~np.isnan(data[rows, predictors[count - 1]])]
        if predictors[count - 1] == target or len(rows) < _ROWS_PER_PREDICTOR * (count + 1):
            return
        design = np.column_stack([data[rows[:, None], predictors[:count]], np.ones(len(rows))])
        observed = data[rows, target].astype(float)
        precision = np.linalg.inv(design.T @ design / len(rows) + 1e-10 * np.eye(count + 1))
        weights = design @ precision / len(rows)
        coefficients, left_out = observed @ weights, np.full(len(data), np.nan)
        slack = np.maximum(1 - np.einsum("ij,ij->i", weights, design), 1e-6)
        left_out[rows] = (design @ coefficients - observed) / slack
        if (square := np.mean(left_out[rows] ** 2)) < _MOST_ERROR_OF_MORE * best:
            best, std = square, float(square**0.5)
            yield Regression(target, predictors[:count], coefficients, precision, std), left_out


def _beats(errors: np.ndarray, rival: np.ndarray) -> bool:
    """In most cells, so that one large error decides nothing, and in their sum."""
    errors, rival = errors[errors == errors] + 1e-6, rival[errors == errors] + 1e-6
    is_plain = np.log(rival / errors).sum() > _PLAIN * _SPREAD_OF_LOG_RATIO * len(errors) ** 0.5
    return bool(is_plain and errors @ errors < _MOST_ERROR * rival @ rival)
