"""A large Parquet file, in blocks."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmend.io.dataset import Dataset
from kernmend.io.large.base import LargeFile
from kernmend.io.numbers import Kind, matches, parse_cells
from kernmend.io.options import ReadOptions
from kernmend.io.parquet import STRINGS, as_dataset, as_floats, is_numeric
from kernmend.io.parquet_tables import parquet_tables
from kernmend.io.source import Source


class LargeParquet(LargeFile):
    """The blocks do not depend on the file's row groups."""

    def __init__(self, source: Source, options: ReadOptions, n_rows: int, n_columns: int) -> None:
        super().__init__(n_columns)
        self._source, self._options, self.n_rows = source, options, n_rows
        for start, table in self._tables():
            shapes = [_shapes(column.combine_chunks(), options) for column in table.columns]
            self._witness(start, *(np.array(each).T for each in zip(*shapes, strict=True)))

    def blocks(self, like: Dataset) -> Iterator[Dataset]:
        for start, table in self._tables():
            rows = np.arange(start, start + len(table))
            yield as_dataset(table, rows, self.n_rows, self._options, like=like)

    def _take(self, rows: np.ndarray, like: Dataset | None) -> Dataset:
        parts = [
            table.take(rows[slice(*rows.searchsorted([start, start + len(table)]))] - start)
            for start, table in self._tables()
        ]
        return as_dataset(pa.concat_tables(parts), rows, self.n_rows, self._options, like=like)

    def _tables(self) -> Iterator[tuple[int, pa.Table]]:
        for k, table in enumerate(parquet_tables(self._source, self.height)):
            yield k * self.height, table


def _shapes(column: pa.Array, options: ReadOptions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each cell's kind and value, and whether it is a code such as 007."""
    if str(column.type) in STRINGS:
        coded = column.fill_null("").dictionary_encode()
        text, places = pc.utf8_trim_whitespace(coded.dictionary), coded.indices.to_numpy()
        kinds, values = parse_cells(text, options.missing)
        return kinds[places], values[places], matches(text, r"^(0\d+|\d{17,})$")[places]
    if is_numeric(column.type):
        values = as_floats(column, options)
    else:
        values = np.where(column.is_null().to_numpy(zero_copy_only=False), np.nan, 0)
    kinds = np.where(np.isnan(values), np.uint8(Kind.EMPTY), np.uint8(Kind.NUMBER))
    return kinds, values, np.zeros(len(values), bool)
