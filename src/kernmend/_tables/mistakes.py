"""Long tables, which list the cells of the table that the user means."""

import re
import shlex
from collections.abc import Sequence
from itertools import permutations

import numpy as np

_ID_NAME = re.compile(r"(?i:(.*[\W_])?ids?|id[\W_].*|uuid|identifier)|.*[a-z]I[Dd]")
MOST_LONG_COLUMNS = 4  # two keys, a value and a time
_FEWEST_ROWS, _MOST_ROWS = 4, 8192
_MOST_RELISTED = 0.2  # share of the rows: a film can be rated twice
_FULLEST_LIST = 0.25  # Rows and columns that fill more of their rectangle are a grid.


def _named(words: str) -> re.Pattern[str]:
    return re.compile(rf"({words})([\W_]?(id|name))?", re.IGNORECASE)


# Only names tell a list of cells from a grid of measurements, or from patients and their visits.
_KEY_NAMES = (
    (
        _named("user|customer|reviewer|rater|member|u"),
        _named("item|movie|film|product|book|song|track|artist|business|anime|game|isbn"),
    ),
    (_named("source|src|from"), _named("target|dst|to")),
    (_named("sample|cell|document|doc"), _named("gene|protein|word|term")),
    (_named(".*"), _named("variable|feature|attribute")),
)
_ROW, _COLUMN = _named("row|i"), _named("col|column|j")
_RATING = _named("rating|stars")
_TIME = re.compile("time|date|^ts$", re.IGNORECASE)


def is_id_name(name: str) -> bool:
    """Whether a column of this name holds identifiers."""
    return bool(_ID_NAME.fullmatch(name[:100]))


def refuse_long_table(values: np.ndarray, labels: Sequence[object]) -> None:
    """Refuse a table of numbers that lists one cell of another table in each row."""
    if not 3 <= len(labels) <= MOST_LONG_COLUMNS or len(values) < _FEWEST_ROWS:
        return
    start = values[:_MOST_ROWS]
    is_whole = (start[:_FEWEST_ROWS] % 1 == 0).all(axis=0)
    if is_whole.sum() < 2:
        return
    names = list(map(str, labels))
    keys = {j: start[:, j] for j in np.flatnonzero(is_whole).tolist()}
    if (pair := find_long_keys(names, keys)) is not None:
        raise ValueError(describe_long_table(names, *pair, _values_beside(names, pair)[0]))


def _values_beside(names: Sequence[str], pair: tuple[int, ...]) -> list[int]:
    return [j for j, name in enumerate(names) if j not in pair and not _TIME.search(name)]


def find_long_keys(
    names: Sequence[str], candidates: dict[int, np.ndarray]
) -> tuple[int, int] | None:
    """Return two columns that are named as keys, and each repeat, but seldom together."""
    for pair in permutations(candidates, 2):
        first, second = (names[j][:100] for j in pair)
        if len(beside := _values_beside(names, pair)) != 1:
            continue
        are_keys = any(a.fullmatch(first) and b.fullmatch(second) for a, b in _KEY_NAMES)
        are_keys |= (
            is_id_name(first) and is_id_name(second) and bool(_RATING.match(names[beside[0]]))
        )
        if not are_keys and not (_ROW.fullmatch(first) and _COLUMN.fullmatch(second)):
            continue
        rows, columns = (np.unique(candidates[j], return_inverse=True)[1] for j in pair)
        n, sizes = len(rows), (rows.max() + 1, columns.max() + 1)
        n_pairs = len(np.unique(rows * n + columns))
        # Patients and their hospitals make no more pairs than there are patients.
        is_list = n_pairs > max(sizes) and n_pairs >= (1 - _MOST_RELISTED) * n
        if is_list and (are_keys or n_pairs <= _FULLEST_LIST * sizes[0] * sizes[1]):
            return pair[0], pair[1]
    return None


def describe_long_table(names: Sequence[str], *positions: int) -> str:
    """Say how to pivot a table, given the positions of its two keys and its value."""
    row, column, value = (names[j] or str(j + 1) for j in positions)
    return (
        f"This looks like a long table, which lists one cell in each row: {row!r} and "
        f"{column!r} say where {value!r} belongs. Pivot it with kernmend.io.from_long "
        f"(--long {shlex.quote(f'{row},{column},{value}')}). To take its rows as they stand, "
        "pass check_input=False (--no-check-input)"
    )
