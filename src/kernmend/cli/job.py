"""What all file commands share: their inputs, their output and their remaining options."""

import os
import sys
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from kernmend._core.atomic import scratch_folder
from kernmend._core.wording import flag, listing, quote
from kernmend._models.sampling import sampled_rows
from kernmend._tables.kinds import as_typed_table
from kernmend._tables.table import as_table
from kernmend.cli.console import Console
from kernmend.cli.destinations import Picture, check_destination
from kernmend.io import Dataset, ReadOptions, read_matrix
from kernmend.io.dataset import TextColumn
from kernmend.io.large import open_large
from kernmend.io.large.base import LargeFile
from kernmend.io.libsvm import libsvm_labels
from kernmend.io.output import Output, table_output
from kernmend.io.reading import display_name, naming_file, read_source
from kernmend.io.source import as_source
from kernmend.io.typed import ColumnType
from kernmend.io.writing import LIBSVM_SUFFIXES, check_room, holds_all_of, output_format, write

_CONTAINERS = (".xlsx", ".npz")  # which may hold more than is read


class Job:
    """Takes its own options out of `arguments`; what is left there goes to the library."""

    def __init__(
        self,
        arguments: dict[str, Any],
        console: Console,
        fills: bool = False,
        reads_file: bool = True,
    ) -> None:
        """A job that `fills` writes the cells of its input back."""
        self.options, self.console = arguments, console
        named = arguments.pop("file")
        self.file = named or "-"
        if reads_file and self.file == "-" and sys.stdin is None:
            raise ValueError("standard input is closed; name a FILE")
        if reads_file and named is None and sys.stdin.isatty():
            raise ValueError("name a FILE, or pipe a table to standard input")
        self.reading = replace(_pop_read_options(arguments), keep_cells=fills)
        self.types: dict[int, ColumnType] = {}  # of the last table that was read with its text
        self.large_file: LargeFile | None = None  # if the last table is a sample of one
        self.sampled_rows: np.ndarray | None = None
        # Refuse now what would otherwise fail after the computation.
        self.output = arguments.pop("output", "-")
        self.format = output_format(self.output)
        self._escape_formulas = arguments.pop("escape_formulas", True)
        if self.output == "-" and sys.stdout is None:
            raise ValueError("standard output is closed; name a file with -o")
        check_destination(self.output)
        self.picture = Picture(arguments.pop("plot")) if "plot" in arguments else None

    def read_table(
        self,
        path: str | None = None,
        *,
        with_text: bool = False,
        like: Dataset | None = None,
        may_sample: bool = False,
    ) -> Dataset:
        """Read a data table, by default the main input. `with_text` is for its `frame()`."""
        path = path or self.file
        reading = replace(self.reading, allow_text_only=with_text, like=like)
        with naming_file(path):
            source = as_source(path, self.scratch_folder if may_sample else None)
            self.large_file = file = open_large(source, reading) if may_sample else None
            if file is None:
                table = read_source(source, reading)
            else:
                rng = np.random.default_rng(self.options.get("random_state", 0))
                rows = sampled_rows(file.n_rows, file.n_columns, rng)
                table, self.sampled_rows = file.sample(rows)
            if with_text:
                self.types = table.column_types()
                if like is None:  # or a model decides
                    table.notes += _describe_types(table, self.types)
        if sparse.issparse(table.values):
            table.implicit = self.options.setdefault("implicit", table.implicit)
        return self._described(path, table, self._keeps_all_of(table), self.n_rows(table))

    def scratch_folder(self) -> Path:
        """Return a private folder. It guards against signals, so it must outlast the writing."""
        return self.console.cleanup.enter_context(scratch_folder())

    def n_rows(self, table: Dataset) -> int:
        """Count the rows of the file that the last table was read from."""
        return table.values.shape[0] if self.large_file is None else self.large_file.n_rows

    def _reads_all(self) -> bool:
        return not (self.reading.skip_rows or self.reading.skip_footer or self.reading.long)

    def _keeps_all_of(self, table: Dataset) -> bool:
        if not (self.reading.keep_cells and self._reads_all()):
            return False
        if table.original is None:
            return self.format == ".npy" and not sparse.issparse(table.values)
        return holds_all_of(self.format, table.original.format)

    def read_dense_table(
        self, *, with_text: bool = False, like: Dataset | None = None, may_sample: bool = False
    ) -> Dataset:
        """Read the main input, and fill in the absent cells of a sparse file."""
        table = self.read_table(with_text=with_text, like=like, may_sample=may_sample)
        self.options.pop("implicit", None)
        if sparse.issparse(table.values):
            table.values = as_table(table.values, implicit=table.implicit, check_input=False).values
        return table

    def read_matrix(self, *, needs_diagonal: bool = False, repairs: bool = False) -> Dataset:
        """Read the main input as a square matrix. A job that `repairs` it may replace it."""
        matrix = read_matrix(self.file, self.reading)
        # A list of pairs seldom pairs a thing with itself.
        if needs_diagonal and self.reading.long and np.isnan(matrix.values.diagonal()).all():
            if (np.abs(matrix.values) > 1).any():
                raise ValueError(
                    "no pair gives a diagonal entry, and these are no correlations; list the "
                    "diagonal too, or run `kernmend calibrate` with --diagonal or --distances"
                )
            np.fill_diagonal(matrix.values, 1)
            matrix.notes.append("diagonal not listed, so taken as 1")
        is_all = not any("skipped" in note or "not used" in note for note in matrix.notes)
        is_all &= self._reads_all() and not self.reading.columns
        may_replace = repairs and is_all and self.format not in _CONTAINERS
        return self._described(self.file, matrix, may_replace)

    def load_option(self, name: str, blank: float | None = None) -> None:
        """Replace an option that names a file by its matrix, with `blank` for missing entries."""
        if not isinstance(path := self.options.get(name), str):
            return
        reading = ReadOptions(
            decimal=self.reading.decimal,
            encoding=self.reading.encoding,
            usual_keys=(name,),
            check_input=self.reading.check_input,
            allow_infinite=name in ("lower", "upper"),
        )
        matrix = self._described(path, read_matrix(path, reading), name == "start")
        if blank is not None and not sparse.issparse(matrix.values):
            matrix.values = np.where(np.isnan(matrix.values), blank, matrix.values)
        self.options[name] = matrix.labelled()

    def load_graphs(self) -> None:
        """Replace the options that name a graph by its weights."""
        for name in ("row_graph", "column_graph"):
            self.load_option(name, blank=0)

    def load_mask(self) -> None:
        """Replace `fixed` by the mask in that file."""
        self.load_option("fixed", blank=0)
        if "fixed" in self.options:
            mask = self.options["fixed"]
            mask = mask.toarray() if sparse.issparse(mask) else mask
            if not np.isin(np.asarray(mask), (0, 1)).all():
                raise ValueError("--fixed needs a matrix of 0 and 1, or of FALSE and TRUE")
            self.options["fixed"] = mask.astype(bool)

    def show_progress(self) -> None:
        """Ask the library for a progress bar if someone is watching."""
        is_watched = sys.stderr is not None and sys.stderr.isatty()
        if self.options.setdefault("progress", is_watched and not self.console.quiet):
            self.console.release()

    def expect(self, n_rows: int, n_columns: int) -> None:
        """Refuse now a result of this shape that could not be written afterwards."""
        check_room(self.output, n_rows, n_columns)

    def expect_table(self, table: Dataset) -> None:
        """The same for a result in the layout of the input."""
        n_rows, n_columns = table.values.shape
        self.expect(self.n_rows(table), n_columns + len(table.text_columns))
        if self.format in LIBSVM_SUFFIXES and table.libsvm is None:
            libsvm_labels(table_output(table, table.values).panel(0, n_rows), n_rows)

    def expect_pairs(self, n: int, labels: TextColumn | None, k: int | None = None) -> None:
        """The same for an n x n matrix, or for its list of k neighbours."""
        self.expect(*((n, n + (labels is not None)) if k is None else (n * k, 3)))
        if self.format in LIBSVM_SUFFIXES and labels is not None:
            libsvm_labels([labels.as_cells()] * (1 if k is None else 2), n)

    def write(self, output: Output) -> None:
        """Write the result."""
        write(output, self.output, self._escape_formulas)

    def protect(self, path: str) -> None:
        """Refuse to write the result over this input."""
        if self.output != "-" and _is_same_file(path, self.output):
            raise ValueError(
                f"cannot write {self.output}: it is an input, and some of it would be lost; "
                "name another file with -o"
            )

    def _described(
        self, path: str, dataset: Dataset, may_replace: bool = False, n_rows: int = 0
    ) -> Dataset:
        if not may_replace:
            self.protect(path)
        height, width = dataset.values.shape
        facts = [f"{n_rows or height:,} x {width:,}", *dataset.notes]
        self.console.hold(f"Read {display_name(path)}: {'; '.join(facts)}")
        return dataset


def _is_same_file(source: str, target: str) -> bool:
    with suppress(OSError, ValueError):
        read = os.fstat(sys.stdin.fileno()) if source == "-" else os.stat(source)
        return os.path.isfile(target) and os.path.samestat(read, os.stat(target))
    return False


def _describe_types(table: Dataset, types: dict[int, ColumnType]) -> list[str]:
    names = table.names()
    texts = {column.position: column for column in table.text_columns}
    found: dict[str, list[object]] = {"categories": [], "dates": [], "'NA' a category": []}
    unused = found["IDs or free text, so not used,"] = []
    for j, held in types.items():
        mention = quote(names[j]) if names[j] else j + 1
        if held.kind in ("category", "code"):
            frame = table.frame_as({j: held}).set_axis(["cells"], axis="columns").assign(filler=0.0)
            is_used = as_typed_table(frame, check_input=False).columns[0].kind != "unused"
            (found["categories"] if is_used else unused).append(mention)
        elif held.kind == "date":
            found["dates"].append(mention)
        if held.kind == "category" and "na" not in held.missing_words and "NA" in texts[j].text():
            found["'NA' a category"].append(mention)
    return [f"{kind} in {listing(some)}" for kind, some in found.items() if some]


def _pop_read_options(arguments: dict[str, Any]) -> ReadOptions:
    arguments["part"] = arguments.pop("sheet", arguments.pop("key", None))
    own = [f.name for f in fields(ReadOptions) if f.name in arguments and f.name != "implicit"]
    given = {name: arguments.pop(name) for name in own}
    if "check_input" in given:  # The library checks too.
        arguments["check_input"] = given["check_input"]
    if "long" in given and (clash := given.keys() & {"columns", "id_column"}):
        raise ValueError(f"{flag(clash.pop())} does not go with --long")
    return ReadOptions(**given, implicit=arguments.get("implicit"))
