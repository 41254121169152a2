"""Read the sparse "label index:value ..." format of LIBSVM and SVMlight."""

import io
import re
from collections.abc import Iterator
from typing import IO

import pandas as pd
from scipy import sparse

from kernmend._base.errors import import_optional
from kernmend._base.memory import require_memory
from kernmend.io.dataset import Dataset, TextColumn
from kernmend.io.source import Source, damaged_as_error
from kernmend.io.wording import quote

_SAMPLE_BYTES = 1 << 16
_START = re.compile(
    rb"[+-]?[\d.]+(e[+-]?\d+)?([ \t]+qid:\d+)?[ \t]+\d+:[^\s,;]+(\s+\d+:|\s*$|\s+#)"
)
_LABEL_ALONE = re.compile(rb"[+-]?[\d.]+\s*$")


def is_libsvm(source: Source) -> bool:
    """Whether the first row with more than a label looks like "1 3:0.5"."""
    with source.open() as stream:
        for line in stream.read(_SAMPLE_BYTES).removeprefix(b"\xef\xbb\xbf").splitlines():
            line = line.strip()
            if line and not line.startswith(b"#") and not _LABEL_ALONE.match(line):
                return bool(_START.match(line))
    return False


def read_libsvm(source: Source) -> Dataset:
    """Return the sparse features, with the labels as a text column."""
    load = import_optional("sklearn.datasets", "cli").load_svmlight_file
    with source.open() as stream:
        # Twelve bytes are kept for each "index:value", which takes about as many as text.
        require_memory(stream.seek(0, io.SEEK_END), None, "Reading this file", "pass fewer rows")
        stream.seek(0)
        stream.seek(3 if stream.read(3) == b"\xef\xbb\xbf" else 0)
        lines = _Lines(stream)
        try:
            with damaged_as_error("LIBSVM"):
                values, labels = load(lines)
        except ValueError as error:
            raise ValueError(f"line {lines.count} ({quote(lines.last)}) {error}") from None
    label_text = pd.Series([f"{label:.15g}" for label in labels])
    return Dataset(
        sparse.csr_array(values),
        text_columns=[TextColumn("label", 0, label_text)],
        notes=["LIBSVM", "not used as data: the labels"],
    )


class _Lines:
    """A binary file that knows its current line, which scikit-learn's errors do not name."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.read = stream, stream.read
        self.count, self.last = 0, ""

    def __iter__(self) -> Iterator[bytes]:
        for block in self._stream:
            for line in block.splitlines():  # also at a lone carriage return
                self.count += 1
                self.last = line[:100].decode(errors="replace")
                yield line
