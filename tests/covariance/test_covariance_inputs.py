"""Containers, degenerate tables and bad input, for the function and the estimator."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats
from sklearn.covariance import EmpiricalCovariance
from sklearn.utils.estimator_checks import parametrize_with_checks

import kernmend as km
from kernmend.sklearn import MissingCovariance

_rng = np.random.default_rng(0)
FULL = np.round(4 * _rng.standard_normal((40, 4)) @ (np.eye(4) + 0.5)) + 50
HOLES = _rng.random(FULL.shape) < 0.15
X = np.where(HOLES, np.nan, FULL)
FRAME = pd.DataFrame(X, [f"r{i}" for i in range(40)], list("abcd"))


def assert_safe(result):
    assert np.isfinite(result.mean).all() and np.isfinite(result.precision).all()
    np.linalg.cholesky(result.matrix)


@pytest.mark.parametrize(
    "table",
    [
        np.ma.array(FULL.astype(int), mask=HOLES),
        FRAME.astype("Int64"),
        pl.DataFrame(X).fill_nan(None),
        np.where(HOLES, None, FULL).tolist(),
        np.asfortranarray(X).astype(">f8"),
        X.astype(np.float16),
        X.astype(np.float32),
        sparse.csr_array(X),
        X + 1e8,
    ],
    ids=lambda table: type(table).__name__,
)
def test_every_container_gives_the_same(table):
    np.testing.assert_allclose(km.covariance(table).matrix, km.covariance(X).matrix, rtol=1e-7)


def test_absent_cells_of_a_sparse_matrix_can_be_missing():
    result = km.covariance(sparse.csr_array(np.nan_to_num(X)), implicit="missing")
    np.testing.assert_array_equal(result.matrix, km.covariance(X).matrix)


def test_labels_come_back_and_align_the_weights():
    weights = pd.Series(np.arange(1.0, 41), FRAME.index)
    result = km.covariance(FRAME, sample_weight=weights[::-1])
    expected = km.covariance(X, sample_weight=weights.to_numpy())
    assert list(result.labels) == list("abcd") and expected.labels is None
    assert result.to_frame().loc["a", "c"] == expected.matrix[0, 2]
    assert result.to_frame("correlation").loc["a", "c"] == expected.correlation[0, 2]
    assert km.covariance(pl.from_pandas(FRAME)).to_frame()["b"].shape == (4,)


@pytest.mark.parametrize("shrinkage", ["auto", 0, 1])
@pytest.mark.parametrize(
    ("cells", "words"),
    [([0.1] + [np.nan] * 39, "Only one"), (0.1, "are equal"), ([0.3, 0.1 + 0.2] * 20, "are equal")],
)
def test_a_column_without_a_variance_leaves_the_others_alone(cells, words, shrinkage):
    with pytest.warns(km.DataWarning, match=f"{words}.* column 'odd'"):
        result = km.covariance(
            FRAME.assign(odd=cells).iloc[:, [0, 1, 4, 2, 3]], shrinkage=shrinkage
        )
    assert_safe(result)
    others = np.delete(np.delete(result.matrix, 2, 0), 2, 1)
    np.testing.assert_allclose(others, km.covariance(X, shrinkage=shrinkage).matrix)
    assert np.count_nonzero(result.matrix[2]) == 1


def test_a_column_whose_weight_is_on_one_cell_is_named():
    resumed = FRAME.assign(e=np.r_[FULL[:5, 0], [np.nan] * 34, 50])
    with pytest.warns(km.DataWarning, match="nearly all the weight of column 'e'"):
        km.covariance(resumed, sample_weight=0.8 ** np.arange(40)[::-1])


def test_an_empty_row_is_left_out():
    with pytest.warns(km.DataWarning, match="row 40"):
        result = km.covariance(np.vstack([X, np.full(4, np.nan)]))
    np.testing.assert_allclose(result.matrix, km.covariance(X).matrix)


@pytest.mark.parametrize("shrinkage", ["auto", 0])
def test_a_pair_never_seen_together_is_inferred_through_the_others(shrinkage):
    apart = FRAME.copy()
    apart.iloc[:20, 0] = apart.iloc[20:, 1] = np.nan
    with pytest.warns(km.DataWarning, match=r"1 pair of columns is .*\('a', 'b'\)"):
        result = km.covariance(apart, shrinkage=shrinkage)
    assert result.n_undefined == 1 and result.correlation[0, 1] > 0.3
    if shrinkage == 0:  # the completion of largest determinant
        assert result.precision[0, 1] == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("table", [FULL[:3], np.c_[FULL, FULL[:, 0]], np.c_[X, X[:, 0]]])
def test_a_singular_maximum_is_lifted_with_a_warning(table):
    with pytest.warns(km.DataWarning, match="singular.*shrinkage='auto'"):
        result = km.covariance(table, shrinkage=0)
    assert_safe(result)
    assert 0 < result.shrinkage < 1e-5
    if not np.isnan(table).any():
        np.testing.assert_allclose(result.matrix, np.cov(table.T, bias=True), rtol=1e-7)


@pytest.mark.filterwarnings("ignore::kernmend.DataWarning")
@pytest.mark.parametrize(
    "table",
    [FULL[:2], X[:3], X[:, :1], np.ones((5, 3)), np.tile(X[:4], (9, 1)), X * 1e150, X * 1e-150],
)
def test_tiny_and_extreme_tables(table):
    assert_safe(result := km.covariance(table))
    assert np.isfinite(result.condition_number)


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (X[:1], {}, "at least 2 rows"),
        (X * np.nan, {}, "every cell"),
        (FRAME.assign(e=np.nan), {}, "every cell of column 'e' is missing"),
        (X[0], {}, "2-D"),
        (FRAME.assign(e=np.inf), {}, "row 'r0', column 'e'"),
        (FRAME.assign(e="text"), {}, "row 'r0', column 'e'"),
        (X * [1, 1e200, 1, 1], {}, "column 1.*other units"),
        (X, {"shrinkage": 1.5}, "from 0 to 1"),
        (X, {"shrinkage": "ledoit"}, "from 0 to 1"),
        (X, {"sample_weight": np.ones(4)}, "each of the 40 rows"),
        (FRAME, {"sample_weight": np.r_[np.ones(39), -1]}, "-1.0 for row 'r39'"),
        (X, {"sample_weight": np.r_[np.nan, np.ones(39)]}, "nan for row 0"),
        (X, {"sample_weight": np.zeros(40)}, "above zero"),
        (FRAME, {"sample_weight": pd.Series(1, [f"s{i}" for i in range(40)])}, "differ"),
        (sparse.eye_array(10**5), {"memory_limit": "1GB"}, "needs .* of memory"),
    ],
)
def test_bad_input_is_named(table, options, words):
    with pytest.raises(ValueError, match=words):
        km.covariance(table, **options)


@pytest.mark.filterwarnings("ignore::kernmend.DataWarning")
@parametrize_with_checks([MissingCovariance()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_the_estimator_is_scikit_learns_on_complete_data():
    ours, theirs = MissingCovariance(shrinkage=0).fit(FULL), EmpiricalCovariance().fit(FULL)
    np.testing.assert_allclose(ours.get_precision(), theirs.precision_)
    np.testing.assert_allclose(ours.mahalanobis(FULL + 1), theirs.mahalanobis(FULL + 1))
    assert ours.score(FULL + 1) == pytest.approx(theirs.score(FULL + 1))
    assert ours.error_norm(theirs.covariance_) < 1e-20


def test_the_estimator_scores_the_cells_that_a_row_has():
    model = MissingCovariance().fit(X)
    np.testing.assert_array_equal(model.covariance_, km.covariance(X).matrix)
    expected = [
        stats.multivariate_normal(model.location_[s], model.covariance_[s][:, s]).logpdf(row[s])
        for row, s in zip(X, ~HOLES, strict=True)
    ]
    np.testing.assert_allclose(model.score_samples(X), expected)
    assert model.mahalanobis(np.full((1, 4), np.nan)) == pytest.approx(0)


def test_a_result_keeps_its_labels_in_a_repair():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=list("abc"))
    result = km.covariance(frame * [1, 2, 3])
    assert list(km.calibrate(result, n_factors=1).loadings.index) == list("abc")
    A = pd.DataFrame(1.5 - np.eye(3), list("cba"), list("cba"))
    found, expected = (km.shrink_to_valid(A, target) for target in (result, result.to_frame()))
    pd.testing.assert_frame_equal(found.matrix, expected.matrix)


def test_the_order_of_equally_full_columns_does_not_matter():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 1)) + rng.normal(size=(60, 6))
    X[rng.permuted(np.tile(np.arange(60) < 15, (6, 1)), axis=1).T] = np.nan
    backwards = km.covariance(X[:, ::-1]).matrix[::-1, ::-1]
    np.testing.assert_allclose(backwards, km.covariance(X).matrix, atol=1e-12)
