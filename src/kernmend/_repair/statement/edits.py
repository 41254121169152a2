"""In-place changes to tiles that bring a matrix into the form that the solvers expect."""

import math
from dataclasses import dataclass

import numpy as np

from kernmend._core.matrices.base import diagonal_cells
from kernmend._core.matrices.survey import Survey
from kernmend._ext.tile_passes import replace_nan
from kernmend._repair.statement.box import Box


@dataclass(frozen=True)
class FillUnknown:
    """Gives NaN entries their starting value."""

    value: float
    diagonal: np.ndarray

    @classmethod
    def of(cls, found: Survey, box: Box, unknown: str | float) -> "FillUnknown":
        known = found.diagonal[~np.isnan(found.diagonal)]
        guess = np.clip(known.mean(dtype=float) if known.size else 1.0, *box.diagonal.T)
        value = found.off_diagonal_mean() if isinstance(unknown, str) else unknown
        return cls(value, np.where(np.isnan(found.diagonal), guess, found.diagonal))

    def __call__(self, rows: slice, columns: slice, tile: np.ndarray) -> None:
        replace_nan(tile, self.value)
        shared, cells = diagonal_cells(rows, columns)
        tile[cells] = self.diagonal[shared]


@dataclass(frozen=True)
class Normalise:
    """Rescales by a power of two, sets the diagonal, and clears the rows that must be zero."""

    scale: float
    diagonal: np.ndarray
    zero_rows: np.ndarray

    def __call__(self, rows: slice, columns: slice, tile: np.ndarray) -> None:
        if self.scale != 1:
            tile *= self.scale
        tile[self.zero_rows[rows]] = 0
        tile[:, self.zero_rows[columns]] = 0
        shared, cells = diagonal_cells(rows, columns)
        tile[cells] = self.diagonal[shared]


def unit_scale(magnitude: float, dtype: np.dtype) -> float:
    """Return the power of two that brings a far-off magnitude near 1, so that squares fit."""
    exponent, reach = math.frexp(magnitude)[1], np.finfo(dtype).maxexp - 4
    return 1.0 if abs(exponent) <= 12 else 2.0 ** -min(max(exponent, -reach), reach)
