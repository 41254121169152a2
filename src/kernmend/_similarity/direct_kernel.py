"""Kernels whose metric is no function of sums over products, such as Gower's."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kernmend._ext import pairwise_gower
from kernmend._similarity.rule import CYCLES_PER_CALL, Rule
from kernmend._tables import cells
from kernmend._tables.table import Table


class DirectKernel:
    """Calls a compiled function with prepared arguments, the least overlap, and the tile."""

    skips_lower_triangle = True

    def __init__(
        self,
        table: Table,
        rule: Rule,
        compiled: Callable[..., None],
        arguments: tuple[Any, ...],
        cycles_per_pair: float,
    ) -> None:
        self.table, self.cycles_per_pair = table, cycles_per_pair
        self.min_overlap = min(rule.min_overlap, table.shape[1] + 1)
        self.block = max(1, min(64, math.isqrt(int(CYCLES_PER_CALL / cycles_per_pair))))
        self._compiled, self._arguments = compiled, arguments

    @property
    def nbytes(self) -> int:
        own = [
            a for a in self._arguments if isinstance(a, np.ndarray) and a is not self.table.values
        ]
        return cells.table_bytes(self.table) + sum(array.nbytes for array in own)

    def fill(self, top: int, left: int, out: np.ndarray, upper_only: bool, n_threads: int) -> None:
        self._compiled(*self._arguments, self.min_overlap, top, left, out, upper_only, n_threads)


def gower_kernel(table: Table, rule: Rule) -> DirectKernel:
    """Compute 1 - the mean of min(|x - y|, 1) over the features that both rows observe.

    Numbers span 0 to 1, and categories are whole codes.
    """
    n, n_features = table.shape
    arguments: tuple[Any, ...]
    if not table.is_sparse:
        arguments = (np.ascontiguousarray(table.values),)
        return DirectKernel(table, rule, pairwise_gower.fill_dense, arguments, 10 + n_features)
    arguments = *stored_rows(table), n_features, cells.absent_is_zero(table)
    cycles = 20 + 20 * table.values.nnz / n
    return DirectKernel(table, rule, pairwise_gower.fill_sparse, arguments, cycles)


def stored_rows(table: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the CSR values, features and starts of the cells that differ from an absent one.

    A dense table leaves out its holes. A spare cell follows, for empty rows to point at.
    """
    rows = table.values if table.is_sparse else cells.sparse_rows(table.values, "missing")
    kept = rows.data != 0 if cells.absent_is_zero(table) else ~np.isnan(rows.data)
    starts = np.append(0, np.cumsum(kept, dtype=np.intp))[rows.indptr]
    values = np.append(rows.data[kept], np.zeros(1, rows.dtype))
    return values, np.append(rows.indices[kept], np.zeros(1, np.intp)), starts
