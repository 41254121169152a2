"""Tables that are legal, but almost surely not what the user meant."""

import re
from collections.abc import Collection, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from kernmend._core.errors import DataWarning, warn

if TYPE_CHECKING:
    from kernmend._tables.table import Table

_ID_NAME = re.compile(r"(?i:(.*[\W_])?ids?|id[\W_].*|uuid|identifier)|.*[a-z]I[Dd]")
_KEY_NAME = re.compile(
    r"(user|item|movie|product|customer|source|target|row|col|column)([\W_]?id)?|from|to|[ij]",
    re.IGNORECASE,
)
_ROW_NAME = re.compile("user|customer|source|from|row", re.IGNORECASE)
MOST_LONG_COLUMNS = 6  # two keys, a value, and a few extras such as a time
_FEWEST_LONG_ROWS = 4
_FIRST_LOOK = 64  # rows; most tables repeat a pair among these
_MOST_RELISTED = 0.2  # share of the rows, where the names are evidence: a film can be rated twice
_MOST_BESIDE_IDS = 2  # With more columns, a subject and a visit are those of a row of measurements.
_KEY_BLOCKS, _KEY_BLOCK_ROWS = 4, 2048
_TELLING_COLLISIONS = 10  # Unrelated columns avoid this many equal pairs once in 20,000 tables.
_MOST_DISTINCT = 0.7  # share of a key's cells, where text is the only other evidence
_EPOCH_SECONDS = 1e8


def is_id_name(name: str) -> bool:
    """Whether a column of this name holds identifiers."""
    return bool(_ID_NAME.fullmatch(name[:100]))


def warn_of_long_table(table: "Table") -> None:
    """Warn of a table of numbers that lists one cell of another table in each row."""
    n, p = table.shape
    if table.is_sparse or not 3 <= p <= MOST_LONG_COLUMNS or n < _FEWEST_LONG_ROWS:
        return
    first = table.values[:_FEWEST_LONG_ROWS]
    if (first == np.round(first)).all(axis=0).sum() < 2:
        return
    sample = table.values[_key_sample(n)]
    is_whole = (sample == np.round(sample)).all(axis=0)
    names = [""] * p if table.column_labels is None else [*map(str, table.column_labels)]
    keys = {j: sample[:, j] for j in np.flatnonzero(is_whole).tolist()}
    n_values = p - 2 - (p == 4 and is_whole[3] and sample[:, 3].min() > _EPOCH_SECONDS)
    if (pair := find_long_keys(names, keys, n_values == 1)) is not None:
        value = next(j for j in range(p) if j not in pair)
        warn(describe_long_table(names, *pair, value), DataWarning)


def _key_sample(n_rows: int) -> Any:
    """Return a few runs of rows. Runs, since a long table is usually sorted by one key."""
    if n_rows <= _KEY_BLOCKS * _KEY_BLOCK_ROWS:
        return slice(None)
    starts = np.linspace(0, n_rows - _KEY_BLOCK_ROWS, _KEY_BLOCKS).astype(np.intp)
    return (starts[:, None] + np.arange(_KEY_BLOCK_ROWS)).ravel()


def find_long_keys(
    names: Sequence[str],
    candidates: dict[int, np.ndarray],
    has_one_value: bool,
    text: Collection[int] = (),
) -> tuple[int, int] | None:
    """Return two columns that each repeat, but not together, if that is no chance."""
    for first, second in combinations(candidates, 2):
        are_named = all(
            is_id_name(names[j]) or _KEY_NAME.fullmatch(names[j]) for j in (first, second)
        )
        are_named &= len(names) - 2 <= _MOST_BESIDE_IDS or any(
            _KEY_NAME.fullmatch(names[j]) for j in (first, second)
        )
        if not (are_named or (has_one_value and second <= 2)):
            continue
        least_distinct = 1 - _MOST_RELISTED * are_named
        start = [candidates[j][:_FIRST_LOOK].tolist() for j in (first, second)]
        if len(set(zip(*start, strict=True))) < least_distinct * len(start[0]):
            continue
        (_, rows, per_row), (_, columns, per_column) = (
            np.unique(candidates[j], return_inverse=True, return_counts=True)
            for j in (first, second)
        )
        n, sizes = len(rows), (len(per_row), len(per_column))
        # Patients and their hospitals make no more pairs than there are patients.
        n_pairs = len(np.unique(rows * n + columns))
        if n_pairs == max(sizes) or n_pairs < least_distinct * n:
            continue
        collisions = (per_row @ (per_row - 1) / n) * (per_column @ (per_column - 1) / n) / 2
        has_text = (first in text or second in text) and max(sizes) <= _MOST_DISTINCT * n
        is_full_grid = n == sizes[0] * sizes[1] > _FEWEST_LONG_ROWS
        is_telling = has_text or is_full_grid or collisions >= _TELLING_COLLISIONS
        if are_named or is_telling:
            return (second, first) if _ROW_NAME.match(names[second]) else (first, second)
    return None


def describe_long_table(names: Sequence[str], *positions: int) -> str:
    """Say how to pivot a table, given the positions of its two keys and its value."""
    row, column, value = (names[j] or str(j + 1) for j in positions)
    return (
        f"This looks like a long table, which lists one cell in each row: {row!r} and "
        f"{column!r} say where it belongs. Its rows are taken as they stand. To pivot it, pass "
        f"--long {row},{column},{value} or, in Python, call kernmend.io.from_long"
    )
