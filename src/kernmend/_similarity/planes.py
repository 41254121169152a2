"""Sums over features of f(x) g(y) for all pairs of rows, with bounds on their rounding errors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from kernmend._core.linalg import matmul
from kernmend._tables.table import Table

# Covers whatever underflows in a sum of terms of at most order one.
UNDERFLOW = 1e-140


@dataclass(frozen=True)
class Enclosure:
    """Computed values, each within `error` of the true one."""

    value: np.ndarray
    error: np.ndarray

    @property
    def low(self) -> np.ndarray:
        return self.value - self.error

    @property
    def high(self) -> np.ndarray:
        return self.value + self.error


@dataclass(frozen=True)
class Plane:
    """A function of every cell of some rows: `stored` plus a `background` for each row."""

    stored: Any
    background: np.ndarray
    n_features: int

    @cached_property
    def stored_sums(self) -> np.ndarray:
        return self.stored.sum(axis=1)

    @property
    def sums(self) -> np.ndarray:
        return self.stored_sums + self.n_features * self.background

    @cached_property
    def sizes(self) -> np.ndarray:
        norms = np.sqrt((self.stored * self.stored).sum(axis=1))
        return norms + np.sqrt(self.n_features) * np.abs(self.background)

    def times(self, other: "Plane") -> np.ndarray:
        """Return the sums of products. Those of small integers are exact."""
        if not sparse.issparse(self.stored):
            return matmul(self.stored, other.stored.T)
        products = (self.stored @ other.stored.T).toarray()
        products += np.outer(self.background, other.sums)
        return products + np.outer(self.stored_sums, other.background)

    def enclose(self, other: "Plane") -> Enclosure:
        slack = max(_rounding_of(self.stored), _rounding_of(other.stored))
        error = np.outer(slack * self.sizes, other.sizes) + UNDERFLOW
        return Enclosure(self.times(other), error)


def rounding(n_terms: int) -> float:
    """Return the most relative error that a float64 sum of computed terms can have."""
    return (n_terms + 32) * float(np.finfo(np.float64).eps)


def power_of_two_above(size: float) -> float:
    """Return a unit for values up to this size, which is itself far from overflow."""
    return math.ldexp(1, min(max(math.frexp(size)[1], -1000), 1000))


def in_units(values: np.ndarray, unit: float) -> np.ndarray:
    """Divide by a power of two. What would underflow keeps its sign, which a bound may rest on."""
    with np.errstate(under="ignore"):
        scaled = values / unit
        return np.where(scaled == 0, np.sign(values) * math.ulp(0), scaled)


def _rounding_of(cells: Any) -> float:
    return rounding(np.diff(cells.indptr).max() if sparse.issparse(cells) else cells.shape[1])


@dataclass(frozen=True)
class Rows:
    """Some rows of a table in float64. If they are sparse, `absent` is the value of the rest."""

    cells: Any
    absent: np.ndarray
    n_features: int

    @classmethod
    def of(cls, table: Table, rows: slice, n_features: int, unit: float) -> "Rows":
        cells = table.values[rows].astype(np.float64)
        stored = cells.data if table.is_sparse else cells
        stored[...] = in_units(stored, unit)
        absent = np.full(cells.shape[0], np.nan if table.implicit == "missing" else 0.0)
        return cls(cells, absent, n_features)

    def plane(self, function: Callable[[np.ndarray], np.ndarray]) -> Plane:
        """Apply a function to every cell. Where it gives NaN, the plane is zero."""

        def apply(cells: np.ndarray) -> np.ndarray:
            values = function(cells)
            return np.where(np.isnan(values), 0.0, values)

        if not sparse.issparse(self.cells):
            return Plane(apply(self.cells), np.zeros(len(self.cells)), self.n_features)
        background = apply(self.absent)
        stored = self._sparse_difference(apply(self.cells.data), background)
        stored.eliminate_zeros()
        return Plane(stored, background, self.n_features)

    def minus(self, shifts: np.ndarray) -> "Rows":
        """Subtract a number from each row."""
        if not sparse.issparse(self.cells):
            return replace(self, cells=self.cells - shifts[:, None])
        cells = self._sparse_difference(self.cells.data, shifts)
        return replace(self, cells=cells, absent=self.absent - shifts)

    def _sparse_difference(self, data: np.ndarray, by_row: np.ndarray) -> sparse.csr_array:
        result = self.cells.copy()
        result.data = data - np.repeat(by_row, np.diff(result.indptr))
        return result

    @property
    def slack(self) -> float:
        """The relative error of a sum along a row."""
        return _rounding_of(self.cells)

    @cached_property
    def values(self) -> Plane:
        return self.plane(np.positive)

    @cached_property
    def squares(self) -> Plane:
        return self.plane(np.square)

    @cached_property
    def seen(self) -> Plane:
        return self.plane(np.isfinite)

    @cached_property
    def holes(self) -> Plane:
        return self.plane(np.isnan)
