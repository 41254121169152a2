"""Chosen columns, and the surveys, against the dense matrix."""

import numpy as np
import pytest
from scipy import sparse

from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.sources import ArraySource, SingleSource
from kernmend._core.matrices.survey import sampled_survey, survey
from kernmend._repair.statement.edits import FillUnknown, Normalise
from kernmend._similarity import METRICS, pairwise_estimate
from kernmend._tables.table import as_table

N = 300
INDEX = np.sort(np.random.default_rng(0).choice(N, 70, replace=False))


def estimate(metric, kind):
    rng = np.random.default_rng(0)
    X = rng.random((N, 12))
    X = (X > 0.5 if kind == "binary" or metric == "jaccard" else X) * (rng.random(X.shape) < 0.8)
    X = np.where(rng.random(X.shape) < 0.5, X, np.nan)
    table = as_table(sparse.csr_array(X) if kind == "sparse" else X, keep_sparse=True)
    return pairwise_estimate(table, metric, n_threads=1)


def assert_picks_columns(matrix, dense, atol=1e-12):
    np.testing.assert_allclose(matrix.columns(INDEX), dense[:, INDEX], atol=atol)
    np.testing.assert_allclose(matrix.principal(INDEX), dense[np.ix_(INDEX, INDEX)], atol=atol)


@pytest.mark.parametrize("kind", ["binary", "real", "sparse"])
@pytest.mark.parametrize("metric", METRICS)
def test_gathered_entries_are_those_of_the_tiles(metric, kind):
    matrix = ComputedMatrix(estimate(metric, kind), 1, tile_size=32)
    assert_picks_columns(matrix, matrix.to_dense())


@pytest.mark.parametrize("store", ["dense", "rounded", "kept tiles", "asymmetric array"])
def test_every_store_picks_edited_columns(store):
    source = estimate("cosine", "real")
    A = ComputedMatrix(source, 1).to_dense()
    skew = np.triu(np.ones((N, N)), 1)
    matrix = {
        "dense": DenseMatrix(A.copy(), 1),
        "rounded": ComputedMatrix(SingleSource(source), 1, tile_size=64),
        "kept tiles": ComputedMatrix(source, 1, tile_size=64, budget=2**30),
        "asymmetric array": ComputedMatrix(ArraySource(A + skew - skew.T, A.dtype), 1),
    }[store]
    survey(matrix)
    edits = FillUnknown(0.25, np.ones(N)), Normalise(2.0, np.arange(N), np.arange(N) % 7 == 0)
    for edit in edits:
        matrix = matrix.edited(edit)
        edit(slice(0, N), slice(0, N), A)
    assert_picks_columns(matrix, A, 1e-6)
    factor = np.random.default_rng(0).random((len(INDEX), 3)).astype(matrix.dtype)
    product = matrix.multiply_columns(INDEX, factor)
    np.testing.assert_allclose(product, A[:, INDEX] @ factor, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_survey_agrees_with_numpy_and_so_does_a_sample_of_all_columns(dtype):
    A = ComputedMatrix(estimate("inner", "real"), 1).to_dense().astype(dtype)
    A[5] = A[:, 5] = np.nan
    unknown = np.isnan(A) & ~np.eye(N, dtype=bool)
    matrix = ComputedMatrix(ArraySource(A, A.dtype, symmetric=True), 2, tile_size=77)
    whole = survey(matrix)
    assert whole.squares == pytest.approx(np.nansum(A.astype(float) ** 2), rel=1e-12)
    for found in (whole, sampled_survey(matrix, A.diagonal(), np.arange(N))):
        assert found.total == pytest.approx(np.nansum(A, dtype=float), rel=1e-12)
        assert (found.least, found.greatest) == (np.nanmin(A), np.nanmax(A))
        assert found.n_unknown_pairs == unknown.sum() / 2
        np.testing.assert_array_equal(found.unknown_per_row, unknown.sum(axis=1))
        assert found.examples == [tuple(pair) for pair in np.argwhere(np.triu(unknown))[:3]]
