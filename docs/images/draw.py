"""Draw the pictures of the docs: `python docs/images/draw.py`. Needs the `all` extra."""

import contextlib
import re
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.metrics.pairwise import nan_euclidean_distances

import kernmend as km
from kernmend import plot
from kernmend.plot.style import BLUE, GREY, ORANGE

HERE = Path(__file__).parent


def hide(values: np.ndarray, share: float) -> np.ndarray:
    return np.where(np.random.default_rng(0).random(values.shape) < share, np.nan, values)


def nearest(table: np.ndarray) -> np.ndarray:
    distances = nan_euclidean_distances(table)
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances, axis=1)[:, :10]


def draw_gain() -> None:
    """Neighbours and fills beside scikit-learn's, on a table that ships with it."""
    full = load_breast_cancer().data
    full = (full - full.mean(axis=0)) / full.std(axis=0)
    true, shares = nearest(full), np.array([10, 20, 30, 40, 50, 60])
    tables = [hide(full, share / 100) for share in shares]
    fillers = {
        "kernmend": (BLUE, km.impute),
        "IterativeImputer": (ORANGE, chained_imputer().fit_transform),
        "KNNImputer": ("#009e73", KNNImputer().fit_transform),
        "column means": (GREY, SimpleImputer().fit_transform),
    }
    figure = Figure(figsize=(10, 3.7), layout="constrained")
    left, right = figure.subplots(1, 2)
    for name, (colour, fill) in fillers.items():
        recalls, errors = [], []
        for X in tables:
            filled = fill(X)
            found = km.neighbors(X).indices if name == "kernmend" else nearest(filled)
            recalls.append(100 * (found[:, :, None] == true[:, None, :]).any(axis=2).mean())
            errors.append(np.sqrt(np.mean((filled - full)[np.isnan(X)] ** 2)))
        left.plot(shares, recalls, "o-", color=colour, label=name)
        right.plot(shares, errors, "o-", color=colour)
    left.set(title="True neighbours found (higher is better)", ylabel="% of each row's ten nearest")
    right.set(title="Error of the fills (lower is better)", ylabel="standard deviations", ylim=0)
    left.legend(frameon=False)
    for ax in (left, right):
        ax.set_xlabel("% of the cells missing")
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig("gain.png")


def chained_imputer() -> SimpleImputer:
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    return IterativeImputer(random_state=0)


def draw_plots() -> None:
    digits = hide(load_digits().data[:500], 0.5)
    wines = load_wine(as_frame=True).data.pipe(lambda frame: (frame - frame.mean()) / frame.std())
    wines = wines.mask(np.isnan(hide(wines.to_numpy(), 0.2)))

    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    before, after = (km.affinity(digits, estimator=name) for name in ("pairwise", "calibrated"))
    plot.spectrum(before, after, ax=left)
    left.set_title("Cosine of 500 digits, half of the pixels missing")
    plot.heatmap(wines.T, km.cocluster(wines.T, 2, 2.5), ax=right)
    right.set_title("178 wines co-clustered, a fifth missing (white)")
    figure.savefig("overview.png")

    figure = Figure(figsize=(13, 3.6), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    methods = ("dykstra", "newton", "factored")
    plot.convergence({m: km.affinity(digits, method=m, tol=1e-6) for m in methods}, ax=left)
    plot.scales(km.multiscale(wines), ax=middle)
    plot.comparison(km.compare(wines, "impute"), ax=right)
    figure.savefig("plots.png")


def main() -> None:
    warnings.simplefilter("ignore")
    with contextlib.chdir(HERE):
        draw_gain()
        draw_plots()
        for page in HERE.parent.glob("tutorials/*.md"):  # each saves its own pictures
            blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
            exec("\n".join(blocks), {})
    for path in HERE.glob("*.png"):
        if (image := Image.open(path)).mode != "P":  # a palette takes a third of the bytes
            image.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


if __name__ == "__main__":
    main()
