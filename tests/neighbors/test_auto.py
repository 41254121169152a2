"""The estimator "auto" is at least as good as its parts, and keeps near-duplicates close."""

import numpy as np
import pytest
from model_cases import hide, ordinary, structured
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

import kernmend as km
import workloads
from kernmend._similarity.model import twins
from kernmend.sklearn import AffinityKernel


@pytest.fixture(scope="module")
def digits():
    full = load_digits().data[:300, 16:48]
    return hide(full, 0.6), full


def repeated(binary=False, noise=0.0, n=60, p=420):
    """Rows without structure; the last ten are the first ten, measured again."""
    rng = np.random.default_rng(0)
    full = (rng.random((n, p)) < 0.4) * 1.0 if binary else rng.normal(size=(n, p))
    full = np.vstack([full, full[:10] + noise * rng.normal(size=(10, p))])
    return hide(full, 0.7), full


def test_it_finds_more_neighbours_than_any_other_estimator(digits):
    X, full = digits
    true = workloads.nearest(cdist(full, full))
    found = {name: km.neighbors(X, estimator=name) for name in ("auto", "model", "calibrated")}
    recall = {name: workloads.recall(each.indices, true) for name, each in found.items()}
    assert recall["auto"] > recall["model"] + 0.01 > recall["calibrated"]
    assert "imputer" in found["auto"].estimator
    assert sum(found["auto"].choice.shares.values()) == pytest.approx(1)
    assert (found["model"].estimator, found["model"].choice) == ("model", None)


@pytest.mark.long
def test_new_rows_do_nearly_as_well_as_in_a_joint_fit_and_do_not_affect_each_other(digits):
    X, full = digits
    true = cdist(full[:100], full[100:]).argsort()[:, :10]
    joint = km.distances(X)[:100, 100:].argsort()[:, :10]
    found = km.neighbors(X[:100], reference=X[100:])
    assert workloads.recall(found.indices, true) > workloads.recall(joint, true) - 0.04
    assert_allclose(km.neighbors(X[:3], reference=X[100:]).distances, found.distances[:3], 1e-4)


def test_rows_with_many_holes_are_not_everyone_s_neighbours():
    full = np.random.default_rng(0).normal(size=(100, 30))
    X = np.vstack([hide(full[:10], 0.15), full[10:]])
    assert np.mean(km.neighbors(X, 5).indices[10:] < 10) < 0.3


@pytest.mark.parametrize("metric", ["cosine", "pearson", "jaccard", "rbf", "inner", "spearman"])
@pytest.mark.long
def test_near_duplicates_stay_close_in_a_valid_matrix(metric, monkeypatch):
    X, _ = repeated(binary=metric == "jaccard")
    result = km.affinity(X, metric, estimator="auto")
    matrix = result.matrix
    assert_array_equal(result.choice.near_duplicates, np.arange(10)[:, None] + [0, 60])
    assert np.min(matrix[60:].diagonal() / matrix.diagonal()[:10]) > 0.93
    assert np.linalg.eigvalsh(matrix)[0] > -1e-9
    if result.factor is not None:
        product = result.factor @ result.factor.T + np.diag(result.extra_diagonal)
        assert_allclose(product, matrix, atol=1e-9)


@pytest.mark.parametrize("approximate", [False, True])
@pytest.mark.long
def test_near_duplicates_come_no_closer_to_the_others(approximate, monkeypatch):
    if approximate:
        monkeypatch.setattr(twins, "_MOST_EXACT_WORK", 0)
    X, full = repeated(noise=0.5)
    found, truth = km.distances(X), cdist(full, full)
    assert_allclose(found[60:].diagonal(), truth[60:].diagonal(), rtol=0.3)
    assert found[:10, 10:60].mean() == pytest.approx(truth[:10, 10:60].mean(), rel=0.015)


@pytest.mark.long
def test_many_families_and_new_rows(monkeypatch):
    full = np.tile(np.random.default_rng(0).normal(size=(twins._DENSE_FAMILIES + 20, 60)), (3, 1))
    X, n = hide(full, 0.8), len(full) // 3
    kernel = AffinityKernel(estimator="auto").fit(X[: 2 * n])
    assert np.median(kernel.kernel_[n:].diagonal()) > 0.95
    assert np.linalg.eigvalsh(kernel.kernel_)[0] > -1e-9
    new = kernel.transform(X[2 * n :])
    assert np.median(new.diagonal()) > 0.95
    assert np.mean((new - ordinary(full, "cosine", None)[2 * n :, : 2 * n]) ** 2) < 0.01


@pytest.mark.long
def test_the_result_does_not_depend_on_the_threads():
    X = hide(structured(60, 16), 0.7)
    assert_allclose(km.distances(X, n_threads=1), km.distances(X, n_threads=2), rtol=1e-5)


@pytest.mark.long
def test_compare_ranks_it(digits):
    result = km.compare(digits[0][:100], n_repeats=1)
    assert set(result.to_frame().index) == {"pairwise", "calibrated", "model", "auto"}
    assert result.best in ("auto", "model")


@pytest.fixture(scope="module")
def intensities():
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 16)) + 0.4 * rng.normal(size=(200, 16))
    return hide(np.exp(logs), 0.75), np.exp(logs)


@pytest.mark.filterwarnings("ignore:.*of the variance")
@pytest.mark.long
def test_skewed_columns_do_not_drown_the_small_rows(intensities):
    X, full = intensities
    true = workloads.nearest(cdist(full, full))
    found, plain = km.neighbors(X), km.neighbors(X, estimator="model")
    assert found.choice.uses_logs
    assert workloads.recall(found.indices, true) > workloads.recall(plain.indices, true) + 0.15
    new = km.neighbors(X[:40], reference=X[40:]).indices
    assert workloads.recall(new, cdist(full[:40], full[40:]).argsort()[:, :10]) > 0.65


@pytest.mark.filterwarnings("ignore:.*of the variance")
@pytest.mark.long
def test_logarithms_keep_the_invariances_of_a_distance(intensities):
    X = intensities[0]
    assert_allclose(km.distances(1e100 * (X - np.arange(16))), 1e100 * km.distances(X), rtol=1e-3)
