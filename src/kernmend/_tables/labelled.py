"""Sparse tables with labels, and objects that hold a table without being one."""

import os
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from kernmend._tables.containers import build_container


class LabelledSparse(sparse.csr_array):
    """What a long table is pivoted to. A slice or a copy of it has no labels."""

    row_labels: Any = None
    column_labels: Any = None
    absent_is_missing = False

    def transpose(self, axes: Any = None, copy: bool = False) -> "LabelledSparse":
        flipped = super().transpose(axes, copy)
        return with_labels(flipped, self.column_labels, self.row_labels, self.absent_is_missing)


class ListedCells(LabelledSparse):
    """Its absent cells are missing. SciPy keeps the class, and so that, in slices and copies."""

    absent_is_missing = True


def with_labels(
    values: Any, rows: Any, columns: Any, absent_is_missing: bool = False
) -> LabelledSparse:
    labelled = (ListedCells if absent_is_missing else LabelledSparse)(values)
    labelled.row_labels, labelled.column_labels = rows, columns
    return labelled


def unwrapped(X: Any, name: str) -> Any:
    """Return the labelled table in an AnnData, a lazy frame or a `Dataset`, or else `X`."""
    if isinstance(X, str | os.PathLike):
        raise ValueError(
            f"{name} must be a 2-D table, not the name of a file; "
            f"pass kernmend.io.read_table({os.fspath(X)!r}).labelled()"
        )
    if isinstance(X, np.lib.npyio.NpzFile):
        raise ValueError(
            f"{name} must be a 2-D table, not a whole .npz file; pass one of its arrays "
            f"({', '.join(X.files[:8])}), or for a saved result kernmend.load(path)"
        )
    if nw.dependencies.is_polars_lazyframe(X):
        return X.collect()
    if nw.dependencies.is_dask_dataframe(X):
        return X.compute()
    if hasattr(type(X), "labelled"):
        return X.labelled()
    if not hasattr(type(X), "obs_names"):
        return X
    if (cells := getattr(X, "X", None)) is None:
        raise ValueError(f"{name}.X is empty; pass one of its layers or of its obsm tables")
    cells = cells.to_memory() if hasattr(cells, "to_memory") else cells
    if sparse.issparse(cells):
        return with_labels(cells, X.obs_names, X.var_names)
    return build_container("pandas", np.asarray(cells), X.obs_names, X.var_names)
