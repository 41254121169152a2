"""The matrix that is to be calibrated, with its labels."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kernmend._core.matrices.asymmetry import Asymmetry, source_asymmetry
from kernmend._core.matrices.base import TileSource
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.matrices.sources import ArraySource
from kernmend._core.matrices.survey import Survey
from kernmend._core.memory import claim_memory
from kernmend._tables.cells import row_chunks
from kernmend._tables.containers import Labels, is_pandas
from kernmend._tables.labels import are_positions, is_unlabelled_pair, order_by_labels
from kernmend._tables.matrix_mistakes import blank_triangle, mirrored
from kernmend._tables.table import Table, as_raw_table, name_label

_FOR_STACKS = "Only nearest_correlation and nearest_covariance repair a stack of matrices"


@dataclass(frozen=True)
class DataOrigin:
    """What is known of an estimate made from a table. `caveat` says what is missing in it."""

    caveat: Callable[["Estimate", Survey], str]
    tol: float
    is_unit_scale: bool = False
    is_valid_if_known: bool = False
    gamma: float | None = None


@dataclass(frozen=True)
class Estimate:
    """`array` is the source's own array if that is symmetric and C-ordered, else None.

    `digest` identifies the input for a checkpoint. `target` receives the result under `overwrite`.
    """

    source: TileSource
    digest: Callable[[], str]
    labels: Labels = None
    container: str = "array"
    array: np.ndarray | None = None
    target: np.ndarray | None = None
    overwrite: bool = False
    origin: DataOrigin | None = None

    @property
    def n(self) -> int:
        return self.source.n

    def to_dense(self, n_threads: int = 1) -> np.ndarray:
        """Return a new, symmetric array."""
        return ComputedMatrix(self.source, n_threads).to_dense()

    def name(self, i: int) -> str:
        return name_label(self.labels, i)

    def name_pair(self, i: int, j: int) -> str:
        return f"({self.name(i)}, {self.name(j)})"


def array_digest(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in map(np.atleast_1d, arrays):
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        for rows in row_chunks(len(array), array[:1].size):
            digest.update(np.ascontiguousarray(array[rows]).data)
    return digest.hexdigest()


def is_stacked_frame(A: Any) -> bool:
    """Whether its rows have an outer label, as in the frame of pandas' `rolling().corr()`."""
    return is_pandas(A) and A.index.nlevels > A.columns.nlevels


def read_square(A: Any, name: str = "A") -> tuple[Table, Labels]:
    """Return the table with its columns in the rows' order, and its labels."""
    if isinstance(A, str | os.PathLike):
        A = open_npy(A, "r")
    if getattr(A, "ndim", 2) == 3:
        raise ValueError(f"{name} must be a 2-D table; got shape {A.shape}. {_FOR_STACKS}")
    table = as_raw_table(A, name=name)
    if table.shape[0] != table.shape[1]:
        hint = f". {_FOR_STACKS}" if is_stacked_frame(A) else ""
        raise ValueError(f"{name} must be square; got shape {table.shape}{hint}")
    rows, columns = table.row_labels, table.column_labels
    if is_unlabelled_pair(rows, columns):
        return table, columns if are_positions(rows) else rows
    order = order_by_labels(columns, rows, f"the column labels of {name}", "its row labels")
    if order is not None:
        claim_memory(table.values.nbytes, f"Aligning the columns of {name}", "sort both axes alike")
        table = replace(table, values=table.values[:, order], column_labels=rows)
    return table, rows


def open_npy(path: str | os.PathLike[str], mode: Any) -> np.memmap:
    try:
        return np.lib.format.open_memmap(path, mode=mode)
    except ValueError as error:
        raise ValueError(
            f"{path} is not a complete .npy file of numbers ({error}). For a saved result pass "
            "kernmend.load(path), and for other files kernmend.io.read_matrix(path).labelled()"
        ) from error


def check_symmetric(
    asymmetry: Asymmetry, labels: Labels, symmetrize: bool, name: str = "A"
) -> None:
    if asymmetry.is_real and not symmetrize:
        i, j = name_label(labels, asymmetry.row), name_label(labels, asymmetry.column)
        raise ValueError(
            f"{name} is not symmetric: entry ({i}, {j}) is {asymmetry.values[0]:.9g} but "
            f"({j}, {i}) is {asymmetry.values[1]:.9g}. Pass symmetrize=True to average the two "
            "triangles"
            + ("; if a zero stands for a blank, make it NaN instead" * (0 in asymmetry.values))
        )


def open_matrix(A: Any, *, symmetrize: bool, overwrite: bool, name: str = "A") -> Estimate:
    """Check a square matrix, without copying a float array or reading a file into memory."""
    if isinstance(A, str | os.PathLike):
        A = open_npy(A, "r+" if overwrite else "r")
    table, labels = read_square(A, name)
    values = table.values
    source = ArraySource(values, values.dtype)
    asymmetry = source_asymmetry(source, np.sqrt(np.abs(values.diagonal())))
    if asymmetry.is_real and (blank := blank_triangle(values)) is not None:
        source, asymmetry = ArraySource(mirrored(values, blank), values.dtype), Asymmetry()
    check_symmetric(asymmetry, labels, symmetrize, name)
    source.symmetric = not asymmetry.is_present
    array = target = None
    by_rows = source.array if source.array.flags.c_contiguous else source.array.T
    if source.symmetric and by_rows.flags.c_contiguous and by_rows.flags.aligned:
        source.array, array = by_rows, by_rows.view()
        array.flags.writeable = False
    if overwrite and isinstance(A, np.ndarray) and np.may_share_memory(A, values):
        if not values.flags.writeable:
            raise ValueError("overwrite=True needs a writeable array, but A is read-only")
        target = values
    digest = partial(array_digest, values)
    return Estimate(source, digest, labels, table.container, array, target, overwrite)
