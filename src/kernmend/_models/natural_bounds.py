"""The extremes of columns that look like limits, such as the black and white of pixels."""

from dataclasses import dataclass

import numpy as np

# An extreme that this share of a column sits on is a limit.
_SHARE_AT_LIMIT = 0.05


@dataclass(frozen=True)
class NaturalBounds:
    """`ends` has a row of lower and one of upper bounds, which are infinite where there is none.

    The table `is_two_valued` if every cell sits on one of its column's extremes.
    """

    ends: np.ndarray
    is_two_valued: bool

    @classmethod
    def of(cls, values: np.ndarray) -> "NaturalBounds":
        counts = np.sum(~np.isnan(values), axis=0)
        ends = [np.fmin.reduce(values), np.fmax.reduce(values)]
        at_ends = np.array([np.sum(values == end, axis=0) for end in ends])
        is_two_valued = (at_ends.sum(axis=0) >= counts) & (counts > 2)
        is_limit = (at_ends >= np.maximum(3, _SHARE_AT_LIMIT * counts)) | is_two_valued
        return cls(np.where(is_limit, ends, [[-np.inf], [np.inf]]), bool(is_two_valued.all()))
