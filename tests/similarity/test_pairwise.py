import pickle
import sys
import tracemalloc
from functools import cache

import numpy as np
import pandas as pd
import pytest
from model_cases import METRICS
from scipy import sparse
from scipy.spatial.distance import pdist
from similarity.pairwise_reference import (
    FORMS,
    assert_close,
    estimate_of,
    numpy_estimate,
    table_in,
    whole,
    with_holes,
)

from kernmend._similarity import pairwise_estimate, tiles
from kernmend._similarity.binary_kernel import BinaryKernel
from kernmend._similarity.metrics import get_metric
from kernmend._tables.table import as_table
from kernmend.sklearn import AffinityKernel

REAL_METRICS = [metric for metric in METRICS if metric != "jaccard"]
KINDS = [(metric, "binary") for metric in METRICS] + [(metric, "real") for metric in REAL_METRICS]
DTYPES = [np.float32, np.float64]


def sample(kind, shape, dtype=np.float64, observed=0.6, density=0.4, seed=0):
    rng = np.random.default_rng(seed)
    full = (rng.random(shape) < density) * (1 if kind == "binary" else rng.normal(1, 1, shape))
    return with_holes(rng, full.astype(dtype), observed)


@cache
def binary_case(metric, n_features, density):
    X = sample("binary", (135, n_features), observed=0.95, density=density)
    X[:2] = 1  # the byte counters reach their highest value
    return X, numpy_estimate(X, metric, 0.01)


@cache
def real_case(metric, shape):
    """Each row has its own share of zeros and of holes, which decide how it is summed."""
    observed, density = np.random.default_rng(0).uniform(0.3, 1.2, (2, shape[0], 1))
    X = sample("real", shape, np.float32, observed, density)
    return X, numpy_estimate(X, metric, 1 / shape[1])


@pytest.mark.parametrize("min_overlap", [1, 4])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("metric", "kind"), KINDS)
@pytest.mark.parametrize("packed", [True, False])
def test_matches_the_two_pass_formula(metric, kind, form, dtype, min_overlap, packed, monkeypatch):
    if not packed:
        monkeypatch.setattr(tiles, "can_pack", lambda table: False)
    X = sample(kind, (60, 13), dtype, observed=0.5)
    X[3], X[4] = np.nan, 0
    got = estimate_of(X, metric, form, gamma=0.1, min_overlap=min_overlap)
    assert got.dtype == dtype
    assert_close(got, numpy_estimate(X, metric, 0.1, min_overlap))
    lower, upper = get_metric(metric).range
    assert lower <= np.nanmin(got) and np.nanmax(got) <= upper
    np.testing.assert_array_equal(got, got.T)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("n_features", "density"), [(1, 0.5), (61, 0.1), (530, 0.97)])
def test_binary_rows_on_every_instruction_set(metric, n_features, density, each_path):
    X, expected = binary_case(metric, n_features, density)
    for dtype in DTYPES:
        estimate = pairwise_estimate(as_table(X.astype(dtype)), metric, gamma=0.01, n_threads=1)
        assert isinstance(estimate.kernel, BinaryKernel)
        assert_close(whole(estimate), expected)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("metric", "kind"), KINDS)
def test_tiles_threads_and_pickling_do_not_matter(metric, kind, form, monkeypatch):
    X = sample(kind, (530, 20), np.float32)
    estimate = pairwise_estimate(table_in(form, X), metric, n_threads=2)
    expected = whole(estimate)
    copy = pickle.loads(pickle.dumps(estimate))
    np.testing.assert_array_equal(whole(copy, n_threads=3), expected)
    monkeypatch.setattr(tiles, "CYCLES_PER_CALL", 1)  # one block per thread and call
    np.testing.assert_array_equal(whole(copy, n_threads=2), expected)
    spans = [slice(0, 1), slice(127, 129), slice(100, 420), slice(529, None), slice(9, 9)]
    for rows in spans:
        for columns in spans:
            frame = np.full((532, 532), 7, np.float32)
            tile = frame[1:-1, 1:-1][rows, columns]
            copy.fill(rows, columns, tile, 2)
            assert_close(tile, expected[rows, columns], slack=4)
            tile[...] = 7
            assert (frame == 7).all()


@pytest.mark.parametrize("metric", REAL_METRICS)
@pytest.mark.parametrize("shape", [(21, 2051), (135, 83), (259, 2)])
def test_real_rows_on_every_instruction_set(metric, shape, each_path):
    X, expected = real_case(metric, shape)
    for dtype in DTYPES:
        assert_close(estimate_of(X.astype(dtype), metric, gamma=1 / shape[1]), expected)


def test_complete_data_gives_the_ordinary_affinity():
    from sklearn.metrics import pairwise

    X = sample("real", (30, 9), observed=1, density=1)
    assert_close(estimate_of(X, "cosine"), pairwise.cosine_similarity(X))
    assert_close(estimate_of(X, "inner"), X @ X.T)
    assert_close(estimate_of(X, "pearson"), np.corrcoef(X))
    assert_close(estimate_of(X, "rbf", gamma=0.2), pairwise.rbf_kernel(X, gamma=0.2))
    sets = X > 1
    assert_close(
        estimate_of(sets, "jaccard"), 1 - pairwise.pairwise_distances(sets, metric="jaccard")
    )


@pytest.mark.parametrize("form", FORMS)
def test_pearson_between_columns_matches_pandas(form):
    X = sample("real", (80, 12))
    table = table_in(form, X).transposed()
    got = whole(pairwise_estimate(table, "pearson", min_overlap=25, n_threads=1))
    assert np.isnan(got).any()
    assert_close(got, pd.DataFrame(X).corr(min_periods=25).to_numpy())


@pytest.mark.parametrize("metric", ["cosine", "jaccard"])
def test_matches_the_reference_workload(workloads, metric):
    X = workloads.mnist(300, 0.3)[0]
    got = np.nan_to_num(estimate_of(X, metric))
    assert_close(got, workloads.shared_feature_affinity(X, metric))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", ["binary", "real"])
def test_default_gamma_is_the_inverse_median_squared_distance(kind, form):
    X = sample(kind, (41, 30))
    squares = -np.log(numpy_estimate(X, "rbf", gamma=1)[np.triu_indices(41, 1)])
    gamma = pairwise_estimate(table_in(form, X), "rbf", n_threads=1).gamma
    assert gamma == pytest.approx(1 / np.nanmedian(squares[squares > 0]), rel=1e-12)


def test_default_gamma_of_many_rows_comes_from_a_fixed_sample():
    X = sample("real", (2500, 6), observed=1, density=1)
    X = X[np.argsort(X[:, 0])]
    first, second = (pairwise_estimate(as_table(X), "rbf", n_threads=t).gamma for t in (1, 2))
    assert first == second == pytest.approx(1 / np.median(pdist(X, "sqeuclidean")), rel=0.05)


def test_only_rbf_has_a_gamma():
    assert pairwise_estimate(as_table(np.eye(3)), "cosine", gamma=2, n_threads=1).gamma is None


@pytest.mark.parametrize("fitted_form", FORMS)
@pytest.mark.parametrize(("metric", "kind"), KINDS)
def test_new_rows_match_a_joint_estimate(metric, kind, fitted_form):
    fitted = sample(kind, (25, 11), np.float32)
    new = sample("binary" if metric == "jaccard" else "real", (260, 11), np.float32, seed=1)
    new[0] = fitted[0]
    estimate = pairwise_estimate(table_in(fitted_form, fitted), metric, min_overlap=2, n_threads=1)
    expected = numpy_estimate(np.vstack([fitted, new]), metric, estimate.gamma, 2)[25:, :25]
    for form in FORMS if fitted_form == "dense" else ("dense", fitted_form):
        found = whole(estimate.joined(table_in(form, new, np.float64)), 2)[25:, :25]
        assert found.dtype == np.float32
        assert_close(found, expected)


def test_new_rows_are_checked():
    kernel = AffinityKernel("jaccard", estimator="pairwise").fit(sparse.csr_array(np.eye(3)))
    with pytest.raises(ValueError, match="has 2 features"):
        kernel.transform(np.eye(2))
    with pytest.raises(ValueError, match=r"row 0, column 1 is 2\.0"):
        kernel.transform([[0, 2, 1]])
    with pytest.raises(ValueError, match="implicit='zero'"):
        kernel.set_params(implicit="missing").transform(sparse.csr_array(np.ones((1, 3))))


@pytest.mark.parametrize("implicit", ["zero", "missing"])
@pytest.mark.parametrize("metric", METRICS)
def test_sixteen_million_columns_stay_sparse(metric, implicit):
    rng = np.random.default_rng(0)
    used = np.sort(rng.choice(16_000_000, 12_000, replace=False))
    narrow = sample("binary" if metric == "jaccard" else "real", (12, 12_000), observed=0.9)
    stored = table_in(implicit, narrow).values
    wide = sparse.csr_array((stored.data, used[stored.indices], stored.indptr), (12, 16_000_000))
    table = as_table(wide, keep_sparse=True, implicit=implicit)
    tracemalloc.start()
    estimate = pairwise_estimate(table, metric, n_threads=1)
    got = whole(estimate)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16_000_000  # under one byte a column
    assert stored.data.nbytes < estimate.nbytes < peak

    shared = ~np.isnan(narrow[0] + narrow[1])
    x, y = narrow[:2, shared]
    count = shared.sum() + (16_000_000 - 12_000) * (implicit == "zero")
    centred = [a @ b - a.sum() * b.sum() / count for a, b in ((x, y), (x, x), (y, y))]
    expected = {
        "cosine": x @ y / np.sqrt((x @ x) * (y @ y)),
        "jaccard": x @ y / (x @ x + y @ y - x @ y),
        "inner": x @ y * 16_000_000 / count,
        "pearson": centred[0] / np.sqrt(centred[1] * centred[2]),
        "rbf": np.exp(-(estimate.gamma or 0) * (x - y) @ (x - y) * 16_000_000 / count),
    }
    assert got[0, 1] == pytest.approx(expected[metric], rel=1e-11)


def test_binary_estimate_is_much_smaller_than_its_table():
    X = sample("binary", (1000, 784), np.float32, observed=0.3, density=0.13)
    estimate = pairwise_estimate(as_table(X), "cosine", n_threads=1)
    assert estimate.nbytes < X.nbytes / 5
    assert len(pickle.dumps(estimate)) == pytest.approx(estimate.nbytes, rel=0.01)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"metric": "euclid"}, ValueError, "metric must be one of"),
        ({"metric": "rbf", "gamma": 0}, ValueError, "gamma must be above 0"),
        ({"metric": "rbf", "gamma": np.nan}, ValueError, "gamma must be finite"),
        ({"metric": "rbf", "gamma": "auto"}, TypeError, "gamma must be a number"),
        ({"metric": "cosine", "min_overlap": 0}, ValueError, "min_overlap must be at least 1"),
        ({"metric": "cosine", "min_overlap": 1.5}, TypeError, "min_overlap must be an integer"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        pairwise_estimate(as_table(np.eye(3)), n_threads=1, **options)


@pytest.mark.parametrize(
    ("rows", "out"),
    [
        (slice(0, 3, 2), np.empty((2, 3))),
        (slice(0, 4), np.empty((4, 3))),
        (slice(0, 3), np.empty((3, 3), np.float32)),
        (slice(0, 3), np.empty((3, 3), order="F")),
    ],
)
def test_a_tile_that_does_not_fit_is_refused(rows, out):
    estimate = pairwise_estimate(as_table(np.eye(3)), "cosine", n_threads=1)
    with pytest.raises(ValueError, match="must"):
        estimate.fill(rows, slice(0, 3), out, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system with sparse files")
@pytest.mark.parametrize(
    ("kind", "form"), [("binary", "dense"), ("real", "dense"), ("real", "zero")]
)
def test_a_tile_may_reach_past_two_to_the_31(kind, form, tmp_path):
    X = sample(kind, (4, 30), np.float32)
    estimate = pairwise_estimate(table_in(form, X), "cosine", n_threads=1)
    tile = np.memmap(tmp_path / "wide", np.float32, "w+", shape=(4, 2**30))[:, :4]
    estimate.fill(slice(4), slice(4), tile, 2)
    np.testing.assert_array_equal(tile, whole(estimate))
