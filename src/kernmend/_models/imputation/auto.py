"""A blend of kriging, trees, the Gaussian fill, local means and column means.

There are two rounds. The first blend only guides the second: kriging measures its distances in
it, and the trees learn from it. Both are weighted on held-out cells, and the second is then
repeated with every cell.
"""

import numpy as np

from kernmend._gaussian.model import Gaussian
from kernmend._models.imputation.blend import Blend, with_guesses
from kernmend._models.imputation.em import tune_ridge
from kernmend._models.imputation.forest import Trees
from kernmend._models.imputation.groups import in_groups
from kernmend._models.imputation.holdout import make_folds
from kernmend._models.imputation.job import Imputation
from kernmend._models.imputation.kriging import FINE, ROUGH, Kriging, impute_kriging
from kernmend._models.imputation.local import local_means
from kernmend._models.imputation.problem import ImputeProblem
from kernmend._models.imputation.wide import estimate_wide
from kernmend._tables.scaling import observed_means

# An extreme that this share of a column sits on is a limit.
_SHARE_AT_LIMIT = 0.05
# Trees per column in the two rounds and at the end. Wide tables and groups of rows get fewer.
_TREES, _FEW_TREES, _NARROW = (12, 24, 40), (4, 8, 12), 32
# Below this weight in the first round, no more trees are grown.
_WORTH_TREES = 0.04
# The Gaussian alone fills a cell with less than this share of its variance open, such as a total.
_DECIDED = 1e-3


def _plain_fills(problem: ImputeProblem, gaussian: Gaussian) -> list[np.ndarray]:
    models = [gaussian] if problem.whole is None else [gaussian, problem.whole]
    fills = [model.fill(problem.data, problem.n_threads) for model in models]
    return [*fills, problem.completed(observed_means(problem.data))]


class _Trial:
    """The candidates of both rounds on one fold."""

    def __init__(self, problem: ImputeProblem, tuned: Gaussian) -> None:
        self.problem, self._plain = problem, _plain_fills(problem, tuned)
        self._kriging = Kriging(problem, problem.gaussian, problem.gaussian_fill)

    def first(self) -> list[np.ndarray]:
        local = local_means(self.problem.data, self.problem.gaussian_fill, same_rows=True)
        return [*self._plain, *local, *self._kriging.first_fills()]

    def second(self, guide: np.ndarray) -> list[np.ndarray]:
        local = local_means(self.problem.data, guide, same_rows=True)
        return [*self._plain, *local, self._kriging.from_fill(guide, ROUGH)]


def _with_trees(
    problem: ImputeProblem, fills: list[np.ndarray], guide: np.ndarray, n_trees: int
) -> list[np.ndarray]:
    if not n_trees:
        return fills
    trees = Trees(guide, problem.observed, problem.owners, problem.seed + n_trees)
    return [*fills, *trees.fill(guide, ~problem.observed, n_trees, problem.n_threads)]


def impute_auto(problem: ImputeProblem) -> np.ndarray:
    if not (folds := make_folds(problem)):
        return np.where(problem.observed, np.nan, impute_kriging(problem))
    tuned = tune_ridge(folds)
    trials = [_Trial(fold.problem, model) for fold, model in zip(folds, tuned.models, strict=True)]
    counts = _FEW_TREES if problem.whole or problem.data.shape[1] > _NARROW else _TREES
    rounds = [trial.first() for trial in trials]
    blend = Blend.fit(folds, rounds, problem.owners)
    rounds = [
        _with_trees(trial.problem, fills, blend(fills), counts[0])
        for trial, fills in zip(trials, rounds, strict=True)
    ]
    blend = Blend.fit(folds, rounds, problem.owners)
    if blend.weights[-2:].sum(axis=0).mean() < _WORTH_TREES:
        counts = (0, 0, 0)
    rounds = [
        _with_trees(trial.problem, trial.second(guide), guide, counts[1])
        for trial, guide in zip(trials, map(blend, rounds), strict=True)
    ]
    blend = Blend.fit(folds, rounds, problem.owners)
    tested = [blend(fills) for fills in rounds]
    guide = problem.completed(np.mean(tested, axis=0))
    gaussian = tuned.refit(problem)
    fills = [
        *_plain_fills(problem, gaussian),
        *local_means(problem.data, guide, same_rows=True),
        Kriging(problem, folds[0].problem.gaussian, guide).from_fill(guide, FINE),
    ]
    estimate = blend(_with_trees(problem, fills, guide, counts[2]))
    if problem.data.shape[1] <= _NARROW:
        variances = gaussian.variances(problem.data)
        np.copyto(estimate, fills[0], where=variances < _DECIDED * gaussian.covariance.diagonal())
    return with_guesses(estimate, folds, tested)


def estimate_auto(job: Imputation) -> np.ndarray:
    estimate = estimate_wide(job) if job.is_long_both_ways else in_groups(impute_auto, job)
    return estimate.clip(*natural_bounds(job.values))


def natural_bounds(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's extremes where they look like limits: many cells sit right on them."""
    often = np.maximum(3, _SHARE_AT_LIMIT * np.sum(~np.isnan(values), axis=0))
    low, high = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
    return (
        np.where(np.sum(values == low, axis=0) >= often, low, -np.inf),
        np.where(np.sum(values == high, axis=0) >= often, high, np.inf),
    )
