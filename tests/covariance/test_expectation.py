"""The E step, against a loop over the rows."""

import numpy as np
import pytest

from kernmend._core.threads import outer_team
from kernmend._gaussian.expectation import Density, IncompleteRows, distances
from kernmend._gaussian.model import Gaussian, fit_gaussian

SHAPES = {
    "few holes": (61, 9, 0.2),
    "many": (61, 9, 0.8),
    "both": (300, 37, 0.5),
    "wide": (9, 150, 0.5),
    "one": (9, 1, 0.5),
}


@pytest.fixture(params=[*SHAPES, "two columns"])
def case(request):
    """Rows that share a pattern, rows alone in theirs, a full row and an empty one."""
    n, p, missing = SHAPES.get(request.param, (61, 9, 0.5))
    rng = np.random.default_rng(0)
    seen = rng.random((n, p)) > missing
    seen[2 : n // 3], seen[0], seen[1] = seen[2], True, False
    if request.param == "two columns":
        seen[:, 2:] = True
    X = np.where(seen, rng.standard_normal((n, p)), np.nan)
    return X, rng.standard_normal(p), np.atleast_2d(np.cov(rng.standard_normal((p, 3 * p))))


pytestmark = pytest.mark.usefixtures("each_path")


def by_rows(X, mean, S):
    """Yield each row's solution, conditional covariance, distance and log determinant."""
    for row in X - mean:
        seen, solution = ~np.isnan(row), np.zeros(len(row))
        inverse = np.linalg.inv(S[seen][:, seen])
        solution[seen] = inverse @ row[seen]
        spread = S - S[:, seen] @ inverse @ S[seen]
        yield solution, spread, solution[seen] @ row[seen], -np.linalg.slogdet(inverse)[1]


def test_moments_and_distances(case):
    (X, mean, S), n_threads = case, 3
    weights = np.linspace(0.1, 2, len(X))
    solutions, spreads, squares, logs = map(np.array, zip(*by_rows(*case), strict=True))
    filled = solutions @ S
    with outer_team(n_threads):
        model = Density.of(mean, S)
        sums = IncompleteRows(X, n_threads, weights).moments(model)
        found = distances(X, model, n_threads)
    scatter = filled.T * weights @ filled + np.tensordot(weights, spreads, 1)
    np.testing.assert_allclose(sums.scatter, scatter, atol=1e-9)
    np.testing.assert_allclose(sums.total, weights @ filled, atol=1e-9)
    assert sums.deviance + np.vdot(scatter, model.precision) == pytest.approx(
        weights @ (squares + logs)
    )
    np.testing.assert_allclose(found, [squares, logs], atol=1e-8)


def test_fills_and_their_variances(case):
    X, mean, S = case
    solutions, spreads, *_ = map(np.array, zip(*by_rows(*case), strict=True))
    filled, variances = Gaussian(mean, S).conditional(X, 2)
    np.testing.assert_allclose(filled, mean + solutions @ S, atol=1e-9)
    np.testing.assert_allclose(variances, spreads.diagonal(axis1=1, axis2=2), atol=1e-9)
    seen = ~np.isnan(X)
    assert (filled[seen] == X[seen]).all() and not variances[seen].any()
    assert Gaussian(mean, S).fill(X[:0], 1).shape == (0, len(mean))


def test_a_fit_has_the_same_bits_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1500, 40)) + rng.standard_normal((1500, 1))
    X[rng.random(X.shape) < rng.random((1500, 1))] = np.nan
    one, three = (fit_gaussian(X, n_threads, max_iter=3) for n_threads in (1, 3))
    np.testing.assert_array_equal(one.covariance, three.covariance)


def test_a_covariance_that_is_not_definite_is_refused():
    S = np.array([[1.0, 2, 0], [2, 1, 0], [0, 0, 1]])
    with pytest.raises(np.linalg.LinAlgError):
        Gaussian(np.zeros(3), S).fill(np.array([[np.nan, 0, 0]]), 1)
