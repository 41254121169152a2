"""What the user has said of a table, and the method to fill it with."""

from dataclasses import dataclass
from typing import Literal

from kernmend._models.imputation.legal import Bound, ColumnChoice
from kernmend._models.panel.search import KeyChoice
from kernmend._search.graphs import Graph

Missing = Literal["random", "low"]


@dataclass(frozen=True)
class FitOptions:
    missing: Missing = "random"
    min_value: Bound | None = None
    max_value: Bound | None = None
    discrete: ColumnChoice | None = None
    method: str = "auto"
    standardize: bool = True
    n_neighbors: int | None = None
    graphs: tuple[Graph | None, Graph | None] = (None, None)
    group: KeyChoice = "auto"
    time: KeyChoice = "auto"
    past_only: bool = False
