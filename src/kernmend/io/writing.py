"""Send a result to standard output or to a file, in the format that its name asks for."""

import io
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from kernmend._core.atomic import replacing, scratch_folder
from kernmend._core.memory import format_bytes
from kernmend._core.types import FilePath
from kernmend.io.binary_writers import write_npy, write_npz, write_parquet, write_xlsx
from kernmend.io.libsvm import write_libsvm
from kernmend.io.limits import check_sheet
from kernmend.io.output import Output
from kernmend.io.text_writers import write_text

_DELIMITERS = {".csv": ",", ".txt": ",", "": ",", ".tsv": "\t", ".tab": "\t"}
LIBSVM_SUFFIXES = (".libsvm", ".svm", ".svmlight")
_BINARY_WRITERS: dict[str, Callable[[Path, Output], None]] = {
    ".xlsx": write_xlsx,
    ".parquet": write_parquet,
    ".pq": write_parquet,
    ".npy": write_npy,
    ".npz": write_npz,
}
_LEAST_BYTES_PER_CELL = {**dict.fromkeys(_DELIMITERS, 2), ".npy": 4}
_PACKED = (".gz", ".bz2", ".xz", ".zst")


def takes_blocks(suffix: str) -> bool:
    """Whether a file of this format is written block by block, however long."""
    return suffix in (*_DELIMITERS, ".parquet", ".pq", ".npy")


def holds_all_of(suffix: str, source_format: str) -> bool:
    """Whether a file of this format loses nothing when its table is written under this suffix."""
    suffixes = {"text": _DELIMITERS, "parquet": (".parquet", ".pq"), "npy": (".npy",)}
    return suffix in suffixes.get(source_format, ())


def output_format(path: FilePath) -> str:
    """Return the suffix that decides the format of `path`, and refuse one that has no writer."""
    if path == "-":
        return ".csv"
    name = Path(Path(path).name.lower())
    is_packed = name.suffix in _PACKED
    suffix = name.with_suffix("").suffix if is_packed else name.suffix
    if suffix in (*_DELIMITERS, *LIBSVM_SUFFIXES) or (suffix in _BINARY_WRITERS and not is_packed):
        return suffix
    raise ValueError(
        f"cannot write {path}: end its name in .csv, .tsv or .libsvm (.gz may follow), "
        ".xlsx, .parquet, .npy or .npz"
    )


def check_room(path: FilePath, n_rows: int, n_columns: int) -> None:
    """Refuse a result of this shape if its format or the disk cannot hold it."""
    suffix = output_format(path)
    if suffix == ".xlsx":
        check_sheet(n_rows, n_columns)
    if _is_stream(path) or Path(path).suffix.lower() != suffix:
        return
    needed = n_rows * n_columns * _LEAST_BYTES_PER_CELL.get(suffix, 0)
    if needed > (free := shutil.disk_usage(Path(path).parent).free):
        raise ValueError(
            f"cannot write {path}: {n_rows:,} x {n_columns:,} cells take at least "
            f"{format_bytes(needed)}, but the disk has {format_bytes(free)} free"
        )


def write(output: Output, path: FilePath = "-", escape_formulas: bool = True) -> None:
    """Write a result. A file appears only once it is complete; "-" is standard output."""
    suffix = output_format(path)
    if output.n_more and _is_stream(path):
        _write_once_whole(output, path, escape_formulas)
        return
    if path == "-":
        with _standard_output() as stream:
            _write_lines(stream, suffix, output, escape_formulas)
        return
    ending = Path(path).suffix.lower()
    packing: Any = ending[1:] if ending in _PACKED else None
    with nullcontext(Path(path)) if _is_stream(path) else replacing(path) as target:
        if suffix in _BINARY_WRITERS:
            _BINARY_WRITERS[suffix](target, output)
        else:
            # Opened here, so that a failure to write the last bytes is raised on closing.
            with open(target, "wb") as file, xopen(file, "wb", 6, 0, format=packing) as stream:
                _write_lines(stream, suffix, output, escape_formulas)


def _write_once_whole(output: Output, path: FilePath, escape_formulas: bool) -> None:
    """A fault in a late block must leave nothing in a pipe either."""
    with scratch_folder() as folder:
        write(output, whole := folder / Path(path).name, escape_formulas)
        with (
            open(whole, "rb") as file,
            _standard_output() if path == "-" else open(path, "wb") as to,
        ):
            shutil.copyfileobj(file, to)


def _is_stream(path: FilePath) -> bool:
    """Whether this is standard output, a pipe or a device, which is never replaced."""
    return path == "-" or (os.path.exists(path) and not os.path.isfile(path))


@contextmanager
def _standard_output() -> Iterator[IO[bytes]]:
    sys.stdout.flush()
    stream: Any = sys.stdout.buffer
    if not isinstance(stream, io.RawIOBase):
        yield stream
        stream.flush()
        return
    # Under PYTHONUNBUFFERED a write may take only part of its bytes, and say nothing.
    with open(stream.fileno(), "wb", closefd=False) as buffered:
        yield buffered


def _write_lines(stream: IO[bytes], suffix: str, output: Output, escape_formulas: bool) -> None:
    if suffix in LIBSVM_SUFFIXES:
        write_libsvm(stream, output)
    else:
        own, delimiter = output.original and output.original.delimiter, _DELIMITERS[suffix]
        # Semicolons go with decimal commas, which stay as typed. A .txt file may have any.
        if (own == ";" and delimiter == ",") or (suffix == ".txt" and own not in (None, " ")):
            delimiter = str(own)
        write_text(stream, output, delimiter, escape_formulas)
