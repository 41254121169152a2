"""Dense real rows, which the kernel normalises block by block."""

import math

import numpy as np

from kernmend._ext import pairwise_dense
from kernmend._similarity.rule import CYCLES_PER_CALL, Rule
from kernmend._tables import cells
from kernmend._tables.table import Table

_SCRATCH_BYTES = 2**21  # the sums of a block, while a tile is filled


def _centres(values: np.ndarray) -> np.ndarray:
    """Return each column's mean; or 0 if most of it is zeros, which the kernel skips."""
    sums, counts, zeros = np.zeros((3, values.shape[1]))
    with np.errstate(all="ignore"):
        for rows in cells.row_chunks(*values.shape):
            seen = ~np.isnan(values[rows])
            sums += np.where(seen, values[rows], 0).sum(axis=0, dtype=np.float64)
            counts += seen.sum(axis=0)
            zeros += (values[rows] == 0).sum(axis=0)
        means = np.nan_to_num(sums / counts, posinf=0, neginf=0)
    return np.where(2 * zeros > counts, 0, means).astype(values.dtype)


class DenseKernel:
    skips_lower_triangle = True

    def __init__(self, table: Table, rule: Rule) -> None:
        self.table, self.rule = Table(table.values), rule.for_kernel(table)
        values = table.values
        self.scales, self.shifts = rule.normalisation(table)
        self.centres = _centres(values) if rule.metric.has_gamma else np.zeros_like(values[0])
        self.cycles_per_pair = 12 + values[0].nbytes / 48
        affordable = math.isqrt(int(CYCLES_PER_CALL / self.cycles_per_pair))
        self.block = max(1, min(pairwise_dense.BLOCK_ROWS, affordable))

    @property
    def nbytes(self) -> int:
        arrays = self.table.values, self.scales, self.shifts, self.centres
        return sum(array.nbytes for array in arrays) + _SCRATCH_BYTES

    def fill(self, top: int, left: int, out: np.ndarray, upper_only: bool, n_threads: int) -> None:
        pairwise_dense.fill_tile(
            self.rule,
            self.table.values,
            self.centres,
            self.scales,
            self.shifts,
            top,
            left,
            out,
            self.block,
            upper_only,
            n_threads,
        )
