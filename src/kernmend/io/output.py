"""A result laid out as rows and columns, produced a panel of rows at a time."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from kernmend.io.cells import Cells, Original
from kernmend.io.dataset import Dataset, LibsvmForm, TextColumn, as_labels

# Adjacent numeric columns (2-D), or one column of anything else.
Part: TypeAlias = np.ndarray | pd.Series | TextColumn | Cells
Panel: TypeAlias = list[np.ndarray | Cells]
Labels: TypeAlias = TextColumn | None

_PANEL_CELLS = 1 << 20


@dataclass(frozen=True)
class Output:
    """What the writers take. `rows(start, stop)` returns those rows' parts, left to right."""

    names: list[str] | None
    shape: tuple[int, int]
    rows: Callable[[int, int], list[Part]]
    libsvm: LibsvmForm | None = None
    spells_zeros: bool = False
    original: Original | None = None  # the file whose layout it keeps
    more: Iterable["Output"] = ()  # the later blocks of a large file, which can be had once
    n_more: int = 0  # their rows

    def panel(self, start: int, stop: int) -> Panel:
        """Return some rows."""
        return [*map(_writable, self.rows(start, stop))]

    def panels(self) -> Iterator[Panel]:
        """Yield all rows, in panels of bounded size."""
        n_rows, n_columns = self.shape
        height = max(1, _PANEL_CELLS // n_columns)
        for start in range(0, n_rows, height):
            yield self.panel(start, min(start + height, n_rows))
        for block in self.more:
            yield from block.panels()


def _writable(part: Part) -> np.ndarray | Cells:
    part = as_labels(part) if isinstance(part, pd.Series) else part
    return part.as_cells() if isinstance(part, TextColumn) else part


def numbers_of(parts: Panel) -> np.ndarray:
    """Return the numeric columns of a panel as one array."""
    blocks = [part.numbers if isinstance(part, Cells) else part for part in parts]
    if all(block is None for block in blocks):
        raise ValueError("this format holds numbers alone, and there are none; write CSV instead")
    return np.ascontiguousarray(np.column_stack([block for block in blocks if block is not None]))


def columns_output(names: list[str] | None, parts: Sequence[Part]) -> Output:
    """Lay out parts that are already in memory."""
    held = [*map(_writable, parts)]

    def rows(start: int, stop: int) -> list[Part]:
        if stop - start == len(held[0]):
            return list(held)
        return [p.take(slice(start, stop)) if isinstance(p, Cells) else p[start:stop] for p in held]

    n_columns = sum(1 if isinstance(part, Cells) else part.shape[1] for part in held)
    return Output(names, (len(held[0]), n_columns), rows)


def table_output(dataset: Dataset, values: np.ndarray) -> Output:
    """Lay out new values in place of a dataset's numbers, between its text."""
    positions, start = dataset.data_positions(), 0
    parts: list[Part] = []
    for column in dataset.text_columns:
        stop = bisect_left(positions, column.position)
        parts += [values[:, start:stop], column]
        start = stop
    parts.append(values[:, start:])
    return output_like(dataset, [part for part in parts if getattr(part, "size", 1)])


def output_like(dataset: Dataset, parts: Sequence[Part]) -> Output:
    """Lay out parts under a dataset's names."""
    output = columns_output(None if dataset.column_names is None else dataset.names(), parts)
    return replace(output, libsvm=dataset.libsvm, spells_zeros=dataset.implicit == "missing")


def matrix_output(matrix: Any, down: Labels, across: Labels) -> Output:
    """Lay out an array, or an `Affinity`, whose rows are computed on demand."""

    def rows(start: int, stop: int) -> list[Part]:
        numbers = matrix[start:stop] if isinstance(matrix, np.ndarray) else matrix.rows(start, stop)
        return [numbers] if down is None else [down.take(slice(start, stop)), numbers]

    (n, m), names = matrix.shape, None if across is None else across.text()
    if down is None:
        return Output(names, (n, m), rows)
    return Output([down.name, *(names or map(str, range(m)))], (n, m + 1), rows)


def neighbors_output(
    indices: np.ndarray, values: np.ndarray, value_name: str, down: Labels, across: Labels
) -> Output:
    """Lay out each row's neighbours, given as two n x k arrays, as an edge list."""
    sources = np.repeat(np.arange(len(indices)), indices.shape[1])
    return edges_output(sources, indices.ravel(), values.ravel(), value_name, down, across)


def edges_output(
    sources: np.ndarray,
    targets: np.ndarray,
    values: np.ndarray,
    value_name: str,
    down: Labels,
    across: Labels,
) -> Output:
    """Lay out an edge list. Sources or targets without labels are numbered from 0."""

    def rows(start: int, stop: int) -> list[Part]:
        ends = (sources[start:stop], down), (targets[start:stop], across)
        nodes = [at[:, None] if labels is None else labels.take(at) for at, labels in ends]
        return [*nodes, values[start:stop, None]]

    return Output(["source", "target", value_name], (len(values), 3), rows)
