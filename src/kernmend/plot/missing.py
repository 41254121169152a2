"""Where a table's holes are, and what is drawn into them."""

from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from kernmend._api.model import TableModel
from kernmend._core.options import check_integer
from kernmend._core.wording import counted
from kernmend._models.draws.sampler import draw_tables
from kernmend._models.imputation.legal import ColumnChoice, chosen_columns
from kernmend._tables.holdout import at_most_rows
from kernmend._tables.kinds import TypedTable, as_typed_table
from kernmend._tables.scaling import Units
from kernmend.plot.style import BLUE, GREY, ORANGE, prepared_axes

_MOST_COLUMNS, _MOST_ROWS, _MOST_PAIRS = 40, 2000, 2
# Holes go together beyond this correlation, and beyond this many standard errors.
_TOGETHER, _PLAIN = 0.3, 4
_MOST_DRAWN_COLUMNS, _MOST_LEVELS, _BINS, _HALF_HEIGHT = 8, 10, 24, 0.42
_OBSERVED = "#e6eef4"
_MARK_STYLE = {"ha": "center", "va": "center", "size": "x-small", "parse_math": False}


def holes(X: Any, *, ax: Any = None) -> Any:
    """Draw the pattern of a table's holes, and name the columns that go missing together.

    Such columns stand side by side, and so do rows with the same holes.

    Parameters
    ----------
    X : array, frame or TableModel
        Of more than 40 columns, those with most holes are drawn.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    fills : What is drawn into the holes.

    Examples
    --------
    >>> import numpy as np
    >>> from kernmend import plot
    >>> X = np.arange(120.0).reshape(40, 3)
    >>> X[:10, :2] = np.nan
    >>> plot.holes(X).get_title()
    '17% of the cells missing; 75% of the rows whole\\nMissing together: 0 and 1'
    """
    typed = X._fitted.dense.typed if isinstance(X, TableModel) else None
    typed = typed or as_typed_table(X, drop_empty=True, check_input=False)
    missing, names = typed.holes(), _names(typed)
    shares, (n, p) = missing.mean(axis=0), missing.shape
    columns = np.argsort(-shares, kind="stable")[:_MOST_COLUMNS]
    sample = at_most_rows(missing[:, columns], 10 * _MOST_ROWS)
    together = _correlations(sample)
    order = _chained(together)
    pattern = sample[:, order]
    pattern = pattern[np.lexsort(~pattern.T[::-1])][:: -(-len(pattern) // _MOST_ROWS)]

    ax, width = prepared_axes(ax), len(order)
    style = {"cmap": ListedColormap([_OBSERVED, ORANGE]), "vmin": 0, "vmax": 1, "aspect": "auto"}
    ax.imshow(pattern.T, interpolation="nearest", extent=(0, n, width - 0.5, -0.5), **style)
    ax.hlines(np.arange(width - 1) + 0.5, 0, n, color="white", linewidth=min(2, 30 / width))
    ticks = [f"{names[j]} ({_percent(shares[j])})" for j in columns[order]]
    ax.set_yticks(range(width), ticks, fontsize=min(10, 230 / width), parse_math=False)
    ax.set_xlabel(f"{n:,} rows, sorted by their holes (orange)")
    if p > width:
        ax.set_ylabel(f"{width} of {p:,} columns")
    title = f"{_percent(shares.mean())} of the cells missing; "
    title += f"{_percent(1 - missing.any(axis=1).mean())} of the rows whole"
    strength = np.triu(together, 1).ravel()
    best = [k for k in np.argsort(-strength, kind="stable")[:_MOST_PAIRS] if strength[k]]
    if pairs := [" and ".join(names[columns[j]] for j in divmod(k, width)) for k in best]:
        title += "\nMissing together: " + "; ".join(pairs)
    ax.set_title(title, fontsize="medium", parse_math=False)
    return ax


def _correlations(missing: np.ndarray) -> np.ndarray:
    """Return those of the columns' holes, or 0 where they do not plainly go together."""
    centred = missing - missing.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=0) + 1e-12
    together = centred.T @ centred
    together[together < max(_TOGETHER, _PLAIN / len(missing) ** 0.5)] = 0
    return together


def _chained(together: np.ndarray) -> list[int]:
    """Start at the first column, and follow each with the most correlated of those left."""
    order, left = [0], list(range(1, len(together)))
    while left:
        order.append(left.pop(together[order[-1], left].argmax()))
    return order


def fills(
    model: TableModel, columns: ColumnChoice | None = None, *, m: int = 5, ax: Any = None
) -> Any:
    """Draw each column's observed values above a line, and those drawn for its holes below it.

    They may rightly differ, where the rows with holes differ from the others.

    Parameters
    ----------
    model : TableModel
    columns : list, optional
        By default, the eight with most holes.
    m : int, default 5
        The number of draws that are shown together.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    holes : Where the holes are.

    Examples
    --------
    >>> import kernmend as km
    >>> from kernmend import plot
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris(as_frame=True).data
    >>> X.iloc[::3, 0] = float("nan")
    >>> plot.fills(km.fit(X)).get_yticklabels()[0].get_text()
    'sepal length (cm)\\n50 holes'
    """
    if not isinstance(model, TableModel):
        raise TypeError("model must be a TableModel; make one with kernmend.fit(X)")
    fitted = model._fitted.dense
    typed, missing, names = fitted.typed, fitted.typed.used_holes(), _names(fitted.typed)
    counts = missing.sum(axis=0)
    if columns is None:
        places = np.argsort(-counts, kind="stable")[: min(_MOST_DRAWN_COLUMNS, np.sum(counts > 0))]
    else:
        places = np.flatnonzero(chosen_columns("columns", typed, columns))
    draws = draw_tables(fitted, check_integer("m", m))

    ax = prepared_axes(ax)
    for row, j in enumerate(places):
        cells, drawn = (
            typed.table.values[:, j],
            np.concatenate([d[missing[:, j], j] for d in draws]),
        )
        parts = [part[~np.isnan(part)].astype(float) for part in (cells, drawn)]
        heights, marks, gap = _bars(typed, j, parts)
        step, tallest = 1 / len(heights[0]), max(np.max(heights), 1e-12)
        middles = (np.arange(len(heights[0])) + 0.5) * step
        for sign, colour, own in zip((-1, 1), (BLUE, ORANGE), heights, strict=True):
            lengths = sign * 0.8 * _HALF_HEIGHT * own / tallest
            ax.bar(middles, lengths, (1 - gap) * step, row, color=colour)
        ax.axhline(row, color=GREY, linewidth=0.5)
        for x, text in marks:
            ax.text(x, row + _HALF_HEIGHT, text, **_MARK_STYLE)
    ticks = [f"{names[typed.positions[j]]}\n{counted(counts[j], 'hole')}" for j in places]
    ax.set_yticks(range(len(places)), ticks, fontsize="small", parse_math=False)
    ax.set(xticks=[], xlim=(-0.06, 1.06), ylim=(len(places) - 0.4, -0.5))
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    if not len(places):
        ax.text(0.5, 0.5, "No holes", ha="center", transform=ax.transAxes)
        return ax
    handles = [
        Patch(color=BLUE, label="observed"),
        Patch(color=ORANGE, label="drawn for the holes"),
    ]
    ax.legend(handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def _bars(
    typed: TypedTable, j: int, parts: list[np.ndarray]
) -> tuple[list[np.ndarray], list[tuple[float, str]], float]:
    """Return each part's shares, some labels with their places, and the gap between the bars."""
    column, both = typed.used[j], np.concatenate(parts)
    values, counts = np.unique(both, return_counts=True)

    def label(value: float) -> str:
        if column.kind == "category":
            return str(column.levels[int(value)])[: max(60 // len(values), 6)]
        if column.kind == "time":
            is_date = hasattr(column.example, "year")
            return str(np.datetime64(int(value), "s"))[:10] if is_date else f"{value:,.0f} s"
        return str(bool(value)) if column.kind == "boolean" else f"{float(f'{value:.3g}'):g}"

    if column.kind == "category" or len(values) <= _MOST_LEVELS:
        values = np.sort(values[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
        shares = [np.sum(x[:, None] == values, axis=0) / max(len(x), 1) for x in parts]
        return shares, [((k + 0.5) / len(values), label(x)) for k, x in enumerate(values)], 0.3
    # The outer bars take in the far tails.
    ends = np.quantile(both, [0.005, 0.995], method="nearest")
    ends, units = ends if ends[0] < ends[1] else values[[0, -1]], Units.of(both)
    low, high = units.remove(ends)
    n_bins = min(_BINS, np.sum((values >= ends[0]) & (values <= ends[1])))
    scores = (units.remove(x).clip(low, high) for x in parts)
    shares = [np.histogram(x, n_bins, (low, high))[0] / max(len(x), 1) for x in scores]
    return shares, [(x, label(ends[0] * (1 - x) + ends[1] * x)) for x in (0, 0.5, 1)], 0.08


def _names(typed: TypedTable) -> list[str]:
    labels = typed.labels
    return [str(x)[:24] for x in (range(len(typed.columns)) if labels is None else labels)]


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"
