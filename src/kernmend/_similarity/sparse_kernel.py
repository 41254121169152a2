"""Sparse rows, with an index of the rows that store each feature."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from kernmend._core.memory import require_memory
from kernmend._ext import pairwise_sparse
from kernmend._similarity.rule import Rule
from kernmend._tables import cells
from kernmend._tables.table import Table

_LARGEST_INDEX = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Lists:
    """The three arrays of a compressed matrix, in the types that the kernel reads."""

    starts: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: sparse.csr_array | sparse.csc_array) -> "Lists":
        return cls(
            np.require(matrix.indptr, np.intp, ["C", "A"]),
            np.require(matrix.indices, np.int32, ["C", "A"]),
            np.require(matrix.data, None, ["C", "A"]),
        )


def _with_data(matrix: sparse.csr_array, data: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def _by_feature(matrix: sparse.csr_array, keep: np.ndarray) -> Lists:
    """Index the stored cells that `keep` marks."""
    if not keep.all():
        dropped = np.searchsorted(np.flatnonzero(~keep), matrix.indptr)
        starts = (matrix.indptr - dropped).astype(matrix.indptr.dtype)
        matrix = sparse.csr_array((matrix.data[keep], matrix.indices[keep], starts), matrix.shape)
    return Lists.of(matrix.tocsc())


def _normalised(table: Table, rule: Rule, tiny: float) -> np.ndarray:
    data, lengths = table.values.data, np.diff(table.values.indptr)
    scales, shifts = rule.normalisation(table)
    with np.errstate(over="ignore", invalid="ignore"):
        # Zeros stay as they are even under a scale that has overflowed.
        result = np.where(data == 0, data, data * np.repeat(scales, lengths))
    # What is not zero must not underflow to it, because a zero norm is taken as exact.
    result[(np.abs(result) < tiny) & (data != 0)] = tiny
    if shifts.any():
        result -= np.repeat(shifts, lengths)
    return result


class SparseKernel:
    block = 64
    skips_lower_triangle = True

    def __init__(self, table: Table, rule: Rule) -> None:
        _check_size(table)
        self.table = Table(table.values, implicit=table.implicit)
        self.rule, self.absent_is_zero = rule.for_kernel(table), cells.absent_is_zero(table)
        compact = cells.without_empty_columns(table.values)
        normalised = _with_data(compact, _normalised(table, rule, self.rule["tiny"]))
        is_hole = np.isnan(compact.data)
        self.rows = Lists.of(compact)
        self.normalised = replace(self.rows, values=normalised.data)
        self.present = _by_feature(normalised, ~is_hole)
        # The kernel reads these lists only if they have entries.
        no_holes = Lists(np.zeros(1, np.intp), np.empty(0, np.int32), np.empty(0))
        has_holes = self.absent_is_zero and is_hole.any()
        self.holes = _by_feature(normalised, is_hole) if has_holes else no_holes
        terms = np.square, np.positive, np.isnan
        self.totals = np.column_stack(
            [cells.reduce_rows(Table(normalised), np.add, term) for term in terms]
        )
        self.longest_row = int(np.diff(compact.indptr).max())
        # A feature that a share s of the rows store makes s**2 matches per pair.
        matches = np.sum(np.square(np.bincount(compact.indices) / table.shape[0]))
        self.cycles_per_pair = 30 + 8 * float(matches) + compact.nnz / table.shape[0] / 16

    @property
    def nbytes(self) -> int:
        lists = self.rows, self.normalised, self.present, self.holes
        arrays = [self.totals, self.table.values.indptr, self.table.values.indices]
        arrays += [array for each in lists for array in vars(each).values()]
        return sum({array.ctypes.data: array.nbytes for array in arrays}.values())

    def fill(self, top: int, left: int, out: np.ndarray, upper_only: bool, n_threads: int) -> None:
        pairwise_sparse.fill_tile(self.rule, self, top, left, out, upper_only, n_threads)


def _check_size(table: Table) -> None:
    values = table.values
    if max(values.shape[0], min(values.shape[1], values.nnz)) > _LARGEST_INDEX:
        raise ValueError(f"A sparse table may use at most {_LARGEST_INDEX:,} rows and columns")
    require_memory(
        values.nnz * (28 + 3 * values.dtype.itemsize) + 64 * values.shape[0],
        None,
        f"Indexing a sparse table with {values.nnz:,} stored cells",
        "pass fewer rows",
    )
