"""The E step and the row solves, against a loop over the rows."""

import numpy as np
import pytest

from kernmend._core.threads import outer_team
from kernmend._gaussian.expectation import Density, IncompleteRows
from kernmend._gaussian.observed import ObservedSolver
from kernmend._models import expectation, observed

SHAPES = {
    "few holes": (61, 9, 0.2),
    "many": (61, 9, 0.8),
    "wide": (9, 400, 0.5),
    "one": (9, 1, 0.5),
}


@pytest.fixture(params=[*SHAPES, "two columns", "small parts"])
def case(request, monkeypatch):
    """Rows that share a pattern, rows alone in theirs, a full row and an empty one."""
    n, p, missing = SHAPES.get(request.param, (61, 9, 0.5))
    if request.param == "small parts":
        monkeypatch.setattr(observed, "PART_ENTRIES", 40)
        monkeypatch.setattr(expectation, "BATCH_CELLS", 200)
    rng = np.random.default_rng(0)
    seen = rng.random((n, p)) > missing
    seen[2 : n // 3], seen[0], seen[1] = seen[2], True, False
    if request.param == "two columns":
        seen[:, 2:] = True
    X = np.where(seen, rng.standard_normal((n, p)), np.nan)
    return X, rng.standard_normal(p), np.atleast_2d(np.cov(rng.standard_normal((p, 3 * p))))


def by_rows(X, mean, S):
    """Yield each row's solution, conditional covariance, distance and log determinant."""
    for row in X - mean:
        seen, solution = ~np.isnan(row), np.zeros(len(row))
        inverse = np.linalg.inv(S[seen][:, seen])
        solution[seen] = inverse @ row[seen]
        spread = S - S[:, seen] @ inverse @ S[seen]
        yield solution, spread, solution[seen] @ row[seen], -np.linalg.slogdet(inverse)[1]


@pytest.mark.parametrize("n_threads", [1, 3])
def test_moments_and_distances(case, n_threads):
    X, mean, S = case
    weights = np.linspace(0.1, 2, len(X))
    solutions, spreads, squares, logs = map(np.array, zip(*by_rows(*case), strict=True))
    filled, found = solutions @ S, np.full((2, len(X)), np.nan)
    with outer_team(n_threads):
        rows, model = IncompleteRows(X, n_threads, weights), Density.of(mean, S)
        sums = rows.moments(model)
        for batch, *values in rows.distances(model):
            found[:, batch] = values
    scatter = filled.T * weights @ filled + np.tensordot(weights, spreads, 1)
    np.testing.assert_allclose(sums.scatter, scatter, atol=1e-9)
    np.testing.assert_allclose(sums.total, weights @ filled, atol=1e-9)
    assert sums.deviance == pytest.approx(weights @ (squares + logs))
    np.testing.assert_allclose(found, [squares, logs], atol=1e-8)


def test_row_solves(case):
    X, mean, S = case
    solutions = np.array([solution for solution, *_ in by_rows(*case)])
    solver, table = ObservedSolver(~np.isnan(X), 2).factor(S), np.nan_to_num(X - mean)
    np.testing.assert_allclose(solver.solve(table), solutions, atol=1e-9)
    np.testing.assert_allclose(solver.complete(table), solutions @ S, atol=1e-9)
