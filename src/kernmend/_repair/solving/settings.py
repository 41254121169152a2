"""The options of `calibrate` that steer the solver, checked."""

import hashlib
import os
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

import numpy as np

from kernmend._core.errors import DataWarning, warn
from kernmend._core.memory import resolve_memory_limit, room_under
from kernmend._core.options import (
    RandomState,
    as_seed,
    check_choice,
    check_flag,
    check_integer,
    check_number,
)
from kernmend._core.progress import Callback, Monitor
from kernmend._core.threads import resolve_threads
from kernmend._core.types import FilePath, MemoryLimit
from kernmend._repair.blocks.index_sets import check_index_sets, default_block_count
from kernmend._repair.solving.backend import Backend
from kernmend._repair.solving.checkpoint import Checkpoint
from kernmend._repair.solving.run import SolverRun
from kernmend._repair.solving.solvers import SOLVERS, method_names, standing_for
from kernmend._repair.statement.constraints import Constraints
from kernmend._repair.statement.estimate import Estimate, array_digest

# The error levels off sooner, but until here pairs that no block has held still spoil neighbours.
_BLOCK_TOL = 1e-3
# Up to this size, waking a team of threads costs more than it saves.
_SERIAL_ROWS = 128
_OPTION_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "accelerate": check_flag,
    "extrapolate": check_flag,
    "index_sets": lambda name, sets: sets,  # checked once the matrix's size is known
    "inner_iter": check_integer,
    "rank": check_integer,
}


class SolverSettings:
    """What the caller asked for. `new_run` fills in the defaults, which depend on the matrix."""

    backend: Backend | None = None

    def __init__(
        self,
        *,
        method: str = "auto",
        method_options: Mapping[str, Any] | None = None,
        n_blocks: int | None = None,
        tol: float | None = None,
        max_iter: int | None = None,
        start: Any = None,
        random_state: RandomState = None,
        n_threads: int | None = None,
        memory_limit: MemoryLimit | None = None,
        checkpoint: FilePath | None = None,
        callback: Callback | None = None,
        progress: bool = False,
    ) -> None:
        self.method = check_choice("method", method, ("auto", *method_names()))
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable; got {callback!r}")
        if not isinstance(checkpoint, str | os.PathLike | None):
            raise TypeError(f"checkpoint must be a path; got {checkpoint!r}")
        self.start, self.checkpoint, self.callback = start, checkpoint, callback
        self.options = _check_method_options(method, method_options)
        self.n_blocks = None if n_blocks is None else check_integer("n_blocks", n_blocks)
        self.tol = None if tol is None else check_number("tol", tol, 0)
        self.max_iter = None if max_iter is None else check_integer("max_iter", max_iter)
        self.seed, self.threads = as_seed(random_state), resolve_threads(n_threads)
        self._limit = None if memory_limit is None else resolve_memory_limit(memory_limit)
        self.progress = check_flag("progress", progress)

    @property
    def limit(self) -> int | None:
        """The bytes that are left. None stands for those available, which large jobs look up."""
        return None if self._limit is None else room_under(self._limit)

    @property
    def uses_blocks(self) -> bool:
        return self.method != "auto" and not SOLVERS[self.method].is_exact

    def fitted_to(self, n: int) -> "SolverSettings":
        """Return a copy that has been checked against a matrix of n rows."""
        fitted = copy(self)
        fitted.threads = self.threads if n > _SERIAL_ROWS else 1
        if "index_sets" in self.options:
            sets = check_index_sets(self.options["index_sets"], n)
            fitted.options = self.options | {"index_sets": sets}
        return fitted

    def tolerance(self, n: int, dtype: np.dtype, exact_default: float | None = None) -> float:
        if self.tol is not None:
            return self.tol
        if not self.uses_blocks:
            return exact_default or (1e-4 if dtype == np.float32 else 1e-6)
        # Plain averaging shortens every change by the number of blocks.
        averaged = not self.options.get("extrapolate", True)
        return _BLOCK_TOL / (self._block_count(n) / 2 if averaged else 1)

    def new_run(self, estimate: Estimate, constraints: Constraints, limit: int) -> SolverRun:
        """Begin a run, or resume it from its checkpoint."""
        n, origin = estimate.n, estimate.origin
        tol = self.tolerance(n, estimate.source.dtype, origin.tol if origin else None)
        run = SolverRun(
            tol,
            self.max_iter,
            Monitor("calibrate", tol=tol, callback=self.callback, progress=self.progress),
            seed=self.seed,
            n_threads=self.threads,
            memory_limit=limit,
            options=self.options,
            n_blocks=self._block_count(n),
            default_max_iter={name: solver.max_iter for name, solver in SOLVERS.items()},
            width=max(constraints.widths.values(), default=0),
        )
        if self.checkpoint is not None:
            run.resume(Checkpoint(self.checkpoint, self._fingerprint(estimate, constraints, tol)))
        if self.method != "auto":
            run.method = self.method
        return run

    def warn_of_unused(self, solver: str) -> None:
        """`solver` is the first choice for the job."""
        unused = [
            f"method_options[{n!r}]" for n in self.options if n not in SOLVERS[solver].options
        ]
        if self.n_blocks is not None and not self.uses_blocks:
            unused.append("n_blocks")
        if self.start is not None and (self.uses_blocks or SOLVERS[solver].serves):
            unused.append("start")
        for name in unused:
            warn(f"{name} has no effect on this problem with method={self.method!r}", DataWarning)

    def _block_count(self, n: int) -> int:
        return self.n_blocks or default_block_count(n)

    def _fingerprint(self, estimate: Estimate, constraints: Constraints, tol: float) -> str:
        """Identify all that decides the answer. Threads, memory and `max_iter` do not."""
        options = {
            name: array_digest(*value) if name == "index_sets" else value
            for name, value in sorted(self.options.items())
        }
        job = self.method, options, self.n_blocks, tol, self.seed
        text = repr((estimate.digest(), constraints.digest(), job))
        return hashlib.sha256(text.encode()).hexdigest()


def _check_method_options(method: str, given: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise TypeError(f"method_options must be a dict; got {given!r}")
    allowed = sorted({name for solver in standing_for(method) for name in SOLVERS[solver].options})
    for name in given or {}:
        if name not in allowed:
            raise ValueError(
                f"method_options holds {name!r}, but method={method!r} takes "
                + (", ".join(map(repr, allowed)) or "none")
            )
    return {name: _OPTION_CHECKS[name](name, value) for name, value in (given or {}).items()}
