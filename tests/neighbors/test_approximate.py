"""The search of long tables, made to run on short ones."""

import pickle

import numpy as np
import pytest

import kernmend as km
import workloads
from kernmend._search import approximate

pytest.importorskip("faiss")


@pytest.fixture(autouse=True)
def every_table_is_long(monkeypatch):
    monkeypatch.setattr(approximate, "_MOST_EXACT_WORK", 0)


def table(n=2000, observed=0.95):
    rng = np.random.default_rng(0)
    full = rng.standard_normal((n, 3)) @ rng.standard_normal((3, 16))
    return workloads.hide(full + 0.1 * rng.standard_normal(full.shape), observed, rng)


def check(found, distances):
    """The distances are the true ones of the pairs, and nearly all pairs are among the nearest."""
    assert not found.is_exact
    true = np.take_along_axis(distances, found.indices, axis=1)
    np.testing.assert_allclose(found.distances, true, rtol=1e-5, atol=1e-6)
    assert (np.diff(np.sort(found.indices), axis=1) > 0).all()
    assert (np.diff(found.distances, axis=1) >= 0).all()
    k = true.shape[1]
    assert np.mean(true <= np.partition(distances, k - 1, axis=1)[:, k - 1 : k]) > 0.95


def among_others(X, *arguments, **options):
    return km.distances(X, *arguments, **options) + np.diag(np.full(len(X), np.inf))


@pytest.mark.parametrize("metric", ["euclidean", "pearson"])
def test_nearly_all_neighbours_are_found_on_any_threads(metric):
    X, options = table(), {"metric": metric, "estimator": "model"}
    found = km.neighbors(X, n_threads=1, **options)
    check(found, among_others(X, **options))
    np.testing.assert_array_equal(km.neighbors(X, n_threads=3, **options).indices, found.indices)
    assert not pickle.loads(pickle.dumps(found)).is_exact


def test_new_rows_are_sought_in_a_reference():
    new, known = np.split(table(3600, 1), [1600])
    check(km.neighbors(new, reference=known), km.distances(new, reference=known))
    assert km.neighbors(new[:50], reference=known).is_exact


@pytest.mark.long
def test_near_duplicates_keep_their_distances():
    rng = np.random.default_rng(0)
    full = 10 * rng.standard_normal((1800, 2)) @ rng.standard_normal((2, 30))
    full += rng.standard_normal(full.shape)
    X, new = (workloads.hide(x, 0.85, rng) for x in (np.vstack([full, full[:200]]), full))
    model = km.fit(X)
    found = model.neighbors(5)
    assert len(found.choice.near_duplicates) > 100
    check(found, model.distances() + np.diag(np.full(len(X), np.inf)))
    check(model.neighbors(5, new=new), model.distances(new=new))
    assert model.neighbors(5, exact=True).is_exact


def test_copies_and_far_rows_are_no_trouble():
    X = table(observed=1)
    X[:300], X[300:303] = X[0], X[300:303] + 1e4
    check(km.neighbors(X, check_input=False), among_others(X, check_input=False))


def test_the_search_is_exact_where_an_index_would_not_serve():
    noise = np.random.default_rng(0).standard_normal((2000, 40))
    apart = table(observed=1) + 1e9 * (np.arange(2000) % 2)[:, None]
    assert km.neighbors(noise).is_exact
    assert km.neighbors(apart, check_input=False).is_exact


def test_the_search_is_exact_on_request_and_without_the_library(monkeypatch):
    X = table(observed=1)
    forced = km.neighbors(X, exact=True)
    monkeypatch.setattr(approximate, "find_spec", lambda name: None)
    plain = km.neighbors(X)
    assert forced.is_exact and plain.is_exact
    np.testing.assert_array_equal(forced.indices, among_others(X).argsort(axis=1)[:, :10])
    np.testing.assert_array_equal(plain.indices, forced.indices)


def test_the_graph_takes_the_option():
    graph = pytest.importorskip("kernmend.sklearn").NeighborsGraph
    X = table(observed=1)
    exact, quick = (graph(10, exact=exact).fit_transform(X) > 0 for exact in (True, False))
    assert 0.95 * exact.nnz < exact.multiply(quick).nnz < exact.nnz
