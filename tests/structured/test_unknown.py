"""By default, known entries stay wherever a valid matrix has them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernmend as km

pytestmark = pytest.mark.filterwarnings("error")

GAP = np.array(
    [[1, 0.9, np.nan, -0.2], [0.9, 1, 0.9, -0.2], [np.nan, 0.9, 1, -0.2], [-0.2, -0.2, -0.2, 1]]
)
KNOWN = ~np.isnan(GAP)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "newton"},
        {"method": "factored", "method_options": {"rank": 3}},
        {"weights": [1, 2, 3, 4]},
        {"min_eigenvalue": 0.01},
        {"fixed": KNOWN, "lower": -0.5},
        {"start": np.eye(4)},
    ],
)
def test_the_completion_has_the_largest_determinant(options):
    X = km.nearest_correlation(GAP, **options)
    assert_array_equal(X[KNOWN], GAP[KNOWN])
    assert abs(np.linalg.inv(X)[0, 2]) < 1e-8


def test_covariances_and_stacks():
    scale = np.outer(*[[1e-3, 1, 10, 1e3]] * 2)
    expected = km.nearest_correlation(GAP)
    assert_allclose(km.nearest_covariance(GAP * scale), expected * scale)
    assert_allclose(km.calibrate(GAP * scale).matrix, expected * scale)
    assert_allclose(km.nearest_correlation([GAP, GAP]), [expected] * 2)


def test_a_rank_or_a_checkpoint_keeps_them_too(tmp_path):
    for options in ({"rank": 3}, {"checkpoint": tmp_path / "state"}):
        assert_allclose(km.nearest_correlation(GAP, **options)[KNOWN], GAP[KNOWN], atol=1e-5)


def test_without_a_completion_the_known_entries_move_least():
    cycle = np.array([[1, 9, np.nan, -9], [9, 1, 9, np.nan], [np.nan, 9, 1, 9], [-9, np.nan, 9, 1]])
    result = km.calibrate(np.where(np.eye(4), 1, cycle / 10))
    assert_allclose(result.matrix[0], [1, 0.5**0.5, 0, -(0.5**0.5)], atol=1e-5)
    assert result.converged and result.n_undefined == 2


def test_a_block_method_says_that_it_cannot():
    with pytest.warns(km.DataWarning, match="can move the known entries"):
        km.calibrate(GAP, method="cyclic")


def test_infinite_entries_of_rolling_windows_are_undefined():
    windows = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3))).rolling(5).corr()
    broken = windows.copy()
    broken.loc[(6, 0), 1], broken.loc[(6, 1), 0] = np.inf, -np.inf
    broken.loc[(7, 2), :] = broken.loc[(7, slice(None)), 2] = np.inf
    found = km.nearest_correlation(broken)
    assert found.loc[(6, 0), 1] == pytest.approx(found.loc[(6, 0), 2] * found.loc[(6, 1), 2])
    assert_allclose(found.loc[7], [[1, r := windows.loc[(7, 0), 1], 0], [r, 1, 0], [0, 0, 1]])


def test_a_few_gaps_in_a_large_matrix(monkeypatch):
    monkeypatch.setattr("kernmend._repair.solving.unknown._LARGE", 20)
    rng = np.random.default_rng(0)
    A = np.corrcoef(rng.normal(size=(60, 200)))
    A[0, 1] = A[1, 0] = np.nan
    known = ~np.isnan(A)
    assert_allclose(km.nearest_correlation(A)[known], A[known], atol=1e-14)
    noise = np.triu(rng.normal(0, 0.3, A.shape), 1)
    A += noise + noise.T
    quick, best = (
        np.linalg.norm((km.nearest_correlation(A, unknown=u) - A)[known]) for u in ("auto", "free")
    )
    assert quick == pytest.approx(best, rel=1e-3)
