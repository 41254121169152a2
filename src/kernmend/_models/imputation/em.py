"""The conditional mean under a Gaussian, with its ridge chosen on held-out cells."""

from dataclasses import dataclass

import numpy as np

from kernmend._gaussian.model import RIDGE, Gaussian, fit_gaussian
from kernmend._models.imputation.holdout import Fold, descend, make_folds
from kernmend._models.imputation.problem import ImputeProblem
from kernmend._tables.holdout import at_most_rows

RIDGE_FACTOR = 4.0
RIDGE_STEPS = range(-6, 5)
_TOL = 2e-3


@dataclass(frozen=True)
class TunedRidge:
    """The best ridge, and the model that it gives on each fold."""

    ridge: float
    models: list[Gaussian]

    def refit(self, problem: ImputeProblem) -> Gaussian:
        start = self.models[0] if self.models else None
        return _fit(problem, self.ridge, start)


def _fit(problem: ImputeProblem, ridge: float, start: Gaussian | None) -> Gaussian:
    # A small ridge is for nearly exact relations, which EM has to resolve as finely.
    tol = _TOL * min(1, ridge / RIDGE) ** 0.5
    return fit_gaussian(problem.data, problem.n_threads, ridge=ridge, start=start, tol=tol)


def tune_ridge(folds: list[Fold]) -> TunedRidge:
    tried = {0: [fold.problem.gaussian for fold in folds]}

    def loss(point: tuple[int, ...]) -> float:
        (step,) = point
        if step == 0:
            return sum(fold.loss(fold.problem.gaussian_fill) for fold in folds)
        ridge, starts = RIDGE * RIDGE_FACTOR**step, tried[step - np.sign(step)]
        tried[step] = [_fit(f.problem, ridge, s) for f, s in zip(folds, starts, strict=True)]
        return sum(
            fold.loss(model.fill(fold.problem.data, fold.problem.n_threads))
            for fold, model in zip(folds, tried[step], strict=True)
        )

    (best,) = descend(loss, [RIDGE_STEPS])
    return TunedRidge(RIDGE * RIDGE_FACTOR**best, tried[best])


def tuned_gaussian(problem: ImputeProblem) -> Gaussian:
    sample = problem.with_data(at_most_rows(problem.data))
    return tune_ridge(make_folds(sample)).refit(problem)


def impute_em(problem: ImputeProblem) -> np.ndarray:
    return tuned_gaussian(problem).fill(problem.data, problem.n_threads)
