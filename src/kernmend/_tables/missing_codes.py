"""Find numbers such as -99.99 that stand for a missing cell."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kernmend._core.errors import DataWarning, warn

if TYPE_CHECKING:
    from kernmend._tables.table import Table

_NINES = [
    float(f"{'9' * digits}{tail}")
    for digits in range(1, 10)
    for tail in (".9", ".99", ".999", ".9999", "9", "8", "7")
]
_USUAL = [*_NINES, 999.25, 777, 888, 7777, 8888, 32767, 32768, 65535, 2**31 - 1, 2**31]
_USUAL += [1e20, 1e30, 1e32, 1e35, 1e36, 1e37, 9.96921e36, 1e38, 3.4028235e38]
_USUAL += [float(np.float32(code)) for code in _USUAL if not 2**24 < code < 2**32]
_USUAL_CODES = np.unique([*_USUAL, *(-code for code in _USUAL), -9])

# How far a value must lie from the others, in units of their range.
_USUAL_GAP = 3.0  # for a usual code that repeats
_NEGATIVE_GAP = 0.5  # for a usual code below a column that is otherwise never negative
_DEEP_GAP = 0.1  # for a usual code from _DEEP down that occurs _SEVERAL times
_ODD_GAP = 10.0  # for other values, a lone code, or one above a long tail (Adult's 99999)
_LONE_FROM = 999
_DEEP = -97
_SEVERAL, _OFTEN = 3, 6
_FEWEST_BESIDE_NINE = 20  # cells; fewer whole numbers are often all positive by chance
_WIDEST_SCALE = 10  # of answers or categories, as opposed to amounts
_FEWEST_ROWS = 4
_FEWEST_DISTINCT = 4
_SAMPLE_ROWS, _SAMPLE_COLUMNS = 64, 2048
# Steps of the golden ratio do not fall in with a period in the rows.
_SAMPLE_PLACES = np.arange(_SAMPLE_ROWS) * 0.618034 % 1
_MOST_EXAMINED = 8
_CELLS_PER_SCAN = 2**16  # Both ends are found while a chunk is in the cache.
_FOLDED_WIDTH = 1024


class _Code(NamedTuple):
    value: np.floating
    column: int
    n_cells: int
    others: tuple[float, float]


def column_ends(values: np.ndarray) -> np.ndarray:
    """Return each column's least and greatest value as two rows, NaN where it has none."""
    n, p = values.shape
    if n * p <= _CELLS_PER_SCAN:
        return np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
    # Short rows are laid side by side, or NumPy would spend its time between them.
    fold = max(1, _FOLDED_WIDTH // p)
    folded, rest = values[: n - n % fold].reshape(-1, fold * p), values[n - n % fold :]
    ends = np.full((2, fold * p), np.nan, values.dtype)
    height = max(8, _CELLS_PER_SCAN // (fold * p))
    for start in range(0, len(folded), height):
        for end, extreme in zip(ends, (np.fmin, np.fmax), strict=True):
            extreme(end, extreme.reduce(folded[start : start + height]), out=end)
    remaining = np.vstack([ends.reshape(-1, p), rest])
    return np.array([np.fmin.reduce(remaining), np.fmax.reduce(remaining)])


def warn_of_missing_codes(table: "Table", ends: np.ndarray) -> None:
    """Warn of a value far outside the rest of its column. `ends` are those of the stored cells."""
    if table.shape[0] < _FEWEST_ROWS:
        return
    with np.errstate(all="ignore"):
        suspects = _sparse_suspects if table.is_sparse else _dense_suspects
        found = [code for j, cells in suspects(table, ends) for code in _codes_in(cells, j)]
    if not found:
        return
    first = found[0]
    spelled = dict.fromkeys(str(code.value).removesuffix(".0") for code in found)
    more = sorted({code.column for code in found} - {first.column})
    also = f" So it is with {', '.join(map(table.name_column, more))}." if more else ""
    warn(
        f"{next(iter(spelled))} lies far outside the other values of "
        f"{table.name_column(first.column)} ({first.others[0]:.4g} to {first.others[1]:.4g}), in "
        f"{first.n_cells:,} of its cells.{also} It is taken as a number. If it stands for a "
        f"missing cell, replace it by NaN or pass {' '.join(f'--missing {s}' for s in spelled)}",
        DataWarning,
    )


def warn_of_coded_entries(sizes: np.ndarray, least: float, greatest: float) -> None:
    """Warn of a usual code in a matrix, far beyond `sizes`: its diagonal, or the other entries."""
    ends, allowed = np.array([least, greatest]), np.fmax.reduce(np.abs(sizes))
    for code in ends[_is_usual(ends) & (np.abs(ends) / _USUAL_GAP > allowed) & (allowed > 0)]:
        spelled = str(sizes.dtype.type(code)).removesuffix(".0")
        warn(
            f"The entry {spelled} lies far outside the rest of the matrix, and is taken as a "
            f"number. If it stands for an unknown entry, replace it by NaN or pass "
            f"--missing {spelled}",
            DataWarning,
        )


def _is_usual(values: np.ndarray) -> np.ndarray:
    return np.asarray(_USUAL_CODES.take(_USUAL_CODES.searchsorted(values), mode="clip") == values)


def _is_typed(value: float) -> bool:
    """An outlier in a few repeated rows has more digits than anyone would type."""
    return math.isclose(value, float(f"{value:.5g}"), rel_tol=1e-7)


def _dense_suspects(table: "Table", ends: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the few columns whose ends stand out most from a sample of their cells."""
    n, p = table.shape
    rows = slice(None) if n <= _SAMPLE_ROWS else (_SAMPLE_PLACES * n).astype(np.intp)
    is_usual, columns = _is_usual(ends), np.arange(0, p, -(-p // _SAMPLE_COLUMNS))
    sample = table.values[rows]
    if len(columns) < p:
        columns = np.union1d(columns, np.flatnonzero(is_usual.any(axis=0))[:_SAMPLE_COLUMNS])
        sample, ends, is_usual = sample[:, columns], ends[:, columns], is_usual[:, columns]
    ends = np.where(ends == 0, np.nan, ends)
    is_out = (sample == ends[0]) | (sample == ends[1])
    if has_usual := is_usual.any():
        is_out |= _is_usual(sample)
    sample = np.where(is_out, np.nan, sample)
    low, high = np.fmin.reduce(sample), np.fmax.reduce(sample)
    gaps = np.array([low - ends[0], ends[1] - high]) / (high - low)
    promise = np.where((gaps > _ODD_GAP) & (high > low), gaps, 0)
    if has_usual:  # These come first, also where the sample shows no other value.
        least = np.where(ends <= _DEEP, _DEEP_GAP, np.where(ends < 0, _NEGATIVE_GAP, _USUAL_GAP))
        promise[is_usual & ~(gaps <= least)] = np.inf
    if not promise.any():
        return
    for k in np.sort(np.argsort(-promise.max(axis=0), kind="stable")[:_MOST_EXAMINED]):
        cells = table.values[:, columns[k]]
        sides = np.flatnonzero(promise[:, k])
        odd = [end for end in ends[sides, k] if _is_typed(end) or end in cells[rows]]
        if is_usual[sides, k].any() or any((cells == end).sum() > 1 for end in odd):
            yield int(columns[k]), cells


def _sparse_suspects(table: "Table", ends: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the stored cells of the columns that hold the table's two ends."""
    data, indices = table.values.data, table.values.indices
    for end in np.unique(ends[_is_usual(ends)]):
        for j in np.unique(indices[data == end][:_SAMPLE_ROWS])[:2].tolist():
            cells = data[indices == j]
            has_zeros = table.implicit == "zero" and len(cells) < table.shape[0]
            yield j, np.append(cells, np.zeros(int(has_zeros) * len(cells), cells.dtype))


def _codes_in(cells: np.ndarray, column: int) -> Iterator[_Code]:
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    is_usual = _is_usual(values)
    is_plain = ~is_usual
    for end in (0, -1):  # Zero is never a code: many counts and amounts are mostly zero.
        is_plain[end] &= counts[end] == 1 or values[end] == 0
    for end in (0, -1):
        is_other = is_plain.copy()
        # The other end counts among the others, unless it too lies far out.
        is_other[~end] |= not is_usual[~end]
        if is_other.sum() < 2 or is_plain[end] or values[end] == 0:
            continue
        low, high = map(float, values[is_other][[0, -1]])
        usual_count = counts[is_other].max()
        is_varied = is_other.sum() >= _FEWEST_DISTINCT
        is_spread = is_varied and 2 * usual_count < counts[is_other].sum()
        has_tail = 2 * usual_count >= counts[is_other].sum() and high - low > _WIDEST_SCALE
        for k in np.flatnonzero(values < low if end == 0 else values > high):
            value = float(values[k])
            if not is_usual[k]:
                is_likely = is_spread and (_is_typed(value) or counts[k] >= _OFTEN)
                least = _ODD_GAP if is_likely else np.inf
            elif value <= _DEEP and counts[k] > 1:
                least = _DEEP_GAP if counts[k] >= _SEVERAL else _NEGATIVE_GAP
            elif value < 0 <= low and (
                value <= _DEEP or counts[k] > 1 or counts.sum() > _FEWEST_BESIDE_NINE
            ):
                least = _NEGATIVE_GAP
            elif counts[k] > 1:
                least = _ODD_GAP if has_tail else _USUAL_GAP
            else:
                least = _ODD_GAP if value < 0 or value >= _LONE_FROM or is_spread else np.inf
                least *= _ODD_GAP if has_tail else 1
            if max(low - value, value - high) > least * (high - low):
                yield _Code(values[k], column, int(counts[k]), (low, high))
