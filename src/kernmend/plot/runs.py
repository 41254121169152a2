"""How a run went: its residuals, its scales, or its ranking."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernmend._core.options import check_choice
from kernmend.plot.style import BLUE, COLOURS, ORANGE, prepared_axes

_SCORES = {  # axis label, and the score that is its spread
    "behind": ("error above the best method's", "behind_spread"),
    "error": ("error on hidden cells", "spread"),
    "recall": ("recall of nearest neighbours", None),
    "accuracy": ("nearest-neighbour accuracy", None),
    "seconds": ("seconds", None),
}


def convergence(results: Any, *, x: str = "iteration", ax: Any = None) -> Any:
    """Draw the residuals of one run or of several.

    Parameters
    ----------
    results : Affinity, CoClustering, or a dict of them by name
    x : {"iteration", "seconds"}, default "iteration"
        What the horizontal axis counts.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    kernmend.calibrate : Its result records each step in `history`.

    Examples
    --------
    >>> import kernmend as km
    >>> from kernmend import plot
    >>> A = [[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]]
    >>> plot.convergence(km.calibrate(A)).get_ylabel()
    'residual'
    """
    check_choice("x", x, ("iteration", "seconds"))
    if not isinstance(results, Mapping):
        results = {getattr(results, "method", None) or getattr(results, "solver", ""): results}
    if not all(hasattr(result, "history") for result in results.values()):
        raise TypeError("convergence needs results with a history, such as those of calibrate")
    ax = prepared_axes(ax)
    ax.set_prop_cycle(color=COLOURS)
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


def scales(result: Any, *, ax: Any = None) -> Any:
    """Draw how rows and columns merge as their costs rise.

    Each line holds the other axis's cost fixed; the bold ones are at its lowest value.

    Parameters
    ----------
    result : Multiscale
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    kernmend.multiscale : Makes the result that is drawn.

    Examples
    --------
    >>> import kernmend as km
    >>> from kernmend import plot
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data[::3]
    >>> plot.scales(km.multiscale(X)).get_ylabel()
    'clusters'
    """
    if not hasattr(result, "scales"):
        raise TypeError(f"scales needs the result of multiscale; got {type(result).__name__}")
    ax = prepared_axes(ax)
    for axis, other, colour in (("row", "column", BLUE), ("column", "row", ORANGE)):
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
    score : {"behind", "error", "recall", "accuracy", "seconds"}, default "behind"
        "behind" is a method's error less the best one's, which removes the noise that all share.
        It and "error" get whiskers for their spread over the repeats.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    kernmend.compare : Makes the ranking that is drawn.

    Examples
    --------
    >>> import kernmend as km
    >>> from kernmend import plot
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data[::3]
    >>> ranking = km.compare(X, "impute", methods=["mean", "em"])
    >>> plot.comparison(ranking).get_title()
    'Best on this table: em'
    """
    label, spread_name = _SCORES[check_choice("score", score, tuple(_SCORES))]
    if not hasattr(result, "scores"):
        raise TypeError(f"comparison needs the result of compare; got {type(result).__name__}")
    names, scores = list(result.scores), list(result.scores.values())
    values = [getattr(entry, score) for entry in scores]
    if None in values:
        raise ValueError(f"There is no {score} to draw: pass labels to compare")
    spreads = np.nan_to_num([getattr(entry, spread_name) if spread_name else 0 for entry in scores])

    ax = prepared_axes(ax)
    colours = [BLUE if name == result.best else "#b4b4b4" for name in names]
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
