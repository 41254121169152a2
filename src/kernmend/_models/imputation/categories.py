"""A category as indicator columns, and the most likely level of a filled row."""

from dataclasses import dataclass

import numpy as np

from kernmend._search.neighbours import tiles
from kernmend._search.squares import cross_squares

# All categories share this many indicators, and each may have the fewest.
MOST_INDICATORS, FEWEST_INDICATORS = 120, 8
_VOTERS = 10
_MOST_VOTING_ROWS = 10_000


@dataclass(frozen=True)
class Indicators:
    """One for each `common` level, most frequent first, and one for all the others, if any.

    Of only two, the first is left out, as the second implies it.
    """

    common: np.ndarray
    n_levels: int

    @classmethod
    def of(cls, codes: np.ndarray, most: int) -> "Indicators":
        counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp))
        order = np.argsort(-counts, kind="stable")
        return cls(order if len(order) <= most else order[: most - 1], len(order))

    @property
    def has_rare(self) -> bool:
        return len(self.common) < self.n_levels

    @property
    def width(self) -> int:
        return 1 if self.n_levels == 2 else len(self.common) + self.has_rare

    def encode(self, codes: np.ndarray) -> np.ndarray:
        """A level that was never seen says no more than a hole."""
        ones = codes[:, None] == self.common
        ones = np.column_stack([ones, ~ones.any(axis=1)]) if self.has_rare else ones
        return np.where(codes[:, None] < self.n_levels, ones[:, -self.width :], np.nan)

    def likeliest(self, shares: np.ndarray) -> np.ndarray:
        """Return the common level with the largest share."""
        shares = np.column_stack([1 - shares, shares]) if self.n_levels == 2 else shares
        return self.common[shares[:, : len(self.common)].round(9).argmax(axis=1)]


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
