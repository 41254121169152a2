"""Coordinates in which clusters are compact: principal axes, and a random walk among neighbours."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from kernmend._search.squares import cross_squares
from kernmend._tables.cells import row_chunks

NEIGHBOURS = 10
_SPARE_AXES, _POWER_STEPS = 10, 6
_PAIRS_PER_CHUNK = 2**17


@dataclass(frozen=True)
class Axes:
    """The directions in which points vary most. The others hold mostly noise."""

    centre: np.ndarray
    directions: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray, count: int, rng: np.random.Generator) -> "Axes":
        """Subspace iteration, which is exact for a table with few rows or few columns."""
        centred = points - (centre := points.mean(axis=0))
        basis = rng.standard_normal((len(points), min(count + _SPARE_AXES, *points.shape)))
        for _ in range(_POWER_STEPS):
            basis = linalg.qr(centred @ (centred.T @ basis), mode="economic")[0]
        directions = linalg.svd(centred.T @ basis, full_matrices=False)[0][:, :count]
        largest = directions[np.abs(directions).argmax(axis=0), np.arange(directions.shape[1])]
        return cls(centre, directions * np.sign(largest))

    def first(self, count: int) -> "Axes":
        return Axes(self.centre, self.directions[:, :count])

    def __call__(self, points: np.ndarray) -> np.ndarray:
        # Rounding puts equal rows on one point, so that no cluster can part them.
        return ((points - self.centre) @ self.directions).round(10)


def steps_to(anchors: np.ndarray, points: np.ndarray) -> sparse.csr_array:
    """Return the chances of a step from each point to its nearest anchors."""
    shape = len(points), NEIGHBOURS + 1
    nearest, squares = np.empty(shape, np.intp), np.empty(shape)
    for rows in row_chunks(len(points), len(anchors), budget=_PAIRS_PER_CHUNK):
        tile = cross_squares(points[rows], anchors, 1)
        nearest[rows] = np.argpartition(tile, NEIGHBOURS, axis=1)[:, : NEIGHBOURS + 1]
        squares[rows] = np.take_along_axis(tile, nearest[rows], axis=1)
    # The next anchor sets each point's own width, so sparse and dense regions are treated alike.
    squares -= squares.min(axis=1, keepdims=True)
    chances = np.exp(-2 * squares[:, :-1] / (squares[:, -1:] + 1e-12))
    chances /= chances.sum(axis=1, keepdims=True)
    starts = NEIGHBOURS * np.arange(len(points) + 1)
    return sparse.csr_array(
        (chances.ravel(), nearest[:, :-1].ravel(), starts), (len(points), len(anchors))
    )


def escape_rate(steps: sparse.csr_array, labels: np.ndarray) -> float:
    """Return the chance that a step to an anchor and back leaves a cluster, averaged over them."""
    members = np.unique(labels)[None] == labels[:, None]
    visits = steps.T @ members.astype(float)
    returns = visits**2 / np.maximum(visits.sum(axis=1, keepdims=True), 1e-300)
    return float(1 - np.mean(returns.sum(axis=0) / members.sum(axis=0)))


@dataclass(frozen=True)
class DiffusionMap:
    """The slowest modes of the walk between points and anchors, as a direction for any point."""

    anchors: np.ndarray
    modes: np.ndarray

    @classmethod
    def fit(cls, anchors: np.ndarray, steps: sparse.csr_array, count: int) -> "DiffusionMap | None":
        """None if the walk has more than `count` islands, as any grouping of them would do."""
        links = steps.T @ steps
        roots, m = np.sqrt(steps.sum(axis=0)), len(anchors)
        # An anchor that no point steps to, such as one of many equal ones, is no island.
        if connected_components(links, directed=False)[0] - np.sum(roots == 0) > count:
            return None
        constant = roots / np.linalg.norm(roots)
        roots[roots == 0] = 1
        walk = links.toarray()
        walk /= roots
        walk /= roots[:, None]
        walk -= np.outer(constant, constant)
        vectors = linalg.eigh(walk.T, subset_by_index=(m - count, m - 1), overwrite_a=True)[1]
        return cls(anchors, vectors / roots[:, None])

    def __call__(self, points: np.ndarray) -> np.ndarray:
        embedded = steps_to(self.anchors, points) @ self.modes
        lengths = np.linalg.norm(embedded, axis=1, keepdims=True)
        return (embedded / np.maximum(lengths, 1e-300)).round(10)
