"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import linalg, sparse

from kernmend._base.containers import Labels
from kernmend._base.errors import import_optional
from kernmend._base.options import check_choice, check_integer
from kernmend._base.tables import as_table

matplotlib = import_optional("matplotlib", "plot")

__all__ = ["comparison", "convergence", "heatmap", "scales", "spectrum"]

# Told apart also with red-green colour blindness.
_BLUE, _ORANGE, _GREY = "#0072b2", "#d55e00", "#8c8c8c"
_COLOURS = (_BLUE, _ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", _GREY)
_SCORES = {  # axis label, and the score that is its spread
    "behind": ("error above the best method's", "behind_spread"),
    "error": ("error on hidden cells", "spread"),
    "recall": ("recall of nearest neighbours", None),
    "accuracy": ("nearest-neighbour accuracy", None),
    "seconds": ("seconds", None),
}
_MOST_TICK_LABELS = 40
_MOST_BORDERS = 30


def spectrum(before: Any, after: Any = None, *, max_size: int = 2000, ax: Any = None) -> Any:
    """Draw the eigenvalues of a matrix, and those of its repair.

    Parameters
    ----------
    before, after : array, frame or Affinity of shape (n, n)
        Unknown entries count as the mean of the known ones off the diagonal.
    max_size : int
        Of larger matrices, the same random principal submatrix of this size is drawn.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    given = {"before": before} if after is None else {"before": before, "after": after}
    shapes = {np.shape(matrix) for matrix in given.values()}
    if len(shapes) > 1 or len(shape := next(iter(shapes))) != 2 or shape[0] != shape[1]:
        raise ValueError(
            f"The matrices must be square and of one size; got shapes {sorted(shapes)}"
        )
    n = shape[0]
    kept = np.sort(np.random.default_rng(0).permutation(n)[: check_integer("max_size", max_size)])
    spectra = {name: _eigenvalues(matrix, kept) for name, matrix in given.items()}

    ax = _axes(ax)
    for (name, (values, rounding)), colour in zip(spectra.items(), (_ORANGE, _BLUE), strict=False):
        ranks, n_negative = np.arange(1, len(values) + 1), int((values < -rounding).sum())
        count = (
            f"{n_negative:,} negative, down to {values[-1]:.3g}" if n_negative else "none negative"
        )
        label = count if after is None else f"{name}: {count}"
        ax.plot(ranks, values, "o-" if len(values) <= 50 else "-", color=colour, ms=4, label=label)
        ax.fill_between(ranks, np.minimum(values, 0), color=colour, alpha=0.2, linewidth=0)
    ax.axhline(0, color=_GREY, linewidth=0.8, zorder=0)
    _compress_large_values(ax, spectra["before"][0])
    ax.locator_params(axis="x", integer=True)
    sample = f" of {len(kept):,} random rows out of {n:,}" if len(kept) < n else ""
    ax.set(title=f"Spectrum{sample}", xlabel="rank", ylabel="eigenvalue")
    ax.legend(frameon=False, loc="upper right")
    return ax


def convergence(results: Any, *, x: str = "iteration", ax: Any = None) -> Any:
    """Draw the residuals of one run or of several.

    Parameters
    ----------
    results : Affinity, CoClustering, or a dict of them by name
    x : {"iteration", "seconds"}
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_choice("x", x, ("iteration", "seconds"))
    if not isinstance(results, Mapping):
        results = {getattr(results, "method", None) or getattr(results, "solver", ""): results}
    if not all(hasattr(result, "history") for result in results.values()):
        raise TypeError("convergence needs results with a history, such as those of calibrate")
    ax = _axes(ax)
    ax.set_prop_cycle(color=_COLOURS)
    for name, result in results.items():
        steps = [step for step in result.history if step["residual"] > 0]
        label = name if result.converged else f"{name} (not converged)"
        residuals = [step["residual"] for step in steps]
        ax.plot([step[x] for step in steps], residuals, "o-", ms=3, label=label)
    ax.locator_params(axis="x", integer=x == "iteration")
    ax.set(title="Convergence", xlabel=x, ylabel="residual", yscale="log")
    ax.grid(axis="y", alpha=0.3)
    ax.legend(frameon=False)
    return ax


def heatmap(X: Any, clusters: Any = None, *, standardize: bool = False, ax: Any = None) -> Any:
    """Draw a table with its holes, the rows and columns of each cluster side by side.

    Parameters
    ----------
    X : array or frame of shape (n, p)
    clusters : CoClustering, or a pair (row labels, column labels), optional
        Either of the pair may be None.
    standardize : bool
        Colour each column on its own scale.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = as_table(X, dtype=np.float64)
    values = np.ma.masked_invalid(table.values)
    if values.count() == 0:
        raise ValueError("X has no observed cell to draw")
    if standardize:
        spread = values.std(axis=0).filled(0)
        values = (values - values.mean(axis=0)) / np.where(spread > 0, spread, 1)
    if hasattr(clusters, "row_labels"):
        clusters = clusters.row_labels, clusters.column_labels
    if clusters is not None and not (isinstance(clusters, tuple) and len(clusters) == 2):
        raise TypeError("clusters must be a CoClustering or a pair (row labels, column labels)")
    down, across = (None, None) if clusters is None else clusters
    rows, row_borders = _grouped(values, down, "row")
    columns, column_borders = _grouped(values.T, across, "column")

    ax = _axes(ax)
    image = ax.imshow(
        values[np.ix_(rows, columns)], aspect="auto", interpolation="nearest", **_colouring(values)
    )
    ax.figure.colorbar(image, ax=ax, pad=0.02, label="standard deviations" if standardize else "")
    for borders, draw in ((row_borders, ax.axhline), (column_borders, ax.axvline)):
        for border in borders if len(borders) <= _MOST_BORDERS else ():
            draw(border - 0.5, color="black", linewidth=1.2)
    _name_axis(ax.yaxis, "row", rows, table.row_labels, None if down is None else row_borders)
    _name_axis(
        ax.xaxis, "column", columns, table.column_labels, None if across is None else column_borders
    )
    ax.tick_params(axis="x", labelrotation=90)
    ax.spines[:].set_visible(True)
    ax.set_title(f"{1 - values.count() / values.size:.0%} missing (white)")
    return ax


def scales(result: Any, *, ax: Any = None) -> Any:
    """Draw how rows and columns merge as their costs rise.

    Each line holds the other axis's cost fixed; the bold ones are at its lowest value.

    Parameters
    ----------
    result : Multiscale
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not hasattr(result, "scales"):
        raise TypeError(f"scales needs the result of multiscale; got {type(result).__name__}")
    ax = _axes(ax)
    for axis, other, colour in (("row", "column", _BLUE), ("column", "row", _ORANGE)):
        lines = defaultdict(list)
        for scale in result.scales:
            point = scale[f"gamma_{axis}s"], scale[f"n_{axis}_clusters"]
            lines[scale[f"gamma_{other}s"]].append(point)
        first, *others = (np.transpose(sorted(lines[cost])) for cost in sorted(lines))
        ax.plot(*first, "o-", color=colour, ms=4, linewidth=2, label=f"{axis}s", zorder=3)
        for line in others:
            ax.plot(*line, color=colour, alpha=0.3, linewidth=1)
    ax.set_xscale("log", base=2)
    ax.set(title="Clusters over the scales", xlabel="cost (gamma)", ylabel="clusters", yscale="log")
    for labelled in (ax.xaxis, ax.yaxis):
        labelled.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter("")
    ax.legend(frameon=False)
    return ax


def comparison(result: Any, *, score: str = "behind", ax: Any = None) -> Any:
    """Draw the ranking of the methods, the best on top.

    Parameters
    ----------
    result : Comparison
    score : {"behind", "error", "recall", "accuracy", "seconds"}
        "behind" is a method's error less the best one's, which removes the noise that all share.
        It and "error" get whiskers for their spread over the repeats.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    label, spread_name = _SCORES[check_choice("score", score, tuple(_SCORES))]
    if not hasattr(result, "scores"):
        raise TypeError(f"comparison needs the result of compare; got {type(result).__name__}")
    names, scores = list(result.scores), list(result.scores.values())
    values = [getattr(entry, score) for entry in scores]
    if None in values:
        raise ValueError(f"There is no {score} to draw: pass labels to compare")
    spreads = np.nan_to_num([getattr(entry, spread_name) if spread_name else 0 for entry in scores])

    ax = _axes(ax)
    colours = [_BLUE if name == result.best else "#b4b4b4" for name in names]
    bars = ax.barh(names, values, 0.6, color=colours, xerr=spreads if spread_name else None)
    texts = [f"{value:.3g}" for value in values]
    if score == "behind":
        texts[names.index(result.best)] = "best"
    if score != "seconds":
        texts = [
            f"{text}  ({entry.seconds:.2g} s)" for text, entry in zip(texts, scores, strict=True)
        ]
    ax.bar_label(bars, texts, padding=5)
    ax.margins(x=0.3)
    ax.set(title=f"Best on this table: {result.best}", xlabel=label, ylim=(len(names) - 0.5, -0.5))
    ax.set_xlim(left=0)
    return ax


def _axes(ax: Any) -> Any:
    if ax is None:
        pyplot = import_optional("matplotlib.pyplot", "plot")
        ax = pyplot.subplots(figsize=(6, 4.2), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _eigenvalues(matrix: Any, kept: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the falling eigenvalues of a principal submatrix, and their rounding error."""
    if len(kept) < np.shape(matrix)[0]:
        matrix = _submatrix(matrix, kept)
    block = np.array(as_table(matrix.matrix if hasattr(matrix, "history") else matrix).values)
    epsilon, is_unknown = np.finfo(block.dtype).eps, np.isnan(block)
    known = block[~is_unknown & ~np.eye(len(block), dtype=bool)]
    block[is_unknown] = known.mean() if known.size else 0
    values = linalg.eigvalsh((block / 2 + block.T / 2).astype(np.float64))[::-1]
    return values, 8 * float(epsilon * np.abs(values).max())


def _submatrix(matrix: Any, kept: np.ndarray) -> Any:
    if hasattr(matrix, "history"):  # An Affinity, whose whole matrix may not fit in memory.
        return np.array([matrix.rows(i, i + 1)[0, kept] for i in kept])
    if sparse.issparse(matrix):
        return sparse.csr_array(matrix)[kept][:, kept]
    return np.asanyarray(matrix)[np.ix_(kept, kept)]


def _compress_large_values(ax: Any, values: np.ndarray) -> None:
    """Use a scale that is linear near zero and logarithmic beyond, if a few values dominate."""
    sizes = np.abs(values)
    typical = max(float(np.median(sizes)), float(sizes.mean()) / 10)
    if sizes.max() > 30 * typical:
        powers = 10 ** np.arange(np.ceil(np.log10(typical / 3)), np.log10(sizes.max()) + 1)
        ax.set_yscale("asinh", linear_width=powers[0] / 2)
        ax.autoscale_view()
        limits = ax.get_ylim()
        ticks = [*-powers, 0, *powers]
        ax.set_yticks(ticks, [f"{tick:g}".replace("-", "\N{MINUS SIGN}") for tick in ticks])
        ax.set_yticks([], minor=True)
        ax.set_ylim(limits)


def _grouped(values: Any, labels: Any, axis: str) -> tuple[np.ndarray, np.ndarray]:
    """Order the rows so that clusters are whole and like ones adjacent; also return the borders."""
    if labels is None:
        return np.arange(len(values)), np.array([], int)
    if np.shape(labels) != (len(values),):
        raise ValueError(
            f"X has {len(values)} {axis}s, but their labels have shape {np.shape(labels)}"
        )
    codes = np.unique(np.asarray(labels), return_inverse=True)[1]
    members = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    centred = (values - values.mean(axis=0)).filled(0)
    means = (members @ centred) / np.maximum(members @ ~np.ma.getmaskarray(values), 1)
    along_first_axis = linalg.svd(means, full_matrices=False)[0][:, 0]
    order = np.lexsort((codes, along_first_axis[codes]))
    return order, np.flatnonzero(np.diff(codes[order])) + 1


def _colouring(values: Any) -> dict[str, Any]:
    """Choose colours that outliers do not wash out, and that leave white to the holes."""
    low, high = np.quantile(values.compressed(), [0.02, 0.98])
    if low == high:
        low, high = values.min(), values.max()
    colours = matplotlib.colormaps["viridis"].with_extremes(bad="white")
    return {"cmap": colours, "vmin": low, "vmax": high}


def _name_axis(axis: Any, noun: str, order: np.ndarray, labels: Labels, borders: Any) -> None:
    text = f"{len(order):,} {noun}s"
    axis.set_label_text(text if borders is None else f"{text} in {len(borders) + 1:,} clusters")
    if labels is None or len(order) > _MOST_TICK_LABELS:
        axis.set_ticks([])
    else:
        names = [str(labels[i])[:20] for i in order.tolist()]
        axis.set_ticks(range(len(order)), names, fontsize="x-small", parse_math=False)
