"""Real files that once gave a wrong answer quietly, or a message that did not help."""

import datetime
import io
import re
import shlex
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import kernmend as km
from kernmend.io import ReadOptions, from_long, read_matrix, read_table

CORRELATION = [[1, 0.6, 0.3], [0.6, 1, 0.5], [0.3, 0.5, 1]]
DISTANCES = [[0, 0.3, 0.7], [0.3, 0, 0.5], [0.7, 0.5, 0]]
RATINGS = """userId,movieId,rating,timestamp
1,10,5.0,1500000001
1,20,1.0,1500000002
2,10,1.0,1500000003
2,20,5.0,1500000004
3,10,4.5,1500000005
3,20,1.5,1500000006
"""
RETURNS = """,Farms,Drinks,Clinics
195001,1.21,-99.99,-99.99
195002,-2.40,-99.99,-99.99
195003,0.75,-99.99,-99.99
195004,3.10,2.80,-3.00
195005,-1.65,-1.90,1.40
195006,0.40,0.10,-0.20
195007,2.25,2.60,-2.10
195008,-3.05,-2.70,3.30
"""
PROTEINS = """Protein IDs|Peptide counts|LFQ intensity A|LFQ intensity B|Score|Evidence IDs
P1;P2;P3|5;5;4|5100|0|1.5|0;1;2;3;4;5;6;7;8;9;10;11;12;13;14;15;16;17;18;19;20;21;22
P9|7|0|880|2.5|100;101;102;103;104;105;106;107;108;109;110;111
P10;P11;P14|2;2;1|730|650|3.5|200;201;202;203;204;205;206;207;208;209;210;211;212;213
P12|3|91|0|4.5|300;301;302;303;304;305;306;307
P13|9|4400|3900|5.5|400;401;402;403;404;405;406;407;408;409
"""


def put(content, name="in.csv"):
    Path(name).write_text(content)
    return name


def advised(outcome, *flags):
    """Return the flags that a message advises, with their values."""
    found = [re.search(rf"{flag} \S+?(?=[;.)]*(\s|$))", outcome.err)[0] for flag in flags]
    return " ".join(shlex.split(" ".join(found)))


@pytest.mark.parametrize(
    "content",
    [
        "3\nant   0.0 0.3 0.7\nbee   0.3 0.0 0.5\ncow   0.7 0.5 0.0\n",
        "    3\r\nant\r\nbee\t0.3\r\ncow\t0.7\t0.5\r\n\r\n",
        "3\nant 0\nbee .3 0\ncow .7 .5 0\n",
        "3\nant .3 .7\nbee .5\ncow\n",
        "3\nant 0.0 0.3\n  0.7\nbee 0.3 0.0\n  0.5\ncow 0.7 0.5\n  0.0\n",
        ",ant,bee,cow\nant,0,0,0\nbee,.3,0,0\ncow,.7,.5,0\n",
    ],
)
def test_distances_are_read_and_named(run, content):
    matrix = read_matrix(put(content))
    assert_array_equal(matrix.values, DISTANCES)
    assert matrix.row_names == ["ant", "bee", "cow"]
    assert "nearest_distances" in run("calibrate in.csv").err


def test_phylip_names_with_spaces_and_a_triangle_that_is_none(run):
    assert read_matrix(put("2\nHomo_sapie0.0 0.4\nPan       0.4 0.0\n")).values[0, 1] == 0.4
    assert read_matrix(put("2\nH. sap 1  0 4\nP. pan    4 0\n")).row_names == ["H. sap 1", "P. pan"]
    assert_array_equal(
        read_matrix(put("2\n1 2\n0 1 3\n")).values, [[2, 1, 0], [1, 2, 1], [0, 1, 3]]
    )


def test_covariance(run):
    put(",a,b,c\na,10000,90,0.09\nb,90,1,0.0005\nc,0.09,0.0005,0.000001\n")
    assert "--covariance" in run("calibrate in.csv").err
    outcome, expected = run("calibrate in.csv --covariance"), read_matrix("in.csv").labelled()
    assert "warning" not in outcome.err
    assert_allclose(outcome.frame(), km.nearest_covariance(expected), rtol=1e-12)
    assert run("calibrate in.csv --covariance -o out.npz").status == 0
    assert list(run("calibrate out.npz").frame().index) == ["a", "b", "c"]
    run("calibrate in.csv --covariance --diagonal 1").assert_refused("--diagonal")


@pytest.mark.parametrize("name", ["in.csv", "in.parquet", "in.npy"])
def test_the_advised_flag_removes_a_code(run, name):
    frame = pd.read_csv(put(RETURNS), index_col=0).astype(np.float32)
    frame.to_parquet("in.parquet")
    np.save("in.npy", frame.to_numpy())
    command = f"affinity {name} --metric pearson --between columns --estimator pairwise"
    outcome = run(f"{command} {advised(run(command), '--missing')} -o out.npy")
    assert "warning" not in outcome.err
    assert np.load("out.npy")[1, 2] == pytest.approx(-0.983, abs=1e-3)


@pytest.mark.parametrize(
    "content",
    [RATINGS, RATINGS.replace("Id", "").replace(",", ";"), re.sub(r"(?m)^(\d)", r"u\1", RATINGS)],
)
def test_the_advised_flag_pivots_a_long_table(run, content):
    flag = advised(run(f"affinity {put(content)} --neighbors 1"), "--long")
    outcome = run(f"affinity in.csv {flag} --neighbors 1")
    assert "warning" not in outcome.err
    assert outcome.out.splitlines()[1].split(",")[1].endswith("3")


def test_a_group_beside_whole_numbers_is_no_long_table(run):
    put("kind,length,weight\nx,12,1.5\nx,14,2.5\nx,17,3.5\ny,12,1.1\ny,19,4.5\ny,21,5.5\n")
    assert "warning" not in run("affinity in.csv").err


def test_cells_that_are_not_listed(run):
    put("who,what,n,note\na,x,3,\na,y,4,?!\nb,x,0,\nb,z,2,\nc,y,1,\nc,z,1,\nc,x,1,\nc,x,1,\n")
    wide = pd.DataFrame([[3, 4, np.nan], [0, np.nan, 2], [1, 1, 1]], [*"abc"], [*"xyz"])
    table = read_table("in.csv", ReadOptions(long=("who", "what", "n")))
    assert sparse.issparse(table.values) and table.values.nnz == 7
    expected = km.affinity(wide, "inner").to_frame()
    for X in (table, table.labelled(), from_long(pd.read_csv("in.csv"), "who", "what", "n")):
        pd.testing.assert_frame_equal(
            km.affinity(X, "inner").to_frame(), expected, check_names=False
        )
    assert_allclose(run("affinity in.csv --long who,what,n --metric inner").frame(), expected)
    as_zero = run("affinity in.csv --long 1,2,3 --implicit zero").frame()
    assert_allclose(as_zero, km.affinity(wide.fillna(0)).matrix)
    baskets = run("affinity in.csv --long who,what --metric jaccard").frame()
    assert baskets.loc["a", "b"] == pytest.approx(1 / 3)
    assert_allclose(
        run("impute in.csv --long 1,2,3 --method mean").frame(), wide.fillna(wide.mean())
    )
    put("a,b,n\nu,x,1\nu,x,2\nv,y,3\n")
    run("affinity in.csv --long a,b,n").assert_refused("'u' and 'x'", "1 and with 2")


def test_a_list_of_pairs_is_a_matrix(run):
    put("first, second, r\na, b, 0.6\nc, a, 0.3\nb, c, 0.5\nc, b, 0.5\n")
    flag = advised(run("calibrate in.csv"), "--long")
    for command in ("calibrate", "shrink"):
        assert_array_equal(run(f"{command} in.csv {flag}").frame(), CORRELATION)
    pairs = from_long(
        pd.read_csv("in.csv", skipinitialspace=True), "first", "second", "r", square=True
    )
    assert_array_equal(pairs.fillna(1), CORRELATION)


def test_a_zero_triangle_is_mirrored(run):
    put(",a,b,c\na,1,0.6,0.3\nb,0,1,0.5\nc,0,0,1\n")
    for flag in ("", "--symmetrize"):
        assert_array_equal(run(f"calibrate in.csv {flag}").frame(), CORRELATION)


@pytest.mark.parametrize(("outer", "inner"), ["\t;", "\t,", "\t|", ",;", ";|", "|;"])
def test_lists_are_text_and_a_pattern_selects_the_data(run, outer, inner):
    put(PROTEINS.translate(str.maketrans("|;", outer + inner)))
    assert read_table("in.csv").column_names == ["LFQ intensity A", "LFQ intensity B", "Score"]
    assert list(read_table("in.csv").frame()) == ["LFQ intensity A", "LFQ intensity B", "Score"]
    filled = run("impute in.csv --missing 0 --columns lfq* --method mean").frame(
        sep=";" if outer == ";" else ","
    )
    assert_allclose(filled["LFQ intensity B"], [1810, 880, 650, 1810, 3900])
    assert filled["Peptide counts"].iloc[0] == inner.join("554")
    assert filled["Score"].tolist() == [1.5, 2.5, 3.5, 4.5, 5.5]
    run("impute in.csv --columns iBAQ*").assert_refused("iBAQ*", "'Score'")


def test_one_list_among_numbers_is_a_slip(run):
    put("id\tx\ty\na\t1.5\t2\nb\t1;5\t3\nc\t2.5\t4\n")
    run("impute in.csv").assert_refused("line 3", "1;5")


def test_columns_of_a_matrix_take_their_rows(run):
    put(",a1,b,a2\na1,1,.6,.3\nb,.6,1,.5\na2,.3,.5,1\n")
    assert_array_equal(run("calibrate in.csv --columns a*").frame(), [[1, 0.3], [0.3, 1]])


@pytest.mark.parametrize(
    "between",
    [
        "\nAnnual\n,2003,2004\n",
        "\n Annual returns \n,A,B\n",
        ",A,B\n",
        ",,\nyear,C,D\n",
        "\nAnnual\n\nyear,C,D\n",
    ],
)
def test_two_tables(run, between):
    first = "Monthly returns\n\n,A,B\n200001,1.5,0.2\n200002,-0.7,0.9\n200003,2.1,-1.1\n"
    refusal = run(f"affinity {put(first + between + '2000,12.5,3.1' + chr(10) + '2001,-4.2,6.6')}")
    refusal.assert_refused("second table")
    for flag, size in (("--skip-footer", 3), ("--skip-rows", 2)):
        assert len(run(f"affinity in.csv --id-column 1 {advised(refusal, flag)}").frame()) == size


def test_two_tables_side_by_side(run):
    flag = advised(run("affinity " + put("x,y,,x,y\n1,2,,5,6\n3,4,,7,9\n")), "--text-columns")
    outcome = run(f"affinity in.csv {flag}")
    assert "2 x 2; comma" in outcome.err and "warning" not in outcome.err


def test_two_tables_side_by_side_in_a_sheet(run):
    workbook(data=[["x", "y", None, "x", "y"], [1, 2, None, 5, 6], [3, 4, None, 7, 9]])
    assert "second table" in run("affinity in.xlsx").err


def test_totals_beside_a_matrix(run):
    matrix = pd.DataFrame(CORRELATION, [*"abc"], [*"abc"])
    below, beside = matrix.copy(), matrix.assign(Sum=matrix.sum())
    below.loc["Total"] = matrix.sum()
    for frame, name, flags in (
        (below, "'Total'", ["--skip-footer"]),
        (beside, "'Sum'", ["--text-columns"]),
        (below.assign(Total=below.sum(axis=1)), "'Total'", ["--skip-footer", "--text-columns"]),
    ):
        frame.to_csv("in.csv")
        outcome = run("calibrate in.csv")
        assert name in outcome.err
        assert_array_equal(run(f"calibrate in.csv {advised(outcome, *flags)}").frame(), matrix)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.active = len(sheets) - 1
    book.save("in.xlsx")


def store_results(*results):
    with zipfile.ZipFile(io.BytesIO(Path("in.xlsx").read_bytes())) as old:
        members = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile("in.xlsx", "w") as new:
        for name, content in members.items():
            for result in results:
                content = content.replace(b"<v />", b"<v>%d</v>" % result, 1)
            new.writestr(name, content)


@pytest.mark.parametrize("results", [(), (0, 0)])
def test_formulas_that_were_never_computed(run, results):
    rows = [["a", "b", "ratio"], [4.5, 2, "=A2/B2"], [0, 4, "=A3/B3"]]
    workbook(data=rows)
    store_results(*results)
    run("affinity in.xlsx").assert_refused("sheet 'data'", "C2", "never computed")
    assert run("affinity in.xlsx --text-columns ratio").status == 0
    workbook(data=rows)
    store_results(2, 0)
    assert read_table("in.xlsx").values[:, 2].tolist() == [2, 0]


def test_hidden_sheets_and_errors_in_a_sheet(run):
    workbook(hidden=[[1.5] * 9] * 9, shown=[["x", "y"], [1, 2], [3, "#DIV/0!"], [5, 6]])
    run("affinity in.xlsx").assert_refused("sheet 'shown'", "B3", "--missing")
    assert len(run("impute in.xlsx --missing #DIV/0! --method mean").frame()) == 3
    assert read_table("in.xlsx", ReadOptions(part="hidden")).values.shape == (9, 9)


def test_a_sheet_keeps_its_dates_and_ids(run):
    days = [datetime.datetime(2024, 1, day) for day in (1, 2, 3)]
    rows = [["id", "when", "x"], *map(list, zip([17, 5, 9], days, [1.5, None, 2.5], strict=True))]
    workbook(data=rows)
    assert run("impute in.xlsx --method mean -o out.xlsx").status == 0
    rows[2][2] = 2
    assert list(map(list, openpyxl.load_workbook("out.xlsx").active.values)) == rows


@pytest.mark.parametrize(
    ("index", "labels"),
    [
        (pd.RangeIndex(101, 104, name="patient"), ["101", "102", "103"]),
        (pd.RangeIndex(10, 4, -2), ["10", "8", "6"]),
        (pd.RangeIndex(3), None),
        (pd.period_range("2020", periods=3, freq="Y"), ["2020", "2021", "2022"]),
        (pd.Index([b"\xff\x00", b"\x01\x02", b"ab"]), ["ff00", "0102", "6162"]),
    ],
)
def test_a_parquet_index_labels_the_rows(run, index, labels):
    pd.DataFrame(CORRELATION, index, [*"abc"]).to_parquet("in.parquet")
    assert read_table("in.parquet").row_names == labels
    assert run("affinity in.parquet --neighbors 1 -o out.parquet").status == 0
    assert pd.read_parquet("out.parquet")["source"].tolist() == list(index)


def test_parquet_keeps_its_types(run):
    table = pa.table(
        {
            "id": pa.array([2**60 + 1, None, 7], pa.int64()),
            "day": [datetime.date(2024, 1, day) for day in (1, 2, 3)],
            "at": pa.array([0, 10**6, 5], pa.timestamp("ms", "Europe/Paris")),
            "tags": [[1], [], [2, 3]],
            "count": pa.array([1, 2, 3], pa.int16()),
            "flag": [True, False, True],
            "x": pa.array([1.5, None, 2.5], pa.float32()),
        }
    )
    pq.write_table(table, "in.parquet")
    assert run("impute in.parquet --method mean -o out.parquet").status == 0
    filled = pq.read_table("out.parquet")
    assert filled.drop_columns("x").equals(table.drop_columns("x"))
    assert filled["x"].equals(pa.chunked_array([[1.5, 2, 2.5]], pa.float32()))


@pytest.mark.parametrize(
    "content",
    [
        "1,3 1:0.5 4:1.0\n2,4 2:0.25 3:1.0\n 1:1.0 2:2.0\n",
        "+1 qid:7 0:0.5 2:0.0 # first\n-1 qid:8 1:2.0\n",
        "2 3:1.0 5:0.0\n1 3:4.0\n",
    ],
)
def test_libsvm_comes_back_as_it_came(run, content):
    assert run(f"impute {put(content, 'in.svm')} --method mean -o out.svm").status == 0
    assert Path("out.svm").read_text() == content


def test_libsvm_spells_a_filled_zero(run):
    put("1 1:0.0 2:1.0\n2 2:3.0\n", "in.svm")
    run("impute in.svm --implicit missing --method mean -o out.svm")
    assert Path("out.svm").read_text() == "1 1:0.0 2:1.0\n2 1:0.0 2:3.0\n"


def test_an_empty_column_stays_empty(run):
    put("sample,site,height,weight\nS1,,171.5,68\nS2,,165,\nS3,,180.5,82\n")
    assert run("impute in.csv --method mean").out.splitlines()[2] == "S2,,165,75"


def test_labels_that_a_spreadsheet_would_evaluate(run):
    put("id,x,y\n=1+1,1,2\n@a,2,1\n-5,3,3\n-x,1,1\n")
    outcome = run("affinity in.csv")
    assert list(outcome.frame().index) == list(outcome.frame()) == ["'=1+1", "'@a", "-5", "'-x"]
    assert "warning" not in outcome.err
    labels = ["=1+1", "@a", "-5", "-x"]
    assert read_matrix(put(outcome.out, "out.csv")).row_names == labels
    assert list(run("affinity in.csv --no-escape-formulas").frame().index) == labels
    km.affinity(read_table("in.csv")).save("out.csv")
    assert "'=1+1" in Path("out.csv").read_text() and list(km.load("out.csv").labels) == labels


def test_a_result_that_cannot_be_written_is_refused_first(run, monkeypatch):
    monkeypatch.setattr(km, "affinity", lambda X, metric="cosine": pytest.fail("computed"))
    np.save("in.npy", np.ones((16_385, 2)))
    run("affinity in.npy -o out.xlsx").assert_refused("16,384 columns")
    sparse.save_npz("in.npz", sparse.csr_array((10**8 // 20, 2)))
    run("affinity in.npz -o out.csv").assert_refused("disk")
    run(f"affinity {put(RETURNS.replace('195', 'm'))} -o out.svm").assert_refused("text")
