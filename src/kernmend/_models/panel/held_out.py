"""Held-out cells in runs like the table's own gaps, and what the row alone says of them."""

import numpy as np

from kernmend._models.panel.columns import Signals

_SHARE = 0.12
_NEIGHBOURS = 8
_MOST_DONORS = 1000


def hide_like(holes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mark observed cells under shifted copies of the holes, whose rows are in order of time.

    All columns are shifted alike, so a gap in whole rows hides whole rows.
    """
    n = len(holes)
    hidden, chances = np.zeros(holes.shape, bool), rng.random(n)
    shifts = rng.integers(1, max(n, 2), int(_SHARE * n) + 1)
    for j, column in enumerate(holes.T):
        if not len(rows := np.flatnonzero(column)):
            hidden[:, j] = rng.random(n) < _SHARE
            continue
        copies = _SHARE * n / len(rows)
        firsts = np.maximum.accumulate(np.where(np.diff(rows, prepend=-2) > 1, rows, 0))
        rows = rows[chances[firsts] < max(copies, 0.3)]
        hidden[(rows[:, None] + shifts[: max(round(copies), 1)]) % n, j] = True
    return hidden & ~holes


def nearest_cells(
    signals: Signals, features: np.ndarray, cells: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """For each of `rows`, return the observed `cells` of the rows that are most like it."""
    donors = np.flatnonzero(~np.isnan(cells))
    donors = donors[:: -(-len(donors) // _MOST_DONORS)]
    asked = signals.scores[rows][:, features]
    known, given = ~np.isnan(asked), signals.completed[donors][:, features]
    distances = known @ np.square(given).T - 2 * np.nan_to_num(asked) @ given.T
    count = min(_NEIGHBOURS, len(donors))
    return cells[donors[np.argpartition(distances, count - 1, axis=1)[:, :count]]]
