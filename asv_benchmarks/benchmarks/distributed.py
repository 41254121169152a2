"""Calibration and fills on a cluster of two one-thread worker processes, on this machine."""

import re
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
from asv_runner.benchmarks.mark import SkipNotImplemented
from distributed import Client, LocalCluster

import kernmend as km
import workloads

from .common import huge, reads, slow, timed

METHODS = ["factored", "parallel"]
STATUS = Path("/proc/self/status")


@contextmanager
def two_workers(memory_limit="3GB"):
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": memory_limit}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # for its health checks
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        km.calibrate(np.eye(2), client=client)  # the workers import kernmend
        yield client


def calibrated(X, method, **options):
    options["tol"] = 4e-3 if method == "parallel" else None  # its default takes far more rounds
    with warnings.catch_warnings(action="ignore", category=km.DataWarning):
        return km.affinity(X, "cosine", estimator="calibrated", method=method, **options)


def peak_megabytes(status):
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


@reads("mnist")
class AgainstOneProcess:
    """20,000 digits, 30% observed, from the table to the result."""

    params = METHODS
    param_names = ["method"]

    def setup(self, method):
        self.X = workloads.mnist(20_000, 0.3)[0]

    @huge
    def track_time_over_local(self, method):
        with two_workers() as client:
            spread, result = timed(lambda: calibrated(self.X, method, client=client))
            rows = result.rows(0, 500)
        local, expected = timed(lambda: calibrated(self.X, method, n_threads=2))
        expected = expected.rows(0, 500)
        assert np.linalg.norm(rows - expected) <= 2e-4 * np.linalg.norm(expected)
        print(f"{method}: {spread:.1f} s on the workers, {local:.1f} s in one process")
        return spread / local


@reads("mnist")
class LargerThanAWorker:
    """30,000 digits: 3.6 GB, calibrated and saved by workers that are limited to 1.5 GB each."""

    params = METHODS
    param_names = ["method"]

    def setup(self, method):
        if not STATUS.exists():
            raise SkipNotImplemented("peak memory is read from /proc")
        self.X = workloads.mnist(30_000, 0.3)[0]

    @huge
    def track_client_megabytes(self, method):
        """The client's process holds the scheduler too."""
        with two_workers("1.5GB") as client, tempfile.TemporaryDirectory(dir=".") as folder:
            workers = client.nthreads().keys()
            seconds, result = timed(lambda: calibrated(self.X, method, client=client))
            result.save(Path(folder, "result.npy"))
            assert result.converged and client.nthreads().keys() == workers
            fullest = max(map(peak_megabytes, client.run(STATUS.read_text).values()))
        print(f"{result!r} in {seconds:.1f} s; the fuller worker peaked at {fullest:.0f} MB")
        return peak_megabytes(STATUS.read_text())


@reads("mnist")
class Traffic:
    """What crosses the loopback interface, Dask's own messages included. Run it on a quiet host."""

    params = METHODS
    param_names = ["method"]

    def setup(self, method):
        if "lo" not in psutil.net_io_counters(pernic=True):
            raise SkipNotImplemented("there is no interface called lo")
        self.X = workloads.mnist(20_000, 0.3)[0]

    @slow
    def track_megabytes_per_iteration(self, method):
        sent = []

        def note(step):
            sent.append(psutil.net_io_counters(pernic=True)["lo"].bytes_sent)
            return len(sent) == 4

        with two_workers() as client:
            result = calibrated(self.X, method, client=client, callback=note)
        print(repr(result))
        return float(np.median(np.diff(sent))) / 1e6


class Fills:
    """Two workers fill `factor_table(30000, 20)` as new rows of a model of 5,000 others."""

    timeout = 600

    def setup(self):
        known, self.X = np.split(workloads.factor_table(35_000, 20)[0], [5000])
        self.model = km.fit(known)

    @slow
    def track_largest_gap_to_one_process(self):
        with two_workers():
            filled = self.model.impute(da.from_array(self.X, (4000, -1))).compute()
        return float(np.abs(filled - self.model.impute(self.X)).max())

    @slow
    def track_time_over_one_process(self):
        with two_workers():
            spread = timed(self.model.impute(da.from_array(self.X, (4000, -1))).compute)[0]
        return spread / timed(lambda: self.model.impute(self.X))[0]
