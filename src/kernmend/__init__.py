"""Trustworthy affinities from data with missing values."""

from kernmend._base.config import __version__, show_config
from kernmend._base.errors import ConvergenceWarning, DataWarning, InfeasibleError
from kernmend._cluster import cluster
from kernmend.coclustering.bicluster import CoClustering, cocluster, convex_bicluster
from kernmend.coclustering.multiscale import Multiscale, multiscale
from kernmend.imputation.api import impute
from kernmend.similarity import affinity_bounds

__all__ = [
    "CoClustering",
    "ConvergenceWarning",
    "DataWarning",
    "InfeasibleError",
    "Multiscale",
    "__version__",
    "affinity_bounds",
    "cluster",
    "cocluster",
    "convex_bicluster",
    "impute",
    "multiscale",
    "show_config",
]
