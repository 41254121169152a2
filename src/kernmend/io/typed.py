"""Decide what each column of a file holds, and give its cells that type in a data frame.

Deciding and applying are apart, so that the types of one batch of rows can serve the next.
"""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from kernmend._core.wording import quote
from kernmend.io.dates import ISO, parse_date, possible_formats
from kernmend.io.numbers import are_whole

Place = Callable[[int], str]  # names the cell in a row

_CODE_NAME = re.compile(r"(?i)(.*[\W_])?(zip|plz|fips|postal)|(?!.*(of.?|en|de)code$).*code")
DIGIT_DATES = {"%Y%m%d": (1800_01_01, 9999_12_31), "%Y%m": (1900_01, 2100_12)}
_FEWEST_DIGIT_DATES = 3
_MOSTLY = 0.8  # With this share of dates, the other cells of a column are mistakes.


@dataclass(frozen=True)
class ColumnType:
    """What a column holds. "stored" is a date, a duration or a category in the file's own type."""

    kind: Literal["real", "whole", "boolean", "code", "date", "category", "stored"]
    missing_words: tuple[str, ...] = ()
    date_format: str = ISO
    example: str = ""  # a date, whose zone and spelling count for the column
    decimals: int | None = 0  # the fewest that a fill has; None is all


@dataclass(frozen=True)
class Hints:
    """What the options and the rest of the file say about the types."""

    check_input: bool = True
    date_format: str | None = None
    # Why NA is among the missing words: it was stated, the numbers use it, or they have no holes.
    na_reason: Literal["stated", "numbers", "none"] = "stated"
    quantities: tuple[int, ...] = ()  # the positions of --number-columns
    known: dict[str, ColumnType] = field(default_factory=dict)  # by name, from an earlier table
    line_word: str = "row"
    commas: tuple[int, ...] = ()  # the positions that have decimal commas, or would have


def type_of_whole_numbers(name: str, numbers: np.ndarray) -> ColumnType:
    """Tell dates such as 20240131, and codes, from quantities."""
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    for form, (first, last) in DIGIT_DATES.items():
        if first <= low and high <= last:
            cells = [f"{x:.0f}" for x in np.unique(numbers[~np.isnan(numbers)])]
            if len(cells) >= _FEWEST_DIGIT_DATES and all(parse_date(c, form) for c in cells):
                return ColumnType("date", date_format=form, example=cells[0])
    return ColumnType("code" if _CODE_NAME.fullmatch(name[:100]) else "whole")


def type_of_text(text: pd.Series, words: tuple[str, ...], hints: Hints, place: Place) -> ColumnType:
    """Tell dates from categories, and settle whether NA is a hole."""
    if "na" in words and hints.na_reason != "stated" and _is_na_a_code(text, words, hints, place):
        words = tuple(word for word in words if word != "na")
    cells = without_holes(text, words).dropna()
    distinct = cells.unique().tolist()
    stated = [hints.date_format] if hints.date_format else []
    for forms in (stated, possible_formats(distinct)):
        readings = {form: [parse_date(cell, form) for cell in distinct] for form in forms}
        forms = sorted(forms, key=lambda form: readings[form].count(None))
        if not forms:
            continue
        form, dates = forms[0], readings[forms[0]]
        good = [cell for cell, date in zip(distinct, dates, strict=True) if date]
        # Seasons such as 2011-12 and 2012-13 are no months with mistakes.
        least = _MOSTLY if hints.check_input and (form == ISO or "%d" in form) else 1
        if not good or cells.isin(good).mean() < least:
            continue
        for rival in forms[1:]:
            pairs = zip(distinct, dates, readings[rival], strict=True)
            swapped = next((cell for cell, a, b in pairs if a and b and a != b), None)
            if swapped and readings[rival].count(None) == dates.count(None):
                if not hints.check_input:
                    return ColumnType("category", words)
                flags = " or ".join(f"--date-format {shlex.quote(f)}" for f in (form, rival))
                cell = f"{place(cells.eq(swapped).idxmax())}: {quote(swapped)}"
                raise ValueError(f"{cell} could have the day or the month first; pass {flags}")
        return ColumnType("date", words, form, (max if form == ISO else min)(good, key=len))
    return ColumnType("category", words)


def _is_na_a_code(text: pd.Series, words: tuple[str, ...], hints: Hints, place: Place) -> bool:
    """Namibia stands among codes of two capitals, and North America among EMEA and APAC."""
    others = without_holes(text, words).dropna().drop_duplicates()
    if not text.eq("NA").any() or others.empty or others.eq("YES").any():
        return False
    if others.str.fullmatch("[A-Z]{2,5}").mean() < _MOSTLY:
        return False
    is_alike = (others.str.len() == 2).mean() >= _MOSTLY
    if (hints.na_reason == "none" and (is_alike or text.eq("").any())) or not hints.check_input:
        return True
    raise ValueError(
        f"{place(text.eq('NA').idxmax())}: 'NA' could be a hole or a code like "
        f"{quote(others.iloc[0])}; pass --missing NA or --not-missing NA"
    )


def without_holes(text: pd.Series, words: tuple[str, ...]) -> pd.Series:
    """Return the text with nulls for the cells that are empty or spell a hole."""
    return text.mask(text.str.lower().isin(["", *words]))


def typed_numbers(numbers: np.ndarray, held: ColumnType, place: Place) -> Any:
    """Return a column of data in its type."""
    if held.kind == "real" or not are_whole(numbers):
        return numbers
    is_hole = np.isnan(numbers)
    whole = pd.arrays.IntegerArray(np.where(is_hole, 0, numbers).astype(np.int64), is_hole)
    if held.kind == "date":
        return typed_text(pd.Series(whole).astype("string"), held, place)
    return whole.astype({"boolean": "boolean", "code": "category"}.get(held.kind, "Int64"))


def typed_text(text: pd.Series, held: ColumnType, place: Place) -> Any:
    """Return a column of text in its type. Dates are in the zone of the example, without a mark."""
    text = without_holes(text, held.missing_words)
    if held.kind != "date":
        return text.array
    codes, distinct = pd.factorize(text)
    zone = getattr(parse_date(held.example, held.date_format), "tzinfo", None)
    dates: list[datetime] = []
    for cell in distinct:
        if (date := parse_date(cell, held.date_format)) is None:
            raise ValueError(
                f"{place(int(np.argmax(codes == len(dates))))}: {quote(cell)} is not a date like "
                f"{quote(held.example)}; correct it, or pass it to --missing or the column to "
                "--text-columns"
            )
        if zone and date.tzinfo and date.year < 9999 and date.utcoffset() != zone.utcoffset(None):
            date = date.astimezone(zone)
        dates.append(date.replace(tzinfo=None))
    return np.array([*dates, None], "datetime64[us]")[codes]


def is_stored_type(typed: pa.Array | None) -> bool:
    """Whether a file's own type says what a column that is not data holds."""
    kinds = pa.types.is_timestamp, pa.types.is_date, pa.types.is_duration, pa.types.is_dictionary
    return typed is not None and any(is_a(typed.type) for is_a in kinds)
