"""Connected nearest-neighbour graphs, without an n x n matrix."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from kernmend._core.tasks import check_cancelled, map_tasks
from kernmend._ext import edges
from kernmend._search.graphs import Graph
from kernmend._search.squares import squared_norms
from kernmend._tables.cells import row_chunks
from kernmend._tables.scaling import centred

# Squared distances between two sets of nodes, given by index.
Distances = Callable[[np.ndarray, np.ndarray], np.ndarray]
Leaves = list[np.ndarray]

MOST_EXACT = 3000
_LEAF = 400
_TREES = 6
_TILE_CELLS = 2**17
NOTHING_SHARED = 1e200


def squared_distances(points: np.ndarray) -> Distances:
    """Mean squared differences between the rows of `points`, over the cells both observe."""
    observed = ~np.isnan(points)
    x = centred(points)
    if observed.all():
        norms, one = squared_norms(x)[:, None], np.ones((len(x), 1))
        left, right = np.hstack([x, norms, one]) / x.shape[1], np.hstack([-2 * x, one, norms])
        return lambda rows, others: left[rows] @ right[others].T
    seen = observed.astype(float)
    left, right = np.hstack([x * x, seen, x]), np.hstack([seen, x * x, -2 * x])

    def over_shared_cells(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        shared = seen[rows] @ seen[others].T
        far = np.full(shared.shape, NOTHING_SHARED)
        return np.divide(left[rows] @ right[others].T, shared, out=far, where=shared > 0)

    return over_shared_cells


def tiles(rows: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """Cut `rows` into runs whose distances to `width` others stay in the cache."""
    return (rows[chunk] for chunk in row_chunks(len(rows), width, budget=_TILE_CELLS, least=64))


def nearest(
    distances: Distances, n: int, k: int, trees: list[Leaves] | None = None, n_threads: int = 1
) -> np.ndarray:
    """Return each node's k nearest others. Given `trees`, it looks only within their leaves."""
    best, chosen = np.full((n, k), np.inf), np.full((n, k), -1, np.intp)

    def search(leaf: np.ndarray) -> None:
        for rows in tiles(leaf, len(leaf)):
            check_cancelled()
            edges.keep_nearest(distances(rows, leaf), rows, leaf, best, chosen)

    for leaves in trees or [[np.arange(n)]]:  # The leaves of one tree share no row.
        map_tasks(search, leaves, n_threads)
    return chosen


def random_trees(points: np.ndarray, count: int, size: int, n_threads: int = 1) -> list[Leaves]:
    """Close points nearly always share a leaf of one of them."""

    def tree(seed: int) -> Leaves:
        return similar_groups(points, size, np.random.default_rng(seed), sweeps=1)

    return map_tasks(tree, range(count), n_threads)


def neighbour_graph(
    points: np.ndarray, k: int, distances: Distances | None = None, exact: bool = False
) -> Graph:
    """Join each row to its k nearest, and then the components; every weight is 1.

    Among many rows the search is approximate: it looks within the leaves of a few random trees.
    `distances` replaces those between the points, which then only guide that search.
    """
    n, k = len(points), min(k, len(points) - 1)
    trees = None
    if n > MOST_EXACT and not exact:
        trees = random_trees(centred(points), _TREES, max(_LEAF, 4 * k))
    distances = distances or squared_distances(points)
    tails = nearest(distances, n, k, trees).ravel() if k else np.empty(0, np.intp)
    heads = np.repeat(np.arange(n), k)
    while (labels := edges.components(heads, tails, n)).any():
        starts, ends = _bridges(distances, labels)
        heads, tails = np.concatenate([heads, starts]), np.concatenate([tails, ends])
    graph = Graph.from_edges(n, heads, tails, np.ones(len(heads)))
    return replace(graph, weights=np.ones(len(graph.heads)))


def _bridges(distances: Distances, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join all components but the largest to their closest others, as Boruvka's algorithm does."""
    sample = np.arange(0, len(labels), -(-len(labels) // MOST_EXACT))
    nodes = np.union1d(sample, np.unique(labels, return_index=True)[1])
    outside = nodes[labels[nodes] != np.bincount(labels).argmax()]
    partners, lengths = [], []
    for rows in tiles(outside, len(nodes)):
        tile = distances(rows, nodes)
        tile[labels[rows, None] == labels[nodes]] = np.inf
        partners.append(nodes[tile.argmin(axis=1)])
        lengths.append(tile.min(axis=1))
    by_length = np.argsort(np.concatenate(lengths), kind="stable")
    closest = by_length[np.unique(labels[outside[by_length]], return_index=True)[1]]
    return outside[closest], np.concatenate(partners)[closest]


def similar_groups(
    points: np.ndarray, size: int, rng: np.random.Generator, sweeps: int = 5
) -> list[np.ndarray]:
    """Split complete rows into groups of at most `size`, and at least half that.

    Each cut crosses a random direction, turned towards the widest by `sweeps` power iterations.
    """
    groups, pending = [], [np.arange(len(points))]
    while pending:
        rows = pending.pop()
        parts = -(-len(rows) // size)
        if parts == 1:
            groups.append(np.sort(rows))
            continue
        sample = points[rng.choice(rows, min(len(rows), 8 * sweeps**3), replace=False)]
        sample = sample - sample.mean(axis=0)
        direction = rng.standard_normal(points.shape[1])
        for _ in range(sweeps):
            direction = (sample @ direction) @ sample
            direction /= np.abs(direction).max() or 1
        cut = len(rows) * (parts // 2) // parts
        pending += np.split(rows[np.argpartition(points[rows] @ direction, cut)], [cut])
    return groups
