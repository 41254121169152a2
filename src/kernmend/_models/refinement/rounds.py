"""Blend the linear fill with those from similar rows, by their errors on held-out cells.

Each blend guides the next round: kriging measures its distances in it, and the trees learn from it.
The last round sees every cell. A way that gains nothing is dropped as soon as that shows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernmend._core.progress import Progress
from kernmend._models.blending import blend_weights, blended, column_weights, least_loss
from kernmend._models.refinement.candidates import WAYS, Candidates, Fills
from kernmend._search.neighbours import similar_groups
from kernmend._tables.holdout import Holdout

# Shares of the squared error: that a way must remove, and that a round must for another to follow.
_WORTHWHILE_GAIN, _GAIN_TO_GO_ON = 0.01, 0.05
# Fitting the weights removes about this many cells' error by chance.
_CELLS_BY_CHANCE = 3
_LEAST_WEIGHT, _MOST_ROUNDS = 0.03, 3
# A small table can afford more trees.
_TREES, _CELLS_FOR_TREES, _FEWEST_TREES, _MOST_TREES = 24, 50_000, 12, 64
_FEWEST_TREE_ROWS = 50
# On a large table the ways are first tried on this many cells, in groups of similar rows.
_PROBED_CELLS, _PROBED_GROUP, _FEWEST_ROWS_TO_PROBE, _PROBES_PER_ROUND = 25_000, 500, 2000, 6
_PROBED_TREE_ROWS = 6000


@dataclass(frozen=True)
class Refined:
    """The fill, and its `guesses` at the held-out cells.

    `weights` are those of the linear fill, of the column means, and then of each of the `ways`.
    """

    mean: np.ndarray
    guesses: np.ndarray
    ways: tuple[str, ...]
    weights: np.ndarray

    @property
    def share(self) -> float:
        """The weight of all but the linear fill."""
        return float(1 - self.weights[0].mean())


def tree_seeds(n_cells: int, rng: np.random.Generator) -> np.ndarray:
    count = np.clip(_TREES * (_CELLS_FOR_TREES / n_cells) ** 0.3, _FEWEST_TREES, _MOST_TREES)
    return rng.integers(2**62, size=round(count))


def refine(
    folds: Sequence[Holdout],
    linear_fill: Callable[[int | None], np.ndarray],
    ways: Sequence[str],
    candidates: Candidates,
    rng: np.random.Generator,
    progress: Progress,
    first_guide: Callable[[np.ndarray, np.ndarray], np.ndarray] = lambda data, fill: fill,
) -> Refined | None:
    """Return None if the linear fill cannot be improved.

    `linear_fill` gives it for a fold, or for the whole. `first_guide` may make more of it.
    """
    data, seeds = folds[0].values, tree_seeds(folds[0].values.size, rng)
    tables, linear = [fold.training() for fold in folds], list(map(linear_fill, range(len(folds))))
    ways = [way for way in ways if way != "trees" or len(data) >= _FEWEST_TREE_ROWS]
    few_seeds = rng.integers(2**62, size=len(seeds) // 3)
    is_large = len(data) > _FEWEST_ROWS_TO_PROBE or data.size > _PROBES_PER_ROUND * _PROBED_CELLS
    first = folds[0], tables[0], linear[0]
    if is_large and not _is_promising(*first, ways, candidates, few_seeds, rng):
        return None
    progress.advance(0.05)
    columns = np.concatenate([fold.cells for fold in folds]) % data.shape[1]
    fills: list[Fills] = [{"linear": _plain(*pair)} for pair in zip(tables, linear, strict=True)]
    guides = list(map(first_guide, tables, linear))
    loss = linear_loss = least_loss(_errors(folds, fills)[:, :1])
    for step in range(_MOST_ROUNDS):
        for table, guide, found in zip(tables, guides, fills, strict=True):
            part = progress.part(0.4 / 4**step / len(folds))
            found |= candidates.fills(table, guide, ways, few_seeds, part)
        errors, previous = _errors(folds, fills), loss
        loss = least_loss(errors)
        if not _gains(linear_loss, loss, len(errors)):
            return None
        if not step and (idle := _idle(errors, ways)):
            ways = [way for way in ways if way not in idle]
            fills = [{way: own[way] for way in ("linear", *ways)} for own in fills]
            errors = _errors(folds, fills)
        is_last = not ways or step + 1 == _MOST_ROUNDS or loss > (1 - _GAIN_TO_GO_ON) * previous
        if is_last:
            weights = column_weights(errors, columns, candidates.owners)
        else:
            weights = blend_weights(errors.astype(float), np.zeros(len(errors))).astype(np.float32)
        guides = [
            _completed(t, blended(weights, _flat(f))) for t, f in zip(tables, fills, strict=True)
        ]
        if is_last:
            break
    guesses = np.concatenate(list(map(Holdout.guesses, folds, guides)))
    del fills, tables
    progress.reach(0.55)
    # The guides have not seen the held-out cells, so they move as those move the linear fill.
    guide, whole = np.mean(guides, axis=0) - np.mean(linear, axis=0), linear_fill(None)
    guide, last = _completed(data, guide + whole), {"linear": _plain(data, whole)}
    del guides, linear, whole
    last |= candidates.fills(data, guide, ways, seeds, progress.part(0.45))
    return Refined(blended(weights, _flat(last)), guesses, tuple(ways), weights)


def _is_promising(
    fold: Holdout,
    table: np.ndarray,
    linear: np.ndarray,
    ways: list[str],
    candidates: Candidates,
    seeds: np.ndarray,
    rng: np.random.Generator,
) -> bool:
    """Try the trees on some columns, and then the kernels on a few groups of similar rows."""
    small = replace(candidates, size=min(2 * _PROBED_GROUP, candidates.size))

    def errors_in(rows: np.ndarray, tried: list[str]) -> np.ndarray:
        found, most = {"linear": _plain(table[rows], linear[rows])}, 2 * _PROBED_CELLS // len(rows)
        found |= small.fills(table[rows], linear[rows], tried, seeds, Progress(), most)
        return _errors([Holdout(fold.values[rows], np.flatnonzero(fold.hidden[rows]))], [found])

    def gains(errors: np.ndarray) -> bool:
        return bool(len(errors)) and _gains(
            least_loss(errors[:, :1]), least_loss(errors), len(errors)
        )

    # A long table has held-out cells only in the rows that the linear part was fitted on.
    tested = np.unique(fold.cells // table.shape[1])
    rows = np.arange(len(table)) if 2 * len(tested) > len(table) else tested
    if "trees" in ways:
        errors = errors_in(np.sort(rng.permutation(rows)[:_PROBED_TREE_ROWS]), ["trees"])
        # Where no tree was grown, the linear fill stands in its place.
        if gains(errors[errors[:, -1] != errors[:, 0]]):
            return True
    groups = similar_groups(linear[rows], min(_PROBED_GROUP, candidates.size), rng)
    chosen = rng.permutation(len(groups))[: -(-_PROBED_CELLS // (table.shape[1] * len(groups[0])))]
    kernels = [way for way in ways if way != "trees"]
    return gains(np.vstack([errors_in(rows[groups[k]], kernels) for k in chosen]))


def _idle(errors: np.ndarray, ways: list[str]) -> list[str]:
    """Return the dear ways that earn too little weight to be run again."""
    weights = blend_weights(errors.astype(float), np.zeros(len(errors)))
    starts = np.cumsum([2, *(WAYS[way] for way in ways)])[:-1]
    shares = zip(ways, np.add.reduceat(weights, starts), strict=True)
    return [way for way, share in shares if way != "local" and share < _LEAST_WEIGHT]


def _gains(before: float, after: float, n_cells: int) -> bool:
    return after < (1 - _WORTHWHILE_GAIN - _CELLS_BY_CHANCE / n_cells) * before


def _plain(table: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """The columns' means are zero."""
    return np.array([linear, _completed(table, np.float32(0))])


def _completed(table: np.ndarray, estimate: np.ndarray | np.float32) -> np.ndarray:
    return np.where(np.isnan(table), estimate, table)


def _flat(fills: Fills) -> list[np.ndarray]:
    return [fill for stack in fills.values() for fill in stack]


def _errors(folds: Sequence[Holdout], fills: list[Fills]) -> np.ndarray:
    """Return a row for each held-out cell, and a column for each fill."""
    pairs = zip(folds, fills, strict=True)
    return np.vstack(
        [np.transpose([f.guesses(x) - f.truth for x in _flat(own)]) for f, own in pairs]
    )
