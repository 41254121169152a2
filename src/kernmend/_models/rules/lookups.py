"""Cells that follow from another column, as a state does from a city and a name from an ID."""

from dataclasses import dataclass

import numpy as np

from kernmend._models.rules.evidence import is_beyond_chance

_SCREENED_ROWS, _SCREENED_PAIRS, _COMPARED_COLUMNS = 5000, 256, 32
_FEWEST_REPEATS = 5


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
    values: np.ndarray,
    times: np.ndarray,
    sources: list[int],
    is_expected: np.ndarray,
    medians: np.ndarray,
) -> list[Lookup]:
    """Try `sources` against all targets. `is_expected` marks the pairs that need no evidence."""
    found, n_targets = [], len(medians)
    for source, expected in zip(sources, is_expected, strict=True):
        first, second = (values[rows, :n_targets] for rows in _equal_pairs(values[:, source]))
        may_follow = ((first == second) & (np.abs(first - medians) > 0)).any(axis=0)
        may_follow &= ~((first < second) | (first > second)).any(axis=0)
        may_follow[source : source + 1] = False
        for target in np.flatnonzero(may_follow | expected).tolist():
            rule = Lookup.of(values, times, source, target)
            if (np.abs(rule.implied(values) - values[:, target]) > 0).any():
                continue
            if expected[target] or _is_shown(rule, values, len(sources) * n_targets):
                found.append(rule)
    return found


def _equal_pairs(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return some pairs of rows that have the same key."""
    for stride in dict.fromkeys([len(keys) // _SCREENED_ROWS + 1, 1]):
        order = stride * np.argsort(keys[::stride], kind="stable")
        pairs = np.flatnonzero(keys[order[1:]] == keys[order[:-1]])
        if len(pairs) >= _SCREENED_PAIRS:
            break
    pairs = pairs[:: len(pairs) // _SCREENED_PAIRS + 1]
    return order[pairs], order[pairs + 1]


def _is_shown(rule: Lookup, values: np.ndarray, n_tried: int) -> bool:
    """A key's further rows count by how rare their cell is. Copies of a row do not count."""
    rows = np.flatnonzero(~np.isnan(values[:, rule.source] + values[:, rule.target]))
    rows = rows[np.argsort(values[rows, rule.source], kind="stable")]
    _, codes, counts = np.unique(values[rows, rule.target], return_inverse=True, return_counts=True)
    is_repeat = np.diff(values[rows, rule.source]) == 0
    if len(rule.keys) > len(rows) / 3 and values.shape[1] > 2:
        others = values[rows, :: values.shape[1] // _COMPARED_COLUMNS + 1]
        is_repeat &= (np.abs(np.diff(others, axis=0)) > 0).any(axis=1)
    repeats = codes[1:][is_repeat]
    # In a column of mostly one value, that value's repeats say little of the rest.
    if np.sum(repeats != counts.argmax()) < max(_FEWEST_REPEATS, (len(rows) - counts.max()) / 4):
        return False
    return bool(is_beyond_chance(-np.log(counts[repeats] / len(rows)).sum(), n_tried))
