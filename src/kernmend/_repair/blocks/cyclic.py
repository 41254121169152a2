"""The paper's Algorithm 1: project the blocks in turn."""

import numpy as np

from kernmend._core.linalg import frobenius_dot
from kernmend._ext.projections import gather, scatter, update_increment
from kernmend._repair.blocks.index_sets import disjoint_runs
from kernmend._repair.blocks.projector import BlockProjector, Slot
from kernmend._repair.solving.checkpoint import State
from kernmend._repair.solving.run import SolverRun


class Cyclic:
    """Changes `matrix` in place. Fresh sets are swept once, so they need no increments."""

    def __init__(self, matrix: np.ndarray, projector: BlockProjector, run: SolverRun) -> None:
        self.matrix, self.projector, self.n_threads = matrix, projector, run.n_threads

    def sweep(self, sets: list[np.ndarray]) -> tuple[float, float]:
        gain = squared = 0.0
        for batch in disjoint_runs(sets, len(self.matrix), self.projector.capacity):
            gained, changed = self._project(batch, [sets[k] for k in batch])
            gain, squared = gain + gained, squared + changed
        return gain, squared

    def _project(self, batch: range, sets: list[np.ndarray]) -> tuple[float, float]:
        slots = self.projector.project_blocks(self.matrix, sets)
        gain = squared = 0.0
        for index, slot in zip(sets, slots, strict=True):
            if slot.is_progress():
                scatter(self.matrix, index, slot.result)
                gain, squared = gain + slot.gain, squared + slot.change
        return gain, squared

    def state(self) -> State:
        return {"matrix": self.matrix}

    def result(self) -> np.ndarray:
        self.projector.box.project(self.matrix, self.n_threads)
        return self.matrix


class CyclicWithIncrements(Cyclic):
    """Sweeps the same sets again and again, and so converges to the projection onto all of them.

    The matrix is always A plus the increments I_k. With h_k = min <I_k, T> over feasible T, the
    gain is |A|^2 - |X|^2 + 2 sum(h_k), and each projection replaces one block's share of it.
    """

    def __init__(self, matrix: np.ndarray, projector: BlockProjector, run: SolverRun) -> None:
        super().__init__(matrix, projector, run)
        sizes = [len(index) for index in run.options["index_sets"]]
        self.supports = run.resumed.get("supports", np.zeros(len(sizes)))
        self.increments, self.duals = (
            [
                run.resumed.get(f"{name}{k}", np.zeros((m, m), matrix.dtype))
                for k, m in enumerate(sizes)
            ]
            for name in ("increment", "dual")
        )

    def _project(self, batch: range, sets: list[np.ndarray]) -> tuple[float, float]:
        slots = self.projector.prepare(sets)
        for k, index, slot in zip(batch, sets, slots, strict=True):
            gather(self.matrix, index, slot.base)
            slot.base -= self.increments[k]
            slot.dual[...] = self.duals[k]
        self.projector.project(slots)
        outcomes = [self._accept(*parts) for parts in zip(batch, sets, slots, strict=True)]
        return sum(gain for gain, _ in outcomes), sum(squared for _, squared in outcomes)

    def _accept(self, k: int, index: np.ndarray, slot: Slot) -> tuple[float, float]:
        increment, before = self.increments[k], slot.base
        gather(self.matrix, index, before)
        share = frobenius_dot(increment, increment)
        share += 2 * (self.supports[k] - frobenius_dot(increment, before))
        squared = update_increment(increment, before, slot.result)
        scatter(self.matrix, index, slot.result)
        self.supports[k] = (slot.gain - slot.change) / 2 + frobenius_dot(increment, slot.result)
        self.duals[k][...] = slot.dual
        return slot.gain - share, squared

    def state(self) -> State:
        return {
            **super().state(),
            "supports": self.supports,
            **{f"increment{k}": increment for k, increment in enumerate(self.increments)},
            **{f"dual{k}": dual for k, dual in enumerate(self.duals)},
        }
