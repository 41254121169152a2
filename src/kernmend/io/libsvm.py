"""Read and write the sparse "label index:value ..." format of LIBSVM and SVMlight."""

import io
import re
from collections.abc import Iterator
from typing import IO

import numpy as np
import pandas as pd
from scipy import sparse

from kernmend._core.errors import import_optional
from kernmend._core.memory import require_memory
from kernmend._core.wording import quote
from kernmend.io.cells import Cells
from kernmend.io.dataset import Dataset, LibsvmForm, TextColumn
from kernmend.io.output import Output, Panel, numbers_of
from kernmend.io.source import Source, damaged_as_error

_SAMPLE_BYTES = 1 << 16
_LABEL = rb"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?|(?i:nan|inf))"
_HEAD = rb"(%s(?:,%s)*)?(?:(?:^|[ \t]+)qid:(\d+))?" % (_LABEL, _LABEL)
_SPLIT = re.compile(_HEAD + rb"(?=\s|$)")
_START = re.compile(_HEAD + rb"[ \t]+\d+:[^\s,;:]+(\s+\d+:|\s*$|\s+#)")
_PAIR = re.compile(rb"(?<!\S)(\d+):(\S+)")
_HEAD_ALONE = re.compile(_HEAD + rb"\s*(#.*)?$")


def is_libsvm(source: Source) -> bool:
    """Whether the first row with more than labels looks like "1 3:0.5" or "1,4 3:0.5"."""
    with source.open() as stream:
        for line in stream.read(_SAMPLE_BYTES).removeprefix(b"\xef\xbb\xbf").splitlines():
            if not _HEAD_ALONE.match(line.strip()):
                return bool(_START.match(line.strip()) or _START.match(line))
    return False


def read_libsvm(source: Source, keep_cells: bool) -> Dataset:
    """Return the sparse features, with the labels and any `qid` as text columns."""
    load = import_optional("sklearn.datasets", "cli").load_svmlight_file
    with source.open() as stream:
        # Twelve bytes are kept for each "index:value", which takes about as many as text.
        require_memory(stream.seek(0, io.SEEK_END), None, "Reading this file", "pass fewer rows")
        stream.seek(0)
        stream.seek(3 if stream.read(3) == b"\xef\xbb\xbf" else 0)
        lines = _Lines(stream, keep_cells)
        try:
            with damaged_as_error("LIBSVM"):
                values = sparse.csr_array(load(lines, zero_based=True)[0])
        except ValueError as error:
            raise ValueError(f"line {lines.count} ({quote(lines.last)}) {error}") from None
    first_index = int(values.nnz > 0 and values.indices.min() > 0)
    shape = values.shape[0], values.shape[1] - first_index
    values = sparse.csr_array((values.data, values.indices - first_index, values.indptr), shape)
    plain = {
        label: ",".join(f"{float(part):.15g}" for part in label.split(",") if part)
        for label in set(lines.labels)
    }
    columns = [TextColumn("label", 0, pd.Series([plain[label] for label in lines.labels]))]
    if any(lines.queries):
        columns.append(TextColumn("qid", 1, pd.Series(lines.queries)))
    form = LibsvmForm(lines.heads, lines.remarks, first_index, values, lines.features)
    notes = ["LIBSVM", "not used as data: the labels"]
    return Dataset(values, text_columns=columns, notes=notes, libsvm=form)


def write_libsvm(stream: IO[bytes], output: Output) -> None:
    """Write the lines in the form that came in, or else with a leading column as the labels."""
    form, start = output.libsvm, 0
    for parts in output.panels():
        values = numbers_of(parts)
        rows = slice(start, start + len(values))
        start = rows.stop
        # Where an absent cell is missing, a zero has to be written out.
        is_written = (values != 0) | output.spells_zeros
        if form is None:
            heads, remarks = libsvm_labels(parts, len(values)), [""] * len(values)
        else:
            heads, remarks, stored = form.heads[rows], form.remarks[rows], form.stored[rows].tocoo()
            is_written[stored.row, stored.col] = True
        indices = np.arange(values.shape[1]) + (1 if form is None else form.first_index)
        typed = (form and form.features[rows]) or [b""] * len(values)
        for head, row, wanted, remark, line in zip(
            heads, values, is_written, remarks, typed, strict=True
        ):
            pairs = zip(indices[wanted].tolist(), row[wanted].tolist(), strict=True)
            spelled = {(int(j), float(x)): x.decode() for j, x in _PAIR.findall(line)}
            features = "".join(f" {j}:{spelled.get((j, x), x)}" for j, x in pairs)
            stream.write(f"{head}{features}{remark}\n".encode())


def libsvm_labels(parts: Panel, n_rows: int) -> list[str]:
    """Return the label of each line, and refuse any other text."""
    texts = [part for part in parts if isinstance(part, Cells) and part.numbers is None]
    labels = texts[0].spelled() if texts else ["0"] * n_rows
    is_leading = not texts or (len(texts) == 1 and texts[0] is parts[0])
    if not is_leading or not all(label and _SPLIT.fullmatch(label.encode()) for label in {*labels}):
        raise ValueError("LIBSVM files cannot hold text columns; write CSV instead")
    return labels


class _Lines:
    """Hands scikit-learn the features, and keeps what it drops, and the line it has reached."""

    def __init__(self, stream: IO[bytes], keep_cells: bool) -> None:
        self._stream, self.read, self._keep_cells = stream, stream.read, keep_cells
        self.features: list[bytes] = []
        self.count, self.last = 0, ""
        self.heads: list[str] = []
        self.labels: list[str] = []
        self.queries: list[str] = []
        self.remarks: list[str] = []

    def __iter__(self) -> Iterator[bytes]:
        for block in self._stream:
            for line in block.splitlines():  # also at a lone carriage return
                self.count += 1
                self.last = line[:100].decode(errors="replace")
                content, mark, remark = line.strip().partition(b"#")
                if not content:
                    continue
                head = _SPLIT.match(content)  # None where a line has no label
                label, query = head.groups(b"") if head else (b"", b"")
                end = head.end() if head else 0
                self.heads.append(content[:end].decode())
                self.labels.append(label.decode())
                self.queries.append(query.decode())
                self.remarks.append(f" #{remark.decode(errors='replace')}" if mark else "")
                self.features += [content[end:]] * self._keep_cells
                yield b"0 " + content[end:]
