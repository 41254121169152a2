import warnings

import numpy as np
import pandas as pd
import pytest
from calibration_cases import correlation, noisy, symmetric_mask
from scipy import optimize

import kernmend as km

BOTH = pytest.mark.parametrize("option", ["rank", "n_factors"])


def structure(option, n, k, seed=0):
    rng = np.random.default_rng(seed)
    sizes = np.ones(n) if option == "rank" else np.minimum(rng.uniform(0.3, 1.1, n), 1)
    matrix = correlation(n, k, rng) * np.outer(sizes, sizes)
    np.fill_diagonal(matrix, 1)
    return matrix


def rescaled_pca(A, k):
    values, vectors = np.linalg.eigh(A)
    factor = vectors[:, -k:] * np.sqrt(np.maximum(values[-k:], 0))
    factor /= np.linalg.norm(factor, axis=1, keepdims=True)
    return factor @ factor.T


@BOTH
@pytest.mark.parametrize(("n", "k", "spare"), [(6, 1, 0), (8, 2, 0), (40, 3, 2), (200, 8, 0)])
def test_an_exact_structure_is_recovered(option, n, k, spare):
    A = structure(option, n, k)
    np.testing.assert_allclose(km.nearest_correlation(A, **{option: k + spare}), A, atol=1e-6)


@BOTH
@pytest.mark.parametrize(("n", "k"), [(5, 1), (10, 2), (30, 4), (140, 3)])
def test_the_result_has_the_structure_and_beats_rescaled_pca(option, n, k):
    A = noisy(n)[0]
    result = km.calibrate(A, **{option: k})
    B, X = result.loadings, result.matrix
    assert B.shape == (n, k)
    assert (X.diagonal() == 1).all()
    assert (result.extra_diagonal >= 0).all()
    np.testing.assert_allclose(B @ B.T + np.diag(result.extra_diagonal), X, atol=1e-12)
    assert option == "n_factors" or np.linalg.matrix_rank(X, tol=1e-10) <= k
    assert result.distance <= np.linalg.norm(rescaled_pca(A, k) - A) + 1e-12
    assert (result.converged, result.is_psd, result.gain) == (True, True, None)
    np.testing.assert_allclose(B.T @ B, np.diag(np.sort(np.sum(B**2, axis=0))[::-1]), atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_factors_are_no_further_than_those_of_statsmodels(seed):
    tools = pytest.importorskip("statsmodels.stats.correlation_tools")
    A = noisy(15, noise=0.1, seed=seed)[0]
    with warnings.catch_warnings(action="ignore"):
        peer = tools.corr_nearest_factor(A, 2, maxiter=200).corr.to_matrix()
    assert km.calibrate(A, n_factors=2).distance <= np.linalg.norm(peer - A) + 1e-9


def test_rank_one_finds_the_best_signs():
    A, signs = noisy(9, noise=1)[0], 1 - 2 * (np.arange(256)[:, None] >> np.arange(9) & 1)
    best = min(np.linalg.norm(np.outer(s, s) - A) for s in signs)
    assert km.calibrate(A, rank=1).distance == pytest.approx(best)


def test_weighted_rank_two_matches_a_search_over_angles():
    rng = np.random.default_rng(0)
    A, weights = noisy(6)[0], rng.uniform(0.1, 5, (6, 6))
    weights += weights.T

    def loss(angles):
        return np.sum(weights * (np.cos(np.subtract.outer(angles, angles)) - A) ** 2)

    best = min(optimize.minimize(loss, start).fun for start in rng.uniform(0, 6, (10, 6)))
    found = km.nearest_correlation(A, rank=2, weights=weights)
    assert np.sum(weights * (found - A) ** 2) == pytest.approx(best, rel=1e-7)


@BOTH
def test_free_unknown_entries_follow_from_the_structure(option):
    truth = structure(option, 40, 3)
    A = np.where(symmetric_mask(40, 0.3, np.random.default_rng(0)), np.nan, truth)
    X = km.nearest_correlation(A, unknown="free", **{option: 3})
    np.testing.assert_allclose(X, truth, atol=1e-5)


@BOTH
def test_a_limit_that_does_not_bind_gives_the_projection(option):
    A = noisy(12)[0]
    found = km.nearest_correlation(A, **{option: 50})
    np.testing.assert_allclose(found, km.nearest_correlation(A), atol=1e-5)


def test_a_free_diagonal_gives_the_leading_eigenpairs():
    values, vectors = np.linalg.eigh(A := noisy(12)[0])
    expected = vectors[:, -3:] * values[-3:] @ vectors[:, -3:].T
    np.testing.assert_allclose(km.calibrate(A, rank=3, diagonal=None).matrix, expected, atol=1e-9)


def test_factors_take_a_floor():
    X = km.nearest_correlation(structure("rank", 20, 2), n_factors=2, min_eigenvalue=0.1)
    assert np.linalg.eigvalsh(X)[0] == pytest.approx(0.1)


@BOTH
@pytest.mark.parametrize(
    "A",
    [
        np.eye(7),
        np.ones((7, 7)),
        np.zeros((3, 3)),
        np.ones((1, 1)),
        np.diag([4.0, 0, 1]),
        2 * np.eye(5) - 1,
        np.kron(np.eye(4), np.ones((2, 2))),
    ],
)
def test_matrices_with_ties_and_zeros_give_a_valid_result(option, A):
    result = km.calibrate(A, **{option: 2})
    np.testing.assert_array_equal(result.matrix.diagonal(), A.diagonal())
    B = result.loadings
    np.testing.assert_allclose(B @ B.T + np.diag(result.extra_diagonal), result.matrix, atol=1e-12)


@BOTH
@pytest.mark.parametrize(("unit", "dtype"), [(1e-150, float), (1e150, float), (1, np.float32)])
def test_scale_and_precision_do_not_matter(option, unit, dtype):
    A = noisy(20, noise=0.05)[0]
    found = km.calibrate((unit * A).astype(dtype), **{option: 3}).matrix
    assert found.dtype == dtype
    np.testing.assert_allclose(found / unit, km.calibrate(A, **{option: 3}).matrix, atol=1e-3)


def test_a_covariance_keeps_its_variances_and_labels():
    names, deviations = list("abcdefgh"), np.logspace(-3, 4, 8)
    A = pd.DataFrame(structure("n_factors", 8, 2) * np.outer(deviations, deviations), names, names)
    scale = np.outer(deviations, deviations)
    pd.testing.assert_frame_equal(
        km.nearest_covariance(A, n_factors=2) / scale, A / scale, atol=1e-6
    )
    assert list(km.calibrate(A / scale, n_factors=2).loadings.index) == names


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rank": 2, "n_factors": 2}, "rank with n_factors"),
        ({"rank": 0}, "rank must be at least 1"),
        ({"rank": 2, "min_eigenvalue": 0.1}, "min_eigenvalue with rank"),
        ({"rank": 2, "lower": 0}, "rank cannot be combined"),
        ({"n_factors": 2, "fixed": np.eye(8, k=1)}, "n_factors cannot be combined"),
        ({"n_factors": 2, "method": "newton"}, "use method='auto'"),
        ({"method": "low_rank"}, "method must be one of"),
        ({"rank": 2, "memory_limit": 1000}, "needs .* of memory"),
    ],
)
def test_what_it_cannot_do_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        km.nearest_correlation(noisy(8, noise=0.1)[0], **options)


def test_running_out_of_iterations_leaves_the_structure():
    with pytest.warns(km.ConvergenceWarning):
        result = km.calibrate(noisy(30)[0], rank=3, max_iter=2)
    assert not result.converged
    assert np.linalg.matrix_rank(result.matrix, tol=1e-10) == 3
