"""A result laid out as rows and columns, produced a panel of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from kernmend.io.dataset import Dataset, TextColumn

# Adjacent numeric columns (2-D), or one column of anything else.
Part: TypeAlias = np.ndarray | pd.Series

_PANEL_CELLS = 1 << 20


@dataclass(frozen=True)
class Output:
    """What the writers take. `rows(start, stop)` returns those rows' parts, left to right."""

    names: list[str] | None
    shape: tuple[int, int]
    rows: Callable[[int, int], list[Part]]

    def panels(self) -> Iterator[list[Part]]:
        """Yield all rows, in panels of bounded size."""
        n_rows, n_columns = self.shape
        height = max(1, _PANEL_CELLS // n_columns)
        for start in range(0, n_rows, height):
            yield self.rows(start, min(start + height, n_rows))


def columns_output(names: list[str] | None, parts: Sequence[Part]) -> Output:
    """Lay out parts that are already in memory."""

    def rows(start: int, stop: int) -> list[Part]:
        return [(p.iloc if isinstance(p, pd.Series) else p)[start:stop] for p in parts]

    n_columns = sum(1 if part.ndim == 1 else part.shape[1] for part in parts)
    return Output(names, (len(parts[0]), n_columns), rows)


def table_output(dataset: Dataset, values: np.ndarray) -> Output:
    """Lay out new values in place of a dataset's numbers, between its text columns."""
    parts: list[Part] = []
    names = None if dataset.column_names is None else dataset.all_names(dataset.column_names)
    start = 0
    for n_before, column in enumerate(dataset.text_columns):
        stop = column.position - n_before
        parts += [values[:, start:stop], column.cells]
        start = stop
    parts.append(values[:, start:])
    return columns_output(names, [part for part in parts if part.size])


def matrix_output(n: int, panel: Callable[[int, int], Any], labels: TextColumn | None) -> Output:
    """Lay out an n x n matrix whose rows `panel(start, stop)` computes on demand."""
    if labels is None:
        return Output(None, (n, n), lambda start, stop: [panel(start, stop)])
    text = labels.cells.astype("string").fillna("")
    return Output(
        [labels.name, *text],
        (n, n + 1),
        lambda start, stop: [text.iloc[start:stop], panel(start, stop)],
    )


def neighbors_output(
    indices: np.ndarray, values: np.ndarray, value_name: str, labels: TextColumn | None
) -> Output:
    """Lay out each row's neighbours, given as two n x k arrays, as an edge list."""
    sources = np.repeat(np.arange(len(indices)), indices.shape[1])
    return edges_output(sources, indices.ravel(), values.ravel(), value_name, labels)


def edges_output(
    sources: np.ndarray,
    targets: np.ndarray,
    values: np.ndarray,
    value_name: str,
    labels: TextColumn | None,
) -> Output:
    """Lay out an edge list. Without labels, the nodes are numbered from 0."""
    ends: list[Part] = [np.column_stack([sources, targets])]
    if labels is not None:
        ends = [labels.cells.iloc[sources], labels.cells.iloc[targets]]
    return columns_output(["source", "target", value_name], [*ends, values[:, None]])
