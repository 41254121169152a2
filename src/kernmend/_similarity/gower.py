"""Gower's similarity of rows whose numbers span 0 to 1 and whose categories are whole codes."""

from typing import Any

import numpy as np

from kernmend._ext import pairwise_gower
from kernmend._similarity.direct_kernel import DirectKernel, stored_rows
from kernmend._similarity.rule import Rule
from kernmend._tables import cells
from kernmend._tables.table import Table


def gower_kernel(table: Table, rule: Rule) -> DirectKernel:
    """Compute 1 - the mean of min(|x - y|, 1) over the features that both rows observe."""
    n, n_features = table.shape
    arguments: tuple[Any, ...]
    if not table.is_sparse:
        arguments = (np.ascontiguousarray(table.values),)
        return DirectKernel(table, rule, pairwise_gower.fill_dense, arguments, 10 + n_features)
    arguments = *stored_rows(table), n_features, cells.absent_is_zero(table)
    cycles = 20 + 20 * table.values.nnz / n
    return DirectKernel(table, rule, pairwise_gower.fill_sparse, arguments, cycles)
