"""Pick the solution of a sweep by its numbers of clusters, and give it the table's units."""

from dataclasses import dataclass

import numpy as np

from kernmend._coclustering.blocks import Blocks, in_order_of_appearance
from kernmend._coclustering.penalties import Root
from kernmend._coclustering.result import CoClustering
from kernmend._coclustering.sweep import Scale
from kernmend._search.graphs import Graph
from kernmend._tables.labels import label_rows
from kernmend._tables.scaling import Units, with_holes_from
from kernmend._tables.table import Table


def nearest_scale(scales: list[Scale], n_rows: int, n_columns: int) -> Scale:
    """Counts are compared by their ratio. Of equals, the lowest costs shrink the blocks least."""

    def rank(scale: Scale) -> tuple[float, float]:
        ratios = scale.n_row_clusters / n_rows, scale.n_column_clusters / n_columns
        return round(np.abs(np.log(ratios)).sum(), 12), scale.gamma_rows * scale.gamma_columns

    return min(scales, key=rank)


@dataclass(frozen=True)
class SweptTable:
    """What a sweep started from."""

    table: Table
    units: Units
    graphs: tuple[Graph, Graph]

    def coclustering(self, scale: Scale) -> CoClustering:
        table, standard = self.table, scale.smooth().astype(float)
        rows, columns = (graph.with_mean_weight(1) for graph in self.graphs)
        cells = Blocks.of_cells(self.units.remove(table.values), standard, (rows, columns), 1)
        smooth = self.units.restore(standard).astype(table.values.dtype, copy=False)
        return CoClustering(
            table.wrap(smooth),
            table.wrap(with_holes_from(table.values, smooth)),
            label_rows(table, in_order_of_appearance(scale.row_labels)),
            label_rows(table, in_order_of_appearance(scale.column_labels), "columns"),
            cells.objective((scale.gamma_rows, scale.gamma_columns), Root(), cells.lengths()),
            None,
            scale.converged,
            [],
            "sweep",
            row_graph=rows.to_sparse(),
            column_graph=columns.to_sparse(),
        )
