"""`TableModel.save`, `load`, and a model's pickles."""

import enum
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import kernmend as km
from kernmend._core.archive import read_archive, write_archive
from kernmend._models import saving
from kernmend._models.parts import Parts

RNG = np.random.default_rng(0)
FULL = RNG.standard_normal((34, 2)) @ RNG.standard_normal((2, 4)) + RNG.normal(0, 0.2, (34, 4))
HOLES = np.where(RNG.random(FULL.shape) < 0.15, np.nan, FULL)
MIXED = pd.DataFrame(HOLES[:, :2], [f"row {i}" for i in range(34)], ["a", "b"]).assign(
    name=[f"name {i}" for i in range(34)],
    size=pd.cut(HOLES[:, 2], 3, labels=["small", "medium", "large"]),
    day=pd.Timestamp("2020", tz="Europe/Berlin") + pd.to_timedelta(HOLES[:, 3].round(1), "D"),
)
TABLES = {"array": HOLES, "pandas": MIXED, "polars": pl.from_pandas(MIXED.astype({"size": object}))}
Side = enum.Enum("Side", "LEFT RIGHT")
pytestmark = pytest.mark.filterwarnings("ignore::kernmend.DataWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.fixture(scope="module")
def model():
    return km.fit(HOLES[:30], max_value=1.0, random_state=5)


def assert_same(found, expected):
    assert type(found) is type(expected)
    found, expected = (x.to_pandas() if hasattr(x, "to_pandas") else x for x in (found, expected))
    pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected), rtol=1e-9)


@pytest.mark.long
@pytest.mark.parametrize("name", TABLES)
def test_a_saved_model_answers_the_same_without_a_fit(name, path, monkeypatch):
    table = TABLES[name]
    model = km.fit(table[:30])
    model.save(path)
    monkeypatch.setattr(Parts, "__setitem__", lambda _, part, __: pytest.fail(f"{part} is fitted"))
    for opened in (km.load(path), pickle.loads(pickle.dumps(model))):
        assert_same(opened.impute(), model.impute())
        assert_same(opened.impute(table[30:]), model.impute(table[30:]))


@pytest.mark.long
@pytest.mark.parametrize("change", ["release", "class"])
def test_parts_that_are_not_of_today_are_fitted_again(model, path, change):
    model.save(path)
    form = read_archive(path, saving.KIND, saving.FORMAT)
    text, arrays = form["parts"]
    if change == "release":
        form |= {"release": "0.0.1", "parts": (text, [])}
    else:
        form["parts"] = text.replace('"Legal"', '"Gone"'), arrays
    write_archive(path, saving.KIND, saving.FORMAT, form)
    opened = km.load(path)
    assert not opened._fitted.parts
    assert_same(opened.impute(HOLES[30:]), model.impute(HOLES[30:]))


def test_a_sparse_table_stays_sparse_in_its_file(path):
    table = sparse.random_array((30, 5000), density=0.01, format="csr", random_state=0)
    model = km.fit(table)
    model.save(path)
    assert path.stat().st_size < 30 * 5000 * 8 / 4
    assert_same(km.load(path).neighbors(2).distances, model.neighbors(2).distances)


def test_levels_of_the_users_own_class_can_be_pickled_but_not_saved(path):
    model = km.fit(pd.DataFrame({"x": FULL[:, 0], "side": [Side.LEFT, Side.RIGHT] * 17}))
    assert_same(pickle.loads(pickle.dumps(model)).impute(), model.impute())
    with pytest.raises(TypeError, match="Side cannot be saved"):
        model.save(path)


def test_a_damaged_or_newer_file_is_refused(model, path):
    form = saving.saved_form(model._fitted, True)
    write_archive(path, saving.KIND, saving.FORMAT + 1, form)
    with pytest.raises(ValueError, match="Upgrade kernmend"):
        km.load(path)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ValueError, match=r"model\.npz is damaged"):
        km.load(path)
    write_archive(path, saving.KIND, saving.FORMAT, form | {"columns": form["columns"][1:]})
    with pytest.raises(ValueError, match="rows do not match its columns"):
        km.load(path)
