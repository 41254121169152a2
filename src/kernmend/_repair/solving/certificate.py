"""The gain of an exact method: squared error removed, for every feasible truth T.

|A - T|^2 - |X - T|^2 = |X - A|^2 + 2 <X - A, T - X>, and the dual solution bounds the last term.
"""

import numpy as np

from kernmend._core.matrices.base import as_square
from kernmend._ext.duality import gain_terms
from kernmend._repair.statement.box import Box


def largest_diagonal(box: Box, diagonal: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return bounds on the truth's diagonal, and whether they are certain.

    Where the box gives none, twice the result's own diagonal stands in.
    """
    bounded = np.isfinite(box.diagonal[:, 1])
    return np.where(bounded, box.diagonal[:, 1], 2 * diagonal), bool(bounded.all())


def dense_gain(
    start: np.ndarray,
    result: np.ndarray,
    slack: np.ndarray,
    box: Box,
    weights: np.ndarray | None = None,
) -> tuple[float, bool]:
    """Return the gain and whether it is certified, given a `slack` that is PSD to rounding."""
    largest, certain = largest_diagonal(box, result.diagonal())
    diagonal = np.column_stack([box.diagonal[:, 0], largest])
    if weights is None:
        weights = as_square(np.ones((), start.dtype), len(start))
    squared, angle = gain_terms(
        start, result, slack, weights, *box.matrices, diagonal, np.sqrt(largest)
    )
    rounding = 8 * float(np.finfo(start.dtype).eps) * squared**0.5 * float(largest.sum())
    # Clipping eigenvalues alone is an exact projection, whatever the truth's size.
    unconstrained = not (box.pinned.any() or box.can_bind or box.has_inequalities)
    return squared + 2 * min(angle, 0.0) - rounding, certain or unconstrained
