"""Binary rows as packed bits."""

from copy import copy
from dataclasses import dataclass

import numpy as np

from kernmend._ext import pairwise_bits
from kernmend._ext.pairwise_bits import PANEL_ROWS, blank_panels
from kernmend._similarity.metrics import Code
from kernmend._similarity.rule import Rule
from kernmend._tables import cells
from kernmend._tables.table import Table

# Counts up to here are exact in float32.
_MOST_FEATURES = 2**24


def can_pack(table: Table) -> bool:
    """Say whether a table is binary, and its panels no larger than the table itself."""
    n, n_features = table.shape
    panel_bytes = max(n, PANEL_ROWS) * n_features / 2
    return (
        n_features <= _MOST_FEATURES
        and panel_bytes <= max(cells.stored_cells(table).nbytes, 0 if table.is_sparse else 2**20)
        and cells.first_non_binary(table) is None
    )


@dataclass(frozen=True)
class PackedBits:
    """One bit per cell, in the two forms that `popcount.h` describes."""

    panels: np.ndarray  # [panel, position, row in the panel] is a nibble
    entries: np.ndarray  # the non-zero nibbles of each row, which `starts` delimits
    starts: np.ndarray

    @classmethod
    def from_panels(cls, panels: np.ndarray, *, listed: bool = True) -> "PackedBits":
        lengths = np.zeros((len(panels), PANEL_ROWS), np.intp)
        lists = [np.empty(0, np.uint32)]
        offsets = np.arange(panels.shape[1], dtype=np.uint32) * PANEL_ROWS
        for chunk in cells.row_chunks(len(panels) * listed, panels[0].size):
            rows = np.ascontiguousarray(panels[chunk].transpose(0, 2, 1))
            non_zero = rows != 0
            lengths[chunk] = non_zero.sum(axis=2)
            lists.append(np.compress(non_zero.reshape(-1), offsets + rows))
        starts = np.concatenate([[0], lengths.cumsum()]).astype(np.intp)
        return cls(panels, np.concatenate(lists), starts)

    @property
    def nbytes(self) -> int:
        return self.panels.nbytes + self.entries.nbytes + self.starts.nbytes

    def of_rows(self, index: np.ndarray) -> "PackedBits":
        rows = np.zeros((-(-len(index) // PANEL_ROWS) * PANEL_ROWS, self.panels.shape[1]), np.uint8)
        rows[: len(index)] = self.panels[index // PANEL_ROWS, :, index % PANEL_ROWS]
        panels = rows.reshape(-1, PANEL_ROWS, rows.shape[1]).transpose(0, 2, 1)
        return self.from_panels(np.ascontiguousarray(panels), listed=self.entries.size > 0)

    def followed_by(self, other: "PackedBits", panels: slice) -> "PackedBits":
        starts = other.starts[panels.start * PANEL_ROWS : panels.stop * PANEL_ROWS + 1]
        return PackedBits(
            np.concatenate([self.panels, other.panels[panels]]),
            np.concatenate([self.entries, other.entries[starts[0] : starts[-1]]]),
            np.concatenate([self.starts[:-1], starts - starts[0] + len(self.entries)]),
        )

    def unpack(self, shape: tuple[int, int]) -> np.ndarray:
        nibbles = self.panels.transpose(0, 2, 1).reshape(-1, self.panels.shape[1])[: shape[0]]
        packed = nibbles[:, 0::2] | nibbles[:, 1::2] << 4
        return np.unpackbits(packed, axis=1, count=shape[1], bitorder="little")


def _pack(bits: np.ndarray, panels: np.ndarray) -> None:
    """Write boolean rows into as many zeroed panels as they need."""
    packed = np.packbits(bits, axis=1, bitorder="little")
    for panel, start in zip(panels, range(0, len(bits), PANEL_ROWS), strict=False):
        by_position = packed[start : start + PANEL_ROWS].T
        panel[0::2, : by_position.shape[1]] = by_position & 15
        panel[1::2, : by_position.shape[1]] = by_position >> 4


class BinaryKernel:
    """Holds the bits of a table instead of its values."""

    block = PANEL_ROWS
    skips_lower_triangle = False  # mirroring would cost more than computing it

    def __init__(self, table: Table, rule: Rule) -> None:
        self.shape, self.dtype, self.rule = table.shape, table.values.dtype, rule.for_kernel(table)
        n, n_features = table.shape
        layout = -(-n // PANEL_ROWS), 2 * -(-n_features // 8)
        ones, seen = blank_panels(*layout), blank_panels(*layout)
        for rows in cells.row_chunks(n, n_features, PANEL_ROWS):
            values, first = cells.dense_rows(table, rows), rows.start // PANEL_ROWS
            _pack(values == 1, ones[first:])
            _pack(values == values, seen[first:])
        counts_overlap = rule.min_overlap > 1 or rule.metric.code not in (Code.COSINE, Code.JACCARD)
        self.ones = PackedBits.from_panels(ones)
        self.seen = PackedBits.from_panels(seen, listed=counts_overlap)
        self.cycles_per_pair = 4 + n_features / 64
        self.sparse_table = table if table.is_sparse else None

    @property
    def nbytes(self) -> int:
        kept = 0 if self.sparse_table is None else cells.table_bytes(self.sparse_table)
        return self.ones.nbytes + self.seen.nbytes + kept

    @property
    def table(self) -> Table:
        if self.sparse_table is not None:
            return self.sparse_table
        values = self.ones.unpack(self.shape).astype(self.dtype)
        return Table(np.where(self.seen.unpack(self.shape), values, np.nan))

    def of_rows(self, index: np.ndarray, then: slice = slice(0, 0)) -> tuple["BinaryKernel", int]:
        """Return a kernel of the rows `index` and `then`, and where the latter begin in it."""
        part, panels = copy(self), slice(then.start // PANEL_ROWS, -(-then.stop // PANEL_ROWS))
        part.ones = self.ones.of_rows(index).followed_by(self.ones, panels)
        part.seen = self.seen.of_rows(index).followed_by(self.seen, panels)
        part.shape, part.sparse_table = (len(part.ones.starts) - 1, self.shape[1]), None
        return part, -(-len(index) // PANEL_ROWS) * PANEL_ROWS + then.start % PANEL_ROWS

    def fill(self, top: int, left: int, out: np.ndarray, upper_only: bool, n_threads: int) -> None:
        pairwise_bits.fill_tile(self.rule, self.ones, self.seen, top, left, out, n_threads)
