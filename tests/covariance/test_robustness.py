"""Typing errors, heavy tails, short columns and constant ones."""

import numpy as np
import pandas as pd
import pytest

import kernmend as km
import workloads


def rmse(found, truth):
    return np.sqrt(np.mean((found - truth) ** 2))


def shares(n=250, p=20):
    rng = np.random.default_rng(0)
    returns = rng.normal(size=(n, 1)) + rng.uniform(0.7, 1.5, p) * rng.normal(size=(n, p))
    return pd.DataFrame(0.01 * returns).add_prefix("s")


def safest(result):
    return result.precision.sum(axis=1) / result.precision.sum()


def test_a_typo_is_left_out_and_named():
    X = workloads.hide(shares(200, 6).to_numpy(), 0.9, np.random.default_rng(0))
    X[3, 0] = np.nan
    clean, X[3, 0] = km.covariance(X), 15
    result = km.covariance(X)
    assert result.outliers.tolist() == [[3, 0]] and "1 outlier" in repr(result)
    np.testing.assert_allclose(result.matrix, clean.matrix)
    assert km.covariance(X, shrinkage=0).std[0] > 10 * clean.std[0]


def test_heavy_tails_count_less_except_in_the_plain_estimate():
    rng = np.random.default_rng(0)
    truth = workloads.factor_correlation(10, rng)
    X = rng.multivariate_normal(np.zeros(10), truth, 400) / np.sqrt(rng.chisquare(3, (400, 1)) / 3)
    result, plain = km.covariance(X), km.covariance(X, shrinkage=0)
    np.testing.assert_allclose(plain.matrix, np.cov(X.T, bias=True))
    assert result.heavy_tails and not plain.heavy_tails
    assert rmse(result.correlation, truth) < 0.75 * rmse(plain.correlation, truth)
    assert result.matrix.trace() == pytest.approx(plain.matrix.trace(), rel=0.15)
    np.testing.assert_allclose(result.mean, X.mean(axis=0), atol=0.05)


def test_skewed_and_normal_tables_keep_every_row_at_full_weight():
    normal = 100 * shares(400, 5)
    assert not km.covariance(normal).heavy_tails
    assert not km.covariance(np.exp(0.7 * normal)).heavy_tails


@pytest.mark.parametrize("days", [[0.0100, 0.0101, 0.0102], [0.0] * 3, [1e-4, 0, 2e-4, 1e-4, 0]])
def test_a_share_with_a_few_quiet_days_gets_an_ordinary_weight(days):
    X = shares()
    X["s0"] = np.r_[np.full(len(X) - len(days), np.nan), days]
    result = km.covariance(X)
    assert result.moderated == ("s0",) and not result.constant
    assert 0.7 < result.std[0] / np.median(result.std) < 1.3
    assert abs(safest(result)[0]) < 0.2
    np.linalg.cholesky(result.matrix)


def test_a_short_column_borrows_nothing_from_other_units():
    X = shares(60, 8).to_numpy(copy=True)
    X[4:, 0] = np.nan
    own = np.nanstd(X[:, 0])
    for units in (10.0 ** np.arange(8), np.r_[1e6, np.ones(7)]):
        result = km.covariance(X * units)
        assert not result.moderated and 0.5 < result.std[0] / (own * units[0]) < 2


@pytest.mark.parametrize("noise", [1e-17, 1e-7])
def test_cash_is_named_as_constant(noise):
    X = shares(60, 6)
    X["cash"] = 1e-4 + noise * np.random.default_rng(0).normal(size=60)
    with pytest.warns(km.DataWarning, match="equal in column 'cash'"):
        result = km.covariance(X)
    assert result.constant == ("cash",) and "cash" in repr(result)


def test_a_code_for_missing_is_refused_unless_checks_are_off():
    X = 100 * shares(40, 3).abs()
    X.iloc[:4, :2] = -999
    with pytest.raises(ValueError, match="-999"):
        km.covariance(X)
    assert km.covariance(X, shrinkage=0, check_input=False).correlation[0, 1] > 0.99
