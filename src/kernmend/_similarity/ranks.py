"""Spearman's correlation, with the ranks taken anew on the features that a pair shares."""

from dataclasses import replace

import numpy as np

from kernmend._ext import pairwise_ranks
from kernmend._similarity.dense_kernel import DenseKernel
from kernmend._similarity.direct_kernel import DirectKernel, stored_rows
from kernmend._similarity.metrics import METRICS
from kernmend._similarity.rule import Rule
from kernmend._tables import cells
from kernmend._tables.table import Table


def spearman_kernel(table: Table, rule: Rule) -> DenseKernel | DirectKernel:
    if table.is_sparse:
        return _merging_kernel(table, rule)
    if cells.first_cell(table, np.isnan) is None:
        # Every pair has the same ranks, so one product does it.
        return DenseKernel(Table(row_ranks(table.values)), replace(rule, metric=METRICS["pearson"]))
    if table.shape[1] > pairwise_ranks.MOST_FEATURES:
        return _merging_kernel(table, rule)
    order, ends = np.empty((2, *table.shape), np.int16)
    for rows in cells.row_chunks(*table.shape):
        order[rows], _, ends[rows] = _ties(table.values[rows])
    cycles = 30 + 2 * table.shape[1]
    return DirectKernel(table, rule, pairwise_ranks.fill_dense, (order, ends), cycles)


def row_ranks(values: np.ndarray) -> np.ndarray:
    """Rank each row's observed cells, from 1. Ties share their mean rank, and holes stay NaN."""
    ranks = np.empty(values.shape, values.dtype)
    for rows in cells.row_chunks(*values.shape):
        order, starts, ends = _ties(values[rows])
        np.put_along_axis(ranks[rows], order, np.where(ends, (starts + ends + 1) / 2, np.nan), 1)
    return ranks


def _ties(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's order, and where the tie at each place starts and ends (0 for a hole)."""
    order, places = np.argsort(values), np.arange(values.shape[1])
    rising = np.take_along_axis(values, order, 1)
    is_edge = np.ones((len(values), len(places) + 1), bool)
    is_edge[:, 1:-1] = rising[:, 1:] != rising[:, :-1]
    starts = np.maximum.accumulate(places * is_edge[:, :-1], 1)
    ends = np.minimum.accumulate(np.where(is_edge[:, 1:], places + 1, len(places))[:, ::-1], 1)
    return order, starts, np.where(np.isnan(rising), 0, ends[:, ::-1])


def _merging_kernel(table: Table, rule: Rule) -> DirectKernel:
    values, features, starts = stored_rows(table)
    lengths = np.diff(starts)
    order = np.concatenate([np.argsort(row) for row in np.split(values, starts[1:])])
    sizes = table.shape[1], int(lengths.max())
    arguments = values, features, starts, order, *sizes, cells.absent_is_zero(table)
    cycles = 50 + 40 * lengths.mean()
    return DirectKernel(table, rule, pairwise_ranks.fill_sparse, arguments, cycles)
