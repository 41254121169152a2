"""Decide whether the factor has enough columns, and which to add or drop."""

import numpy as np

from kernmend._core.matrices.subspace import RitzPairs, Subspace
from kernmend._repair.factored.descent import Descent
from kernmend._repair.factored.surrogate import Surrogate

SPARE = 8
_BLOCK, _LANCZOS_STEPS = 16, 4


def rounded_rank(rank: float, limit: int) -> int:
    """Round up to a width that BLAS likes."""
    return min(-(-int(rank) // 8) * 8, limit)


def target_weights(descent: Descent) -> np.ndarray:
    """The squared length that each aligned column is heading for: its own, less v' S v / v' v."""
    point = descent.point
    weights = point.gram.diagonal().astype(float)
    pull = np.einsum("ij,ij->j", point.factor, point.gradient)
    return weights - np.divide(pull, weights, out=np.zeros_like(weights), where=weights > 0)


def drop_dead_columns(descent: Descent, negligible: float) -> None:
    """Drop aligned columns whose weights together are negligible, except for some spare ones."""
    weights = descent.point.gram.diagonal().astype(float)
    tail = np.sqrt(np.cumsum(weights[::-1] ** 2))[::-1]
    alive = int((tail > negligible).sum())
    wanted = rounded_rank(alive + SPARE, len(weights))
    if wanted < len(weights):
        descent.keep_columns(wanted)


def lowest_slack(descent: Descent, rng: np.random.Generator) -> RitzPairs:
    """Estimate the lowest eigenpairs of the dual slack; negative ones are columns to add.

    The weakest columns have been converging to just these vectors, so Lanczos starts from them.
    """
    objective, point = descent.objective, descent.point
    start = rng.standard_normal((len(point.factor), _BLOCK), point.factor.dtype.type)
    weakest = point.factor[:, -(_BLOCK * 3 // 4) :]
    start[:, : weakest.shape[1]] = weakest
    start[objective.radius == 0] = 0
    space = Subspace(lambda x: objective.slack_product(point, x), start, objective.n_threads)
    for _ in range(_LANCZOS_STEPS - 1):
        if not space.expand(space.image[:, -_BLOCK:]):
            break
    return space.lowest(_BLOCK)


def count_strays(descent: Descent, slack: RitzPairs) -> int:
    """Count the missing columns, if each is one row's own and dying columns can make room."""
    missing = slack.vectors[:, slack.values < 0]
    n_dying = int((target_weights(descent) < 0).sum())
    is_one_row = np.square(missing).max(axis=0) > 0.5
    return len(is_one_row) if is_one_row.all() and 2 * len(is_one_row) <= n_dying else 0


def widened(
    descent: Descent, rank: int, slack: RitzPairs | None, rng: np.random.Generator
) -> np.ndarray:
    """Return the factor with `rank` columns: negative slack vectors first, then random ones."""
    objective, point = descent.objective, descent.point
    n, count = len(point.factor), rank - point.factor.shape[1]
    added = rng.standard_normal((n, count), point.factor.dtype.type)
    added[objective.radius == 0] = 0
    weight = max(float(point.gram.diagonal().min()) / 4, objective.eps * point.norm)
    added *= (weight / n) ** 0.5
    if isinstance(objective.matrix, Surrogate):  # it knows which columns come next
        known = objective.matrix.next_vectors(point.factor, count)
        added[:, count - known.shape[1] :] = known * weight**0.5
    if slack is not None:
        useful = min(int((slack.values < 0).sum()), count)
        added[:, :useful] = slack.vectors[:, :useful] * np.sqrt(-slack.values[:useful])
    return np.hstack([point.factor, added])
