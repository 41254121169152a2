"""Rows in the order of their groups and times."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Layout:
    """The table's `rows` that have a group and a time, sorted by both. Groups count from 0."""

    rows: np.ndarray
    groups: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, groups: np.ndarray, times: np.ndarray) -> "Layout":
        rows = np.flatnonzero((groups >= 0) & ~np.isnan(times))
        rows = rows[np.lexsort((times[rows], groups[rows]))]
        return cls(rows, groups[rows], times[rows])

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, places: np.ndarray) -> "Layout":
        return Layout(self.rows[places], self.groups[places], self.times[places])

    @cached_property
    def starts(self) -> np.ndarray:
        return np.diff(self.groups, prepend=-1) != 0

    @cached_property
    def gaps(self) -> np.ndarray:
        """The time since the row before, and infinity where a group starts."""
        return np.where(self.starts, np.inf, np.diff(self.times, prepend=0))

    @cached_property
    def moments(self) -> np.ndarray:
        """The rank of each row's time among the distinct times."""
        return np.unique(self.times, return_inverse=True)[1]

    def usual_gap(self) -> float:
        """Return the typical step: a mean, as months differ in length."""
        gaps = self.gaps[(self.gaps > 0) & ~self.starts]
        if not len(gaps):
            return 1.0
        middle = np.quantile(gaps, 0.5, method="lower")
        return float(gaps[np.abs(gaps - middle) <= middle / 5].mean())

    def before(self, seen: np.ndarray) -> np.ndarray:
        """Return the place of the last seen row before each in its group, or -1."""
        places = np.maximum.accumulate(np.where(seen, np.arange(len(self)), -1))
        places = np.append(-1, places[:-1])
        return np.where(self.groups[places] == self.groups, places, -1)

    def after(self, seen: np.ndarray) -> np.ndarray:
        """Return the place of the first seen row after each in its group, or -1."""
        places = np.minimum.accumulate(np.where(seen, np.arange(len(self)), len(self))[::-1])
        places = np.append(places[::-1][1:], len(self))
        places[places == len(self)] = -1
        return np.where(self.groups[places] == self.groups, places, -1)

    def running_sum(self, terms: np.ndarray) -> np.ndarray:
        """Return the sum of each group's terms up to each row."""
        sums = np.cumsum(terms, axis=0)
        return sums - (sums - terms)[self.starts][np.cumsum(self.starts) - 1]

    def group_means(self, columns: np.ndarray, past_only: bool) -> np.ndarray:
        """Return the means of each row's group; with `past_only`, of its rows up to this one."""
        firsts, places = np.flatnonzero(self.starts), np.cumsum(self.starts) - 1
        if not past_only:
            sizes = np.diff(firsts, append=len(self))
            return (np.add.reduceat(columns, firsts) / sizes[:, None])[places]
        return self.running_sum(columns) / self.running_sum(np.ones((len(self), 1)))

    def is_constant(self, cells: np.ndarray) -> bool:
        """Whether the observed cells agree within each group, and some group has several."""
        before = self.before(seen := ~np.isnan(cells))
        pairs = seen & (before >= 0)
        return bool(pairs.any() and (cells[pairs] == cells[before[pairs]]).all())

    def sample(self, most: int) -> np.ndarray:
        """Return the places of about `most` rows: whole groups, or stretches of long ones."""
        if len(self) <= most:
            return np.arange(len(self))
        within = self.running_sum(np.ones(len(self), int)) - 1
        pieces = np.cumsum(within % (most // 8) == 0) - 1
        n_pieces = pieces[-1] + 1
        chosen = np.random.default_rng(0).permutation(n_pieces) < n_pieces * most / len(self)
        return np.flatnonzero(chosen[pieces])
