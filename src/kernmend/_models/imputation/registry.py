"""The imputers by name. Validation, `compare`, the estimators and the command line read this."""

from functools import partial
from typing import Literal

from kernmend._models.imputation import constants
from kernmend._models.imputation.em import Gaussians, impute_em
from kernmend._models.imputation.graph import estimate_on_graphs
from kernmend._models.imputation.groups import in_groups
from kernmend._models.imputation.idw import impute_idw
from kernmend._models.imputation.job import Imputer
from kernmend._models.imputation.knn import Donors, estimate_from_neighbours
from kernmend._models.imputation.pyramid import impute_pyramid
from kernmend._models.refinement.kriging import SHARPNESS

ImputerName = Literal[
    "auto", "kriging", "idw", "graph", "pyramid", "em", "knn", "mean", "mode", "zero"
]
_ON_GRAPHS = ("n_neighbors", "graphs")

IMPUTERS = {
    "auto": Imputer(options=_ON_GRAPHS, compared=True),
    "kriging": Imputer(options=_ON_GRAPHS, ways=(*SHARPNESS, "local"), compared=True),
    "idw": Imputer(partial(in_groups, impute_idw), options=_ON_GRAPHS, compared=True),
    "graph": Imputer(estimate_on_graphs, options=_ON_GRAPHS),
    "pyramid": Imputer(partial(in_groups, impute_pyramid), options=_ON_GRAPHS),
    "em": Imputer(partial(in_groups, impute_em, dense=False), Gaussians.of, compared=True),
    "knn": Imputer(
        estimate_from_neighbours, Donors.of, ("n_neighbors",), compared=True, takes_logs=False
    ),
    "mean": constants.by_column(constants.means, compared=True),
    "mode": constants.by_column(constants.modes),
    "zero": constants.by_column(constants.zeros),
}
# What `estimator="model"` fills with. It is no method of `impute`.
LATENT = "model"


def get_imputer(name: str) -> Imputer:
    return Imputer(ways=(), takes_logs=False, is_plain=True) if name == LATENT else IMPUTERS[name]
