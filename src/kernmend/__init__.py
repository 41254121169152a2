"""Trustworthy affinities from data with missing values."""

from kernmend._base.config import __version__, show_config
from kernmend._base.errors import ConvergenceWarning, DataWarning, InfeasibleError
from kernmend.similarity import affinity_bounds

__all__ = [
    "ConvergenceWarning",
    "DataWarning",
    "InfeasibleError",
    "__version__",
    "affinity_bounds",
    "show_config",
]
