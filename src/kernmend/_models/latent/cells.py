"""The observed cells of a table, in the form that the latent kernels read."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from kernmend._ext.latent import sum_sources
from kernmend._tables.cells import row_chunks

# A kernel call of this many operations ends well within a second, so that Ctrl-C is heard.
OPERATIONS_PER_CALL = 2**30


@dataclass(frozen=True)
class Cells:
    """A float32 CSR matrix in which stored means observed, and the threads to work on it."""

    matrix: sparse.csr_array
    n_threads: int

    @classmethod
    def observed_in(cls, values: np.ndarray, n_threads: int) -> "Cells":
        n, d = values.shape
        seen = ~np.isnan(values)
        flat = np.flatnonzero(seen)
        indptr = np.concatenate([[0], np.cumsum(np.count_nonzero(seen, axis=1))])
        index_type = np.int32 if len(flat) < 2**31 else np.int64
        parts = values.ravel()[flat], (flat % d).astype(index_type), indptr.astype(index_type)
        return cls(sparse.csr_array(parts, (n, d), np.float32), n_threads)

    @property
    def n(self) -> int:
        return self.matrix.shape[0]

    @property
    def values(self) -> np.ndarray:
        return self.matrix.data

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.matrix.indptr)

    @cached_property
    def transposed(self) -> "Cells":
        return Cells(self.matrix.T.tocsr(), self.n_threads)

    def take(self, rows: np.ndarray) -> "Cells":
        """Return the given rows, which must be ascending."""
        return self if len(rows) == self.n else Cells(self.matrix[rows], self.n_threads)

    def sum(self, sources: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """For each row, sum the rows of `sources` at its observed columns."""
        sources = np.ascontiguousarray(sources, np.float32)
        indptr = self.matrix.indptr.astype(np.int64)
        indices = self.matrix.indices.astype(np.int32, copy=False)
        out = np.empty((self.n, sources.shape[1]), np.float32)
        cost = sources.shape[1] * len(indices) / self.n
        for rows in row_chunks(self.n, cost, budget=OPERATIONS_PER_CALL):
            starts = indptr[rows.start : rows.stop + 1]
            sum_sources(starts, indices, weights, sources, out[rows], self.n_threads)
        return out

    def total(self, per_cell: np.ndarray, column_weights: np.ndarray | None = None) -> np.ndarray:
        """For each row, sum one number per observed cell."""
        weights = np.ones(self.matrix.shape[1]) if column_weights is None else column_weights
        return self.sum(weights[:, None], per_cell)[:, 0].astype(np.float64)
