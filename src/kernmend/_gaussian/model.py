"""A Gaussian model of the rows of an incomplete table, fitted by EM."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from kernmend._core.tasks import check_cancelled
from kernmend._core.threads import outer_team
from kernmend._gaussian.expectation import Density, IncompleteRows
from kernmend._gaussian.observed import ObservedSolver
from kernmend._search.neighbours import similar_groups
from kernmend._tables.cells import row_chunks
from kernmend._tables.holdout import at_most_rows
from kernmend._tables.scaling import centred, observed_means

# The cost of a row grows with the cube of the width, so wider tables are cut into groups.
MOST_COLUMNS = 400
# Light, because distances in a fill that is less shrunk find better neighbours.
RIDGE = 2.0
_ENTRIES_PER_CHUNK = 2**25
_WORK_PER_FIT = 1e10


def _chunks(data: np.ndarray) -> list[slice]:
    return row_chunks(len(data), data.shape[1] ** 2, budget=_ENTRIES_PER_CHUNK, least=64)


def conditional_means(
    data: np.ndarray, mean: np.ndarray, covariance: np.ndarray, n_threads: int
) -> np.ndarray:
    """Fill the holes of rows with this covariance. `mean` is one row, or one for each."""
    filled, mean = data.astype(float), np.broadcast_to(mean, data.shape)
    for rows in _chunks(data):
        check_cancelled()
        observed = ~np.isnan(data[rows])
        solver = ObservedSolver(observed, n_threads).factor(covariance)
        expected = mean[rows] + solver.complete(np.where(observed, data[rows] - mean[rows], 0))
        np.copyto(filled[rows], expected, where=~observed)
    return filled


@dataclass(frozen=True)
class Gaussian:
    mean: np.ndarray
    covariance: np.ndarray

    def fill(self, data: np.ndarray, n_threads: int) -> np.ndarray:
        return conditional_means(data, self.mean, self.covariance, n_threads)

    def variances(self, data: np.ndarray) -> np.ndarray:
        """Return the conditional variance of each hole of a narrow table, and zero elsewhere."""
        holes, out = np.isnan(data), np.zeros(data.shape)
        precision, identity = np.linalg.inv(self.covariance), np.eye(data.shape[1])
        for rows in row_chunks(len(data), identity.size):
            blocks = np.where(holes[rows, None] & holes[rows, :, None], precision, identity)
            out[rows] = np.linalg.inv(blocks).diagonal(axis1=1, axis2=2) * holes[rows]
        return out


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
    data = at_most_rows(data)
    data = data[~np.isnan(data).all(axis=1)] if not np.isnan(data).all() else data
    observed, deviations = ~np.isnan(data), centred(data)
    variance = np.vdot(deviations, deviations) / max(observed.sum(), 1)
    prior = max(variance, 1e-12) * np.eye(data.shape[1])
    model = start or _from_pairs(data, deviations, prior)
    rows = IncompleteRows(np.asarray(data, float), n_threads)
    for _ in range(min(max_iter, _affordable_rounds(observed))):
        check_cancelled()
        with outer_team(n_threads):
            sums = rows.moments(Density.of(model.mean, model.covariance))
        scatter = sums.scatter - np.outer(sums.total, sums.total) / len(data)
        covariance = (scatter + ridge * prior) / (len(data) + ridge)
        change = np.linalg.norm(covariance - model.covariance) / np.linalg.norm(covariance)
        model = Gaussian(model.mean + sums.total / len(data), covariance)
        if change < tol:
            break
    return model


def _affordable_rounds(observed: np.ndarray) -> int:
    """Limit EM on wide tables, where a round is dear and the late ones add little."""
    counts = observed.sum(axis=1, dtype=float)
    work = min(np.sum(counts**3), np.sum((observed.shape[1] - counts) ** 3))
    return max(6, int(_WORK_PER_FIT / (work + observed.size * observed.shape[1])))


def _from_pairs(data: np.ndarray, deviations: np.ndarray, prior: np.ndarray) -> Gaussian:
    """Start from the pairwise covariances, with the eigenvalues that are noise levelled."""
    seen = (~np.isnan(data)).astype(float)
    values, vectors = linalg.eigh(deviations.T @ deviations / (seen.T @ seen + 1))
    noise = max(-values[0], 0)
    signal = np.where(values > noise, values, 0)
    level = max(0.5 * (values.mean() - signal.mean()), 0.05 * prior[0, 0], 0.1 * noise)
    return Gaussian(observed_means(data), (vectors * (signal + level)) @ vectors.T)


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
