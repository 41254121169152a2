import numpy as np
import pandas as pd
import pytest
from calibration_cases import correlation, noisy

import kernmend as km

A, TRUTH = noisy(20)
BLOCK = np.outer(np.arange(20) < 5, np.arange(20) < 5)


def bisection(A, target, floor=0.0, high=1.0):
    low = 0.0
    for _ in range(50):
        share = (low + high) / 2
        is_valid = np.linalg.eigvalsh((1 - share) * A + share * target)[0] >= floor - 1e-13
        low, high = (low, share) if is_valid else (share, high)
    return high


@pytest.mark.parametrize("floor", [0, 0.02])
@pytest.mark.parametrize("target", [None, TRUTH, 0.5 + np.eye(20) / 2, 3 * np.eye(20)])
def test_the_share_agrees_with_bisection(target, floor):
    matrix, share = km.shrink_to_valid(A, target, min_eigenvalue=floor)
    target = np.eye(20) if target is None else target
    assert share == pytest.approx(bisection(A, target, floor), abs=1e-10)
    np.testing.assert_allclose(matrix, (1 - share) * A + share * target, atol=1e-15)
    assert km.diagnose(matrix).is_psd
    assert km.shrink_to_valid(matrix, target, min_eigenvalue=floor).share == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fixed_entries_keep_every_bit(dtype):
    given = np.where(BLOCK, TRUTH, A).astype(dtype)
    matrix, share = km.shrink_to_valid(given, fixed=BLOCK)
    assert matrix.dtype == dtype
    assert km.diagnose(matrix).is_psd
    np.testing.assert_array_equal(matrix[BLOCK], given[BLOCK])
    given = given.astype(float)
    assert share == pytest.approx(bisection(given, np.where(BLOCK, given, np.eye(20))), abs=1e-10)


def test_a_singular_target_may_be_reached_early():
    given = np.where(BLOCK, 1, A)
    given[:5, 5:], given[5:, :5] = A[0, 5:], A[5:, :1]
    target = np.where(BLOCK, 1, np.eye(20))
    assert km.shrink_to_valid(given, fixed=BLOCK).share == pytest.approx(bisection(given, target))


def test_an_invalid_target_serves_if_the_way_there_is_valid():
    given, target = np.array([[1, 2.0], [2, 1]]), np.array([[1, -2.0], [-2, 1]])
    assert km.shrink_to_valid(given, target).share == pytest.approx(0.25)


@pytest.mark.parametrize("valid", [TRUTH, np.diag([1e10, 1]), np.ones((3, 3)), np.zeros((1, 1))])
def test_a_valid_matrix_is_unchanged(valid):
    matrix, share = km.shrink_to_valid(valid)
    np.testing.assert_array_equal(matrix, valid)
    assert share == 0


def test_units_do_not_matter_and_a_zero_variance_stays():
    deviations = np.logspace(-100, 100, 20)
    deviations[3] = 0
    matrix, share = km.shrink_to_valid(A * np.outer(deviations, deviations))
    assert share == pytest.approx(km.shrink_to_valid(np.delete(np.delete(A, 3, 0), 3, 1)).share)
    assert not matrix[3].any()
    assert km.shrink_to_valid([[0, 0.1], [0.1, 1]]).share == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_floor_makes_cholesky_succeed(dtype):
    singular = correlation(20, 3, np.random.default_rng(0))
    for given in (A, singular):
        matrix = km.shrink_to_valid(given.astype(dtype), min_eigenvalue=1e-30).matrix
        assert np.isfinite(np.linalg.cholesky(matrix)).all()


def test_labels_align_the_target_and_come_back():
    names = [f"v{i}" for i in range(20)]
    frame, target = (pd.DataFrame(matrix, names, names) for matrix in (A, TRUTH))
    matrix, _ = km.shrink_to_valid(frame, target.iloc[::-1, ::-1])
    pd.testing.assert_frame_equal(
        matrix, pd.DataFrame(km.shrink_to_valid(A, TRUTH)[0], names, names)
    )


def test_unknown_entries_take_the_targets_value():
    given = A.copy()
    given[0, 1] = given[1, 0] = np.nan
    assert km.shrink_to_valid(given, TRUTH).matrix[0, 1] == TRUTH[0, 1]


@pytest.mark.parametrize(
    ("given", "options", "words"),
    [
        (
            [[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]],
            {"fixed": np.ones((3, 3))},
            "among 0, 1, 2",
        ),
        ([[1, 0], [0, -1]], {}, r"entry \(1, 1\) of the target is -1"),
        (A, {"min_eigenvalue": 2}, "below min_eigenvalue=2"),
        (A, {"target": np.eye(3)}, "target must be 20 x 20"),
        (A, {"target": np.where(BLOCK, np.nan, 0)}, r"\(0, 0\) of target is nan"),
        (A, {"target": A + np.eye(20, k=1)}, "target is not symmetric"),
        ([[1, np.inf], [np.inf, 1]], {}, r"infinite at entry \(0, 1\)"),
        (A, {"memory_limit": 1000}, "needs .* of memory"),
    ],
)
def test_errors_name_the_cause(given, options, words):
    with pytest.raises(ValueError, match=words):
        km.shrink_to_valid(given, **options)


def test_the_condition_number_is_reported():
    assert km.diagnose(np.diag([8.0, 2])).condition_number == pytest.approx(4)
    assert (
        km.diagnose(A).condition_number == km.diagnose(np.ones((9, 9))).condition_number == np.inf
    )
    result = km.calibrate(A, min_eigenvalue=0.1)
    assert f"condition number {np.linalg.cond(result.matrix):.3g}" in repr(result)
    large = km.calibrate(np.diag(np.linspace(1, 3, 600)))
    assert "condition" not in repr(large)
    assert large.condition_number == pytest.approx(3)
    assert "condition number 3" in repr(large)


def test_a_singular_target_in_float32_is_valid_enough():
    target = correlation(20, 3, np.random.default_rng(0), 0).astype(np.float32)
    matrix, share = km.shrink_to_valid(A.astype(np.float32), target)
    assert share == pytest.approx(1, abs=1e-4)
    assert km.diagnose(matrix).is_psd
