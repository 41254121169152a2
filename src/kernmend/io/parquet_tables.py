"""The Arrow tables of a Parquet file: all of it within limits, or block by block."""

from collections.abc import Iterator
from itertools import repeat
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kernmend._core.memory import require_memory
from kernmend.io.cells import TEXT
from kernmend.io.limits import (
    MAX_PARQUET_CELLS,
    MAX_PARQUET_TEXT,
    MAX_PARQUET_TEXT_PER_CELL,
    check_limit,
    check_shape,
)
from kernmend.io.source import Source, damaged_as_error

_BUFFER_BYTES = 1 << 16  # for each column, or a whole row group would be held
_BATCH_BYTES = 1 << 25
_FEWEST_BATCH_ROWS = 256
_MOST_BATCHES = 100_000
_TIGHT_PACKING = 15
_TEXT_COPIES = 4


def parquet_shape(source: Source) -> tuple[int, int]:
    """Return how many rows and columns the file says that it has."""
    with source.open() as stream, damaged_as_error("a Parquet file"):
        file = _opened(stream)
        return file.metadata.num_rows, len(file.schema_arrow)


def parquet_tables(source: Source, height: int | None = None) -> Iterator[pa.Table]:
    """Yield `height` rows at a time or, with None, the one table of a file within the limits."""
    pa.array(pd.array([], "period[D]"))  # Only now does Arrow know periods from plain integers.
    with source.open() as stream, source.open() as again:
        with damaged_as_error("a Parquet file"):
            file = _opened(stream)
        if height is None:
            _check_size(file)
        with damaged_as_error("a Parquet file"):
            fine = _opened(again, "ns")
            names = _fine_times(file, fine, height)
            times = _read(fine, height, names) if names else repeat(None)
            for table, finer in zip(_read(file, height), times, strict=False):
                table.validate(full=True)
                yield _with_plain_types(table, finer)


def _opened(stream: IO[bytes], unit: str = "us") -> pq.ParquetFile:
    return pq.ParquetFile(
        stream, coerce_int96_timestamp_unit=unit, pre_buffer=False, buffer_size=_BUFFER_BYTES
    )


def _read(
    file: pq.ParquetFile, height: int | None, names: list[str] | None = None
) -> Iterator[pa.Table]:
    """A batch may stop short at the end of a row group, but these tables do not."""
    if height is None:
        yield file.read(names, use_threads=False)
        return
    held: list[pa.RecordBatch] = []
    for batch in file.iter_batches(height, columns=names, use_threads=False):
        held.append(batch)
        if sum(map(len, held)) >= height:
            table = pa.Table.from_batches(held)
            held = table[height:].to_batches()
            yield table[:height]
    if sum(map(len, held)):
        yield pa.Table.from_batches(held)


def _fine_times(file: pq.ParquetFile, fine: pq.ParquetFile, height: int | None) -> list[str]:
    """Return the columns of INT96 times that fit with their nanoseconds."""

    def fits(name: str) -> bool:
        pairs = zip(_read(file, height, [name]), _read(fine, height, [name]), strict=True)
        return all(
            pc.floor_temporal(finer[0], 1, "microsecond").cast(rough[0].type).equals(rough[0])
            for rough, finer in pairs
        )

    old_times = [leaf.path for leaf in file.schema if leaf.physical_type == "INT96"]
    return [name for name in old_times if name in file.schema_arrow.names and fits(name)]


def _with_plain_types(table: pa.Table, finer: pa.Table | None) -> pa.Table:
    """Put in the `finer` times, and copy views, which have no kernels."""
    for j, field in enumerate(table.schema):
        if finer is not None and field.name in finer.column_names:
            table = table.set_column(j, field.with_type(finer[field.name].type), finer[field.name])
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
