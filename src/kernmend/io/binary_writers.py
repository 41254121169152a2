"""Write .xlsx, Parquet, .npy and .npz files."""

import datetime
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kernmend._core.delimited import among
from kernmend._core.errors import import_optional
from kernmend.io.cells import Cells
from kernmend.io.limits import MAX_SHEET_TEXT, check_limit, check_sheet
from kernmend.io.output import Output, Panel, numbers_of
from kernmend.io.source import damaged_as_error

_IN_SHEETS = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_decimal,
    pa.types.is_boolean,
    pa.types.is_date,
    pa.types.is_timestamp,
)
_FIRST_SHEET_YEAR = 1900
_SHEET_INTEGERS = 10**15
# What XML cannot hold is written as _x001F_, so text of that shape has to be escaped too.
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_xlsx(path: Path, output: Output) -> None:
    """Write one sheet. Text is never a formula, and numbers keep every digit."""
    openpyxl = import_optional("openpyxl", "cli")
    check_sheet(*output.shape)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("kernmend")

    def cell(value: Any) -> Any:
        value, shown_as = value if isinstance(value, tuple) else (value, None)
        if value is None or value == "" or (isinstance(value, float) and math.isnan(value)):
            return None
        if isinstance(value, str):
            text = _NOT_IN_XML.sub(lambda m: f"_x{ord(m[0]):04X}_", value)
            check_limit(len(text), MAX_SHEET_TEXT, "characters in a cell")
            written = openpyxl.cell.WriteOnlyCell(sheet, text)
            written.data_type = "s"
        elif type(value) in (int, float, Decimal):
            # Given a number, openpyxl would round it to 16 digits.
            written = openpyxl.cell.WriteOnlyCell(sheet, str(value))
            written.data_type = "n"
        else:
            written = openpyxl.cell.WriteOnlyCell(sheet, value)
        if shown_as:
            written.number_format = shown_as
        return written

    asides = output.original.asides if output.original else {}
    others = {at: [[c for (c,) in _sheet_cells(r)] for r in rows] for at, rows in asides.items()}
    try:
        for row in among(_python_rows(output), others):
            sheet.append([cell(value) for value in row])
    finally:
        book.save(path)  # Also after a failure: only saving removes openpyxl's scratch file.


def write_parquet(path: Path, output: Output) -> None:
    """Write Parquet, one row group for each panel."""
    names = _distinct_names(output)

    def as_table(parts: Panel) -> pa.Table:
        columns = [column for part in parts for column in _arrow_columns(part)]
        if output.original and (schema := output.original.schema):
            stored = [columns[j] for j in output.original.order]
            if [column.type for column in stored] == schema.types:
                return pa.table(stored, schema=schema)
        return pa.table(columns, names=names)

    tables = map(as_table, output.panels())
    first = next(tables)
    with pq.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table if table.schema == first.schema else table.cast(first.schema))


def write_npy(path: Path, output: Output) -> None:
    """Write the numeric columns as one array."""
    with open(path, "wb") as stream:
        for k, values in enumerate(map(numbers_of, output.panels())):
            if k == 0:
                header = np.lib.format.header_data_from_array_1_0(values)
                header["shape"] = (output.shape[0] + output.n_more, values.shape[1])
                np.lib.format.write_array_header_1_0(stream, header)
            stream.write(values.tobytes())


def write_npz(path: Path, output: Output) -> None:
    """Write `values`, their `columns`, and each text column under its name."""
    parts, names = output.panel(0, output.shape[0]), iter(_distinct_names(output))
    arrays: dict[str, Any] = {}
    numeric_names: list[str] = []
    for part in parts:
        if isinstance(part, Cells) and part.numbers is None:
            name = re.sub(r"\W", "_", next(names))
            while name in (*arrays, "values", "columns", "file", "allow_pickle"):
                name += "_"
            arrays[name] = np.array(part.spelled())
        else:
            numeric_names += islice(names, 1 if isinstance(part, Cells) else part.shape[1])
    if output.names is not None:
        arrays["columns"] = np.array(numeric_names)
    with open(path, "wb") as stream:
        np.savez(stream, values=numbers_of(parts), **arrays)


def _python_rows(output: Output) -> Iterator[list[Any]]:
    if output.original and output.original.header:
        yield [cell for (cell,) in _sheet_cells(output.original.header)]
    elif output.names is not None:
        yield output.names
    for parts in output.panels():
        blocks = [_sheet_cells(p) if isinstance(p, Cells) else p.tolist() for p in parts]
        for pieces in zip(*blocks, strict=True):
            yield [value for piece in pieces for value in piece]


def _sheet_cells(column: Cells) -> list[list[Any]]:
    """Return each cell in its own type where a sheet can hold it exactly, or else as text."""
    if column.sheet is not None:
        return [[cell] for cell in column.sheet]
    typed, text = column.typed, column.spelled()
    if typed is None or not any(is_a(typed.type) for is_a in _IN_SHEETS):
        return [[cell] for cell in text]
    with damaged_as_error("a column of dates"):
        values = typed.to_pylist()
    return [[v if _fits_sheet(v) else spelled] for v, spelled in zip(values, text, strict=True)]


def _fits_sheet(value: Any) -> bool:
    if isinstance(value, datetime.date):
        return value.year >= _FIRST_SHEET_YEAR and getattr(value, "tzinfo", None) is None
    if isinstance(value, float):
        return not math.isinf(value)
    if isinstance(value, Decimal):
        return Decimal(f"{value:.15g}") == value and abs(value) < _SHEET_INTEGERS
    return value is not None and abs(value) < _SHEET_INTEGERS


def _arrow_columns(part: np.ndarray | Cells) -> list[pa.Array]:
    if isinstance(part, Cells):
        return [part.text if part.typed is None else part.typed]
    return [pa.array(column) for column in np.ascontiguousarray(part.T)]


def _distinct_names(output: Output) -> list[str]:
    """Name the columns for formats that find them by name."""
    names: dict[str, None] = {}
    for position, name in enumerate(output.names or map(str, range(output.shape[1]))):
        name = name or ("label" if position == 0 else f"column{position + 1}")
        while name in names:
            name += f"_{position + 1}"
        names[name] = None
    return list(names)
