"""The results of a cluster, against those of one machine."""

import os
import pickle
import subprocess
import sys
import time
import tracemalloc
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from calibration_cases import binary_table, noisy, relative_error
from distributed import get_task_stream

import kernmend as km
from kernmend._repair.factored import landmarks
from kernmend.cli import main
from kernmend.distributed import ClusterError, session
from kernmend.distributed.shard import Shard

A = noisy(150)[0]
# Two rounds, so that a test is about something other than waiting.
BRIEF = {"method": "parallel", "callback": lambda step: step.iteration == 2}


def assert_same(result, expected):
    assert relative_error(result, np.asarray(expected)) <= 16 * np.finfo(expected.dtype).eps


@pytest.mark.long
def test_eigenpairs_come_from_products_on_the_cluster(client):
    result = km.calibrate(A, client=client, **BRIEF)
    values, vectors = result.eigenpairs(2)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(result.matrix)[:-3:-1])
    np.testing.assert_allclose(result.matrix @ vectors, vectors * values, atol=1e-7)


@pytest.mark.long
def test_factored_agrees_and_outlives_its_client(own_client, tmp_path):
    X = binary_table(200, dtype=np.float32)[0]
    result = km.affinity(X, "jaccard", client=own_client)
    exact = km.affinity(X.astype(float), "jaccard", tol=1e-7)
    with get_task_stream(own_client) as stream:
        result.save(tmp_path / "x.npy")
        distance, neighbors = result.distance, result.neighbors(3)
        time.sleep(0.1)
    assert len({task["worker"] for task in stream.data if "write-tiles" in task["key"]}) == 2
    own_client.close()
    assert result.method == "factored" and result.converged and result.is_psd
    assert np.array_equal(result.neighbors(3)[0], neighbors[0])
    assert_same(pickle.loads(pickle.dumps(result)), result)
    saved = np.load(tmp_path / "x.npy")
    assert np.array_equal(saved, saved.T) and saved.min() >= 0
    assert_same(saved, result)
    assert relative_error(saved, exact.matrix) <= 2e-4
    assert distance == pytest.approx(exact.distance, rel=1e-3)


@pytest.mark.filterwarnings("ignore::kernmend.DataWarning")
@pytest.mark.parametrize(("given", "tol"), [("table", 0.1), ("table", 1e-3), ("file", 1e-3)])
def test_landmarks_agree(client, given, tol, monkeypatch, tmp_path):
    monkeypatch.setattr(landmarks, "SMALLEST", 500)
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((4, 16)) + 1)[rng.integers(4, size=900)] + rng.random((900, 16))
    X[:, 2:][rng.random((900, 14)) < 0.5] = np.nan
    X[7] = np.nan  # its pairs are filled in after the client has looked at some columns
    if given == "file":
        km.affinity(X, estimator="pairwise").save(tmp_path / "a.npy")
    job = partial(km.calibrate, tmp_path / "a.npy") if given == "file" else partial(km.affinity, X)
    result, expected = job(tol=tol, client=client), job(tol=tol)
    assert result.converged and result.n_iter <= 8
    assert relative_error(result, expected.matrix) < tol


@pytest.mark.long
def test_parallel_agrees(client, tmp_path):
    X = binary_table(200, dtype=np.float32)[0]
    expected = km.affinity(X, "jaccard", method="parallel", random_state=3)
    result = km.affinity(X, "jaccard", method="parallel", random_state=3, client=client)
    assert result.converged and result.n_iter == expected.n_iter
    assert result.gain == pytest.approx(expected.gain) and result.gain_certified
    assert result.distance == pytest.approx(expected.distance)
    assert [c[:2] for c in result.largest_changes(3)] == [
        c[:2] for c in expected.largest_changes(3)
    ]
    assert np.array_equal(result.neighbors(4)[0], expected.neighbors(4)[0])
    assert_same(result.rows(60, 140), expected.matrix[60:140])
    result.save(tmp_path / "x.npy")
    assert_same(np.load(tmp_path / "x.npy"), expected)
    assert_same(pickle.loads(pickle.dumps(result)), expected)
    assert np.array_equal(result.matrix, result.matrix.T)


@pytest.mark.parametrize(
    "options",
    [
        {"lower": np.minimum(A, 0.1), "fixed": np.eye(150, k=3, dtype=bool), "diagonal": 2.0},
        {"n_blocks": 1, "diagonal": None, "method_options": {"extrapolate": False}},
        {"method_options": {"index_sets": [[3], [149, 0, 70, 3], range(5, 99)], "inner_iter": 2}},
    ],
    ids=["entrywise", "one block", "index sets"],
)
def test_parallel_takes_every_option(client, options):
    result = km.calibrate(A, client=client, **BRIEF, **options)
    assert_same(result, km.calibrate(A, **BRIEF, **options))


def test_unknown_entries_labels_and_scale(client):
    names = [f"v{i}" for i in range(150)]
    frame = pd.DataFrame(A * 1e30, names, names)
    frame.iloc[3, 100] = frame.iloc[100, 3] = np.nan
    with pytest.warns(km.DataWarning, match=r"v3.*v100"):
        result = km.calibrate(frame[names[::-1]], client=client, **BRIEF)
        expected = km.calibrate(frame, **BRIEF)
    assert list(result.labels) == names
    assert result.distance == pytest.approx(expected.distance)
    assert_same(result, expected)


def test_a_matrix_smaller_than_the_cluster(client):
    small = [[1, 1, 0], [1, 1, 1], [0, 1, 1]]
    result = km.calibrate(small, client=client, tol=1e-3)
    assert relative_error(result, km.calibrate(small).matrix) <= 1e-3
    assert km.calibrate([[2.0]], client=client, method="parallel").matrix.tolist() == [[2.0]]


def test_a_complete_table_needs_no_solver(client):
    full = binary_table(100)[1]
    assert_same(km.affinity(full, client=client), km.affinity(full))


def stored(kind, matrix, folder):
    np.save(folder / "a.npy", np.asfortranarray(matrix) if kind == "map" else matrix)
    zarr.array(matrix, chunks=(100, 70), store=str(folder / "a.zarr"))
    return {
        "array": lambda: matrix,
        "npy": lambda: folder / "a.npy",
        "map": lambda: np.load(folder / "a.npy", "r"),
        "zarr path": lambda: str(folder / "a.zarr"),
        "zarr": lambda: zarr.open_array(folder / "a.zarr"),
        "zarr in memory": lambda: zarr.array(matrix),
        "dask": lambda: da.from_array(matrix, chunks=(100, 70)),
    }[kind]()


@pytest.mark.parametrize("kind", ["npy", "map", "zarr path", "zarr", "zarr in memory", "dask"])
@pytest.mark.long
def test_every_kind_of_input(client, kind, tmp_path):
    skewed = A.astype(np.float32)
    skewed[140, 5] += 0.25
    given = stored(kind, skewed, tmp_path)
    with pytest.raises(ValueError, match=r"not symmetric: entry \(.*5, .*140\)"):
        km.calibrate(given, client=client)
    result = km.calibrate(given, client=client, symmetrize=True, **BRIEF)
    expected = km.calibrate(skewed, symmetrize=True, **BRIEF)
    assert result.dtype == np.float32 and result.distance == pytest.approx(expected.distance)
    assert_same(result, expected)
    assert result.largest_changes(1)[0][:2] == expected.largest_changes(1)[0][:2]


@pytest.mark.parametrize("kind", ["array", "npy"])
def test_overwrite(own_client, kind, tmp_path):
    given, expected = stored(kind, A.copy(), tmp_path), km.calibrate(A, **BRIEF)
    result = km.calibrate(given, client=own_client, overwrite=True, **BRIEF)
    own_client.close()
    assert result.distance is None
    assert_same(np.load(given) if kind == "npy" else given, expected)
    assert_same(result, expected)


def test_a_map_whose_file_was_replaced_is_read_as_it_shows(client, tmp_path):
    mapped = stored("map", A, tmp_path)
    np.save(tmp_path / "new.npy", np.eye(150))
    try:
        os.replace(tmp_path / "new.npy", tmp_path / "a.npy")
    except PermissionError:
        pytest.skip("a mapped file cannot be replaced here")
    assert_same(km.calibrate(mapped, client=client, **BRIEF), km.calibrate(A, **BRIEF))


def test_bad_input(client, tmp_path):
    infinite = np.where(np.eye(150)[::-1] * (np.arange(150) % 139 == 5), np.inf, A)
    gone = stored("zarr", A, tmp_path)
    os.rename(tmp_path / "a.zarr", tmp_path / "b.zarr")
    for given, error, words in (
        (da.ones((3, 4)), ValueError, "square"),
        (da.ones((0, 0)), ValueError, "no rows"),
        (da.ones((3, 3), dtype=complex), TypeError, "real numbers"),
        (da.from_array(infinite), ValueError, r"infinite at entry \(.*5, .*144\)"),
        (da.ones((3, 3)).map_blocks(lambda b: 1 // 0, meta=np.eye(0)), ZeroDivisionError, "zero"),
        (tmp_path, ValueError, "not a Zarr array"),
        (tmp_path / "absent.npy", FileNotFoundError, "absent"),
        (gone, ClusterError, "not every worker can read"),
    ):
        with pytest.raises(error, match=words):
            km.calibrate(given, client=client)


def test_bad_clients(own_client):
    with pytest.raises(TypeError, match=r"must be a dask\.distributed\.Client"):
        km.affinity([[1, 0], [1, 1]], client="cluster")
    with pytest.raises(ValueError, match="runs on one machine"):
        km.calibrate(A, method="newton", client=own_client)
    own_client.close()
    with pytest.raises(ValueError, match="must be running"):
        km.calibrate(A, client=own_client)


@pytest.mark.parametrize("method", ["factored", "parallel"])
@pytest.mark.long
def test_the_matrix_stays_off_the_client(client, method, tmp_path):
    n = 4096  # so that the matrix dwarfs the factor's working arrays
    np.save(tmp_path / "a.npy", noisy(n)[0].astype(np.float32))
    options = {"method_options": {"rank": 16}} if method == "factored" else {"n_blocks": 32}
    tracemalloc.start()  # it sees the scheduler too
    try:
        result = km.calibrate(
            tmp_path / "a.npy", client=client, **{**BRIEF, "method": method}, **options
        )
        result.save(tmp_path / "x.npy")
        result.neighbors(2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < n * n * 4 / 3
    assert_same(np.load(tmp_path / "x.npy")[:100], result.rows(0, 100))


def test_tiles_that_do_not_fit_are_recomputed_or_kept_on_disk(client, monkeypatch):
    monkeypatch.setattr(session, "_FULLNESS", 0.0)
    result = km.calibrate(A * 1e9, client=client, lower=0, **BRIEF)
    assert result._store.map_shares(lambda shard: len(shard._kept)) == [0, 0]
    assert_same(result, km.calibrate(A * 1e9, lower=0, **BRIEF))


def test_tiles_make_room_for_working_memory(client):
    result = km.calibrate(A, client=client, **BRIEF)
    assert all(result._store.map_shares(lambda shard: len(shard._kept)))
    result._store.map_shares(lambda shard: Shard.reserve(shard, 2**40))
    assert not any(result._store.map_shares(lambda shard: len(shard._kept)))
    assert_same(result, km.calibrate(A, **BRIEF))


def test_workers_use_their_own_threads_and_one_for_blas(client):
    def threads(shard):
        import threadpoolctl

        pools = threadpoolctl.threadpool_info()
        return shard.n_threads, {p["num_threads"] for p in pools if p["user_api"] == "blas"} - {1}

    client.run(lambda: __import__("threadpoolctl").threadpool_limits(2, "blas") and None)
    store = km.calibrate(A, client=client, n_threads=4, **BRIEF)._store
    assert store.visit_threads == 1 and store.map_shares(threads) == [(1, set())] * 2


def test_workers_are_left_clean(client, own_client):
    def leftovers(dask_worker):
        import gc
        import os

        gc.collect()
        return [name for name in os.listdir(dask_worker.local_directory) if "kernmend" in name]

    before = client.run(leftovers)

    def added():
        return [set(names) - set(before[w]) for w, names in client.run(leftovers).items()]

    result = km.calibrate(A, client=own_client, **BRIEF)
    assert all(added())
    del result
    deadline = time.monotonic() + 20
    while any(added()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(added())


@pytest.mark.long
def test_the_command_line(client, tmp_path, capsys):
    np.save(tmp_path / "a.npy", A)
    line = f"calibrate {tmp_path}/a.npy -o {tmp_path}/x.npy --method parallel --tol 0.05"
    line += f" --scheduler {client.scheduler.address} --checkpoint {tmp_path}/run.ckpt"
    assert main([*line.split(), "--max-iter", "1"]) == 3
    assert len(list(tmp_path.glob("run.ckpt.*-1.npy"))) == 1
    assert main(line.split()) == 0
    assert_same(np.load(tmp_path / "x.npy"), km.calibrate(A, method="parallel", tol=0.05))
    capsys.readouterr()
    assert main([*line.split(), "--lower", "0"]) == 2
    assert "another input or with other options" in capsys.readouterr().err

    X = binary_table(80)[0]
    np.save(tmp_path / "t.npy", X)
    line = f"affinity {tmp_path}/t.npy --tol 0.01 --scheduler {client.scheduler.address}"
    assert main([*line.split(), "-o", f"{tmp_path}/k.npy"]) == 0
    expected = km.affinity(X, estimator="calibrated").matrix
    assert relative_error(np.load(tmp_path / "k.npy"), expected) <= 0.01


def test_nothing_needs_dask_without_a_client():
    code = """
import sys
sys.modules["dask"] = sys.modules["distributed"] = None
import kernmend as km
km.calibrate([[1, 2], [2, 1]])
try:
    km.calibrate([[1]], client=object())
except ImportError as error:
    print(error)
"""
    assert "kernmend[dask]" in subprocess.check_output([sys.executable, "-c", code], text=True)
