"""The chance of each level of a category, calibrated on held-out cells."""

import numpy as np

from kernmend._models.categories import Indicators, Thresholds
from kernmend._models.expectation import Expected, expected_rows
from kernmend._models.fills import fill, implied_cells
from kernmend._models.table import FittedTable
from kernmend._tables.holdout import at_most_rows
from kernmend._tables.kinds import TypedTable

# A calibration adds a floor to each chance, and raises the sum to a power. Neither reorders them.
_POWERS, _FLOORS = 2 ** np.linspace(-1.5, 2, 15), np.array([0, 0.01, 0.03, 0.1, 0.3])
_MOST_JUDGED = 2000


def chances(
    fitted: FittedTable, j: int, new: TypedTable | None, expected: Expected | None = None
) -> np.ndarray:
    """Return a row of chances for each cell of a category, or of a column of zeros and ones.

    A known cell is certain of its level. The row is NaN for a level that the fit has not seen, and
    for a hole that a rule leaves empty.
    """
    implied = implied_cells(fitted, new)
    cells, coder = implied[:, j], _coder(fitted, j)
    out = np.where(cells[:, None] < len(coder.counts), cells[:, None] == _levels(coder), np.nan)
    holes = np.isnan(cells)
    if fitted.rules:
        holes &= ~fitted.rules.empty(implied)[:, j]
    if not holes.any():
        return out
    expected = expected or expected_rows(fitted, new, with_std=False)
    shares, wrong = (
        expected.coded[holes][:, fitted.coding.owners == j],
        np.full(holes.sum(), np.nan),
    )
    if fitted.panel is not None and j in fitted.coding.categories:
        values = None if new is None else fitted.without_outliers(new.table.values)
        wrong = fitted.panel.predict(new, values)[1][holes, j]
    found, served = _raw(coder, shares), ~np.isnan(wrong)
    if not served.all() and (fitted.panel is None or j not in fitted.panel.models):
        found = _calibrated(found, *fitted.parts.fitted(f"chances of {j}", lambda: _fit(fitted, j)))
    level = expected.mean[holes, j]
    if served.any():
        is_own = level[served, None] == _levels(coder)
        others = coder.counts * ~is_own + 1e-12
        others *= wrong[served, None] / others.sum(axis=1, keepdims=True)
        found[served] = np.where(is_own, 1 - wrong[served, None], others)
    if coder.has_rare:  # Similar rows choose among the rare levels, so their choice ranks first.
        rows, level = np.arange(len(found)), fill(fitted, new).mean[holes, j].astype(np.intp)
        _promote(found, rows[found[rows, level] < found.max(axis=1)], level, coder)
    out[holes] = found / found.sum(axis=1, keepdims=True)
    return out


def _promote(
    found: np.ndarray, rows: np.ndarray, level: np.ndarray, coder: Indicators | Thresholds
) -> None:
    """Give each row's `level` the greatest chance, out of that of the rare levels."""
    assert isinstance(coder, Indicators)
    is_rare = ~np.isin(_levels(coder), coder.common)
    top, rare = found[rows].max(axis=1), found[rows][:, is_rare].sum(axis=1)
    found[rows[:, None], is_rare] *= np.maximum(1 - top / rare, 0.1)[:, None]
    found[rows, level[rows]] = top * (1 + 1e-6)


def _coder(fitted: FittedTable, j: int) -> Indicators | Thresholds:
    if j in fitted.coding.categories:
        return fitted.coding.categories[j]
    cells = fitted.typed.table.values[:, j]
    return Indicators(np.arange(2), np.array([np.sum(cells == 0), np.sum(cells == 1)]))


def _levels(coder: Indicators | Thresholds) -> np.ndarray:
    return np.arange(len(coder.counts))


def _raw(coder: Indicators | Thresholds, shares: np.ndarray) -> np.ndarray:
    return coder.chances(shares.astype(float), _levels(coder))


def _calibrated(raw: np.ndarray, power: float, floor: float) -> np.ndarray:
    found = (raw + floor / raw.shape[1]) ** power * (raw > 0)
    return found / found.sum(axis=1, keepdims=True)


def _fit(fitted: FittedTable, j: int) -> tuple[float, float]:
    """Return the power and the floor under which the held-out cells are likeliest."""
    (rows, columns, guesses), coder = fitted.cells.held_out(), _coder(fitted, j)
    own = np.flatnonzero(fitted.coding.owners == j)
    at = np.isin(columns, own)
    rows, places = np.unique(rows[at], return_inverse=True)
    shares = np.full((len(rows), len(own)), np.nan)
    shares[places, columns[at] - own[0]] = guesses[at]
    used = at_most_rows(np.flatnonzero(~np.isnan(shares).any(axis=1)), _MOST_JUDGED)
    raw, truth = _raw(coder, shares[used]), fitted.typed.table.values[rows[used], j].astype(np.intp)

    def loss(point: tuple[float, float]) -> float:
        found = _calibrated(raw, *point)[np.arange(len(truth)), truth]
        # The prior keeps the chances as they are where few cells were held out.
        return float(4 * np.log(point[0]) ** 2 + point[1] - np.log(found + 1e-9).sum())

    return min(((float(power), float(floor)) for power in _POWERS for floor in _FLOORS), key=loss)
