"""`neighbors` and `distances`: exact for their estimate, and right on complete tables."""

import pickle
import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from model_cases import hide, structured
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import nan_euclidean_distances

import kernmend as km
from kernmend._api.affinity import ESTIMATORS
from kernmend._api.neighbors import index, search
from kernmend._api.neighbors.index import DISTANCES, DistanceName
from kernmend._core.errors import MemoryLimitError

pytestmark = [
    pytest.mark.filterwarnings("error::kernmend.DataWarning"),
]


def full_table(metric, n=40, p=16):
    return structured(n, p, binary=metric == "jaccard")


def plain(X, Y, metric):
    if metric == "spearman":
        return cdist(stats.rankdata(X, axis=1), stats.rankdata(Y, axis=1), "correlation")
    if metric == "gower":
        return np.mean(np.abs(X[:, None] - Y) / np.ptp(Y, axis=0), axis=2)
    return cdist(X, Y, metric.replace("pearson", "correlation"))


def assert_are_the_nearest(found, matrix, own_rows=True):
    matrix = np.array(matrix)
    if own_rows:
        np.fill_diagonal(matrix, np.inf)
    k = found.indices.shape[1]
    assert_allclose(found.distances, np.sort(matrix)[:, :k], atol=1e-9)
    assert_allclose(found.distances, np.take_along_axis(matrix, found.indices, 1), atol=1e-9)


def test_the_annotation_lists_the_metrics():
    assert set(DistanceName.__args__) == set(DISTANCES)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("metric", DISTANCES)
def test_complete_tables_get_the_ordinary_distances(metric, estimator):
    X = full_table(metric)
    assert_allclose(km.distances(X, metric, estimator=estimator), plain(X, X, metric), atol=1e-9)
    across = km.distances(X[:7], metric, reference=X[7:], estimator=estimator)
    assert_allclose(across, plain(X[:7], X[7:], metric), atol=1e-6)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("metric", DISTANCES)
@pytest.mark.long
def test_the_search_is_exact_for_the_estimate(metric, estimator):
    X, options = hide(full_table(metric, 24, 30), 0.85), {"estimator": estimator}
    matrix = km.distances(X, metric, **options)
    assert_array_equal(matrix, matrix.T)
    assert_are_the_nearest(km.neighbors(X, 4, metric, **options), matrix)
    if metric != "euclidean":
        assert_allclose(matrix, 1 - km.affinity(X, metric, **options).matrix, atol=1e-9)
    if estimator != "pairwise":
        squares = matrix**2 if metric == "euclidean" else matrix
        centred = squares - squares.mean(axis=0) - squares.mean(axis=1)[:, None] + squares.mean()
        assert np.linalg.eigvalsh(-centred)[0] > -1e-9 * squares.max()


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("n_new", [5, 35])
def test_the_search_in_a_reference_is_exact(estimator, n_new):
    X = hide(full_table("euclidean"), 0.85)
    options = {"reference": X[n_new:], "estimator": estimator}
    found = km.neighbors(X[:n_new], 3, **options)
    assert_are_the_nearest(found, km.distances(X[:n_new], **options), own_rows=False)
    assert found.graph().shape == (n_new, 40 - n_new)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_new", [0, 20])
def test_a_narrow_table_is_searched_by_a_tree(metric, n_new, monkeypatch):
    monkeypatch.setattr(search, "_FEWEST_POINTS", 10)
    X = hide(structured(150, 6), 0.85)
    options = {"estimator": "model", "reference": X[n_new:] if n_new else None}
    matrix = km.distances(X[: n_new or None], metric, **options)
    monkeypatch.setattr(search.ranking, "largest_per_row", None)
    monkeypatch.setattr(search.ranking, "largest_in_tiles", None)
    found = km.neighbors(X[: n_new or None], 5, metric, **options)
    assert_are_the_nearest(found, matrix, own_rows=not n_new)


def test_small_tiles_give_the_same_answer():
    X = hide(structured(300, 14), 0.8)
    whole, tiled = (km.neighbors(X, estimator="model", memory_limit=m) for m in (None, "4MB"))
    assert_array_equal(whole.indices, tiled.indices)
    assert_are_the_nearest(whole, km.distances(X, estimator="model", memory_limit="4MB"))


def test_pairwise_euclidean_distances_are_scikit_learn_s():
    X = hide(full_table("euclidean"), 0.8)
    assert_allclose(km.distances(X, estimator="pairwise"), nan_euclidean_distances(X), atol=1e-7)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.long
def test_a_row_without_evidence_comes_last(metric, estimator):
    X = hide(np.random.default_rng(0).normal(size=(20, 16)), 0.9)
    X[3] = np.nan
    others = np.arange(20) != 3
    with pytest.warns(km.DataWarning, match="row 3|undefined"):
        found = km.neighbors(X, 19, metric, estimator=estimator)
        new = km.neighbors(X[5:8] + 0.1, 20, metric, reference=X, estimator=estimator)
    assert (found.indices[others, -1] == 3).all()
    assert (new.indices[:, -1] == 3).all()
    assert not (np.diff(found.distances) < 0).any()
    if metric == "cosine":
        with pytest.warns(km.DataWarning, match="row 3"):
            result = km.affinity(X, estimator=estimator)
        indices, values = result.neighbors(19)
        assert (indices[others, -1] == 3).all()
        assert_allclose(values, np.take_along_axis(result.matrix, indices, 1), atol=1e-12)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(("factor", "offset"), [(1e150, 0), (1e-150, 0), (1, 1e8)])
@pytest.mark.long
def test_extreme_units_keep_their_digits(factor, offset, estimator):
    X = hide(full_table("euclidean", 20), 0.9)
    expected = km.distances(X, estimator=estimator)
    found = km.distances(X * factor + offset, estimator=estimator) / factor
    assert_allclose(found, expected, atol=5e-3 * expected.mean())


def test_close_rows_in_far_groups_keep_their_distances():
    X = np.random.default_rng(0).normal(size=(20, 15)) + 1e7 * (np.arange(20) % 2)[:, None]
    X[2] = X[0]
    assert_allclose(km.distances(X), cdist(X, X), rtol=1e-8)


@pytest.mark.parametrize("implicit", ["zero", "missing"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "spearman", "gower"])
@pytest.mark.parametrize("estimator", ["pairwise", "model"])
def test_sparse_tables_give_the_dense_answer(metric, implicit, estimator):
    X = hide(full_table(metric, 25, 20), 0.85)
    X[np.abs(X) < 0.2] = 0 if implicit == "zero" else np.nan
    stored = sparse.csr_array(X if implicit == "zero" else np.nan_to_num(X))
    options = {"estimator": estimator, "standardize": metric != "gower"}
    found = km.distances(stored, metric, implicit=implicit, **options)
    assert_allclose(found, km.distances(X, metric, **options), atol=1e-4)


def test_labels_are_kept_and_columns_are_matched_by_name():
    frame = pd.DataFrame(full_table("euclidean", 12, 4), list("abcdefghijkl"), list("wxyz"))
    new, reference = frame[:3], frame[3:]
    found = km.distances(new[list("zxwy")], reference=reference)
    assert_allclose(found, cdist(new, reference))
    assert (list(found.index), list(found.columns)) == (list("abc"), list("defghijkl"))
    edges = km.neighbors(new, 1, reference=reference).to_frame()
    assert list(edges.source) == list("abc")
    assert list(edges.target) == list(found.idxmin(axis=1))
    with pytest.raises(ValueError, match=r"only the former have \['v'\]"):
        km.neighbors(new.rename(columns={"w": "v"}), reference=reference)
    with pytest.raises(ValueError, match="X has 3 columns, but the reference has 4"):
        km.neighbors(new.to_numpy()[:, :3], reference=reference)
    by_column = km.neighbors(pl.from_pandas(frame), 2, between="columns").to_frame()
    assert isinstance(by_column, pl.DataFrame)
    assert by_column["source"].to_list() == list("wwxxyyzz")


def test_the_graph_stores_zero_distances_and_no_undefined_ones():
    X = [[1, 2, None], [1, 2, None], [None, None, 4], [0, 0, 5]]
    with pytest.warns(km.DataWarning, match="undefined"):
        found = pickle.loads(pickle.dumps(km.neighbors(X, 2, estimator="pairwise")))
    graph = found.graph()
    assert graph.indptr.tolist() == [0, 2, 4, 5, 7]
    assert (graph.indices[0], graph.data[0]) == (1, 0)
    assert found.graph(include_self=True).nnz == 11


def test_standardize_scales_the_columns_and_silences_the_warning():
    X = full_table("euclidean", 30, 4) * [1, 1, 1000, 1]
    for call in (km.neighbors, km.distances, partial(km.affinity, metric="rbf")):
        with pytest.warns(km.DataWarning, match="column 2 holds 99.9% .* standardize=True"):
            call(X)
    km.affinity(X)
    Z = stats.zscore(X)
    assert_allclose(km.distances(X, standardize=True), cdist(Z, Z), atol=1e-9)
    assert_allclose(km.affinity(X, standardize=True), 1 - cdist(Z, Z, "cosine"), atol=1e-9)
    by_column = km.distances(X, between="columns", standardize=True)
    assert_allclose(by_column, cdist(Z.T, Z.T), atol=1e-9)
    with pytest.warns(km.DataWarning, match="standardize has no effect"):
        km.distances(X, "gower", standardize=True)


def test_few_rows_give_fewer_neighbours():
    assert km.neighbors([[0.0], [1.0], [5.0]]).indices.tolist() == [[1, 2], [0, 2], [1, 0]]
    with pytest.warns(km.DataWarning, match="only 2 to choose from"):
        assert km.neighbors([[0.0], [1.0], [5.0]], 3).indices.shape == (3, 2)
    with pytest.raises(ValueError, match="one row"):
        km.neighbors([[0.0, 1.0]])
    assert km.distances([[0.0, 1.0]]).tolist() == [[0.0]]


@pytest.mark.parametrize("function", [km.affinity, km.neighbors, km.distances])
def test_a_second_table_is_told_where_to_go(function):
    with pytest.raises(ValueError, match="reference=Y"):
        function(np.eye(3), np.eye(3))


def test_common_slips_get_their_remedy():
    with pytest.raises(ValueError, match="called 'pearson'"):
        km.distances(np.eye(3), "correlation")
    with pytest.raises(ValueError, match=r"X\[None\]"):
        km.neighbors(np.ones(3), reference=np.eye(3))


def test_what_cannot_fit_is_refused_before_the_fit(monkeypatch):
    monkeypatch.setattr(index.Index, "estimate", None)
    X = np.random.default_rng(0).random((200_000, 2))
    with pytest.raises(MemoryLimitError, match="`neighbors` lists"):
        km.distances(X, memory_limit="8GB")
    with pytest.raises(MemoryLimitError, match="lower k"):
        km.neighbors(X, 2000, memory_limit="8GB")
    with pytest.raises(MemoryLimitError, match="distances"):
        km.affinity(np.tile(X, (5, 1)), estimator="model").distances()


def test_gower_refuses_a_sparse_table_that_would_not_fit_dense():
    stars = sparse.random_array((1000, 5000), density=0.004, format="csr", random_state=0)
    with pytest.raises(MemoryLimitError), warnings.catch_warnings(action="ignore"):
        km.neighbors(stars, metric="gower", implicit="missing", memory_limit="300MB")


def test_the_progress_bar_ends_full(capsys):
    km.neighbors(full_table("euclidean"), progress=True)
    assert "100%" in capsys.readouterr().err
