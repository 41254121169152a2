"""Read Parquet files, whose columns state their own types."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kernmend._core.memory import require_memory
from kernmend._tables.mistakes import is_id_name
from kernmend.io.cells import TEXT, Cells, Original
from kernmend.io.dataset import Dataset, StoredType, TextColumn
from kernmend.io.limits import (
    MAX_PARQUET_CELLS,
    MAX_PARQUET_TEXT,
    MAX_PARQUET_TEXT_PER_CELL,
    check_limit,
    check_shape,
)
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
from kernmend.io.roles import (
    choose_id_column,
    holds_lists,
    numbers_are_labels,
    roles_like,
    stated_missing_words,
    stated_roles,
    type_hints,
    words_are_strays,
)
from kernmend.io.source import Source, damaged_as_error
from kernmend.io.wording import quote

_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
_STRINGS = ("string", "large_string")
_BINARY = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)
_BATCH_BYTES = 1 << 25
_FEWEST_BATCH_ROWS = 256
_MOST_BATCHES = 100_000
_TIGHT_PACKING = 15
_TEXT_COPIES = 4


def read_parquet(source: Source, options: ReadOptions, square: bool) -> Dataset:
    """Return the numeric columns as data and the others, with their types, beside them."""
    table, n_index, schema, order = _load(source)
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    is_numeric = [any(is_a(column.type) for is_a in _NUMERIC) for column in table.columns]
    stated = stated_roles(names, options, is_numeric)
    roles = dict.fromkeys(range(n_index), False) | stated
    if options.columns:  # A pattern such as * leaves the index be.
        roles |= {j: names[j] in options.number_columns for j in range(n_index)}
    given = roles_like(names, options) | roles
    is_bare_matrix = square and table.num_columns == table.num_rows
    data: dict[int, np.ndarray] = {}
    text_columns, types, kept = [], {}, []
    for j, (name, column) in enumerate(zip(names, table.columns, strict=True)):
        role = given.get(j, True if is_bare_matrix else None)
        numbers = None if role is False else _as_numbers(name, column, role, options)
        may_label = role is None and numbers is not None and (j == 0 or not square)
        if numbers is None or (may_label and _holds_labels(name, column.type, numbers, j == 0)):
            with damaged_as_error("a Parquet file"):
                cells, typed = _as_series(column), column.combine_chunks()
            if j in given and j not in roles and column.null_count == len(column):
                cells = pd.Series([""] * len(column))  # holes, since `like` has text there
            text_columns.append(TextColumn(name, j, cells, typed, is_set_aside=j in roles))
            kept += [text_columns[-1].as_cells()] if options.keep_cells else []
        else:
            data[j] = numbers
            if np.isnan(numbers).all() and j not in given:
                types[j] = StoredType(pa.null())
            elif pa.types.is_boolean(column.type):
                types[j] = StoredType(column.type)
            elif are_whole(numbers) and not square:  # as floats too: pandas needs them for holes
                types[j] = StoredType(pa.int64())
            if options.keep_cells:
                typed, is_text = column.combine_chunks(), str(column.type) in _STRINGS
                kept.append(Cells(typed.cast(TEXT).fill_null("") if is_text else None, typed))
    if not data and not (options.allow_text_only or options.long):
        raise ValueError("no column is numeric; --number-columns names those that should be")
    is_single = bool(data) and all(table.column(j).type == pa.float32() for j in data)
    values = np.empty((table.num_rows, len(data)), np.float32 if is_single else np.float64)
    for k, numbers in enumerate(data.values()):
        values[:, k] = numbers
    notes: list[str] = []
    measured = [j for j in range(n_index, len(names)) if is_numeric[j] and not is_id_name(names[j])]
    return Dataset(
        values,
        [names[j] for j in data],
        text_columns,
        choose_id_column(text_columns, names, options, notes, measured),
        notes,
        stored_types=types,
        missing_words=stated_missing_words(options),
        hints=type_hints(names, options),
        original=Original(kept, "parquet", schema=schema, order=order) if kept else None,
    )


def _holds_labels(name: str, stored: pa.DataType, numbers: np.ndarray, is_first: bool) -> bool:
    """Whole numbers that a float would spoil are codes, as in text."""
    is_exact = pa.types.is_integer(stored) or (pa.types.is_decimal(stored) and stored.scale <= 0)
    is_code = is_exact and (np.abs(numbers) >= EXACT_INTEGERS).any()
    return bool(is_code) or numbers_are_labels(name, numbers, is_first)


def _load(source: Source) -> tuple[pa.Table, int, pa.Schema, tuple[int, ...]]:
    """Return the table with a stored pandas index in front, and how many columns that has.

    Also return the file's schema, and where each of its fields now stands.
    """
    pa.array(pd.array([], "period[D]"))  # Only now does Arrow know periods from plain integers.
    with source.open() as stream:
        with damaged_as_error("a Parquet file"):
            file = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
        _check_size(file)
        with damaged_as_error("a Parquet file"):
            table = file.read(use_threads=False)
            table.validate(full=True)
            table = _with_plain_types(table, file, stream)
            index, schema = [], table.schema
            for level in (table.schema.pandas_metadata or {}).get("index_columns", []):
                if isinstance(level, dict):  # Evenly spaced IDs are kept as a range alone.
                    ids = range(level["start"], level["stop"], level["step"])
                    is_default = level["name"] is None and ids == range(len(ids))
                    if is_default or len(ids) != table.num_rows:
                        continue
                    is_free = level["name"] not in (None, *table.column_names)
                    level = str(level["name"]) if is_free else "__index_level_0__"
                    table = table.append_column(level, pa.array(ids, pa.int64()))
                index.append(level)
    if table.num_rows == 0:
        raise ValueError("there are no data rows")
    names = table.column_names
    order = sorted(range(len(names)), key=lambda j: names[j] not in index)
    places = tuple(np.argsort(order)[: len(schema)].tolist())
    return table.select(order), sum(name in index for name in names), schema, places


def _with_plain_types(table: pa.Table, file: pq.ParquetFile, stream: Any) -> pa.Table:
    """Give INT96 times their nanoseconds where they fit, and copy views, which have no kernels."""
    old_times = [leaf.path for leaf in file.schema if leaf.physical_type == "INT96"]
    for j, field in enumerate(table.schema):
        if field.name in old_times:
            fine = pq.ParquetFile(stream).read([field.name], use_threads=False)[0]
            if pc.floor_temporal(fine, 1, "microsecond").cast(field.type).equals(table[j]):
                table = table.set_column(j, field.with_type(fine.type), fine)
        elif str(field.type) in ("string_view", "binary_view"):
            plain = TEXT if str(field.type) == "string_view" else pa.large_binary()
            table = table.set_column(j, field.with_type(plain), table[j].cast(plain))
    return table


def _check_size(file: pq.ParquetFile) -> None:
    """Refuse a file that unpacks to too much. Repeated cells are stored once, so it may be tiny."""
    with damaged_as_error("a Parquet file"):
        groups = [file.metadata.row_group(i) for i in range(file.metadata.num_row_groups)]
        n_rows = max(file.metadata.num_rows, sum(group.num_rows for group in groups))
        n_columns = file.metadata.num_columns
        leaves = [file.schema.column(j) for j in range(n_columns)]
        uneven = [
            j
            for j, leaf in enumerate(leaves)
            if leaf.max_repetition_level or "BYTE_ARRAY" in leaf.physical_type
        ]
        chunks = [group.column(j) for group in groups for j in uneven]
    check_shape(n_rows, n_columns, MAX_PARQUET_CELLS)
    n_cells = n_rows * (n_columns - len(uneven)) + sum(chunk.num_values for chunk in chunks)
    check_limit(n_cells, MAX_PARQUET_CELLS, "cells")
    needed = 24 * n_cells + sum(group.total_byte_size for group in groups)
    remedy = "store it as .npy, which is mapped"
    require_memory(needed, None, "Reading this file", remedy)

    # No cell is longer than the chunk that stores it.
    longest = max((chunk.total_uncompressed_size for chunk in chunks), default=0)
    allowed = MAX_PARQUET_TEXT + MAX_PARQUET_TEXT_PER_CELL * n_rows * len(uneven)
    if longest * n_cells > MAX_PARQUET_TEXT:
        # Reading a few rows at a time is slow, and needed only where one cell may be huge.
        is_packed = longest > _TIGHT_PACKING * sum(chunk.total_compressed_size for chunk in chunks)
        fewest = 1 + n_rows // _MOST_BATCHES if is_packed else _FEWEST_BATCH_ROWS
        height, size = min(max(_BATCH_BYTES // longest, fewest), 2**16), 0
        batches = file.iter_batches(
            height, columns=[leaves[j].path for j in uneven], use_threads=False
        )
        while True:
            with damaged_as_error("a Parquet file"):
                if (batch := next(batches, None)) is None:
                    break
                size += sum(_decoded(column).nbytes for column in batch.columns)
            check_limit(size, allowed, "bytes of text")
        require_memory(needed + _TEXT_COPIES * size, None, "Reading this file", remedy)


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _as_numbers(
    name: str, column: Any, role: bool | None, options: ReadOptions
) -> np.ndarray | None:
    """Return a column as numbers, or None for text. A `role` of True insists on numbers."""
    if pa.types.is_null(column.type) or any(is_a(column.type) for is_a in _NUMERIC):
        if pa.types.is_decimal(column.type):  # A direct cast makes 6.6000000000000005 of 6.60.
            column = column.cast(TEXT)
        precision = column.type if column.type == pa.float32() else pa.float64()
        return without_codes(pc.cast(column, precision, safe=False).to_numpy(), options.missing)
    if str(column.type) not in _STRINGS:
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
            f"row {row + 1}, column {quote(name)}: {quote(text[row].as_py())} is not a number; "
            "correct it, or pass it to --missing or the column to --text-columns"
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
