"""Turn the located cells of a grid into a dataset, column by column."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kernmend._core.wording import listing, quote
from kernmend._tables.mistakes import is_id_name
from kernmend.io.cell_types import CellType, as_stored, cell_name
from kernmend.io.cells import Cells, Original
from kernmend.io.dataset import Dataset, StoredType, TextColumn
from kernmend.io.finding.layout import Layout
from kernmend.io.grid import Grid
from kernmend.io.limits import MAX_TEXT_COLUMNS, check_limit
from kernmend.io.numbers import SYMBOLS, Kind, are_whole, matches, read_as
from kernmend.io.options import ReadOptions
from kernmend.io.roles import (
    NUMBER_LIST,
    choose_id_column,
    holds_lists,
    missing_words,
    numbers_are_labels,
    require_numbers,
    roles_like,
    stated_roles,
    type_hints,
    words_are_strays,
)

_SAMPLE = 100_000
_BOOLEAN = "(?i)^(true|false)$"


def to_dataset(
    grid: Grid, layout: Layout, options: ReadOptions, square: bool, notes: list[str]
) -> Dataset:
    """Separate the data from the text columns."""
    table = _Cells(grid, layout)
    roles = stated_roles(table.names, options, np.asarray((table.kinds >= Kind.NUMBER).any(axis=0)))
    detected = _find_data_columns(table, square)
    is_data, given = detected.copy(), roles_like(table.names, options) | roles
    is_data[list(given)] = list(given.values())
    _refuse_uncomputed(table, [j for j, role in roles.items() if not role])
    data = np.flatnonzero(is_data)
    require_numbers(data.size, options)
    commas = _read_numbers(table, is_data, options, notes)
    holes = table.text_where(is_data & (table.kinds == Kind.MISSING), _SAMPLE)
    if spellings := holes.unique().to_pylist():
        notes.append(f"{listing([quote(word) for word in spellings])} as missing")

    text_columns = [table.column(j, j in roles) for j in np.flatnonzero(~is_data).tolist()]
    measured = np.flatnonzero(detected).tolist()
    has_empty = bool((is_data & (table.kinds == Kind.EMPTY)).any())
    hints = type_hints(table.names, options, spellings)
    types = {} if square else _stored_types(table, is_data, given)
    empty = [quote(table.names[j] or j + 1) for j in types if types[j].is_empty]
    if empty and options.allow_text_only:
        notes.append(f"left empty, as nothing is observed: {listing(empty)}")
    return Dataset(
        table.values if is_data.all() else table.values.take(data, axis=1),
        None if layout.names is None else [table.names[j] for j in data],
        text_columns,
        choose_id_column(text_columns, table.names, options, notes, measured),
        notes,
        stored_types=types,
        missing_words=missing_words(spellings, has_empty, options),
        hints=replace(hints, commas=commas, line_word="line"),
        lines=grid.lines[layout.rows],
        original=_original(grid, layout, text_columns) if options.keep_cells else None,
    )


def dataset_like(like: Dataset, grid: Grid, layout: Layout, options: ReadOptions) -> Dataset:
    """Separate them as they are in a sample of the same file."""
    table, data = _Cells(grid, layout), like.data_positions()
    _read_numbers(table, np.isin(np.arange(len(table.names)), data), options, [], like.hints.commas)
    texts = [replace(c, cells=table.text(c.position).to_pandas()) for c in like.text_columns]
    original = _original(grid, layout, texts) if options.keep_cells else None
    return like.with_rows(table.values[:, data], texts, grid.lines[layout.rows], original)


def _read_numbers(
    table: "_Cells",
    is_data: NDArray[np.bool_],
    options: ReadOptions,
    notes: list[str],
    commas: tuple[int, ...] | None = None,
) -> tuple[int, ...]:
    """Settle the values, and refuse a word among them. Return the columns with decimal commas."""
    table.refuse(is_data & (table.kinds == Kind.WORD), "is not a number", _remedy_for_word(table))
    if commas is None:
        commas = _settle_decimal_marks(table, is_data, options.decimal, notes)
    has_commas = is_data & np.isin(np.arange(len(is_data)), commas)
    if (reread := has_commas & (table.kinds == Kind.EITHER)).any():
        table.values[reread] = read_as(table.text_where(reread), ",")
    _apply_symbols(table, is_data, notes)
    if not options.allow_infinite:
        table.refuse(is_data & np.isinf(table.values), "is infinite", "--missing can blank it")
    return commas


def _original(grid: Grid, layout: Layout, text_columns: list[TextColumn]) -> Original:
    """Gather the table's cells as they came in, and the rows that are not part of it."""
    n, body = len(layout.rows), grid.original(layout.rows, layout.columns[:, None])
    columns = [body.take(slice(k * n, (k + 1) * n)) for k in range(len(layout.columns))]
    for column in text_columns:
        columns[column.position] = replace(columns[column.position], typed=column.typed)
    written = layout.rows if layout.header is None else np.append(layout.header, layout.rows)
    is_aside = ~np.isin(np.arange(layout.end), written)
    has_gap = np.diff(grid.lines[: layout.end], prepend=grid.lines[0]) > 1
    # An empty line beside a title or a remark is what sets it apart.
    has_gap[1:] &= is_aside[1:] | is_aside[:-1]
    asides: dict[int, list[Cells]] = {}
    for row in np.flatnonzero(is_aside | has_gap).tolist():
        cells = np.arange(grid.lengths[row])
        cells = cells[np.isin(cells, layout.columns) | (grid.kinds[row, cells] != Kind.EMPTY)]
        found = [cells[:0]] * int(has_gap[row]) + [cells] * int(is_aside[row])
        at = int(np.searchsorted(written, row))
        lines = [grid.original(row, some) for some in found]
        if grid.delimiter == " " and len(cells) != len(layout.columns):  # a sentence
            lines = [Cells(pa.array([" ".join(line.spelled())])) for line in lines]
        asides.setdefault(at, []).extend(lines)
    header = None  # R leaves out its first cell.
    if layout.header is not None and grid.lengths[layout.header] > layout.columns[-1]:
        header = grid.original(layout.header, layout.columns)
    return Original(columns, "text" if grid.delimiter else "xlsx", asides, grid.delimiter, header)


class _Cells:
    """The body of the table, indexed from its own corner."""

    def __init__(self, grid: Grid, layout: Layout) -> None:
        self.grid, self.layout = grid, layout
        self.kinds = grid.kinds[np.ix_(layout.rows, layout.columns)]
        self.values = grid.values[np.ix_(layout.rows, layout.columns)]
        self.names = layout.names or [""] * len(layout.columns)

    def heading(self, column: int) -> str | None:
        """Return a column's name. An empty one says something only in the header's corner."""
        is_corner = column == 0 and self.layout.names is not None
        return self.names[column] or ("" if is_corner else None)

    def text(self, column: int) -> pa.Array:
        """Return one column as typed."""
        return self.grid.text(self.layout.rows, self.layout.columns[column])

    def column(self, j: int, is_set_aside: bool) -> TextColumn:
        """Return a column that is not data, with the type that it had in a sheet."""
        text, kinds, typed = self.text(j), self.kinds[:, j], None
        if self.grid.cell_types is not None:
            types = self.grid.cell_types[self.layout.rows, self.layout.columns[j]]
            typed = as_stored(text, types, kinds)
        is_set_aside = is_set_aside or holds_lists(text, kinds, np.ones(len(text), bool))
        return TextColumn(self.names[j], j, text.to_pandas(), typed, is_set_aside=is_set_aside)

    def matching(self, pattern: str) -> NDArray[np.bool_]:
        """Mark the cells that match a regular expression."""
        return self.grid.matching(pattern)[np.ix_(self.layout.rows, self.layout.columns)]

    def text_where(self, mask: NDArray[np.bool_], at_most: int | None = None) -> pa.Array:
        """Return the marked cells as typed, row after row."""
        rows, columns = np.divmod(np.flatnonzero(mask)[:at_most], mask.shape[1])
        return self.grid.text(self.layout.rows[rows], self.layout.columns[columns])

    def refuse(self, mask: NDArray[np.bool_], fault: str, remedy: str) -> None:
        """Raise an error that names the first marked cell, if there is one."""
        if not mask.any():
            return
        row, column = divmod(int(mask.argmax()), mask.shape[1])
        place = f"{self.grid.name_line(self.layout.rows[row])}, column "
        place += str(self.layout.columns[column] + 1)
        if self.names[column]:
            place += f" ({quote(self.names[column])})"
        if self.grid.delimiter is None:
            line = self.grid.lines[self.layout.rows[row]]
            fault += f" (cell {cell_name(line, self.layout.columns[column])})"
        raise ValueError(f"{place}: {quote(self.text(column)[row].as_py())} {fault}; {remedy}")


def _find_data_columns(table: _Cells, square: bool) -> NDArray[np.bool_]:
    n_rows, n_columns = table.kinds.shape
    has_words = (table.kinds == Kind.WORD).any(axis=0)
    check_limit(int(has_words.sum()), MAX_TEXT_COLUMNS, "columns with text")
    is_data = ~has_words
    for j in np.flatnonzero(has_words & (table.kinds >= Kind.NUMBER).any(axis=0)).tolist():
        cells = table.text(j), table.kinds[:, j], table.values[:, j]
        is_data[j] = (square and n_columns == n_rows) or words_are_strays(table.heading(j), *cells)
    if not square:
        is_data &= ~_find_codes(table) & ~_find_lists(table, is_data & has_words)
        lines = table.grid.lines[table.layout.rows]
        for j in np.flatnonzero(is_data & ~has_words).tolist() if n_columns > 1 else ():
            is_data[j] = not numbers_are_labels(table.heading(j), table.values[:, j], j == 0, lines)
    elif n_columns == n_rows + 1 and is_data.all():
        is_data[0] = not _first_column_labels_matrix(table)
    return np.asarray(is_data)


def _find_codes(table: _Cells) -> NDArray[np.bool_]:
    """Mark the columns of whole numbers that a float would spoil: 007, +4930555001, long ones."""
    is_code = table.matching(r"^(0\d+|\+?\d{17,})$").any(axis=0)
    if table.grid.present("+"):  # Changes have signs too, but not in every cell.
        is_phone = table.matching(r"^\+\d{9,}$")
        is_code |= is_phone.any(axis=0) & (is_phone | (table.kinds <= Kind.MISSING)).all(axis=0)
    is_code &= (table.kinds <= Kind.NUMBER).all(axis=0)
    # Where all are padded, that is the file's way of writing numbers.
    has_numbers = (table.kinds >= Kind.NUMBER).any(axis=0)
    return np.asarray(is_code & (has_numbers & ~is_code).any())


def _find_lists(table: _Cells, doubtful: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark those of the columns with both words and numbers that hold lists of numbers."""
    is_list = np.zeros_like(doubtful)
    if doubtful.any():
        beside_lists = table.matching(f"[;|]|{NUMBER_LIST}").sum(axis=1) > 1
        for j in np.flatnonzero(doubtful).tolist():
            is_list[j] = holds_lists(table.text(j), table.kinds[:, j], beside_lists)
    return is_list


def _refuse_uncomputed(table: _Cells, set_aside: list[int]) -> None:
    """Refuse formulas without a true result, unless they stand among text."""
    if table.grid.cell_types is None:
        return
    types = table.grid.cell_types[np.ix_(table.layout.rows, table.layout.columns)]
    is_formula = types == CellType.UNCOMPUTED
    is_formula[:, ((table.kinds == Kind.WORD) & ~is_formula).any(axis=0)] = False
    is_formula[:, set_aside + [j for j, name in enumerate(table.names) if is_id_name(name)]] = False
    remedy = "open the workbook in a spreadsheet and save it, or pass the column to --text-columns"
    table.refuse(is_formula, "comes from a formula that was never computed", remedy)


def _stored_types(
    table: _Cells, is_data: NDArray[np.bool_], roles: dict[int, bool]
) -> dict[int, StoredType]:
    """Find the columns of data that are empty, those of whole numbers, and of TRUE and FALSE."""
    is_number = table.kinds >= Kind.NUMBER
    is_empty = is_data & (table.kinds <= Kind.MISSING).all(axis=0)
    types = {j: StoredType(pa.null()) for j in np.flatnonzero(is_empty).tolist() if j not in roles}
    is_whole = is_data & ~is_empty & are_whole(table.values)
    if table.grid.present("%"):  # 100% and 200% leave room between them
        is_whole &= ~table.matching("%").any(axis=0)
    types |= dict.fromkeys(np.flatnonzero(is_whole).tolist(), StoredType(pa.int64()))
    firsts = table.grid.text(table.layout.rows[is_number.argmax(axis=0)], table.layout.columns)
    for j in np.flatnonzero(is_data & matches(firsts, _BOOLEAN)).tolist():
        if matches(table.text(j).filter(is_number[:, j]), _BOOLEAN).all():
            types[j] = StoredType(pa.bool_())
    return types


def _first_column_labels_matrix(table: _Cells) -> bool:
    text = table.text(0).to_pylist()
    is_whole = (table.kinds[:, 0] <= Kind.NUMBER).all() and len(set(text)) == len(text)
    return bool(text == table.names[1:] or is_whole)


def _remedy_for_word(table: _Cells) -> str:
    remedy = "correct it, or pass it to --missing or the column to --text-columns"
    return remedy if table.layout.names else f"{remedy}, or pass --header if the table has one"


def _settle_decimal_marks(
    table: _Cells, is_data: NDArray[np.bool_], stated: str | None, notes: list[str]
) -> tuple[int, ...]:
    """Return the columns whose other numbers, or else the file's, demand a decimal comma."""
    is_point, is_comma, is_either = (
        is_data & (table.kinds == kind) for kind in (Kind.POINT, Kind.COMMA, Kind.EITHER)
    )
    has_point, has_comma = is_point.any(axis=0), is_comma.any(axis=0)
    if stated is not None:
        wrong = is_comma if stated == "." else is_point
        table.refuse(wrong, f"is not a number with --decimal '{stated}'", "correct one of them")
        uses_comma = np.full(len(is_data), stated == ",")
    else:
        rarer = np.where(is_point.sum(axis=0) < is_comma.sum(axis=0), is_point, is_comma)
        fault = "has another decimal mark than the rest of its column"
        table.refuse(rarer & has_point & has_comma, fault, "correct it")
        uses_comma = has_comma | (has_comma.any() and not has_point.any())
        if has_point.any() == has_comma.any():
            _refuse_doubtful(table, is_either & ~has_point & ~has_comma, bool(has_point.any()))
        if has_comma.any():
            notes.append("decimal commas")
    for mark, name, columns in ((",", "commas", ~uses_comma), (".", "points", uses_comma)):
        if matches(table.text_where(is_either & columns, _SAMPLE), f"[{mark}]").any():
            notes.append(f"{name} between thousands")
    return tuple(np.flatnonzero(uses_comma).tolist())


def _refuse_doubtful(table: _Cells, doubtful: NDArray[np.bool_], has_both_marks: bool) -> None:
    # Semicolons are the mark of a locale with decimal commas, so there even 1.234 is in doubt.
    if table.grid.delimiter != ";" and not has_both_marks:
        doubtful[doubtful] = matches(table.text_where(doubtful), ",")
    fault = "could have a decimal mark or a thousands separator"
    table.refuse(doubtful, fault, "pass --decimal . or --decimal ,")


def _apply_symbols(table: _Cells, is_data: NDArray[np.bool_], notes: list[str]) -> None:
    """Divide percentages by 100, and refuse a column with several units."""
    is_number = is_data & (table.kinds >= Kind.NUMBER)
    for symbol in table.grid.present(SYMBOLS):
        has_symbol = is_number & table.matching(f"[{symbol}]")
        is_mixed = (is_number & ~has_symbol).any(axis=0)
        table.refuse(has_symbol & is_mixed, "has a unit that others lack", "keep to one unit")
        if has_symbol.any():
            table.values[has_symbol] /= 100 if symbol == "%" else 1
            notes.append("percentages divided by 100" if symbol == "%" else f"{symbol} dropped")
