"""The choice of a kernel, and its calls, which are kept short so that Ctrl-C is answered."""

import math

import numpy as np

from kernmend._core.matrices.base import mirror_upper
from kernmend._similarity.binary_kernel import BinaryKernel, can_pack
from kernmend._similarity.dense_kernel import DenseKernel
from kernmend._similarity.direct_kernel import DirectKernel, gower_kernel
from kernmend._similarity.metrics import Code
from kernmend._similarity.ranks import spearman_kernel
from kernmend._similarity.rule import CYCLES_PER_CALL, Rule
from kernmend._similarity.sparse_kernel import SparseKernel
from kernmend._tables.table import Table

Kernel = BinaryKernel | DenseKernel | DirectKernel | SparseKernel


def kernel_for(table: Table, rule: Rule) -> Kernel:
    if rule.metric.code == Code.SPEARMAN:
        return spearman_kernel(table, rule)
    if rule.metric.code == Code.GOWER:
        return gower_kernel(table, rule)
    if can_pack(table):
        return BinaryKernel(table, rule)
    return SparseKernel(table, rule) if table.is_sparse else DenseKernel(table, rule)


def fill_tile(kernel: Kernel, top: int, left: int, out: np.ndarray, n_threads: int) -> None:
    """Write what the kernel gives for the tile whose first entry is (top, left)."""
    n_rows, n_columns = out.shape
    upper_only = kernel.skips_lower_triangle and (top, n_rows) == (left, n_columns)
    # Calls cover whole blocks, so every entry is summed in the same way on any number of threads.
    n_blocks = n_threads * max(1, int(CYCLES_PER_CALL / kernel.cycles_per_pair / kernel.block**2))
    across = min(n_blocks, math.ceil(min(n_columns, 4096) / kernel.block))
    width, height = across * kernel.block, n_blocks // across * kernel.block
    for i in range(0, n_rows, height):
        for j in range(i // kernel.block * kernel.block if upper_only else 0, n_columns, width):
            kernel.fill(
                top + i, left + j, out[i : i + height, j : j + width], upper_only, n_threads
            )
    if upper_only:
        mirror_upper(out, n_threads)
