"""Cells that follow from another column, as a state follows from a city."""

from dataclasses import dataclass

import numpy as np

from kernmend._tables.holdout import at_most_rows

# A rule must repeat itself this often, other than by giving the commonest value.
_FEWEST_REPEATS = 15
_MOST_PAIRS = 5000
_SCREENED_ROWS = 300


@dataclass(frozen=True)
class Rule:
    """Wherever both were observed, `keys` in column `source` went with `cells` in `target`."""

    source: int
    target: int
    keys: np.ndarray
    cells: np.ndarray

    @classmethod
    def between(cls, values: np.ndarray, source: int, target: int) -> "Rule | None":
        both = values[:, [source, target]]
        given, found = both[~np.isnan(both).any(axis=1)].T
        keys, firsts, places = np.unique(given, return_index=True, return_inverse=True)
        holds = np.array_equal(found[firsts][places], found)
        return cls(source, target, keys, found[firsts]) if holds else None

    def repeats(self, values: np.ndarray) -> int:
        given, found = values[:, self.source], values[:, self.target]
        found = found[~np.isnan(given) & ~np.isnan(found)]
        cells, counts = np.unique(found, return_counts=True)
        usual = cells[counts.argmax()] if len(cells) else np.nan
        return int(np.sum(found != usual) - np.sum(self.cells != usual))


def find_rules(values: np.ndarray, is_category: np.ndarray) -> list[Rule]:
    """Look between the categories and all other columns, unless the pairs are too many."""
    if is_category.sum() * len(is_category) > _MOST_PAIRS:
        return []
    sample, rules = at_most_rows(values, _SCREENED_ROWS), []
    pairs = {(int(j), k) for j in np.flatnonzero(is_category) for k in range(len(is_category))}
    for source, target in sorted(pairs | {pair[::-1] for pair in pairs}):
        if source != target and Rule.between(sample, source, target):
            rule = Rule.between(values, source, target)
            rules += [rule] if rule and rule.repeats(values) >= _FEWEST_REPEATS else []
    return rules


def with_implied(values: np.ndarray, rules: list[Rule]) -> np.ndarray:
    """Return the table with the holes filled that the rules decide from observed cells."""
    filled = values.copy() if rules else values
    for rule in rules:
        given = values[:, rule.source]
        places = np.searchsorted(rule.keys, given).clip(max=len(rule.keys) - 1)
        rows = np.isnan(filled[:, rule.target]) & (rule.keys[places] == given)
        filled[rows, rule.target] = rule.cells[places[rows]]
    return filled
