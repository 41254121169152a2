"""What a fitted table says of each of its columns."""

from typing import Any

import numpy as np

from kernmend._models.table import FittedTable
from kernmend._tables.scaling import observed_means
from kernmend._tables.times import DAY

_NAMED_CELLS = 3


def report_columns(fitted: FittedTable) -> dict[str, Any]:
    """Return the columns of `TableModel.report`, which has a row for each of the user's."""
    typed = fitted.typed
    errors = np.full((2, len(typed.columns)), np.nan)
    errors[:, typed.positions] = held_out_errors(fitted)
    found = [["nothing observed"] if c.is_empty else [] for c in typed.columns]
    for j, sentences in zip(typed.positions, findings(fitted), strict=True):
        found[j] = sentences
    return {
        "kind": [column.kind for column in typed.columns],
        "holes": typed.holes().sum(axis=0),
        "error": errors[0],
        "baseline_error": errors[1],
        "found": ["; ".join(sentences) for sentences in found],
    }


def held_out_errors(fitted: FittedTable) -> np.ndarray:
    """Return each used column's error on held-out cells, and that of its mean or mode."""
    typed, coding, values = fitted.typed, fitted.coding, fitted.ordinary_values
    rows, columns, guesses = fitted.cells.held_out()
    rows, places = np.unique(rows, return_inverse=True)
    coded = np.full((len(rows), len(coding.owners)), np.nan)
    coded[places, columns] = guesses
    truth = np.where(np.isnan(coded[:, coding.firsts]), np.nan, values[rows]).astype(float)
    std = np.sqrt(observed_means((coded - fitted.prepared.coded[rows]) ** 2)) if coding.logs else 0
    core = np.asarray(std) * fitted.cells.core_share(True) if coding.logs else np.zeros(())
    guessed = fitted.legal.nearest(coding.decode(np.nan_to_num(coded), core, core).mean)
    usual, is_category = observed_means(values), typed.are("category")
    for j, category in coding.categories.items():
        usual[j] = category.counts.argmax()
    counts, errors = np.sum(~np.isnan(truth), axis=0), []
    for gaps in (np.nan_to_num(guessed - truth), np.nan_to_num(usual - truth)):
        with np.errstate(invalid="ignore", divide="ignore"):
            sizes = np.hypot.reduce(gaps, axis=0, initial=0) / np.sqrt(counts)
            errors.append(np.where(is_category, np.count_nonzero(gaps, axis=0) / counts, sizes))
    return np.array(errors) / np.where(typed.are("time"), DAY, 1)


def findings(fitted: FittedTable) -> list[list[str]]:
    """Return short sentences on each used column."""
    table, logs = fitted.typed.table, fitted.coding.logs
    found: list[list[str]] = [[] for _ in range(table.shape[1])]
    marked = np.isnan(fitted.ordinary_values) & ~np.isnan(table.values)
    for j in np.flatnonzero(marked.any(axis=0)):
        rows = np.flatnonzero(marked[:, j])
        cells = ", ".join(
            f"{table.values[i, j]:g} in {table.name_row(i)}" for i in rows[:_NAMED_CELLS]
        )
        more = f" and {len(rows) - _NAMED_CELLS:,} more" if len(rows) > _NAMED_CELLS else ""
        found[j].append(f"outlier{'s' * (len(rows) > 1)}: {cells}{more}")
    for j in () if logs is None else logs.columns:
        found[j].append("modelled as logarithms")
    if (std := fitted.prepared.std) is not None and fitted.limits is not None:
        for j in np.unique(fitted.coding.owners[std.any(axis=0)]):
            found[j].append("holes are low values")
    return found
