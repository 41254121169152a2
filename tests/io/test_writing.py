"""Written files read back exactly, and a failure leaves the old file whole."""

import io
import os

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from kernmend.io import output, read_matrix, read_table
from kernmend.io.dataset import TextColumn
from kernmend.io.output import Output, columns_output, edges_output, matrix_output, table_output
from kernmend.io.writing import write

LABELS = ["007", "NA", "=1+1", 'a,"b"\tc', "Zoë"]
LABELLED = [".csv", ".tsv", ".CSV.GZ", ".tsv.bz2", ".csv.xz", ".xlsx", ".parquet"]


@pytest.fixture(autouse=True)
def small_panels(monkeypatch):
    monkeypatch.setattr(output, "_PANEL_CELLS", 12)


def matrix_of(values, labels):
    column = labels and TextColumn("id", 0, pd.Series(labels))
    return matrix_output(values, column, column)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("suffix", [*LABELLED, ".npy", ".npz"])
def test_matrix_keeps_every_digit(tmp_path, suffix, dtype):
    values = np.random.default_rng(0).normal(size=(5, 5)).astype(dtype)
    values[1, 2] = np.nan
    for labels in (LABELS, None):
        write(matrix_of(values, labels), tmp_path / f"a{suffix}")
        matrix = read_matrix(tmp_path / f"a{suffix}")
        assert_array_equal(matrix.values, values)
        if labels and suffix in LABELLED:
            assert matrix.row_names == labels


def test_labels_are_never_formulas(tmp_path):
    write(matrix_of(np.eye(5), LABELS), tmp_path / "a.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert [(sheet[at].value, sheet[at].data_type) for at in ("A4", "D1")] == [("=1+1", "s")] * 2
    assert sheet["B2"].data_type == "n"


def test_text_columns_keep_their_places(saved, capsys):
    table = read_table(saved("x,id,kind,y,note\n1,a,k,,\n2,b,k,3.5,ok\n"))
    write(table_output(table, np.nan_to_num(table.values)))
    assert capsys.readouterr().out == "x,id,kind,y,note\n1,a,k,0,\n2,b,k,3.5,ok\n"


def test_npz_keeps_names_and_text(saved, tmp_path):
    table = read_table(saved("id,x\n007,1\n"))
    write(table_output(table, table.values), tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as stored:
        assert {key: stored[key].tolist() for key in stored} == {
            "values": [[1]],
            "id": ["007"],
            "columns": ["x"],
        }


def test_libsvm_round_trip(saved, tmp_path):
    table = read_table(saved("-1 1:0.1 3:2.0\n2 2:4.0\n"))
    write(table_output(table, table.values.toarray()), tmp_path / "a.libsvm")
    assert (tmp_path / "a.libsvm").read_text() == "-1 1:0.1 3:2.0\n2 2:4.0\n"


def test_edge_list(capsys):
    ends = np.array([0, 1]), np.array([1, 0]), np.array([0.5, 0.25])
    write(edges_output(*ends, "affinity", None, None))
    labels = TextColumn("", 0, pd.Series(["a", "b"]))
    write(edges_output(*ends, "affinity", labels, labels))
    header = "source,target,affinity\n"
    assert capsys.readouterr().out == f"{header}0,1,0.5\n1,0,0.25\n{header}a,b,0.5\nb,a,0.25\n"


@pytest.mark.parametrize("suffix", [*LABELLED, ".npy"])
def test_failure_leaves_the_old_file_whole(saved, tmp_path, suffix):
    def rows(start, stop):
        if start:
            raise OSError("disk full")
        return [np.ones((stop, 6))]

    path = saved("old", f"a{suffix}")
    with pytest.raises(OSError, match="disk full"):
        write(Output(None, (6, 6), rows), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_unknown_format_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"end its name in \.csv"):
        write(columns_output(None, [np.eye(2)]), tmp_path / "a.xls")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_npy_goes_into_a_named_pipe(tmp_path):
    values = np.arange(36.0).reshape(6, 6)
    os.mkfifo(path := tmp_path / "a.npy")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write(matrix_output(values, None, None), path)
        assert_array_equal(np.load(io.BytesIO(pipe.read())), values)
