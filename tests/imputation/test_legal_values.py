"""Bounds, skew, detection limits and deviations."""

import warnings

import numpy as np
import pandas as pd
import pytest
from table_cases import hide, low_rank, rmse

import kernmend as km
from kernmend.sklearn import MultiscaleImputer

TRUTH = low_rank(300, 8, noise=0.3)
TRUTH = (TRUTH - TRUTH.mean(axis=0)) / TRUTH.std(axis=0)
RANDOM = hide(TRUTH, 0.25)
CENSORED = np.where(np.quantile(TRUTH, 0.25, axis=0) > TRUTH, np.nan, TRUTH)


@pytest.mark.long
def test_default_bounds_follow_the_observed_cells():
    x = np.linspace(-1, 1, 41)
    near = np.abs(x + 0.02 * np.sin(40 * x))  # An exact relation would hold beyond the range.
    X = np.column_stack([x, np.where(x < 0, np.nan, near), np.where(abs(x) > 0.6, np.nan, x > 0)])
    filled = km.impute(X, "em")
    assert filled[0, 1] == filled[:, 1].min() == 0
    assert (filled[0, 2], filled[-1, 2]) == (0, 1)
    assert km.impute(X, "em", min_value=-np.inf)[0, 1] < -0.7
    assert km.impute(X, "em", max_value=-2)[0, 1] == -2


@pytest.mark.parametrize(
    "low", [[-0.1, *[None] * 7], {"a": -0.1}, pd.Series({"h": np.nan, "a": -0.1})]
)
def test_given_bounds_hold_for_the_fills_alone(low):
    X = pd.DataFrame(RANDOM, columns=list("abcdefgh"), dtype="float32")
    filled = km.impute(X, "em", min_value=low, max_value=0.3)
    fills = filled[X.isna()].astype(float)
    assert -0.1 <= fills.a.min() < -0.099
    assert fills.b.min() < -0.5
    assert 0.299 < fills.max(axis=None) <= 0.3
    pd.testing.assert_frame_equal(filled.mask(X.isna()), X)


@pytest.mark.parametrize("discrete", [[0], 0, [True, *[False] * 7]])
def test_discrete_columns_get_observed_values(discrete):
    X = RANDOM.copy()
    X[:, 0] = 10 * np.round(X[:, 0])
    filled, plain = km.impute(X, "em", discrete=discrete), km.impute(X, "em")
    np.testing.assert_array_equal(filled[:, 0], 10 * np.round(plain[:, 0] / 10))
    np.testing.assert_array_equal(filled[:, 1:], plain[:, 1:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_value": 1, "max_value": 0}, "column 0 has no value"),
        ({"min_value": 99, "discrete": True}, "no observed value"),
        ({"min_value": [0, 1]}, "each of the 8 columns"),
        ({"max_value": "1"}, "must hold numbers"),
        ({"discrete": ["x"]}, "names 'x'"),
        ({"missing": "high"}, "missing must be one of"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        km.impute(RANDOM, **options)


@pytest.mark.parametrize("flip", [np.asarray, np.transpose])
@pytest.mark.long
def test_skewed_columns_are_modelled_as_logarithms(flip):
    logs = 2 * TRUTH[:, :1] + 0.3 * TRUTH
    X = hide(np.exp(logs), 0.2)
    filled = flip(km.impute(flip(X), "em"))
    assert rmse(np.log(filled), logs, X) < 1.3 * rmse(
        flip(km.impute(flip(np.log(X)), "em")), logs, X
    )


def test_skewed_fills_are_means_and_a_sum_stays_a_sum():
    rng = np.random.default_rng(0)
    truth = np.exp(rng.standard_normal((3000, 1)) + 0.8 * rng.standard_normal((3000, 3)))
    X = hide(truth, 0.3)
    ratio = truth / MultiscaleImputer("em").fit(X[:2000]).transform(X)
    assert ratio[np.isnan(X)].mean() == pytest.approx(1, abs=0.15)  # medians give 1.6
    truth = np.column_stack([truth, truth.sum(axis=1)])
    X = np.where(np.arange(3000)[:, None] % 10 == np.arange(4), np.nan, truth)
    assert np.median(np.abs(km.impute(X, "em") - truth)[np.isnan(X)]) < 0.05


def test_a_total_decides_the_one_hole_of_its_row():
    parts = np.random.default_rng(0).standard_normal((200, 4))
    truth = np.column_stack([parts, parts.sum(axis=1)])
    X = np.where(np.arange(200)[:, None] % 10 == np.arange(5), np.nan, truth)
    assert rmse(km.impute(X), truth, X) < 0.02


@pytest.mark.parametrize("method", ["auto", "em", "knn", "mean"])
def test_deviations_cover_the_errors_and_change_no_fill(method):
    filled, std = km.impute(RANDOM, method, return_std=True)
    holes = np.isnan(RANDOM)
    np.testing.assert_array_equal(filled, km.impute(RANDOM, method))
    np.testing.assert_array_equal(std > 0, holes)
    assert 0.9 < np.mean((np.abs(filled - TRUTH) < 1.96 * std)[holes]) < 0.985


def test_deviations_know_which_rows_are_hard():
    truth = np.repeat(TRUTH[:, :1], 2, axis=1) + 0.05 * TRUTH[:, 1:3]
    X = np.column_stack([truth, np.random.default_rng(1).random(300)])
    X[::3, 0] = X[::4, 1] = np.nan
    std, lost = km.impute(X, "em", return_std=True)[1][:, 0], np.isnan(X[:, 1])
    assert np.median(std[lost & (std > 0)]) > 4 * np.median(std[~lost & (std > 0)])


@pytest.mark.long
def test_a_detection_limit_is_modelled_also_in_new_rows():
    filled, std = km.impute(CENSORED, missing="low", return_std=True)
    floor = np.where(np.isnan(CENSORED), np.nanmin(CENSORED, axis=0), CENSORED)
    assert rmse(filled, TRUTH, CENSORED) < 0.5 * rmse(floor, TRUTH, CENSORED)
    assert np.mean((np.abs(filled - TRUTH) < 1.96 * std)[np.isnan(CENSORED)]) > 0.85
    imputer = MultiscaleImputer("em", missing="low").fit(CENSORED[:200])
    apart = imputer.transform(CENSORED[200:])
    assert rmse(apart, TRUTH[200:], CENSORED[200:]) < 1.3 * rmse(filled, TRUTH, CENSORED)
    np.testing.assert_allclose(imputer.transform(CENSORED[-5:]), apart[-5:], atol=1e-8)


@pytest.mark.filterwarnings("ignore:Nothing is observed")
def test_a_limit_on_columns_that_say_nothing_of_each_other():
    truth = np.random.default_rng(0).standard_normal((500, 3))
    X = np.where(truth < -0.5, np.nan, truth)
    fills = km.impute(X, missing="low")[np.isnan(X)]
    assert fills.mean() == pytest.approx(truth[np.isnan(X)].mean(), abs=0.3)


def test_low_leaves_random_holes_to_the_method():
    filled = km.impute(RANDOM, "em", missing="low")
    np.testing.assert_array_equal(filled, km.impute(RANDOM, "em"))
    X = np.hstack([CENSORED[:, :4], RANDOM[:, 4:]])
    bias = np.nanmean(np.where(np.isnan(X), km.impute(X, "em", missing="low") - TRUTH, np.nan), 0)
    assert np.abs(bias).max() < 0.25


@pytest.mark.parametrize("flip", [np.asarray, np.transpose])
def test_holes_at_low_values_are_noticed(flip):
    truth = TRUTH[:, :1] + 0.3 * TRUTH
    X = np.where(truth < -0.5, np.nan, truth)
    X = X[~np.isnan(X).all(axis=1)]
    with pytest.warns(km.DataWarning, match="missing='low'"):
        km.impute(flip(X), "em")
    with pytest.warns(km.DataWarning, match="cannot rank"):
        km.compare(flip(X), "impute", methods=["mean"], n_repeats=1)
    with warnings.catch_warnings(action="error"):
        km.impute(flip(hide(truth, 0.2)), "em")


@pytest.mark.long
def test_real_detection_limits(workloads):
    intensities, samples = workloads.ubiquitin()
    on, off = (np.char.startswith(samples, name) for name in ("Ubi6", "Ctrl"))
    seen = ~np.isnan(intensities)
    logs = km.impute(np.log2(intensities), missing="low")
    logs = logs[seen[:, on].all(axis=1) & ~seen[:, off].any(axis=1)]
    assert np.sum(logs[:, on].mean(axis=1) - logs[:, off].mean(axis=1) > 1) >= 90


def test_an_interaction_is_learnt_and_each_new_row_is_answered_on_its_own():
    x = np.random.default_rng(0).uniform(-1, 1, (500, 2))
    truth = np.column_stack([x, np.sign(x[:, 0] * x[:, 1])])
    model, new = km.fit(truth[:400]), truth[400:] * [1, 1, np.nan]
    filled = model.impute(new)
    assert np.mean(np.sign(filled[:, 2]) == truth[400:, 2]) > 0.9
    np.testing.assert_allclose(model.impute(new[:7]), filled[:7], atol=1e-5)


def test_logarithms_with_many_zeros_do_not_explode():
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(400, 2)) @ rng.normal(size=(2, 10)) + 0.5 * rng.normal(size=(400, 10))
    truth = np.exp(logs) * (rng.random(logs.shape) > 0.3)
    X = np.where(rng.random(logs.shape) < 0.15, np.nan, truth)
    filled, std = km.impute(X, "em", missing="low", return_std=True)
    assert std.max() < 3 * truth.max()
    assert rmse(filled, truth, X) < 1.1 * rmse(km.impute(X, "mean"), truth, X)
