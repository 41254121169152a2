"""Answers that are collected tile by tile, without the dense matrix."""

import zlib
from functools import partial

import numpy as np

from kernmend._core.matrices.base import SymmetricMatrix, TileSource
from kernmend._core.matrices.computed import compute_tile
from kernmend._ext.tile_passes import squared_distance


def checksum(matrix: SymmetricMatrix) -> int:
    """Return the CRC-32 of the upper tiles' CRC-32s. It depends on the tile size."""
    return zlib.crc32(np.array(matrix.map_tiles(_tile_checksum), "<u4").data)


def _tile_checksum(rows: slice, columns: slice, tile: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(tile).data)


def distance(matrix: SymmetricMatrix, other: TileSource, unit: float) -> float:
    """Return the Frobenius distance over entries that both know. `unit` is their rough size."""
    visit = partial(_squared_distance, other, unit, matrix.visit_threads)
    return unit * sum(matrix.map_tiles(visit)) ** 0.5


def _squared_distance(
    other: TileSource, unit: float, n_threads: int, rows: slice, columns: slice, tile: np.ndarray
) -> float:
    counterpart = compute_tile(other, rows, columns, n_threads)
    if unit != 1:
        tile, counterpart = tile / np.float64(unit), counterpart / np.float64(unit)
    return (1 if rows == columns else 2) * squared_distance(tile, counterpart)


def largest_differences(
    matrix: SymmetricMatrix, other: TileSource, k: int
) -> list[tuple[int, int, float, float]]:
    """Return (row, column, other's value, own value) of the k upper entries that differ most."""
    parts = matrix.map_tiles(partial(_largest_differences, other, k, matrix.visit_threads))
    entries = [entry for part in parts for entry in part]
    return sorted(entries, key=lambda e: (-abs(e[3] - e[2]), e[0], e[1]))[:k]


def _largest_differences(
    other: TileSource, k: int, n_threads: int, rows: slice, columns: slice, tile: np.ndarray
) -> list[tuple[int, int, float, float]]:
    before = compute_tile(other, rows, columns, n_threads)
    change = np.nan_to_num(np.abs(tile - before), copy=False)
    change = (np.triu(change) if rows == columns else change).reshape(-1)
    top = np.argpartition(change, max(change.size - k, 0))[-k:]
    return [
        (rows.start + int(i), columns.start + int(j), float(before[i, j]), float(tile[i, j]))
        for i, j in zip(*np.unravel_index(top[change[top] > 0], tile.shape), strict=True)
    ]
