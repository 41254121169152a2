"""Open a file or a pipe, unpack it, and tell its format from its first bytes."""

import io
import os
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from kernmend.io.limits import MAX_BYTES, check_limit

_CHUNK = 1 << 24
_FORMATS = {b"PK\x03\x04": "zip", b"\x93NUMPY": "npy", b"PAR1\x15": "parquet"}
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old .xls or a password-protected workbook",
    b"%PDF-": "a PDF document",
    b"\x89HDF": "an HDF5 file",
    b"MATLAB 5.0": "a MATLAB file",
    b"ARROW1": "an Arrow file",
}


@dataclass(frozen=True)
class Source:
    """Bytes to read: a regular file, which can be mapped, or what a pipe or an archive gave."""

    content: Path | bytes

    def open(self) -> IO[bytes]:
        """Return a seekable stream from the first byte."""
        if isinstance(self.content, Path):
            return self.content.open("rb")
        return io.BytesIO(self.content)

    def head(self) -> bytes:
        """Return enough bytes to recognise a format by."""
        with self.open() as stream:
            return stream.read(16)

    def read(self) -> bytes:
        """Return everything, within the size limit."""
        if isinstance(self.content, bytes):
            return self.content
        check_limit(self.content.stat().st_size, MAX_BYTES, "bytes")
        return self.content.read_bytes()


@contextmanager
def damaged_as_error(kind: str) -> Iterator[None]:
    """Turn whatever another library's parser raises on a broken file into one ValueError."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        cause = " ".join(str(error)[:200].split()) or type(error).__name__
        raise ValueError(f"cannot be read as {kind} ({cause})") from error


def open_source(source: Source) -> tuple[Source, str]:
    """Return the unpacked content and its format: "text", "xlsx", "parquet", "npy" or "npz"."""
    with source.open() as raw, _unpacking(raw) as stream:
        source = source if stream is raw else Source(_read_limited(stream, "a compressed file"))
    if not (head := source.head()):
        raise ValueError("the file is empty")
    return _open_archive(source) if (kind := format_of(head)) == "zip" else (source, kind)


def format_of(head: bytes) -> str:
    """Tell "zip", "npy", "parquet" and "text" by their first bytes."""
    for magic, description in _UNSUPPORTED.items():
        if head.startswith(magic):
            raise ValueError(f"the file is {description}; save it as CSV or .xlsx")
    return next((kind for magic, kind in _FORMATS.items() if head.startswith(magic)), "text")


def as_source(path: str | os.PathLike[str], scratch: Callable[[], Path] | None = None) -> Source:
    """Open a file, or "-" for standard input. A long pipe is copied into the folder `scratch()`."""
    if path != "-" and Path(path).is_file():
        return Source(Path(path))
    with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as stream:
        if scratch is None:
            return Source(_read_limited(stream, "a pipe"))
        if len(head := stream.read(_CHUNK)) < _CHUNK:
            return Source(head)
        with open(copy := scratch() / "input", "wb") as file:
            file.write(head)
            shutil.copyfileobj(stream, file)
        return Source(copy)


@contextmanager
def unpacked(source: Source) -> Iterator[IO[bytes]]:
    """Yield the content as a stream, which is unpacked as it is read."""
    with source.open() as raw, _unpacking(raw) as stream:
        yield stream if stream is raw else io.BufferedReader(_Checked(stream), 1 << 16)


class _Checked(io.RawIOBase):
    """Each library has its own errors for a damaged stream."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with damaged_as_error("a compressed file"):
            chunk = self._stream.read(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)


def _unpacking(raw: Any) -> IO[bytes]:
    head = raw.read(16)
    raw.seek(0)
    if head.startswith(b"BZh") and b"1AY&SY" not in head:
        return raw  # text that only starts like bzip2
    getattr(raw, "raw", raw).name = ""  # Browsers unpack a download and keep its name.
    return xopen(raw, "rb", threads=0)


def _read_limited(stream: IO[bytes], kind: str) -> bytes:
    content = io.BytesIO()
    while True:
        with damaged_as_error(kind):
            chunk = stream.read(_CHUNK)
        if not chunk:
            return content.getvalue()
        check_limit(content.tell() + len(chunk), MAX_BYTES, "bytes")
        content.write(chunk)


def list_archive(source: Source) -> list[zipfile.ZipInfo]:
    """Return the files of a zip archive, without the extras that macOS adds."""
    with source.open() as stream, damaged_as_error("a zip, .xlsx or .npz file"):
        members = zipfile.ZipFile(stream).infolist()
    return [m for m in members if not (m.filename.endswith("/") or "__MACOSX/" in m.filename)]


def _open_archive(source: Source) -> tuple[Source, str]:
    members = list_archive(source)
    names = [member.filename for member in members]
    if "[Content_Types].xml" in names:
        return source, "xlsx"
    if names and all(name.endswith(".npy") for name in names):
        return source, "npz"
    if len(members) != 1:
        raise ValueError("the archive is not .xlsx, .npz or one zipped table; save it as CSV")
    check_limit(members[0].file_size, MAX_BYTES, "bytes")
    with (
        source.open() as stream,
        damaged_as_error("a zip file"),
        zipfile.ZipFile(stream).open(members[0]) as member,
    ):
        return Source(member.read(members[0].file_size)), "text"
