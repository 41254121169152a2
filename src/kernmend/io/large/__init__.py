"""Tell whether a file is too large to hold, and open it in blocks if it is."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

from kernmend.io.delimited import find_dialect, lines_in, split_rows
from kernmend.io.encoding import find_encoding, to_utf8
from kernmend.io.grid import Row, cells_of
from kernmend.io.large import base
from kernmend.io.large.parquet import LargeParquet
from kernmend.io.large.text import LargeText
from kernmend.io.libsvm import is_libsvm
from kernmend.io.options import ReadOptions
from kernmend.io.parquet_tables import parquet_shape
from kernmend.io.source import Source, format_of, unpacked

_HEAD_BYTES, _HEAD_ROWS = 1 << 23, 200
_NOT_ASCII = bytes(range(128, 256))


def open_large(source: Source, options: ReadOptions) -> base.LargeFile | None:
    """Return None for a file that is to be read whole: a small one, or one of another format."""
    if options.long:
        return None
    if format_of(source.head()) == "parquet":
        n_rows, n_columns = parquet_shape(source)
        is_large = n_rows > base.most_rows_held(n_columns)
        return LargeParquet(source, options, n_rows, n_columns) if is_large else None
    with unpacked(source) as stream:
        head = stream.read(_HEAD_BYTES)
        if len(head) < base.FEWEST_CELLS or format_of(head) != "text":
            return None
        if not options.delimiter and is_libsvm(Source(head)):
            return None
        ending, notes = b"\n" if b"\n" in head else b"\r", list[str]()
        n_lines, size = head.count(ending), head.rfind(ending) + 1
        # The head must not end within a character.
        head = head[: size + -size % 4 if b"\0" in head else size or None]
        encoding = options.encoding or find_encoding(head, notes)
        utf8 = to_utf8(head, encoding, notes)
        dialect = find_dialect(utf8, options, notes)
        rows: list[Row] = []
        with suppress(ValueError):  # It may end inside quotes.
            lines = lines_in(utf8, dialect.skipped)
            rows.extend(islice(split_rows(lines, dialect.delimiter), _HEAD_ROWS))
        width = max((len(cells_of(row, dialect.delimiter)) for row in rows), default=1)
        is_known = bool(options.encoding) or encoding != "utf_8" or not head.isascii()
        most = base.most_rows_held(width)
        for more in iter(partial(stream.read, _HEAD_BYTES), b""):
            n_lines += more.count(ending)
            if not (is_known or more.isascii()):  # Only an accent shows the encoding.
                encoding, is_known = find_encoding(more.rstrip(_NOT_ASCII), notes), True
            if is_known and n_lines > most:
                break
    if n_lines <= most:
        return None
    return LargeText(source, replace(options, encoding=encoding), dialect, width, notes)
