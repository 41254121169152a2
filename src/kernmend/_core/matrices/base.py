"""What a symmetric matrix offers its users."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from kernmend._core.linalg import team_matmul
from kernmend._core.memory import require_memory
from kernmend._core.progress import Progress
from kernmend._ext.tile_passes import transpose_into

TILE = 2048
# For results, which are read in whole rows and compared tile by tile, but seldom multiplied.
SMALL_TILE = 512
# Tiles shrink to fit a memory limit until here, where they count as work arrays of fixed size.
SMALLEST_TILE = 128
# A panel of chosen columns takes as much memory as this many tiles.
PANEL_TILES = 3

T = TypeVar("T")
TileVisitor = Callable[[slice, slice, np.ndarray], T]
# Consecutive rows, or an ascending list of them.
Span = slice | np.ndarray
# Part of some chosen columns: its rows, which of the chosen it holds, and its entries.
Panel = tuple[slice, slice, np.ndarray]


class TileSource(Protocol):
    """Computes any tile of a symmetric n x n matrix on demand. Sources are picklable."""

    @property
    def n(self) -> int: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def nbytes(self) -> int:
        """The memory that the source itself holds."""

    def fill(self, rows: slice, columns: slice, out: np.ndarray, n_threads: int) -> None:
        """Write a tile into `out`, which has unit column stride and any row stride."""


class Share(Protocol):
    """The upper tiles that one process keeps."""

    n_threads: int

    def grid(self, size: int) -> list[tuple[slice, slice]]:
        """Return the places of those tiles, cut to at most `size`, without reading any."""

    def tiles(self) -> Iterator[tuple[slice, slice, np.ndarray]]: ...


def bands(n: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def upper_grid(n: int, size: int) -> list[tuple[slice, slice]]:
    """Return the rows and columns of the tiles on and above the diagonal."""
    cuts = bands(n, size)
    return [(rows, columns) for i, rows in enumerate(cuts) for columns in cuts[i:]]


def subdivided(places: list[tuple[slice, slice]], size: int) -> list[tuple[slice, slice]]:
    """Cut upper tiles into upper tiles of at most `size`."""
    return [
        (slice(top, min(top + size, rows.stop)), slice(left, min(left + size, columns.stop)))
        for rows, columns in places
        for top in range(rows.start, rows.stop, size)
        for left in range(max(columns.start, top), columns.stop, size)
    ]


def length(span: slice) -> int:
    return span.stop - span.start


def listed(span: Span) -> np.ndarray:
    return np.arange(span.start, span.stop) if isinstance(span, slice) else span


def diagonal_cells(rows: Span, columns: Span) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Return the rows of the matrix whose diagonal entry lies in a tile, and where in it."""
    if isinstance(rows, slice) and isinstance(columns, slice):
        shared = np.arange(max(rows.start, columns.start), min(rows.stop, columns.stop))
        return shared, (shared - rows.start, shared - columns.start)
    shared, down, across = np.intersect1d(listed(rows), listed(columns), True, True)
    return shared, (down, across)


def as_square(values: np.ndarray, n: int) -> np.ndarray:
    """Return an n x n array as it is, and a 0-D one repeated; quicker than `broadcast_to`."""
    return values if values.ndim else np.ndarray((n, n), values.dtype, values, strides=(0, 0))


def mirror_upper(square: np.ndarray, n_threads: int) -> None:
    transpose_into(square, square, True, n_threads if len(square) > 256 else 1)


def column_parts(index: np.ndarray, rows: slice, columns: slice, tile: np.ndarray) -> list[Panel]:
    """Return what an upper tile and its mirror image hold of the columns `index`."""
    parts, sides = [], [(rows, columns, tile), (columns, rows, tile.T)]
    for down, across, values in sides[: 1 + (rows != columns)]:
        chosen = slice(*index.searchsorted([across.start, across.stop]))
        if length(chosen):
            parts.append((down, chosen, values[:, index[chosen] - across.start]))
    return parts


def _principal_part(index: np.ndarray, rows: slice, columns: slice, tile: np.ndarray) -> Panel:
    down, across = (slice(*index.searchsorted([s.start, s.stop])) for s in (rows, columns))
    return down, across, tile[np.ix_(index[down] - rows.start, index[across] - columns.start)]


class SymmetricMatrix(ABC):
    """A matrix that can be multiplied by an n x k one and visited by tiles, wherever it is kept.

    Only tiles on and above the diagonal are ever read, so it is symmetric bit for bit.
    """

    # If set, a look at all entries would cost more than the job, and these stand for them.
    survey_columns: np.ndarray | None = None
    # Whether this process holds or computes the tiles itself.
    is_local = False
    # Whether it is kept as tiles only until the solver is known.
    is_provisional = False

    def __init__(self, n: int, dtype: np.dtype, n_threads: int, tile_size: int = TILE) -> None:
        self.n, self.dtype, self.n_threads, self.tile_size = n, dtype, n_threads, tile_size
        self.product_tile = tile_size  # the largest that `tile` gives
        self.visit_threads = n_threads  # for the visitors of `map_tiles`, where they run

    @abstractmethod
    def tile(self, rows: slice, columns: slice) -> np.ndarray:
        """Return a tile of the upper grid, for reading."""

    @abstractmethod
    def multiply(self, factor: np.ndarray) -> np.ndarray:
        """Return the product with a C-ordered n x k array of the same dtype."""

    @abstractmethod
    def edited(self, edit: TileVisitor[None]) -> "SymmetricMatrix":
        """Return the matrix with `edit` applied in place to every tile. This one is used up."""

    @property
    def least_bytes(self) -> int:
        """The memory of this process that it needs, however much is reserved."""
        return 0

    def reserve(self, size: int) -> None:  # noqa: B027
        """Leave `size` bytes of the memory limit to the caller, if that frees anything."""

    def expect_many_products(self) -> None:  # noqa: B027
        """Keep all tiles that fit from now on, even if they are quick to compute."""

    def rebase(self, source: TileSource) -> None:  # noqa: B027
        """Note that `source` holds a copy of the matrix, if that helps to rebuild it."""

    def grid(self, size: int) -> list[tuple[slice, slice]]:
        return upper_grid(self.n, size)

    def map_shares(self, visit: Callable[[Share], T]) -> list[T]:
        """Call a picklable function once in each process that keeps tiles."""
        return [visit(self)]

    def tiles(self) -> Iterator[tuple[slice, slice, np.ndarray]]:
        for rows, columns in upper_grid(self.n, self.tile_size):
            yield rows, columns, self.tile(rows, columns)

    def map_tiles(self, visit: TileVisitor[T], progress: Progress | None = None) -> list[T]:
        """Call a picklable function on each upper tile, next to where the tile is kept."""
        results, progress = [], progress or Progress()
        for rows, columns, tile in self.tiles():
            results.append(visit(rows, columns, tile))
            progress.advance((1 + (rows != columns)) * tile.size / self.n**2)
        return results

    def panels(self, index: np.ndarray) -> Iterator[Panel]:
        """Yield the columns `index`, which ascends, in parts."""
        for place in self.tiles():
            yield from column_parts(index, *place)

    def columns(self, index: np.ndarray) -> np.ndarray:
        """Return the n x k array of these columns."""
        out = np.empty((self.n, len(index)), self.dtype)
        for rows, chosen, values in self.panels(index):
            out[rows, chosen] = values
        return out

    def principal(self, index: np.ndarray) -> np.ndarray:
        """Return the block of these rows and columns."""
        out = np.empty((len(index), len(index)), self.dtype)
        for down, across, values in self.map_tiles(partial(_principal_part, index)):
            out[down, across], out[across, down] = values, values.T
        return out

    def multiply_columns(self, index: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """Return `matrix[:, index] @ factor`. Call it inside `outer_team`."""
        product = np.zeros((self.n, factor.shape[1]), self.dtype)
        for rows, chosen, values in self.panels(index):
            team_matmul(values, factor[chosen], self.n_threads, product[rows], beta=1.0)
        return product

    def band(self, rows: slice) -> np.ndarray:
        """Return whole rows; `rows` is one of `bands(n, tile_size)`."""
        out = np.empty((length(rows), self.n), self.dtype)
        for columns in bands(self.n, self.tile_size):
            if columns.start < rows.start:
                transpose_into(self.tile(columns, rows), out[:, columns], False, self.n_threads)
            else:
                out[:, columns] = self.tile(rows, columns)
        return out

    def to_dense(self) -> np.ndarray:
        require_memory(
            self.n**2 * self.dtype.itemsize,
            None,
            f"The dense {self.n:,} x {self.n:,} matrix",
            "use `factor`, `neighbors`, `rows` or `save`, which do not build it",
        )
        dense = np.empty((self.n, self.n), self.dtype)
        for rows, columns in upper_grid(self.n, self.tile_size):
            self._write_tile(rows, columns, dense[rows, columns])
        mirror_upper(dense, self.n_threads)
        return dense

    def write_into(self, out: np.ndarray) -> None:
        """Write both triangles. `out` may be the array that the tiles are read from."""
        for rows, columns, tile in self.tiles():
            out[rows, columns], out[columns, rows] = tile, tile.T

    def _write_tile(self, rows: slice, columns: slice, out: np.ndarray) -> None:
        out[...] = self.tile(rows, columns)

    def write_rows(self, path: Path) -> None:
        """Append the entries to a file, in C order."""
        with open(path, "ab") as file:
            for rows in bands(self.n, self.tile_size):
                file.write(np.ascontiguousarray(self.band(rows)).data)
