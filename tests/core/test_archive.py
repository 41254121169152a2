import datetime as dt
import enum
import io
import json
import pickle
import zipfile
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from kernmend._core.archive import OutdatedError, pack, read_archive, unpack, write_archive
from kernmend._core.resources import Resources

BERLIN = ZoneInfo("Europe/Berlin")
DAYS = pd.date_range("2021-03-27", periods=3, tz=BERLIN)
CELLS = [
    *(None, True, 2**70, 0.1, -np.inf, "\ud800=1", b"\0a\0", 1j, (1, ("a",)), [[], {}]),
    *({(1, 2): 3, None: [4], 5: "array"}, ["array", 0], range(1, 7, 2), slice(2)),
    *(np.float32(0.1), np.int8(3), np.bool_(True), np.datetime64("2020-01"), np.dtype(">f4")),
    *(Decimal("1.50"), Fraction(1, 3), UUID(int=7), dt.date(2020, 2, 29), dt.time(1, 2, 3, 4)),
    *(dt.timedelta(-1, 2, 3), dt.datetime(2021, 10, 31, 2, 30, tzinfo=BERLIN, fold=1)),
    *(dt.datetime(1, 1, 1), dt.datetime(2000, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=2)))),
    *(pd.NA, pd.NaT, DAYS[2], pd.Timestamp("2020-01-01 00:00:00.000000001"), pd.Timedelta(5)),
    *(pd.Period("2020Q3"), pd.Interval(0, 1.5, "left"), Resources(2, 10**9)),
    *(pl.Enum(["b", "a"]), pl.Datetime("ms", "UTC"), pl.Decimal(9, 2), pl.Int8()),
    *(pa.dictionary(pa.int8(), pa.string(), True), pa.timestamp("ms", "UTC")),
]
COLUMNS = [
    pd.Series([0.5, np.nan, 2], dtype="float32"),
    pd.Series(["a", None, "NA"]),
    pd.Series(["a", None, "b"], dtype="string"),
    pd.Series(["a", None, "b"], dtype=object),
    pd.Series([(1, 2), Decimal(1), dt.date.min], dtype=object),
    pd.Series([2**62 + 1, None, 3], dtype="Int64"),
    pd.Series([True, None, False], dtype="boolean"),
    pd.Series([1.5, None, 0], dtype=pd.SparseDtype(float, 0.0)),
    pd.Series([1, None, 3], dtype=pd.ArrowDtype(pa.int16())),
    pd.Series(pd.Categorical(["b", None, "a"], ["b", "z", "a"], ordered=True)),
    pd.Series(pd.cut([1, 5, np.nan], 2)),
    pd.Series(pd.period_range("2020-01", periods=3, freq="M")),
    pd.Series(pd.interval_range(0, 3)),
    pd.Series(DAYS),
    pd.Series(DAYS - DAYS[0]),
]
INDEXES = [
    *(
        pd.Index(column, tupleize_cols=False, name="x")
        for column in COLUMNS
        if column.dtype != "Sparse[float64, 0.0]"
    ),
    *(DAYS, pd.RangeIndex(2, 8, 2, name=1), pd.MultiIndex.from_arrays([DAYS, ["a", None, "a"]])),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.npz"


def reopened(tree, path):
    write_archive(path, "model", 1, tree)
    return read_archive(path, "model", 1)


def test_cells_keep_their_value_and_type(path):
    for found, cell in zip(reopened(CELLS, path), CELLS, strict=True):
        assert (type(found), repr(found)) == (type(cell), repr(cell))


def test_arrays_keep_their_layout_and_are_stored_once(path):
    columns = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    forms = [sparse.csr_array(columns), sparse.csc_matrix(columns), sparse.coo_array(columns)]
    first, second, objects, *others = reopened(
        [columns, columns, columns.astype(object), *forms], path
    )
    assert first is second and first.flags.f_contiguous and objects.dtype == object
    assert list(map(type, others)) == list(map(type, forms))
    for found in (first, objects, *(form.toarray() for form in others)):
        assert found.tolist() == columns.tolist()


def test_frames_and_labels_come_back_as_they_were(path):
    frame = pd.concat(COLUMNS, axis=1, keys=[j % 5 for j in range(len(COLUMNS))]).set_axis(DAYS)
    polars = pl.DataFrame(
        {
            "a": pl.Series([Decimal("1.5"), None], dtype=pl.Decimal(9, 1)),
            "b": pl.Series(["x", None], dtype=pl.Enum(["y", "x"])),
        }
    )
    arrow = pa.table({"a": pa.array(["x", None]).dictionary_encode()})
    found = reopened([frame, polars, arrow, COLUMNS[9], INDEXES], path)
    pd.testing.assert_frame_equal(found[0], frame, check_exact=True)
    assert found[1].equals(polars) and found[1].schema == polars.schema and found[2].equals(arrow)
    pd.testing.assert_series_equal(found[3], COLUMNS[9])
    for index, expected in zip(found[4], INDEXES, strict=True):
        pd.testing.assert_index_equal(index, expected, exact=True)


@pytest.mark.parametrize("value", [print, object(), enum.Enum("Side", "left").left, Counter()])
def test_another_kind_of_value_is_refused_and_the_old_file_kept(path, value):
    reopened("old", path)
    with pytest.raises(TypeError, match=f"{type(value).__name__} cannot be saved"):
        write_archive(path, "model", 1, [value])
    assert read_archive(path, "model", 1) == "old"
    assert list(path.parent.iterdir()) == [path]


def test_a_newer_version_and_another_kind_are_named(path):
    write_archive(path, "model", 2, None)
    with pytest.raises(ValueError, match=r"newer kernmend .* format 2"):
        read_archive(path, "model", 1)
    with pytest.raises(ValueError, match="no saved table: it holds a model"):
        read_archive(path, "table", 2)


def test_damage_is_an_error_or_harmless(path):
    write_archive(path, "model", 1, [np.arange(3), "text"])
    whole = path.read_bytes()
    for i in range(0, len(whole), 7):
        for damaged in (whole[:i], whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :]):
            path.write_bytes(damaged)
            try:
                array, text = read_archive(path, "model", 1)
            except ValueError as error:
                assert "is damaged" in str(error)
            else:
                assert (array.tolist(), text) == ([0, 1, 2], "text")


@pytest.mark.parametrize(
    "tree",
    [
        ["dataclass", "pstats", "FunctionProfile", {}],
        ["dataclass", "kernmend.__main__", "main", {}],
        ["dataclass", "kernmend._core.resources", "resolve_threads", {}],
        ["dataclass", "kernmend._core.resources", "Resources", {"n_threads": 1}],
    ],
)
def test_only_a_dataclass_of_today_is_built(tree):
    with pytest.raises(OutdatedError):
        unpack(json.dumps(tree), [])


def test_a_sparse_matrix_that_points_outside_itself_is_refused():
    text, (data, indices, starts) = pack(sparse.csr_array(np.eye(2)))
    with pytest.raises(ValueError, match="ind"):
        unpack(text, [data, indices + 5, starts])


def test_a_pickled_member_is_not_opened(path, monkeypatch):
    write_archive(path, "model", 1, None)
    member = io.BytesIO()
    np.save(member, np.array([None]))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("0.npy", member.getvalue())
    monkeypatch.setattr(pickle, "load", lambda *_, **__: pytest.fail("it was unpickled"))
    with pytest.raises(ValueError, match="is damaged"):
        read_archive(path, "model", 1)
