"""Tables in which few cells are observed."""

import tracemalloc

import numpy as np
import pytest
from model_cases import assert_valid, ordinary
from scipy import sparse

import kernmend as km
from kernmend._core.resources import Resources
from kernmend._models.ratings.cells import observed_cells, suits_ratings
from kernmend._models.ratings.model import fit_ratings
from workloads import star_ratings

pytestmark = pytest.mark.filterwarnings("ignore::kernmend.DataWarning")
X, FULL = star_ratings(300, 120, 0.15)
X, FULL = (each[:, ~np.isnan(X).all(axis=0)] for each in (X, FULL))
HOLES, LISTED = np.isnan(X), observed_cells(X)


def moments(model, cells):
    rows = model.scores(cells, 1)
    left, right = model.variance_factors(rows)
    return rows.means @ model.basis.T, left @ right.T * model.scale**2


@pytest.mark.parametrize("units", [1, np.geomspace(1e-3, 1e3, X.shape[1])], ids=["one", "own"])
def test_fills_beat_biases_and_know_their_errors(units, each_path):
    cells = observed_cells(X * units)
    mean, variance = moments(fit_ratings(cells, Resources.of()).model, cells)
    biases = FULL.mean(axis=0) + FULL.mean(axis=1, keepdims=True) - FULL.mean()
    limit = np.mean((biases - FULL) ** 2) * (1 if np.ndim(units) == 0 else 1.15)
    assert np.mean((mean / units - FULL)[HOLES] ** 2) < limit
    assert np.median(((mean - FULL * units) ** 2 / variance)[HOLES]) == pytest.approx(
        0.45, abs=0.15
    )


def test_only_thin_or_uneven_columns_of_one_unit_count_as_ratings():
    even = np.where(np.random.default_rng(0).random(FULL.shape) < 0.15, FULL, np.nan)
    assert suits_ratings(LISTED)
    assert suits_ratings(observed_cells(even[:100]))
    for other in (even, FULL, X * np.geomspace(1, 1e3, X.shape[1])):
        assert not suits_ratings(observed_cells(other))


@pytest.mark.parametrize("metric", ["inner", "cosine", "pearson", "rbf"])
def test_affinities_are_those_of_the_fills_with_their_variances(metric):
    mean, variance = moments(fit_ratings(LISTED, Resources.of()).model, LISTED)
    filled = np.where(HOLES, mean, X)
    filled -= filled.mean(axis=1, keepdims=True) * (metric == "pearson")
    points = np.hstack([filled, np.diag(np.sum(variance * HOLES, axis=1) ** 0.5)])
    wanted = ordinary(points, metric.replace("pearson", "cosine"), 0.01)
    options = {"gamma": 0.01} if metric == "rbf" else {}
    for given in (X, LISTED):
        found = km.affinity(given, metric, implicit="missing", **options).matrix
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-7)
        assert_valid(found, metric)


def test_a_new_row_is_placed_like_a_fitted_one():
    own = km.distances(LISTED, "cosine", implicit="missing")
    new = km.distances(X[:5], "cosine", reference=LISTED, implicit="missing")
    np.testing.assert_allclose(new[:, 5:], own[:5, 5:], atol=1e-7)


def test_a_film_with_one_low_rating_is_not_taken_for_a_flag():
    table = X.copy()
    table[1:, 0], table[0, 0] = np.nan, 1
    model = km.fit(table)
    filled, std = model.impute(return_std=True)
    assert filled[1:, 0].mean() > 2
    np.testing.assert_array_equal(std > 0, np.isnan(table))
    np.testing.assert_allclose(model.impute(table[:3]), filled[:3])


def test_threads_do_not_change_the_model():
    cells = observed_cells(star_ratings(600, 400, 0.1)[0])
    one, two = (fit_ratings(cells, Resources.of(n_threads=n)).model for n in (1, 2))
    np.testing.assert_array_equal(one.basis, two.basis)


def test_the_best_known_film_is_not_everyones_neighbour():
    films = observed_cells(star_ratings(300, 1500, 0.03)[0])
    found = km.neighbors(films, 10, "cosine", between="columns", implicit="missing")
    assert np.bincount(found.indices.ravel()).max() < 600


@pytest.mark.long
def test_memory_follows_the_observed_cells():
    rng, n = np.random.default_rng(0), 20_000
    places = rng.integers(n, size=(2, 3 * n))
    listed = sparse.csr_array((rng.integers(1, 6, 3 * n).astype(float), tuple(places)), (n, n))
    tracemalloc.start()
    km.affinity(listed, "inner", implicit="missing")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.05 * 8 * n**2
