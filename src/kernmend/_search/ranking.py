"""Each row's most similar others, exactly and without an n x n matrix."""

from collections.abc import Callable
from functools import partial

import numpy as np

from kernmend._core.matrices.base import Share, SymmetricMatrix, bands
from kernmend._core.matrices.survey import Survey
from kernmend._core.memory import require_memory
from kernmend._ext.tile_passes import keep_largest

Ranking = tuple[np.ndarray, np.ndarray]
BYTES_PER_NEIGHBOUR = 64
NO_ROWS = np.empty(0, np.intp)

_TILE = 1024


def blank_rows(found: Survey) -> np.ndarray:
    """Return the rows of a matrix that are unknown in every pair."""
    n = len(found.unknown_per_row)
    return np.flatnonzero(found.unknown_per_row >= max(n - 1, 1))


def largest_per_row(
    matrix: SymmetricMatrix,
    k: int,
    last: np.ndarray = NO_ROWS,
    step: Callable[[], object] | None = None,
) -> Ranking:
    """Return the columns and values of each row's k largest off-diagonal entries.

    NaN follows every number, and the columns `last`, which ascend, follow all others. `step` is
    called after each tile.
    """
    needed = BYTES_PER_NEIGHBOUR * matrix.n * k
    require_memory(needed, None, f"A list of {k:,} neighbours per row", "lower k")
    scan = partial(_scan, n=matrix.n, k=k, dtype=matrix.dtype, last=last, step=step)
    parts = matrix.map_shares(scan)
    indices, values = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
    found = best_first(indices, values, k)
    return _with_last(*found, np.arange(matrix.n), matrix.n, last, matrix.columns)


def _scan(
    share: Share,
    *,
    n: int,
    k: int,
    dtype: np.dtype,
    last: np.ndarray,
    step: Callable[[], object] | None,
) -> Ranking:
    indices, values = np.full((n, k), n, np.intp), np.full((n, k), -np.inf, dtype)
    for rows, columns, tile in share.tiles():
        sides = [(rows, columns, tile), (columns, rows, tile.T)][: 1 + (rows != columns)]
        for down, across, entries in sides:
            entries = _without(entries, across, last)
            keep_largest(entries, down.start, across.start, values, indices, share.n_threads)
        if step is not None:
            step()
    return indices, values


def largest_in_tiles(
    tile: Callable[[slice, slice], np.ndarray],
    queries: range,
    n_candidates: int,
    k: int,
    n_threads: int,
    last: np.ndarray = NO_ROWS,
    shape: tuple[int, int] = (_TILE, _TILE),
) -> Ranking:
    """Like `largest_per_row`, for some rows against the first columns, in tiles of that shape."""
    spans = [
        slice(queries.start + b.start, queries.start + b.stop)
        for b in bands(len(queries), shape[0])
    ]
    parts = []
    for rows in spans:
        indices, values = np.full((rows.stop - rows.start, k), n_candidates, np.intp), None
        # The kernel takes a row's number for that of its heap, so the columns' move with it.
        indices -= rows.start
        for columns in bands(n_candidates, shape[1]):
            entries = _without(tile(rows, columns), columns, last)
            if values is None:
                values = np.full(indices.shape, -np.inf, entries.dtype)
            keep_largest(entries, 0, columns.start - rows.start, values, indices, n_threads)
        assert values is not None
        parts.append(best_first(indices + rows.start, values, k))

    def entries_at(chosen: np.ndarray) -> np.ndarray:
        return np.vstack([tile(rows, slice(0, n_candidates))[:, chosen] for rows in spans])

    indices, values = (np.vstack(arrays) for arrays in zip(*parts, strict=True))
    return _with_last(indices, values, np.array(queries), n_candidates, last, entries_at)


def _without(tile: np.ndarray, columns: slice, last: np.ndarray) -> np.ndarray:
    hidden = last[slice(*last.searchsorted([columns.start, columns.stop]))]
    if len(hidden):
        tile = tile.copy()
        tile[:, hidden - columns.start] = np.nan
    return tile


def best_first(indices: np.ndarray, values: np.ndarray, k: int) -> Ranking:
    order = np.lexsort((indices, -values))[:, :k]
    values[np.isneginf(values)] = np.nan
    return np.take_along_axis(indices, order, 1), np.take_along_axis(values, order, 1)


def _with_last(
    indices: np.ndarray,
    values: np.ndarray,
    queries: np.ndarray,
    n: int,
    last: np.ndarray,
    entries_at: Callable[[np.ndarray], np.ndarray],
) -> Ranking:
    """Redo the places that ran out of numbers: first undefined pairs, then the columns `last`."""
    k = indices.shape[1]
    others, tail = np.setdiff1d(np.arange(n), last)[: 2 * k + 1], last[: k + 1]
    short = np.flatnonzero(np.isin(indices, last).any(axis=1))
    entries = entries_at(tail) if len(short) and len(others) <= k else None
    for i in short:
        known = np.count_nonzero(~np.isnan(values[i]))
        spare = others[~np.isin(others, [queries[i], *indices[i, :known]])][: k - known]
        stop = known + len(spare)
        indices[i, known:stop] = spare
        if entries is not None:
            places = np.argsort(-entries[i], kind="stable")
            places = places[tail[places] != queries[i]][: k - stop]
            indices[i, stop:], values[i, stop:] = tail[places], entries[i, places]
    return indices, values
