"""Choose among the exact methods, and how to start them, by what they would cost."""

from dataclasses import replace

from kernmend._core.matrices.base import SymmetricMatrix
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._repair.dense.admm import suits_admm
from kernmend._repair.factored.rank import SPARE, rounded_rank
from kernmend._repair.solving.costs import Costs
from kernmend._repair.solving.exact import warm_start_tol
from kernmend._repair.solving.glance import binding_share, extrapolated_rank, glance, sample_of
from kernmend._repair.solving.run import POLISHED_ROWS, SINGLE_TOL, SolverRun
from kernmend._repair.solving.task import Task
from kernmend._repair.statement.box import Box

# The spectrum shows the rank to about a tenth, and a factor needs spare columns beyond that.
_RANK_MARGIN = 1.15
# A dense solver's cost is the surer one, and it certifies the gain: the factored method must be
# this much cheaper.
_ADVANTAGE = 1.5
# A glance at the spectrum costs about this many steps on a narrow factor.
_GLANCE_STEPS = 4
# It is far cheaper below this share of the rows as rank, and with a change of this many tolerances.
_PLAIN_SHARE, _PLAIN_TOLS = 0.35, 20
# Beyond this ratio, the accuracy that light rows need costs Newton more than it costs ADMM.
_WIDEST_ROW_WEIGHTS = 1e3


def choose(able: list[str], task: Task) -> tuple[str, Task]:
    """Return one of the solvers that are `able` to do the task, and the task with advice for it."""
    matrix, box, run = task.matrix, task.problem.box, task.run
    n, is_dense = matrix.n, isinstance(matrix, DenseMatrix)
    is_free = "factored" in able and "newton" in able
    if is_dense and n > POLISHED_ROWS:
        task = replace(task, binding=binding_share(matrix.to_dense(), box))
    if run.resumed_method in able:
        return run.resumed_method, replace(task, may_switch=is_free and is_dense)
    if task.weights is not None:
        w = task.row_weights
        is_even = w is not None and w.max() <= _WIDEST_ROW_WEIGHTS * w.min()
        return able[0] if is_even or "admm" not in able else "admm", task
    if able[0] not in ("factored", "newton"):
        return able[0], task
    if not is_dense or "newton" not in able:
        rank = (
            run.options.get("rank") or task.first_rank or _width(glance(matrix, box, run).rank, n)
        )
        return "factored", replace(task, first_rank=min(rank, n))
    dense = "admm" if is_free and suits_admm(task.binding, n, run) else "newton"
    narrow = Costs(n, min(2 * SPARE, n), task.binding)
    if narrow.step(SINGLE_TOL) * _GLANCE_STEPS > _cold_cost(task, narrow) / 10:
        return dense, task
    seen = glance(matrix, box, run)
    if seen.few_negative and dense == "newton":
        return dense, replace(task, few_negative=True)
    costs = Costs(n, min(run.options.get("rank") or _width(seen.rank, n), n), task.binding)
    cold = _cold_cost(task, costs)
    warm = costs.factored(warm_start_tol(task)) + costs.newton(is_warm=True)
    factored = _ADVANTAGE * costs.factored(run.tol)
    # Where bounds exclude zero the answer is dense anyway, and its repair magnifies any error.
    if is_free and not box.rows_excluding_zero.size and factored < min(cold, warm):
        return "factored", replace(task, first_rank=costs.rank, may_switch=True)
    return dense, replace(task, first_rank=costs.rank) if warm < cold and not task.earlier else task


def plain_first_rank(matrix: SymmetricMatrix, box: Box, run: SolverRun) -> int | None:
    """Return the first width of a factor, if a sample shows that no dense solver will be wanted.

    One would be wanted to take over from a slow run, or to resolve a change near `tol`.
    """
    sample, sample_box = sample_of(matrix, box, run)
    seen = glance(sample, sample_box, run)
    is_easy = binding_share(sample.array, sample_box) == 0 and not box.rows_excluding_zero.size
    if is_easy and seen.rank < _PLAIN_SHARE * sample.n and seen.change > _PLAIN_TOLS * run.tol:
        return _width(extrapolated_rank(seen.rank, sample.n, matrix.n), matrix.n)
    return None


def _width(rank: float, n: int) -> int:
    return rounded_rank(_RANK_MARGIN * rank + 2 * SPARE, n)


def _cold_cost(task: Task, costs: Costs) -> float:
    """Where nothing but the spectrum is constrained, one decomposition is the answer."""
    box = task.problem.box
    return costs.newton() if box.pinned.any() or box.can_bind else 1.0
