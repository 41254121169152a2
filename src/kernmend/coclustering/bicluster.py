"""The entry points for one pair of costs: `convex_bicluster` and `cocluster`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
from scipy import sparse

from kernmend._base.errors import ConvergenceWarning, warn
from kernmend._base.memory import require_memory
from kernmend._base.options import check_choice, check_integer, check_number
from kernmend._base.progress import Callback, Step
from kernmend._base.tables import Table, as_table
from kernmend._base.threads import blas_threads, resolve_threads
from kernmend.coclustering.blocks import Blocks
from kernmend.coclustering.dual import DualSolver, dual_bytes, reweight
from kernmend.coclustering.fusion import (
    Iterate,
    Springs,
    descend_concave,
    descend_convex,
    typical_lengths,
)
from kernmend.coclustering.graphs import Graph, given_graphs
from kernmend.coclustering.inputs import Units, check_observed, label_rows, with_holes_from
from kernmend.coclustering.penalties import EPSILON, Root
from kernmend.coclustering.starts import GRAPH_SOURCES, default_graphs
from kernmend.coclustering.trace import Trace

# Copies of the table, in float64, that the fusion solver and its graphs need at once.
_COPIES = 20
_LARGEST_COST = 1e100
# An edge may merge below this share of the median length.
_SHORT = 1e-2


@dataclass(frozen=True, repr=False, eq=False)
class CoClustering:
    """A table smoothed into blocks.

    Attributes
    ----------
    smooth : array or frame
        The solution U, in the container and labels of the input.
    filled : array or frame
        The input, with its holes filled from `smooth`.
    row_labels, column_labels : ndarray of int, or Series for pandas input
        The cluster of each row and column, numbered in order of appearance.
    objective : float
        The objective at `smooth`.
    gap : float or None
        A proven bound on (objective - optimum) / objective; None without a certificate.
    converged : bool
    history : list
        Steps with `iteration`, `seconds`, `residual` and `objective`.
    solver : str
    row_graph, column_graph : csr_array
        The symmetric edge weights that were used.
    """

    smooth: Any
    filled: Any
    row_labels: Any
    column_labels: Any
    objective: float
    gap: float | None
    converged: bool
    history: list[Step]
    solver: str
    row_graph: sparse.csr_array = field(kw_only=True)
    column_graph: sparse.csr_array = field(kw_only=True)

    @property
    def n_row_clusters(self) -> int:
        return int(self.row_labels.max()) + 1

    @property
    def n_column_clusters(self) -> int:
        return int(self.column_labels.max()) + 1

    @property
    def n_iter(self) -> int:
        return len(self.history)

    def __repr__(self) -> str:
        gap = "" if self.gap is None else f", gap={self.gap:.1e}"
        return (
            f"CoClustering({len(self.row_labels)} x {len(self.column_labels)} in "
            f"{self.n_row_clusters} x {self.n_column_clusters} clusters, solver={self.solver!r}, "
            f"objective={self.objective:.7g}{gap}, converged={self.converged})"
        )


def convex_bicluster(
    X: Any,
    gamma_rows: float,
    gamma_columns: float,
    *,
    row_graph: Any = None,
    column_graph: Any = None,
    solver: str = "auto",
    tol: float = 1e-6,
    n_neighbors: int = 7,
    max_iter: int = 1000,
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
    solver : {"auto", "dual", "fusion"}
        "auto" is "dual", which proves its accuracy, unless that does not fit in memory.
    tol : float
        The relative excess of the objective over the optimum at which to stop.
    n_neighbors : int
        The neighbours per node in a default graph.
    max_iter : int
        The most entries of `history`.
    n_threads : int, optional
    callback : callable, optional
        Called with each entry of `history`; returning True stops the run.
    progress : bool
        Draw a progress bar on standard error.

    Returns
    -------
    CoClustering
    """
    check_choice("solver", solver, ("auto", "dual", "fusion"))
    run = _Run(as_table(X), gamma_rows, gamma_columns, tol, max_iter, n_threads)
    require_complete(run.table)
    with blas_threads(1), run.trace("convex_bicluster", callback, progress) as trace:
        graphs = run.graphs(row_graph, column_graph, n_neighbors, "shared")
        gammas = run.unitless_gammas(power=1)
        if solver != "fusion":
            solver = "dual" if run.has_room_for_dual(graphs, solver == "dual") else "fusion"
        if solver == "dual":
            radii = gammas[0] * graphs[0].weights, gammas[1] * graphs[1].weights
            iterates = DualSolver(graphs, run.n_threads).solve(run.data, radii)
        else:
            iterates = descend_convex(
                Blocks.for_fusion(run.data, graphs, run.n_threads), gammas, run.tol
            )
        result = run.finish(iterates, trace, graphs, solver)
    return replace(result, gap=result.history[-1].residual) if solver == "dual" else result


def cocluster(
    X: Any,
    gamma_rows: float,
    gamma_columns: float,
    *,
    row_graph: Any = None,
    column_graph: Any = None,
    solver: str = "auto",
    tol: float = 1e-5,
    n_neighbors: int = 7,
    graph_from: str = "em",
    implicit: str = "zero",
    max_iter: int = 1000,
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
    solver : {"auto", "fusion", "dual", "literal"}
        "auto" is "fusion". "dual" and "literal" both name the published algorithm, which fills
        the holes, solves a convex problem, reweights and repeats.
    tol : float
        The relative fall of the objective in one round at which to stop.
    graph_from : {"em", "shared"}
        Whether default graphs compare rows after a Gaussian fill, or over their shared cells.
    implicit : {"zero", "missing"}
        What an absent cell of a sparse matrix means.
    n_neighbors, max_iter, n_threads, callback, progress
        As in `convex_bicluster`.

    Returns
    -------
    CoClustering
    """
    check_choice("solver", solver, ("auto", "fusion", "dual", "literal"))
    check_choice("graph_from", graph_from, GRAPH_SOURCES)
    run = _Run(as_table(X, implicit=implicit), gamma_rows, gamma_columns, tol, max_iter, n_threads)
    with blas_threads(1), run.trace("cocluster", callback, progress) as trace:
        graphs = run.graphs(row_graph, column_graph, n_neighbors, graph_from)
        gammas, penalty = run.unitless_gammas(power=1.5), Root(EPSILON / np.sqrt(run.unit))
        if solver in ("dual", "literal"):
            run.has_room_for_dual(graphs, required=True)
            cells = Blocks.of_cells(run.data, np.nan_to_num(run.data), graphs, run.n_threads)
            return run.finish(reweight(cells, gammas, penalty, run.tol), trace, graphs, solver)
        cells = Blocks.for_fusion(run.data, graphs, run.n_threads)
        down, across = typical_lengths(cells)
        springs = Springs(gammas, penalty, (_SHORT * down, _SHORT * across))
        return run.finish(descend_concave(cells, springs), trace, graphs, "fusion")


def require_complete(table: Table) -> None:
    if (holes := np.isnan(table.values)).any():
        cell = table.name_cell(*divmod(int(holes.argmax()), holes.shape[1]))
        raise ValueError(f"X is missing (NaN) at {cell}; use cocluster for a table with holes")


class _Run:
    """One checked call. The solvers see the table with mean 0 and standard deviation 1."""

    def __init__(
        self,
        table: Table,
        gamma_rows: float,
        gamma_columns: float,
        tol: float,
        max_iter: int,
        n_threads: int | None,
    ) -> None:
        self.table = table
        self.gammas = (
            check_number("gamma_rows", gamma_rows, 0),
            check_number("gamma_columns", gamma_columns, 0),
        )
        self.tol = check_number("tol", tol, 0, exclusive=True)
        self.max_iter = check_integer("max_iter", max_iter)
        self.n_threads = resolve_threads(n_threads)
        n, p = table.shape
        needed = _COPIES * 8 * (n + 15) * (p + 15)
        require_memory(needed, None, f"Co-clustering {n:,} x {p:,} cells", "pass fewer rows")
        self.units = Units.of(table.values)
        self.unit, self.data = float(self.units.scale), self.units.remove(table.values)

    def trace(self, label: str, callback: Callback | None, progress: bool) -> Trace:
        return Trace(label, self.tol, self.unit, callback, progress)

    def unitless_gammas(self, power: float) -> tuple[float, float]:
        rows, columns = (
            min(gamma / self.unit / self.unit ** (power - 1), _LARGEST_COST)
            for gamma in self.gammas
        )
        return rows, columns

    def graphs(self, rows: Any, columns: Any, k: int, graph_from: str) -> tuple[Graph, Graph]:
        k, given = check_integer("n_neighbors", k), given_graphs(self.table, rows, columns)
        check_observed(self.table)
        data = self.units.remove_rounded(self.table.values)
        return default_graphs(data, given, k, graph_from, self.n_threads)

    def has_room_for_dual(self, graphs: tuple[Graph, Graph], required: bool) -> bool:
        needed = dual_bytes(graphs) + _COPIES * self.data.nbytes
        try:
            require_memory(needed, None, "The dual solver", "solver='fusion' needs far less")
        except MemoryError:
            if required:
                raise
            return False
        return True

    def finish(
        self, iterates: Iterator[Iterate], trace: Trace, graphs: tuple[Graph, Graph], solver: str
    ) -> CoClustering:
        for last in islice(iterates, self.max_iter):
            if trace.step(last.residual, last.objective) or last.meets(self.tol):
                break
        converged = last.meets(self.tol)
        if not (converged or trace.stopped):
            warn(
                f"{trace.label} stopped unfinished, at a residual of {last.residual:.1e} with "
                f"tol={self.tol:g}; raise max_iter={self.max_iter} or tol",
                ConvergenceWarning,
            )
        down, across = last.blocks.lengths()
        blocks, table = last.blocks.merged(down == 0, across == 0), self.table
        smooth = self.units.restore(last.blocks.expanded()).astype(table.values.dtype, copy=False)
        return CoClustering(
            table.wrap(smooth),
            table.wrap(with_holes_from(table.values, smooth)),
            label_rows(table, blocks.rows.numbered()),
            label_rows(table, blocks.columns.numbered(), "columns"),
            trace.history[-1]["objective"],
            None,
            converged,
            trace.history,
            solver,
            row_graph=graphs[0].to_sparse(),
            column_graph=graphs[1].to_sparse(),
        )
