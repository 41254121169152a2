"""The entry point for all costs at once: `multiscale`."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from kernmend._coclustering.checkerboard import fit_checkerboard
from kernmend._coclustering.distances import Fills
from kernmend._coclustering.problem import Problem
from kernmend._coclustering.result import CoClustering
from kernmend._coclustering.starts import GRAPH_SOURCES, GraphSource, require_graph_room
from kernmend._coclustering.sweep import Scale, sweep
from kernmend._core.memory import require_memory
from kernmend._core.options import check_choice, check_flag, check_integer, check_number
from kernmend._core.resources import Resources
from kernmend._core.threads import blas_threads
from kernmend._core.types import Implicit, TableLike
from kernmend._search.graphs import Graph
from kernmend._search.squares import typical_distance
from kernmend._tables.containers import Labels, build_container
from kernmend._tables.table import Table, as_table

_BYTES_PER_CELL = 250
_STEEPEST = 4.0


class _Axis:
    """The distances along one axis, computed on first use."""

    def __init__(self, fills: Fills, labels: Labels, container: str) -> None:
        self.fills, self.labels, self.container = fills, labels, container

    def _require_room(self, what: str) -> None:
        n, axis = len(self.fills), "column" if self.fills.transposed else "row"
        remedy = f"{axis}_graph(k) needs no such matrix"
        require_memory(8 * n * n, None, f"The {n:,} x {n:,} matrix of {what}", remedy)

    def labelled(self, matrix: np.ndarray) -> Any:
        if self.labels is None:
            return matrix
        return build_container(self.container, matrix, self.labels, self.labels)

    @cached_property
    def distances(self) -> np.ndarray:
        self._require_room("distances")
        with blas_threads(1):
            return self.fills.distances()

    def affinity(self, bandwidth: float) -> Any:
        bandwidth = check_number("bandwidth", bandwidth, 0, exclusive=True)
        self._require_room("affinities")
        with blas_threads(1):
            squares = self.fills.squares()
        with np.errstate(over="ignore"):
            squares /= -typical_distance(squares) * bandwidth
            squares /= bandwidth
        return self.labelled(np.exp(squares, out=squares))

    def graph(self, k: int) -> sparse.csr_array:
        require_graph_room(len(self.fills), k := check_integer("k", k))
        with blas_threads(1):
            return self.fills.graph(k, self.__dict__.get("distances")).to_sparse()


class Multiscale:
    """Distances, affinities and neighbour graphs between the rows and the columns of a table.

    Square matrices are built on first use. They are frames where the input had labels on that
    axis, and arrays otherwise. Distances are in standard deviations of the table.

    Attributes
    ----------
    scales : list
        The solutions of the sweep, each with `gamma_rows`, `gamma_columns`, `n_row_clusters`,
        `n_column_clusters`, `row_labels`, `column_labels` and `smooth()`.
    row_names, column_names : sequence or None
        The labels of the input.
    """

    def __init__(self, table: Table, swept: Problem | None, rows: Fills, columns: Fills) -> None:
        self._swept = swept
        self.scales: list[Scale] = rows.scales
        self.row_names, self.column_names = table.row_labels, table.column_labels
        self._rows = _Axis(rows, table.row_labels, table.container)
        self._columns = _Axis(columns, table.column_labels, table.container)

    @property
    def row_distances(self) -> Any:
        """The sum over the scales of (gamma_rows gamma_columns)^alpha ||filled[i] - filled[k]||."""
        return self._rows.labelled(self._rows.distances)

    @property
    def column_distances(self) -> Any:
        """The same sum between the columns."""
        return self._columns.labelled(self._columns.distances)

    def row_affinity(self, bandwidth: float = 1.0) -> Any:
        """Return exp(-(d / (bandwidth * median d))^2), which is positive semi-definite.

        Here d is the root of the weighted sum of squared distances, and so is Euclidean.
        """
        return self._rows.affinity(bandwidth)

    def column_affinity(self, bandwidth: float = 1.0) -> Any:
        """Like `row_affinity`, between the columns."""
        return self._columns.affinity(bandwidth)

    def row_graph(self, k: int = 7) -> sparse.csr_array:
        """Return the symmetric 0/1 graph of each row's k nearest, with its components joined."""
        return self._rows.graph(k)

    def column_graph(self, k: int = 7) -> sparse.csr_array:
        """Like `row_graph`, between the columns."""
        return self._columns.graph(k)

    def coclustering(self, n_row_clusters: int, n_column_clusters: int) -> CoClustering:
        """Return the blocks, this many down and across, whose means fit the observed cells best.

        There is no cost to choose. The search starts from clusters of the sweep's mean fill, and
        moves rows and columns until none fits another cluster better.

        Parameters
        ----------
        n_row_clusters, n_column_clusters : int
            The result has fewer only if the table has too few distinct rows or columns.

        Returns
        -------
        CoClustering
            `smooth` holds the means of the blocks, in the table's units. `objective` is half their
            squared error, for data with standard deviation 1. The graphs are those of the sweep,
            and `history` is empty.

        See Also
        --------
        cocluster : Solve closely for one pair of costs.

        Examples
        --------
        >>> import kernmend as km
        >>> import numpy as np
        >>> blocks = np.kron([[0, 5], [5, 0], [9, 9]], np.ones((10, 10)))
        >>> X = blocks + np.random.default_rng(0).normal(scale=0.3, size=blocks.shape)
        >>> found = km.multiscale(X).coclustering(3, 2)
        >>> np.bincount(found.row_labels), np.bincount(found.column_labels)
        (array([10, 10, 10]), array([10, 10]))
        """
        n = check_integer("n_row_clusters", n_row_clusters, 1, len(self._rows.fills))
        p = check_integer("n_column_clusters", n_column_clusters, 1, len(self._columns.fills))
        if self._swept is None:
            raise ValueError("this result was saved without its table; run multiscale again")
        needed = 24 * max(n * len(self._rows.fills), p * len(self._columns.fills))
        require_memory(needed, None, f"Finding {n:,} x {p:,} blocks", "ask for fewer clusters")
        with blas_threads(1):
            found = fit_checkerboard(self._swept.data, self._rows.fills.mean(), (n, p))
        rows, columns = (graph.with_mean_weight(1) for graph in self._swept.graphs)
        return replace(self._swept, graphs=(rows, columns)).result(
            found.smooth(),
            found.rows,
            found.columns,
            objective=found.misfit,
            converged=found.converged,
            history=[],
            solver="sweep",
        )

    def __repr__(self) -> str:
        n, p = len(self._rows.fills), len(self._columns.fills)
        return f"Multiscale({n} x {p}, {len(self.scales)} scales)"


def multiscale(
    X: TableLike,
    *,
    n_neighbors: int = 7,
    alpha: float = -0.5,
    standardize: bool = False,
    graph_from: GraphSource = "em",
    row_graph: TableLike | None = None,
    column_graph: TableLike | None = None,
    implicit: Implicit = "zero",
    check_input: bool = True,
    n_threads: int | None = None,
    progress: bool = False,
) -> Multiscale:
    """Measure the distances between rows and between columns of a table with missing cells.

    The table is co-clustered at pairs of costs that rise until it is one block. Each solution
    fills the holes, and the distances in those fills are added up. Shifting or rescaling the
    table changes nothing.

    Parameters
    ----------
    X : array or frame of shape (n, p)
        NaN is a missing cell.
    n_neighbors : int, default 7
        The neighbours per node in the graphs of the sweep.
    alpha : float, default -0.5
        A scale's weight is (gamma_rows * gamma_columns) ** alpha.
    standardize : bool, default False
        Give every column mean 0 and standard deviation 1 first. Set it where units differ.
    graph_from : {"em", "shared"}, default "em"
        Whether the graphs compare rows after a Gaussian fill, or over their shared cells.
    row_graph, column_graph : sparse matrix, array or frame, optional
        Symmetric edge weights, to use instead. Only their ratios count.
    implicit : {"zero", "missing"}, default "zero"
        What an absent cell of a sparse matrix means.
    check_input : bool, default True
        Refuse what is almost surely a mistake, such as -99.99 for a missing cell.
    n_threads : int, optional
        By default, all that this process may use. It does not change the result.
    progress : bool, default False
        Draw a progress bar on standard error.

    Returns
    -------
    Multiscale
        Distances, affinities and neighbour graphs on both axes, and the solutions of the sweep.

    See Also
    --------
    cocluster : Solve closely for one pair of costs.
    distances : Ordinary metrics between incomplete rows.

    Notes
    -----
    The distance between rows i and k is the sum over the scales of
    (gamma_rows gamma_columns)^alpha ||filled[i] - filled[k]||.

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
    >>> D = km.multiscale(X).row_distances
    >>> bool(D[0, :10].max() < D[0, 10:].min())
    True
    """
    check_choice("graph_from", graph_from, GRAPH_SOURCES)
    check_flag("standardize", standardize)
    resources = Resources.of(n_threads=n_threads, progress=progress)
    if abs(alpha := check_number("alpha", alpha)) > _STEEPEST:
        raise ValueError(f"alpha must be from {-_STEEPEST:g} to {_STEEPEST:g}; got {alpha:g}")
    table = as_table(X, implicit=implicit, check_input=check_input)
    with blas_threads(1):
        swept = Problem.of(
            replace(table, values=table.values.copy()),
            (row_graph, column_graph),
            n_neighbors,
            graph_from,
            resources,
            bytes_per_cell=_BYTES_PER_CELL,
            standardize=standardize,
        )
        data = swept.units.remove_rounded(table.values)
        fills = swept_fills(data, swept.graphs, resources.n_threads, alpha, resources.progress)
    return Multiscale(table, swept, *fills)


def swept_fills(
    data: np.ndarray,
    graphs: tuple[Graph, Graph],
    n_threads: int,
    alpha: float = -0.5,
    progress: bool = False,
) -> tuple[Fills, Fills]:
    """Run the sweep on data with spread 1, and return its fills along the rows and the columns."""
    scales = sweep(data, graphs, n_threads, progress)
    weights = np.array([scale.gamma_rows * scale.gamma_columns for scale in scales]) ** alpha
    rows, columns = (Fills(data, scales, weights, flip, n_threads) for flip in (False, True))
    return rows, columns
