"""The rows that a model is fitted on, when the table is too long to hold."""

import numpy as np

_MOST_ROWS, _FEWEST_ROWS, _MOST_CELLS = 100_000, 2000, 2**21
# No group takes more than one of this many shares of the sample, unless there are fewer groups.
_FEWEST_GROUPS = 50


def sample_size(n_columns: int) -> int:
    """Return how many rows to fit on. A table with no more is fitted whole."""
    return int(np.clip(_MOST_CELLS // max(n_columns, 1), _FEWEST_ROWS, _MOST_ROWS))


def sampled_rows(n_rows: int, n_columns: int, rng: np.random.Generator) -> np.ndarray:
    """Return the ascending positions of a draw from all rows."""
    if n_rows <= (size := sample_size(n_columns)):
        return np.arange(n_rows)
    return np.sort(rng.choice(n_rows, size, replace=False))


def sampled_groups(
    sizes: np.ndarray, n_columns: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return where the sample starts and stops among each group's own rows.

    A group is taken whole or not at all, but a very long one gives one stretch of its rows.
    """
    if sizes.sum() <= (size := sample_size(n_columns)):
        return np.zeros_like(sizes), sizes
    order = rng.permutation(len(sizes))
    lengths = np.minimum(sizes, size // min(len(sizes), _FEWEST_GROUPS))
    lengths[order[np.cumsum(lengths[order]) > size]] = 0
    starts = rng.integers(sizes - lengths + 1)
    return starts, starts + lengths
