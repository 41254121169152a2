"""Get the cells and labels out of arrays, lists and data frames, and put them back."""

import sys
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

Labels = Sequence[Any] | None

is_pandas = nw.dependencies.is_pandas_dataframe
is_polars = nw.dependencies.is_polars_dataframe


def labels_of(X: Any) -> tuple[Labels, Labels]:
    """Return the row and column labels, each None where the container has none."""
    if is_pandas(X):
        return X.index, X.columns
    return None, X.columns if is_polars(X) else None


def cells_of(X: Any, name: str) -> np.ndarray:
    """Return the cells as an array, with masks and nulls as NaN. Text stays as it is."""
    if is_pandas(X):  # not through narwhals, which refuses repeated column labels
        return _pandas_cells(X)
    if is_polars(X):
        return _frame_cells(nw.from_native(X))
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


def _frame_cells(frame: nw.DataFrame[Any]) -> np.ndarray:
    types = frame.schema.dtypes()
    # A column of nothing but nulls has an unknown type.
    if not all(dtype.is_numeric() or dtype in (nw.Boolean, nw.Unknown) for dtype in types):
        return np.array(frame.rows(), dtype=object).reshape(frame.shape)
    single = all(dtype == nw.Float32 for dtype in types)
    return frame.select(nw.all().cast(nw.Float32 if single else nw.Float64)).to_numpy()


def as_float(cell: Any) -> float | None:
    """Return a cell of an object array as a float, NaN if missing, or None if it is no number."""
    if isinstance(cell, Real | Decimal | np.bool_):
        try:
            return float(cell)
        except OverflowError:
            return np.inf
    pandas = sys.modules.get("pandas")
    if cell is None or cell is np.ma.masked or (pandas is not None and cell is pandas.NA):
        return np.nan
    return None


def container_kind(X: Any) -> str:
    return "pandas" if is_pandas(X) else "polars" if is_polars(X) else "array"


def build_container(kind: str, values: np.ndarray, rows: Labels, columns: Labels) -> Any:
    """Return `values` as an array or as a labelled frame."""
    if kind == "pandas":
        import pandas

        return pandas.DataFrame(values, index=rows, columns=columns, copy=False)
    if kind == "polars":
        names = None if columns is None else [str(label) for label in columns]
        return nw.from_numpy(values, names, backend="polars").to_native()
    return values
