import tracemalloc

import numpy as np
import pytest
from model_cases import (
    KINDS,
    METRICS,
    assert_valid,
    cross,
    dense,
    fit,
    hide,
    msd,
    ordinary,
    structured,
    table,
)
from scipy import sparse

from kernmend._similarity.model import layout
from kernmend._tables.cells import sparse_rows


@pytest.mark.parametrize("metric", METRICS)
def test_empty_rows_and_columns_do_no_harm(metric):
    X = hide(structured(80, 20, binary=True), 0.7)
    X[5] = np.nan
    K = dense(fit(X, metric, gamma=0.1))
    assert_valid(K, metric)
    np.testing.assert_array_equal(dense(fit(np.insert(X, 3, np.nan, axis=1), metric, gamma=0.1)), K)


@pytest.mark.parametrize("X", [np.full((3, 4), np.nan), sparse.csr_array((3, 4))])
def test_nothing_observed_is_an_error(X):
    with pytest.raises(ValueError, match="no observed cell"):
        fit(X, implicit="missing")


@pytest.mark.parametrize(("metric", "value"), [("cosine", 0), ("jaccard", 0), ("pearson", 0.1)])
def test_rows_without_a_direction_are_similar_to_themselves_alone(metric, value):
    X = hide(structured(40, 13, binary=True), 0.8)
    X[[2, 7]] = value
    model = fit(X, metric)
    assert list(model.source.undefined_rows) == [2, 7]
    np.testing.assert_array_equal(dense(model)[[2, 7]], np.eye(40)[[2, 7]])


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (60, 1), (2, 2), (2, 300), (300, 2), (5, 4)])
@pytest.mark.parametrize(("metric", "binary"), KINDS)
def test_tiny_and_thin_tables(shape, metric, binary):
    full = structured(*shape, binary=binary)
    X = hide(full, 0.7)
    X[0, 0] = full[0, 0]
    assert_valid(dense(fit(X, metric)), metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("distinct", [1, 2])
def test_copies_of_a_few_rows_are_recognised(metric, distinct):
    full = np.tile(structured(distinct, 30, binary=True), (200 // distinct, 1))
    K = dense(fit(hide(full, 0.7), metric, gamma=0.05))
    assert_valid(K, metric)
    truth = ordinary(full, metric, 0.05)
    assert msd(K, truth) < 1e-3 * truth.max() ** 2


@pytest.mark.parametrize("value", [0.0, 1.0, 0.3])
def test_a_constant_table(value):
    K = dense(fit(hide(np.full((50, 8), value), 0.6), "inner"))
    np.testing.assert_allclose(K, 8 * value**2, atol=1e-12)


@pytest.mark.parametrize("metric", ["cosine", "pearson", "rbf", "inner"])
@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_units_do_not_matter(metric, scale):
    X = hide(structured(100, 20), 0.6)
    K = dense(fit(X * scale, metric)) / (scale**2 if metric == "inner" else 1)
    np.testing.assert_allclose(K, dense(fit(X, metric)), atol=1e-3 * K.max())


@pytest.mark.parametrize("metric", ["pearson", "rbf"])
def test_a_large_offset_does_not_matter(metric):
    X = hide(structured(100, 20), 0.6)
    np.testing.assert_allclose(dense(fit(X + 1e8, metric)), dense(fit(X, metric)), atol=2e-3)


def test_rows_of_very_different_sizes_keep_their_directions():
    full = structured(6, 10)
    sizes = np.array([1e-150, 1e-80, 1, 1, 1e80, 1e150])[:, None]
    np.testing.assert_allclose(dense(fit(full * sizes)), ordinary(full, "cosine"), atol=1e-14)


def test_rbf_keeps_its_digits_within_two_distant_groups():
    full = structured(40, 10)
    full[20:] += 1e8
    np.testing.assert_allclose(
        dense(fit(full, "rbf", gamma=0.02)), ordinary(full, "rbf", 0.02), atol=1e-7
    )
    assert_valid(dense(fit(hide(full, 0.8), "rbf", gamma=0.02)), "rbf")


def test_columns_on_very_different_scales_inform_each_other():
    full = structured(300, 20, noise=0.1) * np.geomspace(1e-4, 1e4, 20)
    X = hide(full, 0.7)
    assert msd(fit(X, "inner").source.factor[:, -1], full[:, -1]) < 0.02 * full[:, -1].var()


@pytest.mark.parametrize("seed", range(12))
def test_wild_tables_stay_valid(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.integers(3, 400), rng.integers(2, 30)
    full = [
        rng.standard_cauchy((n, d)) ** 3,
        rng.poisson(0.05, (n, d)),
        structured(n, d, noise=0, rank=1),
        np.repeat(rng.random((n, 1)), d, axis=1) * 10.0 ** rng.integers(-20, 20, d),
    ][seed % 4]
    X, metric = hide(full, rng.uniform(0.1, 0.95)), ("cosine", "pearson", "rbf")[seed % 3]
    assert_valid(dense(fit(X.astype(np.float32), metric)), metric)


@pytest.mark.parametrize("implicit", ["zero", "missing"])
@pytest.mark.parametrize(("metric", "binary"), KINDS)
def test_sparse_input_gives_the_dense_answer(metric, binary, implicit):
    X = hide(structured(80, 20, binary=binary), 0.6)
    X[:, 4] = np.nan
    stored = sparse_rows(X, implicit)
    reference, model = fit(X, metric, gamma=0.02), fit(stored, metric, implicit, gamma=0.02)
    np.testing.assert_allclose(dense(model), dense(reference), atol=1e-12)
    expected = cross(reference, table(X[:9]))
    np.testing.assert_allclose(cross(model, table(X[:9])), expected, atol=1e-12)
    np.testing.assert_allclose(cross(reference, table(stored[:9], implicit)), expected, atol=1e-12)


@pytest.mark.parametrize(("metric", "binary"), KINDS)
def test_columns_left_sparse_count_in_full(metric, binary, monkeypatch):
    monkeypatch.setattr(layout, "_SMALL_BLOCK_CELLS", 0)
    monkeypatch.setattr(layout, "_MOST_BLOCK_COLUMNS", 6)
    full = structured(70, 30, binary=binary)
    full[10:, -2:] = 0  # columns that only the new rows use
    X = np.vstack([full[:30], hide(full[30:], 0.6)])
    X[10:, -2:] = 0
    model = fit(sparse_rows(X[10:], "zero"), metric, gamma=0.02)
    assert len(model.layout.block) == 6
    K, truth = dense(model), ordinary(full, metric, 0.02)
    assert_valid(K, metric)
    np.testing.assert_allclose(K[:20, :20], truth[10:30, 10:30], atol=1e-11)
    crossed = cross(model, table(sparse_rows(X[:10], "zero")))
    np.testing.assert_allclose(crossed[:, :20], truth[:10, 10:30], atol=1e-11)


def test_holes_in_columns_left_sparse_get_the_mean_and_variance(monkeypatch):
    monkeypatch.setattr(layout, "_SMALL_BLOCK_CELLS", 0)
    monkeypatch.setattr(layout, "_MOST_BLOCK_COLUMNS", 1)
    full = structured(200, 12) + 30 * np.arange(12)
    X = np.column_stack([full[:, 0], hide(full[:, 1:], 0.6)])
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    K = dense(fit(sparse_rows(X, "zero"), "rbf", gamma=0.01))
    damping = np.exp(-0.01 * np.isnan(X) @ np.nanvar(X, axis=0))
    expected = ordinary(filled, "rbf", 0.01) * np.outer(damping, damping)
    np.fill_diagonal(expected, 1)
    np.testing.assert_allclose(K, expected, atol=1e-3)


@pytest.mark.parametrize("implicit", ["zero", "missing"])
def test_a_very_wide_sparse_table_stays_sparse(implicit, monkeypatch):
    monkeypatch.setattr(layout, "_SMALL_BLOCK_CELLS", 2**14)
    monkeypatch.setattr("kernmend._models.ratings.cells._LARGE", 2**14)
    rng = np.random.default_rng(0)
    columns = (16_000_000 * rng.random(10_000) ** 8).astype(int)
    X = sparse.csr_array((np.ones(10_000), (np.arange(10_000) % 200, columns)), (200, 16_000_000))
    X.data[::5] = np.nan
    tracemalloc.start()
    K = dense(fit(X, "pearson", implicit))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16e6  # not even a byte for each column
    assert_valid(K, "pearson")


def test_a_sparse_table_of_zeros():
    np.testing.assert_array_equal(dense(fit(sparse.csr_array((3, 5)))), np.eye(3))
