"""Catch a matrix that was given to the wrong function."""

import numpy as np

from kernmend._core.matrices.survey import Survey
from kernmend._repair.statement.constraints import Constraints
from kernmend._tables.matrix_mistakes import warn_of_covariance, warn_of_distances, warn_of_units
from kernmend._tables.missing_codes import warn_of_coded_entries


def warn_before_repair(found: Survey, constraints: Constraints) -> None:
    """Warn of codes, of distances given as similarities, and of covariances as correlations."""
    warn_of_coded_entries(found.diagonal, found.least, found.greatest)
    wanted = constraints.diagonal
    is_unit = isinstance(wanted, np.ndarray) and bool((wanted == 1).all())
    if is_unit or isinstance(wanted, str):
        is_distance = warn_of_distances(found.diagonal, found.least, found.greatest)
        if is_unit and not is_distance:
            warn_of_covariance(found.diagonal)


def warn_after_repair(found: Survey, constraints: Constraints) -> None:
    """Warn where the units of the variables decided which of them were changed."""
    is_completion = constraints.unknown == "maxdet" and found.n_unknown > 0  # free of units
    if isinstance(constraints.diagonal, str) and constraints.weights is None and not is_completion:
        warn_of_units(found.diagonal)
