"""The pictures of holes and of draws show the table's numbers."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import kernmend as km
from kernmend import plot


@pytest.fixture
def ax():
    axes = Figure(layout="constrained").subplots()
    yield axes
    axes.figure.draw_without_rendering()


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((40, 3)), columns=["$a_$", "b", "c"])
    frame["kind"] = ["x", "y", "y", "y"] * 10
    frame.iloc[:12, 0] = frame.iloc[:10, 2] = frame.iloc[29:, 1] = frame.iloc[20:24, 3] = None
    return frame


def test_holes(table, ax):
    plot.holes(table, ax=ax)
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert labels == ["$a_$ (30%)", "c (25%)", "b (28%)", "kind (10%)"]
    assert ax.images[0].get_array().sum(axis=1).tolist() == [12, 10, 11, 4]
    assert ax.get_title().endswith("Missing together: $a_$ and c")


def test_fills(table, ax):
    plot.fills(km.fit(table), ["kind"], m=2, ax=ax)
    observed, drawn = (np.array([bar.get_height() for bar in bars]) for bars in ax.containers)
    assert_allclose(observed / observed.sum(), [0.25, 0.75])
    assert_allclose(drawn.sum(), -observed.sum())
    with pytest.raises(TypeError, match="fit"):
        plot.fills(table)


def test_a_whole_table(ax):
    assert plot.holes(np.eye(3), ax=ax).get_title().startswith("0% of the cells")
    assert plot.fills(km.fit(np.eye(3)), ax=ax).texts[0].get_text() == "No holes"
