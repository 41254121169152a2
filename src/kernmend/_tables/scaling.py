"""Take a table out of its units, and put a fill back into it."""

from dataclasses import dataclass

import numpy as np

from kernmend._tables.cells import row_chunks

# In standard deviations. A cell beyond the farthest says no more about the others than one at it.
_ROUNDING, _FARTHEST = 1e-9, 1e6


@dataclass(frozen=True)
class Units:
    """The mean and standard deviation of the observed cells, overall or for each column.

    `spread` is zero where all cells are equal, and such cells become zero.
    """

    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, by_column: bool = False) -> "Units":
        axis = 0 if by_column else None
        observed = ~np.isnan(values)
        counts = np.maximum(observed.sum(axis=axis), 1)
        x = np.where(observed, values, 0).astype(float, copy=False)
        # Dividing by a power of two is exact, and keeps the squares in range.
        size = np.ldexp(0.5, np.frexp(np.abs(x).max(axis=axis))[1])
        x /= size
        centre = x.sum(axis=axis) / counts
        centre += np.sum(x - centre, axis=axis, where=observed) / counts
        x -= centre
        spread = np.sqrt(np.sum(x * x, axis=axis, where=observed) / counts)
        centre = np.asarray(centre * size)
        if by_column and not (seen := observed.any(axis=0)).all():
            centre[~seen] = cls.of(values).centre
        return cls(centre, np.asarray(spread * size))

    @property
    def scale(self) -> np.ndarray:
        return np.where(self.spread > 0, self.spread, 1.0)

    def remove(self, values: np.ndarray) -> np.ndarray:
        # Halves, because the difference of two huge cells may overflow.
        return (values.astype(float) / 2 - self.centre / 2) / self.scale * 2

    def restore(self, values: np.ndarray) -> np.ndarray:
        return values * self.spread + self.centre

    def standardised(self, values: np.ndarray, dtype: type = np.float64) -> np.ndarray:
        """Remove the units from any rows, for a model. A column that was constant says nothing.

        In float32, the same table in other units breaks ties the same.
        """
        values = np.atleast_2d(values)
        data: np.ndarray = np.empty(values.shape, dtype)
        with np.errstate(over="ignore"):
            for rows in row_chunks(*values.shape):
                part = self.remove(values[rows]).clip(-_FARTHEST, _FARTHEST)
                data[rows] = part * ((self.spread > 0) & ~(np.abs(part) < _ROUNDING))
        return data

    def remove_rounded(self, values: np.ndarray) -> np.ndarray:
        return self.standardised(values, np.float32).astype(float)


def with_holes_from(values: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """Return a copy of `values` with the holes filled; observed cells keep every bit."""
    largest = np.finfo(values.dtype).max
    return np.where(np.isnan(values), estimate.clip(-largest, largest).astype(values.dtype), values)


def observed_means(points: np.ndarray) -> np.ndarray:
    """Return the mean of each column's observed cells, or 0 where it has none."""
    counts = len(points) - np.isnan(points).sum(axis=0)
    return np.nansum(points, axis=0, dtype=float) / np.maximum(counts, 1)


def centred(points: np.ndarray) -> np.ndarray:
    """Subtract each column's observed mean, and put zero in the holes."""
    x = np.subtract(points, observed_means(points), order="C")
    x[np.isnan(x)] = 0
    return x
