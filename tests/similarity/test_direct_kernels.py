"""The Spearman and Gower kernels against pandas and a plain formula, in every form of storage."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from kernmend._ext import pairwise_ranks
from kernmend._similarity.direct_kernel import gower_kernel
from kernmend._similarity.metrics import METRICS
from kernmend._similarity.ranks import row_ranks, spearman_kernel
from kernmend._similarity.rule import Rule
from kernmend._similarity.tiles import fill_tile
from kernmend._tables.cells import sparse_rows
from kernmend._tables.table import as_table


def spearman(X, min_overlap):
    return pd.DataFrame(X.T).corr("spearman", min_periods=min_overlap).to_numpy()


def gower(X, min_overlap):
    gaps = np.minimum(np.abs(X[:, None] - X), 1)
    counts = np.sum(~np.isnan(gaps), axis=2)
    return np.where(counts < min_overlap, np.nan, 1 - np.nansum(gaps, 2) / np.maximum(counts, 1))


each_metric = pytest.mark.parametrize(
    ("make", "reference"), [(spearman_kernel, spearman), (gower_kernel, gower)]
)


def hard_rows(n, p, missing):
    """Distinct values, ties of every size, many zeros of both signs, and rows without a spread."""
    rng = np.random.default_rng(p)
    X = rng.normal(size=(n, p)).astype(np.float32).astype(float)
    X[1::3] = X[1::3].round()
    X[2::3] *= rng.random(X[2::3].shape) < 0.3
    X[3], X[4], X[5] = 0, 2.5, X[0]
    X[rng.random(X.shape) < missing] = np.nan
    if missing:
        X[-1] = np.nan
    return X


def stored_as(X, form):
    if form == "dense":
        return as_table(X)
    return as_table(sparse_rows(X, form), implicit=form, keep_sparse=True)


def computed(make, table, min_overlap=1, n_threads=2):
    kernel = pickle.loads(pickle.dumps(make(table, Rule(METRICS["pearson"], min_overlap))))
    out = np.full((table.shape[0],) * 2, 7, table.values.dtype)
    fill_tile(kernel, 0, 0, out, n_threads)
    return kernel, out


@each_metric
@pytest.mark.parametrize("form", ["dense", "zero", "missing"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n", "p", "missing", "min_overlap"),
    [(70, 9, 0.4, 1), (19, 300, 0.1, 1), (21, 20, 0.5, 5), (11, 40, 0, 1), (7, 1, 0.3, 1)],
)
def test_kernels_equal_their_references(make, reference, form, dtype, n, p, missing, min_overlap):
    X = hard_rows(n, p, missing)
    table = stored_as(X.astype(dtype), form)
    kernel, found = computed(make, table, min_overlap)
    slack = 1e-6 if dtype == np.float32 else 1e-13
    np.testing.assert_allclose(found, reference(X, min_overlap), rtol=0, atol=slack)
    np.testing.assert_array_equal(found, computed(make, table, min_overlap, n_threads=1)[1])
    canvas = np.full((n, n + 3), 7, dtype)
    fill_tile(kernel, 3, 1, canvas[3:, 1 : n - 2], 2)
    np.testing.assert_allclose(canvas[3:, 1 : n - 2], found[3:, 1 : n - 2], rtol=0, atol=slack)
    canvas[3:, 1 : n - 2] = 7
    assert (canvas == 7).all()


@pytest.mark.parametrize("beyond", [0, 1])
def test_spearman_on_both_sides_of_the_longest_row_with_short_ranks(beyond):
    X = hard_rows(7, pairwise_ranks.MOST_FEATURES + beyond, 0)
    X[6, 5] = np.nan
    found = computed(spearman_kernel, as_table(X))[1]
    np.testing.assert_allclose(found, spearman(X, 1), rtol=0, atol=1e-13)


@each_metric
def test_stored_zeros_and_holes_equal_absent_ones(make, reference):
    X = hard_rows(12, 15, 0.2)
    for form, absent in (("zero", 0), ("missing", np.nan)):
        rows = sparse_rows(X, form)
        rows.data[::4] = absent
        Y = np.full(X.shape, absent, float)
        Y[rows.tocoo().coords] = rows.data
        found = computed(make, as_table(rows, implicit=form, keep_sparse=True))[1]
        np.testing.assert_allclose(found, reference(Y, 1), rtol=0, atol=1e-13)


def test_row_ranks_equal_scipys():
    X = hard_rows(9, 30, 0.3)[:-1]
    np.testing.assert_array_equal(row_ranks(X), stats.rankdata(X, axis=1, nan_policy="omit"))
