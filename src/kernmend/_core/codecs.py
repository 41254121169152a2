"""How each kind of plain value is taken apart for an archive, and put together again.

Users' files hold these tags and parts: add to them, and change none.
"""

import datetime as dt
import io
import sys
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from functools import cache
from importlib import import_module
from operator import attrgetter
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
from scipy import sparse


class Codec(NamedTuple):
    cls: str  # as a path, so that no optional library is imported to ask for it
    parts: Callable[[Any], Iterable[Any]]
    build: Callable[..., Any]


@cache
def tag_of(cls: type) -> str:
    for tag, codec in CODECS.items():
        module, _, name = codec.cls.partition(".")
        base = attrgetter(name)(sys.modules[module]) if sys.modules.get(module) else ()
        # A named tuple, say, would come back as less than it was.
        if cls is base or (module != "builtins" and issubclass(cls, base)):
            return tag
    raise TypeError(f"a value of type {cls.__name__} cannot be saved; convert it to text")


def _pandas() -> Any:
    return import_module("pandas")


def _named(*names: str) -> Callable[[Any], Iterable[Any]]:
    return lambda value: [getattr(value, name) for name in names]


def _text(value: Any) -> tuple[str]:
    return (str(value),)


def _cells(shape: tuple[int, ...], *cells: Any) -> np.ndarray:
    return np.fromiter(cells, object, len(cells)).reshape(shape)


def _sparse_parts(matrix: Any) -> tuple[Any, ...]:
    rows = matrix.tocsr()
    return (
        matrix.format,
        sparse.isspmatrix(matrix),
        rows.shape,
        rows.data,
        rows.indices,
        rows.indptr,
    )


def _sparse(form: str, is_matrix: bool, shape: tuple[int, int], *arrays: np.ndarray) -> Any:
    rows = (sparse.csr_matrix if is_matrix else sparse.csr_array)(arrays, shape)
    rows.check_format(full_check=True)
    return {"csc": rows.tocsc, "coo": rows.tocoo}.get(form, rows.tocsr)()


def _zone_parts(zone: Any) -> tuple[str | dt.timedelta]:
    """Return its name, or else its fixed offset."""
    path = getattr(zone, "_filename", "").partition("zoneinfo/")[2]  # dateutil's
    name = getattr(zone, "key", None) or getattr(zone, "zone", None) or path
    if not name and zone.utcoffset(None) is None:
        raise TypeError(f"the time zone {zone!r} cannot be saved; convert to one with a name")
    return (name or zone.utcoffset(None),)


def _moment_parts(moment: dt.datetime) -> tuple[Any, ...]:
    return moment.isoformat(), moment.tzinfo


def _moment(text: str, zone: dt.tzinfo | None) -> dt.datetime:
    moment = dt.datetime.fromisoformat(text)
    return moment.astimezone(zone) if zone else moment


def _timestamp(utc: np.datetime64, zone: dt.tzinfo | None) -> Any:
    moment = _pandas().Timestamp(utc)
    return moment.tz_localize("UTC").tz_convert(zone) if zone else moment


def _text_type(storage: str, has_na: bool) -> Any:
    """Otherwise it is the default type for text, which pandas 2 lacks."""
    return _pandas().StringDtype(storage) if has_na else _pandas().Series([""]).dtype


def _column_parts(array: Any) -> tuple[Any, ...]:
    """Return a column's dtype and its cells, as an array where there is one."""
    dtype = array.dtype
    if isinstance(dtype, _pandas().CategoricalDtype):
        return dtype, array.codes
    if isinstance(dtype, _pandas().DatetimeTZDtype):
        return dtype, np.asarray(array.tz_convert(None))
    if isinstance(dtype, _pandas().ArrowDtype):
        return dtype, import_module("pyarrow").table({"": array.__arrow_array__()})
    if hasattr(dtype, "numpy_dtype"):
        return dtype, np.ma.MaskedArray(array.to_numpy(dtype.numpy_dtype, na_value=0), array.isna())
    return dtype, array.to_numpy(object)


def _column(dtype: Any, cells: Any) -> Any:
    pandas = _pandas()
    if isinstance(dtype, pandas.CategoricalDtype):
        return pandas.Categorical.from_codes(cells, dtype=dtype)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return pandas.array(cells).tz_localize("UTC").tz_convert(dtype.tz)
    if isinstance(dtype, pandas.ArrowDtype):
        return pandas.arrays.ArrowExtensionArray(cells[0])
    if isinstance(cells, np.ma.MaskedArray):
        return dtype.construct_array_type()(cells.data, np.ma.getmaskarray(cells))
    return pandas.array(cells, dtype)


def _values(labelled: Any) -> Any:
    return labelled.to_numpy() if isinstance(labelled.dtype, np.dtype) else labelled.array


def _index(values: Any, name: Any, step: str | None) -> Any:
    index = _pandas().Index(values, values.dtype, name=name, tupleize_cols=False)
    return type(index)(index, freq=step) if step else index


def _index_parts(index: Any) -> tuple[Any, ...]:
    return _values(index), index.name, index.freqstr if index.dtype.kind in "mM" else None


def _frame_parts(frame: Any) -> tuple[Any, ...]:
    return frame.index, frame.columns, *(_values(column) for _, column in frame.items())


def _frame(index: Any, columns: Any, *values: Any) -> Any:
    series = {j: _pandas().Series(cells, dtype=cells.dtype) for j, cells in enumerate(values)}
    return _pandas().DataFrame(series).set_axis(index).set_axis(columns, axis=1)


def _polars_parts(frame: Any) -> tuple[bytes]:
    if any(dtype == import_module("polars").Object for dtype in frame.dtypes):
        raise TypeError("a polars column of type Object cannot be saved; convert it to text")
    return (frame.write_ipc(None).getvalue(),)


def _polars(stream: bytes) -> Any:
    polars = import_module("polars")
    try:
        return polars.read_ipc(io.BytesIO(stream))
    except polars.exceptions.PanicException as panic:  # which is no Exception
        raise ValueError(panic) from None


def _arrow_parts(table: Any) -> tuple[bytes]:
    stream = io.BytesIO()
    with import_module("pyarrow").ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return (stream.getvalue(),)


def _arrow(stream: bytes) -> Any:
    table = import_module("pyarrow").ipc.open_stream(stream).read_all()
    table.validate(full=True)
    return table


def _of_pandas(name: str, parts: Callable[[Any], Iterable[Any]]) -> Codec:
    """For a class that is built from its parts."""
    return Codec(f"pandas.{name}", parts, lambda *given: getattr(_pandas(), name)(*given))


def _bytes(value: bytes) -> tuple[np.ndarray]:
    return (np.frombuffer(value, np.uint8),)


# A subclass stands ahead of its base.
CODECS = {
    "tuple": Codec("builtins.tuple", iter, lambda *parts: parts),
    "list": Codec("builtins.list", iter, lambda *parts: list(parts)),
    "set": Codec("builtins.set", iter, lambda *parts: set(parts)),
    "dict": Codec("builtins.dict", lambda d: d.items(), lambda *pairs: dict(pairs)),
    "scalar": Codec("numpy.generic", lambda x: (np.asarray(x),), lambda array: array[()]),
    "masked": Codec(
        "numpy.ma.MaskedArray", lambda a: (np.asarray(a.data), a.mask), np.ma.MaskedArray
    ),
    "cells": Codec("numpy.ndarray", lambda a: (a.shape, *a.ravel().tolist()), _cells),
    "dtype": Codec("numpy.dtype", _named("str"), np.dtype),
    "sparse array": Codec("scipy.sparse.sparray", _sparse_parts, _sparse),
    "sparse matrix": Codec("scipy.sparse.spmatrix", _sparse_parts, _sparse),
    "NA": Codec("pandas.api.typing.NAType", _named(), lambda: _pandas().NA),
    "NaT": Codec("pandas.api.typing.NaTType", _named(), lambda: _pandas().NaT),
    "timestamp": Codec("pandas.Timestamp", _named("asm8", "tzinfo"), _timestamp),
    "pandas span": _of_pandas("Timedelta", _named("asm8")),
    "period": Codec(
        "pandas.Period",
        _named("ordinal", "freqstr"),
        lambda ordinal, step: _pandas().Period(ordinal=ordinal, freq=step),
    ),
    "interval": _of_pandas("Interval", _named("left", "right", "closed")),
    "datetime": Codec("datetime.datetime", _moment_parts, _moment),
    "date": Codec("datetime.date", _text, dt.date.fromisoformat),
    "time": Codec("datetime.time", _text, dt.time.fromisoformat),
    "span": Codec("datetime.timedelta", _named("days", "seconds", "microseconds"), dt.timedelta),
    "zone": Codec(
        "datetime.tzinfo",
        _zone_parts,
        lambda zone: ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(zone),
    ),
    "decimal": Codec("decimal.Decimal", _text, Decimal),
    "fraction": Codec("fractions.Fraction", _named("numerator", "denominator"), Fraction),
    "complex": Codec("builtins.complex", _named("real", "imag"), complex),
    "bytes": Codec("builtins.bytes", _bytes, np.ndarray.tobytes),
    "uuid": Codec("uuid.UUID", _text, UUID),
    "range": Codec("builtins.range", _named("start", "stop", "step"), range),
    "slice": Codec("builtins.slice", _named("start", "stop", "step"), slice),
    "category type": _of_pandas("CategoricalDtype", _named("categories", "ordered")),
    "zoned type": _of_pandas("DatetimeTZDtype", _named("unit", "tz")),
    "sparse type": _of_pandas("SparseDtype", _named("subtype", "fill_value")),
    "pandas arrow type": _of_pandas("ArrowDtype", _named("pyarrow_dtype")),
    "text type": Codec(
        "pandas.StringDtype", lambda t: (t.storage, t.na_value is _pandas().NA), _text_type
    ),
    "pandas type": Codec(
        "pandas.api.extensions.ExtensionDtype",
        _text,
        lambda name: _pandas().api.types.pandas_dtype(name),
    ),
    "column": Codec("pandas.api.extensions.ExtensionArray", _column_parts, _column),
    "range index": Codec(
        "pandas.RangeIndex",
        _named("start", "stop", "step", "name"),
        lambda start, stop, step, name: _pandas().RangeIndex(start, stop, step, name=name),
    ),
    "levels index": Codec(
        "pandas.MultiIndex",
        lambda index: map(list, (index.levels, index.codes, index.names)),
        lambda levels, codes, names: _pandas().MultiIndex(levels, codes, names=names),
    ),
    "index": Codec("pandas.Index", _index_parts, _index),
    "series": Codec(
        "pandas.Series",
        lambda series: (_values(series), series.index, series.name),
        lambda cells, index, name: _pandas().Series(cells, index, cells.dtype, name),
    ),
    "frame": Codec("pandas.DataFrame", _frame_parts, _frame),
    "polars frame": Codec("polars.DataFrame", _polars_parts, _polars),
    "polars series": Codec("polars.Series", lambda s: (s.to_frame(),), lambda f: f.to_series()),
    "polars type": Codec(
        "polars.DataType",
        lambda dtype: (import_module("polars").Series("", [], dtype),),
        lambda series: series.dtype,
    ),
    "arrow table": Codec("pyarrow.Table", _arrow_parts, _arrow),
    "arrow type": Codec(
        "pyarrow.DataType",
        lambda dtype: (import_module("pyarrow").schema({"": dtype}).empty_table(),),
        lambda table: table.schema.types[0],
    ),
}
