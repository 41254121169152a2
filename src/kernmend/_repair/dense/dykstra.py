"""Dykstra's method, written as projected gradient steps on the dual."""

from collections.abc import Iterator

import numpy as np

from kernmend._core.anderson import Anderson, padded
from kernmend._repair.dense.dual import DualPoint, DualProblem
from kernmend._repair.dense.jacobian import Jacobian

_MEMORY = 12

# After each decomposition: the best point so far, and how much larger than its residual the
# distance to the optimal multipliers seems to be.
Iterates = Iterator[tuple[DualPoint, float]]


def plain_dykstra(problem: DualProblem, point: DualPoint) -> Iterates:
    while True:
        yield point, 1.0
        point = problem.on_all_entries(point)
        point = problem.evaluate(problem.entries.multipliers(point.values, point.multipliers, 1.0))


def accelerated_dykstra(problem: DualProblem, point: DualPoint) -> Iterates:
    """Lengthen each row's steps by its curvature, mix them, and go back if the objective rises."""
    anderson, amplification = Anderson(_MEMORY), 1.0
    yield point, amplification
    curvature = Jacobian(problem, np.float32).diagonal(problem.entries)[: problem.n]
    row_step = 1 / np.sqrt(np.clip(1.5 * curvature, 0.02, 1.0))
    while True:
        entries, point = problem.entries, problem.on_all_entries(point)
        step = row_step[entries.rows] * row_step[entries.columns]
        image = entries.multipliers(point.values, point.multipliers, step)
        mixed = anderson.mix(image, (image - point.multipliers) * np.sqrt(entries.copies / step))
        # A multiplier may not change the side of the box that it presses on.
        proposal = np.where((mixed * image > 0) | (entries.lower == entries.upper), mixed, image)
        trial = problem.evaluate(proposal)
        if trial.objective > point.objective + point.noise:
            yield point, amplification
            anderson.reset()
            row_step = np.maximum(0.9 * row_step, 1.0)
            trial = problem.evaluate(entries.multipliers(point.values, point.multipliers, 1.0))
        else:
            amplification = max(0.8 * amplification, step_ratio(problem, point, trial))
        point = trial
        yield point, amplification


def step_ratio(problem: DualProblem, point: DualPoint, successor: DualPoint) -> float:
    """The length of a step along the residual, in residuals: the inverse of the curvature met."""
    size = len(problem.entries)
    move = padded(successor.multipliers, size) - padded(point.multipliers, size)
    along = problem.entries.dot(move, padded(point.residual, size))
    return max(1.0, along / point.residual_norm**2) if point.residual_norm > 0 else 1.0
