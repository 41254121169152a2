"""Find the table in a grid: its header and rows, apart from titles, units, totals and notes."""

import re
from dataclasses import dataclass, replace

import numpy as np

from kernmend._core.wording import counted, quote
from kernmend.io.finding.asides import (
    note_skipped,
    refuse_second_table,
    refuse_totals,
    refuse_unlabelled_sums,
    without_comments,
    without_footer,
    without_totals,
)
from kernmend.io.finding.header import count_titles, count_unit_rows, find_header, words_label_table
from kernmend.io.grid import Grid, Indices
from kernmend.io.numbers import Kind
from kernmend.io.options import ReadOptions

_MOST_UNIT_ROWS = 3


@dataclass(frozen=True)
class Layout:
    """Where the table lies in its grid."""

    rows: Indices
    columns: Indices
    names: list[str] | None
    header: int | None
    end: int  # the first row that --skip-footer leaves out


def find_layout(grid: Grid, options: ReadOptions, square: bool, notes: list[str]) -> Layout:
    """Locate the table. Whatever is left out goes into `notes`."""
    rows = np.flatnonzero((grid.kinds != Kind.EMPTY).any(axis=1))
    if not (grid.kinds >= Kind.NUMBER).any():
        if not (options.allow_text_only or options.long) or min(len(rows), grid.kinds.shape[1]) < 2:
            raise ValueError(_explain_no_numbers(grid, rows))
        if options.header is None:
            has_header = words_label_table(grid, rows[count_titles(grid, rows) :])
            options = replace(options, header=has_header)
            notes += ["no header"] * (not has_header)
    rows = all_rows = without_comments(grid, rows, notes)
    rows = without_footer(grid, rows, options.skip_footer, notes)
    end = all_rows[len(rows)] if options.skip_footer else len(grid.lines)
    header, rows = _split_off_header(grid, rows, options, square, notes)
    if rows.size == 0:
        raise ValueError("there are no data rows below the header")
    if options.skip_footer is None and not square:  # In a matrix, "Total" may be a variable.
        rows = without_totals(grid, rows, options.check_input, notes)
    refuse_second_table(grid, header, rows, all_rows)
    names = None if header is None else _read_names(grid, header, rows)
    if grid.delimiter is not None:  # In a sheet every cell has its place.
        _check_lengths(grid, rows, names, options.pad_rows, square)
    if options.skip_footer is None and not square and options.check_input:
        refuse_unlabelled_sums(grid, rows)
    columns = _used_columns(grid, rows, names)
    rows, columns = _settle_empty_rows(grid, header, rows, columns, options, square, notes)
    if names is None:
        if n_unused := int(grid.lengths[rows].max()) - len(columns):
            notes.append(f"{counted(n_unused, 'empty column')} at the edge skipped")
        return Layout(rows, columns, None, None, end)
    names += [""] * (grid.kinds.shape[1] - len(names))
    if options.check_input and not (options.columns or options.text_columns or options.long):
        _refuse_table_beside(names, columns)
    return Layout(rows, columns, [names[column] for column in columns], header, end)


def further_rows(
    grid: Grid, head: Layout, length: int, options: ReadOptions, is_last: bool
) -> Layout:
    """Locate the table in later rows of a large file, whose first rows had up to `length` cells."""
    is_empty, end = (grid.kinds == Kind.EMPTY).all(axis=1), len(grid.lines)
    if (rows := np.flatnonzero(~is_empty)).size:
        rows = all_rows = without_comments(grid, rows, [])
        if is_last:
            rows = without_footer(grid, rows, options.skip_footer, [])
            end = all_rows[len(rows)] if options.skip_footer else end
        if is_last and options.skip_footer is None and options.check_input:
            refuse_totals(grid, rows)
        least = head.columns[-1] + 1
        _refuse_lengths(grid, rows, least, max(least, length), bool(head.names), options.pad_rows)
        is_outside = np.delete(grid.kinds[rows] != Kind.EMPTY, head.columns, axis=1).any(axis=1)
        if is_outside.any():
            line = grid.name_line(rows[is_outside.argmax()])
            raise ValueError(f"{line} has a cell in a column that was empty so far; give it a name")
    if options.keep_empty_rows:
        rows = np.union1d(rows, np.flatnonzero((is_empty & (grid.lengths > 1))[:end]))
    return replace(head, rows=rows, header=None, end=end)


def _refuse_table_beside(names: list[str], columns: Indices) -> None:
    """Refuse the same names again after an empty column."""
    for start in np.flatnonzero(np.diff(columns) > 1)[:1] + 1:
        left, right = ({names[j] for j in side} - {""} for side in np.split(columns, [start]))
        if len(left & right) > 1:
            others = ",".join(str(k + 1) for k in range(start, len(columns)))
            raise ValueError(
                f"a second table starts in column {columns[start] + 1}; pass --text-columns "
                f"{others} to leave it out, or --no-check-input to read both as one"
            )


def _explain_no_numbers(grid: Grid, rows: Indices) -> str:
    if rows.size < 2:
        return "there are no data rows"
    start = f"{grid.name_line(rows[1])} starts with {quote(grid.cell(rows[1], 0))}"
    return f"no cell is a number ({start}); is --delimiter or --encoding needed?"


def _split_off_header(
    grid: Grid, rows: Indices, options: ReadOptions, square: bool, notes: list[str]
) -> tuple[int | None, Indices]:
    header = None if options.header is False else find_header(grid, rows, options, square)
    if header is None:
        start = count_titles(grid, rows) if options.skip_rows is None else 0
        note_skipped(grid, rows[:start], "title", notes)
        if options.header is None:
            if start and options.delimiter is None:
                _refuse_split_decimals(grid, rows[start - 1], rows[start:])
            notes.append("no header")
        return None, rows[start:]
    note_skipped(grid, rows[:header], "title", notes)
    notes.append(f"header in {grid.name_line(rows[header])}")
    start = header + 1
    while start - header <= _MOST_UNIT_ROWS and count_unit_rows(grid, rows[start:]):
        start += 1  # A survey's export has the questions there, and then their keys.
    note_skipped(grid, rows[header + 1 : start], "units", notes)
    return rows[header], rows[start:]


def _refuse_split_decimals(grid: Grid, title: int, body: Indices) -> None:
    """Refuse "x" above "1,5" and "2,5", which may be one named column with decimal commas."""
    is_adjacent = grid.lengths[title] == 1 and grid.lines[title] + 1 == grid.lines[body[0]]
    is_whole = grid.kinds.shape[1] == 2 and (grid.kinds[body] <= Kind.NUMBER).all()
    if grid.delimiter == "," and is_adjacent and is_whole:
        raise ValueError(
            f"{grid.name_line(body[0])} could be two whole numbers or one with a decimal comma; "
            "pass --delimiter , or --delimiter ';'"
        )


def _settle_empty_rows(
    grid: Grid,
    header: int | None,
    rows: Indices,
    columns: Indices,
    options: ReadOptions,
    square: bool,
    notes: list[str],
) -> tuple[Indices, Indices]:
    """Keep rows of bare delimiters on request, or where a matrix has the matching columns."""
    is_empty = (grid.kinds == Kind.EMPTY).all(axis=1) & (grid.lengths > 1)
    filled = np.flatnonzero(~is_empty)
    start = filled[filled < rows[0]].max(initial=-1) + 1
    stop = filled[filled > rows[-1]].min(initial=len(is_empty))
    empty = start + np.flatnonzero(is_empty[start:stop])
    if empty.size == 0:
        return rows, columns
    # pandas writes a variable with no known correlation as an empty row and an empty column.
    all_columns = np.arange(grid.lengths[rows].max()) if header is None else columns
    all_rows = np.union1d(rows, empty)
    if square and len(all_rows) == len(all_columns):
        is_blank = (grid.kinds[np.ix_(all_rows, all_columns)] == Kind.EMPTY).all(axis=0)
        if np.array_equal(all_rows[is_blank], empty):
            return all_rows, all_columns
    if options.keep_empty_rows:
        return all_rows, columns
    notes.append(f"{counted(len(empty), 'empty row')} skipped (see --keep-empty-rows)")
    return rows, columns


def _read_names(grid: Grid, header: int, rows: Indices) -> list[str]:
    names: list[str] = grid.text(header, np.arange(grid.lengths[header])).to_pylist()
    names[0] = re.sub(r"^#\s+", "", names[0])  # as numpy.savetxt writes it
    # R leaves out the name of its column of row labels.
    is_one_short = grid.delimiter is not None and (grid.lengths[rows] == len(names) + 1).all()
    if is_one_short and (grid.kinds[rows, len(names)] != Kind.EMPTY).any():
        are_words = (grid.kinds[rows, 0] == Kind.WORD).any()
        are_ordinals = (grid.values[rows, 0] == np.arange(1, len(rows) + 1)).all()
        if are_words or (are_ordinals and len(names) > 1):
            return ["", *names]
    return names


def _check_lengths(
    grid: Grid, rows: Indices, names: list[str] | None, pad_rows: bool, square: bool
) -> None:
    """Refuse rows of another length: their cells may be shifted, or the file cut off."""
    lengths = grid.lengths[rows]
    if square and len(rows) > 1 and set(np.diff(lengths).tolist()) in ({1}, {-1}):
        if lengths[0] > lengths[-1]:
            _shift_to_upper_triangle(grid, rows)
        return
    if names is None:
        most = least = int(lengths.max() if pad_rows else np.bincount(lengths).argmax())
        if (grid.kinds[rows, least - 1] == Kind.EMPTY).all():
            least -= 1  # Most rows end with a delimiter.
    else:
        most = len(names)
        least = max((index + 1 for index, name in enumerate(names) if name), default=0)
    _refuse_lengths(grid, rows, least, most, names is not None, pad_rows)


def _refuse_lengths(
    grid: Grid, rows: Indices, least: int, most: int, has_header: bool, pad_rows: bool
) -> None:
    lengths, is_long = grid.lengths[rows], (grid.kinds[rows, most:] != Kind.EMPTY).any(axis=1)
    for is_bad, remedy in (
        (is_long, "quote cells that hold the delimiter, or pass --delimiter"),
        ((lengths < least) & (not pad_rows), "pass --pad-rows if the last cells are missing"),
    ):
        if is_bad.any():
            row = rows[is_bad.argmax()]
            model = "the header has" if has_header else "most rows have"
            if row == rows[0] and not has_header:
                remedy += ", or --skip-rows if it is not data"
            found = counted(grid.lengths[row], "cell")
            raise ValueError(f"{grid.name_line(row)} has {found} but {model} {most}; {remedy}")


def _shift_to_upper_triangle(grid: Grid, rows: Indices) -> None:
    """Move the numbers of rows that get shorter by one to the right, where they belong."""
    first = int((grid.kinds[rows, 0] == Kind.WORD).any())  # Labels stay in front.
    grid.indent(rows, first, np.arange(len(rows)))


def _used_columns(grid: Grid, rows: Indices, names: list[str] | None) -> Indices:
    is_used = (grid.kinds[rows] != Kind.EMPTY).any(axis=0)
    if names is None:  # Between other columns, an empty one is a column of missing cells.
        used = np.flatnonzero(is_used)
        return np.arange(used[0], used[-1] + 1)
    is_used[: len(names)] |= np.array([name != "" for name in names])
    return np.flatnonzero(is_used)
