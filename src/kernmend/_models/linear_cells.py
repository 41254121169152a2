"""The linear fill of a table of any length, which is fitted on a sample of its rows."""

from functools import cached_property

import numpy as np

from kernmend._core.memory import hold_memory, require_memory
from kernmend._core.progress import progress_bar
from kernmend._core.threads import blas_threads
from kernmend._models.imputation.job import Imputation
from kernmend._models.latent.predictor import MOST_FITTED_ROWS, sample_rows
from kernmend._models.linear import LinearFit, fit_linear
from kernmend._models.parts import Parts
from kernmend._models.spread import Spread
from kernmend._tables.cells import row_chunks
from kernmend._tables.holdout import Holdout
from kernmend._tables.scaling import observed_means

CELLS_PER_BATCH, _CELLS_FOR_SPREAD = 2**20, 2**19
# A fit's memory, and the part of it that stays in use.
_BYTES_PER_CELL, _BYTES_PER_ROW, _KEPT_BYTES_PER_CELL = 50, 2000, 24


def require_room_to_fit(n_rows: int, width: int, limit: int) -> None:
    needed = min(n_rows, MOST_FITTED_ROWS) * (_BYTES_PER_CELL * width + _BYTES_PER_ROW)
    require_memory(needed, limit, "The model", "pass fewer rows or columns")


class LinearCells:
    """Its fit is kept in `parts` under `name`. If it `is_plain`, it has latent factors alone."""

    def __init__(self, job: Imputation, parts: Parts, name: str, is_plain: bool) -> None:
        self.job, self._parts, self._name, self._is_plain = job, parts, name, is_plain

    @cached_property
    def rows(self) -> np.ndarray:
        return sample_rows(self.job.values, self.job.resources.rng("sample"))

    def sample(self) -> np.ndarray:
        is_whole = len(self.rows) == len(self.job.values)
        return self.job.standardised(self.job.values[slice(None) if is_whole else self.rows])

    @property
    def fit(self) -> LinearFit:
        def fit() -> LinearFit:
            job, (n_rows, width) = self.job, self.job.values.shape
            require_room_to_fit(n_rows, width, job.resources.memory_limit)
            hold_memory(_KEPT_BYTES_PER_CELL * len(self.rows) * width)
            sizes = np.broadcast_to(job.units.spread, width)
            shares_unit = self._is_plain or not job.units.spread.ndim
            with progress_bar("fit", job.resources.progress) as progress:
                return fit_linear(
                    self.sample(),
                    job.owners,
                    sizes if shares_unit else None,
                    job.resources,
                    progress,
                    self._is_plain,
                )

        return self._parts.fitted(self._name, fit)

    def conditional(self, data: np.ndarray, fold: int | None = None) -> tuple[np.ndarray, ...]:
        linear = self.fit.model if fold is None else self.fit.blind[fold]
        with blas_threads(1):
            if data.size <= 4 * CELLS_PER_BATCH:
                return linear.conditional(data, self.job.resources.n_threads)
            out = np.empty((2, *data.shape), np.float32)
            for rows in row_chunks(*data.shape, budget=CELLS_PER_BATCH):
                out[:, rows] = linear.conditional(data[rows], self.job.resources.n_threads)
        return tuple(out)

    def folds(self, values: np.ndarray) -> list[Holdout]:
        """The held-out cells, in a table with all rows."""
        places = (np.divmod(cells, values.shape[1]) for cells in self.fit.folds)
        return [Holdout(values, self.rows[i] * values.shape[1] + j) for i, j in places]

    def spread_of(self, guesses: np.ndarray) -> Spread:
        """Learn how far off a fill is from its standardised `guesses` at the held-out cells."""
        sample, p = self.sample(), self.job.values.shape[1]
        spread = Spread.plain(np.nan_to_num([np.fmin.reduce(sample), np.fmax.reduce(sample)]))
        variances = observed_means(sample * sample)
        sample, folds = sample[: max(_CELLS_FOR_SPREAD // p, 100)], self.fit.folds
        by_fold = np.split(guesses, np.cumsum(list(map(len, folds)), dtype=int))
        found = []
        for k, cells in enumerate(folds):
            is_used = cells < sample.size
            held = Holdout(sample, cells[is_used])
            training, guess = held.training(), by_fold[k][is_used]
            i, j = np.divmod(held.cells, p)
            variance = held.guesses(self.conditional(training, k)[1])
            varies = spread.extremes[0] < spread.extremes[1]
            is_judged = self.job.is_measured(self.rows[i], j) & varies[j]
            own = spread.signs(training, i, j, guess, variance), j, guess - held.truth
            found.append([x[is_judged] for x in own])
        if not sum(len(errors) for *_, errors in found):
            return spread
        signs, columns, errors = map(np.concatenate, zip(*found, strict=True))
        is_graded = ((spread.extremes[0] < sample) & (sample < spread.extremes[1])).any(axis=0)
        return spread.fitted(signs, columns, errors, is_graded, variances)
