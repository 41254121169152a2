"""A Dask frame or array as a list of partitions with whole rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from itertools import chain
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed

from kernmend._core.matrices.base import bands
from kernmend._models.panel.keys import Key
from kernmend._tables.containers import is_pandas
from kernmend._tables.kinds import TypedTable

# An odd factor mixes one number into the next.
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_BRANCHES = 16


def is_frame(X: Any) -> bool:
    return hasattr(X, "divisions")


def partitions_of(X: Any, name: str) -> list[Delayed]:
    if X.ndim != 2:
        raise ValueError(f"{name} must be a 2-D table; got a Dask {type(X).__name__} of {X.ndim}-D")
    if is_frame(X):
        parts = X.to_delayed()
        # The optimiser may join small files.
        return parts if len(parts) == X.npartitions else X.to_delayed(optimize_graph=False)
    if np.isnan(X.shape[1]):
        raise ValueError(f"the width of {name} is unknown; call {name}.compute_chunk_sizes() first")
    return list(X.rechunk({1: -1}).to_delayed()[:, 0])


def collection_like(X: Any, parts: list[Delayed], meta: Any) -> Any:
    """Return the parts with the partitions of X. `meta` is a part without rows."""
    if is_frame(X):
        from dask.dataframe import from_delayed

        with dask.config.set({"dataframe.convert-string": False}):
            divisions = X.divisions if X.known_divisions else None
            return from_delayed(parts, meta, divisions, verify_meta=False)
    from dask import array

    heights = zip(parts, X.chunks[0], strict=True)
    blocks = [array.from_delayed(part, (n, X.shape[1]), meta=meta) for part, n in heights]
    return array.concatenate(blocks).rechunk({1: X.chunks[1]})


def rows_at(part: Any, places: np.ndarray | slice) -> Any:
    return part.iloc[places] if is_pandas(part) else part[places]


def stacked(parts: Sequence[Any]) -> Any:
    """Categories that differ between the parts are joined."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if not is_pandas(parts[0]):
        return (np.ma if np.ma.isMaskedArray(parts[0]) else np).concatenate(parts)
    from dask.dataframe.dispatch import concat

    return concat(parts, uniform=True)


def split_by(numbers: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct number, and its ascending places."""
    order = np.argsort(numbers, kind="stable")
    distinct, starts = np.unique(numbers[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts)[1:], strict=True)


def group_hashes(keys: Sequence[Key], typed: TypedTable) -> np.ndarray:
    """Return a number for each row's group that is the same in every partition and process."""
    hashes = np.zeros(typed.table.shape[0], np.uint64)
    for key in keys:
        labels, codes = key.labels(typed)
        digests = (blake2b(x.encode(errors="replace"), digest_size=8).digest() for x in labels)
        hashes = hashes * _MIXER + np.frombuffer(b"".join([*digests, bytes(8)]), "<u8")[codes]
    return hashes


@contextmanager
def in_partition(number: int) -> Iterator[None]:
    """Let an error say where its row is, as each partition may count its own from 0."""
    try:
        yield
    except (ValueError, TypeError) as error:
        error.args = (f"In partition {number}: {error}",)
        raise


def delivered(held: list[Delayed], first: int = 0) -> list[Delayed]:
    """Sort lists of tuples so that list i gets those that start with i, in n log n tasks."""
    if len(held) == 1:
        return held
    result = []
    for span in bands(len(held), -(-len(held) // _BRANCHES)):
        start, size = first + span.start, span.stop - span.start
        chosen = [dask.delayed(_addressed)(each, start, start + size) for each in held]
        result += delivered([dask.delayed(_joined)(*chosen[k::size]) for k in range(size)], start)
    return result


def _addressed(items: list[tuple], start: int, stop: int) -> list[tuple]:
    return [item for item in items if start <= item[0] < stop]


def _joined(*lists: list[tuple]) -> list[tuple]:
    return list(chain(*lists))
