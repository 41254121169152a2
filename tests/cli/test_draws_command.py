"""`impute --draws` and `report --plot`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal


@pytest.fixture
def people(tmp_path):
    rng = np.random.default_rng(0)
    ages = rng.integers(20, 70, 30)
    frame = pd.DataFrame(
        {"age": pd.array(ages, "Int64"), "pay": (ages + 9 * rng.random(30)).round(2)}
        | {"job": rng.choice(["cook", "nurse"], 30), "owns": pd.array(ages > 40, "boolean")}
    )
    frame = frame.mask(np.eye(30, 4, dtype=bool) | np.eye(30, 4, -9, dtype=bool))
    frame.to_csv(tmp_path / "people.csv", index=False)
    frame.to_parquet(tmp_path / "people.parquet")
    frame.to_excel(tmp_path / "people.xlsx", index=False)
    return frame


@pytest.mark.parametrize(
    ("source", "target"), [("csv", "csv"), ("csv", "parquet"), ("parquet", "xlsx"), ("xlsx", "csv")]
)
def test_the_long_table(run, people, source, target):
    outcome = run(f"impute people.{source} --draws 2 -o long.{target}")
    assert "Filled 8 cells" in outcome.err
    long = {"csv": pd.read_csv, "parquet": pd.read_parquet, "xlsx": pd.read_excel}[target](
        f"long.{target}"
    )
    assert list(long) == [".imp", ".id", *people]
    assert_array_equal(long[".imp"], np.repeat([0, 1, 2], 30))
    assert_array_equal(long[".id"], np.tile(np.arange(30) + 1, 3))
    assert_array_equal(long.iloc[:30, 2:].isna(), people.isna())
    assert not long[30:].isna().any(axis=None)
    first, second = long["pay"][30:].to_numpy(float).reshape(2, 30)
    assert_array_equal(first != second, people["pay"].isna())


def test_holes_are_spelled_for_r(run, people):
    lines = run("impute people.csv --draws 1").out.splitlines()
    assert [lines[1 + k].split(",")[2 + k] for k in range(4)] == ["NA"] * 4


def test_new_rows_and_arrays(run, people):
    run("fit people.csv -o model.npz")
    people[:5].to_csv("new.csv", index=False)
    assert len(run("impute new.csv --model model.npz --draws 3").frame()) == 20
    np.save("x.npy", people[["age", "pay"]].to_numpy(float, na_value=np.nan))
    assert list(run("impute x.npy --draws 1").frame()) == [".id", "V1", "V2"]


def test_refusals(run, people):
    run("impute people.csv --draws 0").assert_refused("at least 1")
    run("impute people.csv --draws 2 --method mean").assert_refused("--method", "--draws")
    run("impute people.csv --draws 2 --result std").assert_refused("--result std")
    run("impute people.csv --draws 1 -o people.csv").assert_refused("is an input")
    run("impute people.csv --draws 1 -o long.csv")
    run("impute long.csv --draws 1").assert_refused(".imp")


@pytest.mark.long
def test_report_draws_both_pictures(run, people, tmp_path):
    assert run("report people.csv --plot holes.svg").status == 0
    picture = (tmp_path / "holes.svg").read_text("utf-8")
    assert "of the cells missing" in picture
    assert "drawn for the holes" in picture
