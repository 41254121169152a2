"""The compiled filter and smoother against Gaussian conditioning, written out."""

import numpy as np
import pytest

from kernmend._ext import kalman

PROCESS = np.array([2.0, 0.3, 0.7, 0.1, 3.0, 1.5])
TIMES = np.array([0, 1, 1, 2.5, 7, 7.001, 0, 3, 4])
GROUPS = np.array([0, 0, 0, 0, 0, 0, 1, 1, 1])
GAPS = np.where(np.diff(GROUPS, prepend=-1), np.inf, np.diff(TIMES, prepend=0))
SEEN = np.array([0, 1, 1, 0, 1, 1, 1, 1, 0], bool)


def covariance():
    level, slope, swing, noise, slope_time, swing_time = PROCESS

    def area(t):
        return slope * slope_time * (t + slope_time * np.expm1(-t / slope_time))

    apart = np.abs(TIMES[:, None] - TIMES)
    trend = area(TIMES)[:, None] + area(TIMES) - area(apart)
    whole = level + trend + swing * np.exp(-apart / swing_time) + noise * np.eye(len(TIMES))
    return whole * (GROUPS[:, None] == GROUPS)


@pytest.mark.parametrize("past_only", [False, True])
def test_remainders_are_those_of_conditioning_on_the_other_rows(past_only):
    cells, C = np.random.default_rng(0).standard_normal((9, 2)), covariance()
    errors, variances = kalman.remainders(GAPS, SEEN.view(np.uint8), cells, PROCESS, past_only)
    for i in range(9):
        used = SEEN & (np.arange(9) < i if past_only else np.arange(9) != i)
        weights = np.linalg.solve(C[np.ix_(used, used)], C[used, i])
        np.testing.assert_allclose(errors[i], cells[i] - weights @ cells[used], atol=1e-9)
        assert variances[i] == pytest.approx(C[i, i] - weights @ C[used, i])


def test_loss_is_the_laplace_likelihood_of_the_forecast_errors():
    cells = np.random.default_rng(0).standard_normal(9)
    factor = np.linalg.cholesky(covariance()[np.ix_(SEEN, SEEN)])
    errors = np.linalg.solve(factor, cells[SEEN])
    expected = SEEN.sum() * np.log(np.abs(errors).mean()) + np.log(factor.diagonal()).sum()
    loss = kalman.losses(GAPS, np.where(SEEN, cells, np.nan), PROCESS[None])
    assert loss[0] == pytest.approx(expected)


def test_simulated_series_have_the_covariance_of_the_process():
    factor = np.array([kalman.simulate(GAPS, PROCESS, unit.reshape(9, 4)) for unit in np.eye(36)])
    np.testing.assert_allclose(factor.T @ factor, covariance(), atol=1e-9)
