"""What every solver is given, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from kernmend._core.matrices.base import SymmetricMatrix
from kernmend._core.progress import Monitor
from kernmend._repair.solving.checkpoint import Checkpoint, State

if TYPE_CHECKING:
    from kernmend._repair.solving.costs import Patience

# Up to this size an iteration costs next to nothing, so solvers go on to three more digits.
POLISHED_ROWS = 128
# Up to this size float32 saves no time.
DOUBLE_ROWS = 128
# The tightest tolerance that float32 arithmetic meets with room to spare.
SINGLE_TOL = 2e-5
# A resumed descent has forgotten its rate of convergence, and underrates its error at first.
STEPS_TO_LEARN_RATE = 8


def decomposition_dtype(n: int, dtype: np.dtype, tol: float) -> np.dtype:
    """The precision in which a matrix of this dtype is solved, where it is held densely."""
    return dtype if n > DOUBLE_ROWS and tol >= SINGLE_TOL else np.dtype(float)


@dataclass
class SolverRun:
    """The limits and the record of one calibration. `SolverSettings.new_run` makes it."""

    tol: float
    max_iter: int | None
    monitor: Monitor
    seed: int = 0
    n_threads: int = 1
    memory_limit: int = 2**40
    options: Mapping[str, Any] = field(default_factory=dict)
    n_blocks: int = 2
    default_max_iter: Mapping[str, int] = field(default_factory=dict)
    width: int = 0  # the limit on the rank, or the number of factors
    checkpoint: Checkpoint | None = None
    resumed: State = field(default_factory=dict)
    method: str = "newton"
    _within_tol_at: int | None = None
    trusted_from: int = 0
    # Asked after each step whether another solver should take over.
    is_too_slow: "Patience | None" = None

    @property
    def n_iter(self) -> int:
        return len(self.monitor.history)

    @property
    def must_stop(self) -> bool:
        return self.monitor.stopped or self.n_iter >= self.iteration_limit

    @property
    def iteration_limit(self) -> int:
        return self.max_iter or self.default_max_iter[self.method]

    @property
    def resumed_method(self) -> str:
        """The method whose state the checkpoint holds. Empty if there is none."""
        return "" if self.checkpoint is None else self.checkpoint.method

    def begin(self, method: str) -> None:
        """Record which method takes the next steps."""
        self.flush()
        self.method = self.monitor.label = method
        self._within_tol_at = None
        if self.checkpoint is not None:
            self.checkpoint.method = method

    def generator(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])

    def step(self, residual: float, state: Callable[[], State]) -> bool:
        """Record an iteration and return whether the run must stop. `state` is what to resume."""
        if self.checkpoint is None:
            self.monitor.record(residual)
        else:
            # Saved before the callback runs, so that a step that it has seen is never lost.
            self.monitor.append(residual)
            self.checkpoint.offer(state, self.monitor.history)
            self.monitor.announce()
            if self.must_stop:
                self.flush()
        return self.must_stop or bool(self.is_too_slow and self.is_too_slow(self.monitor.history))

    def flush(self) -> None:
        """Save the last step, if it has not been. Call it before that step's state changes."""
        if self.checkpoint is not None:
            self.checkpoint.flush()

    def resume(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.resumed, history = checkpoint.load()
        self.monitor.resume(history)
        if "point" in self.resumed:  # the first release saved ADMM under Dykstra's name
            checkpoint.method = "admm"
        if history and history[-1].residual > self.tol and checkpoint.method == "factored":
            self.trusted_from = len(history) + STEPS_TO_LEARN_RATE

    def is_accurate(self, error: float, n: int, dtype: np.dtype) -> bool:
        """Whether a solver whose estimated relative error is `error` should stop."""
        if not error <= self.tol or self.n_iter < self.trusted_from:
            return False
        if n > POLISHED_ROWS or error <= max(1e-3 * self.tol, 200 * float(np.finfo(dtype).eps)):
            return True
        if self._within_tol_at is None:
            self._within_tol_at = self.n_iter
        return self.n_iter >= 2 * self._within_tol_at + 5


@dataclass
class Solution:
    """A result that meets the box: dense, tiled, or as `clip(factor factor' + extra_diagonal)`.

    `is_psd` is None where it is not known. `error` is what was compared with `tol`. `gain` is NaN
    for a result that is no projection.
    """

    error: float
    gain: float = np.nan
    gain_certified: bool = False
    is_psd: bool | None = True
    matrix: np.ndarray | SymmetricMatrix | None = None
    factor: np.ndarray | None = None
    extra_diagonal: np.ndarray | None = None
    obstacle: str = ""
