"""From expected values to fills: legal values that keep the table's rules."""

import numpy as np

from kernmend._models.categories import Indicators, Voters
from kernmend._models.expectation import ALL, Expected, expected_rows, from_cells
from kernmend._models.moments import Moments
from kernmend._models.table import FittedTable
from kernmend._tables.kinds import TypedTable
from kernmend._tables.scaling import with_holes_from
from kernmend._tables.table import Table


def fit_for_new_rows(fitted: FittedTable, with_std: bool = False) -> None:
    """Fit all that a fill needs, so that nothing is left for the first new row."""
    values = fitted.typed.table.values
    fill(fitted, with_std=with_std)
    blank = TypedTable(Table(np.full_like(values[:1], np.nan)), tuple(fitted.typed.used))
    expected = from_cells(fitted, blank, ALL, with_std or bool(fitted.rules), True)
    _with_votes(fitted, blank, expected, False)


def fill(
    fitted: FittedTable,
    new: TypedTable | None = None,
    with_std: bool = False,
    all_numbers: bool = False,
) -> Moments:
    """Return the rows with legal values in their holes.

    NaN is a hole that a rule leaves empty, as it does with no number if `all_numbers`.
    """
    values, legal = (new or fitted.typed).table.values, fitted.legal
    fitted.require_room(len(values), with_std)
    if not np.isnan(values).any():
        return Moments(values.copy(), np.zeros_like(values))
    rules = fitted.rules
    with_std = with_std or bool(rules and (rules.relations or rules.orders))
    expected = expected_rows(fitted, new, with_std=with_std)
    is_served = fitted.panel is not None and ~np.isnan(fitted.from_panel(new).mean)
    mean, std = _with_votes(fitted, new, expected, is_served), expected.std
    if not rules:
        return Moments(with_holes_from(values, legal.nearest(mean)), std)
    implied, mean = implied_cells(fitted, new), alike_by_key(fitted, new, mean)
    mean, std = rules.keep(implied, mean, np.broadcast_to(std, mean.shape), legal)
    mean[rules.empty(implied) & (fitted.typed.are("category", "time") | (not all_numbers))] = np.nan
    return Moments(with_holes_from(values, mean), std)


def implied_cells(fitted: FittedTable, new: TypedTable | None = None) -> np.ndarray:
    """Return the rows with the holes filled that other cells decide."""
    typed = new or fitted.typed
    if not fitted.rules:
        return typed.table.values
    times = fitted.times(new) if fitted.panel and fitted.panel.past_only else None
    implied, legal = fitted.rules.implied(typed, times), fitted.legal
    bounded = np.where(
        typed.are("category"), implied, implied.clip(legal.given_low, legal.given_high)
    )
    return with_holes_from(typed.table.values, bounded.astype(implied.dtype))


def alike_by_key(fitted: FittedTable, new: TypedTable | None, estimate: np.ndarray) -> np.ndarray:
    """Make fills agree that must, such as the height of a patient who was never measured."""
    assert fitted.rules is not None
    return fitted.rules.alike_by_key(new or fitted.typed, estimate, fitted.times(new))


def _with_votes(
    fitted: FittedTable, new: TypedTable | None, expected: Expected, is_served: np.ndarray | bool
) -> np.ndarray:
    """Return the means, in which similar rows have chosen among a category's rare levels."""
    holes = np.isnan((new or fitted.typed).table.values) & np.logical_not(is_served)
    for j, indicators in fitted.coding.categories.items():
        if isinstance(indicators, Indicators) and indicators.has_rare and holes[:, j].any():
            rows = holes[:, j]
            expected.mean[rows, j] = _voted(fitted, j, indicators, expected.coded[rows])
    return expected.mean


def _voted(fitted: FittedTable, j: int, indicators: Indicators, coded: np.ndarray) -> np.ndarray:
    """Return the likeliest levels of column j, the rare ones included."""
    is_own, n_threads = fitted.coding.owners == j, fitted.resources.n_threads
    if not fitted.imputer.reads_rows:
        return indicators.likeliest(coded[:, is_own])

    def points(rows: np.ndarray) -> np.ndarray:
        return fitted.cells.job.units.standardised(rows)[:, ~is_own]

    def fit() -> Voters:
        whole = points(expected_rows(fitted, with_std=False).coded)
        return Voters.of(indicators, whole, fitted.typed.table.values[:, j])

    voters = fitted.parts.fitted(f"voters of {j} for {fitted.options.method}", fit)
    return voters.likeliest(coded[:, is_own], points(coded), n_threads)
