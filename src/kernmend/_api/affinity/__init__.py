"""From a table with holes to an affinity matrix."""

from kernmend._api.affinity.api import ESTIMATORS, EstimatorName, affinity
from kernmend._api.affinity.modelled import modelled_affinity

__all__ = ["ESTIMATORS", "EstimatorName", "affinity", "modelled_affinity"]
