"""What a fitted table says of each of its columns."""

from typing import Any

import numpy as np

from kernmend._core.wording import listing
from kernmend._models.panel.keys import Key
from kernmend._models.table import FittedTable
from kernmend._tables.scaling import observed_means
from kernmend._tables.times import DAY

_NAMED_CELLS, _NAMED_RULES = 3, 8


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
    usual, is_category = observed_means(values), typed.are("category", "boolean")
    for j, category in coding.categories.items():
        usual[j] = category.counts.argmax()
    usual = fitted.legal.nearest(usual[None])  # rounded like a fill
    counts, errors = np.sum(~np.isnan(truth), axis=0), []
    for gaps in (np.nan_to_num(guessed - truth), np.nan_to_num(usual - truth)):
        with np.errstate(invalid="ignore", divide="ignore"):
            sizes = np.hypot.reduce(gaps, axis=0, initial=0) / np.sqrt(counts)
            errors.append(np.where(is_category, np.count_nonzero(gaps, axis=0) / counts, sizes))
    for j, error in fitted.panel.errors.items() if fitted.panel else ():
        errors[0][j] = error
    return np.array(errors) / np.where(typed.are("time"), DAY, 1)


def findings(fitted: FittedTable) -> list[list[str]]:
    """Return short sentences on each used column."""
    table, logs = fitted.typed.table, fitted.coding.logs
    found: list[list[str]] = [[] for _ in range(table.shape[1])]
    marked = np.isnan(fitted.ordinary_values) & ~np.isnan(table.values)
    for j in np.flatnonzero(marked.any(axis=0)):
        rows = np.flatnonzero(marked[:, j])
        cells = [f"{table.values[i, j]:g} in {table.name_row(i)}" for i in rows[:_NAMED_CELLS]]
        found[j].append(f"outlier{'s' * (len(rows) > 1)}: {listing(cells, total=len(rows))}")
    for j in () if logs is None else logs.columns:
        found[j].append("modelled as logarithms")
    if (std := fitted.prepared.std) is not None and fitted.limits is not None:
        for j in np.unique(fitted.coding.owners[std.any(axis=0)]):
            found[j].append("holes are low values")
    for column, sentences in structure_findings(fitted).items():
        found[column] += sentences
    return found


def structure_summary(fitted: FittedTable) -> list[str]:
    """Return a line on the group and the time, and one for each column with holes and rules."""
    typed, lines = fitted.typed, dict[str, None]()
    holed = typed.used_holes().sum(axis=0) > 0
    for j, sentences in fitted.rules.findings(typed).items() if fitted.rules else ():
        name = Key(typed.positions[j], typed.used[j].name)
        lines |= {s if " = " in s else f"{name}: {s}": None for s in sentences if holed[j]}
    rules = [f"Rule: {line}" for line in lines]
    if len(rules) > _NAMED_RULES:
        rules[_NAMED_RULES:] = [f"Further rules: {len(rules) - _NAMED_RULES:,}"]
    return [fitted.panel.summary(), *rules] if fitted.panel else rules


def structure_findings(fitted: FittedTable) -> dict[int, list[str]]:
    """Say which columns follow a group or a time, and which rules they keep."""
    found = {j: [note] for j, note in fitted.panel.findings().items()} if fitted.panel else {}
    for j, sentences in fitted.rules.findings(fitted.typed).items() if fitted.rules else ():
        found[j] = found.get(j, []) + sentences
    return found
