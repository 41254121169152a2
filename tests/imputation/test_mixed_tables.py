import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score

import kernmend as km
from kernmend._models.imputation.registry import IMPUTERS
from kernmend.cli import main
from kernmend.sklearn import ConvexBiclustering, MultiscaleClustering, MultiscaleImputer


def people(n=240, share=0.12):
    """Return (incomplete, complete). A hidden group shows in a column of every kind."""
    rng = np.random.default_rng(0)
    group = rng.integers(3, size=n)
    full = pd.DataFrame(
        {
            "height": (160 + 10 * group + rng.normal(0, 2, n)).astype("float32"),
            "job": np.array(["nurse", "cook", "pilot"])[group],
            "code": pd.Categorical(np.array([10, 30, 20])[group], [30, 20, 10]),
            "smokes": pd.array(group == 1, "boolean"),
            "children": pd.array(2 * group + rng.integers(2, size=n), "UInt8"),
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(400 * group + rng.integers(30, size=n), "D"),
        },
        index=np.arange(n)[::-1],
    )
    return full.mask(rng.random(full.shape) < share), full


X, FULL = people()
pytestmark = pytest.mark.filterwarnings("ignore:Nothing is observed")


def assert_well_filled(filled, given, full):
    pd.testing.assert_frame_equal(filled.mask(given.isna()), given)
    assert filled.notna().all(axis=None)
    assert (filled == full)[["job", "code", "smokes"]].all(axis=None)
    assert (filled.children.astype(int) - full.children.astype(int)).abs().max() <= 1
    assert (filled.height - full.height).abs().max() < 8
    assert (filled.joined - full.joined).abs().max() < pd.Timedelta(days=120)
    assert (filled.joined == filled.joined.dt.normalize()).all()


def test_columns_of_every_kind_inform_each_other():
    filled, std = km.impute(X, return_std=True)
    assert_well_filled(filled, X, FULL)
    assert (std[X.notna()].fillna(0) == 0).all(axis=None)
    assert std.job[X.job.isna()].isna().all()
    assert 1 < std.height[X.height.isna()].median() < 3
    assert 5 < std.joined[X.joined.isna()].median() < 40


def test_polars_gives_what_pandas_gives():
    frame = X.astype({"code": "string"})
    filled = km.impute(pl.from_pandas(frame), "em")
    assert filled.equals(pl.from_pandas(km.impute(frame, "em")))
    assert filled.schema == pl.from_pandas(frame).schema


@pytest.mark.parametrize("method", IMPUTERS)
def test_every_method_gives_legal_values(method):
    filled = km.impute(X[:40], method)
    assert list(filled.dtypes) == list(X.dtypes)
    assert filled.notna().all(axis=None)
    assert set(filled.job) == set(FULL.job)


@pytest.mark.filterwarnings("error:.*name")
def test_ids_pass_through():
    given = X[:60].assign(name=[f"p{i}" if i else None for i in range(60)])
    filled = km.impute(given, "em")
    pd.testing.assert_frame_equal(filled, km.impute(X[:60], "em").assign(name=given.name))


def test_a_category_of_many_levels_and_a_column_that_it_implies():
    rng = np.random.default_rng(0)
    town, places = rng.integers(80, size=700), rng.random((80, 2))
    x, y = (places[town] + rng.normal(0, 1e-3, (700, 2))).T
    full = pd.DataFrame({"town": [f"t{t}" for t in town], "x": x, "y": y, "tax": town % 7 / 10})
    given = full.mask(np.arange(700)[:, None] % 10 == [0, -1, -1, 1])
    filled, std = km.impute(given, "kriging", return_std=True)
    assert (filled.town == full.town)[given.town.isna()].mean() > 0.7
    implied = given.town.isin(given.dropna().town)
    assert (filled.tax == full.tax)[implied].all()
    assert (std.tax[implied] == 0).all()


@pytest.mark.parametrize("convert", [lambda x: x, pl.from_pandas], ids=["pandas", "polars"])
def test_the_imputer_fills_new_rows_and_keeps_unseen_levels(convert):
    given = X.astype({"code": "string"}).reset_index(drop=True)
    given.loc[239, ["job", "height"]] = "poet", np.nan
    imputer = MultiscaleImputer(add_indicator=True).fit(convert(given[:200]))
    filled = pickle.loads(pickle.dumps(imputer)).transform(convert(given))
    assert list(filled.columns) == list(imputer.get_feature_names_out())
    np.testing.assert_array_equal(filled["missingindicator_job"], given.job.isna())
    assert filled["job"].to_list() == [*FULL.job[:239], "poet"]
    assert abs(filled["height"][239] - FULL.height.iloc[239]) < 8
    assert filled["children"].dtype == convert(given)["children"].dtype


def test_a_single_new_row_whose_holes_have_no_type():
    imputer = MultiscaleImputer("em").fit(X)
    row = pd.DataFrame([dict.fromkeys(X, np.nan) | {"height": 180.0, "job": "pilot"}])
    filled = imputer.transform(row)
    assert list(filled.dtypes[2:]) == list(X.dtypes[2:])
    assert filled.code[0] == 20
    with pytest.raises(ValueError, match="same order"):
        imputer.transform(X[X.columns[::-1]])


def test_numbers_give_an_array_unless_a_frame_is_asked_for():
    numbers = X[["height", "smokes", "children"]]
    imputer = MultiscaleImputer("em").fit(numbers)
    assert set(imputer.transform(numbers)[:, 1]) == {0, 1}
    frame = imputer.set_output(transform="pandas").transform(numbers)
    pd.testing.assert_frame_equal(frame, km.impute(numbers, "em"))


@pytest.mark.parametrize("convert", [lambda x: x, pl.from_pandas], ids=["pandas", "polars"])
def test_compare_ranks_imputers_on_a_mixed_frame(convert):
    methods = {
        "em": {"method": "em"},
        "mode": {"method": "mode"},
        "own": lambda x: km.impute(x, "em"),
    }
    given = convert(X[:100].astype({"code": "string"}))
    scores = km.compare(given, "impute", methods=methods, n_repeats=1).scores
    assert scores["em"].error < 0.5 * scores["mode"].error
    assert scores["own"].error == pytest.approx(scores["em"].error, rel=0.3)


@pytest.mark.parametrize("labels", ["job", "children"])
def test_the_compare_command_leaves_the_classes_out(labels, tmp_path, capsys):
    given = FULL[["height", "job", "children", "code"]][:60].copy()
    given["code"] = "c" + given.code.astype(str)
    given.astype({"height": float}).to_csv(path := tmp_path / "a.csv", index=False)
    options = f"--task impute --methods mean --n-repeats 1 --labels {labels}"
    assert main(["compare", str(path), *options.split()]) == 0
    expected = km.compare(given.drop(columns=labels), "impute", methods=["mean"], n_repeats=1)
    error = float(capsys.readouterr().out.splitlines()[1].split(",")[1])
    assert error == pytest.approx(expected.scores["mean"].error)


def test_clusters_follow_the_categories():
    given = X[["job", "code", "smokes"]].dropna(how="all")
    truth, labels = FULL.job[given.index], km.cluster(given, 3)
    assert adjusted_rand_score(truth, labels) > 0.9
    np.testing.assert_array_equal(MultiscaleClustering(3).fit(given).predict(given), labels)
    with pytest.raises(ValueError, match="column 'job'"):
        km.cluster(given, 2, between="columns")


@pytest.mark.parametrize(
    "estimator",
    [MultiscaleImputer(min_value=2, max_value=1), MultiscaleClustering(9), ConvexBiclustering(-1)],
)
def test_a_failed_fit_leaves_nothing_fitted(estimator):
    with pytest.raises(ValueError, match=r"min_value|n_clusters|gamma_rows"):
        estimator.fit(np.eye(4))
    with pytest.raises(NotFittedError):
        estimator.transform(np.eye(4))


def test_the_command_fills_categories_and_counts_what_it_leaves(tmp_path, capsys):
    rows = ["A,TRUE,f,,61.5", "B,,m,,82.1", "C,FALSE,,,88", "D,FALSE,f,,", "E,FALSE,m,,90.2"]
    (path := tmp_path / "a.csv").write_text("\n".join(["ID,smoker,sex,site,weight", *rows]))
    assert main(["impute", str(path), "--method", "mode", "--min-value", "weight=70"]) == 0
    out, err = capsys.readouterr()
    assert out.splitlines()[2:5] == ["B,FALSE,m,,82.1", "C,FALSE,f,,88", "D,FALSE,f,,70"]
    assert "Filled 3 cells (20.0%); 5 holes left" in err
    assert main(["impute", str(path), "--discrete", "weight"]) == 0
    assert capsys.readouterr().out.splitlines()[4].split(",")[4] in {
        r[-4:].strip(",") for r in rows
    }
    assert main(["impute", str(path), "--result", "std"]) == 0
    weights = [float(line.split(",")[-1]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert list(np.sign(weights)) == [0, 0, 0, 1, 0]


@pytest.mark.long
def test_adult(workloads):
    given, full, _ = workloads.adult()
    filled, numbers = km.impute(given), list(full.select_dtypes("number"))
    wrong = (filled != full)[given.isna()].drop(columns=numbers).astype(float)
    assert np.nanmean(wrong) < 0.29
    assert (
        workloads.scaled_error(*(x[numbers].to_numpy(float) for x in (filled, given, full))) < 0.98
    )


def beside_its_order(column):
    """Return (incomplete, complete), where another column says what this one holds."""
    full = pd.DataFrame({"order": np.tile(np.arange(10.0), 6), "it": np.tile(np.arange(10), 6)})
    full["it"] = column.take(full.it).reset_index(drop=True)
    return full.assign(it=full.it.mask(np.arange(60) % 7 == 3)), full


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(pd.period_range("2021-01", periods=10, freq="M")),
        pd.Series(pd.date_range("2021-01-03", periods=10, freq="W")),
        pd.Series(pd.date_range("2021-03-24", periods=10, tz="Europe/Berlin")),
        pd.Series([Decimal(i) / 10 for i in range(10)]),
        pd.Series([Decimal(i) / 10 for i in range(10)], dtype=pd.ArrowDtype(pa.decimal128(3, 1))),
    ],
    ids=["months", "weeks", "days across summer time", "decimals", "Arrow decimals"],
)
def test_a_fill_is_the_nearest_step_of_its_column(column):
    given, full = beside_its_order(column)
    pd.testing.assert_frame_equal(km.impute(given, "em"), full, check_exact=True)


def test_a_decimal_keeps_to_a_bound_between_its_steps():
    given = beside_its_order(pd.Series([Decimal(i) / 10 for i in range(10)]))[0]
    fills = km.impute(given, "em", min_value=0.3, max_value=0.68).it[given.it.isna()]
    assert (fills.min(), fills.max()) == (Decimal("0.3"), Decimal("0.6"))


def test_a_word_among_booleans_is_a_third_level():
    given, full = beside_its_order(pd.Series([False] * 4 + ["unsure"] * 2 + [True] * 4))
    assert (km.impute(given) == full).all(axis=None)


def test_a_bound_holds_for_every_column_with_its_label():
    given = pd.DataFrame([[1.0, 2.0, 1.0], [None, None, 2.0], [3.0, 5.0, 3.0]], columns=[*"aab"])
    assert km.impute(given, "mean", min_value={"a": 10}).iloc[1].tolist() == [10, 10, 2]


@pytest.mark.parametrize(
    "fit",
    [lambda X: km.cluster(X, 3, standardize=False), MultiscaleClustering(3, standardize=False).fit],
)
def test_clustering_a_mixed_table_warns_of_units(fit):
    with pytest.warns(km.DataWarning, match="column 'pay' holds .* the other 3 hardly count"):
        fit(X[:60].assign(pay=1000.0 * np.arange(60)))
