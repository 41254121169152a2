"""The Gower similarity that a model of the cells expects.

A category becomes a chance for each level, and two rows match there by the product of their
chances. Numbers are compared by their expected values, less an allowance for each row's variance.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from kernmend._core.linalg import team_matmul
from kernmend._core.matrices.base import diagonal_cells
from kernmend._core.threads import outer_team
from kernmend._models.expectation import expected_rows
from kernmend._models.fills import implied_cells
from kernmend._models.moments import Moments
from kernmend._models.table import FittedTable
from kernmend._similarity.direct_kernel import gower_kernel
from kernmend._similarity.metrics import get_metric
from kernmend._similarity.preparation import Features
from kernmend._similarity.rule import Rule
from kernmend._similarity.tiles import fill_tile
from kernmend._tables.kinds import TypedTable
from kernmend._tables.scaling import with_holes_from
from kernmend._tables.table import Table

# A column's commonest levels get chances. The others match only where both are observed.
_MOST_LEVELS = 32
# An error of one deviation adds 0.8 of it to a gap of zero, and nothing to a wide one.
_GAP_PER_DEVIATION = 0.25


@dataclass
class MixedSource:
    """A positive semi-definite `TileSource`. `weights` lower a row's likeness in the numbers."""

    numbers: np.ndarray
    weights: np.ndarray
    chances: np.ndarray
    rare: sparse.csr_array
    n_categories: int

    factor = extra_diagonal = None
    undefined_rows = np.empty(0, np.intp)
    n_undefined = 0

    def __post_init__(self) -> None:
        self.n, self.dtype = len(self.numbers), self.numbers.dtype
        self.nbytes = 2 * self.numbers.nbytes + self.chances.nbytes

    @cached_property
    def _kernel(self) -> Any:
        return gower_kernel(Table(self.numbers), Rule(get_metric("gower")))

    def fill(self, rows: slice, columns: slice, out: np.ndarray, n_threads: int) -> None:
        """Write a tile into `out`, which has unit column stride and any row stride."""
        rows, columns = (slice(*span.indices(self.n)) for span in (rows, columns))
        out[...] = 0
        if n_numbers := self.numbers.shape[1]:
            fill_tile(self._kernel, rows.start, columns.start, out, n_threads)
            out *= n_numbers * self.weights[rows, None]
            out *= self.weights[columns]
        if self.n_categories:
            with outer_team(n_threads):
                out += team_matmul(self.chances[rows], self.chances[columns].T, n_threads)
        if self.rare.nnz:
            out += (self.rare[rows] @ self.rare[columns].T).toarray()
        out /= n_numbers + self.n_categories
        np.clip(out, 0, 1, out=out)
        out[diagonal_cells(rows, columns)[1]] = 1

    def joined(self, other: "MixedSource") -> "MixedSource":
        return replace(
            self,
            numbers=np.vstack([self.numbers, other.numbers], dtype=self.dtype),
            weights=np.concatenate([self.weights, other.weights], dtype=self.dtype),
            chances=np.vstack([self.chances, other.chances], dtype=self.dtype),
            rare=sparse.vstack([self.rare, other.rare], "csr"),
        )


def mixed_rows(
    fitted: FittedTable, new: TypedTable | None, features: Features, is_refined: bool
) -> MixedSource:
    """`features` lets each number span 1. A number with only two values counts as a category."""
    typed = new or fitted.typed
    decided = replace(typed, table=replace(typed.table, values=implied_cells(fitted, new)))
    values, own = features(decided).values, features(fitted.typed).values
    expected, dtype = expected_rows(fitted, new, is_refined=is_refined), values.dtype
    mean, std = features.moments(values, Moments(expected.mean, expected.std))
    mean, std = with_holes_from(values, mean), np.where(np.isnan(values), std, 0)
    places = np.arange(values.shape[1]) if features.columns is None else features.columns
    is_category = fitted.typed.are("category")[places]
    is_graded = ~is_category & np.any(own % 1 > 0, axis=0)
    chances, rare = [np.empty((len(values), 0))], [sparse.csr_array((len(values), 0))]
    for k in np.flatnonzero(~is_graded):
        if not is_category[k]:  # A new row's number may lie between the two, or beyond them.
            ends = np.fmin.reduce(own[:, k]) + np.arange(2)
            chances.append(np.maximum(1 - np.abs(mean[:, [k]] - ends), 0))
            continue
        coding, codes = fitted.coding, values[:, k]
        category = coding.categories[places[k]]
        common, others = np.split(np.argsort(-category.counts, kind="stable"), [_MOST_LEVELS])
        holes, part = np.isnan(codes), (codes[:, None] == common).astype(float)
        part[holes] = category.chances(expected.coded[holes][:, coding.owners == places[k]], common)
        chances.append(part)
        rare.append(_indicators(codes, np.sort(others)))
    allowance = _GAP_PER_DEVIATION * std[:, is_graded].sum(axis=1) / max(is_graded.sum(), 1)
    return MixedSource(
        np.ascontiguousarray(mean[:, is_graded], dtype),
        np.exp(-allowance).astype(dtype),
        np.hstack(chances, dtype=dtype),
        sparse.hstack(rare, "csr"),
        int(np.sum(~is_graded)),
    )


def _indicators(codes: np.ndarray, ascending: np.ndarray) -> sparse.csr_array:
    rows = np.flatnonzero(np.isin(codes, ascending))
    places = rows, np.searchsorted(ascending, codes[rows])
    return sparse.csr_array((np.ones(len(rows)), places), (len(codes), len(ascending)))
