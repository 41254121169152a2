import json

import cvxpy as cp
import numpy as np
import pytest
from calibration_cases import (
    EXACT,
    correlation,
    full_bounds,
    noisy,
    psd_part,
    reference_dykstra,
    relative_error,
    symmetric_mask,
)

import kernmend as km
from kernmend._repair.solving import choice, costs


def by_cvxpy(A, lower, upper, weights=1.0, floor=0.0):
    X = cp.Variable(A.shape, symmetric=True)
    constraints = [
        X >> floor * np.eye(len(A)),
        np.maximum(lower, -99) <= X,
        np.minimum(upper, 99) >= X,
    ]
    objective = cp.sum_squares(cp.multiply(np.sqrt(weights), X - A))
    cp.Problem(cp.Minimize(objective), constraints).solve(cp.SCS, eps=1e-10)
    return X.value


@pytest.mark.parametrize("method", EXACT)
@pytest.mark.parametrize("kind", ["box", "matrix bounds", "fixed", "floor", "free diagonal"])
def test_agrees_with_cvxpy(method, kind):
    A, truth = noisy(9, noise=0.6)
    options, (lower, upper) = {"lower": 0, "upper": 0.6}, full_bounds(A, 0, 0.6)
    if kind == "matrix bounds":
        options = {"lower": truth - 0.2, "upper": truth + 0.3}
        lower, upper = full_bounds(A, **options)
    elif kind == "fixed":
        mask = symmetric_mask(9, 0.2, np.random.default_rng(1))
        options["fixed"] = mask
        A[mask] = lower[mask] = upper[mask] = np.minimum(truth[mask], 0.6)
    elif kind == "floor":
        options["min_eigenvalue"] = 0.2
    elif kind == "free diagonal":
        options = {"lower": 0, "upper": 1.1, "diagonal": None}
        lower, upper = np.zeros_like(A), np.full_like(A, 1.1)
    result = km.calibrate(A, method=method, **options)
    expected = by_cvxpy(A, lower, upper, floor=options.get("min_eigenvalue", 0))
    assert np.isclose(expected, lower, atol=1e-7)[lower < upper].any(), "no bound binds"
    assert relative_error(result, expected) < 2e-6
    assert (lower <= result.matrix).all() and (result.matrix <= upper).all()
    assert result.converged and result.is_psd and km.diagnose(result.matrix).is_psd


@pytest.mark.parametrize("spread", [0.5, 2])
def test_weights_agree_with_cvxpy(spread):
    A, truth = noisy(9, noise=0.6)
    logs = np.random.default_rng(0).standard_normal(A.shape) * spread
    weights = np.exp((logs + logs.T) / 2)
    result = km.calibrate(A, lower=0, weights=weights)
    assert relative_error(result, by_cvxpy(A, *full_bounds(A, 0), weights)) < 2e-6
    true_gain = np.sum(weights * ((A - truth) ** 2 - (result.matrix - truth) ** 2))
    assert 0 < result.gain <= true_gain and result.gain_certified


@pytest.mark.parametrize("method", EXACT)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_agrees_with_the_slow_reference_past_the_small_size(method, dtype, medium_case):
    A, expected = medium_case
    result = km.calibrate(A.astype(dtype), lower=0, upper=1, method=method)
    assert result.matrix.dtype == dtype and result.converged
    assert relative_error(result, expected) < (2e-4 if dtype == np.float32 else 2e-6)
    assert result.distance == pytest.approx(np.linalg.norm(A - expected), rel=1e-3)
    assert km.diagnose(result.matrix).is_psd


@pytest.fixture(scope="module")
def medium_case():
    A = noisy(140, noise=0.15)[0]
    return A, reference_dykstra(A, *full_bounds(A, 0, 1), 500)


def test_plain_dykstra_takes_the_papers_steps():
    A, steps = noisy(20)[0], []
    options = {"method": "dykstra", "method_options": {"accelerate": False}}
    km.calibrate(A, lower=0, upper=1, callback=steps.append, **options)
    lower, upper = full_bounds(A, 0, 1)
    first = psd_part(A)
    residual = np.linalg.norm(np.clip(first, lower, upper) - first) / np.linalg.norm(A)
    assert steps[0].residual == pytest.approx(residual)
    assert len(steps) > 2 * km.calibrate(A, lower=0, upper=1, method="dykstra").n_iter


def test_a_free_diagonal_is_eigenvalue_clipping():
    A = noisy(30)[0]
    result = km.calibrate(A, diagonal=None)
    np.testing.assert_allclose(result, psd_part(A), atol=1e-13)
    assert result.gain_certified and result.gain == pytest.approx(result.distance**2)


@pytest.mark.parametrize("rank", [1, 8, 200])
def test_the_rank_finds_its_own_level(rank):
    A = noisy(200, noise=0.2)[0]
    expected = km.calibrate(A, method="newton").matrix
    needed = np.linalg.matrix_rank(expected, 1e-6)
    result = km.calibrate(A, method="factored", method_options={"rank": rank}, tol=1e-5)
    assert relative_error(result, expected) < 2e-5
    assert needed - 2 <= result.factor.shape[1] <= needed + 32


def test_a_rank_capped_by_memory_is_never_called_converged():
    A = noisy(300, noise=0.05)[0]
    with pytest.warns(km.ConvergenceWarning, match="capped at .* memory_limit"):
        result = km.calibrate(A, memory_limit="1MB", tol=1e-4)
    assert result.method == "factored" and not result.converged
    assert km.diagnose(result.matrix).is_psd


def test_the_factor_describes_the_matrix():
    result = km.calibrate(noisy(150)[0], lower=0, upper=1, min_eigenvalue=0.01, method="factored")
    rebuilt = result.factor @ result.factor.T + np.diag(result.extra_diagonal)
    np.testing.assert_allclose(result.matrix, np.clip(rebuilt, 0, 1), atol=1e-13)
    assert result.min_eigenvalue >= 0.01 - 1e-12


def test_a_few_outlying_negative_eigenvalues():
    rng = np.random.default_rng(0)
    spread = rng.standard_normal((600, 2))
    A = correlation(600, 5, rng, ridge=1) - 0.01 * spread @ spread.T
    np.fill_diagonal(A, 1)
    result = km.calibrate(A)
    assert result.converged and km.diagnose(result.matrix).is_psd
    assert relative_error(result, km.calibrate(A, method="dykstra", tol=1e-9).matrix) < 1e-6


@pytest.mark.parametrize(("noise", "tol"), [(0.4, 1e-4), (0.01, 1e-4), (0.4, 1e-9)])
def test_auto_meets_the_tolerance_at_any_rank(noise, tol):
    A = noisy(300, noise=noise)[0]
    result, exact = km.calibrate(A, tol=tol), km.calibrate(A, method="newton", tol=1e-11)
    assert result.converged and relative_error(result, exact.matrix) < 2 * tol


def test_newton_takes_over_from_a_slow_factored_run(monkeypatch):
    monkeypatch.setattr(choice, "_ADVANTAGE", 0)
    monkeypatch.setattr(costs.Patience, "__call__", lambda self, history: len(history) >= 3)
    A = noisy(450, noise=0.4)[0]
    result = km.calibrate(A, tol=1e-4)
    assert result.method == "newton" and result.converged and result.n_iter > 3
    assert relative_error(result, km.calibrate(A, method="factored", tol=1e-5).matrix) < 2e-4


@pytest.mark.parametrize("method", EXACT)
def test_published_distances(workloads, method):
    folder = workloads.path("invalid correlations")
    for name, distances in json.loads((folder / "distances.json").read_text()).items():
        if name == "bccd16" and method != "auto":
            continue
        saved = np.load(folder / f"{name}.npz")
        for case, distance in distances.items():
            options = {"min_eigenvalue": 0.1} if case.startswith("min") else {}
            fixed = saved["fixed"] if case == "fixed" else None
            result = km.calibrate(saved["A"], diagonal=1, fixed=fixed, method=method, **options)
            assert result.distance == pytest.approx(distance, abs=1e-6), (name, case)


def test_dykstra_needs_few_decompositions_on_mnist(workloads):
    A = workloads.shared_feature_affinity(workloads.mnist(500, 0.3)[0], "jaccard").astype(float)
    result = km.calibrate(A, lower=0, upper=1, method="dykstra")
    assert result.n_iter <= 25 and result.history[-1].residual <= 1e-6
