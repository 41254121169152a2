"""The weighted projection, by ADMM: its box step takes the weights entry by entry."""

import math
from functools import partial

import numpy as np

from kernmend._core.threads import blas_threads_for
from kernmend._repair.dense.decomposition import Decomposition
from kernmend._repair.dense.splitting import Iterate, Splitting, norm_of, packed, unpacked
from kernmend._repair.solving.certificate import dense_gain
from kernmend._repair.solving.checkpoint import State
from kernmend._repair.solving.repair import Anchor, Repair, plan_repair
from kernmend._repair.solving.run import DOUBLE_ROWS, POLISHED_ROWS, Solution, SolverRun
from kernmend._repair.solving.task import Task
from kernmend._repair.statement.box import Box
from kernmend._repair.statement.entries import Entries
from kernmend._repair.statement.weights import row_weights

_MATRICES_NEEDED = 24
_MANY_BOUNDS = 0.025
# The first penalty, in units of a row's weight: best where many bounds bind.
_FIRST_PENALTY = 2.0
_SLACK_PENALTY = 0.5
# The residual that a run must reach is at most this share of its tolerance.
_BELOW_TOL = 0.03


def admm_memory(n: int, dtype: np.dtype, run: SolverRun) -> int:
    return _MATRICES_NEEDED * 8 * n * n


def suits_admm(bound_share: float, n: int, run: SolverRun) -> bool:
    """Whether it beats Newton's method, if this share of the entries ends at a bound."""
    return bound_share > _MANY_BOUNDS and admm_memory(n, np.dtype(float), run) <= run.memory_limit


def solve_admm(task: Task) -> Solution:
    """Minimise sum(weights (X - start)^2), in float64."""
    start, box = task.matrix.to_dense().astype(float, copy=False), task.problem.box.astype(float)
    run, n, loose = task.run, box.n, box.loosened()
    weights = np.ones(()) if task.weights is None else task.weights
    rows = row_weights(weights) if weights.ndim else np.ones(n)
    unit = float(np.exp(2 * np.log(rows).mean()))
    eigen = Decomposition(n, np.float32 if n > DOUBLE_ROWS else float, may_widen=True)
    splitting = Splitting(start, weights / unit, loose, eigen)
    penalty = np.broadcast_to(run.resumed.get("penalty", _FIRST_PENALTY * rows**2), n) / unit
    point = packed(run.resumed.pop("point", start))
    if task.earlier is not None and not run.resumed:
        slack = task.earlier.slack(start, box, weights / unit)
        # Each row's penalty is best near the ratio of its slack to its own size.
        sizes = np.maximum(task.earlier.dense().diagonal(), 1e-300)
        penalty = np.maximum(penalty, _SLACK_PENALTY * slack.diagonal() / sizes)
        point = packed(task.earlier.dense() - slack / np.outer(penalty**0.5, penalty**0.5))
        del slack
    aim = _BELOW_TOL * run.tol * (1e-3 if n <= POLISHED_ROWS else 1e-1 if weights.ndim else 1)
    trail: list[tuple[int, float]] = []
    with blas_threads_for(n, run.n_threads):
        for current in splitting.iterates(point, penalty, aim):
            residual = current.residual / current.scale
            norm = max(norm_of(current.psd / current.scale), norm_of(residual), 1e-300)
            trail.append((current.n_steps, relative := norm_of(residual) / norm))
            stop = run.step(relative, partial(_state, current, unit))
            error = relative * _slowness(trail)
            if not stop and not error <= run.tol:
                continue
            error += _remaining(residual, current.scale, splitting.weights) / norm
            if not stop and not error <= run.tol:
                continue
            if eigen.hides_gain and not stop:
                eigen.widen()
                continue
            if current is not splitting.latest:
                if not stop:
                    continue
                splitting.evaluate(current.point)
            result = _sum_of_squares(eigen, current.penalty)
            repair = _plan(result, loose, task.anchor, norm, run.tol - error)
            error += repair.error
            if stop or run.is_accurate(error, n, start.dtype):
                break
    slack = unpacked((current.psd - current.point) * current.scale * unit, n)
    rounding = eigen.slack_rounding * unit
    del splitting, current, eigen
    repair.apply(result, loose)
    box.project(result)
    gain, certified = dense_gain(start, result, slack, box, np.broadcast_to(weights, (n, n)))
    return Solution(error, gain - rounding, certified, repair.is_psd, result)


def _state(current: Iterate, unit: float) -> State:
    point = unpacked(current.point / current.scale, len(current.penalty))
    return {"point": point, "penalty": current.penalty * unit}


def _remaining(residual: np.ndarray, scale: np.ndarray, weights: np.ndarray) -> float:
    """A light entry moves only weight / penalty of its way in one step."""
    lightest = weights[weights > 0].min(initial=math.inf)
    return norm_of(residual * (1 + scale**2 / np.maximum(weights, lightest)))


def _slowness(trail: list[tuple[int, float]]) -> float:
    """The number of steps in which the residual has lately fallen by a factor of e."""
    (first, earlier), (last, later) = trail[(len(trail) - 1) * 3 // 4], trail[-1]
    fall = math.log(earlier / later) if earlier > 0 and later > 0 else math.inf
    return max((last - first) / max(fall, 0.1), 1.0)


def _sum_of_squares(eigen: Decomposition, penalty: np.ndarray) -> np.ndarray:
    """Return Y in float64, PSD to each entry's own rounding."""
    if eigen.may_widen:
        eigen.widen()
    result, root = np.empty_like(eigen.vectors), penalty**-0.25
    eigen.positive_part(result)
    result *= np.outer(root, root)
    return result


def _plan(psd: np.ndarray, box: Box, anchor: Anchor | None, norm: float, budget: float) -> Repair:
    outside = np.nonzero(np.triu((psd < box.lower) | (psd > box.upper), 1))
    entries = Entries.of(box, *outside)
    return plan_repair(box, anchor, psd.diagonal().copy(), entries, psd[outside], norm, budget)
