"""What `covariance` computes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from sklearn.covariance import ledoit_wolf

import kernmend as km
import workloads


def sample(n, p, missing=0.25, seed=0):
    rng = np.random.default_rng(seed)
    truth = workloads.factor_correlation(p, rng)
    full = rng.standard_normal((n, p)) @ np.linalg.cholesky(truth).T
    return workloads.hide(full, 1 - missing, rng), truth


def late(n, p, scattered=0.0):
    X = workloads.staggered(n, p)[0]
    return workloads.hide(X, 1 - scattered, np.random.default_rng(1))


def direct_optimum(X, weights, shrinkage):
    """Maximise the likelihood, with its imagined rows, over the mean and a Cholesky factor."""
    p, seen = X.shape[1], ~np.isnan(X)
    masked = np.ma.masked_invalid(X)
    variances = np.ma.average((masked - np.ma.average(masked, 0, weights)) ** 2, 0, weights).data
    patterns = [(s, (seen == s).all(axis=1)) for s in np.unique(seen, axis=0)]

    def unpack(theta):
        L = np.zeros((p, p))
        L[np.tril_indices(p)] = theta[p:]
        return theta[:p], L, L @ L.T

    def loss(theta):
        (mean, L, S), share = unpack(theta), shrinkage / (1 - shrinkage)
        P = np.linalg.inv(S)
        value = share * (np.linalg.slogdet(S)[1] + P.diagonal() @ variances)
        by_mean, by_S = np.zeros(p), share * (P - P * variances @ P)
        for s, rows in patterns:
            w, P = weights[rows] / weights.sum(), np.linalg.inv(S[s][:, s])
            y = (d := X[rows][:, s] - mean[s]) @ P
            value += w @ np.sum(y * d, axis=1) - w.sum() * np.linalg.slogdet(P)[1]
            by_mean[s] -= 2 * w @ y
            by_S[np.ix_(s, s)] += w.sum() * P - y.T * w @ y
        return value, np.r_[by_mean, (2 * by_S @ L)[np.tril_indices(p)]]

    start = np.r_[np.zeros(p), np.eye(p)[np.tril_indices(p)]]
    return unpack(optimize.minimize(loss, start, jac=True, method="BFGS", tol=1e-9).x)[::2]


@pytest.mark.parametrize(("shrinkage", "weighted"), [(0, False), (0, True), (0.2, True)])
@pytest.mark.parametrize(
    "X",
    [sample(120, 4)[0], sample(400, 4, 0.6)[0], late(150, 5), late(150, 5, 0.1)],
    ids=["scattered", "mostly holes", "late", "late and scattered"],
)
def test_it_is_the_maximum_that_an_optimiser_finds(X, shrinkage, weighted):
    X = X[~np.isnan(X).all(axis=1)]
    weights = np.linspace(0.2, 3, len(X)) if weighted else np.ones(len(X))
    result = km.covariance(X, shrinkage=shrinkage, sample_weight=weights)
    mean, matrix = direct_optimum(X, weights, shrinkage)
    np.testing.assert_allclose(result.mean, mean, atol=1e-5)
    np.testing.assert_allclose(result.matrix, matrix, atol=1e-5)


@pytest.mark.parametrize("shrinkage", [0, 0.3, 1])
@pytest.mark.parametrize("shape", [(40, 6), (400, 300)])
def test_complete_data_give_the_ordinary_covariance(shape, shrinkage):
    X, weights = sample(*shape, 0)[0] * np.arange(1, shape[1] + 1), np.linspace(1, 2, shape[0])
    S = np.cov(X.T, aweights=weights, bias=True)
    result = km.covariance(X, shrinkage=shrinkage, sample_weight=weights, n_threads=2)
    expected = (1 - shrinkage) * S + shrinkage * np.diag(S.diagonal())
    np.testing.assert_allclose(result.matrix, expected, atol=1e-12 * S.max())
    np.testing.assert_allclose(result.mean, np.average(X, 0, weights), atol=1e-10)
    assert result.shrinkage == shrinkage


TABLES = {
    "scattered": sample(80, 6)[0],
    "late": late(90, 20),
    "wide": sample(15, 40, 0.1)[0],
    "wide and complete": sample(12, 40, 0)[0],
}


@pytest.mark.parametrize("X", TABLES.values(), ids=TABLES)
def test_units_and_the_order_of_rows_do_not_matter(X):
    rng, p = np.random.default_rng(0), X.shape[1]
    scale = 10 ** rng.uniform(-100, 100, p) * rng.choice([-1, 1], p)
    shift = scale * rng.uniform(-1e3, 1e3, p)
    plain, moved = km.covariance(X), km.covariance(rng.permutation(X) * scale + shift)
    np.testing.assert_allclose(moved.matrix / np.outer(scale, scale), plain.matrix, atol=1e-7)
    np.testing.assert_allclose((moved.mean - shift) / scale, plain.mean, atol=1e-7)
    assert moved.shrinkage == pytest.approx(plain.shrinkage)


@pytest.mark.parametrize("X", TABLES.values(), ids=TABLES)
def test_the_members_agree(X):
    result = pickle.loads(pickle.dumps(km.covariance(X)))
    S, p = np.asarray(result), X.shape[1]
    assert result.converged and 0 < result.shrinkage < 1 and result.shape == (p, p)
    for matrix in (S, result.correlation, result.precision):
        np.testing.assert_array_equal(matrix, matrix.T)
    np.testing.assert_array_equal(result.correlation.diagonal(), 1)
    np.testing.assert_allclose(S.diagonal(), result.std**2)
    np.testing.assert_allclose(result.precision @ S, np.eye(p), atol=1e-10)
    assert result.condition_number == pytest.approx(np.linalg.cond(S))
    assert f"condition number {result.condition_number:.3g}" in repr(result)


def test_threads_do_not_matter():
    X = late(200, 280, 0.01)
    one, three = (km.covariance(X, shrinkage=0.3, tol=1e-3, n_threads=n) for n in (1, 3))
    np.testing.assert_array_equal(one.matrix, three.matrix)


def test_whole_weights_are_repeated_rows():
    X = sample(60, 4, 0.15)[0]
    counts = np.random.default_rng(0).integers(0, 4, 60)
    weighted = km.covariance(X, sample_weight=1e-200 * counts, shrinkage=0.1)
    repeated = km.covariance(np.repeat(X, counts, axis=0), shrinkage=0.1)
    np.testing.assert_allclose(weighted.matrix, repeated.matrix, atol=1e-6)


def test_a_row_without_weight_is_left_out():
    X = TABLES["scattered"]
    result = km.covariance(np.vstack([np.full(6, 1e300), X]), sample_weight=np.arange(81) > 0)
    np.testing.assert_allclose(result.matrix, km.covariance(X).matrix)


def test_forgetting_follows_a_change():
    rng = np.random.default_rng(0)
    eras = [rng.multivariate_normal([0, 0], [[1, r], [r, 1]], 2000) for r in (-0.8, 0.8)]
    X = np.vstack(eras)
    X[::3, 1] = np.nan
    result = km.covariance(X, sample_weight=0.5 ** (np.arange(4000)[::-1] / 200))
    assert result.correlation[0, 1] == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize(("n", "p", "missing"), [(200, 30, 0.4), (40, 80, 0.15), (60, 60, 0)])
def test_auto_is_nearer_the_truth_than_ledoit_wolf(n, p, missing):
    X, truth = sample(n, p, missing)

    def divergence(S):
        return stats.multivariate_normal(cov=S).entropy() + np.trace(np.linalg.solve(S, truth)) / 2

    theirs = ledoit_wolf(np.where(np.isnan(X), np.nanmean(X, axis=0), X))[0]
    ours, best = (divergence(S) for S in (km.covariance(X).matrix, truth))
    assert ours - best < 0.6 * (divergence(theirs) - best)


def test_auto_beats_pairwise_correlations_where_columns_start_late():
    X, truth = workloads.staggered(400, 80)
    ours, pairwise = km.covariance(X).correlation, pd.DataFrame(X).corr().to_numpy()
    assert np.linalg.norm(ours - truth) < 0.92 * np.linalg.norm(pairwise - truth)


def test_affinity_between_columns_is_the_same_estimate():
    X = TABLES["scattered"]
    found = km.affinity(X, "pearson", between="columns", estimator="auto")
    np.testing.assert_allclose(found, km.covariance(X).correlation, atol=1e-6)


def test_auto_shrinks_noise_and_keeps_an_exact_relation():
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((100, 20))
    ours, plain = km.covariance(noise).correlation, np.corrcoef(noise.T)
    assert np.linalg.norm(ours - np.eye(20)) < 0.5 * np.linalg.norm(plain - np.eye(20))
    parts = rng.standard_normal((500, 5))
    result = km.covariance(workloads.hide(np.c_[parts, parts.sum(axis=1)], 0.85, rng))
    relation = np.r_[np.ones(5), -1]
    assert result.converged and 0 < relation @ result.matrix @ relation < 1e-3


def test_running_out_of_steps_gives_a_usable_result():
    with pytest.warns(km.ConvergenceWarning, match="max_iter"):
        result = km.covariance(TABLES["scattered"], max_iter=1)
    assert not result.converged and np.linalg.eigvalsh(result.matrix)[0] > 0


@pytest.mark.filterwarnings("ignore:.*never observed together")
@pytest.mark.long
def test_correlations_of_real_tables():
    for (_, X, full), most in zip(
        workloads.correlation_cases(), (0.028, 0.044, 0.023), strict=True
    ):
        assert np.sqrt(np.mean((km.covariance(X).correlation - np.corrcoef(full.T)) ** 2)) <= most
