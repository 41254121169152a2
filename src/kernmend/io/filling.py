"""Lay out a filled table: the cells that came in, and fills that are spelled like them."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from kernmend.io.dataset import Dataset
from kernmend.io.fills import Examples, examples_of, with_fills, with_type
from kernmend.io.numbers import are_whole
from kernmend.io.output import Output, output_like, table_output
from kernmend.io.plain_fills import ALL_DECIMALS, NOT_PLAIN, plain_decimals, with_plain_fills
from kernmend.io.typed import ColumnType


class Filling:
    """Learns from a table how each column is spelled, for its own rows or others of its file.

    `frame` is `table.frame_as(types)`. A fill has as many decimals as its column, at least
    `decimals`, or with None all that it has.
    """

    def __init__(
        self,
        table: Dataset,
        types: dict[int, ColumnType],
        frame: pd.DataFrame,
        decimals: int | None = 0,
    ) -> None:
        self._table, self._types, self._frame = table, dict(types), frame
        self._has_holes = frame.isna().to_numpy().any(axis=0)
        self._decimals = {
            j: None if decimals is None or held.decimals is None else max(decimals, held.decimals)
            for j, held in types.items()
        }
        self._data = {j: k for k, j in enumerate(table.data_positions())}
        for j in np.array(list(self._data), int)[~are_whole(table.values)].tolist():
            if j in types and types[j].kind != "real":  # A model's rows had no fractions there.
                self._types[j] = replace(types[j], kind="real")
        self._plain, self._examples = self._find_plain(), cache(self._find_examples)

    def output(self, table: Dataset, before: pd.DataFrame, after: pd.DataFrame) -> Output:
        """Lay out a table, whose frame was `before` and is `after` its holes are filled."""
        if table.original is None:  # numbers alone, which have no spelling
            return table_output(table, after.to_numpy())
        columns, types, commas = list(table.original.columns), self._types, table.hints.commas
        if plain := self._plain:
            filled = with_plain_fills(
                [columns[j] for j in plain],
                table.values[:, [self._data[j] for j in plain]],
                after.iloc[:, [j in plain for j in types]].to_numpy(float, na_value=np.nan),
                np.array(list(plain.values())).T,
                np.array([types[j].kind == "whole" for j in plain]),
            )
            for j, cells in zip(plain, filled, strict=True):
                columns[j] = cells
        for j in self._data.keys() - plain.keys():
            columns[j] = replace(columns[j], numbers=table.values[:, self._data[j]])
            columns[j] = columns[j] if j in types else with_type(columns[j], ColumnType("real"))
        for k, (j, held) in enumerate(types.items()):
            if j in plain:
                continue
            if self._has_holes[k] or before.iloc[:, k].hasnans:
                held = replace(held, decimals=self._decimals[j])
                old, new = before.iloc[:, k], after.iloc[:, k]
                examples = self._examples(j, k, ".,"[j in commas])
                columns[j] = with_fills(columns[j], held, old, new, examples)
            columns[j] = with_type(columns[j], held)
        if table.original.format == "npy":
            return table_output(table, np.column_stack([np.asarray(c.typed) for c in columns]))
        return replace(output_like(table, columns), original=table.original)

    def _find_examples(self, j: int, k: int, decimal_mark: str) -> Examples:
        assert self._table.original is not None
        numbers = self._table.values[:, self._data[j]] if j in self._data else None
        cells = replace(self._table.original.columns[j], numbers=numbers)
        return examples_of(cells, self._types[j], self._frame.iloc[:, k], decimal_mark)

    def _find_plain(self) -> dict[int, tuple[int, int]]:
        """Return the fewest and the most decimals of a fill, for the columns of plain numbers."""
        table, types, commas = self._table, self._types, set(self._table.hints.commas)
        wanted = [j for j in types if types[j].kind in ("real", "whole") and j not in commas]
        if table.original is None or table.original.format != "text" or not wanted:
            return {}
        cells = [table.original.columns[j] for j in wanted]
        found = plain_decimals(cells, table.values[:, [self._data[j] for j in wanted]])
        plain = {}
        for j, fewest, most in zip(wanted, *found.tolist(), strict=True):
            least = 0 if types[j].kind == "whole" else self._decimals[j]
            if fewest != NOT_PLAIN:
                kept = max(most, least or 0)
                fewest = kept if fewest == most else fewest
                plain[j] = ALL_DECIMALS if least is None else fewest, kept
        return plain


def filled_output(
    table: Dataset,
    types: dict[int, ColumnType],
    before: pd.DataFrame,
    after: pd.DataFrame,
    decimals: int | None = 0,
) -> Output:
    """Lay out one table with its holes filled."""
    return Filling(table, types, before, decimals).output(table, before, after)
