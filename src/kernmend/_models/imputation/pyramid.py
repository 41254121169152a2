"""A Laplacian pyramid along both axes: smooth the residual with ever narrower kernels."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from kernmend._models.imputation.holdout import make_folds
from kernmend._models.imputation.idw import Smoother, decay
from kernmend._models.imputation.problem import ImputeProblem

_DEPTH = 12


def _levels(problem: ImputeProblem) -> Iterator[np.ndarray]:
    rows, columns = problem.distances(0) ** 2, problem.distances(1) ** 2
    estimate = np.zeros(problem.data.shape)
    for level in range(_DEPTH):
        # The kernel is exp(-d^2 / width), and the width halves.
        smoother = Smoother(problem, problem.known - estimate, decay(rows * 2.0**level))
        estimate = estimate + smoother(decay(columns * 2.0**level))
        yield estimate


def impute_pyramid(problem: ImputeProblem) -> np.ndarray:
    losses = np.zeros(_DEPTH)
    for fold in make_folds(problem):
        losses += [fold.loss(estimate) for estimate in _levels(fold.problem)]
    return next(islice(_levels(problem), int(losses.argmin()), None))
