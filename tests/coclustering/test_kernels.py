"""Each compiled loop against plain NumPy."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components, laplacian
from scipy.spatial.distance import cdist
from table_cases import hide, low_rank

from kernmend._coclustering.blocks import Blocks
from kernmend._coclustering.penalties import Linear, Root
from kernmend._ext import fusion, tiles
from kernmend._gaussian.model import fit_gaussian
from kernmend._search.graphs import Graph
from kernmend._search.neighbours import nearest, neighbour_graph, squared_distances


def random_graph(n, m, seed):
    rng = np.random.default_rng(seed)
    return Graph.from_edges(n, rng.integers(n, size=m), rng.integers(n, size=m), rng.random(m))


def merged_blocks(dtype):
    X, start = hide(low_rank(45, 27), 0.3), low_rank(45, 27, seed=2)
    graphs = random_graph(45, 150, 0), random_graph(27, 80, 1)
    cells = Blocks.of_cells(X, start, graphs, 1, dtype)
    return X, start, graphs, cells.merged(graphs[0].weights < 0.05, graphs[1].weights < 0.1)


def test_edges_are_added_up_and_components_agree_with_scipy():
    rng = np.random.default_rng(0)
    heads, tails, weights = rng.integers(30, size=25), rng.integers(30, size=25), rng.random(25)
    heads[1], tails[1], tails[2] = tails[0], heads[0], heads[2]
    dense = np.zeros((30, 30))
    np.add.at(dense, (heads, tails), weights * (heads != tails))
    graph = Graph.from_edges(30, heads, tails, weights)
    np.testing.assert_allclose(graph.to_sparse().toarray(), dense + dense.T)
    np.testing.assert_array_equal(graph.components(), connected_components(dense, False)[1])


@pytest.mark.parametrize(("dtype", "tol"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_merged_blocks_have_the_objective_of_the_full_table(dtype, tol):
    X, start, (rows, columns), blocks = merged_blocks(dtype)
    U = blocks.expanded()
    assert blocks.rows.graph.n < 45
    assert blocks.columns.graph.n < 27
    block = np.ix_(blocks.rows.labels == 0, blocks.columns.labels == 0)
    assert U[0, 0] == pytest.approx(start[block].mean(), rel=10 * tol)
    expected = (
        np.nansum((X - U) ** 2) / 2
        + 2 * rows.weights @ np.linalg.norm(U[rows.heads] - U[rows.tails], axis=1)
        + 3 * columns.weights @ np.linalg.norm(U.T[columns.heads] - U.T[columns.tails], axis=1)
    )
    assert blocks.objective((2, 3), Linear(), blocks.lengths()) == pytest.approx(expected, rel=tol)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_conjugate_gradients_solve_the_spring_system(dtype):
    blocks = merged_blocks(dtype)[-1]
    rows, columns = blocks.rows.graph, blocks.columns.graph
    down, across = (graph.weights[graph.edge_ids].astype(dtype) for graph in (rows, columns))
    values = blocks.values.copy()
    fusion.relax(values, blocks, down, across, fusion.workspace(values), 200, 2)
    V, N, S = (a[: rows.n, : columns.n] for a in (values, blocks.counts, blocks.sums))
    L_r, L_c = (laplacian(graph.to_sparse().toarray()) for graph in (rows, columns))
    a, b = blocks.rows.sizes[: rows.n, None], blocks.columns.sizes[: columns.n]
    np.testing.assert_allclose(N * V + L_r @ V * b + a * (V @ L_c), S, atol=1e-3)
    assert not values[rows.n :].any()
    assert not values[:, columns.n :].any()


@pytest.mark.parametrize("epsilon", [1e-12, 0.3, 1e9])
def test_the_slope_of_the_concave_penalty_is_its_derivative(epsilon):
    z, penalty = np.array([1e-3, 1.0, 50.0]), Root(epsilon)
    numerical = (penalty.value(z * (1 + 1e-5)) - penalty.value(z * (1 - 1e-5))) / (2e-5 * z)
    np.testing.assert_allclose(penalty.slope(z), numerical, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "tol"), [(np.float64, 1e-9), (np.float32, 1e-4)])
def test_summed_distances_keep_their_digits_far_from_the_origin(dtype, tol):
    stack = np.random.default_rng(0).standard_normal((2, 250, 7)).astype(dtype)
    stack[:, :100] += 1000
    stack[:, 1] = stack[:, 0]
    out = np.zeros((250, 250))
    tiles.add_distances(stack, stack, out, False, True, 2)
    np.testing.assert_allclose(out, sum(cdist(x, x) for x in stack), rtol=tol)
    np.testing.assert_allclose(tiles.product(out, out[:, :5].copy(), 2), out @ out[:, :5])


def test_em_recovers_a_gaussian_when_cells_are_missing_at_random():
    covariance = np.array([[1, 0.8, 0.2], [0.8, 1, 0.1], [0.2, 0.1, 1]])
    X = np.random.default_rng(0).multivariate_normal([1, 2, 3], covariance, 8000)
    X[X[:, 0] > 1.3, 1] = np.nan  # biases the observed mean of that column by 0.5
    model = fit_gaussian(X, 1, tol=1e-5)
    np.testing.assert_allclose(model.mean, [1, 2, 3], atol=0.05)
    np.testing.assert_allclose(model.covariance, covariance, atol=0.06)


def test_nearest_rows_over_shared_cells():
    X = hide(low_rank(40, 12), 0.2)
    squares = np.nanmean((X[:, None] - X) ** 2, axis=2) + np.diag(np.full(40, np.inf))
    np.testing.assert_array_equal(nearest(squared_distances(X), 40, 3), squares.argsort()[:, :3])


def test_components_are_joined_by_their_closest_pair():
    graph = neighbour_graph(np.array([[0.0], [1], [10], [11], [100], [101]]), 1)
    assert sorted(zip(graph.heads, graph.tails, strict=True)) == [(i, i + 1) for i in range(5)]


def test_the_approximate_search_finds_most_neighbours_and_connects_them():
    X = low_rank(4000, 10) + 100 * (np.arange(4000) % 4)[:, None]
    graph, exact = neighbour_graph(X, 5), nearest(squared_distances(X), 4000, 5)
    assert not graph.components().any()
    assert graph.to_sparse()[np.repeat(np.arange(4000), 5), exact.ravel()].mean() > 0.85
