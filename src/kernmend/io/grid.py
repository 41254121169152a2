"""The cells of a text file or a sheet, before it is known which of them are the table."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kernmend.io.cells import TEXT, Cells
from kernmend.io.limits import check_shape
from kernmend.io.numbers import Kind, matches, parse_cells
from kernmend.io.options import ReadOptions

Row = tuple[int, Sequence[str]]  # line number, and cells or a line without quotes
Index = int | np.intp
Indices = NDArray[np.intp]

_BATCH_CELLS = 200_000
_PADDING = " \t\r\n\x00\x1a\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\u200b\ufeff"


@dataclass
class Grid:
    """Rows of cells, padded to one width. Each cell is kept as text and as a number."""

    cells: pa.Array  # row after row, without the padding
    starts: Indices  # where each row begins in `cells`
    lengths: Indices
    lines: Indices  # from 1, as an editor shows them
    kinds: NDArray[np.uint8]
    values: NDArray[np.float64]
    delimiter: str | None = None  # None for a sheet
    cell_types: NDArray[np.uint8] | None = None  # of a sheet
    as_typed: Cells | None = None  # like `cells`, with outer spaces, and one empty cell at the end

    @property
    def line_word(self) -> str:
        """What the user's program calls a line of this file."""
        return "row" if self.delimiter is None else "line"

    def text(self, rows: Indices | Index, columns: Indices | Index) -> pa.Array:
        """Return the cells at the broadcast positions, without outer spaces."""
        at_rows, at_columns = np.broadcast_arrays(np.atleast_1d(rows), columns)
        is_padding = at_columns >= self.lengths[at_rows]
        positions = pa.array(self.starts[at_rows] + at_columns, mask=is_padding)
        return self.cells.take(positions).fill_null("")

    def original(self, rows: Indices | int, columns: Indices | int) -> Cells:
        """Return the cells at the broadcast positions, as they came in."""
        assert self.as_typed is not None
        is_cell = columns < self.lengths[rows]
        positions = np.where(is_cell, self.starts[rows] + columns, len(self.cells))
        return self.as_typed.take(positions.ravel())

    def cell(self, row: Index, column: Index) -> str:
        """Return one cell as typed."""
        return str(self.text(row, column)[0].as_py())

    def present(self, characters: str) -> list[str]:
        """Return those of the characters that occur in any cell. Much quicker than `matching`."""
        content = self.cells.buffers()[2].to_pybytes()
        return [character for character in characters if character.encode() in content]

    def matching(self, pattern: str) -> NDArray[np.bool_]:
        """Mark the cells that match a regular expression."""
        marks = np.zeros(self.kinds.shape, bool)
        marks[np.arange(self.kinds.shape[1]) < self.lengths[:, None]] = matches(self.cells, pattern)
        return marks

    def indent(self, rows: Indices, first: int, shifts: Indices) -> None:
        """Insert `shifts` empty cells into the rows, before column `first`. They must fit."""
        width = self.kinds.shape[1]
        is_cell = np.arange(width) < self.lengths[:, None]
        positions = np.where(is_cell, self.starts[:, None] + np.arange(width), -1)
        for row, shift in zip(rows, shifts, strict=True):
            for array in (positions, self.kinds, self.values):
                array[row, first:] = np.roll(array[row, first:], shift)
        self.cells = self.cells.take(pa.array(positions.ravel(), mask=positions.ravel() < 0))
        self.starts = np.arange(len(positions)) * width
        self.lengths = np.full(len(positions), width)

    def name_line(self, row: int) -> str:
        """Return where a user finds this row."""
        return f"{self.line_word} {self.lines[row]}"


def build_grid(
    rows: Iterable[Row],
    options: ReadOptions,
    max_cells: int,
    delimiter: str | None = None,
    width: int = 0,
) -> Grid:
    """Parse rows batch by batch, so that few cells are Python strings at any time."""
    lines: list[int] = []
    lengths: list[int] = []
    texts, kept, parsed = [], [], []
    for batch in _batches(rows, delimiter):
        lines.extend(line for line, _ in batch)
        if all(isinstance(cells, str) for _, cells in batch):
            split = pc.split_pattern(pa.array([text for _, text in batch], TEXT), delimiter)
        else:
            split = pa.array([cells_of(row, delimiter) for row in batch], pa.large_list(TEXT))
        lengths.extend(np.diff(split.offsets.to_numpy()).tolist())
        width, flat = max(width, *lengths[-len(batch) :]), split.values
        check_shape(len(lines), width, max_cells)
        texts.append(pc.utf8_trim(flat, _PADDING))
        parsed.append(parse_cells(texts[-1], options.missing))
        kept += [pc.utf8_trim(flat, "\x00\x1a\ufeff")] if options.keep_cells else []
    if not lines:
        raise ValueError("there are no rows to read")

    counts = np.array(lengths, np.intp)
    inside = np.arange(width) < counts[:, None]
    kinds = np.full(inside.shape, Kind.EMPTY, np.uint8)
    values = np.full(inside.shape, np.nan)
    kinds[inside] = np.concatenate([batch_kinds for batch_kinds, _ in parsed])
    values[inside] = np.concatenate([batch_values for _, batch_values in parsed])
    del parsed
    starts = np.cumsum(counts) - counts
    grid = Grid(
        pa.concat_arrays(texts), starts, counts, np.array(lines, np.intp), kinds, values, delimiter
    )
    if options.keep_cells:
        grid.as_typed = Cells(pa.concat_arrays([*kept, pa.array([""], TEXT)]))
    return grid


def cells_of(row: Row, delimiter: str | None) -> Sequence[str]:
    """Return a row's cells."""
    return row[1].split(delimiter) if isinstance(row[1], str) else row[1]


def _batches(rows: Iterable[Row], delimiter: str | None) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += row[1].count(str(delimiter)) + 1 if isinstance(row[1], str) else len(row[1])
        if size >= _BATCH_CELLS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
