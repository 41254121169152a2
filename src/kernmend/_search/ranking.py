"""Each row's most similar others, exactly and without an n x n matrix."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from kernmend._core.matrices.base import (
    Share,
    SymmetricMatrix,
    TileSource,
    bands,
    length,
    upper_grid,
)
from kernmend._core.matrices.computed import ComputedMatrix, compute_tile
from kernmend._core.matrices.survey import Survey
from kernmend._core.memory import require_memory
from kernmend._core.progress import Progress
from kernmend._ext.tile_passes import keep_largest

Ranking = tuple[np.ndarray, np.ndarray]
BYTES_PER_NEIGHBOUR = 64
NO_ROWS = np.empty(0, np.intp)


def blank_rows(found: Survey) -> np.ndarray:
    """Return the rows of a matrix that are unknown in every pair."""
    n = len(found.unknown_per_row)
    return np.flatnonzero(found.unknown_per_row >= max(n - 1, 1))


def most_similar(
    source: TileSource,
    queries: range,
    n_candidates: int,
    k: int,
    shape: tuple[int, int],
    n_threads: int,
    progress: Progress,
    last: np.ndarray = NO_ROWS,
) -> Ranking:
    """Like `largest_per_row`, for some rows of a source against its first, in tiles of a shape."""
    if queries == range(source.n) and shape[0] == shape[1]:  # Each tile serves twice.
        matrix = ComputedMatrix(source, n_threads, tile_size=shape[0])
        share = 1 / len(upper_grid(source.n, shape[0]))
        return largest_per_row(matrix, k, last, lambda: progress.advance(share))

    def tile(rows: slice, columns: slice) -> np.ndarray:
        progress.advance(length(rows) * length(columns) / (len(queries) * n_candidates))
        return compute_tile(source, rows, columns, n_threads)

    return largest_in_tiles(tile, queries, n_candidates, k, shape, source.dtype, n_threads, last)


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
    shape: tuple[int, int],
    dtype: DTypeLike = float,
    n_threads: int = 1,
    last: np.ndarray = NO_ROWS,
) -> Ranking:
    """Like `most_similar`, for a function that gives tiles of that `dtype`."""
    spans = [slice(top, min(top + shape[0], queries.stop)) for top in queries[:: shape[0]]]
    parts = []
    for rows in spans:
        # The kernel takes a row's number for that of its heap, so the columns' move with it.
        indices = np.full((length(rows), k), n_candidates - rows.start, np.intp)
        values = np.full(indices.shape, -np.inf, dtype)
        for columns in bands(n_candidates, shape[1]):
            entries = _without(tile(rows, columns), columns, last)
            keep_largest(entries, 0, columns.start - rows.start, values, indices, n_threads)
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


def nearest_others(rows: np.ndarray, found: np.ndarray, squares: np.ndarray, k: int) -> Ranking:
    """Of what was `found` for some rows, keep the k others at the least squared distances."""
    found, closeness = best_first(found, np.where(found == rows[:, None], -np.inf, -squares), k)
    return found, -closeness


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
