"""Proteins that are absent from one condition, and draws below a limit."""

import numpy as np
import pytest

from kernmend._models.imputation.detection import fit_limits


def limits(X):
    return fit_limits(X, np.ones(X.shape[1], bool), 0, 1)


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize(("replicates", "limit", "dropout"), [(3, 0, 0), (4, 23, 0.02), (2, 23, 0)])
def test_a_protein_absent_from_one_condition_is_filled_low(replicates, limit, dropout, by_row):
    rng = np.random.default_rng(0)
    X = rng.normal(25, 2, (200, 1)) + np.repeat(rng.normal(0, 0.5, (200, 2)), replicates, axis=1)
    X += rng.normal(0, 0.3, X.shape)
    X[(limit > X) | (rng.random(X.shape) < dropout)] = np.nan
    X[0] = [np.nan] * replicates + list(rng.normal(28, 0.3, replicates))
    filled = limits(X.T)[1].T if by_row else limits(X)[1]
    assert filled[0, :replicates].max() < 24


def test_draws_lie_below_the_limit_and_around_the_fill():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(300, 1)) + 0.7 * rng.normal(size=(300, 3))
    X = np.where(truth < -0.6, np.nan, truth)
    model, filled, deviations = limits(X)
    drawn, holes = model.draw(X, rng), np.isnan(X)
    assert model.has_effect and (drawn[~holes] == X[~holes]).all()
    assert np.mean(drawn[holes] < -0.4) > 0.9
    scores = (drawn - filled)[holes] / deviations[holes]
    assert abs(scores.mean()) < 0.25 and 0.75 < scores.std() < 1.25


def test_random_holes_are_left_and_the_model_says_so():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 1)) + 0.3 * rng.normal(size=(400, 6))
    X[rng.random(X.shape) < 0.15] = np.nan
    model, filled, _ = limits(X)
    assert not model.has_effect
    np.testing.assert_array_equal(filled, X)
    np.testing.assert_array_equal(model.draw(X, rng), X)
