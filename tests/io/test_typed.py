"""Columns get their kinds in a frame, and go back to a file as they came."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from kernmend._tables.table import as_table
from kernmend.io import ReadOptions, from_long, read_table
from kernmend.io.filling import filled_output
from kernmend.io.writing import write

KEPT = ReadOptions(keep_cells=True)
MIXED = """ID,smoker,sex,site,seen,note,weight
A,TRUE,f,,2024-01-31,,61.5
B,,m,,,x,82
C,FALSE,,,2024-01-31,x,70.5
D,FALSE,NA,,2024-02-02,x,
E,FALSE,m,,2024-02-02,x,90
"""


def frame_output(table, filled):
    return filled_output(table, table.column_types(), table.frame(), filled)


def test_a_mixed_table_goes_in_and_out(saved, capsys):
    table = read_table(saved(MIXED), ReadOptions(text_columns="note", keep_cells=True))
    frame = table.frame()
    assert list(frame) == ["smoker", "sex", "seen", "weight"]
    assert [dtype.kind for dtype in frame.dtypes] == ["b", "O", "M", "f"]
    assert frame.isna().sum().tolist() == [1, 1, 1, 1]  # Here, holes are not spelled NA.
    fills = {"smoker": True, "sex": "m", "seen": pd.Timestamp("2024-02-01 03:00"), "weight": 7.5}
    write(frame_output(table, frame.fillna(fills)))
    assert capsys.readouterr().out.splitlines()[1:5] == [
        "A,TRUE,f,,2024-01-31,,61.5",
        "B,TRUE,m,,2024-02-01,x,82",
        "C,FALSE,m,,2024-01-31,x,70.5",
        "D,FALSE,NA,,2024-02-02,x,7.5",
    ]


def test_text_has_the_holes_that_the_numbers_have(saved):
    table = read_table(saved("x,drug\n1,NA\nNA,None\n3,None\n4,aspirin\n"))
    assert table.frame()["drug"].isna().tolist() == [True, False, False, False]


def test_a_table_of_categories_alone(saved):
    table = read_table(saved("a\tb\nx\tu\nx\t?\ny\tu\n"), ReadOptions(allow_text_only=True))
    assert table.frame().fillna("hole").to_dict("list") == {"a": [*"xxy"], "b": ["u", "hole", "u"]}


def test_filled_parquet_columns_keep_their_types(tmp_path):
    columns = {
        "n": pa.array([1, None, 1], pa.uint8()),
        "flag": [True, None, True],
        "kind": pa.array(["a", None, "a"]).dictionary_encode(),
        "day": pa.array([5, None, 5], pa.date32()),
        "at": pa.array([5, None, 5], pa.timestamp("ms", "Europe/Paris")),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet", KEPT)
    write(frame_output(table, table.frame().ffill()), tmp_path / "b.parquet")
    assert pq.read_table(tmp_path / "b.parquet").equals(pa.table(columns).take([0, 0, 0]))


def test_distinct_dates_with_a_hole_are_no_labels(saved):
    path = saved("s,d,x\na,2024-01-31,1\na,,2\nb,2024-02-02,3\n")
    assert read_table(path, ReadOptions(allow_text_only=True)).frame()["d"].dtype.kind == "M"


def test_what_is_no_category_is_a_hole_however_the_numbers_spell_theirs(saved):
    table = read_table(saved("x,region\n1,NA\n,N/A\n3,?\n4,EU\n5,EU\n"))
    assert table.frame()["region"].isna().tolist() == [False, True, True, False, False]


def test_a_category_named_average_is_no_footer(saved):
    rows = "price,quality\n1.5,good\n2.5,average\n3.5,poor\n"
    assert len(read_table(saved(rows + "4.5,average\n")).values) == 4
    assert len(read_table(saved(rows + "7.5,Total\n")).values) == 3


def test_words_that_recur_are_no_header(saved):
    baskets = read_table(saved("ann,tea\nann,jam\nbob,tea\n"), ReadOptions(long="1,2"))
    assert baskets.values.toarray().tolist() == [[1, 1], [1, 0]]


def test_a_column_chosen_by_name_does_not_label_the_rows(saved):
    options = ReadOptions(columns="colour,x", allow_text_only=True)
    assert list(read_table(saved("colour,x\nred,1\nblue,2\n"), options).frame()) == ["colour", "x"]


def test_long_parquet_integers_keep_every_digit(tmp_path):
    stored = pa.table({"x": [1.5, 2.5, 3.5], "account": [2**60 + 1, 2**60 + 1, 7]})
    pq.write_table(stored, tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet", KEPT)
    write(frame_output(table, table.frame()), tmp_path / "b.parquet")
    assert pq.read_table(tmp_path / "b.parquet").equals(stored)


def test_unlisted_cells_stay_missing_in_slices_and_copies():
    ratings = from_long([("a", "x", 5), ("a", "y", 3), ("b", "x", 4)], 1, 2, 3)
    for same in (ratings.copy(), ratings[:2], ratings.astype("float32"), ratings * 1, ratings.T.T):
        assert np.isnan(as_table(same).values).tolist() == [[False, False], [False, True]]
    assert list(as_table(ratings.T).row_labels) == ["x", "y"]
    assert (ratings.sum(axis=0) == [9, 3]).all()
