"""One worker's share of a matrix. Everything here runs on that worker."""

import os
import shutil
import socket
import tempfile
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from distributed import get_worker

from kernmend._core.matrices.base import TileSource, TileVisitor, subdivided
from kernmend._core.matrices.computed import compute_tile
from kernmend._core.matrices.sources import EditedSource
from kernmend._core.memory import available_memory
from kernmend._core.threads import outer_team, resolve_threads
from kernmend.distributed.layout import Place
from kernmend.distributed.parcel import Parcel

# For the temporaries of whatever visits a tile.
_SPARE_TILES = 8

# Dask owns each shard, as an actor: it never spills or moves one, and frees it with its client.
_shards: "weakref.WeakValueDictionary[str, Shard]" = weakref.WeakValueDictionary()
current_shard: ContextVar["Shard"] = ContextVar("shard")


class ShardLost(Exception):
    """The worker does not hold the tiles that a call was meant for."""


class Host(NamedTuple):
    name: str
    cores: tuple[int, ...]
    free_memory: int


def run_on_shard(name: str, version: int, changes: bool, parcel: Parcel, *inputs: Any) -> Any:
    """The task that every call runs in. The version exposes a restart or a repeated change."""
    shard = _shards.get(name)
    if shard is None or shard.version != version:
        raise ShardLost(name)
    shard.version += changes
    token = current_shard.set(shard)
    try:
        with outer_team(shard.n_threads):
            return parcel.open()(shard, *inputs)
    finally:
        current_shard.reset(token)


class Shard:
    """Keeps tiles while the process is below `ceiling` bytes.

    The others are recomputed from the source or, if they have left it behind, kept on disk.
    """

    source: TileSource

    def __init__(self, name: str) -> None:
        _shards[name] = self
        self.version, self.n_threads, self.ceiling = 0, 1, 0
        self.places: list[Place] = []
        self.notes: dict[str, Any] = {}  # what a solver leaves here between calls
        self._kept: dict[tuple[int, int], np.ndarray] = {}
        self._written: set[tuple[int, int]] = set()
        self._keeps, self._reserved = False, 0
        self._process = psutil.Process()
        self._folder = Path(tempfile.mkdtemp(prefix="kernmend-", dir=get_worker().local_directory))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def host(self) -> Host:
        cores = getattr(self._process, "cpu_affinity", lambda: range(os.cpu_count() or 1))()
        return Host(socket.gethostname(), tuple(cores), available_memory())

    def assign(self, places: list[Place], n_threads: int, ceiling: int) -> None:
        self.places, self.n_threads, self.ceiling = places, resolve_threads(n_threads), ceiling

    def load(self, source: TileSource, keep: bool) -> None:
        """Start again from another source."""
        self.source, self._keeps, self._reserved = source, keep, 0
        for key in self._written:
            self._file("tile", *key).unlink(missing_ok=True)
        self._kept, self._written = {}, set()

    def rebase(self, source: TileSource) -> None:
        """`source` holds the present tiles, and the old source may go away."""
        self.source = source

    def grid(self, size: int) -> list[Place]:
        return subdivided(self.places, size)

    def tiles(self) -> Iterator[tuple[slice, slice, np.ndarray]]:
        for rows, columns in self.places:
            yield rows, columns, self.tile(rows, columns)

    def tile(self, rows: slice, columns: slice) -> np.ndarray:
        key = rows.start, columns.start
        if (tile := self._kept.get(key)) is not None:
            return tile
        if key in self._written:
            tile = self.read_file("tile", *key)
        else:
            tile = compute_tile(self.source, rows, columns, self.n_threads)
        if self._keeps and self._excess(tile.nbytes) <= 0:
            self._kept[key] = tile
        return tile

    def edit(self, edit: TileVisitor[None]) -> None:
        for rows, columns in self.places:
            key = rows.start, columns.start
            if key in self._written:
                self._rewrite_tile(rows, columns, edit)
            elif key in self._kept:
                edit(rows, columns, self._kept[key])
        self.source = EditedSource(self.source, edit)

    def rewrite(self, change: TileVisitor[None]) -> None:
        """Change every tile in a way that the source cannot repeat."""
        for rows, columns in self.places:
            self._rewrite_tile(rows, columns, change)

    def reserve(self, size: int) -> None:
        """Make room for `size` bytes of working memory."""
        if size <= self._reserved:
            return
        self._reserved = size
        excess = self._excess(next(iter(self._kept.values())).nbytes) if self._kept else 0
        while excess > 0 and self._kept:
            key, tile = self._kept.popitem()
            if key in self._written:
                self.write_file("tile", *key, tile)
            excess -= tile.nbytes

    def read_file(self, kind: str, top: int, left: int) -> np.ndarray:
        return np.load(self._file(kind, top, left))

    def write_file(self, kind: str, top: int, left: int, tile: np.ndarray) -> None:
        np.save(self._file(kind, top, left), tile)

    def _file(self, kind: str, top: int, left: int) -> Path:
        return self._folder / f"{kind}-{top}-{left}.npy"

    def _rewrite_tile(self, rows: slice, columns: slice, change: TileVisitor[None]) -> None:
        key, tile = (rows.start, columns.start), self.tile(rows, columns)
        change(rows, columns, tile)
        self._written.add(key)
        if key not in self._kept:
            self.write_file("tile", *key, tile)

    def _excess(self, tile_bytes: int) -> int:
        wanted = self._process.memory_info().rss + self._reserved + _SPARE_TILES * tile_bytes
        return wanted - self.ceiling
