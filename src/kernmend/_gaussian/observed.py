"""Solves with the block of one matrix that each row of a table observes."""

import numpy as np

from kernmend._core.threads import blas_threads_for
from kernmend._ext.conditional import Patterns
from kernmend._gaussian.expectation import Density


class ObservedSolver:
    """Inverts each row's block of a covariance once, for any number of solves.

    Where most cells are observed, it inverts the missing cells' block of the inverse instead.
    """

    def __init__(self, observed: np.ndarray, n_threads: int) -> None:
        self._observed, self._n_threads = observed, n_threads
        self._direct = 2 * np.count_nonzero(observed) < observed.size
        holes = np.ascontiguousarray(~observed).view(np.uint8)
        self._patterns = Patterns(holes, None, -np.inf if self._direct else np.inf)

    def factor(self, covariance: np.ndarray) -> "ObservedSolver":
        with blas_threads_for(len(covariance), 1):
            self._model = Density.of(np.zeros(len(covariance)), np.asarray(covariance, float))
        self._model.sweep(self._patterns, None, self._n_threads, keep=True)
        return self

    def _swept(self, table: np.ndarray, output: str) -> np.ndarray:
        table, out = np.ascontiguousarray(table, float), np.empty(table.shape)
        self._model.sweep(self._patterns, table, self._n_threads, **{output: out})
        return out

    def solve(self, table: np.ndarray) -> np.ndarray:
        """Return the solutions in the observed cells. The holes are zero, in and out."""
        out = self._swept(table, "solved")
        if not self._direct:
            out = out @ self._model.precision
            out *= self._observed
        return out

    def complete(self, deviations: np.ndarray) -> np.ndarray:
        """Replace the zeros in the holes with their conditional means."""
        return self._swept(deviations, "filled")
