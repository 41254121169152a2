"""Put numbers back into the holes of a typed table, as cells of each column's own type."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import compress
from typing import Any

import numpy as np

from kernmend._tables.containers import frame_of, is_pandas, is_polars, labels_of
from kernmend._tables.kinds import Column, TypedTable
from kernmend._tables.series import (
    all_series,
    cells_in,
    floats_in,
    is_observed,
    plain,
    series_at,
    taken,
    with_cells,
)
from kernmend._tables.times import time_like


def with_fills(typed: TypedTable, filled: np.ndarray, *, empty: float = np.nan) -> Any:
    """Return a copy of the input with its holes taken from `filled`, which must be legal.

    A NaN in `filled` leaves its hole. Columns of numbers that are unused because nothing is
    observed in them get `empty`.
    """
    if typed.frame is None:
        return for_all_columns(typed, filled, empty)
    frame = typed.frame if typed.source is None else typed.source
    places = range(len(typed.columns)) if typed.places is None else typed.places
    holes = typed.used_holes() & ~np.isnan(filled)
    changed = {}
    for k in np.flatnonzero(holes.any(axis=0)).tolist():
        rows, column, j = np.flatnonzero(holes[:, k]), typed.used[k], places[typed.positions[k]]
        if column.kind == "category" and filled[rows, k].max() >= len(column.levels):
            column = _with_new_levels(column, plain(series_at(frame, j)))
        cells = _cells(column, filled[rows, k])
        changed[j] = with_cells(series_at(frame, j), rows, cells, column.dtype)
    for j in () if np.isnan(empty) else typed.empty:
        rows, series = np.flatnonzero(typed.holes()[:, j]), series_at(frame, places[j])
        if len(rows) == len(series) or (len(rows) and floats_in(plain(series)) is not None):
            changed[places[j]] = with_cells(series, rows, [float(empty)] * len(rows), None)
    return _with_series(frame, changed)


def _with_new_levels(column: Column, series: Any) -> Column:
    """A fill may copy a level that only new rows have. Those are numbered as they come."""
    observed = compress(cells_in(series), is_observed(series))
    return replace(column, levels=tuple(dict.fromkeys([*column.levels, *observed])))


def _with_series(frame: Any, changed: dict[int, Any]) -> Any:
    if is_pandas(frame):
        result = frame.reset_index(drop=True)  # a copy; labels may repeat, so they cannot align
        for j, part in changed.items():
            result.isetitem(j, part.reset_index(drop=True) if hasattr(part, "index") else part)
        result.index = frame.index
        return result
    if is_polars(frame):
        parts = [changed.get(j, part) for j, part in enumerate(all_series(frame))]
        return frame_of(frame, frame.columns, parts)
    for j, part in changed.items():
        frame = frame.set_column(j, frame.field(j).with_type(part.type), part)
    return frame


def with_holes(frame: Any, rows: np.ndarray, columns: np.ndarray, holes: np.ndarray) -> Any:
    """Return these rows and columns of a frame, with the marked cells missing."""
    if is_pandas(frame):
        return frame.iloc[rows, columns].mask(holes)
    names: Any = labels_of(frame)[1]
    parts = [
        taken(series_at(frame, j), np.where(hidden, None, rows).tolist())  # type: ignore[call-overload]
        for j, hidden in zip(columns.tolist(), holes.T, strict=True)
    ]
    return frame_of(frame, [names[j] for j in columns], parts)


def with_columns(frame: Any, names: Sequence[str], cells: np.ndarray) -> Any:
    """Return a frame with further columns at its end."""
    if not len(names):
        return frame
    if not is_pandas(frame):
        own: Any = labels_of(frame)[1]
        return frame_of(frame, [*own, *names], [*all_series(frame), *cells.T])
    import pandas

    return pandas.concat([frame, pandas.DataFrame(cells, frame.index, names)], axis=1)


def for_all_columns(typed: TypedTable, numbers: np.ndarray, unused: float = np.nan) -> Any:
    """Return numbers for the used columns with the input's labels, and in its order."""
    if len(typed.positions) == len(typed.columns) and typed.source is None:
        return typed.table.wrap(numbers)
    labels, places = typed.labels, typed.positions
    if typed.places is not None:
        labels, places = labels_of(typed.source)[1], [typed.places[j] for j in places]
    width = len(typed.columns if labels is None else labels)
    whole = np.full((len(numbers), width), unused, numbers.dtype)
    whole[:, places] = numbers
    if typed.set_aside is not None:  # new rows may hold what the fitted ones lacked
        whole[:, typed.empty] = np.where(np.isnan(typed.set_aside), unused, typed.set_aside)
    return replace(typed.table, column_labels=labels).wrap(whole)


def _cells(column: Column, numbers: np.ndarray) -> list[Any]:
    if column.kind == "category":
        return [column.levels[code] for code in numbers.astype(int)]
    if column.kind == "time":
        return [time_like(column.example, x, column.is_daily) for x in numbers.tolist()]
    if isinstance(column.example, Decimal):
        places = max(-int(column.example.as_tuple().exponent), 0)
        return [Decimal(f"{x:.{places}f}") for x in numbers]
    if column.kind == "real":
        return numbers.tolist()
    return list(map(bool if column.kind == "boolean" else int, numbers))
