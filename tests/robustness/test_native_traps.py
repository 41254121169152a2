"""Ways in which compiled, threaded code goes wrong."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from calibration_cases import BLOCKS, binary_table, noisy

import kernmend as km
from kernmend._core.linalg import LARGEST_EIGENPROBLEM, eigen_workspace, team_matmul
from kernmend._core.progress import Monitor
from kernmend._ext import projections, runtime, submatrices
from kernmend._repair.solving.run import SolverRun
from kernmend._repair.solving.storage import require_decomposition

pytestmark = pytest.mark.filterwarnings("ignore::kernmend.DataWarning")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's process controls")
# The sanitizer reserves terabytes of address space and holds freed memory back.
unsanitized = pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="under ASan")

# Another package may have loaded a BLAS without threads.
THREADED = ("pthreads", "openmp", "intel", "gnu")
X, _ = binary_table(200, p=30, observed=0.7)
JOBS = {
    "factored": lambda: km.affinity(X, method="factored", n_threads=2).matrix,
    "newton": lambda: km.affinity(X, "jaccard", method="newton", n_threads=2).matrix,
    "cyclic": lambda: km.affinity(X, method="cyclic", n_threads=2).matrix,
    "model": lambda: km.affinity(X, estimator="model", n_threads=2).matrix,
    "cocluster": lambda: km.cocluster(X, 1, 1, n_threads=2).smooth,
    "impute": lambda: km.impute(X[:60], "kriging", n_threads=2),
}


def run_python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@linux_only
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_works_after_the_parent_used_threads():
    expected = {name: job() for name, job in JOBS.items()}
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(120)  # a hang becomes a failure
            same = all(np.allclose(job(), expected[name], atol=1e-3) for name, job in JOBS.items())
            os._exit(0 if same else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_python_threads_get_right_answers_and_leave_blas_as_it_was():
    expected, before = {name: job() for name, job in JOBS.items()}, threadpoolctl.threadpool_info()
    with threadpoolctl.threadpool_limits(2, "blas"):
        with ThreadPoolExecutor(4) as pool:
            futures = [(name, pool.submit(job)) for name, job in [*JOBS.items()] * 2]
        pools = threadpoolctl.threadpool_info()
        after = {pool["num_threads"] for pool in pools if pool.get("threading_layer") in THREADED}
    assert after <= {2} and threadpoolctl.threadpool_info() == before
    for name, future in futures:
        np.testing.assert_allclose(future.result(), expected[name], atol=1e-3)


def test_the_limit_of_syevd_is_refused_before_the_call():
    n = LARGEST_EIGENPROBLEM
    assert 1 + 6 * n + 2 * n**2 < 2**31 <= 1 + 6 * (n + 1) + 2 * (n + 1) ** 2
    assert projections.work_sizes(50_000)[0] > 2 * 50_000**2
    with pytest.raises(ValueError, match=r"32,766.*factored"):
        eigen_workspace(n + 1, np.float32)
    with pytest.raises(ValueError, match=r"32,766.*factored"):
        run = SolverRun(1e-4, None, Monitor("test"), memory_limit=2**60)
        require_decomposition("newton", n + 1, np.dtype(np.float32), run)


@linux_only
def test_indices_past_2_to_the_31(tmp_path):
    n = 47_000
    A = np.lib.format.open_memmap(tmp_path / "sparse.npy", "w+", np.float32, (n, n))
    index, block = np.array([1, n - 2, n - 1], np.intp), np.float32(noisy(3)[0])
    projections.scatter(A, index, block)
    assert A[n - 1, n - 2] == block[2, 1]
    starts = index.searchsorted(np.arange(n + 1))
    pieces = np.array([[0, 0, 3], [3, 0, 3], [6, 0, 3]], np.intp)
    submatrices.combine_changes(
        A, block.ravel(), index, starts, pieces, 1.0, np.zeros((2, n)), np.empty(n)
    )
    gathered = np.empty_like(block)
    projections.gather(A, index, gathered)
    np.testing.assert_array_equal(gathered, 2 * block)
    sums = team_matmul(A[1 :: n - 2], np.ones((n, 1), np.float32), 2)
    np.testing.assert_allclose(sums.ravel(), 2 * block.sum(axis=1)[[0, 2]], rtol=1e-6)
    # Even LAPACK's own wrapper is never reached at this size.
    assert projections.eigendecompose(A, np.empty(1, np.float32), np.empty(1, np.intc)) == 2


def test_show_config_says_whether_there_is_openmp(capsys):
    km.show_config()
    assert f"OpenMP: {'yes' if runtime.has_openmp() else 'no'}" in capsys.readouterr().out


@linux_only
@pytest.mark.parametrize("method", [*BLOCKS, "dykstra", "factored"])
@pytest.mark.parametrize("delay", [0.003, 0.05])
def test_ctrl_c_leaves_an_overwritten_matrix_symmetric_and_finite(method, delay, interruptible):
    A, before = noisy(400)[0] * 1e9, threadpoolctl.threadpool_info()
    sent, steps = [], []

    def interrupt():
        sent.append(len(steps))
        os.kill(os.getpid(), signal.SIGINT)

    def callback(step):
        steps.append(step)
        if len(steps) == 1:
            threading.Timer(delay, interrupt).start()

    with pytest.raises(KeyboardInterrupt):
        km.calibrate(A, lower=0, method=method, tol=0, overwrite=True, callback=callback)
        time.sleep(60)
    assert len(steps) <= sent[0] + 1, "the run went on after the interrupt"
    np.testing.assert_array_equal(A, A.T)
    np.testing.assert_allclose(A.diagonal(), 1e9)
    assert np.isfinite(A).all() and threadpoolctl.threadpool_info() == before


@unsanitized
@pytest.mark.long
def test_a_thousand_calls_do_not_grow_memory():
    """In a process of its own, since threads that other tests leave behind allocate too."""
    code = f"""
import gc, sys
sys.path[:] = {sys.path!r}
import kernmend as km
from calibration_cases import BLOCKS, binary_table, noisy
from kernmend._core.memory import resident_memory
A, table = noisy(12)[0], binary_table(200, p=30, observed=0.7)[0][:16, :12]
calls = [lambda m=m: km.calibrate(A, lower=0, method=m, tol=1e-2) for m in ["auto", *BLOCKS]]
calls += [lambda: km.calibrate(A, method="factored", tol=0.1), lambda: km.affinity(table, "rbf")]
calls += [lambda: km.cocluster(table, 1, 1), lambda: km.impute(table, "knn")]
# Python's cache of attribute lookups keeps up to 4,096 names alive, which looks like a leak.
clear_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache
def held_after(count):
    for i in range(count):
        calls[i % len(calls)]()
    clear_caches()
    gc.collect()
    return sys.getallocatedblocks(), resident_memory()
before, after = held_after(100), held_after(1000)
print(after[0] - before[0], after[1] - before[1])
"""
    new_objects, new_bytes = map(int, run_python(code).split())
    assert new_objects < 100  # one for each run of any one call would be 142
    assert new_bytes < 2e6


@linux_only
@unsanitized
@pytest.mark.long
def test_failed_allocations_raise_memory_error():
    """The limit is hidden from the library's own checks, so that allocations really fail."""
    code = """
import resource, numpy as np, kernmend as km
from kernmend._core import memory
memory._address_space_headroom = lambda: 2**60
X = np.random.default_rng(0).random((6000, 8))
X[::2, 0] = np.nan
A = 2 * np.eye(3000) - 1
jobs = [lambda m=m: km.calibrate(A, method=m, n_blocks=2) for m in ("newton", "cyclic", "parallel")]
jobs += [lambda: km.affinity(X, estimator="calibrated"), lambda: km.diagnose(A)]
jobs += [lambda: km.affinity_bounds(X, "cosine")]
jobs += [lambda: km.affinity(X, estimator="model").matrix, lambda: km.project_psd(A)]
[km.affinity(X[:500], estimator=e) for e in ("calibrated", "model")]  # starts the threads
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 100_000_000,) * 2)
for job in jobs:
    try:
        job()
    except MemoryError:
        print("refused")
print(km.calibrate(A[:5, :5]).converged)
"""
    assert run_python(code).split() == ["refused"] * 8 + ["True"]


def test_importing_loads_nothing_optional_and_changes_no_global_state():
    code = """
import os, sys, warnings, numpy, scipy.linalg, scipy.sparse.csgraph, scipy.spatial, scipy.special
import threadpoolctl
def state():
    pools = [p for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas"]
    return dict(os.environ), numpy.geterr(), list(warnings.filters), pools, 5e-324 > 0
before = state()
import kernmend
assert state() == before
optional = "pandas polars sklearn matplotlib dask distributed pyarrow openpyxl zarr".split()
optional += ["joblib", "psutil", "tqdm"]
print([name for name in optional if name in sys.modules])
"""
    assert run_python(code).strip() == "[]"
