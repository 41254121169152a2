"""Bounds on the unknown entries of a completion, held by a primal-dual logarithmic barrier."""

import numpy as np

# An entry starts this far inside its bounds, or half way between them.
_INSIDE = 0.1
_SHARE_TO_BOUNDARY = 0.99
_FALL = 0.1


class BoundBarrier:
    """Adds `weight * sum(log(gaps))` to half the log-determinant, and lets that weight fall.

    Entries are on the correlation scale. The gaps are kept apart from them, because they become
    smaller than the entries' rounding. `values` are moved inside the bounds, in place.
    """

    def __init__(
        self, values: np.ndarray, lower: np.ndarray, upper: np.ndarray, n: int, tol: float
    ) -> None:
        below, above = np.flatnonzero(lower > -1), np.flatnonzero(upper < 1)
        self._size, self._entries = len(values), np.concatenate([below, above])
        self._signs = np.repeat([1.0, -1.0], [len(below), len(above)])
        self.count = len(self._entries)
        lower, upper = np.where(lower > -1, lower, -2), np.where(upper < 1, upper, 2)
        margin = np.minimum((upper - lower) / 2, _INSIDE)
        np.clip(values, lower + margin, upper - margin, out=values)
        gaps = np.concatenate([(values - lower)[below], (upper - values)[above]])
        self._gaps = np.maximum(gaps, margin.take(self._entries))
        # A bound that the maximum only touches is missed by the square root of the weight.
        self._least = max(tol / 100, 1e-10) ** 2
        self.weight = min(n / self.count, 1) / 2 if self.count else 0.0
        self._forces = self.weight / self._gaps

    @property
    def is_negligible(self) -> bool:
        return self.weight <= self._least

    def reduce_weight(self) -> None:
        self.weight = max(min(_FALL * self.weight, self.weight**1.25), self._least)

    def gradient(self) -> np.ndarray:
        return np.bincount(self._entries, self._signs * self.weight / self._gaps, self._size)

    def curvature(self) -> np.ndarray:
        return np.bincount(self._entries, self._forces / self._gaps, self._size)

    def rates(self, step: np.ndarray) -> np.ndarray:
        """The relative change of each gap along a step."""
        return self._signs * step[self._entries] / self._gaps

    def follow(self, rates: np.ndarray, share: float) -> None:
        change = self.weight / self._gaps - self._forces * (1 + rates)
        self._forces = np.maximum(self._forces + change, (1 - _SHARE_TO_BOUNDARY) * self._forces)
        self._gaps = self._gaps * (1 + share * rates)
