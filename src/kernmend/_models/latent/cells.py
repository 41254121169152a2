"""A standardised table, in the form that the latent kernels read."""

from dataclasses import dataclass

import numpy as np

from kernmend._ext.latent_cells import standardise
from kernmend._models.latent.columns import FARTHEST, Columns


@dataclass(frozen=True)
class Cells:
    """float32 `values` with 0 for a hole, a bit in `masks` for each observed cell, and threads."""

    values: np.ndarray
    masks: np.ndarray
    n_threads: int

    @classmethod
    def of(cls, table: np.ndarray, columns: Columns, n_threads: int) -> "Cells":
        table = np.ascontiguousarray(table)
        return cls(
            *standardise(table, columns.centre, columns.scale, FARTHEST, n_threads), n_threads
        )
