"""Draw the rows to fit on from a Dask frame or array, whatever its partitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed

from kernmend._core.resources import Resources
from kernmend._models.options import FitOptions
from kernmend._models.panel.keys import Groups, Key
from kernmend._models.panel.search import is_auto, is_named, is_owner_name
from kernmend._models.sampling import sample_size, sampled_groups, sampled_rows
from kernmend._models.table import FittedTable
from kernmend._tables.containers import is_pandas
from kernmend._tables.kinds import Column, as_typed_table
from kernmend.distributed.partitions import (
    group_hashes,
    in_partition,
    partitions_of,
    rows_at,
    stacked,
)

# Groups and time show in runs of consecutive rows, where rows drawn one by one would hide them.
_RUNS = 50
_ENOUGH_ROWS = 5


@dataclass(frozen=True)
class Sample:
    """Some `rows` of a `source`, whose partitions have these `lengths`."""

    rows: Any
    source: Any
    lengths: tuple[int, ...]

    @property
    def is_whole(self) -> bool:
        return len(self.rows) == sum(self.lengths)


def draw_sample(X: Any, options: FitOptions, resources: Resources) -> Sample:
    """Return all rows if they are few; else whole groups, runs of a few long series, or a draw."""
    parts, width, rng = partitions_of(X, "X"), X.shape[1], resources.rng("rows to fit")
    lengths, are_counted = zip(*dask.compute(*map(dask.delayed(_length), parts)), strict=True)
    starts, size = np.cumsum([0, *lengths]), sample_size(width)

    def fetch(*draws: np.ndarray) -> list[Any]:
        tables = map(stacked, dask.compute(*(_pieces(parts, starts, each) for each in draws)))
        # An index that starts again in each partition would pass for a group.
        return [
            table.set_axis(positions) if all(are_counted) else table
            for table, positions in zip(tables, draws, strict=True)
        ]

    drawn = sampled_rows(n := int(starts[-1]), width, rng)
    if n <= size or (options.group is None and options.time is None):
        return Sample(fetch(drawn)[0], X, lengths)
    firsts = np.linspace(0, n - size // _RUNS, _RUNS).astype(int)
    rows, runs = fetch(drawn, np.add.outer(firsts, np.arange(size // _RUNS)).ravel())
    typed = as_typed_table(runs, drop_empty=True, check_input=False)
    keys, is_series = _structure(FittedTable(typed, options, resources.quiet()))
    if is_series and 2 * len(Groups.of(typed, keys)[0].labels) <= _RUNS:
        return Sample(runs, X, lengths)
    hasher = _Hasher(keys, typed.columns)
    # A draw of rows reaches more groups, and without a time a few rows of each are enough.
    if is_series or (keys and _ENOUGH_ROWS * len(np.unique(hasher(rows))) > size):
        hashes = [dask.delayed(hasher.of_partition)(part, i) for i, part in enumerate(parts)]
        (rows,) = fetch(_whole_groups(hashes, starts, width, rng))
    return Sample(rows, X, lengths)


def _length(part: Any) -> tuple[int, bool]:
    """Also say whether it is a frame whose index just counts its rows from 0."""
    index = part.index if is_pandas(part) else None
    is_plain = index is not None and index.names == [None] and index.dtype.kind == "i"
    return len(part), is_plain and np.array_equal(index, np.arange(len(part)))  # type: ignore[arg-type]


def _pieces(parts: list[Delayed], starts: np.ndarray, positions: np.ndarray) -> list[Delayed]:
    own = np.split(positions, positions.searchsorted(starts[1:-1]))
    return [dask.delayed(rows_at)(part, own[i] - starts[i]) for i, part in enumerate(parts)]


def _structure(fitted: FittedTable) -> tuple[Sequence[Key], bool]:
    """Return the keys of the groups, and whether a time orders the rows."""
    typed, group, time = fitted.typed, fitted.options.group, fitted.options.time
    is_series = is_named(time) or (fitted.panel is not None and fitted.panel.time is not None)
    if is_named(group):
        labels = group if isinstance(group, list) else [group]
        return [Key.named(typed, label, "group") for label in labels], is_series
    if fitted.panel is not None and fitted.panel.groups.keys:
        return fitted.panel.groups.keys, is_series
    # In a table that is sorted by time, no run need hold two rows of one owner.
    owners = [Key(j, c.name) for j, c in enumerate(typed.columns) if is_owner_name(c.name)]
    return owners[:1] if is_auto(group) and not is_series else [], is_series


class _Hasher:
    """Dask would search plain arguments for its own objects."""

    def __init__(self, keys: Sequence[Key], columns: Sequence[Column]) -> None:
        self._keys, self._columns = keys, columns

    def __call__(self, rows: Any) -> np.ndarray:
        return group_hashes(self._keys, as_typed_table(rows, like=self._columns, check_input=False))

    def of_partition(self, part: Any, number: int) -> np.ndarray:
        with in_partition(number):
            return self(part) if len(part) else np.empty(0, np.uint64)


def _whole_groups(
    hashes: list[Delayed], starts: np.ndarray, width: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the positions of a sample of the groups. Those with the least hashes can be drawn."""
    size = sample_size(width)
    counted = dask.compute(*(dask.delayed(_least)(each, size) for each in hashes))
    groups = np.unique(np.concatenate([own for own, _ in counted]))[:size]
    sizes, earlier = np.zeros(len(groups), int), []
    for own, counts in counted:
        places = groups.searchsorted(own[own <= groups[-1]])
        earlier.append((places, sizes[places]))
        sizes[places] += counts[: len(places)]
    first, last = sampled_groups(sizes, width, rng)
    chosen = []
    for each, (places, before) in zip(hashes, earlier, strict=True):
        spans = np.array([first[places], last[places]]) - before
        is_drawn = spans[1] > spans[0]
        chosen.append(dask.delayed(_members)(each, groups[places][is_drawn], *spans[:, is_drawn]))
    return np.concatenate([own + starts[i] for i, own in enumerate(dask.compute(*chosen))])


def _least(hashes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    distinct, counts = np.unique(hashes, return_counts=True)
    return distinct[:size], counts[:size]


def _members(
    hashes: np.ndarray, groups: np.ndarray, first: np.ndarray, last: np.ndarray
) -> np.ndarray:
    """Return the rows of these groups that rank from `first` to before `last` in their own."""
    rows = np.flatnonzero(np.isin(hashes, groups))
    rows = rows[np.argsort(hashes[rows], kind="stable")]
    own = groups.searchsorted(hashes[rows])
    ranks = np.arange(len(rows)) - own.searchsorted(own)
    return np.sort(rows[(first[own] <= ranks) & (ranks < last[own])])
