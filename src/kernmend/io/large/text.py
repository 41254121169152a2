"""A large CSV-like file, in blocks. It is split and parsed as a small one is."""

import io
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from kernmend._core.wording import counted
from kernmend.io.dataset import Dataset
from kernmend.io.delimited import Dialect, lines_of, split_rows
from kernmend.io.encoding import decoding
from kernmend.io.finding.columns import dataset_like, to_dataset
from kernmend.io.finding.layout import Layout, find_layout, further_rows
from kernmend.io.grid import Grid, Row, build_grid
from kernmend.io.large.base import LargeFile
from kernmend.io.limits import MAX_TEXT_CELLS
from kernmend.io.numbers import SYMBOLS, Kind
from kernmend.io.options import ReadOptions
from kernmend.io.source import Source, unpacked

_FEWEST_SURVEYED = 1000  # rows, among which titles or a footer are told from the table


class LargeText(LargeFile):
    """A first pass finds the lines that are no data, and refuses the rows that are malformed."""

    def __init__(
        self, source: Source, options: ReadOptions, dialect: Dialect, width: int, notes: list[str]
    ) -> None:
        super().__init__(width)
        self._source, self._options, self._dialect, self._notes = source, options, dialect, notes
        self._asides: set[int] = set()  # lines
        self._end: int | None = None  # the first line that --skip-footer leaves out
        self._width, self.n_rows = 0, 0
        pieces = self._pieces(max(self.height, _FEWEST_SURVEYED))
        rows, is_last = next(pieces)
        grid = self._grid(rows, is_kept=False)
        head_options = options if is_last else replace(options, skip_footer=0)
        self._head = layout = find_layout(grid, head_options, False, notes)
        self._width, self._length = grid.kinds.shape[1], int(grid.lengths[layout.rows].max())
        self._header = None if layout.header is None else int(grid.lines[layout.header])
        self._shapes, self._n_words = np.zeros((2, len(layout.columns)), np.uint64)
        self._survey(grid, layout)
        n_early = len(self._asides)
        for rows, is_last in pieces:
            grid = self._grid(rows, is_kept=False)
            self._survey(grid, further_rows(grid, layout, self._length, options, is_last))
        if n_later := len(self._asides) - n_early:
            notes.append(f"{counted(n_later, 'later line')} skipped as empty, comment or footer")

    def blocks(self, like: Dataset) -> Iterator[Dataset]:
        block: list[Row] = []
        n_data = 0
        for row in self._rows():
            is_data = row[0] not in self._asides
            if is_data and n_data == self.height:
                yield self._dataset(block, like)
                block, n_data = [], 0
            block.append(row)
            n_data += is_data
        yield self._dataset(block, like)

    def _take(self, rows: np.ndarray, like: Dataset | None) -> Dataset:
        data, wanted = (row for row in self._rows() if row[0] not in self._asides), {*rows.tolist()}
        return self._dataset([row for k, row in enumerate(data) if k in wanted], like)

    def _rows(self) -> Iterator[Row]:
        (delimiter, skipped), encoding = self._dialect, self._options.encoding or "utf-8"
        with unpacked(self._source) as stream, decoding(encoding):
            lines = lines_of(io.TextIOWrapper(stream, encoding, newline=""), skipped)
            for row in split_rows(lines, delimiter, skipped):
                if row[0] == self._end:
                    return
                yield row

    def _pieces(self, height: int) -> Iterator[tuple[list[Row], bool]]:
        """Yield the rows, and whether they are the last. Those include any footer."""
        rows, kept = self._rows(), _FEWEST_SURVEYED + (self._options.skip_footer or 0)
        ahead: list[Row] = []
        while len(ahead := list(islice(chain(ahead, rows), height + kept))) == height + kept:
            piece, ahead = ahead[:height], ahead[height:]
            yield piece, False
        yield ahead, True

    def _grid(self, rows: list[Row], is_kept: bool = True) -> Grid:
        options = self._options if is_kept else replace(self._options, keep_cells=False)
        return build_grid(rows, options, MAX_TEXT_CELLS, self._dialect.delimiter, self._width)

    def _survey(self, grid: Grid, layout: Layout) -> None:
        self._asides.update(np.delete(grid.lines[: layout.end], layout.rows).tolist())
        if layout.end < len(grid.lines):
            self._end = int(grid.lines[layout.end])
        odd = grid.matching(rf"^(0\d+|\d{{17,}})$|[{SYMBOLS}]")
        body = np.ix_(layout.rows, layout.columns)
        kinds, values = grid.kinds[body], grid.values[body]
        values[(kinds == Kind.EITHER) & (np.abs(values) >= 1000)] /= 1000  # 2,250 may be a fraction
        self._witness(self.n_rows, kinds, values, odd[body])
        self.n_rows += len(layout.rows)

    def _dataset(self, rows: list[Row], like: Dataset | None) -> Dataset:
        grid = self._grid(rows)
        data = np.flatnonzero([line not in self._asides for line, _ in rows])
        header = next(iter(np.flatnonzero(grid.lines == self._header).tolist()), None)
        layout = replace(self._head, rows=data, header=header, end=len(rows))
        if like is not None:
            return dataset_like(like, grid, layout, self._options)
        return to_dataset(grid, layout, self._options, False, list(self._notes))
