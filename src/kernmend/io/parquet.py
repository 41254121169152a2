"""Read Parquet files, whose columns state their own types."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kernmend._base.memory import require_memory
from kernmend.io.dataset import Dataset, TextColumn
from kernmend.io.limits import MAX_PARQUET_CELLS, check_shape
from kernmend.io.numbers import SYMBOLS, Kind, matches, parse_cells
from kernmend.io.options import ReadOptions
from kernmend.io.roles import choose_id_column, numbers_are_labels, stated_roles, words_are_strays
from kernmend.io.source import Source, damaged_as_error
from kernmend.io.wording import quote

_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)


def read_parquet(source: Source, options: ReadOptions, square: bool) -> Dataset:
    """Return the numeric columns as data and the others, with their types, beside them."""
    table, index_names = _load(source)
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    roles = {table.column_names.index(name): False for name in index_names}
    roles |= stated_roles(names, options)
    is_bare_matrix = square and table.num_columns == table.num_rows
    data: dict[int, NDArray[np.float64]] = {}
    text_columns = []
    for j, (name, column) in enumerate(zip(names, table.columns, strict=True)):
        role = roles.get(j, True if is_bare_matrix else None)
        numbers = None if role is False else _as_numbers(name, column, role, options)
        may_label = role is None and numbers is not None and (j == 0 or not square)
        if numbers is None or (may_label and numbers_are_labels(name, numbers, j == 0)):
            with damaged_as_error("a Parquet file"):
                text_columns.append(TextColumn(name, j, _as_series(column)))
        else:
            data[j] = numbers
    if not data:
        raise ValueError("no column is numeric; --number-columns names those that should be")
    is_single = all(table.column(j).type == pa.float32() for j in data)
    values = np.stack(list(data.values()), axis=1, dtype=np.float32 if is_single else np.float64)
    notes: list[str] = []
    id_column = choose_id_column(text_columns, names, options, notes)
    return Dataset(values, [names[j] for j in data], text_columns, id_column, notes)


def _load(source: Source) -> tuple[pa.Table, list[str]]:
    """Return the table, with a stored pandas index in front, and the names of that index."""
    with source.open() as stream:
        with damaged_as_error("a Parquet file"):
            file = pq.ParquetFile(stream)
            groups = [file.metadata.row_group(i) for i in range(file.metadata.num_row_groups)]
        n_rows = max(file.metadata.num_rows, sum(group.num_rows for group in groups))
        check_shape(n_rows, file.metadata.num_columns, MAX_PARQUET_CELLS)
        needed = 24 * n_rows * file.metadata.num_columns + sum(g.total_byte_size for g in groups)
        require_memory(needed, None, "Reading this file", "store it as .npy, which is mapped")
        with damaged_as_error("a Parquet file"):
            table = file.read(use_threads=False)
            table.validate(full=True)
            names = table.column_names
            stored = (table.schema.pandas_metadata or {}).get("index_columns", [])
            index = [name for name in stored if name in names]
    if table.num_rows == 0:
        raise ValueError("there are no data rows")
    order = sorted(range(len(names)), key=lambda j: names[j] not in index)
    return table.select(order), index


def _as_numbers(
    name: str, column: Any, role: bool | None, options: ReadOptions
) -> NDArray[np.float64] | None:
    """Return a column as numbers, or None for text. A `role` of True insists on numbers."""
    if pa.types.is_null(column.type) or any(is_a(column.type) for is_a in _NUMERIC):
        numbers = pc.cast(column, pa.float64(), safe=False).to_numpy()
        codes = parse_cells(pa.array(options.missing, pa.large_string()))[1]
        return np.where(np.isin(numbers, codes), np.nan, numbers)
    if column.type not in (pa.string(), pa.large_string()):
        if role:
            raise ValueError(f"column {quote(name)} holds {column.type}, not numbers")
        return None
    # Numbers kept as text, as happens to a whole column when one cell is a word.
    text = pc.utf8_trim_whitespace(column.combine_chunks().cast(pa.large_string()).fill_null(""))
    kinds, numbers = parse_cells(text, options.missing)
    kinds[matches(text, f"[,{SYMBOLS}]")] = Kind.WORD
    is_code = matches(text, r"^0\d+$").any() or not (kinds >= Kind.NUMBER).any()
    if not role and (is_code or not words_are_strays(name, text, kinds, numbers)):
        return None
    if (kinds == Kind.WORD).any():
        row = int(np.argmax(kinds == Kind.WORD))
        raise ValueError(
            f"row {row + 1}, column {quote(name)}: {quote(text[row].as_py())} is not a number; "
            "correct it, or pass it to --missing or the column to --text-columns"
        )
    return numbers


def _as_series(column: Any) -> pd.Series:
    if pa.types.is_nested(column.type):
        return pd.Series([None if cell is None else str(cell) for cell in column.to_pylist()])
    # Nullable integers, so that a long ID does not pass through floating point.
    series = column.to_pandas(integer_object_nulls=True)
    series.astype("string")  # Bytes that are not text fail here, not after the computation.
    return series
