"""Which worker holds which tile, and how many threads it may use."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from kernmend._core.matrices.base import TILE, length, upper_grid

Place = tuple[slice, slice]

_LEAST_BANDS = 12
_SMALLEST_TILE = 64


def tile_size_for(n: int) -> int:
    """It depends on n alone, so that checksums hold on a cluster of any size."""
    size = TILE
    while size > _SMALLEST_TILE and size * _LEAST_BANDS > n:
        size //= 2
    return size


def deal(costs: Sequence[float], speeds: Sequence[int]) -> list[slice]:
    """Cut a list of jobs into one run per worker, each as costly as that worker is fast."""
    middles = np.cumsum(costs, dtype=float) - np.divide(costs, 2)
    limits = np.cumsum([0, *speeds]) * (float(np.sum(costs, dtype=float)) / sum(speeds))
    ends = middles.searchsorted(limits).tolist()
    return [slice(*ends[k : k + 2]) for k in range(len(speeds))]


def share_tiles(n: int, tile_size: int, speeds: Sequence[int]) -> list[list[Place]]:
    """Deal the upper tiles along a Z curve: a compact patch needs few rows of a panel."""
    places = upper_grid(n, tile_size)
    places.sort(key=lambda place: _z_index(*(band.start // tile_size for band in place)))
    costs = [length(a) * length(b) * (1 if a == b else 2) for a, b in places]
    return [places[run] for run in deal(costs, speeds)]


def _z_index(down: int, across: int) -> int:
    # Binary digits that are read in base 4 land on every other bit.
    return 2 * int(f"{down:b}", 4) + int(f"{across:b}", 4)


def share_threads(wanted: Sequence[int], cores: Sequence[tuple[Hashable, int]]) -> list[int]:
    """Scale down workers that together ask for more threads than the cores that they share.

    `cores` holds, per worker, an identity of its set of cores and that set's size.
    """
    asked: dict[Hashable, int] = defaultdict(int)
    for threads, (identity, _) in zip(wanted, cores, strict=True):
        asked[identity] += threads
    return [
        max(1, min(threads, threads * count // asked[identity]))
        for threads, (identity, count) in zip(wanted, cores, strict=True)
    ]
