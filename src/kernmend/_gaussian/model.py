"""A Gaussian model of the rows of an incomplete table, fitted by EM."""

from dataclasses import dataclass

import numpy as np

from kernmend._core.threads import blas_threads_for
from kernmend._ext.conditional import Patterns, centre
from kernmend._gaussian.algebra import inverted
from kernmend._gaussian.em import Step, maximise
from kernmend._gaussian.expectation import Density, IncompleteRows
from kernmend._search.neighbours import similar_groups
from kernmend._tables.holdout import at_most_rows
from kernmend._tables.scaling import centred

# The cost of a row grows with the cube of the width, so wider tables are cut into groups.
MOST_COLUMNS = 400
# Light, because distances in a fill that is less shrunk find better neighbours.
RIDGE = 2.0
_WORK_PER_FIT = 3e9


@dataclass(frozen=True)
class Gaussian:
    """`precision` is the inverse of the covariance. If it is None, each call computes it."""

    mean: np.ndarray
    covariance: np.ndarray
    precision: np.ndarray | None = None

    def fill(self, data: np.ndarray, n_threads: int) -> np.ndarray:
        """Return the rows with each hole's conditional mean."""
        return self._condition(data, n_threads, None)

    def conditional(self, data: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the filled rows, and the conditional variance of each hole; zero elsewhere."""
        variances = np.zeros(data.shape)
        return self._condition(data, n_threads, variances), variances

    def _condition(
        self, data: np.ndarray, n_threads: int, variances: np.ndarray | None
    ) -> np.ndarray:
        data, filled = np.ascontiguousarray(data, float), np.empty(data.shape)
        if (precision := self.precision) is None:
            with blas_threads_for(len(self.mean), 1):
                precision = inverted(self.covariance)[0]
        mean, covariance = (
            np.ascontiguousarray(self.mean, float),
            np.asarray(self.covariance, float),
        )
        patterns = Patterns(np.isnan(data).view(np.uint8), None, 0)
        model = Density(mean, covariance, precision, 0.0)
        model.sweep(patterns, data, n_threads, filled=filled, variances=variances)
        return filled


def fit_gaussian(
    data: np.ndarray,
    n_threads: int,
    *,
    ridge: float = RIDGE,
    start: Gaussian | None = None,
    tol: float = 2e-3,
    max_iter: int = 100,
) -> Gaussian:
    """Run EM until the covariance changes by less than a relative `tol`.

    `ridge` pseudo-samples of uncorrelated columns keep the covariance positive definite.
    """
    data = np.ascontiguousarray(at_most_rows(data), float)
    means, deviations, seen, counts = centre(data)
    if counts.any() and not counts.all():
        data = data[counts > 0]
    n, p = data.shape
    rows = IncompleteRows(data, n_threads)

    def step(mean: np.ndarray, covariance: np.ndarray) -> Step:
        model = Density.of(mean, covariance)
        sums = rows.moments(model)
        scatter, shift = sums.scatter + prior, sums.total / n
        objective = sums.deviance + np.vdot(scatter, model.precision)
        scatter -= n * (shift[:, None] * shift)
        scatter /= n + ridge
        moved = scatter - covariance
        change = (np.vdot(moved, moved) / np.vdot(scatter, scatter)) ** 0.5
        return Step(mean + shift, scatter, change, objective + ridge * model.log_determinant)

    with blas_threads_for(p, 1):
        variance = max(np.vdot(deviations, deviations) / max(counts.sum(), 1), 1e-12)
        prior = ridge * variance * np.eye(p)
        start = start or Gaussian(means, _from_pairs(deviations, seen, variance))
        del deviations, seen
        most = min(max_iter, _affordable_rounds(counts, p))
        fit = maximise(step, start.mean, start.covariance, tol, most)[0]
        return Gaussian(fit.mean, fit.covariance, inverted(fit.covariance)[0])


def _affordable_rounds(counts: np.ndarray, p: int) -> int:
    """Limit EM on wide tables, where a round is dear and the late ones add little."""
    sizes = np.minimum(counts, p - counts)
    return max(6, int(_WORK_PER_FIT / (sizes @ sizes**2 + len(counts) * p * p + 1)))


def _from_pairs(deviations: np.ndarray, seen: np.ndarray, variance: float) -> np.ndarray:
    """Return the pairwise covariances, with the eigenvalues that are noise levelled."""
    values, vectors = np.linalg.eigh(deviations.T @ deviations / (seen.T @ seen + 1))
    noise = max(-values[0], 0)
    signal = values * (values > noise)
    level = max(0.5 * (values - signal).sum() / len(values), 0.05 * variance, 0.1 * noise)
    root = vectors * np.sqrt(signal + level)
    return root @ root.T


def column_groups(data: np.ndarray) -> list[np.ndarray]:
    """Cut the columns into groups of similar ones that are narrow enough for a Gaussian."""
    if data.shape[1] <= MOST_COLUMNS:
        return [np.arange(data.shape[1])]
    return similar_groups(centred(data).T, MOST_COLUMNS, np.random.default_rng(0))


def quick_fill(data: np.ndarray, n_threads: int) -> np.ndarray:
    """Fill the holes after a few rounds of EM on a sample, with the long axis as samples."""
    if len(data) < data.shape[1]:
        return quick_fill(np.ascontiguousarray(data.T), n_threads).T
    filled = data.astype(float)
    for columns in column_groups(data):
        if np.isnan(part := filled.take(columns, axis=1)).any():
            model = fit_gaussian(at_most_rows(part, 3000), n_threads, max_iter=4)
            filled[:, columns] = model.fill(part, n_threads)
    return filled
