"""Read a sheet of an .xlsx workbook."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

from kernmend._core.errors import import_optional
from kernmend._core.wording import listing, quote
from kernmend.io.cell_types import CellType, type_of
from kernmend.io.dataset import Dataset
from kernmend.io.finding import find_table
from kernmend.io.grid import Grid, Row, build_grid
from kernmend.io.limits import MAX_SHEET_ROWS, MAX_WORKBOOK_BYTES, MAX_WORKBOOK_CELLS, check_limit
from kernmend.io.numbers import Kind
from kernmend.io.options import ReadOptions
from kernmend.io.source import Source, damaged_as_error, list_archive

_SAMPLE_ROWS = 200
_TABLE_NUMBERS = 20
_CHUNK = 1 << 22
_COMPUTE_ON_OPENING = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")
# Only what has to be escaped: openpyxl hands over a literal _x0020_ in the same spelling.
_ESCAPED = re.compile("_x(005F|00[01][0-9A-F]|FFF[EF])_")
_NUMBER = re.compile(r"-?\d[\d.,]*(e[+-]\d+)?")


def read_workbook(source: Source, options: ReadOptions, square: bool) -> Dataset:
    """Return the table of the sheet that was asked for, or of the first visible one with one."""
    openpyxl = import_optional("openpyxl", "cli")
    members = list_archive(source)
    check_limit(sum(member.file_size for member in members), MAX_WORKBOOK_BYTES, "unpacked bytes")
    n_cells, awaits_computing = _look_inside(source, members)
    check_limit(min(n_cells.values(), default=0), MAX_WORKBOOK_CELLS, "cells")
    notes: list[str] = []
    with source.open() as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
        with damaged_as_error("an .xlsx workbook"):
            typed, computed = (
                {sheet.title: sheet for sheet in book.worksheets}
                for book in (
                    openpyxl.load_workbook(stream, read_only=True, data_only=data_only)
                    for data_only in (False, True)
                )
            )
        sheets = {name: _Sheet(typed[name], computed[name], awaits_computing) for name in typed}
        title = _choose(sheets, options.part, notes)
        try:
            check_limit(n_cells.get(sheets[title].member, 0), MAX_WORKBOOK_CELLS, "cells")
            return find_table(sheets[title].to_grid(options), options, square, notes)
        except ValueError as error:
            others = listing([quote(other) for other in sheets if other != title])
            hint = f" (--sheet selects {others})" if others else ""
            raise ValueError(f"sheet {quote(title)}{hint}: {error}") from error


def _look_inside(source: Source, members: list[zipfile.ZipInfo]) -> tuple[dict[str, int], bool]:
    """Count the cells of each sheet without parsing it, and tell if formulas await computing."""
    n_cells, awaits_computing = {}, False
    with source.open() as stream, damaged_as_error("an .xlsx workbook"):
        archive = zipfile.ZipFile(stream)
        for member in members:
            if member.filename.endswith("workbook.xml"):
                awaits_computing = bool(_COMPUTE_ON_OPENING.search(archive.read(member.filename)))
            elif re.search(r"worksheets/[^/]+\.xml$", member.filename):
                with archive.open(member.filename) as sheet:
                    chunks = iter(partial(sheet.read, _CHUNK), b"")
                    n_cells[member.filename] = sum(map(_count_cells, chunks))
    return n_cells, awaits_computing


def _count_cells(xml: bytes) -> int:
    return xml.count(b"</c>") + xml.count(b":c>")


class _Sheet:
    """One sheet, seen as typed and with the stored results of its formulas."""

    def __init__(self, typed: Any, computed: Any, awaits_computing: bool) -> None:
        self._typed, self._computed, self._awaits_computing = typed, computed, awaits_computing
        self.is_visible = typed.sheet_state == "visible"
        self.member = getattr(typed, "_worksheet_path", "")
        self._types: list[bytes] = []
        self._cells: list[tuple[Any, str | None]] = []
        self._zero_results: list[tuple[int, int]] = []
        self._computed_columns: set[int] = set()

    def count_numbers(self) -> int:
        """Count the numbers at the top, up to more than a page of notes would have."""
        rows = islice(_stored_rows(self._computed), _SAMPLE_ROWS)
        numbers = (cell for row in rows for cell in row if _NUMBER.fullmatch(_as_text(cell)))
        return len(list(islice(numbers, _TABLE_NUMBERS)))

    def to_grid(self, options: ReadOptions) -> Grid:
        """Return the cells of the whole sheet."""
        grid = build_grid(self._rows(options), options, MAX_WORKBOOK_CELLS)
        if grid.as_typed is not None:
            sheet = np.fromiter([*self._cells, (None, None)], object)
            grid.as_typed = replace(grid.as_typed, sheet=sheet)
        types = grid.cell_types = np.zeros(grid.kinds.shape, np.uint8)
        types[np.arange(grid.kinds.shape[1]) < grid.lengths[:, None]] = bytearray().join(
            self._types
        )
        # A true number has no decimal mark, and says nothing about numbers stored as text.
        grid.kinds[(types == CellType.REAL) & (grid.kinds >= Kind.NUMBER)] = Kind.NUMBER
        # Programs that cannot compute store 0, and ask the spreadsheet to compute on opening.
        for row, column in self._zero_results if self._awaits_computing else ():
            if column not in self._computed_columns:
                types[row, column] = CellType.UNCOMPUTED
        return grid

    def _rows(self, options: ReadOptions) -> Iterator[Row]:
        # The second pass over the sheet is paid only as far as it has formulas.
        computed, n_cells = enumerate(_stored_rows(self._computed), 1), 0
        for line, row in enumerate(_stored_rows(self._typed), 1):
            n_cells += len(row)
            check_limit(n_cells, MAX_WORKBOOK_CELLS, "cells")
            if line <= (options.skip_rows or 0) or not row:
                continue
            if any(cell.data_type == "f" for cell in row):
                results = next(cells for at, cells in computed if at == line)
                row = [self._resolve(*cells) for cells in zip(row, results, count())]
            self._types.append(bytes(map(type_of, row)))
            if options.keep_cells:
                self._cells += [(_value(cell), _number_format(cell)) for cell in row]
            yield line, [_as_text(cell) for cell in row]

    def _resolve(self, typed: Any, computed: Any, column: int) -> Any:
        if typed.data_type != "f":
            return computed
        if computed.value is None and computed.data_type == "n":
            return typed
        if computed.value == 0 and computed.data_type == "n":
            self._zero_results.append((len(self._types), column))
        else:
            self._computed_columns.add(column)
        return computed


def _stored_rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # Many writers state them wrongly.
    rows = sheet.iter_rows()
    for _ in range(MAX_SHEET_ROWS + 1):
        with damaged_as_error("an .xlsx workbook"):
            row = next(rows, None)
        if row is None:
            return
        yield row
    check_limit(MAX_SHEET_ROWS + 1, MAX_SHEET_ROWS, "rows")


def _value(cell: Any) -> Any:
    if cell.data_type == "f":  # which has no result
        return str(getattr(cell.value, "text", cell.value))
    if isinstance(cell.value, str):
        return _ESCAPED.sub(lambda code: chr(int(code[1], 16)), cell.value)
    return cell.value


def _number_format(cell: Any) -> str | None:
    if cell.value is None or not cell.has_style:
        return None
    with damaged_as_error("an .xlsx workbook"):
        return str(cell.number_format)


def _as_text(cell: Any) -> str:
    value = _value(cell)
    if value is None:
        return ""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if type(value) is int and re.fullmatch("00+", shown_as := _number_format(cell) or ""):
        return str(value).zfill(len(shown_as))  # an ID such as 007
    return str(value)


def _choose(sheets: dict[str, _Sheet], wanted: str | None, notes: list[str]) -> str:
    titles = list(sheets)
    if not titles:
        raise ValueError("the workbook has no sheet")
    if wanted is not None:
        if wanted in sheets:
            return wanted
        if wanted.isdecimal() and 1 <= int(wanted) <= len(titles):
            return titles[int(wanted) - 1]
        known = listing([quote(title) for title in titles])
        raise ValueError(f"there is no sheet {quote(wanted)}; the sheets are {known}")
    if len(titles) == 1:
        return titles[0]
    visible = [title for title in titles if sheets[title].is_visible] or titles
    chosen = max(visible, key=lambda title: sheets[title].count_numbers())
    others = listing([quote(title) for title in titles if title != chosen])
    notes.append(f"sheet {quote(chosen)} (--sheet selects {others})")
    return chosen
