"""Several draws as one long table, in the form that R's `mice::as.mids` reads."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kernmend.cli.job import Job
from kernmend.io import Dataset
from kernmend.io.cells import TEXT, Cells
from kernmend.io.filling import Filling
from kernmend.io.output import Output, columns_output
from kernmend.io.typed import ColumnType
from kernmend.io.writing import LIBSVM_SUFFIXES

_KEYS = [".imp", ".id"]


def expect_draws(job: Job, table: Dataset, n_draws: int) -> None:
    """Refuse now what could not be written afterwards."""
    if job.format in LIBSVM_SUFFIXES:
        raise ValueError("a LIBSVM file has no place for .imp and .id; write CSV instead")
    if taken := [name for name in _KEYS if name in table.names()]:
        raise ValueError(f"the table has a column {taken[0]} already, which --draws would add")
    job.expect((n_draws + 1) * len(table.values), len(table.names()) + len(_KEYS))


def long_output(
    table: Dataset,
    types: dict[int, ColumnType],
    frame: pd.DataFrame,
    draws: list[pd.DataFrame],
    decimals: int | None,
) -> Output:
    """Lay out the `frame` as draw 0, and then the `draws`. Rows are numbered from 1."""
    n, before = len(frame), frame.iloc[:, : len(types)]
    filling, columns = Filling(table, types, before, decimals), []
    for k, drawn in enumerate([before, *draws]):
        after = drawn.iloc[:, : len(types)]
        parts = filling.output(table, before, after).panel(0, n)
        own = [x for part in parts for x in ([part] if isinstance(part, Cells) else _cells(part))]
        for j, holes in zip(types, after.isna().to_numpy().T, strict=True):
            own[j] = _marked(own[j], holes)
        columns.append([*_cells(np.column_stack([np.full(n, k), np.arange(n) + 1])), *own])
    names = [name or f"V{j + 1}" for j, name in enumerate(table.names())]
    return columns_output([*_KEYS, *names], [_joined(list(x)) for x in zip(*columns, strict=True)])


def _cells(numbers: np.ndarray) -> list[Cells]:
    return [Cells(typed=pa.array(x, from_pandas=True), numbers=x) for x in numbers.T.copy()]


def _marked(cells: Cells, holes: np.ndarray) -> Cells:
    """R takes an empty cell of text for a level, and knows no other word for a hole than NA."""
    text, sheet = cells.text, cells.sheet
    typed: pa.Array = text if cells.typed is None else cells.typed
    if text is not None:
        is_taken = pc.any(pc.equal(text.filter(~holes), "NA")).as_py()
        text = pc.if_else(holes, pa.scalar("" if is_taken else "NA", TEXT), text.cast(TEXT))
    typed = typed.take(pa.array(np.arange(len(holes)), mask=holes))
    if sheet is not None:
        sheet = sheet.copy()
        for row in np.flatnonzero(holes):
            sheet[row] = None, "General"
    return replace(cells, text=text, typed=typed, sheet=sheet)


def _joined(parts: list[Cells]) -> Cells:
    """Join by halves, so that no cell is copied often."""
    half = len(parts) // 2
    return _joined(parts[:half]).followed_by(_joined(parts[half:])) if half else parts[0]
