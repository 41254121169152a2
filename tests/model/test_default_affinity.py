"""With no option `affinity` uses the model. An option that only calibration takes calibrates."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from model_cases import hide, structured
from numpy.testing import assert_allclose, assert_array_equal

import kernmend as km
from kernmend.sklearn import AffinityKernel

N = 24
X = hide(structured(N, 10), 0.8)
FOR_CALIBRATION = {
    "bounds": "tight",
    "min_overlap": 2,
    "lower": -0.9,
    "upper": 2.0,
    "diagonal": "keep",
    "fixed": np.eye(N, dtype=bool),
    "weights": np.linspace(1, 2, N),
    "unknown": "free",
    "min_eigenvalue": 0.01,
    "method": "newton",
    "method_options": {},
    "n_blocks": 2,
    "tol": 1e-4,
    "max_iter": 500,
    "start": np.eye(N),
    "checkpoint": "progress.npz",
    "callback": lambda step: False,
}


@pytest.mark.filterwarnings("ignore:.*no effect")
@pytest.mark.parametrize("name", FOR_CALIBRATION)
def test_an_option_of_calibration_calibrates(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    option = {name: FOR_CALIBRATION[name]}
    result, expected = km.affinity(X, **option), km.affinity(X, estimator="calibrated", **option)
    assert result.choice is None and result.gain > 0
    assert_allclose(result, expected, atol=1e-3)
    if name in inspect.signature(AffinityKernel).parameters:
        kernel = AffinityKernel(**option).fit(X)
        assert kernel.estimator_ == "calibrated"
        assert_allclose(kernel.kernel_, expected, atol=1e-3)


def test_other_options_and_defaults_that_are_spelled_out_leave_the_model():
    result = km.affinity(X, "rbf", gamma=0.1, standardize=True, **{"bounds": "range", "tol": None})
    assert result.method == "+".join(result.choice.shares)
    assert result.gamma == 0.1


def test_every_member_of_a_model_s_result_works_or_is_none(tmp_path):
    labels = [f"r{i}" for i in range(N)]
    result = km.affinity(pd.DataFrame(X, labels))
    rows, (nearest, values) = result.rows(2, 5), result.neighbors(3)
    K = result.matrix
    assert_array_equal(rows, K[2:5])
    assert_array_equal(nearest, np.argsort(2 * np.eye(N) - K)[:, :3])
    assert_array_equal(values, np.take_along_axis(K, nearest, 1))
    assert_allclose(result.factor @ result.factor.T + np.diag(result.extra_diagonal), K, atol=1e-12)
    assert list(result.labels) == list(result.to_frame()) == list(result.loadings.index) == labels
    assert (result.shape, result.dtype) == ((N, N), float)
    assert (result.n_undefined, len(result.no_evidence), result.gamma) == (0, 0, None)
    assert (result.converged, result.n_iter, result.history) == (True, 0, [])
    assert (result.gain, result.gain_certified, result.is_psd) == (None, False, True)
    spectrum = np.linalg.eigvalsh(K)
    assert result.min_eigenvalue == pytest.approx(spectrum[0], abs=1e-9)
    assert result.condition_number > 1
    assert_allclose(result.eigenpairs(2)[0], spectrum[:-3:-1])
    assert_allclose(result.operator() @ np.ones(N), K.sum(axis=1), atol=1e-9)
    assert_allclose(result.distances() ** 2, 2 - 2 * K, atol=1e-12)
    assert result.method in repr(result)
    result.save(tmp_path / "result.npz")
    assert_allclose(km.load(tmp_path / "result.npz"), K, atol=1e-12)


@pytest.mark.parametrize(("metric", "unit"), [("cosine", 1), ("rbf", 1), ("inner", 1e100)])
def test_changes_are_measured_from_the_pairwise_estimate_of_the_table_as_it_was(metric, unit):
    given = unit * X
    before = km.affinity(given, metric, estimator="pairwise").matrix
    result = km.affinity(given, metric)
    given[:] = 1
    for each in (pickle.loads(pickle.dumps(result)), result):
        gaps = np.abs(each.matrix - before) / unit**2
        i, j = np.unravel_index(gaps.argmax(), gaps.shape)
        assert each.largest_changes(1)[0] == pytest.approx((i, j, before[i, j], each.matrix[i, j]))
        assert each.distance == pytest.approx(unit**2 * np.linalg.norm(gaps))


@pytest.mark.parametrize("metric", ["cosine", "inner"])
def test_a_factor_is_saved_without_its_matrix(metric, tmp_path):
    result, path = km.affinity(X, metric), tmp_path / "result.npz"
    result.save(path)
    with np.load(path) as stored:
        assert "matrix" not in stored
    assert_allclose(km.load(path), result.matrix, atol=1e-12)
    assert_array_equal(km.load(path).matrix.diagonal(), result.matrix.diagonal())


def test_common_counts_among_rare_ones_are_no_less_certain_than_their_means():
    rng = np.random.default_rng(1)
    topics = rng.gamma(0.3, size=(8, 600)) / np.arange(1, 601)
    counts = rng.poisson(rng.dirichlet(np.full(8, 0.2), 500) @ topics * 20).astype(float)
    given = hide(counts, 0.8)
    std = km.impute(given, return_std=True)[1][:, :5]
    assert np.all(np.sqrt((std**2).sum(0) / (std > 0).sum(0)) < 1.6 * counts[:, :5].std(0))


@pytest.mark.parametrize("metric", ["inner", "gower"])
def test_a_complete_table_may_be_changed_before_its_matrix_is_built(metric):
    given = np.nan_to_num(X)
    expected, result = km.affinity(given, metric).matrix, km.affinity(given, metric)
    given[:] = 1
    assert_array_equal(result, expected)
