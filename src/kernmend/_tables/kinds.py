"""The kind of each column of a table, read from the container's own types."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import Enum
from functools import cached_property
from numbers import Integral
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np

from kernmend._core.errors import DataWarning, warn
from kernmend._core.memory import hold_memory
from kernmend._core.wording import listing
from kernmend._tables import containers, times
from kernmend._tables.containers import Labels
from kernmend._tables.labelled import unwrapped
from kernmend._tables.labels import is_unlabelled_pair, positions_of
from kernmend._tables.mistakes import is_id_name
from kernmend._tables.series import (
    all_series,
    cells_in,
    floats_in,
    is_observed,
    own_type,
    plain,
    series_at,
    times_in,
)
from kernmend._tables.table import NotNumericError, Table, as_raw_table, checked, name_label

Kind = Literal["real", "integer", "boolean", "category", "time", "unused"]

# Text is no category if most of its cells differ and it has more levels than this,
_MOST_RARE_LEVELS = 20
# or if it has at least this many cells and all differ.
_FEWEST_IDS = 5
_NUMERIC = ("real", "integer", "boolean")
_NAMED = 5
# The columns of a wider array share one description, which would else cost more than its cells.
_MOST_DESCRIBED = 1000


@dataclass(frozen=True)
class Column:
    """How the cells of a column become numbers.

    A category is its position in `levels`, a boolean is 0 or 1, and a time is in seconds.
    `example` is one observed time, or the decimal with the most places. `dtype` is the container's
    own type. Times with a zone are `is_daily` if all fall on its midnights. The `levels` of a
    category that `is_ordered` stand in their declared order. New rows are matched by `name`, and
    checked against `ends`, the least and greatest number. A column of numbers that is unused
    because nothing is observed in it `is_empty`.
    """

    kind: Kind = "real"
    levels: tuple[Any, ...] = ()
    example: Any = None
    dtype: Any = None
    is_daily: bool = False
    is_ordered: bool = False
    name: str | None = None
    ends: tuple[float, float] = (np.nan, np.nan)
    is_empty: bool = False


@dataclass(frozen=True)
class TypedTable:
    """`table` holds the used columns as numbers. `columns` describes all, the unused too.

    `frame` is the input, unless `table` can rebuild that. If new rows came with their columns in
    another order, `frame` has the fitted one, and its columns stand at `places` in `source`.
    `placeholders` marks the NaN of `table` that are no holes, such as the date 9999-12-31.
    `set_aside` holds the empty columns of an array.
    """

    table: Table
    columns: tuple[Column, ...]
    frame: Any = None
    source: Any = None
    places: list[int] | None = None
    placeholders: np.ndarray | None = None
    set_aside: np.ndarray | None = None

    @cached_property
    def positions(self) -> list[int]:
        """Where each column of `table` stands among `columns`."""
        return [j for j, column in enumerate(self.columns) if column.kind != "unused"]

    @cached_property
    def used(self) -> list[Column]:
        return [self.columns[j] for j in self.positions]

    @cached_property
    def empty(self) -> list[int]:
        return [j for j, column in enumerate(self.columns) if column.is_empty]

    @property
    def labels(self) -> Labels:
        """The labels of all columns, the unused too."""
        if self.frame is not None:
            return containers.labels_of(self.frame)[1]
        return None if self.set_aside is not None else self.table.column_labels

    def are(self, *kinds: Kind) -> np.ndarray:
        """Mark the columns of `table` that are of one of these kinds."""
        return np.array([column.kind in kinds for column in self.used])

    @property
    def is_numeric(self) -> bool:
        return all(column.kind in _NUMERIC or column.is_empty for column in self.columns)

    def used_holes(self) -> np.ndarray:
        """Mark the missing cells of `table`."""
        holes = np.isnan(self.table.values)
        return holes if self.placeholders is None else holes & ~self.placeholders

    def holes(self) -> np.ndarray:
        """Mark the missing cells of all columns, the unused too."""
        holes = np.empty((self.table.shape[0], len(self.columns)), bool)
        holes[:, self.positions] = self.used_holes()
        if self.set_aside is not None:
            holes[:, self.empty] = np.isnan(self.set_aside)
            return holes
        for j in set(range(len(self.columns))) - set(self.positions):
            floats = floats_in(series := plain(series_at(self.frame, j)))
            holes[:, j] = ~is_observed(series) if floats is None else np.isnan(floats)
        return holes

    def warn_of_empty(self) -> None:
        if count := len(self.empty):
            names = [name_label(self.labels, j) for j in self.empty[:_NAMED]]
            what = f"column{'s' * (count > 1)} {listing(names, _NAMED, count)}"
            warn(f"Nothing is observed in {what}. Such a column is not used.", DataWarning)


def as_typed_table(
    X: Any,
    *,
    like: Sequence[Column] | None = None,
    name: str = "X",
    drop_empty: bool = False,
    check_input: bool = True,
    **options: Any,
) -> TypedTable:
    """Check a table that may hold text, categories, booleans and times.

    Only a data frame has such columns. `like` gives the columns of an earlier table, whose order
    and numbering this one then shares; a level that is new gets a number beyond the known ones.
    With `drop_empty`, a dense column with nothing observed is unused and `is_empty`. `options` go
    to `as_raw_table`.
    """
    if isinstance(X, TypedTable):
        return X
    X = unwrapped(X, name)
    if containers.container_kind(X) != "array" and 0 not in X.shape:
        typed = _from_frame(X, like, name, options)
    else:
        typed = _from_array(X, like, name, options)
    fitted = None if like is None else np.array([column.ends for column in typed.used]).T
    table, ends = checked(typed.table, name, check_input, fitted)
    typed = replace(typed, table=table)
    if like is not None:
        return typed
    typed = replace(typed, columns=_described(typed, ends))
    return _without_empty(typed, ends, X) if drop_empty and not table.is_sparse else typed


def _without_empty(typed: TypedTable, ends: np.ndarray, X: Any) -> TypedTable:
    if (is_empty := np.isnan(ends[0])).any() and not is_empty.all():
        typed = _without(typed, is_empty, X)
    if typed.frame is None:
        return typed
    columns = list(typed.columns)
    for j, column in enumerate(columns):  # these have no type that says "numbers"
        if column.kind == "unused" and not is_observed(plain(series_at(typed.frame, j))).any():
            columns[j] = replace(column, is_empty=True)
    return replace(typed, columns=tuple(columns))


def _from_array(
    X: Any, like: Sequence[Column] | None, name: str, options: dict[str, Any]
) -> TypedTable:
    needs_frame = any(c.kind not in _NUMERIC and not c.is_empty for c in like or ())
    if needs_frame and containers.container_kind(X) == "array":
        raise TypeError(f"{name} must be a data frame, as the earlier table held more than numbers")
    table = as_raw_table(X, name=name, **options)
    if like is None:
        return TypedTable(table, (Column(),) * table.shape[1])
    _check_width(table.shape[1], like, name)
    typed = TypedTable(table, tuple(like))
    if not typed.empty:
        return typed
    table = as_raw_table(X, name=name, **{**options, "keep_sparse": False})
    kept = _only(table, typed.positions)
    return replace(typed, table=kept, set_aside=table.values[:, typed.empty])


def _check_width(width: int, like: Sequence[Column], name: str) -> None:
    if width != len(like):
        raise ValueError(f"{name} has {width} columns, but the fitted table had {len(like)}")


def _only(table: Table, kept: list[int]) -> Table:
    """Return these columns, under the labels or numbers that they had."""
    labels = _labels_at(table.column_labels, kept)
    values = np.ascontiguousarray(table.values[:, kept])
    values.flags.writeable = False
    hold_memory(values.nbytes)
    return replace(table, values=values, column_labels=labels)


def _labels_at(labels: Any, kept: list[int]) -> Labels:
    if labels is None:
        return kept
    if len(kept) == len(labels):
        return labels
    return [labels[j] for j in kept] if isinstance(labels, list) else labels[kept]


def _described(typed: TypedTable, ends: np.ndarray) -> tuple[Column, ...]:
    """Return the columns with their names and ends."""
    labels, p = typed.labels, len(typed.columns)
    if labels is None and (p > _MOST_DESCRIBED or typed.table.is_sparse):
        return (Column(ends=(float(np.fmin.reduce(ends[0])), float(np.fmax.reduce(ends[1])))),) * p
    whole = np.full((p, 2), np.nan)
    whole[typed.positions] = ends.T
    names = [None] * p if labels is None else map(str, labels)
    return tuple(
        Column(c.kind, c.levels, c.example, c.dtype, c.is_daily, c.is_ordered, name, (low, high))
        for c, name, (low, high) in zip(typed.columns, names, whole.tolist(), strict=True)
    )


def _without(typed: TypedTable, is_empty: np.ndarray, X: Any) -> TypedTable:
    """Set aside the columns of `table` that are marked."""
    columns, kept = list(typed.columns), np.flatnonzero(~is_empty).tolist()
    for j in np.array(typed.positions)[is_empty]:
        columns[j] = Column("unused", name=columns[j].name, is_empty=True)
    marks = None if typed.placeholders is None else typed.placeholders[:, kept]
    table = _only(typed.table, kept)
    if containers.container_kind(X) != "array":
        return TypedTable(table, tuple(columns), X, placeholders=marks)
    whole = typed.table.wrap(typed.table.values)
    if table.container != "array":
        return TypedTable(table, tuple(columns), whole)
    return TypedTable(table, tuple(columns), set_aside=whole[:, is_empty])


def _from_frame(
    X: Any, like: Sequence[Column] | None, name: str, options: dict[str, Any]
) -> TypedTable:
    source, places = None, None if like is None else _places(X, like, name)
    if places is not None:
        source, X = X, containers.columns_at(X, places)
    is_plain = like is None or all(c.kind == "real" and c.example is None for c in like)
    if is_plain and containers.is_pandas(X) and set(X.dtypes.tolist()) == {np.dtype(float)}:
        columns = (Column(),) * X.shape[1] if like is None else tuple(like)
        frame = None if source is None else X
        return TypedTable(as_raw_table(X, name=name, **options), columns, frame, source, places)
    labelled = Table(None, *containers.labels_of(X), containers.container_kind(X))
    found, parts, marks = [], [], {}
    for j, series in enumerate(all_series(X)):
        if like is not None and like[j].kind == "unused":
            continue
        cells = _Cells(series, labelled, j, name)
        found.append(column := cells.column() if like is None else like[j])
        if column.kind != "unused":
            parts.append(cells.numbers(column))
            if cells.placeholders is not None:
                marks[len(parts) - 1] = cells.placeholders
    if not parts:
        raise ValueError(f"{name} has no column to use: all look like IDs or text, or are empty")
    typed = TypedTable(labelled, tuple(like or found), X, source, places)
    table = as_raw_table(np.column_stack(parts), name=name, **options)
    hold_memory(table.values.nbytes)
    labels = _labels_at(labelled.column_labels, typed.positions)
    table = Table(table.values, labelled.row_labels, labels, labelled.container, table.implicit)
    placeholders = None
    if marks:
        placeholders = np.zeros(table.shape, bool)
        placeholders[:, list(marks)] = np.column_stack(list(marks.values()))
    return replace(typed, table=table, placeholders=placeholders)


def _places(X: Any, like: Sequence[Column], name: str) -> list[int] | None:
    """Return where each fitted column stands in a frame, or None if they stand as they did."""
    labels: Any = containers.labels_of(X)[1]
    have = list(map(str, labels.tolist() if containers.is_pandas(X) else labels))
    if have == (wanted := [column.name for column in like]):
        return None
    if None in wanted or is_unlabelled_pair(have, wanted):
        _check_width(len(have), like, name)
        return None
    places = positions_of(wanted, have)
    if lacking := [repr(wanted[j]) for j in np.flatnonzero(places < 0)]:
        raise ValueError(
            f"{name} lacks the fitted column{'s' * (len(lacking) > 1)} "
            f"{listing(lacking, _NAMED)}. Add what is unknown as a column of missing cells"
        )
    if len(set(have)) < len(have) or len(set(wanted)) < len(wanted):
        raise ValueError(f"{name} cannot be matched with the fitted table: column names repeat")
    return places.tolist()


class _Cells:
    """One column of a frame."""

    def __init__(self, native: Any, table: Table, position: int, name: str) -> None:
        self._table, self._position, self._name = table, position, name
        self._native, self._series = native, plain(native)
        self.placeholders: np.ndarray | None = None

    @cached_property
    def _seen(self) -> np.ndarray:
        return is_observed(self._series)

    @cached_property
    def _observed(self) -> list[Any]:
        cells = cells_in(self._series)
        return (
            cells if self._seen.all() else [cells[i] for i in np.flatnonzero(self._seen).tolist()]
        )

    def column(self) -> Column:
        series = nw.from_native(self._series, series_only=True)
        kind, dtype = self._kind(series.dtype), own_type(self._native)
        labels: Any = self._table.column_labels
        if kind == "integer" and is_id_name(str(labels[self._position])):
            kind = "unused" if len(set(self._observed)) == len(self._observed) > 1 else kind
        if kind == "time":
            return self._column_of_times(dtype)
        if kind == "real" and not series.dtype.is_float():
            return Column(kind, example=self._finest_decimal(), dtype=dtype)
        if kind != "category":
            return Column(kind, dtype=dtype)
        levels, n = set(self._observed), len(self._observed)
        is_declared = series.dtype in (nw.Categorical, nw.Enum)
        all_differ = len(levels) == n and (n >= _FEWEST_IDS or self._seen.all())
        if len(levels) > max(_MOST_RARE_LEVELS, n / 2) or (all_differ and not is_declared):
            return Column("unused")
        if is_declared and nw.is_ordered_categorical(series):
            ordered = tuple(c for c in series.cat.get_categories().to_list() if c in levels)
            return Column(kind, ordered, dtype=dtype, is_ordered=True)
        # Sorted, so that the order of the rows does not matter.
        return Column(kind, tuple(sorted(dict.fromkeys(self._observed), key=str)), dtype=dtype)

    def _column_of_times(self, dtype: Any) -> Column:
        if not len(rows := np.flatnonzero(~np.isnan(self._seconds))):
            return Column("unused")
        first = slice(int(rows[0]), int(rows[0]) + 1)
        example = cells_in(getattr(self._series, "iloc", self._series)[first])[0]
        is_daily = times.starts_local_day(example) and all(
            times.starts_local_day(cell)
            for cell, seconds in zip(self._observed, self._seconds[self._seen], strict=True)
            if not np.isnan(seconds)
        )
        return Column("time", example=example, dtype=dtype, is_daily=is_daily)

    def _finest_decimal(self) -> Decimal | None:
        cells = (c for c in self._observed if isinstance(c, Decimal) and c.is_finite())
        return min(cells, key=lambda cell: int(cell.as_tuple().exponent), default=None)

    def _kind(self, dtype: Any) -> Kind:
        if dtype.is_numeric():
            return "integer" if dtype.is_integer() else "real"
        if not self._seen.any() or dtype.is_nested():
            return "unused"
        if dtype == nw.Boolean:
            return "boolean"
        if dtype in (nw.Categorical, nw.Enum):
            return "category"
        return "time" if dtype.is_temporal() else self._kind_of_objects()

    def _kind_of_objects(self) -> Kind:
        cells = self._observed
        examples = {type(cell): cell for cell in cells}.values()
        if all(isinstance(cell, bool | np.bool_) for cell in examples):
            return "boolean"
        if all(map(times.is_time, examples)) and all(map(times.is_time, cells)):
            return "time"
        if all(isinstance(cell, Integral) for cell in examples):
            return "integer"
        if all(isinstance(cell, str | bytes | bool | Enum) for cell in examples):
            return "category"
        # A stray word among numbers, or a complex one, is then refused by name.
        numbers = sum(isinstance(c, complex) or containers.as_float(c) is not None for c in cells)
        if 2 * numbers >= len(cells):
            return "real"
        simple = str | int | float | dt.date | np.generic
        return "category" if all(isinstance(cell, simple) for cell in examples) else "unused"

    def numbers(self, column: Column) -> np.ndarray:
        if column.kind == "time":
            return self._seconds
        if column.kind == "category":
            codes = {level: code for code, level in enumerate(column.levels)}
            return self._spread([codes.setdefault(cell, len(codes)) for cell in self._observed])
        if (floats := floats_in(self._series)) is not None:
            return floats if column.kind == "real" else floats.astype(float, copy=False)
        return self._spread(list(map(containers.as_float, self._observed)))

    @cached_property
    def _seconds(self) -> np.ndarray:
        if (array := times_in(self._series)) is not None:
            seconds, are_dates = times.seconds_in(array), array.dtype.kind == "M"
        else:
            seconds = self._spread(list(map(times.seconds_of, self._observed)), "times")
            are_dates = not any(isinstance(c, dt.timedelta) for c in self._observed[:1])
        if are_dates and (marks := times.are_placeholders(seconds)).any():
            self.placeholders, seconds[marks] = marks, np.nan
        return seconds

    def _spread(self, observed: list[Any], wanted: str = "real numbers") -> np.ndarray:
        """Return a number for each row, given one for each observed cell, or None for a bad one."""
        if None in observed:
            k = observed.index(None)
            cell = self._table.name_cell(int(np.flatnonzero(self._seen)[k]), self._position)
            shown = self._observed[k]
            raise NotNumericError(f"{self._name} must hold {wanted}, but {cell} is {shown!r}")
        numbers = np.full(len(self._seen), np.nan)
        numbers[self._seen] = observed
        return numbers
