"""Each metric ignores what it should, under every estimator and on both axes."""

from functools import cache

import numpy as np
import pytest

import kernmend as km
from kernmend._api.affinity import ESTIMATORS
from kernmend._models.imputation.registry import IMPUTERS
from kernmend._similarity import METRICS

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore::kernmend.DataWarning")]
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS)
each_axis = pytest.mark.parametrize("between", ["rows", "columns"])
# Far above what rounding does, and far below what a fault does.
SLACK = 2e-3


@cache
def table(is_binary=False):
    rng = np.random.default_rng(0)
    full = rng.normal(size=(36, 3)) @ rng.normal(size=(3, 12)) + rng.normal(1, 0.5, (36, 12))
    X = np.where(rng.random(full.shape) < 0.25, np.nan, full > 1 if is_binary else full)
    X.flags.writeable = False
    return X


def own(rng, X):
    """One number for each row."""
    return rng.uniform(-3, 3, (len(X), 1))


# Changes to the rows that are compared, which leave the affinity of complete rows as it is.
CHANGES = {
    "own scale": lambda X, rng: X * 10 ** own(rng, X),
    "own shift": lambda X, rng: X + 100 * own(rng, X),
    "own units": lambda X, rng: (X + 100 * own(rng, X)) * 10 ** own(rng, X),
    "own rising function": lambda X, rng: np.where(own(rng, X) > 0, np.exp(X), X**3 - 7),
    "common scale": lambda X, rng: X * 10 ** rng.uniform(2, 6),
    "shift of features": lambda X, rng: X + 100 * own(rng, X.T).T,
    "units of features": lambda X, rng: CHANGES["own units"](X.T, rng).T,
}
IGNORED = {
    "cosine": ["own scale"],
    "pearson": ["own shift", "own units"],
    "spearman": ["own rising function"],
    "rbf": ["shift of features", "common scale"],
    "gower": ["units of features"],
    "inner": ["common scale"],
    "jaccard": [],
}


def changed(change, between="rows"):
    rng = np.random.default_rng(1)
    return CHANGES[change](table(), rng) if between == "rows" else CHANGES[change](table().T, rng).T


def affinities(X, metric, estimator, between, **options):
    """In units of the largest, since the inner product has units."""
    matrix = km.affinity(X, metric, estimator=estimator, between=between, **options).matrix
    return matrix / np.nanmax(matrix)


@cache
def unchanged(metric, estimator, between):
    return affinities(table(METRICS[metric].is_binary), metric, estimator, between)


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=SLACK * np.nanmax(expected))


def test_every_metric_states_what_it_ignores():
    assert METRICS.keys() <= IGNORED.keys()


@each_estimator
@each_axis
@pytest.mark.parametrize(("metric", "change"), [(m, c) for m in METRICS for c in IGNORED[m]])
def test_a_metric_ignores_what_it_should(metric, change, estimator, between):
    found = affinities(changed(change, between), metric, estimator, between)
    assert_same(found, unchanged(metric, estimator, between))


@each_estimator
@each_axis
def test_euclidean_distances_ignore_the_origin_and_follow_the_unit(estimator, between):
    options = {"estimator": estimator, "between": between}
    found = km.distances(50 * changed("shift of features", between), **options)
    assert_same(found, 50 * km.distances(table(), **options))


@each_estimator
@each_axis
@pytest.mark.parametrize("metric", ["cosine", "rbf"])
def test_standardize_removes_the_units_of_the_columns(metric, estimator, between):
    pair = table(), changed("units of features")
    assert_same(*(affinities(X, metric, estimator, between, standardize=True) for X in pair))


def assert_order_matters_no_more_than_the_seed(estimate, X, first, axes):
    """`estimate(X, seed)` has the axes of X that `axes` lists, and is `first` for seed 0."""

    def distance(one, other):
        return np.sqrt(np.nanmean((one - other) ** 2))

    orders = [np.random.default_rng(0).permutation(size) for size in X.shape]
    reordered = first[np.ix_(*(orders[axis] for axis in axes))]
    by_order = distance(estimate(X[np.ix_(*orders)], 0), reordered)
    # Several seeds may lead to one choice of model, so a few are tried.
    by_seed = (distance(estimate(X, seed), first) for seed in range(1, 12))
    assert by_order < SLACK / 10 or any(by_order < 2 * moved for moved in by_seed)


@each_estimator
@each_axis
@pytest.mark.parametrize("metric", METRICS)
def test_order_does_not_matter_to_an_affinity(metric, estimator, between):
    assert_order_matters_no_more_than_the_seed(
        lambda X, seed: affinities(X, metric, estimator, between, random_state=seed),
        table(METRICS[metric].is_binary),
        unchanged(metric, estimator, between),
        [between == "columns"] * 2,
    )


@pytest.mark.parametrize("method", IMPUTERS)
def test_order_does_not_matter_to_a_fill(method):
    def fill(X, seed):
        return km.impute(X, method, random_state=seed)

    assert_order_matters_no_more_than_the_seed(fill, table(), fill(table(), 0), [0, 1])
