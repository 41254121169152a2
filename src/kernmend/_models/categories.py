"""A category as indicator columns, and the most likely level of a filled row."""

from dataclasses import dataclass

import numpy as np

from kernmend._search.neighbours import tiles
from kernmend._search.squares import cross_squares

# All categories share this many indicators, and each may have the fewest.
MOST_INDICATORS, FEWEST_INDICATORS = 120, 8
_LEAST_CHANCE = 1e-3
_VOTERS = 10
_MOST_VOTING_ROWS = 10_000


@dataclass(frozen=True)
class Indicators:
    """One for each `common` level, most frequent first, and one for all the others, if any.

    Of only two, the first is left out, as the second implies it. `counts` are those of all levels.
    """

    common: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray, most: int) -> "Indicators":
        order = np.argsort(-counts, kind="stable")
        return cls(order if len(order) <= most else order[: most - 1], counts)

    @property
    def has_rare(self) -> bool:
        return len(self.common) < len(self.counts)

    @property
    def width(self) -> int:
        return 1 if len(self.counts) == 2 else len(self.common) + self.has_rare

    def encode(self, codes: np.ndarray) -> np.ndarray:
        """A level that was never seen says no more than a hole."""
        ones = codes[:, None] == self.common
        ones = np.column_stack([ones, ~ones.any(axis=1)]) if self.has_rare else ones
        return np.where(codes[:, None] < len(self.counts), ones[:, -self.width :], np.nan)

    def likeliest(self, shares: np.ndarray) -> np.ndarray:
        """Return the common level with the largest share."""
        return self.common[self._whole(shares)[:, : len(self.common)].round(6).argmax(axis=1)]

    def chances(self, shares: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return the chances of some levels. The rare ones divide their share by their counts."""
        shares, counts = self._whole(shares).clip(_LEAST_CHANCE, 1), self.counts.astype(float)
        places = np.full(len(counts), shares.shape[1] - 1)
        places[self.common] = np.arange(len(self.common))
        parts = counts / np.maximum(np.bincount(places, counts)[places], 1)
        return (shares / shares.sum(axis=1, keepdims=True))[:, places[levels]] * parts[levels]

    def _whole(self, shares: np.ndarray) -> np.ndarray:
        return np.column_stack([1 - shares, shares]) if len(self.counts) == 2 else shares


@dataclass(frozen=True)
class Thresholds:
    """For an ordered category: whether a cell lies above each of the levels in `cuts`."""

    cuts: np.ndarray
    counts: np.ndarray
    has_rare = False

    @classmethod
    def of(cls, counts: np.ndarray, most: int) -> "Thresholds":
        cuts = np.linspace(0, max(len(counts) - 2, 0), min(most, max(len(counts) - 1, 1)))
        return cls(cuts.round().astype(np.intp), counts)

    @property
    def width(self) -> int:
        return len(self.cuts)

    def encode(self, codes: np.ndarray) -> np.ndarray:
        return np.where(codes[:, None] < len(self.counts), codes[:, None] > self.cuts, np.nan)

    def likeliest(self, shares: np.ndarray) -> np.ndarray:
        """Return the median level, which is the likeliest one wherever one has a majority."""
        below = self.chances(shares, np.arange(len(self.counts))).cumsum(axis=1)
        return np.sum(below.round(6) < 0.5, axis=1)

    def chances(self, shares: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The levels between two cuts divide its share by their counts."""
        above = np.pad(-np.sort(-shares.clip(0, 1)), ((0, 0), (1, 1)), constant_values=(1, 0))
        places = np.searchsorted(self.cuts, np.arange(len(self.counts)))
        totals = np.bincount(places, self.counts, self.width + 1)
        steps = np.maximum(-np.diff(above), _LEAST_CHANCE) * (totals > 0)
        steps /= steps.sum(axis=1, keepdims=True)
        return steps[:, places[levels]] * (self.counts / np.maximum(totals, 1)[places])[levels]


@dataclass(frozen=True)
class Voters:
    """Rows that observe a category. Their votes divide the share of its rare levels."""

    indicators: Indicators
    points: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, indicators: Indicators, points: np.ndarray, codes: np.ndarray) -> "Voters":
        rows = np.flatnonzero(~np.isnan(codes))
        rows = np.random.default_rng(0).permutation(rows)[:_MOST_VOTING_ROWS]
        return cls(indicators, points[rows], codes[rows].astype(np.intp))

    def likeliest(self, shares: np.ndarray, points: np.ndarray, n_threads: int) -> np.ndarray:
        best, k = self.indicators.likeliest(shares), min(_VOTERS, len(self.codes))
        weights = 1 / np.arange(1, k + 1)
        for rows in tiles(np.arange(len(points)), len(self.codes)):
            squares = cross_squares(points[rows], self.points, n_threads).round(9)
            near = np.argpartition(squares, k - 1, axis=1)[:, :k]
            order = np.take_along_axis(squares, near, 1).argsort(axis=1, kind="stable")
            codes = self.codes[np.take_along_axis(near, order, 1)]
            rare = ~np.isin(codes, self.indicators.common)
            votes = (codes[:, :, None] == codes[:, None]) @ weights * rare
            share = shares[rows, -1] * votes.max(axis=1) / (rare @ weights + weights[-1])
            wins = rare.any(axis=1) & (share > shares[rows, :-1].max(axis=1))
            best[rows[wins]] = codes[wins, votes[wins].argmax(axis=1)]
        return best
