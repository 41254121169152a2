"""The dual problem that Dykstra's and Newton's methods share.

For multipliers Z, which are zero wherever no bound binds, X = psd(A + Z) and the objective is
|X|^2 / 2 - min <Z, T> over the box.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from kernmend._core.anderson import padded
from kernmend._ext.duality import add_multipliers, box_residual
from kernmend._ext.projections import shift_for_trace
from kernmend._repair.dense.decomposition import Decomposition
from kernmend._repair.solving.run import POLISHED_ROWS
from kernmend._repair.statement.box import Box
from kernmend._repair.statement.entries import Entries


@dataclass
class DualPoint:
    """Multipliers, and X on the same entries. `residual` is the plain Dykstra step."""

    multipliers: np.ndarray
    values: np.ndarray
    residual: np.ndarray
    residual_norm: float
    norm: float
    objective: float
    noise: float

    def improves_on(self, other: "DualPoint", entries: Entries) -> bool:
        """Where rounding hides the objective's fall, the slopes at both ends tell."""
        fall = other.objective - self.objective
        if abs(fall) > other.noise:
            return fall > 0
        move = self.multipliers - padded(other.multipliers, len(entries))
        slopes = self.residual + padded(other.residual, len(entries))
        return self.residual_norm < other.residual_norm or entries.dot(move, slopes) > 0


class DualProblem(Decomposition):
    """Evaluates dual points. The arrays of X and its spectrum belong to the latest one.

    `entries` starts with the diagonal and only grows, by the entries that X violates. `reserve`
    is told their number first. `start` is the `given` matrix in the working precision.
    """

    def __init__(
        self,
        given: np.ndarray,
        box: Box,
        *,
        shift_trace: bool = True,
        dtype: DTypeLike | None = None,
        may_widen: bool = False,
        reserve: Callable[[int], None] = lambda count: None,
    ) -> None:
        super().__init__(n := len(given), dtype or given.dtype, may_widen)
        self.given, self.start = given, given.astype(self.vectors.dtype, copy=False)
        self.box, self.trace = box, box.trace if shift_trace else None
        lowest, highest = box.diagonal.T.copy()
        self.entries = Entries(np.arange(n), np.arange(n), lowest, highest, np.ones(n))
        self.matrix = np.zeros((n, n), self.start.dtype)
        self.latest: DualPoint | None = None
        self.is_sum_of_squares, self._reserve = False, reserve
        if box.can_bind:
            self._unlisted = ~np.tri(n, dtype=bool)
            self.include(self._unlisted & (box.lower == box.upper))

    def widen(self) -> None:
        del self.start
        super().widen()
        self.start, self.matrix = self.given.astype(float, copy=False), self.matrix.astype(float)

    def include(self, mask: np.ndarray) -> None:
        """List these entries too, unless they are listed. Only for a box that can bind."""
        mask = mask & self._unlisted
        if count := int(np.count_nonzero(mask)):
            self._reserve(len(self.entries) + count)
            self._unlisted ^= mask
            self.entries = self.entries.joined(Entries.of(self.box, *np.nonzero(mask)))

    def adopt(self, rows: np.ndarray, columns: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """Return multipliers that were given on other entries, on this problem's own."""
        dense = np.zeros((self.n, self.n))
        dense[rows, columns] = multipliers
        return self.adopt_dense(dense)

    def adopt_dense(self, dense: np.ndarray) -> np.ndarray:
        if self.box.can_bind:
            self.include(dense != 0)
        entries = self.entries
        own = dense[entries.rows, entries.columns]
        return np.where(np.isinf(np.where(own > 0, entries.lower, entries.upper)), 0.0, own)

    def evaluate(self, multipliers: np.ndarray) -> DualPoint:
        """Take one eigendecomposition. A known trace is met by shifting the diagonal for free."""
        if self.latest is not None and len(self.spectrum):
            self.expect(self.latest.residual_norm, len(self.entries))
        multipliers = padded(multipliers, len(self.entries))
        self.shifted(multipliers, self.vectors)
        self.decompose()
        if self.trace:
            self.shift(shift := shift_for_trace(self.spectrum, self.trace))
            multipliers = multipliers.copy()
            multipliers[: self.n] -= shift
        self.is_sum_of_squares = 2 * self.n_nonpositive >= self.n or self.n <= POLISHED_ROWS
        if self.is_sum_of_squares:
            self.positive_part(self.matrix)
        else:
            self.shifted(multipliers, self.matrix)
            self.remove_negative_part(self.matrix)
        norm = math.hypot(*self.spectrum[self.n_nonpositive :].tolist())
        return self.describe(multipliers, norm, self.spectral_norm)

    def describe(self, multipliers: np.ndarray, norm: float, spectral_norm: float) -> DualPoint:
        """Return the point whose X is now in `matrix`."""
        if self.box.can_bind:
            self.include((self.matrix < self.box.lower) | (self.matrix > self.box.upper))
        entries = self.entries
        multipliers = padded(multipliers, len(entries))
        values, residual = np.empty(len(multipliers)), np.empty(len(multipliers))
        where = entries.rows, entries.columns, entries.lower, entries.upper
        squared, support = box_residual(self.matrix, *where, multipliers, values, residual)
        self.latest = DualPoint(
            multipliers,
            values,
            residual,
            squared**0.5,
            norm,
            norm * norm / 2 - support,
            16 * self.eps * (spectral_norm * norm * self.n**0.25 + abs(support)),
        )
        return self.latest

    def on_all_entries(self, point: DualPoint) -> DualPoint:
        """Return the latest point anew, if rebuilding its X has added entries since."""
        assert self.latest is not None
        return point if len(point.values) == len(self.entries) else self.latest

    def shifted(self, multipliers: np.ndarray, out: np.ndarray) -> None:
        """Write A + Z into `out`."""
        add_multipliers(self.start, self.entries.rows, self.entries.columns, multipliers, out)
