"""Fits and fills of Dask frames and arrays. Short tables stand in for long ones."""

import pickle

import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import kernmend as km
import workloads
from kernmend._models import sampling

dask = pytest.importorskip("dask")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

SAMPLE = 200


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):
        yield


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_ROWS", SAMPLE)
    monkeypatch.setattr(sampling, "_FEWEST_ROWS", SAMPLE)
    monkeypatch.setattr(sampling, "_FEWEST_GROUPS", 10)


def numbers(n):
    rng = np.random.default_rng(0)
    full = rng.standard_normal((n, 1)) * [1, 2, -1, 1] + 0.2 * rng.standard_normal((n, 4))
    return workloads.hide(full, 0.9, rng), full


def mixed(n):
    X, full = numbers(n)
    return pd.DataFrame(
        {
            "real": X[:, 0],
            "whole": pd.array(np.round(10 * X[:, 1]), "Int64"),
            "text": pd.array(np.where(full[:, 2] > 0, "up", "down"), "string"),
            "level": pd.Categorical(np.where(full[:, 3] > 0, "a", "b"), ["b", "a", "c"]),
            "single": full[:, 0].astype(np.float32),
        }
    ).mask(np.isnan(X[:, [0, 1, 2, 3, 3]]))


def visits(n_groups, n_steps=6):
    """Sorted by time, so that a group's rows lie far apart. Only its group tells of a cell."""
    rng = np.random.default_rng(0)
    who, step = np.tile(np.arange(n_groups), n_steps), np.repeat(np.arange(n_steps), n_groups)
    true = rng.standard_normal((n_groups, 2))[who] + rng.standard_normal((n_steps, 2))[step] / 3
    true += 0.05 * rng.standard_normal(true.shape)
    frame = pd.DataFrame(workloads.hide(true, 0.85, rng), columns=["x", "y"])
    return frame.assign(patient=[f"p{k}" for k in who], visit=step), true


def cut(frame, *edges):
    """Partitions that are indexed from 0, as those of files are."""
    spans = zip((0, *edges), (*edges, len(frame)), strict=True)
    parts = [frame.iloc[start:stop].reset_index(drop=True) for start, stop in spans]
    return dd.from_delayed(list(map(dask.delayed, parts)), frame.iloc[:0])


def computed(lazy, source):
    """Check that each partition has the source's rows and the promised types."""
    assert lazy.divisions == source.divisions
    parts, originals = dask.compute(lazy.to_delayed(), source.to_delayed())
    for part, original in zip(parts, originals, strict=True):
        assert_array_equal(part.index, original.index)
        assert_frame_equal(part.iloc[:0], lazy._meta, check_index_type=False)
    return pd.concat(parts, ignore_index=True)


def test_few_rows_get_the_fills_of_one_process():
    frame = pd.concat([mixed(50)] * 2, ignore_index=True)
    expected = km.impute(frame, return_std=True)
    for source in (dd.from_pandas(frame, 3), cut(frame, 0, 1, 70)):
        for lazy, table in zip(km.impute(source, return_std=True), expected, strict=True):
            assert_frame_equal(computed(lazy, source), table)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_array_keeps_its_chunks(dtype):
    X, new = np.split(numbers(120)[0].astype(dtype), 2)
    model, source = km.fit(da.from_array(X, (25, 3))), da.from_array(new, (7, 2))
    assert_array_equal(model.impute().compute(), km.impute(X))
    both = model.impute(source, return_std=True), model.impute(new, return_std=True)
    for lazy, table in zip(*both, strict=True):
        assert (lazy.chunks, lazy.dtype) == (source.chunks, dtype)
        assert_allclose(lazy.compute(), table, atol=1e-4)
    some = source[da.from_array(new[:, 0] > 0, 7)]
    assert_allclose(model.impute(some).compute(), model.impute(new[new[:, 0] > 0]), atol=1e-4)


def test_a_long_frame_is_filled_alike_in_any_partitions(small_samples):
    frame = mixed(1000)
    model = km.fit(source := cut(frame, 1, 1, 400, 990), group=None)
    assert model.notes == ["The fitted rows are a sample: 200 of 1,000"]
    assert np.histogram(model.neighbors(1, "gower").labels, 4, (0, 1000))[0].min() > 25
    filled = computed(model.impute(), source)
    assert filled.notna().all(axis=None)
    assert_frame_equal(filled, model.impute(frame), atol=1e-4)
    assert_frame_equal(
        filled, computed(km.impute(other := dd.from_pandas(frame, 2), group=None), other), atol=1e-4
    )
    assert len(pickle.loads(pickle.dumps(model)).impute()) == SAMPLE


def test_new_rows_keep_their_levels_and_get_one_type():
    model, new = km.fit(mixed(60)), mixed(70)[60:].reset_index(drop=True)
    new["whole"], new["real"] = new["whole"].astype(float), new["real"].round().astype("Int64")
    new["level"] = pd.Categorical(["z", None] * 5)
    new.loc[0, "text"], new.loc[1, ["text", "whole", "real"]] = "sideways", None
    source = cut(new := new[new.columns[::-1]], 1, 2)
    filled = computed(model.impute(source), source)
    assert filled.notna().all(axis=None)
    assert (filled.loc[0, "text"], filled.loc[0, "level"]) == ("sideways", "z")
    assert_frame_equal(
        filled, model.impute(new), check_dtype=False, check_categorical=False, atol=1e-4
    )


def test_a_group_is_brought_together(small_samples):
    (frame, true), options = visits(150), {"group": "patient", "time": "visit"}
    sources = cut(frame, *range(40, 900, 40), 900), dd.from_pandas(frame, 2)
    model = km.fit(sources[0], **options)
    assert set(model._sample.rows["patient"].value_counts()) == {6}
    filled = computed(model.impute(), sources[0])
    assert_frame_equal(filled, computed(km.impute(sources[1], **options), sources[1]))
    assert_frame_equal(filled.where(frame.notna()), frame)
    assert np.std((filled[["x", "y"]] - true).to_numpy()[frame[["x", "y"]].isna()]) < 0.3


def test_a_customer_that_the_fit_never_saw_is_looked_up_in_other_partitions():
    def orders(first, n_customers):
        who = np.tile(first + np.arange(n_customers), 3)
        region = np.array(list("abc"), object)[who * 7919 % 101 % 3]
        return pd.DataFrame({"customer_id": [f"c{k}" for k in who], "region": region, "x": who % 2})

    model, true = km.fit(orders(0, 40), group=None), orders(40, 30)
    source = cut(true.assign(region=true["region"].where(true.index < 30)), 30, 60)
    assert_frame_equal(computed(model.impute(source), source), true)


@pytest.mark.parametrize(("bad", "message"), [(np.inf, "infinit"), (-999, "code for a missing")])
def test_a_bad_cell_in_the_last_partition_is_named_when_it_is_computed(bad, message):
    frame = pd.DataFrame(numbers(90)[0], columns=list("abcd"))
    frame.loc[85, "c"] = bad
    lazy = km.fit(frame[:60]).impute(cut(frame, 30, 60))
    with pytest.raises(ValueError, match=f"In partition 2: .*{message}"):
        lazy.compute()


def test_mistakes_are_refused_at_once(small_samples):
    source = dd.from_pandas(frame := mixed(300), 2)
    model = km.fit(frame[:40])
    with pytest.raises(ValueError, match="lacks the fitted column 'real'"):
        model.impute(source.drop(columns="real"))
    with pytest.raises(ValueError, match="nowhere"):
        model.impute(source, columns=["nowhere"])
    with pytest.raises(ValueError, match="2-D"):
        km.fit(source["real"])
    with pytest.raises(ValueError, match="no rows"):
        km.fit(source[source["real"] > 100])
    with pytest.raises(ValueError, match="row_graph needs all rows"):
        km.impute(source, "graph", row_graph=np.eye(300))


def test_the_workers_fit_nothing(monkeypatch):
    X, new = np.split(numbers(120)[0], 2)
    lazy = km.fit(X).impute(da.from_array(new, (20, 4)), return_std=True)
    monkeypatch.setattr("kernmend._models.parts.Parts.fitted", lambda parts, name, fit: parts[name])
    assert np.isfinite(dask.compute(*lazy)).all()


@pytest.mark.long
def test_fills_survive_a_killed_worker(client, tmp_path):
    frame = visits(40)[0]
    model, source = km.fit(frame[::2], group="patient", time="visit"), dd.from_pandas(frame, 6)
    flag = tmp_path / "killed"

    def die_once(part):
        if part.index[0] == 160 and not flag.exists():
            flag.touch()
            psutil.Process().kill()
        return part

    lazy = model.impute(source).map_partitions(die_once, meta=frame.iloc[:0])
    assert_frame_equal(client.compute(lazy).result(), model.impute(frame), atol=1e-4)
    assert flag.exists()
    client.wait_for_workers(2, timeout=60)


def test_the_other_answers_match_a_frames_columns_by_name():
    model, new = km.fit(mixed(60)), mixed(70)[60:].iloc[:, ::-1]
    found = model.probabilities("text", dd.from_pandas(new, 2))
    assert_frame_equal(found, model.probabilities("text", new))
