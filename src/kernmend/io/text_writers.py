"""Write delimited text. Numbers keep every digit."""

from dataclasses import replace
from itertools import groupby
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmend._core.delimited import write_delimited
from kernmend.io.cells import TEXT, Cells
from kernmend.io.output import Output, Panel


def write_text(stream: IO[bytes], output: Output, delimiter: str, escape_formulas: bool) -> None:
    """Write CSV or TSV."""
    _write_block(stream, replace(output, more=()), delimiter, escape_formulas)
    for block in output.more:
        _write_block(stream, replace(block, names=None), delimiter, escape_formulas)


def _write_block(stream: IO[bytes], output: Output, delimiter: str, escape_formulas: bool) -> None:
    panels = (_spelled_parts(parts, delimiter) for parts in output.panels())
    asides = output.original.asides if output.original else {}
    header = output.original.header if output.original else None
    names = output.names if header is None else header.spelled()
    spelled = {at: [row.spelled() for row in rows] for at, rows in asides.items()}
    write_delimited(stream, names, panels, delimiter, escape_formulas, _spell_rows, spelled)


def _spelled_parts(parts: Panel, delimiter: str) -> list[Any]:
    """Arrow joins adjacent columns of plain numbers, which need neither quotes nor escapes."""
    spelled: list[Any] = []
    for are_numbers, group in groupby(parts, _is_text_of_numbers):
        run: list[Any] = list(group)
        if are_numbers and len(run) > 1:
            rows = pc.binary_join_element_wise(*(c.text for c in run), pa.scalar(delimiter, TEXT))
            others = rows.buffers()[2].to_pybytes().translate(None, b"0123456789.-e")
            if others == delimiter.encode() * len(rows) * (len(run) - 1):
                run = [rows]
        spelled += [part.spelled() if isinstance(part, Cells) else part for part in run]
    return spelled


def _is_text_of_numbers(part: np.ndarray | Cells) -> bool:
    return isinstance(part, Cells) and part.text is not None and part.numbers is not None


def _spell_rows(part: np.ndarray | pa.Array, delimiter: str) -> list[str]:
    """Return each row as text. Arrow spells numbers several times faster than Python."""
    if isinstance(part, pa.Array):
        return part.to_numpy(zero_copy_only=False).tolist()
    # The shortest digits of a float32 are another number when read back in double precision.
    flat = part.astype(np.float64 if part.dtype.kind == "f" else np.int64, order="C").ravel()
    cells = pc.cast(pa.array(flat), TEXT)
    rows = pa.LargeListArray.from_arrays(np.arange(0, flat.size + 1, part.shape[1]), cells)
    return pc.binary_join(rows, pa.scalar(delimiter, TEXT)).to_pylist()
