"""Make a symmetric matrix of what was read: one set of labels and both triangles."""

import unicodedata
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kernmend._core.wording import as_argument, counted, quote
from kernmend._tables.labels import positions_of
from kernmend._tables.matrix_mistakes import blank_triangle, mirrored
from kernmend.io.dataset import Dataset, TextColumn, as_labels

_MOST_MARGINS = 4  # rows or columns of totals, means and the like
_CORNER = 100
_TYPED_ERROR = 0.01  # relative; entries are often rounded


def as_square(dataset: Dataset, check_input: bool) -> Dataset:
    """Return the dataset with the same labels on both axes and an empty triangle filled in."""
    dataset = _with_diagonal(dataset)
    n_rows, n_columns = dataset.values.shape
    if n_rows != n_columns:
        read_as = f" ({'; '.join(dataset.notes)})" if dataset.notes else ""
        raise ValueError(
            f"a square matrix is needed, but the numbers form {counted(n_rows, 'row')} and "
            f"{counted(n_columns, 'column')}{read_as}; {_remedy_for_shape(dataset)}"
        )
    values, labels = _aligned(dataset)
    if not sparse.issparse(values):
        if (blank := blank_triangle(values)) is not None:
            dataset.notes.append(f"{'lower' if blank == 'upper' else 'upper'} triangle mirrored")
            values = mirrored(values, blank)
        if check_input and labels:
            _refuse_totals(values, labels, dataset.data_positions()[-1])
    if labels is None:
        return Dataset(values, notes=dataset.notes)
    corner = "" if dataset.id_column is None else dataset.id_column.name
    typed = dataset.id_column.typed if dataset.id_column and labels == dataset.row_names else None
    id_column = TextColumn(corner, 0, pd.Series(labels), typed)
    return Dataset(values, labels, [id_column], id_column, dataset.notes)


def _with_diagonal(dataset: Dataset) -> Dataset:
    """Complete a triangle that starts in the second row or column, as R prints distances."""
    rows, columns = dataset.row_names, dataset.column_names
    if not rows or not columns or len(rows) < 2 or len({*rows, *columns}) != len(rows) + 1:
        return dataset
    if _only_count(rows) or _only_count(columns):  # from 0 on one axis, and from 1 on the other
        return dataset
    if rows[:-1] == columns[1:]:
        names, margins = [*columns, rows[-1]], ((1, 0), (0, 1))
    elif columns[:-1] == rows[1:]:
        names, margins = [*rows, columns[-1]], ((0, 1), (1, 0))
    else:
        return dataset
    values = np.pad(dataset.values, margins, constant_values=np.nan)
    if blank_triangle(values) is None:
        return dataset
    labels = as_labels(names)
    return Dataset(values, names, [labels], labels, dataset.notes)


def _aligned(dataset: Dataset) -> tuple[Any, list[str] | None]:
    rows, columns = dataset.row_names, dataset.column_names
    if rows is None or columns is None or rows == columns:
        return dataset.values, rows or columns
    for fold in (str, _folded):
        order = positions_of(map(fold, rows), map(fold, columns)).tolist()
        if sorted(order) == list(range(len(columns))):
            if order != sorted(order):
                dataset.notes.append("columns put in the order of the rows")
            return dataset.values[:, order], rows
    if _only_count(columns):
        return dataset.values, rows
    if _only_count(rows):
        return dataset.values, columns
    in_rows, in_columns = Counter(rows) - Counter(columns), Counter(columns) - Counter(rows)
    if not in_rows:
        raise ValueError("rows and columns are in different orders, and their labels repeat")
    raise ValueError(
        f"rows and columns need the same labels, but row {quote(next(iter(in_rows)))} has no "
        f"column and column {quote(next(iter(in_columns)))} has no row"
    )


def _folded(label: str) -> str:
    return unicodedata.normalize("NFC", label).casefold()


def _only_count(labels: list[str]) -> bool:
    """Whether the labels only number the positions: 0, 1, 2 or 1, 2, 3 or V1, V2, V3."""
    return any(
        labels == [f"{prefix}{start + index}" for index in range(len(labels))]
        for prefix, start in (("", 0), ("", 1), ("V", 1))
    )


def rows_of_columns(dataset: Dataset) -> Dataset:
    """Keep the rows that belong to the chosen columns of a matrix."""
    rows, wanted = dataset.row_names, set(dataset.column_names or ())
    if dataset.id_column is None or rows is None or not wanted < set(rows):
        return dataset
    kept = np.flatnonzero([label in wanted for label in rows])
    labels = dataset.id_column.take(kept)
    return Dataset(dataset.values[kept], dataset.column_names, [labels], labels, dataset.notes)


def _remedy_for_shape(dataset: Dataset) -> str:
    """Name the rows or columns that keep a matrix from being square, if some plainly do."""
    values, rows, columns = dataset.values, dataset.row_names, dataset.column_names
    (n, p), n_text = values.shape, len(dataset.text_columns)
    if p + n_text == 3 and (n_text == 2 or n > p + 1):
        flag = as_argument(dataset.names(), range(3))
        return f"if it lists pairs, pass --long {flag}; `kernmend affinity` takes a data table"
    remedies, size = [], min(n, p)
    if rows and columns:  # Totals may stand on both sides, in different numbers.
        shared = [_folded(a) == _folded(b) for a, b in zip(rows, columns, strict=False)]
        size = [*shared, False].index(False) if shared[0] else size
    is_margin = not sparse.issparse(values) and max(n, p) - size <= _MOST_MARGINS and size > 1
    if is_margin and _is_symmetric(values[:size, :size]):
        if n > size:
            name = f"the row {quote(rows[size])}" if rows else f"row {size + 1} of the numbers"
            remedies.append(f"{name} has no column: pass --skip-footer {n - size}")
        if p > size:
            positions = dataset.data_positions()
            names = [columns[j] if columns else "" for j in range(size, p)]
            flag, name = as_argument(names, positions[size:]), names[0] or positions[size] + 1
            remedies.append(f"the column {quote(name)} has no row: pass --text-columns {flag}")
    return "; ".join(remedies) or "`kernmend affinity` takes a data table"


def _is_symmetric(values: np.ndarray) -> bool:
    """Judged on a corner, and so that a blank triangle passes."""
    corner = np.asarray(values[:_CORNER, :_CORNER], float)
    with np.errstate(all="ignore"):
        is_pair = np.abs(corner * corner.T) > 0
        return bool(np.allclose(corner[is_pair], corner.T[is_pair], rtol=_TYPED_ERROR))


def _refuse_totals(values: np.ndarray, labels: list[str], position: int) -> None:
    """Refuse a last row and column that only sum up the others. They leave the matrix square."""
    if len(values) < 3:
        return
    with np.errstate(all="ignore"):
        sums, last = np.nansum(values[:-1, :_CORNER], axis=0), values[-1, :_CORNER]
        # The corner is often left empty.
        found = [
            name
            for name, total in (("sums", sums), ("means", sums / (len(values) - 1)))
            if (np.isclose(total, last, rtol=_TYPED_ERROR, atol=0) | np.isnan(last)).all()
        ]
    # Equal entries, as in a mask, match by chance.
    if found and len(np.unique(last[np.abs(last) > 0])) >= 2:
        raise ValueError(
            f"the row {quote(labels[-1])} holds the {found[0]} of the rows above; pass "
            f"--skip-footer 1 --text-columns {as_argument(labels[-1:], [position])} to leave it "
            "out, or --no-check-input to take it as a variable"
        )
