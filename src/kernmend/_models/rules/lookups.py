"""Cells that follow from another column, as a state does from a city and a name from an ID."""

from dataclasses import dataclass

import numpy as np

from kernmend._models.rules.evidence import is_beyond_chance

_SCREENED_PAIRS = 100
_FEWEST_REPEATS = 8


@dataclass(frozen=True)
class Lookup:
    """Wherever both were observed, the sorted `keys` of `source` went with `cells` of `target`.

    `since` is the earliest time at which each pair was seen.
    """

    source: int
    target: int
    keys: np.ndarray
    cells: np.ndarray
    since: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, times: np.ndarray, source: int, target: int) -> "Lookup":
        """Take the first cell that each key went with."""
        rows = np.flatnonzero(~np.isnan(values[:, source] + values[:, target]))
        rows = rows[np.argsort(times[rows], kind="stable")]
        keys, firsts = np.unique(values[rows, source], return_index=True)
        return cls(source, target, keys, values[rows[firsts], target], times[rows[firsts]])

    def implied(self, values: np.ndarray, times: np.ndarray | float = np.inf) -> np.ndarray:
        """Return the target's cell of each row, or NaN if its key was not seen by then."""
        if not len(self.keys):
            return np.full(len(values), np.nan)
        places = np.searchsorted(self.keys, values[:, self.source]).clip(max=len(self.keys) - 1)
        is_known = (self.keys[places] == values[:, self.source]) & ~(self.since[places] > times)
        return np.where(is_known, self.cells[places], np.nan)


def find_lookups(
    values: np.ndarray, times: np.ndarray, sources: list[int], is_expected: np.ndarray
) -> list[Lookup]:
    """Try `sources` against all targets. `is_expected` marks the pairs that need no evidence."""
    found, n_targets = [], is_expected.shape[1]
    for source, expected in zip(sources, is_expected, strict=True):
        order = np.argsort(given := values[:, source], kind="stable")
        pairs = np.flatnonzero(given[order[1:]] == given[order[:-1]])
        pairs = pairs[:: len(pairs) // _SCREENED_PAIRS + 1]
        differences = values[order[pairs], :n_targets] - values[order[pairs + 1], :n_targets]
        may_follow = ~(np.abs(differences) > 0).any(axis=0) & (differences == 0).any(axis=0)
        may_follow[source : source + 1] = False
        for target in np.flatnonzero(may_follow | expected).tolist():
            rule, cells = Lookup.of(values, times, source, target), values[:, target]
            if (np.abs(rule.implied(values) - cells) > 0).any():
                continue
            if expected[target] or _is_shown(rule, values, len(sources) * n_targets):
                found.append(rule)
    return found


def _is_shown(rule: Lookup, values: np.ndarray, n_tried: int) -> bool:
    """A key's further rows count by how rare their cell is. Copies of a row do not count."""
    rows = values[~np.isnan(values[:, rule.source] + values[:, rule.target])]
    if len(rows) - len(rule.keys) < _FEWEST_REPEATS:
        return False
    order = np.lexsort((rows[:, rule.source],))
    given, (_, codes, counts) = rows[order, rule.source], np.unique(
        rows[order, rule.target], return_inverse=True, return_counts=True
    )
    differs = (np.abs(np.diff(rows[order], axis=0)) > 0).any(axis=1)
    repeats = codes[1:][(given[1:] == given[:-1]) & (differs | (values.shape[1] == 2))]
    # In a column of mostly one value, that value's repeats say little of the rest.
    rare = repeats[repeats != counts.argmax()]
    is_common = len(rare) >= max(_FEWEST_REPEATS, (len(rows) - counts.max()) / 4)
    return is_common and bool(is_beyond_chance(-np.log(counts[repeats] / len(rows)).sum(), n_tried))
