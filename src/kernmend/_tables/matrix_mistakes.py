"""Square matrices that are legal, but almost surely not what the user meant."""

import re
import shlex
from typing import Any, NoReturn

import numpy as np

from kernmend._core.memory import claim_memory
from kernmend._tables.containers import Labels
from kernmend._tables.missing_codes import is_code, spelled

_ROUNDING, _TYPED_ERROR = 1e-6, 5e-3
_UNIT_SLACK = 0.1
_FAR = 3.0
_NO_CORRELATION = 2.0  # Faulty estimates of one reach about 1.4.
_WIDE_SPAN = 1e4  # of variances, so that units differ a hundredfold
_ROWS_SUMMED = 8
_TOTAL = re.compile("(grand |row )?(totals?|sums?|all|means?|averages?)", re.IGNORECASE)
_FOR_COVARIANCES = "Repair it with kernmend.nearest_covariance (kernmend calibrate --covariance)"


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


def _refuse(finding: str, remedy: str) -> NoReturn:
    raise ValueError(
        f"{finding}. {remedy}. To take it as it stands, pass check_input=False (--no-check-input)"
    )


def refuse_coded_entries(sizes: np.ndarray, least: float, greatest: float) -> None:
    """Refuse a usual code in a matrix, far beyond `sizes`: its diagonal, or the other entries."""
    ends, allowed = np.array([least, greatest]), np.fmax.reduce(np.abs(sizes))
    is_far = (np.abs(ends) / _FAR > allowed) & (allowed > 0)
    if is_far.any() and (codes := ends[is_far & is_code(ends) & (np.abs(ends) >= 9)]).size:
        word = spelled(sizes.dtype.type(codes[0]))
        _refuse(
            f"The entry {word} lies far outside the rest of the matrix, and looks like a code for "
            "an unknown entry",
            f"Make such entries NaN (--missing {word})",
        )


def refuse_distances(diagonal: np.ndarray, least: float, greatest: float) -> None:
    """Refuse a matrix with a zero diagonal and no negative entry."""
    is_empty = bool(np.isnan(diagonal).all())  # as tables of correlations leave it too
    largest = np.fmax.reduce(np.abs(diagonal), initial=-least)
    if largest < _ROUNDING * greatest < np.inf and not (is_empty and greatest <= _NO_CORRELATION):
        _refuse(
            f"The diagonal is {'empty' if is_empty else 'zero'} and no entry is negative, so this "
            "looks like a matrix of distances, not of similarities",
            "Repair it with kernmend.nearest_distances (kernmend calibrate --distances)",
        )


def refuse_covariance(diagonal: np.ndarray) -> None:
    """Refuse variances on a diagonal that is about to be overwritten with ones."""
    known = diagonal[diagonal > 0]
    if known.size and np.abs(known - 1).max() > _UNIT_SLACK and not (diagonal < 0).any():
        _refuse(
            f"The diagonal runs from {known.min():.3g} to {known.max():.3g}, so this looks like a "
            "covariance matrix, whose entries are no correlations",
            _FOR_COVARIANCES,
        )


def refuse_mixed_units(diagonal: np.ndarray) -> None:
    """Refuse a repair by plain squared error that would fall on the variables with small units."""
    if has_mixed_units(diagonal):
        known = diagonal[diagonal > 0]
        _refuse(
            f"The diagonal runs from {known.min():.3g} to {known.max():.3g}, so this looks like a "
            "covariance matrix in mixed units. The whole repair would fall on the small ones",
            _FOR_COVARIANCES,
        )


def has_mixed_units(diagonal: np.ndarray) -> bool:
    known = diagonal[diagonal > 0].astype(float)
    return bool(known.size and known.max() / _WIDE_SPAN >= known.min())


def refuse_totals(values: np.ndarray, labels: Labels) -> None:
    """Refuse a last row and column that only sum up the others.

    The covariances of parts and their sum look the same, so it takes a label or equal diagonal
    entries to tell.
    """
    if (n := len(values) - 1) < 2:
        return
    label = "" if labels is None else str(labels[n])
    is_named = bool(_TOTAL.fullmatch(label.strip()[:40]))
    if not is_named and not (values[0, 0] == values[n - 1, n - 1] != values[n, n] and n > 2):
        return
    rows = values[: min(n, _ROWS_SUMMED)].astype(float)
    with np.errstate(all="ignore"):
        sums, last = np.nansum(rows[:, :n], axis=1), rows[:, n]
        is_total = any(np.allclose(last, sums / k, _TYPED_ERROR, 0) for k in (1, n)[: 1 + is_named])
    # Equal entries, as in a mask, match by chance.
    if is_total and (is_named or len(np.unique(last)) > 1):
        flags = f" (--skip-footer 1 --text-columns {shlex.quote(label)})" if label else ""
        _refuse(
            f"The last row and column{f', {label!r},' if label else ''} hold totals of the others",
            f"Leave them out{flags}",
        )
