"""Read a sheet of an .xlsx workbook into a grid of cells."""

import datetime
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from kernmend._base.errors import import_optional
from kernmend.io.grid import Grid, Row, build_grid
from kernmend.io.limits import MAX_SHEET_ROWS, MAX_WORKBOOK_BYTES, MAX_WORKBOOK_CELLS, check_limit
from kernmend.io.numbers import Kind
from kernmend.io.options import ReadOptions
from kernmend.io.source import Source, damaged_as_error, list_archive
from kernmend.io.wording import counted, listing, quote

_SAMPLE_ROWS = 200
_TABLE_NUMBERS = 20
_NUMBER = re.compile(r"-?\d[\d.,]*(e[+-]\d+)?")


def read_workbook(source: Source, options: ReadOptions, notes: list[str]) -> Grid:
    """Return the cells of the sheet that was asked for, or of the first that holds a table."""
    openpyxl = import_optional("openpyxl", "cli")
    unpacked = sum(member.file_size for member in list_archive(source))
    check_limit(unpacked, MAX_WORKBOOK_BYTES, "unpacked bytes")
    with source.open() as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which are not read
        with damaged_as_error("an .xlsx workbook"):
            typed, computed = (
                {sheet.title: sheet for sheet in book.worksheets}
                for book in (
                    openpyxl.load_workbook(stream, read_only=True, data_only=data_only)
                    for data_only in (False, True)
                )
            )
        sheets = {title: _Sheet(typed[title], computed[title]) for title in typed}
        title = _choose(sheets, options.part, notes)
        return sheets[title].to_grid(options, notes)


class _Sheet:
    """One sheet, seen as typed and with the stored results of its formulas."""

    def __init__(self, typed: Any, computed: Any) -> None:
        self._typed, self._computed = typed, computed
        self._true_numbers: list[list[bool]] = []
        self._n_without_result = 0

    def count_numbers(self) -> int:
        """Count the numbers at the top, up to more than a page of notes would have."""
        rows = islice(_stored_rows(self._computed), _SAMPLE_ROWS)
        numbers = (cell for row in rows for cell in row if _NUMBER.fullmatch(_as_text(cell)))
        return len(list(islice(numbers, _TABLE_NUMBERS)))

    def to_grid(self, options: ReadOptions, notes: list[str]) -> Grid:
        """Return the cells of the whole sheet."""
        grid = build_grid(self._rows(options.skip_rows or 0), options.missing, MAX_WORKBOOK_CELLS)
        # A true number has no decimal mark, and says nothing about numbers stored as text.
        for kinds, is_true in zip(grid.kinds, self._true_numbers, strict=True):
            kinds = kinds[: len(is_true)]
            kinds[np.array(is_true) & (kinds >= Kind.NUMBER)] = Kind.NUMBER
        if self._n_without_result:
            formulas = counted(self._n_without_result, "formula")
            notes.append(f"{formulas} without a stored result read as text")
        return grid

    def _rows(self, skipped: int) -> Iterator[Row]:
        # The second pass over the sheet is paid only as far as it has formulas.
        computed, n_cells = enumerate(_stored_rows(self._computed), 1), 0
        for line, row in enumerate(_stored_rows(self._typed), 1):
            n_cells += len(row)
            check_limit(n_cells, MAX_WORKBOOK_CELLS, "cells")
            if line <= skipped or not row:
                continue
            if any(cell.data_type == "f" for cell in row):
                results = next(cells for at, cells in computed if at == line)
                row = [self._resolve(*pair) for pair in zip(row, results, strict=True)]
            self._true_numbers.append([isinstance(cell.value, float) for cell in row])
            yield line, [_as_text(cell) for cell in row]

    def _resolve(self, typed: Any, computed: Any) -> Any:
        if typed.data_type == "f" and computed.value is None and computed.data_type == "n":
            self._n_without_result += 1
            return typed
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


def _as_text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if type(value) is int and cell.has_style:
        with damaged_as_error("an .xlsx workbook"):
            shown_as = cell.number_format
        if re.fullmatch("00+", shown_as):  # an ID such as 007
            return str(value).zfill(len(shown_as))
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
    chosen = max(titles, key=lambda title: sheets[title].count_numbers())
    others = listing([quote(title) for title in titles if title != chosen])
    notes.append(f"sheet {quote(chosen)} (--sheet selects {others})")
    return chosen
