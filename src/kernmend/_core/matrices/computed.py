"""A symmetric matrix whose upper tiles come from a source, and are kept as far as memory allows."""

from collections.abc import Iterator

import numpy as np

from kernmend._core.linalg import team_matmul
from kernmend._core.matrices.base import (
    PANEL_TILES,
    SMALLEST_TILE,
    TILE,
    Panel,
    SymmetricMatrix,
    TileSource,
    TileVisitor,
    bands,
    length,
    mirror_upper,
)
from kernmend._core.matrices.sources import EditedSource, can_gather, gather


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


def gathered_panels(
    source: TileSource, rows: slice, index: np.ndarray, tile_size: int, n_threads: int
) -> Iterator[Panel]:
    height = PANEL_TILES * tile_size**2 // max(len(index), tile_size // 2)
    for band in bands(length(rows), max(height, 1)):
        down = slice(rows.start + band.start, rows.start + band.stop)
        yield down, slice(0, len(index)), gather(source, down, index, n_threads)


class ComputedMatrix(SymmetricMatrix):
    """With a large `budget` (bytes) this is half storage; with none, every tile is recomputed.

    A frugal matrix keeps none until it is told to expect many products.
    """

    is_frugal, is_local = False, True

    def __init__(
        self, source: TileSource, n_threads: int, *, tile_size: int = TILE, budget: int = 0
    ) -> None:
        super().__init__(source.n, source.dtype, n_threads, tile_size)
        self.source = source
        self._budget = self._room = budget
        self._kept: dict[tuple[int, int], np.ndarray] = {}
        self._kept_bytes = 0

    @property
    def least_bytes(self) -> int:
        tile_bytes = (min(self.tile_size, self.n) ** 2 - SMALLEST_TILE**2) * self.dtype.itemsize
        return self.source.nbytes + 2 * PANEL_TILES * max(tile_bytes, 0)

    def tile(self, rows: slice, columns: slice) -> np.ndarray:
        tile = self._kept.get((rows.start, columns.start))
        if tile is None:
            tile = compute_tile(self.source, rows, columns, self.n_threads)
            if not self.is_frugal and self._kept_bytes + tile.nbytes <= self._room:
                self._kept[rows.start, columns.start] = tile
                self._kept_bytes += tile.nbytes
        return tile

    def reserve(self, size: int) -> None:
        self._room = max(self._budget - size, 0)
        while self._kept_bytes > self._room:
            self._kept_bytes -= self._kept.popitem()[1].nbytes

    def expect_many_products(self) -> None:
        self.is_frugal = False

    def multiply(self, factor: np.ndarray) -> np.ndarray:
        product = np.zeros_like(factor)
        for place in self.tiles():
            add_tile_product(*place, factor, product, self.n_threads)
        return product

    def panels(self, index: np.ndarray) -> Iterator[Panel]:
        if self._reads_tiles():
            return super().panels(index)
        return gathered_panels(self.source, slice(0, self.n), index, self.tile_size, self.n_threads)

    def principal(self, index: np.ndarray) -> np.ndarray:
        if self._reads_tiles():
            return super().principal(index)
        block = gather(self.source, index, index, self.n_threads)
        mirror_upper(block, self.n_threads)
        return block

    def _reads_tiles(self) -> bool:
        """Whether chosen columns are picked from the tiles: all are kept, or it is the only way."""
        return not can_gather(self.source) or 2 * self._kept_bytes > self.n**2 * self.dtype.itemsize

    def edited(self, edit: TileVisitor[None]) -> "ComputedMatrix":
        for (top, left), tile in self._kept.items():
            edit(slice(top, top + tile.shape[0]), slice(left, left + tile.shape[1]), tile)
        self.source = EditedSource(self.source, edit)
        return self

    def _write_tile(self, rows: slice, columns: slice, out: np.ndarray) -> None:
        self.source.fill(rows, columns, out, self.n_threads)
