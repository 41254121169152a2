import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from table_cases import checkerboard, hide, low_rank, rmse

import kernmend as km
from kernmend._core import memory


def edges(graph):
    upper = sparse.triu(graph, 1).tocoo()
    return upper.row, upper.col, upper.data


def objective(X, result, gammas, penalty=lambda z: z):
    U, total = result.smooth, np.nansum((X - result.smooth) ** 2) / 2
    for V, graph, gamma in zip(
        (U, U.T), (result.row_graph, result.column_graph), gammas, strict=True
    ):
        i, k, w = edges(graph)
        total += gamma * w @ penalty(np.linalg.norm(V[i] - V[k], axis=1))
    return total


def random_weights(n, seed):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.random((n, n)) * (rng.random((n, n)) < 0.4), 1)
    return upper + upper.T


def optimum_by_cvxpy(X, graphs, gammas):
    U = cp.Variable(X.shape)
    cost = cp.sum_squares(X - U) / 2
    for V, graph, gamma in zip((U, U.T), graphs, gammas, strict=True):
        i, k, w = edges(graph)
        cost += gamma * w @ cp.norm(V[i] - V[k], axis=1)
    return cp.Problem(cp.Minimize(cost)).solve(solver=cp.CLARABEL), U.value


@pytest.mark.parametrize("gammas", [(0.1, 0.1), (1, 0.5), (0, 2), (2, 3), (50, 50)])
def test_convex_solvers_agree_with_cvxpy(gammas):
    X, graphs = low_rank(14, 9), (random_weights(14, 0), random_weights(9, 1))
    X[3] = X[2]  # equal at the start, but pulled apart by other neighbours
    graphs[0][2, 3] = graphs[0][3, 2] = 0.05
    optimum, U = optimum_by_cvxpy(X, graphs, gammas)
    for solver in ("auto", "dual", "fusion"):
        result = km.convex_bicluster(
            X, *gammas, row_graph=graphs[0], column_graph=graphs[1], solver=solver
        )
        assert result.converged
        assert result.objective == pytest.approx(objective(X, result, gammas), rel=1e-10)
        assert result.objective == pytest.approx(optimum, rel=1e-6)
        np.testing.assert_allclose(result.smooth, U, atol=1e-2)
        assert result.gap is None if solver == "fusion" else 0 <= result.gap <= 1e-6


def test_the_gap_bounds_the_error_at_every_step():
    X = low_rank(60, 20)
    tight = km.convex_bicluster(X, 3, 3, tol=1e-11)
    assert tight.n_iter > 3
    for step in tight.history:
        assert step.objective - tight.objective <= step.residual * step.objective + 1e-9


@pytest.mark.parametrize("solver", ["auto", "fusion"])
def test_lung_reaches_the_published_optimum(workloads, solver):
    X, rows, columns, optima = workloads.lung_biclustering()
    for gamma, optimum in optima.items():
        result = km.convex_bicluster(
            X, gamma, gamma, row_graph=rows, column_graph=columns, solver=solver
        )
        assert objective(X, result, (gamma, gamma)) == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("solver", ["dual", "fusion"])
def test_blocks_are_recovered(solver):
    truth, rows, columns = checkerboard(60, 24)
    X = hide(truth, 0.4)
    for result in (
        km.convex_bicluster(truth, 2, 2, solver=solver),
        km.cocluster(X, 2, 2, solver=solver),
    ):
        assert adjusted_rand_score(rows, result.row_labels) == 1
        assert adjusted_rand_score(columns, result.column_labels) == 1
        assert len(np.unique(result.smooth)) == 6
        assert list(dict.fromkeys(result.row_labels)) == [0, 1, 2]
    assert rmse(result.filled, truth, X) < 0.33
    np.testing.assert_array_equal(result.filled, np.where(np.isnan(X), result.smooth, X))


@pytest.mark.parametrize("solver", ["literal", "fusion"])
@pytest.mark.parametrize("gammas", [(0.05, 0.05), (0.5, 1), (4, 0.1), (20, 20)])
def test_the_objective_of_algorithm_1_never_rises(solver, gammas):
    X = hide(low_rank(50, 15), 0.4)
    result = km.cocluster(X, *gammas, solver=solver)
    values = np.array([step.objective for step in result.history])
    assert len(values) > 1
    assert (np.diff(values) <= 1e-12 * values[0]).all()
    assert values[-1] == pytest.approx(objective(X, result, gammas, np.sqrt), rel=1e-8)
    assert result.gap is None


def test_both_solvers_of_cocluster_reach_as_good_an_objective():
    X = hide(low_rank(80, 20), 0.4)
    fused, literal = (km.cocluster(X, 1, 1, solver=s).objective for s in ("fusion", "dual"))
    assert fused == pytest.approx(literal, rel=0.02)


@pytest.mark.parametrize("solve", [km.convex_bicluster, km.cocluster])
@pytest.mark.parametrize("solver", ["dual", "fusion"])
def test_extreme_costs(solve, solver):
    X = low_rank(20, 9)
    np.testing.assert_allclose(solve(X, 0, 0, solver=solver).smooth, X, atol=1e-12)
    np.testing.assert_allclose(solve(X, 1e-9, 1e-9, solver=solver).smooth, X, atol=1e-6)
    np.testing.assert_allclose(solve(X, 1e300, 1e300, solver=solver).smooth, X.mean())


@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_convex_solution_scales_with_the_data(unit):
    X = low_rank(20, 9)
    scaled = km.convex_bicluster(X * unit, unit, unit).smooth
    np.testing.assert_allclose(scaled / unit, km.convex_bicluster(X, 1, 1).smooth, atol=1e-9)


@pytest.mark.parametrize("solver", ["dual", "fusion"])
def test_far_apart_groups_keep_their_own_structure(solver):
    X, weights = low_rank(12, 5), random_weights(12, 0)
    options = {"solver": solver, "column_graph": np.zeros((5, 5))}
    alone = km.convex_bicluster(X, 0.3, 0, row_graph=weights, **options)
    both = km.convex_bicluster(
        np.vstack([X, X + 1e7]), 0.3, 0, row_graph=sparse.block_diag([weights] * 2), **options
    )
    assert both.objective == pytest.approx(2 * alone.objective, rel=1e-5)


@pytest.mark.parametrize("solve", [km.convex_bicluster, km.cocluster])
def test_stopping_early(solve, capsys):
    X, steps = low_rank(60, 20), []
    with pytest.warns(km.ConvergenceWarning, match="max_iter=1"):
        assert not solve(X, 3, 3, max_iter=1).converged
    assert capsys.readouterr().err == ""
    result = solve(X, 3, 3, callback=lambda s: steps.append(s) or len(steps) == 2, progress=True)
    assert (result.history, result.converged) == (steps, False)
    assert solve.__name__ in capsys.readouterr().err


def test_labelled_graphs_are_aligned():
    X = pd.DataFrame(low_rank(6, 4), index=list("abcdef"))
    weights = pd.DataFrame(random_weights(6, 0), X.index, X.index)
    expected = km.convex_bicluster(X, 1, 1, row_graph=weights).smooth
    shuffled = weights.loc[list("fedabc"), list("badcfe")]
    pd.testing.assert_frame_equal(km.convex_bicluster(X, 1, 1, row_graph=shuffled).smooth, expected)
    with pytest.raises(ValueError, match="row_graph has no entry labelled 'c'"):
        km.convex_bicluster(X, 1, 1, row_graph=weights.rename(index={"c": "z"}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"row_graph": np.ones((3, 3))}, "row_graph must be 4 x 4"),
        ({"column_graph": -np.ones((3, 3))}, r"column_graph .* \(0, 0\) is -1"),
        ({"column_graph": np.full((3, 3), np.nan)}, "is nan"),
        ({"column_graph": np.triu(np.ones((3, 3)))}, r"symmetric.*\(0, 1\)"),
        ({"solver": "admm"}, "solver must be one of"),
        ({"tol": 0}, "tol must be above 0"),
        ({"gamma_rows": -1}, "gamma_rows must be at least 0"),
        ({"n_neighbors": 0}, "n_neighbors"),
    ],
)
def test_bad_options(options, message):
    for solve in (km.convex_bicluster, km.cocluster):
        with pytest.raises(ValueError, match=message):
            solve(low_rank(4, 3), **{"gamma_rows": 1, "gamma_columns": 1, **options})


def test_the_convex_problem_refuses_holes():
    with pytest.raises(ValueError, match="row 1, column 0; use cocluster"):
        km.convex_bicluster([[1, 2], [np.nan, 3]], 1, 1)


def test_auto_falls_back_to_fusion_when_the_dual_does_not_fit(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 2**24)
    X, complete = low_rank(300, 40), np.ones((300, 300))
    assert km.convex_bicluster(X, 1, 1, row_graph=complete).solver == "fusion"
    with pytest.raises(MemoryError, match="solver='fusion'"):
        km.convex_bicluster(X, 1, 1, row_graph=complete, solver="dual")


def test_many_rows_need_no_square_matrix():
    X = hide(checkerboard(8000, 8)[0], 0.2)
    tracemalloc.start()
    km.cocluster(X, 4, 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000**2 / 2
