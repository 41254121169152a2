"""The semismooth Newton method of Qi and Sun on the dual, with an active set for bounds."""

import numpy as np

from kernmend._repair.dense.dual import DualPoint, DualProblem
from kernmend._repair.dense.dykstra import Iterates, step_ratio
from kernmend._repair.dense.jacobian import Jacobian
from kernmend._repair.solving.run import DOUBLE_ROWS

# The residual that a run must reach is about this share of its aim for the error.
_BELOW_AIM = 0.02
# A second-order term that is larger, against the step, shows that the expansion does not hold.
_MOST_BEND = 0.003
# It holds further once the relative residual is this small.
_NEAR, _MOST_NEAR_BEND = 1e-3, 0.1


def newton(problem: DualProblem, point: DualPoint, aim: float) -> Iterates:
    """Yield after each decomposition. `aim` is the relative error beyond which none is wanted."""
    amplification, caution, fall = 1.0, 1.0, 1.0
    if len(problem.entries) == problem.n:  # then convergence is quadratic from the first step
        fall = min(point.residual_norm * problem.n**0.5 / max(point.norm, 1e-300), 1.0) ** 0.5
    while True:
        yield point, amplification
        entries, point = problem.entries, problem.on_all_entries(point)
        step = _newton_step(problem, point, aim, caution)
        expected = max(point.residual_norm * fall**2, _BELOW_AIM * aim * point.norm)
        is_last = expected <= aim * point.norm and problem.given.dtype == float
        problem.expect(0 if is_last and problem.hides_gain else expected, len(entries))
        for length in (1.0, 0.3, 0.05):
            trial = problem.evaluate(_moved(problem, point, length * step))
            if trial.improves_on(point, problem.entries):
                amplification = step_ratio(problem, point, trial)
                caution = max(caution / 4, 1e-4) if length == 1 else caution * 4 / length
                break
            yield point, amplification
            if length < 1 and problem.may_widen and trial.objective < point.objective + point.noise:
                problem.widen()
        else:  # a plain Dykstra step never raises the objective
            trial = problem.evaluate(entries.multipliers(point.values, point.multipliers, 1.0))
            caution *= 100
        fall = min(trial.residual_norm / max(point.residual_norm, 1e-300), 1.0)
        point, caution = trial, min(caution, 1e12)


def _newton_step(problem: DualProblem, point: DualPoint, aim: float, caution: float) -> np.ndarray:
    entries, target = problem.entries, point.residual
    relative = point.residual_norm / max(point.norm, point.residual_norm, 1e-300)
    if relative == 0:
        return target
    # The step's error need not be below that of the linear model, nor far below the aim.
    per_row = min(relative * problem.n**0.5, 1.0)
    accuracy = min(max(0.05 * per_row, 0.02 * aim / per_row, 1e-7), 0.03)
    coarse = problem.n > DOUBLE_ROWS and accuracy > 2e-6 and caution * relative < 1e-2
    jacobian = Jacobian(problem, np.float32 if coarse else problem.start.dtype)
    ridge = max(min(0.03 * caution * relative, 1.0), 1e-13)
    if not problem.box.has_inequalities:
        if problem.trace is not None and len(entries) == problem.n:
            return jacobian.solve(entries, target, ridge, accuracy)
        active = entries.lower == entries.upper
    else:
        shifted = point.values - point.multipliers
        active = (shifted < entries.lower) | (shifted > entries.upper)
        active |= entries.lower == entries.upper
    # The other multipliers go to zero, and the active ones make up for that.
    step = np.where(active, 0.0, -point.multipliers)
    if step.any():
        target = target - jacobian.apply(entries, step)
    if target[active].any():
        part = entries.select(active)
        step[active] = jacobian.solve(part, target[active], ridge, accuracy)
        bend = jacobian.second_order(entries, step)[active]
        most = _MOST_BEND if relative > _NEAR else _MOST_NEAR_BEND
        if part.dot(bend, bend) < most**2 * entries.dot(step, step):
            step[active] -= bend
    return step


def _moved(problem: DualProblem, point: DualPoint, step: np.ndarray) -> np.ndarray:
    """Take the step, but stop a multiplier at zero rather than let it change sides."""
    moved = point.multipliers + step
    if problem.box.has_inequalities:
        entries, size = problem.entries, len(moved)
        side = np.where(point.multipliers != 0, point.multipliers, point.residual)
        moved[(moved * side < 0) & (entries.lower[:size] != entries.upper[:size])] = 0
    return moved
