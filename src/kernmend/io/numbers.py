"""The spellings of a number and of a missing cell, applied to whole arrays of text."""

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


class Kind(enum.IntEnum):
    """What a cell holds. From NUMBER on, it is a number."""

    EMPTY = 0
    MISSING = 1
    WORD = 2
    NUMBER = 3  # the same whatever the decimal mark: 12, 1e5, TRUE
    POINT = 4  # a number only with a decimal point: 0.5, 1,234.5
    COMMA = 5  # a number only with a decimal comma: 0,5, 1.234,5
    EITHER = 6  # two different numbers: 1.234, 1,234


EXACT_INTEGERS = 2**53  # From here on, float64 skips some.
SYMBOLS = "%$\N{EURO SIGN}\N{POUND SIGN}\N{YEN SIGN}"
DASHES = ("-", "--", "\N{EN DASH}", "\N{EM DASH}")
MISSING_WORDS = (
    *("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "+nan", "null", "#null!"),
    *("none", "missing", "\\n", "?", ".", *DASHES),
)

_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\u2019"
_EXPONENT = r"(?:e[+-]?\d+)?"
_PLAIN = rf"^[+-]?(?:\d+\.?\d*|\.\d+){_EXPONENT}$"
_TWO_READINGS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_MAY_BE_NUMBER = "^[^a-df-z:/]*$|inf|^true$|^false$"  # One pattern spares most words the others.
_RESPELLINGS = (
    ("[\N{MINUS SIGN}\N{EN DASH}]", "-"),
    (rf"^([-(]?)[{SYMBOLS}] ?([-\d.,].*)$", r"\1\2"),
    (rf"(\d)[{_SPACES}]?[{SYMBOLS}](\)?)$", r"\1\2"),
    (r"^\(([\d.,].*)\)$", r"-\1"),
    (r"^([\d.,]*\d|\d.*\d)-$", r"-\1"),
    ("^true$", "1"),
    ("^false$", "0"),
)


def _pattern(decimal: str, thousands: str) -> str:
    # One kind of separator in a number: the comma of 5 558,724 can only be its decimal mark.
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:[{marks}]\d{{3}})+" for marks in (thousands, _SPACES))
    if thousands == ",":
        grouped += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # as in India: 12,34,567
    # Nor is a number with an exponent ever grouped, so 1,234E+05 has a decimal comma.
    fraction = rf"[{decimal}]\d+"
    ungrouped = rf"(?:\d+(?:{fraction})?|{fraction}){_EXPONENT}"
    return rf"^[+-]?(?:{ungrouped}|(?:{grouped})(?:{fraction})?|inf|infinity)$"


_WITH_POINT, _WITH_COMMA = _pattern(".", ","), _pattern(",", ".")


def matches(cells: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Return which cells match a regular expression."""
    return _flags(pc.match_substring_regex(cells, pattern))


def parse_cells(
    cells: pa.Array, missing: Sequence[str] = ()
) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
    """Return the kind and the value of each cell. EITHER gets its decimal-point value."""
    cells = pc.ascii_lower(cells)
    kinds = np.full(len(cells), Kind.WORD, np.uint8)
    values = np.full(len(cells), np.nan)
    words = pa.array(
        [*MISSING_WORDS, *(word.strip().encode().lower().decode() for word in missing)], cells.type
    )
    kinds[_flags(pc.is_in(cells, words))] = Kind.MISSING
    kinds[_flags(pc.equal(cells, ""))] = Kind.EMPTY

    plain = kinds == Kind.WORD
    try:  # Where all cells are plain numbers, they need not be matched first.
        kinds[plain], values[plain] = _parse_plain(cells.filter(plain))
    except pa.ArrowInvalid:
        plain &= matches(cells, _PLAIN)
        kinds[plain], values[plain] = _parse_plain(cells.filter(plain))
    others = kinds == Kind.WORD
    if others.any():
        others[others] = matches(cells.filter(others), _MAY_BE_NUMBER)
    if others.any():
        kinds[others], values[others] = _parse_others(cells.filter(others))

    # "--missing -999" also means -999.0.
    for code in pc.cast(words.filter(matches(words, _PLAIN)), pa.float64()).to_pylist():
        coded = (values == code) & (kinds != Kind.EITHER)
        kinds[coded], values[coded] = Kind.MISSING, np.nan
    return kinds, values


def without_codes(numbers: np.ndarray, missing: Sequence[str]) -> np.ndarray:
    """Return floats with NaN for those that `missing` spells, compared in their own precision."""
    numbers = numbers if numbers.dtype.kind == "f" else numbers.astype(np.float64)
    if not missing:
        return numbers
    codes = parse_cells(pa.array([word.strip() for word in missing], pa.large_string()))[1]
    with np.errstate(over="ignore"):
        return np.where(np.isin(numbers, codes.astype(numbers.dtype)), np.nan, numbers)


def are_whole(numbers: np.ndarray) -> Any:
    """Whether a column, or each of a table, has only whole numbers that a float holds exactly."""
    is_whole = (numbers == np.round(numbers)) & (np.abs(numbers) < EXACT_INTEGERS)
    return (is_whole | np.isnan(numbers)).all(axis=0)


def read_as(cells: pa.Array, decimal: str) -> NDArray[np.float64]:
    """Return the values of cells that are known to be numbers with this decimal mark."""
    return _digits_to_floats(_respelled(cells), decimal)


def _parse_plain(cells: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
    values = pc.cast(cells, pa.float64()).to_numpy()
    kinds = np.where(np.isnan(values), Kind.WORD, Kind.NUMBER).astype(np.uint8)
    point_at = pc.find_substring(cells, ".").to_numpy()
    kinds[point_at >= 0] = Kind.POINT
    has_three = (point_at > 0) & (pc.binary_length(cells).to_numpy() == point_at + 4)
    kinds[np.flatnonzero(has_three)[matches(cells.filter(has_three), _TWO_READINGS)]] = Kind.EITHER
    return kinds, values


def _parse_others(cells: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
    cells = _respelled(cells)
    point, comma = matches(cells, _WITH_POINT), matches(cells, _WITH_COMMA)
    kinds = np.select(
        [matches(cells, _TWO_READINGS), point & comma, point, comma],
        [Kind.EITHER, Kind.NUMBER, Kind.POINT, Kind.COMMA],
        Kind.WORD,
    ).astype(np.uint8)
    values = np.full(len(cells), np.nan)
    for decimal, chosen in ((".", point), (",", comma & ~point)):
        values[chosen] = _digits_to_floats(cells.filter(chosen), decimal)
    return kinds, values


def _respelled(cells: pa.Array) -> pa.Array:
    """Write full-width digits, typographic and accountants' signs and booleans plainly.

    A percent or currency sign is dropped; the caller sees to it that a column keeps to one.
    """
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        # Only these: normalising would also turn the superscript of 10\u00b2 into a digit.
        for character in "0123456789.,-+":
            cells = pc.replace_substring(cells, chr(ord(character) + 0xFEE0), character)
    for pattern, replacement in _RESPELLINGS:
        if matches(cells, pattern).any():
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _digits_to_floats(cells: pa.Array, decimal: str) -> NDArray[np.float64]:
    thousands = f"[{',' if decimal == '.' else '.'}{_SPACES}]"
    cells = pc.replace_substring(pc.replace_substring_regex(cells, thousands, ""), ",", ".")
    return np.asarray(pc.cast(cells, pa.float64()))


def _flags(mask: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(mask.to_numpy(zero_copy_only=False))
