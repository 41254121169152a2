"""Put numbers back into the holes of a typed table, as cells of each column's own type."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from kernmend._tables.containers import is_pandas
from kernmend._tables.kinds import Column, TypedTable, series_at
from kernmend._tables.times import time_like


def with_fills(typed: TypedTable, filled: np.ndarray) -> Any:
    """Return a copy of the input with its holes taken from `filled`, which must be legal."""
    if typed.frame is None:
        return typed.table.wrap(filled)
    holes = np.isnan(typed.table.values)
    fill = _filled_pandas if is_pandas(typed.frame) else _filled_polars
    parts = [series_at(typed.frame, j) for j in range(len(typed.columns))]
    for k, j in enumerate(typed.positions):
        parts[j] = fill(parts[j], typed.columns[j], holes[:, k], filled[:, k])
    if not is_pandas(typed.frame):
        return type(typed.frame)(parts)
    import pandas

    frame = pandas.DataFrame({j: part.reset_index(drop=True) for j, part in enumerate(parts)})
    frame.index, frame.columns, frame.attrs = (
        typed.frame.index,
        typed.frame.columns,
        typed.frame.attrs,
    )
    return frame


def with_holes(frame: Any, rows: np.ndarray, columns: np.ndarray, holes: np.ndarray) -> Any:
    """Return these rows and columns of a frame, with the marked cells missing."""
    if is_pandas(frame):
        return frame.iloc[rows, columns].mask(holes)
    places = [
        [None if hole else i for i, hole in zip(rows.tolist(), h, strict=True)] for h in holes.T
    ]
    return type(frame)(
        [series_at(frame, int(j)).gather(at) for j, at in zip(columns, places, strict=True)]
    )


def with_columns(frame: Any, names: Sequence[str], cells: np.ndarray) -> Any:
    """Return a frame with further columns at its end."""
    if not len(names):
        return frame
    if not is_pandas(frame):
        return frame.hstack(type(frame)(dict(zip(names, cells.T, strict=True))))
    import pandas

    return pandas.concat([frame, pandas.DataFrame(cells, frame.index, names)], axis=1)


def for_all_columns(typed: TypedTable, numbers: np.ndarray) -> Any:
    """Return numbers for the used columns with the input's labels, and NaN in the unused ones."""
    if len(typed.positions) == len(typed.columns):
        return typed.table.wrap(numbers)
    whole = np.full((len(numbers), len(typed.columns)), np.nan, numbers.dtype)
    whole[:, typed.positions] = numbers
    return replace(typed.table, column_labels=typed.frame.columns).wrap(whole)


def _cells(column: Column, numbers: np.ndarray) -> list[Any]:
    if column.kind == "category":
        return [column.levels[code] for code in numbers.astype(int)]
    if column.kind == "time":
        return [time_like(column.example, x, column.is_daily) for x in numbers.tolist()]
    if isinstance(column.example, Decimal):
        return [
            Decimal(f"{x:.{max(-int(column.example.as_tuple().exponent), 0)}f}") for x in numbers
        ]
    if column.kind == "real":
        return numbers.tolist()
    return list(map(bool if column.kind == "boolean" else int, numbers))


def _filled_pandas(series: Any, column: Column, holes: np.ndarray, numbers: np.ndarray) -> Any:
    import pandas

    is_float = column.kind == "real" and column.example is None
    if is_float and (series.dtype.kind != "f" or isinstance(series.dtype, np.dtype)):
        if series.dtype.kind in "iub" and not holes.any():
            return series
        return pandas.Series(numbers.astype(series.dtype if series.dtype.kind == "f" else float))
    if not holes.any():
        return series
    fills, dtype = _cells(column, numbers[holes]), series.dtype
    # In a few new rows, pandas gives a column with holes a type of its own choosing.
    if holes.all() or (not is_float and dtype.kind == "f"):
        dtype = column.dtype if hasattr(column.dtype, "kind") else None
    if isinstance(dtype, pandas.CategoricalDtype):
        seen = series.dropna().tolist()
        new = [level for level in dict.fromkeys(seen + fills) if level not in dtype.categories]
        if new:
            dtype = pandas.CategoricalDtype([*dtype.categories, *new], dtype.ordered)
    cells = series.to_numpy(object, copy=True)
    cells[holes] = fills
    if column.kind == "integer" and series.dtype.kind == "f" and (cells % 1).any():
        dtype = series.dtype
    return pandas.Series(cells.tolist(), dtype=dtype)


def _filled_polars(series: Any, column: Column, holes: np.ndarray, numbers: np.ndarray) -> Any:
    import polars

    if not holes.any():
        return series
    cells = polars.Series(_cells(column, numbers[holes]))
    if holes.all():
        known = isinstance(column.dtype, polars.DataType)
        return (cells.cast(column.dtype) if known else cells).alias(series.name)
    if column.kind == "real" and series.dtype.is_integer():
        series = series.cast(polars.Float64)
    both = polars.concat([series, cells.cast(series.dtype)])
    return both.gather(np.where(holes, len(series) + np.cumsum(holes) - 1, np.arange(len(series))))
