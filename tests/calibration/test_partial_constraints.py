"""Constraints that speak of only some entries, and messages about unknown ones."""

import numpy as np
import pandas as pd
import pytest

import kernmend as km
import workloads
from kernmend._core.errors import MemoryLimitError

NAMES = list("abcdef")
A = pd.DataFrame(workloads.repair_case("uniform", 6)[0], NAMES, NAMES)


def test_a_nan_bound_is_no_bound():
    lower = np.full((6, 6), np.nan)
    lower[0, 1] = 0.7
    result = km.nearest_correlation(A, lower=lower, upper=np.nan)
    assert result.loc["b", "a"] >= 0.7
    np.testing.assert_allclose(
        result, km.nearest_correlation(A, lower=np.nan_to_num(lower, nan=-1)), atol=1e-8
    )


@pytest.mark.parametrize(("rows", "columns"), [(["e", "b"], ["b", "e"]), (["b"], ["e"])])
@pytest.mark.parametrize(("name", "value", "rest"), [("fixed", True, False), ("lower", 0.5, -1.0)])
def test_labels_may_cover_some_variables(rows, columns, name, value, rest):
    whole = pd.DataFrame(rest, NAMES, NAMES)
    whole.loc[rows, columns] = value
    result = km.nearest_correlation(A, **{name: pd.DataFrame(value, rows, columns)})
    np.testing.assert_allclose(result, km.nearest_correlation(A, **{name: whole}), atol=1e-8)
    assert not np.allclose(result, km.nearest_correlation(A), atol=1e-3)


def test_a_label_that_the_matrix_lacks_is_named():
    with pytest.raises(ValueError, match="fixed names 'z'"):
        km.calibrate(A, fixed=pd.DataFrame(True, ["a", "z"], ["a", "z"]))


def test_a_floor_leaves_a_zero_variance_alone():
    covariance = 4 * A
    covariance.loc["c"] = covariance["c"] = 0.0
    with pytest.warns(km.DataWarning, match="variance of 'c' is zero"):
        result = km.nearest_covariance(covariance, min_eigenvalue=0.1)
    assert not result["c"].any() and not result.loc["c"].any()
    expected = km.nearest_covariance(covariance.drop(index="c", columns="c"), min_eigenvalue=0.1)
    np.testing.assert_allclose(result.drop(index="c", columns="c"), expected, atol=1e-7)


def test_free_unknowns_that_cannot_fit_are_refused_before_the_survey(monkeypatch):
    monkeypatch.setattr("kernmend._repair.pipeline.sufficient_survey", None)
    rng = np.random.default_rng(0)
    X = workloads.hide(rng.standard_normal((200_000, 4)), 0.5, rng)
    with pytest.raises(MemoryLimitError, match="unknown='free'"):
        km.affinity(X, unknown="free")
