"""Read a matrix that starts with its size, as PHYLIP writes distances."""

import re

import numpy as np

from kernmend.io.dataset import Dataset, as_labels
from kernmend.io.delimited import check_text_size

_NAME_WIDTH = 10  # In the strict layout, a name may have spaces and touch the first entry.
_COUNT_LINE = re.compile(rb"\s*(\d{1,6})[ \t]*[\r\n]")


def read_phylip(utf8: bytes, notes: list[str]) -> Dataset | None:
    """Return the matrix, or None for text of another kind. It may be square or a triangle."""
    if not (count := _COUNT_LINE.match(utf8)) or (n := int(count[1])) < 2:
        return None
    check_text_size(utf8, " ")
    records = [line for line in utf8[count.end() :].decode().splitlines() if line.strip()]
    if len(records) > n:  # A long row goes on in indented lines.
        records = re.sub(r"\n(?=[ \t])", "", "\n".join(records)).splitlines()
    if len(records) != n:
        return None
    shapes = (
        lambda i: (0, n),
        lambda i: (0, i + 1),
        lambda i: (i, n),
        lambda i: (0, i),
        lambda i: (i + 1, n),
    )
    # Its entries line up, which those behind names of any length do not.
    is_strict = len({r.find(".", _NAME_WIDTH) for r in records} - {-1}) == 1
    for span in shapes:
        spans = [span(i) for i in range(n)]
        readings = [_parsed(records, spans, strict) for strict in (is_strict, not is_strict)]
        if found := [reading for reading in readings if reading is not None]:
            names, values = min(found, key=lambda reading: bool(reading[1].diagonal().any()))
            notes.append("PHYLIP layout")
            if not values.diagonal().any() and set(values[values < 0].tolist()) == {-1}:
                values[values == -1] = np.nan
                notes.append("-1 as unknown")
            if not any(names):
                return Dataset(values, notes=notes)
            labels = as_labels(names)
            return Dataset(values, names, [labels], labels, notes)
    return None


def _parsed(
    records: list[str], spans: list[tuple[int, int]], strict: bool
) -> tuple[list[str], np.ndarray] | None:
    """Read each record as a name and the entries in its span, if all fit."""
    names, rows = [], []
    for record, (start, stop) in zip(records, spans, strict=True):
        words = record.split()
        if strict:
            label, rest = record[:_NAME_WIDTH], record[_NAME_WIDTH:]
            is_cut = re.search(r"(^|\s)-?\d*\.\d*(\s|$)", label) or rest.startswith(".")
            if is_cut or len(rest.split()) != stop - start:
                return None
            words = [label.strip(), *rest.split()]
        name = words[: len(words) - (stop - start)]
        # A name may have spaces, but one that ends in a fraction has swallowed an entry.
        if len(words) < stop - start or (len(name) > 1 and re.fullmatch(r"\d*\.\d+", name[-1])):
            return None
        try:
            rows.append(np.array(words[len(name) :], float))
        except ValueError:
            return None
        names.append(" ".join(name))
    n = len(records)
    values = np.where(np.eye(n, dtype=bool), 0.0, np.nan)
    for i, (start, stop) in enumerate(spans):
        values[i, start:stop] = rows[i]
    if not any(names):
        return (names, values) if spans[0] == spans[-1] else None
    # A bare triangle that starts with a whole number has this shape too, but no such diagonal.
    has_words = any(re.search(r"[^\d\s.eE+-]", name) for name in names)
    is_plausible = has_words or (not values.diagonal().any() and " " not in "".join(names))
    return (names, values) if all(names) and is_plausible and not np.isinf(values).any() else None
