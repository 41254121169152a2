"""Tell whether a file is long, and open it in blocks if it is."""

from contextlib import suppress
from functools import partial
from itertools import islice

from kernmend.io import pieces
from kernmend.io.delimited import find_dialect, lines_in, split_rows
from kernmend.io.encoding import find_encoding, to_utf8
from kernmend.io.grid import Row, cells_of
from kernmend.io.libsvm import is_libsvm
from kernmend.io.long_parquet import LongParquet
from kernmend.io.long_text import LongText
from kernmend.io.options import ReadOptions
from kernmend.io.parquet_tables import parquet_shape
from kernmend.io.source import Source, format_of, unpacked

_HEAD_BYTES, _HEAD_ROWS = 1 << 23, 200
_NOT_ASCII = bytes(range(128, 256))


def open_long(source: Source, options: ReadOptions) -> pieces.LongFile | None:
    """Return None for a file that is to be read whole: a short one, or one of another format."""
    if options.long:
        return None
    if format_of(source.head()) == "parquet":
        n_rows, n_columns = parquet_shape(source)
        is_long = n_rows > pieces.most_rows_held(n_columns)
        return LongParquet(source, options, n_rows, n_columns) if is_long else None
    with unpacked(source) as stream:
        head = stream.read(_HEAD_BYTES)
        if len(head) < pieces.FEWEST_CELLS or format_of(head) != "text":
            return None
        if not options.delimiter and is_libsvm(Source(head)):
            return None
        ending, notes = b"\n" if b"\n" in head else b"\r", list[str]()
        n_lines, size = head.count(ending), head.rfind(ending) + 1
        # The head must not end within a character.
        head = head[: size + -size % 4 if b"\0" in head else size or None]
        encoding = options.encoding or find_encoding(head, notes)
        utf8 = to_utf8(head, encoding, notes)
        dialect = find_dialect(utf8, encoding, options, notes)
        rows: list[Row] = []
        with suppress(ValueError):  # It may end inside quotes.
            lines = lines_in(utf8, dialect.skipped)
            rows.extend(islice(split_rows(lines, dialect.delimiter), _HEAD_ROWS))
        width = max((len(cells_of(row, dialect.delimiter)) for row in rows), default=1)
        is_known = bool(options.encoding) or encoding != "utf_8" or not head.isascii()
        most = pieces.most_rows_held(width)
        for more in iter(partial(stream.read, _HEAD_BYTES), b""):
            n_lines += more.count(ending)
            if not (is_known or more.isascii()):  # Only an accent shows the encoding.
                encoding, is_known = find_encoding(more.rstrip(_NOT_ASCII), notes), True
            if is_known and n_lines > most:
                break
    dialect = dialect._replace(encoding=encoding)
    return LongText(source, options, dialect, width, notes) if n_lines > most else None
