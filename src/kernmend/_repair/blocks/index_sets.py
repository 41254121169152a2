"""The rows that make up each block."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernmend._repair.solving.run import SolverRun

_DEFAULT_BLOCK_ROWS = 1000


def default_block_count(n: int) -> int:
    """Eight blocks, as in the paper, unless that would make them tiny or slow."""
    return 2 * max(min(4, n // 16), -(-n // _DEFAULT_BLOCK_ROWS))


def largest_block(n: int, n_blocks: int, given: list[np.ndarray] | None) -> int:
    return max(map(len, given)) if given else -(-n // _parts(n, n_blocks)[-1])


def _parts(n: int, n_blocks: int) -> list[int]:
    """Into how many parts each permutation is cut. A block keeps at least two rows."""
    return [min(parts, max(n // 2, 1)) for parts in (-(-n_blocks // 2), n_blocks // 2) if parts]


def sets_for_round(n: int, n_blocks: int, run: SolverRun) -> list[np.ndarray]:
    """Return the user's sets, or the parts of two permutations that depend on seed and round."""
    if given := run.options.get("index_sets"):
        return given
    rng = run.generator(3, run.n_iter)
    return [
        np.sort(part).astype(np.intp)
        for parts in _parts(n, n_blocks)
        for part in np.array_split(rng.permutation(n), parts)
    ]


def disjoint_runs(sets: list[np.ndarray], n: int, longest: int) -> Iterator[range]:
    """Cut the list into runs of sets that share no row, and so can be projected at once."""
    used, first = np.zeros(n, bool), 0
    for k, index in enumerate(sets):
        if k - first == longest or used[index].any():
            yield range(first, k)
            used[:], first = False, k
        used[index] = True
    yield range(first, len(sets))


def check_index_sets(sets: Any, n: int) -> list[np.ndarray]:
    if not np.iterable(sets) or not (arrays := [np.asarray(index) for index in sets]):
        raise ValueError("index_sets must be a non-empty list of lists of row numbers")
    for k, index in enumerate(arrays):
        if index.ndim != 1 or index.size == 0 or index.dtype.kind not in "iu":
            raise ValueError(f"index_sets[{k}] must be a non-empty list of row numbers")
        if index.min() < 0 or index.max() >= n:
            bad = index[(index < 0) | (index >= n)][0]
            raise ValueError(f"index_sets[{k}] holds {bad}, but rows run from 0 to {n - 1}")
        if len(np.unique(index)) < len(index):
            raise ValueError(f"index_sets[{k}] holds a row twice")
    return [np.sort(index).astype(np.intp) for index in arrays]
