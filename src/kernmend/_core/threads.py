"""How many threads the kernels and BLAS may use."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads the BLAS that has to be controlled)
import threadpoolctl

from kernmend._core.options import check_integer
from kernmend._ext.runtime import has_openmp, max_threads

# SciPy's OpenBLAS has buffers for no more concurrent callers than this.
_MOST_THREADS = 64


@cache
def _blas_libraries() -> list[Any]:
    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


def _is_per_thread(library: Any) -> bool:
    """Whether a limit on this BLAS holds only in the thread that sets it."""
    api = library.internal_api
    return api == "mkl" or (api == "openblas" and library.threading_layer == "openmp")


class _BlasLimits:
    """Where a BLAS has one limit for the process, apply the lowest that any Python thread holds."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.requests: dict[int, list[int]] = {}
        self.original: list[tuple[Any, int]] = []
        self.applied: int | None = None

    def push(self, limit: int) -> None:
        with self.lock:
            if not self.requests:
                shared = (each for each in _blas_libraries() if not _is_per_thread(each))
                self.original = [(library, library.num_threads) for library in shared]
            self.requests.setdefault(threading.get_ident(), []).append(limit)
            self._apply()

    def pop(self) -> None:
        with self.lock:
            own = self.requests.get(threading.get_ident(), [])
            del own[-1:]
            if not own:
                self.requests.pop(threading.get_ident(), None)
            self._apply()

    def forget_other_threads(self) -> None:
        self.lock = threading.RLock()
        self.requests = {k: v for k, v in self.requests.items() if k == threading.get_ident()}
        self._apply()

    def _apply(self) -> None:
        limit = min((stack[-1] for stack in self.requests.values()), default=None)
        if limit == self.applied:
            return
        for library, original in self.original:
            # threadpoolctl 3.8 ignores every thread but the first that set a limit.
            release = getattr(library, "clear_controlling_thread", lambda force: None)
            release(force=True)
            library.set_num_threads(limit or original)
            release(force=True)
        self.applied = limit


_limits = _BlasLimits()
_forked = False


def _after_fork() -> None:
    # A forked child hangs in its first OpenMP team once the parent has used one.
    global _forked
    _forked = True
    _limits.forget_other_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@cache
def _usable_cores(n_in_affinity: int) -> int:
    """Counting reads files, which a small job would feel: do so once for each affinity."""
    # loky's count. Loading loky itself would displace the copy that joblib's users run on.
    from joblib import cpu_count

    return cpu_count()


def resolve_threads(n_threads: int | None) -> int:
    """Return the number of threads to use; None and -1 mean all that are available."""
    if n_threads is None or check_integer("n_threads", n_threads, -1) == -1:
        cores = _usable_cores(len(os.sched_getaffinity(0)) if sys.platform == "linux" else 0)
        n_threads = min(max_threads(), cores) if has_openmp() else cores
    n_threads = check_integer("n_threads", n_threads)
    return 1 if _forked else min(n_threads, _MOST_THREADS)


@contextmanager
def blas_threads(n_threads: int) -> Iterator[None]:
    """Run BLAS on `n_threads`. For one large call, with no OpenMP team around it."""
    own = [(each, each.num_threads) for each in _blas_libraries() if _is_per_thread(each)]
    _limits.push(n_threads)
    try:
        for library, _ in own:
            library.set_num_threads(n_threads)
        yield
    finally:
        for library, original in own:
            library.set_num_threads(original)
        _limits.pop()


def blas_threads_for(size: int, n_threads: int) -> AbstractContextManager[None]:
    """Set BLAS for decomposing matrices of this size, where small ones gain nothing by threads."""
    if size <= 16:  # BLAS starts none for these, and setting its limit costs more than the work
        return nullcontext()
    return blas_threads(n_threads if size > 256 else 1)


def outer_team(n_threads: int) -> AbstractContextManager[None]:
    """Set BLAS for calls made inside an OpenMP team: one thread, unless there is no OpenMP."""
    return blas_threads(1 if has_openmp() else n_threads)
