import pickle

import numpy as np
import pytest
from model_cases import (
    KINDS,
    assert_valid,
    cross,
    dense,
    fit,
    hide,
    msd,
    ordinary,
    structured,
    table,
)
from table_cases import rmse

import kernmend as km
from kernmend._similarity import pairwise_estimate
from kernmend._similarity.model import estimate as estimate_module


@pytest.mark.parametrize(("metric", "binary"), KINDS)
def test_valid_and_far_better_than_pairwise(metric, binary):
    full, dtype = structured(binary=binary), np.float32  # float64 is in test_model_affinity.py
    X = hide(full, 0.4).astype(dtype)
    model = fit(X, metric)
    K, truth = dense(model), ordinary(full, metric, model.gamma)
    assert K.dtype == dtype
    assert_valid(K, metric)
    naive = dense(pairwise_estimate(table(X), metric, n_threads=1))
    assert msd(K, truth) < 0.3 * np.nanmean((naive - truth) ** 2)
    if metric in ("cosine", "pearson", "inner"):
        rebuilt = model.source.factor @ model.source.factor.T + np.diag(model.source.extra_diagonal)
        np.testing.assert_allclose(rebuilt, K, atol=1e-5 * K.max())
    else:
        assert model.source.factor is None
        assert model.source.extra_diagonal is None


@pytest.mark.parametrize(("metric", "binary"), KINDS)
def test_complete_rows_get_the_ordinary_affinity(metric, binary):
    full = structured(60, binary=binary)
    truth = ordinary(full, metric, 0.01)
    np.testing.assert_allclose(dense(fit(full, metric, gamma=0.01)), truth, atol=1e-12)
    X = np.vstack([full[:20], hide(full[20:], 0.5)])
    K = dense(fit(X, metric, gamma=0.01))
    np.testing.assert_allclose(K[:20, :20], truth[:20, :20], atol=1e-12)


@pytest.mark.parametrize(("metric", "binary"), KINDS)
def test_new_rows_are_treated_as_fitted_ones_are(metric, binary):
    full = structured(260, binary=binary)
    X = hide(full, 0.5)
    model = pickle.loads(pickle.dumps(fit(X[:200], metric)))
    K, others = dense(model), ~np.eye(200, dtype=bool)
    np.testing.assert_allclose(cross(model, table(X[:200]))[others], K[others], atol=1e-5 * K.max())
    truth = ordinary(full, metric, model.gamma)
    assert msd(cross(model, table(X[200:])), truth[200:, :200]) < 1.6 * msd(K, truth[:200, :200])


def test_a_complete_table_can_still_place_incomplete_rows():
    full = structured(250)
    training = full[:200].copy()
    model = fit(training)
    training[:] = 0  # the estimate must own what it fits on later
    crossed = cross(model, table(hide(full[200:], 0.5)))
    assert msd(crossed, ordinary(full[200:], "cosine", B=full[:200])) < 3e-3


def test_new_rows_are_checked():
    model = km.fit(structured(20, 6, binary=True))
    with pytest.raises(ValueError, match=r"5 columns.* 6"):
        model.distances("jaccard", new=np.ones((2, 5)))
    with pytest.raises(ValueError, match="row 0, column 0"):
        model.distances("jaccard", new=np.full((2, 6), 2.0))


def test_tiles_fit_into_strided_output():
    model = fit(hide(structured(50, 12), 0.7), "rbf")
    canvas = np.full((30, 40), -7.0)
    model.source.fill(slice(5, 25), slice(15, 45), canvas[:20, :30], 1)
    np.testing.assert_allclose(canvas[:20, :30], dense(model)[5:25, 15:45], atol=1e-14)
    assert (canvas[20:] == -7).all()
    assert (canvas[:, 30:] == -7).all()


def test_the_seed_decides_the_result_and_the_threads_do_not():
    X = hide(structured(400, binary=True), 0.5)
    first = fit(X, random_state=3).source.factor
    assert np.array_equal(first, fit(X, random_state=3, n_threads=2).source.factor)
    assert not np.array_equal(first, fit(X, random_state=4).source.factor)


def test_long_tables_are_fitted_on_a_sample_and_completed_in_batches(monkeypatch):
    full = structured(500)
    X = hide(full, 0.5)
    X[:-1, 0], X[-1, 0] = np.nan, full[-1, 0]
    whole = msd(dense(fit(X)), ordinary(full, "cosine"))
    monkeypatch.setattr("kernmend._models.latent.predictor.MOST_FITTED_ROWS", 200)
    monkeypatch.setattr(estimate_module, "_CELLS_PER_BATCH", 3000)
    assert whole != msd(dense(fit(X)), ordinary(full, "cosine")) < 1.5 * whole


@pytest.mark.parametrize("rank", [2, 24])
def test_the_rank_follows_the_data(rank):
    full = structured(300, 80, rank=rank)
    X = hide(full, 0.7)
    # The noise is 0.4. One factor too few would add 1 to its variance.
    assert rmse(fit(X, "inner").source.factor, full, X) < 0.44 * np.sqrt(1 + 2 * rank / 56)


def test_local_models_take_over_where_one_subspace_does_not_fit():
    full = np.vstack([structured(80, 20, seed=seed, rank=2, noise=0.1) for seed in range(10)])
    X = hide(full, 0.6)
    assert rmse(fit(X, "inner").source.factor, full, X) < 0.6 * rmse(km.impute(X, "em"), full, X)


@pytest.mark.parametrize("binary", [True, False])
def test_noise_is_not_mistaken_for_structure(binary):
    rng = np.random.default_rng(0)
    full = 1.0 * (rng.random((300, 60)) < 0.3) if binary else rng.standard_normal((300, 60))
    X, truth = hide(full, 0.4), full @ full.T
    best = np.where(np.isnan(X), 0.3 * binary, X)  # the true means
    others = ~np.eye(300, dtype=bool)
    K = dense(fit(X, "inner"))
    assert msd(K[others], truth[others]) < 1.04 * msd((best @ best.T)[others], truth[others])
    assert np.trace(K) == pytest.approx(np.trace(truth), rel=0.04)


@pytest.mark.parametrize("metric", ["cosine", "pearson"])
def test_row_sizes_do_not_spoil_a_metric_that_ignores_them(metric):
    full = structured(300)
    X, truth = hide(full, 0.5), ordinary(full, metric)
    sized = X * np.exp(3 * np.random.default_rng(2).standard_normal((300, 1)))
    model = fit(sized, metric)
    assert msd(dense(model), truth) < 2 * msd(dense(fit(X, metric)), truth)
    crossed = cross(model, table(sized[:5] * 1e6))
    np.testing.assert_allclose(crossed[:, 5:], dense(model)[:5, 5:], atol=1e-4)


def test_holes_in_a_dominant_column_leave_the_direction_sure():
    full = structured(200, 10)
    full[:, 0] = np.random.default_rng(0).uniform(300, 1500, 200)
    assert dense(fit(hide(full, 0.5))).min() > 0.99


def test_binary_cells_get_calibrated_probabilities():
    full = structured(1000, binary=True)
    X = hide(full, 0.5)
    chances, outcomes = fit(X, "inner").source.factor[np.isnan(X)], full[np.isnan(X)]
    assert 0 <= chances.min() <= chances.max() <= 1
    for low in (0, 0.2, 0.4, 0.6, 0.8):
        band = (low <= chances) & (chances <= low + 0.2)
        assert outcomes[band].mean() == pytest.approx(chances[band].mean(), abs=0.06)


def test_each_row_reports_its_own_uncertainty():
    noise = np.random.default_rng(1).standard_normal((600, 40))
    full = structured(600, noise=0) + noise * np.repeat([0.3, 1.5], 300)[:, None]
    model = fit(hide(full, 0.5), "inner")
    errors = np.sum((model.source.factor - full) ** 2, axis=1)
    assert model.source.extra_diagonal.sum() == pytest.approx(errors.sum(), rel=0.2)
    assert model.source.extra_diagonal[300:].mean() > 3 * model.source.extra_diagonal[:300].mean()


@pytest.mark.parametrize(
    ("case", "metric", "most_error", "least_accuracy"),
    [(("mnist", 2000, 0.3), "cosine", 3.2e-3, 0.80), (("dna", 0.3), "jaccard", 2.0e-3, 0.53)],
)
@pytest.mark.long
def test_reference_data(workloads, case, metric, most_error, least_accuracy):
    X, full, labels = getattr(workloads, case[0])(*case[1:])
    K = dense(fit(X, metric))
    assert workloads.msd(K, workloads.shared_feature_affinity(full, metric)) <= most_error
    assert workloads.nearest_neighbour_accuracy(K, labels) >= least_accuracy
