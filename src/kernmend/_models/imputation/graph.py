"""Matrix completion on graphs: low rank, and smooth along a graph of rows and one of columns."""

from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from kernmend._core.conjugate_gradients import conjugate_gradients
from kernmend._core.errors import ConvergenceWarning, warn
from kernmend._models.imputation.groups import Grouping, in_groups
from kernmend._models.imputation.holdout import make_folds
from kernmend._models.imputation.job import Imputation
from kernmend._models.imputation.problem import ImputeProblem
from kernmend._search.graphs import Graph
from kernmend._search.neighbours import neighbour_graph
from kernmend._tables.holdout import descend

_MOST_STEPS = 2000
_TOL, _TUNING_TOL = 3e-4, 2e-3
_INNER_STEPS, _OVERSHOOT, _TIE = 3, 1.6, 0.3
_COST_FACTOR = 3.0
# Where the search starts: for the rank in units of the noise, for the rows, and for the columns.
_FIRST_COSTS = np.array([0.03, 0.3, 0.03])
_WEAKEST_EDGE = 1e-2


def _nearest_graph(problem: ImputeProblem, axis: int) -> Graph:
    distances = problem.distances(axis)
    graph = neighbour_graph(
        distances, problem.n_neighbors, lambda i, j: distances[i].take(j, axis=1), exact=True
    )
    lengths = distances[graph.heads, graph.tails]
    if not lengths.any():
        return graph
    weights = np.exp(-((lengths / np.median(lengths[lengths > 0])) ** 2))
    return replace(graph, weights=np.maximum(weights, _WEAKEST_EDGE))


def _laplacian(graph: Graph) -> sparse.csr_array:
    """Return the Laplacian with mean degree 1, so that costs mean the same on any graph."""
    weights = graph.with_mean_weight(graph.n / max(2 * len(graph.heads), 1)).to_sparse()
    return sparse.csr_array(sparse.diags_array(weights.sum(axis=1)) - weights)


def _shrink_singular_values(Z: np.ndarray, by: float) -> np.ndarray:
    squares, vectors = linalg.eigh(Z.T @ Z, driver="evd")
    kept = squares > by * by
    vectors = vectors[:, kept]
    return Z @ ((vectors * (1 - by / np.sqrt(squares[kept]))) @ vectors.T)


def complete(
    problem: ImputeProblem,
    laplacians: tuple[sparse.csr_array, sparse.csr_array],
    costs: tuple[float, float, float],
    start: np.ndarray,
    tol: float,
) -> tuple[np.ndarray, bool]:
    """Minimise by ADMM, in the precision of `start`. `costs` are for rank, rows and columns.

    One copy of the table is smooth and near the data, the other has low rank, and a spring ties
    them. Gradient steps would shrink with the largest degree, and sparse tables have hubs.
    Returns the estimate, and whether the forces on it fell to `tol` relative to the data.
    """
    dtype = start.dtype
    rows, columns = (
        (cost * L).astype(dtype) for cost, L in zip(costs[1:], laplacians, strict=True)
    )
    known, limit = problem.known.astype(dtype), tol * np.linalg.norm(problem.known)
    tie = float(_TIE * np.sqrt(problem.observed.mean()))
    weights = problem.observed.astype(dtype) + tie
    inverse_diagonal = 1 / (weights + rows.diagonal()[:, None] + columns.diagonal())

    def stiffness(Z: np.ndarray) -> np.ndarray:
        return weights * Z + rows @ Z + Z @ columns

    smooth, estimate, dual = start.copy(), start, np.zeros_like(start)
    for _ in range(_MOST_STEPS):
        force = known + tie * (estimate - dual) - stiffness(smooth)
        smooth += conjugate_gradients(
            stiffness, force, most_steps=_INNER_STEPS, precondition=lambda r: r * inverse_diagonal
        ).solution
        dual += estimate + _OVERSHOOT * (smooth - estimate)
        estimate = _shrink_singular_values(dual, float(costs[0]) / tie)
        dual -= estimate
        if max(np.linalg.norm(force), tie * np.linalg.norm(smooth - estimate)) <= limit:
            return estimate, True
    return estimate, False


class _Completion:
    """The estimates of one problem on a grid of costs, each starting from the last."""

    def __init__(self, problem: ImputeProblem) -> None:
        rows, columns = (
            _laplacian(graph or _nearest_graph(problem, axis))
            for axis, graph in enumerate(problem.graphs)
        )
        self._problem, self._laplacians = problem, (rows, columns)
        self._last = problem.known.astype(np.float32)

    def estimate(self, point: tuple[int, ...], tol: float) -> np.ndarray:
        # The largest singular value of a table of noise with these holes.
        noise = np.sqrt(self._problem.observed.mean()) * np.sqrt(self._last.shape).sum()
        rank, rows, columns = _FIRST_COSTS * [noise, 1, 1] * _COST_FACTOR ** np.array(point)
        self._last, self.converged = complete(
            self._problem, self._laplacians, (rank, rows, columns), self._last, tol
        )
        return self._last


def _tuned_costs(problem: ImputeProblem) -> tuple[int, ...]:
    grids = [(fold, _Completion(fold.problem)) for fold in make_folds(problem)]
    return descend(
        lambda point: sum(fold.loss(grid.estimate(point, _TUNING_TOL)) for fold, grid in grids),
        [range(-3, 4), range(-4, 4), range(-3, 6)],
    )


def impute_graph(problem: ImputeProblem) -> np.ndarray:
    point, completion = _tuned_costs(problem), _Completion(problem)
    estimate = completion.estimate(point, _TOL)
    if not completion.converged:
        warn(
            f"completion on graphs did not settle in {_MOST_STEPS} steps; "
            "graphs with more even degrees, or method='auto', avoid this",
            ConvergenceWarning,
        )
    return estimate.astype(float)


def estimate_on_graphs(job: Imputation) -> np.ndarray:
    """A given graph needs no dense distances, and so no groups."""
    if not all(job.graphs):
        return in_groups(impute_graph, job, dense=not job.graphs[job.is_wide])
    problem = job.scaled(job.is_wide)
    Grouping.within(job, problem.data.shape, dense=False)
    estimate = impute_graph(problem)
    return job.units.restore(estimate.T if job.is_wide else estimate)
