from typing import get_args

import numpy as np
import pandas as pd
import pytest
from table_cases import hide, low_rank

import kernmend as km
from kernmend._models.imputation.constants import by_column
from kernmend._models.imputation.registry import IMPUTERS, ImputerName
from kernmend.cli import main
from kernmend.sklearn import MultiscaleClustering, MultiscaleImputer

X = hide(low_rank(40, 5), 0.2)


def test_one_record_serves_the_library_and_the_command_line(monkeypatch, tmp_path):
    with pytest.raises(ValueError, match="method must be one of"):
        km.impute(X, "top")
    monkeypatch.setitem(IMPUTERS, "top", by_column(lambda x: np.nanmax(x, axis=0), compared=True))
    expected = np.where(np.isnan(X), np.nanmax(X, axis=0), X)
    np.testing.assert_array_equal(km.impute(X, "top"), expected)
    assert MultiscaleImputer("top").fit(X).transform([[np.nan, 0, 0, 0, 0]])[0, 0] == max(
        expected[:, 0]
    )
    clusters = km.cluster(expected, 2)
    np.testing.assert_array_equal(km.cluster(X, 2, method="top"), clusters)
    np.testing.assert_array_equal(MultiscaleClustering(method="top").fit_predict(X), clusters)
    assert "top" in km.compare(X, "impute", n_repeats=1).to_frame().index
    source, out = tmp_path / "in.csv", tmp_path / "out.csv"
    pd.DataFrame(X, columns=list("abcde")).to_csv(source, index=False)
    assert main(["impute", str(source), "--method", "top", "-o", str(out)]) == 0
    np.testing.assert_allclose(pd.read_csv(out), expected)


def test_editors_are_offered_every_name():
    assert get_args(ImputerName) == tuple(IMPUTERS)


def test_em_fills_new_rows_with_the_gaussian_of_the_training_rows():
    nearly_the_same = X * (1 + 1e-12)
    filled = MultiscaleImputer("em").fit(X).transform(nearly_the_same)
    np.testing.assert_allclose(filled, km.impute(X, "em"), atol=1e-5)


def test_an_option_without_effect_warns():
    with pytest.warns(UserWarning, match="n_neighbors has no effect"):
        km.impute(X, "em", n_neighbors=3)
    graphs = {"row_graph": 1 - np.eye(40), "column_graph": 1 - np.eye(5)}
    for function in (km.impute, km.multiscale):
        with pytest.warns(UserWarning, match="n_neighbors has no effect"):
            function(X, n_neighbors=3, **graphs)
