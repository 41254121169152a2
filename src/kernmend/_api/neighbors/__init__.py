"""Similar rows, and the distances between rows."""

from kernmend._api.neighbors.api import distances, neighbors
from kernmend._api.neighbors.result import Neighbors

__all__ = ["Neighbors", "distances", "neighbors"]
