"""The spectrum of a matrix."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from kernmend._core.options import check_integer
from kernmend._repair.results.affinity import Affinity
from kernmend._tables.table import as_table
from kernmend.plot.style import BLUE, GREY, ORANGE, prepared_axes


def spectrum(before: Any, after: Any = None, *, max_size: int = 2000, ax: Any = None) -> Any:
    """Draw the eigenvalues of a matrix, and those of its repair.

    Parameters
    ----------
    before : array, frame or Affinity of shape (n, n)
        Unknown entries count as the mean of the known ones off the diagonal.
    after : array, frame or Affinity of shape (n, n), optional
        The repaired matrix.
    max_size : int, default 2000
        Of larger matrices, the same random principal submatrix of this size is drawn.
    ax : matplotlib.axes.Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    kernmend.diagnose : The lowest eigenvalue and other faults, in words.

    Examples
    --------
    >>> import kernmend as km
    >>> from kernmend import plot
    >>> A = [[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]]
    >>> plot.spectrum(A, km.nearest_correlation(A)).get_title()
    'Spectrum'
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

    ax = prepared_axes(ax)
    for (name, (values, rounding)), colour in zip(spectra.items(), (ORANGE, BLUE), strict=False):
        ranks, n_negative = np.arange(1, len(values) + 1), int((values < -rounding).sum())
        count = (
            f"{n_negative:,} negative, down to {values[-1]:.3g}" if n_negative else "none negative"
        )
        label = count if after is None else f"{name}: {count}"
        ax.plot(ranks, values, "o-" if len(values) <= 50 else "-", color=colour, ms=4, label=label)
        ax.fill_between(ranks, np.minimum(values, 0), color=colour, alpha=0.2, linewidth=0)
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    _compress_large_values(ax, spectra["before"][0])
    ax.locator_params(axis="x", integer=True)
    sample = f" of {len(kept):,} random rows out of {n:,}" if len(kept) < n else ""
    ax.set(title=f"Spectrum{sample}", xlabel="rank", ylabel="eigenvalue")
    ax.legend(frameon=False, loc="upper right")
    return ax


def _eigenvalues(matrix: Any, kept: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the falling eigenvalues of a principal submatrix, and their rounding error."""
    if len(kept) < np.shape(matrix)[0]:
        matrix = _submatrix(matrix, kept)
    matrix = matrix.matrix if isinstance(matrix, Affinity) else matrix
    block = np.array(as_table(matrix, check_input=False).values)
    epsilon, is_unknown = np.finfo(block.dtype).eps, np.isnan(block)
    known = block[~is_unknown & ~np.eye(len(block), dtype=bool)]
    block[is_unknown] = known.mean() if known.size else 0
    values = linalg.eigvalsh((block / 2 + block.T / 2).astype(np.float64))[::-1]
    return values, 8 * float(epsilon * np.abs(values).max())


def _submatrix(matrix: Any, kept: np.ndarray) -> Any:
    if isinstance(matrix, Affinity):  # Its whole matrix may not fit in memory.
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
