"""The result of reading a file: its numbers, and the text that stood beside them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from kernmend._core.wording import listing, quote
from kernmend._tables.labelled import with_labels
from kernmend.io.cells import TEXT, Cells, Original
from kernmend.io.typed import (
    ColumnType,
    Hints,
    Place,
    is_stored_type,
    type_of_text,
    type_of_whole_numbers,
    typed_numbers,
    typed_text,
)


@dataclass(frozen=True)
class TextColumn:
    """A column that is carried along but is not data."""

    name: str
    position: int  # among all the file's columns
    cells: pd.Series
    typed: pa.Array | None = None  # as Parquet or a workbook held it
    is_set_aside: bool = False  # by the user, so that not even its categories are used

    def text(self) -> list[str]:
        """Spell the cells of any type, with "" for a missing one."""
        return self.strings().tolist()

    def strings(self) -> pd.Series:
        """The same as a series, whose index counts the rows."""
        return self.cells.astype("string").fillna("").reset_index(drop=True)

    def take(self, rows: slice | np.ndarray) -> "TextColumn":
        """Return some of the rows."""
        typed = self.typed
        if typed is not None:
            typed = typed[rows] if isinstance(rows, slice) else typed.take(rows)
        return replace(self, cells=self.cells.iloc[rows], typed=typed)

    def as_cells(self) -> Cells:
        """Return the column as the writers take it."""
        is_number = self.typed is None and self.cells.dtype.kind in "biuf"
        return Cells(pa.array(self.text(), TEXT), pa.array(self.cells) if is_number else self.typed)


def as_labels(cells: Any) -> TextColumn:
    """Return labels as a first column without a name."""
    return TextColumn("", 0, pd.Series(cells))


@dataclass(frozen=True)
class StoredType:
    """What a column of data holds, if not real numbers: integers, booleans or nothing."""

    arrow: pa.DataType

    @property
    def is_empty(self) -> bool:
        """Whether it had no cell at all, so that it may as well be text."""
        return bool(pa.types.is_null(self.arrow))


@dataclass(frozen=True)
class LibsvmForm:
    """What the lines of a LIBSVM file hold besides their values."""

    heads: list[str]
    remarks: list[str]
    first_index: int
    stored: sparse.csr_array
    features: Sequence[bytes] = ()  # as typed, if the cells were to be kept


@dataclass
class Dataset:
    """A table or matrix from a file.

    Attributes
    ----------
    values : ndarray, memory map or sparse array
        The numeric columns, with NaN for missing cells.
    column_names : list of str or None
        Their names; None if the file has no header.
    text_columns : list of TextColumn
        All other columns, as typed.
    id_column : TextColumn or None
        The one of those that labels the rows.
    notes : list of str
        What was assumed while reading.
    implicit : {"zero", "missing"}
        What the absent cells of sparse values are.
    stored_types, missing_words, libsvm, hints, lines, original
        How the file spelled its cells, so that a result can be written in the same way.

    See Also
    --------
    read_table, read_matrix : Return one.

    Examples
    --------
    >>> import kernmend as km
    >>> import numpy as np
    >>> from kernmend.io import Dataset
    >>> Dataset(np.array([[1.0, 2.0]]), ["x", "y"]).labelled()
         x    y
    0  1.0  2.0
    """

    values: Any
    column_names: list[str] | None = None
    text_columns: list[TextColumn] = field(default_factory=list)
    id_column: TextColumn | None = None
    notes: list[str] = field(default_factory=list)
    implicit: str = "zero"
    stored_types: dict[int, StoredType] = field(default_factory=dict)  # by position in the file
    missing_words: tuple[str, ...] = ()  # in text columns
    libsvm: LibsvmForm | None = None
    hints: Hints = field(default=Hints(), repr=False)
    lines: np.ndarray | None = field(default=None, repr=False)  # where each row stands, from 1
    original: Original | None = field(default=None, repr=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "stored_types" not in state:
            from kernmend._released.datasets import with_later_fields

            state = with_later_fields(state)
        vars(self).update(state)

    @property
    def row_names(self) -> list[str] | None:
        """The row labels as text, or None if the file has none."""
        return None if self.id_column is None else self.id_column.text()

    def with_rows(
        self,
        values: np.ndarray,
        text_columns: list[TextColumn],
        lines: np.ndarray,
        original: Original | None,
    ) -> "Dataset":
        """Return other rows of the same file, whose columns have the same roles."""
        label = self.id_column and self.id_column.position
        id_column = next((column for column in text_columns if column.position == label), None)
        rows = {"values": values, "text_columns": text_columns, "id_column": id_column}
        return replace(self, **rows, lines=lines, original=original)  # type: ignore[arg-type]

    def all_names(self, numeric_names: list[str]) -> list[str]:
        """Return these names with those of the text columns in their places."""
        names = list(numeric_names)
        for column in self.text_columns:
            names.insert(column.position, column.name)
        return names

    def data_positions(self) -> list[int]:
        """Return where each numeric column stands among all the file's columns."""
        taken = {column.position for column in self.text_columns}
        return [j for j in range(self.values.shape[1] + len(taken)) if j not in taken]

    def labels(self, axis: str) -> TextColumn | None:
        """Return the labels of the "rows" or the "columns", or None if the file has none."""
        if axis == "rows":
            return self.id_column
        return None if self.column_names is None else as_labels(self.column_names)

    def labelled(self) -> Any:
        """Return the numbers as a data frame if they have any labels, or else as they are."""
        if self.column_names is None and self.id_column is None:
            return self.values
        if sparse.issparse(self.values):
            labels = pd.Index(self.row_names), pd.Index(self.column_names)
            return with_labels(self.values, *labels, self.implicit == "missing")
        return pd.DataFrame(self.values, self.row_names, self.column_names, copy=False)

    def frame(self) -> Any:
        """Like `labelled`, but with the text, boolean and date columns too, each in its own type.

        This is the input for `impute` and for the Gower metric. The row labels are its index.
        Columns that are empty, or that the options set aside, are left out.
        """
        return self.frame_as(self.column_types())

    def column_types(self) -> dict[int, ColumnType]:
        """Return what each column of the frame holds, by its position in the file."""
        names, types = self.names(), {}
        for k, j in enumerate(self.data_positions()):
            if (stored := self.stored_types.get(j)) is None:
                types[j] = ColumnType("real")
            elif pa.types.is_boolean(stored.arrow):
                types[j] = ColumnType("boolean")
            elif j in self.hints.quantities:
                types[j] = ColumnType("whole")
            elif not stored.is_empty:
                types[j] = type_of_whole_numbers(names[j], self.values[:, k])
        for column in self.text_columns:
            j = column.position
            is_unused = column is self.id_column or column.is_set_aside or self.libsvm
            if is_unused or column.cells.isna().all():
                continue
            if is_stored_type(column.typed):
                types[j] = ColumnType("stored")
            elif (known := self.hints.known.get(names[j])) and known.kind != "stored":
                types[j] = known
            else:
                text = column.strings()
                types[j] = type_of_text(text, self.missing_words, self.hints, self._place(j))
        for j in set(self.data_positions()) & set(types):
            types[j] = self.hints.known.get(names[j], types[j])
        return dict(sorted(types.items()))

    def frame_as(self, types: dict[int, ColumnType]) -> Any:
        """Return the frame with these columns and types, which may be those of earlier rows."""
        data = {j: k for k, j in enumerate(self.data_positions())}
        if types.keys() == data.keys() and all(held.kind == "real" for held in types.values()):
            return self.labelled()
        if not types:
            raise ValueError("no column holds data")
        texts, columns = {column.position: column for column in self.text_columns}, {}
        for j, held in types.items():
            if j in data:
                columns[j] = typed_numbers(self.values[:, data[j]], held, self._place(j))
            elif held.kind == "stored":
                columns[j] = texts[j].typed.to_pandas(date_as_object=False).array  # type: ignore[union-attr]
            else:
                columns[j] = typed_text(texts[j].strings(), held, self._place(j))
        frame, names = pd.DataFrame(columns, self.row_names), self.names()
        if self.column_names is None:
            return frame
        return frame.set_axis([names[j] for j in types], axis="columns")

    def label_dates(self) -> ColumnType | None:
        """Return how the row labels are spelled if they surely are dates."""
        if (labels := self.id_column) is None:
            return None
        held = type_of_text(labels.strings(), (), replace(self.hints, check_input=False), str)
        return held if held.kind == "date" else None

    def row_dates(self, held: ColumnType) -> pd.DatetimeIndex:
        """Return the row labels as such dates."""
        assert self.id_column is not None
        place = self._place(self.id_column.position)
        return pd.DatetimeIndex(typed_text(self.id_column.strings(), held, place))

    def names(self) -> list[str]:
        """Return the names of all the file's columns, which are empty without a header."""
        return self.all_names(self.column_names or [""] * self.values.shape[1])

    def _place(self, position: int) -> Place:
        def place(row: int) -> str:
            line = f"{self.hints.line_word} {row + 1 if self.lines is None else self.lines[row]}"
            name = self.names()[position]
            return f"{line}, column {position + 1}" + (f" ({quote(name)})" if name else "")

        return place


def find_column(wanted: str, names: Sequence[str]) -> int:
    """Return the index of the column with this name or, failing that, this position from 1."""
    for fold in (str, str.casefold):
        folded = [fold(name) for name in names]
        if fold(wanted) in folded:
            return folded.index(fold(wanted))
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    known = [quote(name) if name else index + 1 for index, name in enumerate(names)]
    raise ValueError(f"there is no column {quote(wanted)}; the columns are {listing(known)}")
