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
from kernmend._tables import containers
from kernmend._tables.mistakes import is_id_name
from kernmend._tables.table import NotNumericError, Table, as_table, name_label
from kernmend._tables.times import is_local_midnight, is_time, seconds_of

Kind = Literal["real", "integer", "boolean", "category", "time", "unused"]

# Text is no category if most of its cells differ and it has more levels than this,
_MOST_RARE_LEVELS = 20
# or if it has at least this many cells and all differ.
_FEWEST_IDS = 5
_NUMERIC = ("real", "integer", "boolean")
_NAMED = 5


@dataclass(frozen=True)
class Column:
    """How the cells of a column become numbers.

    A category is its position in `levels`, a boolean is 0 or 1, and a time is in seconds.
    `example` is one observed time, or the decimal with the most places. `dtype` is the container's
    own type. Times with a zone are `is_daily` if all fall on its midnights. The `levels` of a
    category that `is_ordered` stand in their declared order.
    """

    kind: Kind = "real"
    levels: tuple[Any, ...] = ()
    example: Any = None
    dtype: Any = None
    is_daily: bool = False
    is_ordered: bool = False


@dataclass(frozen=True)
class TypedTable:
    """`table` holds the used columns as numbers. `columns` describes all, the unused too."""

    table: Table
    columns: tuple[Column, ...]
    frame: Any = None

    @cached_property
    def positions(self) -> list[int]:
        """Where each column of `table` stands in the input."""
        return [j for j, column in enumerate(self.columns) if column.kind != "unused"]

    @cached_property
    def used(self) -> list[Column]:
        return [self.columns[j] for j in self.positions]

    def are(self, *kinds: Kind) -> np.ndarray:
        """Mark the columns of `table` that are of one of these kinds."""
        return np.array([column.kind in kinds for column in self.used])

    @property
    def is_numeric(self) -> bool:
        return all(column.kind in _NUMERIC for column in self.columns)

    def holes(self) -> np.ndarray:
        """Mark the missing cells of all columns, the unused too."""
        holes = np.empty((self.table.shape[0], len(self.columns)), bool)
        holes[:, self.positions] = np.isnan(self.table.values)
        for j in set(range(len(self.columns))) - set(self.positions):
            cells = nw.from_native(series_at(self.frame, j), series_only=True)
            holes[:, j] = cells.is_null().to_numpy()
        return holes

    def warn_of_unused(self) -> None:
        unused = [j for j, column in enumerate(self.columns) if column.kind == "unused"]
        if unused:
            names = ", ".join(name_label(self.frame.columns, j) for j in unused[:_NAMED])
            more = f" and {len(unused) - _NAMED:,} more" if len(unused) > _NAMED else ""
            message = "Not used, as they look like IDs or free text, or are empty"
            warn(f"{message}: column{'s' * (len(unused) > 1)} {names}{more}", DataWarning)


def as_typed_table(
    X: Any, *, like: Sequence[Column] | None = None, name: str = "X", **options: Any
) -> TypedTable:
    """Check a table that may hold text, categories, booleans and times.

    Only a data frame has such columns. `like` gives the columns of an earlier table, whose
    numbering this one then shares; a level that is new gets a number beyond the known ones.
    `options` go to `as_table`.
    """
    if isinstance(X, TypedTable):
        return X
    is_frame = containers.container_kind(X) != "array"
    if like is not None and not is_frame and any(c.kind not in _NUMERIC for c in like):
        raise TypeError(f"{name} must be a data frame, as the earlier table held more than numbers")
    if not is_frame or 0 in X.shape:
        table = as_table(X, name=name, **options)
        return TypedTable(table, tuple(like or (Column(),) * table.shape[1]))
    if like is not None and len(like) != X.shape[1]:
        raise ValueError(f"{name} has {X.shape[1]} columns, but the earlier table had {len(like)}")
    if like is None and all(dtype == np.float64 for dtype in _native_types(X)):
        return TypedTable(as_table(X, name=name, **options), (Column(),) * X.shape[1])
    labelled = Table(None, *containers.labels_of(X), containers.container_kind(X))
    columns, parts = [], []
    for j in range(X.shape[1]):
        cells = _Cells(series_at(X, j), labelled, j, name)
        columns.append(cells.column() if like is None else like[j])
        if columns[j].kind != "unused":
            parts.append(cells.numbers(columns[j]))
    if not parts:
        raise ValueError(f"{name} has no column to use: all look like IDs or text, or are empty")
    typed = TypedTable(labelled, tuple(columns), X)
    rows, names = labelled.row_labels, X.columns
    names = [names[j] for j in typed.positions] if rows is None else names[typed.positions]
    numbers = containers.build_container(labelled.container, np.column_stack(parts), rows, names)
    return replace(typed, table=as_table(numbers, name=name, **options))


def _native_types(frame: Any) -> list[Any]:
    return list(frame.dtypes) if containers.is_pandas(frame) else [None]


def series_at(frame: Any, j: int) -> Any:
    return frame.iloc[:, j] if containers.is_pandas(frame) else frame.to_series(j)


class _Cells:
    """One column of a frame."""

    def __init__(self, native: Any, table: Table, position: int, name: str) -> None:
        self._table, self._position, self._name = table, position, name
        if table.container == "pandas" and hasattr(native.array, "to_dense"):
            native = native.sparse.to_dense()
        self._series = nw.from_native(native, series_only=True)
        self._native_type, self._type = native.dtype, self._series.dtype
        self._seen = ~self._series.is_null().to_numpy().astype(bool)
        self._observed = self._series.filter(~self._series.is_null())
        self._is_number = self._type.is_numeric() or self._type == nw.Boolean
        self._is_declared = self._type in (nw.Categorical, nw.Enum)

    def column(self) -> Column:
        kind = self._kind()
        if kind == "integer" and is_id_name(str(self._series.name)):
            kind = "unused" if self._observed.n_unique() == len(self._observed) > 1 else kind
        if kind == "time":
            example = self._observed[:1].to_list()[0]
            is_daily = is_local_midnight(example) and all(
                map(is_local_midnight, self._observed.to_list())
            )
            return Column(kind, example=example, dtype=self._native_type, is_daily=is_daily)
        if kind == "real" and not self._type.is_float():
            return Column(kind, example=self._finest_decimal(), dtype=self._native_type)
        if kind != "category":
            return Column(kind, dtype=self._native_type)
        levels, n = tuple(dict.fromkeys(self._observed.to_list())), len(self._observed)
        all_differ = len(levels) == n and (n >= _FEWEST_IDS or self._seen.all())
        if len(levels) > max(_MOST_RARE_LEVELS, n / 2) or (all_differ and not self._is_declared):
            return Column("unused")
        if self._is_declared and nw.is_ordered_categorical(self._series):
            seen = set(levels)
            declared = self._series.cat.get_categories().to_list()
            levels = tuple(level for level in declared if level in seen)
            return Column(kind, levels, dtype=self._native_type, is_ordered=True)
        # Sorted, so that the order of the rows does not matter.
        return Column(kind, tuple(sorted(levels, key=str)), dtype=self._native_type)

    def _finest_decimal(self) -> Decimal | None:
        cells = (c for c in self._observed.to_list() if isinstance(c, Decimal) and c.is_finite())
        return min(cells, key=lambda cell: int(cell.as_tuple().exponent), default=None)

    def _kind(self) -> Kind:
        if self._type.is_numeric():
            return "integer" if self._type.is_integer() else "real"
        if not self._seen.any() or self._type.is_nested():
            return "unused"
        if self._type == nw.Boolean:
            return "boolean"
        if self._is_declared:
            return "category"
        return "time" if self._type.is_temporal() else self._kind_of_objects()

    def _kind_of_objects(self) -> Kind:
        cells = self._observed.to_list()
        examples = {type(cell): cell for cell in cells}.values()
        if all(isinstance(cell, bool | np.bool_) for cell in examples):
            return "boolean"
        if all(isinstance(cell, Integral) for cell in examples):
            return "integer"
        if all(map(is_time, examples)):
            return "time"
        if all(isinstance(cell, str | bytes | bool | Enum) for cell in examples):
            return "category"
        # A stray word among numbers, or a complex one, is then refused by name.
        numbers = sum(isinstance(c, complex) or containers.as_float(c) is not None for c in cells)
        if 2 * numbers >= len(cells):
            return "real"
        plain = str | int | float | dt.date | np.generic
        return "category" if all(isinstance(cell, plain) for cell in examples) else "unused"

    def numbers(self, column: Column) -> np.ndarray:
        single = self._type == nw.Float32 and column.kind == "real"
        numbers = np.full(len(self._seen), np.nan, np.float32 if single else np.float64)
        if self._seen.any():
            numbers[self._seen] = self._observed_numbers(column)
        return numbers

    def _observed_numbers(self, column: Column) -> Any:
        if column.kind == "category":
            codes = {level: code for code, level in enumerate(column.levels)}
            return [codes.setdefault(cell, len(codes)) for cell in self._observed.to_list()]
        if column.kind != "time" and self._is_number:
            return self._observed.cast(nw.Float64).to_numpy()
        if column.kind == "time" and (array := self._observed.to_numpy()).dtype.kind in "mM":
            return (array - np.zeros((), array.dtype)) / np.timedelta64(1, "s")
        cells = self._observed.to_list()
        numbers = list(map(seconds_of if column.kind == "time" else containers.as_float, cells))
        if None in numbers:
            k = numbers.index(None)
            cell = self._table.name_cell(np.flatnonzero(self._seen)[k], self._position)
            wanted = "times" if column.kind == "time" else "real numbers"
            raise NotNumericError(f"{self._name} must hold {wanted}, but {cell} is {cells[k]!r}")
        return numbers
