"""One checked call for one pair of costs: its units, graphs, memory and result."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from kernmend._coclustering.blocks import in_order_of_appearance
from kernmend._coclustering.dual import dual_bytes
from kernmend._coclustering.fusion import Iterate
from kernmend._coclustering.result import CoClustering
from kernmend._coclustering.starts import default_graphs
from kernmend._coclustering.trace import Trace
from kernmend._core.errors import ConvergenceWarning, warn
from kernmend._core.memory import require_memory
from kernmend._core.options import check_integer, check_number
from kernmend._core.progress import Callback
from kernmend._core.threads import resolve_threads
from kernmend._search.graphs import Graph, given_graphs
from kernmend._tables.coverage import check_observed
from kernmend._tables.labels import label_rows
from kernmend._tables.scaling import Units, with_holes_from
from kernmend._tables.table import Table

# Copies of the table, in float64, that the fusion solver and its graphs need at once.
_COPIES = 20
_LARGEST_COST = 1e100


class CoClusteringJob:
    """The solvers see the table with mean 0 and standard deviation 1."""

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
            label_rows(table, in_order_of_appearance(blocks.rows.labels)),
            label_rows(table, in_order_of_appearance(blocks.columns.labels), "columns"),
            trace.history[-1]["objective"],
            None,
            converged,
            trace.history,
            solver,
            row_graph=graphs[0].to_sparse(),
            column_graph=graphs[1].to_sparse(),
        )
