"""Find the group and the time of a table, among its index and its columns."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations, takewhile
from typing import TypeAlias

import numpy as np

from kernmend._models.panel.keys import Groups, Key, index_keys, is_time_name, words_in, words_of
from kernmend._models.panel.layout import Layout
from kernmend._tables.kinds import Column, TypedTable
from kernmend._tables.mistakes import is_id_name

# "auto", None, or the label of a column or index level. A group may also be a list of labels.
KeyChoice: TypeAlias = Hashable | list[Hashable]

_OWNER_WORDS = words_in(
    "subject patient participant person individual animal customer user household student firm "
    "store station sensor device unit country site plot group"
)
_LEAST_KNOWN = 0.9  # share of a key's cells
_LEADING = 3  # Keys without a telling name or type are looked for among the first columns.
_MOST_TRIED = 5
_FIRST_SEARCHED, _LAST_SEARCHED = 200, 50
_FEWEST_ROWS = 6
# The model of the cells handles a few levels well, so without a time a group needs more.
_FEWEST_GROUPS = 20
_FEW_ARMS = 4  # So few codes, as in a column "group", are treatments and no owners.
_SEASONS = (4, 7, 12)  # A series may be like itself only a season earlier.
_SCREENED_ROWS, _SCREENED_COLUMNS = 3000, 40


@dataclass(frozen=True)
class Structure:
    """`codes` and `times` are those of the fitted rows."""

    groups: Groups
    time: Key | None
    codes: np.ndarray
    times: np.ndarray

    def key_columns(self, typed: TypedTable) -> list[int]:
        keys = [*self.groups.keys, *([self.time, *self.time.finer] if self.time else [])]
        return [j for key in keys if (j := key.column(typed)) is not None]


def is_auto(choice: KeyChoice) -> bool:
    return isinstance(choice, str) and choice == "auto"


def is_named(choice: KeyChoice) -> bool:
    return choice is not None and not is_auto(choice)


def searched_columns(n_rows: int, width: int) -> np.ndarray:
    """Of a wide table, only the ends hold other columns than measurements of one kind."""
    places = np.arange(width)
    return places[(places < max(n_rows, _FIRST_SEARCHED)) | (places >= width - _LAST_SEARCHED)]


def _searched_keys(typed: TypedTable) -> list[tuple[Key, Column]]:
    places = searched_columns(typed.table.shape[0], len(typed.columns)).tolist()
    return [(Key(j, typed.columns[j].name), typed.columns[j]) for j in places]


def is_owner_name(name: str | None) -> bool:
    if name is None:
        return False
    words = words_of(name) - {"no", "nr", "number"}
    return is_id_name(name) or (len(words) == 1 and words <= _OWNER_WORDS)


def find_structure(
    typed: TypedTable, group: KeyChoice, time: KeyChoice, past_only: bool
) -> Structure | None:
    """Return the keys under which neighbouring rows are most alike, if more so than by chance."""
    n = typed.table.shape[0]
    is_asked = is_named(group) or is_named(time) or past_only
    given = [] if not is_named(group) else group if isinstance(group, list) else [group]
    group_keys = [Key.named(typed, label, "group") for label in given]
    clocks: list[tuple[Key | None, np.ndarray]] = []
    if is_auto(time):
        clocks += [
            clock
            for clock in _clocks(typed)
            if {replace(clock[0], finer=()), *clock[0].finer}.isdisjoint(group_keys)
        ]
    elif isinstance(time, list):
        raise TypeError(f"time must name one column or index level; got {time!r}")
    elif time is not None:
        if (key := Key.named(typed, time, "time")) in group_keys:
            raise ValueError(f"{key} cannot be both the group and the time")
        clocks.append((key, key.times(typed)))
    if not past_only and not is_named(time):
        clocks.append((None, np.zeros(n)))
    groupings = [Groups.of(typed, group_keys)]
    if is_auto(group):
        groupings += [Groups.of(typed, [key]) for key in _group_keys(typed)]
    found = [
        Structure(groups, key, codes, times)
        for key, times in clocks
        for groups, codes in _with_pairs(typed, groupings, key, times)
        if (
            _may_order(typed, key, groups, codes, times) or not is_auto(time)
            if key
            else group_keys or _stands_alone(typed, groups)
        )
    ]
    if past_only and not found:
        raise ValueError("past_only needs a time: name its column or index level with time=")
    if not found or (n < _FEWEST_ROWS and not is_asked):
        return None
    likeness, certainty = np.array([_likeness(typed, each) for each in found]).T
    likeness *= [np.mean(s.codes >= 0) for s in found]  # An ID beats a name that has holes.
    # A time never hurts a group, and a group must be better than none by more than chance.
    best = int(
        np.argmax(likeness + [0.05 * bool(s.time) - 0.02 * len(s.groups.keys) for s in found])
    )
    return found[best] if certainty[best] > 1 or is_asked else None


def _may_order(
    typed: TypedTable, time: Key, groups: Groups, codes: np.ndarray, times: np.ndarray
) -> bool:
    """Times may repeat within a group only if a type or a name says what the keys are."""
    is_date = time.in_index or typed.columns[time.position].kind == "time"
    is_told = is_time_name(time.name, is_all=True) or any(
        is_owner_name(k.name) for k in groups.keys
    )
    return is_date or is_told or _are_distinct(codes, times)


def _stands_alone(typed: TypedTable, groups: Groups) -> bool:
    """Of a few groups, only those count that the model of the cells does not see as levels."""
    if not groups.keys or len(groups.labels) >= _FEWEST_GROUPS:
        return bool(groups.keys)
    j = (key := groups.keys[0]).column(typed)
    is_plain = j is not None and (
        typed.used[j].kind == "category" or len(groups.labels) <= _FEW_ARMS
    )
    return is_owner_name(key.name) and not is_plain


def _with_pairs(
    typed: TypedTable,
    groupings: list[tuple[Groups, np.ndarray]],
    time: Key | None,
    times: np.ndarray,
) -> Iterator[tuple[Groups, np.ndarray]]:
    """Yield the groupings and, if times repeat within all, pairs such as a store and an item."""
    taken = {replace(time, finer=()), *time.finer} if time else set()
    groupings = [each for each in groupings if taken.isdisjoint(each[0].keys)]
    yield from groupings
    if time and len(groupings) > 2 and not any(_are_distinct(c, times) for _, c in groupings):
        for (first, _), (second, _) in combinations(groupings[1:], 2):
            groups, codes = Groups.of(typed, first.keys + second.keys)
            if 2 * len(groups.labels) <= len(codes) and _are_distinct(codes, times):
                yield groups, codes


def _are_distinct(codes: np.ndarray, times: np.ndarray) -> bool:
    return bool(np.count_nonzero(Layout.of(codes, times).gaps == 0) <= len(codes) / 10)


def _whole_leading(typed: TypedTable) -> list[int]:
    """Return the first columns of `typed.table` that are all but complete, with whole numbers."""
    cells = typed.table.values[:200, :_LEADING]
    is_whole = (cells == np.round(cells)).mean(axis=0) >= _LEAST_KNOWN
    return [
        j for j in np.flatnonzero(is_whole).tolist() if typed.used[j].kind in ("real", "integer")
    ]


def _clocks(typed: TypedTable) -> list[tuple[Key, np.ndarray]]:
    """Return what may be the time: by its type, by its name, or as it runs in even steps."""
    keys = [key for key in index_keys(typed) if _may_be_clock(key, typed)]
    columns = _searched_keys(typed)
    named = {str(c.name).lower(): key for key, c in columns if c.kind in ("real", "integer")}
    finer = [named[name] for name in takewhile(named.__contains__, ("month", "day", "hour"))]
    if "year" in named and (finer or "quarter" in named):
        keys.append(replace(named["year"], finer=tuple(finer or [named["quarter"]])))
    keys += [key for key, column in columns if column.kind == "time"]
    keys += [
        key for key, c in columns if c.kind not in ("time", "boolean") and is_time_name(c.name)
    ]
    for j in _whole_leading(typed):
        key, cells = Key(typed.positions[j], typed.used[j].name), typed.table.values[:, j]
        steps = np.diff(np.unique(cells[~np.isnan(cells)]))
        if len(steps) > 2 and np.ptp(steps) == 0 and not is_owner_name(key.name):
            counts = np.unique(cells, return_counts=True)[1]
            keys += [key] * bool(counts.min() >= 0.8 * counts.max() and key not in keys)
    clocks = []
    for key in keys[: 2 * _MOST_TRIED]:
        try:
            times = key.times(typed)
        except ValueError:
            continue
        known = times[~np.isnan(times)]
        if len(known) >= _LEAST_KNOWN * len(times) and np.ptp(known) > 0:
            clocks.append((key, times))
    return clocks[:_MOST_TRIED]


def _may_be_clock(key: Key, typed: TypedTable) -> bool:
    """Row numbers are no time, so that the order of the rows does not matter."""
    level = typed.table.row_labels.get_level_values(key.position)  # type: ignore[union-attr]
    if level.dtype.kind not in "iu":
        return len(level) > 0 and not is_owner_name(key.name)
    is_years = level.min() >= 1700 and level.max() <= 2200
    return is_years or (key.name is not None and not is_owner_name(key.name))


def _group_keys(typed: TypedTable) -> list[Key]:
    """Return what may be the group: labels that repeat, those with a telling name first."""
    n, values = typed.table.shape[0], typed.table.values
    index = typed.table.row_labels
    keys = (
        []
        if getattr(index, "is_unique", True) and len(index_keys(typed)) < 2
        else index_keys(typed)
    )
    keys += [
        key
        for key, column in _searched_keys(typed)
        if column.kind in ("category", "unused") or is_owner_name(column.name)
    ]
    keys += [Key(typed.positions[j], typed.used[j].name) for j in _whole_leading(typed)]
    sizes = {}
    for key in list(dict.fromkeys(keys))[: 10 * _MOST_TRIED]:
        if (j := key.column(typed)) is None:
            cells = (codes := key.labels(typed)[1])[codes >= 0]
        else:
            cells = values[~np.isnan(values[:, j]), j]
        if len(cells) >= _LEAST_KNOWN * n and 2 <= (size := len(np.unique(cells))) <= 0.7 * n:
            sizes[key] = size
    return sorted(sizes, key=lambda key: (not is_owner_name(key.name), -sizes[key]))[:_MOST_TRIED]


def _likeness(typed: TypedTable, structure: Structure) -> tuple[float, float]:
    """Return the mean correlation of neighbouring rows, and the largest over that of chance."""
    rng = np.random.default_rng(0)
    # Rows of one time are shuffled: a table that is sorted by a column is no series.
    order = rng.permutation(len(structure.codes))
    layout = Layout.of(structure.codes[order], structure.times[order])
    layout = layout.take(layout.sample(_SCREENED_ROWS))
    columns = np.setdiff1d(np.arange(typed.table.shape[1]), structure.key_columns(typed))
    if not len(columns) or len(layout) < 3:
        return -1.0, 0.0
    columns = columns[:: -(-len(columns) // _SCREENED_COLUMNS)]
    cells = typed.table.values[np.ix_(order[layout.rows], columns)]
    seen, sorted_cells = ~np.isnan(cells), np.sort(cells, axis=0)
    ranks = np.column_stack(
        [np.searchsorted(s, c) for s, c in zip(sorted_cells.T, cells.T, strict=True)]
    )
    ranks = (ranks - (ranks * seen).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)) * seen
    ranks /= np.sqrt(np.square(ranks).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)) + 1e-9
    befores = [np.column_stack([layout.before(column) for column in seen.T])]
    for lag in _SEASONS if structure.time and len(layout) > 50 else ():
        places = np.maximum(np.arange(len(layout)) - lag, -1)
        befores.append(np.where(layout.groups[places] == layout.groups, places, -1)[:, None])
    correlations, scores = [], []
    for before in befores:
        products = ranks * np.take_along_axis(ranks, before, axis=0) * (before >= 0)
        pairs = np.maximum(np.count_nonzero(products, axis=0), 1)
        correlations.append(np.abs(products.sum(axis=0)) / pairs)
        scores.append(
            products.sum(axis=0) / np.sqrt(np.maximum(np.square(products).sum(axis=0), pairs))
        )
    chance = min(np.sqrt(2 * np.log(np.size(scores))) + 1.6, np.sqrt(len(layout)) / 3)
    return float(correlations[0].mean()), float(np.max(scores) / chance)
