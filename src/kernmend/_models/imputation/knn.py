"""The median of the nearest rows that observe the cell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernmend._core.memory import require_memory
from kernmend._core.tasks import check_cancelled
from kernmend._ext.edges import first_observed
from kernmend._models.imputation.constants import means
from kernmend._models.imputation.groups import MOST_EXACT_ROWS
from kernmend._models.imputation.holdout import make_folds
from kernmend._models.imputation.job import Imputation
from kernmend._models.imputation.problem import ImputeProblem
from kernmend._search.neighbours import NOTHING_SHARED, similar_groups, squared_distances, tiles
from kernmend._tables.holdout import at_most_rows
from kernmend._tables.scaling import Units, centred

_CHOICES = (5, 1, 3, 9, 15)
_MOST_DONORS = 5 * MOST_EXACT_ROWS
# The terms of the distances, and a tile of them with its order.
_BYTES_PER_CELL, _BYTES_PER_DONOR = 88, 2560


def _medians(donated: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    ordered = np.sort(donated, axis=1)  # NaN sorts last
    counts, cells = np.sum(~np.isnan(ordered), axis=1), np.arange(len(ordered))
    low, high = ordered[cells, (counts - 1) // 2], ordered[cells, counts // 2]
    return np.where(counts > 0, low / 2 + high / 2, fallback)


def neighbour_medians(
    queries: np.ndarray,
    reference: np.ndarray,
    values: np.ndarray,
    fallback: np.ndarray,
    counts: Sequence[int],
    wanted: np.ndarray,
) -> np.ndarray:
    """Return, for each number of neighbours in `counts`, the estimates of the `wanted` cells.

    `queries` are compared with `reference` over the cells they share. The medians are taken from
    `values`, the reference in its own units. A cell with no donor takes its column's `fallback`.
    """
    needed = _BYTES_PER_CELL * (reference.size + queries.size) + _BYTES_PER_DONOR * len(reference)
    require_memory(needed, None, "Imputing from the nearest rows", "raise memory_limit")
    distances = squared_distances(np.vstack([reference, queries]))
    donors, values = np.arange(len(reference)), np.ascontiguousarray(values, float)
    estimates = [np.empty((len(counts), 0))]
    for rows in tiles(np.flatnonzero(wanted.any(axis=1)), len(reference)):
        check_cancelled()
        # Rounding makes ties of distances that are equal but for the order of summation.
        tile = distances(rows + len(reference), donors).round(9)
        order = np.argsort(tile, axis=1, kind="stable")
        order[np.take_along_axis(tile, order, axis=1) >= NOTHING_SHARED / 2] = -1
        i, j = (np.ascontiguousarray(index) for index in np.nonzero(wanted[rows]))
        donated = first_observed(values, order, i, j, min(max(counts), len(reference)))
        estimates.append(np.array([_medians(donated[:, :k], fallback[j]) for k in counts]))
    return np.concatenate(estimates, axis=1)


def _donor_count(job: Imputation, problem: ImputeProblem) -> int:
    """Choose the number of neighbours on held-out cells, unless it is given."""
    if job.n_neighbors:
        return job.n_neighbors
    problem = problem.with_data(at_most_rows(problem.data, MOST_EXACT_ROWS))
    losses = np.zeros(len(_CHOICES))
    for fold in make_folds(problem):
        data, wanted = fold.problem.data, problem.observed & ~fold.problem.observed
        guesses = neighbour_medians(data, data, data, np.zeros(data.shape[1]), _CHOICES, wanted)
        losses += np.sum((guesses - fold.truth) ** 2, axis=1)
    return _CHOICES[losses.argmin()]


def estimate_from_neighbours(job: Imputation) -> np.ndarray:
    problem, values, fallback = job.scaled(), job.values, means(job.values)
    data, groups = problem.data, [np.arange(len(values))]
    if len(data) > _MOST_DONORS:
        groups = similar_groups(centred(data), MOST_EXACT_ROWS, np.random.default_rng(0))
    estimate, k = np.zeros(data.shape), _donor_count(job, problem)
    for rows in groups:
        part, holes = data[rows], np.isnan(data[rows])
        i, j = np.nonzero(holes)
        estimate[rows[i], j] = neighbour_medians(part, part, values[rows], fallback, [k], holes)[0]
    return estimate


@dataclass(frozen=True)
class Donors:
    units: Units
    rows: np.ndarray
    fallback: np.ndarray
    count: int

    @classmethod
    def of(cls, job: Imputation) -> "Donors":
        count = _donor_count(job, job.scaled())
        return cls(job.units, at_most_rows(job.values).copy(), means(job.values), count)

    def fill(self, values: np.ndarray, n_threads: int) -> np.ndarray:
        estimate, holes = np.zeros(values.shape), np.isnan(values)
        queries, reference = (self.units.standardised(x) for x in (values, self.rows))
        estimate[holes] = neighbour_medians(
            queries, reference, self.rows, self.fallback, [self.count], holes
        )[0]
        return estimate
