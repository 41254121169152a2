"""The one writer of CSV and TSV. Numbers keep every digit."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import IO

import numpy as np

from kernmend._core.errors import DataWarning, warn

# A spreadsheet does no harm to a negative number, or to dashes alone.
_is_formula = re.compile(r"\s*(?:[=+@]|-(?!-*$|[\d.,]+(?:[eE][+-]?\d+)?%?$))").match


def _spell_rows(numbers: np.ndarray, delimiter: str) -> list[str]:
    return [delimiter.join(map(repr, row.tolist())) for row in numbers]


def write_delimited(
    stream: IO[bytes],
    names: Sequence[str] | None,
    panels: Iterable[Sequence[np.ndarray | list[str]]],
    delimiter: str,
    escape_formulas: bool,
    spell_rows: Callable[[np.ndarray, str], list[str]] = _spell_rows,
) -> None:
    """Write UTF-8. A panel holds some rows as text columns and 2-D blocks, from left to right."""
    needs_quotes = re.compile(f'["\r\n{delimiter}]').search

    formulas: list[str] = []

    def quoted(cells: Sequence[str]) -> list[str]:
        if escape_formulas:
            cells = ["'" + cell if _is_formula(cell) else cell for cell in cells]
        elif not formulas:
            formulas.extend(islice(filter(_is_formula, cells), 1))
        return ['"' + c.replace('"', '""') + '"' if needs_quotes(c) else c for c in cells]

    if names is not None:
        stream.write((delimiter.join(quoted(names)) + "\n").encode())
    for parts in panels:
        pieces = [quoted(p) if isinstance(p, list) else spell_rows(p, delimiter) for p in parts]
        stream.writelines(
            (delimiter.join(row) + "\n").encode() for row in zip(*pieces, strict=True)
        )
    if formulas:
        warn(
            f"A spreadsheet that opens this text will take the label {formulas[0][:40]!r} for a "
            "formula. Pass escape_formulas=True to put an apostrophe in front of such labels",
            DataWarning,
        )
