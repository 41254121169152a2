"""`fit`, `report`, and the commands that take `--model`."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kernmend as km
from kernmend.cli import main


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Pets whose kind decides all else."""
    folder, rng, is_dog = (
        tmp_path_factory.mktemp("pets"),
        np.random.default_rng(0),
        np.arange(40) % 2,
    )
    pets = {
        "id": [f"p{i}" for i in range(40)],
        "kind": np.where(is_dog, "dog", "cat"),
        "kilos": (4 + 25 * is_dog + rng.normal(size=40) / 4).round(2),
        "cm": 25 + 35 * is_dog + rng.integers(3, size=40),
        "barks": is_dog == 1,
        "zip": np.where(is_dog, 10115, 80331),
        "seen": pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(9, size=40), "D"),
    }
    pd.DataFrame(pets).to_csv(folder / "pets.csv", index=False)
    assert main(["fit", str(folder / "pets.csv"), "-o", str(folder / "model.npz"), "-q"]) == 0
    return (folder / "model.npz").read_bytes()


@pytest.fixture
def model(saved, run):
    Path("model.npz").write_bytes(saved)
    Path("new.csv").write_text("id,note,seen,zip,barks,cm,kilos,kind\nx,=1,,,,,29,\n")


def test_one_new_row_is_matched_by_name_and_typed_like_the_model(run, model):
    header, row = run("impute new.csv --model model.npz --no-escape-formulas").out.splitlines()
    assert header == "id,note,seen,zip,barks,cm,kilos,kind"
    label, note, seen, code, barks, cm, kilos, kind = row.split(",")
    assert (label, note, code, barks, kilos, kind) == ("x", "=1", "10115", "True", "29", "dog")
    assert cm in ("60", "61", "62")
    assert "2024-03-01" <= seen <= "2024-03-09"


def test_a_fill_has_the_models_decimals_and_the_files_mark(run, model):
    lines = "id;kind;kilos;cm;barks;zip;seen;w", "x;dog;;61;TRUE;10115;20240302;0,5"
    Path("new.csv").write_text("\n".join(lines))
    kilos = run("impute new.csv --model model.npz").out.splitlines()[1].split(";")[2]
    assert abs(float(kilos.replace(",", ".")) - 29) < 1
    assert len(kilos.split(",")[1]) == 2


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_columns_with_nothing_observed_get_a_type(run, model, suffix):
    new, name = pd.read_csv("new.csv").drop(columns="note"), f"new.{suffix}"
    write, read = {"parquet": (new.to_parquet, pd.read_parquet)}.get(
        suffix, (new.to_excel, pd.read_excel)
    )
    write(name, index=False)
    assert (outcome := run(f"impute {name} --model model.npz -o out.{suffix}")).status == 0, outcome
    row = read(f"out.{suffix}").iloc[0]
    assert (row["kind"], row["zip"], row["barks"]) == ("dog", 10115, True)
    assert pd.Timestamp(row["seen"]).month == 3


def test_only_the_chosen_columns_are_filled(run, model, table):
    assert run("impute new.csv --model model.npz --fill kind").out.endswith(",,,,,29,dog\n")
    holes = run("impute table.csv --fill b,c --method mean").frame().isna().sum()
    assert holes.drop("kind").equals(table.assign(b=0, c=0).isna().sum())


def test_neighbours_are_among_the_fitted_rows(run, model):
    edges = run("neighbors new.csv --model model.npz -k 3").frame()
    assert edges.index.tolist() == ["x"] * 3
    assert all(int(label[1:]) % 2 for label in edges["target"])


def test_the_report_is_the_models(run, model):
    found, expected = run("report --model model.npz").frame(), km.load("model.npz").report()
    assert found["kind"].to_dict() == expected["kind"].to_dict()
    np.testing.assert_allclose(found["error"], expected["error"])


def test_a_model_of_an_array_takes_a_file_by_position(run):
    km.fit(np.arange(12.0)[:, None] * [1, 2]).save("model.npz")
    Path("new.csv").write_text("4.5,\n3.5,7\n")
    assert float(run("impute new.csv --model model.npz").out.split()[0][4:]) == pytest.approx(
        9, 0.1
    )
    Path("new.csv").write_text("4.5,1,\n3.5,7,1\n")
    run("impute new.csv --model model.npz").assert_refused("3 columns", "the model has 2")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("impute new.csv --model model.npz --min-value 0", "--min-value does not go with --model"),
        ("neighbors new.csv --model model.npz --reference new.csv", "--reference does not go"),
        ("impute new.csv --model new.csv", "no model"),
        ("impute new.csv --model cut.npz", "damaged"),
        ("impute new.csv --model later.npz", "a newer kernmend"),
        ("impute short.csv --model model.npz", "short.csv: it lacks the model's columns 'cm'"),
        ("impute new.csv --model model.npz -o model.npz", "it is an input"),
        ("report new.csv --model model.npz", "not both"),
        ("fit new.csv", "-o model.npz"),
    ],
)
def test_refusals(run, model, saved, line, words):
    Path("cut.npz").write_bytes(saved[:-100])
    Path("short.csv").write_text("kind,kilos\ndog,3\n")
    head = json.dumps({"kind": "model", "version": 99}).encode()
    with zipfile.ZipFile("later.npz", "w") as archive, archive.open("kernmend.npy", "w") as file:
        np.save(file, np.frombuffer(head, np.uint8))
    run(line).assert_refused(words)


def test_the_summary_calls_none_of_the_models_columns_unused(run, model):
    assert "not used" not in run("impute new.csv --model model.npz").err


def test_a_spreadsheets_serial_number_is_no_month_of_the_year_4536(run, model):
    Path("new.csv").write_text("id,seen,zip,barks,cm,kilos,kind\nx,45361,,,,29,\n")
    run("impute new.csv --model model.npz").assert_refused("'45361' is not a date")


@pytest.mark.parametrize("index", [["patient"], ["patient", "visit"]])
def test_a_stored_index_may_hold_the_group(run, index):
    rng, who = np.random.default_rng(0), np.arange(80) // 4
    frame = pd.DataFrame({"patient": [f"p{k}" for k in who], "visit": np.arange(80) % 4})
    frame = frame.assign(cm=rng.normal(170, 9, 20)[who], y=rng.normal(size=80)).set_index(index)
    frame.assign(cm=frame["cm"].mask(np.arange(80) % 7 == 0)).to_parquet("in.parquet")
    assert run("fit in.parquet -o model.npz").status == 0
    for flags in ("", "--model model.npz"):
        assert "Used group 'patient'" in run(f"impute in.parquet -o out.parquet {flags}").err
        pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), frame)
