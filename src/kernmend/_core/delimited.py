"""The one writer of CSV and TSV. Numbers keep every digit."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO

import numpy as np

# A spreadsheet does no harm to a signed number, however it is spelled, or to signs alone.
_HARMLESS = r"(?:[+-]*|(?:[^\w=+*/^&|!@<>-]|\d)+(?:e[+-]?\d+)?%?|inf|infinity|nan)\s*$"
# Text that only looks escaped gets another apostrophe, so that reading can always take one off.
_is_formula = re.compile(rf"'*\s*(?:[=@]|[+-](?!{_HARMLESS}))", re.IGNORECASE).match
_is_plain = re.compile(r"(?:-?[\d.]*+\n)*+").fullmatch  # a quick test for a column of numbers

Rows = Sequence[Sequence[str]]


def unescaped(cell: str) -> str:
    """Take off the apostrophe that kept a cell from being a formula."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell) else cell


def _spell_rows(numbers: np.ndarray, delimiter: str) -> list[str]:
    return [delimiter.join(map(repr, row.tolist())) for row in numbers]


def write_delimited(
    stream: IO[bytes],
    names: Sequence[str] | None,
    panels: Iterable[Sequence[np.ndarray | list[str]]],
    delimiter: str,
    escape_formulas: bool,
    spell_rows: Callable[[np.ndarray, str], list[str]] = _spell_rows,
    asides: Mapping[int, Rows] | None = None,
) -> None:
    """Write UTF-8. A panel holds some rows as text columns and 2-D blocks, from left to right.

    `asides` are rows such as titles and totals, by how many of the table's lines precede them.
    """
    needs_quotes = re.compile(f'["\r\n{delimiter}]').search

    def quoted(cells: Sequence[str]) -> Sequence[str]:
        if _is_plain(lines := "\n".join(cells) + "\n") and lines.count("\n") == len(cells):
            return cells
        joined = "".join(cells)
        if escape_formulas and any(mark in joined for mark in "=@+-"):
            cells = ["'" + cell if _is_formula(cell) else cell for cell in cells]
        if needs_quotes(joined):
            cells = ['"' + c.replace('"', '""') + '"' if needs_quotes(c) else c for c in cells]
        return cells

    def rows() -> Iterator[Sequence[str]]:
        if names is not None:
            yield quoted(names)
        for parts in panels:
            pieces = [quoted(p) if isinstance(p, list) else spell_rows(p, delimiter) for p in parts]
            yield from zip(*pieces, strict=True)

    others = {at: [*map(quoted, some)] for at, some in (asides or {}).items()}
    stream.writelines((delimiter.join(row) + "\n").encode() for row in among(rows(), others))


def among(rows: Iterable[Sequence], asides: Mapping[int, Sequence]) -> Iterator[Sequence]:
    """Yield the rows, and after the first k of them `asides[k]`."""
    yield from asides.get(0, ())
    for count, row in enumerate(rows, 1):
        yield row
        yield from asides.get(count, ())
