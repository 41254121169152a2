"""Write fills into all columns of plain numbers at once: a table may have thousands."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmend.io.cells import TEXT, Cells
from kernmend.io.numbers import matches

ALL_DECIMALS, NOT_PLAIN = -1, -2


def plain_decimals(columns: Sequence[Cells], values: np.ndarray) -> np.ndarray:
    """Return the fewest and the most decimals of each column whose cells are all like -12.50."""
    text, seen = pa.concat_arrays([column.text for column in columns]), ~np.isnan(values.T)
    point = pc.find_substring(text, ".").to_numpy()
    places = np.where(point < 0, 0, pc.binary_length(text).to_numpy() - point - 1)
    is_plain = matches(text, r"^-?[\d.]+$").copy()
    if (odd := seen.ravel() & ~is_plain).any():
        # Python spells 0.00001 with an exponent, among numbers that have every digit.
        is_plain[odd] = matches(text.filter(odd), r"^-?\d(\.\d+)?e-\d+$")
        places[odd] = ALL_DECIMALS
    places, is_plain = places.reshape(seen.shape), is_plain.reshape(seen.shape)
    ends = np.array([places.min(1, initial=99, where=seen), places.max(1, initial=-1, where=seen)])
    return np.where((is_plain | ~seen).all(axis=1) & (ends[1] >= 0), ends, NOT_PLAIN)


def with_plain_fills(
    columns: Sequence[Cells],
    before: np.ndarray,
    after: np.ndarray,
    decimals: np.ndarray,
    are_whole: np.ndarray,
) -> list[Cells]:
    """Return the columns with their holes filled, each fill with between two `decimals`."""
    n, numbers = len(before), before.T.flatten()
    is_filled = np.isnan(numbers) & ~np.isnan(after.T).ravel()
    places = np.flatnonzero(is_filled)
    fewest, most = decimals[:, places // n].tolist()
    spelled = map(_spelled, after.T.ravel()[places].tolist(), fewest, most)
    fills = pa.array(list(spelled), TEXT)
    numbers[places] = fills.cast(pa.float64()).to_numpy()
    text = pc.replace_with_mask(pa.concat_arrays([c.text for c in columns]), is_filled, fills)
    wholes = pa.array(np.where(are_whole.repeat(n), numbers, 0), from_pandas=True)
    typed = pa.array(numbers, from_pandas=True), wholes.cast(pa.int64())
    return [
        Cells(text.slice(start, n), typed[is_whole].slice(start, n), numbers[start : start + n])
        for start, is_whole in zip(range(0, len(numbers), n), are_whole.tolist(), strict=True)
    ]


def _spelled(x: float, fewest: int, most: int) -> str:
    if fewest == ALL_DECIMALS:
        return repr(x + 0.0)
    digits = f"{x:z.{most}f}"
    if fewest < most and digits[-1] == "0":
        cut = len(digits) - (most - fewest)
        return (digits[:cut] + digits[cut:].rstrip("0")).rstrip(".")
    return digits
