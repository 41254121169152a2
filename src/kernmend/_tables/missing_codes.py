"""Find numbers such as -99.99 that almost surely stand for a missing cell."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kernmend._core.wording import listing

_NINES = [
    float(f"{'9' * digits}{tail}")
    for digits in range(1, 10)
    for tail in (".9", ".99", ".999", ".9999", "9", "8", "7")
]
_REPEATS = [float(digit * count) for digit in "78" for count in range(2, 8)]
_LIMITS = [32767, 65535, 2**31 - 1, 1e20, 1e30, 1e32, 1e35, 1e36, 1e37, 9.96921e36, 1e38]
_POSITIVE = [code for code in _NINES if code > 10] + _REPEATS + _LIMITS + [3.4028235e38]
_NEGATIVE = [*_POSITIVE, 7, 8, 9, 9.99, 9.999, 111, 555, 666, 999.25, 32768, 2**31]
_CODES = np.array([*_POSITIVE, *(-code for code in _NEGATIVE)], float)
_ROUNDED = _CODES[(abs(_CODES) < 2**24) | (abs(_CODES) > 2**32)].astype(np.float32)
_CODES = np.unique([*_CODES, *_ROUNDED.astype(float)])

# The other values reach at most this share of the way from zero to a negative or positive code.
_REACH = np.array([[0.75], [0.25]])
# Any other positive code lies this many of their ranges away, or ten times that beside a long tail.
_FAR = 10.0
_LEAST_ANSWER, _GREATEST_ANSWER = -3, 12
_FEWEST_OTHERS = 3
_MANY = 5  # cells with one code, which no longer happens by chance in a wide table
_AMOUNT = re.compile(r"price|cost|fee|fare|amount|usd|eur\b|gbp|[$€£]", re.IGNORECASE)
# Steps of the golden ratio do not fall in with a period in the rows.
_SAMPLE_PLACES = np.arange(64) * 0.618034 % 1
_MOST_NAMED = 200
_CELLS_PER_SCAN = 2**16  # Both ends are found while a chunk is in the cache.
_FOLDED_WIDTH = 1024


class _Outliers(NamedTuple):
    """The usual codes at one end of a column. If not `is_sure`, it takes more to tell."""

    column: int
    codes: list[Any]
    n_cells: int
    is_sure: bool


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


def is_code(values: np.ndarray) -> np.ndarray:
    return np.asarray(_CODES.take(_CODES.searchsorted(values), mode="clip") == values)


def spelled(code: Any) -> str:
    return str(code).removesuffix(".0")


def refuse_missing_codes(
    values: Any, ends: np.ndarray, fitted: np.ndarray | None, name_column: Callable[[int], str]
) -> None:
    """Refuse a table with codes. `ends` are those of its columns, or of all cells if it is sparse.

    `fitted` holds the ends of the table that new rows are compared with.
    """
    if not (is_suspect := is_code(ends)).any():
        return
    is_suspect &= ends * [[-1], [1]] > 0
    is_sparse = sparse.issparse(values)
    cells = values.data[:, None] if is_sparse else values
    if fitted is None:
        fitted = np.full(ends.shape, np.nan)
    elif is_sparse:
        fitted = np.array([[np.fmin.reduce(fitted[0])], [np.fmax.reduce(fitted[1])]])
    fitted = np.broadcast_to(fitted, ends.shape)
    with np.errstate(all="ignore"):
        found = [
            outliers
            for j in _suspects(cells, ends, is_suspect)
            for outliers in _outliers_in(cells[:, j], fitted[:, j], j, name_column(j))
        ]
    if not (codes := _sure_codes(found, ends)):
        return
    found = [outliers for outliers in found if codes.intersection(outliers.codes)]
    codes = codes.union(*(outliers.codes for outliers in found))
    columns = sorted({outliers.column for outliers in found})
    if is_sparse:
        columns = np.unique(values.indices[np.isin(values.data, list(codes))]).tolist()
    names = listing([name_column(j) for j in columns[:_MOST_NAMED]], _MOST_NAMED, len(columns))
    words = [spelled(code) for code in sorted(codes)]
    raise ValueError(
        f"{', '.join(words)} {'look like codes' if words[1:] else 'looks like a code'} for a "
        f"missing cell in {names}, far outside the other values. Make such cells NaN "
        f"({' '.join(f'--missing {word}' for word in words)}). If they are real values, pass "
        "check_input=False (--no-check-input)"
    )


def _suspects(cells: np.ndarray, ends: np.ndarray, is_suspect: np.ndarray) -> list[int]:
    """Return the columns that end in a code, unless a sample shows other values close to it."""
    columns, n = np.flatnonzero(is_suspect.any(axis=0)), len(cells)
    rows = np.arange(n) if n <= len(_SAMPLE_PLACES) else (_SAMPLE_PLACES * n).astype(np.intp)
    sample, limits = cells[np.ix_(rows, columns)], ends[:, columns] * _REACH
    sample[is_code(sample)] = 0
    is_close = np.array([(sample < limits[0]).any(axis=0), (sample > limits[1]).any(axis=0)])
    return columns[(is_suspect[:, columns] & ~is_close).any(axis=0)].tolist()


def _outliers_in(
    cells: np.ndarray, fitted: np.ndarray, column: int, name: str
) -> Iterator[_Outliers]:
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    usual, is_new = is_code(values), not np.isnan(fitted[0])
    if is_new:
        usual &= (values < fitted[0]) | (values > fitted[1])
    runs = (
        np.logical_and.accumulate(usual & (values < 0)),
        np.logical_and.accumulate((usual & (values > 0))[::-1])[::-1],
    )
    for side, run in enumerate(runs):
        # The inner codes of a run may be true values, as in ages of 98 and 99 beside 999.
        for inner in sorted(values[run].tolist(), key=abs):
            is_out = run & (abs(values) >= abs(inner))
            is_other = ~is_out & ~runs[1 - side]
            others = np.append(values[is_other], fitted[: 2 * is_new])
            if (others / inner > _REACH[side]).any():
                continue
            codes, count = values[is_out], int(counts[is_out].sum())
            if is_new:
                verdict = _judge_new(codes, others, count)
            else:
                verdict = _judge(codes, counts[is_out], others, counts[is_other])
            if verdict is not None and not (side and inner < 1e5 and _AMOUNT.search(name)):
                yield _Outliers(column, list(codes), count, verdict)
                break


def _are_answers(others: np.ndarray) -> bool:
    """Whether these distinct values could be those of a scale, such as 1 to 5."""
    low, high = others.min(), others.max()
    is_small = _LEAST_ANSWER <= low <= 1 and low < high <= _GREATEST_ANSWER
    return bool(is_small and not (others % 1).any())


def _judge(
    codes: np.ndarray, repeats: np.ndarray, others: np.ndarray, counts: np.ndarray
) -> bool | None:
    """Return True for sure codes, False for what could be codes, and None for values."""
    if len(others) < 2 or counts.sum() < _FEWEST_OTHERS:
        return None if 0 < codes[0] < 100 and len(others) else False
    low, high, count = others[0], others[-1], repeats.sum()
    gap = max(low - codes[-1], codes[0] - high) / (high - low)
    if _are_answers(others) and len(others) >= 0.6 * (high - low + 1):
        has_small_fraction = abs(codes).min() < 100 and (codes > 0).all() and (codes % 1).any()
        return None if has_small_fraction else count > 1
    if codes[0] > 0:
        median = others[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
        has_tail = high - median > _FAR * (median - low)
        end_in_nine = np.isin(np.round(others * 100) % 1000, (900, *range(99, 1000, 100)))
        if codes[0] < 100 or gap < 1 or end_in_nine.mean() > 0.5:  # as prices do
            return None
        return bool(repeats.max() > 1 and gap >= (_FAR * _FAR if has_tail else _FAR))
    if codes[0] > -10:
        is_telling = codes[0] <= -9 and repeats.max() >= _MANY and counts.sum() >= 4 * _MANY
        return bool(is_telling) if low >= 0 else None
    is_telling = codes[0] <= -99 and repeats.max() > 1
    if low >= 0:
        return bool(is_telling or repeats.max() >= _MANY)
    return bool(is_telling and gap * repeats.max() >= 0.9) if gap > 0.1 else None


def _judge_new(codes: np.ndarray, others: np.ndarray, count: int) -> bool | None:
    """The same for new rows. They may come one at a time, so one negative code is enough."""
    low, high = others.min(), others.max()
    gap = max(low - codes[-1], codes[0] - high) / (high - low)
    if codes[0] < 0:
        is_sure = (_are_answers(others) and low >= 0) or (
            codes[0] <= -99 and (low >= 0 or gap > 0.3)
        )
        return True if is_sure else None
    is_out = (_are_answers(others) and low == 1) or (codes[0] > 100 and gap >= _FAR * _FAR)
    return count > 1 if is_out else None


def _sure_codes(found: list[_Outliers], ends: np.ndarray) -> set[Any]:
    """One far-out cell is a typo. The same negative code in several columns is none."""
    holders: dict[Any, list[_Outliers]] = {}
    for outliers in found:
        for code in outliers.codes:
            holders.setdefault(code, []).append(outliers)
    plain_ends = ends[~is_code(ends) & (ends == np.round(ends))]
    sure = set()
    for code, among in holders.items():
        if not any(outliers.is_sure for outliers in among) and (code > -99 or len(among) < 2):
            continue
        # Among many columns that end near a code, a few end on it by chance.
        rivals = np.count_nonzero(abs(plain_ends - code) < abs(code) / 2) * (code % 1 == 0)
        if rivals <= 3 * len(among) or any(o.is_sure and o.n_cells >= _MANY for o in among):
            sure.add(code)
    return sure
