"""Write delimited text and LIBSVM files. Numbers keep every digit."""

from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kernmend.io.output import Output, Part

_TEXT = pa.large_string()


def write_delimited(stream: IO[bytes], output: Output, delimiter: str) -> None:
    """Write UTF-8 text with one row a line."""
    if output.names is not None:
        names = _quoted(pa.array(output.names, _TEXT), delimiter).to_pylist()
        stream.write((delimiter.join(names) + "\n").encode())
    for parts in output.panels():
        pieces = [_joined(part, delimiter) for part in parts]
        lines = pc.binary_join_element_wise(*pieces, pa.scalar(delimiter, _TEXT))
        stream.write(("\n".join(lines.to_pylist()) + "\n").encode())


def write_libsvm(stream: IO[bytes], output: Output) -> None:
    """Write "label index:value ..." lines. A leading text column gives the labels."""
    for parts in output.panels():
        values = np.hstack([part for part in parts if part.ndim == 2])
        labels = np.zeros(len(values))
        if parts[0].ndim == 1:
            labels = pd.to_numeric(parts[0], errors="coerce").to_numpy(float)
        if np.isnan(labels).any() or any(part.ndim == 1 for part in parts[1:]):
            raise ValueError("LIBSVM files cannot hold text columns; write CSV instead")
        for label, row in zip(labels, values.tolist(), strict=True):
            cells = (f" {j}:{value!r}" for j, value in enumerate(row, 1) if value != 0)
            stream.write(f"{label:.15g}{''.join(cells)}\n".encode())


def _joined(part: Part, delimiter: str) -> pa.Array:
    """Return each row of a part as one piece of text."""
    if isinstance(part, pd.Series):
        return _quoted(pa.array(part.astype("string").fillna("").tolist(), _TEXT), delimiter)
    # The shortest digits of a float32 are another number when read back in double precision.
    flat = part.astype(np.float64 if part.dtype.kind == "f" else np.int64, order="C").ravel()
    cells = pc.cast(pa.array(flat), _TEXT)
    rows = pa.LargeListArray.from_arrays(np.arange(0, flat.size + 1, part.shape[1]), cells)
    return pc.binary_join(rows, pa.scalar(delimiter, _TEXT))


def _quoted(cells: pa.Array, delimiter: str) -> pa.Array:
    quote, nothing = pa.scalar('"', _TEXT), pa.scalar("", _TEXT)
    escaped = pc.replace_substring(cells, '"', '""')
    enclosed = pc.binary_join_element_wise(quote, escaped, quote, nothing)
    return pc.if_else(pc.match_substring_regex(cells, f'["\r\n{delimiter}]'), enclosed, cells)
