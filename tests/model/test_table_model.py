"""`fit` gives a model whose answers are those of the functions and the estimators."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from model_cases import assert_valid, hide, structured
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse

import kernmend as km
from kernmend._models import cells, linear_cells
from kernmend.sklearn import (
    AffinityKernel,
    MissingCovariance,
    MultiscaleClustering,
    MultiscaleImputer,
    NeighborsGraph,
)

X, NEW = np.split(hide(structured(50, 6, rank=2), 0.85), [44])


def pets(n=90):
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=n)
    full = pd.DataFrame(
        {
            "kind": np.array(["cat", "dog", "pony"])[kind],
            "kilos": 10 + 10 * kind + rng.normal(size=n),
            "height": 30 + 15 * kind + rng.normal(size=n),
            "meals": pd.array(2 + 3 * kind + rng.integers(2, size=n), "Int64"),
        }
    )
    return full.mask(np.arange(n)[:, None] % 7 == np.arange(4))


PETS = pets()


@pytest.fixture(scope="module")
def model():
    return km.fit(X)


@pytest.fixture(scope="module")
def pet_model():
    return km.fit(PETS)


def test_fills_equal_the_function_s_and_the_estimator_s(model):
    assert_array_equal(model.impute(return_std=True), km.impute(X, return_std=True))
    imputer = MultiscaleImputer().fit(X)
    assert_array_equal(model.impute(), imputer.transform(X))
    assert_array_equal(model.impute(NEW), imputer.transform(NEW))


@pytest.mark.parametrize(
    ("metric", "standardize"), [("cosine", False), ("rbf", False), ("rbf", True), ("gower", False)]
)
def test_affinities_equal_the_function_s_and_the_estimator_s(model, metric, standardize):
    found = model.affinity(metric, standardize=standardize).matrix
    assert_array_equal(found, km.affinity(X, metric, standardize=standardize).matrix)
    assert_allclose(
        found, AffinityKernel(metric, standardize=standardize).fit(X).kernel_, atol=1e-3
    )


def test_neighbours_equal_the_function_s_and_the_estimator_s(model):
    graph = NeighborsGraph(3).fit(X)
    for found, expected, rows in (
        (model.neighbors(3), km.neighbors(X, 3), graph.transform(X).indices.reshape(-1, 4)[:, 1:]),
        (
            model.neighbors(4, new=NEW),
            km.neighbors(NEW, 4, reference=X),
            graph.transform(NEW).indices.reshape(-1, 4),
        ),
    ):
        assert_array_equal(found.distances, expected.distances)
        assert_array_equal(found.indices, expected.indices)
        assert_array_equal(found.indices, rows)
    assert_array_equal(model.distances(new=NEW), km.distances(NEW, reference=X))
    assert_array_equal(model.distances(between="columns"), km.distances(X, between="columns"))


def test_covariance_and_clusters_equal_the_function_s_and_the_estimator_s(model):
    assert_array_equal(model.covariance().matrix, km.covariance(X).matrix)
    assert_allclose(model.covariance().matrix, MissingCovariance().fit(X).covariance_)
    assert_array_equal(model.cluster(3), km.cluster(X, 3))
    assert_array_equal(model.cluster(3), MultiscaleClustering(3).fit_predict(X))


def test_an_answer_depends_on_no_earlier_one(model):
    model.neighbors(new=NEW)
    for answer in (model.impute(), model.affinity("inner").matrix, model.distances()):
        answer[:] = 0
    fresh = km.fit(X)
    assert_array_equal(model.distances(), fresh.distances())
    assert_array_equal(model.impute(), fresh.impute())


def test_only_the_columns_asked_for_are_filled(pet_model):
    wanted = ["kind", "meals"]
    filled, std = pet_model.impute(columns=wanted, return_std=True)
    assert_frame_equal(filled, PETS.assign(**pet_model.impute()[wanted]))
    assert_frame_equal(filled, km.impute(PETS, columns=[0, 3]))
    assert_array_equal(std.kilos.isna(), PETS.kilos.isna())
    assert_array_equal(std.meals > 0, PETS.meals.isna())
    with pytest.raises(ValueError, match="'colour'"):
        pet_model.impute(columns=["colour"])


def test_the_report_gives_kinds_errors_and_the_typo():
    given = PETS.assign(name=[f"pet {i}" for i in range(len(PETS))], note=np.nan)
    given.loc[5, "kilos"] = 4000
    with pytest.warns(km.DataWarning, match="'note'"):
        report = km.fit(given).report()
    assert list(report.index) == list(given)
    assert list(report.kind) == ["category", "real", "real", "integer", "unused", "unused"]
    assert_array_equal(report.holes, given.isna().sum())
    assert (report.error < 0.5 * report.baseline_error)[:4].all()
    assert report.error[4:].isna().all()
    assert "outlier: 4000 in row 5" in report.found["kilos"]
    assert "outlier" not in report.found["height"]


def test_new_rows_are_matched_by_name(pet_model):
    new = PETS[:8].assign(height=PETS.height[:8] + 0.5)
    backwards = new[new.columns[::-1]]
    assert_frame_equal(pet_model.impute(backwards), pet_model.impute(new)[backwards.columns])
    assert_frame_equal(pet_model.distances(new=backwards), pet_model.distances(new=new))
    for answer in (pet_model.impute, pet_model.neighbors):
        with pytest.raises(ValueError, match="'height'"):
            answer(new=new.drop(columns="height"))


def test_new_rows_of_another_width_are_refused(model):
    with pytest.raises(ValueError, match=r"5 columns.* 6"):
        model.impute(NEW[:, :5])
    with pytest.raises(ValueError, match="2-D"):
        model.neighbors(new=NEW[0])


def test_an_unseen_category_stays_and_informs_nothing(pet_model):
    new = pd.DataFrame({"kind": ["yak", None], "kilos": np.nan, "height": 60.0, "meals": 8})
    filled = pet_model.impute(new)
    assert list(filled.kind) == ["yak", "pony"]
    assert filled.kilos[0] == pytest.approx(filled.kilos[1], rel=1e-5)
    assert filled.kilos[0] == pytest.approx(30, abs=2)


@pytest.mark.parametrize("container", [np.array, pd.DataFrame, sparse.csr_array])
def test_later_changes_to_the_table_do_not_reach_the_model(container):
    expected, given = km.fit(container(X)), container(X.copy())
    model = km.fit(given)
    if container is pd.DataFrame:
        given.iloc[:] = 7.0
    else:
        (given.data if sparse.issparse(given) else given)[:] = 7
    assert_array_equal(model.impute(), expected.impute())
    assert_array_equal(model.affinity("inner"), expected.affinity("inner"))


def test_a_sparse_table_gets_the_answers_of_the_functions(model):
    given = sparse.csr_array(np.nan_to_num(X))
    fitted = km.fit(given, implicit="missing")
    assert_array_equal(fitted.impute(), model.impute())
    assert_array_equal(fitted.impute(sparse.csr_array(np.nan_to_num(NEW))), model.impute(NEW))
    assert_array_equal(fitted.affinity(), km.affinity(given, implicit="missing"))
    assert_allclose(fitted.distances(new=NEW), model.distances(new=NEW), rtol=0.05)
    assert_allclose(fitted.covariance().matrix, model.covariance().matrix)
    assert_frame_equal(fitted.report(), model.report())


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas], ids=["polars", "Arrow"])
def test_other_frames_get_what_pandas_gets(pet_model, convert):
    given = convert(PETS)
    model = km.fit(given)
    assert model.impute().equals(convert(pet_model.impute()))
    assert model.impute(given[:5]).equals(model.impute()[:5])
    assert_array_equal(model.neighbors(3, "gower").indices, pet_model.neighbors(3, "gower").indices)
    assert_array_equal(model.report()["error"], pet_model.report().error)


def test_parts_are_fitted_once_and_only_when_needed(monkeypatch):
    fits = []
    for module, name in ((linear_cells, "fit_linear"), (cells, "refine")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, n=name, f=real: fits.append(n) or f(*a))
    complete = km.fit(np.nan_to_num(X))
    complete.impute(), complete.affinity(), complete.neighbors()
    assert fits == []
    model = km.fit(X)
    model.covariance()
    assert fits == ["fit_linear"]
    model.impute(), model.impute(NEW), model.neighbors(), model.affinity("rbf"), model.report()
    assert fits == ["fit_linear", "refine"]


COUNTS = hide(np.random.default_rng(0).integers(0, 9, (14, 4)).astype(float), 0.85)


def test_every_spelling_of_a_table_gives_one_model():
    expected, holes = km.fit(COUNTS).impute(), np.isnan(COUNTS)
    for spelling in (
        np.ma.array(np.where(holes, 99, COUNTS).astype(int), mask=holes),
        pd.DataFrame(COUNTS).astype("Float64"),
        np.where(holes, None, COUNTS).tolist(),
        np.asfortranarray(COUNTS.astype(">f8")),
        np.broadcast_to(np.repeat(COUNTS.astype(np.float16), 2, axis=1)[:, ::2], COUNTS.shape),
    ):
        assert_array_equal(km.fit(spelling).impute(), expected)


HARD = {
    "one row": np.array([[1.0, 2, 4]]),
    "one column": COUNTS[:, :1],
    "nothing missing": np.nan_to_num(COUNTS),
    "nothing shared": np.where(np.eye(6), np.arange(6.0), np.nan),
    "an empty row and a row of zeros": np.vstack([COUNTS, np.full(4, np.nan), np.zeros(4)]),
    "constant": np.where(np.isnan(COUNTS), np.nan, 0.1),
    "duplicates": np.tile(COUNTS[:3], (4, 1)),
    "far from zero": COUNTS + 1e8,
    "far apart": np.vstack([COUNTS, COUNTS + 1e9]),
    "huge": (COUNTS - 4) * 1e150,
    "tiny": COUNTS * 1e-150,
}


@pytest.mark.filterwarnings("ignore::kernmend.DataWarning")
@pytest.mark.parametrize("given", HARD.values(), ids=HARD)
def test_hard_tables_give_finite_answers(given):
    model, seen = km.fit(given), ~np.isnan(given)
    new = np.where(np.arange(given.shape[1]) == 1, np.nan, 1.01 * model.impute()[:1])
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert_array_equal(model.impute()[seen], given[seen])
        assert np.isfinite(model.impute(return_std=True)).all()
        assert np.isfinite(model.impute(new, return_std=True)).all()
        assert np.isfinite(model.distances(new=new)).all()
        assert_valid(model.affinity().matrix, "cosine")
        assert_array_equal(model.report().holes, (~seen).sum(axis=0))


def test_an_empty_column_is_named_once_and_changes_no_answer(model):
    with pytest.warns(km.DataWarning, match="column 2") as caught:
        padded = km.fit(np.insert(X, 2, np.nan, axis=1))
    assert len(caught) == 1
    assert_array_equal(padded.impute(), np.insert(model.impute(), 2, np.nan, axis=1))
    new = np.insert(NEW, 2, 5, axis=1)
    assert_array_equal(padded.impute(new), np.insert(model.impute(NEW), 2, 5, axis=1))
    assert_array_equal(padded.distances(new=new), model.distances(new=NEW))


@pytest.mark.parametrize(
    ("given", "message"),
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
def test_bad_tables_get_clear_errors(given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        km.fit(given)
