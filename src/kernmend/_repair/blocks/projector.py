"""Project several blocks at once onto PSD and box, each by a few Dykstra steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernmend._core.linalg import check_status, eigen_workspace
from kernmend._ext.projections import gather, work_sizes
from kernmend._ext.submatrices import dykstra_step
from kernmend._repair.statement.box import Box

# With the trace met by a shift, one step comes as near the truth as five plain ones.
_INNER_ITER = {True: 1, False: 5}


@dataclass
class Slot:
    """One block's arrays: what is projected, the box's increment, and the outcome."""

    base: np.ndarray
    dual: np.ndarray
    result: np.ndarray
    gain: float = 0.0
    change: float = 0.0

    def is_progress(self) -> bool:
        """Whether the change is both more than rounding and certain to do no harm."""
        rounding = 16 * float(np.finfo(self.base.dtype).eps * np.abs(self.base.diagonal()).sum())
        return self.gain > 0 and self.change > rounding**2


def slot_count(size: int, n_threads: int) -> int:
    return n_threads * (1 if size > 64 else 16)


def projector_memory(size: int, dtype: np.dtype, n_threads: int) -> int:
    floats = 3 * size * size * slot_count(size, n_threads) + n_threads * work_sizes(size)[0]
    return floats * dtype.itemsize


class BlockProjector:
    """Owns the memory for a batch of blocks of at most `size` rows. Use it in `outer_team`."""

    def __init__(self, box: Box, size: int, n_threads: int, options: Mapping[str, Any]) -> None:
        self.box, self.capacity = box, slot_count(size, n_threads)
        self.accelerate = options.get("accelerate", True)
        self.inner_iter = options.get("inner_iter", _INNER_ITER[self.accelerate])
        self._work, self._iwork = eigen_workspace(size, box.lower.dtype, n_threads)
        self._state = np.empty((self.capacity, 3, size * size), box.lower.dtype)
        self._index = np.zeros((self.capacity, size), np.intp)
        self._sizes = np.empty(0, np.intp)

    def project_blocks(self, matrix: np.ndarray, sets: Sequence[np.ndarray]) -> list[Slot]:
        """Project copies of these principal blocks, and return their slots."""
        slots = self.prepare(sets)
        for index, slot in zip(sets, slots, strict=True):
            gather(matrix, index, slot.base)
        self.project(slots)
        return slots

    def prepare(self, sets: Sequence[np.ndarray]) -> list[Slot]:
        """Return a slot per set, whose `base` the caller fills. Duals start at zero."""
        self._sizes = np.array([len(index) for index in sets], np.intp)
        self._state[: len(sets), 1] = 0
        slots = []
        for planes, row, index in zip(self._state, self._index, sets, strict=False):
            m = len(index)
            row[:m] = index
            slots.append(Slot(*(plane[: m * m].reshape(m, m) for plane in planes)))
        return slots

    def project(self, slots: list[Slot]) -> None:
        sums, status = np.empty((len(slots), 2)), np.empty(len(slots), np.intc)
        for _ in range(self.inner_iter):
            dykstra_step(
                self._state,
                self._index,
                self._sizes,
                *self.box.matrices,
                self.box.diagonal,
                self.accelerate,
                self._work,
                self._iwork,
                sums,
                status,
            )
            check_status(int(status.max()))
        for slot, (gain, change) in zip(slots, sums.tolist(), strict=True):
            slot.gain, slot.change = gain, change
