"""A table as a heat map."""

from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.ticker import MaxNLocator
from scipy import linalg, sparse

from kernmend._core.wording import counted
from kernmend._tables.containers import Labels
from kernmend._tables.table import as_table
from kernmend.plot.style import prepared_axes

_MOST_BORDERS, _MOST_NAMES, _LONGEST_NAME = 50, 80, 24
# Font sizes in points, and the share of the axes' box that the colour bar and the names leave.
_SMALLEST_FONT, _LARGEST_FONT, _ROOM = 5.0, 9.0, 0.8


class _Layout(NamedTuple):
    """The order along one axis, and each cluster's name and first place in it."""

    order: np.ndarray
    names: list[str]
    starts: np.ndarray


def heatmap(X: Any, clusters: Any = None, *, standardize: bool = False, ax: Any = None) -> Any:
    """Draw a table with its holes, the rows and columns of each cluster side by side.

    Parameters
    ----------
    X : array or frame of shape (n, p)
    clusters : CoClustering, row labels, or a pair (row labels, column labels), optional
        Either of the pair may be None. A Series is matched to a frame by its index.
    standardize : bool, default False
        Colour each column on its own scale.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Notes
    -----
    Rows and columns are named where the names fit, so a larger figure shows more of them. Where
    there are more cells than pixels, each pixel shows one of its cells: save with a higher `dpi`.

    See Also
    --------
    kernmend.cocluster : Groups the rows and the columns at once.

    Examples
    --------
    >>> import kernmend as km
    >>> from kernmend import plot
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data[::3]
    >>> X[0, :2] = float("nan")
    >>> plot.heatmap(X, km.cluster(X, 3)).get_title()
    '1% missing (white)'
    """
    table = as_table(X, dtype=np.float64, check_input=False)
    values = np.ma.masked_invalid(table.values)
    if values.count() == 0:
        raise ValueError("X has no observed cell to draw")
    if standardize:
        spread = values.std(axis=0).filled(0)
        values = (values - values.mean(axis=0)) / np.where(spread > 0, spread, 1)
    if hasattr(clusters, "row_labels"):
        clusters = clusters.row_labels, clusters.column_labels
    is_pair = isinstance(clusters, tuple) and len(clusters) == 2
    down, across = clusters if is_pair else (clusters, None)
    rows = _laid_out(values, _aligned(down, table.row_labels), "row")
    columns = _laid_out(values.T, _aligned(across, table.column_labels), "column")

    is_new, ax = ax is None, prepared_axes(ax)
    if is_new:
        ax.figure.set_size_inches(*map(_inches, values.shape[::-1]))
    box = ax.get_window_extent()
    image = ax.imshow(
        values[np.ix_(rows.order, columns.order)],
        aspect="auto",
        interpolation="nearest",
        **_colouring(values),
    )
    is_cut = bool(values.min() < image.norm.vmin), bool(values.max() > image.norm.vmax)
    ax.figure.colorbar(
        image,
        ax=ax,
        pad=0.02,
        aspect=30,
        label="standard deviations" if standardize else "",
        extend=(("neither", "max"), ("min", "both"))[is_cut[0]][is_cut[1]],
    )
    for layout, draw in ((rows, ax.axhline), (columns, ax.axvline)):
        for border in layout.starts[1:] if len(layout.starts) <= _MOST_BORDERS else ():
            draw(border - 0.5, color="black", linewidth=1.2)
    points = _ROOM * 72 / ax.figure.dpi
    _name_axis(ax, "row", rows, table.row_labels, points * box.height)
    _name_axis(ax, "column", columns, table.column_labels, points * box.width)
    ax.spines[:].set_visible(True)
    if missing := 1 - values.count() / values.size:
        share = f"{missing:.0%}" if missing > 0.005 else "Under 1%"
        ax.set_title(f"{share} missing (white)", fontsize="medium")
    return ax


def _inches(count: int) -> float:
    """Make room for a name on each line, if a page can hold them."""
    return max(6.0, 2.5 + count / 9) if count <= _MOST_NAMES else 7.0


def _aligned(clusters: Any, labels: Labels) -> Any:
    if not hasattr(clusters, "loc") or labels is None or len(clusters) != len(labels):
        return clusters
    is_same_set = clusters.index.is_unique and set(clusters.index) == set(labels)
    return clusters.loc[list(labels)] if is_same_set else clusters


def _laid_out(values: Any, clusters: Any, noun: str) -> _Layout:
    """Order the rows so that clusters are whole, and like ones adjacent."""
    if clusters is None:
        return _Layout(np.arange(len(values)), [], np.array([], int))
    if np.shape(clusters) != (len(values),):
        raise ValueError(
            f"X has {len(values)} {noun}s, but their labels have shape {np.shape(clusters)}"
        )
    names, codes = np.unique([str(name) for name in clusters], return_inverse=True)
    members = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    centred = (values - values.mean(axis=0)).filled(0)
    means = (members @ centred) / np.maximum(members @ ~np.ma.getmaskarray(values), 1)
    along_first_axis = linalg.svd(means, full_matrices=False)[0][:, 0]
    order = np.lexsort((codes, along_first_axis[codes]))
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    return _Layout(order, names[codes[order[starts]]].tolist(), starts)


def _colouring(values: Any) -> dict[str, Any]:
    """Choose colours that outliers do not wash out, and that leave white to the holes."""
    low, high = np.quantile(values.compressed(), [0.02, 0.98])
    if low == high:
        low, high = values.min(), values.max()
    colours = matplotlib.colormaps["viridis"].with_extremes(bad="white")
    return {"cmap": colours, "vmin": low, "vmax": high}


def _name_axis(ax: Any, noun: str, layout: _Layout, labels: Labels, length: float) -> None:
    """Name the rows on the usual side, and their clusters opposite. `length` is in points."""
    is_down, n, count = noun == "row", len(layout.order), len(layout.names)
    axis, text = ax.yaxis if is_down else ax.xaxis, counted(n, noun)
    axis.set_label_text(f"{text} in {counted(count, 'cluster')}" if count else text)
    if (font := length / n / 1.1) >= _SMALLEST_FONT:
        names = [_shortened(i if labels is None else labels[i]) for i in layout.order.tolist()]
        _set_names(axis, np.arange(n), names, min(font, _LARGEST_FONT), length / n)
    elif count or labels is not None:
        axis.set_ticks([])
    else:
        axis.set_major_locator(MaxNLocator("auto", integer=True))
    sizes = np.diff(layout.starts, append=n) * length / n
    middles = (layout.starts + np.append(layout.starts[1:], n)[:count] - 1) / 2
    # A thin cluster is named only if its neighbours leave room.
    room = np.diff(middles * length / n, prepend=-np.inf, append=np.inf)
    fits = np.flatnonzero(np.maximum(sizes, np.minimum(room[:-1], room[1:])) >= _LARGEST_FONT)
    if len(fits):
        far = ax.secondary_yaxis("right").yaxis if is_down else ax.secondary_xaxis("top").xaxis
        names = [_shortened(layout.names[k]) for k in fits]
        _set_names(far, middles[fits], names, _LARGEST_FONT, sizes[fits].min())
        far.set_tick_params(length=0)


def _set_names(axis: Any, places: np.ndarray, names: list[str], font: float, room: float) -> None:
    """Names under columns are turned if they are wider than `room`. A $ in them is no maths."""
    is_turned = axis.axis_name == "x" and 0.65 * font * max(map(len, names)) > room
    axis.set_ticks(
        places, names, fontsize=font, rotation=90 * is_turned, parse_math=False, usetex=False
    )


def _shortened(name: Any) -> str:
    """Keep both ends, as long names often differ only in the last."""
    text, half = str(name), _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}"
