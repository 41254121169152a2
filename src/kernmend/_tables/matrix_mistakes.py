"""Square matrices that are legal, but almost surely not what the user meant."""

from typing import Any

import numpy as np

from kernmend._core.errors import DataWarning, warn
from kernmend._core.memory import claim_memory

_ROUNDING = 1e-6
UNIT_SLACK = 0.05
_NO_CORRELATION = 2.0  # Faulty estimates of one reach about 1.4.
_WIDE_SPAN = 100.0  # of variances, so that units differ tenfold


def blank_triangle(values: Any) -> str | None:
    """Return "upper" or "lower" if only the other triangle was filled in, over NaN or zeros."""
    n = len(values)
    sides = {"upper": lambda i: values[i, i + 1 :], "lower": lambda i: values[i, :i]}
    # These stop at the first known entry, so a mapped file is not read through.
    empty = [name for name, side in sides.items() if all(np.isnan(side(i)).all() for i in range(n))]
    if len(empty) == 1:
        return empty[0]
    for name, other in (("upper", "lower"), ("lower", "upper")):
        if n > 2 and not empty and not any((np.abs(sides[name](i)) > 0).any() for i in range(n)):
            # A few entries above an identity are a real asymmetry.
            n_filled = sum(np.count_nonzero(np.abs(sides[other](i)) > 0) for i in range(n))
            return name if n_filled >= n - 1 else None
    return None


def mirrored(values: Any, blank: str) -> np.ndarray:
    """Return a copy with the `blank` triangle filled from the other."""
    claim_memory(values.nbytes, "Mirroring the triangle", "store both triangles")
    lower = np.array(values if blank == "upper" else values.T, order="C")
    for i in range(len(lower)):
        lower[i, i + 1 :] = lower[i + 1 :, i]
    return lower


def warn_of_distances(diagonal: np.ndarray, least: float, greatest: float) -> bool:
    """Warn of a matrix with a zero diagonal and no negative entry. Return whether it is one."""
    is_empty = bool(np.isnan(diagonal).all())  # as tables of correlations leave it too
    largest = np.fmax.reduce(np.abs(diagonal), initial=-least)
    if not largest < _ROUNDING * greatest or (is_empty and greatest <= _NO_CORRELATION):
        return False
    warn(
        f"The diagonal is {'empty' if is_empty else 'zero'} and no entry is negative, so this "
        "looks like a matrix of distances. It is taken as one of similarities, which are largest "
        "on the diagonal, and the result says nothing about distances. To repair distances, call "
        "kernmend.nearest_distances (kernmend calibrate --distances)",
        DataWarning,
    )
    return True


def warn_of_covariance(diagonal: np.ndarray) -> None:
    """Warn of variances on a diagonal that is about to be overwritten with ones."""
    known = diagonal[diagonal > 0]
    if known.size and np.abs(known - 1).max() > UNIT_SLACK:
        warn(
            f"The diagonal runs from {known.min():.3g} to {known.max():.3g}, so this looks like a "
            "covariance matrix. Its diagonal is set to 1, and its other entries are taken as "
            "correlations without scaling. To keep the variances, call "
            "kernmend.nearest_covariance (kernmend calibrate --covariance)",
            DataWarning,
        )


def warn_of_units(diagonal: np.ndarray) -> None:
    """Warn that a repair by plain squared error has fallen on the variables with small units."""
    known = diagonal[diagonal > 0].astype(float)
    if known.size and known.max() / _WIDE_SPAN >= known.min():
        warn(
            f"The diagonal spans orders of magnitude, from {known.min():.3g} to {known.max():.3g}, "
            "so the repair falls on the variables with small units. For a covariance matrix, call "
            "kernmend.nearest_covariance (kernmend calibrate --covariance), which is free of units",
            DataWarning,
        )
