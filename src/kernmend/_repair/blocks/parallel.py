"""The paper's Algorithm 2: project all blocks of one matrix, and combine their changes."""

import numpy as np

from kernmend._ext.submatrices import combine_changes
from kernmend._repair.blocks.projector import BlockProjector
from kernmend._repair.solving.checkpoint import State
from kernmend._repair.solving.run import SolverRun


def choose_step(
    pull: float, squared: float, n_blocks: int, extrapolate: bool
) -> tuple[float, float, float]:
    """Return the multiple of the summed changes D to add, its gain, and its squared change.

    `pull` is the sum of the blocks' gains and squared changes, and `squared` is |D|^2. A step t
    gains at least t pull - t^2 |D|^2: the extrapolated step maximises that.
    """
    step = pull / (2 * squared) if extrapolate and squared > 0 else 1 / n_blocks
    return step, step * pull - step * step * squared, step * step * squared


class Parallel:
    """Changes `matrix` in place."""

    def __init__(self, matrix: np.ndarray, projector: BlockProjector, run: SolverRun) -> None:
        self.matrix, self.projector, self.n_threads = matrix, projector, run.n_threads
        self.extrapolate = run.options.get("extrapolate", True)

    def sweep(self, sets: list[np.ndarray]) -> tuple[float, float]:
        n, sizes = len(self.matrix), np.array([len(index) for index in sets], np.intp)
        changes, pull = self._changes(sets, sizes)
        # One piece per row of each block: where its changes and its columns start, and how many.
        members, lengths = np.concatenate(sets), np.repeat(sizes, sizes)
        pieces = np.column_stack(
            [np.cumsum(lengths) - lengths, np.repeat(np.cumsum(sizes) - sizes, sizes), lengths]
        )
        order = np.argsort(members, kind="stable")
        layout = members, members[order].searchsorted(np.arange(n + 1)), pieces[order]
        scratch, squares = np.zeros((self.n_threads, n)), np.empty(n)
        combine_changes(self.matrix, changes, *layout, 0.0, scratch, squares)
        step, gain, squared = choose_step(pull, float(squares.sum()), len(sets), self.extrapolate)
        combine_changes(self.matrix, changes, *layout, step, scratch, squares)
        self.projector.box.project(self.matrix, self.n_threads)
        return gain, squared

    def _changes(self, sets: list[np.ndarray], sizes: np.ndarray) -> tuple[np.ndarray, float]:
        ends = np.cumsum(sizes**2)
        changes, pull = np.zeros(ends[-1], self.matrix.dtype), 0.0
        for first in range(0, len(sets), self.projector.capacity):
            batch = sets[first : first + self.projector.capacity]
            slots = self.projector.project_blocks(self.matrix, batch)
            for end, slot in zip(ends[first:], slots, strict=False):
                if slot.is_progress():
                    change = changes[end - slot.base.size : end].reshape(slot.base.shape)
                    np.subtract(slot.result, slot.base, out=change)
                    pull += slot.gain + slot.change
        return changes, pull

    def state(self) -> State:
        return {"matrix": self.matrix}

    def result(self) -> np.ndarray:
        return self.matrix
