"""The kernels and the factor model against plain NumPy."""

import numpy as np
import pytest
from model_cases import hide, structured
from scipy import stats

from kernmend._ext.latent import solve_posteriors
from kernmend._models.latent.cells import Cells
from kernmend._models.latent.factors import FactorModel, unpack
from kernmend._models.latent.predictor import fit_held_out, fit_predictor
from kernmend._tables.holdout import Holdout, hide_tenth


@pytest.mark.parametrize("width", [1, 7, 900])
@pytest.mark.parametrize("n_threads", [1, 2])
def test_sums_are_products_with_the_mask_and_the_values(width, n_threads):
    X = hide(structured(70, 300), 0.3).astype(np.float32)
    X[3] = np.nan
    sources = np.random.default_rng(0).random((300, width))
    cells = Cells.observed_in(X, n_threads)
    np.testing.assert_allclose(cells.sum(sources), ~np.isnan(X) @ sources, rtol=1e-5)
    np.testing.assert_allclose(
        cells.sum(sources, cells.values), np.nan_to_num(X) @ sources, atol=1e-3
    )


@pytest.mark.parametrize("k", [1, 4, 5, 19])
def test_solves_match_the_explicit_inverse(k):
    rng = np.random.default_rng(k)
    roots, targets = rng.standard_normal((40, k, 3 * k)), rng.standard_normal((40, k))
    grams, prior = roots @ roots.transpose(0, 2, 1), np.eye(k) + 0.3
    weights, noise, logs = rng.random(40) + 1, rng.random(40), np.empty(40)
    moments = np.ascontiguousarray(grams[:, np.tri(k, dtype=bool)], np.float32)
    means = targets.astype(np.float32)
    solve_posteriors(moments, means, prior, weights, noise, logs, 2)
    for i, system in enumerate(grams + weights[:, None, None] * prior):
        mean = np.linalg.solve(system, targets[i])
        second = noise[i] * np.linalg.inv(system) + np.outer(mean, mean)
        np.testing.assert_allclose(means[i], mean, atol=1e-4)
        np.testing.assert_allclose(unpack(moments[i]), second, atol=1e-4)
        assert logs[i] == pytest.approx(np.linalg.slogdet(system)[1], abs=1e-3)


def test_an_indefinite_system_is_flagged():
    moments, means = np.full((1, 1), -5, np.float32), np.ones((1, 1), np.float32)
    logs = np.zeros(1)
    solve_posteriors(moments, means, np.eye(1), np.ones(1), np.ones(1), logs, 1)
    assert np.isnan(logs[0])


def test_known_loadings_give_the_gaussian_conditional_and_likelihood():
    rng = np.random.default_rng(0)
    w, noise = rng.standard_normal((9, 3)), rng.random(9) + 0.2
    centre, spread = np.array([0.5, -1.0]), np.array([[2.0, 0.3], [0.3, 1.0]])
    moments = np.einsum("ja,jb->jab", w, w)[:, np.tri(3, dtype=bool)] / noise[:, None]
    model = FactorModel(w, moments, noise, noise, np.eye(3), centre, spread)
    X = hide(rng.standard_normal((6, 9)), 0.7)
    scores = model.infer(Cells.observed_in(X, 1), evidence=True)
    mean, covariance = w @ [*centre, 1], w[:, :2] @ spread @ w[:, :2].T + np.diag(noise)
    for i, seen in enumerate(~np.isnan(X)):
        block = covariance[np.ix_(seen, seen)]
        z = centre + spread @ w[seen, :2].T @ np.linalg.solve(block, X[i, seen] - mean[seen])
        np.testing.assert_allclose(scores.means[i], [*z, 1], atol=1e-3)
        density = stats.multivariate_normal(mean[seen], block).logpdf(X[i, seen])
        constant = seen.sum() * np.log(2 * np.pi) / 2
        assert scores.log_evidence[i] == pytest.approx(density + constant, abs=1e-2)


@pytest.mark.parametrize("binary", [False, True])
def test_guesses_are_those_of_a_model_that_never_saw_the_cells(binary):
    X = hide(structured(200, 30, binary=binary), 0.8)
    held = hide_tenth(X, np.random.default_rng(0))
    fit = fit_held_out(held, binary, 0, 1)
    blind_fill = fit.blind.expected(held.training(), 1)[0]
    np.testing.assert_allclose(fit.guesses, held.guesses(blind_fill), atol=1e-2)


def test_a_column_whose_cells_are_all_held_out_is_still_filled():
    X = hide(structured(60, 8), 0.8)
    X[2:, 0], X[:2, 0] = np.nan, [4, 5]
    held = Holdout(X, np.union1d(hide_tenth(X, np.random.default_rng(0)).cells, [0, 8]))
    fit = fit_held_out(held, False, 0, 1)
    assert abs(fit.guesses[0]) < 1 < fit.predictor.expected(X, 1)[0][2:, 0].min()


def test_cell_variances_match_the_errors():
    full = structured(400, 30) * np.geomspace(1, 5, 30)
    X = hide(full, 0.7)
    filled, variances = fit_predictor(X, False, 0, 1).expected(X, 1)
    holes = np.isnan(X)
    assert not variances[~holes].any()
    assert np.mean((filled - full)[holes] ** 2 / variances[holes]) == pytest.approx(1, abs=0.25)
