import tracemalloc

import numpy as np
import pytest
from calibration_cases import BLOCKS, full_bounds, noisy, reference_cyclic, reference_parallel

import kernmend as km

SETS = [np.arange(0, 12), np.arange(12, 20), np.arange(6, 18), np.arange(0, 20, 2)]


def run(A, method, rounds, **options):
    stop = lambda step: step.iteration == rounds  # noqa: E731
    options = {"index_sets": SETS, **options}
    return km.calibrate(
        A, lower=0, upper=1, method=method, method_options=options, tol=0, callback=stop
    )


@pytest.mark.parametrize(("sweeps", "inner"), [(1, 3), (4, 300)])
def test_cyclic_is_algorithm_1(sweeps, inner):
    A = noisy(20)[0]
    expected = reference_cyclic(A, *full_bounds(A, 0, 1), SETS, sweeps, inner)
    result = run(A, "cyclic", sweeps, inner_iter=inner, accelerate=False)
    np.testing.assert_allclose(result, expected, atol=1e-9)


def test_increments_lead_to_the_projection_even_with_one_inner_step():
    A, truth = noisy(20)
    result = run(A, "cyclic", 250)
    np.testing.assert_allclose(
        result, reference_cyclic(A, *full_bounds(A, 0, 1), SETS, 60, 80), atol=1e-5
    )
    true_gain = np.sum((A - truth) ** 2) - np.sum((result.matrix - truth) ** 2)
    assert 0.5 * result.distance**2 < result.gain <= min(true_gain, result.distance**2)


@pytest.mark.parametrize(("extrapolate", "inner"), [(False, 3), (True, 300)])
def test_parallel_is_algorithm_2(extrapolate, inner):
    A = noisy(20)[0]
    expected = reference_parallel(A, *full_bounds(A, 0, 1), SETS, 3, inner, extrapolate)
    result = run(A, "parallel", 3, inner_iter=inner, accelerate=False, extrapolate=extrapolate)
    np.testing.assert_allclose(result, expected, atol=1e-8)


@pytest.mark.parametrize("method", BLOCKS)
@pytest.mark.long
def test_a_seed_gives_one_result_on_any_number_of_threads(method):
    A = noisy(300)[0].astype(np.float32)
    one, three, other = (
        km.calibrate(A, method=method, n_threads=threads, random_state=seed).matrix
        for threads, seed in [(1, 5), (3, 5), (1, 6)]
    )
    np.testing.assert_array_equal(one, three)
    assert not np.array_equal(one, other)


@pytest.mark.parametrize("method", BLOCKS)
def test_the_result_says_that_it_need_not_be_psd(method):
    result = km.calibrate(noisy(100)[0], method=method)
    assert "need not be PSD" in repr(result)
    assert not result.is_psd and result.min_eigenvalue < -1e-3


@pytest.mark.parametrize("method", BLOCKS)
@pytest.mark.parametrize("rounding", [0, 1e-7])
def test_overwrite_needs_only_block_sized_memory(method, rounding):
    A = noisy(2400)[0].astype(np.float32)
    A[0, 1] += rounding
    options = {"n_blocks": 40, "n_threads": 1, "callback": lambda step: True}
    expected = km.calibrate(A, method=method, **options).matrix
    tracemalloc.start()
    result = km.calibrate(A, method=method, overwrite=True, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < A.nbytes / (3 if rounding else 4)
    assert result.matrix is A and result.distance is None
    np.testing.assert_array_equal(A, expected)


@pytest.mark.parametrize("method", BLOCKS)
@pytest.mark.parametrize("triangle", [np.tril, np.triu])
@pytest.mark.parametrize("order", ["C", "F"])
def test_overwrite_mirrors_a_single_triangle(method, triangle, order):
    A = noisy(40)[0]
    half = np.array(triangle(A), order=order)
    km.calibrate(half, method=method, overwrite=True)
    np.testing.assert_array_equal(half, km.calibrate(A, method=method).matrix)


@pytest.mark.parametrize("method", BLOCKS)
@pytest.mark.parametrize(("n", "n_blocks"), [(1, 8), (3, 8), (10, 1), (10, 3)])
def test_any_number_of_blocks_works(method, n, n_blocks):
    A, truth = noisy(n, noise=1)
    result = km.calibrate(A, method=method, n_blocks=n_blocks)
    assert np.linalg.norm(result.matrix - truth) <= np.linalg.norm(A - truth)


@pytest.mark.parametrize("method", BLOCKS)
@pytest.mark.long
def test_mnist_comes_as_near_the_truth_as_in_the_paper(workloads, method):
    X, full, _ = workloads.mnist(2000, 0.3)
    A, truth = (workloads.shared_feature_affinity(data, "cosine") for data in (X, full))
    assert workloads.msd(km.calibrate(A, method=method, n_blocks=8), truth) <= 5.7e-3
