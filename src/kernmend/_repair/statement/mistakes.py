"""Refuse a matrix that was given to the wrong function."""

import numpy as np

from kernmend._core.matrices.survey import Survey
from kernmend._repair.statement.estimate import Estimate
from kernmend._tables.matrix_mistakes import (
    refuse_coded_entries,
    refuse_covariance,
    refuse_distances,
    refuse_totals,
)


def refuse_mistakes(estimate: Estimate, found: Survey, diagonal: object = "keep") -> None:
    """Refuse codes and totals, distances as similarities, and covariances as correlations.

    `diagonal` is the one that the result is to have.
    """
    refuse_coded_entries(found.diagonal, found.least, found.greatest)
    if isinstance(values := getattr(estimate.source, "array", None), np.ndarray):
        refuse_totals(values, estimate.labels)
    is_unit = isinstance(diagonal, np.ndarray) and bool((diagonal == 1).all())
    if is_unit or isinstance(diagonal, str):
        refuse_distances(found.diagonal, found.least, found.greatest)
    if is_unit:
        refuse_covariance(found.diagonal)
