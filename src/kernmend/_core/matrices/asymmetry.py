"""How far a square array is from symmetric."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kernmend._core.matrices.base import upper_grid
from kernmend._core.matrices.sources import ArraySource
from kernmend._ext.tile_passes import equals_transpose

# Relative to the two diagonal entries. Wide enough for float32 results that were cast up.
ROUNDING = {4: 2e-5, 8: 1e-6}


@dataclass(frozen=True, order=True)
class Asymmetry:
    """The largest gap between an entry and its mirror image; those beyond rounding rank first."""

    is_real: bool = False
    gap: float = 0.0
    is_present: bool = False
    row: int = 0
    column: int = 0
    values: tuple[float, float] = (0.0, 0.0)


def tile_asymmetry(
    rows: slice, columns: slice, tile: np.ndarray, mirror: np.ndarray, roots: np.ndarray
) -> Asymmetry:
    """Compare a tile with `mirror.T`. `roots` holds the square roots of the diagonal's sizes."""
    if equals_transpose(tile, mirror):
        return Asymmetry()
    other = mirror.T
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.nan_to_num(np.abs(tile - other), copy=False, posinf=np.inf)
        size = np.fmax(np.abs(tile), np.abs(other))
        scale = np.outer(roots[rows], roots[columns])
        # Without a diagonal to go by, rounding is judged against the tile's largest entry.
        scale[~(scale > 0)] = np.fmax.reduce(size, axis=None)
        real = gap > ROUNDING[tile.itemsize] * np.fmax(size, scale)
    i, j = np.unravel_index(np.argmax(gap * real if real.any() else gap), gap.shape)
    return Asymmetry(
        bool(real[i, j]),
        float(gap[i, j]),
        bool(gap[i, j] > 0 or (np.isnan(tile) != np.isnan(other)).any()),
        rows.start + int(i),
        columns.start + int(j),
        (float(tile[i, j]), float(other[i, j])),
    )


def source_asymmetry(
    source: ArraySource, roots: np.ndarray, grid: Iterable[tuple[slice, slice]] | None = None
) -> Asymmetry:
    return max(
        tile_asymmetry(rows, columns, source.read(rows, columns), source.read(columns, rows), roots)
        for rows, columns in (upper_grid(source.n, 512) if grid is None else grid)
    )
