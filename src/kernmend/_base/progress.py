"""The history of a run, its callback and its progress bar."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

_BAR_WIDTH = 24


@dataclass(frozen=True, slots=True)
class Step:
    """One entry of a history. It can also be unpacked, or read as `step["residual"]`."""

    iteration: int
    seconds: float
    residual: float

    def __getitem__(self, field: str | int) -> float:
        if isinstance(field, str):
            return getattr(self, field)
        return (self.iteration, self.seconds, self.residual)[field]


Callback = Callable[[Step], Any]


class Monitor:
    """Record steps, call the callback, and draw a bar on standard error if asked.

    The bar runs from the first residual down to `tol` on a log scale, or else up to `total` steps.
    """

    def __init__(
        self,
        label: str,
        *,
        tol: float | None = None,
        total: int | None = None,
        callback: Callback | None = None,
        progress: bool = False,
    ) -> None:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable; got {callback!r}")
        self.label, self.tol, self.total = label, tol, total
        self.history: list[Step] = []
        self.stopped = False
        self._callback, self._progress = callback, progress
        self._start = time.perf_counter()
        self._drawn_at: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._drawn_at is not None:
            self._draw(end="\n")

    def record(self, residual: float) -> bool:
        """Add a step and announce it; return whether the callback asked to stop."""
        self.append(residual)
        return self.announce()

    def resume(self, history: list[Step]) -> None:
        """Go on from the steps of an earlier run."""
        self.history = history
        self._start -= history[-1].seconds if history else 0.0

    def append(self, residual: float) -> None:
        seconds = time.perf_counter() - self._start
        self.history.append(Step(len(self.history) + 1, seconds, float(residual)))

    def announce(self) -> bool:
        step = self.history[-1]
        if self._progress and (self._drawn_at is None or step.seconds > self._drawn_at + 0.1):
            self._drawn_at = step.seconds
            self._draw(end="")
        if self._callback is not None and self._callback(step):
            self.stopped = True
        return self.stopped

    def _fraction_done(self) -> float:
        first, last = self.history[0].residual, self.history[-1].residual
        done = len(self.history) / self.total if self.total else 0.0
        if self.tol and last <= self.tol:
            return 1.0
        if self.tol and last < first < math.inf:
            done = max(done, math.log(first / last) / math.log(first / self.tol))
        return min(done, 1.0)

    def _draw(self, end: str) -> None:
        step, bar = self.history[-1], "#" * round(_BAR_WIDTH * self._fraction_done())
        sys.stderr.write(
            f"\r{self.label} [{bar:<{_BAR_WIDTH}}] step {step.iteration}, "
            f"residual {step.residual:.1e}, {step.seconds:.1f} s {end}"
        )
        sys.stderr.flush()
