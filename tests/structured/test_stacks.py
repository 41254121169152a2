import numpy as np
import pandas as pd
import pytest
from calibration_cases import correlation

import kernmend as km
from workloads import invalid_stack

BOTH = pytest.mark.parametrize("repair", [km.nearest_correlation, km.nearest_covariance])


def in_a_loop(repair, stack, **options):
    return np.array([repair(matrix, **options) for matrix in stack])


def returns(days=30):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(days, 1)) + 0.3 * rng.normal(size=(days, 4))
    values[rng.random(values.shape) < 0.2] = np.nan
    return pd.DataFrame(values * [1, 10, 0.1, 5], pd.date_range("2020", periods=days), list("dbca"))


@pytest.mark.parametrize("floor", [0, 0.05])
@pytest.mark.parametrize(("n", "size"), [(1, 1), (2, 9), (10, 1), (10, 100), (30, 1)])
def test_a_stack_gives_what_a_loop_gives(n, size, floor):
    stack = size * invalid_stack(6, n)
    stack[:, range(n), range(n)] = 1
    found = km.nearest_correlation(stack, min_eigenvalue=floor)
    expected = in_a_loop(km.nearest_correlation, stack, min_eigenvalue=floor, tol=1e-9)
    np.testing.assert_allclose(found, expected, atol=1e-7)
    np.testing.assert_array_equal(found, found.swapaxes(1, 2))
    assert (found[:, range(n), range(n)] == 1).all()
    assert np.linalg.eigvalsh(found).min() > floor - 1e-13


def test_ordinary_matrices_never_leave_the_kernel(monkeypatch):
    monkeypatch.setattr("kernmend._repair.stacks.StackRepair._one", None)
    stack = invalid_stack(1500, 10)
    one, two = (km.nearest_correlation(stack, n_threads=count) for count in (1, 2))
    np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize("floor", [0, 1e-20, 0.05])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_repairing_twice_equals_repairing_once(dtype, floor):
    once = km.nearest_correlation(invalid_stack(50, 8).astype(dtype), min_eigenvalue=floor)
    assert once.dtype == dtype
    np.testing.assert_array_equal(km.nearest_correlation(once, min_eigenvalue=floor), once)
    assert all(km.diagnose(matrix).is_psd for matrix in once)
    assert not floor or np.isfinite(np.linalg.cholesky(once)).all()


def test_covariances_keep_their_variances_and_valid_ones_every_bit():
    rng = np.random.default_rng(0)
    stack, deviations = invalid_stack(5, 6), 10 ** rng.uniform(-100, 100, (5, 6))
    stack[1], deviations[2, 0] = correlation(6, 2, rng), 0
    stack *= deviations[:, :, None] * deviations[:, None, :]
    found = km.nearest_covariance(stack)
    np.testing.assert_allclose(found, in_a_loop(km.nearest_covariance, stack), rtol=1e-5)
    np.testing.assert_array_equal(found[1], stack[1])
    np.testing.assert_array_equal(found.diagonal(0, 1, 2), stack.diagonal(0, 1, 2))


@pytest.mark.filterwarnings("ignore::kernmend.DataWarning")
@pytest.mark.parametrize("kind", ["corr", "cov"])
@pytest.mark.parametrize("order", [lambda frame: frame, pd.DataFrame.sort_index])
def test_rolling_frames_keep_their_labels_and_unknown_windows(kind, order):
    repair = km.nearest_correlation if kind == "corr" else km.nearest_covariance
    frame = order(getattr(returns().rolling(10, min_periods=4), kind)())
    found = repair(frame)
    assert found.index.equals(frame.index)
    assert found.columns.equals(frame.columns)
    days = frame.index.levels[0]
    assert found.loc[days[:3]].isna().all(axis=None)
    assert not np.allclose(found.loc[days[10:]], frame.loc[days[10:]])
    for day in days[10:]:
        pd.testing.assert_frame_equal(found.loc[day], repair(frame.loc[day]), atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"lower": -0.99}])
def test_a_variable_that_has_not_started_stays_unknown_in_covariances(options):
    table = returns().fillna(0)
    table.iloc[:12, 1] = np.nan
    frame = table.rolling(8).cov()
    pd.testing.assert_frame_equal(km.nearest_covariance(frame, **options), frame)


def test_groups_and_columns_of_several_levels():
    table = returns().fillna(0)
    table.columns = pd.MultiIndex.from_product([["x", "y"], [1, 2]])
    for frame in (table.groupby(np.arange(30) % 3).corr(), table.ewm(span=9).corr(), table.corr()):
        pd.testing.assert_frame_equal(km.nearest_correlation(frame), frame)


@BOTH
@pytest.mark.parametrize("unknown", ["auto", "mean", 0.3, "maxdet"])
def test_unknown_entries_are_treated_as_in_one_matrix(repair, unknown):
    stack = (invalid_stack(5, 6) + np.eye(6)) / 2
    stack[2:, 0, 3] = stack[2:, 3, 0] = stack[0, 1, 2] = np.nan
    found = repair(stack, unknown=unknown)
    np.testing.assert_allclose(found, in_a_loop(repair, stack, unknown=unknown), atol=1e-7)


@pytest.mark.parametrize("options", [{"lower": 0}, {"rank": 2}, {"method": "dykstra"}])
def test_other_options_apply_to_each_matrix(options):
    stack = invalid_stack(3, 5)
    expected = in_a_loop(km.nearest_correlation, stack, **options)
    np.testing.assert_array_equal(km.nearest_correlation(stack, **options), expected)


def test_each_matrix_may_have_its_own_bounds():
    upper = np.array([0.1, 0.2])[:, None, None] * np.ones((5, 5))
    found = km.nearest_correlation(invalid_stack(2, 5), upper=upper)
    np.testing.assert_allclose(np.triu(found, 1).max(axis=(1, 2)), [0.1, 0.2], atol=1e-6)


def test_every_form_of_array_gives_the_same(tmp_path):
    stack = invalid_stack(3, 5)
    expected, kept = km.nearest_correlation(stack), stack.copy()
    np.save(tmp_path / "stack.npy", stack)
    forms = stack.tolist(), list(stack), np.asfortranarray(stack), stack.astype(">f8")
    for form in (*forms, stack.astype(object), np.ma.array(stack), tmp_path / "stack.npy"):
        np.testing.assert_array_equal(km.nearest_correlation(form), expected)
    np.testing.assert_array_equal(stack, kept)
    assert km.nearest_correlation(stack[:0]).shape == (0, 5, 5)
    assert km.nearest_correlation(stack, overwrite=True) is stack
    np.testing.assert_array_equal(stack, expected)


@BOTH
@pytest.mark.parametrize(("value", "words"), [(np.inf, "infinite"), (5, "not symmetric")])
def test_an_error_names_the_matrix_and_nothing_is_written(repair, value, words):
    stack = invalid_stack(4, 5)
    stack[2, 0, 1] = value
    stack[2, 1, 0] += value * np.isinf(value)
    kept = stack.copy()
    with pytest.raises(ValueError, match=rf"matrix 2 of the stack: .*{words}.*\(0, 1\)"):
        repair(stack, overwrite=True)
    np.testing.assert_array_equal(stack, kept)


def test_an_error_in_a_frame_names_the_window():
    frame = returns().fillna(0).rolling(10).cov()
    frame.loc[("2020-01-20", "c"), "c"] = -1
    with pytest.raises(km.InfeasibleError, match=r"at 2020-01-20.*'c' is -1"):
        km.nearest_covariance(frame)
    with pytest.raises(ValueError, match="sort_index"):
        km.nearest_covariance(frame.iloc[1:])


@pytest.mark.parametrize(
    ("stack", "options", "words"),
    [
        (np.ones((2, 3, 4)), {}, r"\(count, n, n\)"),
        ([np.eye(2), np.eye(3)], {}, "one shape"),
        ([[[1, 0], [0, 1]], [[1, "x"], [0, 1]]], {}, "matrix 1 of the stack must hold real"),
        (np.ones((2, 3, 3)), {"min_eigenvalue": 2}, "matrix 0.*min_eigenvalue=2"),
        (np.ones((2, 3, 3)), {"checkpoint": "unused"}, "needs a single matrix"),
        (np.ones((500, 9, 9)), {"memory_limit": "200kB"}, "500 matrices needs"),
    ],
)
def test_bad_stacks_are_refused(stack, options, words):
    with pytest.raises(ValueError, match=words):
        km.nearest_correlation(stack, **options)


def test_too_few_iterations_give_one_warning_and_valid_matrices():
    with pytest.warns(
        km.ConvergenceWarning, match=r"matrix 0 of the stack \(and in 2 more"
    ) as caught:
        found = km.nearest_correlation(invalid_stack(3, 20), max_iter=1)
    assert len(caught) == 1
    assert np.linalg.eigvalsh(found).min() > -1e-13


def test_covariances_given_as_correlations_are_refused():
    with pytest.raises(ValueError, match="nearest_covariance"):
        km.nearest_correlation(np.array([[[0.04, 0.018], [0.018, 0.01]]] * 3))


@pytest.mark.filterwarnings("error:.*is zero")
@pytest.mark.parametrize("variance", [np.nan, 0])
@pytest.mark.parametrize("options", [{}, {"method": "dykstra"}, {"lower": 0.1}, {"rank": 2}])
def test_a_variable_without_variance_plays_no_part(variance, options):
    A = 4 * invalid_stack(1, 5)[0]
    A[1, 2] = A[2, 1] = np.nan
    wider = np.pad(A, (1, 0), constant_values=variance)
    if np.isnan(variance) and "method" in options:
        options = options | {"min_eigenvalue": 0.1}
    found = km.nearest_covariance(wider[None], **options)[0]
    np.testing.assert_array_equal(found[0], variance)
    np.testing.assert_allclose(found[1:, 1:], km.nearest_covariance(A, **options), atol=1e-4)


@pytest.mark.filterwarnings("ignore::kernmend.DataWarning")
def test_options_of_a_rolling_frame_may_be_such_frames_in_any_order():
    windows = returns(14).rolling(6, min_periods=3).corr()
    fixed = windows > 0.98
    fixed &= (windows.index.get_level_values(1) == "d")[:, None] & (windows.columns == "b")
    weights = (1 + 9 * windows.abs()).fillna(1)
    found = km.nearest_correlation(windows, weights=weights.iloc[::-1, ::-1], fixed=fixed)
    for day in windows.index.levels[0][5:]:
        own = {"weights": weights.loc[day], "fixed": fixed.loc[day]}
        np.testing.assert_array_equal(
            found.loc[day], km.nearest_correlation(windows.loc[day], **own)
        )


def test_frames_in_a_list_are_matched_to_options_by_their_own_labels():
    A = pd.DataFrame(invalid_stack(1, 4)[0], list("abcd"), list("abcd"))
    weights = pd.Series([1, 5, 20, 90], list("abcd"))
    first, second = km.nearest_correlation([A, A.iloc[::-1, ::-1]], weights=weights)
    np.testing.assert_allclose(first, second[::-1, ::-1], atol=1e-6)


@BOTH
def test_a_code_for_unknown_entries_is_noticed(repair):
    stack = invalid_stack(4, 5) * (1 if repair is km.nearest_correlation else 0.3)
    stack[2, 0, 1] = stack[2, 1, 0] = -999
    with pytest.raises(ValueError, match=r"matrix 2 .*-999"):
        repair(stack)


@pytest.mark.parametrize("single", [km.calibrate, km.diagnose, km.shrink_to_valid])
def test_functions_for_one_matrix_name_those_for_a_stack(single):
    for stack in (invalid_stack(2, 3), returns().rolling(9).corr()):
        with pytest.raises(ValueError, match="nearest_correlation"):
            single(stack)
