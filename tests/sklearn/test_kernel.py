"""AffinityKernel, and the placement of new rows."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from model_cases import METRICS
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.decomposition import KernelPCA
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils import estimator_checks

import kernmend as km
from kernmend._repair.new_rows import RowSpace
from kernmend._similarity.metrics import get_metric
from kernmend.sklearn import AffinityKernel

pytestmark = pytest.mark.filterwarnings("ignore::kernmend.DataWarning")


def samples(n=90, observed=0.5, seed=0):
    """Return incomplete and complete 0/1 rows of three classes, and the classes."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % 3
    full = (rng.random((n, 60)) < rng.choice([0.2, 0.8], (3, 60))[labels]).astype(float)
    return np.where(rng.random(full.shape) < observed, full, np.nan), full, labels


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    ("metric", "estimator"),
    [("cosine", "auto"), ("jaccard", "calibrated"), ("pearson", "pairwise"), ("rbf", "model")],
)
@pytest.mark.long
def test_check_estimator(metric, estimator):
    binarize = 0.5 if metric == "jaccard" else None  # The checks bring real numbers.
    estimator_checks.check_estimator(AffinityKernel(metric, estimator=estimator, binarize=binarize))


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_dataframe_column_names_consistency,
    ],
)
def test_frames(check):
    check("AffinityKernel", AffinityKernel(estimator="pairwise"))


@pytest.mark.parametrize("estimator", ["calibrated", "pairwise", "auto"])
@pytest.mark.parametrize("metric", METRICS)
def test_training_rows_give_the_affinity(metric, estimator):
    X = samples()[0]
    kernel = pickle.loads(pickle.dumps(AffinityKernel(metric, estimator=estimator).fit(X[:60])))
    found = kernel.transform(X)
    expected = km.affinity(X[:60], metric, estimator=estimator).matrix
    mean = np.nanmean(expected[~np.eye(60, dtype=bool)])
    assert_allclose(found[:60], np.nan_to_num(expected, nan=mean), atol=1e-12)
    assert get_metric(metric).range[0] <= found.min() <= found.max() <= get_metric(metric).range[1]
    assert_allclose(kernel.transform(X[70:71]), found[70:71], atol=1e-7)


@pytest.mark.parametrize("bounds", ["tight", (0.25, 1)])
def test_bounds_hold_and_the_kernel_is_psd_with_duplicates(bounds):
    X = samples(observed=0.4)[0]
    X[1] = X[0]
    kernel = AffinityKernel("jaccard", bounds=bounds)
    found = kernel.fit_transform(X[:40])
    assert_array_equal(found, found.T)
    assert np.linalg.eigvalsh(found)[0] > -1e-10
    if bounds == "tight":
        lower, upper = km.affinity_bounds(X[1:40], "jaccard")
        assert ((lower <= found[1:, 1:]) & (found[1:, 1:] <= upper)).all()
    else:
        assert found.min() == kernel.transform(X[40:]).min() == 0.25


@pytest.mark.parametrize("metric", METRICS)
def test_new_rows_come_nearer_to_the_truth(metric):
    X, full, _ = samples(150)
    raw, calibrated = (
        AffinityKernel(metric, estimator=estimator, gamma=0.03).fit(X[:120]).transform(X[120:])
        for estimator in ("pairwise", "calibrated")
    )
    truth = km.affinity(full, metric, gamma=0.03).matrix[120:, :120]
    assert np.linalg.norm(calibrated - truth) < np.linalg.norm(raw - truth)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("estimator", ["auto", "calibrated"])
def test_complete_rows_give_the_ordinary_kernel(metric, estimator):
    full = samples()[1].astype(np.float32)
    found = (
        AffinityKernel(metric, estimator=estimator, gamma=0.03).fit(full[:60]).transform(full[60:])
    )
    assert_allclose(found, km.affinity(full, metric, gamma=0.03).matrix[60:, :60], atol=1e-6)


@pytest.mark.parametrize("has_factor", [False, True])
@pytest.mark.parametrize("size", [0.05, 3])
def test_placement_is_the_nearest_row_that_stays_psd(has_factor, size):
    rng = np.random.default_rng(0)
    factor, estimate = rng.normal(size=(12, 4)), size * rng.normal(size=12)
    space = RowSpace.of(factor @ factor.T, factor if has_factor else None)
    v = cp.Variable(4)
    cp.Problem(cp.Minimize(cp.sum_squares(factor @ v - estimate)), [cp.norm(v) <= 0.5]).solve()
    assert_allclose(space.place(estimate[None], 0.25)[0], factor @ v.value, atol=1e-3)
    free = factor @ np.linalg.lstsq(factor, estimate)[0]
    assert_allclose(space.place(estimate[None], None)[0], free, atol=1e-12)


def test_placement_reproduces_the_rows_of_a_solution():
    before = np.nan_to_num(km.affinity(samples()[0], estimator="pairwise").matrix)
    after = km.calibrate(before, tol=1e-9)
    placed = RowSpace.of(after.matrix, after.factor).place(before, 1.0)
    assert_allclose(placed, after.matrix, atol=1e-5)


@pytest.mark.parametrize("estimator", ["auto", "calibrated"])
def test_every_container_gives_the_same(estimator):
    X = samples()[0]
    given = X[:60].copy()
    kernel = AffinityKernel(estimator=estimator).fit(given)
    expected = kernel.transform(X)
    given[:] = 0
    masked = np.ma.array(np.nan_to_num(X, nan=7), mask=np.isnan(X))
    nullable = pd.DataFrame(X).astype("Int64")
    for rows in (sparse.csr_array(X), masked, nullable, np.where(X == 0, -0.0, X)):
        assert_allclose(kernel.transform(rows), expected, atol=1e-12)


@pytest.mark.parametrize("estimator", ["auto", "calibrated"])
def test_a_new_row_with_nothing_observed_is_finite_and_named(estimator):
    X = samples()[0]
    X[70] = np.nan
    with pytest.warns(km.DataWarning, match="row 70"):
        assert np.isfinite(AffinityKernel(estimator=estimator).fit(X[:60]).transform(X)).all()


def test_bad_input():
    X = samples()[0]
    with pytest.raises(ValueError, match="two numbers"):
        AffinityKernel(bounds=(np.zeros((90, 90)), 1)).fit(X)
    X[70, 3] = 2
    with pytest.raises(ValueError, match="row 70, column 3"):
        AffinityKernel("jaccard").fit(X[:60]).transform(X)


def test_pipelines():
    X, _, labels = samples()
    classifier = make_pipeline(AffinityKernel(), SVC(kernel="precomputed"))
    assert cross_val_score(classifier, X, labels, cv=3).mean() > 0.85
    embedding = make_pipeline(AffinityKernel("jaccard"), KernelPCA(2, kernel="precomputed"))
    assert np.isfinite(embedding.fit(X[:60]).transform(X[60:])).all()


@pytest.mark.long
@pytest.mark.parametrize(
    "estimator", ["calibrated", pytest.param("auto", marks=pytest.mark.exhaustive)]
)
def test_new_digits_are_classified_as_well_as_in_a_joint_fit(workloads, estimator):
    X, _, labels = workloads.mnist(2000, 0.3)
    joint = km.affinity(X, estimator=estimator).matrix
    kernel = AffinityKernel(estimator=estimator).fit(X[:1600])

    def accuracies(training, new):
        svm = SVC(kernel="precomputed").fit(training, labels[:1600])
        return np.mean([svm.predict(new), labels[new.argmax(axis=1)]] == labels[1600:], axis=1)

    found = accuracies(kernel.kernel_, kernel.transform(X[1600:]))
    assert (found >= accuracies(joint[:1600, :1600], joint[1600:, :1600]) - 0.03).all()
