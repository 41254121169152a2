"""A symmetric matrix whose tiles are on the workers of a cluster."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from kernmend._core.errors import DataWarning, warn
from kernmend._core.linalg import team_matmul
from kernmend._core.matrices.base import (
    Panel,
    Share,
    SymmetricMatrix,
    TileSource,
    TileVisitor,
    bands,
    column_parts,
    length,
)
from kernmend._core.matrices.computed import ComputedMatrix, add_tile_product, gathered_panels
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.files import MatrixFile
from kernmend._core.matrices.sources import ArraySource, can_gather
from kernmend._core.memory import require_memory
from kernmend._core.progress import Progress
from kernmend.distributed.layout import Place
from kernmend.distributed.session import ClusterError, Session
from kernmend.distributed.shard import Shard
from kernmend.distributed.staging import workers_can_read
from kernmend.distributed.team import Team

T = TypeVar("T")
Redo = Callable[[SymmetricMatrix], SymmetricMatrix]

# A panel as it arrives and once it is aligned, its product, and the last product on its way out.
_PANELS_HELD = 4


class ClusterMatrix(SymmetricMatrix):
    """A session holds one matrix at a time. Without its cluster, it is rebuilt on the client.

    `is_cheap` says that tiles are quicker to compute than to keep or to fetch.
    """

    def __init__(
        self, session: Session, source: TileSource, n_threads: int, *, is_cheap: bool = False
    ) -> None:
        super().__init__(source.n, source.dtype, n_threads, session.tile_size)
        self.session, self.is_cheap, self.is_result = session, is_cheap, False
        self.load(source)

    def load(self, source: TileSource) -> None:
        """Drop the tiles, and take them from `source` from now on."""
        self.visit_threads = self.session.run(partial(_load, source, not self.is_cheap))
        self._start_journal(source)

    def rebase(self, source: TileSource) -> None:
        assert isinstance(source, ArraySource)
        if not self.is_cheap and workers_can_read(source.array, self.session):
            self._start_journal(source)
            self.session.on_all(partial(Shard.rebase, source=source))

    def _start_journal(self, source: TileSource) -> None:
        self._origin = source
        self._redo: list[Redo] = []
        self._local: SymmetricMatrix | None = None
        self.session.journal[:] = [partial(_load, source, not self.is_cheap)]

    @property
    def source(self) -> TileSource | None:
        return None if self._redo else self._origin

    def note_change(self, job: Callable[[Team], Any], redo: Redo) -> None:
        """Say how a change that was just made is repeated on other workers, and on the client."""
        self.session.journal.append(job)
        self._redo.append(redo)
        self._local = None

    def edited(self, edit: TileVisitor[None]) -> "ClusterMatrix":
        job = partial(Team.on_all, call=partial(Shard.edit, edit=edit), changes=True)
        self.session.run(job)
        self.note_change(job, lambda matrix: matrix.edited(edit))
        return self

    def multiply(self, factor: np.ndarray) -> np.ndarray:
        if self._has_lost_cluster():
            return self._on_client().multiply(factor)
        return self.session.run(partial(_multiply, factor))

    def panels(self, index: np.ndarray) -> Iterator[Panel]:
        if self._can_gather():
            return self._on_client().panels(index)
        return chain.from_iterable(self.map_tiles(partial(column_parts, index)))

    def principal(self, index: np.ndarray) -> np.ndarray:
        if self._can_gather():
            return self._on_client().principal(index)
        return super().principal(index)

    def multiply_columns(self, index: np.ndarray, factor: np.ndarray) -> np.ndarray:
        product = np.zeros((self.n, factor.shape[1]), self.dtype)
        call = partial(_multiply_columns, index=index, factor=factor, gathers=self._can_gather())
        for parts in self.session.on_all(call):
            while parts:
                start, part = parts.popitem()
                product[start : start + len(part)] += part
        return product

    def _can_gather(self) -> bool:
        return can_gather(self._origin)

    def map_shares(self, visit: Callable[[Share], T]) -> list[T]:
        if self._has_lost_cluster():
            return self._on_client().map_shares(visit)
        return self.session.on_all(visit)

    def map_tiles(self, visit: TileVisitor[T], progress: Progress | None = None) -> list[T]:
        visited = chain.from_iterable(self.map_shares(partial(_visit_tiles, visit=visit)))
        return [result for _, result in sorted(visited, key=itemgetter(0))]

    def tile(self, rows: slice, columns: slice) -> np.ndarray:
        if self._is_read_on_client():
            return self._on_client().tile(rows, columns)
        return self._fetch([(rows, columns)])[0][2]

    def tiles(self) -> Iterator[tuple[slice, slice, np.ndarray]]:
        if self._is_read_on_client():
            yield from self._on_client().tiles()
            return
        cuts = bands(self.n, self.tile_size)
        for i, rows in enumerate(cuts):
            yield from self._fetch([(rows, columns) for columns in cuts[i:]])

    def band(self, rows: slice) -> np.ndarray:
        if self._is_read_on_client():
            return self._on_client().band(rows)
        out = np.empty((length(rows), self.n), self.dtype)
        places = [place for place in self.grid(self.tile_size) if rows in place]
        for down, across, tile in self._fetch(places):
            if down == rows:
                out[:, across] = tile
            else:
                out[:, down] = tile.T
        return out

    def to_dense(self) -> np.ndarray:
        if self._is_read_on_client():
            return self._on_client().to_dense()
        job = f"The dense {self.n:,} x {self.n:,} matrix"
        require_memory(
            self.n**2 * self.dtype.itemsize, None, job, "use `neighbors`, `rows` or `save`"
        )
        dense = np.empty((self.n, self.n), self.dtype)
        self.write_into(dense)
        return dense

    def write_rows(self, path: Path) -> None:
        file = MatrixFile(os.path.abspath(path), self.n, self.dtype, path.stat().st_size)
        if self._has_lost_cluster():
            super().write_rows(path)
        elif all(self.map_shares(partial(_can_write, path=file.path))):
            os.truncate(path, file.offset + self.n**2 * self.dtype.itemsize)
            self.map_shares(partial(_write_tiles, file=file))
        else:
            warn(
                f"not every worker can write to {path.parent}, so the client writes the matrix",
                DataWarning,
            )
            super().write_rows(path)

    def __reduce__(self) -> Any:
        """A pickle cannot hold on to the cluster."""
        if not self.is_cheap:
            return DenseMatrix, (self.to_dense(), self.n_threads)
        return partial(ComputedMatrix, tile_size=self.tile_size), (self._origin, self.n_threads)

    def _fetch(self, places: list[Place]) -> list[tuple[slice, slice, np.ndarray]]:
        fetch = partial(_fetch_tiles, wanted={(a.start, b.start) for a, b in places})
        return [tile for part in self.session.on_all(fetch) for tile in part]

    def _has_lost_cluster(self) -> bool:
        return self.is_result and not self.session.is_connected

    def _is_read_on_client(self) -> bool:
        return self.is_cheap or self._has_lost_cluster()

    def _on_client(self) -> SymmetricMatrix:
        if self._local is None:
            matrix: SymmetricMatrix = ComputedMatrix(
                self._origin, self.n_threads, tile_size=self.tile_size
            )
            try:
                for redo in self._redo:
                    matrix = redo(matrix)
            except MemoryError as error:
                raise ClusterError(
                    "the result was on workers that are gone, and it is too large to rebuild "
                    "here; save it before the client closes"
                ) from error
            matrix.tile_size = self.tile_size
            self._local = matrix
        return self._local


def _load(source: TileSource, keep: bool, team: Team) -> int:
    team.on_all(partial(Shard.load, source=source, keep=keep), changes=True)
    return min(team.threads)


def _multiply(factor: np.ndarray, team: Team) -> np.ndarray:
    """Each worker gets only the rows that its tiles touch, and returns only those."""
    needed = [_bands_touched(places) for places in team.places]
    panels = [_rows_of(factor, own) for own in needed]
    parts = team.on_each([partial(_multiply_tiles, panel=panel) for panel in panels])
    product = np.zeros_like(factor)
    for own, part in zip(needed, parts, strict=True):
        for band, rows in zip(own, _packed(own), strict=True):
            product[band] += part[rows]
    return product


def _multiply_tiles(shard: Shard, *, panel: np.ndarray) -> np.ndarray:
    shard.reserve(_PANELS_HELD * panel.nbytes)
    own = _bands_touched(shard.places)
    within = {band.start: rows for band, rows in zip(own, _packed(own), strict=True)}
    product = np.zeros_like(panel)
    for rows, columns, tile in shard.tiles():
        place = within[rows.start], within[columns.start]
        add_tile_product(*place, tile, panel, product, shard.n_threads)
    return product


def _multiply_columns(
    shard: Shard, *, index: np.ndarray, factor: np.ndarray, gathers: bool
) -> dict[int, np.ndarray]:
    """Return this worker's part by first row. A band is gathered where its diagonal tile is."""
    if gathers:
        own = [rows for rows, columns in shard.places if rows == columns]
        size = max(map(length, own), default=1)
        parts = (gathered_panels(shard.source, rows, index, size, shard.n_threads) for rows in own)
    else:
        parts = (iter(column_parts(index, *place)) for place in shard.tiles())
    sums: dict[int, np.ndarray] = {}
    for rows, chosen, values in chain.from_iterable(parts):
        part = team_matmul(values, factor[chosen], shard.n_threads)
        sums[rows.start] = part + sums.get(rows.start, 0)
    return sums


def _rows_of(factor: np.ndarray, spans: list[slice]) -> np.ndarray:
    if sum(map(length, spans)) == len(factor):
        return np.ascontiguousarray(factor)
    return np.vstack([factor[:0], *(factor[span] for span in spans)])


def _bands_touched(places: list[Place]) -> list[slice]:
    touched = {band.start: band for place in places for band in place}
    return [touched[start] for start in sorted(touched)]


def _packed(spans: list[slice]) -> list[slice]:
    """Where the spans lie once they are put end to end."""
    ends = np.cumsum([0, *map(length, spans)]).tolist()
    return [slice(*ends[k : k + 2]) for k in range(len(spans))]


def _visit_tiles(share: Share, *, visit: TileVisitor[T]) -> list[tuple[tuple[int, int], T]]:
    return [((a.start, b.start), visit(a, b, tile)) for a, b, tile in share.tiles()]


def _fetch_tiles(shard: Shard, *, wanted: set[tuple[int, int]]) -> list[tuple[Any, ...]]:
    return [(a, b, shard.tile(a, b)) for a, b in shard.places if (a.start, b.start) in wanted]


def _can_write(share: Share, *, path: str) -> bool:
    return os.access(path, os.W_OK)


def _write_tiles(share: Share, *, file: MatrixFile) -> None:
    file.write(share.tiles())
