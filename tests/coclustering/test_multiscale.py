import pickle

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from table_cases import checkerboard, hide, low_rank

import kernmend as km
from kernmend._core import memory


@pytest.fixture(scope="module")
def X():
    return hide(low_rank(70, 18), 0.4)


@pytest.fixture(scope="module")
def result(X):
    return pickle.loads(pickle.dumps(km.multiscale(X)))


def fills(X, result, alpha=-0.5):
    data = (X - np.nanmean(X)) / np.nanstd(X)
    for scale in result.scales:
        weight = (scale.gamma_rows * scale.gamma_columns) ** alpha
        yield weight, np.where(np.isnan(X), scale.smooth(), data)


@pytest.mark.parametrize("alpha", [-0.5, 0.25])
def test_distances_are_the_weighted_sums_over_the_scales(X, alpha):
    result = km.multiscale(X, alpha=alpha)
    rows = sum(w * cdist(F, F) for w, F in fills(X, result, alpha))
    columns = sum(w * cdist(F.T, F.T) for w, F in fills(X, result, alpha))
    np.testing.assert_allclose(result.row_distances, rows, rtol=1e-4)
    np.testing.assert_allclose(result.column_distances, columns, rtol=1e-4)
    np.testing.assert_array_equal(result.row_distances, result.row_distances.T)


def test_affinities_are_gaussians_of_the_euclidean_variant(X, result):
    squares = sum(w * cdist(F, F, "sqeuclidean") for w, F in fills(X, result))
    expected = np.exp(-squares / (4 * np.median(squares[squares > 0])))
    np.testing.assert_allclose(result.row_affinity(bandwidth=2), expected, atol=1e-6)
    for affinity in (result.row_affinity(), result.column_affinity()):
        assert np.linalg.eigvalsh(affinity)[0] > -1e-12
        assert (affinity.diagonal() == 1).all()


def test_the_column_cost_restarts_for_each_row_cost_and_both_end_in_one_cluster(result):
    chains = {}
    for scale in result.scales:
        chains.setdefault(scale.gamma_rows, []).append(scale)
    for chain in chains.values():
        assert chain[0].gamma_columns == 2**-4
        assert [scale.n_column_clusters == 1 for scale in chain] == [s is chain[-1] for s in chain]
    first_counts = [chain[0].n_row_clusters for chain in chains.values()]
    assert first_counts.index(1) == len(chains) - 1 > 0


def test_graphs_hold_the_nearest_and_are_connected(result):
    pairs = (result.row_graph, result.row_distances), (result.column_graph, result.column_distances)
    for build, distances in pairs:
        graph = build(2).toarray()
        assert np.take_along_axis(graph, distances.argsort()[:, 1:3], axis=1).all()
        assert (graph == graph.T).all()
        assert graph.sum() < 5 * len(graph)
        assert connected_components(graph)[0] == 1


@pytest.mark.parametrize(("unit", "origin"), [(1e3, 0), (1e-150, 0), (1e150, 0), (0.3, 17)])
def test_units_do_not_matter(X, result, unit, origin):
    other = km.multiscale(X * unit + origin)
    assert other.scales == result.scales
    np.testing.assert_allclose(other.row_distances, result.row_distances, rtol=1e-6)


def test_standardize_removes_the_units_of_each_column(X):
    plain, scaled = (km.multiscale(Y, standardize=True) for Y in (X, X * np.logspace(-6, 6, 18)))
    np.testing.assert_allclose(scaled.row_distances, plain.row_distances, rtol=1e-6)


def test_complete_data_gives_euclidean_distances():
    X = low_rank(30, 8)
    distances, plain = km.multiscale(X).row_distances, cdist(X, X)
    np.testing.assert_allclose(distances / distances.max(), plain / plain.max(), atol=1e-6)


@pytest.mark.parametrize("graph_from", ["em", "shared"])
def test_distances_are_nearer_the_truth_than_those_of_a_mean_fill(X, graph_from):
    def agreement(distances):
        return np.corrcoef(distances.ravel(), cdist(truth, truth).ravel())[0, 1]

    truth, naive = low_rank(70, 18), np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    distances = km.multiscale(X, graph_from=graph_from).row_distances
    assert agreement(distances) > agreement(cdist(naive, naive)) + 0.03


def test_the_sweep_ends_on_graphs_that_are_not_connected(X):
    halves = np.kron(np.eye(2), np.ones((35, 35))) * 1e-9
    assert km.multiscale(X, row_graph=halves).scales[-1].n_row_clusters == 2


@pytest.mark.long
def test_a_long_table_has_a_graph_where_its_distances_do_not_fit(monkeypatch):
    truth, labels, _ = checkerboard(3300, 8)
    result = km.multiscale(hide(truth, 0.1))
    monkeypatch.setattr(memory, "available_memory", lambda: 5 * 10**7)
    with pytest.raises(MemoryError, match=r"87.1 MB.*row_graph\(k\)"):
        _ = result.row_distances
    heads, tails = result.row_graph(3).nonzero()
    assert np.mean(labels[heads] == labels[tails]) > 0.99


@pytest.mark.parametrize("options", [{"alpha": 9}, {"graph_from": "x"}, {"n_neighbors": 0}])
def test_bad_options(X, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        km.multiscale(X, **options)
