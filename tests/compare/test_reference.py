"""The reference must favour nobody."""

import numpy as np
import pytest
from model_cases import KINDS, hide, ordinary, structured

from kernmend._api.compare.reference import reference_affinity
from kernmend._similarity import METRICS


def mean_filled(training):
    return np.where(np.isnan(training), np.nanmean(training, axis=0), training)


@pytest.mark.parametrize(("metric", "binary"), KINDS)
def test_it_is_the_truth_where_the_table_is_complete(metric, binary):
    full = structured(30, binary=binary)
    hidden = np.isnan(hide(full, 0.7))
    guess = mean_filled(np.where(hidden, np.nan, full))
    gamma = 0.02 if metric == "rbf" else 1
    reference = reference_affinity(
        full * gamma**0.5, hidden, 0.3, guess * gamma**0.5, METRICS[metric]
    )
    np.testing.assert_allclose(reference, ordinary(full, metric, gamma), atol=1e-7)


@pytest.mark.parametrize(("metric", "binary"), KINDS)
@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.long
def test_given_the_training_cells_it_averages_to_the_truth(metric, binary, uneven):
    rng, full = np.random.default_rng(0), structured(60, 100, binary=binary, noise=1.5)
    observed = np.linspace(0.4, 1, 100) if uneven else 0.6
    training = np.where(rng.random(full.shape) < 0.7 * observed, full, np.nan)
    guess, gamma = mean_filled(training), 1 / full.var(axis=0).sum() / 2
    gamma = gamma if metric == "rbf" else 1
    chance, total = 0.3 * observed / (1 - 0.7 * observed), 0
    for _ in range(150):
        hidden = np.isnan(training) & (rng.random(full.shape) < chance)
        X = np.where(hidden, full, training)
        total += (
            reference_affinity(X * gamma**0.5, hidden, 0.3, guess * gamma**0.5, METRICS[metric])
            / 150
        )
    truth, others = ordinary(full, metric, gamma), ~np.eye(60, dtype=bool)
    guess_error = (ordinary(guess, metric, gamma) - truth)[others]
    assert np.mean((total - truth)[others] ** 2) < 0.05 * np.mean(guess_error**2)
