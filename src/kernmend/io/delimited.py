"""Split delimited text into a grid of cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from kernmend._core.delimited import unescaped
from kernmend._core.memory import require_memory
from kernmend.io.grid import Grid, Row, build_grid, cells_of
from kernmend.io.limits import MAX_COLUMNS, MAX_ROWS, MAX_TEXT_CELLS, check_limit
from kernmend.io.numbers import Kind, parse_cells
from kernmend.io.options import ReadOptions

_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}
_RARE_IN_TEXT = "\t;|"
_BYTES_PER_CELL = 50
_SCAN_BYTES = 1 << 20
_SAMPLE_LINES = 200
_SAMPLE_CHARACTERS = 1 << 17
_CONTROL_CHARACTER = re.compile(rb"[\x01-\x08\x0e-\x19\x1c-\x1f]")
_MAX_LINE = 64 * MAX_COLUMNS
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*$', re.IGNORECASE)


class Dialect(NamedTuple):
    """How text is split, after `skipped` lines."""

    delimiter: str
    skipped: int


def read_delimited(utf8: bytes, options: ReadOptions, notes: list[str]) -> Grid:
    """Return the cells of CSV-like text. The delimiter that was assumed goes into `notes`."""
    check_limit(max(utf8.count(b"\n"), utf8.count(b"\r")), MAX_ROWS, "lines")
    delimiter, skipped = find_dialect(utf8, options, notes)
    check_text_size(utf8, delimiter)
    rows = split_rows(lines_in(utf8, skipped), delimiter, skipped)
    return build_grid(rows, options, MAX_TEXT_CELLS, delimiter)


def find_dialect(utf8: bytes, options: ReadOptions, notes: list[str]) -> Dialect:
    """Look at the start of a text."""
    if 20 * len(_CONTROL_CHARACTER.findall(start := utf8[:4096])) > len(start):
        raise ValueError("the file is neither text nor .xlsx, Parquet, .npy or .npz")
    skipped = options.skip_rows or 0
    hint = _EXCEL_HINT.match(next(lines_in(utf8, skipped), ""))
    skipped += hint is not None
    delimiter = options.delimiter or (hint[1] if hint else _detect(lines_in(utf8, skipped)))
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError(f"the delimiter must be one character and no quote, not {delimiter!r}")
    if options.delimiter is None:
        notes.append(f"{_NAMES.get(delimiter, repr(delimiter))}-separated")
    return Dialect(delimiter, skipped)


def check_text_size(utf8: bytes, delimiter: str) -> None:
    """Refuse text with too many cells, before it is split."""
    if delimiter == " ":
        content, n_cells = np.frombuffer(utf8, np.uint8), 0
        for start in range(0, len(content), _SCAN_BYTES):
            is_blank = content[start : start + _SCAN_BYTES + 1] <= ord(" ")
            n_cells += int(np.count_nonzero(is_blank[1:] > is_blank[:-1]))
    else:
        n_cells = utf8.count(delimiter.encode())
    check_limit(n_cells, MAX_TEXT_CELLS, "cells")
    needed = _BYTES_PER_CELL * n_cells + 3 * len(utf8)
    require_memory(needed, None, "Reading this text", "store it as .npy or Parquet")


def lines_in(utf8: bytes, skipped: int) -> Iterator[str]:
    """Yield the lines after the first `skipped`."""
    return lines_of(io.TextIOWrapper(io.BytesIO(utf8), "utf-8", newline=""), skipped)


def lines_of(stream: IO[str], skipped: int) -> Iterator[str]:
    """The same for a stream, which may start with a byte order mark."""
    lines = iter(partial(stream.readline, _MAX_LINE + 1), "")
    first = [line.removeprefix("\ufeff") for line in islice(lines, 1)]
    for line in islice(chain(first, lines), skipped, None):
        if len(line) >= _MAX_LINE:
            check_limit(len(line), _MAX_LINE, "characters in a line")
        yield line


def split_rows(lines: Iterable[str], delimiter: str, line: int = 0) -> Iterator[Row]:
    """Yield the rows that have cells, numbered from `line` + 1. Plain ones stay unsplit."""
    lines, record, ahead = iter(lines), list[str](), list[str]()

    def recorded() -> Iterator[str]:
        while (text := ahead.pop() if ahead else next(lines, None)) is not None:
            record.append(text.replace("\t", " ").strip() + "\n" if delimiter == " " else text)
            yield record[-1]
        record.append("\n")  # so that a quote left open on the last line also spans two
        yield record[-1]

    reader = csv.reader(recorded(), delimiter=delimiter, skipinitialspace=True)
    longest_plain = 0 if delimiter == " " else csv.field_size_limit()
    for text in lines:
        if len(text) < longest_plain and '"' not in text and "'" not in text:
            line += 1
            if text := text.rstrip("\r\n"):
                yield line, text
            continue
        ahead.append(text)
        try:
            cells = next(reader)
            if len(record) > 1:  # A stray quote must not swallow the rows below it.
                next(csv.reader(record, delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error as error:
            cause = "a quote is not closed" if len(record) > 1 else error
            raise ValueError(f"line {line + 1}: {cause}") from None
        text = "".join(record)
        if delimiter != " " and (text[0] == " " or delimiter + " " in text):
            cells = _with_leading_spaces(cells, record, delimiter)
        if cells:
            yield line + 1, [*map(unescaped, cells)] if "'" in text else cells
        line += len(record)
        record.clear()


def _with_leading_spaces(cells: list[str], record: list[str], delimiter: str) -> list[str]:
    """They were skipped, since a quote may follow them."""
    spaced = next(csv.reader(record, delimiter=delimiter))
    is_same = len(spaced) == len(cells) and all(map(str.endswith, spaced, cells))
    return spaced if is_same else cells


def _detect(lines: Iterator[str]) -> str:
    """Choose the delimiter that cuts the most numbers out of the first lines."""
    sample, size = [], 0
    for line in islice(lines, _SAMPLE_LINES):
        sample.append(line[:_SAMPLE_CHARACTERS])
        size += len(line)
        if size > _SAMPLE_CHARACTERS and len(sample) >= 10:
            break
    scores = {delimiter: _score(sample, delimiter) for delimiter in _NAMES}
    chosen = _with_most_numbers(scores)
    # Lists such as 5;5;4 have the most numbers, but cut the rows unevenly, and not the header.
    for delimiter in "\t,;|":
        score = scores[delimiter]
        # A title with a comma, above decimal commas, looks like a header too.
        is_decimal = delimiter == "," and scores[chosen].has_decimal_commas
        is_telling = score.numbers > 0 or scores[chosen].numbers == 0
        is_safe = delimiter == "\t" or (score.has_header and not is_decimal)
        if score.is_even and is_telling and is_safe and score.even_rows > scores[chosen].even_rows:
            chosen = delimiter
    return chosen


class _Score(NamedTuple):
    numbers: int = 0  # in the rows that a delimiter splits
    even_rows: int = 0  # those of the usual width
    is_even: bool = False  # whether all have it
    has_header: bool = False
    has_decimal_commas: bool = False


def _with_most_numbers(scores: dict[str, _Score]) -> str:
    # Commas and spaces also occur inside numbers, and cutting there doubles their count.
    rare, space, comma = max(_RARE_IN_TEXT, key=scores.__getitem__), scores[" "], scores[","]
    if scores[rare].numbers > 0 and 2 * scores[rare].numbers >= comma.numbers:
        return rare
    by_space, by_comma = (space.even_rows, space.numbers), (comma.even_rows, comma.numbers)
    is_spaced = space.numbers > 0 and by_space >= by_comma
    is_spaced &= not (comma.has_header and by_space == by_comma)  # "a, b, 1"
    return " " if is_spaced or space.numbers > 2 * comma.numbers + 2 else ","


def _score(sample: list[str], delimiter: str) -> _Score:
    rows: list[Row] = []
    with suppress(ValueError):  # The sample may end inside quotes.
        rows.extend(split_rows(sample, delimiter))
    split = [cells for row in rows if len(cells := cells_of(row, delimiter)) > 1]
    if not split or 4 * len(split) < len(rows):
        return _Score()
    cells = pa.array([cell.strip() for row in split for cell in row], pa.large_string())
    kinds = parse_cells(cells)[0]
    is_number = kinds >= Kind.NUMBER
    even_rows = max(Counter(map(len, split)).values())
    has_header = not is_number[: len(split[0])].any()
    return _Score(
        int(is_number.sum()),
        even_rows,
        even_rows == len(split) > 1,
        has_header,
        even_rows == len(split) and bool((kinds >= Kind.COMMA).any()),
    )
