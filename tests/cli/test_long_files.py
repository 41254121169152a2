"""Files that are fitted on a sample and filled in blocks. Here, 200 rows are many."""

import gzip
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import kernmend as km
from kernmend._models import sampling
from kernmend.io import long_text, pieces, source

N = 400


@pytest.fixture(autouse=True)
def short_limits(monkeypatch, tmp_path):
    monkeypatch.setattr(sampling, "sample_size", lambda n_columns: 100)
    monkeypatch.setattr(pieces, "FEWEST_CELLS", 100)
    monkeypatch.setattr(pieces, "_BLOCK_CELLS", 600)
    monkeypatch.setattr(long_text, "_FEWEST_SURVEYED", 30)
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
