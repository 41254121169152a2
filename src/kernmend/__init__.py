"""Trustworthy affinities from data with missing values."""

import os

from kernmend import _stored  # noqa: F401
from kernmend._api.affinity import affinity
from kernmend._api.cluster import cluster
from kernmend._api.compare import Comparison, compare
from kernmend._api.covariance import covariance
from kernmend._api.draws import multiple_impute
from kernmend._api.impute import impute
from kernmend._api.load import load
from kernmend._api.model import TableModel, fit
from kernmend._api.neighbors import Neighbors, distances, neighbors
from kernmend._api.pool import pool
from kernmend._api.repair import (
    calibrate,
    nearest_correlation,
    nearest_covariance,
    nearest_distances,
    shrink_to_valid,
)
from kernmend._coclustering.bicluster import cocluster, convex_bicluster
from kernmend._coclustering.multiscale import Multiscale, multiscale
from kernmend._coclustering.result import CoClustering
from kernmend._core.config import __version__, show_config
from kernmend._core.errors import ConvergenceWarning, DataWarning, InfeasibleError
from kernmend._models.covariance.result import Covariance
from kernmend._models.draws.pooling import Pooled
from kernmend._repair.diagnosis import Diagnosis, diagnose
from kernmend._repair.projections import project_box, project_psd
from kernmend._repair.results.affinity import Affinity
from kernmend._similarity import affinity_bounds

# Pickles of release 0.1.0 name its packages.
__path__.append(os.path.join(__path__[0], "_released", "paths"))

__all__ = [
    "Affinity",
    "CoClustering",
    "Comparison",
    "ConvergenceWarning",
    "Covariance",
    "DataWarning",
    "Diagnosis",
    "InfeasibleError",
    "Multiscale",
    "Neighbors",
    "Pooled",
    "TableModel",
    "__version__",
    "affinity",
    "affinity_bounds",
    "calibrate",
    "cluster",
    "cocluster",
    "compare",
    "convex_bicluster",
    "covariance",
    "diagnose",
    "distances",
    "fit",
    "impute",
    "load",
    "multiple_impute",
    "multiscale",
    "nearest_correlation",
    "nearest_covariance",
    "nearest_distances",
    "neighbors",
    "pool",
    "project_box",
    "project_psd",
    "show_config",
    "shrink_to_valid",
]
