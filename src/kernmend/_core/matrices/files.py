"""A square .npy file, read and written a tile at a time.

A memory map would do, but the pages that it touches count as the process's memory, and Dask stops
a worker for that.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from io import FileIO

import numpy as np

from kernmend._core.matrices.base import length


@dataclass(frozen=True)
class MatrixFile:
    """n x n entries that start at `offset`. Any process that sees the file can slice it."""

    path: str
    n: int
    dtype: np.dtype
    offset: int
    by_columns: bool = False
    stamp: tuple[int, int] | None = None

    @classmethod
    def behind(cls, mapped: np.memmap) -> "MatrixFile":
        """Describe the file of a square memory map. Reading fails once that file changes."""
        path, by_columns = os.path.realpath(str(mapped.filename)), not mapped.flags.c_contiguous
        return cls(path, len(mapped), mapped.dtype, mapped.offset, by_columns, _stamp(path))

    @property
    def shape(self) -> tuple[int, int]:
        return self.n, self.n

    def __getitem__(self, place: tuple[slice, slice]) -> np.ndarray:
        rows, columns = place[::-1] if self.by_columns else place
        tile = np.empty((length(rows), length(columns)), self.dtype)
        with FileIO(self.path) as file:
            if self.stamp not in (None, _stamp(file.fileno())):
                raise ValueError(f"{self.path} has changed since the calibration began")
            for row in self._seek_rows(file, rows, columns, tile):
                if file.readinto(row) != len(row):
                    raise ValueError(f"{self.path} is shorter than its header says")
        return tile.T if self.by_columns else tile

    def write(self, tiles: Iterable[tuple[slice, slice, np.ndarray]]) -> None:
        """Write upper tiles and their mirror images. Other processes may write other tiles."""
        with FileIO(self.path, "r+") as file:
            for rows, columns, tile in tiles:
                self._write_tile(file, rows, columns, tile)
                if rows != columns:
                    self._write_tile(file, columns, rows, tile.T)
            os.fsync(file.fileno())

    def _write_tile(self, file: FileIO, rows: slice, columns: slice, tile: np.ndarray) -> None:
        for row in self._seek_rows(file, rows, columns, np.ascontiguousarray(tile)):
            while len(row):
                row = row[file.write(row) :]

    def _seek_rows(
        self, file: FileIO, rows: slice, columns: slice, tile: np.ndarray
    ) -> Iterator[memoryview]:
        for i, row in enumerate(tile.view(np.uint8), rows.start):
            file.seek(self.offset + (i * self.n + columns.start) * self.dtype.itemsize)
            yield row.data


def _stamp(file: str | int) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns
