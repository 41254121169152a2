"""Files that are fitted on a sample and filled in blocks. Here, 200 rows are many."""

import gzip
import io
import os
import signal
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import kernmend as km
from kernmend._models import sampling
from kernmend.io import large, source

N = 400


@pytest.fixture(autouse=True)
def short_limits(monkeypatch, tmp_path):
    monkeypatch.setattr(sampling, "sample_size", lambda n_columns: 100)
    monkeypatch.setattr(large.base, "FEWEST_CELLS", 100)
    monkeypatch.setattr(large.base, "_BLOCK_CELLS", 600)
    monkeypatch.setattr(large.text, "_FEWEST_SURVEYED", 30)
    monkeypatch.setattr(large, "_HEAD_BYTES", 2000)
    monkeypatch.setattr(source, "_CHUNK", 1000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture
def rows():
    """`double` is twice `x`, `count` has one fraction, and one `kind` is seen once, all late."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=N).round(3)
    frame = pd.DataFrame({"x": x, "double": 2 * x, "count": rng.integers(9, size=N) * 1.0})
    frame["kind"] = np.where(x > 0, "up", "down")
    frame.loc[::7, "double"] = frame.loc[3::9, "count"] = frame.loc[5::11, "kind"] = None
    frame.loc[N - 2, ["count", "kind"]] = 2.25, "rare"
    return frame


def assert_filled(rows, filled):
    pd.testing.assert_frame_equal(filled.mask(rows.isna()), rows, check_dtype=False)
    assert not filled.isna().any(axis=None)
    np.testing.assert_allclose(filled["double"], 2 * rows["x"], atol=0.05)
    assert (filled["count"][rows["count"].isna()] % 1 > 0).any()


def test_the_row_groups_do_not_matter(run, rows):
    for size in (37, N):
        rows.to_parquet("in.parquet", row_group_size=size)
        outcome = run(f"impute in.parquet -o {size}.parquet")
        assert "400 x 3" in outcome.err and "Fitted on a sample of 10" in outcome.err
        assert f"Filled {rows.isna().sum().sum()} cells" in outcome.err
    assert Path("37.parquet").read_bytes() == Path(f"{N}.parquet").read_bytes()
    assert pq.read_schema("37.parquet") == pq.read_schema("in.parquet")
    assert_filled(rows, pd.read_parquet("37.parquet"))


def test_packed_text_from_a_pipe_keeps_its_spelling_and_remarks(run, rows, monkeypatch):
    lines = rows.to_csv(sep=";", decimal=",", index=False, float_format="%.3f").splitlines()
    lines = ["Survey of 2024", "", *lines[:300], "# a remark", *lines[300:], "", "Source: our own"]
    packed = gzip.compress("\n".join(lines).encode("utf-16"))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(packed)))
    outcome = run("impute -")
    assert "Fitted on a sample" in outcome.err
    for old, new in zip(lines, written := outcome.out.splitlines(), strict=True):
        assert all(a in ("", b) for a, b in zip(old.split(";"), new.split(";"), strict=True))
    body = io.StringIO("\n".join(written[2:-2]))
    assert_filled(rows, pd.read_csv(body, sep=";", decimal=",", comment="#"))
    assert not list(Path().iterdir())


def test_a_saved_model_fills_as_one_that_is_fitted_on_the_way(run, rows):
    rows.to_csv("in.csv", index=False)
    assert run("fit in.csv -o model.npz").status == 0
    assert km.load("model.npz").impute().index.max() > 0.9 * N
    assert_filled(rows, run("impute in.csv --model model.npz").frame(index_col=None))
    assert run("impute in.csv --model model.npz --result std -o std.npy").status == 0
    np.testing.assert_array_equal(np.load("std.npy")[:, 2] > 0, rows["count"].isna())


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("1,2,3,up,5", "line 402 has 5 cells"),
        ("1,2", "line 402 has 2 cells"),
        ("oops,2,3,up", "line 402, column 1 ('x'): 'oops' is not a number"),
        ('1,2,3,"up', "line 402: a quote is not closed"),
        ("1,2,3,Total", "--skip-footer 1"),
    ],
)
def test_a_bad_last_line_is_named(run, rows, line, words):
    Path("in.csv").write_text(rows.to_csv(index=False) + line + "\n")
    run("impute in.csv").assert_refused(words)


@pytest.mark.parametrize("output", ["-", "out.parquet"])
@pytest.mark.parametrize("fault", [KeyboardInterrupt, OSError(28, "No space left on device")])
def test_a_fault_in_a_late_block_leaves_nothing(run, rows, monkeypatch, output, fault):
    def impute(model, new, **options):
        if new.index[-1] == N - 1:
            raise fault
        return new

    rows.to_csv("in.csv", index=False)
    monkeypatch.setattr(km.TableModel, "impute", impute)
    outcome = run(f"impute in.csv -o {output}")
    assert (outcome.status, outcome.out) == (130 if fault is KeyboardInterrupt else 2, "")
    assert [path.name for path in Path().iterdir()] == ["in.csv"]


@pytest.mark.parametrize("is_sorted", [True, False])
def test_a_groups_rows_inform_each_other_wherever_they_stand(run, is_sorted):
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(300), 3)
    patients = patients if is_sorted else rng.permutation(patients)
    truth = rng.normal(size=(300, 2))[patients] + 0.01 * rng.normal(size=(900, 2))
    frame = pd.DataFrame(truth, columns=["a", "b"]).assign(patient=[f"p{i}" for i in patients])
    frame.loc[~frame["patient"].duplicated() & (patients % 2 == 0), "a"] = None
    frame.to_parquet("in.parquet")
    assert "Used group 'patient'" in run("impute in.parquet -o out.parquet").err
    errors = (pd.read_parquet("out.parquet")["a"] - truth[:, 0])[frame["a"].isna()]
    assert errors.std() < 0.3  # and 1 from the row alone


def test_one_long_series_is_followed_across_blocks(run):
    rng, truth = np.random.default_rng(0), np.sin(np.arange(900) / 9)
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=900), "level": truth.round(4)})
    frame.loc[4:890:5, "level"] = None
    frame.iloc[order := rng.permutation(900)].to_csv("in.csv", index=False)
    outcome = run("impute in.csv")
    assert "Used time" in outcome.err
    np.testing.assert_allclose(outcome.frame()["level"], truth[order], atol=0.1)


def test_the_size_of_the_blocks_does_not_matter(run, rows, monkeypatch):
    """Some blocks have no example of a level's spelling."""
    rows["kind"] = (" " + rows["kind"]).where(rows.index < N // 2)
    rows.to_csv("in.csv", index=False)
    in_few = run("impute in.csv").frame(index_col=None)
    monkeypatch.setattr(large.base, "_BLOCK_CELLS", 250)
    pd.testing.assert_frame_equal(run("impute in.csv").frame(index_col=None), in_few, atol=0.002)
    assert set(in_few["kind"]) == {" up", " down"}


def test_a_block_without_a_code_keeps_the_columns_type(run, rows):
    rows["zip"] = np.where(rows.index < N // 2, np.nan, np.where(rows["x"] > 0, 10115, 80331))
    rows.to_parquet("in.parquet")
    assert run("impute in.parquet -o out.parquet").status == 0
    assert pq.read_schema("out.parquet") == pq.read_schema("in.parquet")


def test_columns_are_told_apart_as_in_a_short_file(run, rows):
    """The first counts the rows. Only the last lines show an accent, and that tickets are codes."""
    rows["ticket"] = [str(k % 90) if k < N - 4 else f"PC {k}" for k in range(N)]
    rows.loc[N - 1, "kind"] = "caf\xe9"
    rows.to_csv("in.csv", index_label="k", encoding="cp1252")
    outcome = run("impute in.csv")
    assert outcome.frame().loc[N - 1, ["kind", "ticket"]].tolist() == ["caf\xe9", f"PC {N - 1}"]
    assert "row labels from column 'k'" in outcome.err and "Fitted on a sample" in outcome.err


def test_a_key_that_the_fit_never_saw_is_looked_up_in_other_blocks(run):
    def orders(first, n_customers):
        who = np.tile(first + np.arange(n_customers), 3)
        region = np.array(list("abc"), object)[who * 7919 % 101 % 3]
        return pd.DataFrame({"buyer": [f"c{k}" for k in who], "region": region, "x": who % 2})

    km.fit(orders(0, 40), group=None).save("model.npz")
    true = orders(40, 200)
    true.assign(region=true["region"].where(true.index < 200)).to_parquet("in.parquet")
    filled = run("impute in.parquet --model model.npz").frame(index_col=None)
    assert filled["region"].tolist() == true["region"].tolist()


@pytest.mark.skipif(os.name != "posix", reason="signals and modes")
def test_copies_are_private_and_guarded_until_the_last_byte_is_out(run, monkeypatch):
    def copy(*files):
        seen.append(signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL)
        seen.extend(not folder.stat().st_mode & 0o077 for folder in Path().glob("kernmend-*"))

    level, seen = np.sin(np.arange(N) / 9).round(4), []
    frame = pd.DataFrame({"t": 2 * np.arange(N), "level": level})
    frame.assign(level=frame["level"].where(frame.index % 5 != 2)).to_csv("in.csv", index=False)
    monkeypatch.setattr("shutil.copyfileobj", copy)
    assert "Used time" in run("impute in.csv --time t").err
    assert len(seen) > 1 and all(seen)
    assert [path.name for path in Path().iterdir()] == ["in.csv"]


def test_a_report_counts_all_holes_and_says_that_it_judged_a_sample(run, rows):
    rows.to_csv("in.csv", index=False)
    outcome = run("report in.csv")
    assert outcome.frame()["holes"].tolist() == rows.isna().sum().tolist()
    assert "Fitted on a sample" in outcome.err
