"""`km.neighbors` and the estimator "auto": true neighbours found, and time, beside the peers."""

import itertools
import warnings

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn.impute import KNNImputer
from sklearn.neighbors import NearestNeighbors

import kernmend as km
import workloads

from .common import huge, reads, slow, timed, unit_g

CASES = ["mice raw", "mice", "mice uneven", "genotypes uneven", "letter", "sonar"]


def case_named(name):
    return next(itertools.islice(workloads.neighbour_cases(), CASES.index(name), None))[1:]


def found_by(X, metric, method, **options):
    if method == "KNNImputer":
        filled = KNNImputer().fit_transform(X)
        return workloads.nearest(cdist(filled, filled, metric.replace("pearson", "correlation")))
    with warnings.catch_warnings(action="ignore", category=km.DataWarning):
        return km.neighbors(X, 10, metric, estimator=method, **options).indices


def narrow(n, kind):
    """Return (incomplete, complete): 10 columns, 30% missing."""
    rng = np.random.default_rng(0)
    full = rng.standard_normal((n, 10))
    if kind == "3 factors":
        full = 0.3 * full + rng.standard_normal((n, 3)) @ rng.standard_normal((3, 10))
    return workloads.hide(full, 0.7, rng), full


class Small:
    def setup(self):
        self.X = narrow(2000, "3 factors")[0]

    def time_model(self):
        km.neighbors(self.X, estimator="model")


@reads("mice", "hapmap", "uci")
class Recall:
    params = [CASES, ["auto", "model", "calibrated", "pairwise", "KNNImputer"]]
    param_names = ["case", "method"]
    timeout = 300

    @slow
    def track_recall(self, case, method):
        X, metric, true = case_named(case)
        return workloads.recall(found_by(X, metric, method), true)


@reads("mice", "uci")
class NewRows:
    """Every fifth row is new. The joint fit sees both tables."""

    params = [["mice", "letter", "sonar"], ["reference", "joint"]]
    param_names = ["case", "fit"]
    timeout = 300

    @slow
    def track_recall(self, case, fit):
        full = workloads.mice() if case == "mice" else workloads.load("uci")[case]
        full = (full - full.mean(axis=0)) / full.std(axis=0)
        X, new = workloads.hide(full, 0.7, np.random.default_rng(0)), np.arange(len(full)) % 5 == 0
        if fit == "joint":
            found = km.distances(X)[np.ix_(new, ~new)].argsort()[:, :10]
        else:
            found = km.neighbors(X[new], reference=X[~new]).indices
        return workloads.recall(found, cdist(full[new], full[~new]).argsort()[:, :10])


@reads("hapmap", "adult")
class Kinds:
    params = ["auto", "model", "calibrated", "pairwise"]
    param_names = ["estimator"]
    timeout = 300

    @slow
    def track_cosine_of_repeated_samples(self, estimator):
        matrix = km.affinity(workloads.repeated_samples(), estimator=estimator).matrix
        return float(matrix[400:].diagonal().mean())

    @slow
    def track_gower_recall(self, estimator):
        X, full, _ = workloads.adult()
        true = workloads.nearest(km.distances(full, "gower").to_numpy())
        return workloads.recall(found_by(X, "gower", estimator), true)


@reads("mnist")
class Digits:
    timeout = 900

    @huge
    def track_auto_over_model_time(self):
        X = workloads.mnist(10_000, 0.3)[0]
        auto, model = (timed(lambda e=e: km.affinity(X, estimator=e))[0] for e in ("auto", "model"))
        return auto / model

    @huge
    def track_auto_msd_1000(self):
        X, full, _ = workloads.mnist(10_000, 0.3)
        truth = km.affinity(full, estimator="pairwise").matrix
        return 1000 * workloads.msd(km.affinity(X, estimator="auto"), truth)

    @huge
    def track_auto_accuracy(self):
        X, _, labels = workloads.mnist(10_000, 0.3)
        return workloads.nearest_neighbour_accuracy(km.affinity(X, estimator="auto"), labels)

    @huge
    def track_70000_first_neighbour_right(self):
        X, _, labels = workloads.mnist(70_000, 0.3)
        return float(np.mean(labels[km.neighbors(X, metric="cosine").indices[:, 0]] == labels))

    @huge
    def track_70000_time_in_g(self):
        X = workloads.mnist(70_000, 0.3)[0]
        return timed(lambda: km.neighbors(X, metric="cosine"))[0] / unit_g(len(X))

    @huge
    def peakmem_70000(self):
        km.neighbors(workloads.mnist(70_000, 0.3)[0], metric="cosine")


class Long:
    """The approximate search. Targets: a ratio of at most 15, and 95% of the exact neighbours."""

    timeout = 1800

    @huge
    def track_time_of_a_million_over_100000(self):
        small, large = (workloads.factor_table(n)[0] for n in (100_000, 1_000_000))
        return timed(lambda: km.neighbors(large))[0] / timed(lambda: km.neighbors(small))[0]

    @huge
    def track_share_of_exact_neighbours_in_a_million(self):
        model = km.fit(X := workloads.factor_table(1_000_000)[0])
        # An exact search of all rows takes an hour. As a new row, each also finds its own copy.
        copies = model.neighbors(11, new=X[:1000], exact=True).indices
        exact = np.array([row[row != i][:10] for i, row in enumerate(copies)])
        return workloads.recall(model.neighbors().indices[:1000], exact)

    @huge
    def track_speedup_over_exact_at_100000(self):
        X = workloads.factor_table(100_000)[0]
        return timed(lambda: km.neighbors(X, exact=True))[0] / timed(lambda: km.neighbors(X))[0]


class Narrow:
    """Independent columns are the worst case for a tree."""

    params = ["3 factors", "independent"]
    param_names = ["kind"]
    timeout = 900

    @huge
    def track_time_of_200000_over_20000(self, kind):
        small, large = (narrow(n, kind)[0] for n in (20_000, 200_000))
        return timed(lambda: km.neighbors(large))[0] / timed(lambda: km.neighbors(small))[0]

    @slow
    def track_recall_of_20000(self, kind):
        X, full = narrow(20_000, kind)
        true = KDTree(full).query(full[:1000], 11)[1][:, 1:]
        return workloads.recall(km.neighbors(X).indices[:1000], true)

    @huge
    def track_speedup_over_nan_euclidean_at_20000(self, kind):
        X = narrow(20_000, kind)[0]
        X = X[~np.isnan(X).all(axis=1)]
        peer = NearestNeighbors(n_neighbors=10, metric="nan_euclidean")
        return timed(lambda: peer.fit(X).kneighbors())[0] / timed(lambda: km.neighbors(X))[0]
