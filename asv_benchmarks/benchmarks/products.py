"""`Affinity.operator` and `eigenpairs`, beside ARPACK on the dense matrix."""

import numpy as np
from scipy.sparse.linalg import eigsh

import kernmend as km

from .common import slow


def affinity_of(n, metric):
    rng = np.random.default_rng(0)
    table = rng.standard_normal((n, 10)) @ rng.standard_normal((10, 50))
    return km.affinity(table + rng.standard_normal((n, 50)), metric, estimator="model")


class Factor:
    """The times should grow as the rows do."""

    params = [10_000, 40_000]
    param_names = ["rows"]

    def setup(self, n):
        self.result, self.vector = affinity_of(n, "cosine"), np.ones(n)

    def time_product(self, n):
        self.result.operator() @ self.vector

    def time_eigenpairs(self, n):
        self.result.eigenpairs(10)

    def peakmem_eigenpairs(self, n):
        self.result.eigenpairs(10)


class Tiles:
    """rbf has no factor. ARPACK's figures include building the matrix."""

    params = ["kernmend", "ARPACK"]
    param_names = ["solver"]
    number = 1

    def setup(self, solver):
        self.result = affinity_of(8000, "rbf")

    def solve(self, solver):
        return self.result.eigenpairs(10) if solver == "kernmend" else eigsh(self.result.matrix, 10)

    @slow
    def time_eigenpairs(self, solver):
        self.solve(solver)

    @slow
    def peakmem_eigenpairs(self, solver):
        self.solve(solver)
