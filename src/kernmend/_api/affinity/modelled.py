"""The affinity matrix that a model of the table expects."""

from dataclasses import replace
from functools import partial

import numpy as np

from kernmend._core.matrices.base import TILE
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.memory import claim_memory
from kernmend._core.resources import Resources
from kernmend._models.imputation.registry import LATENT
from kernmend._models.options import FitOptions
from kernmend._models.table import FittedTable
from kernmend._repair.results.affinity import Affinity
from kernmend._similarity import METRICS, pairwise_estimate
from kernmend._similarity.model.caveats import warn_of_assumptions
from kernmend._similarity.model.estimate import ModelEstimate
from kernmend._similarity.pairwise import checked_gamma
from kernmend._similarity.preparation import Features
from kernmend._tables.cells import row_peaks, table_bytes
from kernmend._tables.kinds import TypedTable
from kernmend._tables.overlap import isolated_rows

MODEL_ESTIMATORS = "model", "auto"


def unfitted(typed: TypedTable, estimator: str, resources: Resources) -> FittedTable:
    """Return the model that an estimator would use. One that compares pairs fits none of it."""
    return FittedTable(
        typed, FitOptions(method="auto" if estimator == "auto" else LATENT), resources
    )


def modelled_affinity(
    fitted: FittedTable, features: Features, metric: str, gamma: float | None
) -> Affinity:
    table, n_threads = features(fitted.typed), fitted.resources.n_threads
    estimate = ModelEstimate(
        fitted, features, metric, checked_gamma(table, metric, gamma, n_threads)
    )
    source, n_undefined, choice = estimate.source, warn_of_assumptions(estimate), estimate.choice
    claim_memory(table_bytes(table), "A copy of X", "pass fewer rows or columns")
    kept = replace(table, values=table.values.copy())  # The caller may change theirs.
    peak = 1.0 if METRICS[metric].diagonal else float(row_peaks(table).max())
    return Affinity(
        ComputedMatrix(source, n_threads, tile_size=TILE // 2),
        method=str(choice or LATENT),
        labels=table.row_labels,
        container=table.container,
        factor=source.factor,
        extra_diagonal=source.extra_diagonal,
        gamma=estimate.gamma,
        n_undefined=n_undefined,
        is_psd=True,
        no_evidence=np.union1d(isolated_rows(table), source.undefined_rows),
        choice=choice,
        start=partial(pairwise_estimate, kept, metric, gamma=estimate.gamma, n_threads=n_threads),
        unit=peak * peak or 1.0,
    )
