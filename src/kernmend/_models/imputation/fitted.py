"""An imputation that is kept, to fill further rows."""

from typing import Any

import numpy as np

from kernmend._core.threads import blas_threads
from kernmend._models.imputation.constants import Constants
from kernmend._models.imputation.job import Imputation, ImputeSettings
from kernmend._models.imputation.knn import Donors
from kernmend._models.imputation.new_rows import ColumnGroups
from kernmend._models.imputation.pipeline import Pipeline
from kernmend._tables.scaling import with_holes_from
from kernmend._tables.table import Table


def _row_keys(values: np.ndarray) -> np.ndarray:
    """Return one sortable key per row; all NaNs are equal, and so are both zeros."""
    canonical = np.where(np.isnan(values), np.nan, values.astype(float) + 0.0)
    return np.ascontiguousarray(canonical).view(f"V{8 * values.shape[1]}").ravel()


class FittedImputation:
    """Fills any rows with the columns of a table, each independently of the others.

    A row of the table itself gets the fill that `impute` gives it.
    """

    def __init__(
        self,
        table: Table,
        settings: ImputeSettings,
        pipeline: Pipeline | None = None,
        job: Imputation | None = None,
    ) -> None:
        """Without a `pipeline`, the table is all real numbers and gets expected values."""
        job = pipeline.job if pipeline else job or Imputation(table, settings)
        self.method, self.units = settings.method, job.units
        self.filled = pipeline.filled if pipeline else job.filled()
        self._keys, self._first_rows = np.unique(_row_keys(table.values), return_index=True)
        with blas_threads(1):
            self._filler = (
                pipeline.for_new_rows()
                if pipeline
                else settings.imputer.for_new_rows(job, self.filled)
            )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The first release kept the parts of every filler here."""
        vars(self).update(state)
        if "_donors" in state:
            parts = (state[name] for name in ("_donors", "_constants", "_n_donors"))
            self._filler = Donors(self.units, *parts)
        elif state.get("_models"):
            self._filler = ColumnGroups(self.units, state["_models"], state["_bounds"])
        elif "_constants" in state:
            self._filler = Constants(state["_constants"])

    def fill(self, table: Table, n_threads: int) -> np.ndarray:
        values, keys = table.values, _row_keys(table.values)
        places = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        estimate = self.filled[self._first_rows[places]].astype(float)
        new = (self._keys[places] != keys) & np.isnan(values).any(axis=1)
        if new.any():
            with blas_threads(1):
                estimate[new] = self._filler.fill(values[new], n_threads)
        return with_holes_from(values, estimate)
