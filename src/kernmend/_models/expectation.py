"""The expected value of each hole, and its deviation, read off a fitted table.

The panel, which knows of groups and time, fills what it can; the model of the cells fills the rest.
"""

from typing import NamedTuple

import numpy as np

from kernmend._models.moments import Moments, blended
from kernmend._models.table import FittedTable
from kernmend._tables.kinds import TypedTable
from kernmend._tables.scaling import with_holes_from

ALL = slice(None)


class Expected(NamedTuple):
    """`mean` and `std` are in the table's units, with a category's likeliest level and NaN."""

    mean: np.ndarray
    std: np.ndarray
    coded: np.ndarray


def expected_rows(
    fitted: FittedTable,
    new: TypedTable | None = None,
    rows: slice = ALL,
    *,
    with_std: bool = True,
    is_refined: bool = True,
) -> Expected:
    """Return the expected values of some `rows`. Unless `is_refined`, each has only itself."""
    if (panel := fitted.panel) is None:
        return from_cells(fitted, new, rows, with_std, is_refined)
    typed = new or fitted.typed
    values, (mean, std) = typed.table.values[rows], (x[rows] for x in fitted.from_panel(new))
    holes = np.isnan(values)
    mean, std = np.where(holes, mean, values), np.where(holes, std, 0)
    contested = holes & np.isin(np.arange(holes.shape[1]), panel.contested)
    if (left := np.isnan(mean)).any() or contested.any():
        if panel.past_only:  # Neither its group nor similar rows may tell of later times.
            new, is_refined = panel.without_keys(typed), False
        other = from_cells(fitted, new, rows, True, is_refined)
        mean, std = (np.where(left, y, x) for x, y in ((mean, other.mean), (std, other.std)))
        at = contested & ~left
        mean[at], std[at] = blended(
            Moments(mean[at], std[at]), Moments(other.mean[at], other.std[at])
        )
        coded = np.where(left[:, fitted.coding.owners], other.coded, fitted.coding.encode(mean))
    else:
        coded = fitted.coding.encode(mean).copy()
    return Expected(mean.astype(values.dtype), std.astype(values.dtype), coded)


def from_cells(
    fitted: FittedTable, new: TypedTable | None, rows: slice, with_std: bool, is_refined: bool
) -> Expected:
    values, coding = (new or fitted.typed).table.values[rows], fitted.coding
    coded, std = fitted.prepared if new is None else fitted.prepare(new, rows)
    if new is None:
        coded, std = coded[rows], None if std is None else std[rows]
    needs_std, core = with_std or coding.logs is not None, 1.0
    std = np.zeros(()) if std is None else std
    if np.isnan(coded).any():
        found = (
            fitted.cells.fitted_rows(rows, needs_std, is_refined)
            if new is None
            else fitted.cells.new_rows(coded, needs_std, is_refined)
        )
        core = fitted.cells.core_share(is_refined) if coding.logs else 1.0
        coded, std, own_std = with_holes_from(coded, found.mean), std + found.std, found.std
    else:
        coded, own_std = coded.copy(), np.zeros(())
    mean, std = coding.decode(coded, std, core * own_std)
    if mean is not coded or fitted.outliers is not None:
        mean = with_holes_from(values, mean)
    if with_std:
        std = np.where(np.isnan(values), std, 0).astype(values.dtype, copy=False)
    return Expected(mean, std, coded)
