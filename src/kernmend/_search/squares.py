"""Dense matrices of squared distances between complete rows."""

import numpy as np
from numpy.typing import DTypeLike

from kernmend._core.matrices.base import mirror_upper
from kernmend._core.tasks import check_cancelled
from kernmend._ext.tiles import add_distances

# Multiplications between two returns to Python, about half a second.
_WORK_PER_CALL = 5 * 10**9


def squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("...j,...j->...", rows, rows)


def add_upper(stack: np.ndarray, out: np.ndarray, root: bool, n_threads: int) -> None:
    height = max(64, _WORK_PER_CALL // (len(stack) * len(out) * (stack.shape[2] + 30)))
    for first in range(0, len(out), height):
        check_cancelled()
        rest = np.ascontiguousarray(stack[:, first:])
        panel = np.ascontiguousarray(rest[:, :height])
        add_distances(panel, rest, out[first : first + height, first:], True, root, n_threads)


def pairwise_squares(points: np.ndarray, n_threads: int, dtype: DTypeLike = float) -> np.ndarray:
    """Return the squared distances between complete rows, multiplying in `dtype`."""
    out, stack = np.zeros((len(points), len(points))), (points - points.mean(axis=0))[None]
    add_upper(stack.astype(dtype, order="C"), out, False, n_threads)
    return mirrored(out)


def mirrored(upper: np.ndarray) -> np.ndarray:
    mirror_upper(upper, 1)
    np.fill_diagonal(upper, 0)
    return upper


def cross_squares(points: np.ndarray, others: np.ndarray, n_threads: int) -> np.ndarray:
    """Return the squared distances from complete rows to a few thousand others."""
    out = np.zeros((len(points), len(others)))
    left, right = (np.ascontiguousarray(x, float)[None] for x in (points, others))
    add_distances(left, right, out, False, False, n_threads)
    return out


def typical_distance(distances: np.ndarray, most: int = 2**22) -> float:
    """Return the median distance between rows that differ, from a sample of `most` pairs."""
    sample = distances[:: -(-distances.size // most)]
    sample = sample[sample > 0]
    return float(np.median(sample, overwrite_input=True)) if sample.size else 1.0
