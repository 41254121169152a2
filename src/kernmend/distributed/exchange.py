"""The workers' side of a round of the parallel method.

Tiles stay with their owners. Each block is put together from their pieces on one worker, which
projects it and sends each owner its pieces of the change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernmend._core.matrices.base import diagonal_cells
from kernmend._ext.block_entries import add_pieces, exchange_pieces, read_pieces
from kernmend._ext.projections import project_box
from kernmend._repair.blocks.projector import BlockProjector, projector_memory
from kernmend._repair.statement.box import Box
from kernmend.distributed.layout import Place
from kernmend.distributed.shard import Shard

# Of the entries that a worker handles: sent, received, changes sent, received, and joined.
_MESSAGES_HELD = 5


@dataclass
class Briefing:
    """What stays the same from round to round. `tiles` lists each worker's bands."""

    box: Box
    options: Mapping[str, Any]
    tile_size: int
    tiles: list[np.ndarray]


class Round:
    """A worker's view of the round under way. `runs` says which worker projects which sets."""

    def __init__(
        self, briefing: Briefing, rank: int, sets: list[np.ndarray], runs: list[slice]
    ) -> None:
        self.briefing, self.runs, self.own_run = briefing, runs, runs[rank]
        self.sets = [index.astype(np.intp) for index in sets]
        self.members = np.concatenate(self.sets)
        edges = np.arange(0, briefing.box.n + briefing.tile_size, briefing.tile_size)
        starts = np.cumsum([0, *map(len, sets)])[:-1, None]
        self.cuts = starts + np.array([index.searchsorted(edges) for index in self.sets], np.intp)
        # Where each set's pieces of this worker's tiles start, in one message for all sets.
        counts, (down, across) = np.diff(self.cuts), briefing.tiles[rank].T
        self.starts = np.cumsum([0, *(row[down] @ row[across] for row in counts)], dtype=np.intp)
        self.dtype = briefing.box.lower.dtype
        self.changes = np.empty(0, self.dtype)

    def locate(self, rows: slice, columns: slice) -> tuple[int, int, int, np.ndarray, np.ndarray]:
        size = self.briefing.tile_size
        return rows.start // size, columns.start // size, size, self.members, self.cuts


def band_numbers(places: list[Place], tile_size: int) -> np.ndarray:
    corners = np.array([(rows.start, columns.start) for rows, columns in places], np.intp)
    return corners.reshape(-1, 2) // tile_size


def set_briefing(shard: Shard, *, briefing: Briefing) -> None:
    shard.notes["briefing"] = briefing


def send_entries(
    shard: Shard, *, rank: int, sets: list[np.ndarray], runs: list[slice]
) -> list[np.ndarray]:
    """Return, for each worker, the pieces of its blocks that lie in this worker's tiles."""
    state = shard.notes["round"] = Round(shard.notes["briefing"], rank, sets, runs)
    shard.reserve(_working_memory(state, shard.n_threads))
    message, cursors = np.empty(state.starts[-1], state.dtype), state.starts[:-1].copy()
    for rows, columns, tile in shard.tiles():
        read_pieces(tile, *state.locate(rows, columns), message, cursors)
    return [message[state.starts[run.start] : state.starts[run.stop]] for run in runs]


def _working_memory(state: Round, n_threads: int) -> int:
    sizes = [len(index) for index in state.sets[state.own_run]]
    entries = max(int(state.starts[-1]), sum(size * size for size in sizes) // 2)
    scratch = projector_memory(max(sizes, default=1), state.dtype, n_threads)
    return _MESSAGES_HELD * entries * state.dtype.itemsize + scratch


def project_blocks(shard: Shard, *messages: np.ndarray) -> list[Any]:
    """Return the pieces of the changes for each owner, and last the blocks' pull."""
    state: Round = shard.notes["round"]
    sets, cuts = state.sets[state.own_run], state.cuts[state.own_run]
    entries = [np.require(message, requirements=["C", "A", "W"]) for message in messages]
    changes, pull = [np.empty_like(message) for message in entries], 0.0
    size = max(map(len, state.sets))
    projector = BlockProjector(state.briefing.box, size, shard.n_threads, state.briefing.options)
    read, written = [0] * len(entries), [0] * len(entries)
    for first in range(0, len(sets), projector.capacity):
        slots = projector.prepare(sets[first : first + projector.capacity])
        for slot, own in zip(slots, cuts[first:], strict=False):
            read = _exchange(state, slot.base, own, entries, read, to_block=True)
        projector.project(slots)
        for slot, own in zip(slots, cuts[first:], strict=False):
            if slot.is_progress():
                slot.result -= slot.base
                pull += slot.gain + slot.change
            else:
                slot.result[...] = 0
            written = _exchange(state, slot.result, own, changes, written, to_block=False)
    return [*changes, pull]


def _exchange(
    state: Round,
    block: np.ndarray,
    cuts: np.ndarray,
    messages: Sequence[np.ndarray],
    cursors: list[int],
    *,
    to_block: bool,
) -> list[int]:
    return [
        exchange_pieces(block, cuts, tiles, message, cursor, to_block)
        for tiles, message, cursor in zip(state.briefing.tiles, messages, cursors, strict=True)
    ]


def measure_changes(shard: Shard, *messages: np.ndarray) -> float:
    """Keep the changes to this worker's tiles, and return the squared norm of their sum."""
    state: Round = shard.notes["round"]
    state.changes = np.concatenate(messages)
    cursors, scratch = state.starts[:-1].copy(), _scratch(state)
    no_tile, squared = np.empty((0, 0), state.dtype), 0.0
    for rows, columns in shard.places:
        where = state.locate(rows, columns)
        part = add_pieces(no_tile, *where, state.changes, cursors, 0.0, scratch)
        squared += part if rows == columns else 2 * part
    return squared


def apply_changes(shard: Shard, *, step: float) -> None:
    """Add `step` times the summed changes to every tile, and clip it."""
    state: Round = shard.notes.pop("round")
    cursors, scratch, box = state.starts[:-1].copy(), _scratch(state), state.briefing.box

    def change(rows: slice, columns: slice, tile: np.ndarray) -> None:
        add_pieces(tile, *state.locate(rows, columns), state.changes, cursors, step, scratch)
        shared, cells = diagonal_cells(rows, columns)
        diagonal = np.clip(tile[cells], *box.diagonal[shared].T)
        lower, upper = box.matrices
        project_box(tile, lower[rows, columns], upper[rows, columns], shard.n_threads)
        tile[cells] = diagonal

    shard.rewrite(change)


def pick(shard: Shard, parts: list[Any], *, k: int) -> Any:
    """Split a result where it is, so that each worker fetches only its own part."""
    return parts[k]


def _scratch(state: Round) -> np.ndarray:
    return np.zeros((state.briefing.tile_size,) * 2)
