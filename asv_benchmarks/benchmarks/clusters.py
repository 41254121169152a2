"""Clusters and blocks: how well they match the truth, and their time."""

import warnings

import numpy as np
from scipy import linalg
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.impute import SimpleImputer
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kernmend as km
import workloads

from .common import reads, slow, timed


def quietly(job, *arguments):
    with warnings.catch_warnings(action="ignore"):
        return job(*arguments)


def mean_fill_and_k_means(X, count, scale=False):
    steps = (
        SimpleImputer(),
        StandardScaler(with_std=scale),
        KMeans(count, n_init=10, random_state=0),
    )
    return make_pipeline(*steps).fit_predict(X)


class Checkerboard:
    @slow
    def track_seeds_of_ten_with_five_clusters(self):
        found = [km.cluster(workloads.checkerboard(0.5, seed)[0]).max() + 1 for seed in range(10)]
        assert found.count(5) >= 8
        return found.count(5)

    track_seeds_of_ten_with_five_clusters.unit = "seeds"

    @slow
    def track_rows_of_coclustering(self, noise):
        cases = (workloads.checkerboard(noise, seed) for seed in range(3))
        scores = [
            adjusted_rand_score(rows, km.multiscale(X).coclustering(5, 4).row_labels)
            for X, rows, _ in cases
        ]
        return float(np.mean(scores))

    track_rows_of_coclustering.params = [1, 2, 3]
    track_rows_of_coclustering.param_names = ["noise"]
    track_rows_of_coclustering.unit = "ARI"


class RealTables:
    params = ["iris", "wine", "breast_cancer", "digits"], ["given", "chosen", "k-means"]
    param_names = ["table", "way"]

    @slow
    def track_adjusted_rand_index(self, table, way):
        full, classes = getattr(datasets, f"load_{table}")(return_X_y=True)
        X, count = workloads.hide(full, 0.8, np.random.default_rng(0)), len(set(classes))
        if way == "k-means":  # It gets the better of raw and scaled columns.
            found = [mean_fill_and_k_means(X, count, scale) for scale in (False, True)]
        else:
            found = [km.cluster(X, count if way == "given" else None)]
        return max(adjusted_rand_score(classes, labels) for labels in found)

    track_adjusted_rand_index.unit = "ARI"


@reads("lung")
class LungClusters:
    params = [0.5, 0.7, 0.8, 0.9]
    param_names = ["missing"]

    @slow
    def track_adjusted_rand_index(self, missing):
        cases = (workloads.imputation_case("lung", missing, seed)[0] for seed in range(8))
        subtypes = workloads.table("lung")[1]
        scores = [adjusted_rand_score(subtypes, quietly(km.cluster, X, 4)) for X in cases]
        return float(np.mean(scores))

    track_adjusted_rand_index.unit = "ARI"


class ClusterSpeed:
    def setup(self):
        self.X = workloads.factor_table(5000)[0]

    def time_cluster(self):
        km.cluster(self.X, 5)

    @slow
    def track_over_mean_fill_and_k_means(self):
        peer = timed(lambda: mean_fill_and_k_means(self.X, 5), 3)[0]
        return timed(lambda: km.cluster(self.X, 5), 3)[0] / peer

    track_over_mean_fill_and_k_means.unit = "ratio"


@reads("ratings")
class CompletionOnGraphs:
    timeout = 120

    @slow
    def track_whole_call_in_dense_svds(self):
        X = workloads.ratings()[0]
        X = X[:, np.argsort(np.isnan(X).sum(axis=0), kind="stable")[:1303]]
        svd = timed(lambda: linalg.svd(np.nan_to_num(X), full_matrices=False), 3)[0]
        return timed(lambda: quietly(km.impute, X, "graph"), 1)[0] / svd

    track_whole_call_in_dense_svds.unit = "SVDs"
