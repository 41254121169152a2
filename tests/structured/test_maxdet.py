import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from calibration_cases import correlation, noisy, symmetric_mask

import kernmend as km
from kernmend._repair.structured.chordal import chordal_stages

pytestmark = pytest.mark.filterwarnings("error::kernmend.DataWarning")

N = 12
GAP = np.abs(np.subtract.outer(np.arange(N), np.arange(N)))
GROUP = np.arange(N) // 3
CHORDAL = {
    "block": np.abs(np.subtract.outer(GROUP, GROUP)) == 3,
    "principal block": np.outer(GROUP < 2, GROUP < 2) & (GAP > 0),
    "band": GAP > 2,
    "islands": GROUP[:, None] != GROUP,
    "nothing known": GAP > 0,
}
OTHER = {
    "cycle": (GAP > 1) & (GAP < N - 1),
    "cycle of blocks": np.abs(np.subtract.outer(GROUP, GROUP)) == 2,
    "scattered": symmetric_mask(N, 0.4, np.random.default_rng(0)),
}
PATTERNS = CHORDAL | OTHER


def hidden(unknown, rank=3, ridge=0.2):
    return np.where(
        unknown, np.nan, correlation(len(unknown), rank, np.random.default_rng(1), ridge)
    )


def oracle(A, lower=-1, upper=1):
    X, known = cp.Variable(A.shape, symmetric=True), ~np.isnan(A)
    lower, upper = (np.broadcast_to(bound, A.shape)[~known] for bound in (lower, upper))
    rules = [X[known] == A[known], X[~known] >= lower, X[~known] <= upper]
    problem = cp.Problem(cp.Maximize(cp.log_det(X)), rules)
    problem.solve("SCS", eps=1e-9)
    return X.value


def completed(A, **options):
    """Fails if the known entries are said to need a repair."""
    return km.nearest_correlation(A, unknown="maxdet", **options)


def assert_keeps_known(X, A):
    np.testing.assert_array_equal(np.where(np.isnan(A), np.nan, X), A)
    np.testing.assert_array_equal(X, X.T)
    assert km.diagnose(X).is_psd


@pytest.mark.parametrize("pattern", PATTERNS)
def test_it_agrees_with_cvxpy(pattern):
    order = np.random.default_rng(2).permutation(N)
    A = hidden(PATTERNS[pattern])[np.ix_(order, order)]
    assert (chordal_stages(~np.isnan(A)) is not None) == (pattern in CHORDAL)
    X = completed(A)
    assert_keeps_known(X, A)
    np.testing.assert_allclose(X, oracle(A), atol=1e-5)


@pytest.mark.parametrize("share", [0.02, 0.3, 0.9])
def test_the_inverse_vanishes_at_the_unknown_entries(share):
    A = hidden(symmetric_mask(80, share, np.random.default_rng(0)))
    assert np.abs(np.linalg.inv(completed(A))[np.isnan(A)]).max() < 1e-6


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("pattern", ["block", "cycle of blocks", "scattered"])
def test_known_entries_stay_where_only_a_singular_completion_exists(pattern, dtype):
    A = hidden(PATTERNS[pattern], rank=2, ridge=0).astype(dtype)
    X = completed(A)
    assert X.dtype == dtype
    assert_keeps_known(X, A)


@pytest.mark.parametrize("pattern", ["block", "scattered"])
def test_known_entries_that_fit_no_valid_matrix_are_repaired_first(pattern):
    A = np.where(PATTERNS[pattern], np.nan, noisy(N, noise=0.6)[0])
    result = km.calibrate(A, unknown="maxdet")
    free = km.calibrate(A, unknown="free")
    assert np.abs(result.matrix - free.matrix)[~np.isnan(A)].max() < 1e-4
    assert result.converged
    assert result.min_eigenvalue > 0
    assert result.gain is None


def test_a_cycle_can_be_impossible_though_every_known_pair_is_valid():
    A = np.array(
        [
            [1, 0.9, np.nan, -0.9],
            [0.9, 1, 0.9, np.nan],
            [np.nan, 0.9, 1, 0.9],
            [-0.9, np.nan, 0.9, 1],
        ]
    )
    X = km.nearest_correlation(A, unknown="maxdet")
    np.testing.assert_allclose(X[0], [1, 0.5**0.5, 0, -(0.5**0.5)], atol=1e-4)


def test_fixed_entries_outlast_the_repair():
    A, fixed = np.where(CHORDAL["block"], np.nan, noisy(N, noise=0.6)[0]), GAP < 0
    A[4, 5] = A[5, 4] = 0.8
    fixed[4, 5] = True
    X = km.nearest_correlation(A, unknown="maxdet", fixed=fixed, min_eigenvalue=0.05)
    assert X[4, 5] == 0.8
    assert np.linalg.eigvalsh(X)[0] > 0.05 - 1e-9


@pytest.mark.parametrize("pattern", ["block", "scattered"])
def test_bounds_on_unknown_entries_are_met_at_the_optimum(pattern):
    A = hidden(PATTERNS[pattern], ridge=1)
    assert completed(A)[np.isnan(A)].min() < -0.01
    X = completed(A, lower=np.where(np.isnan(A), 0, -1))
    np.testing.assert_allclose(X, oracle(A, lower=0), atol=1e-5)


@pytest.mark.parametrize("pattern", ["band", "scattered", "nothing known"])
def test_narrow_bounds_around_a_nearly_singular_matrix_keep_the_known_entries(pattern):
    truth, rng = hidden(GAP < 0, rank=6, ridge=0.002), np.random.default_rng(0)
    A, (below, above) = np.where(PATTERNS[pattern], np.nan, truth), 0.1 * rng.random((2, N, N))
    lower, upper = truth - np.maximum(below, below.T), truth + np.maximum(above, above.T)
    lower[0, -1] = lower[-1, 0] = upper[0, -1] = upper[-1, 0] = truth[0, -1]
    X = completed(A, lower=lower, upper=upper)
    assert_keeps_known(X, A)
    np.testing.assert_allclose(X, oracle(A, lower, upper), atol=1e-5)


def test_many_bounds_bind_only_where_the_inverse_presses_on_them():
    A = hidden(symmetric_mask(40, 0.7, np.random.default_rng(0)), ridge=3)
    X = completed(A, lower=np.where(np.isnan(A), 0, -1))
    values, pulls = X[np.isnan(A)], np.linalg.inv(X)[np.isnan(A)]
    assert values.min() >= 0 and (pulls < -0.01).sum() > 50
    assert pulls.max() < 1e-6 and np.abs(values * pulls).max() < 1e-6


def test_known_entries_beyond_a_bound_are_only_clipped_if_that_is_enough():
    A = np.where(CHORDAL["band"], np.nan, 0.5**GAP)
    X = completed(A, upper=0.4)
    np.testing.assert_allclose(X, completed(np.where(GAP == 1, 0.4, A)), atol=1e-12)


@pytest.mark.parametrize("floor", [0.01, 0.1])
def test_a_floor_in_float32_keeps_the_known_entries(floor):
    A = hidden(OTHER["scattered"], ridge=1).astype(np.float32)
    X = completed(A, min_eigenvalue=floor)
    assert_keeps_known(X, A)
    np.testing.assert_allclose(X, completed(A), atol=1e-5)


def test_a_floor_changes_nothing_until_it_binds():
    A = np.where(OTHER["cycle"], np.nan, 0.4 + 0.6 * np.eye(N))
    plain = completed(A)
    lowest = np.linalg.eigvalsh(plain)[0]
    np.testing.assert_allclose(completed(A, min_eigenvalue=lowest / 2), plain, atol=1e-7)
    raised = completed(A, min_eigenvalue=1.1 * lowest)
    assert_keeps_known(raised, A)
    assert np.linalg.eigvalsh(raised)[0] >= 1.1 * lowest


@pytest.mark.parametrize("repair", [km.nearest_covariance, km.calibrate])
@pytest.mark.parametrize("pattern", ["band", "cycle"])
def test_units_do_not_matter(pattern, repair):
    A, deviations = hidden(PATTERNS[pattern]), np.logspace(-6, 8, N)
    scale = np.outer(deviations, deviations)
    X = np.asarray(repair(pd.DataFrame(A * scale), unknown="maxdet"))
    assert_keeps_known(X, A * scale)
    np.testing.assert_allclose(X / scale, completed(A), atol=1e-7)


def test_variables_with_nothing_known_or_no_variance_are_left_uncorrelated():
    A = hidden(OTHER["cycle"])
    A[0] = A[:, 0] = np.nan
    np.testing.assert_array_equal(completed(A)[0], np.eye(N)[0])
    A[0, 0] = 0
    assert not km.calibrate(A, unknown="maxdet").matrix[0].any()


def test_a_complete_matrix_is_repaired_as_usual():
    A = noisy(N)[0]
    np.testing.assert_array_equal(completed(A), km.nearest_correlation(A))


def test_running_out_of_iterations_leaves_a_valid_matrix():
    with pytest.warns(km.ConvergenceWarning):
        result = km.calibrate(hidden(OTHER["scattered"], ridge=0.01), unknown="maxdet", max_iter=2)
    assert not result.converged
    assert km.diagnose(result).is_psd


@pytest.mark.parametrize(
    "options", [{"method": "newton"}, {"rank": 2}, {"checkpoint": "unused"}, {"memory_limit": 1e4}]
)
def test_what_it_cannot_do_is_refused(options):
    with pytest.raises(ValueError, match=r"maxdet|of memory"):
        completed(hidden(CHORDAL["band"]), **options)


def test_an_unknown_variance_is_raised_until_the_known_entries_fit():
    A = np.array([[np.nan, 3, 0], [3, 2, np.nan], [0, np.nan, 5]])
    assert_keeps_known(km.calibrate(A, unknown="maxdet").matrix, A)
