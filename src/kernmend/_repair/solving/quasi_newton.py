"""Preconditioned L-BFGS on a float64 factor, for objectives that visit a dense matrix."""

from collections import deque
from collections.abc import Iterator
from typing import Protocol, Self, TypeVar

import numpy as np
from scipy.linalg import blas

from kernmend._tables.cells import row_chunks

_MEMORY = 12
_MOST_HALVINGS = 20
_CELLS_IN_CACHE = 2**16


class Position(Protocol):
    """A factor with its objective. `slope` and the preconditioner are ready after `settle`."""

    factor: np.ndarray
    objective: float
    slope: np.ndarray

    def moved(self, step: np.ndarray) -> Self: ...
    def settle(self) -> Self: ...
    def preconditioned(self, slope: np.ndarray) -> np.ndarray: ...
    def along_limits(self, step: np.ndarray) -> np.ndarray: ...


P = TypeVar("P", bound=Position)


def inner(a: np.ndarray, b: np.ndarray) -> float:
    return blas.ddot(a.ravel(), b.ravel())


def cached_rows(n: int) -> list[slice]:
    """Cut an n x n matrix into bands that stay in the cache."""
    return row_chunks(n, n, budget=_CELLS_IN_CACHE, least=32)


def descend(start: P) -> Iterator[tuple[P, np.ndarray]]:
    """Yield ever better points and the next step, until rounding hides all progress."""
    point = start.settle()
    pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
    while True:
        step = _quasi_newton_step(point, pairs)
        yield point, step
        if (better := _search(point, step)) is None:
            if not pairs:
                return
            pairs.clear()
            continue
        move, change = better.factor - point.factor, better.slope - point.slope
        if (curvature := inner(move, change)) > 0:
            pairs.append((move.ravel(), change.ravel(), curvature))
        else:
            pairs.clear()
        point = better


def _quasi_newton_step(
    point: Position, pairs: deque[tuple[np.ndarray, np.ndarray, float]]
) -> np.ndarray:
    shape, slope, shares = point.slope.shape, point.slope.flatten(), []
    for move, change, curvature in reversed(pairs):
        shares.append(blas.ddot(move, slope) / curvature)
        blas.daxpy(change, slope, len(slope), -shares[-1])
    step = point.preconditioned(slope.reshape(shape))
    if pairs:
        _, change, curvature = pairs[-1]
        step *= curvature / max(
            inner(change, point.preconditioned(change.reshape(shape))), 1e-3 * curvature
        )
    flat = step.ravel()
    for (move, change, curvature), share in zip(pairs, reversed(shares), strict=True):
        blas.daxpy(move, flat, len(flat), share - blas.ddot(change, flat) / curvature)
    return -point.along_limits(step)


def _search(point: P, step: np.ndarray) -> P | None:
    if not (slope := inner(point.slope, step)) < 0:
        return None
    share = min(1.0, 1 / max(np.sqrt(inner(step, step) / inner(point.factor, point.factor)), 1e-9))
    noise = 1e-14 * abs(point.objective)
    for _ in range(_MOST_HALVINGS):
        trial = point.moved(share * step)
        if -share * slope < noise:  # the objective cannot show it, but the slope can
            if (onward := inner(trial.settle().slope, step)) > -0.9 * slope:
                trial = point.moved(share * slope / (slope - onward) * step).settle()
            flatter = abs(inner(trial.slope, step)) < -0.9 * slope
            return trial if flatter and trial.objective <= point.objective + 10 * noise else None
        if trial.objective < point.objective + 1e-4 * share * slope:
            return trial.settle()
        share /= 2
    return None
