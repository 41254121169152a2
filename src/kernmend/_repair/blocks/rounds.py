"""The loop over rounds that the block methods share."""

from typing import Protocol

import numpy as np

from kernmend._core.matrices.base import SymmetricMatrix
from kernmend._repair.blocks.index_sets import sets_for_round
from kernmend._repair.solving.checkpoint import State
from kernmend._repair.solving.run import Solution, SolverRun


class BlockMethod(Protocol):
    def sweep(self, sets: list[np.ndarray]) -> tuple[float, float]:
        """Do one round; return its gain and its squared change."""

    def state(self) -> State: ...

    def result(self) -> np.ndarray | SymmetricMatrix: ...


def run_rounds(
    method: BlockMethod, n: int, norm: float, dtype: np.dtype, run: SolverRun
) -> Solution:
    """Sweep until the relative change per round is within `tol`."""
    gain = float(run.resumed.get("gain", 0.0))
    change = run.monitor.history[-1].residual if run.resumed else np.inf
    while change > run.tol and not run.must_stop:
        gained, squared = method.sweep(sets_for_round(n, run.n_blocks, run))
        gain += gained - 16 * float(np.finfo(dtype).eps) * norm * squared**0.5
        change = squared**0.5 / max(norm, squared**0.5, 1e-300)
        run.step(change, lambda gain=gain: {**method.state(), "gain": gain})  # type: ignore[misc]
    run.flush()
    return Solution(change, gain, gain_certified=True, is_psd=None, matrix=method.result())
