"""The eigenpairs of one matrix after another, in float32 for as long as that makes progress."""

import math

import numpy as np
from numpy.typing import DTypeLike

from kernmend._core.linalg import Eigensolver

# A residual of this many roundings is the last that float32 gives reliably.
_ROUNDINGS = 8
_GAIN_LOST = 0.03


class Decomposition:
    """Write a matrix into `vectors` and call `decompose`; its rows are then the eigenvectors.

    `eps` is the precision in which they were found. With `may_widen`, float32 can become float64.
    """

    def __init__(self, n: int, dtype: DTypeLike, may_widen: bool = False) -> None:
        self.n, self.vectors = n, np.zeros((n, n), dtype)
        self.may_widen = may_widen and self.vectors.dtype == np.float32
        self.spectrum, self.n_nonpositive = np.empty(0, dtype), 0
        self.eps = self._next_eps = float(np.finfo(self.vectors.dtype).eps)
        self._solver = Eigensolver(n, dtype)

    def decompose(self) -> None:
        self.spectrum, self.eps = self._solver.decompose(self.vectors).copy(), self._next_eps
        self.n_nonpositive = int(self.spectrum.searchsorted(0, side="right"))

    def shift(self, amount: float) -> None:
        """Lower all eigenvalues."""
        self.spectrum -= amount
        self.n_nonpositive = int(self.spectrum.searchsorted(0, side="right"))

    def widen(self) -> None:
        """Go on in float64. The eigenpairs at hand are kept, and are no better than they were."""
        del self._solver  # first, so that both workspaces are never held at once
        self.vectors, self.spectrum = self.vectors.astype(float), self.spectrum.astype(float)
        self._solver, self.may_widen = Eigensolver(self.n, float), False
        self._next_eps = float(np.finfo(float).eps)

    @property
    def spectral_norm(self) -> float:
        return max(-float(self.spectrum[0]), float(self.spectrum[-1]))

    def expect(self, residual_norm: float, count: int) -> None:
        """Widen, if float32 could not show such a residual on this many entries."""
        if self.may_widen:
            rounding = self.eps * self.spectral_norm * (count / self.n) ** 0.5
            if residual_norm < _ROUNDINGS * rounding:
                self.widen()

    @property
    def slack_rounding(self) -> float:
        """What the gain loses because the negative part is PSD only to rounding."""
        return 2 * self.eps * self.spectral_norm * float(self.spectrum[self.n_nonpositive :].sum())

    @property
    def hides_gain(self) -> bool:
        """Whether float32 would spoil the gain, which is about the negative part's squared norm."""
        negative = self.spectrum[: self.n_nonpositive]
        return self.may_widen and self.slack_rounding > _GAIN_LOST * math.hypot(*negative) ** 2

    def positive_part(self, out: np.ndarray) -> None:
        """Write it as a sum of squares, which is PSD to each entry's own rounding."""
        split = self.n_nonpositive
        self._solver.rebuild(self.vectors[split:], self.spectrum[split:], out)

    def remove_negative_part(self, matrix: np.ndarray) -> None:
        """Turn the matrix that was decomposed into its positive part."""
        split = self.n_nonpositive
        self._solver.rebuild(self.vectors[:split], self.spectrum[:split], matrix, keep=1)
