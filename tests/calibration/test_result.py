import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from calibration_cases import BLOCKS, EXACT, noisy

import kernmend as km


@pytest.fixture(scope="module")
def start():
    return noisy(1100, noise=0.5)[0].astype(np.float32)


@pytest.fixture(scope="module")
def pickled(start):
    return pickle.dumps(km.calibrate(start, lower=0, tol=1e-2, method="factored"))


@pytest.mark.long
def test_neighbours_rows_and_files_match_the_matrix(pickled, tmp_path):
    result, dense = pickle.loads(pickled), pickle.loads(pickled).matrix
    np.testing.assert_array_equal(dense, dense.T)
    np.testing.assert_array_equal(result.rows(500, 1030), dense[500:1030])
    result.save(tmp_path / "X.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "X.npy"), dense, strict=True)
    result.save(tmp_path / "X.npz")
    with np.load(tmp_path / "X.npz") as saved:
        rebuilt = np.clip(saved["factor"] @ saved["factor"].T, saved["lower"], saved["upper"])
        np.fill_diagonal(rebuilt, saved["diagonal"])
    np.testing.assert_allclose(rebuilt, dense, atol=5e-6)
    indices, values = result.neighbors(5)
    np.fill_diagonal(dense, -np.inf)
    np.testing.assert_array_equal(indices, np.argsort(-dense, axis=1, kind="stable")[:, :5])
    np.testing.assert_array_equal(values, np.take_along_axis(dense, indices, 1))


@pytest.mark.parametrize("estimator", ["auto", "calibrated"])
def test_neighbours_and_saving_never_build_the_matrix(tmp_path, estimator):
    X = np.random.default_rng(0).random((5000, 5), np.float32)
    result = km.affinity(X, estimator=estimator, memory_limit="20MB")
    tracemalloc.start()
    result.neighbors(3)
    result.save(tmp_path / "X.npy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 5000 * 4 / 3


def test_distances_and_changes():
    A = noisy(7, noise=0.7)[0]
    frame = pd.DataFrame(A, index=list("abcdefg"), columns=list("abcdefg"))
    result = km.calibrate(frame)
    np.testing.assert_allclose(result.distances(), np.sqrt(2 - 2 * result.matrix))
    change = np.abs(result.matrix - A)
    i, j = sorted(np.unravel_index(change.argmax(), A.shape))
    assert result.largest_changes(2)[0] == (
        "abcdefg"[i],
        "abcdefg"[j],
        A[i, j],
        result.matrix[i, j],
    )
    assert len(result.largest_changes(100)) == 21


def test_changes_are_not_reported_against_an_edited_input():
    A = noisy(7, noise=0.7)[0]
    result = km.calibrate(A)
    distance = np.linalg.norm(A - result.matrix)
    A[0, 1] = A[1, 0] = 5
    assert result.distance == pytest.approx(distance)
    with pytest.raises(ValueError, match="has been changed"):
        result.largest_changes(1)


@pytest.mark.parametrize("method", EXACT)
def test_overwrite_puts_the_result_in_the_input(method):
    A = np.asfortranarray(noisy(20)[0])
    expected = km.calibrate(A, method=method).matrix
    result = km.calibrate(A, method=method, overwrite=True)
    assert result.matrix is A and result.distance is None
    np.testing.assert_array_equal(A, expected)


@pytest.mark.parametrize("method", EXACT + BLOCKS)
def test_callback_limit_and_progress(method, capsys):
    A, seen = noisy(60)[0], []
    stopped = km.calibrate(A, method=method, callback=lambda s: seen.append(s) or len(seen) == 2)
    assert stopped.history == seen and [s.iteration for s in seen] == [1, 2]
    assert not stopped.converged and capsys.readouterr() == ("", "")
    with pytest.warns(km.ConvergenceWarning, match=r"after 2 iterations at .* \d.*max_iter"):
        limited = km.calibrate(A, method=method, max_iter=2, progress=True)
    np.testing.assert_array_equal(limited, stopped)
    out, err = capsys.readouterr()
    assert not out and "step 2" in err and "not converged" in repr(limited)


def test_diagnosis():
    found = km.diagnose([[1, 2, 0], [2, 1, 0], [0, 0, -3]])
    assert found == km.Diagnosis(0, 0, -3, 2, -3, 2, False)
    assert km.diagnose(np.ones((40, 40), np.float32)).is_psd
    assert not km.diagnose([[1e10, 0, 0], [0, 1, 1.001], [0, 1.001, 1]]).is_psd
    holed = km.diagnose([[1, np.nan], [np.nan, 1]])
    assert (holed.n_unknown, holed.is_psd, holed.n_negative) == (2, False, 0)


def test_a_bad_file_name_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"\.npy"):
        km.calibrate(np.eye(2)).save(tmp_path / "X.doc")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("dtype", "unit"), [(np.float32, 1e5), (np.float64, 1e12)])
def test_very_different_units_do_not_pass_for_singular(dtype, unit):
    scale = np.outer([unit, 1], [unit, 1])
    A, singular = (np.array([[1, r], [r, 1]]) * scale for r in (0.6, 1))
    for report in (km.diagnose, km.calibrate):
        assert report(A.astype(dtype)).condition_number == pytest.approx(unit**2 / 0.64, rel=1e-5)
        assert report(singular.astype(dtype)).condition_number == np.inf
