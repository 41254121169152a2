"""What is stored today opens in a later release, which cannot use its fitted parts."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kernmend as km
from kernmend._models import saving
from kernmend.sklearn import (
    AffinityKernel,
    ConvexBiclustering,
    MissingCovariance,
    MultiscaleClustering,
    MultiscaleImputer,
    NeighborsGraph,
    stored,
)

RNG = np.random.default_rng(0)
FULL = np.tile([[0, 5, 1, 3], [5, 0, 4, 1]], (12, 1)) + RNG.normal(0, 0.3, (24, 4))
HOLES = np.where(RNG.random(FULL.shape) < 0.1, np.nan, FULL)
pytestmark = pytest.mark.filterwarnings("ignore::kernmend.DataWarning")


class WithoutPrivateClasses(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("kernmend._") or module == "kernmend._stored"
        return super().find_class(module, name)


def become_later(monkeypatch):
    for module in (saving, stored):
        monkeypatch.setattr(module, "__version__", "99")


def pets():
    """The table of `model_format_1.npz`, which `km.fit(pets(), max_value={"kilos": 35})` saved."""
    pets = pd.DataFrame({"kind": pd.Categorical(["cat", "dog"] * 15), "kilos": [4.0, 30.0] * 15})
    pets["kilos"] += np.arange(30) % 3
    pets["born"] = pd.date_range("2020-01-01", periods=30, unit="s")
    pets.loc[0, "kind"], pets.loc[1, "kilos"] = None, np.nan
    return pets.set_axis([f"pet {i}" for i in range(30)])


def test_a_model_in_format_1_opens(monkeypatch):
    become_later(monkeypatch)
    model, table = km.load(Path(__file__).with_name("model_format_1.npz")), pets()
    filled = model.impute()
    pd.testing.assert_frame_equal(
        filled.mask(table.isna()),
        table,
        check_index_type=False,
        check_column_type=False,
        check_categorical=False,
    )
    assert filled["kind"].iloc[0] == "cat" and 25 < filled["kilos"].iloc[1] <= 35
    assert model.impute(table[["born", "kilos", "kind"]][:1])["kind"].tolist() == ["cat"]


@pytest.mark.long
@pytest.mark.parametrize(
    "estimator",
    [
        AffinityKernel(standardize=True),
        AffinityKernel(estimator="calibrated"),
        ConvexBiclustering(),
        MissingCovariance(),
        MultiscaleClustering(),
        MultiscaleImputer(),
        NeighborsGraph(2, mode="connectivity"),
    ],
    ids=repr,
)
def test_an_estimator_of_today_answers_the_same_later(estimator, monkeypatch):
    table = (FULL if isinstance(estimator, ConvexBiclustering) else HOLES).copy()
    new = table[20:].copy()
    estimator.fit(table[:20])
    table[...] = 0
    kept = pickle.dumps(estimator)
    become_later(monkeypatch)
    opened = WithoutPrivateClasses(io.BytesIO(kept)).load()
    ask = next(name for name in ("predict", "transform", "mahalanobis") if hasattr(opened, name))
    assert abs(getattr(opened, ask)(new) - getattr(estimator, ask)(new)).max() < 1e-6
    assert opened.get_params() == estimator.get_params()
