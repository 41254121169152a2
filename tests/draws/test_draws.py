"""Draws are legal, repeat with their seed, and spread as the truth does."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from table_cases import hide, low_rank

import kernmend as km
import workloads
from kernmend.sklearn import MultiscaleImputer
from workloads.panels import drifting


def masked(frame, share=0.2, columns=None):
    holes = np.random.default_rng(1).random(frame.shape) < share
    holes[:, 0 if columns is None else ~frame.columns.isin(columns)] = False
    return frame.mask(holes)


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    z = rng.standard_normal(150)
    frame = pd.DataFrame(
        {
            "z": z,
            "pay": np.exp(z + 0.5 * rng.standard_normal(150)),
            "visits": pd.array(rng.poisson(np.exp(z / 2)), "Int64"),
            "owns": pd.array(z + rng.standard_normal(150) > 0, "boolean"),
            "job": np.array(["a", "b", "c"])[
                np.digitize(z + 0.4 * rng.standard_normal(150), [-0.5, 0.5])
            ],
            "size": pd.Categorical.from_codes(rng.integers(3, size=150), list("SML"), ordered=True),
            "born": pd.Timestamp("2000") + pd.to_timedelta(rng.integers(900, size=150), "D"),
        },
        index=np.arange(150) + 100,
    )
    return masked(frame)


def test_every_kind_is_legal(people):
    first, second = km.multiple_impute(people, 2, max_value={"pay": 2})
    for table in (first, second):
        pd.testing.assert_frame_equal(table.mask(people.isna()), people)
        assert not table.isna().any(axis=None)
        assert table["pay"][people["pay"].isna()].between(0, 2).all()
        assert (table["visits"] >= 0).all()
        assert set(table["job"]) == set("abc")
        assert (table["born"] == table["born"].dt.normalize()).all()
    assert (first != second).iloc[:, 1:].any().all()


@pytest.mark.long
def test_the_seed_alone_decides():
    X = hide(low_rank(2100, 5), 0.0005)
    one, two = (km.multiple_impute(X, m, n_threads=m - 1) for m in (2, 3))
    assert_array_equal(one, two[:2])
    assert not np.array_equal(one[0], km.multiple_impute(X, 1, random_state=1)[0])


@pytest.mark.parametrize("shape", [(100, 7), (25, 120)])
@pytest.mark.parametrize("is_new", [False, True])
def test_draws_are_as_far_from_each_other_as_from_the_truth(shape, is_new):
    full = low_rank(2 * shape[0], shape[1], noise=0.5)
    X, half = hide(full, 0.2), slice(shape[0], None) if is_new else slice(shape[0])
    draws = km.fit(X[: shape[0]]).multiple_impute(4, X[half] if is_new else None)
    cells = np.array(draws)[:, np.isnan(X[half])]
    errors = np.mean((cells - full[half][np.isnan(X[half])]) ** 2)
    assert 0.7 < errors / (2 * cells.var(axis=0, ddof=1).mean()) < 1.4
    assert np.corrcoef(cells.mean(axis=0), full[half][np.isnan(X[half])])[0, 1] > 0.2


def test_a_slope_is_neither_inflated_nor_lost():
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((2, 1500))
    X = np.column_stack([x, np.where(x > 0.3, np.nan, 0.5 * x + noise)])
    draws = km.multiple_impute(X, 8)
    assert abs(np.mean([np.polyfit(*table.T, 1)[0] for table in draws]) - 0.5) < 0.15
    assert abs(np.mean([np.std(table[:, 1] - 0.5 * x) for table in draws]) - 1) < 0.1


def test_parameters_are_drawn_too():
    """With 30 of 600 cells observed, the mean is as uncertain as that of 30."""
    X = np.random.default_rng(0).standard_normal((600, 2))
    X[30:, 0] = np.nan
    means = [table[:, 0].mean() for table in km.multiple_impute(X, 30)]
    assert 0.6 < np.std(means) / (np.nanstd(X[:, 0]) / 30**0.5) < 2


def test_curves_and_zeros_are_kept():
    rng = np.random.default_rng(0)
    x, e, f = rng.standard_normal((3, 500))
    full = pd.DataFrame({"x": x, "square": x**2 + 0.2 * e, "spent": np.maximum(x + f, 0)})
    X = masked(full, 0.3)
    (table,) = km.multiple_impute(X, 1)
    assert np.median(np.abs(table["square"] - x**2)[X["square"].isna()]) < 0.3
    assert 0.35 < np.mean(table["spent"][X["spent"].isna()] == 0) < 0.65


def test_rules_hold():
    rng = np.random.default_rng(0)
    a, b, city = *rng.gamma(3, size=(2, 200)), rng.integers(12, size=200)
    area = np.where(rng.random(200) < 0.5, 0, rng.integers(10, 90, 200))
    full = pd.DataFrame(
        {"z": rng.random(200), "a": a, "b": b, "total": a + b, "pool_area": area}
        | {"city": [f"c{k}" for k in city], "state": [f"s{k % 4}" for k in city]}
    )
    X = masked(full, 0.15, ["a", "b", "total", "city", "state"])
    X["pool_grade"] = np.where(area > 0, rng.choice(["good", "poor"], 200), None)
    for table in km.multiple_impute(X, 2, group=None):
        assert_allclose(table["a"] + table["b"], table["total"])
        assert (table.groupby("city")["state"].nunique() == 1).all()
        assert_array_equal(table["pool_grade"].isna(), area == 0)


def test_groups_and_time_narrow_the_draws():
    rng = np.random.default_rng(0)
    walks = 5 * rng.standard_normal((10, 1)) + 0.1 * rng.standard_normal((10, 20)).cumsum(axis=1)
    full = pd.DataFrame({"unit": np.repeat(list("abcdefghij"), 20), "year": np.tile(range(20), 10)})
    X = masked(full.assign(y=walks.ravel()), 0.3, ["y"])
    model = km.fit(X[X["year"] < 18], group="unit", time="year")
    for rows, new in ((X["year"] < 18, None), (X["year"] >= 18, X[X["year"] >= 18])):
        first, second = (table["y"] for table in model.multiple_impute(2, new))
        assert 0 < np.abs(first - second).max() < 1.5
        assert np.abs(first - walks.ravel()[rows]).max() < 1.5


def test_a_slope_within_groups_is_kept():
    rng, who = np.random.default_rng(0), np.repeat(np.arange(300), 5)
    x = rng.standard_normal(300)[who] + rng.standard_normal(1500)
    y = 2 * rng.standard_normal(300)[who] + x + rng.standard_normal(1500)
    full = pd.DataFrame({"patient_id": who, "x": x, "y": y})

    def slope(table):
        within = table - table.groupby("patient_id").transform("mean")
        return np.polyfit(within["x"], within["y"], 1)[0]

    draws = km.multiple_impute(masked(full, 0.3), 4)
    assert abs(np.mean([slope(table) for table in draws]) - slope(full)) < 0.08


def test_an_arm_keeps_its_trend_when_patients_drop_out():
    rng, arm = np.random.default_rng(0), np.arange(400) % 2
    y = rng.standard_normal((400, 1)) + 0.5 * rng.standard_normal((400, 4))
    y += arm[:, None] * np.arange(4) / 3
    y[y[:, 1] < 0, 2:] = np.nan
    who, visit = np.divmod(np.arange(1600), 4)
    X = pd.DataFrame({"patient_id": who, "visit": visit, "arm": arm[who], "y": y.ravel()})
    last = np.mean([table["y"][visit == 3] for table in km.multiple_impute(X, 4)], axis=0)
    change = last - y[:, 0]
    assert abs(change[arm == 1].mean() - change[arm == 0].mean() - 1) < 0.2


def test_draws_of_a_panel_stay_on_a_grid_and_serve_rows_without_keys():
    rng, who = np.random.default_rng(0), np.repeat(np.arange(30), 6)
    stars = (rng.uniform(1, 5, 30)[who] + 0.4 * rng.standard_normal(180)).round().clip(1, 5)
    X = masked(pd.DataFrame({"user": [f"u{k}" for k in who], "stars": stars}))
    model = km.fit(X)
    for new in (None, X[:6].assign(user=None), X[:6].assign(user="unseen", stars=np.nan)):
        assert model.multiple_impute(1, new)[0]["stars"].isin([1, 2, 3, 4, 5]).all()


def test_draws_of_a_panel_keep_the_share_of_zeros():
    full = drifting(20, 20, 1)
    full["x0"] = (full["x0"] - full["x0"].median()).clip(0)
    X = masked(full, 0.3, ["x0"])
    (table,) = km.multiple_impute(X, 1)
    assert np.mean(((table["x0"] == 0) == (full["x0"] == 0))[X["x0"].isna()]) > 0.88


@pytest.mark.parametrize("cuts", [[0], [-0.6, 0.6]])
def test_a_repeated_answer_stays_alike_within_a_patient(cuts):
    rng, who = np.random.default_rng(0), np.repeat(np.arange(150), 8)
    codes = np.digitize(0.9 * rng.standard_normal(150)[who] + rng.standard_normal(1200), cuts)
    full = pd.DataFrame({"patient_id": who, "answer": np.array(["no", "so", "yes"])[codes]})
    X = masked(full, 0.4)
    model, holes = km.fit(X), X["answer"].isna()
    usual = (X["answer"] == "no").groupby(who).transform("sum")[holes]
    for new in (None, X):
        (table,) = model.multiple_impute(1, new)
        drawn, true = ((x["answer"] == "no")[holes].corr(usual) for x in (table, full))
        assert abs(drawn - true) < 0.15


def test_low_holes_are_drawn_low():
    full = low_rank(200, 3, noise=1)
    X = np.where(full < np.quantile(full[:, 0], 0.3), [np.nan, 0, 0], 0) + full
    for table in km.multiple_impute(X, 2, missing="low"):
        assert abs(table[:, 0].mean() - full[:, 0].mean()) < 0.15 * full[:, 0].std()


def test_ratings_keep_their_range():
    X = workloads.star_ratings(150, 60, 0.15)[0]
    X = X[:, ~np.isnan(X).all(axis=0)]
    first, second = km.multiple_impute(X, 2)
    assert np.nanmin(X) <= first.min() <= first.max() <= np.nanmax(X)
    assert abs(first.mean() - np.nanmean(X)) < 0.3
    assert np.std(first - second) > 0.3


@pytest.mark.filterwarnings("ignore::kernmend.DataWarning")
@pytest.mark.parametrize(
    "X",
    [
        [[1.0], [np.nan], [3.0]],
        [[1.0, np.nan], [np.nan, 2.0]],
        [[1.0, 5.0], [np.nan, 5.0], [np.nan, np.nan], [4.0, 5.0]],
        hide(low_rank(40, 3), 0.2) * 1e200,
        hide(low_rank(40, 3), 0.2) * 1e-300,
        hide(low_rank(40, 1), 0.2)[:, [0, 0, 0]],
        hide(low_rank(3, 30), 0.2),
        hide(low_rank(20, 30) > 0, 0.2).astype(np.float32),
        np.eye(3),
    ],
)
def test_hard_tables(X):
    X = np.array(X)
    for table in km.multiple_impute(X, 2, check_input=False):
        assert np.isfinite(table).all()
        assert table.dtype == X.dtype
        assert_array_equal(table[X == X], X[X == X])


def test_containers_columns_and_errors():
    X = hide(low_rank(30, 3), 0.2)
    (table,) = km.multiple_impute(pl.DataFrame(X, list("abc")).fill_nan(None), 1, columns=["a"])
    assert table.null_count().row(0) == (0, *np.isnan(X[:, 1:]).sum(axis=0))
    with pytest.raises(ValueError, match="m must"):
        km.multiple_impute(X, 0)
    with pytest.raises(MemoryError, match="fewer draws"):
        km.multiple_impute(X, 10**12)


def test_the_imputer_samples():
    X = hide(low_rank(60, 3), 0.2)
    imputer = MultiscaleImputer(sample_posterior=True, random_state=3)
    assert_array_equal(imputer.fit_transform(X), km.multiple_impute(X, 1, random_state=3)[0])
    rows = [np.array([[x, np.nan, np.nan]]) for x in 0.1 + 1e-6 * np.arange(5)]
    assert np.std([imputer.transform(row)[0, 1] for row in rows]) > 0.01
    with pytest.raises(ValueError, match="sample_posterior needs"):
        MultiscaleImputer("mean", sample_posterior=True).fit(X)


def test_probabilities_agree_with_the_fill(people):
    model = km.fit(people)
    new = people.iloc[:20].assign(z=lambda frame: frame["z"] + 0.1, job=None)
    for column, rows in (("job", None), ("owns", None), ("job", new)):
        chances, filled = model.probabilities(column, rows), model.impute(rows)[column]
        assert_allclose(chances.sum(axis=1), 1)
        assert chances.idxmax(axis=1).to_dict() == filled.to_dict()
    is_certain = model.probabilities("size").max(axis=1) == 1
    assert_array_equal(is_certain, people["size"].notna())
    assert model.probabilities("job", new.assign(job="unseen")).isna().all(axis=None)
    for column, message in (("pay", "no category"), ("nothing", "no column")):
        with pytest.raises(ValueError, match=message):
            model.probabilities(column)


def test_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    z = rng.standard_normal(700)
    truth = 1 / (1 + np.exp(-3 * z))
    X = masked(pd.DataFrame({"z": z, "kind": np.where(rng.random(700) < truth, "a", "b")}), 0.3)
    assert np.abs(km.fit(X).probabilities("kind")["a"] - truth)[X["kind"].isna()].mean() < 0.07
