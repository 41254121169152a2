"""The default number of threads, and the limits set on whichever BLAS is installed."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import threadpoolctl

from kernmend._core import threads
from kernmend._core.tasks import TaskPool
from kernmend._core.threads import blas_threads, resolve_threads


class FakeBlas:
    """Behaves as threadpoolctl's controllers do, with a limit for each thread or one for all."""

    def __init__(self, internal_api, threading_layer, per_thread):
        self.internal_api, self.threading_layer = internal_api, threading_layer
        self.limits, self.key = {}, threading.current_thread if per_thread else int

    @property
    def num_threads(self):
        return self.limits.get(self.key(), 8)

    def set_num_threads(self, limit):
        self.limits[self.key()] = limit


FAKES = {
    "process-wide": ("openblas", "pthreads", False),
    "OpenBLAS on OpenMP": ("openblas", "openmp", True),
    "MKL": ("mkl", "intel", True),
}


@pytest.fixture(params=["installed", *FAKES])
def limit_here(request, monkeypatch):
    """A function that reads the limit of the calling thread, which is 2 at first."""
    if request.param == "installed":
        # Another package may have loaded a BLAS without threads.
        libraries = threads._blas_libraries()
        libraries = [each for each in libraries if each.info().get("threading_layer") != "disabled"]
    else:
        libraries = [FakeBlas(*FAKES[request.param])]
        monkeypatch.setattr(threads, "_blas_libraries", lambda: libraries)
    if not libraries:
        pytest.skip("threadpoolctl cannot control this BLAS")
    with threadpoolctl.threadpool_limits(2, "blas"):
        libraries[0].set_num_threads(2)
        yield lambda: libraries[0].num_threads


def test_limits_nest_and_are_restored(limit_here):
    with blas_threads(1):
        with blas_threads(2):
            assert limit_here() == 2
        assert limit_here() == 1
    assert limit_here() == 2


@pytest.mark.parametrize("first_out", ["main", "other"])
def test_overlapping_calls_each_get_their_limit_and_leave_none(limit_here, first_out):
    own, others = blas_threads(1), blas_threads(1)
    with ThreadPoolExecutor(1) as pool:

        def in_other(job, *arguments):
            return pool.submit(job, *arguments).result()

        before = in_other(limit_here)
        own.__enter__()
        in_other(others.__enter__)
        assert (limit_here(), in_other(limit_here)) == (1, 1)
        if first_out == "main":
            own.__exit__(None, None, None)
            assert in_other(limit_here) == 1
        in_other(others.__exit__, None, None, None)
        if first_out == "other":
            assert limit_here() == 1
            own.__exit__(None, None, None)
        assert (limit_here(), in_other(limit_here)) == (2, before)


def test_a_pool_of_tasks_keeps_to_the_limit_of_its_caller(limit_here):
    with blas_threads(1), TaskPool(2) as pool:
        pool.submit(limit_here)
        assert pool.results() == [1]
    assert limit_here() == 2


@pytest.mark.parametrize(("quota", "expected"), [("150000", 2), ("50000", 1), ("max", 16)])
def test_the_default_keeps_to_a_containers_cpu_quota(monkeypatch, tmp_path, quota, expected):
    from joblib.externals.loky.backend import context

    path, real = tmp_path / "cpu.max", "/sys/fs/cgroup/cpu.max"
    path.write_text(f"{quota} 100000\n")
    monkeypatch.setattr(context, "open", lambda name: open(path), raising=False)  # noqa: SIM115
    monkeypatch.setattr(os.path, "exists", lambda name: name == real or os.access(name, os.F_OK))
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(16), raising=False)
    monkeypatch.setattr(threads, "max_threads", lambda: 16)
    monkeypatch.setattr(threads, "_usable_cores", threads._usable_cores.__wrapped__)
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT", raising=False)
    assert resolve_threads(None) == resolve_threads(-1) == expected
    assert resolve_threads(5) == 5
