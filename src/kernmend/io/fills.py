"""Write fills into the cells that came in, each spelled like its column.

Only holes change. Each function takes one column of one batch of rows.
"""

import re
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from kernmend.io.cells import TEXT, Cells
from kernmend.io.dates import ISO, parse_date, spell_date
from kernmend.io.typed import ColumnType

_SAMPLE = 30
_NUMBER = re.compile(
    r"(?P<before>[^\d.,]*)(?P<whole>[\d.,' \xa0\u202f\u2009\u2019]*?)"
    r"(?:(?P<mark>[.,])(?P<fraction>\d*))?(?:(?P<e>[eE])[+-]?\d+)?(?P<after>[^\d.,]*)"
)
_SIGNS = str.maketrans("", "", "+-()\N{MINUS SIGN}\N{EN DASH}")
_TYPES = {"boolean": pa.bool_(), "real": pa.float64()}


class Examples(NamedTuple):
    """Some `cells` of a column. `values` are theirs in a frame; a made-up cell has none."""

    cells: Cells
    values: pd.Series


def with_fills(
    cells: Cells, held: ColumnType, before: pd.Series, after: pd.Series, shown: Examples
) -> Cells:
    """Return the cells with those replaced that are missing `before` and not `after`."""
    is_hole = before.isna().to_numpy()
    rows = np.flatnonzero(is_hole & after.notna().to_numpy())
    if held.kind == "real" and cells.typed and _is_stepped(cells.typed.type):
        cells = replace(cells, typed=cells.typed.cast(pa.float64()))
    if not rows.size:
        return cells
    fills = after.iloc[rows]
    cells = cells if len(shown.values) else _fillable(cells, fills)
    examples = replace(shown.cells, typed=_retyped(shown.cells, cells))
    if _has_levels(held, before):
        return cells.replaced(rows, _levels(fills, examples, shown.values.tolist()))
    if cells.numbers is None:
        return cells.replaced(rows, _times(fills, held, examples))
    if held.kind == "date":
        fills = fills.map(lambda t: int(spell_date(t, held.date_format, held.example)))
    return cells.replaced(rows, _numbers(fills.to_numpy(float), held, examples))


def examples_of(cells: Cells, held: ColumnType, values: pd.Series, decimal_mark: str) -> Examples:
    """Return a cell of each level, or a few others: numbers from all their range, or made up."""
    seen = np.flatnonzero(values.notna())
    if _has_levels(held, values):
        picks = seen[~values.iloc[seen].duplicated().to_numpy()]
    elif cells.numbers is None:
        picks = seen[:_SAMPLE]
    elif seen.size:
        picks = seen[np.unique(cells.numbers[seen], return_index=True)[1]]
        picks = picks[np.linspace(0, len(picks) - 1, min(_SAMPLE, len(picks)), dtype=int)]
    else:
        text = None if cells.text is None else pa.array([f"1{decimal_mark}"], TEXT)
        sheet = None if cells.sheet is None else np.fromiter([(1, None)], object)
        made_up = replace(cells.take(slice(1)), text=text, numbers=np.ones(1), sheet=sheet)
        return Examples(made_up, values.iloc[:0])
    return Examples(cells.take(picks), values.iloc[picks])


def _has_levels(held: ColumnType, values: pd.Series) -> bool:
    return held.kind in ("code", "category") or isinstance(values.dtype, pd.CategoricalDtype)


def _retyped(examples: Cells, cells: Cells) -> pa.Array | None:
    if cells.typed is None or examples.typed is None or examples.typed.type == cells.typed.type:
        return examples.typed
    return pa.nulls(len(examples), cells.typed.type)


def _fillable(cells: Cells, fills: pd.Series) -> Cells:
    """Give a column with nothing observed the type of its fills, unless it states its own."""
    if cells.typed is None or (
        fills.dtype.kind in "biuf" and not pa.types.is_null(cells.typed.type)
    ):
        return cells
    wanted = pa.array(np.asarray(fills[:1].tolist() if fills.dtype == "category" else fills[:1]))
    is_loose = pa.types.is_null(cells.typed.type) or pa.types.is_floating(cells.typed.type)
    return replace(cells, typed=pa.nulls(len(cells), wanted.type)) if is_loose else cells


def _levels(fills: pd.Series, cells: Cells, known: list[Any]) -> Cells:
    """Return for each fill a copy of a cell. A level that is not `known` is spelled anew."""
    if unseen := sorted(set(fills.tolist()) - set(known), key=str):
        text, typed = [*map(str, unseen)], None
        if cells.typed is not None:
            stored = getattr(cells.typed.type, "value_type", cells.typed.type)
            typed = pa.array(unseen).cast(stored)
            if stored != cells.typed.type:
                typed = typed.dictionary_encode().cast(cells.typed.type)
        numbers = None if cells.numbers is None else np.array(unseen, cells.numbers.dtype)
        sheet = np.fromiter(((level, None) for level in unseen), object)
        cells = cells.followed_by(Cells(pa.array(text, TEXT), typed, numbers, sheet))
    return cells.take(pd.Index(known + unseen).get_indexer(fills.tolist()))


def _is_stepped(stored: pa.DataType) -> bool:
    return bool(pa.types.is_integer(stored) or pa.types.is_boolean(stored))


def with_type(cells: Cells, held: ColumnType) -> Cells:
    """Give numbers that came as text a type, for the formats that need one."""
    if cells.numbers is None or cells.typed is not None:
        return cells
    numbers = pa.array(cells.numbers, from_pandas=True)
    return replace(cells, typed=numbers.cast(_TYPES.get(held.kind, pa.int64())))


def _times(fills: pd.Series, held: ColumnType, seen: Cells) -> Cells:
    """Return new dates or durations, which the file held as text or in a type of their own."""
    example = held.example or max(seen.spelled(), key=len, default="").strip()
    example = example or str(fills.iloc[0])
    moments = fills.tolist()
    if fills.dtype.kind == "m":
        text = list(map(str, moments))
    else:
        zone = getattr(parse_date(example, ISO), "tzinfo", None)
        local = [t.tz_convert(zone) if t.tzinfo else t for t in moments]
        text = [spell_date(t.to_pydatetime(warn=False), held.date_format, example) for t in local]
    typed = pa.array(fills) if held.kind == "stored" else pa.array(text)
    typed = None if seen.typed is None else typed.cast(seen.typed.type, safe=False)
    values = [t.to_pydatetime(warn=False) if fills.dtype.kind == "M" else t for t in moments]
    return Cells(pa.array(text, TEXT), typed, None, _sheet_cells(values, text, seen))


def _numbers(numbers: np.ndarray, held: ColumnType, seen: Cells) -> Cells:
    assert seen.numbers is not None
    text = None
    if seen.text is not None:
        if held.kind == "boolean":
            first = seen.spelled()[0]
            case = str.upper if first.isupper() else str.lower if first.islower() else str.title
            text = [f"{x:.0f}" if first.isdecimal() else case(str(bool(x))) for x in numbers]
        else:  # A sheet shows a number by its format, and keeps every digit.
            is_shown = seen.sheet is not None and not isinstance(seen.sheet[0][0], str)
            least = 0 if held.kind != "real" else None if is_shown else held.decimals
            text, numbers = _spelled(numbers, seen, least)
    typed = None
    if seen.typed is not None:
        try:
            typed = _in_type(numbers, text, seen.typed.type)
        except pa.ArrowInvalid:  # beyond what the type holds
            numbers = numbers.clip(seen.numbers.min(), seen.numbers.max())
            typed = _in_type(numbers, text, seen.typed.type)
    kind = {"real": float, "boolean": bool}.get(held.kind, int)
    sheet = None if seen.sheet is None else _sheet_cells(numbers.astype(kind).tolist(), text, seen)
    return Cells(text and pa.array(text, TEXT), typed, numbers.astype(seen.numbers.dtype), sheet)


def _in_type(numbers: np.ndarray, text: list[str] | None, wanted: pa.DataType) -> pa.Array:
    if pa.types.is_decimal(wanted):
        text = [f"{x:.{max(wanted.scale, 0)}f}" for x in numbers]
    return pa.array(numbers if text is None else text).cast(wanted)


def _sheet_cells(values: list[Any], text: list[str] | None, seen: Cells) -> np.ndarray | None:
    if seen.sheet is None:
        return None
    example, shown_as = seen.sheet[0] if len(seen) else (None, None)
    new = text if text and isinstance(example, str) else values
    return np.fromiter(((value, shown_as) for value in new), object)


def _spelled(numbers: np.ndarray, sample: Cells, least: int | None) -> tuple[list[str], np.ndarray]:
    """Spell numbers with the sample's units, marks and decimals. Also return them so rounded."""
    assert sample.numbers is not None
    frames, places, exponents = Counter[tuple[str, str]](), [], []
    mark, thousands, brackets = "", "", False
    for cell, value in zip(sample.spelled(), sample.numbers.tolist(), strict=True):
        if not (parts := _NUMBER.fullmatch(cell)) or not re.search(r"\d", cell):
            continue
        whole, fraction = parts["whole"], parts["fraction"] or ""
        unmarked = float(re.sub(r"\D", "", whole) + fraction or 0) / (100 if "%" in cell else 1)
        if len(fraction) == 3 and not parts["e"] and 0 < unmarked < 2 * abs(value):  # 1,234 is 1234
            whole, fraction = whole + parts["mark"], ""
        else:
            mark = parts["mark"] or mark
        thousands = thousands or re.sub(r"\d", "", whole)[:1]
        brackets |= "(" in cell
        frames[parts["before"].translate(_SIGNS), parts["after"].translate(_SIGNS)] += 1
        places.append(len(fraction))
        exponents.append(parts["e"])
    before, after = max(frames, key=frames.__getitem__, default=("", ""))
    mark, scale = mark or ("," if thousands == "." else "."), 100 if "%" in after else 1
    is_exact = least is None or not places or (any(exponents) and not all(exponents))
    letter = exponents[0] if any(exponents) else "f"
    style = f"{',' * bool(thousands)}.{max([*places, least or 0])}{letter}"
    marks = str.maketrans({".": mark, ",": thousands})
    indent, unit = before[: len(before) - len(before.lstrip())], before.lstrip()
    text, values = [], []
    for x in (numbers * scale).tolist():
        digits = repr(abs(x)) if is_exact else format(abs(x), style)
        size = float(digits.replace(",", ""))
        if not is_exact and not any(exponents) and min(places) < max(places):
            head, _, tail = digits.partition(".")
            digits = f"{head}.{tail.rstrip('0').ljust(min(places), '0')}".rstrip(".")
        body = unit + digits.translate(marks) + after
        text.append(
            indent + (body if x >= 0 or not size else f"({body})" if brackets else f"-{body}")
        )
        values.append((size if x >= 0 else -size) / scale + 0.0)
    return text, np.array(values)
