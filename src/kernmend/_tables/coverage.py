"""Which rows and columns of a table have nothing observed."""

from dataclasses import dataclass

import numpy as np

from kernmend._core.errors import DataWarning, warn
from kernmend._core.wording import listing
from kernmend._tables.cells import observed_counts, row_chunks
from kernmend._tables.table import Table

_NAMED = 5


@dataclass(frozen=True)
class Coverage:
    is_complete: bool
    empty_rows: np.ndarray
    n_empty_columns: int = 0
    first_empty_columns: tuple[int, ...] = ()

    @classmethod
    def of(cls, table: Table) -> "Coverage":
        counts = observed_counts(table)
        complete = bool((counts == table.shape[1]).all())
        n_columns, first = (0, ()) if complete else _empty_columns(table)
        return cls(complete, np.flatnonzero(counts == 0), n_columns, tuple(first))

    def describe(self, table: Table) -> str:
        """Return a sentence that names them, or nothing if there are none."""
        rows = [table.name_row(i) for i in self.empty_rows[:_NAMED]]
        columns = [table.name_column(j) for j in self.first_empty_columns]
        parts = [
            listing(names, _NAMED, count)
            for names, count in ((rows, len(self.empty_rows)), (columns, self.n_empty_columns))
            if names
        ]
        return f"Nothing is observed in {', '.join(parts)}." if parts else ""


def _empty_columns(table: Table) -> tuple[int, np.ndarray]:
    """Return their number and the first few. A sparse table may have millions."""
    (n, p), values = table.shape, table.values
    if table.is_sparse and table.implicit == "missing":
        seen = np.unique(values.indices[~np.isnan(values.data)])
        return p - len(seen), np.setdiff1d(np.arange(min(len(seen) + _NAMED, p)), seen)[:_NAMED]
    if table.is_sparse:
        columns, holes = np.unique(values.indices[np.isnan(values.data)], return_counts=True)
        empty = columns[holes == n]
    else:
        empty = np.arange(p)
        for rows in row_chunks(n, p):
            empty = empty[np.isnan(values[rows, empty]).all(axis=0)]
    return len(empty), empty[:_NAMED]


def check_observed(table: Table) -> None:
    """Refuse a table with nothing in it, and warn of rows and columns with nothing in them."""
    coverage = Coverage.of(table)
    if len(coverage.empty_rows) == table.shape[0]:
        raise ValueError("every cell of X is missing")
    warn_of_gaps(table, coverage)


def warn_of_empty_rows(table: Table) -> None:
    """A column may well be empty in a few new rows, so only rows are reported."""
    warn_of_gaps(table, Coverage(False, np.flatnonzero(observed_counts(table) == 0)))


def warn_of_gaps(table: Table, coverage: Coverage) -> None:
    if sentence := coverage.describe(table):
        warn(f"{sentence} The result there is a guess from the rest of the table.", DataWarning)
