import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest
from model_cases import METRICS
from scipy import sparse
from similarity.pairwise_reference import (
    FORMS,
    exact_estimate,
    numpy_estimate,
    table_in,
    with_holes,
)

import kernmend as km
from kernmend._similarity import bounds, pair_bounds, pairwise_estimate
from kernmend._similarity.metrics import get_metric

nan, inf = np.nan, np.inf
REAL_METRICS = [metric for metric in METRICS if metric != "jaccard"]


def bounds_of(X, metric, form="dense", **options):
    lower, upper = pair_bounds(table_in(form, X), metric, n_threads=1, **options)
    least, most = get_metric(metric).range
    assert lower.dtype == upper.dtype == X.dtype
    assert (least <= lower).all() and (lower <= upper).all() and (upper <= most).all()
    np.testing.assert_array_equal(lower, lower.T)
    np.testing.assert_array_equal(upper, upper.T)
    return lower, upper


def extremes(X, metric, choices, gamma):
    """The least and greatest affinity over every way to fill the holes from `choices`."""
    owners, completions = [], []
    for i, row in enumerate(X):
        options = [choices if np.isnan(cell) else [cell] for cell in row]
        filled = list(itertools.product(*options))
        owners, completions = owners + [i] * len(filled), completions + filled
    affinities = numpy_estimate(np.array(completions), metric, gamma)
    starts = np.searchsorted(owners, np.arange(len(X)))
    results = []
    for extreme in (np.fmin, np.fmax):
        result = extreme.reduceat(extreme.reduceat(affinities, starts), starts, axis=1)
        np.fill_diagonal(result, extreme.reduceat(affinities.diagonal(), starts))
        results.append(result)
    return results


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("metric", "choices"),
    [("jaccard", [0, 1])]
    + [
        (metric, choices)
        for metric in REAL_METRICS
        for choices in ([0, 0.5, 1], [-2, 0, 0.5, 3], [1, 2, 5], [-4, -3, 0])
    ],
)
def test_bounds_enclose_every_completion(metric, choices, dtype, monkeypatch):
    monkeypatch.setattr(bounds, "_MOST_TILE_ROWS", 16)
    rng = np.random.default_rng(0)
    X = with_holes(rng, rng.choice(choices, (36, 4)).astype(dtype), observed=0.7)
    X[0], X[1], X[2] = nan, choices[0], [choices[0]] * 3 + [nan]
    least, most = extremes(X, metric, choices, gamma=0.25)
    for form in FORMS:
        value_range = choices[0], choices[-1]
        lower, upper = bounds_of(X, metric, form, gamma=0.25, value_range=value_range)
        assert not (least < lower).any() and not (most > upper).any()
        if metric in ("jaccard", "inner", "rbf"):
            defined = ~np.isnan(least)
            tolerance = 1e-6 if dtype == np.float32 else 1e-9
            for bound, extreme in ((lower, least), (upper, most)):
                np.testing.assert_allclose(bound[defined], extreme[defined], tolerance, tolerance)


@pytest.mark.parametrize("metric", REAL_METRICS)
@pytest.mark.parametrize("value_range", [None, (0, inf), (-inf, 9)])
def test_open_ranges_allow_any_completion(metric, value_range):
    rng = np.random.default_rng(1)
    X = with_holes(rng, rng.choice([0.0, 1, 2.5], (20, 4)), observed=0.75)
    low, high = value_range or (-inf, inf)
    least, most = extremes(X, metric, np.clip([-(2.0**30), 0, 1, 2.0**30], low, high), gamma=0.25)
    for form in FORMS:
        lower, upper = bounds_of(X, metric, form, gamma=0.25, value_range=value_range)
        assert not (least < lower).any() and not (most > upper).any()
        if metric == "inner":
            np.testing.assert_array_equal(lower == -inf, least < -1e6)
            np.testing.assert_array_equal(upper == inf, most > 1e6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("metric", METRICS)
def test_bounds_close_as_the_data_becomes_complete(metric, form):
    rng = np.random.default_rng(2)
    full = rng.random((15, 200))
    full = full.round() if metric == "jaccard" else full
    truth = numpy_estimate(full, metric, gamma=0.02)
    widths = []
    for observed in (0.7, 0.98, 1):
        X = with_holes(rng, full, observed)
        lower, upper = bounds_of(X, metric, form, gamma=0.02, value_range=(0, 1))
        assert (lower <= truth).all() and (truth <= upper).all()
        widths.append(np.mean(upper - lower) / truth.max())
    assert widths[0] > widths[1] and widths[1] < 0.2 and widths[2] < 1e-10


@pytest.mark.parametrize("metric", REAL_METRICS)
@pytest.mark.parametrize(
    ("offset", "scale", "dtype"),
    [(1e8, 1, "f8"), (0, 1e150, "f8"), (0, 1e-150, "f8"), (1e5, 1, "f4"), (0, 1e17, "f4")],
)
def test_bounds_hold_and_stay_narrow_at_any_scale(metric, offset, scale, dtype):
    rng = np.random.default_rng(3)
    full = (offset + scale * rng.uniform(-1, 1, (8, 30))).astype(dtype)
    X = with_holes(rng, full, observed=0.97)
    gamma = pairwise_estimate(table_in("dense", X), metric, n_threads=1).gamma
    truth = exact_estimate(full, metric, gamma)
    for form in FORMS:
        lower, upper = bounds_of(X, metric, form, value_range=(full.min(), full.max()))
        assert (lower <= truth).all() and (truth <= upper).all()
        if form == "dense":
            assert np.median(upper - lower) < 0.4 * truth.max()


@pytest.mark.parametrize("metric", REAL_METRICS)
def test_rows_of_very_different_sizes(metric):
    rng = np.random.default_rng(4)
    full = rng.random((9, 5)) * 10.0 ** np.repeat([-150, 0, 150], 3)[:, None]
    truth = exact_estimate(full, metric, gamma=1)
    for form, value_range in itertools.product(FORMS, [None, (0, 1e150)]):
        X = with_holes(rng, full, observed=0.9)
        lower, upper = bounds_of(X, metric, form, gamma=1, value_range=value_range)
        assert (lower <= truth).all() and (truth <= upper).all()


def test_values_that_underflow_beside_the_largest():
    X = np.array([[1e150, 0], [0, 1.7e-11], [0, -1e-180], [1, nan]])
    lower, upper = bounds_of(X, "inner")
    assert lower[1, 1] <= 1.7e-11**2 <= upper[1, 1]
    assert (lower[2, 3], upper[2, 3]) == (-inf, inf)


def test_only_binary_data_implies_a_range():
    X = np.array([[1, 1, nan], [1, 0, 1]])
    np.testing.assert_allclose([bound[0, 1] for bound in km.affinity_bounds(X, "inner")], [1, 2])
    assert [bound[0, 1] for bound in km.affinity_bounds(2 * X, "inner")] == [-inf, inf]


@pytest.mark.parametrize("implicit", ["zero", "missing"])
@pytest.mark.parametrize("metric", METRICS)
def test_a_very_wide_sparse_table(metric, implicit):
    cells = [1, nan, 1, 1, 1], ([0, 0, 0, 1, 1], [0, 5, 2**40 - 1, 0, 5])
    X = sparse.csr_array(cells, shape=(2, 2**40))
    lower, upper = km.affinity_bounds(X, metric, gamma=0.1, implicit=implicit)
    truth = {"cosine": 0.5, "jaccard": 1 / 3, "inner": 1, "pearson": 0.5, "rbf": np.exp(-0.2)}
    assert lower[0, 1] <= truth[metric] <= upper[0, 1]
    assert implicit == "missing" or lower[0, 1] > truth[metric] / 2 or metric == "pearson"


def test_labels_survive():
    frame = pd.DataFrame([[1, 0, nan], [1, 1, 0]], index=["x", "y"], columns=list("abc"))
    for bound in km.affinity_bounds(frame, "jaccard"):
        assert list(bound.index) == list(bound.columns) == ["x", "y"]
    expected = km.affinity_bounds(frame.to_numpy().T, "jaccard")[1]
    for table in (frame, pl.DataFrame(frame.to_dict("list"))):
        upper = km.affinity_bounds(table, "jaccard", between="columns")[1]
        assert list(upper.columns) == list("abc")
        np.testing.assert_array_equal(upper.to_numpy(), expected)


def test_a_limit_may_round_with_float32_cells():
    X = np.array([[0.1, nan], [0.1, 0.1]], np.float32)
    upper = km.affinity_bounds(X, "inner", value_range=(0, 0.1))[1]
    assert upper[0, 1] >= 2 * float(X[0, 0]) ** 2


@pytest.mark.parametrize(
    ("X", "options", "error", "message"),
    [
        (
            [[0, 1], [3, 1]],
            {"value_range": (0, 2)},
            ValueError,
            r"row 1, column 0 is 3\.0, outside",
        ),
        (sparse.eye_array(2), {"value_range": (1, 5)}, ValueError, "implicit='missing'"),
        (np.eye(2), {"value_range": (1, 0)}, ValueError, "from low to high"),
        (np.eye(2), {"value_range": (nan, 1)}, ValueError, "from low to high"),
        (np.eye(2), {"value_range": 1}, TypeError, "two numbers"),
        (np.eye(2), {"value_range": "01"}, TypeError, "two numbers"),
        (np.eye(2), {"between": "cells"}, ValueError, "between must be"),
        (np.eye(2), {"gamma": -1}, ValueError, "gamma must be"),
        ([[1, 2]], {"metric": "jaccard"}, ValueError, "row 0, column 1"),
        ([[1, inf]], {}, ValueError, "row 0, column 1"),
        (sparse.eye_array(2, 3_000_000), {"between": "columns"}, ValueError, "144.0 TB"),
    ],
)
def test_bad_input(X, options, error, message):
    with pytest.raises(error, match=message):
        km.affinity_bounds(X, **{"metric": "cosine", **options})
