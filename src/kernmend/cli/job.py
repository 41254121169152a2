"""What all file commands share: their inputs, their output and their remaining options."""

import sys
from dataclasses import fields, replace
from typing import Any

import numpy as np
from scipy import sparse

from kernmend._base.tables import as_table
from kernmend.cli.console import Console
from kernmend.cli.destinations import Picture, check_destination
from kernmend.io import Dataset, ReadOptions, read_matrix, read_table
from kernmend.io.output import Output
from kernmend.io.reading import display_name
from kernmend.io.writing import output_format, write


class Job:
    """Takes its own options out of `arguments`; what is left there goes to the library."""

    def __init__(self, arguments: dict[str, Any], console: Console) -> None:
        self.options, self.console = arguments, console
        self._file = arguments.pop("file")
        if self._file is None and (sys.stdin is None or sys.stdin.isatty()):
            raise ValueError("name a FILE, or pipe a table to standard input")
        self.reading = _pop_read_options(arguments)
        # Refuse now what would otherwise fail after the computation.
        self.output = arguments.pop("output", None)
        self.format = output_format(self.output)
        check_destination(self.output)
        self.picture = Picture(arguments.pop("plot")) if "plot" in arguments else None

    def read_table(self) -> Dataset:
        """Read the main input as a data table."""
        path = self._file or "-"
        return self._described(path, read_table(path, self.reading))

    def read_dense_table(self) -> Dataset:
        """Read the main input, and fill in the absent cells of a sparse file."""
        table, implicit = self.read_table(), self.options.pop("implicit", "zero")
        if sparse.issparse(table.values):
            return replace(table, values=as_table(table.values, implicit=implicit).values)
        return table

    def read_matrix(self) -> Dataset:
        """Read the main input as a square matrix."""
        path = self._file or "-"
        return self._described(path, read_matrix(path, self.reading))

    def load_option(self, name: str, blank: float | None = None) -> None:
        """Replace an option that names a file by its matrix, with `blank` for missing entries."""
        if not isinstance(path := self.options.get(name), str):
            return
        reading = ReadOptions(
            decimal=self.reading.decimal,
            encoding=self.reading.encoding,
            usual_keys=(name,),
            allow_infinite=name in ("lower", "upper"),
        )
        matrix = self._described(path, read_matrix(path, reading))
        if blank is not None and not sparse.issparse(matrix.values):
            matrix.values = np.where(np.isnan(matrix.values), blank, matrix.values)
        self.options[name] = matrix.labelled()

    def show_progress(self) -> None:
        """Ask the library for a progress bar if someone is watching."""
        if self.options.setdefault("progress", sys.stderr.isatty() and not self.console.quiet):
            self.console.release()

    def write(self, output: Output) -> None:
        """Write the result."""
        write(output, self.output)

    def _described(self, path: str, dataset: Dataset) -> Dataset:
        n_rows, n_columns = dataset.values.shape
        facts = [f"{n_rows:,} x {n_columns:,}", *dataset.notes]
        self.console.hold(f"Read {display_name(path)}: {'; '.join(facts)}")
        return dataset


def _pop_read_options(arguments: dict[str, Any]) -> ReadOptions:
    arguments["part"] = arguments.pop("sheet", arguments.pop("key", None))
    given = {f.name: arguments.pop(f.name) for f in fields(ReadOptions) if f.name in arguments}
    for name, value in given.items():
        if isinstance(value, list):
            given[name] = tuple(value)
    return ReadOptions(**given)
