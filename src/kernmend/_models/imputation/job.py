"""What an imputer is, and what it is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kernmend._coclustering.starts import GRAPH_NEIGHBOURS, graph_bytes
from kernmend._core.memory import require_memory
from kernmend._core.resources import Resources
from kernmend._models.imputation.problem import ImputeProblem
from kernmend._search.graphs import Graph
from kernmend._tables.scaling import Units

BYTES_PER_CELL, SWEEP_BYTES_PER_CELL = 150, 700


class RowFiller(Protocol):
    def fill(self, values: np.ndarray, n_threads: int, /) -> np.ndarray:
        """Estimate the holes of new rows, each on its own."""


@dataclass(frozen=True)
class Imputer:
    """A method of imputation: by default the model, refined in all `ways` or in those named.

    Any other has an `estimate` of the holes, in the table's units, which may be one row. Its
    `for_new_rows` returns a dataclass that fills further rows; without one, the model does.
    `options` are those it reads of "n_neighbors" and "graphs". `compare` ranks it by default if it
    is `compared`.

    One that `reads_rows` looks at the other cells of a row, and one that `takes_logs` may gain
    from them. One that `is_plain` is the latent model alone, on the table as it stands.
    """

    estimate: Callable[["Imputation"], np.ndarray] | None = None
    for_new_rows: Callable[["Imputation"], RowFiller] | None = None
    options: tuple[str, ...] = ()
    ways: tuple[str, ...] | None = None
    compared: bool = False
    bytes_per_cell: int = BYTES_PER_CELL
    reads_rows: bool = True
    takes_logs: bool = True
    is_plain: bool = False


@dataclass(frozen=True, eq=False)
class Imputation:
    """A table of real numbers to fill.

    Columns with the same number in `owners` are the indicators of one category. `estimated` marks
    the cells that another part has filled, and that so cannot tell how good a guess is.
    """

    values: np.ndarray
    units: Units
    resources: Resources
    owners: np.ndarray | None = None
    graphs: tuple[Graph | None, Graph | None] = (None, None)
    n_neighbors: int | None = None
    estimated: np.ndarray | None = None

    @property
    def is_wide(self) -> bool:
        return self.values.shape[0] < self.values.shape[1] and self.owners is None

    def is_measured(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return (
            np.ones(len(rows), bool) if self.estimated is None else ~self.estimated[rows, columns]
        )

    def standardised(self, values: np.ndarray) -> np.ndarray:
        return self.units.standardised(values, np.float32)

    def scaled(self, transposed: bool = False) -> ImputeProblem:
        data = self.units.remove_rounded(self.values)
        return self._problem(np.ascontiguousarray(data.T) if transposed else data, transposed)

    def guide(self, data: np.ndarray, fill: np.ndarray) -> np.ndarray:
        """Where the user has asked for graphs, mix a fill with the multi-scale one on them."""
        if not (any(self.graphs) or self.n_neighbors):
            return fill
        needed = SWEEP_BYTES_PER_CELL * data.size
        needed += graph_bytes(max(data.shape), self.n_neighbors or GRAPH_NEIGHBOURS)
        remedy = "lower n_neighbors, or leave it and the graphs out"
        require_memory(needed, self.resources.memory_limit, "The sweep on the graphs", remedy)
        swept = self._problem(data.astype(float), False).fills[0].mean()
        return (fill + swept.astype(np.float32)) / 2

    def _problem(self, data: np.ndarray, transposed: bool) -> ImputeProblem:
        rows, columns = self.graphs[::-1] if transposed else self.graphs
        count, resources = self.n_neighbors or GRAPH_NEIGHBOURS, self.resources
        return ImputeProblem(
            data, (rows, columns), count, resources.seed, resources.n_threads, owners=self.owners
        )
