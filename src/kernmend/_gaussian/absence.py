"""Holes in a whole group of replicates, where the thing measured is absent and not just missed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

# Columns that correlate this much are replicates.
_REPLICATES = 0.8
# An absent cell is no higher than this quantile of its column.
_LOW_QUANTILE = 0.02
_ROUNDS, _MOST_PARTNERS = 10, 5


@dataclass(frozen=True)
class Absence:
    """Each column's closest `partners`, and the `level` of an absent cell.

    A column is absent along with its first partner, its first two and so on, or with
    any other holes of its row.
    `shares` says how often each happens. It is zero for a column without replicates.
    """

    partners: np.ndarray
    shares: np.ndarray
    level: np.ndarray

    @classmethod
    def fit(
        cls, data: np.ndarray, chances: np.ndarray, covariance: np.ndarray, graded: np.ndarray
    ) -> "Absence":
        """`chances` are those of each cell to be missed although it is present."""
        (n, p), scale = data.shape, covariance.diagonal() ** -0.5
        likeness = np.where(graded, covariance * scale * scale[:, None], -1) - 3 * np.eye(p)
        partners = np.argsort(-likeness, axis=1)[:, : min(_MOST_PARTNERS, p - 1)]
        is_replicate = graded & (likeness.max(axis=1) > _REPLICATES) & (graded.sum() > 2)
        level, shares = np.zeros(p), np.zeros((partners.shape[1] + 1, 1, p))
        if is_replicate.any():
            level[is_replicate] = np.nanquantile(data[:, is_replicate], _LOW_QUANTILE, axis=0)
            ratios = np.array([*_likelihood_ratios(np.isnan(data), chances, partners)])[
                ..., is_replicate
            ]
            # EM, from and never below one case in the whole table.
            found = least = np.full(1, 2 / (n * p))
            for _ in range(_ROUNDS):
                odds = found * ratios
                found = np.maximum(np.mean(odds / (1 + odds.sum(0)), 1, keepdims=True), least)
            shares[..., is_replicate] = found
        return cls(partners, shares, level)

    def chance(self, holes: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """Return that of each cell to be absent."""
        if not self.shares.any():
            return np.zeros(holes.shape)
        ratios = _likelihood_ratios(holes, chances, self.partners)
        odds = np.zeros(holes.shape)
        for share, ratio in zip(self.shares, ratios, strict=True):
            odds += share * ratio
        return odds / (1 + odds)


def _likelihood_ratios(
    holes: np.ndarray, chances: np.ndarray, partners: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield how much likelier each kind of absence makes the holes than chance does."""
    surprise = np.where(holes, -np.log(np.maximum(chances, 1e-12)), -np.inf)
    together = surprise
    for partner in partners.T:
        together = together + surprise[:, partner]
        yield np.exp(np.minimum(together, 100))
    counts, p = holes.sum(axis=1, keepdims=True), holes.shape[1]
    # Any number of holes is as likely as another, and so is any set of that number.
    any_set = special.betaln(counts + 1, p - counts + 1) + np.sum(surprise, 1, where=holes)[:, None]
    yield np.where(holes & (counts > 2), np.exp(np.minimum(any_set, 100)), 0)
