"""The entrywise constraints of a calibration."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from kernmend._core.matrices.base import as_square, bands
from kernmend._ext.projections import project_box


@dataclass(frozen=True)
class Box:
    """Bounds on every entry. Equal bounds pin an entry.

    `lower` and `upper` are 0-D or symmetric n x n, and speak only of off-diagonal entries.
    `diagonal` is n x 2 in float64: each row holds a lower and an upper bound.
    """

    lower: np.ndarray
    upper: np.ndarray
    diagonal: np.ndarray

    @property
    def n(self) -> int:
        return len(self.diagonal)

    @cached_property
    def matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """`lower` and `upper` as n x n views."""
        return as_square(self.lower, self.n), as_square(self.upper, self.n)

    @cached_property
    def pinned(self) -> np.ndarray:
        """Which diagonal entries have one allowed value."""
        return self.diagonal[:, 0] == self.diagonal[:, 1]

    @cached_property
    def trace(self) -> float | None:
        """The trace of every feasible matrix, if they all have the same."""
        return float(self.diagonal[:, 0].sum()) if self.pinned.all() else None

    @cached_property
    def can_bind(self) -> bool:
        """Whether a PSD matrix with a feasible diagonal can break an off-diagonal bound."""
        largest = self.diagonal[:, 1].max()
        return self.n > 1 and bool(self.lower.max() > -largest or self.upper.min() < largest)

    @cached_property
    def has_inequalities(self) -> bool:
        """Whether any constraint that can bind is not an equality."""
        loose = self.diagonal[~self.pinned]
        if (loose[:, 0] > 0).any() or np.isfinite(loose[:, 1]).any():
            return True
        largest = self.diagonal[:, 1].max()
        return self.can_bind and bool(
            (((self.lower > -largest) | (self.upper < largest)) & (self.lower != self.upper)).any()
        )

    @cached_property
    def rows_excluding_zero(self) -> np.ndarray:
        """The rows with an off-diagonal entry that may not be zero."""
        if self.n == 1 or (self.lower.max() <= 0 and self.upper.min() >= 0):
            return np.empty(0, np.intp)
        lower, upper = self.matrices
        counts = np.concatenate(
            [((lower[rows] > 0) | (upper[rows] < 0)).sum(axis=1) for rows in bands(self.n, 512)]
        )
        return np.flatnonzero(counts > ((lower.diagonal() > 0) | (upper.diagonal() < 0)))

    def loosened(self) -> "Box":
        """Return the box without the bounds that its diagonal implies for a PSD matrix.

        Their multipliers would not be unique, and solvers stall on that.
        """
        largest = self.diagonal[:, 1].max()
        lower = np.where(self.lower <= -largest, -np.inf, self.lower)
        return Box(lower, np.where(self.upper >= largest, np.inf, self.upper), self.diagonal)

    def at(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of the listed entries, in float64."""
        lower, upper = (bound[rows, columns].astype(float) for bound in self.matrices)
        on = np.flatnonzero(rows == columns)
        lower[on], upper[on] = self.diagonal[rows[on]].T
        return lower, upper

    def project(self, matrix: np.ndarray, n_threads: int = 1) -> None:
        """Clip a dense matrix in place."""
        diagonal = np.minimum(
            np.maximum(matrix.diagonal(), self.diagonal[:, 0]), self.diagonal[:, 1]
        )
        try:
            project_box(matrix, *self.matrices, n_threads)
        finally:
            np.fill_diagonal(matrix, diagonal)

    def principal(self, index: np.ndarray) -> "Box":
        lower, upper = (b[np.ix_(index, index)] if b.ndim else b for b in (self.lower, self.upper))
        return Box(lower, upper, self.diagonal[index])

    def astype(self, dtype: DTypeLike) -> "Box":
        if self.lower.dtype == dtype:
            return self
        with np.errstate(over="ignore"):
            return Box(self.lower.astype(dtype), self.upper.astype(dtype), self.diagonal)

    def rescaled(self, scale: float, floor: np.ndarray) -> "Box":
        """Return the box of `scale * (X - diag(floor))`."""
        diagonal = np.maximum(self.diagonal - floor[:, None], 0) * scale
        if scale == 1:
            return Box(self.lower, self.upper, diagonal)
        with np.errstate(over="ignore"):
            return Box(np.asarray(self.lower * scale), np.asarray(self.upper * scale), diagonal)
