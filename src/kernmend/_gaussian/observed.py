"""Solves with the block of one matrix that each row of a table selects."""

from itertools import pairwise

import numpy as np
from scipy import linalg

from kernmend._core.tasks import check_cancelled
from kernmend._core.threads import outer_team
from kernmend._ext.blocks import BlockInverses, PatternInverses

# From these on, one LAPACK call for a pattern beats an inverse for each row in vector lanes.
_ROWS_TO_SHARE, _WIDE_BLOCK = 4, 180
# The inverses of one part stay near the cache, and Ctrl-C is seen between parts.
PART_ENTRIES = 2**20


def _parts(entries: np.ndarray) -> list[tuple[int, int]]:
    """Cut a list of blocks of these sizes into runs of about `PART_ENTRIES`."""
    part = (np.cumsum(entries) - entries) // PART_ENTRIES
    return list(pairwise([*np.flatnonzero(np.diff(part, prepend=-1)), len(entries)]))


class SelectedBlocks:
    """The rows' blocks, grouped by the cells that they select. Call it in `outer_team`."""

    def __init__(self, selected: np.ndarray, n_threads: int) -> None:
        selected, self._n_threads = np.ascontiguousarray(selected), n_threads
        sizes = np.count_nonzero(selected, axis=1)
        self._parts: list[BlockInverses | PatternInverses] = []
        if not sizes.any():
            return
        bits = np.packbits(selected, axis=1)
        keys = bits.view(f"V{bits.shape[1]}").ravel()
        _, pattern, counts = np.unique(keys, return_inverse=True, return_counts=True)
        shared = (counts[pattern] >= _ROWS_TO_SHARE) | (sizes >= _WIDE_BLOCK)
        order = np.lexsort((pattern, sizes))
        order = order[sizes[order] > 0]
        alone, together = order[~shared[order]], order[shared[order]]
        for first, last in _parts(sizes[alone] * (sizes[alone] + 3) // 2):
            self._parts.append(BlockInverses(selected.view(np.uint8), alone[first:last]))
        starts = np.flatnonzero(np.diff(pattern[together], prepend=-1, append=-1))
        # Every thread gets a block, however large they are.
        entries = np.minimum(sizes[together[starts[:-1]]] ** 2, PART_ENTRIES // n_threads)
        for first, last in _parts(entries):
            rows, bounds = together[starts[first] : starts[last]], starts[first : last + 1]
            self._parts.append(PatternInverses(selected, rows, bounds - bounds[0]))

    def factor(self, matrix: np.ndarray) -> None:
        """Invert every block and keep it, for any number of calls of `solve`."""
        padded = np.pad(np.ascontiguousarray(matrix), (0, 1))
        for part in self._parts:
            part.factor(padded, np.empty(part.n_entries), self._n_threads)

    def solve(self, table: np.ndarray) -> np.ndarray:
        """Return each inverse times its row's selected cells, and zero in the other cells."""
        table, out = np.ascontiguousarray(table, float), np.zeros(table.shape)
        for part in self._parts:
            part.solve(table, out, self._n_threads)
        return out

    def sweep(
        self, matrix: np.ndarray, table: np.ndarray, weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Factor and solve at once, keeping no inverse.

        Returns the solutions, each row's log determinant, and the lower triangle of the weighted
        sum of the inverses.
        """
        padded = np.zeros(np.add(matrix.shape, 1))
        padded[:-1, :-1] = matrix
        out, logs, total = np.zeros(table.shape), np.zeros(len(table)), np.zeros(padded.shape)
        store = np.empty(max((part.n_entries for part in self._parts), default=0))
        for part in self._parts:
            check_cancelled()
            part.factor(padded, store, self._n_threads)
            part.solve(table, out, self._n_threads)
            part.log_determinants(logs)
            if weights is not None:
                part.add_to(total, weights, self._n_threads)
            part.forget()
        if np.isnan(logs).any():
            raise np.linalg.LinAlgError("the covariance is not positive definite")
        return out, logs, total[:-1, :-1]


class ObservedSolver:
    """Solves, for each row, with the block of one covariance matrix that the row observes.

    Where most cells are observed, it inverts the missing cells' block of the inverse instead.
    """

    def __init__(self, observed: np.ndarray, n_threads: int) -> None:
        self._observed, self._n_threads = observed, n_threads
        self._direct = observed.mean() < 0.5
        self._blocks = SelectedBlocks(observed if self._direct else ~observed, n_threads)

    def factor(self, covariance: np.ndarray) -> "ObservedSolver":
        self._matrix = covariance
        if not self._direct:
            identity = np.eye(len(covariance))
            self._matrix = linalg.cho_solve(linalg.cho_factor(covariance), identity)
        with outer_team(self._n_threads):
            self._blocks.factor(self._matrix)
        return self

    def solve(self, table: np.ndarray) -> np.ndarray:
        """Return the solutions in the observed cells. The holes are zero, in and out."""
        if self._direct:
            return self._blocks.solve(table)
        return self.complete(table) @ self._matrix * self._observed

    def complete(self, deviations: np.ndarray) -> np.ndarray:
        """Replace the zeros in the holes with their conditional means."""
        if self._direct:
            return self._blocks.solve(deviations) @ self._matrix
        return deviations - self._blocks.solve(deviations @ self._matrix)
