"""One column of a pandas, polars or Arrow frame: its cells out, and further cells in."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np


def _is_pandas(series: Any) -> bool:
    return hasattr(type(series), "iloc")


def _is_polars(series: Any) -> bool:
    return hasattr(type(series), "alias")


def series_at(frame: Any, j: int) -> Any:
    if nw.dependencies.is_pandas_dataframe(frame):
        return frame.iloc[:, j]
    return frame.to_series(j) if nw.dependencies.is_polars_dataframe(frame) else frame.column(j)


def all_series(frame: Any) -> list[Any]:
    if nw.dependencies.is_pandas_dataframe(frame):
        return [series for _, series in frame.items()]
    return frame.get_columns() if nw.dependencies.is_polars_dataframe(frame) else frame.columns


def own_type(series: Any) -> Any:
    return series.dtype if _is_pandas(series) or _is_polars(series) else series.type


def plain(series: Any) -> Any:
    """Return the same cells in a form that all operations take."""
    if _is_polars(series):
        return series.alias("cells")  # polars reads some names as patterns
    if _is_pandas(series):
        if hasattr(dtype := series.dtype, "pyarrow_dtype"):
            return plain(series.array.__arrow_array__())
        return series.sparse.to_dense() if hasattr(dtype, "fill_value") else series
    import pyarrow

    if pyarrow.types.is_string_view(series.type):
        return series.cast(pyarrow.large_string())
    is_view = pyarrow.types.is_binary_view(series.type)
    return series.cast(pyarrow.large_binary()) if is_view else series


def is_observed(series: Any) -> np.ndarray:
    """Mark the cells of a plain series that are not null."""
    if _is_pandas(series):
        return ~np.asarray(series.array.isna())
    return ~np.asarray(series.is_null().to_numpy(), bool)


def cells_in(series: Any) -> list[Any]:
    return series.to_list() if hasattr(series, "to_list") else series.to_pylist()


def floats_in(series: Any) -> np.ndarray | None:
    """Return a plain series of numbers or booleans as floats, and None for any other."""
    if _is_pandas(series):
        if (dtype := series.dtype).kind not in "biuf":
            return None
        wanted = np.float32 if dtype.kind == "f" and dtype.itemsize == 4 else np.float64
        if isinstance(dtype, np.dtype):
            return np.asarray(series.array, wanted)
        return series.to_numpy(wanted, na_value=np.nan)
    if _is_polars(series):
        import polars

        if series.dtype in (polars.Float32, polars.Float64):
            return series.to_numpy()
        is_number = series.dtype.is_numeric() or series.dtype in (polars.Boolean, polars.Null)
        return series.cast(polars.Float64).to_numpy() if is_number else None
    from pyarrow import types

    if types.is_floating(series.type):
        return series.to_numpy().astype("f4" if types.is_float32(series.type) else "f8", copy=False)
    if any(test(series.type) for test in (types.is_integer, types.is_boolean, types.is_null)):
        return series.cast("float64", safe=False).to_numpy()
    return None


def times_in(series: Any) -> np.ndarray | None:
    """Return a plain series as NumPy's dates or durations, in UTC, if that is what it stores."""
    if _is_pandas(series):
        dtype = series.dtype
        return series.to_numpy(getattr(dtype, "base", dtype)) if dtype.kind in "mM" else None
    return array if (array := series.to_numpy()).dtype.kind in "mM" else None


def taken(series: Any, places: Sequence[int | None]) -> Any:
    """Return these cells of a polars or Arrow series, and a null for each None."""
    if _is_polars(series):
        return plain(series).gather(places).alias(series.name)
    import pyarrow

    return plain(series).take(pyarrow.array(places, pyarrow.int64())).cast(series.type)


def with_cells(series: Any, places: np.ndarray, cells: list[Any], dtype: Any) -> Any:
    """Return a copy with `cells` at `places`. The others are not rebuilt, and so stay exact.

    `dtype` is the type that the column had in the fitted table. A few new rows with holes often
    have another, of their library's choosing.
    """
    put = _put_pandas if _is_pandas(series) else _put_polars if _is_polars(series) else _put_arrow
    return put(series, places, cells, dtype)


def _put_pandas(series: Any, places: np.ndarray, cells: list[Any], dtype: Any) -> Any:
    import pandas

    own, is_float = series.dtype, isinstance(cells[0], float)
    if isinstance(own, np.dtype) and own.kind == "f" and is_float:
        array = series.to_numpy(copy=True)
        array[places] = cells
        return array
    is_blank = series.array.isna().all()
    if hasattr(own, "pyarrow_dtype"):
        dtype = getattr(dtype, "pyarrow_dtype", None)
        filled = _put_arrow(series.array.__arrow_array__(), places, cells, dtype)
        return pandas.arrays.ArrowExtensionArray(filled)
    if is_blank or (own.kind == "f") != is_float:
        whole = series.to_numpy(object, copy=True)
        whole[places] = cells
        if not isinstance(own, pandas.CategoricalDtype) and (own.kind != "O" or is_blank):
            return _retyped(whole, dtype if hasattr(dtype, "kind") else None, series.index)
    array = series.array.copy()
    if isinstance(own, pandas.CategoricalDtype):
        array = array.add_categories([c for c in dict.fromkeys(cells) if c not in own.categories])
        array[places] = pandas.array(cells, array.dtype)
    elif isinstance(own, pandas.SparseDtype):
        return pandas.array(_put_pandas(plain(series), places, cells, dtype), own)
    else:
        array[places] = pandas.array(cells, own)
    return pandas.Series(array, series.index, own if own == "object" else None)


def _retyped(cells: np.ndarray, dtype: Any, index: Any) -> Any:
    """Return objects as a pandas series of the fitted type, if that can hold them."""
    import pandas

    seen = cells[pandas.notna(cells)].tolist()
    if isinstance(dtype, pandas.CategoricalDtype):
        new = [cell for cell in dict.fromkeys(seen) if cell not in dtype.categories]
        dtype = pandas.CategoricalDtype([*dtype.categories, *new], dtype.ordered) if new else dtype
    elif dtype is not None and dtype.kind in "iub":
        has_no_null = isinstance(dtype, np.dtype) and len(seen) < len(cells)
        dtype = None if has_no_null or any(cell % 1 for cell in seen) else dtype
    return pandas.Series(cells.tolist(), index, dtype)


def _order_with(n: int, places: np.ndarray) -> np.ndarray:
    """Where each cell stands among n old ones and the new ones after them."""
    order = np.arange(n)
    order[places] = n + np.arange(len(places))
    return order


def _put_polars(series: Any, places: np.ndarray, cells: list[Any], dtype: Any) -> Any:
    import polars

    old, order = plain(series), _order_with(len(series), places)
    is_blank = old.null_count() == len(old)
    wanted = (dtype if isinstance(dtype, polars.DataType) else None) if is_blank else old.dtype
    if wanted == polars.Object:
        both = [*old.to_list(), *cells]
        return polars.Series(series.name, [both[i] for i in order], polars.Object)
    new = polars.Series("cells", cells)
    if is_blank:
        old = polars.Series("cells", dtype=wanted or new.dtype).clear(len(old))
    elif new.dtype.is_float() and old.dtype.is_integer():
        old = old.cast(polars.Float64)
    return polars.concat([old, new.cast(old.dtype)]).gather(order).alias(series.name)


def _put_arrow(series: Any, places: np.ndarray, cells: list[Any], dtype: Any) -> Any:
    import pyarrow

    if series.null_count == len(series):
        wanted = dtype if isinstance(dtype, pyarrow.DataType) else pyarrow.array(cells).type
        series = pyarrow.chunked_array([pyarrow.nulls(len(series), wanted)])
    elif isinstance(cells[0], float) and pyarrow.types.is_integer(series.type):
        series = series.cast("float64")
    old = plain(series).combine_chunks()
    if pyarrow.types.is_dictionary(old.type):
        codes = {level: code for code, level in enumerate(old.dictionary.to_pylist())}
        new = [codes.setdefault(cell, len(codes)) for cell in cells]
        indices = _put_arrow(pyarrow.chunked_array([old.indices]), places, new, None)
        levels = pyarrow.array(list(codes), old.type.value_type)
        filled = pyarrow.DictionaryArray.from_arrays(
            indices.combine_chunks(), levels, ordered=old.type.ordered
        )
        return pyarrow.chunked_array([filled])
    both = pyarrow.chunked_array([old, pyarrow.array(cells).cast(old.type, safe=False)])
    return both.take(_order_with(len(old), places)).cast(series.type)
