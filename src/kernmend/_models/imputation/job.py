"""What an imputer is, and one checked call of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from kernmend._coclustering.starts import GRAPH_NEIGHBOURS
from kernmend._core.memory import require_memory
from kernmend._core.threads import blas_threads
from kernmend._gaussian.model import MOST_COLUMNS
from kernmend._models.imputation.problem import ImputeProblem
from kernmend._search.graphs import Graph
from kernmend._tables.holdout import by_owner, hide_in_folds
from kernmend._tables.scaling import Units, with_holes_from
from kernmend._tables.table import Table

BYTES_PER_CELL = 150
_FEWEST_LINES = 10
_MOST_GAUSSIAN_WORK = 1.5e8


class RowFiller(Protocol):
    def fill(self, values: np.ndarray, n_threads: int, /) -> np.ndarray:
        """Estimate the holes of new rows, each on its own."""


@dataclass(frozen=True)
class Imputer:
    """A method of imputation. Its estimates are in the table's units, and may be one row.

    `estimate` guesses the holes of a table. `for_new_rows` also gets the filled table, and
    returns something that can be pickled. `options` are those it reads of "n_neighbors" and
    "graphs". `compare` ranks it by default if it is `compared`.

    One that `reads_rows` looks at the other cells of a row, and one that `takes_logs` may gain
    from them. One that `tests_itself` puts its guesses at held-out cells into its estimate, and
    NaN into the other observed cells; that saves a second run for the deviations.
    """

    estimate: Callable[["Imputation"], np.ndarray]
    for_new_rows: Callable[["Imputation", np.ndarray], RowFiller]
    options: tuple[str, ...] = ()
    compared: bool = False
    bytes_per_cell: int = BYTES_PER_CELL
    reads_rows: bool = True
    takes_logs: bool = True
    tests_itself: bool = False


@dataclass(frozen=True)
class ImputeSettings:
    method: str
    imputer: Imputer
    standardize: bool
    n_neighbors: int | None
    seed: int
    n_threads: int
    memory_limit: int
    progress: bool
    quiet: bool = False


def require_room(n_cells: int, settings: ImputeSettings, bytes_per_cell: int = 0) -> None:
    needed = n_cells * max(settings.imputer.bytes_per_cell, bytes_per_cell)
    require_memory(needed, settings.memory_limit, f"Imputing {n_cells:,} cells", "pass fewer rows")


class Imputation:
    """One table of real numbers and the settings to fill it with."""

    def __init__(
        self,
        table: Table,
        settings: ImputeSettings,
        graphs: tuple[Graph | None, Graph | None] = (None, None),
        units: Units | None = None,
        owners: np.ndarray | None = None,
    ) -> None:
        require_room(table.values.size, settings)
        self.values, self.settings, self.graphs, self.owners = (
            table.values,
            settings,
            graphs,
            owners,
        )
        self.is_wide = table.shape[0] < table.shape[1] and owners is None
        self.units = units or Units.of(table.values, settings.standardize)

    def scaled(self, transposed: bool = False) -> ImputeProblem:
        data = self.units.remove_rounded(self.values)
        rows, columns = self.graphs[::-1] if transposed else self.graphs
        return ImputeProblem(
            np.ascontiguousarray(data.T if transposed else data),
            (rows, columns),
            self.settings.n_neighbors or GRAPH_NEIGHBOURS,
            self.settings.seed,
            self.settings.n_threads,
            owners=self.owners,
        )

    @property
    def is_long_both_ways(self) -> bool:
        """Whether a Gaussian of the short axis is too dear, and no graph calls for it."""
        length, width = self.values.shape[:: -1 if self.is_wide else 1]
        is_dear = width > MOST_COLUMNS or length * width**2 > _MOST_GAUSSIAN_WORK
        return (
            is_dear
            and min(length, width) > _FEWEST_LINES
            and width > MOST_COLUMNS // 2
            and not any(self.graphs)
        )

    @cached_property
    def _estimate(self) -> np.ndarray:
        with blas_threads(1):
            return self.settings.imputer.estimate(self)

    def filled(self) -> np.ndarray:
        """Return the table with the expected values in its holes."""
        if not np.isnan(self.values).any():
            return self.values.copy()
        return with_holes_from(self.values, self._estimate)

    def held_out_guesses(self) -> np.ndarray:
        """Return guesses at some observed cells that were made without them, and NaN elsewhere."""
        holes, guesses = np.isnan(self.values), np.full(self.values.shape, np.nan)
        if self.settings.imputer.tests_itself and holes.any():
            return np.where(holes, np.nan, self._estimate)
        hide = partial(hide_in_folds, rng=np.random.default_rng([self.settings.seed, 1]))
        settings = replace(self.settings, progress=False, quiet=True)
        for held in by_owner(hide, self.values, self.owners):
            job = Imputation(Table(held.training()), settings, self.graphs, self.units, self.owners)
            guesses.put(held.cells, held.guesses(job.filled()))
        return guesses
