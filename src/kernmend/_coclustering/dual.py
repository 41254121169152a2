"""The certified solver of convex biclustering, and Algorithm 1 on top of it.

The dual objective converges far sooner than the primal point that belongs to it, whose fused
edges are only nearly closed. So that point is rounded before it is judged: the ends of every
edge whose dual lies strictly inside its ball are merged.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from kernmend._coclustering.blocks import Blocks, Pair, useful_threads
from kernmend._coclustering.fusion import Iterate
from kernmend._coclustering.penalties import Linear, Root
from kernmend._ext.dual import DualAscent, Flows
from kernmend._search.graphs import Graph

# Entries of the dual updated between two returns to Python, about half a second.
_WORK_PER_CALL = 3 * 10**8
_MOST_INNER_ROUNDS = 40
_MOST_STEPS_PER_CHECK = 200
_POWER_STEPS = 60
_STRETCH = 1.2
_STEPS_PER_ROOT = 2.5
# An inner solve is this much finer than the outer fall, and starts as if that were this small.
_INNER_SHARE, _FIRST_FALL = 0.1, 0.01


def _n_chunks(cells: int) -> int:
    return min(4, 1 + cells // 500_000)


def dual_bytes(graphs: tuple[Graph, Graph]) -> int:
    rows, columns = graphs
    tables = 1 + _n_chunks(rows.n * columns.n)
    return sum(
        8 * (2 * len(own.heads) + tables * own.n) * (other.n + 7)
        for own, other in ((rows, columns), (columns, rows))
    )


def _steps(graph: Graph) -> np.ndarray:
    """Return a step for each edge, shorter at nodes of high degree; each graph takes half.

    Gershgorin's theorem makes the plain steps safe. Momentum is stable up to 4/3 of the inverse
    of the largest eigenvalue, so they are stretched over an estimate of it.
    """
    degrees = np.diff(graph.starts)
    steps = 1 / (degrees[graph.heads] + degrees[graph.tails])
    if not len(steps):
        return steps
    coupling = replace(graph, weights=steps).to_sparse()
    diagonal = coupling.sum(axis=1)
    # The eigenvector lies near the nodes with the largest diagonal.
    x = np.random.default_rng(0).standard_normal(graph.n) * diagonal**2
    for _ in range(_POWER_STEPS):
        x = diagonal * x - coupling @ x
        largest = np.linalg.norm(x)
        x /= largest
    return _STRETCH / 2 * steps / max(largest, diagonal.max())


class DualSolver:
    """Solves convex problems on one pair of graphs, each starting from the last one's dual."""

    def __init__(self, graphs: tuple[Graph, Graph], n_threads: int) -> None:
        rows, columns = self._graphs = graphs
        self._n_threads = useful_threads(rows.n * columns.n, n_threads)
        chunks = _n_chunks(rows.n * columns.n)
        self._flows = (
            Flows(rows, _steps(rows), columns.n, chunks),
            Flows(columns, _steps(columns), rows.n, chunks),
        )
        self._ascent = DualAscent(*self._flows, self._n_threads)

    def solve(self, target: np.ndarray, radii: Pair) -> Iterator[Iterate]:
        """Yield the best point so far, with its relative duality gap as the residual.

        `radii` are the costs per unit length of the edges.
        """
        rows, columns = (replace(g, weights=r) for g, r in zip(self._graphs, radii, strict=True))
        cells = Blocks.of_cells(target, target, (rows, columns), self._n_threads)
        self._flows[0].radii, self._flows[1].radii = radii
        self._ascent.restart(target)
        most_steps = max(1, 16 * _WORK_PER_CALL // dual_bytes(self._graphs))
        # An objective this small is the rounding error of the table.
        noise = (4 * np.finfo(float).eps) ** 2 * np.vdot(target, target)
        best, upper, lower, done = cells, np.inf, 0.0, 0
        while True:
            n_steps = min(
                most_steps, _MOST_STEPS_PER_CHECK, max(10, int(_STEPS_PER_ROOT * np.sqrt(done)))
            )
            self._ascent.run(n_steps)
            done += n_steps
            shift = self._ascent.shift.copy()
            lower = max(lower, np.vdot(target, shift) - np.vdot(shift, shift) / 2)
            rounded = cells.with_cells(target - shift).merged(*(f.slack for f in self._flows))
            if (value := rounded.objective((1, 1), Linear(), rounded.lengths())) < upper:
                best, upper = rounded, value
            yield Iterate(best, upper, max(upper - lower - noise, 0) / (upper or 1))


def reweight(
    cells: Blocks, gammas: tuple[float, float], penalty: Root, tol: float
) -> Iterator[Iterate]:
    """Algorithm 1: fill the holes, solve the convex problem, reweight by the penalty's slope.

    The convex problem bounds the objective from above, so solving it cannot raise the objective.
    It is solved inexactly, and further for as long as its answer would.
    """
    rows, columns = cells.rows.graph, cells.columns.graph
    solver = DualSolver((rows, columns), cells.most_threads)
    data, observed = (a[: rows.n, : columns.n] for a in (cells.sums, cells.counts > 0))
    lengths = cells.lengths()
    best = Iterate(cells, cells.objective(gammas, penalty, lengths), 1.0)
    while True:
        target = np.where(observed, data, best.blocks.expanded())
        down, across = (
            gamma * graph.weights * penalty.slope(x)
            for gamma, graph, x in zip(gammas, (rows, columns), lengths, strict=True)
        )
        inner_tol = _INNER_SHARE * max(min(best.residual, _FIRST_FALL), tol)
        for inner in islice(solver.solve(target, (down, across)), _MOST_INNER_ROUNDS):
            smooth = cells.with_cells(inner.blocks.expanded())
            new_lengths = smooth.lengths()
            objective = smooth.objective(gammas, penalty, new_lengths)
            if inner.residual <= (inner_tol if objective <= best.objective else 0.01 * tol):
                break
        if objective <= best.objective:
            fall = (best.objective - objective) / (best.objective or 1)
            best, lengths = Iterate(smooth, objective, fall), new_lengths
        else:
            best = replace(best, residual=inner.residual)
        yield best
