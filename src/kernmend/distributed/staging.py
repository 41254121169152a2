"""Put an input that the workers cannot read for themselves on their disks, tile by tile."""

import uuid
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from distributed import Client

from kernmend._core.errors import import_optional
from kernmend._core.matrices.base import TileSource
from kernmend._core.matrices.computed import compute_tile
from kernmend._core.matrices.sources import ArraySource
from kernmend._tables.table import as_raw_table
from kernmend.distributed.layout import Place
from kernmend.distributed.session import Session
from kernmend.distributed.shard import Shard, current_shard
from kernmend.distributed.team import Team

# How much the client sends to all workers at once.
_BATCH_BYTES = 2**26


@dataclass
class _TileFiles:
    """A staged input as its worker sees it."""

    name: str
    shape: tuple[int, int]

    def __getitem__(self, place: Place) -> np.ndarray:
        return current_shard.get().read_file(self.name, place[0].start, place[1].start)


class _Staged(ABC):
    """Slices like the input: on the client from the original, on a worker from its files."""

    def __init__(self, n: int) -> None:
        self.name, self.shape = uuid.uuid4().hex, (n, n)
        self._checksum: int | None = None

    def reduce_for_worker(self) -> tuple[Any, ...]:
        return _TileFiles, (self.name, self.shape)

    def stage(self, team: Team) -> None:
        checksum = sum(self._send(team))
        if self._checksum not in (None, checksum):
            raise ValueError(
                "a worker was lost, and its tiles cannot be built again: A has changed since the "
                "calibration began"
            )
        self._checksum = checksum

    @abstractmethod
    def _send(self, team: Team) -> Iterator[int]:
        """Store the tiles, and yield their checksums."""


class _FromClient(_Staged):
    def __init__(self, source: TileSource, tile_size: int) -> None:
        super().__init__(source.n)
        self._source, self._tile_bytes = source, tile_size**2 * source.dtype.itemsize

    def __getitem__(self, place: Place) -> np.ndarray:
        return compute_tile(self._source, *place, 1)

    def _send(self, team: Team) -> Iterator[int]:
        count = max(_BATCH_BYTES // (len(team) * self._tile_bytes), 1)
        for first in range(0, max(map(len, team.places)), count):
            batches = [[(*p, self[p]) for p in own[first : first + count]] for own in team.places]
            yield from team.on_each([partial(_stage, name=self.name, tiles=b) for b in batches])


class _FromDask(_Staged):
    """Both triangles are staged, so that the owner of a tile can compare it with its mirror."""

    def __init__(self, array: Any, client: Client, tile_size: int) -> None:
        super().__init__(len(array))
        self._array, self._client, self._tile_size = array, client, tile_size

    def __getitem__(self, place: Place) -> np.ndarray:
        scheduler = self._client if self._client.status == "running" else "threads"
        return _numbers(self._array[place].compute(scheduler=scheduler))

    def _send(self, team: Team) -> Iterator[int]:
        size = self._tile_size
        grid = self._array.rechunk(size).to_delayed()
        blocks = np.reshape(team.client.compute(grid.ravel().tolist()), grid.shape)
        stored = [
            team.start_on(
                k,
                partial(_stage_block, name=self.name, place=(rows, columns)),
                blocks[rows.start // size, columns.start // size],
            )
            for k, places in enumerate(team.places)
            for place in places
            for rows, columns in ([place] if place[0] == place[1] else [place, place[::-1]])
        ]
        del blocks  # so that Dask frees each one once it is stored
        return iter(team.gather(stored))


def upload(source: TileSource, session: Session) -> ArraySource:
    """Return the same matrix as a source that the workers can read."""
    staged = _staged(_FromClient(source, session.tile_size), session)
    return ArraySource(staged, source.dtype, symmetric=True)


def materialise(array: Any, session: Session) -> Any:
    """Compute a Dask array once, and return something sliceable that the workers can read."""
    return _staged(_FromDask(array, session.client, session.tile_size), session)


def is_zarr(A: Any) -> bool:
    return type(A).__module__.split(".")[0] == "zarr" and hasattr(A, "shape")


def workers_can_read(array: Any, session: Session) -> bool:
    """Whether all of them see this file or Zarr store."""
    # Zarr 2 opens an array as it unpickles it, so only the store and the path are sent.
    look = (
        partial(_shape_in, array.store, array.path) if is_zarr(array) else partial(_shape_of, array)
    )
    ask = partial(_sees_shape, look=look, shape=array.shape)
    return all(session.on_all(ask))


def _shape_in(store: Any, path: str) -> tuple[int, ...]:
    """Zarr would read the chunks of a store that is not there as its fill value."""
    return import_optional("zarr", "dask").open_array(store, path=path, mode="r").shape


def _shape_of(file: Any) -> tuple[int, ...]:
    return file.shape if file[slice(0, 1), slice(0, 1)].size else ()


def _sees_shape(shard: Shard, *, look: Callable[[], tuple[int, ...]], shape: Any) -> bool:
    try:
        return look() == shape
    except (OSError, ValueError):
        return False


def _staged(staged: _Staged, session: Session) -> _Staged:
    session.run(staged.stage)
    session.inputs.append(staged.stage)
    return staged


def _numbers(block: Any) -> np.ndarray:
    return np.ascontiguousarray(as_raw_table(block, name="A").values)


def _stage(shard: Shard, *, name: str, tiles: list[tuple[slice, slice, np.ndarray]]) -> int:
    for rows, columns, tile in tiles:
        shard.write_file(name, rows.start, columns.start, tile)
    return sum(
        zlib.crc32(tile.data, rows.start + 3 * columns.start) for rows, columns, tile in tiles
    )


def _stage_block(shard: Shard, block: Any, *, name: str, place: Place) -> int:
    return _stage(shard, name=name, tiles=[(*place, _numbers(block))])
