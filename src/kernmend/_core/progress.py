"""The history of a run, its callback and its progress bar."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar:24}| {elapsed}{postfix}"
_BAR_STEPS = 10**9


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
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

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
        if self._progress:
            self._draw()
        if self._callback is not None and self._callback(self.history[-1]):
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

    def _draw(self) -> None:
        from tqdm import tqdm

        with tqdm.get_lock():  # steps may come from several threads
            if self._bar is None:
                self._bar = tqdm(desc=self.label, total=1.0, miniters=0, bar_format=_BAR_FORMAT)
        step = self.history[-1]
        self._bar.set_postfix_str(f"step {step.iteration}, residual {step.residual:.1e}", False)
        self._bar.n = self._fraction_done()
        self._bar.update(0)


class Progress:
    """The share of a job that is done. Each `part` of it counts from 0 to 1 itself."""

    def __init__(self, move: Callable[[float], object] = lambda share: None) -> None:
        self._move, self._done = move, 0.0

    def reach(self, share: float) -> None:
        self.advance(share - self._done)

    def advance(self, share: float) -> None:
        if (share := min(share, 1 - self._done)) > 0:
            self._done += share
            self._move(share)

    def part(self, share: float) -> "Progress":
        return Progress(lambda moved: self.advance(moved * share))


@contextmanager
def progress_bar(label: str, is_drawn: bool) -> Iterator[Progress]:
    """Draw a job's progress on standard error, if asked."""
    if not is_drawn:
        yield Progress()
        return
    from tqdm import tqdm

    # Whole steps, as fractions would add up to a little more than the total.
    with tqdm(desc=label, total=_BAR_STEPS, miniters=0, bar_format=_BAR_FORMAT) as bar:
        yield Progress(lambda share: bar.update(int(share * _BAR_STEPS)))
        bar.update(_BAR_STEPS - bar.n)
