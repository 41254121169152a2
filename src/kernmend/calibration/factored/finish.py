"""Turn the last factor into a valid result, with an estimate of its gain."""

import numpy as np

from kernmend._base.linalg import team_matmul
from kernmend._base.memory import require_memory
from kernmend.calibration.certificate import largest_diagonal
from kernmend.calibration.factored.objective import FactorObjective, FactorPoint
from kernmend.calibration.repair import Repair
from kernmend.calibration.run import Solution
from kernmend.matrices.base import mirror_upper


def finish(
    objective: FactorObjective, point: FactorPoint, repair: Repair, lowest_slack: float
) -> Solution:
    """`lowest_slack` comes from Lanczos, so the gain is never certified."""
    box, n = objective.box, objective.box.n
    solution = Solution(0.0, _gain(objective, point, repair, lowest_slack), False, repair.is_psd)
    if box.rows_excluding_zero.size:
        require_memory(
            8 * n * n,
            None,
            "A result whose bounds or fixed entries exclude zero is dense, and",
            "drop those constraints",
        )
        factor = point.factor.astype(float)
        lengths = np.linalg.norm(factor, axis=1)
        pinned = box.pinned & (lengths > 0)
        factor[pinned] *= (objective.radius[pinned] / lengths[pinned])[:, None]
        solution.matrix = team_matmul(factor, factor.T, objective.n_threads)
        mirror_upper(solution.matrix, objective.n_threads)
        repair.apply(solution.matrix, box.astype(float))
        return solution
    factor = point.factor.astype(box.lower.dtype)
    squares = np.einsum("ij,ij->i", factor, factor, dtype=float)
    # Rows were normalised in the working precision, which may be lower than the result's.
    exact = np.where(box.pinned, box.diagonal[:, 0], squares)
    scale = repair.scale * np.sqrt(np.divide(exact, squares, out=np.ones(n), where=squares > 0))
    factor *= scale[:, None].astype(factor.dtype)
    solution.factor = factor
    solution.extra_diagonal = np.maximum(repair.diagonal - repair.scale**2 * exact, 0)
    return solution


def _gain(
    objective: FactorObjective, point: FactorPoint, repair: Repair, lowest_slack: float
) -> float:
    """With V V' - A = S + Z: |V V' - A|^2 + 2 <Z, T - V V'> + 2 <S, T - V V'>, less the repair."""
    entries, values = objective.bounds.entries, point.bounded_values
    push = objective.bounds.push(values)
    trace = float(largest_diagonal(objective.box, repair.diagonal)[0].sum())
    angle = entries.dot(push, entries.pressed_bounds(push, values) - values)
    angle += trace * lowest_slack - objective.dot(point.gradient, point.factor)
    moved = repair.error * point.norm
    loss = moved * (moved + 2 * (point.norm**2 + trace**2) ** 0.5)
    return objective.squared_distance(point) - objective.noise(point) + 2 * min(angle, 0.0) - loss
