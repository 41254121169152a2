"""Observed cells that are set aside to tune a method."""

from dataclasses import dataclass

import numpy as np

from kernmend._models.imputation.problem import ImputeProblem
from kernmend._tables.holdout import Holdout, hide_in_folds


@dataclass(frozen=True)
class Fold(Holdout):
    """The hidden cells, and the problem without them."""

    problem: ImputeProblem


def make_folds(problem: ImputeProblem) -> list[Fold]:
    """A table too small to spare a cell has no folds, and its methods keep their defaults."""
    folds = hide_in_folds(problem.data, np.random.default_rng(problem.seed), problem.owners)
    return [Fold(held.values, held.cells, problem.with_data(held.training())) for held in folds]
