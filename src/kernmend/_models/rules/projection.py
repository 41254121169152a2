"""Move fills as little as their variances allow, until they keep relations, orders and bounds."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from kernmend._models.imputation.legal import Legal
from kernmend._models.rules.orders import Order
from kernmend._models.rules.relations import Relation

_ROWS_AT_ONCE = 4096


def project(
    estimate: np.ndarray,
    std: np.ndarray,
    holes: np.ndarray,
    relations: list[Relation],
    orders: list[Order],
    legal: Legal,
) -> None:
    """Update `estimate` and `std` in the `holes` of the rules' columns, which end up legal."""
    sets = [r.columns.tolist() for r in relations] + [[o.lower, o.upper] for o in orders]
    links = np.array([(columns[0], j) for columns in sets for j in columns]).T
    graph = sparse.coo_array((np.ones(links.shape[1]), links), (holes.shape[1],) * 2)
    parts = connected_components(graph, directed=False)[1]
    for part in np.unique(parts[links[0]]):
        columns = np.flatnonzero(parts == part)
        own = [r for r in relations if parts[r.columns[0]] == part]
        system = _System.of(columns, own, [o for o in orders if parts[o.lower] == part], legal)
        rows = np.flatnonzero(holes[:, columns].any(axis=1))
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            at = np.ix_(rows[start : start + _ROWS_AT_ONCE], columns)
            estimate[at], std[at] = system.solve(estimate[at], std[at], holes[at])


@dataclass(frozen=True)
class _System:
    """The rules of some connected `columns`, by their places among those."""

    columns: np.ndarray
    weights: np.ndarray
    totals: np.ndarray
    noises: np.ndarray
    decimals: dict[int, int]
    orders: list[Order]
    legal: Legal

    @classmethod
    def of(
        cls, columns: np.ndarray, relations: list[Relation], orders: list[Order], legal: Legal
    ) -> "_System":
        weights = np.zeros((len(relations), len(columns)))
        for row, relation in zip(weights, relations, strict=True):
            row[np.searchsorted(columns, relation.columns)] = relation.weights
        totals, noises = np.array([(r.total, r.noise) for r in relations]).reshape(-1, 2).T
        places = {j: place for place, j in enumerate(columns.tolist())}
        orders = [Order(places[o.lower], places[o.upper], o.margin) for o in orders]
        decimals = {j: r.decimals for r in relations if r.decimals for j in r.columns.tolist()}
        return cls(columns, weights, totals, noises, decimals, orders, legal)

    def solve(
        self, cells: np.ndarray, std: np.ndarray, holes: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        given = np.where(holes, std, 0).astype(float)
        spreads = np.where(holes, given.clip(1e-9 * np.abs(cells) + 1e-300), 0)
        cells, std = cells.astype(float), given
        low, high = (
            np.tile(x[self.columns], (len(cells), 1)) for x in (self.legal.low, self.legal.high)
        )
        if len(self.weights):
            inverse, scales = self._inverse(spreads)
            left = 1 - np.einsum("nkr,rk,nk,nr->nk", inverse, self.weights, spreads, 1 / scales)
            rounding = np.square(inverse * (self.noises / scales)[:, None]).sum(axis=2)
            std = spreads * np.sqrt(np.where(left < 1e-9, 0, left) + rounding)
            # A value in other units holds beyond the observed range, and so beyond its sign.
            is_converted = self.weights[np.count_nonzero(self.weights, axis=1) == 2].any(axis=0)
            is_free = is_converted & (left < 1e-9) & holes
            low = np.where(is_free, self.legal.given_low[self.columns], low)
            high = np.where(is_free, self.legal.given_high[self.columns], high)
        is_time = self.legal.is_time[self.columns]
        cells = np.where(holes, cells.clip(low, high), cells)
        low[:, is_time], high[:, is_time] = -np.inf, np.inf
        low, high = np.where(holes, low, cells), np.where(holes, high, cells)
        self._narrow(low, high)
        with np.errstate(over="ignore"):
            std = np.minimum(std, (high - low) / 2)
        for _ in range(3 if self.orders else 1):
            self._part(cells, spreads)
            self._balance(cells, spreads, low, high)
        # Settle one column after the other, so that the later ones make up for the earlier.
        is_stepped = [
            j in self.legal.steps or j in self.legal.choices for j in self.columns.tolist()
        ]
        for k in np.argsort(np.logical_not(is_stepped), kind="stable"):
            rows = holes[:, k]
            before = cells[:, k].copy()
            nearest = (
                np.round(before, self.decimals[j])
                if (j := self.columns[k]) in self.decimals
                else before
            )
            nearest = self.legal.on_grid(j, nearest.clip(low[:, k], high[:, k]))
            cells[rows, k] = low[rows, k] = high[rows, k] = nearest[rows]
            spreads[:, k] = 0
            self._narrow(low, high)
            if (cells[:, k] != before).any():
                self._balance(cells, spreads, low, high)
        return cells, std

    def _narrow(self, low: np.ndarray, high: np.ndarray) -> None:
        """Pass bounds along the orders. Where they conflict, a cell's own bounds win."""
        for order in self.orders:
            k = order.upper
            low[:, k] = np.maximum(
                low[:, k], np.minimum(low[:, order.lower] + order.margin, high[:, k])
            )
        for order in reversed(self.orders):
            k = order.lower
            high[:, k] = np.minimum(
                high[:, k], np.maximum(high[:, order.upper] - order.margin, low[:, k])
            )

    def _part(self, cells: np.ndarray, spreads: np.ndarray) -> None:
        """Move two fills that are in the wrong order apart, the less certain one farther."""
        for order in self.orders:
            lower, upper = order.lower, order.upper
            excess = np.maximum(cells[:, lower] + order.margin - cells[:, upper], 0)
            both = np.hypot(spreads[:, lower], spreads[:, upper]) + 1e-300
            cells[:, lower] -= excess * np.square(spreads[:, lower] / both)
            cells[:, upper] += excess * np.square(spreads[:, upper] / both)

    def _inverse(self, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        terms = self.weights * spreads[:, None]
        # Solved for a term that is far below its rounding, a relation would only add noise.
        terms[np.abs(terms) < self.noises[:, None] / 2] = 0
        scales = np.abs(terms).max(axis=2)
        scales[scales == 0] = np.inf
        terms /= scales[:, :, None]
        if len(self.weights) > 1:
            return np.linalg.pinv(terms, 1e-7), scales
        return (terms / np.maximum(np.square(terms).sum(axis=2, keepdims=True), 1)).swapaxes(
            1, 2
        ), scales

    def _balance(
        self, cells: np.ndarray, spreads: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> None:
        """Meet the relations. A fill that meets a bound stays there, and the others move on."""
        rows, spreads = np.flatnonzero(spreads.any(axis=1)), spreads.copy()
        while len(rows):
            moved = cells[rows]
            if len(self.weights):
                inverse, scales = self._inverse(spreads[rows])
                misses = (self.totals - moved @ self.weights.T) / scales
                moved = moved + spreads[rows] * np.einsum("nkr,nr->nk", inverse, misses)
            cells[rows] = moved.clip(low[rows], high[rows])
            is_stopped = (np.abs(cells[rows] - moved) > 0) & (spreads[rows] > 0)
            # The one farthest out first, as the others may then come back in.
            beyond = np.abs(cells[rows] - moved) / np.where(is_stopped, spreads[rows], np.inf)
            spreads[rows, beyond.argmax(axis=1)] *= ~is_stopped.any(axis=1)
            rows = rows[is_stopped.any(axis=1) & bool(len(self.weights))]
