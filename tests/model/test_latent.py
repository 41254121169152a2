"""The factor model and its kernels against plain NumPy."""

import numpy as np
import pytest
from model_cases import hide, structured
from scipy import optimize, stats

from kernmend._ext.latent_cells import blend
from kernmend._models.latent.cells import Cells
from kernmend._models.latent.columns import Columns
from kernmend._models.latent.factors import Factors, Groups
from kernmend._models.latent.predictor import fit_held_out, fit_predictor
from kernmend._tables.holdout import Holdout, hide_tenth


def known_model(w, noise, centre, covariance):
    (d, size), precision = w.shape, np.linalg.inv(covariance)
    model, lower = Factors.blank(1, d, size - 1), np.tri(size, dtype=bool)
    moments = np.einsum("ja,jb->jab", w, w)[:, lower] / noise[:, None]
    moments[:, -1] += np.log(noise)
    shift = np.column_stack([np.eye(size - 1), -centre])
    prior = shift.T @ precision @ shift
    prior[-1, -1] += np.linalg.slogdet(covariance)[1]
    model.loadings[0, :, :size], model.precisions[0] = w, 1 / noise
    model.moments[0, :, : lower.sum()] = moments
    model.totals[0], model.score_priors[0, : lower.sum()] = model.moments[0].sum(0), prior[lower]
    return model


@pytest.mark.parametrize(("d", "k"), [(9, 1), (64, 7), (150, 17)])
def test_known_loadings_give_the_gaussian_conditional_and_likelihood(d, k, each_path):
    rng = np.random.default_rng(0)
    w, noise = rng.standard_normal((d, k + 1)) / k**0.5, rng.random(d) + 0.2
    centre, spread = rng.standard_normal(k), np.eye(k) + 0.3
    X = hide(rng.standard_normal((19, d)), np.linspace(0.4, 1, 19)[:, None])
    cells = Cells.of(X, Columns(np.zeros(d), *np.ones((3, d))), 2)
    model = known_model(w, noise, centre, spread)
    scores, (means, evidence) = model.infer(cells), model.place(cells, Groups.whole(len(X)))
    np.testing.assert_array_equal(means, scores.means)
    mean, signal = w @ [*centre, 1], w[:, :k] @ spread @ w[:, :k].T
    for i, seen in enumerate(~np.isnan(X)):
        block = (signal + np.diag(noise))[np.ix_(seen, seen)]
        z = centre + spread @ w[seen, :k].T @ np.linalg.solve(block, X[i, seen] - mean[seen])
        np.testing.assert_allclose(means[i, : k + 1], [*z, 1], atol=1e-3)
        density = stats.multivariate_normal(mean[seen], block).logpdf(X[i, seen])
        assert evidence[i] == pytest.approx(density + seen.sum() * np.log(2 * np.pi) / 2, abs=2e-2)
        explained = np.trace(signal[:, seen] @ np.linalg.solve(block, signal[seen]))
        assert scores.open_share[i] == pytest.approx(1 - explained / signal.trace(), abs=1e-3)


def test_every_path_and_number_of_threads_recovers_the_holes(each_path):
    full = structured(450, 70)
    X = hide(full, np.linspace(0.2, 0.9, 70))
    one, two = (fit_predictor(X, False, 0, n).expected(X, n) for n in (1, 2))
    np.testing.assert_array_equal(one, two)
    assert np.std((one[0] - full)[np.isnan(X)]) < 0.45  # the noise is 0.4


def test_a_blend_is_non_negative_least_squares():
    rng = np.random.default_rng(0)
    guesses, importance = rng.standard_normal((4, 99)), rng.random(99)
    truth = [1, -1, 0.3, 0.5] @ guesses + rng.standard_normal(99)
    weights, error = blend(guesses, truth, importance, np.zeros(99), np.inf)
    wanted, norm = optimize.nnls((guesses * importance**0.5).T, truth * importance**0.5)
    np.testing.assert_allclose([*weights, error], [*wanted, norm**2], atol=1e-6)


def test_progress_rises_to_one():
    X, shares = hide(structured(200, 30), 0.8), []
    fit_held_out(hide_tenth(X, np.random.default_rng(0)), False, 0, 1, on_progress=shares.append)
    assert len(shares) > 5
    assert shares == sorted(shares)
    assert shares[-1] == 1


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
