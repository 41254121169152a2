"""The posterior mean of a Gaussian process over the cells.

Two cells covary by K[i, k] C[j, l], where K compares rows and C columns. Within a row there is
also noise, with covariance NUGGET C + JITTER I.
"""

import numpy as np
from numpy.typing import DTypeLike

from kernmend._core.errors import ConvergenceWarning, warn
from kernmend._core.tasks import check_cancelled
from kernmend._ext.tiles import product
from kernmend._gaussian.model import Gaussian
from kernmend._gaussian.observed import ObservedSolver
from kernmend._models.imputation.groups import in_groups
from kernmend._models.imputation.job import Imputation
from kernmend._models.imputation.problem import ImputeProblem, by_median
from kernmend._models.imputation.wide import estimate_wide
from kernmend._search.squares import pairwise_squares

NUGGET = 0.15
JITTER = 0.01
ROUGH, FINE = 0.05, 0.01
_LINEAR_SHARE = 0.1
_ROW_SHARPNESS, _COLUMN_SHARPNESS = 4, 1.5
_MOST_STEPS = 1000


def row_kernel(relative_squares: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return a Gaussian of the distances, half their median wide."""
    exponents = np.multiply(relative_squares, -_ROW_SHARPNESS, dtype=dtype)
    # The bound keeps subnormal numbers, which are slow, out of the products.
    return np.exp(np.maximum(exponents, -30, out=exponents), out=exponents)


def column_covariance(gaussian: Gaussian, fill: np.ndarray) -> np.ndarray:
    """Mix the fitted covariance with a kernel of the distances between the filled columns."""
    distances = by_median(np.sqrt(pairwise_squares(fill.T, 1)))
    local = gaussian.covariance.diagonal().mean() * np.exp(-_COLUMN_SHARPNESS * distances)
    return _LINEAR_SHARE * gaussian.covariance + (1 - _LINEAR_SHARE) * local


class Kriging:
    """Solves for one problem and one covariance of the columns, with any kernel of the rows."""

    def __init__(self, problem: ImputeProblem, gaussian: Gaussian, fill: np.ndarray) -> None:
        self._problem, self._mean = problem, gaussian.mean
        self._columns = column_covariance(gaussian, fill)
        jitter = JITTER * np.eye(len(self._columns))
        self._rows = ObservedSolver(problem.observed, problem.n_threads)
        self._rows.factor(self._columns + jitter)

    def _covariance_times(self, kernel: np.ndarray, table: np.ndarray) -> np.ndarray:
        mixed = product(kernel, table.astype(np.float32), self._problem.n_threads)
        return (mixed + NUGGET * table) @ self._columns + JITTER * table

    def from_fill(self, guide: np.ndarray, tol: float) -> np.ndarray:
        """Krige with the distances between the rows of `guide`.

        Conjugate gradients run on the observed cells, preconditioned row by row.
        """
        kernel = row_kernel(by_median(pairwise_squares(guide, self._problem.n_threads, np.float32)))
        observed = self._problem.observed
        residual = (self._problem.known - self._mean) * observed
        estimate, direction = np.zeros((2, *residual.shape))
        limit, energy = tol * np.linalg.norm(residual), 1.0
        for _ in range(_MOST_STEPS):
            check_cancelled()
            if np.linalg.norm(residual) <= limit:
                break
            gradient, previous = self._rows.solve(residual), energy
            energy = np.vdot(residual, gradient)
            direction *= energy / previous
            direction += gradient
            change = self._covariance_times(kernel, direction)
            change *= energy / np.vdot(direction, change)
            estimate += change
            change *= observed
            residual -= change
        else:
            warn(
                f"kriging did not settle in {_MOST_STEPS} steps; method='em' needs no such solve",
                ConvergenceWarning,
            )
        return self._problem.completed(estimate + self._mean)

    def first_fills(self) -> list[np.ndarray]:
        """Krige from the mean of the multi-scale fills, and from the Gaussian fill."""
        guides = self._problem.fills[0].mean(), self._problem.gaussian_fill
        return [self.from_fill(guide, ROUGH) for guide in guides]


def impute_kriging(problem: ImputeProblem) -> np.ndarray:
    kriging = Kriging(problem, problem.gaussian, problem.gaussian_fill)
    first, second = kriging.first_fills()
    return kriging.from_fill((first + second) / 2, FINE)


def estimate_by_kriging(job: Imputation) -> np.ndarray:
    return estimate_wide(job) if job.is_long_both_ways else in_groups(impute_kriging, job)
