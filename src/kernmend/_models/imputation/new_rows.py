"""Fill rows that were not in the table, from the completed table and without refitting."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from kernmend._gaussian.model import (
    MOST_COLUMNS,
    RIDGE,
    Gaussian,
    column_groups,
    conditional_means,
    fit_gaussian,
)
from kernmend._models.imputation.auto import natural_bounds
from kernmend._models.imputation.blend import Blend
from kernmend._models.imputation.em import RIDGE_FACTOR, RIDGE_STEPS, tuned_gaussian
from kernmend._models.imputation.forest import Trees
from kernmend._models.imputation.holdout import descend
from kernmend._models.imputation.job import BYTES_PER_CELL, Imputation, RowFiller
from kernmend._models.imputation.kriging import JITTER, NUGGET, column_covariance, row_kernel
from kernmend._models.imputation.local import local_means
from kernmend._models.imputation.problem import standardised
from kernmend._models.imputation.wide import WideRowModel
from kernmend._search.neighbours import tiles
from kernmend._search.squares import cross_squares, pairwise_squares, typical_distance
from kernmend._tables.cells import row_chunks
from kernmend._tables.holdout import at_most_rows, by_owner, hide_by_chance
from kernmend._tables.scaling import Units

_MOST_REFERENCE_ROWS, _FEWEST_REFERENCE_ROWS = 2000, 200
_BYTES_PER_PAIR = 32
_MOST_TRIAL_ROWS = 300
_HIDDEN_SHARE = 0.15
_EM_STEPS = 10
_TREES, _MOST_TREE_COLUMNS = 24, 150


def _gaussian(data: np.ndarray, filled: np.ndarray, ridge: float, n_threads: int) -> Gaussian:
    """Take the moments of the completed table, and let EM add the uncertainty of its fill."""
    (n, p), deviations = filled.shape, filled - filled.mean(axis=0)
    covariance = (deviations.T @ deviations + ridge * np.eye(p)) / (n + ridge)
    start, steps = Gaussian(filled.mean(axis=0), covariance), _EM_STEPS if n > p else 0
    return fit_gaussian(data, n_threads, ridge=ridge, start=start, max_iter=steps)


@dataclass(frozen=True)
class RowModel:
    """A blend of the Gaussian fill, local means, kriging and trees, each row on its own."""

    gaussian: Gaussian
    reference: np.ndarray
    width: float
    coefficients: np.ndarray
    covariance: np.ndarray
    weights: np.ndarray
    trees: Trees | None = None

    @classmethod
    def fit(
        cls,
        data: np.ndarray,
        filled: np.ndarray,
        owners: np.ndarray | None,
        most: int,
        seed: int,
        n_threads: int,
    ) -> "RowModel":
        """Tune on a fifth of the rows, with some of their cells hidden, and then use them all."""
        rng = np.random.default_rng(seed)
        order = rng.permutation(len(data))
        trial, rest = np.split(order, [min(len(data) // 5, _MOST_TRIAL_ROWS)])
        # Few rows are each tried with several sets of holes.
        trial = np.tile(trial, _MOST_TRIAL_ROWS // max(len(trial), _MOST_TRIAL_ROWS // 10))
        (held,) = by_owner(lambda x: [hide_by_chance(x, _HIDDEN_SHARE, rng)], data[trial], owners)
        if not len(held.cells):
            return cls._of(_gaussian(data, filled, RIDGE, n_threads), filled[:most], n_threads)
        queries, tried = held.training(), {}

        def loss(point: tuple[int, ...]) -> float:
            tried[point] = _gaussian(
                data[rest], filled[rest], RIDGE * RIDGE_FACTOR ** point[0], n_threads
            )
            return held.loss(tried[point].fill(queries, n_threads))

        best = descend(loss, [RIDGE_STEPS])

        def built(gaussian: Gaussian, rows: np.ndarray) -> "RowModel":
            model, seen = (
                cls._of(gaussian, filled[rows[:most]], n_threads),
                ~np.isnan(data[rows[:most]]),
            )
            trees = Trees(model.reference, seen, owners, seed)
            return replace(model, trees=trees if data.shape[1] <= _MOST_TREE_COLUMNS else None)

        fills = built(tried[best], rest)._candidates(queries, n_threads)
        weights = Blend.fit([held], [fills], owners).weights
        gaussian = _gaussian(data, filled, RIDGE * RIDGE_FACTOR ** best[0], n_threads)
        return replace(built(gaussian, order), weights=weights)

    @classmethod
    def _of(cls, gaussian: Gaussian, reference: np.ndarray, n_threads: int) -> "RowModel":
        squares = pairwise_squares(reference, n_threads)
        width = typical_distance(squares)
        kernel = row_kernel(squares / width, float) + NUGGET * np.eye(len(reference))
        coefficients = linalg.cho_solve(linalg.cho_factor(kernel), reference - gaussian.mean)
        # A new row is less certain than a fitted one, so its own process outweighs the jitter.
        jitter = JITTER / (2 * NUGGET) * np.eye(reference.shape[1])
        covariance = column_covariance(gaussian, reference) + jitter
        return cls(gaussian, reference, width, coefficients, covariance, np.array([1.0, 0, 0, 0]))

    def _smooth(self, data: np.ndarray, n_threads: int) -> list[np.ndarray]:
        linear = self.gaussian.fill(data, n_threads)
        few, many = local_means(data, self.reference)
        kriged = (linear + few) / 2
        for _ in range(2):
            kernel = row_kernel(
                cross_squares(kriged, self.reference, n_threads) / self.width, float
            )
            expected = self.gaussian.mean + kernel @ self.coefficients
            kriged = conditional_means(data, expected, self.covariance, n_threads)
        return [linear, few, many, kriged]

    def _candidates(self, data: np.ndarray, n_threads: int) -> list[np.ndarray]:
        parts = tiles(np.arange(len(data)), len(self.reference) // 4 + 1)
        fills = list(np.concatenate([self._smooth(data[rows], n_threads) for rows in parts], 1))
        if self.trees:
            guide = (fills[0] + fills[1] + fills[3]) / 3
            fills += self.trees.fill(guide, np.isnan(data), _TREES, n_threads)
        return fills

    def fill(self, data: np.ndarray, n_threads: int) -> np.ndarray:
        parts = row_chunks(*data.shape, least=len(self.reference))
        return np.vstack([Blend(self.weights)(self._candidates(data[r], n_threads)) for r in parts])


@dataclass(frozen=True)
class ColumnGroups:
    """A model of the standardised rows for each group of columns."""

    units: Units
    models: list[tuple[np.ndarray, RowFiller]]
    bounds: tuple[np.ndarray | float, np.ndarray | float] = (-np.inf, np.inf)

    @classmethod
    def of_blends(cls, job: Imputation, filled: np.ndarray) -> "ColumnGroups":
        data, filled = (standardised(at_most_rows(x), job.units) for x in (job.values, filled))
        if job.is_long_both_ways or data.shape[1] > MOST_COLUMNS:
            wide = np.arange(data.shape[1]), WideRowModel.fit(job, data, filled)
            return cls(job.units, [wide], natural_bounds(job.values))
        spare = job.settings.memory_limit - BYTES_PER_CELL * job.values.size
        most = int(
            np.clip(
                np.sqrt(max(spare, 0) / _BYTES_PER_PAIR),
                _FEWEST_REFERENCE_ROWS,
                _MOST_REFERENCE_ROWS,
            )
        )
        model = RowModel.fit(
            data, filled, job.owners, most, job.settings.seed, job.settings.n_threads
        )
        return cls(job.units, [(np.arange(data.shape[1]), model)], natural_bounds(job.values))

    @classmethod
    def of_gaussians(cls, job: Imputation, filled: np.ndarray) -> "ColumnGroups":
        whole = job.scaled()
        rows = np.arange(len(whole.data))
        parts = [(g, whole.part(rows, g)) for g in column_groups(whole.data)]
        return cls(job.units, [(group, tuned_gaussian(part)) for group, part in parts])

    def fill(self, values: np.ndarray, n_threads: int) -> np.ndarray:
        data = standardised(values, self.units)
        for group, model in self.models:
            data[:, group] = model.fill(data[:, group], n_threads)
        return self.units.restore(data).clip(*self.bounds)
