"""Co-clustering, multi-scale distances and imputation: accuracy, time and memory."""

import warnings

import numpy as np
from sklearn import datasets
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

import kernmend as km
import workloads
from workloads import rmse

from .common import huge, reads, slow, timed


def planted(n, p, missing=0.5):
    """Return an incomplete table of 8 x 5 noisy blocks, and the complete one."""
    rng = np.random.default_rng(0)
    full = rng.standard_normal((8, 5))[rng.integers(8, size=n)][:, rng.integers(5, size=p)]
    full += 0.5 * rng.standard_normal((n, p))
    return np.where(rng.random((n, p)) < missing, np.nan, full), full


def quietly(job, *arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return job(*arguments, **options)


class Small:
    def setup(self):
        self.X, self.full = planted(300, 40)

    def time_convex_bicluster(self):
        km.convex_bicluster(self.full, 1, 1)

    def time_cocluster(self):
        km.cocluster(self.X, 1, 1)

    def time_multiscale(self):
        return km.multiscale(self.X).row_distances

    def time_impute(self):
        km.impute(self.X)

    def peakmem_impute(self):
        km.impute(self.X)


@reads("lung", "lung graphs")
class Biclustering:
    timeout = 120

    @slow
    def track_speedup_over_baseline(self):
        X, rows, columns, optima = workloads.lung_biclustering()
        baseline = workloads.Biclustering(X, rows, columns)
        graphs, gammas = {"row_graph": rows, "column_graph": columns}, (100, 300, 1000)
        ours, results = timed(lambda: [km.convex_bicluster(X, g, g, **graphs) for g in gammas], 3)
        for gamma, result in zip(gammas, results, strict=True):
            assert result.gap <= 1e-6
            assert baseline.objective(result.smooth, gamma) <= (1 + 1e-6) * optima[gamma]
        return timed(lambda: [baseline.solve(gamma) for gamma in gammas])[0] / ours

    track_speedup_over_baseline.unit = "ratio"


class CoclusterScaling:
    params = ["blocks", "low rank"], [0.25, 1, 4]
    param_names = ["table", "gamma"]

    def table(self, kind, n):
        if kind == "blocks":
            return planted(n, 80)[0]
        rng = np.random.default_rng(0)
        full = rng.standard_normal((n, 5)) @ rng.standard_normal((5, 80)) / np.sqrt(5)
        full += 0.3 * rng.standard_normal(full.shape)
        return np.where(rng.random(full.shape) < 0.5, np.nan, full)

    @slow
    def track_time_for_ten_times_the_rows(self, kind, gamma):
        small, large = self.table(kind, 1000), self.table(kind, 10_000)
        seconds = [timed(lambda X=X: km.cocluster(X, gamma, gamma), 2)[0] for X in (small, large)]
        return seconds[1] / seconds[0]

    track_time_for_ten_times_the_rows.unit = "ratio"

    @slow
    def peakmem_ten_thousand_rows(self, kind, gamma):
        km.cocluster(self.table(kind, 10_000), gamma, gamma)


@reads("mice")
class AgainstScikitLearn:
    def setup(self):
        self.X = workloads.imputation_case("mice", 0.5, 0)[0]

    @slow
    def track_auto_over_iterative_imputer(self):
        peer = timed(lambda: quietly(IterativeImputer().fit_transform, self.X), 2)[0]
        return timed(lambda: km.impute(self.X), 2)[0] / peer

    track_auto_over_iterative_imputer.unit = "ratio"

    def track_multiscale_over_knn_imputer(self):
        peer = timed(lambda: KNNImputer().fit_transform(self.X), 3)[0]
        return timed(lambda: km.multiscale(self.X).row_distances, 3)[0] / peer

    track_multiscale_over_knn_imputer.unit = "ratio"


@reads("mice", "voice")
class ImputationError:
    params = (
        ["auto", "kriging", "pyramid", "idw", "graph", "em", "knn"],
        ["mice", "voice"],
        [0.2, 0.5, 0.8],
    )
    param_names = ["method", "table", "missing"]

    @slow
    def track_rmse(self, method, table, missing):
        cases = (workloads.imputation_case(table, missing, seed) for seed in range(3))
        errors = [rmse(km.impute(X, method, standardize=False), *rest) for X, *rest in cases]
        return float(np.mean(errors))

    track_rmse.unit = "RMSE"


class OtherTables:
    params = ["iris", "wine", "diabetes", "breast_cancer", "digits"], [0.1, 0.4]
    param_names = ["table", "missing"]
    timeout = 120

    @slow
    def track_error_over_the_better_scikit_learn_imputer(self, table, missing):
        truth = getattr(datasets, f"load_{table}")().data[:1000]
        truth = truth / np.where(truth.std(axis=0) > 0, truth.std(axis=0), 1)
        hidden = np.random.default_rng(7).random(truth.shape) < missing
        X = np.where(hidden, np.nan, truth)
        ours, *peers = (
            rmse(quietly(fill, X), truth, hidden)
            for fill in (km.impute, KNNImputer().fit_transform, IterativeImputer().fit_transform)
        )
        return ours / min(peers)

    track_error_over_the_better_scikit_learn_imputer.unit = "ratio"


class HundredThousandRows:
    timeout = 600
    number = repeat = rounds = 1
    warmup_time = 0

    def setup(self):
        self.X = planted(100_000, 50)[0]

    @huge
    def time_impute(self):
        quietly(km.impute, self.X)

    @huge
    def peakmem_impute(self):
        quietly(km.impute, self.X)
