"""Dates, times of day, durations and pandas' periods as seconds, and back."""

import datetime as dt
from typing import Any

import numpy as np

DAY = 86_400
_EPOCH = dt.datetime(1970, 1, 1)
_STEPS = (7 * DAY, DAY, 3600, 60, 1, 1e-3)
_FINEST_STEP = 1e-6


def is_time(cell: Any) -> bool:
    return isinstance(cell, dt.date | dt.time | dt.timedelta) or hasattr(cell, "to_timestamp")


def is_local_midnight(cell: Any) -> bool:
    return isinstance(cell, dt.datetime) and bool(cell.tzinfo) and cell.time() == dt.time()


def seconds_of(cell: Any) -> float | None:
    """Count from 1970, from midnight or from zero. None for a cell that is no time."""
    if not is_time(cell):
        return None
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
    span = dt.timedelta(seconds=seconds)
    if isinstance(example, dt.timedelta):
        return span
    moment = _EPOCH + span
    if hasattr(example, "to_timestamp"):
        return type(example)(moment, example.freq)
    if isinstance(example, dt.time):
        return moment.time().replace(tzinfo=example.tzinfo)
    if not isinstance(example, dt.datetime):
        return moment.date()
    if not example.tzinfo:
        return moment
    local = moment.replace(tzinfo=dt.UTC).astimezone(example.tzinfo)
    if is_daily:
        day = (local + dt.timedelta(hours=12)).date()
        # The zones of pytz, which pandas 2 uses, each stand for one offset.
        localize = getattr(example.tzinfo, "localize", lambda t: t.replace(tzinfo=example.tzinfo))
        return localize(dt.datetime.combine(day, dt.time()))
    return local


def resolution(seconds: np.ndarray) -> float:
    """Return the coarsest of a week, a day and so on, that all these times are whole steps of."""
    spans = seconds - seconds.min()
    for step in _STEPS:
        if np.abs(spans - np.round(spans / step) * step).max() < _FINEST_STEP:
            return step
    return _FINEST_STEP
