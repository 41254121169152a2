"""The completion of largest determinant, in closed form where the pattern allows it.

A pattern is chordal if the variables can be added one by one so that those which a new one is
known with are all known with each other. The new one is then regressed on those.
"""

import numpy as np
from scipy.linalg import lapack

from kernmend._core.linalg import matmul, potrf

# New variables that are known with each other, and the earlier ones that they are known with.
Stage = tuple[list[int], np.ndarray]


def chordal_stages(known: np.ndarray) -> list[Stage] | None:
    """Return such an order, by maximum cardinality search, or None if there is none."""
    n = len(known)
    counts, position = np.zeros(n), np.full(n, n)
    stages: list[Stage] = []
    for step in range(n):
        new = int(counts.argmax())
        earlier = np.flatnonzero(known[new] & (position < step))
        if len(earlier) and not known[earlier[position[earlier].argmax()], earlier].all():
            return None
        block, shared = stages[-1] if stages else ([], earlier)
        if block and len(earlier) == len(block) + len(shared) and known[new, block[-1]]:
            block.append(new)
        else:
            stages.append(([new], earlier))
        position[new], counts[new] = step, -np.inf
        counts += known[new]
    return stages


def complete_in_stages(matrix: np.ndarray, stages: list[Stage]) -> np.ndarray | None:
    """Return the completion, or None if a block of known entries is not positive definite."""
    completed, placed = matrix.copy(), np.zeros(len(matrix), bool)
    factored, root = np.empty(0, np.intp), np.empty((0, 0))
    for block, earlier in stages:
        new = np.array(block)
        placed[earlier] = False
        others, remainder = np.flatnonzero(placed), matrix[np.ix_(new, new)]
        filled = np.zeros((len(new), len(others)))
        if len(earlier):
            if not np.array_equal(earlier, factored):  # many stages share one block
                factored = earlier
                root, failed = potrf(matrix[np.ix_(earlier, earlier)], lower=True)
                if failed:
                    return None
            whitened = lapack.dtrtrs(root, matrix[np.ix_(earlier, new)], lower=True)[0]
            remainder -= matmul(whitened.T, whitened)
            slopes = lapack.dtrtrs(root, whitened, lower=True, trans=1)[0]
            filled = _regressed(completed, slopes, earlier, others)
        if potrf(remainder, lower=True)[1]:
            return None
        completed[np.ix_(new, others)], completed[np.ix_(others, new)] = filled, filled.T
        placed[earlier] = placed[new] = True
    return completed


def _regressed(
    completed: np.ndarray, slopes: np.ndarray, earlier: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """slopes' completed[earlier, others], by gathering whichever whole rows are fewer."""
    if len(earlier) <= len(others):
        return matmul(slopes.T, completed[earlier])[:, others]
    spread = np.zeros((len(completed), slopes.shape[1]))
    spread[earlier] = slopes
    return matmul(completed[others], spread).T
