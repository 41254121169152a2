"""`pool` against numbers from R's mice 3.15."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import kernmend as km

OUTCOMES = [[1, 3, 2, 5, 4, 7, 6, 9], [1, 3, 4, 5, 4, 5, 6, 9], [2, 3, 3, 5, 4, 8, 6, 7]]
DESIGN = pd.DataFrame({"one": 1.0, "x": np.arange(1.0, 9)})
MICE = {
    "estimate": [0.702380952381, 0.880952380952],
    "std_error": [1.095626225223, 0.218217890236],
    "lower": [-3.7741056929066, -0.0228558896154],
    "upper": [5.17886759767, 1.78476065152],
    "p_value": [0.5839822131967, 0.0525034600595],
    "df": [2.11516089699, 2.08338385282],
    "fraction_missing_information": [0.655304349667, 0.660614517907],
}


@pytest.fixture(scope="module")
def fits():
    return [sm.OLS(y, DESIGN).fit() for y in OUTCOMES]


@pytest.mark.parametrize(
    ("df_complete", "df", "fraction"),
    [(None, 10.320788140364, 0.608336890838), (28, 5.563846979154, 0.646771713438)],
)
def test_one_estimate(df_complete, df, fraction):
    pooled = km.pool([1, 1.3, 0.8, 1.15], [0.04, 0.05, 0.045, 0.06], df_complete=df_complete)
    found = pooled.estimate, pooled.std_error**2, pooled.df, pooled.fraction_missing_information
    assert_allclose(found, [1.0625, 0.10578125, df, fraction])
    assert pooled.conf_int().shape == (2,)
    assert len(pooled.to_frame()) == 1


def test_draws_that_agree():
    pooled = km.pool([1, 1, 1], [0.04, 0.05, 0.06], df_complete=28)
    assert_allclose([pooled.df, pooled.fraction_missing_information], [26.19092560, 0.06851444272])
    assert_allclose(km.pool([2, 2], [0, 0]).conf_int(), [2, 2])


def test_every_form_of_the_same_numbers(fits):
    estimates, variances = (
        pd.DataFrame([f(r) for r in fits]) for f in (lambda r: r.params, lambda r: r.bse**2)
    )
    forms = [
        (estimates, variances[["x", "one"]]),
        ([r.params for r in fits], [r.cov_params() for r in fits]),
        (pl.DataFrame(estimates.to_dict("list")), pl.DataFrame(variances.to_dict("list"))),
    ]
    expected = pd.DataFrame(MICE, index=["one", "x"])
    for pooled in (
        km.pool(fits),
        km.pool(iter(fits)),
        *(km.pool(*x, df_complete=6) for x in forms),
    ):
        pd.testing.assert_frame_equal(
            pooled.to_frame(), expected, rtol=1e-8, check_index_type=False
        )
    plain = km.pool([sm.OLS(y, DESIGN.to_numpy()).fit() for y in OUTCOMES])
    assert_allclose(plain.conf_int(), expected[["lower", "upper"]])
    assert "0.881" in repr(plain)


def test_a_table_of_estimates_for_each_draw():
    levels = np.random.default_rng(0).integers(3, size=(2, 40))
    design = sm.add_constant(pd.DataFrame({"x": np.arange(40.0)}))
    fits = [sm.MNLogit(y, design).fit(disp=False) for y in levels]
    assert_allclose(km.pool(fits).estimate[1, "x"], np.mean([r.params.loc["x", 1] for r in fits]))


def test_errors(fits):
    shorter = sm.OLS(OUTCOMES[0], DESIGN[["one"]]).fit()
    for arguments, message in [
        ((fits[0],), "at least two draws"),
        (([1.0], [1.0]), "at least two draws"),
        (([fits[0], shorter],), "only one of them has 'x'"),
        (([[1, 2], [1, 2, 3]], [[1, 1], [1, 1]]), "do not line up"),
        (([[1, 2], [1, 2]], [1, 1]), "do not line up"),
        (([1, 2, 3], [1, 1]), "3 draws, but variances of 2"),
        (([1, 2],), "pass variances"),
        ((fits, [1, 1, 1]), "their own variances"),
        (([1, np.nan], [1, 1]), "draw 1, the entry is missing"),
        (([1, 2], [1, -1]), "negative"),
    ]:
        with pytest.raises(ValueError, match=message):
            km.pool(*arguments)
    with pytest.raises(ValueError, match="df_complete"):
        km.pool([1, 2], [1, 1], df_complete=0)
    with pytest.raises(ValueError, match="level"):
        km.pool(fits).conf_int(95)
