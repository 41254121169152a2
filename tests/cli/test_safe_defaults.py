"""With no flags, a file's data is never changed, and a plain mistake is never answered."""

import os
import re
import shlex
import signal
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

from kernmend._core.atomic import replacing
from kernmend.cli import main
from kernmend.io import read_matrix, read_table


@pytest.fixture
def fill(run):
    """Run `impute` on some lines."""

    def fill(*lines, flags=""):
        Path("in.csv").write_text("\n".join(lines) + "\n")
        return run(f"impute in.csv --method mean {flags}")

    return fill


def beside_numbers(name, cells, hole="2.5"):
    numbers = [hole, *(f"{k}.5" for k in range(3, len(cells) + 2))]
    return [f"id,{name},x", *map("r{},{},{}".format, range(99), cells, numbers)]


def column(outcome, name):
    return outcome.frame(dtype=str, keep_default_na=False)[name].tolist()


def test_an_input_is_replaced_only_if_nothing_is_lost(run, fill, table, matrix):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1.5, 2], [None, 4]):
        book.active.append(row)
    book.create_sheet("notes").append(["keep me"])
    book.save("a.xlsx")
    np.savez("a.npz", X=np.eye(3), other=[1])
    Path("titled.csv").write_text("Made up\n\n" + Path("matrix.csv").read_text())
    os.link("table.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for command in (
        "impute a.xlsx -o a.xlsx",
        "impute a.npz -o a.npz",
        "impute table.csv --skip-footer 1 -o table.csv",
        "impute table.csv --result std -o table.csv",
        "covariance table.csv -o link.csv",
        "calibrate titled.csv -o titled.csv",
        "calibrate titled.csv --weights matrix.csv -o matrix.csv",
        "diagnose matrix.csv -o matrix.csv",
    ):
        run(command).assert_refused("would be lost")
    assert before == {path: path.read_bytes() for path in Path().iterdir()}
    assert run("calibrate matrix.csv -o matrix.csv").status == 0


def test_na_among_codes(fill):
    codes = ["NA", "ZA", "BW", "ZA"]
    for hole in ("2.5", ""):
        assert column(fill(*beside_numbers("c", codes, hole)), "c") == codes
    for lines in (beside_numbers("c", codes, "NA"), beside_numbers("c", ["NA", *["EMEA"] * 3])):
        fill(*lines).assert_refused("line 2", "'c'", "--missing NA", "--not-missing NA")
        assert column(fill(*lines, flags="--not-missing NA"), "c")[0] == "NA"
        assert column(fill(*lines, flags="--missing NA"), "c")[0] in ("ZA", "EMEA")
    assert column(fill(*beside_numbers("c", ["NA", "F", "M", "F"])), "c")[0] == "F"


@pytest.mark.parametrize(
    ("last", "is_total"),
    [("Suma,3.5,3", False), ("Total,6.0,12", True), ("Mean,2.0,4", True), ("Sum,9.5,12", True)],
)
def test_a_row_is_a_total_only_if_its_numbers_are(fill, last, is_total):
    lines = ["Rain", "", "v,rain,height", ",mm,m", "a,1.5,2", "b,,4", ",,", "c,4.5,6", last]
    found = fill(*lines).out.splitlines()
    assert found.pop(5) == ("b,3.0,4" if is_total else "b,3.2,4")
    assert found == lines[:5] + lines[6:]


def test_a_total_of_other_rows_is_refused(fill):
    fill("v,x,y", "a,1,2", "b,3,5", "Total,90,80").assert_refused("--skip-footer 1", "line 4")


def test_whole_numbers_flags_codes_and_dates_get_legal_fills(fill):
    rows = ["2,0,10115,10115,20240130", "5,1,80331,80331,20240202", "4,1,80331,80331,20240131"]
    lines = ["rooms,garage,zip,area,sold,x", *(f"{row},1.5" for row in rows * 2), ",,,,,1.5"]
    assert fill(*lines).out.splitlines()[-1] == "4,1,80331,80331,20240131,1.5"
    assert fill(*lines, flags="--full-precision").out.splitlines()[-1].startswith("3.66666")
    assert ",56926," in fill(*lines, flags="--number-columns area").out.splitlines()[-1]


def test_rounding_keeps_a_bound(fill):
    assert (
        column(fill(*beside_numbers("y", [0.1, 0.2, ""]), flags="--min-value 0.34"), "y")[2]
        == "0.34"
    )


def test_dates_in_doubt(fill):
    lines = beside_numbers("seen", ["01/02/2024", "", "03/02/2024"])
    fill(*lines).assert_refused("line 2", "'01/02/2024'", "--date-format %d/%m/%Y", "%m/%d/%Y")
    assert column(fill(*lines, flags="--date-format %d/%m/%Y"), "seen")[1] == "02/02/2024"
    assert fill(*lines, flags="--no-check-input").status == 0
    lines = beside_numbers("seen", ["2024-02-30", *(f"2024-01-0{k}" for k in range(1, 6))])
    fill(*lines).assert_refused("line 2", "'2024-02-30'", "--missing", "--text-columns")
    assert column(fill(*lines, flags="--missing 2024-02-30"), "seen")[0] == "2024-01-03"
    seasons = ["2010-11", "2011-12", "2011-12", "2011-12", "2012-13", ""]
    assert column(fill(*beside_numbers("season", seasons)), "season")[5] == "2011-12"


def test_a_placeholder_date_is_no_quantity(fill):
    ends = ["9999-12-31", "2022-01-01", "", "2022-01-03", "9999-12-31"]
    assert column(fill(*beside_numbers("end", ends)), "end") == [*ends[:2], "2022-01-02", *ends[3:]]


def test_codes_of_which_most_are_digits(fill):
    tickets = [*range(3490, 3499), "A/5 2117", "PC 1759", "A/5 2117"]
    assert column(fill(*beside_numbers("ticket", tickets)), "ticket") == [*map(str, tickets)]
    fill(*beside_numbers("ticket", tickets[:-1])).assert_refused("'A/5 2117' is not a number")


@pytest.mark.parametrize(
    ("above", "below"),
    [
        (["id,Q1,Q2", "Who?,How clear?,How fast?", "{key:0},{key:1},{key:2}"], []),
        (
            ["!Series_title,A", "!Sample_title,s 1,s 2", "ID_REF,G1,G2"],
            ["!series_matrix_table_end"],
        ),
    ],
)
def test_exports_with_several_headers(fill, above, below):
    found = fill(*above, "a,1,2", "b,,3", "c,3,5", *below).out.splitlines()
    assert found == [*above, "a,1,2", "b,2,3", "c,3,5", *below]
    assert read_table("in.csv").column_names[0] in ("Q1", "G1")


def test_free_text_is_named_in_the_summary(fill):
    outcome = fill(*beside_numbers("note", [*"abcdef", ""]))
    assert "not used, in 'note'" in outcome.err and "1 hole left in 'note'" in outcome.err
    assert "warning" not in outcome.err


def test_an_empty_column_is_named(fill):
    outcome = fill(*beside_numbers("void", ["", "NA", ""]))
    assert column(outcome, "void") == ["", "NA", ""]
    assert "3 holes left in 'void'" in outcome.err and "warning" not in outcome.err


@pytest.mark.parametrize("names", [("Strain 123", "1234567890", "E. coli"), ("a", "b", "c")])
def test_phylip_names_of_ten_characters_and_unknown_distances(run, names):
    rows = ["0.0000 -1.0000 0.7000", "-1.0000 0.0000 0.5000", "0.7000 0.5000 0.0000"]
    Path("a.phy").write_text("3\n" + "".join(map("{:10}{}\n".format, names, rows)))
    matrix = read_matrix("a.phy")
    assert matrix.row_names == list(names)
    assert_array_equal(matrix.values, [[0, np.nan, 0.7], [np.nan, 0, 0.5], [0.7, 0.5, 0]])


@pytest.mark.parametrize("name", ["Total", "all $(rm x)", '"a, b"', "-sum"])
def test_a_suggested_command_is_safe_and_works(run, name):
    rows = ["a,1,.5,.2,1.7", "b,.5,1,.1,1.6", "c,.2,.1,1,1.3", f"{name},1.7,1.6,1.3,4.6"]
    Path("in.csv").write_text("\n".join([f",a,b,c,{name}", *rows]))
    refusal = run("calibrate in.csv")
    refusal.assert_refused("sums", "--no-check-input")
    flags = shlex.split(re.search("pass (.*) to leave", refusal.err)[1])
    assert main(["calibrate", "in.csv", *flags, "-o", "out.csv"]) == 0
    assert read_matrix("out.csv").row_names == [*"abc"]


def test_text_that_looks_escaped_in_a_workbook(fill):
    fill(*beside_numbers("c", ["a_x0020_b", "c\x01", "c\x01"]), flags="-o out.xlsx")
    assert b"a_x005F_x0020_b" in zipfile.ZipFile("out.xlsx").read("xl/worksheets/sheet1.xml")
    assert read_table("out.xlsx").text_columns[1].text() == ["a_x0020_b", "c\x01", "c\x01"]


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_a_temporary_file_is_no_more_open_than_its_target(tmp_path):
    (target := tmp_path / "a.csv").touch(0o600)
    with replacing(target) as temporary:
        temporary.write_text("new")
        assert stat.S_IMODE(temporary.stat().st_mode) == 0o600
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


@pytest.mark.skipif(os.name != "posix", reason="signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_temporary_file(tmp_path, name):
    script = f"""
import runpy, signal
signal.signal(signal.{name}, signal.SIG_DFL)  # also under nohup
with runpy.run_path({sys.modules[replacing.__module__].__file__!r})["replacing"]("a.csv") as path:
    path.write_text("half")
    signal.raise_signal(signal.{name})
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (-getattr(signal, name), [])
