"""scikit-learn estimators. They need the `sklearn` extra."""

from kernmend._core.errors import import_optional

import_optional("sklearn", "sklearn")

from kernmend.sklearn.biclustering import ConvexBiclustering  # noqa: E402
from kernmend.sklearn.clustering import MultiscaleClustering  # noqa: E402
from kernmend.sklearn.covariance import MissingCovariance  # noqa: E402
from kernmend.sklearn.graph import NeighborsGraph  # noqa: E402
from kernmend.sklearn.imputer import MultiscaleImputer  # noqa: E402
from kernmend.sklearn.kernel import AffinityKernel  # noqa: E402

__all__ = [
    "AffinityKernel",
    "ConvexBiclustering",
    "MissingCovariance",
    "MultiscaleClustering",
    "MultiscaleImputer",
    "NeighborsGraph",
]
