"""The columns and index levels that say whose a row is, and when."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from kernmend._tables.kinds import TypedTable
from kernmend._tables.series import cells_in, floats_in, is_observed, plain, series_at, times_in
from kernmend._tables.times import is_time, seconds_in, seconds_of


def words_in(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TIME_WORDS = words_in(
    "t time timestamp ts date datetime year yr quarter month week day hour minute second "
    "visit wave period step epoch session round cycle occasion timepoint"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ISO_TIME = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?)?")


def words_of(name: str | None) -> set[str]:
    """Split a name such as "visitDays" or "pool_area2" into words, without a plural's s."""
    words = _WORD.findall(name[:100]) if name else []
    return {word.lower().removesuffix("s") if len(word) > 3 else word.lower() for word in words}


def is_time_name(name: str | None, is_all: bool = False) -> bool:
    """Whether any word speaks of time or, with `is_all`, all do and it is no span like "hours"."""
    if _TIME_WORDS.isdisjoint(words := words_of(name)):
        return False
    return not is_all or (words <= _TIME_WORDS and not str(name).lower().endswith("s"))


@dataclass(frozen=True)
class Key:
    """The column, or with `in_index` the level of the index, at a `position`.

    A year may have `finer` columns, such as a month and a day, that make one time with it.
    """

    position: int
    name: str | None
    in_index: bool = False
    finer: tuple["Key", ...] = ()

    @classmethod
    def named(cls, typed: TypedTable, label: Hashable, option: str) -> "Key":
        """Find a column or level by its label or, failing that, a column by its position."""
        labels, width = [] if typed.labels is None else list(typed.labels), len(typed.columns)
        found = [cls(j, str(label)) for j, each in enumerate(labels) if each == label]
        found = found or [key for key in index_keys(typed) if key.name == str(label)]
        if len(found) > 1:
            raise ValueError(f"{option} names {label!r}, and {len(found)} columns have that name")
        if found:
            return found[0]
        if (
            isinstance(label, Integral)
            and not isinstance(label, bool)
            and -width <= int(label) < width
        ):
            return cls(int(label) % width, typed.columns[int(label)].name)
        known = ", ".join(map(repr, labels[:10])) + ", ..." * (len(labels) > 10)
        hint = f"Its columns are {known}" if labels else f"Give a position from 0 to {width - 1}"
        raise ValueError(
            f"{option} names {label!r}, which is no column or index level of X. {hint}"
        )

    def __str__(self) -> str:
        unnamed = "the index" if self.in_index else f"column {self.position}"
        return ", ".join([unnamed if self.name is None else repr(self.name), *map(str, self.finer)])

    def column(self, typed: TypedTable) -> int | None:
        """Return where it stands in `typed.table`, if it does."""
        if self.in_index or typed.columns[self.position].kind == "unused":
            return None
        return typed.positions.index(self.position)

    def series(self, typed: TypedTable) -> Any:
        if not self.in_index:
            return None if typed.frame is None else plain(series_at(typed.frame, self.position))
        levels = [key for key in index_keys(typed) if key.name == self.name]
        if not levels:
            raise ValueError(f"The new rows lack the index level that the model uses: {self}")
        index: Any = typed.table.row_labels
        level = self.position if self in levels else levels[0].position
        return plain(index.get_level_values(level).to_series())

    def labels(self, typed: TypedTable) -> tuple[list[str], np.ndarray]:
        """Return the distinct cells as sorted text, and each row's place among them or -1."""
        codes = np.full(typed.table.shape[0], -1)
        if (series := self.series(typed)) is not None:
            seen, cells = is_observed(series), cells_in(series)
        elif (j := self.column(typed)) is not None:
            seen, cells = ~np.isnan(typed.table.values[:, j]), typed.table.values[:, j].tolist()
        else:
            return [], codes
        numbering: dict[Any, int] = {}
        rows = [i for i in np.flatnonzero(seen).tolist() if cells[i] == cells[i]]
        numbers = [numbering.setdefault(_hashable(cells[i]), len(numbering)) for i in rows]
        texts = [_as_text(cell) for cell in numbering]
        places = {text: k for k, text in enumerate(sorted(set(texts)))}
        codes[rows] = np.array([places[text] for text in texts], int)[numbers]
        return list(places), codes

    def times(self, typed: TypedTable) -> np.ndarray:
        """Return a number for each row that grows with its time, or NaN."""
        if self.finer:
            years = replace(self, finer=()).times(typed)
            return _days(years, {str(key.name).lower(): key.times(typed) for key in self.finer})
        j = self.column(typed)
        if j is not None and (typed.used[j].kind != "category" or typed.used[j].is_ordered):
            times = typed.table.values[:, j].astype(float)
            is_new = typed.used[j].is_ordered and times >= len(typed.used[j].levels)
            return np.where(is_new, np.nan, times)
        if (series := self.series(typed)) is None:
            return np.full(typed.table.shape[0], np.nan)
        if (floats := floats_in(series)) is not None:
            return np.where(np.isinf(floats), np.nan, floats).astype(float)
        if (array := times_in(series)) is not None:
            return seconds_in(array)
        cells, times = cells_in(series), np.full(len(series), np.nan)
        known: dict[Any, float] = {}
        for i in np.flatnonzero(is_observed(series)).tolist():
            if (cell := _hashable(cells[i])) not in known:
                known[cell] = self._as_time(cell, typed, i)
            times[i] = known[cell]
        return times

    def _as_time(self, cell: Any, typed: TypedTable, row: int) -> float:
        if isinstance(cell, Real):
            return float(cell)
        if is_time(cell) and (seconds := seconds_of(cell)) is not None:
            return seconds
        if isinstance(cell, str) and _ISO_TIME.fullmatch(cell):
            return float(seconds_in(np.array([cell], "datetime64[us]"))[0])
        if isinstance(cell, str) and cell.isdecimal() and is_time_name(self.name):
            return float(cell)
        raise ValueError(
            f"The time, {self}, cannot be ordered: {typed.table.name_row(row)} holds {cell!r}. "
            "It must hold numbers, dates or an ordered category"
        )


def _days(years: np.ndarray, finer: dict[str, np.ndarray]) -> np.ndarray:
    """Count the days of dates that are spread over several columns."""
    months = 12 * (years - 1970) + finer.get("month", 3 * finer.get("quarter", 1) - 2) - 1
    firsts = np.nan_to_num(months).clip(-1e6, 1e6).astype(np.int64).astype("datetime64[M]")
    days = np.where(np.isnan(months), np.nan, firsts.astype("datetime64[D]").astype(np.int64))
    return days + finer.get("day", 0) + finer.get("hour", 0) / 24


def index_keys(typed: TypedTable) -> list[Key]:
    names = getattr(typed.table.row_labels, "names", ())
    return [Key(k, None if name is None else str(name), True) for k, name in enumerate(names)]


def _hashable(cell: Any) -> Any:
    return cell if isinstance(cell, str | Hashable) else str(cell)


def _as_text(cell: Any) -> str:
    """A column of whole numbers turns into floats when a new row has a hole in it."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


@dataclass(frozen=True)
class Groups:
    """The rows that agree in all `keys` form a group. `labels` names the fitted ones."""

    keys: tuple[Key, ...] = ()
    labels: tuple[str, ...] = ("",)

    @classmethod
    def of(cls, typed: TypedTable, keys: Sequence[Key]) -> tuple["Groups", np.ndarray]:
        labels, codes = _joint_labels(typed, keys)
        return cls(tuple(keys), tuple(labels)), codes

    def codes(self, typed: TypedTable) -> np.ndarray:
        """Number the groups of new rows, the unseen after the fitted ones. No group is -1."""
        labels, codes = _joint_labels(typed, self.keys)
        known = {label: k for k, label in enumerate(self.labels)}
        return np.array([*(known.setdefault(label, len(known)) for label in labels), -1])[codes]

    def __str__(self) -> str:
        return " and ".join(map(str, self.keys))


def _joint_labels(typed: TypedTable, keys: Sequence[Key]) -> tuple[list[str], np.ndarray]:
    if not keys:
        return [""], np.zeros(typed.table.shape[0], int)
    labels, codes = keys[0].labels(typed)
    for key in keys[1:]:
        more, further = key.labels(typed)
        seen = (codes >= 0) & (further >= 0)
        pairs, places = np.unique((codes * len(more) + further)[seen], return_inverse=True)
        labels = [repr((labels[k // len(more)], more[k % len(more)])) for k in pairs.tolist()]
        codes = np.full(len(seen), -1)
        codes[seen] = places
    return labels, codes
