"""Fit a file that is too large to hold on a sample of its rows, and fill it block by block."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import kernmend as km
from kernmend._models.panel.keys import Key, index_keys
from kernmend._models.panel.search import find_structure, is_auto, is_owner_name
from kernmend._models.sampling import for_pieces, keys_in_use, sampled_groups
from kernmend._tables.kinds import TypedTable, as_typed_table
from kernmend.cli.framing import Framing
from kernmend.io import Dataset
from kernmend.io.large.base import LargeFile

Keys = tuple[tuple[Key, ...], Key | None]  # of the group, and of the time
Fill = Callable[[pd.DataFrame], pd.DataFrame]

_MARGIN_SHARE = 16  # A block that cuts a group also sees 1/16 of its length on either side.


@dataclass
class LargeTable:
    """A large file, and the `sample` by which its blocks are read and framed."""

    file: LargeFile
    sample: Dataset
    framing: Framing
    _orders: dict[Keys, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def frames(self) -> Iterator[tuple[Dataset, pd.DataFrame]]:
        for k, block in enumerate(self.file.blocks(self.sample)):
            start = k * self.file.height
            yield block, self.framing.frame(block, pd.RangeIndex(start, start + len(block.values)))

    def fit(
        self, fit: Callable[[pd.DataFrame], km.TableModel], frame: pd.DataFrame, options: Any
    ) -> km.TableModel:
        """Fit whole groups where they help, and else the sample's `frame` of scattered rows."""
        typed = as_typed_table(frame, drop_empty=True, check_input=False)
        if options.get("missing") != "low" and (keys := self._likely_keys(typed, options)):
            order, starts = self._order(keys, typed)
            rng = np.random.default_rng(options.get("random_state", 0))
            first, last = sampled_groups(np.diff(starts), self.file.n_columns, rng)
            spans = np.column_stack([first, last])[last > first] + starts[:-1, None][last > first]
            rows = np.concatenate([order[start:stop] for start, stop in spans])
            table, rows = self.file.sample(rows, self.sample)
            model = fit(self.framing.frame(table, rows))
            if keys_in_use(model._fitted) is not None:
                return model
        return fit(frame)

    def filled(
        self, model: km.TableModel, fill: Fill, scratch: Callable[[], Path]
    ) -> Iterator[tuple[Dataset, pd.DataFrame, pd.DataFrame]]:
        """Yield each block, its frame, and what `fill` makes of those rows."""
        fitted = model._fitted = for_pieces(model._fitted.dense)
        if (keys := keys_in_use(fitted)) is None:
            yield from ((block, frame, fill(frame)) for block, frame in self.frames())
            return
        order = self._order((keys, fitted.panel.time if fitted.panel else None), fitted.typed)
        self._fill_in_order(*order, fill, folder := scratch())
        for k, (block, frame) in enumerate(self.frames()):
            yield block, frame, _collected(folder / f"block{k}")

    def _fill_in_order(
        self, order: np.ndarray, starts: np.ndarray, fill: Fill, folder: Path
    ) -> None:
        """Sort the rows into parts on disk, fill each, and sort the fills back into blocks."""
        height, n, ranks = self.file.height, len(order), np.empty_like(order)
        ranks[order], cuts = np.arange(n), np.arange(0, n, height)
        ends, margin = np.minimum(cuts + height, n), height // _MARGIN_SHARE
        lows = np.maximum(starts[starts.searchsorted(cuts, "right") - 1], cuts - margin)
        highs = np.minimum(starts[starts.searchsorted(ends)], ends + margin)
        for start, (_, frame) in zip(cuts, self.frames(), strict=True):
            own = ranks[start : start + height]
            for k, (low, high) in enumerate(zip(lows, highs, strict=True)):
                rows = np.flatnonzero((own >= low) & (own < high))
                _put(folder / f"part{k}", own[rows], frame, rows)
        for k, (cut, end) in enumerate(zip(cuts, ends, strict=True)):
            filled, rows = fill(_collected(folder / f"part{k}")), order[cut:end]
            for block in np.unique(rows // height):
                at = np.flatnonzero(rows // height == block)
                _put(folder / f"block{block}", rows[at], filled, at + cut - lows[k])

    def _likely_keys(self, typed: TypedTable, options: dict[str, Any]) -> Keys | None:
        """Scattered rows show large groups, and the first rows show small ones if they are sorted.

        Small groups that are spread over the file show in neither, but may have a telling name.
        """
        group, time = options.get("group", "auto"), options.get("time", "auto")
        head = as_typed_table(next(self.frames())[1], like=typed.columns, check_input=False)
        past_only = options.get("past_only", False)
        found = [find_structure(rows, group, time, past_only) for rows in (head, typed)]
        best = max(filter(None, found), key=lambda each: bool(each.groups.keys), default=None)
        if best and best.groups.keys:
            return best.groups.keys, best.time
        keys = [*index_keys(typed), *(Key(j, c.name) for j, c in enumerate(typed.columns))]
        owners = tuple(key for key in keys if is_auto(group) and is_owner_name(key.name))
        owned = owners[:1], best.time if best else None
        if owners:  # Even a thin sample has two rows of some owner, unless most have only one.
            labels, codes = owners[0].labels(typed)
            if len(labels) < (codes >= 0).sum() and _has_repeats(self._order(owned, typed)[1]):
                return owned
        return ((), best.time) if best else None

    def _order(self, keys: Keys, like: TypedTable) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows by group and time, and where each group starts, and the last ends."""
        if keys not in self._orders:
            n, height, (group, time) = self.file.n_rows, self.file.height, keys
            codes, times = np.zeros(n, np.uint64), np.zeros(n if time else 0)
            for start, (_, frame) in zip(range(0, n, height), self.frames(), strict=True):
                typed = as_typed_table(frame, like=like.columns, check_input=False)
                own = codes[start : start + height]
                for labels, places in (key.labels(typed) for key in group):
                    hashes = pd.util.hash_array(np.array([*labels, ""], object), categorize=False)
                    own[:] = pd.util.hash_array(own) ^ hashes[places]
                if time:
                    times[start : start + height] = time.times(typed)
            order = np.lexsort((times, codes) if time else (codes,))
            codes = codes[order]
            starts = np.flatnonzero(np.concatenate([[True], codes[1:] != codes[:-1], [True]]))
            self._orders = {keys: (order, starts)}
        return self._orders[keys]


def _has_repeats(starts: np.ndarray) -> bool:
    return bool(len(starts) < starts[-1] * 0.7)


def _put(path: Path, ranks: np.ndarray, frame: pd.DataFrame, rows: np.ndarray) -> None:
    if len(rows):
        with open(path, "ab") as file:
            pickle.dump((ranks, frame.iloc[rows]), file)


def _collected(path: Path) -> pd.DataFrame:
    """Return the rows that this run has put into a file, by their ranks, and remove it."""
    pieces, size = [], path.stat().st_size
    with open(path, "rb") as file:
        while file.tell() < size:
            pieces.append(pickle.load(file))
    path.unlink()
    ranks, frames = zip(*pieces, strict=True)
    return pd.concat(frames).iloc[np.concatenate(ranks).argsort()]
