"""Run Dykstra's or Newton's iteration until its result is accurate, and finish it."""

from functools import partial

import numpy as np

from kernmend._core.anderson import padded
from kernmend._core.linalg import frobenius_dot
from kernmend._core.memory import require_memory
from kernmend._core.threads import blas_threads_for
from kernmend._repair.dense.dual import DualPoint, DualProblem
from kernmend._repair.dense.dykstra import Iterates, accelerated_dykstra, plain_dykstra
from kernmend._repair.dense.negative_side import margin_for, solve_from_negative_side, verified
from kernmend._repair.dense.newton import newton
from kernmend._repair.dense.refinement import is_refinable, refine
from kernmend._repair.dense.slack import is_narrow, settle_slack
from kernmend._repair.solving.certificate import dense_gain
from kernmend._repair.solving.checkpoint import State
from kernmend._repair.solving.earlier import Earlier
from kernmend._repair.solving.repair import Anchor, Repair, plan_repair
from kernmend._repair.solving.run import POLISHED_ROWS, Solution, SolverRun
from kernmend._repair.statement.box import Box

# Iterations without a new lowest residual, after which rounding is taken to have won.
_PATIENCE = 60
# Up to this size, beginning in float32 saves less than changing over costs.
_LARGEST_UNMIXED = 256
# The start, its eigenvectors, X, LAPACK's workspace of two, and Newton's side of the spectrum.
DUAL_MATRICES = 8
# Its place and bounds, three dual points and the vectors of conjugate gradients; or Anderson's.
_BYTES_PER_ENTRY = {"newton": 200, "dykstra": 360}


def solve_dual(
    start: np.ndarray,
    box: Box,
    anchor: Anchor | None,
    run: SolverRun,
    *,
    guess: State | None = None,
    earlier: Earlier | None = None,
    few_negative: bool = False,
    is_near: bool = False,
) -> Solution:
    """Project `start`. `guess` holds `rows`, `columns` and `multipliers` to begin with.

    If it `is_near`, float32 could not improve on it. Without one, an `earlier` answer serves.
    """
    n, accelerate = len(start), run.options.get("accelerate", True)
    is_newton = run.method == "newton"
    is_near = is_near or not (box.pinned.any() or box.can_bind)  # one decomposition is the answer

    def reserve(n_entries: int) -> None:
        needed = DUAL_MATRICES * start.nbytes + _BYTES_PER_ENTRY[run.method] * (n_entries - n)
        job = f"method={run.method!r} with {n_entries - n:,} binding bounds"
        require_memory(needed, run.memory_limit, job, "raise memory_limit")

    guess, slack = run.resumed or guess, None
    if earlier is not None and not guess:
        if is_newton and box.can_bind and is_narrow(n, earlier.null_space.shape[1]):
            slack, is_near = earlier.slack_factor(start, box), True
        else:
            guess = earlier.multipliers(start, box)
        del earlier.null_space  # it may be as large as the matrix
    problem = DualProblem(
        start,
        box.loosened() if box.can_bind and (is_newton or accelerate) else box,
        shift_trace=is_newton or accelerate,
        dtype=np.float32 if is_newton and n > _LARGEST_UNMIXED and not is_near else None,
        may_widen=start.dtype == float or 8 * DUAL_MATRICES * n * n <= run.memory_limit,
        reserve=reserve,
    )
    multipliers, point = np.zeros(len(start)), None
    if guess:
        multipliers = problem.adopt(guess["rows"], guess["columns"], guess["multipliers"])
    elif few_negative and slack is None:
        multipliers, point = solve_from_negative_side(problem, run)
        if point is not None and _assess(problem, anchor, point, 1.0, run.tol)[0] > run.tol:
            point = None
    with blas_threads_for(len(start), run.n_threads):
        iterates: Iterates
        if point is not None:
            iterates = iter([(point, 1.0)])
        elif slack is not None:
            iterates = _from_slack(problem, slack, anchor, run)
        elif is_newton:
            iterates = _newton_or_refinement(problem, multipliers, anchor, run)
        else:
            dykstra = accelerated_dykstra if accelerate else plain_dykstra
            iterates = dykstra(problem, problem.evaluate(multipliers))
        solution = _solve(problem, anchor, iterates, run)
    if problem.box is not box:
        box.astype(problem.matrix.dtype).project(problem.matrix)
    return solution


def _from_slack(
    problem: DualProblem, factor: np.ndarray, anchor: Anchor | None, run: SolverRun
) -> Iterates:
    """Descend on the slack's factor. Newton goes on if that is slow, or if the rank must grow."""
    if problem.may_widen:  # rounding in float32 would need too large a margin
        problem.widen()
    # Blending with the anchor magnifies the margin.
    margin = margin_for(problem, run.tol * (1 if anchor is None else min(8 * anchor.margin, 1)))
    multipliers, settled = settle_slack(problem, factor, margin, run)
    if (point := verified(problem, multipliers, settled, margin, run)) is not None:
        yield point, 1.0
    yield from _newton_or_refinement(problem, multipliers, anchor, run)


def _newton_or_refinement(
    problem: DualProblem, multipliers: np.ndarray, anchor: Anchor | None, run: SolverRun
) -> Iterates:
    """Take Newton's steps, but try once to finish by refinement when that looks promising."""
    aim = run.tol * (1e-3 if problem.n <= POLISHED_ROWS else 1)
    if anchor is not None:  # blending with it magnifies what is left of the residual
        aim *= anchor.margin
    for point, amplification in newton(problem, problem.evaluate(multipliers), aim):
        yield point, amplification
        if point is problem.latest and is_refinable(problem, point):
            break
    margin = margin_for(problem, run.tol)
    multipliers, factor = refine(problem, point, margin / 2)
    if (refined := verified(problem, multipliers, factor, margin, run)) is not None:
        yield refined, 1.0
    yield from newton(problem, problem.evaluate(multipliers), aim)


def _solve(
    problem: DualProblem, anchor: Anchor | None, iterates: Iterates, run: SolverRun
) -> Solution:
    def is_accurate(error: float) -> bool:
        return run.is_accurate(error, problem.n, problem.given.dtype)

    size = frobenius_dot(problem.start, problem.start) ** 0.5
    residuals: list[float] = []
    least, least_at = np.inf, 0
    for point, amplification in iterates:
        residuals.append(point.residual_norm)
        relative = point.residual_norm / max(size, point.norm, 1e-300)
        stop = run.step(relative, partial(_state, problem, point))
        if point.residual_norm < least:
            least, least_at = point.residual_norm, len(residuals)
        floor = point.noise / max(point.norm, 1e-300)
        stalled = len(residuals) > least_at + _PATIENCE and least <= floor
        # The error is never below the residual, which is the cheaper one to test.
        if stop or stalled or is_accurate(relative):
            amplification = max(amplification, _slowness(residuals))
            error, repair = _assess(problem, anchor, point, amplification, run.tol)
            if not (stop or stalled or is_accurate(error)):
                continue
            if problem.given.dtype == float and problem.hides_gain and not stop:
                problem.widen()
                continue
            if (rebuilt := _with_matrix(problem, point)) is not point:
                point = rebuilt
                error, repair = _assess(problem, anchor, point, amplification, run.tol)
            if stop or stalled or is_accurate(error):
                break
    obstacle = "rounding errors stop further progress; raise tol" if stalled else ""
    result, slack = problem.matrix, problem.vectors
    problem.shifted(point.multipliers, slack)
    np.subtract(result, slack, out=slack)
    box = problem.box.astype(result.dtype)
    repair.apply(result, box)
    gain, certified = dense_gain(problem.start, result, slack, box)
    if problem.eps > np.finfo(result.dtype).eps:
        gain -= problem.slack_rounding
    return Solution(error, gain, certified, repair.is_psd, result, obstacle=obstacle)


def _slowness(residuals: list[float]) -> float:
    """Return 1 / (1 - rate) for the recent rate of convergence."""
    span = min(max(2, len(residuals) // 4), len(residuals) - 1)
    if span == 0 or residuals[-1] == 0 or residuals[-1 - span] == 0:
        return 1.0
    rate = (residuals[-1] / residuals[-1 - span]) ** (1 / span)
    return 1 / (1 - rate) if rate < 1 else float(len(residuals))


def _state(problem: DualProblem, point: DualPoint) -> State:
    entries = problem.entries
    multipliers = padded(point.multipliers, len(entries))
    return {"rows": entries.rows, "columns": entries.columns, "multipliers": multipliers}


def _assess(
    problem: DualProblem, anchor: Anchor | None, point: DualPoint, amplification: float, tol: float
) -> tuple[float, Repair]:
    """Estimate the relative error after repair, from |X - X*|^2 <= <Z* - Z, residual>."""
    entries = problem.entries
    if len(entries) > len(point.values):
        entries = entries.select(np.arange(len(point.values)))
    diagonal = np.maximum(point.values[: problem.n], 0)
    remaining = 2 * point.residual_norm * amplification**0.5
    error = remaining / max(point.norm, remaining, 1e-300)
    repair = plan_repair(
        problem.box, anchor, diagonal, entries, point.values, point.norm, tol - error
    )
    return error + repair.error, repair


def _with_matrix(problem: DualProblem, point: DualPoint) -> DualPoint:
    """Return the point, with its X in `problem.matrix` in the form that is best to hand out."""
    if point is not problem.latest:
        point = problem.evaluate(point.multipliers)
    if problem.start.dtype.itemsize < problem.given.dtype.itemsize:
        problem.widen()
        problem.is_sum_of_squares = False
    if len(problem.spectrum) and not problem.is_sum_of_squares:
        # A sum of squares is PSD to each entry's own rounding; A + Z + W W' only to the norm's.
        problem.positive_part(problem.matrix)
        point = problem.describe(point.multipliers, point.norm, point.norm)
    return point
