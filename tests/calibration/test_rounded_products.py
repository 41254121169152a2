"""The factored method on a rounded copy of the matrix, at sizes where it would not pay."""

import tracemalloc

import numpy as np
import pytest
from calibration_cases import noisy, relative_error

import kernmend as km
import workloads
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.matrices.rounded import RoundedMatrix
from kernmend._core.matrices.sources import ArraySource
from kernmend._repair.factored import landmarks
from kernmend._repair.solving.costs import Costs

pytestmark = pytest.mark.filterwarnings("ignore::kernmend.DataWarning")


@pytest.fixture(autouse=True)
def always_rounded(monkeypatch):
    monkeypatch.setattr(Costs, "rounding_pays", lambda costs: costs.may_round)


def test_only_the_rest_is_rounded_and_the_errors_are_known():
    rng = np.random.default_rng(0)
    basis, weights = rng.standard_normal((300, 2), np.float32), np.float32([50, -20])
    rest = workloads.mirrored(rng.standard_normal((300, 300))).astype(np.float32)
    np.fill_diagonal(rest, 0)
    A = workloads.mirrored(rest + basis * weights @ basis.T) + 1000 * np.eye(300)
    A = A.astype(np.float32)
    matrix = ComputedMatrix(ArraySource(A, A.dtype, True), 1, tile_size=128)
    rounded, block = RoundedMatrix(matrix, basis, weights, rng), rng.random((300, 9), np.float32)
    product = rounded.multiply(block)
    error = np.linalg.norm(product - A @ block)
    assert 0 < error < 0.1 * np.linalg.norm(rest @ block)
    assert rounded.squared_errors(block, product).sum() ** 0.5 == pytest.approx(error, rel=0.3)


@pytest.mark.parametrize("metric", ["cosine", "rbf", "inner"])
@pytest.mark.parametrize(("observed", "dtype"), [(0.5, np.float32), (0.99, np.float64)])
def test_the_result_is_as_exact_as_without_rounding(metric, observed, dtype):
    X = workloads.factor_table(200, 20, observed)[0].astype(dtype)
    result = km.affinity(X, metric, method="factored")
    exact = km.affinity(X, metric, method="newton", tol=1e-7, dtype=float).matrix
    assert result.converged and result.dtype == dtype and relative_error(result, exact) < 2e-4
    assert result.min_eigenvalue > -16 * np.finfo(dtype).eps * np.linalg.norm(exact)


@pytest.mark.parametrize("n_holes", [1, 1000])
def test_a_large_float64_table_is_improved_however_little_is_missing(n_holes, monkeypatch):
    monkeypatch.setattr(landmarks, "SMALLEST", 100)
    rng = np.random.default_rng(0)
    full = rng.standard_normal((300, 16))
    X = full.copy()
    X.flat[rng.choice(X.size, n_holes, replace=False)] = np.nan
    result, truth = km.affinity(X, tol=1e-3), km.affinity(full, estimator="pairwise").matrix
    assert result.converged and result.dtype == float and result.min_eigenvalue > -1e-11
    assert relative_error(result, km.affinity(X, method="newton", tol=1e-7).matrix) < 2e-3
    pairwise = km.affinity(X, estimator="pairwise")
    assert relative_error(result, truth) < relative_error(pairwise, truth)


def test_noise_is_not_taken_for_missing_columns():
    rng = np.random.default_rng(0)
    X = workloads.hide(rng.standard_normal((400, 100)), 0.7, rng)
    result = km.affinity(X, "pearson", method="factored", tol=2e-5, max_iter=40)
    assert result.converged


def test_threads_change_the_result_by_less_than_tol():
    A = noisy(300)[0].astype(np.float32)
    one, two = (km.calibrate(A, method="factored", tol=1e-4, n_threads=k) for k in (1, 2))
    assert relative_error(one, two.matrix) < 1e-4


@pytest.mark.parametrize("limit", [8e6, 24e6])
def test_the_copy_counts_against_the_memory_limit(limit):
    X = workloads.factor_table(1000, 12, 0.6)[0].astype(np.float32)
    tracemalloc.start()
    result = km.affinity(X, method="factored", tol=1e-3, memory_limit=limit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.converged and peak <= limit
