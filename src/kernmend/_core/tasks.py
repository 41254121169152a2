"""Independent jobs on Python threads, which Ctrl-C can stop."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from kernmend._core.threads import blas_threads

T = TypeVar("T")
R = TypeVar("R")

_worker = threading.local()


def check_cancelled() -> None:
    """End a job whose pool is closing. Long loops call this, since only one thread sees Ctrl-C."""
    if any(closing.is_set() for closing in getattr(_worker, "closing", ())):
        raise CancelledError


class TaskPool:
    """Runs jobs on `n_threads` threads, or at once if that is 1. Leaving it cancels the rest.

    Each thread runs BLAS on itself alone: some BLAS would not pass the caller's limit on.
    """

    def __init__(self, n_threads: int) -> None:
        self._closing = threading.Event()
        self._futures: list[Future[Any]] = []
        self._executor = None
        if n_threads > 1:
            events = (*getattr(_worker, "closing", ()), self._closing)
            self._executor = ThreadPoolExecutor(
                n_threads, "kernmend", setattr, (_worker, "closing", events)
            )

    def __enter__(self) -> "TaskPool":
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.set()
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)

    def submit(self, job: Callable[..., Any], *arguments: Any) -> None:
        if self._executor is not None:
            self._futures.append(self._executor.submit(blas_threads(1)(job), *arguments))
        else:
            self._futures.append(Future())
            self._futures[-1].set_result(job(*arguments))

    def results(self) -> list[Any]:
        """Wait for the jobs, and return their results in the order of submission."""
        return [future.result() for future in self._futures]


def map_tasks(job: Callable[[T], R], items: Iterable[T], n_threads: int) -> list[R]:
    """Return the job's result for each item, in order."""
    with TaskPool(n_threads) as pool:
        for item in items:
            pool.submit(job, item)
        return pool.results()
