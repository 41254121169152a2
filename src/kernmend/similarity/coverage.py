"""Which rows and columns of a table have nothing observed."""

from dataclasses import dataclass

import numpy as np

from kernmend._base.tables import Table
from kernmend.matrices.base import bands
from kernmend.similarity.cells import observed_counts

_NAMED = 5


@dataclass(frozen=True)
class Coverage:
    is_complete: bool
    empty_rows: np.ndarray
    empty_columns: np.ndarray

    @classmethod
    def of(cls, table: Table) -> "Coverage":
        counts = observed_counts(table)
        complete = bool((counts == table.shape[1]).all())
        columns = np.empty(0, np.intp) if complete else _empty_columns(table)
        return cls(complete, np.flatnonzero(counts == 0), columns)

    def describe(self, table: Table) -> str:
        """Return a sentence that names them, or nothing if there are none."""
        names = [table.name_row(i) for i in self.empty_rows[:_NAMED]]
        names += [table.name_column(j) for j in self.empty_columns[:_NAMED]]
        more = len(self.empty_rows) + len(self.empty_columns) - len(names)
        if not names:
            return ""
        return f"Nothing is observed in {', '.join(names)}{f' and {more:,} more' if more else ''}."


def _empty_columns(table: Table) -> np.ndarray:
    (n, p), values = table.shape, table.values
    if table.is_sparse and table.implicit == "zero":
        columns, holes = np.unique(values.indices[np.isnan(values.data)], return_counts=True)
        return columns[holes == n]
    empty = np.ones(p, bool)
    if table.is_sparse:
        empty[values.indices[~np.isnan(values.data)]] = False
    else:
        for rows in bands(n, max(2**18 // p, 1)):
            empty &= np.isnan(values[rows]).all(axis=0)
            if not empty.any():
                break
    return np.flatnonzero(empty)
