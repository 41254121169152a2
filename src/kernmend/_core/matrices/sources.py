"""Tile sources that are not tied to a metric."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernmend._core.linalg import team_matmul
from kernmend._core.matrices.base import (
    SMALLEST_TILE,
    Span,
    TileSource,
    TileVisitor,
    as_square,
    bands,
    diagonal_cells,
    listed,
)
from kernmend._core.threads import outer_team
from kernmend._ext.projections import project_box


@dataclass
class ArraySource:
    """Reads tiles from anything sliceable: an array, a memory map or a Zarr array.

    Unless `symmetric`, each entry is averaged with its mirror image; a NaN gives way to a number.
    """

    array: Any
    dtype: np.dtype
    symmetric: bool = False
    nbytes: int = 0

    @property
    def n(self) -> int:
        return self.array.shape[0]

    def read(self, rows: slice, columns: slice) -> np.ndarray:
        return np.asarray(self.array[rows, columns], self.dtype)

    def fill(self, rows: slice, columns: slice, out: np.ndarray, n_threads: int) -> None:
        out[...] = self.read(rows, columns)
        if not self.symmetric:
            mirror = self.read(columns, rows).T
            for band in bands(len(out), SMALLEST_TILE):  # so that the temporaries stay small
                average_with(out[band], mirror[band])

    def gather(self, rows: Span, columns: Span, n_threads: int) -> np.ndarray:
        down, across = listed(rows), listed(columns)
        out = np.ascontiguousarray(self.array[np.ix_(across, down)].T, self.dtype)
        if not self.symmetric:
            average_with(out, np.asarray(self.array[np.ix_(down, across)], self.dtype))
        return out


def average_with(tile: np.ndarray, other: np.ndarray) -> None:
    np.copyto(tile, other, where=np.isnan(tile))
    np.copyto(tile, tile / 2 + other / 2, where=(tile != other) & ~np.isnan(other))


@dataclass
class EditedSource:
    """Applies an in-place edit to each tile of another source."""

    source: TileSource
    edit: TileVisitor[None]

    def __post_init__(self) -> None:
        self.n, self.dtype, self.nbytes = self.source.n, self.source.dtype, self.source.nbytes

    def fill(self, rows: slice, columns: slice, out: np.ndarray, n_threads: int) -> None:
        self.source.fill(rows, columns, out, n_threads)
        self.edit(rows, columns, out)

    def gather(self, rows: Any, columns: Any, n_threads: int) -> np.ndarray:
        out = gather(self.source, rows, columns, n_threads)
        self.edit(rows, columns, out)
        return out


@dataclass
class FactorSource:
    """`clip(factor @ factor.T, lower, upper)` with the diagonal given. Bounds are 0-D or n x n."""

    factor: np.ndarray
    diagonal: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def __post_init__(self) -> None:
        self.n, self.dtype, self.nbytes = len(self.factor), self.factor.dtype, self.factor.nbytes

    def fill(self, rows: slice, columns: slice, out: np.ndarray, n_threads: int) -> None:
        with outer_team(n_threads):
            team_matmul(self.factor[rows], self.factor[columns].T, n_threads, out)
        lower, upper = as_square(self.lower, self.n), as_square(self.upper, self.n)
        project_box(out, lower[rows, columns], upper[rows, columns], n_threads)
        shared, cells = diagonal_cells(rows, columns)
        out[cells] = self.diagonal[shared]


@dataclass
class SingleSource:
    """Rounds the tiles of another source to float32, which halves their memory and their cost."""

    source: TileSource

    def __post_init__(self) -> None:
        self.n, self.dtype, self.nbytes = self.source.n, np.dtype(np.float32), self.source.nbytes

    def fill(self, rows: slice, columns: slice, out: np.ndarray, n_threads: int) -> None:
        tile = np.empty(out.shape, self.source.dtype)
        self.source.fill(rows, columns, tile, n_threads)
        out[...] = tile

    def gather(self, rows: Span, columns: Span, n_threads: int) -> np.ndarray:
        return gather(self.source, rows, columns, n_threads).astype(self.dtype)


def unwrapped(source: TileSource) -> TileSource:
    """The source behind any edits and roundings."""
    return unwrapped(source.source) if isinstance(source, EditedSource | SingleSource) else source


def can_gather(source: TileSource) -> bool:
    """Whether scattered rows and columns can be had without the tiles that they lie in."""
    inner = unwrapped(source)
    if isinstance(inner, ArraySource):
        return isinstance(inner.array, np.ndarray)
    return hasattr(inner, "gather")


def gather(source: Any, rows: Span, columns: Span, n_threads: int) -> np.ndarray:
    """Return these entries, C-ordered, of a source that `can_gather`."""
    return source.gather(rows, columns, n_threads)
