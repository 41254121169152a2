"""A table that is too long to hold: the rows to fit on, and those that are filled together."""

from dataclasses import replace

import numpy as np

from kernmend._models.panel.keys import Key
from kernmend._models.table import FittedTable

_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 100_000, 2000, 2**21
# No group takes more than one of this many shares of the sample, unless there are fewer groups.
_FEWEST_GROUPS = 50
# The fit knows a category with so few levels, or so many rows of each, and needs no other rows.
_FEW_LEVELS, _MANY_ROWS = 20, 200


def sample_size(n_columns: int) -> int:
    """Return how many rows to fit on. A table with no more is fitted whole."""
    return int(np.clip(_MOST_CELLS // max(n_columns, 1), _FEWEST_ROWS, _MOST_ROWS))


def sampled_rows(n_rows: int, n_columns: int, rng: np.random.Generator) -> np.ndarray:
    """Return the ascending positions of a draw from all rows."""
    if n_rows <= (size := sample_size(n_columns)):
        return np.arange(n_rows)
    return np.sort(rng.choice(n_rows, size, replace=False))


def sampled_groups(
    sizes: np.ndarray, n_columns: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return where the sample starts and stops among each group's own rows.

    A group is taken whole or not at all, but a very long one gives one stretch of its rows.
    """
    if sizes.sum() <= (size := sample_size(n_columns)):
        return np.zeros_like(sizes), sizes
    order = rng.permutation(len(sizes))
    lengths = np.minimum(sizes, size // min(len(sizes), _FEWEST_GROUPS))
    lengths[order[np.cumsum(lengths[order]) > size]] = 0
    starts = rng.integers(sizes - lengths + 1)
    return starts, starts + lengths


def keys_in_use(fitted: FittedTable) -> tuple[Key, ...] | None:
    """Return the keys of the groups whose rows fill each other. A time alone needs none."""
    if fitted.panel is not None:
        return fitted.panel.groups.keys
    if not (rules := fitted.rules) or not rules.lookups:
        return None
    typed, rule = fitted.typed, max(rules.lookups, key=lambda each: len(each.keys))
    if rule.source >= len(typed.used):
        return rules.identifiers[rule.source - len(typed.used)].keys
    key = Key(typed.positions[rule.source], typed.used[rule.source].name)
    is_known = len(rule.keys) <= max(_FEW_LEVELS, typed.table.shape[0] / _MANY_ROWS)
    return None if is_known else (key,)


def for_pieces(fitted: FittedTable) -> FittedTable:
    """Return the model that learns from a piece of a table only if that holds whole groups."""
    if keys_in_use(fitted) is not None or not fitted.rules:
        return fitted
    parts = {**fitted.parts, "rules": replace(fitted.rules, learns_from_new_rows=False)}
    return FittedTable(fitted.typed, fitted.options, fitted.resources, parts)
