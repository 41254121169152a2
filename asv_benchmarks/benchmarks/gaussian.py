"""The parts that every fitted model starts with: outliers and a Gaussian."""

import numpy as np

import workloads
from kernmend._gaussian.model import fit_gaussian
from kernmend._models.outliers import Outliers


class Parts:
    params = [(30, 5), (500, 30), (1000, 70), (800, 180), (5000, 50)], [0.9, 0.6]
    param_names = ["shape", "observed"]

    def setup(self, shape, observed):
        rng = np.random.default_rng(0)
        root = np.linalg.cholesky(workloads.factor_correlation(shape[1], rng))
        self.X = workloads.hide(rng.standard_normal(shape) @ root.T, observed, rng)
        self.model = fit_gaussian(self.X, 1)

    def time_outliers(self, shape, observed):
        Outliers.fit(self.X).mask(self.X)

    def time_fit(self, shape, observed):
        fit_gaussian(self.X, 1)

    def time_means_and_variances(self, shape, observed):
        self.model.conditional(self.X, 1)
