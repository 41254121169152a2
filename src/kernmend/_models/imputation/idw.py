"""Inverse distance weighting: a mean of the observed cells, weighted along both axes."""

import numpy as np

from kernmend._core.tasks import check_cancelled
from kernmend._ext.tiles import product
from kernmend._models.imputation.holdout import Fold, make_folds
from kernmend._models.imputation.problem import ImputeProblem
from kernmend._tables.holdout import descend

# Weights stay above exp(-this), so that a product of two never underflows.
_FARTHEST = 300.0
_SHARPNESS = 16.0


def decay(exponents: np.ndarray) -> np.ndarray:
    """Return exp(-exponents), in place."""
    np.minimum(exponents, _FARTHEST, out=exponents)
    return np.exp(np.negative(exponents, out=exponents), out=exponents)


class Smoother:
    """Weighted means over the observed cells, for one kernel between the rows."""

    def __init__(self, problem: ImputeProblem, cells: np.ndarray, row_kernel: np.ndarray) -> None:
        check_cancelled()
        both = np.hstack([cells * problem.observed, problem.observed])
        self._sums, self._weights = np.hsplit(product(row_kernel, both, problem.n_threads), 2)

    def __call__(self, column_kernel: np.ndarray) -> np.ndarray:
        weights = self._weights @ column_kernel
        return np.divide(self._sums @ column_kernel, weights, out=weights, where=weights > 0)


class _Weighting:
    """The estimates of one problem on a grid of bandwidths."""

    def __init__(self, problem: ImputeProblem) -> None:
        self._problem, self._distances = problem, (problem.distances(0), problem.distances(1))
        self._smoothers: dict[int, Smoother] = {}

    def estimate(self, point: tuple[int, ...]) -> np.ndarray:
        rows, columns = _SHARPNESS * 2 ** (point[0] / 2), _SHARPNESS * 2 ** (point[1] / 2)
        if point[0] not in self._smoothers:
            kernel = decay(rows * self._distances[0])
            self._smoothers[point[0]] = Smoother(self._problem, self._problem.known, kernel)
        return self._smoothers[point[0]](decay(columns * self._distances[1]))


def _tuned_bandwidths(folds: list[Fold]) -> tuple[int, ...]:
    grids = [(fold, _Weighting(fold.problem)) for fold in folds]
    return descend(
        lambda point: sum(fold.loss(grid.estimate(point)) for fold, grid in grids),
        [range(-10, 9)] * 2,
    )


def impute_idw(problem: ImputeProblem) -> np.ndarray:
    point = _tuned_bandwidths(make_folds(problem))
    return _Weighting(problem).estimate(point)
