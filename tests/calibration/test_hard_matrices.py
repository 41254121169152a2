import numpy as np
import pandas as pd
import polars as pl
import pytest
from calibration_cases import BLOCKS, EXACT, correlation, noisy, relative_error

import kernmend as km

ALL = EXACT + BLOCKS
IMPOSSIBLE = np.array([[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]])


def labelled(A):
    names = [f"v{i}" for i in range(len(A))]
    return pd.DataFrame(A, index=names, columns=names)


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize(
    "A",
    [
        np.diag([1e10, 1]),
        np.zeros((3, 3)),
        np.ones((5, 5)),
        [[2.0]],
        correlation(70, 3, np.random.default_rng(0)),
    ],
    ids=["uneven", "zero", "ones", "single", "singular"],
)
def test_a_valid_matrix_comes_back_unchanged(method, A):
    result = km.calibrate(A, method=method)
    np.testing.assert_array_equal(result, A)
    assert result.distance == 0 and result.converged and result.is_psd
    assert not np.shares_memory(result.matrix, A)


@pytest.mark.parametrize("method", ALL)
def test_every_spelling_gives_the_same_answer(method, tmp_path):
    A = np.round(8 * noisy(12, noise=0.5)[0])
    np.save(tmp_path / "A.npy", A)
    spellings = [A.astype(int), A.astype(">f8"), A.astype(np.float16), np.asfortranarray(A)]
    spellings += [np.repeat(A, 2, axis=1)[:, ::2], A.tolist(), labelled(A), pl.DataFrame(A)]
    spellings += [tmp_path / "A.npy", np.load(tmp_path / "A.npy", mmap_mode="r")]
    expected, original = km.calibrate(A, method=method).matrix, A.copy()
    for spelled in spellings:
        np.testing.assert_array_equal(km.calibrate(spelled, method=method), expected)
    np.testing.assert_array_equal(A, original)


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize(("scale", "dtype"), [(1e-150, float), (1e170, float), (1e30, np.float32)])
def test_extreme_magnitudes(method, scale, dtype):
    A = noisy(20)[0]
    expected = km.calibrate(A, lower=0, method=method)
    result = km.calibrate((A * scale).astype(dtype), lower=0, method=method)
    assert relative_error(result.matrix / scale, expected.matrix) < 2e-4
    assert result.distance / scale == pytest.approx(expected.distance, rel=1e-3)


def test_asymmetry():
    A = noisy(6)[0]
    A[1, 4] += 1e-13
    result = km.calibrate(A).matrix
    np.testing.assert_array_equal(result, result.T)
    A[2, 3] += 0.2
    A[0, 5] += 0.1
    with pytest.raises(ValueError, match=r"\('v2', 'v3'\).*symmetrize=True"):
        km.calibrate(labelled(A))
    np.testing.assert_allclose(km.calibrate(A, symmetrize=True), km.calibrate((A + A.T) / 2))
    assert km.diagnose(A).asymmetry == pytest.approx(0.2)


@pytest.mark.parametrize("method", EXACT)
def test_entries_out_of_range_are_repaired(method):
    np.testing.assert_allclose(
        km.nearest_correlation([[1, -1.4], [-1.4, 1]], method=method), [[1, -1], [-1, 1]]
    )


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("unknown", ["mean", 0.25])
def test_unknown_entries_start_where_they_are_told_to(method, unknown):
    A = noisy(8)[0]
    A[2, :] = A[:, 2] = np.nan  # as pandas leaves a constant column
    start = np.nanmean(A[~np.eye(8, dtype=bool)]) if unknown == "mean" else unknown
    filled = np.nan_to_num(A, nan=start)
    filled[2, 2] = 1
    result = km.calibrate(np.ma.masked_invalid(A), unknown=unknown, method=method)
    assert result.n_undefined == 7
    np.testing.assert_allclose(result, km.calibrate(filled, method=method), atol=1e-8)


def test_free_unknown_entries_complete_a_matrix():
    A = np.array([[1, 0.9, np.nan], [0.9, 1, -0.9], [np.nan, -0.9, 1]])
    result = km.calibrate(A, unknown="free")
    assert result.distance < 1e-6 and -1 <= result.matrix[0, 2] <= -0.62 + 1e-6


@pytest.mark.parametrize("method", EXACT)
def test_a_zero_variance_keeps_its_row_zero(method):
    spread = np.array([1e-4, 3, 0, 1e5, 1, 2])
    base = noisy(6, noise=0.8)[0]
    result = km.nearest_covariance(labelled(base * np.outer(spread, spread)), method=method)
    assert list(result.index) == list(result.columns) == [f"v{i}" for i in range(6)]
    np.testing.assert_array_equal(np.diag(result), spread**2)
    assert not result["v2"].any()
    kept = np.ix_(spread > 0, spread > 0)
    scaled = result.to_numpy()[kept] / np.outer(spread, spread)[kept]
    np.testing.assert_allclose(scaled, km.nearest_correlation(base[kept]), atol=1e-6)
    base[2, 2] = 0
    direct = km.calibrate(base, method=method).matrix
    assert not direct[2].any()
    np.testing.assert_allclose(direct[kept], scaled, atol=1e-6)


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize(
    ("A", "options", "message"),
    [
        (np.diag([1.0, -1]), {}, r"\(1, 1\).*negative"),
        (np.eye(2), {"lower": 0.5, "upper": 0.2}, "lower must not exceed upper"),
        (np.eye(2), {"lower": [[0, 2], [0, 0]], "upper": 1}, r"at entry \(0, 1\)"),
        (np.eye(2), {"lower": 1.5}, r"entry \(0, 1\) must reach 1.5"),
        (np.eye(12), {"upper": -0.2}, "infeasible"),
        (
            IMPOSSIBLE,
            {"fixed": np.ones((3, 3), bool)},
            r"\(0, 1\) at 0.9, \(0, 2\).*\(1, 2\) at -0.9",
        ),
        (IMPOSSIBLE, {"fixed": IMPOSSIBLE < 0, "lower": 0}, r"fixed entry \(1, 2\) conflicts"),
    ],
)
def test_impossible_constraints_are_named(method, A, options, message):
    original = A.copy()
    with pytest.raises(km.InfeasibleError, match=message):
        km.calibrate(A, method=method, overwrite=True, **options)
    np.testing.assert_array_equal(A, original)


def test_an_impossible_cycle_is_found_inside_a_large_matrix():
    A, fixed = noisy(300)[0], np.zeros((300, 300), bool)
    for i, j, value in [(5, 90, 0.9), (90, 170, 0.9), (170, 250, 0.9), (5, 250, -0.5)]:
        A[i, j] = A[j, i] = value
        fixed[i, j] = True
    with pytest.raises(km.InfeasibleError, match=r"\(5, 90\).*\(170, 250\)"):
        km.calibrate(A, fixed=fixed)


def test_a_floor_can_make_fixed_entries_impossible():
    A = np.array([[1, 0.95], [0.95, 1]])
    with pytest.raises(km.InfeasibleError, match=r"\(0, 1\)"):
        km.calibrate(A, fixed=A < 1, min_eigenvalue=0.1)
    with pytest.raises(km.InfeasibleError, match="min_eigenvalue=2"):
        km.calibrate(A, min_eigenvalue=2)


@pytest.mark.filterwarnings("ignore::kernmend.ConvergenceWarning")
@pytest.mark.parametrize("method", EXACT)
def test_constraints_that_only_singular_matrices_meet(method):
    A = noisy(6, noise=0.5)[0]
    A[0, 1] = A[1, 0] = 1
    result = km.calibrate(A, fixed=A == 1, method=method, tol=1e-4, max_iter=400)
    assert result.matrix[0, 1] == 1 and result.min_eigenvalue > -1e-3
    assert result.is_psd == km.diagnose(result.matrix).is_psd
    # Rows 0 and 1 must be equal, which makes it a weighted problem of five rows.
    merged, counts = A[1:, 1:].copy(), np.array([2.0, 1, 1, 1, 1])
    merged[0, 1:] = merged[1:, 0] = (A[0, 2:] + A[1, 2:]) / 2
    expected = km.calibrate(merged, weights=np.outer(counts, counts)).matrix
    assert relative_error(result.matrix[1:, 1:], expected) < (1e-3 if result.converged else 0.05)


def test_labelled_options_are_aligned():
    A, truth = (labelled(M) for M in noisy(5, noise=0.8))
    options = {
        "lower": truth - 0.1,
        "weights": truth + 1,
        "diagonal": pd.Series(1.0 + np.arange(5), A.index),
    }
    expected = km.calibrate(A, **options).to_frame()
    shuffled = {name: value.iloc[[3, 0, 4, 1, 2]] for name, value in options.items()}
    pd.testing.assert_frame_equal(km.calibrate(A.iloc[:, ::-1], **shuffled).to_frame(), expected)
    flipped = km.nearest_correlation(A.iloc[:, ::-1])
    pd.testing.assert_frame_equal(flipped, km.nearest_correlation(A).iloc[:, ::-1])
    with pytest.raises(ValueError, match=r"\['other'\].*\['v1'\]"):
        km.calibrate(A.rename(columns={"v1": "other"}))
    with pytest.raises(ValueError, match=r"labels of lower.*\['other'\]"):
        km.calibrate(A, lower=truth.rename(index={"v1": "other"}, columns={"v1": "other"}))


def test_an_earlier_result_keeps_its_labels():
    names = list("abc")
    first = km.calibrate(pd.DataFrame(np.eye(3) / 2 + 0.5, names, names), method="cyclic")
    assert list(km.calibrate(first).labels) == names
    for nearest in (km.nearest_correlation, km.nearest_covariance):
        assert list(nearest(first).index) == list(nearest(first).columns) == names


def test_polars_in_polars_out():
    frame = pl.DataFrame(IMPOSSIBLE, schema=["a", "b", "c"])
    for result in (km.nearest_correlation(frame), km.calibrate(frame).to_frame()):
        assert isinstance(result, pl.DataFrame) and result.columns == ["a", "b", "c"]


@pytest.mark.parametrize("method", EXACT)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_floor_makes_cholesky_succeed(method, dtype, tmp_path):
    result = km.calibrate(noisy(150)[0].astype(dtype), min_eigenvalue=1e-30, method=method)
    result.save(tmp_path / "X.csv")
    written = np.loadtxt(tmp_path / "X.csv", delimiter=",")
    np.testing.assert_array_equal(written, result.matrix)
    assert all(np.linalg.cholesky(X).diagonal().min() > 0 for X in (result.matrix, written))


def test_float32_meets_bounds_that_it_cannot_represent():
    result = km.calibrate(noisy(30)[0].astype(np.float32), lower=-0.1, upper=0.3).matrix
    off_diagonal = result.astype(float)[~np.eye(30, dtype=bool)]
    assert off_diagonal.min() >= -0.1 and 0.29 < off_diagonal.max() <= 0.3


@pytest.mark.parametrize("method", ["dykstra", "newton", "cyclic", "parallel"])
def test_a_job_that_cannot_fit_says_what_would(method):
    with pytest.raises(MemoryError, match=r"needs .*B of memory.*method='factored'"):
        km.calibrate(noisy(300)[0], method=method, memory_limit="500kB")


@pytest.mark.parametrize(
    ("A", "options", "message"),
    [
        (np.ones((2, 3)), {}, "square"),
        ([[1, np.inf], [np.inf, 1]], {}, r"infinite at entry \(0, 1\)"),
        (IMPOSSIBLE, {"method": "svd"}, "method must be one of"),
        (IMPOSSIBLE, {"method_options": {"speed": 1}}, "'speed'"),
        (IMPOSSIBLE, {"method": "cyclic", "method_options": {"index_sets": [[0, 3]]}}, "holds 3"),
        (IMPOSSIBLE, {"method": "cyclic", "min_eigenvalue": 0.1}, "needs an exact method"),
        (IMPOSSIBLE, {"method": "newton", "weights": np.ones((3, 3))}, "method='dykstra'"),
        (IMPOSSIBLE, {"weights": -np.eye(3)}, r"not negative at entry \(0, 0\)"),
        (IMPOSSIBLE, {"lower": [0, 0, 0]}, "number or 3 x 3"),
        (IMPOSSIBLE, {"weights": np.nan}, "weights is NaN"),
        (IMPOSSIBLE, {"fixed": IMPOSSIBLE}, "boolean"),
        (IMPOSSIBLE, {"diagonal": [1, 1]}, "3 numbers"),
        (IMPOSSIBLE, {"tol": -1}, "tol must be at least 0"),
        (IMPOSSIBLE, {"max_iter": 0}, "max_iter"),
        (IMPOSSIBLE, {"n_threads": 0}, "n_threads"),
        (IMPOSSIBLE, {"unknown": "zero"}, "unknown must be"),
    ],
)
def test_bad_input_names_its_cause(A, options, message):
    with pytest.raises(ValueError, match=message):
        km.calibrate(A, **options)
