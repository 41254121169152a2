"""A blend of the Gaussian fill, kriging and the column means, weighted on held-out cells.

There are two rounds. The first blend only guides the second: kriging measures its distances in
it. Both are weighted on the folds, and the second is then repeated with every observed cell.
"""

import numpy as np
from scipy import optimize

from kernmend.coclustering.gaussian import Gaussian
from kernmend.coclustering.neighbours import observed_means
from kernmend.imputation.em import tune_ridge
from kernmend.imputation.holdout import Fold, make_folds
from kernmend.imputation.kriging import FINE, ROUGH, Kriging, impute_kriging
from kernmend.imputation.problem import Problem

# A ridge on the weights, as strong as this many held-out cells.
_PRIOR_CELLS = 0.5


def blend_weights(guesses: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return non-negative weights with sum 1 for the columns of `guesses`."""
    errors = guesses - truth[:, None]
    gram = errors.T @ errors
    gram += np.diag(gram.diagonal() * _PRIOR_CELLS / len(truth) + 1e-12 * len(truth))
    # The minimiser of w'Gw over the simplex is that of w'Gw - 2 sum(w) over w >= 0, rescaled.
    factor = np.linalg.cholesky(gram / gram.diagonal().min())
    weights = optimize.nnls(factor.T, np.linalg.solve(factor, np.ones(len(gram))))[0]
    return weights / weights.sum()


def _weights(folds: list[Fold], candidates: list[list[np.ndarray]]) -> np.ndarray:
    guesses = [
        np.column_stack([fold.guesses(fill) for fill in fills])
        for fold, fills in zip(folds, candidates, strict=True)
    ]
    return blend_weights(np.vstack(guesses), np.concatenate([fold.truth for fold in folds]))


def _blend(weights: np.ndarray, fills: list[np.ndarray]) -> np.ndarray:
    return np.tensordot(weights, fills, 1)


def _plain_fills(problem: Problem, gaussian: Gaussian) -> list[np.ndarray]:
    models = [gaussian] if problem.whole is None else [gaussian, problem.whole]
    fills = [model.fill(problem.data, problem.n_threads) for model in models]
    return [*fills, problem.completed(observed_means(problem.data))]


def impute_auto(problem: Problem) -> np.ndarray:
    if not (folds := make_folds(problem)):
        return impute_kriging(problem)
    tuned = tune_ridge(folds)
    plain, solvers, first = [], [], []
    for fold, gaussian in zip(folds, tuned.models, strict=True):
        plain.append(_plain_fills(fold.problem, gaussian))
        solvers.append(Kriging(fold.problem, gaussian, plain[-1][0]))
        first.append(plain[-1] + solvers[-1].first_fills(plain[-1][0]))
    weights = _weights(folds, first)
    guides = [_blend(weights, fills) for fills in first]
    second = [
        [*fills, solver.from_fill(guide, ROUGH)]
        for fills, solver, guide in zip(plain, solvers, guides, strict=True)
    ]
    weights = _weights(folds, second)
    guide = problem.completed(np.mean([_blend(weights, fills) for fills in second], axis=0))
    gaussian = tuned.refit(problem)
    kriged = Kriging(problem, gaussian, guide).from_fill(guide, FINE)
    return _blend(weights, [*_plain_fills(problem, gaussian), kriged])
