"""Tables on which a plain model goes wrong."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from table_cases import rmse

import kernmend as km
import workloads
from kernmend.sklearn import AffinityKernel, NeighborsGraph

X, FULL = workloads.factor_table(150, 8, 0.8)
ROW = np.flatnonzero(~np.isnan(X[:, 0]))[0]
WITH_TYPO, OTHERS = X.copy(), np.arange(len(X)) != ROW
WITH_TYPO[ROW, 0] += 1000 * np.nanstd(X[:, 0])


@pytest.fixture(scope="module")
def models():
    return km.fit(X), km.fit(WITH_TYPO)


def test_a_typo_stays_and_spoils_no_fill(models):
    clean, found = (model.impute() for model in models)
    assert found[ROW, 0] == WITH_TYPO[ROW, 0]
    for part in (np.s_[:, 0], np.s_[:, 1:]):
        assert rmse(found[part], FULL[part], X[part]) < 1.1 * rmse(clean[part], FULL[part], X[part])


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_typo_spoils_no_other_row_s_neighbours(models, metric, standardize):
    full = (FULL - FULL.mean(axis=0)) / FULL.std(axis=0) if standardize else FULL
    true = workloads.nearest(cdist(full, full, metric))[OTHERS]
    clean, found = (
        workloads.recall(model.neighbors(10, metric, standardize=standardize).indices[OTHERS], true)
        for model in models
    )
    assert found > 0.9 * clean


def test_a_typo_sets_no_unit_in_the_estimators(models):
    expected = models[1].affinity("rbf", standardize=True).matrix
    kernel = AffinityKernel("rbf", standardize=True).fit(WITH_TYPO).kernel_
    np.testing.assert_allclose(kernel, expected, atol=1e-3)
    graph = NeighborsGraph(standardize=True).fit_transform(WITH_TYPO)
    expected = models[1].neighbors(5, standardize=True).distances
    np.testing.assert_allclose(graph.data.reshape(-1, 6)[:, 1:], expected, rtol=1e-3)


def test_the_diagonal_of_the_inner_product_has_no_bias():
    given, full = workloads.factor_table(300, 40, 0.6)
    found = km.affinity(given, "inner").matrix.trace()
    assert found == pytest.approx(np.square(full).sum(), rel=0.03)


def test_an_ordered_category_is_filled_as_well_as_its_numbers():
    full = workloads.factor_table(300, 6)[1]
    steps = pd.qcut(full.sum(axis=1) + np.random.default_rng(0).normal(0, 2, 300), 7, labels=False)
    holes, names = np.arange(300) % 3 == 0, list("gbfadce")
    ordered = pd.Categorical.from_codes(np.where(holes, -1, steps), names, ordered=True)
    numbers = pd.Series(steps, dtype="Int64").mask(holes)
    by_name, by_number = (km.impute(pd.DataFrame(full).assign(it=c)).it for c in (ordered, numbers))
    assert by_name.dtype == ordered.dtype
    error = np.std((by_name.cat.codes - steps)[holes])
    assert error <= 1.02 * np.std((by_number - steps)[holes]) < 0.9 * steps.std()


def test_gower_ranks_the_neighbours_of_a_row_far_outside_the_fitted_range():
    known = pd.DataFrame({"size": np.arange(20.0), "kind": ["a", "b"] * 10})
    far = pd.DataFrame({"size": [500.0, -500.0], "kind": ["a", "b"]})
    graph = NeighborsGraph(2, "gower").fit(known).transform(far)
    for found in (km.neighbors(far, 3, "gower", reference=known), graph):
        assert np.reshape(found.indices, (2, 3)).tolist() == [[18, 16, 14], [1, 3, 5]]
    assert (np.diff(graph.data.reshape(2, 3)) > 0).all()


@pytest.fixture(scope="module")
def under_a_limit():
    full = workloads.factor_table(120, 8)[1] / 2 + np.random.default_rng(1).normal(size=(120, 1))
    full = full[full.max(axis=1) > -0.7]
    given = np.where(full < -0.7, np.nan, full)
    with pytest.warns(km.DataWarning, match="missing='low'"):
        return km.fit(given, missing="low"), km.fit(given), km.fit(full)


@pytest.mark.parametrize(
    "answer",
    [
        lambda model: model.distances(),
        lambda model: model.distances(between="columns"),
        lambda model: model.affinity("pearson", between="columns").matrix,
        lambda model: model.affinity("spearman").matrix,
        lambda model: model.covariance().matrix,
    ],
    ids=["rows", "columns", "correlations", "ranks", "covariance"],
)
def test_every_answer_knows_that_the_holes_are_low(under_a_limit, answer):
    low, at_random, truth = map(answer, under_a_limit)
    assert np.abs(low - truth).mean() < 0.7 * np.abs(at_random - truth).mean()


def total_among_noise(n, n_unrelated):
    """The first column is the sum of the next two, to within a twentieth."""
    rng = np.random.default_rng(0)
    full = rng.standard_normal((n, 3 + n_unrelated))
    full[:, 0] = full[:, 1] + full[:, 2] + 0.05 * full[:, 0]
    holes = np.zeros(full.shape, bool)
    holes[::5, 0] = True
    return np.where(holes, np.nan, full), full


@pytest.mark.parametrize("shape", [(200, 40), (200, 130), (130, 160)])
def test_a_close_relation_is_not_lost_among_unrelated_columns(shape):
    table, full = total_among_noise(*shape)
    model, new = km.fit(table[:-30]), slice(-30, None)
    for rows, (filled, std) in (
        (slice(-30), model.impute(return_std=True)),
        (new, model.impute(table[new], return_std=True)),
    ):
        assert rmse(filled, full[rows], table[rows]) < 0.1
        assert std[np.isnan(table[rows])] == pytest.approx(0.05, rel=0.4)
    assert model.report().error[0] < 0.1


def test_a_close_relation_is_not_followed_far_beyond_its_rows():
    table = total_among_noise(200, 40)[0]
    table[:, 3:6] = np.exp(3 * table[:, 3:6])
    table[:, 6] = np.minimum(table[:, 3], 1e3) + 0.01 * table[:, 6]
    new = table[:1].copy()
    new[0, [3, 6]] = 1e6, np.nan
    assert km.fit(table).impute(new)[0, 6] < 1e5


def test_the_report_rounds_the_baseline_like_the_fills():
    counts = pd.DataFrame(np.random.default_rng(0).integers(2, size=(2000, 3)) * [1, 1, 2])
    report = km.fit(counts.add_prefix("x")).report()
    assert (report.error < 1.2 * report.baseline_error).all()
