"""Observed cells that are set aside to tune or score a method, and samples of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

_ENOUGH_TO_SCORE = 500
_MOST_HIDDEN = 50_000
_LEAST_GAIN = 1e-3
_ENOUGH_IN_FOLDS = 1000
_MOST_FOLDS, _FEWEST_CELLS = 3, 10


@dataclass(frozen=True)
class Holdout:
    """A table, and the flat positions, in order, of the cells that a method does not see."""

    values: np.ndarray
    cells: np.ndarray

    @cached_property
    def truth(self) -> np.ndarray:
        return self.guesses(self.values)

    @cached_property
    def hidden(self) -> np.ndarray:
        mask = np.zeros(self.values.shape, bool)
        mask.put(self.cells, True)
        return mask

    def training(self) -> np.ndarray:
        return np.where(self.hidden, np.nan, self.values)

    def guesses(self, fill: np.ndarray) -> np.ndarray:
        return fill.take(self.cells)

    def loss(self, fill: np.ndarray) -> float:
        return float(np.sum((self.guesses(fill) - self.truth) ** 2))


def hide_by_chance(values: np.ndarray, share: float, rng: np.random.Generator) -> Holdout:
    """Hide each observed cell with chance `share`. No column is left empty."""
    draws = np.where(np.isnan(values), -1, rng.random(values.shape))
    draws[draws.argmax(axis=0), np.arange(values.shape[1])] = -1
    return Holdout(values, np.flatnonzero((draws >= 0) & (draws < share)))


def hide_tenth(
    values: np.ndarray, rng: np.random.Generator, columns: np.ndarray | bool = True
) -> Holdout:
    """Hide a tenth of the cells of `columns`, or up to a fifth of few. No column is left empty."""
    seen = ~np.isnan(values)
    seen[seen.argmax(axis=0), np.arange(seen.shape[1])] = False
    cells = np.flatnonzero(seen & columns)
    count = min(max(len(cells) // 10, min(len(cells) // 5, _ENOUGH_TO_SCORE)), _MOST_HIDDEN)
    return Holdout(values, np.sort(rng.choice(cells, count, replace=False)))


def hide_in_folds(
    values: np.ndarray, rng: np.random.Generator, owners: np.ndarray | None = None
) -> list[Holdout]:
    """Hide a tenth of the cells; of a small table up to a sixth, several times; of a tiny one none.

    Columns with the same number in `owners` are the indicators of one category. They are hidden
    together, as each would give the others away.
    """
    if owners is not None:
        _, firsts, places = np.unique(owners, return_index=True, return_inverse=True)
        folds, seen = hide_in_folds(values.take(firsts, axis=1), rng), ~np.isnan(values)
        holes = (np.isnan(held.training())[:, places] for held in folds)
        return [Holdout(values, np.flatnonzero(each & seen)) for each in holes]
    cells = np.flatnonzero(~np.isnan(values))
    if len(cells) < _FEWEST_CELLS:
        return []
    size = int(np.clip(_ENOUGH_IN_FOLDS // _MOST_FOLDS + 1, len(cells) // 10, len(cells) // 6))
    size = min(size, _MOST_HIDDEN)
    drawn = rng.choice(cells, (min(_MOST_FOLDS, -(-_ENOUGH_IN_FOLDS // size)), size), replace=False)
    return [Holdout(values, np.sort(fold)) for fold in drawn]


def at_most_rows(data: np.ndarray, most: int = 20_000) -> np.ndarray:
    """Return the table, or a random sample of its rows that is the same each time."""
    if len(data) <= most:
        return data
    return data[np.random.default_rng(0).choice(len(data), most, replace=False)]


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
