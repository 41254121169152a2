"""Find the table in a grid: its header and rows, apart from titles, units, totals and notes."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kernmend.io.grid import Grid, Indices
from kernmend.io.header import count_titles, count_unit_rows, find_header
from kernmend.io.numbers import Kind, matches
from kernmend.io.options import ReadOptions
from kernmend.io.wording import counted, listing, quote

_MOST_SUMMARIES = 4
_SUMMARY_LABEL = re.compile(
    r"(grand |column )?(totals?|totale|totaal|sum|summe|suma|somme|gesamt|mean|average):?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Layout:
    """Where the table lies in its grid."""

    rows: Indices
    columns: Indices
    names: list[str] | None


def find_layout(grid: Grid, options: ReadOptions, square: bool, notes: list[str]) -> Layout:
    """Locate the table. Whatever is left out goes into `notes`."""
    rows = np.flatnonzero((grid.kinds != Kind.EMPTY).any(axis=1))
    if not (grid.kinds >= Kind.NUMBER).any():
        raise ValueError(_explain_no_numbers(grid, rows))
    rows = _without_comments(grid, rows, notes)
    rows = _without_footer(grid, rows, options.skip_footer, square, notes)
    header, rows = _split_off_header(grid, rows, options, square, notes)
    if rows.size == 0:
        raise ValueError("there are no data rows below the header")

    names = None if header is None else _read_names(grid, header, rows)
    if grid.delimiter is not None:  # In a sheet every cell has its place.
        _check_lengths(grid, rows, names, options.pad_rows, square)
    if options.skip_footer is None and not square:
        _refuse_unlabelled_sums(grid, rows)
    columns = _used_columns(grid, rows, names)
    rows, columns = _settle_empty_rows(grid, header, rows, columns, options, square, notes)
    if names is None:
        if n_unused := grid.lengths[rows].max() - len(columns):
            notes.append(f"{counted(n_unused, 'empty column')} at the edge skipped")
        return Layout(rows, columns, None)
    names += [""] * (grid.kinds.shape[1] - len(names))
    return Layout(rows, columns, [names[column] for column in columns])


def _explain_no_numbers(grid: Grid, rows: Indices) -> str:
    if rows.size < 2:
        return "there are no data rows"
    start = f"{grid.name_line(rows[1])} starts with {quote(grid.cell(rows[1], 0))}"
    return f"no cell is a number ({start}); is --delimiter or --encoding needed?"


def _is_lone_word(grid: Grid, rows: Indices) -> NDArray[np.bool_]:
    kinds = grid.kinds[rows]
    return np.asarray(((kinds != Kind.EMPTY).sum(axis=1) == 1) & (kinds == Kind.WORD).any(axis=1))


def _without_comments(grid: Grid, rows: Indices, notes: list[str]) -> Indices:
    """Drop "# remarks" and code fences. Rows as wide as the table stay: #12 may be an ID."""
    usual = np.median(grid.lengths[rows[len(rows) // 2 :]])
    is_odd = (grid.lengths[rows] != usual) & (grid.kinds[rows, 0] == Kind.WORD)
    odd = rows[is_odd]
    comments = odd[matches(grid.text(odd, 0), r"^(#+(\s|$)|#\D*$|```)")]
    if comments.size == len(rows):
        return rows
    _note_skipped(grid, comments, "comment", notes)
    return np.setdiff1d(rows, comments, assume_unique=True)


def _without_footer(
    grid: Grid, rows: Indices, skip_footer: int | None, square: bool, notes: list[str]
) -> Indices:
    if skip_footer is not None:
        if skip_footer >= len(rows):
            raise ValueError(f"--skip-footer {skip_footer} leaves no rows")
        return rows[: len(rows) - skip_footer]
    end = _start_of_remarks(grid, rows)
    # In a matrix, "Total" is a variable like any other.
    least = max(2, end - _MOST_SUMMARIES)
    while not square and end > least and _is_summary(grid, rows[end - 1]):
        end -= 1
    _note_skipped(grid, rows[end:], "footer (--skip-footer 0 keeps it)", notes)
    return rows[:end]


def _start_of_remarks(grid: Grid, rows: Indices) -> int:
    """Find lone texts at the end that stand apart, unlike an ID with nothing observed."""
    in_table = np.flatnonzero(~_is_lone_word(grid, rows))
    if in_table.size == 0 or grid.kinds.shape[1] == 1:
        return len(rows)
    for index in range(in_table[-1] + 1, len(rows)):
        row = rows[index]
        is_sentence = grid.lengths[row] == 1 and " " in grid.cell(row, 0)
        if is_sentence or grid.lines[row] > grid.lines[rows[index - 1]] + 1:
            return index
    return len(rows)


def _is_summary(grid: Grid, row: int) -> bool:
    words = np.flatnonzero(grid.kinds[row] == Kind.WORD)
    return words.size == 1 and bool(_SUMMARY_LABEL.fullmatch(grid.cell(row, words[0])))


def _refuse_unlabelled_sums(grid: Grid, rows: Indices) -> None:
    last = grid.values[rows[-1]]
    columns = np.flatnonzero(np.isfinite(last) & (last != 0))
    if len(rows) < 4 or columns.size < 2:
        return
    with np.errstate(all="ignore"):
        for column in columns:
            above = np.nan_to_num(grid.values[rows[:-1], column])
            if np.count_nonzero(above) < 3 or not abs(above.sum() / last[column] - 1) < 1e-6:
                return
    raise ValueError(
        f"{grid.name_line(rows[-1])} holds the sums of the rows above; "
        "pass --skip-footer 1 to leave it out or --skip-footer 0 to keep it"
    )


def _split_off_header(
    grid: Grid, rows: Indices, options: ReadOptions, square: bool, notes: list[str]
) -> tuple[int | None, Indices]:
    header = None if options.header is False else find_header(grid, rows, options, square)
    if header is None:
        start = count_titles(grid, rows) if options.skip_rows is None else 0
        _note_skipped(grid, rows[:start], "title", notes)
        if options.header is None:
            if start and options.delimiter is None:
                _refuse_split_decimals(grid, rows[start - 1], rows[start:])
            notes.append("no header")
        return None, rows[start:]
    _note_skipped(grid, rows[:header], "title", notes)
    notes.append(f"header in {grid.name_line(rows[header])}")
    start = header + 1 + count_unit_rows(grid, rows[header + 1 :])
    _note_skipped(grid, rows[header + 1 : start], "units", notes)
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


def _note_skipped(grid: Grid, rows: Indices, reason: str, notes: list[str]) -> None:
    if rows.size:
        word = grid.line_word + "s" * (rows.size > 1)
        notes.append(f"{word} {listing(grid.lines[rows].tolist())} skipped as {reason}")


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
    else:
        most = len(names)
        least = max((index + 1 for index, name in enumerate(names) if name), default=0)
    is_long = (grid.kinds[rows, most:] != Kind.EMPTY).any(axis=1)
    if names is None and not (grid.kinds[rows, least - 1] != Kind.EMPTY).any():
        least -= 1  # Most rows end with a delimiter.
    for is_bad, remedy in (
        (is_long, "quote cells that hold the delimiter, or pass --delimiter"),
        ((lengths < least) & (not pad_rows), "pass --pad-rows if the last cells are missing"),
    ):
        if is_bad.any():
            row = rows[is_bad.argmax()]
            model = "most rows have" if names is None else "the header has"
            if row == rows[0] and names is None:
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
