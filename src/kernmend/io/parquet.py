"""Read Parquet files, whose columns state their own types."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kernmend._core.wording import quote
from kernmend._tables.mistakes import is_id_name
from kernmend.io.cells import TEXT, Cells, Original
from kernmend.io.dataset import Dataset, StoredType, TextColumn
from kernmend.io.numbers import (
    EXACT_INTEGERS,
    SYMBOLS,
    Kind,
    are_whole,
    matches,
    parse_cells,
    without_codes,
)
from kernmend.io.options import ReadOptions
from kernmend.io.parquet_tables import parquet_tables
from kernmend.io.roles import (
    choose_id_column,
    holds_lists,
    numbers_are_labels,
    require_numbers,
    roles_like,
    stated_missing_words,
    stated_roles,
    type_hints,
    words_are_strays,
)
from kernmend.io.source import Source, damaged_as_error

_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
STRINGS = ("string", "large_string")
_BINARY = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)


def read_parquet(source: Source, options: ReadOptions, square: bool) -> Dataset:
    """Return the numeric columns as data and the others, with their types, beside them."""
    (table,) = parquet_tables(source)
    if table.num_rows == 0:
        raise ValueError("there are no data rows")
    return as_dataset(table, np.arange(len(table)), len(table), options, square)


def as_dataset(
    table: pa.Table,
    rows: np.ndarray,
    n_rows: int,
    options: ReadOptions,
    square: bool = False,
    like: Dataset | None = None,
) -> Dataset:
    """The same for some `rows` of a file, whose columns are as in its sample `like`."""
    schema = table.schema
    with damaged_as_error("a Parquet file"):
        table, n_index, order = _with_index_first(table, rows, n_rows)
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    has_numbers = [is_numeric(column.type) for column in table.columns]
    if like is None:
        stated = _index_roles(table, names, n_index, options)
        stated |= stated_roles(names, options, has_numbers)
        if options.columns:  # A pattern such as * leaves the index be.
            stated |= {j: names[j] in options.number_columns for j in range(n_index)}
        roles = roles_like(names, options) | stated
    else:
        stated = {column.position: False for column in like.text_columns if column.is_set_aside}
        roles = dict.fromkeys(range(len(names)), False) | dict.fromkeys(like.data_positions(), True)
    data = _data_columns(table, names, roles, rows, options, square)
    require_numbers(len(data), options)
    text_columns = [
        _text_column(name, j, table.column(j), j in stated, j in roles)
        for j, name in enumerate(names)
        if j not in data
    ]
    is_single = bool(data) and all(table.column(j).type == pa.float32() for j in data)
    values = np.empty((table.num_rows, len(data)), np.float32 if is_single else np.float64)
    for k, numbers in enumerate(data.values()):
        values[:, k] = numbers
    original = None
    if options.keep_cells and names:
        texts = {column.position: column.as_cells() for column in text_columns}
        kept = [_cells(table.column(j)) if j in data else texts[j] for j in range(len(names))]
        original = Original(kept, "parquet", schema=schema, order=order)
    if like is not None:
        return like.with_rows(values, text_columns, rows + 1, original)
    notes: list[str] = []
    measured = [
        j for j in range(n_index, len(names)) if has_numbers[j] and not is_id_name(names[j])
    ]
    return Dataset(
        values,
        [names[j] for j in data],
        text_columns,
        choose_id_column(text_columns, names, options, notes, measured),
        notes,
        stored_types=_stored_types(table, data, roles, square),
        missing_words=stated_missing_words(options),
        hints=type_hints(names, options),
        lines=rows + 1,
        original=original,
    )


def _data_columns(
    table: pa.Table,
    names: list[str],
    roles: dict[int, bool],
    rows: np.ndarray,
    options: ReadOptions,
    square: bool,
) -> dict[int, np.ndarray]:
    """Return the numbers of the columns that are data by their role, or else by their cells."""
    data, is_bare_matrix = {}, square and table.num_columns == table.num_rows
    for j, (name, column) in enumerate(zip(names, table.columns, strict=True)):
        role = roles.get(j, True if is_bare_matrix else None)
        if role is False or (numbers := _as_numbers(name, column, role, options, rows)) is None:
            continue
        may_label = role is None and (j == 0 or not square)
        if not may_label or not (
            _is_spoilt(column.type, numbers) or numbers_are_labels(name, numbers, j == 0, rows)
        ):
            data[j] = numbers
    return data


def _text_column(name: str, j: int, column: Any, is_set_aside: bool, has_role: bool) -> TextColumn:
    with damaged_as_error("a Parquet file"):
        cells, typed = _as_series(column), column.combine_chunks()
    if has_role and not is_set_aside and column.null_count == len(column):
        cells = pd.Series([""] * len(column))  # holes, since an earlier table has text there
    return TextColumn(name, j, cells, typed, is_set_aside)


def _cells(column: Any) -> Cells:
    typed, is_text = column.combine_chunks(), str(column.type) in STRINGS
    return Cells(typed.cast(TEXT).fill_null("") if is_text else None, typed)


def _stored_types(
    table: pa.Table, data: dict[int, np.ndarray], roles: dict[int, bool], square: bool
) -> dict[int, StoredType]:
    types = {}
    for j, numbers in data.items():
        if np.isnan(numbers).all() and j not in roles:
            types[j] = StoredType(pa.null())
        elif pa.types.is_boolean(table.column(j).type):
            types[j] = StoredType(pa.bool_())
        elif not square and are_whole(numbers):  # pandas has floats for holes
            types[j] = StoredType(pa.int64())
    return types


def _is_spoilt(stored: pa.DataType, numbers: np.ndarray) -> bool:
    """Whole numbers that a float would spoil are codes, as in text."""
    is_exact = pa.types.is_integer(stored) or (pa.types.is_decimal(stored) and stored.scale <= 0)
    return bool(is_exact and (np.abs(numbers) >= EXACT_INTEGERS).any())


def _index_roles(
    table: pa.Table, names: list[str], n_index: int, options: ReadOptions
) -> dict[int, bool]:
    """An index is no data. In a frame, a named level that repeats may be a group or a time."""
    known = roles_like(names, options)

    def is_key(j: int) -> bool:
        return n_index > 1 or known.get(j) or not _as_series(table.column(j)).is_unique

    return {
        j: False for j in range(n_index) if not (options.allow_text_only and names[j] and is_key(j))
    }


def _with_index_first(
    table: pa.Table, rows: np.ndarray, n_rows: int
) -> tuple[pa.Table, int, tuple[int, ...]]:
    """Also return how many columns a stored pandas index has, and where each field now stands."""
    index, n_fields = [], table.num_columns
    for level in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(level, dict):  # Evenly spaced IDs are kept as a range alone.
            ids = range(level["start"], level["stop"], level["step"])
            is_default = level["name"] is None and ids == range(len(ids))
            if is_default or len(ids) != n_rows:
                continue
            is_free = level["name"] not in (None, *table.column_names)
            level = str(level["name"]) if is_free else "__index_level_0__"
            table = table.append_column(level, pa.array(ids.start + ids.step * rows, pa.int64()))
        index.append(level)
    names = table.column_names
    order = sorted(range(len(names)), key=lambda j: names[j] not in index)
    places = tuple(np.argsort(order)[:n_fields].tolist())
    return table.select(order), sum(name in index for name in names), places


def is_numeric(stored: pa.DataType) -> bool:
    """Whether a type holds numbers or booleans."""
    return any(is_a(stored) for is_a in _NUMERIC)


def as_floats(column: Any, options: ReadOptions) -> np.ndarray:
    """Return a column of a numeric type, with NaN for its holes."""
    if pa.types.is_decimal(column.type):  # A direct cast makes 6.6000000000000005 of 6.60.
        column = column.cast(TEXT)
    precision = column.type if column.type == pa.float32() else pa.float64()
    return without_codes(np.asarray(pc.cast(column, precision, safe=False)), options.missing)


def _as_numbers(
    name: str, column: Any, role: bool | None, options: ReadOptions, rows: np.ndarray
) -> np.ndarray | None:
    """Return a column as numbers, or None for text. A `role` of True insists on numbers."""
    if pa.types.is_null(column.type) or is_numeric(column.type):
        return as_floats(column, options)
    if str(column.type) not in STRINGS:
        if role:
            raise ValueError(f"column {quote(name)} holds {column.type}, not numbers")
        return None
    # Numbers kept as text, as happens to a whole column when one cell is a word.
    text = pc.utf8_trim_whitespace(column.combine_chunks().cast(pa.large_string()).fill_null(""))
    kinds, numbers = parse_cells(text, options.missing)
    kinds[matches(text, f"[,{SYMBOLS}]")] = Kind.WORD
    is_code = matches(text, r"^(0\d+|\+\d{9,}|\d{17,})$").any() or not (kinds >= Kind.NUMBER).any()
    is_code = is_code or holds_lists(text, kinds)
    if not role and (is_code or not words_are_strays(name, text, kinds, numbers)):
        return None
    if (kinds == Kind.WORD).any():
        row = int(np.argmax(kinds == Kind.WORD))
        raise ValueError(
            f"row {rows[row] + 1}, column {quote(name)}: {quote(text[row].as_py())} is not a "
            "number; correct it, or pass it to --missing or the column to --text-columns"
        )
    return numbers


def _as_series(column: Any) -> pd.Series:
    if pa.types.is_nested(column.type):
        return pd.Series([None if cell is None else str(cell) for cell in column.to_pylist()])
    plain = getattr(column.type, "storage_type", column.type)  # of a UUID, say
    if any(is_a(plain) for is_a in _BINARY):
        try:
            return column.cast(plain).cast(pa.large_binary()).cast(pa.large_string()).to_pandas()
        except pa.ArrowInvalid:  # bytes that are no text
            cells = column.cast(plain).to_pylist()
            return pd.Series([None if cell is None else cell.hex() for cell in cells])
    # Nullable integers, so that a long ID does not pass through floating point.
    series = column.to_pandas(integer_object_nulls=True)
    series.astype("string")  # What cannot be spelled fails here, not after the computation.
    return series
