"""Turn the rows of a file into the frame that a model is fitted on, or was."""

from collections import defaultdict
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kernmend._core.wording import counted, listing, quote
from kernmend._tables.kinds import Column, TypedTable, as_typed_table
from kernmend.io.dataset import Dataset, TextColumn, find_column
from kernmend.io.dates import ISO, parse_date
from kernmend.io.typed import DIGIT_DATES, ColumnType, without_holes

_MOST_DECIMALS, _SCREENED_ROWS = 12, 1000


@dataclass(frozen=True)
class Framing:
    """The `types` of the file's columns, by position. The frame has `blanks` after those."""

    types: dict[int, ColumnType]
    dates: ColumnType | None  # of its row labels, so that rows inform those near them in time
    names: list[Any] | None = None
    blanks: tuple[str, ...] = ()

    def frame(self, table: Dataset, rows: Any = None) -> pd.DataFrame:
        """`rows` say where those of a large file stand in it."""
        types = dict.fromkeys(self.types, ColumnType("real")) if self._is_plain else self.types
        frame = pd.DataFrame(table.frame_as(types), copy=False)
        if rows is not None and table.id_column is None:
            frame.index = rows
        if self.dates is not None:
            frame.index = table.row_dates(self.dates)
        if table.id_column is not None:
            frame.index.name = table.id_column.name or None
        if self.names is not None:
            frame.columns = self.names
        return frame.assign(**dict.fromkeys(self.blanks, np.nan)) if self.blanks else frame

    @property
    def _is_plain(self) -> bool:
        """Whether all can be floats: pandas takes a millisecond for each column of integers."""
        return all(held.kind in ("real", "whole") for held in self.types.values())

    def to_fit(self, frame: pd.DataFrame, check_input: bool) -> Any:
        """Return the frame as the library takes it, with its columns of whole numbers marked."""
        are_whole = [held.kind == "whole" for held in self.types.values()]
        if not (self._is_plain and any(are_whole)):
            return frame
        typed = as_typed_table(frame, drop_empty=True, check_input=check_input)
        columns = (
            replace(column, kind="integer") if is_whole and not column.is_empty else column
            for column, is_whole in zip(typed.columns, are_whole, strict=True)
        )
        return replace(typed, columns=tuple(columns))


def find_label(wanted: str, labels: Any) -> Any:
    """Find a column by its name; in a file without names, by its position from 1."""
    names = [str(name + 1) if isinstance(name, int) else name for name in labels]
    if wanted.isdecimal() and wanted not in names:
        raise ValueError(f"there is no column {wanted}; the columns are {listing(names)}")
    return labels[find_column(wanted, names)]


def stand_in(fitted: TypedTable) -> Dataset:
    """Return a table without rows, by which a reader tells numbers, text and labels apart."""
    named = [column for column in fitted.columns if column.name and not column.is_empty]
    data = [str(column.name) for column in named if _holds_numbers(column)]
    texts = [str(column.name) for column in named if not _holds_numbers(column)]
    index = getattr(fitted.table.row_labels, "name", None)
    texts += [str(index)] if index is not None and str(index) not in data + texts else []
    columns = [TextColumn(name, len(data) + k, pd.Series([])) for k, name in enumerate(texts)]
    is_labelled = len(data) + len(texts) > len(named)
    return Dataset(np.empty((0, len(data))), data, columns, columns[-1] if is_labelled else None)


def _holds_numbers(column: Column) -> bool:
    if column.kind == "category":
        return all(isinstance(level, Real | np.bool_) for level in column.levels)
    return column.kind in ("real", "integer", "boolean")


def framing_like(fitted: TypedTable, table: Dataset, found: dict[int, ColumnType]) -> Framing:
    """Match a table, whose own types were `found`, with the columns of a model."""
    places, types, names = _places(fitted, table), {}, {}
    values = dict(zip(fitted.positions, fitted.table.values[:_SCREENED_ROWS].T, strict=True))
    texts = {column.position: column for column in table.text_columns}
    for k, j in places.items():
        column, held = fitted.columns[k], found.get(j)
        if j in texts:
            types[j] = _text_like(column, held or ColumnType("category"), texts[j], table)
        else:
            stored = table.stored_types.get(j)
            is_boolean = stored is not None and pa.types.is_boolean(stored.arrow)
            types[j] = _numbers_like(column, is_boolean, values.get(k))
        names[j] = k if column.name is None else column.name
    order = sorted(types)
    blanks = tuple(str(c.name) for k, c in enumerate(fitted.columns) if k not in places)
    dates = table.label_dates() if isinstance(fitted.table.row_labels, pd.DatetimeIndex) else None
    return Framing({j: types[j] for j in order}, dates, [names[j] for j in order], blanks)


def _places(fitted: TypedTable, table: Dataset) -> dict[int, int]:
    """Return where each of the model's columns stands in the file. It may lack the unused."""
    wanted, names = [column.name for column in fitted.columns], table.names()
    if table.column_names is None or None in wanted:
        others = [column.position for column in table.text_columns if column is table.id_column]
        others += [column.position for column in table.text_columns if None in wanted]
        free = [j for j in range(len(names)) if j not in others]
        if table.column_names is None and set(wanted) <= set(map(str, free)):
            return {k: int(str(name)) for k, name in enumerate(wanted)}
        if len(free) != len(wanted):
            raise ValueError(
                f"it has {counted(len(free), 'column')} of data and the model has "
                f"{len(wanted):,}, and there are no names to match them by"
            )
        return dict(enumerate(free))
    positions: dict[str | None, list[int]] = defaultdict(list)
    for j, name in enumerate(names):
        positions[name].append(j)
    places = {k: positions[name].pop(0) for k, name in enumerate(wanted) if positions[name]}
    if lacking := [quote(wanted[k]) for k in fitted.positions if k not in places]:
        raise ValueError(
            f"it lacks the model's column{'s' * (len(lacking) > 1)} {listing(lacking)}; "
            "add what is unknown as a column of empty cells"
        )
    if twice := [quote(name) for name in dict.fromkeys(wanted) if positions[name]]:
        raise ValueError(f"more than one column has the name {listing(twice)}")
    return places


def _numbers_like(column: Column, is_boolean: bool, fitted: np.ndarray | None) -> ColumnType:
    if is_boolean or column.kind == "boolean":
        return ColumnType("boolean")
    if column.kind != "real" or fitted is None:
        return ColumnType("whole" if column.kind == "integer" else "code")
    # A few new rows may not show how many decimals the column has.
    seen = fitted[~np.isnan(fitted)]
    with np.errstate(over="ignore", invalid="ignore"):
        fitting = (d for d in range(1, _MOST_DECIMALS) if (seen.round(d) == seen).all())
        return ColumnType("real", decimals=next(fitting, None))


def _text_like(column: Column, held: ColumnType, cells: TextColumn, table: Dataset) -> ColumnType:
    if held.kind == "stored" or (held.kind == "date" and column.kind == "time"):
        return held
    words = held.missing_words or table.missing_words
    if _holds_numbers(column):
        raise ValueError(f"column {quote(cells.name or cells.position + 1)} must hold numbers")
    if column.kind != "time":
        levels = {str(level).lower() for level in column.levels}
        return ColumnType("category", tuple(word for word in words if word not in levels))
    seen = without_holes(cells.strings(), words).dropna()
    stated, first = table.hints.date_format, seen.iloc[0] if len(seen) else ""
    number = int(first) if first.isdecimal() else 0
    form = stated or next(
        (f for f, (low, high) in DIGIT_DATES.items() if low <= number <= high), ISO
    )
    example = first if parse_date(first, form) else str(column.example).removesuffix(" 00:00:00")
    return replace(held, kind="date", missing_words=words, date_format=form, example=example)
