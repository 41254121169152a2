"""A symmetric matrix whose upper tiles come from a source, and are kept as far as memory allows."""

import numpy as np

from kernmend._base.linalg import team_matmul
from kernmend.matrices.base import (
    TILE,
    SymmetricMatrix,
    TileSource,
    TileVisitor,
    length,
    mirror_upper,
)
from kernmend.matrices.sources import EditedSource


def compute_tile(source: TileSource, rows: slice, columns: slice, n_threads: int) -> np.ndarray:
    tile = np.empty((length(rows), length(columns)), source.dtype)
    source.fill(rows, columns, tile, n_threads)
    if rows == columns:
        mirror_upper(tile, n_threads)
    return tile


def add_tile_product(
    rows: slice,
    columns: slice,
    tile: np.ndarray,
    factor: np.ndarray,
    product: np.ndarray,
    n_threads: int,
) -> None:
    """Add what an upper tile and its mirror image contribute to `matrix @ factor`."""
    team_matmul(tile, factor[columns], n_threads, product[rows], beta=1.0)
    if rows != columns:
        team_matmul(tile.T, factor[rows], n_threads, product[columns], beta=1.0)


class ComputedMatrix(SymmetricMatrix):
    """With a large `budget` (bytes) this is half storage; with none, every tile is recomputed."""

    def __init__(
        self, source: TileSource, n_threads: int, *, tile_size: int = TILE, budget: int = 0
    ) -> None:
        super().__init__(source.n, source.dtype, n_threads, tile_size)
        self.source = source
        self._budget = self._room = budget
        self._kept: dict[tuple[int, int], np.ndarray] = {}
        self._kept_bytes = 0

    def tile(self, rows: slice, columns: slice) -> np.ndarray:
        tile = self._kept.get((rows.start, columns.start))
        if tile is None:
            tile = compute_tile(self.source, rows, columns, self.n_threads)
            if self._kept_bytes + tile.nbytes <= self._room:
                self._kept[rows.start, columns.start] = tile
                self._kept_bytes += tile.nbytes
        return tile

    def reserve(self, size: int) -> None:
        self._room = max(self._budget - size, 0)
        while self._kept_bytes > self._room:
            self._kept_bytes -= self._kept.popitem()[1].nbytes

    def multiply(self, factor: np.ndarray) -> np.ndarray:
        product = np.zeros_like(factor)
        for place in self.tiles():
            add_tile_product(*place, factor, product, self.n_threads)
        return product

    def edited(self, edit: TileVisitor[None]) -> "ComputedMatrix":
        for (top, left), tile in self._kept.items():
            edit(slice(top, top + tile.shape[0]), slice(left, left + tile.shape[1]), tile)
        self.source = EditedSource(self.source, edit)
        return self

    def _write_tile(self, rows: slice, columns: slice, out: np.ndarray) -> None:
        self.source.fill(rows, columns, out, self.n_threads)
