"""Typing errors are marked, and long tails are not."""

import numpy as np
import pytest

from kernmend._models.outliers import Outliers


def factors(n=400, p=12, observed=0.8):
    rng = np.random.default_rng(0)
    full = rng.standard_normal((n, 8)) @ rng.standard_normal((8, p)) / 8**0.5
    full += 0.5 * rng.standard_normal(full.shape)
    return np.where(rng.random(full.shape) < observed, full, np.nan)


def marked(X, graded=None):
    return np.argwhere(Outliers.fit(X, graded).mask(X)).tolist()


@pytest.mark.parametrize("shape", [(30, 5), (400, 12), (5000, 3)])
@pytest.mark.parametrize("size", [12, -100, 1000, 1e300])
def test_one_typo_is_marked(shape, size):
    X = factors(*shape)
    assert marked(X) == []
    X[7, 0] = size * np.nanstd(X[:, 0])
    assert marked(X) == [[7, 0]]
    assert marked(X, np.arange(shape[1]) > 0) == []


def test_slipped_decimal_points_do_not_hide_each_other():
    X = 170 + 8 * factors(observed=1)
    X[[3, 4, 5, 6], 2] *= [10, 10, 0.1, 100]
    assert marked(X) == [[3, 2], [4, 2], [5, 2], [6, 2]]


def test_new_rows_are_judged_each_on_its_own():
    X = factors(observed=1)
    part, new = Outliers.fit(X), X[:3].copy()
    new[0, 5], new[1], new[2] = 50, 50 * new[1], np.nan
    assert np.argwhere(part.mask(new)).tolist() == [[0, 5]]
    assert part.mask(new[:1])[0, 5]
    assert part.mask(new[:0]).shape == (0, 12)


def test_long_tails_stay():
    rng, shape = np.random.default_rng(0), (400, 20)
    for X in (
        rng.lognormal(0, 2, shape),
        rng.exponential(size=shape) * (rng.random(shape) < 0.2),
        rng.negative_binomial(0.3, 0.1, shape).astype(float),
        rng.standard_t(3, shape),
        rng.normal(size=shape) / np.sqrt(rng.chisquare(3, (400, 1)) / 3),
    ):
        assert len(marked(X)) <= 1


def test_a_far_value_that_other_columns_follow_stays():
    X = factors(observed=1)
    X[9, 0] = 60
    X[:, 1] = 32 + 1.8 * X[:, 0]
    assert marked(X) == []
    X[9, 1] = 32
    assert marked(X) == [[9, 0]]


def test_columns_without_a_shape_have_no_outliers():
    X = np.zeros((20, 3))
    X[:, 0], X[0, 1] = np.nan, 1e6
    assert marked(X) == marked(X[:1]) == []
