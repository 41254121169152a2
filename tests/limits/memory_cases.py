"""A call of every function that takes `memory_limit`, with each kind of constraint.

A case builds its input for n rows, and returns the call. Iterations are few, as the first ones
already take all the memory. Size a case to take well over `peaks.LEAST_LIMIT` without a limit, or a
small saving leaves it with nothing to test.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import kernmend as km
from kernmend._models.imputation.registry import IMPUTERS
from kernmend.sklearn import MissingCovariance, MultiscaleClustering, MultiscaleImputer

CASES = {}
BRIEF = {"max_iter": 3}


def table(n, p=20, missing=0.3):
    rng = np.random.default_rng(0)
    full = rng.normal(size=(n, 4)) @ rng.normal(size=(4, p)) + rng.normal(0, 0.5, (n, p))
    return np.where(rng.random(full.shape) < missing, np.nan, full)


def longer(times, p=20):
    """For calls that take so little memory on n rows that no limit could bind."""
    return lambda n: table(int(times * n), p)


def mixed(n):
    frame = pd.DataFrame(table(n, 8))
    return frame.assign(a=frame[0].round(1).astype("string"), b=frame[1].round().astype("category"))


def censored(X):
    return np.where(X < -1, np.nan, X)


def saved(suffix, n):
    path = Path(tempfile.gettempdir(), f"saved.{suffix}")
    km.calibrate(np.eye(2 * n)).save(path)
    return path


def binary(n):
    """With 5% ones, the lower bound of Jaccard binds on most pairs."""
    rng = np.random.default_rng(0)
    return np.where(rng.random((n, 200)) < 0.3, np.nan, rng.random((n, 200)) < 0.05)


def correlations(n):
    rng = np.random.default_rng(0)
    noise = np.triu(rng.normal(0, 0.1, (n, n)), 1)
    return np.clip(np.corrcoef(table(n, missing=0)) + noise + noise.T, -1, 1)


def larger_correlations(n):
    return correlations(3 * n // 2)


def pattern(n, share):
    chosen = np.triu(np.random.default_rng(1).random((n, n)) < share, 1)
    return chosen | chosen.T


def with_unknown(n):
    return np.where(pattern(n, 0.2), np.nan, correlations(n))


def add(function, name, make_input, *arguments, **options):
    """Options that are functions are called with n."""

    def case(n):
        given = {key: value(n) if callable(value) else value for key, value in options.items()}
        return partial(function, make_input(n), *arguments, **given)

    CASES[f"{function.__name__}-{name}"] = case


def fit(X, **options):
    """The limit holds for the answers too."""
    model = km.fit(X, **options)
    model.impute(X[::-1][:50], return_std=True)
    model.neighbors()


def fitted(cls):
    def fit(X, *arguments, **options):
        return cls(*arguments, **options).fit(X)

    fit.__name__ = cls.__name__
    return fit


# Constraints are given as arrays of the caller, which do not count; copies of them do.
CONSTRAINTS = {
    "lower": {"lower": 0},
    "bound-arrays": {"lower": lambda n: np.full((n, n), -0.2), "upper": lambda n: np.ones((n, n))},
    "fixed": {"fixed": lambda n: np.eye(n, k=1, dtype=bool) & (np.arange(n) % 2 == 1)},
    "floor": {"min_eigenvalue": 0.01},
    "weights": {"weights": lambda n: 1.0 + pattern(n, 0.5)},
    "weight-vector": {"weights": lambda n: np.linspace(1, 5, n)},
    "start": {"start": np.eye},
    "free-diagonal": {"diagonal": None},
}
add(km.calibrate, "plain", larger_correlations, **BRIEF)
for name, constraint in CONSTRAINTS.items():
    add(km.calibrate, name, correlations, **constraint, **BRIEF)
for method in ("factored", "newton", "dykstra", "admm"):
    add(km.calibrate, f"{method}-lower", correlations, method=method, lower=0, **BRIEF)
for method in ("cyclic", "parallel"):
    add(
        km.calibrate,
        f"{method}-lower",
        lambda n: correlations(2 * n),
        method=method,
        lower=0,
        **BRIEF,
    )
add(km.calibrate, "newton", correlations, method="newton", **BRIEF)
add(km.calibrate, "unknown", with_unknown, **BRIEF)
add(km.calibrate, "unknown-free", with_unknown, unknown="free", **BRIEF)
add(km.calibrate, "single", lambda n: correlations(n).astype(np.float32), method="newton", **BRIEF)
add(km.calibrate, "integers", lambda n: (100 * larger_correlations(n)).astype(np.int16), **BRIEF)
add(km.calibrate, "asymmetric", lambda n: np.triu(correlations(2 * n)), symmetrize=True, **BRIEF)
add(km.calibrate, "valid", lambda n: np.eye(2 * n))
add(km.nearest_correlation, "plain", larger_correlations, **BRIEF)
add(km.nearest_correlation, "frame", lambda n: pd.DataFrame(correlations(n)).iloc[:, ::-1], **BRIEF)
add(km.nearest_covariance, "plain", lambda n: 4 * correlations(n), **BRIEF)
add(km.calibrate, "maxdet", with_unknown, unknown="maxdet", **BRIEF)
add(km.calibrate, "rank", larger_correlations, rank=20, **BRIEF)
add(km.calibrate, "factors", with_unknown, n_factors=5, unknown="free", **BRIEF)
add(km.shrink_to_valid, "plain", correlations)
add(km.nearest_distances, "unknown", lambda n: 1 - with_unknown(n), max_iter=12)
add(km.nearest_covariance, "rolling", lambda n: pd.DataFrame(table(n, 50, 0)).rolling(60).cov())
add(km.nearest_covariance, "stack", lambda n: np.tile(correlations(30), (n * n // 600, 1, 1)))

for suffix in ("npy", "npz"):
    add(km.load, suffix, partial(saved, suffix))

add(km.affinity, "plain", longer(2), **BRIEF)
add(km.affinity, "bounds", table, bounds=(0.05, 1), **BRIEF)
add(km.affinity, "tight", binary, bounds="tight", **BRIEF)
add(km.affinity, "jaccard", binary, "jaccard", **BRIEF)
add(km.affinity, "rbf", longer(2), "rbf", **BRIEF)
add(km.affinity, "inner", table, "inner", **BRIEF)
add(km.affinity, "sparse", lambda n: sparse.csr_array(binary(n)), **BRIEF)
add(km.affinity, "columns", lambda n: table(n, 2 * n).T.copy(), between="columns", **BRIEF)
add(km.affinity, "pairwise", longer(2), estimator="pairwise")
add(km.affinity, "model", longer(1, 800), estimator="model")
add(km.affinity, "auto", longer(1.5))
add(km.affinity, "auto-long", longer(20))
add(km.affinity, "auto-rbf", longer(2), "rbf", standardize=True)
add(km.affinity, "auto-wide", lambda n: table(n // 2, 600))
add(km.affinity, "auto-sparse", lambda n: sparse.csr_array(binary(n)))
add(km.neighbors, "pairwise", longer(2), estimator="pairwise")
add(km.neighbors, "calibrated", longer(1.5), metric="cosine", estimator="calibrated")
add(km.neighbors, "model", longer(2), estimator="model")
add(km.neighbors, "auto", longer(1.5))
add(km.neighbors, "auto-long", longer(20))
add(km.neighbors, "reference", longer(2), reference=longer(2), estimator="model")
add(km.neighbors, "wide", lambda n: table(n, n // 2), metric="pearson", standardize=True)
add(km.neighbors, "gower", longer(3), metric="gower", estimator="model")
for estimator in ("pairwise", "calibrated", "model"):
    add(km.distances, estimator, table, estimator=estimator)

add(km.covariance, "long", longer(40))
add(km.covariance, "wide", lambda n: table(40, n // 3), **BRIEF)
add(km.covariance, "sparse", lambda n: sparse.csr_array(table(12 * n, 60)), shrinkage=0.1, **BRIEF)
add(km.covariance, "few-cells", lambda n: table(n, 2 * n // 5, 0.7), shrinkage=0.1, max_iter=10)
add(fitted(MissingCovariance), "long", longer(60), shrinkage=0.1)

TIMES_AS_LONG = {"kriging": 2, "knn": 4, "em": 20, "mean": 40, "mode": 40, "zero": 40}
for method in IMPUTERS:
    add(km.impute, method, longer(TIMES_AS_LONG.get(method, 1.25)), method)
add(km.impute, "wide", lambda n: table(40, n))
add(km.impute, "both-ways", lambda n: table(n, 450), return_std=True)
add(km.impute, "mixed", mixed, return_std=True)
add(km.impute, "skewed", lambda n: np.exp(table(10 * n)), "em")
add(km.impute, "low", lambda n: censored(table(5 * n // 4)), missing="low")
add(km.impute, "many-neighbours", table, "kriging", n_neighbors=500)
add(km.impute, "knn-many", longer(4), "knn", n_neighbors=500)
add(km.impute, "long-mean", lambda n: table(n, n), "mean")
add(fit, "new-rows", longer(1.5))
add(fit, "mixed", mixed)
add(km.fit, "long", longer(40))
add(km.fit, "longer", longer(200))
add(km.fit, "wide", lambda n: table(100, 8 * n))
add(km.fit, "both-ways", lambda n: table(2 * n, 400))
add(km.fit, "long-mixed", lambda n: mixed(30 * n))
add(km.fit, "skewed", lambda n: np.exp(table(60 * n)))
add(km.fit, "low", lambda n: censored(table(10 * n)), missing="low")
add(km.fit, "narrow", longer(400, 4))
add(fitted(MultiscaleImputer), "auto", longer(1.5))
add(fitted(MultiscaleImputer), "both-ways", lambda n: table(n // 4, n // 2))
add(fitted(MultiscaleImputer), "em", longer(20), "em")
add(km.cluster, "rows", longer(1.25), 3)
add(km.multiple_impute, "plain", longer(8), 2)
add(km.multiple_impute, "long", longer(40), 1)
add(km.cluster, "columns", lambda n: table(20, 30 * n), 3, between="columns", method="mean")
add(fitted(MultiscaleClustering), "mean", longer(30), 3, method="mean")
