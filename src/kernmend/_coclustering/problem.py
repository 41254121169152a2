"""A table with its graphs. Solvers see it with mean 0 and standard deviation 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernmend._coclustering.blocks import in_order_of_appearance
from kernmend._coclustering.result import CoClustering
from kernmend._coclustering.starts import default_graphs
from kernmend._core.memory import require_memory
from kernmend._core.options import check_integer
from kernmend._core.resources import Resources
from kernmend._search.graphs import Graph, given_graphs
from kernmend._tables.coverage import check_observed
from kernmend._tables.labels import label_rows
from kernmend._tables.scaling import Units, with_holes_from
from kernmend._tables.table import Table


@dataclass(frozen=True)
class Problem:
    table: Table
    units: Units
    graphs: tuple[Graph, Graph]

    @classmethod
    def of(
        cls,
        table: Table,
        graphs: tuple[Any, Any],
        n_neighbors: int,
        graph_from: str,
        resources: Resources,
        *,
        bytes_per_cell: int,
        standardize: bool = False,
    ) -> "Problem":
        """Check the table and the user's `graphs`, and build those that are None."""
        k, given = check_integer("n_neighbors", n_neighbors), given_graphs(table, *graphs)
        n, p = table.shape
        needed, job = bytes_per_cell * (n + 15) * (p + 15), f"Co-clustering {n:,} x {p:,} cells"
        require_memory(needed, None, job, "pass fewer rows")
        check_observed(table)
        units = Units.of(table.values, standardize)
        data = units.remove_rounded(table.values)
        return cls(table, units, default_graphs(data, given, k, graph_from, resources.n_threads))

    @property
    def data(self) -> np.ndarray:
        return self.units.remove(self.table.values)

    def result(
        self, smooth: np.ndarray, rows: np.ndarray, columns: np.ndarray, **facts: Any
    ) -> CoClustering:
        """Give a solution and its labels the table's units and container."""
        table = self.table
        smooth = self.units.restore(smooth).astype(table.values.dtype, copy=False)
        return CoClustering(
            table.wrap(smooth),
            table.wrap(with_holes_from(table.values, smooth)),
            label_rows(table, in_order_of_appearance(rows)),
            label_rows(table, in_order_of_appearance(columns), "columns"),
            gap=None,
            row_graph=self.graphs[0].to_sparse(),
            column_graph=self.graphs[1].to_sparse(),
            **facts,
        )
