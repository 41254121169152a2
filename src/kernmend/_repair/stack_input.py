"""Recognise a stack of matrices: a 3-D array, or the frame of pandas' `rolling().corr()`."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernmend._core.memory import claim_memory
from kernmend._repair.statement.estimate import is_stacked_frame, open_npy
from kernmend._tables.containers import (
    build_container,
    cells_of,
    container_kind,
    is_pandas,
    labels_of,
)
from kernmend._tables.labels import order_by_labels
from kernmend._tables.table import as_raw_table


@dataclass(frozen=True)
class Stack:
    """`values` is count x n x n. `rows[k, i]` is the row of `frame` that holds `values[k, i]`.

    `members` are the matrices as they came, if that was in a list.
    """

    values: np.ndarray
    frame: Any = None
    rows: Any = None
    members: Any = None

    def name(self, k: int) -> str:
        if self.frame is None:
            return f"matrix {k} of the stack"
        key = self.frame.index[self.rows[k, 0]][: -self.frame.columns.nlevels]
        return f"the matrix at {', '.join(map(str, key))}"

    def labelled(self, matrix: np.ndarray, k: int) -> Any:
        if self.frame is not None:
            return build_container("pandas", matrix, self.frame.columns, self.frame.columns)
        own = None if self.members is None else self.members[k]
        return build_container(container_kind(own), matrix, *labels_of(own))

    def aligned(self, option: Any, name: str) -> Any:
        """Return an option that is a stacked frame as a stack in this order; others as they are."""
        if self.frame is None or not is_stacked_frame(option):
            return option
        rows, columns = (
            order_by_labels(own, wanted, f"the labels of {name}", "those of A")
            for own, wanted in zip(option.axes, self.frame.axes, strict=True)
        )
        if option.shape != self.frame.shape:
            raise ValueError(f"{name} must have the shape of A; got {option.shape}")
        values = as_raw_table(option, name=name).values[
            self.rows if rows is None else rows[self.rows]
        ]
        return values if columns is None else values[..., columns]

    def wrap(self, values: np.ndarray) -> Any:
        if self.frame is None:
            return values
        flat = values.reshape(self.frame.shape)[np.argsort(self.rows, axis=None)]
        return build_container("pandas", flat, self.frame.index, self.frame.columns)


def as_stack(A: Any, *, overwrite: bool) -> Stack | None:
    """Return None for what is no stack, which includes every single matrix."""
    if is_pandas(A):
        return _from_frame(A) if is_stacked_frame(A) else None
    if isinstance(A, str | os.PathLike) and not os.fspath(A).lower().endswith(".npz"):
        A = open_npy(A, "r+" if overwrite else "r")
    first = A[0] if isinstance(A, list | tuple) and A else None
    if getattr(A, "ndim", 0) != 3 and np.ndim(np.asarray(first, object)) != 2:
        return None
    if first is not None and len(shapes := {np.shape(np.asarray(a, object)) for a in A}) > 1:
        raise ValueError(f"the matrices of a stack must have one shape; got {sorted(shapes)}")
    if not isinstance(A, np.ndarray) or np.ma.isMaskedArray(A):
        size = np.prod(A.shape) if first is None else len(A) * np.asarray(first, object).size
        claim_memory(16 * int(size), "The stack as an array", "pass fewer matrices at a time")
    cells = cells_of(A if first is None else [cells_of(matrix, "A") for matrix in A], "A")
    if cells.shape[1] != cells.shape[2] or not cells.shape[1]:
        raise ValueError(f"a stack must have shape (count, n, n); got {cells.shape}")
    if cells.dtype.kind not in "biuf":
        name = Stack(cells).name
        cells = np.array([as_raw_table(a, name=name(k)).values for k, a in enumerate(cells)])
    return Stack(cells, members=None if first is None else A)


def _from_frame(frame: Any) -> Stack | None:
    (length, n), outer = frame.shape, list(range(frame.index.nlevels - frame.columns.nlevels))
    if length != n:  # its cells as one array, the same in order, and the places of its rows
        claim_memory(length * (16 * n + 64), f"A stack of {length:,} rows", "pass fewer at a time")
    inner = frame.index.droplevel(outer)
    if length == n and not inner.isin(frame.columns).all():
        return None
    if n and length % n == 0 and frame.columns.is_unique:
        places = frame.columns.get_indexer(inner).reshape(-1, n)
        keys = np.array([frame.index.codes[level] for level in outer]).reshape(len(outer), -1, n)
        if (np.sort(places) == np.arange(n)).all() and (keys == keys[..., :1]).all():
            rows = np.argsort(places) + n * np.arange(len(places))[:, None]
            return Stack(as_raw_table(frame, name="A").values[rows], frame, rows)
    if length == n:
        return None
    raise ValueError(
        "a frame of stacked matrices needs, under each outer label in turn, one row for each "
        "column, as rolling().corr() gives. If the rows were reordered, call sort_index() first. "
        "If some were dropped, leave them in: unknown windows stay unknown"
    )
