"""Observed cells that are set aside to tune a method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from kernmend._models.imputation.problem import ImputeProblem
from kernmend._tables.holdout import Holdout, by_owner, hide_in_folds

_LEAST_GAIN = 1e-3


@dataclass(frozen=True)
class Fold(Holdout):
    """The hidden cells, and the problem without them."""

    problem: ImputeProblem


def make_folds(problem: ImputeProblem) -> list[Fold]:
    """A table too small to spare a cell has no folds, and its methods keep their defaults."""
    rng = np.random.default_rng(problem.seed)
    folds = by_owner(partial(hide_in_folds, rng=rng), problem.data, problem.owners)
    return [Fold(held.values, held.cells, problem.with_data(held.training())) for held in folds]


def descend(loss: Callable[[tuple[int, ...]], float], spans: Sequence[range]) -> tuple[int, ...]:
    """Walk downhill on a grid, one coordinate at a time, from the point (0, ..., 0)."""
    best = (0,) * len(spans)
    losses = {best: loss(best)}
    moved = True
    while moved:
        moved = False
        for axis, span in enumerate(spans):
            for step in (1, -1):
                while True:
                    point = (*best[:axis], best[axis] + step, *best[axis + 1 :])
                    if point[axis] not in span or point in losses:
                        break
                    losses[point] = loss(point)
                    if not losses[point] < (1 - _LEAST_GAIN) * losses[best]:
                        break
                    best, moved = point, True
    return best
