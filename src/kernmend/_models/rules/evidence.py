"""When rows show a rule by more than chance, and how finely a column is written."""

import numpy as np

_DECIMALS = 10.0 ** np.arange(13)


def is_beyond_chance(evidence: np.ndarray | float, n_tried: float) -> np.ndarray | bool:
    """`evidence` is minus the logarithm of the chance that unrelated columns keep a rule.

    One table in a thousand may show one of the `n_tried` rules by luck.
    """
    return evidence >= np.log(1000.0 * max(n_tried, 1))


def rounding_steps(cells: np.ndarray) -> np.ndarray:
    """Return the last decimal place of each column, or about a millionth of its largest cell."""
    cells = np.nan_to_num(cells)
    scaled = cells * _DECIMALS[:, None, None]
    slack = 1e-7 * np.abs(scaled).max(axis=1, initial=0)  # single precision, or seven digits
    is_whole = np.abs(scaled - np.round(scaled)).max(axis=1, initial=0) <= slack
    steps = np.where(is_whole.any(axis=0), 1 / _DECIMALS[is_whole.argmax(axis=0)], 0)
    is_rounded = (steps > 0) & (slack[is_whole.argmax(axis=0), np.arange(len(steps))] < 0.05)
    is_rounded |= (cells == np.round(cells)).all(axis=0) & (slack[0] < 1e7)
    return np.where(is_rounded, steps, 10 * slack[0])
