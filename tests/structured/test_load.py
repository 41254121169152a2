import numpy as np
import pandas as pd
import pytest
from calibration_cases import binary_table, noisy

import kernmend as km

NAMES = ["007", "NA", "a,b", *"defghijkl"]
FRAME = pd.DataFrame(noisy(12)[0], NAMES, NAMES)


@pytest.mark.parametrize("suffix", ["npz", "npy", "csv", "tsv"])
@pytest.mark.parametrize("given", [FRAME, FRAME.to_numpy()], ids=["labelled", "bare"])
def test_what_was_saved_comes_back(tmp_path, given, suffix):
    result = km.calibrate(given)
    result.save(path := tmp_path / f"result.{suffix}")
    loaded = km.load(path)
    np.testing.assert_array_equal(loaded.matrix, result.matrix)
    np.testing.assert_array_equal(loaded.neighbors(3)[0], result.neighbors(3)[0])
    has_labels = given is FRAME and suffix != "npy"
    assert (loaded.labels is None and not has_labels) or list(loaded.labels) == NAMES
    assert (loaded.is_psd, loaded.distance) == (True, None)


@pytest.mark.parametrize("options", [{"method": "factored"}, {"estimator": "model"}])
def test_a_factor_stays_a_factor(tmp_path, options):
    result = km.affinity(binary_table(300, dtype=np.float32)[0], "cosine", **options)
    result.save(tmp_path / "first.npz")
    km.load(tmp_path / "first.npz").save(tmp_path / "second.npz")
    loaded = km.load(tmp_path / "second.npz")
    np.testing.assert_array_equal(loaded.factor, result.factor)
    np.testing.assert_allclose(loaded.rows(5, 9), result.rows(5, 9), atol=1e-6)
    assert (loaded.method, loaded.gain, loaded.dtype) == (result.method, result.gain, np.float32)


def test_the_record_and_integer_labels_are_kept(tmp_path):
    frame = pd.DataFrame(noisy(12)[0], range(100, 112), range(100, 112))
    with pytest.warns(km.ConvergenceWarning):
        result = km.calibrate(frame, n_factors=2, max_iter=1)
    result.matrix  # noqa: B018  (a factor must outlast its dense form)
    result.save(tmp_path / "result.npz")
    loaded = km.load(tmp_path / "result.npz")
    assert (loaded.method, loaded.converged) == ("k_factor", False)
    pd.testing.assert_frame_equal(loaded.loadings, result.loadings)


def test_calibrate_takes_its_own_file(tmp_path):
    result = km.calibrate(FRAME, rank=3)
    result.save(path := tmp_path / "result.npz")
    pd.testing.assert_frame_equal(km.calibrate(path).to_frame(), result.to_frame())
    pd.testing.assert_frame_equal(km.nearest_correlation(str(path)), result.to_frame())


def test_a_large_array_stays_on_disk_and_an_archive_is_refused(tmp_path):
    result = km.calibrate(np.eye(600))
    for suffix in ("npy", "npz"):
        result.save(tmp_path / f"result.{suffix}")
    loaded = km.load(tmp_path / "result.npy", memory_limit="2MB")
    np.testing.assert_array_equal(loaded.rows(7, 9), np.eye(600)[7:9])
    with pytest.raises(MemoryError, match="Loading"):
        km.load(tmp_path / "result.npz", memory_limit="2MB")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"kernmend_affinity": None}, "numpy.load"),
        ({"kernmend_affinity": 99}, "another version"),
        ({"diagonal": None}, "lacks 'diagonal'"),
        ({"lower": np.zeros((3, 3))}, r"lower has shape \(3, 3\)"),
        ({"factor": np.zeros((12, 3), int)}, "holds int"),
        ({"labels": np.array([{}] * 12)}, "[Oo]bject arrays"),
    ],
)
def test_other_archives_are_refused(tmp_path, changes, words):
    km.calibrate(FRAME, rank=3).save(path := tmp_path / "result.npz")
    with np.load(path) as archive:
        arrays = {**archive, **changes}
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    with pytest.raises(ValueError, match=words):
        km.load(path)


def test_a_file_that_was_cut_short_is_refused(tmp_path):
    km.calibrate(FRAME).save(path := tmp_path / "result.npz")
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ValueError, match="no whole model or result"):
        km.load(path)


@pytest.mark.filterwarnings("ignore::kernmend.DataWarning")
def test_a_row_without_evidence_still_comes_last(tmp_path):
    X = np.random.default_rng(0).normal(size=(12, 5))
    X[3] = np.nan
    km.affinity(X).save(path := tmp_path / "result.npz")
    assert (np.delete(km.load(path).neighbors(11)[0], 3, axis=0)[:, -1] == 3).all()
    km.affinity(X, estimator="pairwise").save(path := tmp_path / "result.npy")
    assert np.isnan([km.load(path).min_eigenvalue, km.load(path).condition_number]).all()


def test_labels_that_look_like_entries_come_back(tmp_path):
    labels = [0.5, 1.0, 0.25]
    km.calibrate(pd.DataFrame(np.eye(3), labels, labels)).save(path := tmp_path / "result.csv")
    assert list(km.load(path).labels) == ["0.5", "1.0", "0.25"]
