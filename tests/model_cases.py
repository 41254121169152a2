"""Data and plain references for the tests of the model estimator and of compare."""

import numpy as np
from scipy.spatial.distance import cdist

from kernmend._api.affinity.modelled import unfitted
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.resources import Resources
from kernmend._models.table import numbers
from kernmend._similarity.metrics import METRICS as RECORDS
from kernmend._similarity.model.estimate import ModelEstimate
from kernmend._similarity.pairwise import checked_gamma
from kernmend._similarity.preparation import Features, as_prepared
from kernmend._tables.table import as_table

METRICS = ("cosine", "jaccard", "inner", "pearson", "rbf")
KINDS = [(m, binary) for m in METRICS for binary in (True, False) if binary or m != "jaccard"]


def structured(n=200, d=40, binary=False, seed=0, rank=3, noise=0.4):
    rng = np.random.default_rng(seed)
    full = rng.standard_normal((n, rank)) @ rng.standard_normal((rank, d))
    full += noise * rng.standard_normal((n, d)) + rng.standard_normal(d)
    return (full > 0).astype(float) if binary else full


def hide(full, observed, seed=0):
    return np.where(np.random.default_rng(seed + 99).random(full.shape) < observed, full, np.nan)


def ordinary(A, metric, gamma=None, B=None):
    B = A if B is None else B
    if metric == "inner":
        return A @ B.T
    if metric == "rbf":
        return np.exp(-gamma * cdist(A, B, "sqeuclidean"))
    return 1 - cdist(A, B, {"pearson": "correlation"}.get(metric, metric))


def table(X, implicit="zero"):
    return as_table(X, keep_sparse=True, implicit=implicit)


def fit(X, metric="cosine", implicit="zero", n_threads=1, gamma=None, random_state=None):
    rows = table(X.copy(), implicit)
    fitted = unfitted(
        as_prepared(rows, RECORDS[metric]), "model", Resources.of(random_state, n_threads)
    )
    return ModelEstimate(fitted, Features(), metric, checked_gamma(rows, metric, gamma, 1))


def dense(estimate):
    return ComputedMatrix(getattr(estimate, "source", estimate), 1).to_dense()


def cross(estimate, new):
    n = estimate.source.n
    return dense(estimate.joined(numbers(new)))[n:, :n]


def msd(estimate, truth):
    return np.mean((estimate - truth) ** 2)


def assert_valid(K, metric):
    assert np.isfinite(K).all()
    assert np.array_equal(K, K.T)
    eigenvalues = np.linalg.eigvalsh(K.astype(float))
    assert eigenvalues[0] >= -50 * np.finfo(K.dtype).eps * max(eigenvalues[-1], len(K))
    if metric != "inner":
        assert K.max() <= 1
        assert K.min() >= (-1 if metric in ("cosine", "pearson") else 0)
        assert (np.diag(K) == 1).all()
