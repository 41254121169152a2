"""Dates, times of day, durations and pandas' periods as seconds, and back."""

import datetime as dt
from typing import Any

import numpy as np

DAY = 86_400
_EPOCH = dt.datetime(1970, 1, 1)
_STEPS = (7 * DAY, DAY, 3600, 60, 1, 1e-3)
_FINEST_STEP = 1e-6
_PLACEHOLDER_DAYS = np.array(
    ["0001-01-01", "2262-04-11", "2999-12-31", "4712-12-31", "9999-01-01", "9999-12-31"], "M8[D]"
).astype(float)


def is_time(cell: Any) -> bool:
    if isinstance(cell, str):
        return _day_of(cell) is not None
    kinds = dt.date | dt.time | dt.timedelta | np.datetime64 | np.timedelta64
    return isinstance(cell, kinds) or hasattr(cell, "to_timestamp")


def _day_of(text: str) -> dt.date | None:
    """Read the one spelling that means the same everywhere: 2024-03-13."""
    try:
        return dt.date.fromisoformat(text) if len(text) == 10 and text[4] == text[7] else None
    except ValueError:
        return None


def starts_local_day(cell: Any) -> bool:
    """Whether a time with a zone is its midnight, or 01:00 where summer time skips midnight."""
    if not isinstance(cell, dt.datetime) or not cell.tzinfo:
        return False
    if cell.time() != dt.time(1):
        return cell.time() == dt.time()
    before = cell.astimezone(dt.UTC) - dt.timedelta(seconds=1)
    return before.astimezone(cell.tzinfo).date() != cell.date()


def seconds_in(times: np.ndarray) -> np.ndarray:
    """Count NumPy's dates from 1970, or its durations from zero."""
    return (times - np.zeros((), times.dtype)) / np.timedelta64(1, "s")


def are_placeholders(seconds: np.ndarray) -> np.ndarray:
    """Mark the dates that databases write for "never" or "not yet", in any time zone."""
    days = seconds / DAY
    return (np.abs(days[:, None] - _PLACEHOLDER_DAYS - 0.5) < 1.2).any(axis=1)


def seconds_of(cell: Any) -> float | None:
    """Count from 1970, from midnight or from zero. None for a cell that is no time."""
    if not is_time(cell):
        return None
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return float(seconds_in(np.asarray(cell)))
    if isinstance(cell, str):
        cell = _day_of(cell)
    if hasattr(cell, "to_timestamp"):
        # Its middle, so that the period in which an estimate falls is also the nearest.
        cell = cell.start_time + ((cell + 1).start_time - cell.start_time) / 2
    if isinstance(cell, dt.timedelta):
        return cell.total_seconds()
    if isinstance(cell, dt.time):
        cell = dt.datetime.combine(_EPOCH, cell.replace(tzinfo=None))
    if not isinstance(cell, dt.datetime):
        cell = dt.datetime.combine(cell, dt.time())
    return (cell - _EPOCH.replace(tzinfo=cell.tzinfo and dt.UTC)).total_seconds()


def time_like(example: Any, seconds: float, is_daily: bool = False) -> Any:
    """Return the time at `seconds`, of the type and in the zone of `example`.

    If `is_daily` it is the nearest midnight, which summer time keeps off any even grid.
    """
    if isinstance(example, np.datetime64 | np.timedelta64):
        micro = np.array(round(seconds * 1e6), f"{example.dtype.kind}8[us]")
        return micro.astype(example.dtype)[()]
    span = dt.timedelta(seconds=seconds)
    if isinstance(example, dt.timedelta):
        return span
    moment = _EPOCH + span
    if hasattr(example, "to_timestamp"):
        return type(example)(moment, example.freq)
    if isinstance(example, dt.time):
        return moment.time().replace(tzinfo=example.tzinfo)
    if not isinstance(example, dt.datetime):
        return moment.date().isoformat() if isinstance(example, str) else moment.date()
    if not example.tzinfo:
        return moment
    local = moment.replace(tzinfo=dt.UTC).astimezone(example.tzinfo)
    if is_daily:
        day = (local + dt.timedelta(hours=12)).date()
        # The zones of pytz, which pandas 2 uses, each stand for one offset.
        localize = getattr(example.tzinfo, "localize", lambda t: t.replace(tzinfo=example.tzinfo))
        # The way through UTC moves a midnight that does not exist to the day's first moment.
        midnight = localize(dt.datetime.combine(day, dt.time()))
        return midnight.astimezone(dt.UTC).astimezone(example.tzinfo)
    return local


def resolution(seconds: np.ndarray) -> float:
    """Return the coarsest of a week, a day and so on, that all these times are whole steps of."""
    spans = seconds - seconds.min()
    for step in _STEPS:
        if np.abs(spans - np.round(spans / step) * step).max() < _FINEST_STEP:
            return step
    return _FINEST_STEP
