"""The validation gate that every table and matrix passes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from kernmend._core.memory import claim_memory, hold_memory
from kernmend._core.options import check_choice, check_flag
from kernmend._tables import containers
from kernmend._tables.containers import Labels
from kernmend._tables.labelled import LabelledSparse, unwrapped
from kernmend._tables.missing_codes import column_ends, refuse_missing_codes
from kernmend._tables.mistakes import refuse_long_table

_CELLS_PER_SCAN = 2**20


@dataclass(frozen=True)
class Table:
    """Checked float values with their labels. NaN is a missing cell.

    `values` is an array that may share memory with the input, or a canonical `csr_array` whose
    absent cells mean what `implicit` says. The `name_` methods speak of the user's own axes,
    also after `transposed()`.
    """

    values: Any
    row_labels: Labels = None
    column_labels: Labels = None
    container: str = "array"
    implicit: str = "zero"
    is_transposed: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.values)

    def transposed(self) -> "Table":
        flipped = self.values.T
        return replace(
            self,
            values=sparse.csr_array(flipped) if self.is_sparse else _read_only(flipped),
            row_labels=self.column_labels,
            column_labels=self.row_labels,
            is_transposed=not self.is_transposed,
        )

    def stored_position(self, k: int) -> tuple[int, int]:
        """Return the row and column of the k-th cell that is held in memory."""
        if not self.is_sparse:
            return divmod(k, self.shape[1])
        row = int(np.searchsorted(self.values.indptr, k, side="right")) - 1
        return row, int(self.values.indices[k])

    def name_row(self, i: int) -> str:
        return f"{'column' if self.is_transposed else 'row'} {name_label(self.row_labels, i)}"

    def name_column(self, j: int) -> str:
        return f"{'row' if self.is_transposed else 'column'} {name_label(self.column_labels, j)}"

    def name_cell(self, i: int, j: int) -> str:
        names = [self.name_row(i), self.name_column(j)]
        return ", ".join(reversed(names) if self.is_transposed else names)

    def wrap(self, values: np.ndarray) -> Any:
        """Return `values`, shaped like this table, in the container and labels that came in."""
        return containers.build_container(
            self.container, values, self.row_labels, self.column_labels
        )


def name_label(labels: Labels, i: int) -> str:
    label = int(i) if labels is None else labels[int(i)]
    return repr(label.item() if isinstance(label, np.generic) else label)


def as_table(
    X: Any,
    *,
    dtype: DTypeLike | None = None,
    keep_sparse: bool = False,
    implicit: str = "zero",
    name: str = "X",
    check_input: bool = True,
    fitted_ends: np.ndarray | None = None,
) -> Table:
    """Check a data table. Dense values come back read-only and C-contiguous.

    `dtype=None` keeps float32 and gives float64 otherwise. Sparse input is made dense unless
    `keep_sparse` is set. What is almost surely a mistake is refused, unless `check_input` is off.
    New rows are judged beside `fitted_ends`, the `ends_of` the fitted table.
    """
    table = as_raw_table(X, dtype=dtype, keep_sparse=keep_sparse, implicit=implicit, name=name)
    return checked(table, name, check_input, fitted_ends)[0]


def checked(
    table: Table, name: str, check_input: bool, fitted_ends: np.ndarray | None
) -> tuple[Table, np.ndarray]:
    """Do what `as_table` adds to `as_raw_table`. Return the table and its `ends_of`."""
    if not table.is_sparse:
        table = replace(table, values=_read_only(table.values))
    if np.isinf(ends := ends_of(table)).any():
        _reject_infinity(table, name)
    if check_flag("check_input", check_input):
        if fitted_ends is not None and fitted_ends.shape[1] not in (1, table.shape[1]):
            fitted_ends = None  # the caller refuses the width
        refuse_missing_codes(table.values, ends, fitted_ends, table.name_column)
        if table.column_labels is not None and not table.is_sparse and fitted_ends is None:
            refuse_long_table(table.values, table.column_labels)
    return table, ends


def ends_of(table: Table) -> np.ndarray:
    """Return two rows: the least and greatest value of each column, or of all that are stored."""
    cells = table.values.data[:, None] if table.is_sparse else table.values
    return column_ends(cells) if cells.size else np.full((2, 1), np.nan)


def as_raw_table(
    X: Any,
    *,
    dtype: DTypeLike | None = None,
    keep_sparse: bool = False,
    implicit: str = "zero",
    name: str = "X",
) -> Table:
    """Like `as_table`, but allow infinities, and leave a native float array as it is."""
    check_choice("implicit", implicit, ("zero", "missing"))
    X = unwrapped(X, name)
    cells = X if sparse.issparse(X) else containers.cells_of(X, name)
    if cells.ndim != 2:
        got = type(X).__name__ if cells.ndim == 0 else f"shape {cells.shape}"
        raise ValueError(f"{name} must be a 2-D table; got {got}")
    if 0 in cells.shape:
        raise ValueError(f"{name} has no {'columns' if cells.shape[0] else 'rows'}")
    if isinstance(cells, np.ndarray) and _is_copy(cells, X):
        hold_memory(cells.nbytes)
    rows, columns = containers.labels_of(X)
    table = Table(cells, rows, columns, containers.container_kind(X), implicit)
    if isinstance(X, LabelledSparse):
        implicit = "missing" if X.absent_is_missing else implicit
        container = "array" if X.row_labels is None else "pandas"
        table = Table(cells, X.row_labels, X.column_labels, container, implicit)
    target = resolve_dtype(dtype, cells.dtype)
    if table.is_sparse:
        values = _sparse_floats(table, target, name)
        if not keep_sparse:
            n, p = values.shape
            what = f"A dense copy of this sparse {n:,} x {p:,} matrix"
            remedy = "only `affinity` works on sparse input as it is"
            claim_memory(n * p * target.itemsize, what, remedy)
            values = densified(values, implicit)
        return replace(table, values=values)
    if cells.dtype == target:
        return table
    if cells.dtype.kind not in "biuf":
        cells = _numbers_of(table, name)
    claim_memory(cells.size * target.itemsize, f"{name} as {target}", "pass less data")
    with np.errstate(over="ignore"):
        return replace(table, values=cells.astype(target, order="C"))


def _is_copy(cells: np.ndarray, X: Any) -> bool:
    """Frames hand out their own memory read-only."""
    return not np.may_share_memory(cells, X) if isinstance(X, np.ndarray) else cells.flags.writeable


def resolve_dtype(dtype: DTypeLike | None, source: np.dtype) -> np.dtype:
    if dtype is None:
        return np.dtype(np.float32 if source.kind == "f" and source.itemsize == 4 else np.float64)
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64; got {np.dtype(dtype)}")
    return np.dtype(dtype)


def _read_only(values: np.ndarray) -> np.ndarray:
    if not values.flags.c_contiguous:
        claim_memory(values.nbytes, "A copy of the table by rows", "pass less data")
    view = np.require(values, requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view


def _not_real(table: Table, name: str, i: int, j: int, cell: Any) -> TypeError:
    shown = cell.item() if isinstance(cell, np.str_ | np.complexfloating) else cell
    advice = ""
    if isinstance(cell, str) and table.container != "array":
        advice = (
            ". Make a column of labels the index or leave it out; for categories, impute and the "
            "'gower' metric take text; a list of cells goes through kernmend.io.from_long"
        )
    return NotNumericError(
        f"{name} must hold real numbers, but {table.name_cell(i, j)} is {shown!r}{advice}"
    )


class NotNumericError(TypeError, ValueError):
    """A cell holds text, a complex number or another object."""


def _numbers_of(table: Table, name: str) -> np.ndarray:
    cells = table.values
    if cells.dtype.kind != "O":
        first = np.argmax(cells.imag != 0) if cells.dtype.kind == "c" else 0
        i, j = table.stored_position(int(first))
        raise _not_real(table, name, i, j, cells[i, j])
    numbers = np.empty(cells.shape)
    for i, row in enumerate(cells):
        converted = [containers.as_float(cell) for cell in row]
        if None in converted:
            j = converted.index(None)
            raise _not_real(table, name, i, j, row[j])
        numbers[i] = converted
    return numbers


def check_sparse_indices(values: Any, name: str) -> None:
    """SciPy's kernels and ours trust them, and SciPy's own check skips a matrix that ends at 0."""
    if values.format not in ("csr", "csc", "bsr"):
        return
    starts, indices = values.indptr, values.indices
    if starts[0] != 0 or starts[-1] > len(indices) or (starts[1:] < starts[:-1]).any():
        raise ValueError(f"the indptr of {name} must rise from 0 to the number of stored cells")
    width = values.shape[0 if values.format == "csc" else -1]
    width //= values.blocksize[1] if values.format == "bsr" else 1
    if starts[-1] and not 0 <= indices[: starts[-1]].min() <= indices[: starts[-1]].max() < width:
        raise ValueError(f"the indices of {name} must be from 0 to {width - 1}")


def _sparse_floats(table: Table, dtype: np.dtype, name: str) -> sparse.csr_array:
    check_sparse_indices(table.values, name)
    values = sparse.csr_array(table.values)
    if values.dtype.kind == "c":
        if values.nnz:
            first = int(np.argmax(values.data.imag != 0))
            cell = Table(values).stored_position(first)
            raise _not_real(table, name, *cell, values.data[first])
        values = values.real
    if not values.has_canonical_format:
        values = values.copy()
        values.sum_duplicates()
    with np.errstate(over="ignore"):
        return values.astype(dtype, copy=False)


def densified(values: sparse.csr_array, implicit: str) -> np.ndarray:
    """Return an array in which the absent cells are NaN or zero, as `implicit` says."""
    dense = np.full(values.shape, np.nan if implicit == "missing" else 0, values.dtype)
    stored = values.tocoo()
    dense[stored.row, stored.col] = stored.data
    return dense


def _reject_infinity(table: Table, name: str) -> None:
    flat = table.values.data if table.is_sparse else table.values.reshape(-1)
    for start in range(0, flat.size, _CELLS_PER_SCAN):
        if (infinite := np.isinf(flat[start : start + _CELLS_PER_SCAN])).any():
            cell = table.name_cell(*table.stored_position(start + int(infinite.argmax())))
            raise ValueError(
                f"{name} is infinite (as {flat.dtype}) at {cell}; use NaN for a missing cell"
            )
