"""A symmetric matrix held as one array."""

from collections.abc import Iterator

import numpy as np

from kernmend._core.linalg import team_matmul
from kernmend._core.matrices.base import (
    PANEL_TILES,
    SMALL_TILE,
    TILE,
    Panel,
    SymmetricMatrix,
    TileVisitor,
    bands,
)
from kernmend._ext.tile_passes import transpose_into


class DenseMatrix(SymmetricMatrix):
    """Wraps an exactly symmetric, C-ordered array. A read-only one is copied before an edit."""

    is_local = True

    def __init__(self, array: np.ndarray, n_threads: int) -> None:
        super().__init__(len(array), array.dtype, n_threads, tile_size=SMALL_TILE)
        self.array, self.product_tile = array, TILE

    @property
    def least_bytes(self) -> int:
        # A float32 array may be the copy of a float64 one, and a read-only one is the caller's.
        return 12 * self.n**2 if self.array.flags.writeable else 0

    def tile(self, rows: slice, columns: slice) -> np.ndarray:
        return self.array[rows, columns]

    def panels(self, index: np.ndarray) -> Iterator[Panel]:
        for rows in bands(self.n, max(PANEL_TILES * self.tile_size**2 // len(index), 1)):
            yield rows, slice(0, len(index)), self.array[index, rows].T

    def principal(self, index: np.ndarray) -> np.ndarray:
        return self.array[np.ix_(index, index)]

    def band(self, rows: slice) -> np.ndarray:
        return self.array[rows]

    def multiply(self, factor: np.ndarray) -> np.ndarray:
        product = np.empty(factor.shape, factor.dtype)
        # In panels, so that Ctrl-C is seen within a second.
        for rows in bands(self.n, max(2**35 // max(factor.size, 1), 256) * self.n_threads // 2):
            team_matmul(self.array[rows], factor, self.n_threads, product[rows])
        return product

    def edited(self, edit: TileVisitor[None]) -> "DenseMatrix":
        array = self.array if self.array.flags.writeable else self.array.copy()
        for rows, columns, tile in DenseMatrix(array, self.n_threads).tiles():
            # Both triangles are written even if an interrupt arrives in between.
            try:
                edit(rows, columns, tile)
            finally:
                if rows != columns:
                    transpose_into(tile, array[columns, rows], False, self.n_threads)
        return DenseMatrix(array, self.n_threads)

    def to_dense(self) -> np.ndarray:
        return self.array


def written_to(target: np.ndarray, matrix: SymmetricMatrix) -> DenseMatrix:
    """Return the matrix as it is held in `target`, where it may be already."""
    if not (isinstance(matrix, DenseMatrix) and np.may_share_memory(matrix.array, target)):
        matrix.write_into(target)
    return DenseMatrix(target, matrix.n_threads)
