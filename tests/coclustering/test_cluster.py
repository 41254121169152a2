import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score
from table_cases import checkerboard, hide

import kernmend as km
from kernmend.sklearn import MultiscaleClustering


@pytest.mark.parametrize("method", ["kriging", "idw"])
def test_rows_and_columns(method):
    truth, rows, columns = checkerboard(45, 30)
    X = hide(truth, 0.6)
    labels = km.cluster(X, 3, method=method)
    assert adjusted_rand_score(rows, labels) == 1
    assert list(dict.fromkeys(labels)) == [0, 1, 2]
    assert adjusted_rand_score(columns, km.cluster(X, 2, between="columns", method=method)) == 1


def test_one_loud_column_decides_only_if_asked_to():
    X, rows, _ = checkerboard(60, 10)
    X[:, 0] = 1e6 * np.random.default_rng(0).standard_normal(60)
    assert adjusted_rand_score(rows, km.cluster(X, 3)) == 1
    with pytest.warns(km.DataWarning, match="hardly count"):
        assert adjusted_rand_score(rows, km.cluster(X, 3, standardize=False)) < 0.2
    with pytest.raises(TypeError, match="True, False or 'auto'"):
        km.cluster(X, 3, standardize="yes")


def test_wine_is_scaled_and_pixels_are_not():
    X, kinds = datasets.load_wine(return_X_y=True)
    assert adjusted_rand_score(kinds, km.cluster(hide(X, 0.2), 3)) > 0.7
    X = datasets.load_digits().data[:150]
    np.testing.assert_array_equal(km.cluster(X, 10), km.cluster(X, 10, standardize=False))


def test_a_column_that_is_wide_for_its_clusters_is_not_shrunk():
    X, groups = np.random.default_rng(0).normal(size=(200, 8)), np.arange(200) % 4
    X[:, 0] += 12 * groups
    np.testing.assert_array_equal(km.cluster(X, 4), groups)


@pytest.mark.parametrize("where", [0, (0, 3)], ids=["row", "cell"])
def test_an_outlier_takes_no_cluster(where):
    X, rows, _ = checkerboard(90, 10)
    X[where] = 1000
    for labels in (km.cluster(X, 3), km.cluster(X)):
        assert adjusted_rand_score(rows[1:], labels[1:]) == 1
        assert where == 0 or adjusted_rand_score(rows, labels) == 1


def test_rows_beyond_the_sample_are_placed():
    X, rows, _ = checkerboard(4500, 6)
    assert adjusted_rand_score(rows, km.cluster(X, 3)) == 1


@pytest.mark.parametrize(
    ("X", "truth"),
    [
        datasets.make_blobs([200, 50, 20], 5, random_state=2),
        datasets.make_circles(400, noise=0.04, factor=0.4, random_state=0),
        (np.random.default_rng(0).normal(size=(200, 6)), np.zeros(200)),
        (np.eye(3)[np.arange(30) % 3], np.arange(30) % 3),
        (np.ones((30, 2)), np.zeros(30)),
        (np.ones((1, 2)), np.zeros(1)),
    ],
    ids=["unequal", "rings", "noise", "repeats", "constant", "one row"],
)
def test_the_number_of_clusters_is_found(X, truth):
    assert adjusted_rand_score(truth, km.cluster(X)) == 1


def plain_tables():
    rng = np.random.default_rng(0)
    points, _ = datasets.make_blobs(300, centers=[[0, 0], [9, 9], [18, 0]], random_state=0)
    labels = {"sex": rng.choice(list("mf"), 300), "city": rng.choice(list("abcd"), 300)}
    return {
        "many rows": (rng.normal(size=(1500, 8)), 1),
        "counts": (rng.poisson(2, (400, 2)), 1),
        "copies": (np.repeat(rng.normal(size=(100, 5)), 5, axis=0), 1),
        "vague rows": (np.where(rng.random(points.shape) < 0.1, np.nan, points), 3),
        "idle categories": (
            pd.DataFrame(points[:, [0, 1, 0]] + rng.random((300, 3))).assign(**labels),
            3,
        ),
    }


@pytest.mark.filterwarnings("ignore::kernmend.DataWarning")
@pytest.mark.parametrize("name", plain_tables())
def test_gaps_that_mean_nothing_add_no_cluster(name):
    X, count = plain_tables()[name]
    assert km.cluster(X).max() + 1 == count


def test_few_points_of_one_cloud_are_rarely_split():
    clouds = np.random.default_rng(0).normal(size=(30, 15, 4))
    assert sum(km.cluster(X).any() for X in clouds) <= 4


def test_new_rows_are_placed_on_their_ring():
    X, rings = datasets.make_circles(500, noise=0.04, factor=0.4, random_state=0)
    assert adjusted_rand_score(rings, MultiscaleClustering(2).fit(X[:400]).predict(X)) == 1


@pytest.mark.parametrize("shape", [(45, 12), (24, 40)])
def test_the_function_the_model_and_the_estimator_agree(shape):
    X = hide(np.random.default_rng(0).normal(size=shape), 0.3)
    for count in (None, 4):
        labels = km.cluster(X, count)
        np.testing.assert_array_equal(km.fit(X).cluster(count), labels)
        np.testing.assert_array_equal(MultiscaleClustering(count).fit(X).predict(X), labels)


def test_cells_under_a_detection_limit_tell_the_groups_apart():
    rng, groups = np.random.default_rng(0), np.arange(80) % 2
    X = rng.normal(20, 1, (80, 12)) - 4 * np.outer(groups, np.arange(12) < 4)
    X[X < 18.3] = np.nan
    assert adjusted_rand_score(groups, km.cluster(X, 2, missing="low")) > 0.9


def test_extreme_numbers_of_clusters():
    X = checkerboard(6, 4)[0]
    assert list(km.cluster(X, 1)) == [0] * 6
    assert list(km.cluster(X, 6)) == list(range(6))
    with pytest.raises(ValueError, match="n_clusters must be from 1 to 4"):
        km.cluster(X, 5, between="columns")
    with pytest.warns(km.DataWarning, match="only 2 distinct"):
        assert list(km.cluster(X[[0, 1, 0, 1, 1]], 3)) == [0, 1, 0, 1, 1]


@pytest.mark.filterwarnings("ignore::kernmend.DataWarning")
@pytest.mark.parametrize(("missing", "least"), [(0.5, 0.83), (0.9, 0.72)])
@pytest.mark.long
def test_lung_subtypes(workloads, missing, least):
    subtypes = workloads.table("lung")[1]
    cases = (workloads.imputation_case("lung", missing, seed)[0] for seed in range(8))
    assert np.mean([adjusted_rand_score(subtypes, km.cluster(X, 4)) for X in cases]) >= least


def test_too_little_memory_is_refused():
    with pytest.raises(MemoryError, match="Clustering 900 points needs"):
        km.cluster(checkerboard(900, 4)[0], 3, memory_limit="2MB")
