import warnings

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from table_cases import checkerboard, hide, low_rank, rmse

import kernmend as km
from kernmend._models.blending import blend_weights
from kernmend._models.imputation import graph, idw
from kernmend._models.imputation.holdout import make_folds
from kernmend._models.imputation.problem import ImputeProblem
from kernmend._models.imputation.registry import IMPUTERS
from kernmend._models.refinement import kriging
from kernmend._search.neighbours import neighbour_graph
from kernmend._tables.holdout import descend

MODELS = ["auto", "kriging", "idw", "graph", "pyramid", "em", "knn"]


def problem_of(X):
    return ImputeProblem(X, (None, None), 7, 0, 1)


@pytest.mark.parametrize("method", MODELS)
@pytest.mark.parametrize("shape", [(80, 16), (40, 75)])
def test_every_model_halves_the_error_of_the_mean(method, shape):
    truth = low_rank(*shape)
    X = hide(truth, 0.3)
    assert rmse(km.impute(X, method), truth, X) < 0.5 * rmse(km.impute(X, "mean"), truth, X)


@pytest.mark.parametrize("method", IMPUTERS)
def test_columns_may_have_any_units_and_observed_cells_keep_every_bit(method):
    X, units = hide(low_rank(40, 7), 0.3), np.logspace(-150, 150, 7)
    X[0, 0] = -0.0
    scaled, seen = X * units, ~np.isnan(X)
    filled = km.impute(scaled, method)
    assert filled[seen].tobytes() == scaled[seen].tobytes()
    np.testing.assert_allclose(filled / units, km.impute(X, method), atol=1e-9)


def test_constants():
    X = np.array([[1, 5], [1, np.nan], [4, 3], [np.nan, 4]])
    for method, expected in {"mean": [4, 2], "mode": [3, 1], "zero": [0, 0]}.items():
        assert list(km.impute(X, method)[np.isnan(X)]) == expected


@pytest.mark.parametrize("k", [1, 4, 99])
def test_knn_is_the_median_of_the_nearest_donors(k):
    X = hide(low_rank(25, 10), 0.2)
    order, expected = np.nanmean((X[:, None] - X) ** 2, axis=2).argsort(), X.copy()
    for i, j in np.argwhere(np.isnan(X)):
        column = X[order[i], j]
        expected[i, j] = np.median(column[~np.isnan(column)][:k])
    np.testing.assert_array_equal(km.impute(X, "knn", n_neighbors=k, standardize=False), expected)


def test_weighted_means_are_normalised_over_observed_cells():
    X, rng = hide(low_rank(9, 5), 0.4), np.random.default_rng(0)
    problem, rows, columns = problem_of(X), rng.random((9, 9)), rng.random((5, 5))
    weights = np.outer(rows[2], columns[:, 3])[problem.observed]
    smooth = idw.Smoother(problem, problem.known, rows)(columns)
    assert smooth[2, 3] == pytest.approx(np.average(X[problem.observed], weights=weights))


def test_kriging_is_the_posterior_mean(monkeypatch):
    monkeypatch.setattr(kriging, "_TOL", 1e-6)
    monkeypatch.setattr(kriging, "_MOST_STEPS", 200)
    guide = low_rank(20, 6).astype(np.float32)
    holes, centred = np.isnan(hide(guide, 0.4)), guide - guide.mean(axis=0)
    across, seen = kriging.column_windows(guide, 6), ~holes.ravel()
    squares = cdist(guide, guide, "sqeuclidean")
    K = np.exp(-4 * squares / np.median(squares[squares > 0]))
    covariance = np.kron(K + kriging._ROW_NUGGET * np.eye(20), np.linalg.inv(across[0].precision))
    expected = covariance[:, seen] @ np.linalg.solve(covariance[seen][:, seen], centred[~holes])
    found = kriging.kriged(guide, holes, 4, across) - guide.mean(axis=0)
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-3)


def test_completion_on_graphs_agrees_with_cvxpy():
    truth = low_rank(10, 6)
    problem, Z = problem_of(hide(truth, 0.4)), cp.Variable((10, 6))
    graphs = neighbour_graph(truth, 2), neighbour_graph(truth.T, 2)
    cost = cp.sum_squares(cp.multiply(problem.observed, Z - problem.known)) / 2 + cp.normNuc(Z) / 2
    for V, each, weight in zip((Z, Z.T), graphs, (0.2, 0.1), strict=True):
        cost += weight / 2 * cp.sum_squares(V[each.heads] - V[each.tails])
    cp.Problem(cp.Minimize(cost)).solve(solver=cp.CLARABEL)
    laplacians = tuple(sparse.csr_array(laplacian(g.to_sparse().toarray())) for g in graphs)
    estimate, converged = graph.complete(problem, laplacians, (0.5, 0.2, 0.1), problem.known, 1e-7)
    assert converged
    np.testing.assert_allclose(estimate, Z.value, atol=2e-3)


@pytest.mark.parametrize("shape", [(45, 20), (21, 44)])
@pytest.mark.long
def test_true_graphs_help_where_little_is_observed(shape):
    truth, rows, columns = checkerboard(*shape)
    X = hide(truth, 0.9)
    graphs = {"row_graph": rows[:, None] == rows, "column_graph": columns[:, None] == columns}
    given, guessed = (
        km.impute(X, "graph", min_value=-np.inf, standardize=False, **g) for g in (graphs, {})
    )
    assert rmse(given, truth, X) < min(0.45, 0.7 * rmse(guessed, truth, X))


def test_an_unfinished_solve_warns(monkeypatch):
    monkeypatch.setattr(graph, "_MOST_STEPS", 1)
    with pytest.warns(km.ConvergenceWarning, match="did not settle"):
        assert np.isfinite(km.impute(hide(low_rank(30, 6), 0.3), "graph")).all()


def test_em_resolves_exact_relations():
    truth = low_rank(200, 10, noise=0)
    X = hide(truth, 0.15)
    assert rmse(km.impute(X, "em"), truth, X) < 0.01


def test_auto_keeps_to_evident_limits():
    filled = km.impute(hide(np.maximum(low_rank(80, 8), 0), 0.3))
    assert filled.min() == 0


def test_folds_hide_disjoint_observed_cells():
    X = hide(low_rank(40, 10), 0.3)
    folds = make_folds(problem_of(X))
    cells = np.concatenate([fold.cells for fold in folds])
    assert len(set(cells)) == len(cells) > 100
    for fold in folds:
        assert np.isnan(fold.problem.data).sum() == np.isnan(X).sum() + len(fold.cells)
        assert fold.loss(X) == 0


def test_the_grid_walk_finds_the_bottom_within_its_bounds():
    assert descend(lambda p: (p[0] - 2) ** 2 + (p[1] + 9) ** 2, [range(-3, 4)] * 2) == (2, -3)


def test_blend_weights_follow_the_precision_of_independent_errors():
    errors = np.random.default_rng(0).standard_normal((20_000, 2)) * [1, 2]
    guesses = np.column_stack([errors, 3 * errors[:, 0]])
    np.testing.assert_allclose(blend_weights(guesses, np.zeros(20_000)), [0.8, 0.2, 0], atol=0.02)


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_diabetes])
@pytest.mark.long
def test_auto_beats_scikit_learn(load):
    truth = load().data / load().data.std(axis=0)
    X = hide(truth, 0.3)
    with warnings.catch_warnings(action="ignore"):
        peers = [rmse(p.fit_transform(X), truth, X) for p in (KNNImputer(), IterativeImputer())]
    assert rmse(km.impute(X), truth, X) < min(peers)


@pytest.mark.parametrize(
    ("method", "most"),
    [
        ("auto", 0.365),
        pytest.param("idw", 0.452, marks=pytest.mark.exhaustive),
        pytest.param("graph", 0.47, marks=pytest.mark.exhaustive),
    ],
)
@pytest.mark.long
def test_mice_with_half_missing(workloads, method, most):
    X, truth, hidden = workloads.imputation_case("mice", 0.5, 0)
    assert np.sqrt(np.mean((km.impute(X, method, standardize=False) - truth)[hidden] ** 2)) < most


def test_the_seed_decides_the_held_out_cells():
    X = hide(low_rank(40, 8), 0.3)
    np.testing.assert_array_equal(km.impute(X), km.impute(X, random_state=0))
    assert (km.impute(X) != km.impute(X, random_state=1)).any()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "median"}, ValueError, "method must be one of"),
        ({"standardize": "no"}, TypeError, "standardize"),
        ({"method": "em", "row_graph": np.eye(4)}, ValueError, "uses no row_graph"),
        ({"method": "idw", "column_graph": np.eye(4)}, ValueError, "column_graph must be 3 x 3"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        km.impute(low_rank(4, 3), **options)
