"""Reference inputs, units of time, and the switch for long benchmarks.

KERNMEND_BENCH=full also runs the benchmarks marked `slow`; KERNMEND_BENCH=huge runs the
`huge` ones too, which take minutes each.
"""

import importlib.util
import os
import time
from pathlib import Path

import numpy as np
from asv_runner.benchmarks.mark import SkipNotImplemented, skip_benchmark_if
from scipy import linalg
from scipy.linalg import blas

DATA = Path(os.environ.get("KERNMEND_DATA", Path(__file__).parents[3] / "shared" / "data"))
LEVEL = os.environ.get("KERNMEND_BENCH", "quick")

slow = skip_benchmark_if(LEVEL not in ("full", "huge"))
huge = skip_benchmark_if(LEVEL != "huge")


def load_module(name):
    """Import a module that lies beside the data folder, or skip the benchmark."""
    source = DATA.parent / f"{name}.py"
    if not (DATA.is_dir() and source.is_file()):
        raise SkipNotImplemented(f"no reference data at {DATA}; set KERNMEND_DATA")
    spec = importlib.util.spec_from_file_location(name, source)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load_workloads():
    workloads = load_module("workloads")
    workloads.DATA = DATA
    return workloads


def timed(job, repeat=1):
    """Return the shortest time of `job` and its last result."""
    best = np.inf
    for _ in range(repeat):
        result = None
        time.sleep(0.15)  # lets idle BLAS threads of the previous job stop spinning
        start = time.perf_counter()
        result = job()
        best = min(best, time.perf_counter() - start)
    return best, result


def unit_e(A, repeat=2):
    """E: the seconds of one float64 eigendecomposition of A."""
    A = np.asarray(A, np.float64)
    return timed(lambda: linalg.eigh(A, driver="evd"), repeat)[0]


def unit_g(n):
    """G: the seconds of one float32 product of n x n with n x 256, timed on a row panel."""
    rng = np.random.default_rng(0)
    rows = min(n, 4000)
    panel, factor = rng.random((rows, n), np.float32), rng.random((n, 256), np.float32)
    return timed(lambda: blas.sgemm(1.0, factor.T, panel.T), 3)[0] * n / rows
