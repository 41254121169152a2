"""The two entry points for reading: a data table, and a symmetric matrix."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from scipy import sparse

from kernmend._core.memory import require_memory
from kernmend._core.types import FilePath
from kernmend._core.wording import flag
from kernmend.io.arrays import read_npy, read_npz
from kernmend.io.cells import Cells, Original
from kernmend.io.dataset import Dataset, StoredType
from kernmend.io.delimited import read_delimited
from kernmend.io.encoding import to_utf8
from kernmend.io.finding import find_table
from kernmend.io.libsvm import is_libsvm, read_libsvm
from kernmend.io.long import pivoted, refuse_long_file
from kernmend.io.numbers import without_codes
from kernmend.io.options import ReadOptions
from kernmend.io.parquet import read_parquet
from kernmend.io.phylip import read_phylip
from kernmend.io.source import Source, as_source, open_source
from kernmend.io.square import as_square, rows_of_columns
from kernmend.io.workbook import read_workbook


def read_table(path: FilePath, options: ReadOptions | None = None) -> Dataset:
    """Read a data table, whatever its format and spelling.

    Parameters
    ----------
    path : str or path
        CSV or other delimited text, .xlsx, Parquet, .npy, .npz or LIBSVM, told apart by content
        and possibly compressed. "-" is standard input.
    options : ReadOptions, optional
        Facts about the file that should not be left to detection.

    Returns
    -------
    Dataset
        The numbers, the text columns, and notes on what was assumed.

    Raises
    ------
    ValueError
        If the file is damaged, ambiguous or too large. The message names the place and the remedy.

    See Also
    --------
    read_matrix : Read a square matrix.
    from_long : Pivot a list of cells that is already in memory.

    Examples
    --------
    >>> import kernmend as km
    >>> from pathlib import Path
    >>> from kernmend.io import read_table
    >>> _ = Path("survey.csv").write_text("id;height;weight\\n007;1,71;68\\n008;1,65;n/a\\n")
    >>> table = read_table("survey.csv")
    >>> table.labelled()
         height  weight
    007    1.71    68.0
    008    1.65     NaN
    >>> table.notes[:3]
    ['semicolon-separated', 'header in line 1', 'decimal commas']
    """
    with naming_file(path):
        return read_source(as_source(path), options or ReadOptions())


def read_matrix(path: FilePath, options: ReadOptions | None = None) -> Dataset:
    """Read a square matrix, with the same labels on both axes and both triangles filled.

    Columns are put in the order of the row labels. A triangle that is empty or zero is mirrored.

    Parameters
    ----------
    path : str or path
        A file in any format of `read_table`, or a distance matrix in PHYLIP's layout.
    options : ReadOptions, optional
        Facts about the file that should not be left to detection. With `long`, it lists pairs.

    Returns
    -------
    Dataset
        The matrix, its labels, and notes on what was assumed.

    Raises
    ------
    ValueError
        As `read_table`, and if the matrix is not square or its two sets of labels differ.

    See Also
    --------
    read_table : Read a data table.

    Examples
    --------
    >>> import kernmend as km
    >>> from pathlib import Path
    >>> from kernmend.io import read_matrix
    >>> _ = Path("matrix.csv").write_text(",a,b\\na,1,\\nb,0.6,1\\n")
    >>> read_matrix("matrix.csv").labelled()
         a    b
    a  1.0  0.6
    b  0.6  1.0
    """
    with naming_file(path):
        return read_source(as_source(path), options or ReadOptions(), square=True)


def display_name(path: FilePath) -> str:
    """Return how messages refer to an input."""
    return "standard input" if path == "-" else os.fspath(path)


@contextmanager
def naming_file(path: FilePath) -> Iterator[None]:
    """Say in which input a fault lies."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{display_name(path)}: {error}") from error


def read_source(source: Source, options: ReadOptions, square: bool = False) -> Dataset:
    """Read a table or a `square` matrix whole."""
    dataset = _read_format(source, options, square and not options.long)
    if options.long:
        dataset = pivoted(dataset, options, square)
    elif square and options.columns:
        dataset = rows_of_columns(dataset)
    elif options.check_input and not (square or options.allow_text_only):
        refuse_long_file(dataset)  # In a frame, the keys are data too.
    return as_square(dataset, options.check_input) if square else dataset


def _read_format(source: Source, options: ReadOptions, square: bool) -> Dataset:
    source, kind = open_source(source)
    if kind in ("npy", "npz") or (kind == "text" and not options.delimiter and is_libsvm(source)):
        _refuse_table_options(options)
        if kind == "text":
            return _plain_numbers(read_libsvm(source, options.keep_cells), options)
        return _plain_numbers(
            read_npy(source) if kind == "npy" else read_npz(source, options, square), options
        )
    if kind == "parquet":
        return read_parquet(source, options, square)
    if kind == "xlsx":
        return read_workbook(source, options, square)
    notes: list[str] = []
    utf8 = to_utf8(source.read(), options.encoding, notes)
    may_be_phylip = square and options.skip_rows is None and options.header is None
    if may_be_phylip and (matrix := read_phylip(utf8, notes)) is not None:
        _refuse_table_options(options)
        return _plain_numbers(matrix, options)
    grid = read_delimited(utf8, options, notes)
    del utf8
    return find_table(grid, options, square, notes)


def _refuse_table_options(options: ReadOptions) -> None:
    """Refuse options whose neglect would change the numbers."""
    for name in ("id_column", "text_columns", "columns", "skip_rows", "skip_footer"):
        if getattr(options, name):
            raise ValueError(f"{flag(name)} does not apply to .npy, .npz, LIBSVM or PHYLIP files")


def _plain_numbers(dataset: Dataset, options: ReadOptions) -> Dataset:
    """Apply the options that a file of numbers alone can take."""
    is_sparse = sparse.issparse(dataset.values)
    if options.long and is_sparse:
        raise ValueError("--long does not apply to a file that is sparse already")
    if options.missing:
        cells = dataset.values.data if is_sparse else dataset.values
        require_memory(9 * cells.size, None, "Applying --missing", "store the holes as NaN")
        if options.keep_cells and cells.dtype.kind in "iu" and not (is_sparse or options.long):
            columns = [Cells(typed=pa.array(c.astype(c.dtype.name))) for c in cells.T]
            dataset.original = Original(columns, "npy")
            dataset.stored_types = dict.fromkeys(range(len(columns)), StoredType(pa.int64()))
        cells = without_codes(cells, options.missing)
        if is_sparse:
            dataset.values.data = cells
        else:
            dataset.values = cells
    return dataset
