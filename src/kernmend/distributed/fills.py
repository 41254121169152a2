"""Fill a Dask frame or array lazily. The fills do not depend on its partitions."""

import pickle
from collections.abc import Callable
from functools import cached_property
from typing import Any
from uuid import uuid4

import numpy as np
from dask import delayed
from dask.delayed import Delayed

from kernmend._core.resources import Resources
from kernmend._core.types import MemoryLimit
from kernmend._models.fills import fit_for_new_rows
from kernmend._models.panel.keys import Key
from kernmend._models.sampling import for_pieces, keys_in_use, sample_size
from kernmend._models.table import FittedTable
from kernmend._tables.containers import is_pandas
from kernmend._tables.kinds import TypedTable, as_typed_table
from kernmend.distributed.partitions import (
    collection_like,
    delivered,
    group_hashes,
    in_partition,
    is_frame,
    partitions_of,
    rows_at,
    split_by,
    stacked,
)
from kernmend.distributed.sample import Sample

# The fills of some rows, or of the fitted ones for None, and their deviations if they are wanted.
Tables = tuple[Any, ...]
Fill = Callable[[FittedTable, TypedTable | None], Tables]


def lazy_fills(
    X: Any,
    fitted: FittedTable,
    fill: Fill,
    with_std: bool,
    check_input: bool,
    memory_limit: MemoryLimit | None,
) -> Tables:
    """Return what `fill` does for all rows of X, which may be the `Sample` that was fitted."""
    sample, X = (X, X.source) if isinstance(X, Sample) else (None, X)
    parts = partitions_of(X, "new")
    metas, retyped = _metas(X, fitted)
    metas = metas[: 1 + with_std]
    if sample is not None and sample.is_whole:
        whole, starts = fill(fitted, None), np.cumsum([0, *sample.lengths])
        filled = [
            _in_graph(tuple(rows_at(each, slice(*starts[i : i + 2])) for each in whole))
            for i in range(len(parts))
        ]
    else:
        fit_for_new_rows(fitted, with_std)
        # As a part of the graph, it reaches each worker once and outlives any of them.
        model = _in_graph(_Model(fitted, fill, check_input, memory_limit))
        if keys_in_use(fitted) is None:
            filled = [delayed(_filled)(part, model, i) for i, part in enumerate(parts)]
        else:
            filled = _filled_by_group(parts, model)
    results = []
    for k, meta in enumerate(metas):
        types = _in_graph((k, meta, retyped))
        own = [delayed(_finished)(*each, types) for each in zip(parts, filled, strict=True)]
        results.append(collection_like(X, own, meta))
    return tuple(results)


def _in_graph(value: Any) -> Delayed:
    return delayed(value, name=f"kernmend-{uuid4().hex}", traverse=False)


class _Model:
    """Travels as bytes, and is opened once on each worker."""

    def __init__(
        self, fitted: FittedTable, fill: Fill, check_input: bool, memory_limit: MemoryLimit | None
    ) -> None:
        parts = dict(for_pieces(fitted).parts)
        core = fitted.typed, fitted.options, fitted.resources.seed, memory_limit, parts
        self._packed = pickle.dumps((core, fill, check_input))

    def __getstate__(self) -> dict[str, bytes]:
        return {"_packed": self._packed}

    def __sizeof__(self) -> int:
        return 2 * len(self._packed)

    @cached_property
    def _opened(self) -> tuple[FittedTable, Fill, bool]:
        (typed, options, seed, memory_limit, parts), fill, check_input = pickle.loads(self._packed)
        resources = Resources.of(seed, 1, memory_limit)
        return FittedTable(typed, options, resources, parts), fill, check_input

    @property
    def fitted(self) -> FittedTable:
        return self._opened[0]

    @cached_property
    def keys(self) -> tuple[Key, ...]:
        return keys_in_use(self.fitted) or ()

    @cached_property
    def _fitted_hashes(self) -> np.ndarray:
        return np.sort(group_hashes(self.keys, self.fitted.typed))

    def fitted_share(self, hashes: np.ndarray) -> np.ndarray:
        """Return the share of the fitted rows that are in each of these groups."""
        own = self._fitted_hashes
        return (own.searchsorted(hashes, "right") - own.searchsorted(hashes)) / len(own)

    def read(self, rows: Any, check_input: bool = True) -> TypedTable:
        fitted, _, checks = self._opened
        return as_typed_table(rows, like=fitted.typed.columns, check_input=checks and check_input)

    def fill(self, rows: TypedTable) -> Tables:
        return self._opened[1](self.fitted, rows)


def _filled(part: Any, model: _Model, number: int) -> Tables | None:
    with in_partition(number):
        return model.fill(model.read(part)) if len(part) else None


def _filled_by_group(parts: list[Delayed], model: Delayed) -> list[Delayed]:
    """Deal the groups into batches that only the rows decide, fill those, and send rows back."""
    ends = delayed(np.cumsum)([delayed(len)(part) for part in parts])
    dealt = [delayed(_dealt)(part, model, i, ends) for i, part in enumerate(parts)]
    filled = [delayed(_filled_batches)(pieces, model) for pieces in delivered(dealt)]
    return [delayed(_in_order)(pieces) for pieces in delivered(filled)]


def _dealt(part: Any, model: _Model, number: int, ends: np.ndarray) -> list[tuple]:
    """Return pieces (address, batch, partition, places, rows).

    A group that outgrows a batch is cut: by time, or else as often as its fitted rows suggest.
    """
    if not len(part):
        return []
    panel, size = model.fitted.panel, sample_size(len(model.fitted.typed.columns))
    n_batches = -(-int(ends[-1]) // size)
    with in_partition(number):
        hashes = group_hashes(model.keys, typed := model.read(part))
        if panel is not None and panel.time is not None:
            cuts = np.nan_to_num(panel.clock(typed) // size).clip(-(2**62), 2**62)
        else:
            n_cuts = np.maximum(n_batches * model.fitted_share(hashes), 1).astype(int)
            cuts = np.arange(ends[number] - len(part), ends[number]) % n_cuts
    hashes += cuts.astype(np.int64).view(np.uint64)
    batches = split_by(hashes % np.uint64(n_batches))
    return [(batch % len(ends), batch, number, at, rows_at(part, at)) for batch, at in batches]


def _filled_batches(pieces: list[tuple], model: _Model) -> list[tuple]:
    """Return pieces (partition, places, tables)."""
    filled, pieces = [], sorted(pieces, key=lambda piece: piece[:3])
    for _, chosen in split_by(np.array([piece[1] for piece in pieces], int)):
        numbers, places, rows = zip(*(pieces[k][2:] for k in chosen), strict=True)
        tables, start = model.fill(model.read(stacked(rows), check_input=False)), 0
        for number, at in zip(numbers, places, strict=True):
            own = slice(start, start := start + len(at))
            filled.append((number, at, [rows_at(table, own) for table in tables]))
    return filled


def _in_order(pieces: list[tuple]) -> Tables | None:
    if not pieces:
        return None
    _, places, tables = zip(*pieces, strict=True)
    order = np.argsort(np.concatenate(places))
    return tuple(rows_at(stacked(each), order) for each in zip(*tables, strict=True))


def _metas(X: Any, fitted: FittedTable) -> tuple[Tables, list[int]]:
    """Return the fills and the deviations of no rows, and the columns whose type must widen.

    Columns that do not match the model's are refused here, before anything is computed.
    """
    meta, columns = X._meta, fitted.typed.columns
    if not is_frame(X):
        as_typed_table(np.full((1, X.shape[1]), np.nan), like=columns, name="new")
        meta = np.empty((0, 0), np.float32 if X.dtype == np.float32 else float)
        return (meta, meta), []
    from dask.dataframe.utils import has_known_categories

    blank = as_typed_table(meta.reset_index(drop=True).reindex([0]), like=columns, name="new")
    meta, retyped = meta.copy(), []
    for column, j in zip(columns, blank.places or range(len(columns)), strict=True):
        own = meta.iloc[:, j]
        if own.dtype == "category" and has_known_categories(own):
            levels = [level for level in column.levels if level not in own.cat.categories]
            own = own.cat.add_categories(levels) if levels else own
        elif column.kind == "real" and own.dtype.kind in "iub" and hasattr(own.dtype, "na_value"):
            own = own.astype(float)
        elif column.kind in ("category", "time") and own.dtype.kind == "f":
            own = own.astype(object)
        else:
            continue
        meta.isetitem(j, own)
        retyped.append(j)
    std = type(meta)(index=meta.index, columns=meta.columns, dtype=fitted.typed.table.values.dtype)
    return (meta, std), retyped


def _finished(part: Any, tables: Tables | None, types: tuple[int, Any, list[int]]) -> Any:
    """Give a table the index of its partition, and types that its own holes did not decide."""
    k, meta, retyped = types
    if not is_pandas(part):
        return np.asarray(part if tables is None else tables[k], meta.dtype)
    table = ((part, meta) if tables is None else tables)[k].reset_index(drop=True)
    for j, (own, found) in enumerate(zip(part.dtypes, table.dtypes, strict=True)):
        if k or j in retyped:
            cells = table.iloc[:, j]
            cells = cells.astype(object) if found == "category" else cells  # their order counts
            table.isetitem(j, cells.astype(meta.dtypes.iloc[j]))
        elif own != found and own != "category":
            table.isetitem(j, table.iloc[:, j].astype(own))
    return table.set_axis(part.index)
