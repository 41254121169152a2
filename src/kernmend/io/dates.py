"""Dates that are held as text: their format, their values, and new ones in the same spelling."""

import re
import warnings
from collections.abc import Sequence
from datetime import datetime, timedelta

from pandas.tseries.api import guess_datetime_format

ISO = "ISO 8601"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:([ T])\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?")
_EXAMPLES = 5
_HALF_A_MONTH = timedelta(days=15)


def possible_formats(cells: Sequence[str]) -> list[str]:
    """Return the formats that some of the cells suggest, with day and month in either order."""
    found: set[str | None] = set()
    for cell in cells[:: max(1, len(cells) // _EXAMPLES)]:
        if _ISO_DATE.match(cell):
            found.add(ISO)
        elif len(cell) < 50:
            with warnings.catch_warnings(action="ignore"):  # that only one order fits
                found |= {guess_datetime_format(cell, dayfirst) for dayfirst in (False, True)}
    # A year alone is a number, and nobody writes the day between the year and the month.
    wanted = re.compile(rf"{ISO}|(?!%Y.?%d)(?=.*%Y).*%[mbB]").match
    return sorted(form for form in found if form and wanted(form))


def parse_date(cell: str, form: str) -> datetime | None:
    """Return None for a cell that is no date in this format. Every year up to 9999 is one."""
    try:
        return datetime.fromisoformat(cell) if form == ISO else datetime.strptime(cell, form)
    except (ValueError, re.error):  # The latter is for a format that names a part twice.
        return None


def spell_date(moment: datetime, form: str, example: str) -> str:
    """Spell a date like the example, whose time zone it is in."""
    if form == ISO and (shape := _ISO_DATE.match(example)):
        digits = moment.isoformat(shape[1] or "T", "microseconds")[:26].ljust(shape.end(), "0")
        return digits[: shape.end()] + example[shape.end() :]
    model = parse_date(example, form) or moment
    moment = moment.replace(tzinfo=model.tzinfo)
    text = (moment if "%d" in form else moment + _HALF_A_MONTH).strftime(form)
    is_padded = len(model.strftime(form)) <= len(example)
    return text if is_padded else re.sub(r"(?<![\d:+])0(?=\d(?!\d))", "", text)
