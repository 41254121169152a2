"""The entry points for one pair of costs: `convex_bicluster` and `cocluster`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Literal, get_args

import numpy as np

from kernmend._coclustering.blocks import Blocks
from kernmend._coclustering.dual import DualSolver, dual_bytes, reweight
from kernmend._coclustering.fusion import (
    Iterate,
    Springs,
    descend_concave,
    descend_convex,
    typical_lengths,
)
from kernmend._coclustering.penalties import EPSILON, Root
from kernmend._coclustering.problem import Problem
from kernmend._coclustering.result import CoClustering, ObjectiveStep
from kernmend._coclustering.starts import GRAPH_SOURCES, GraphSource
from kernmend._core.errors import ConvergenceWarning, warn
from kernmend._core.memory import require_memory
from kernmend._core.options import check_choice, check_integer, check_number
from kernmend._core.progress import Callback, Monitor
from kernmend._core.resources import Resources
from kernmend._core.threads import blas_threads
from kernmend._core.types import Implicit, TableLike
from kernmend._tables.cells import first_cell
from kernmend._tables.table import Table, as_table

ConvexSolver = Literal["auto", "dual", "fusion"]
ConcaveSolver = Literal["auto", "fusion", "dual", "literal"]
# An edge may merge below this share of the median length.
_SHORT = 1e-2
# What the fusion solver and its graphs need at once.
_BYTES_PER_CELL = 160
_LARGEST_COST = 1e100


def convex_bicluster(
    X: TableLike,
    gamma_rows: float,
    gamma_columns: float,
    *,
    row_graph: TableLike | None = None,
    column_graph: TableLike | None = None,
    solver: ConvexSolver = "auto",
    tol: float = 1e-6,
    n_neighbors: int = 7,
    max_iter: int = 1000,
    check_input: bool = True,
    n_threads: int | None = None,
    callback: Callback | None = None,
    progress: bool = False,
) -> CoClustering:
    """Solve convex biclustering for a complete table.

    Minimises ``||X - U||^2 / 2 + gamma_rows sum w ||U[i] - U[k]|| + gamma_columns sum w
    ||U[:, j] - U[:, l]||``, where each sum takes every edge of its graph once.

    Parameters
    ----------
    X : array or frame of shape (n, p)
        No cell may be missing; `cocluster` takes holes.
    gamma_rows, gamma_columns : float
        The costs, in the units of X. Larger ones give fewer clusters.
    row_graph, column_graph : sparse matrix, array or frame, optional
        Symmetric edge weights. By default, connected nearest-neighbour graphs of weight 1.
    solver : {"auto", "dual", "fusion"}, default "auto"
        "auto" is "dual", which proves its accuracy, unless that does not fit in memory.
    tol : float, default 1e-6
        The relative excess of the objective over the optimum at which to stop.
    n_neighbors : int, default 7
        The neighbours per node in a default graph.
    max_iter : int, default 1000
        The most rounds of the solver.
    check_input : bool, default True
        Refuse what is almost surely a mistake, such as -99.99 for a missing cell.
    n_threads : int, optional
        By default, all that this process may use. It does not change the result.
    callback : callable, optional
        Called with each entry of `history`; returning True stops the run.
    progress : bool, default False
        Draw a progress bar on standard error.

    Returns
    -------
    CoClustering
        The smooth table U, the clusters of its equal rows and columns, and the proven `gap`.

    See Also
    --------
    cocluster : The same for a table with holes, with blocks that are shrunk less.
    kernmend.sklearn.ConvexBiclustering : Also places new rows.

    Notes
    -----
    The objective is strictly convex, so its minimum is unique. "dual" is accelerated projected
    gradient on the dual problem, and stops on the duality gap.

    References
    ----------
    The convex biclustering of Chi, Allen and Baraniuk.

    Examples
    --------
    >>> import kernmend as km
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = np.kron([[0, 5], [5, 0], [9, 9]], np.ones((10, 10))) + rng.normal(0, 0.3, (30, 20))
    >>> found = km.convex_bicluster(X, 2, 2)
    >>> found.n_row_clusters, found.n_column_clusters, found.converged
    (3, 2, True)
    """
    check_choice("solver", solver, get_args(ConvexSolver))
    costs, tol, max_iter = _checked(gamma_rows, gamma_columns, tol, max_iter)
    resources = Resources.of(n_threads=n_threads, progress=progress)
    require_complete(table := as_table(X, check_input=check_input))
    with blas_threads(1):
        given = row_graph, column_graph
        problem = Problem.of(
            table, given, n_neighbors, "shared", resources, bytes_per_cell=_BYTES_PER_CELL
        )
        graphs, unit = problem.graphs, float(problem.units.scale)
        gammas = _unitless(costs, unit, power=1)
        if solver == "auto":
            solver = "dual" if _bytes_for_dual(problem) <= resources.memory_limit else "fusion"
        if solver == "dual":
            _require_room_for_dual(problem)
            radii = gammas[0] * graphs[0].weights, gammas[1] * graphs[1].weights
            iterates = DualSolver(graphs, resources.n_threads).solve(problem.data, radii)
        else:
            cells = Blocks.for_fusion(problem.data, graphs, resources.n_threads)
            iterates = descend_convex(cells, gammas, tol)
        monitor = Monitor("convex_bicluster", tol=tol, callback=callback, progress=progress)
        result = _solved(problem, iterates, monitor, tol, max_iter, solver)
    return replace(result, gap=result.history[-1].residual) if solver == "dual" else result


def cocluster(
    X: TableLike,
    gamma_rows: float,
    gamma_columns: float,
    *,
    row_graph: TableLike | None = None,
    column_graph: TableLike | None = None,
    solver: ConcaveSolver = "auto",
    tol: float = 1e-5,
    n_neighbors: int = 7,
    graph_from: GraphSource = "em",
    implicit: Implicit = "zero",
    max_iter: int = 1000,
    check_input: bool = True,
    n_threads: int | None = None,
    callback: Callback | None = None,
    progress: bool = False,
) -> CoClustering:
    """Co-cluster a table with missing cells.

    Finds a local minimum of the squared error over the observed cells, halved, plus each cost
    times the sum over its graph's edges of ``w * Omega(length)``. The concave ``Omega(z)`` is
    sqrt(z), but for a finite slope at zero.

    Parameters
    ----------
    X : array or frame of shape (n, p)
        NaN is a missing cell.
    gamma_rows, gamma_columns : float
        The costs, in the units of X to the power 1.5. Larger ones give fewer clusters.
    row_graph, column_graph : sparse matrix, array or frame, optional
        Symmetric edge weights. By default, connected nearest-neighbour graphs of weight 1.
    solver : {"auto", "fusion", "dual", "literal"}, default "auto"
        "auto" is "fusion". "dual" and "literal" both name the published algorithm, which fills
        the holes, solves a convex problem, reweights and repeats.
    tol : float, default 1e-5
        The relative fall of the objective in one round at which to stop.
    n_neighbors : int, default 7
        The neighbours per node in a default graph.
    graph_from : {"em", "shared"}, default "em"
        Whether default graphs compare rows after a Gaussian fill, or over their shared cells.
    implicit : {"zero", "missing"}, default "zero"
        What an absent cell of a sparse matrix means.
    max_iter : int, default 1000
        The most rounds of the solver.
    check_input : bool, default True
        Refuse what is almost surely a mistake, such as -99.99 for a missing cell.
    n_threads : int, optional
        By default, all that this process may use. It does not change the result.
    callback : callable, optional
        Called with each entry of `history`; returning True stops the run.
    progress : bool, default False
        Draw a progress bar on standard error.

    Returns
    -------
    CoClustering
        The smooth table, the filled one, and the clusters of the rows and of the columns.

    See Also
    --------
    multiscale : Try all costs at once, and pick a solution by its numbers of clusters.
    convex_bicluster : A unique answer, for a complete table.

    Notes
    -----
    Omega(z) = sqrt(z) - eps log(1 + sqrt(z) / eps), with eps = 1e-12. The search starts from the
    observed mean in the holes.

    References
    ----------
    G. Mishne, E. C. Chi and R. R. Coifman, "Co-manifold learning with missing data", 2019.

    Examples
    --------
    >>> import kernmend as km
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = np.kron([[0, 5], [5, 0], [9, 9]], np.ones((10, 10))) + rng.normal(0, 0.3, (30, 20))
    >>> X[rng.random(X.shape) < 0.3] = np.nan
    >>> found = km.cocluster(X, 4, 4)
    >>> found.n_row_clusters, found.n_column_clusters
    (3, 2)
    """
    check_choice("solver", solver, get_args(ConcaveSolver))
    check_choice("graph_from", graph_from, GRAPH_SOURCES)
    costs, tol, max_iter = _checked(gamma_rows, gamma_columns, tol, max_iter)
    resources = Resources.of(n_threads=n_threads, progress=progress)
    table = as_table(X, implicit=implicit, check_input=check_input)
    with blas_threads(1):
        given = row_graph, column_graph
        problem = Problem.of(
            table, given, n_neighbors, graph_from, resources, bytes_per_cell=_BYTES_PER_CELL
        )
        data, graphs, unit = problem.data, problem.graphs, float(problem.units.scale)
        gammas, penalty = _unitless(costs, unit, power=1.5), Root(EPSILON / np.sqrt(unit))
        if solver in ("dual", "literal"):
            _require_room_for_dual(problem)
            cells = Blocks.of_cells(data, np.nan_to_num(data), graphs, resources.n_threads)
            iterates = reweight(cells, gammas, penalty, tol)
        else:
            solver, cells = "fusion", Blocks.for_fusion(data, graphs, resources.n_threads)
            down, across = typical_lengths(cells)
            springs = Springs(gammas, penalty, (_SHORT * down, _SHORT * across))
            iterates = descend_concave(cells, springs)
        monitor = Monitor("cocluster", tol=tol, callback=callback, progress=progress)
        return _solved(problem, iterates, monitor, tol, max_iter, solver)


def _checked(
    gamma_rows: float, gamma_columns: float, tol: float, max_iter: int
) -> tuple[tuple[float, float], float, int]:
    rows = check_number("gamma_rows", gamma_rows, 0)
    columns = check_number("gamma_columns", gamma_columns, 0)
    tol = check_number("tol", tol, 0, exclusive=True)
    return (rows, columns), tol, check_integer("max_iter", max_iter)


def _unitless(costs: tuple[float, float], unit: float, power: float) -> tuple[float, float]:
    rows, columns = (min(cost / unit / unit ** (power - 1), _LARGEST_COST) for cost in costs)
    return rows, columns


def _bytes_for_dual(problem: Problem) -> int:
    return dual_bytes(problem.graphs) + _BYTES_PER_CELL * problem.table.values.size


def _require_room_for_dual(problem: Problem) -> None:
    remedy = "solver='fusion' needs far less"
    require_memory(_bytes_for_dual(problem), None, "The dual solver", remedy)


def _solved(
    problem: Problem,
    iterates: Iterator[Iterate],
    monitor: Monitor,
    tol: float,
    max_iter: int,
    solver: str,
) -> CoClustering:
    unit = float(problem.units.scale)
    with monitor:
        for last in islice(iterates, max_iter):
            monitor.append(last.residual)
            step, objective = monitor.history[-1], last.objective * unit * unit
            monitor.history[-1] = ObjectiveStep(
                step.iteration, step.seconds, step.residual, objective
            )
            if monitor.announce() or last.meets(tol):
                break
    if not (last.meets(tol) or monitor.stopped):
        warn(
            f"{monitor.label} stopped unfinished, at a residual of {last.residual:.1e} with "
            f"tol={tol:g}; raise max_iter={max_iter} or tol",
            ConvergenceWarning,
        )
    down, across = last.blocks.lengths()
    blocks = last.blocks.merged(down == 0, across == 0)
    return problem.result(
        last.blocks.expanded(),
        blocks.rows.labels,
        blocks.columns.labels,
        objective=objective,
        converged=last.meets(tol),
        history=monitor.history,
        solver=solver,
    )


def require_complete(table: Table) -> None:
    if hole := first_cell(table, np.isnan):
        cell = table.name_cell(*hole)
        raise ValueError(f"X is missing (NaN) at {cell}; use cocluster for a table with holes")
