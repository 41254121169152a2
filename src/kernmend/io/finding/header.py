"""Tell the header of a table from titles above it, units below it, and data."""

import re

import numpy as np
from numpy.typing import NDArray

from kernmend.io.grid import Grid, Indices
from kernmend.io.numbers import DASHES, Kind, matches
from kernmend.io.options import ReadOptions
from kernmend.io.roles import is_label_name

_SEARCHED_ROWS = 200
_SAMPLE_ROWS = 2 * _SEARCHED_ROWS
_NO_COINCIDENCE = 8  # Data is in rising order this far once in 40,320 rows.


def find_header(grid: Grid, rows: Indices, options: ReadOptions, square: bool) -> int | None:
    """Return the header's place in `rows`, or None if there is no header."""
    stated_start = options.skip_rows is not None
    if options.header and stated_start:
        return 0
    worded = _find_worded_header(grid, rows[:_SAMPLE_ROWS], 1 if stated_start else _SEARCHED_ROWS)
    if worded is not None:
        return worded
    first = 0 if stated_start else count_titles(grid, rows)
    if options.header:
        return first
    is_header = _numbers_label_matrix if square else _numbers_label_table
    return first if len(rows) > first + 1 and is_header(grid, rows[first:]) else None


def words_label_table(grid: Grid, rows: Indices) -> bool:
    """Whether the first row of a table without numbers names its columns. Categories recur."""
    columns = np.flatnonzero(grid.kinds[rows[0]] != Kind.EMPTY)[:_SAMPLE_ROWS].tolist()
    found = [grid.text(rows[1:], j).index(grid.cell(rows[0], j)).as_py() >= 0 for j in columns]
    return 2 * sum(found) < len(found)


def count_titles(grid: Grid, rows: Indices) -> int:
    """Count the rows of loose text above a table that has no worded header."""
    kinds = grid.kinds[rows[:_SAMPLE_ROWS]]
    numeric = _numeric_columns(kinds)
    usual_length = grid.lengths[rows[len(rows) // 2]]
    for index, row in enumerate(rows[:-1][:_SEARCHED_ROWS]):
        words, filled = kinds[index] == Kind.WORD, kinds[index] != Kind.EMPTY
        is_uneven = grid.lengths[row] != usual_length
        has_gap = grid.lines[row] + 1 < grid.lines[rows[index + 1]]
        # A lone word in a column of IDs, in line with the table, is a row with nothing observed.
        is_sentence = " " in grid.cell(row, int(words.argmax()))
        stands_apart = (words & numeric).any() or is_uneven or has_gap or is_sentence
        is_loose = filled.sum() == 1 or (is_uneven and (has_gap or words[filled].all()))
        if not (words.any() and is_loose and stands_apart):
            return index
    return min(len(rows) - 1, _SEARCHED_ROWS)


def count_unit_rows(grid: Grid, body: Indices) -> int:
    """Return 1 if the first row under the header holds units or a rule, and 0 if it is data."""
    if len(body) < 2 or (grid.kinds[body[0]] >= Kind.NUMBER).any():
        return 0
    first, others = grid.kinds[body[0]], grid.kinds[body[1:]]
    numeric = _numeric_columns(others)
    n_words = np.count_nonzero(first[numeric] == Kind.WORD)
    always_text = (others == Kind.WORD).any(axis=0) & (others != Kind.EMPTY).all(axis=0)
    has_no_label = always_text.any() and (first[always_text] == Kind.EMPTY).all()
    if n_words:
        # Beside an ID, two words are more likely mistakes than units, but not two questions.
        is_prose = matches(grid.text(body[0], np.flatnonzero(numeric)), r"\?$|^\{.*\}$").all()
        is_wordy = n_words >= max(2 + always_text.any(), numeric.sum() / 2)
        return int(has_no_label or is_prose or is_wordy)
    spelled = set(grid.text(body[0], np.flatnonzero(first != Kind.EMPTY)).to_pylist())
    at_rows, at_columns = np.nonzero(others[:_SAMPLE_ROWS] == Kind.MISSING)
    used_below = set(grid.text(body[1:][at_rows], at_columns).to_pylist())
    return int(spelled <= set(DASHES) and (has_no_label or not spelled & used_below))


def _numeric_columns(kinds: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Mark the columns that are mostly numbers, from the first row that has one."""
    is_number = kinds >= Kind.NUMBER
    start = is_number.any(axis=1).argmax()
    n_numbers = is_number.sum(axis=0)
    return np.asarray((n_numbers > 0) & (n_numbers >= (kinds[start:] == Kind.WORD).sum(axis=0)))


def _find_worded_header(grid: Grid, rows: Indices, n_searched: int) -> int | None:
    """Find the row above the data that has the most words where numbers follow."""
    is_numeric = _numeric_columns(grid.kinds[rows])
    kinds = grid.kinds[rows][:, is_numeric]
    n_words = (kinds == Kind.WORD).sum(axis=1)
    n_numbers = (kinds >= Kind.NUMBER).sum(axis=1)
    n_filled = (kinds != Kind.EMPTY).sum(axis=1)
    is_worded = (n_words > n_numbers) & (2 * n_words >= n_filled)
    is_worded &= 2 * n_filled >= kinds.shape[1]
    is_worded &= (grid.kinds[rows] != Kind.EMPTY).sum(axis=1) >= min(2, kinds.shape[1])

    # "Samples:,12" above the header is not data, and nor is a row that is far too short.
    is_data = (n_numbers > 0) & ~is_worded
    is_data &= 2 * grid.lengths[rows] > np.median(grid.lengths[rows])
    is_data &= (n_numbers > 1) | ((grid.kinds[rows, 0] != Kind.WORD) & (kinds.shape[1] <= 2))
    end = min(n_searched, is_data.argmax() if is_data.any() else len(rows))
    # Below a row with a number, only a row that names nearly every column is a header.
    is_worded &= (np.cumsum(n_numbers) == n_numbers) | (n_words >= max(2, 0.75 * kinds.shape[1]))

    def merit(index: int) -> tuple[bool, int, bool, int]:
        names = set(grid.text(rows[index], np.arange(grid.kinds.shape[1])).to_pylist()) - {""}
        fits = abs(grid.lengths[rows[index]] - grid.lengths[rows[-1]]) <= 1
        after_gap = index > 0 and grid.lines[rows[index]] > grid.lines[rows[index - 1]] + 1
        return bool(fits or grid.delimiter is None), len(names), bool(after_gap), -index

    return max(np.flatnonzero(is_worded[:end]).tolist(), key=merit, default=None)


def _numbers_label_matrix(grid: Grid, rows: Indices) -> bool:
    """Whether a first row of numbers names the columns of a square matrix."""
    columns = np.flatnonzero((grid.kinds[rows] != Kind.EMPTY).any(axis=0))
    top, side = grid.values[rows[0], columns], grid.values[rows, columns[0]]
    if grid.kinds[rows[0], columns[0]] >= Kind.NUMBER:
        return len(rows) == len(columns) + 1 and _are_distinct_integers(top)
    if len(rows) != len(columns):
        return False
    has_row_labels = (grid.kinds[rows[1:], columns[0]] == Kind.WORD).any()
    if has_row_labels or _is_label_heading(grid.cell(rows[0], columns[0])):
        return True
    # A bare symmetric matrix also starts with the same row and column, so that is not enough.
    corner = grid.kinds[rows[0], columns[0]]
    is_repeated = np.array_equal(top[1:], side[1:]) and len(set(top[1:])) == len(top) - 1
    if not is_repeated or corner == Kind.MISSING or np.isnan(grid.values[rows[1], columns[1]]):
        return False
    if corner == Kind.EMPTY and not _are_distinct_integers(top[1:]):
        raise ValueError(
            f"{grid.name_line(rows[0])} could be labels, or a row whose first entry is missing; "
            "pass --header or --no-header"
        )
    return _are_distinct_integers(top[1:])


def _numbers_label_table(grid: Grid, rows: Indices) -> bool:
    """Whether a first row with numbers names the columns: years, doses, or 0, 1, 2 and so on."""
    first, body = rows[0], rows[1:_SAMPLE_ROWS]
    columns = np.flatnonzero((grid.kinds[rows] != Kind.EMPTY).any(axis=0))
    corner, below = grid.cell(first, columns[0]), grid.kinds[body, columns[0]]
    side = grid.values[body, columns[0]]
    if corner == "" and (below != Kind.EMPTY).all() and len(body) > 1:
        if (below == Kind.WORD).any() or (np.diff(side) == 1).all():
            return True
    elif _is_label_heading(corner):
        return corner not in grid.text(body, columns[0]).to_pylist()

    columns = columns[grid.kinds[first, columns] >= Kind.NUMBER]
    top, data = grid.values[first, columns], grid.values[body][:, columns]
    if len(top) < 2 or not np.isfinite(top).all() or not _is_monotonic(top):
        return False
    is_counting = bool((np.diff(top) == 1).all())
    if _are_years(top) and not _are_years(data[0]):
        return True
    has_fractions = np.count_nonzero(np.abs(np.modf(data)[0]) > 0) > data.size / 4
    if is_counting and has_fractions and top[0] == 0 and len(top) > 2:
        return True
    is_unlike = len(top) >= _NO_COINCIDENCE and not any(
        _is_monotonic(row[~np.isnan(row)]) for row in data[:5]
    )
    if is_counting and is_unlike:
        return True
    has_corner = grid.kinds[first, 0] == Kind.WORD
    if not (is_unlike or (is_counting and has_fractions and len(top) + has_corner > 3)):
        return False
    raise ValueError(
        f"{grid.name_line(first)} is in order, so it could be data or name the columns; "
        "pass --header or --no-header"
    )


def _is_label_heading(cell: str) -> bool:
    """Whether a cell is a name such as "id", as opposed to a label such as "id_1"."""
    return cell != "" and is_label_name(cell) and not re.match(r"id[\W_]", cell, re.IGNORECASE)


def _is_monotonic(numbers: NDArray[np.float64]) -> bool:
    return bool((numbers[1:] > numbers[:-1]).all() or (numbers[1:] < numbers[:-1]).all())


def _are_distinct_integers(numbers: NDArray[np.float64]) -> bool:
    return bool((numbers == np.round(numbers)).all()) and len(np.unique(numbers)) == len(numbers)


def _are_years(numbers: NDArray[np.float64]) -> bool:
    return bool(((numbers >= 1800) & (numbers <= 2200) & (numbers == np.round(numbers))).all())
