"""Finish a problem with bounds from a nearly right factor N of its slack, with no decomposition.

For the slack N N', the best matrix in the box is X = clip(A + N N'), so no list of active bounds is
needed. The dual objective has the gradient X N, and its minimum is the answer if X is then PSD.
Far from the answer the active bounds change too often, and Newton's method is the faster.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import linalg

from kernmend._core.linalg import eigenpairs, matmul
from kernmend._core.matrices.subspace import Subspace
from kernmend._repair.dense.dual import DualProblem
from kernmend._repair.solving.quasi_newton import cached_rows, descend, inner
from kernmend._repair.solving.run import SolverRun

_FEWEST_ROWS = 250
# The descent gives up unless so many steps shrink the misfit by this factor.
_WINDOW, _LEAST_FALL, _MOST_STEPS = 20, 8.0, 120
# The most eigenvectors of X that the preconditioner knows, if they exceed its diagonal so much.
_STRONG_COUNT, _STRONG_SIZE = 12, 2.0


def is_narrow(n: int, rank: int) -> bool:
    """Whether a slack of this rank has a preconditioner that costs less than a decomposition."""
    return n >= _FEWEST_ROWS and 0 < rank * rank <= 2 * n


def settle_slack(
    problem: DualProblem, factor: np.ndarray, limit: float, run: SolverRun
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return multipliers, and N if X is then within `limit` of zero on its columns."""
    misfits = []
    first = _point(problem, factor, _Curvature(problem, factor, run))
    for point, _ in islice(descend(first), _MOST_STEPS):
        misfits.append(point.misfit())
        is_slow = len(misfits) > _WINDOW and misfits[-1 - _WINDOW] < _LEAST_FALL * misfits[-1]
        if misfits[-1] <= limit or is_slow:
            break
    dense = np.empty((problem.n, problem.n))
    for rows, shifted, clipped in _bands(problem, point.factor):
        np.subtract(clipped, shifted, out=dense[rows])
    return problem.adopt_dense(dense), point.factor if misfits[-1] <= limit else None


def _bands(
    problem: DualProblem, factor: np.ndarray
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Yield rows of A + N N' and of X."""
    lower, upper = problem.box.matrices
    for rows in cached_rows(problem.n):
        shifted = matmul(factor[rows], factor.T)
        shifted += problem.given[rows]
        clipped = np.maximum(shifted, lower[rows])
        np.minimum(clipped, upper[rows], out=clipped)
        diagonal = slice(rows.start, None, problem.n + 1)
        clipped.ravel()[diagonal] = shifted.ravel()[diagonal].clip(*problem.box.diagonal[rows].T)
        yield rows, shifted, clipped


class _Curvature:
    """The inverse of a model of the Hessian: a block for each row of N, and X's strong part.

    A row's block sums the outer products of the rows with which its entries are free.
    """

    def __init__(self, problem: DualProblem, factor: np.ndarray, run: SolverRun) -> None:
        (n, k), single = factor.shape, factor.astype(np.float32)
        matrix, free = np.empty((2, n, n), np.float32)
        for rows, shifted, clipped in _bands(problem, factor):
            matrix[rows], free[rows] = clipped, clipped == shifted
        strong, diagonal = _strong_part(matrix, run), np.abs(matrix.diagonal())
        weak = np.maximum(diagonal - np.vecdot(strong, strong), 0.01 * diagonal)
        blocks = matmul(free, _outer_rows(single)).reshape(n, k, k)
        del matrix, free
        own = blocks.reshape(n, -1)[:, :: k + 1]
        own += (weak + 1e-6 * (own.sum(axis=1) + diagonal.mean()) + 1e-30)[:, None]
        for rows in cached_rows(n):
            blocks[rows] = np.linalg.inv(blocks[rows])
        self._inverses, self._strong, r = blocks, strong, strong.shape[1]
        # Woodbury's formula adds the strong part.
        core = matmul(_outer_rows(strong).T, blocks.reshape(n, -1)).reshape(r, r, k, k)
        core = core.transpose(0, 2, 1, 3).reshape(r * k, r * k) + np.eye(r * k)
        self._core = linalg.lu_factor(core, check_finite=False)

    def solve(self, slope: np.ndarray) -> np.ndarray:
        step = self._by_rows(slope.astype(np.float32))
        along = linalg.lu_solve(
            self._core, matmul(self._strong.T, step).ravel(), check_finite=False
        )
        along = along.reshape(-1, slope.shape[1]).astype(np.float32)
        return np.subtract(step, self._by_rows(matmul(self._strong, along)), dtype=float)

    def _by_rows(self, rows: np.ndarray) -> np.ndarray:
        return np.matmul(self._inverses, rows[:, :, None])[:, :, 0]


def _outer_rows(rows: np.ndarray) -> np.ndarray:
    return (rows[:, :, None] * rows[:, None, :]).reshape(len(rows), -1)


def _strong_part(matrix: np.ndarray, run: SolverRun) -> np.ndarray:
    """Return a rough factor of the largest eigenpairs, with at least one column."""
    guess = run.generator(2).standard_normal((len(matrix), _STRONG_COUNT + 4), np.float32)
    space = Subspace(lambda block: -matmul(matrix, block), guess, 1)
    for _ in range(3):
        space.expand(space.lowest(guess.shape[1]).residuals)
    values, vectors, _ = space.lowest(_STRONG_COUNT)
    count = max(np.count_nonzero(-values > _STRONG_SIZE * matrix.diagonal().mean()), 1)
    return vectors[:, :count] * np.sqrt(np.abs(values[:count]))


@dataclass
class _Point:
    problem: DualProblem
    curvature: _Curvature
    factor: np.ndarray
    objective: float
    slope: np.ndarray

    def moved(self, step: np.ndarray) -> "_Point":
        return _point(self.problem, self.factor + step, self.curvature)

    def settle(self) -> "_Point":
        return self

    def preconditioned(self, slope: np.ndarray) -> np.ndarray:
        return self.curvature.solve(slope)

    def along_limits(self, step: np.ndarray) -> np.ndarray:
        return step

    def misfit(self) -> float:
        """On each eigenvector of the slack, either the slack or X must vanish."""
        values, axes = eigenpairs(matmul(self.factor.T, self.factor))
        values = np.maximum(values, 1e-300)
        images = linalg.norm(matmul(self.slope, axes), axis=0) / np.sqrt(values)
        return float(linalg.norm(np.minimum(images, values)))


def _point(problem: DualProblem, factor: np.ndarray, curvature: _Curvature) -> _Point:
    objective, slope = 0.0, np.empty_like(factor)
    for rows, shifted, clipped in _bands(problem, factor):
        objective += inner(clipped, shifted) / 2 - inner(clipped, clipped) / 4
        slope[rows] = matmul(clipped, factor)
    return _Point(problem, curvature, factor, objective, slope)
