"""Bounds for the factored method: an augmented Lagrangian with sparse multipliers."""

import math
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from kernmend._core.conjugate_gradients import dot_columns
from kernmend._core.linalg import team_matmul
from kernmend._core.matrices.base import upper_grid
from kernmend._core.memory import require_memory
from kernmend._repair.solving.repair import Anchor, Repair, plan_repair
from kernmend._repair.statement.box import Box
from kernmend._repair.statement.entries import Entries

BYTES_PER_BOUND = 280
_LEAST_ROOM = 2**20
_FIRST_PENALTY = 6.0
_PENALTY_PER_ROWS = 0.3
_LARGEST_PENALTY = 1e4


class BoundPenalty:
    """The entries that are at or near a bound, with their multipliers."""

    def __init__(self, box: Box, n_threads: int) -> None:
        self.box, self.n_threads = box, n_threads
        self.is_needed = box.can_bind or box.has_inequalities
        self.penalty = _FIRST_PENALTY
        self.unlisted = 0.0  # the norm of the violations that the last scan had no room for
        self.assign(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))

    def assign(self, rows: np.ndarray, columns: np.ndarray, multipliers: np.ndarray) -> None:
        self.entries, self.multipliers = Entries.of(self.box, rows, columns), multipliers

    def push(self, values: np.ndarray) -> np.ndarray:
        """The force on each entry, which is also the next estimate of its multiplier."""
        return self.entries.multipliers(values, self.multipliers, self.penalty)

    def residual(self, values: np.ndarray) -> float:
        """How far the entries are from the bounds that press on them, or are broken."""
        gap = (self.push(values) - self.multipliers) / self.penalty
        return self.entries.dot(gap, gap) ** 0.5

    def stiffness(self, values: np.ndarray) -> np.ndarray:
        """How much the penalty adds to each row's curvature, relative to the data term."""
        pressed, n = self.push(values) != 0, self.box.n
        rows, columns = self.entries.rows[pressed], self.entries.columns[pressed]
        return self.penalty / n * (np.bincount(rows, None, n) + np.bincount(columns, None, n))

    def stiffen(self, factor: float, rank: int) -> None:
        # The more rows there are to a column, the less a force moves one entry.
        least = max(_FIRST_PENALTY, _PENALTY_PER_ROWS * self.box.n / rank)
        self.penalty = min(max(factor * self.penalty, least), _LARGEST_PENALTY)

    def plan_repair(
        self, factor: np.ndarray, values: np.ndarray, anchor: Anchor | None, norm: float
    ) -> tuple[Repair, np.ndarray | None]:
        """Plan the repair of V V' from its listed `values`, and a column for V if that helps."""
        box, entries = self.box, self.entries
        diagonal = np.einsum("ij,ij->i", factor, factor).astype(float)
        diagonal[box.pinned] = box.diagonal[box.pinned, 0]
        broken = np.flatnonzero((values < entries.lower) | (values > entries.upper))
        entries, values = entries.select(broken), values[broken]
        # Rows at a bound are often outliers, which hold little of the norm. This is their share
        # where the columns are orthogonal, as they nearly are.
        squares = (
            np.einsum("ij,ij,j->i", factor, factor, dot_columns(factor, factor))
            if broken.size
            else diagonal
        )
        plan = partial(plan_repair, box, norm=norm, row_squares=squares.astype(float))
        plain = plan(anchor, diagonal, entries, values)
        if box.rows_excluding_zero.size or self._upper_binds or not broken.size:
            return plain, None
        # With lower bounds alone, adding c c' mends them all and keeps the matrix PSD.
        column = _lifting_column(entries, np.maximum(entries.lower - values, 0), box.n)
        none = np.empty(0, np.intp)
        lifted = plan(None, diagonal + column**2, entries.select(none), none)
        lifted = replace(lifted, error=math.hypot(lifted.error, column @ column / norm))
        return (lifted, column) if lifted.error < plain.error else (plain, None)

    def rescan(self, factor: np.ndarray, margin: float, room: float = math.inf) -> None:
        """List every entry of V V' within `margin` of a bound, or the worst that fit in `room`."""
        n, held = self.box.n, np.flatnonzero(self.multipliers)
        old = self.entries.rows[held] * n + self.entries.columns[held]
        multipliers, most = self.multipliers[held], max(room, _LEAST_ROOM) / BYTES_PER_BOUND
        job = f"Holding {len(old):,} entries at their bounds"
        remedy = "raise memory_limit, or widen the bounds"
        require_memory(1.1 * BYTES_PER_BOUND * len(old), int(most * BYTES_PER_BOUND), job, remedy)
        self.assign(old[:0], old[:0], multipliers[:0])
        keys = np.concatenate([old, *self._near_bounds(factor, margin, old, most - len(old))])
        keys.sort()
        keys = keys[np.diff(keys, prepend=-1) > 0]
        spread = np.zeros(len(keys))
        spread[keys.searchsorted(old)] = multipliers
        self.assign(*np.divmod(keys, n), spread)

    @cached_property
    def _upper_binds(self) -> bool:
        return bool(self.box.upper.min() < self.box.diagonal[:, 1].max())

    def _near_bounds(
        self, factor: np.ndarray, margin: float, held: np.ndarray, most: float
    ) -> list[np.ndarray]:
        box, n = self.box, self.box.n
        loose = ~box.pinned & ((box.diagonal[:, 0] > 0) | np.isfinite(box.diagonal[:, 1]))
        sides = [(box.lower, -1)] * bool(box.lower.max() > -box.diagonal[:, 1].max())
        sides += [(box.upper, 1)] * self._upper_binds
        found, depths, count, unlisted = [held[:0]], [np.empty(0, factor.dtype)], 0, 0.0
        # The list must hold in a higher precision too, in which the result may be wanted.
        rounding = 16 * float(np.finfo(factor.dtype).eps)
        lengths = np.sqrt(np.einsum("ij,ij->i", factor, factor))
        edge = int(min(512, max(most, 64**2) ** 0.5))  # all of a tile may be near a bound
        for rows, columns in upper_grid(n, edge) if sides else ():
            tile = team_matmul(factor[rows], factor[columns].T, self.n_threads)
            for bound, sign in sides:
                limit = bound[rows, columns] if bound.ndim else bound
                near = margin + rounding * float(lengths[rows].max() * lengths[columns].max())
                cells = np.flatnonzero(tile >= limit - near if sign > 0 else tile <= limit + near)
                i, j = np.divmod(cells, tile.shape[1])
                depth = sign * (tile[i, j] - (limit[i, j] if bound.ndim else limit))
                i, j = i + rows.start, j + columns.start
                found.append((i * n + j)[i < j])
                depths.append(depth[i < j])
                count += len(depths[-1])
            if count > 2 * most + len(held):
                found, depths, dropped = _worst(found, depths, held, int(most))
                count, unlisted = len(found[0]), unlisted + dropped
        if count > most:
            found, depths, dropped = _worst(found, depths, held, int(most))
            unlisted += dropped
        self.unlisted = (2 * unlisted) ** 0.5
        return [np.flatnonzero(loose) * (n + 1), *found]


def _worst(
    found: list[np.ndarray], depths: list[np.ndarray], held: np.ndarray, most: int
) -> tuple[list[np.ndarray], list[np.ndarray], float]:
    """Keep the deepest entries that are not held anyway, and sum the squares of what is lost."""
    keys, depth = np.concatenate(found), np.concatenate(depths)
    order = np.flatnonzero(~np.isin(keys, held, kind="sort"))
    order = order[np.argsort(-depth[order], kind="stable")]
    lost = float(np.square(np.maximum(depth[order[most:]], 0), dtype=float).sum())
    return [keys[order[:most]]], [depth[order[:most]]], lost


def _lifting_column(entries: Entries, shortfall: np.ndarray, n: int) -> np.ndarray:
    """Return a short c with c[i] c[j] >= the shortfall of each listed entry off the diagonal."""
    short = np.flatnonzero(shortfall * (entries.copies - 1))
    ends = entries.rows[short], entries.columns[short]
    own, other, needed = np.concatenate(ends), np.concatenate(ends[::-1]), shortfall[short]
    column, needed = np.ones(n), np.tile(needed, 2)
    for _ in range(3):  # the geometric mean of c and the best reply to c is enough as well
        reply = np.zeros(n)
        np.maximum.at(reply, own, needed / column[other])
        column = np.sqrt(column * reply)
    return column
