import numpy as np
import pandas as pd
import pytest
from model_cases import METRICS
from similarity.pairwise_reference import (
    FORMS,
    assert_close,
    estimate_of,
    exact_estimate,
    table_in,
    whole,
    with_holes,
)

from kernmend._similarity import pairwise_estimate
from kernmend._similarity.metrics import get_metric
from kernmend._tables.table import as_table

nan = np.nan


def hard_table(case, dtype, n_features=10, observed=0.6):
    rng = np.random.default_rng(1)
    noise, single = rng.normal(size=(12, n_features)), dtype == np.float32
    offset, huge = (1e6, 1e18) if single else (1e8, 1e150)
    row, column = np.arange(12)[:, None], np.arange(n_features)
    full = {
        "offset": offset + noise,
        "coarse offset": 1e8 + 16 * noise,
        "offset by column": offset * (column % 3) + noise,
        "far-apart groups": offset * (row % 2) + noise,
        "nearly constant": 0.1 + np.finfo(dtype).eps * rng.integers(0, 2, noise.shape),
        "constant but for one cell": np.where(column == row, 5.0, 0.1),
        "duplicates": noise[np.arange(12) % 3],
        "huge": huge * noise,
        "tiny": noise / huge,
        "scales by row": huge ** (row % 3 - 1.0) * noise,
        "scales within rows": np.where(column == row % 2, huge, noise / huge),
        "near the largest float": np.finfo(dtype).max / 4 * noise.clip(-3.9, 3.9),
        "subnormal": np.finfo(dtype).smallest_subnormal * np.round(20 * noise),
    }[case]
    return with_holes(rng, full.astype(dtype), observed)


CASES = [
    "offset",
    "coarse offset",
    "offset by column",
    "far-apart groups",
    "nearly constant",
    "constant but for one cell",
    "duplicates",
    "huge",
    "tiny",
    "scales by row",
    "scales within rows",
]
EXTREMES = ["near the largest float", "subnormal"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("metric", "case"),
    [(metric, case) for metric in ("cosine", "pearson") for case in CASES + EXTREMES]
    + [(metric, case) for metric in ("inner", "rbf") for case in CASES],
)
def test_as_accurate_as_exact_arithmetic(metric, case, dtype):
    X = hard_table(case, dtype)
    gamma = pairwise_estimate(as_table(X), metric, n_threads=1).gamma
    expected = exact_estimate(X, metric, gamma)
    lower, upper = get_metric(metric).range
    for form in FORMS:
        estimate = pairwise_estimate(table_in(form, X), metric, n_threads=1)
        got = whole(estimate)
        assert_close(got, expected)
        assert lower <= np.nanmin(got) and np.nanmax(got) <= upper


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["cosine", "pearson", "inner", "rbf"])
@pytest.mark.parametrize("case", ["coarse offset", "far-apart groups", "scales within rows"])
def test_rows_with_few_holes_are_as_accurate(case, metric, dtype):
    X = hard_table(case, dtype, n_features=70, observed=0.9)[:6]
    X[2, :2] = nan  # where other rows have nearly all of their size
    estimate = pairwise_estimate(as_table(X), metric, n_threads=1)
    assert_close(whole(estimate), exact_estimate(X, metric, estimate.gamma))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("gamma", [1e-300, 0.05, 1e300])
@pytest.mark.parametrize("case", ["far-apart groups", "duplicates", "scales by row", *EXTREMES])
def test_rbf_takes_any_gamma(case, gamma, dtype):
    X = hard_table(case, dtype)
    X[:, 0] = 0
    expected = exact_estimate(X, "rbf", gamma)
    for form in FORMS:
        assert_close(estimate_of(X, "rbf", form, gamma=gamma), expected)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_default_rbf_does_not_depend_on_the_unit(scale):
    X = hard_table("duplicates", np.float64)
    assert_close(estimate_of(scale * X, "rbf"), estimate_of(X, "rbf"))


@pytest.mark.parametrize("case", EXTREMES)
def test_what_no_float_can_hold_is_an_error(case):
    with pytest.raises(ValueError, match="gamma does not fit"):
        estimate_of(hard_table(case, np.float64), "rbf")
    with pytest.raises(ValueError, match=r"flow float32.*row \d+.*dtype='float64'"):
        estimate_of(hard_table(case, np.float32), "inner")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("metric", "first", "second"),
    [(metric, [nan, nan, 0, 1], [1, 0, nan, nan]) for metric in METRICS]
    + [(metric, [nan] * 4, [1, 0, 0, 1]) for metric in METRICS]
    + [
        ("cosine", [0, 0, 0, 0], [1, 2, 3, 4]),
        ("cosine", [0, 0, 0, 0.3], [1, 2, 3, nan]),
        ("pearson", [0.1, 0.1, 0.1, 7], [1, 2, 3, nan]),
        ("pearson", [1, 1, 1, 0], [1, 0, 1, nan]),
        ("pearson", [1, 2, nan, nan], [nan, 3, 4, 5]),
        ("jaccard", [0, 0, 0, 1], [0, 0, 0, nan]),
    ],
)
def test_undefined_pairs_are_nan_and_spread_nowhere(metric, first, second, form):
    got = estimate_of(np.array([first, second, [1, 0, 1, 1], [0, 1, 1, 0]]), metric, form)
    assert np.isnan(got[0, 1]) and np.isnan(got[1, 0])
    assert np.isfinite(got[1:, 1:]).all()
    assert np.isnan(got[0, 0]) == (metric == "inner" and np.isnan(first).all())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "X",
    [[[1.0]], [[1, 0, nan]], [[1], [0], [nan], [1]], [[nan] * 2] * 3, [[0] * 2] * 3, [[1] * 2] * 3],
    ids=["one cell", "one row", "one column", "all missing", "all zero", "constant"],
)
def test_trivial_tables(X, metric, form):
    X = np.array(X, float)
    estimate = pairwise_estimate(table_in(form, X), metric, n_threads=2)
    assert_close(whole(estimate, 2), exact_estimate(X, metric, estimate.gamma))


def test_overlap_beyond_the_features_leaves_only_the_diagonal():
    got = estimate_of(np.ones((2, 3)), "inner", min_overlap=2**40)
    np.testing.assert_array_equal(got, [[3, nan], [nan, 3]])


@pytest.mark.parametrize("form", FORMS)
def test_jaccard_names_the_first_other_value(form):
    X = np.array([[1, nan, 0], [0, 1, 0.5], [1, 1, 0]])
    table = table_in(form, X)
    for view in (table, table.transposed()):
        with pytest.raises(ValueError, match=r"0 or 1, but row 1, column 2 is 0\.5"):
            pairwise_estimate(view, "jaccard", n_threads=1)
    with pytest.raises(ValueError, match="row 'y', column 'c'"):
        estimate_of(pd.DataFrame(X, list("xyz"), list("abc")), "jaccard")


@pytest.mark.parametrize("metric", ["cosine", "rbf"])
def test_layouts_give_the_same_answer_and_stay_untouched(metric, tmp_path):
    X = with_holes(np.random.default_rng(0), np.arange(48.0).reshape(8, 6) % 7)
    np.save(tmp_path / "X.npy", X)
    expected, original = estimate_of(X, metric), X.copy()
    layouts = [
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X.astype(">f8"),
        X.astype(np.float16),
        X.tolist(),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        np.ma.masked_array(np.nan_to_num(X, nan=9), np.isnan(X)),
        pd.DataFrame(X).astype("Int64"),
    ]
    for layout in layouts:
        np.testing.assert_array_equal(estimate_of(layout, metric), expected)
    np.testing.assert_array_equal(X, original)


@pytest.mark.parametrize("form", ["zero", "missing"])
def test_sparse_arrays_may_be_read_only_with_wide_indices(form):
    X = hard_table("duplicates", np.float64)
    table = table_in(form, X)
    values = table.values
    values.indices, values.indptr = values.indices.astype(np.int64), values.indptr.astype(np.int64)
    for array in (values.data, values.indices, values.indptr):
        array.flags.writeable = False
    got = whole(pairwise_estimate(table, "pearson", n_threads=1))
    assert_close(got, exact_estimate(X, "pearson"))
