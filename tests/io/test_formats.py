"""Workbooks, Parquet, NumPy and LIBSVM files."""

import datetime
import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import kernmend as km
from kernmend.io import ReadOptions, arrays, read_matrix, read_table

ROWS = [["id", "x", "y"], ["007", 1.234, 2], ["NA", None, 4.5]]
VALUES = [[1.234, 2], [np.nan, 4.5]]


def workbook(**sheets):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(stream)
    return stream.getvalue()


def edited(content, old, new):
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(stream, "w") as target:
        assert old in source.read("xl/worksheets/sheet1.xml")
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return stream.getvalue()


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [["Report"], [], *ROWS, [], ["Source: us"]],
        [[], *([None, *row] for row in ROWS)],
        [*ROWS[:2], ["NA", "n/a", "4,5"]],  # Text with a decimal comma leaves 1.234 alone.
    ],
)
def test_workbook(saved, rows):
    table = read_table(saved(workbook(data=rows), "any name"))
    assert_array_equal(table.values, VALUES)
    assert (table.row_names, table.column_names) == (["007", "NA"], ["x", "y"])


def test_workbook_sheets(saved):
    path = saved(workbook(notes=[["Version", 2]], data=ROWS, more=[[7, 8]]))
    assert "sheet 'data' (--sheet selects 'notes', 'more')" in read_table(path).notes
    for part in ("more", "3"):
        assert_array_equal(read_table(path, ReadOptions(part=part)).values, [[7, 8]])
    with pytest.raises(ValueError, match="no sheet 'x'"):
        read_table(path, ReadOptions(part="x"))


def test_formulas_give_their_stored_result_and_never_a_silent_hole(saved):
    content = workbook(data=[*ROWS, ["=c", "=1+2", 5]])
    with pytest.raises(ValueError, match=r"row 4, column 2 \('x'\): '=1\+2'"):
        read_table(saved(content))
    table = read_table(saved(edited(content, b"<f>1+2</f><v />", b"<f>1+2</f><v>3</v>")))
    assert (table.values[2, 0], table.row_names[2]) == (3, "=c")


def test_workbook_with_a_wrong_stated_size_is_read_whole(saved):
    content = edited(workbook(data=ROWS), b'ref="A1:C3"', b'ref="A1:B2"')
    assert_array_equal(read_table(saved(content)).values, VALUES)


def test_workbook_dates_and_padded_ids_are_text(tmp_path):
    book = openpyxl.Workbook()
    for row in (["who", "when", "x"], [7, datetime.date(2024, 1, 31), 1.5]):
        book.active.append(row)
    book.active["A2"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx")
    assert [column.cells[0] for column in table.text_columns] == ["007", "2024-01-31"]


def test_parquet_keeps_types_and_the_index(tmp_path):
    frame = pd.DataFrame(
        {
            "x": pd.array([1, None], "Int64"),
            "when": pd.to_datetime(["2024-01-31", "2024-02-01"]),
            "flag": [True, False],
            "typed": ["1.5", "n/a"],
            "kind": pd.Categorical(["a", "a"]),
        },
        index=["007", "NA"],
    )
    frame.to_parquet(tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet")
    assert_array_equal(table.values, [[1, 1, 1.5], [np.nan, 0, np.nan]])
    assert table.row_names == ["007", "NA"]
    assert table.text_columns[1].cells.dtype.kind == "M"


def test_parquet_stray_word(tmp_path):
    pd.DataFrame({"x": ["1", "oops", "3"], "y": [1, 2, 3]}).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="row 2, column 'x': 'oops'"):
        read_table(tmp_path / "a.parquet")


def test_parquet_matrix(tmp_path):
    pd.DataFrame([[0.5, 1], [2, 0.5]], ["a", "b"], ["b", "a"]).to_parquet(tmp_path / "a.parquet")
    assert_array_equal(read_matrix(tmp_path / "a.parquet").values, [[1, 0.5], [0.5, 2]])


def test_a_large_npy_is_mapped(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", np.eye(3))
    assert not isinstance(read_matrix(tmp_path / "a.npy").values, np.memmap)
    monkeypatch.setattr(arrays, "_MAPPED_FROM", 72)
    assert isinstance(read_matrix(tmp_path / "a.npy").labelled(), np.memmap)


def test_npz_keys(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, pixels=VALUES, labels=[0, 1])
    assert_array_equal(read_table(path).values, VALUES)
    np.savez(path, first=VALUES, second=np.eye(2))
    with pytest.raises(ValueError, match=r"--key.*'first', 'second'"):
        read_table(path)
    assert_array_equal(read_table(path, ReadOptions(part="second")).values, np.eye(2))


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_array, sparse.bsr_array])
@pytest.mark.parametrize(
    ("part", "at", "value"),
    [("indices", 1, 10**6), ("indices", 1, -1), ("indptr", -1, 0), ("indptr", 1, 10**6)],
)
def test_sparse_indices_are_checked(tmp_path, form, part, at, value):
    matrix = form(np.eye(3))
    sparse.save_npz(tmp_path / "a.npz", matrix)
    assert_array_equal(read_table(tmp_path / "a.npz").values.toarray(), np.eye(3))
    getattr(matrix, part)[at] = value
    sparse.save_npz(tmp_path / "a.npz", matrix)
    with pytest.raises(ValueError, match=f"sparse.*{part}"):
        read_table(tmp_path / "a.npz")
    with pytest.raises(ValueError, match=f"{part} of X"):
        km.affinity(matrix)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[{}]]), "npy"),
        (np.ones(3), "2-D"),
        (np.ones((2, 2), complex), "real numbers"),
    ],
)
def test_unusable_arrays(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / "a.npy")


def test_options_that_would_be_ignored_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.eye(2))
    with pytest.raises(ValueError, match="--skip-rows does not apply"):
        read_table(tmp_path / "a.npy", ReadOptions(skip_rows=1))


LIBSVM = b"# digits\n-1\n+1 1:0.5 3:nan\n2 qid:7 2:4 # remark\n"


@pytest.mark.parametrize(
    "content",
    [
        LIBSVM,
        gzip.compress(LIBSVM, mtime=0),
        b"\xef\xbb\xbf" + LIBSVM,
        LIBSVM.replace(b"\n", b"\r"),
    ],
)
def test_libsvm(saved, content):
    table = read_table(saved(content, "a9a"))
    assert_array_equal(table.values.toarray(), [[0, 0, 0], [0.5, 0, np.nan], [0, 4, 0]])
    assert table.text_columns[0].cells.tolist() == ["-1", "1", "2"]


def test_libsvm_error_names_the_line(saved):
    with pytest.raises(ValueError, match=r"line 5 \('1 2:x'\)"):
        read_table(saved(LIBSVM + b"1 2:x\n"))
