"""Pivot a long table, which lists one cell in each row, without making it dense."""

import re
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from kernmend._core.memory import require_memory
from kernmend._core.options import check_choice
from kernmend._core.wording import counted, quote
from kernmend._tables import containers
from kernmend._tables.labelled import with_labels
from kernmend._tables.mistakes import MOST_LONG_COLUMNS, describe_long_table, find_long_keys
from kernmend._tables.table import as_table
from kernmend.io.dataset import Dataset, TextColumn, as_labels
from kernmend.io.options import ReadOptions
from kernmend.io.roles import long_positions

_DISTANCE_NAME = re.compile(r"distance|dissimilarity|(?<![a-z])dist(?![a-z])", re.IGNORECASE)


def from_long(
    table: Any,
    row: Any,
    column: Any,
    value: Any = None,
    *,
    square: bool = False,
    implicit: str | None = None,
) -> Any:
    """Turn a list of cells into the table or the matrix that they belong to.

    Parameters
    ----------
    table : data frame or array
        One row for each cell, such as a user, a film and a rating. Other columns are ignored.
    row, column : str or int
        The columns that say where each cell belongs: by name, or by position from 1.
    value : str or int, optional
        The column of numbers. Without one, each listed cell is 1.
    square : bool, default False
        The rows list pairs of the same things, in one or both orders. Return their matrix.
    implicit : {"missing", "zero"}, optional
        What a cell that is not listed is: by default missing, or zero if there is no `value`.

    Returns
    -------
    sparse array with labels, or pandas.DataFrame if `square`
        Labels are in the order of their first appearance. The sparse array carries `row_labels`,
        `column_labels` and the meaning of its absent cells into every function of kernmend.

    See Also
    --------
    read_table, read_matrix : Do the same for a file, with `ReadOptions(long=...)`.

    Examples
    --------
    >>> import kernmend as km
    >>> import pandas as pd
    >>> from kernmend.io import from_long
    >>> ratings = pd.DataFrame({"user": list("aabb"), "film": [7, 9, 7, 9], "stars": [4, 3, 3, 4]})
    >>> km.affinity(from_long(ratings, "user", "film", "stars")).matrix.round(2)
    array([[1.  , 0.96],
           [0.96, 1.  ]])
    """
    if containers.is_polars(table):
        table = nw.from_native(table).to_pandas()
    frame = pd.DataFrame(table)
    labels = frame.columns if containers.is_pandas(table) else [""] * frame.shape[1]
    names = [str(label) for label in labels]
    wanted = [name for name in (row, column, value) if name is not None]
    positions = long_positions(tuple(map(str, wanted)), names)
    rows, columns = (TextColumn(names[j], j, frame.iloc[:, j]) for j in positions[:2])
    numbers = None
    if value is not None:
        numbers = as_table(frame.iloc[:, positions[2:]], name="table").values[:, 0]
    values, row_keys, column_keys = _pivot(rows, columns, numbers, square, implicit, [])
    labels = pd.Index(row_keys.cells), pd.Index(column_keys.cells)
    if square:
        _zero_own_distances(values, [names[j] for j in positions[2:]])
        return pd.DataFrame(values, *labels)
    return with_labels(values, *labels, _absent(implicit, numbers) == "missing")


def pivoted(listed: Dataset, options: ReadOptions, square: bool) -> Dataset:
    """Return the table or matrix whose cells a file lists."""
    names = listed.names()
    positions = long_positions(options.long, names)
    keys = [_key_at(listed, j) for j in positions[:2]]
    numbers = None
    if len(positions) == 3:
        numbers = listed.values[:, listed.data_positions().index(positions[2])]
    notes = listed.notes
    values, rows, columns = _pivot(keys[0], keys[1], numbers, square, options.implicit, notes)
    if square:
        _zero_own_distances(values, [names[j] for j in positions[2:]])
    absent = _absent(options.implicit, numbers)
    return Dataset(values, columns.text(), [rows], rows, notes, implicit=absent)


def refuse_long_file(dataset: Dataset) -> None:
    """Refuse a long table with a text key. The validation gate finds one that is all numbers."""
    p = dataset.values.shape[1]
    width = p + len(dataset.text_columns)
    if not 0 < p < width or not 3 <= width <= MOST_LONG_COLUMNS or sparse.issparse(dataset.values):
        return
    data = dataset.data_positions()
    text = {c.position: c.cells for c in dataset.text_columns if not _blanks(c).any()}
    keys = {j: pd.factorize(cells)[0] for j, cells in text.items()}
    for j, cells in zip(data[:-1], dataset.values.T, strict=False):
        if (cells == np.round(cells)).all():
            keys[j] = cells
    names = dataset.names()
    pair = find_long_keys(names, dict(sorted(keys.items())))
    if pair is not None and not set(pair) <= set(data):
        value = next(j for j in data if j not in pair)
        raise ValueError(describe_long_table(names, *pair, value))


def _zero_own_distances(matrix: np.ndarray, value_names: list[str]) -> None:
    """Without a diagonal, distances below 1 would pass for correlations."""
    if any(map(_DISTANCE_NAME.search, value_names)) and np.isnan(matrix.diagonal()).all():
        np.fill_diagonal(matrix, 0)


def _blanks(key: TextColumn) -> np.ndarray:
    return (key.cells.isna() | key.cells.isin([""])).to_numpy(bool)


def _key_at(listed: Dataset, position: int) -> TextColumn:
    for column in listed.text_columns:
        if column.position == position:
            return column
    numbers = pd.Series(listed.values[:, position])  # An array file has no text.
    return TextColumn("", position, numbers.convert_dtypes())


def _absent(implicit: str | None, numbers: np.ndarray | None) -> str:
    default = "zero" if numbers is None else "missing"
    return check_choice("implicit", implicit or default, ("zero", "missing"))


def _pivot(
    rows: TextColumn,
    columns: TextColumn,
    numbers: np.ndarray | None,
    square: bool,
    implicit: str | None,
    notes: list[str],
) -> tuple[Any, TextColumn, TextColumn]:
    absent, n_listed = _absent(implicit, numbers), len(rows.cells)
    for key in (rows, columns):
        if (is_blank := _blanks(key)).any():
            name = quote(key.name or key.position + 1)
            raise ValueError(f"data row {is_blank.argmax() + 1:,} has no {name}")
    if square:
        both = pd.concat([rows.cells, columns.cells], ignore_index=True)
        by_line = both.iloc[np.arange(2 * n_listed).reshape(2, -1).T.ravel()]
        ends, row_keys = _numbered(as_labels(by_line))
        i, j, column_keys = ends[::2], ends[1::2], row_keys
    else:
        (i, row_keys), (j, column_keys) = _numbered(rows), _numbered(columns)
    shape = len(row_keys.cells), len(column_keys.cells)
    data = (
        np.ones(n_listed) if numbers is None else np.asarray(numbers, np.result_type(numbers, "f"))
    )

    order = np.argsort(i * shape[1] + j, kind="stable")
    i, j, data = i[order], j[order], data[order]
    is_repeat = np.append(False, (i[1:] == i[:-1]) & (j[1:] == j[:-1]))
    before = np.roll(data, 1)
    if (differs := is_repeat & (data != before) & ~(np.isnan(data) & np.isnan(before))).any():
        k = int(differs.argmax())
        pair = f"{quote(row_keys.cells.iloc[i[k]])} and {quote(column_keys.cells.iloc[j[k]])}"
        raise ValueError(
            f"the pair {pair} is listed with {before[k]:g} and with {data[k]:g}; "
            "keep one of them, or sum or average them first"
        )
    i, j, data = i[~is_repeat], j[~is_repeat], data[~is_repeat]
    notes.append(f"{counted(len(data), 'listed cell')}, and the others {absent}")
    if square:
        return _matrix_of_pairs(i, j, data, shape[0], absent), row_keys, column_keys
    if implicit is None and numbers is not None and len(data) > 1 and data.min() == data.max():
        raise ValueError(
            f"every listed value is {data[0]:g}, so all rows are alike unless the other cells are "
            "zero; pass implicit='zero' if they are, or else implicit='missing'"
        )
    starts = np.searchsorted(i, np.arange(shape[0] + 1))
    return sparse.csr_array((data, j, starts), shape), row_keys, column_keys


def _numbered(key: TextColumn) -> tuple[np.ndarray, TextColumn]:
    """Number the labels in the order of their first appearance."""
    codes = pd.factorize(key.cells)[0].astype(np.int64)
    firsts = np.flatnonzero(~key.cells.duplicated().to_numpy())
    return codes, replace(key.take(firsts), position=0, is_set_aside=False)


def _matrix_of_pairs(
    i: np.ndarray, j: np.ndarray, data: np.ndarray, n: int, absent: str
) -> np.ndarray:
    remedy = "a table of rows and columns stays sparse in `kernmend affinity --long`"
    require_memory(data.itemsize * n * n, None, f"The matrix of these {n:,} labels", remedy)
    matrix = np.full((n, n), np.nan if absent == "missing" else 0, data.dtype)
    matrix[i, j] = matrix[j, i] = np.nan
    is_known = ~np.isnan(data)
    matrix[j[is_known], i[is_known]] = data[is_known]
    matrix[i[is_known], j[is_known]] = data[is_known]  # Two orders that differ stay apart.
    return matrix
