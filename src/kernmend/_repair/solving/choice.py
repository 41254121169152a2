"""Choose among the exact methods, and how to start them, from a glance at the spectrum."""

from dataclasses import replace

import numpy as np

from kernmend._core.matrices.base import SymmetricMatrix
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.spectrum import spectral_density
from kernmend._core.threads import outer_team
from kernmend._repair.dense.admm import suits_admm
from kernmend._repair.dense.negative_side import most_negative_eigenvalues
from kernmend._repair.factored import landmarks
from kernmend._repair.factored.rank import SPARE, rounded_rank
from kernmend._repair.factored.solver import default_rank
from kernmend._repair.solving.run import SINGLE_TOL, SolverRun
from kernmend._repair.solving.task import Task
from kernmend._repair.statement.box import Box

# Below this size a few decompositions cost less than a look at the spectrum would save.
_SMALLEST_SEEN = 300
# Below this one, the factored method only gives Newton its start.
_SMALLEST_FACTORED = 400
_SAMPLE_ROWS, _BOUND_ROWS = 2000, 64
# About these shares of the entries that start at a bound, and beyond one, end there.
_STAYING_AT, _STAYING_BEYOND = 0.25, 0.5
# With more of the entries beyond a bound, the factored method is slow at any rank.
_MOST_BEYOND = 0.25
# Up to this size even the factored method does without that look.
_LARGEST_UNSEEN = 128
# The spectrum shows the rank to about a tenth, and a factor that is too narrow has to restart.
_RANK_MARGIN = 1.1
# Beyond these shares of n as rank, a few decompositions cost less than the factored method's
# products: with bounds that can bind, and without.
_MOST_BOUNDED_RANK, _MOST_RANK = 0.22, 0.28
# The factored method converges linearly, and more slowly under bounds.
_TIGHTEST_BOUNDED_TOL, _TIGHTEST_TOL = SINGLE_TOL, 1e-7
# Beyond this ratio, the accuracy that light rows need costs Newton more than it costs ADMM.
_WIDEST_ROW_WEIGHTS = 1e3


def choose(able: list[str], task: Task) -> tuple[str, Task]:
    """Return one of the solvers that are `able` to do the task, and the task with advice for it."""
    matrix, box, run = task.matrix, task.problem.box, task.run
    n, given_rank, is_dense = matrix.n, run.options.get("rank"), isinstance(matrix, DenseMatrix)
    is_free = "factored" in able and "newton" in able
    if run.checkpoint is not None and run.checkpoint.method in able:
        return run.checkpoint.method, replace(task, may_switch=is_free and is_dense)
    if task.weights is not None:
        w = task.row_weights
        is_even = w is not None and w.max() <= _WIDEST_ROW_WEIGHTS * w.min()
        return able[0] if is_even or "admm" not in able else "admm", task
    if able[0] not in ("factored", "newton"):
        return able[0], task
    if not is_dense or ("newton" not in able and (given_rank or n <= _LARGEST_UNSEEN)):
        return "factored", replace(task, first_rank=min(given_rank or default_rank(n), n))
    held, beyond = _bound_shares(matrix, box) if is_free else (0.0, 0.0)
    staying = _STAYING_AT * (held - beyond) + _STAYING_BEYOND * beyond
    dense = "admm" if suits_admm(staying, n, run) else "newton"
    if dense == "admm" and beyond > _MOST_BEYOND:
        return dense, task
    if n < _SMALLEST_SEEN and "newton" in able:
        return dense, task
    few_negative, rank = _look_at_spectrum(matrix, box, run)
    width = min(given_rank or rounded_rank(_RANK_MARGIN * rank + 2 * SPARE, n), n)
    if "newton" not in able:
        return "factored", replace(task, first_rank=width)
    if few_negative and dense == "newton":
        return dense, replace(task, few_negative=True)
    if not box.pinned.any() or rank > (_MOST_BOUNDED_RANK if box.can_bind else _MOST_RANK) * n:
        return dense, task
    tightest = _TIGHTEST_BOUNDED_TOL if box.can_bind else _TIGHTEST_TOL
    suits_factor = n >= _SMALLEST_FACTORED and not box.rows_excluding_zero.size
    if is_free and suits_factor and run.tol >= tightest:
        return "factored", replace(task, first_rank=width, may_switch=True)
    return dense, task if task.earlier else replace(task, first_rank=width)


def _bound_shares(matrix: SymmetricMatrix, box: Box) -> tuple[float, float]:
    """From some rows: the share of entries at or beyond a bound that is no equality, and beyond."""
    if box.n <= _LARGEST_UNSEEN or not box.has_inequalities:
        return 0.0, 0.0
    rows = slice(0, box.n, box.n // _BOUND_ROWS)
    values, (lower, upper) = matrix.to_dense()[rows], (bound[rows] for bound in box.matrices)
    largest = box.diagonal[:, 1].max()
    held = ((values <= lower) & (lower > -largest)) | ((values >= upper) & (upper < largest))
    held &= lower < upper
    return float(held.mean()), float((held & (values != lower) & (values != upper)).mean())


def _look_at_spectrum(matrix: SymmetricMatrix, box: Box, run: SolverRun) -> tuple[bool, float]:
    """Return whether only a few outlying eigenvalues are negative, and the projection's rank."""
    n = matrix.n
    if n > 2 * _SAMPLE_ROWS:
        rows = np.sort(run.generator(0).choice(n, _SAMPLE_ROWS, replace=False))
        part = DenseMatrix(matrix.to_dense()[np.ix_(rows, rows)], run.n_threads)
        rank = _look_at_spectrum(part, box.principal(rows), run)[1]
        # A rank this low grows only slowly with n, and landmarks find it for themselves.
        if rank < _SAMPLE_ROWS / (8 if n < landmarks.SMALLEST else 5):
            return False, rank * (n / _SAMPLE_ROWS) ** (1 / 6)
    with outer_team(run.n_threads):
        nodes, counts = spectral_density(matrix, run.generator(0))
    # The projection keeps the trace: lower all eigenvalues until the positive ones have it.
    shifts = np.linspace(0, max(-nodes[0], 0) * 2, 200)
    lost = np.minimum(nodes, shifts[:, None]) @ counts
    shift = 0.0 if box.trace is None else float(np.interp(0, lost, shifts))
    above = np.cumsum(counts[::-1])[::-1] - counts / 2
    rank, median = float(np.interp(shift, nodes, above)), np.interp(-n / 2, -above, nodes)
    # Lanczos is quick to find eigenvalues only if they stand clear of the rest.
    few = counts[nodes < 0].sum() <= 1.5 * most_negative_eigenvalues(n)
    return bool(few and -nodes[0] > median and rank > n / 2), rank
