"""Slow, exact statements of the metrics, and the forms in which a table can arrive."""

import math
from fractions import Fraction

import numpy as np
from scipy import sparse

from kernmend._similarity import pairwise_estimate
from kernmend._tables.table import as_table

FORMS = ("dense", "zero", "missing")


def table_in(form, X, dtype=None):
    """Return X as a dense table, or a sparse one whose absent cells are zero or missing."""
    if form == "dense":
        return as_table(X, dtype=dtype)
    stored = np.nonzero(X != 0 if form == "zero" else ~np.isnan(X))
    values = sparse.csr_array((X[stored], stored), shape=X.shape)
    return as_table(values, dtype=dtype, keep_sparse=True, implicit=form)


def whole(estimate, n_threads=1):
    out = np.full((estimate.n, estimate.n), 7, estimate.dtype)
    estimate.fill(slice(None), slice(None), out, n_threads)
    return out


def estimate_of(X, metric, form="dense", **options):
    return whole(pairwise_estimate(table_in(form, X), metric, n_threads=1, **options))


def with_holes(rng, full, observed=0.6):
    return np.where(rng.random(full.shape) < observed, full, np.nan).astype(full.dtype)


def exact_entry(x, y, metric, n_features, gamma):
    """One pair's value in rational arithmetic, from its shared cells."""
    x, y = [Fraction(float(v)) for v in x], [Fraction(float(v)) for v in y]
    stretch = Fraction(n_features, len(x))
    if metric == "rbf":
        distance = stretch * sum((a - b) ** 2 for a, b in zip(x, y, strict=True))
        return math.exp(-min(Fraction(gamma) * distance, 10_000))
    if metric == "pearson":
        x_mean, y_mean = sum(x) / len(x), sum(y) / len(y)
        x, y = [a - x_mean for a in x], [b - y_mean for b in y]
    xy = sum(a * b for a, b in zip(x, y, strict=True))
    xx, yy = sum(a * a for a in x), sum(b * b for b in y)
    if metric == "inner":
        return float(stretch * xy)
    if metric == "jaccard":
        return float(xy / (xx + yy - xy)) if xx + yy else math.nan
    return math.sqrt(xy * xy / (xx * yy)) * (1 if xy > 0 else -1) if xx * yy else math.nan


def exact_estimate(X, metric, gamma=None):
    n, n_features = X.shape
    result = np.full((n, n), np.nan)
    for i, j in zip(*np.triu_indices(n), strict=True):
        shared = ~np.isnan(X[i]) & ~np.isnan(X[j])
        if shared.any():
            entry = exact_entry(X[i, shared], X[j, shared], metric, n_features, gamma)
            result[i, j] = result[j, i] = entry
    if metric != "inner":
        np.fill_diagonal(result, 1)
    return result


def numpy_estimate(X, metric, gamma=None, min_overlap=1):
    """The two-pass formulas in float64, one row against all at a time."""
    X = X.astype(np.float64)
    result = np.empty((len(X), len(X)))
    for i, row in enumerate(X):
        shared = ~np.isnan(X + row)
        count = shared.sum(axis=1)
        x, y = np.where(shared, row, 0), np.where(shared, X, 0)
        with np.errstate(all="ignore"):
            if metric == "pearson":
                x, y = (shared * (v - (v.sum(axis=1) / count)[:, None]) for v in (x, y))
            xy, xx, yy = (x * y).sum(axis=1), (x * x).sum(axis=1), (y * y).sum(axis=1)
            if metric == "rbf":
                result[i] = np.exp(-gamma * ((x - y) ** 2).sum(axis=1) * X.shape[1] / count)
            elif metric == "inner":
                result[i] = xy * X.shape[1] / count
            else:
                result[i] = xy / (xx + yy - xy if metric == "jaccard" else np.sqrt(xx * yy))
        own = result[i, i] if metric == "inner" else 1
        result[i, count < min_overlap] = np.nan
        result[i, i] = own
    return result


def assert_close(got, expected, slack=1):
    """Compare to a few roundings of `got`'s type, relative to the largest entry."""
    size = np.nanmax(np.abs(expected), initial=0)
    tolerance = slack * {4: 4e-6, 8: 1e-13}[got.dtype.itemsize]
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * size)
