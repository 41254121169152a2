"""The Gower and Spearman metrics, through every estimator."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from model_cases import hide, structured
from numpy.testing import assert_allclose
from scipy import sparse, stats

import kernmend as km
from kernmend._api.affinity import ESTIMATORS
from kernmend._similarity.model import gower
from kernmend._similarity.model.quantiles import row_quantiles
from kernmend._tables.table import as_table
from kernmend.sklearn import AffinityKernel


def mixed(n=80):
    z = structured(n, 7, noise=0.3)
    return pd.DataFrame(
        {
            "size": 1000 * z[:, 0],
            "count": (3 * z[:, 1]).round().astype(int),
            "colour": np.array(["red", "green", "blue"])[np.digitize(z[:, 2], [-0.5, 0.5])],
            "grade": pd.Categorical(np.digitize(z[:, 3], [-1, 0, 1])),
            "member": z[:, 4] > 0,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta((z[:, 5] * 99).round(), "D"),
            "weight": z[:, 6],
        }
    )


def with_holes(frame):
    typed = frame.astype({"count": "Int64", "member": "boolean"})
    return typed.mask(np.random.default_rng(1).random(frame.shape) < 0.2)


def by_definition(frame):
    parts = []
    for name, column in frame.items():
        if name in ("colour", "grade", "member"):
            codes = np.where(column.isna(), np.nan, pd.factorize(column)[0])
        else:
            codes = ((column - column.min()) / (column.max() - column.min())).to_numpy(
                float, na_value=np.nan
            )
        parts.append(1 - np.minimum(np.abs(codes[:, None] - codes), 1))
    return np.ma.masked_invalid(parts).mean(axis=0).filled(np.nan)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_gower_of_a_complete_frame(estimator, convert):
    frame = mixed(30).astype({"grade": str})
    found = km.affinity(convert(frame), "gower", estimator=estimator)
    assert_allclose(found, by_definition(frame), atol=1e-12)


@pytest.mark.long
def test_each_estimator_of_gower_improves_on_the_shared_cells():
    full = mixed()
    X, truth = with_holes(full), by_definition(full)
    results = {name: km.affinity(X, "gower", estimator=name).matrix for name in ESTIMATORS}
    assert_allclose(results["pairwise"], by_definition(X), atol=1e-12)
    errors = {name: np.nanmean((matrix - truth) ** 2) for name, matrix in results.items()}
    for name in ("calibrated", "model", "auto"):
        assert errors[name] < 0.9 * errors["pairwise"]
        assert np.linalg.eigvalsh(results[name])[0] > -1e-9
        assert 0 <= results[name].min() <= results[name].max() <= 1
    assert km.compare(X, metric="gower", methods=["pairwise", "model"]).best == "model"


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_new_rows_share_the_codes_and_ranges_and_may_bring_new_levels(estimator, monkeypatch):
    monkeypatch.setattr(gower, "_MOST_LEVELS", 2)
    reference = mixed(30)
    new = reference[5:8].assign(colour=["pink", *reference.colour[6:8]])
    expected = by_definition(reference)[5:8]
    expected[0] -= (reference.colour == reference.colour[5]) / 7
    found = km.distances(new[new.columns[::-1]], "gower", reference=reference, estimator=estimator)
    assert_allclose(1 - found, expected, atol=1e-6)
    kernel = AffinityKernel("gower", estimator=estimator).fit(reference)
    assert_allclose(kernel.transform(new), expected, atol=1e-6)


def test_bounds_hold_the_truth():
    full = structured(30, 8)
    X = hide(full, 0.9)
    for column, (low, high) in enumerate(
        zip(full.argmin(axis=0), full.argmax(axis=0), strict=True)
    ):
        X[[low, high], column] = full[[low, high], column]
    for metric in ("gower", "spearman"):
        lower, upper = km.affinity_bounds(X, metric)
        truth = km.affinity(full, metric).matrix
        assert (lower <= truth).all()
        assert (truth <= upper).all()
        assert np.mean(upper - lower < 1e-9) > 0.1
        tight = km.affinity(X, metric, bounds="tight").matrix
        assert np.sum((tight - truth) ** 2) < np.sum(
            (km.affinity(X, metric, estimator="pairwise") - truth) ** 2
        )


def test_mixed_columns_cannot_be_compared_with_each_other():
    with pytest.raises(ValueError, match="needs numbers"):
        km.affinity(mixed(), "gower", between="columns")


def test_pairwise_spearman_is_that_of_pandas():
    frame = pd.DataFrame(hide(structured(60, 9).round(), 0.8))
    found = km.affinity(frame, "spearman", between="columns", estimator="pairwise")
    assert_allclose(found, frame.corr("spearman"), atol=1e-12)


@pytest.mark.parametrize("estimator", ["model", "auto"])
@pytest.mark.long
def test_modelled_spearman_is_accurate_and_ignores_any_rising_function(estimator):
    full = structured(60, 30, noise=0.3)
    X, truth = hide(full, 0.7), stats.spearmanr(full, axis=1).statistic
    found = km.affinity(X, "spearman", estimator=estimator).matrix
    calibrated = km.affinity(X, "spearman", estimator="calibrated").matrix
    assert np.mean((found - truth) ** 2) < 0.7 * np.mean((calibrated - truth) ** 2)
    assert_allclose(km.affinity(np.exp(X), "spearman", estimator=estimator), found, atol=1e-12)


def test_sparse_quantiles_are_the_dense_ones_less_that_of_zero():
    X = hide(structured(10, 12).round(), 0.8)
    found = row_quantiles(as_table(sparse.csr_array(X), keep_sparse=True)).values.toarray()
    gaps = row_quantiles(as_table(X)).values - found
    assert_allclose(np.nanmax(gaps, axis=1), np.nanmin(gaps, axis=1))


def test_gower_learns_a_category_from_the_other_columns_and_not_from_its_own_levels():
    rng = np.random.default_rng(0)
    group = rng.integers(10, size=200)
    full = pd.DataFrame(rng.normal(size=(10, 4))[group] + 0.1 * rng.normal(size=(200, 4)))
    full["firm"] = pd.Categorical(group)
    X = full.assign(firm=full.firm.mask(np.arange(200) % 4 == 0))
    error = (km.distances(X, "gower") - km.distances(full, "gower")).abs()
    assert error.to_numpy().mean() < 0.0025


@pytest.mark.parametrize("estimator", ["auto", "model"])
def test_a_gower_kernel_takes_sparse_rows(estimator):
    X = structured(30, 5)
    X = sparse.csr_array(np.where(X > 0, hide(X, 0.9), 0))
    kernel = AffinityKernel("gower", estimator=estimator).fit(X[:25])
    assert_allclose(kernel.kernel_, km.affinity(X[:25], "gower", estimator=estimator), atol=1e-9)
    assert_allclose(kernel.transform(X[25:]), kernel.transform(X[25:].toarray()), atol=1e-9)


def test_gower_between_columns_takes_a_reference_with_other_columns():
    frame = pd.DataFrame(structured(30, 7), columns=list("abcdefg"))
    whole = km.distances(frame, "gower", between="columns")
    found = km.distances(
        frame[["a", "b"]], "gower", reference=frame.loc[:, "c":], between="columns"
    )
    pd.testing.assert_frame_equal(found, whole.loc[["a", "b"], "c":])
