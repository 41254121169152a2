"""A table as a heat map."""

from typing import Any

import matplotlib
import numpy as np
from scipy import linalg, sparse

from kernmend._tables.containers import Labels
from kernmend._tables.table import as_table
from kernmend.plot.style import prepared_axes

_MOST_TICK_LABELS = 40
_MOST_BORDERS = 30


def heatmap(X: Any, clusters: Any = None, *, standardize: bool = False, ax: Any = None) -> Any:
    """Draw a table with its holes, the rows and columns of each cluster side by side.

    Parameters
    ----------
    X : array or frame of shape (n, p)
    clusters : CoClustering, or a pair (row labels, column labels), optional
        Either of the pair may be None.
    standardize : bool, default False
        Colour each column on its own scale.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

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
    >>> plot.heatmap(X, (km.cluster(X, 3), None)).get_title()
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
    if clusters is not None and not (isinstance(clusters, tuple) and len(clusters) == 2):
        raise TypeError("clusters must be a CoClustering or a pair (row labels, column labels)")
    down, across = (None, None) if clusters is None else clusters
    rows, row_borders = _grouped(values, down, "row")
    columns, column_borders = _grouped(values.T, across, "column")

    ax = prepared_axes(ax)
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
