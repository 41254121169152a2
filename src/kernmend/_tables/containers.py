"""Get the cells and labels out of arrays, lists and data frames, and put them back."""

import sys
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from kernmend._tables.series import all_series, cells_in, floats_in, plain

Labels = Sequence[Any] | None

is_pandas = nw.dependencies.is_pandas_dataframe
is_polars = nw.dependencies.is_polars_dataframe
is_arrow = nw.dependencies.is_pyarrow_table


def is_dask(X: Any) -> bool:
    return type(X).__module__.startswith("dask.")


def labels_of(X: Any) -> tuple[Labels, Labels]:
    """Return the row and column labels, each None where the container has none."""
    if is_pandas(X):
        return X.index, X.columns
    return None, X.columns if is_polars(X) else X.column_names if is_arrow(X) else None


def columns_at(frame: Any, places: list[int]) -> Any:
    """Return these columns of a frame."""
    if is_pandas(frame):
        return frame.iloc[:, places]
    if is_arrow(frame):
        return frame.select(places)
    names, parts = frame.columns, all_series(frame)
    return frame_of(frame, [names[j] for j in places], [parts[j] for j in places])


def frame_of(like: Any, names: Sequence[str], parts: Sequence[Any]) -> Any:
    """Return a polars or Arrow frame, as `like` is, with these columns."""
    if is_arrow(like):
        return type(like).from_arrays(list(parts), list(names))
    return type(like)(dict(zip(names, parts, strict=True)))


def cells_of(X: Any, name: str) -> np.ndarray:
    """Return the cells as an array, with masks and nulls as NaN. Text stays as it is."""
    if is_pandas(X):  # not through narwhals, which refuses repeated column labels
        return _pandas_cells(X)
    if is_polars(X) or is_arrow(X):
        return _frame_cells(X)
    if isinstance(X, list | tuple) and any(isinstance(row, np.ma.MaskedArray) for row in X):
        X = np.ma.array(X)
    if isinstance(X, np.ma.MaskedArray):
        floats = X.dtype.kind == "f"
        cells = np.array(X.data, X.dtype if floats else float if X.dtype.kind in "biu" else object)
        cells[np.ma.getmaskarray(X)] = np.nan
        return cells
    try:
        cells = np.asarray(X)
    except ValueError as error:
        raise ValueError(f"{name} must be a table whose rows are equally long") from error
    if cells.dtype.kind in "USc" and not isinstance(X, np.ndarray):
        return np.asarray(X, dtype=object)  # keeps the other cells numeric
    return cells


def _pandas_cells(frame: Any) -> np.ndarray:
    types = list(frame.dtypes)
    if not all(dtype.kind in "biuf" for dtype in types):
        return frame.astype(object).to_numpy()
    single = bool(types) and all(str(dtype).lower() == "float32" for dtype in types)
    nulls = {} if all(isinstance(dtype, np.dtype) for dtype in types) else {"na_value": np.nan}
    return frame.to_numpy(np.float32 if single else np.float64, **nulls)


def _frame_cells(frame: Any) -> np.ndarray:
    if is_polars(frame) and len(types := set(frame.dtypes)) == 1 and types.pop().is_float():
        return frame.to_numpy()
    series = list(map(plain, all_series(frame)))
    floats = [part for part in map(floats_in, series) if part is not None]
    if floats and len(floats) == len(series):
        return np.column_stack(floats)
    cells = np.empty(frame.shape, object)
    for j, part in enumerate(series):
        cells[:, j] = np.fromiter(cells_in(part), object, len(cells))
    return cells


def as_float(cell: Any) -> float | None:
    """Return a cell of an object array as a float, NaN if missing, or None if it is no number."""
    if isinstance(cell, Real | Decimal | np.bool_) and not isinstance(cell, np.timedelta64):
        try:
            return float(cell)
        except OverflowError:
            return np.inf
    pandas = sys.modules.get("pandas")
    if cell is None or cell is np.ma.masked or (pandas is not None and cell is pandas.NA):
        return np.nan
    return None


def container_kind(X: Any) -> str:
    if is_pandas(X):
        return "pandas"
    return "polars" if is_polars(X) else "pyarrow" if is_arrow(X) else "array"


def build_container(kind: str, values: np.ndarray, rows: Labels, columns: Labels) -> Any:
    """Return `values` as an array or as a labelled frame."""
    if kind == "pandas":
        import pandas

        return pandas.DataFrame(values, index=rows, columns=columns, copy=False)
    if kind == "array":
        return values
    names = [f"column_{j}" for j in range(values.shape[1])] if columns is None else columns
    if kind == "pyarrow":
        import pyarrow

        return pyarrow.table(list(np.ascontiguousarray(values.T)), list(map(str, names)))
    import polars

    frame = polars.from_numpy(values, orient="row")
    frame.columns = list(map(str, names))  # the constructor would replace an empty name
    return frame
