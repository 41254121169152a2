import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import kernmend as km
from kernmend._tables.frames import with_fills, with_holes
from kernmend._tables.kinds import as_typed_table
from kernmend._tables.series import cells_in, own_type, plain, series_at
from kernmend._tables.table import as_table

DAYS = pd.to_datetime(["2020-03-01", "2020-07-05", None, "2020-03-01"])
TEXT, TRUTHS = ["b", "a", None, "b"], [True, False, None, True]
DATES = [dt.date(1960, 1, 2), dt.date(2021, 5, 6), None, dt.date(1960, 1, 2)]
CLOCK = [dt.time(8, 30), dt.time(9), None, dt.time(8, 30)]
PRICES = [Decimal("6.60"), Decimal("100000000000000000001.25"), None, Decimal("6.60")]
SPANS = [dt.timedelta(hours=1), dt.timedelta(days=2), None, dt.timedelta(hours=1)]
FAR = np.array(["1500-03-01", "3000-07-05", "NaT", "1500-03-01"], "M8[s]")
LARGE = [1, 2**62 + 1, None, 1]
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
    ("time", pd.Series(FAR)),
    ("time", pd.Series(["2020-03-01", "2020-07-05", None, "2020-03-01"])),
    ("time", pd.Series(SPANS, dtype=object)),
    ("time", pd.Series([s and np.timedelta64(s) for s in SPANS], dtype=object)),
    ("integer", pd.Series(LARGE, dtype="int64[pyarrow]")),
    ("real", pd.Series(PRICES)),
    ("real", pd.Series(PRICES, dtype=pd.ArrowDtype(pa.decimal128(30, 2)))),
    ("real", pd.Series([1.5, 2, None, 1.5], dtype="Sparse[float]")),
    ("category", pl.Series(TEXT, dtype=pl.Object)),
    ("time", pl.Series(SPANS, dtype=pl.Object)),
    ("integer", pl.Series(LARGE)),
    ("integer", pa.array(LARGE)),
    ("real", pa.array(PRICES)),
    ("real", pa.array([1.5, 2, None, 1.5], pa.float32())),
    ("boolean", pa.array(TRUTHS)),
    ("category", pa.array(TEXT)),
    ("category", pa.array(TEXT).dictionary_encode()),
    *(("time", pa.array(cells)) for cells in (DATES, CLOCK, SPANS, FAR)),
    ("time", pa.array(DAYS.tz_localize("Europe/Berlin"))),
]
if int(pa.__version__.split(".")[0]) >= 18:  # earlier releases cannot convert it
    SERIES.append(("category", pa.array(TEXT, pa.string_view())))


def frame_of(series, name="x"):
    if isinstance(series, pa.Array):
        return pa.table({name: series})
    return series.to_frame(name)


def cells_of(frame, j=0):
    return cells_in(plain(series_at(frame, j)))


@pytest.mark.parametrize(
    ("kind", "series"), SERIES, ids=lambda x: str(getattr(x, "dtype", ""))[:20]
)
def test_a_fill_comes_back_as_a_cell_of_the_same_type(kind, series):
    frame = frame_of(series)
    typed, cells = as_typed_table(frame), cells_of(frame)
    numbers = typed.table.values.copy()
    assert typed.columns[0].kind == kind
    assert np.isnan(numbers[:, 0]).tolist() == [False, False, True, False]
    assert numbers[0] == numbers[3] != numbers[1]
    assert repr(cells_of(with_fills(typed, numbers))) == repr(cells)
    numbers[2] = numbers[0]
    filled = with_fills(typed, numbers)
    assert own_type(series_at(filled, 0)) == own_type(series)
    assert cells_of(filled) == [cells[0], cells[1], cells[0], cells[3]]
    assert repr(cells_of(frame)) == repr(cells)
    row = as_typed_table(
        type(frame)({"x": [None]}) if hasattr(frame, "dtypes") else frame[2:3], like=typed.columns
    )
    assert cells_of(with_fills(row, numbers[:1])) == cells[:1]
    hidden = with_holes(frame, np.arange(2), np.array([0]), np.array([[True], [False]]))
    assert as_typed_table(hidden, like=typed.columns).holes()[:, 0].tolist() == [True, False]


FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]


@pytest.mark.parametrize("build", FRAMES)
@pytest.mark.parametrize("other", [TEXT, [5.0, 4.0, None, 5.0]])
def test_new_rows_are_matched_by_name_and_keep_their_order(build, other):
    old = as_typed_table(build({"a": [1.5, 2.5, 3.5, None], "b": other}))
    new = as_typed_table(
        build({"b": other, "c": [7] * 4, "a": [None, 1.0, 2, 3]}), like=old.columns
    )
    np.testing.assert_array_equal(new.table.values[:, 1], old.table.values[:, 1])
    filled = with_fills(new, np.tile(old.table.values[0], (4, 1)))
    assert [cells_of(filled, j) for j in range(3)] == [
        [other[0], other[1], other[0], other[3]],
        [7] * 4,
        [1.5, 1, 2, 3],
    ]
    with pytest.raises(ValueError, match="lacks the fitted column 'a'"):
        as_typed_table(build({"b": other, "c": other}), like=old.columns)


@pytest.mark.parametrize("build", [*FRAMES, pl.LazyFrame])
def test_any_name_is_a_name(build):
    frame = build({"": [1.5, None, 2], "^a.*$": [1, 2, None], "ab": [3.0, 4, 5]})
    table, typed = as_table(frame), as_typed_table(frame)
    np.testing.assert_array_equal(table.values, [[1.5, 1, 3], [np.nan, 2, 4], [2, np.nan, 5]])
    filled = np.nan_to_num(table.values)
    for result in (table.wrap(filled), with_fills(typed, filled)):
        assert list(as_table(result).column_labels) == ["", "^a.*$", "ab"]
        np.testing.assert_array_equal(as_table(result).values, filled)


@pytest.mark.parametrize("build", FRAMES)
@pytest.mark.parametrize("spell", [lambda day: day, str])
def test_an_open_end_stays_and_is_no_quantity(build, spell):
    days = [dt.date(9999, 12, 31), dt.date(2021, 1, 1), None, dt.date(2021, 1, 3)]
    typed = as_typed_table(build({"end": [day and spell(day) for day in days]}))
    assert typed.holes()[:, 0].tolist() == [False, False, True, False]
    filled = with_fills(typed, np.full((4, 1), np.nanmean(typed.table.values)))
    days[2] = dt.date(2021, 1, 2)
    assert cells_of(filled) == list(map(spell, days))


def test_a_day_that_has_no_midnight():
    days = pd.date_range("2022-09-09", periods=5).tz_localize(
        "America/Santiago", nonexistent="shift_forward"
    )
    seconds = as_typed_table(pd.DataFrame({"day": days})).table.values
    for lacking in (2, 3):
        typed = as_typed_table(pd.DataFrame({"day": days.where(np.arange(5) != lacking)}))
        assert with_fills(typed, seconds + 5000)["day"].tolist() == days.tolist()


@pytest.mark.parametrize("build", [*FRAMES, lambda cells: np.array([*cells.values()]).T])
def test_an_empty_column_is_named_and_stays_empty(build):
    X = build({"a": [np.nan] * 3, "b": [1.5, np.nan, 2.0]})
    typed, fills = as_typed_table(X, drop_empty=True), np.array([[1.5], [7], [2]])
    with pytest.warns(km.DataWarning, match="column ('a'|0)\\."):
        typed.warn_of_empty()
    assert typed.holes().sum() == 4
    for empty in (np.nan, 0.0):
        filled = as_table(with_fills(typed, fills, empty=empty)).values
        np.testing.assert_array_equal(filled, np.column_stack([[empty] * 3, fills]))
    new = as_typed_table(build({"a": [4.0], "b": [np.nan]}), like=typed.columns)
    assert as_table(with_fills(new, fills[1:2], empty=0.0)).values.tolist() == [[4, 7]]


def test_an_ordered_category_keeps_its_order():
    order, cells = ["low", "mid", "high"], ["high", "low", None, "mid"]
    for series in (
        pd.Series(pd.Categorical(cells, order, True)),
        pl.Series(cells, dtype=pl.Enum(order)),
    ):
        (column,) = as_typed_table(series.to_frame("x")).columns
        assert column.is_ordered and list(column.levels) == order


def test_ids_free_text_and_empty_columns_are_unused():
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
