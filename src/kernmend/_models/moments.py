"""What a model says of the cells of some rows."""

from typing import NamedTuple

import numpy as np


class Moments(NamedTuple):
    """Expected values, and the standard deviations of their errors: 0 where a cell is observed."""

    mean: np.ndarray
    std: np.ndarray
