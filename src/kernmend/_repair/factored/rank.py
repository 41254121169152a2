"""Decide whether the factor has enough columns, and which to add or drop."""

from functools import partial

import numpy as np

from kernmend._core.linalg import remove_span, team_matmul
from kernmend._core.matrices.subspace import RitzPairs, Subspace, spectral_density
from kernmend._repair.factored.descent import Descent
from kernmend._repair.factored.ritz import Ritz
from kernmend._repair.factored.surrogate import Surrogate

SPARE = 8
_BLOCK, _LANCZOS_STEPS, _MOST_LANCZOS_STEPS, _STEPS_AHEAD = 16, 4, 16, 3
_TAIL_PROBES, _TAIL_STEPS = 4, 16
# Spare columns speed up the weakest needed ones. As shares of those: the least, and the usual.
_LEAST_SPARE, _USUAL_SPARE = 0.02, 0.08
_GROWTH_PER_WEAK_COLUMN = 1.25


def rounded_rank(rank: float, limit: int) -> int:
    """Round up to a width that BLAS likes."""
    return min(-(-int(rank) // 8) * 8, limit)


def ample_rank(rank: float, age: float, limit: int) -> int:
    """The width for a rank that was counted after `age` steps. Early counts are too low."""
    return rounded_rank(rank * (1 + _USUAL_SPARE + 1 / age) + SPARE, limit)


def lacks_spare(ritz: Ritz, width: int, negligible: float) -> bool:
    needed = ritz.count_needed(negligible)
    return width - needed < 2 + _LEAST_SPARE * needed


def wider_rank(ritz: Ritz, width: int, n_missing: int, limit: int) -> int:
    """The weakest values lie about as densely as the missing ones, if those are not counted."""
    weak = int((ritz.values < 2 * ritz.values[-1]).sum())
    added = max(2 * SPARE, _USUAL_SPARE * width) + _GROWTH_PER_WEAK_COLUMN * weak
    return rounded_rank(width + max(added, min(n_missing, width)), limit)


def lowest_slack(
    descent: Descent, ritz: Ritz, harmless: float, rng: np.random.Generator
) -> RitzPairs:
    """Estimate the lowest eigenpairs of the dual slack; negative ones are columns to add.

    The best spare columns have been converging to just these vectors, so Lanczos starts from them.
    """
    objective, point, count = descent.objective, descent.point, _BLOCK * 3 // 4
    start = rng.standard_normal((len(point.factor), _BLOCK), point.factor.dtype.type)
    turn = ritz.turn[:, : int((ritz.values > 0).sum()) + count][:, -count:]
    start[:, : turn.shape[1]] = team_matmul(point.factor, turn, objective.n_threads)
    start[objective.radius == 0] = 0
    space = Subspace(partial(objective.slack_product, point), start, objective.n_threads)
    slack = space.lowest(_BLOCK)
    for step in range(1, _MOST_LANCZOS_STEPS):
        if space.size >= _LANCZOS_STEPS * _BLOCK:
            space.restrict(space.ritz()[1][:, : 2 * _BLOCK])
        if not space.expand(slack.residuals):
            break
        before, slack = slack.values, space.lowest(_BLOCK)
        # Young spare columns are a poor start, and values that still fall may yet turn negative.
        ahead = slack.values[: len(before)] * (1 + _STEPS_AHEAD) - _STEPS_AHEAD * before
        is_open = negative_part(slack.values) <= harmless < negative_part(ahead)
        if step + 1 >= _LANCZOS_STEPS and not is_open:
            break
    if objective.rounded and negative_part(slack.values) > harmless:
        # The slack is zero on the factor's span, where noise alone would make it negative.
        exact = partial(objective.slack_product, point, exact=True)
        return Subspace(exact, slack.vectors, objective.n_threads).lowest(_BLOCK)
    return slack


def missing_tail(
    descent: Descent, ritz: Ritz, harmless: float, rng: np.random.Generator
) -> tuple[float, int]:
    """Return the norm of the slack's negative part, and the columns that would make it harmless.

    Lanczos finds a few missing eigenvalues. This counts thousands, each too small to stand out.
    """
    objective, point, n_threads = descent.objective, descent.point, descent.objective.n_threads
    n, width = point.factor.shape
    noise_edge = 2 * (max(objective.squared_distance(point), 0) / n) ** 0.5
    if n - width <= _BLOCK or np.median(-point.row_multipliers) > noise_edge:
        return 0.0, 0
    probes = rng.standard_normal((n, _TAIL_PROBES), point.factor.dtype.type)
    probes[objective.radius == 0] = 0
    # What is wrong within the needed columns is the descent's own error.
    needed = team_matmul(point.factor, ritz.turn[:, ritz.values > 0], n_threads)

    def outside(block: np.ndarray, exact: bool) -> np.ndarray:
        image = objective.slack_product(point, block, exact)
        remove_span(image, needed, n_threads)
        return image

    remove_span(probes, needed, n_threads)
    for exact in (False, True):  # rounding adds a tail of its own
        operator = partial(outside, exact=exact)
        nodes, counts = spectral_density(operator, probes, _TAIL_STEPS, n_threads)
        squares = np.cumsum(np.append(counts * np.minimum(nodes, 0) ** 2, 0)[::-1])
        if objective.rounded is None or squares[-1] <= harmless**2 / 4:
            break
    count = np.interp(harmless**2, squares, np.append(0, np.cumsum(counts))[::-1])
    return float(squares[-1]) ** 0.5, int(count)


def negative_part(values: np.ndarray) -> float:
    return float(np.linalg.norm(np.minimum(values, 0)))


def count_strays(ritz: Ritz, slack: RitzPairs) -> int:
    """Count the missing columns, if each is one row's own and spare columns can make room."""
    is_one_row = np.square(slack.vectors[:, slack.values < 0]).max(axis=0) > 0.5
    has_room = 2 * len(is_one_row) <= (ritz.values < 0).sum()
    return len(is_one_row) if is_one_row.all() and has_room else 0


def new_columns(
    descent: Descent, count: int, weight: float, slack: RitzPairs | None, rng: np.random.Generator
) -> np.ndarray:
    """Return negative slack vectors first, and then random ones of this squared length."""
    objective, factor = descent.objective, descent.point.factor
    added = rng.standard_normal((len(factor), count), factor.dtype.type)
    added[objective.radius == 0] = 0
    added *= (weight / len(factor)) ** 0.5
    if count and isinstance(objective.matrix, Surrogate):  # it knows which columns come next
        known = objective.matrix.next_vectors(factor, count)
        added[:, count - known.shape[1] :] = known * weight**0.5
    if slack is not None:
        useful = min(int((slack.values < 0).sum()), count)
        added[:, :useful] = slack.vectors[:, :useful] * np.sqrt(-slack.values[:useful])
    return added
