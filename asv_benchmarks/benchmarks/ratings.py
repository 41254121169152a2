"""Tables in which few cells are observed, beside biases by alternating least squares."""

import warnings

import numpy as np
from scipy import sparse

import kernmend as km
import workloads

from .common import reads, slow, timed


def biases(X):
    """A shrunken bias for each row and column."""
    (i, j), (n, p) = np.nonzero(~np.isnan(X)), X.shape
    rest, rows = X[i, j] - X[i, j].mean(), np.zeros(n)
    for _ in range(10):
        columns = np.bincount(j, rest - rows[i], p) / (np.bincount(j, minlength=p) + 5)
        rows = np.bincount(i, rest - columns[j], n) / (np.bincount(i, minlength=n) + 5)
    return X[i, j].mean() + rows[:, None] + columns


@reads("ratings")
class Fills:
    params = ["kernmend", "biases"]
    param_names = ["way"]

    def setup(self, way):
        warnings.simplefilter("ignore", km.DataWarning)
        self.impute = km.impute if way == "kernmend" else biases

    @slow
    def track_rmse(self, way):
        X, *held_out = workloads.ratings()
        return workloads.ratings_error(self.impute(X), *held_out)

    @slow
    def track_seconds(self, way):
        X = workloads.ratings()[0]
        return timed(lambda: self.impute(X))[0]


@reads("ratings")
class Films:
    params = ["cosine", "pearson", "euclidean"]
    param_names = ["metric"]

    @slow
    def track_most_lists_of_one_film(self, metric):
        warnings.simplefilter("ignore", km.DataWarning)
        stars = sparse.csr_array(np.nan_to_num(workloads.ratings()[0]))
        found = km.neighbors(stars, 10, metric, between="columns", implicit="missing")
        return int(np.bincount(found.indices.ravel()).max())


class Generated:
    def setup(self):
        warnings.simplefilter("ignore", km.DataWarning)
        self.stars = sparse.csr_array(np.nan_to_num(workloads.star_ratings(1000, 2000, 0.02)[0]))

    def time_neighbors(self):
        km.neighbors(self.stars, 10, "cosine", implicit="missing")

    def peakmem_neighbors(self):
        km.neighbors(self.stars, 10, "cosine", implicit="missing")
