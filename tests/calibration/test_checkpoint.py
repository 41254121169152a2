import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from calibration_cases import binary_table, noisy, relative_error, stop_at

import kernmend as km
from kernmend._repair.solving import checkpoint
from kernmend._repair.solving.checkpoint import CheckpointError

A = noisy(150)[0]
SETS = [list(range(100)), list(range(50, 150)), [*range(50), *range(100, 150)]]
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, A.shape)
EXACT = {
    "auto": {},
    "dykstra": {"method": "dykstra"},
    "plain dykstra": {"method": "dykstra", "method_options": {"accelerate": False}, "tol": 1e-3},
    "newton": {"method": "newton"},
    "newton with bounds": {"method": "newton", "lower": 0},
    "factored": {"method": "factored"},
    "factored with bounds": {"method": "factored", "lower": 0, "tol": 1e-4},
    "floor": {"method": "factored", "min_eigenvalue": 0.01},
    "weights": {"weights": WEIGHTS, "tol": 1e-4},
}
BLOCKS = {
    "cyclic": {"method": "cyclic", "lower": 0},
    "parallel": {"method": "parallel", "lower": 0},
    "increments": {"method": "cyclic", "method_options": {"index_sets": SETS}, "tol": 1e-3},
}


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda file: None)  # thousands of saves wait for no disk
    return tmp_path / "run.ckpt"


@pytest.fixture
def saved(path):
    km.calibrate(A[:12, :12], checkpoint=path, callback=stop_at(2))
    return path


def assert_refused(path, words, matrix=A[:12, :12], **options):
    before = path.read_bytes()
    with pytest.raises(CheckpointError, match=words):
        km.calibrate(matrix, checkpoint=path, **options)
    assert path.read_bytes() == before


@pytest.mark.parametrize("case", EXACT)
def test_an_exact_method_resumes_to_the_tolerance(case, path):
    options = EXACT[case]
    tol = options.get("tol", 1e-6)
    whole = km.calibrate(A, **options)
    exact = km.calibrate(
        A, **{**options, "method": "auto", "method_options": None, "tol": tol / 100}
    )
    first = km.calibrate(A, checkpoint=path, callback=stop_at(whole.n_iter // 2), **options)
    seen = []
    second = km.calibrate(A, checkpoint=path, callback=seen.append, **options)
    assert second.converged and second.is_psd and not first.converged
    assert second.history == first.history + seen
    assert len(seen) < whole.n_iter + 2
    assert relative_error(second, exact.matrix) <= 2 * tol


@pytest.mark.parametrize("case", EXACT)
def test_a_run_that_is_resumed_again_and_again_does_not_stop_early(case, path):
    options = EXACT[case]
    tol = options.get("tol", 1e-6)
    exact = km.calibrate(
        A, **{**options, "method": "auto", "method_options": None, "tol": tol / 100}
    )
    for last in range(12, 2000, 12):
        result = km.calibrate(A, checkpoint=path, callback=stop_at(last), **options)
        if result.converged:
            break
    assert result.converged
    assert relative_error(result, exact.matrix) <= 2 * tol


@pytest.mark.parametrize("case", BLOCKS)
@pytest.mark.parametrize("scale", [1, 2.0**40])
def test_a_block_method_resumes_bit_for_bit(case, scale, path):
    whole = km.calibrate(A * scale, **BLOCKS[case])
    km.calibrate(A * scale, checkpoint=path, callback=stop_at(2), **BLOCKS[case])
    seen = []
    second = km.calibrate(A * scale, checkpoint=path, callback=seen.append, **BLOCKS[case])
    assert [step.iteration for step in seen] == list(range(3, whole.n_iter + 1))
    assert np.array_equal(second, whole) and second.gain == whole.gain


@pytest.mark.parametrize("method", ["dykstra", "newton", "factored", "cyclic", "parallel"])
def test_a_finished_run_is_not_done_again(method, path, monkeypatch):
    # As if saves were slow: the last step is saved even though no save is due.
    monkeypatch.setattr(checkpoint, "_QUICK_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_WORK_PER_SAVE", 1e9)
    first = km.calibrate(A, method=method, checkpoint=path)
    seen = []
    second = km.calibrate(A, method=method, checkpoint=path, callback=seen.append)
    assert second.converged and len(seen) <= 3
    assert relative_error(second, first.matrix) <= 2e-6


def test_max_iter_threads_and_memory_may_change(path):
    with pytest.warns(km.ConvergenceWarning):
        first = km.calibrate(A, method="factored", checkpoint=path, max_iter=3, n_threads=2)
    second = km.calibrate(A, method="factored", checkpoint=path, n_threads=1, memory_limit="1GB")
    assert second.converged and second.history[:3] == first.history


def test_affinity_resumes_only_on_the_same_table(path):
    X = binary_table(200)[0]
    first = km.affinity(X, "jaccard", method="factored", checkpoint=path, callback=stop_at(5))
    other = X.copy()
    other[0, np.flatnonzero(X[0] == 0)[0]] = 1
    for table, metric in ((other, "jaccard"), (X, "cosine")):
        with pytest.raises(CheckpointError, match="another input"):
            km.affinity(table, metric, method="factored", checkpoint=path)
    second = km.affinity(X, "jaccard", method="factored", checkpoint=path)
    assert second.history[:5] == first.history
    assert relative_error(second, km.affinity(X, "jaccard", tol=1e-7).matrix) <= 2e-4


KILLED = """
import os, signal, sys
import kernmend as km
def die(step):
    if step.iteration == 3:
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
km.calibrate(sys.argv[1], method=sys.argv[2], checkpoint=sys.argv[3], overwrite=True, callback=die)
"""


@pytest.mark.parametrize("method", ["newton", "factored", "parallel"])
@pytest.mark.long
def test_resuming_after_sigkill_even_under_overwrite(method, path):
    file = path.with_name("matrix.npy")
    np.save(file, A)
    child = subprocess.run([sys.executable, "-c", KILLED, file, method, path], capture_output=True)
    assert child.returncode != 0 and not child.stderr
    seen = []
    km.calibrate(file, method=method, checkpoint=path, overwrite=True, callback=seen.append)
    assert seen[0].iteration > 2
    assert relative_error(np.load(file), km.calibrate(A, method=method).matrix) <= 2e-6


def test_a_save_that_fails_leaves_the_last_one(saved, monkeypatch):
    def fail(file, **arrays):
        file.write(b"half")
        raise OSError("the disk is full")

    before = saved.read_bytes()
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="disk is full"):
        km.calibrate(A[:12, :12], checkpoint=saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_only_the_leftovers_of_this_checkpoint_are_removed(saved):
    others = {saved.with_name(name) for name in (".0123abcd-other", "run.ckpt.1.npy", "x-run.ckpt")}
    for file in (*others, saved.with_name(".0123abcd-run.ckpt")):
        file.touch()
    km.calibrate(A[:12, :12], checkpoint=saved)
    assert set(saved.parent.iterdir()) == {saved, *others}


def test_the_file_is_plain_arrays(saved):
    with np.load(saved, allow_pickle=False) as arrays:
        assert arrays["kernmend_checkpoint"] == 1 and len(str(arrays["fingerprint"])) == 64
        assert arrays["history"].shape == (2, 2)
        assert all(array.dtype != object for array in arrays.values())


@pytest.mark.parametrize(
    "change",
    [
        {"matrix": A[1:13, 1:13]},
        {"matrix": A[:12, :12].astype(np.float32)},
        {"method": "dykstra"},
        {"tol": 1e-3},
        {"lower": 0},
        {"upper": np.ones((12, 12))},
        {"diagonal": None},
        {"fixed": np.eye(12, dtype=bool)},
        {"weights": WEIGHTS[:12, :12]},
        {"min_eigenvalue": 0.1},
        {"random_state": 1},
        {"method_options": {"rank": 5}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_another_job_is_refused(saved, change):
    assert_refused(saved, "another input or with other options", **change)


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", pickle.dumps({"factor": 1})])
def test_another_kind_of_file_is_refused(path, content):
    path.write_bytes(content)
    assert_refused(path, "not a kernmend checkpoint")


@pytest.mark.parametrize("array", [np.eye(2), np.array([{}], object)])
def test_other_arrays_are_refused(path, array):
    with open(path, "wb") as file:
        np.savez(file, history=array)
    assert_refused(path, "not a kernmend checkpoint")


def test_a_later_format_is_refused(path):
    with open(path, "wb") as file:
        np.savez(file, kernmend_checkpoint=2)
    assert_refused(path, "format version 2")


def test_a_lost_member_is_refused(saved):
    with zipfile.ZipFile(saved) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(saved, "w") as archive:
        for name in list(members)[:-1]:
            archive.writestr(name, members[name])
    assert_refused(saved, "damaged")


@pytest.mark.long
def test_damage_anywhere_is_refused_or_harmless(saved):
    whole = saved.read_bytes()
    expected, refusals = km.calibrate(A[:12, :12], checkpoint=saved).matrix, 0
    for i in range(0, len(whole), 7):
        saved.write_bytes(whole[:i])
        assert_refused(saved, "damaged")
        damaged = whole[:i] + bytes([whole[i] ^ 0x10]) + whole[i + 1 :]
        saved.write_bytes(damaged)
        try:
            assert np.array_equal(km.calibrate(A[:12, :12], checkpoint=saved), expected)
        except CheckpointError:
            assert saved.read_bytes() == damaged
            refusals += 1
    assert refusals > len(whole) / 14


def test_a_path_that_cannot_hold_a_file_is_refused_at_once(tmp_path):
    with pytest.raises(CheckpointError, match="does not exist"):
        km.calibrate(A, checkpoint=tmp_path / "absent" / "run.ckpt")
    with pytest.raises(CheckpointError, match="not a kernmend checkpoint"):
        km.calibrate(A, checkpoint=tmp_path)
