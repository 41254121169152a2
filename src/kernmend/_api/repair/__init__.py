"""The entry points that repair a given matrix. They hand a Dask client down as a back end."""

from kernmend._api.repair.distances import nearest_distances
from kernmend._api.repair.general import calibrate, solver_settings
from kernmend._api.repair.nearest import nearest_correlation, nearest_covariance
from kernmend._api.repair.shrink import shrink_to_valid

__all__ = [
    "calibrate",
    "nearest_correlation",
    "nearest_covariance",
    "nearest_distances",
    "shrink_to_valid",
    "solver_settings",
]
