"""The posterior mean of a Gaussian process over the cells.

Two cells covary by K[i, k] C[j, l], where K compares the rows of an earlier fill and C its columns.
The inverse of that is the product of their inverses, so a conjugate-gradient step on the holes is
two matrix products, however wide the table.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from kernmend._core.conjugate_gradients import conjugate_gradients, dot_all, dot_columns
from kernmend._core.matrices.base import mirror_upper
from kernmend._models.refinement.windows import windows
from kernmend._search.squares import typical_distance

# K is exp(-sharpness d^2 / median d^2) + nugget I. Tables differ in how near a useful row is.
SHARPNESS = {"wide kriging": 4.0, "near kriging": 12.0}
_ROW_NUGGET = 0.1
# C mixes the covariance with exp(-sharpness d / median d).
_LINEAR_SHARE, _COLUMN_SHARPNESS, _COLUMN_NUGGET = 0.1, 1.5, 0.03
# The earlier fill is a good start, so a rough solve is enough.
_TOL, _MOST_STEPS, _STEPS_FOR_NEW_ROWS = 0.02, 40, 16


@dataclass(frozen=True)
class ColumnWindow:
    """The inverse of C among some `columns`, of which the first `n_core` are answered."""

    columns: np.ndarray
    n_core: int
    precision: np.ndarray


def column_windows(guide: np.ndarray, size: int) -> tuple[ColumnWindow, ...]:
    centred, found = guide - guide.mean(axis=0), []
    for columns, n_core in windows(centred.T, size):
        part = centred[:, columns]
        products = part.T @ part
        kernel = products * np.float32(_LINEAR_SHARE / (products.diagonal().mean() or 1))
        kernel += (1 - _LINEAR_SHARE) * np.exp(-_COLUMN_SHARPNESS * np.sqrt(_relative(products)[0]))
        found.append(ColumnWindow(columns, n_core, _inverse(kernel, _COLUMN_NUGGET)))
    return tuple(found)


def kriged(
    guide: np.ndarray, holes: np.ndarray, sharpness: float, across: tuple[ColumnWindow, ...]
) -> np.ndarray:
    """Move the holes of a fill to their mean given all its other cells."""
    level = guide.mean(axis=0)
    centred = guide - level
    down = _row_precision(centred, sharpness)[0]
    for window in across:
        scales = np.outer(down.diagonal(), window.precision.diagonal())

        def times(cells: np.ndarray, window: ColumnWindow = window) -> np.ndarray:
            return down @ cells @ window.precision

        own, core = window.columns, window.columns[: window.n_core]
        moved = _solve(times, (guide - level)[:, own], holes[:, own], scales, _TOL, _MOST_STEPS)
        centred[:, core] = moved[:, : window.n_core]
    return centred + level


@dataclass(frozen=True)
class RowKriging:
    """The same for new rows, each on its own, given some filled `rows` less their `level`."""

    rows: np.ndarray
    level: np.ndarray
    rate: float
    coefficients: np.ndarray
    across: tuple[ColumnWindow, ...]

    @classmethod
    def of(cls, filled: np.ndarray, sharpness: float, size: int) -> "RowKriging":
        level = filled.mean(axis=0)
        rows = filled[:size] - level
        precision, rate = _row_precision(rows, sharpness)
        return cls(rows, level, rate, precision @ rows, column_windows(filled, size))

    def fill(self, guide: np.ndarray, holes: np.ndarray) -> np.ndarray:
        centred = guide.astype(float) - self.level
        squares = np.sum(self.rows**2, axis=1) - 2 * centred @ self.rows.T
        squares += np.sum(centred**2, axis=1, keepdims=True)
        expected = _decayed(squares, self.rate) @ self.coefficients
        residuals, out = (centred - expected).T, np.empty(guide.shape)
        for window in self.across:
            own, precision = window.columns, window.precision.astype(float)
            scales = precision.diagonal()[:, None]
            moved = _solve(
                precision.dot,
                residuals[own],
                holes.T[own],
                scales,
                0,
                _STEPS_FOR_NEW_ROWS,
                dot_columns,
            )
            out[:, own[: window.n_core]] = moved[: window.n_core].T
        return (out + expected + self.level).astype(np.float32)


def _solve(
    times_precision: Callable[[np.ndarray], np.ndarray],
    cells: np.ndarray,
    holes: np.ndarray,
    scales: np.ndarray,
    tol: float,
    most_steps: int,
    dot: Callable[[np.ndarray, np.ndarray], Any] = dot_all,
) -> np.ndarray:
    step = conjugate_gradients(
        lambda change: times_precision(change) * holes,
        -times_precision(cells) * holes,
        most_steps=most_steps,
        tol=tol,
        precondition=lambda residual: residual / scales,
        dot=dot,
    )
    return cells + step.solution


def _relative(products: np.ndarray) -> tuple[np.ndarray, float]:
    """Turn inner products into squared distances over their median, in place."""
    lengths = products.diagonal().copy()
    products *= -2
    products += lengths
    products += lengths[:, None]
    # Rounding leaves equal rows a little apart.
    np.putmask(products, products < 1e-5 * lengths, 0)
    width = typical_distance(products, most=2**15)
    products /= np.float32(width)
    return products, width


def _decayed(squares: np.ndarray, rate: float) -> np.ndarray:
    squares *= -rate
    # The bound keeps subnormal numbers, which are slow, out of the products.
    return np.exp(squares.clip(-12, 0, out=squares), out=squares)


def _row_precision(centred: np.ndarray, sharpness: float) -> tuple[np.ndarray, float]:
    squares, width = _relative(centred @ np.ascontiguousarray(centred.T))
    return _inverse(_decayed(squares, sharpness), _ROW_NUGGET), sharpness / width


def _inverse(kernel: np.ndarray, nugget: float) -> np.ndarray:
    kernel.flat[:: len(kernel) + 1] += nugget
    factor, failed = linalg.lapack.spotrf(kernel.T, lower=True, clean=False)
    if failed:  # by rounding, where a few rows lie very far out
        return _inverse(kernel, 4 * nugget)
    upper = linalg.lapack.spotri(factor, lower=True, overwrite_c=True)[0].T
    mirror_upper(upper, 1)
    return upper
