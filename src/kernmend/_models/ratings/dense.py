"""The ratings model as the model of the cells of a dense table."""

import numpy as np

from kernmend._core.threads import blas_threads
from kernmend._models.cells import Rows
from kernmend._models.imputation.job import Imputation
from kernmend._models.moments import Moments
from kernmend._models.parts import Parts
from kernmend._models.ratings.cells import observed_cells
from kernmend._models.ratings.model import RatingsFit, fit_ratings


class RatingsCells:
    """Answers as a `CellModel` does. Each row is filled from itself alone, and never refined."""

    smaller_window = None

    def __init__(self, job: Imputation, parts: Parts) -> None:
        self.job, self._parts = job, parts

    def fitted_rows(self, rows: Rows, with_std: bool, is_refined: bool = True) -> Moments:
        return self.new_rows(self.job.values[rows], with_std)

    def new_rows(self, values: np.ndarray, with_std: bool, is_refined: bool = True) -> Moments:
        model = self._fit.model
        with blas_threads(1):
            rows = model.scores(observed_cells(values), self.job.resources.n_threads)
            mean = rows.means @ model.basis.T
            mean = mean.clip(*model.extremes, out=mean).astype(values.dtype, copy=False)
            if not with_std:
                return Moments(mean, np.zeros(()))
            left, right = model.variance_factors(rows)
            return Moments(mean, np.sqrt(left @ right.T) * model.scale * np.isnan(values))

    def held_out(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._fit.rows, self._fit.columns, self._fit.guesses

    def shares(self, is_refined: bool) -> dict[str, float]:
        return {"ratings": 1.0}

    def core_share(self, is_refined: bool) -> float:
        return 1.0

    def fit_linear(self) -> None:
        _ = self._fit

    @property
    def _fit(self) -> RatingsFit:
        cells, resources = self.job.values, self.job.resources
        return self._parts.fitted("ratings", lambda: fit_ratings(observed_cells(cells), resources))
