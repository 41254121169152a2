"""A symmetric matrix whose tiles are computed when they are needed."""

import numpy as np

from kernmend.matrices.base import TileSource

TILE = 2048


class ComputedMatrix:
    def __init__(self, source: TileSource, n_threads: int) -> None:
        self.source, self.n_threads = source, n_threads

    def to_dense(self) -> np.ndarray:
        n = self.source.n
        dense = np.empty((n, n), self.source.dtype)
        for i in range(0, n, TILE):
            rows = slice(i, min(n, i + TILE))
            for j in range(i, n, TILE):
                columns = slice(j, min(n, j + TILE))
                tile = dense[rows, columns]
                self.source.fill(rows, columns, tile, self.n_threads)
                dense[columns, rows] = np.triu(tile) + np.triu(tile, 1).T if i == j else tile.T
        return dense
