"""Rows that are not data: comments, totals and remarks."""

import re

import numpy as np
from numpy.typing import NDArray

from kernmend._core.wording import listing, quote
from kernmend.io.grid import Grid, Indices
from kernmend.io.numbers import Kind, matches, read_as

_MOST_SUMMARIES = 4
_MOST_SEARCHED = 200
_SUMMARY_LABEL = re.compile(
    r"(grand |column )?(totals?|totale|totaal|sum|summe|suma|somme|gesamt|mean|average):?",
    re.IGNORECASE,
)


def _is_lone_word(grid: Grid, rows: Indices) -> NDArray[np.bool_]:
    kinds = grid.kinds[rows]
    return np.asarray(((kinds != Kind.EMPTY).sum(axis=1) == 1) & (kinds == Kind.WORD).any(axis=1))


def without_comments(grid: Grid, rows: Indices, notes: list[str]) -> Indices:
    """Drop "# remarks" and code fences. Rows as wide as the table stay: #12 may be an ID."""
    usual = np.median(grid.lengths[rows[len(rows) // 2 :]])
    is_odd = (grid.lengths[rows] != usual) & (grid.kinds[rows, 0] == Kind.WORD)
    odd = rows[is_odd]
    comments = odd[matches(grid.text(odd, 0), r"^(#+(\s|$)|#\D*$|```)")]
    if grid.present("!"):  # as GEO marks them
        marked = matches(grid.text(rows, 0), r"(?i)^[!^](series|sample|platform|dataset)[_ ]")
        comments = np.union1d(comments, rows[marked])
    if comments.size == len(rows):
        return rows
    note_skipped(grid, comments, "comment", notes)
    return np.setdiff1d(rows, comments, assume_unique=True)


def without_footer(grid: Grid, rows: Indices, skip_footer: int | None, notes: list[str]) -> Indices:
    if skip_footer is not None:
        if skip_footer >= len(rows):
            raise ValueError(f"--skip-footer {skip_footer} leaves no rows")
        return rows[: len(rows) - skip_footer]
    end = _start_of_remarks(grid, rows)
    note_skipped(grid, rows[end:], "footer (--skip-footer 0 keeps it)", notes)
    return rows[:end]


def without_totals(grid: Grid, rows: Indices, check_input: bool, notes: list[str]) -> Indices:
    """Drop the last rows if they are labelled as sums or means, and their numbers are those."""
    first = _start_of_summaries(grid, rows)
    for end in range(first, len(rows)):
        if all(_sums_up(grid, row, rows[:end]) for row in rows[end:]):
            note_skipped(grid, rows[end:], "totals (--skip-footer 0 keeps them)", notes)
            return rows[:end]
    if first < len(rows) and check_input:
        last, largest = grid.values[rows[first]], np.fmax.reduce(grid.values[rows[:first]])
        if (last > largest).any() and not (last <= largest).any():
            _refuse_total(grid, rows[first], "a total, but is not that of the rows above")
    return rows


def refuse_totals(grid: Grid, rows: Indices) -> None:
    """Refuse last rows that are labelled as sums or means, which are too many to add up."""
    if (first := _start_of_summaries(grid, rows)) < len(rows):
        _refuse_total(grid, rows[first], "a total")


def _start_of_summaries(grid: Grid, rows: Indices) -> int:
    first, least = len(rows), max(1, len(rows) - _MOST_SUMMARIES)
    while first > least and _has_summary_label(grid, rows[first - 1], rows[: first - 1]):
        first -= 1
    return first


def _refuse_total(grid: Grid, row: int, what: str) -> None:
    n_below = np.count_nonzero((grid.kinds[row:] != Kind.EMPTY).any(axis=1))
    raise ValueError(
        f"{grid.name_line(row)} looks like {what}; pass --skip-footer {n_below} to leave it out "
        "or --skip-footer 0 to keep it"
    )


def _sums_up(grid: Grid, row: int, above: Indices) -> bool:
    """Whether half of a row's numbers are sums or means, as far as their digits show."""
    votes = []
    for j in np.flatnonzero(grid.kinds[row] >= Kind.NUMBER)[:_MOST_SEARCHED].tolist():
        rows = np.append(above[grid.kinds[above, j] >= Kind.NUMBER], row)
        readings = [grid.values[rows, j]]
        if (in_doubt := grid.kinds[rows, j] == Kind.EITHER).any():
            readings.append(readings[0].copy())
            readings[1][in_doubt] = read_as(grid.text(rows[in_doubt], j), ",")
        fraction = re.search(r"[.,](\d+)\D*$", grid.cell(row, j))
        step, n = 10.0 ** -len(fraction[1] if fraction else ""), max(len(rows) - 1, 1)
        with np.errstate(all="ignore"):
            fits = any(
                np.isclose(x[-1], x[:-1].sum(), 1e-6, step * n**0.5)
                or np.isclose(x[-1], x[:-1].sum() / n, 1e-6, step / 2)
                for x in readings
            )
        if fits or len(rows) > len(above):  # A total may include what is missing above it.
            votes.append(fits)
    return 2 * sum(votes) >= max(len(votes), (grid.kinds[row] >= Kind.NUMBER).any())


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


def _has_summary_label(grid: Grid, row: int, above: Indices) -> bool:
    """A word that other rows have too is a category, as "average" is beside "good" and "poor"."""
    words = np.flatnonzero(grid.kinds[row] == Kind.WORD)
    if words.size != 1 or not _SUMMARY_LABEL.fullmatch(label := grid.cell(row, words[0])):
        return False
    return bool(grid.text(above, words[0]).index(label).as_py() < 0)


def refuse_unlabelled_sums(grid: Grid, rows: Indices) -> None:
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


def refuse_second_table(grid: Grid, header: int | None, body: Indices, rows: Indices) -> None:
    """Refuse another header in the body. `rows` are those that --skip-footer counts."""
    kinds = grid.kinds[body]
    is_number, is_word = kinds >= Kind.NUMBER, kinds == Kind.WORD
    has_number = np.asarray(is_number.any(axis=1))
    follows_gap = np.diff(grid.lines[body], prepend=grid.lines[body[0]]) > 1
    is_title = _is_lone_word(grid, body)
    stands_apart = follows_gap | np.append(False, is_title[:-1])
    heading = None if header is None else _whole_row(grid, header)
    is_like_header = (header is not None) & (kinds == grid.kinds[header or 0]).all(axis=1)
    is_like_header &= ~has_number | stands_apart
    has_title = np.append(False, (is_title & follows_gap)[:-1])
    corner = grid.cell(body[0] if header is None else header, 0)
    candidates = np.flatnonzero(
        ((stands_apart & ~has_number) | has_title) & ~is_title | is_like_header
    )
    for k in candidates[candidates > 0][:_MOST_SEARCHED].tolist():
        if k + 1 == len(body) or not (has_number[k + 1] and has_number[:k].any()):
            continue
        names_numbers = 2 * (is_word[k] & is_number[k + 1]).sum() > is_number[k + 1].sum()
        # Numbers, such as years, are a header below a title and beside the same corner.
        is_titled = has_title[k] and grid.cell(body[k], 0) == corner and kinds[k, 0] < Kind.NUMBER
        if (stands_apart[k] and names_numbers) or is_titled or _whole_row(grid, body[k]) == heading:
            start = k
            while is_title[start - 1] and not (follows_gap[start] and start < k):
                start -= 1
            title = " ".join(filter(None, _whole_row(grid, body[start])))
            raise ValueError(
                f"a second table starts in {grid.name_line(body[start])} ({quote(title)}); pass "
                f"--skip-footer {np.count_nonzero(rows >= body[start])} to read the first, or "
                f"--skip-rows {grid.lines[body[k]] - 1} to read the second"
            )


def _whole_row(grid: Grid, row: int) -> list[str]:
    return grid.text(row, np.arange(grid.kinds.shape[1])).to_pylist()


def note_skipped(grid: Grid, rows: Indices, reason: str, notes: list[str]) -> None:
    if rows.size:
        word = grid.line_word + "s" * (rows.size > 1)
        notes.append(f"{word} {listing(grid.lines[rows].tolist())} skipped as {reason}")
