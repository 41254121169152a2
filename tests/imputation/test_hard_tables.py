"""Hard inputs, through every function that works on tables."""

import _thread
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import threadpoolctl
from scipy import sparse
from table_cases import checkerboard, hide, low_rank

import kernmend as km
from kernmend._core import memory
from kernmend._core.tasks import TaskPool, check_cancelled
from kernmend._models.imputation.registry import IMPUTERS


def distances(X, **options):
    result = km.multiscale(X, **options)
    parts = result.row_distances, result.column_distances, result.row_affinity()
    graphs = result.row_graph(3).toarray(), result.column_graph(3).toarray()
    return np.concatenate([np.ravel(part) for part in (*parts, *graphs)])


MAIN = {
    "cocluster": lambda X, **options: km.cocluster(X, 1, 1, **options).smooth,
    "multiscale": distances,
    "impute": partial(km.impute, method="kriging"),
    "cluster": lambda X, **options: km.cluster(X, 2, **options),
}
EVERY = {
    **MAIN,
    "literal": partial(MAIN["cocluster"], solver="dual", graph_from="shared"),
    "cluster": lambda X: km.cluster(X, min(2, len(X))),
    **{method: partial(km.impute, method=method) for method in IMPUTERS},
}
del EVERY["impute"]
COUNTS = hide(np.random.default_rng(0).integers(0, 9, (14, 5)).astype(float), 0.25)


def each(functions):
    return pytest.mark.parametrize("function", functions.values(), ids=functions)


def convex(X, **options):
    return km.convex_bicluster(X, 1, 1, **options).smooth


@each(MAIN)
def test_every_container_gives_the_same_answer(function, tmp_path):
    X, holes = COUNTS.copy(), np.isnan(COUNTS)
    np.save(tmp_path / "X.npy", X)
    expected = function(X)
    for spelling in (
        np.ma.array(np.where(holes, 99, X).astype(int), mask=holes),
        pd.DataFrame(X).astype("Float64"),
        pl.DataFrame(X, orient="row").fill_nan(None),
        np.where(holes, None, X).tolist(),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X.astype(">f8"),
        X.astype(np.float16),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        sparse.csr_array(X),
    ):
        np.testing.assert_array_equal(function(spelling), expected)
    np.testing.assert_array_equal(X, COUNTS)
    ratings = sparse.csr_array(np.nan_to_num(X + 1))
    np.testing.assert_array_equal(function(ratings, implicit="missing"), function(X + 1))


def test_float32_stays_float32_and_complete_tables_are_copied():
    X = COUNTS.astype(np.float32)
    assert km.impute(X).dtype == km.cocluster(X, 1, 1).filled.dtype == np.float32
    complete = np.nan_to_num(X)
    assert not np.shares_memory(km.impute(complete), complete)
    np.testing.assert_array_equal(km.impute(complete), complete)


def test_pandas_labels_survive():
    X = pd.DataFrame(COUNTS, pd.Index(range(100, 114), name="id"), list("abcde"))
    blocks, scales = km.cocluster(X, 1, 1), km.multiscale(X)
    for frame, rows, columns in (
        (km.impute(X), X.index, X.columns),
        (blocks.smooth, X.index, X.columns),
        (blocks.filled, X.index, X.columns),
        (convex(X.fillna(0)), X.index, X.columns),
        (scales.row_distances, X.index, X.index),
        (scales.column_affinity(), X.columns, X.columns),
    ):
        pd.testing.assert_index_equal(frame.index, rows)
        pd.testing.assert_index_equal(frame.columns, columns)
    for rows in (blocks.row_labels, km.cluster(X, 2)):
        pd.testing.assert_index_equal(rows.index, X.index)
    for columns in (blocks.column_labels, km.cluster(X, 2, between="columns")):
        pd.testing.assert_index_equal(columns.index, X.columns)


def test_polars_labels_survive():
    X = pl.DataFrame(COUNTS, list("abcde"), orient="row")
    for frame in (km.impute(X), km.cocluster(X, 1, 1).smooth, km.multiscale(X).column_distances):
        assert isinstance(frame, pl.DataFrame)
        assert frame.columns == X.columns


@each(EVERY)
def test_empty_rows_and_columns_are_named_once(function):
    X = pd.DataFrame(COUNTS, columns=list("abcde"))
    X.loc[3] = X["b"] = np.nan
    with pytest.warns(km.DataWarning) as caught:
        answer = function(X)
    if getattr(function, "func", None) is km.impute:
        assert answer.pop("b").isna().all()
    assert np.isfinite(np.asarray(answer)).all()
    said = " ".join(str(each.message) for each in caught)
    assert said.count("row 3") == said.count("column 'b'") == 1


DEGENERATE = {
    "one cell": np.array([[3.0]]),
    "one row": COUNTS[:1],
    "one column": COUNTS[:, :1],
    "one observed": np.array([[np.nan, 2], [np.nan, np.nan]]),
    "nothing shared": np.where(np.eye(12), np.arange(12.0), np.nan),
    "constant": hide(np.full((12, 4), 0.1), 0.3),
    "zeros": hide(np.zeros((12, 4)), 0.3),
    "duplicates": np.tile(COUNTS[:2], (6, 1)),
    "far apart": np.vstack([COUNTS, COUNTS + 1e9]),
    "huge": (COUNTS - 4) * 1e150,
    "tiny": COUNTS * 1e-150,
}


@pytest.mark.filterwarnings("ignore::kernmend.DataWarning")
@pytest.mark.parametrize("X", DEGENERATE.values(), ids=DEGENERATE)
@pytest.mark.long
def test_degenerate_tables_give_finite_answers(X):
    for name, function in EVERY.items():
        answer = function(X)
        if name in IMPUTERS:  # An empty column stays empty.
            answer = answer[:, ~np.isnan(X).all(axis=0)]
        assert np.isfinite(answer).all(), name
        if name in IMPUTERS and name != "zero" and np.nanmin(X) == np.nanmax(X):
            assert (answer == np.nanmin(X)).all(), name
    for solver in ("dual", "fusion"):
        complete = np.nan_to_num(X)
        error = convex(complete, solver=solver).mean() - complete.mean()
        assert abs(error) <= 1e-4 * np.abs(complete).max()


@each(MAIN)
def test_a_large_offset_costs_no_accuracy(function):
    near, far = function(COUNTS), function(COUNTS + 1e8)
    np.testing.assert_allclose(far - 1e8 * (far.min() > 1e7), near, atol=1e-5)


@each({**MAIN, "convex": convex})
@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1, 2], [np.inf, 3]], "row 1, column 0"),
        ([[1, 2], [3, "a"]], "row 1, column 1"),
        ([[1, 2j], [3, 4]], "row 0, column 1"),
        (np.empty((0, 3)), "no rows"),
        (np.ones(3), "2-D"),
        (np.ones((2, 2, 2)), "2-D"),
        (np.full((3, 3), np.nan), "missing"),
    ],
)
def test_bad_tables_get_clear_errors(function, X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        function(X)


@each({**MAIN, "convex": convex})
def test_a_job_too_large_is_refused_before_it_starts(function, monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 10**7)
    X = np.zeros((5000, 50))
    X[0, 0] = 0 if function is convex else np.nan
    with pytest.raises(MemoryError, match=r"needs .* MB"):
        function(X)


@each({**MAIN, "convex": lambda X, **options: convex(np.nan_to_num(X), **options)})
def test_threads_change_nothing(function):
    X, before = hide(checkerboard(520, 60)[0], 0.3), threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(2) as pool:
        one, two = pool.map(lambda n: function(X, n_threads=n), (1, 2))
    np.testing.assert_array_equal(one, two)
    assert threadpoolctl.threadpool_info() == before


@pytest.mark.filterwarnings("ignore::kernmend.DataWarning")
@pytest.mark.parametrize("name", ["cocluster", "multiscale", "impute"])
def test_ctrl_c_ends_a_long_run_and_its_threads(name, interruptible):
    X, threads = hide(low_rank(40_000, 30), 0.3), threading.active_count()
    timer = threading.Timer(0.3, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        MAIN[name](X, n_threads=2)
    timer.join()
    assert threading.active_count() == threads


def test_a_failure_in_a_pool_cancels_the_other_jobs():
    def endless():
        while True:
            check_cancelled()
            time.sleep(0.001)

    with pytest.raises(ZeroDivisionError), TaskPool(2) as pool:
        pool.submit(divmod, 1, 0)
        pool.submit(endless)
        pool.results()
