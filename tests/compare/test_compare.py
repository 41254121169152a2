import numpy as np
import pandas as pd
import polars as pl
import pytest
from model_cases import hide, msd, ordinary, structured

import kernmend as km
from kernmend._tables.cells import sparse_rows

CHEAP = {"methods": ["pairwise"], "n_repeats": 1}


def true_errors(full, X, metric, gamma=None):
    """Compare as `compare` does, and also score each of its runs against the complete table."""
    truth, others, errors = ordinary(full, metric, gamma), ~np.eye(len(X), dtype=bool), {}

    def spy(name):
        def run(training):
            K = km.affinity(training, metric, estimator=name, gamma=gamma).matrix
            errors.setdefault(name, []).append(msd(K[others], truth[others]))
            return K

        return run

    methods = {name: spy(name) for name in ("pairwise", "calibrated", "model")}
    result = km.compare(X, methods=methods, metric=metric, gamma=gamma)
    return result, {name: np.mean(each) for name, each in errors.items()}


@pytest.mark.parametrize("metric", ["cosine", "jaccard", "pearson", "rbf"])
def test_ranking_and_gaps_agree_with_the_truth(metric):
    full = structured(150, 80, binary=metric == "jaccard", noise=1.5)
    result, truth = true_errors(full, hide(full, 0.6), metric, 0.002)
    assert list(result.scores) == sorted(truth, key=truth.get)
    for name, score in result.scores.items():
        assert score.behind == pytest.approx(truth[name] - truth[result.best], rel=0.25)


@pytest.mark.long
def test_the_model_loses_where_it_deserves_to():
    # Pairs of twins in many columns: a model of low rank misses them, and shared cells do not.
    full = np.repeat(np.random.default_rng(0).standard_normal((100, 1500)), 2, axis=0)
    result, truth = true_errors(full, hide(full, 0.9), "cosine")
    assert result.best == min(truth, key=truth.get) != "model"


def test_neither_the_guess_nor_the_observed_cells_beat_the_truth():
    full = structured(150, 60, noise=1.5)
    X = hide(full, 0.5)
    methods = {
        "model": {"estimator": "model"},
        "all observed cells": lambda _: km.affinity(X, estimator="pairwise"),
        "truth": lambda _: ordinary(full, "cosine"),
    }
    result = km.compare(X, methods=methods)
    assert result.best == "truth"
    assert result.scores["truth"].recall > result.scores["model"].recall


def test_a_complete_table_gives_the_true_scores():
    full = structured(60, 30)
    result, truth = true_errors(full, full, "cosine")
    for name, score in result.scores.items():
        assert score.error == pytest.approx(truth[name], rel=1e-5)
    labels = full[:, 0] > 0
    exact = km.compare(full, methods={"truth": lambda _: ordinary(full, "cosine")}, labels=labels)
    nearest = (ordinary(full, "cosine") - 9 * np.eye(60)).argmax(axis=1)
    assert exact.scores["truth"].recall == 1
    assert exact.scores["truth"].accuracy == pytest.approx(np.mean(labels[nearest] == labels))


def test_imputers_are_ranked_by_their_real_error():
    full = structured(100, 12) * np.geomspace(1, 1000, 12)
    X = hide(full, 0.8)
    result = km.compare(X, "impute", methods=["mean", "knn", "em"])
    assert list(result.scores) == ["em", "knn", "mean"]
    assert result.scores["mean"].error == pytest.approx(1, abs=0.12)
    assert result.scores["em"].recall > result.scores["mean"].recall
    raw = km.compare(X, "impute", methods={"off by 3": lambda _: full + 3}, standardize=False)
    assert raw.scores["off by 3"].error == pytest.approx(3)
    assert np.nanmean(raw.row_errors) == pytest.approx(9)


def test_the_reference_for_imputers_knows_which_cells_were_hidden(monkeypatch):
    shares = []

    def spy(X, hidden, *rest):
        shares.append(hidden.sum() / np.isfinite(X).sum())
        return np.eye(len(X))

    monkeypatch.setattr("kernmend._api.compare.tasks.reference_affinity", spy)
    km.compare(hide(structured(100, 12), 0.8), "impute", methods=["mean"], n_repeats=1)
    assert shares == [pytest.approx(0.2, abs=0.05)]


@pytest.mark.parametrize(("task", "count"), [("affinity", 4), ("impute", 6)])
def test_defaults_and_the_printed_table(task, count):
    result = km.compare(hide(structured(30, 8), 0.8), task, n_repeats=2)
    frame, lines = result.to_frame(), repr(result).splitlines()
    assert [line.split()[0] for line in lines[2:]] == list(frame.index) == list(result.scores)
    assert len(frame) == count
    assert frame.index[0] == result.best
    assert frame["error"].is_monotonic_increasing
    assert (frame[["spread", "seconds"]] > 0).all().all()
    assert "accuracy" not in frame
    assert "accuracy" not in lines[1]


def test_hidden_cells_are_independent_of_holes_drawn_from_the_same_seed():
    X = np.where(np.random.default_rng(0).random((100, 50)) < 0.3, structured(100, 50), np.nan)
    left = []

    def count(training):
        left.append(np.sum(~np.isnan(training)) / np.sum(~np.isnan(X)))
        return np.nan_to_num(training)

    km.compare(X, "impute", methods={"count": count})
    assert left == pytest.approx([0.8] * 3, abs=0.04)


def test_frame_labels_survive_sampling_and_classes_are_aligned():
    full = np.vstack(
        [structured(25, 20, seed=seed, rank=1, noise=0.1) + 9 * seed for seed in (0, 1)]
    )
    frame = pd.DataFrame(hide(full, 0.9)).rename("r{}".format)
    classes = pd.Series(["a"] * 25 + ["b"] * 24 + [None], frame.index).sample(
        frac=1, random_state=0
    )
    result = km.compare(frame, metric="rbf", labels=classes, max_rows=30, **CHEAP)
    assert list(result.labels) == list(result.row_errors.index) == list(frame.index[result.rows])
    assert result.row_errors["pairwise"].mean() == pytest.approx(result.scores["pairwise"].error)
    assert result.to_frame().loc["pairwise", "accuracy"] == 1
    assert "30 of 50 rows" in repr(result)
    with pytest.raises(ValueError, match="no entry for row 'r3'"):
        km.compare(frame, labels=classes.rename({"r3": "other"}))


def test_columns_of_a_polars_frame():
    X = hide(structured(40, 6), 0.8)
    frame = pl.DataFrame(X, schema=list("abcdef"), nan_to_null=True)
    result = km.compare(frame, between="columns", **CHEAP)
    assert result.labels == list("abcdef")
    assert result.row_errors.columns == ["pairwise"]
    assert result.scores["pairwise"].error == km.compare(X.T, **CHEAP).scores["pairwise"].error


@pytest.mark.parametrize("implicit", ["zero", "missing"])
def test_sparse_input_and_the_seed(implicit):
    X = hide(structured(40, 20, binary=True), 0.7)

    def error(table, **options):
        return km.compare(table, metric="jaccard", **CHEAP, **options).scores["pairwise"].error

    assert (
        error(sparse_rows(X, implicit), implicit=implicit) == error(X) != error(X, random_state=1)
    )


@pytest.mark.parametrize("metric", ["cosine", "inner", "pearson", "rbf"])
@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_units_do_not_matter(metric, scale):
    X = hide(structured(40, 20), 0.8)
    errors = [
        km.compare(X * s, metric=metric, **CHEAP).scores["pairwise"].error for s in (1, scale)
    ]
    assert errors[0] == pytest.approx(errors[1], rel=1e-2)


@pytest.mark.parametrize(("task", "method"), [("affinity", "calibrated"), ("impute", "em")])
def test_empty_rows_and_columns_are_named_once(task, method):
    X = hide(structured(30, 4), 0.9)
    X[0] = X[:, 3] = 0
    X[7] = X[:, 2] = np.nan
    with pytest.warns(km.DataWarning, match="row 7.*column 2") as caught:
        result = km.compare(X, task, methods=[method])
    assert len(caught) == 1
    assert 7 not in result.rows
    assert np.isfinite(result.scores[method].error)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "cluster"}, "task must be one of"),
        ({"hide": 1}, "hide must be between"),
        ({"hide": 1e-9}, "hid none"),
        ({"n_repeats": 0}, "n_repeats"),
        ({"max_rows": 2}, "max_rows"),
        ({"methods": "model"}, "list of names"),
        ({"methods": []}, "empty"),
        ({"methods": ["kriging"]}, "Each method must be one of"),
        ({"methods": {"a": 3}}, "options or functions"),
        ({"methods": {"a": {"metric": "rbf"}}}, "same for all"),
        ({"methods": {"a": lambda X: X}}, "'a' returned shape"),
        ({"task": "impute", "methods": {"a": lambda X: X}}, "not finite"),
        ({"task": "impute", "between": "columns"}, "task='affinity' only"),
        ({"metric": "jaccard"}, "row 0, column 0"),
        ({"labels": [1, 2]}, "one label for each row"),
        ({"labels": [None] * 12}, "at least two"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        km.compare(structured(12, 5), **options)


@pytest.mark.parametrize("X", [np.ones((2, 5)), np.full((5, 5), np.nan)])
def test_too_few_rows(X):
    with pytest.raises(ValueError, match="at least 3 rows"):
        km.compare(X)
