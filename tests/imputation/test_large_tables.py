import tracemalloc

import numpy as np
import pytest
from table_cases import hide, low_rank, rmse

import kernmend as km
from kernmend._models import cells
from kernmend._models.imputation import groups, knn
from kernmend.sklearn import MultiscaleImputer

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("error::kernmend.DataWarning")]


@pytest.mark.parametrize(("method", "n"), [("auto", 1000), ("idw", 500)])
def test_a_tight_memory_limit_is_kept_and_named(method, n):
    truth = low_rank(n, 10)
    X = hide(truth, 0.3)
    unlimited = km.impute(X, method)
    tracemalloc.start()
    with pytest.warns(km.DataWarning, match=r"memory_limit, .* joins \d+ rows at most"):
        filled = km.impute(X, method, memory_limit="12MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12e6
    assert rmse(filled, truth, X) < 1.1 * rmse(unlimited, truth, X)


@pytest.mark.parametrize("method", ["kriging", "idw"])
def test_groups_give_one_answer_on_any_number_of_threads(method, monkeypatch):
    monkeypatch.setattr(groups, "MOST_EXACT_ROWS", 100)
    monkeypatch.setattr(groups, "GROUP_ROWS", 100)
    monkeypatch.setattr(cells, "_WINDOW", 200)
    X = hide(low_rank(8, 250), 0.3)
    np.testing.assert_array_equal(*(km.impute(X, method, n_threads=t) for t in (1, 2)))


def test_a_table_that_is_long_both_ways_is_cut_both_ways(monkeypatch):
    monkeypatch.setattr(groups, "MOST_EXACT_ROWS", 60)
    monkeypatch.setattr(groups, "GROUP_ROWS", 60)
    monkeypatch.setattr(groups, "column_groups", lambda _: np.split(np.arange(40), 2))
    truth = low_rank(120, 40)
    X = hide(truth, 0.05)
    assert rmse(km.impute(X, "idw"), truth, X) < 0.35


def test_wide_tables_use_neighbouring_columns_and_fill_new_rows():
    truth = np.random.default_rng(0).standard_normal((410, 450))
    for j in range(1, 450):  # no few factors explain such a chain
        truth[:, j] = 0.9 * truth[:, j - 1] + np.sqrt(0.19) * truth[:, j]
    X, new = hide(truth, 0.2), slice(405, None)
    imputer = MultiscaleImputer().fit(X[:405])
    filled = imputer.transform(X)
    assert rmse(filled[:405], truth[:405], X[:405]) < 0.43  # the best possible is .35
    assert rmse(filled[new], truth[new], X[new]) < 0.45
    np.testing.assert_allclose(imputer.transform(X[-1:]), filled[-1:], atol=1e-3)


def test_knn_in_groups(monkeypatch):
    truth = low_rank(600, 8)
    X = hide(truth, 0.2)
    exact = km.impute(X, "knn")
    monkeypatch.setattr(knn, "_MOST_DONORS", 500)
    monkeypatch.setattr(knn, "MOST_EXACT_ROWS", 200)
    error = rmse(km.impute(X, "knn"), truth, X)
    assert rmse(exact, truth, X) != error < 1.15 * rmse(exact, truth, X)


@pytest.mark.parametrize(("method", "limit"), [("auto", "2MB"), ("mean", "100kB")])
def test_a_job_that_cannot_fit_is_refused(method, limit):
    with pytest.raises(MemoryError, match=r"needs [\d.]+ .B of memory, but only"):
        km.impute(hide(low_rank(1000, 10), 0.3), method, memory_limit=limit)
