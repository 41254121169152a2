"""What a model says of the cells of some rows."""

from typing import NamedTuple

import numpy as np


class Moments(NamedTuple):
    """Expected values, and the standard deviations of their errors: 0 where a cell is observed."""

    mean: np.ndarray
    std: np.ndarray


def blended(first: Moments, second: Moments) -> Moments:
    """Weigh two estimates whose errors are related, so that the surer counts for more than its
    precision."""
    size = np.maximum(np.maximum(first.std, second.std), np.finfo(float).tiny)
    own, other = (first.std / size) ** 4, (second.std / size) ** 4
    share = own / np.maximum(own + other, 1)
    return Moments(*(x + share * (y - x) for x, y in zip(first, second, strict=True)))
