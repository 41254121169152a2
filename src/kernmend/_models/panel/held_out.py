"""Held-out cells in runs like the table's own gaps, and what the row alone says of them."""

import numpy as np

from kernmend._models.panel.columns import ALONE, Quantity, Signals, carried
from kernmend._models.panel.layout import Layout
from kernmend._models.panel.model import Panel

_SHARE = 0.12
_NEIGHBOURS = 8
_MOST_DONORS, _MOST_ROWS = 1000, 5000
_ENOUGH_CELLS, _MOST_FOLDS = 250, 6


def held_out_errors(
    panel: Panel, layout: Layout, cells: np.ndarray, is_level: np.ndarray, rng: np.random.Generator
) -> dict[int, np.ndarray]:
    """Return rows of absolute errors for each column that has held-out cells.

    The first is the model's. The second is the same in deviations or, for a state, that of the
    group's vote. The others are of stand-ins for the model of the cells, which see only the row.
    """
    sample = layout.sample(_MOST_ROWS)
    layout, cells = layout.take(sample), cells[sample]
    found: dict[int, np.ndarray] = {}
    for _ in range(_MOST_FOLDS):
        wanted = [j for j in panel.models if j not in found or found[j].shape[1] < _ENOUGH_CELLS]
        if not wanted:
            break
        hidden = hide_like(np.isnan(cells), rng)
        shown = np.where(hidden, np.nan, cells)
        signals = panel.signals(layout, shown)
        for j in wanted:
            if not len(rows := np.flatnonzero(hidden[:, j])) or np.isnan(shown[:, j]).all():
                continue
            if isinstance(model := panel.models[j], Quantity):
                errors = _quantity_errors(model, signals, rows, cells[rows, j])
            else:
                errors = np.abs(_state_guesses(signals, j, shown[:, j], rows) - cells[rows, j])
                errors = (np.sign(errors) if is_level[j] else errors)[:, ~np.isnan(errors[0])]
            if errors.size:
                found[j] = np.hstack([found[j], errors]) if j in found else errors
    return found


def _quantity_errors(
    model: Quantity, signals: Signals, rows: np.ndarray, truth: np.ndarray
) -> np.ndarray:
    scores, deviations, sides = model.predict(signals, rows)
    process, everywhere = model.process, np.arange(len(signals.layout))
    linear = model.from_row(signals, everywhere, with_time=False)[0]
    rest = signals.scores[:, model.signal] - linear
    local = np.median(_nearest_cells(signals, model.similar, rest, rows), axis=1)
    errors = [process.cells(x) - truth for x in (scores, linear[rows], linear[rows] + local)]
    errors.insert(1, (scores - process.scores(truth)) / deviations)
    return np.abs(errors)[:, sides != ALONE]


def _state_guesses(signals: Signals, j: int, cells: np.ndarray, rows: np.ndarray) -> np.ndarray:
    guesses = [carried(cells, signals.layout, signals.past_only, by)[rows] for by in (False, True)]
    own = np.flatnonzero(signals.owners == j)
    similar = signals.most_related(own[0], len(cells), False) if len(own) else own
    nearest = _nearest_cells(signals, similar, cells, rows)
    winners = (nearest[:, :, None] == nearest[:, None]).sum(axis=2).argmax(axis=1)
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    commonest = np.full(len(rows), values[counts.argmax()])
    return np.array([*guesses, commonest, nearest[np.arange(len(rows)), winners]])


def hide_like(holes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mark observed cells under shifted copies of the holes, whose rows are in order of time.

    All columns are shifted alike, so a gap in whole rows hides whole rows.
    """
    n = len(holes)
    hidden, chances = np.zeros(holes.shape, bool), rng.random(n)
    shifts = rng.integers(1, max(n, 2), int(_SHARE * n) + 1)
    for j, column in enumerate(holes.T):
        if not len(rows := np.flatnonzero(column)):
            # New rows may lack single cells, or all.
            hidden[:, j] = np.minimum(rng.random(n), chances) < _SHARE / 2
            continue
        copies = _SHARE * n / len(rows)
        firsts = np.maximum.accumulate(np.where(np.diff(rows, prepend=-2) > 1, rows, 0))
        rows = rows[chances[firsts] < max(copies, 0.3)]
        hidden[(rows[:, None] + shifts[: max(round(copies), 1)]) % n, j] = True
    return hidden & ~holes


def _nearest_cells(
    signals: Signals, features: np.ndarray, cells: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """For each of `rows`, return the observed `cells` of the rows that are most like it."""
    # In the order of their groups, tied donors would all come from the first few.
    donors = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(cells)))[:_MOST_DONORS]
    asked = signals.scores[rows][:, features]
    known, given = ~np.isnan(asked), signals.completed[donors][:, features]
    distances = known @ np.square(given).T - 2 * np.nan_to_num(asked) @ given.T
    count = min(_NEIGHBOURS, len(donors))
    return cells[donors[np.argpartition(distances, count - 1, axis=1)[:, :count]]]
