"""Turn the last factor into a valid result, with an estimate of its gain."""

import numpy as np

from kernmend._core.linalg import team_matmul
from kernmend._core.matrices.base import mirror_upper
from kernmend._core.memory import require_memory
from kernmend._ext.factors import retract
from kernmend._repair.factored.bounds import BoundPenalty
from kernmend._repair.factored.search import FactorSearch
from kernmend._repair.solving.certificate import largest_diagonal
from kernmend._repair.solving.repair import Repair
from kernmend._repair.solving.run import Solution


def finish(search: FactorSearch, last: np.ndarray) -> tuple[Solution, Repair]:
    """Return the solution, still without its gain."""
    objective, box, n, n_threads = search.objective, search.box, len(last), search.run.n_threads
    # The working precision may be below the result's, in which rows and bounds must be exact.
    factor = last.astype(np.promote_types(last.dtype, box.lower.dtype), copy=False)
    retract(factor, objective.radius, n_threads)
    bounds = objective.bounds
    if bounds.is_needed and factor.dtype != last.dtype:
        bounds, listed = BoundPenalty(box, n_threads), bounds
        bounds.assign(listed.entries.rows, listed.entries.columns, listed.multipliers)
        bounds.unlisted = listed.unlisted
    values = bounds.entries.sample(factor, factor, n_threads)
    norm = search.norm() if bounds.is_needed else 1.0
    repair, column = bounds.plan_repair(factor, values, search.anchor, norm)
    if column is not None:
        factor = np.column_stack([factor, column.astype(factor.dtype)])
    solution = Solution(0.0, is_psd=None if bounds.unlisted else repair.is_psd)
    if box.rows_excluding_zero.size:
        require_memory(
            n * n * factor.itemsize,
            None,
            "A result whose bounds or fixed entries exclude zero is dense, and",
            "drop those constraints",
        )
        solution.matrix = team_matmul(factor, factor.T, n_threads)
        mirror_upper(solution.matrix, n_threads)
        repair.apply(solution.matrix, box.astype(factor.dtype))
        return solution, repair
    if (repair.scale != 1).any():
        factor = factor * repair.scale[:, None].astype(factor.dtype)
    extra = repair.diagonal - np.einsum("ij,ij->i", factor, factor, dtype=float)
    extra[extra < 8 * np.finfo(factor.dtype).eps * repair.diagonal] = 0
    solution.factor, solution.extra_diagonal = factor, extra
    return solution, repair


def gain_at(search: FactorSearch, repair: Repair) -> float:
    """With V V' - A = S + Z: |V V' - A|^2 + 2 <Z, T - V V'> + 2 <S, T - V V'>, less the repair.

    The lowest eigenvalue of S comes from Lanczos, so the gain is never certified.
    """
    objective, point = search.objective, search.descent.point
    lowest_slack = min(search.lowest_slack, 0.0) - search.final_error / 4
    entries, values = objective.bounds.entries, point.bounded_values
    push = objective.bounds.push(values)
    trace = float(largest_diagonal(objective.box, repair.diagonal)[0].sum())
    angle = entries.dot(push, entries.pressed_bounds(push, values) - values)
    angle += trace * lowest_slack - objective.dot(point.gradient, point.factor)
    moved = repair.error * point.norm
    loss = moved * (moved + 2 * (point.norm**2 + trace**2) ** 0.5)
    return objective.squared_distance(point) - objective.noise(point) + 2 * min(angle, 0.0) - loss
