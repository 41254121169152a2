"""Draw the pictures of the docs: `python docs/images/draw.py`. Needs the `all` extra."""

import io
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_digits, load_wine

import kernmend as km
from kernmend import plot


def hide(values: np.ndarray, share: float) -> np.ndarray:
    return np.where(np.random.default_rng(0).random(values.shape) < share, np.nan, values)


def save(figure: Figure, name: str) -> None:
    """Save with a palette, which takes a third of the bytes."""
    stream = io.BytesIO()
    figure.savefig(stream, dpi=100)
    image = Image.open(stream).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
    image.save(Path(__file__).with_name(name), optimize=True)


def main() -> None:
    warnings.simplefilter("ignore", km.DataWarning)
    digits = hide(load_digits().data[:500], 0.5)
    wines = load_wine(as_frame=True).data.pipe(lambda frame: (frame - frame.mean()) / frame.std())
    wines = wines.mask(np.isnan(hide(wines.to_numpy(), 0.2)))

    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    plot.spectrum(km.affinity(digits, estimator="pairwise"), km.affinity(digits), ax=left)
    left.set_title("Cosine of 500 digits, half of the pixels missing")
    plot.heatmap(wines.T, km.cocluster(wines.T, 2, 2.5), ax=right)
    right.set_title("178 wines co-clustered, a fifth missing (white)")
    save(figure, "overview.png")

    figure = Figure(figsize=(13, 3.6), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    methods = ("dykstra", "newton", "factored")
    plot.convergence({m: km.affinity(digits, method=m, tol=1e-6) for m in methods}, ax=left)
    plot.scales(km.multiscale(wines), ax=middle)
    plot.comparison(km.compare(wines, "impute"), ax=right)
    save(figure, "plots.png")


if __name__ == "__main__":
    main()
