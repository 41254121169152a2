"""Each picture shows the numbers of its result."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import kernmend as km
from kernmend import plot


@pytest.fixture
def ax():
    axes = Figure(layout="constrained").subplots()
    yield axes
    axes.figure.draw_without_rendering()


@pytest.fixture(scope="module")
def X():
    rng = np.random.default_rng(0)
    values = 4 * rng.normal(size=(2, 10))[np.arange(60) % 2] + rng.normal(size=(60, 10))
    return np.where(rng.random(values.shape) < 0.15, np.nan, values)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_spectrum(X, ax):
    before, after = km.affinity(X, estimator="pairwise"), km.affinity(X)
    assert plot.spectrum(before, after, ax=ax) is ax
    for line, result in zip(ax.lines, (before, after), strict=False):
        assert_allclose(line.get_ydata()[::-1], np.linalg.eigvalsh(result.matrix), atol=1e-10)
    assert legend(ax)[0].startswith(f"before: {km.diagnose(before.matrix).n_negative} negative")
    assert legend(ax)[1] == "after: none negative"


def test_spectrum_of_a_large_result_samples_it(X, ax, monkeypatch):
    result = km.affinity(X, method="factored")
    dense = pd.DataFrame(result.rows(0, 60))
    monkeypatch.setattr(km.Affinity, "matrix", None)
    plot.spectrum(dense, result, max_size=20, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), ax.lines[1].get_ydata(), atol=1e-12)
    assert "20 random rows out of 60" in ax.get_title()


@pytest.mark.parametrize("matrix", [[[1.0]], np.zeros((3, 3)), [[1, np.nan], [np.nan, 1]]])
def test_spectrum_of_trivial_matrices(ax, matrix):
    assert legend(plot.spectrum(matrix, ax=ax)) == ["none negative"]


def test_convergence(X, ax):
    runs = {
        "calibration": km.affinity(X, estimator="calibrated"),
        "co-clustering": km.cocluster(X, 3, 1),
    }
    plot.convergence(runs, x="seconds", ax=ax)
    assert legend(ax) == list(runs)
    steps = [(step.seconds, step.residual) for step in runs["calibration"].history]
    assert_array_equal(ax.lines[0].get_xydata(), [step for step in steps if step[1] > 0])


def test_convergence_of_a_run_without_steps(ax):
    assert plot.convergence(km.calibrate(np.eye(3)), ax=ax).lines[0].get_xydata().size == 0


def test_heatmap_groups_clusters_and_keeps_holes(X, ax):
    frame = pd.DataFrame(X, columns=[f"${letter}_$" for letter in "abcdefghij"])
    plot.heatmap(frame, (np.arange(60) % 2, None), ax=ax)
    shown = ax.images[0].get_array().filled(np.nan)
    first = int(not np.array_equal(shown[0], X[0], equal_nan=True))
    assert_array_equal(shown, np.vstack([X[first::2], X[1 - first :: 2]]))
    assert ax.lines[0].get_ydata()[0] == 29.5
    assert [label.get_text() for label in ax.get_xticklabels()] == list(frame.columns)


def test_heatmap_names_clusters_as_text_and_matches_them_by_index(X, ax):
    frame = pd.DataFrame(X[:6], index=[*"abcdef"])
    kinds = pd.Series(["$x_$", "other"] * 3, frame.index)
    plot.heatmap(frame, (kinds[::-1], None), ax=ax)
    names = [label.get_text() for label in ax.child_axes[0].get_yticklabels()]
    rows = [label.get_text() for label in ax.get_yticklabels()]
    assert kinds[rows].tolist() == np.repeat(names, 3).tolist()


def test_heatmap_leaves_out_names_that_would_overlap(ax):
    plot.heatmap(pd.DataFrame(np.eye(300, 4)).add_prefix("r", axis=0), ax=ax)
    assert (len(ax.get_yticklabels()), len(ax.get_xticklabels())) == (0, 4)


def test_heatmap_of_a_coclustering(X, ax):
    result = km.cocluster(X, 10, 1)
    plot.heatmap(X, result, standardize=True, ax=ax)
    assert ax.get_ylabel() == f"60 rows in {result.n_row_clusters} clusters"
    assert_allclose(ax.images[0].get_array().std(axis=0), 1)


def test_scales(X, ax):
    result = km.multiscale(X)
    plot.scales(result, ax=ax)
    drawn = {tuple(point) for line in ax.lines for point in line.get_xydata()}
    rows = {(scale.gamma_rows, scale.n_row_clusters) for scale in result.scales}
    assert drawn == rows | {(s.gamma_columns, s.n_column_clusters) for s in result.scales}


def test_comparison(X, ax):
    result = km.compare(X, "impute", methods=["mean", "em"])
    plot.comparison(result, score="error", ax=ax)
    assert [bar.get_width() for bar in ax.patches] == [s.error for s in result.scores.values()]
    assert result.best in ax.get_title()
    with pytest.raises(ValueError, match="labels"):
        plot.comparison(result, score="accuracy", ax=ax)


def test_a_new_figure_is_made_without_axes():
    plt.switch_backend("agg")
    figure = plot.spectrum(np.eye(2)).figure
    assert plt.gcf() is figure
    plt.close(figure)


@pytest.mark.parametrize(
    ("draw", "arguments"),
    [
        (plot.spectrum, (np.ones((2, 3)),)),
        (plot.spectrum, (np.eye(2), np.eye(3))),
        (plot.convergence, (np.eye(2),)),
        (plot.heatmap, (np.eye(2), ([0, 1, 1], None))),
        (plot.heatmap, (np.full((2, 2), np.nan),)),
        (plot.scales, (np.eye(2),)),
        (plot.comparison, (np.eye(2),)),
    ],
)
def test_bad_input_draws_nothing(draw, arguments):
    with pytest.raises((ValueError, TypeError), match=r"must|needs|has"):
        draw(*arguments)
    assert not plt.get_fignums()


def test_a_heat_map_takes_row_labels():
    X = np.random.default_rng(0).normal(size=(30, 3))
    assert plot.heatmap(X, np.arange(30) % 2).get_ylabel() == "30 rows in 2 clusters"
