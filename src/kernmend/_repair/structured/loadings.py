"""The nearest matrix of a given rank, V V', or with a few common factors, V V' + a diagonal.

Neither problem is convex. The descent starts from the principal components, so it never ends
further away than they are, and tries other starts where the first answer leaves room for doubt.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy import linalg

from kernmend._core.linalg import matmul
from kernmend._core.matrices.spectrum import has_cholesky
from kernmend._core.threads import blas_threads_for
from kernmend._repair.solving.quasi_newton import descend, inner
from kernmend._repair.solving.run import Solution, SolverRun
from kernmend._repair.solving.task import Task
from kernmend._repair.structured.descent import Fit, Point

# A quasi-Newton step understates the error along flat directions by about this much.
_ERROR_PER_STEP = 10
# Small matrices have the worst local minima. From about 200 rows, the first start was the best in
# every trial, so the starts together cover only this many entries.
_MOST_STARTS, _ENTRIES_FOR_STARTS = 12, 2**15
_MATRICES_NEEDED, _FACTORS_NEEDED = 5, 45


def loadings_memory(n: int, dtype: np.dtype, run: SolverRun) -> int:
    return 8 * n * (_MATRICES_NEEDED * n + _FACTORS_NEEDED * min(run.width, n))


def solve_rank(task: Task) -> Solution:
    return _solve(task, "rank", tops_up=False)


def solve_factors(task: Task) -> Solution:
    return _solve(task, "n_factors", tops_up=True)


def _solve(task: Task, option: str, *, tops_up: bool) -> Solution:
    box, run = task.problem.box, task.run
    if task.problem.user_box.can_bind:
        raise ValueError(
            f"{option} cannot be combined with fixed entries, or with bounds that can bind; give "
            "the entries that matter large weights instead"
        )
    target, (lowest, highest) = task.matrix.to_dense().astype(float, copy=False), box.diagonal.T
    fit = Fit(target, task.weights, 0 * lowest if tops_up else lowest, highest, tops_up)
    width = min(run.width, len(target))
    with blas_threads_for(len(target), run.n_threads):
        best, error = _best_of_starts(fit, width, run)
        factor = _principal_axes(best.factor)
    squares = np.vecdot(factor, factor)
    extra = np.clip(target.diagonal(), lowest, highest) - squares if tops_up else 0 * squares
    return Solution(error, factor=factor, extra_diagonal=np.maximum(extra, 0))


def _best_of_starts(fit: Fit, width: int, run: SolverRun) -> tuple[Point, float]:
    count = min(max(_ENTRIES_FOR_STARTS // fit.target.size, 1), _MOST_STARTS)
    found: list[tuple[Point, float]] = []
    for start in islice(_starts(fit, width, run.generator(0)), count):
        point, error = _minimum_from(start, run)
        # The same minimum again must not replace a converged one.
        if not found or point.objective < found[-1][0].objective * (1 - 1e-9):
            found.append((point, error))
        if count == 1 or run.must_stop or _is_clear(found[-1][0]):
            break
    return found[-1]


def _minimum_from(start: Point, run: SolverRun) -> tuple[Point, float]:
    fit = start.fit
    if start.factor.shape[1] == 1 and (fit.shortest > 0).any():
        start = fit.at(_best_signs(fit, start.factor[:, 0])[:, None])
    for point, step in descend(start):
        error = _ERROR_PER_STEP * point.relative_size(step)
        if run.step(error, dict) or error <= run.tol / 10:
            break
    return point, error


def _starts(fit: Fit, width: int, rng: np.random.Generator) -> Iterator[Point]:
    """The leading components, and then random mixtures of these and the next few."""
    n, wide = len(fit.target), min(2 * width + 2, len(fit.target))
    yield _from_components(fit, _components(fit.target, width), rng)
    components = _components(fit.target, wide)
    while True:
        mixed = matmul(
            components, linalg.qr(rng.standard_normal((wide, width)), mode="economic")[0]
        )
        noise = rng.standard_normal((n, width)) * np.sqrt(np.vecdot(mixed, mixed) / width)[:, None]
        yield _from_components(fit, mixed + 0.3 * noise, rng)


def _components(matrix: np.ndarray, count: int) -> np.ndarray:
    n = len(matrix)
    values, vectors = linalg.eigh(matrix, subset_by_index=(n - count, n - 1), check_finite=False)
    if len(values) < count:  # LAPACK's subset drivers can lose eigenvalues that tie
        values, vectors = (part[..., n - count :] for part in linalg.eigh(matrix, driver="evd"))
    # A column of zeros would never grow.
    least = 1e-14 * (np.abs(values).max() or 1)
    return np.ascontiguousarray(vectors * np.sqrt(np.maximum(values, least)))


def _from_components(fit: Fit, components: np.ndarray, rng: np.random.Generator) -> Point:
    """Stretch the rows to the diagonal; with factors, only if that is nearer."""
    diagonal = np.clip(fit.target.diagonal(), fit.shortest, fit.longest)
    if (empty := np.vecdot(components, components) <= 1e-24 * diagonal).any():
        noise = rng.standard_normal(components[empty].shape)
        components[empty] = 1e-6 * noise * np.sqrt(diagonal[empty, None])
    squares = np.vecdot(components, components)
    stretched = components * np.sqrt(diagonal / np.where(squares > 0, squares, 1))[:, None]
    return min(map(fit.at, (components, stretched)), key=lambda point: point.objective)


def _best_signs(fit: Fit, column: np.ndarray) -> np.ndarray:
    """At rank 1 a row cannot turn, only flip: flip the worst while that helps."""
    pulls = fit.target.copy() if fit.weights is None else fit.target * fit.weights
    np.fill_diagonal(pulls, 0)
    column = column.copy()
    pull, rounding = pulls @ column, 1e-12 * np.abs(pulls).max() * inner(column, column)
    while (agreement := pull * column).min() < -rounding:
        i = agreement.argmin()
        column[i] *= -1
        pull += 2 * column[i] * pulls[i]
    return column


def _is_clear(point: Point) -> bool:
    """Whether what is left over is weaker than the weakest column.

    For a limit on the rank, without weights, that proves the minimum to be global.
    Factors have no such proof, so they must be twice as strong.
    """
    fit, roots = point.fit, np.sqrt(point.fit.row_weights)
    slack = fit.residual(point.factor, slice(0, len(roots)))
    if fit.weights is not None:
        slack *= fit.weights
        slack /= roots
        slack /= roots[:, None]
    weakest = point.strengths[0] / (2 if fit.tops_up else 1) + 1e-7 * point.strengths[-1]
    slack.ravel()[:: len(roots) + 1] += point.multipliers / fit.row_weights + weakest
    return has_cholesky(slack, overwrite=True)


def _principal_axes(factor: np.ndarray) -> np.ndarray:
    """Rotate to orthogonal columns, the strongest first, each with a sum that is not negative."""
    turned = matmul(factor, linalg.eigh(matmul(factor.T, factor))[1][:, ::-1])
    return turned * np.where(turned.sum(axis=0) < 0, -1, 1)
