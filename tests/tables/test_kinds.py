import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import kernmend as km
from kernmend._tables.frames import with_fills
from kernmend._tables.kinds import as_typed_table

DAYS = pd.to_datetime(["2020-03-01", "2020-07-05", None, "2020-03-01"])
TEXT, TRUTHS = ["b", "a", None, "b"], [True, False, None, True]
DATES = [dt.date(1960, 1, 2), dt.date(2021, 5, 6), None, dt.date(1960, 1, 2)]
CLOCK = [dt.time(8, 30), dt.time(9), None, dt.time(8, 30)]
SERIES = [
    ("real", pd.Series([1.5, 2, None, 1.5], dtype="float32")),
    ("real", pd.Series([1.5, 2, None, 1.5], dtype="Float64")),
    ("integer", pd.Series([1, 2**62 + 1, None, 1], dtype="Int64")),
    ("integer", pd.Series([1, 2, None, 1], dtype="uint8[pyarrow]")),
    ("integer", pd.Series([1, 2, None, 1], dtype=object)),
    *(("boolean", pd.Series(TRUTHS, dtype=t)) for t in ("boolean", object, "bool[pyarrow]")),
    *(("category", pd.Series(TEXT, dtype=t)) for t in (None, object, "string", "category")),
    ("category", pd.Series(pd.Categorical([30, 10, None, 30], [30, 20, 10], ordered=True))),
    ("category", pd.Series(pd.cut([1, 9, np.nan, 1], [0, 5, 10]))),
    ("time", pd.Series(DAYS)),
    ("time", pd.Series(DAYS.tz_localize("Europe/Berlin"))),
    ("time", pd.Series(DAYS - DAYS[1])),
    ("time", pd.Series(DAYS.to_period("M"))),
    *(("time", pd.Series(DATES, dtype=t)) for t in (object, "date32[pyarrow]")),
    ("time", pd.Series(CLOCK)),
    ("real", pl.Series([1.5, 2, float("nan"), 1.5], dtype=pl.Float32)),
    ("real", pl.Series([Decimal("1.25"), Decimal(2), None, Decimal("1.25")])),
    ("integer", pl.Series([1, 2, None, 1], dtype=pl.UInt8)),
    ("boolean", pl.Series(TRUTHS)),
    *(("category", pl.Series(TEXT, dtype=t)) for t in (pl.String, pl.Categorical)),
    ("category", pl.Series(TEXT, dtype=pl.Enum(["c", "b", "a"]))),
    ("time", pl.Series(DATES)),
    ("time", pl.Series(CLOCK)),
    ("time", pl.Series(DAYS).dt.replace_time_zone("Asia/Tokyo")),
    ("time", pl.Series(DAYS - DAYS[1])),
]


@pytest.mark.parametrize(("kind", "series"), SERIES, ids=lambda x: str(getattr(x, "dtype", x)))
def test_a_fill_comes_back_as_a_cell_of_the_same_type(kind, series):
    typed = as_typed_table(series.to_frame("x"))
    numbers = typed.table.values.copy()
    assert typed.columns[0].kind == kind
    assert np.isnan(numbers[:, 0]).tolist() == [False, False, True, False]
    assert numbers[0] == numbers[3] != numbers[1]
    numbers[2] = numbers[0]
    filled, cells = with_fills(typed, numbers)["x"], series.to_list()
    assert filled.dtype == series.dtype
    assert filled.to_list() == [cells[0], cells[1], cells[0], cells[3]]


def test_ids_free_text_and_empty_columns_are_unused_and_named():
    n = 50
    frame = pd.DataFrame(
        {
            "name": [f"p{i}" for i in range(n)],
            "userId": np.arange(n),
            "year": 1950 + np.arange(n),
            "note": [f"said {i % 40}" for i in range(n)],
            "blank": None,
            "tags": [["a"]] * n,
            "town": [f"t{i % 25}" for i in range(n)],
        }
    )
    typed = as_typed_table(frame)
    assert list(typed.table.column_labels) == ["year", "town"]
    with pytest.warns(km.DataWarning, match="'name', 'userId', 'note', 'blank', 'tags'"):
        typed.warn_of_unused()
    pd.testing.assert_frame_equal(with_fills(typed, typed.table.values), frame)


def test_new_rows_share_the_numbering_and_new_levels_go_beyond_it():
    old = as_typed_table(pl.DataFrame({"x": TEXT}))
    new = as_typed_table(pd.DataFrame({"x": ["z", "b", None, "y", "z"]}), like=old.columns)
    np.testing.assert_array_equal(new.table.values[:, 0], [2, 1, np.nan, 3, 2])


@pytest.mark.parametrize(("cell", "shown"), [("x", "'x'"), (1j, "1j"), (np.inf, "infinite")])
def test_a_bad_cell_among_numbers_is_named(cell, shown):
    frame = pd.DataFrame({"t": TEXT, "n": pd.Series([1.0, None, cell, 2.0], dtype=object)})
    with pytest.raises(ValueError, match="row 2, column 'n'") as error:
        as_typed_table(frame)
    assert shown in str(error.value)
