"""The imputers by name. Validation, `compare`, the estimators and the command line read this."""

from functools import partial
from typing import Literal

from kernmend._core.errors import warn
from kernmend._core.memory import resolve_memory_limit
from kernmend._core.options import RandomState, as_seed, check_choice, check_flag, check_integer
from kernmend._core.threads import resolve_threads
from kernmend._core.types import MemoryLimit
from kernmend._models.imputation import constants
from kernmend._models.imputation.auto import estimate_auto
from kernmend._models.imputation.em import impute_em
from kernmend._models.imputation.graph import estimate_on_graphs
from kernmend._models.imputation.groups import Method, in_groups
from kernmend._models.imputation.idw import impute_idw
from kernmend._models.imputation.job import Imputer, ImputeSettings
from kernmend._models.imputation.knn import Donors, estimate_from_neighbours
from kernmend._models.imputation.kriging import estimate_by_kriging
from kernmend._models.imputation.new_rows import ColumnGroups
from kernmend._models.imputation.pyramid import impute_pyramid

ImputerName = Literal[
    "auto", "kriging", "idw", "graph", "pyramid", "em", "knn", "mean", "mode", "zero"
]
_ON_GRAPHS = ("n_neighbors", "graphs")


def _kernel(method: Method, compared: bool = False) -> Imputer:
    return Imputer(partial(in_groups, method), ColumnGroups.of_blends, _ON_GRAPHS, compared)


IMPUTERS = {
    "auto": Imputer(
        estimate_auto, ColumnGroups.of_blends, _ON_GRAPHS, compared=True, tests_itself=True
    ),
    "kriging": Imputer(estimate_by_kriging, ColumnGroups.of_blends, _ON_GRAPHS, compared=True),
    "idw": _kernel(impute_idw, compared=True),
    "graph": Imputer(estimate_on_graphs, ColumnGroups.of_blends, _ON_GRAPHS),
    "pyramid": _kernel(impute_pyramid),
    "em": Imputer(
        partial(in_groups, impute_em, dense=False), ColumnGroups.of_gaussians, compared=True
    ),
    "knn": Imputer(
        estimate_from_neighbours, Donors.of, ("n_neighbors",), compared=True, takes_logs=False
    ),
    "mean": constants.by_column(constants.means, compared=True),
    "mode": constants.by_column(constants.modes),
    "zero": constants.by_column(constants.zeros),
}


def checked_settings(
    method: str,
    standardize: bool,
    n_neighbors: int | None = None,
    random_state: RandomState = None,
    n_threads: int | None = None,
    memory_limit: MemoryLimit | None = None,
    progress: bool = False,
) -> ImputeSettings:
    imputer = IMPUTERS[check_choice("method", method, IMPUTERS)]
    if n_neighbors is not None and "n_neighbors" not in imputer.options:
        warn(f"n_neighbors has no effect with method={method!r}", UserWarning)
    return ImputeSettings(
        method,
        imputer,
        check_flag("standardize", standardize),
        None if n_neighbors is None else check_integer("n_neighbors", n_neighbors),
        as_seed(random_state),
        resolve_threads(n_threads),
        resolve_memory_limit(memory_limit),
        check_flag("progress", progress),
    )
