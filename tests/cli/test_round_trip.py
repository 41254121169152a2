"""An observed cell comes back as it came in, and a fill is spelled like its column."""

import csv
import datetime as dt
import re
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kernmend.io import ReadOptions, read_table
from kernmend.io.filling import filled_output

ROWS = 16


def day(k):
    return dt.datetime(2024, 3, 13, 8) + dt.timedelta(days=k % 15)


def european(text):
    return text.translate(str.maketrans(".,", ",."))


# How a whole number below 1000 becomes a cell, and what a fill has to look like.
SPELLINGS = {
    "padded": (lambda k: f"{k / 4:.3f}0", r"\d+\.\d{4}"),
    "shortest": (lambda k: f"{k / 4 + 0.25:g}", r"\d+(\.\d?[1-9])?"),
    "count": (str, r"\d+"),
    "whole": (lambda k: f"{k}.0", r"\d+\.0"),
    "percent": (lambda k: f"{k}%", r"\d+%"),
    "price": (lambda k: f"-${1000 + 7.5 * k:,.2f}", r"-\$\d,\d{3}\.\d\d"),
    "loss": (lambda k: f"({k + 0.5})", r"\(\d+\.\d\)"),
    "euro": (lambda k: european(f"{1000 + 7.5 * k:,.2f} €"), r"\d\.\d{3},\d\d €"),
    "tiny": (lambda k: f"{(k + 1) * 1e-9:.2E}", r"\d\.\d\dE-0\d"),
    "spaced": (lambda k: f"  {k / 2 + 0.1:.1f} ", r"  \d+\.\d "),
    "flag": (lambda k: "TRUE" if k % 2 else "FALSE", "TRUE|FALSE"),
    "word": (lambda k: [" a, b ", 'c "d"', "e\r\nf"][k % 3], ' a, b |c "d"|e\r\nf'),
    "formula": (lambda k: ["'=A1", "''@b", "+"][k % 3], r"'=A1|''@b|\+"),
    "zeros": (lambda k: f"0{k % 3}", "0[012]"),
    "phone": (lambda k: f"+493055500{k % 3}", r"\+493055500[012]"),
    "day": (lambda k: f"{day(k):%d/%m/%Y}", r"\d\d/03/2024"),
    "american": (lambda k: f"3/{day(k).day}/2024", r"3/\d\d/2024"),
    "zulu": (lambda k: f"{day(k):%Y-%m-%dT%H:%M:%S}.000Z", r"2024-03-\d\dT08:00:00\.000Z"),
    "ancient": (lambda k: f"{day(k):1024-%m-%d}", r"1024-03-\d\d"),
    "digits": (lambda k: f"{day(k) + dt.timedelta(9):%Y%m%d}", r"20240(3[23]\d|40[1-9])"),
}
PARQUET = {
    "byte": (lambda k: k % 256, pa.uint8()),
    "huge": (lambda k: 2**62 + k % 3, pa.int64()),
    "single": (lambda k: k / 7, pa.float32()),
    "double": (lambda k: k / 7, pa.float64()),
    "money": (lambda k: Decimal(k * 110) / 100, pa.decimal128(9, 2)),
    "key": (lambda k: Decimal(10**20 + k % 3), pa.decimal128(38, 0)),
    "flag": (lambda k: k % 2 == 0, pa.bool_()),
    "word": (lambda k: [" a", "_x0020_", "=1"][k % 3], pa.large_string()),
    "level": (lambda k: "abc"[k % 3], pa.dictionary(pa.int32(), pa.string())),
    "bytes": (lambda k: bytes([255, k % 3]), pa.binary()),
    "numeral": (lambda k: f"{k / 2:.2f}", pa.string()),
    "spelled": (lambda k: f"{day(k):%Y-%m-%d}", pa.string()),
    "day": (lambda k: day(k).date().replace(year=1024), pa.date32()),
    "far": (lambda k: day(k).replace(year=2999), pa.timestamp("us")),
    "zoned": (day, pa.timestamp("ms", "Europe/Paris")),
    "span": (lambda k: dt.timedelta(hours=k), pa.duration("us")),
}
SHEET = {
    "real": (lambda k: k / 4 + 0.125, "0.0%"),
    "count": (lambda k: k, "General"),
    "shown": (lambda k: k % 3, "000"),
    "numeral": (lambda k: f"{k / 2:.2f}", "@"),
    "flag": (lambda k: k % 2 == 0, "General"),
    "word": (lambda k: [" a", "b ", "007"][k % 3], "General"),
    "when": (day, "dd/mm/yyyy hh:mm"),
    "clock": (lambda k: dt.time(k % 3 + 1), "h:mm"),
}


def draw(seed, kinds):
    """Return some of the kinds of column in a random order, with None in three cells of each."""
    rng = np.random.default_rng(seed)
    columns = {}
    for name in rng.permutation(list(kinds))[: 2 * len(kinds) // 3].tolist():
        holes = rng.choice(np.arange(1, ROWS), 3, replace=False)
        cells = map(kinds[name][0], rng.integers(1000, size=ROWS).tolist())
        columns[name] = [None if row in holes else cell for row, cell in enumerate(cells)]
    return columns


def impute(run, source, target):
    outcome = run(f"impute {source} --method mean -o {target}")
    assert outcome.status == 0 and "; 0 holes left" in outcome.err, outcome.err


@pytest.mark.parametrize("seed", range(6))
def test_text(run, seed):
    columns = draw(seed, SPELLINGS)
    name, delimiter = [("a.csv", ","), ("a.tsv", "\t"), ("a.csv", ";")][seed % 3]
    with open(name, "w", newline="", encoding="utf-8") as file:
        rows = [columns, *zip(*columns.values(), strict=True)]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    impute(run, name, name)
    with open(name, newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter=delimiter))
    assert list(rows[0]) == list(columns)
    for name, cells in columns.items():
        for cell, row in zip(cells, rows, strict=True):
            assert re.fullmatch(re.escape(cell) if cell else SPELLINGS[name][1], row[name]), name


@pytest.mark.parametrize("seed", range(4))
def test_parquet(run, seed):
    columns = draw(seed, PARQUET)
    table = pa.table({name: pa.array(cells, PARQUET[name][1]) for name, cells in columns.items()})
    pq.write_table(table.replace_schema_metadata({"source": "survey"}), "a.parquet")
    given = pq.read_table("a.parquet")
    impute(run, "a.parquet", "b.parquet")
    filled = pq.read_table("b.parquet")
    assert filled.schema.equals(given.schema) and filled.schema.metadata[b"source"] == b"survey"
    for name in columns:
        is_seen = given[name].is_valid()
        assert filled[name].filter(is_seen).to_pylist() == given[name].drop_null().to_pylist()
        assert filled[name].null_count == 0
    for name in {"spelled", "numeral"} & set(columns):
        assert all(re.fullmatch(r"2024-03-\d\d|\d+\.\d\d", c) for c in filled[name].to_pylist())
    impute(run, "a.parquet", "b.csv")
    impute(run, "a.parquet", "b.xlsx")
    for name in {"huge", "key", "word", "day"} & set(columns):
        for other in ("b.csv", "b.xlsx"):
            found = read_table(other, ReadOptions(text_columns=name, keep_cells=True))
            cells = found.original.columns[list(columns).index(name)].spelled()
            assert cells == list(map(str, filled[name].to_pylist()))


@pytest.mark.parametrize("seed", range(3))
def test_workbook(run, seed):
    columns, book = draw(seed, SHEET), openpyxl.Workbook()
    for j, (name, cells) in enumerate(columns.items(), 1):
        book.active.cell(1, j, name)
        for i, cell in enumerate(cells, 2):
            book.active.cell(i, j, cell).number_format = SHEET[name][1]
    book.save("a.xlsx")
    impute(run, "a.xlsx", "b.xlsx")
    for head, *cells in openpyxl.load_workbook("b.xlsx").active.columns:
        given, shown_as = columns.pop(head.value), SHEET[head.value][1]
        for old, new in zip(given, cells, strict=True):
            assert old in (None, new.value)
            assert (type(new.value), new.number_format) == (type(given[0]), shown_as)
    assert not columns


@pytest.mark.parametrize("year", [2024, 9000])
def test_int96_times(run, year):
    unit = "ns" if year < 2262 else "us"
    times = pa.array(np.array([f"{year}-01-01T00:00:00.000001001"] * 3, f"datetime64[{unit}]"))
    table = pa.table({"at": times, "x": [1.5, None, 2.5]})
    pq.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    impute(run, "a.parquet", "b.parquet")
    assert pq.read_table("b.parquet")["at"].chunk(0).equals(times)


def test_a_pandas_index_and_a_decimal_code(run):
    prices = [Decimal("6.60"), Decimal("1.10"), Decimal("3.30")]
    frame = pd.DataFrame({"price": prices}, pd.Index([*"abc"], name="shop"))
    frame.to_parquet("a.parquet")
    assert run("impute a.parquet --missing 6.6 --method mean -o a.parquet").status == 0
    expected = frame.assign(price=[Decimal("2.20"), *prices[1:]])
    pd.testing.assert_frame_equal(pd.read_parquet("a.parquet"), expected)


def test_an_array_of_integers(run):
    np.save("a.npy", np.array([[2**60 + 1, 1], [3, -1], [5, 5]]))
    assert run("impute a.npy --missing -1 --method mean -o a.npy").status == 0
    assert np.load("a.npy").tolist() == [[2**60 + 1, 1], [3, 3], [5, 5]]


def test_the_types_of_one_batch_serve_the_next(tmp_path):
    (tmp_path / "a.csv").write_text("id,day,n\na,13/03/2024,1\nb,14/03/2024,2\n")
    (tmp_path / "b.csv").write_text("id,day,n\nc,01/04/2024,\nd,,4\n")
    first, second = (read_table(tmp_path / f"{x}.csv", ReadOptions(keep_cells=True)) for x in "ab")
    types = first.column_types()
    frame = second.frame_as(types)
    assert frame["day"].iloc[0] == pd.Timestamp("2024-04-01")
    columns = filled_output(second, types, frame, frame.ffill().bfill()).panel(0, 2)
    assert [c.spelled() for c in columns] == [["c", "d"], ["01/04/2024"] * 2, ["4", "4"]]
