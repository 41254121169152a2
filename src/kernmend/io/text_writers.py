"""Write delimited text. Numbers keep every digit."""

from dataclasses import replace
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmend._core.delimited import write_delimited
from kernmend.io.cells import TEXT, Cells
from kernmend.io.output import Output


def write_text(stream: IO[bytes], output: Output, delimiter: str, escape_formulas: bool) -> None:
    """Write CSV or TSV."""
    _write_block(stream, replace(output, more=()), delimiter, escape_formulas)
    for block in output.more:
        _write_block(stream, replace(block, names=None), delimiter, escape_formulas)


def _write_block(stream: IO[bytes], output: Output, delimiter: str, escape_formulas: bool) -> None:
    panels = (
        [part.spelled() if isinstance(part, Cells) else part for part in parts]
        for parts in output.panels()
    )
    asides = output.original.asides if output.original else {}
    header = output.original.header if output.original else None
    names = output.names if header is None else header.spelled()
    spelled = {at: [row.spelled() for row in rows] for at, rows in asides.items()}
    write_delimited(stream, names, panels, delimiter, escape_formulas, _spell_rows, spelled)


def _spell_rows(part: np.ndarray, delimiter: str) -> list[str]:
    """Return each row as text. Arrow spells numbers several times faster than Python."""
    # The shortest digits of a float32 are another number when read back in double precision.
    flat = part.astype(np.float64 if part.dtype.kind == "f" else np.int64, order="C").ravel()
    cells = pc.cast(pa.array(flat), TEXT)
    rows = pa.LargeListArray.from_arrays(np.arange(0, flat.size + 1, part.shape[1]), cells)
    return pc.binary_join(rows, pa.scalar(delimiter, TEXT)).to_pylist()
