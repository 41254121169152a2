"""Weights that are, or are near, the product of a weight for the row and one for the column."""

import numpy as np

from kernmend._core.matrices.base import bands


def row_weights(weights: np.ndarray) -> np.ndarray:
    """Return the w for which outer(w, w) is nearest in logarithm to the positive weights.

    The diagonal is left out, as its weights mean nothing where it is pinned.
    """
    used = weights > 0
    np.fill_diagonal(used, False)
    sums = np.log(weights, out=np.zeros(weights.shape), where=used).sum(axis=1)
    counts = used.sum(axis=1)
    mean = sums.sum() / max(counts.sum(), 1)
    # Exact for a product: a row's sum holds its own logarithm n - 2 times more than the others'.
    return np.exp(mean / 2 + (sums - counts * mean) / np.maximum(counts - 1, 1))


def as_product(weights: np.ndarray, pinned: np.ndarray, tol: float) -> np.ndarray | None:
    """Return w if the weights are outer(w, w) so nearly that the answer moves by less than `tol`.

    `pinned` marks the diagonal entries whose weights mean nothing.
    """
    w = row_weights(weights)
    for rows in bands(len(w), 256):
        misfit = np.abs(weights[rows] / np.outer(w[rows], w) - 1)
        index = np.flatnonzero(pinned[rows])
        misfit[index, rows.start + index] = 0
        if not misfit.max() <= tol / 4 + 1e-13:
            return None
    return w
