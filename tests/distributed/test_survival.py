"""Lost workers, closed clients and checkpoints."""

import os

import dask.array as da
import numpy as np
import psutil
import pytest
from calibration_cases import binary_table, noisy, relative_error, stop_at

import kernmend as km
from kernmend._repair.solving.checkpoint import CheckpointError
from kernmend.distributed import ClusterError, session, shard, team

pytestmark = pytest.mark.long

A = noisy(150)[0]
PARALLEL = {"method": "parallel", "tol": 0.02}


def killer(client, iteration):
    """Return a callback that kills one of the test's own workers, and the list of its victims."""
    victims = []

    def kill(step):
        if step.iteration == iteration:
            victims.append(min(client.run(os.getpid).values()))
            psutil.Process(victims[0]).kill()

    return kill, victims


def forget_tiles(client):
    """What a worker looks like after a restart at the same address."""
    client.run(lambda: shard._shards.clear())


def test_factored_survives_a_killed_worker(client):
    X, (kill, victims) = binary_table(200)[0], killer(client, 3)
    result = km.affinity(X, client=client, callback=kill)
    client.wait_for_workers(2, timeout=60)
    assert victims and result.converged
    assert relative_error(result, km.affinity(X, tol=1e-7).matrix) <= 2e-4


def test_parallel_survives_a_killed_worker(client):
    kill, victims = killer(client, 2)
    result = km.calibrate(da.from_array(A, chunks=100), client=client, callback=kill, **PARALLEL)
    client.wait_for_workers(2, timeout=60)
    expected = km.calibrate(A, **PARALLEL)
    assert victims and result.n_iter == expected.n_iter > 2
    assert result.distance == pytest.approx(expected.distance)
    assert relative_error(result, expected.matrix) <= 1e-14


def test_a_changed_input_is_not_rebuilt_from(client):
    changing = A.copy()
    result = km.calibrate(changing, client=client, callback=stop_at(1), **PARALLEL)
    changing *= 2
    forget_tiles(client)
    with pytest.raises(ValueError, match="has changed"):
        result.neighbors(1)


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_parallel_result_is_rebuilt_once_its_client_has_closed(own_client, is_changed):
    given = A * 1e9
    expected = km.calibrate(given, callback=stop_at(2), **PARALLEL)
    result = km.calibrate(given, client=own_client, callback=stop_at(2), **PARALLEL)
    own_client.close()
    if is_changed:
        given *= 2
        with pytest.raises(ValueError, match="has changed"):
            result.rows(0, 1)
    else:
        assert relative_error(result.rows(0, 150), expected.matrix) <= 1e-14
        assert result.largest_changes(1)[0][:2] == expected.largest_changes(1)[0][:2]


def test_closing_the_client_mid_run_is_an_error(own_client):
    with pytest.raises(ClusterError, match="closed"):
        km.calibrate(A, client=own_client, callback=lambda step: own_client.close() and None)


def test_losses_without_end_are_an_error(client):
    def lose(workers):
        raise team.WorkerFull("it is full")

    held = session.Session(client, 10, None)
    with pytest.raises(ClusterError, match="5 times, at last because it is full"):
        held.run(lose)


def test_factored_resumes_with_or_without_a_cluster(client, tmp_path):
    options = {"method": "factored", "tol": 1e-3, "checkpoint": tmp_path / "run.ckpt"}
    first = km.calibrate(A, callback=stop_at(3), **options)
    second = km.calibrate(A, client=client, callback=stop_at(6), **options)
    third = km.calibrate(A, **options)
    assert second.history[:3] == first.history and third.history[:6] == second.history
    assert relative_error(third, km.calibrate(A).matrix) <= 2e-3


def test_parallel_resumes_with_or_without_a_cluster(client, tmp_path):
    options = {"method": "parallel", "checkpoint": tmp_path / "run.ckpt"}
    km.calibrate(A, callback=stop_at(1), **options)
    km.calibrate(A, client=client, callback=stop_at(2), **options)
    assert len(list(tmp_path.iterdir())) == 2

    def lose_tiles_then_stop(step):
        forget_tiles(client)
        return step.iteration == 4

    km.calibrate(A, client=client, callback=lose_tiles_then_stop, **options)
    seen = []
    result, expected = (
        km.calibrate(A, callback=seen.append, **options),
        km.calibrate(A, method="parallel"),
    )
    assert seen[0].iteration == 5 and result.gain == pytest.approx(expected.gain)
    assert relative_error(result, expected.matrix) <= 1e-14
    assert list(tmp_path.iterdir()) == [options["checkpoint"]]


def test_damaged_tiles_or_another_file_are_refused(client, tmp_path):
    file, path = tmp_path / "a.npy", tmp_path / "run.ckpt"
    options = {"client": client, "checkpoint": path, "callback": stop_at(1), **PARALLEL}
    np.save(file, A)
    km.calibrate(file, **options)
    before, (tiles,) = path.read_bytes(), tmp_path.glob("run.ckpt.*.npy")
    np.save(tiles, np.load(tiles) + 1e-9)
    with pytest.raises(CheckpointError, match="missing or damaged"):
        km.calibrate(file, **options)
    tiles.unlink()
    with pytest.raises(CheckpointError, match="missing or damaged"):
        km.calibrate(file, **options)
    np.save(file, A + np.eye(150)[::-1] * 1e-9)
    with pytest.raises(CheckpointError, match="another input"):
        km.calibrate(file, **options)
    assert path.read_bytes() == before


def test_a_checkpoint_of_a_dense_method_is_refused(client, tmp_path):
    km.calibrate(A, checkpoint=tmp_path / "run.ckpt", callback=stop_at(1))
    with pytest.raises(CheckpointError, match="newton run"):
        km.calibrate(A, checkpoint=tmp_path / "run.ckpt", client=client)
