"""A first factor: the leading eigenpairs of A, lowered until they have the right trace."""

from collections.abc import Callable

import numpy as np

from kernmend._core.linalg import (
    eigenpairs,
    orthonormal_columns,
    remove_span,
    team_gram,
    team_matmul,
)
from kernmend._ext import factors
from kernmend._ext.projections import shift_for_trace
from kernmend._repair.factored.negatives import Negatives
from kernmend._repair.factored.objective import Operator, radii
from kernmend._repair.factored.rank import SPARE
from kernmend._repair.statement.box import Box

WEIGHT_FLOOR = 0.3  # of the shift: a column that starts near zero grows slowly
_ROOM_FOR_NEGATIVE = 1.2  # products find large negative eigenvalues as readily as positive ones
# The most negative eigenpairs are preconditioned if they are this many times the next one.
_OUTLYING, _COLUMNS_PER_NEGATIVE = 2, 8


def leading_part(
    matrix: Operator, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return B and w such that B diag(w) B' is the largest part of the matrix, from one product."""
    n_threads = matrix.n_threads
    basis = orthonormal_columns(_some_columns(matrix, count, rng), n_threads)
    image = matrix.multiply(basis)
    values, coordinates = eigenpairs(team_gram(basis, image, n_threads))
    image = team_matmul(image, coordinates, n_threads)
    # A vector that mixes positive and negative eigenvalues would be divided by nearly zero.
    kept = abs(values) > 0.5 * np.linalg.norm(image, axis=0)
    return np.ascontiguousarray(image[:, kept]), 1 / values[kept]


def first_factor(
    matrix: Operator,
    multiply: Callable[[np.ndarray], np.ndarray],
    leading: np.ndarray,
    box: Box,
    rank: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, Negatives | None]:
    """Return an n x rank factor from two products, whose rows still have to be normalised.

    The `leading` directions are kept apart: beside them, rounding would swamp the weak ones.
    """
    n_threads, width = matrix.n_threads, min(int(_ROOM_FOR_NEGATIVE * rank), matrix.n)
    leading = orthonormal_columns(leading, n_threads)

    def beside_leading(block: np.ndarray) -> np.ndarray:
        for _ in range(2):
            remove_span(block, leading, n_threads)
        return orthonormal_columns(block, n_threads)

    # Some columns of A span as much as a product with random vectors would, and cost nothing.
    basis = beside_leading(_some_columns(matrix, max(width - leading.shape[1], 0), rng))
    basis = np.hstack([leading, beside_leading(multiply(basis)) if basis.size else basis])
    factor = rng.random((matrix.n, rank), matrix.dtype.type) - matrix.dtype.type(0.5)
    if not basis.shape[1]:
        return factor, None
    image = multiply(basis)
    values, coordinates = eigenpairs(team_gram(basis, image, n_threads))
    shift = max(shift_for_trace(values, box.trace), 0.0) if box.trace else 0.0
    negatives, count = None, min(int((values < -2 * shift).sum()), rank // _COLUMNS_PER_NEGATIVE)
    if count and values[0] < _OUTLYING * min(values[count], -shift):
        negatives = Negatives(
            team_matmul(basis, coordinates[:, :count], n_threads), -values[:count]
        )
    values, coordinates = values[::-1][:rank], coordinates[:, ::-1][:, :rank]
    sizes = np.abs(values)
    floor = WEIGHT_FLOOR * max(shift, 0.1 * float(np.median(sizes)), 1e-6 * sizes.max())
    weights = np.maximum(values - shift, max(floor, 1e-12))
    factor *= (12 * floor / matrix.n) ** 0.5
    # This is A V, except that a column whose eigenvalue is too small to show is kept alive.
    shows = values > floor
    pull = team_matmul(image, coordinates * (shows * np.sqrt(weights)), n_threads)
    kept_alive = coordinates * (~shows * np.sqrt(weights) * weights)
    team_matmul(basis, kept_alive, n_threads, pull, beta=1.0)
    _shorten(pull, weights, box, n_threads)
    factor[:, : len(values)] = pull
    return factor, negatives


def place(
    pulls: np.ndarray, weights: np.ndarray, box: Box, rng: np.random.Generator, n_threads: int
) -> np.ndarray:
    """Turn A V into the rows that fit V best, in place, and return their multipliers.

    V has orthogonal columns of falling squared lengths `weights`.
    """
    radius, floor = radii(box), 10 * np.finfo(pulls.dtype).eps * weights[0] + 1e-30
    shifts = _shorten(pulls, np.maximum(weights, floor), box, n_threads)
    # What a row has left over does least harm in the weakest columns.
    short = np.flatnonzero((shifts == 0) & (radius > 0))
    left = radius[short] ** 2 - np.einsum("ij,ij->i", pulls, pulls)[short]
    filler = rng.standard_normal((len(short), min(SPARE, pulls.shape[1])))
    filler *= (np.sqrt(np.maximum(left, 0)) / np.linalg.norm(filler, axis=1))[:, None]
    pulls[short, -SPARE:] += filler
    factors.retract(pulls, radius, n_threads)
    return shifts


def _some_columns(matrix: Operator, count: int, rng: np.random.Generator) -> np.ndarray:
    if not count:
        return np.empty((matrix.n, 0), matrix.dtype)
    sample = matrix.columns(np.sort(rng.choice(matrix.n, count, replace=False)))
    noise = rng.random(sample.shape, matrix.dtype.type)  # as duplicates would span nothing
    noise -= 0.5
    noise *= 1e-3 * float(np.abs(sample).mean())
    noise += sample
    return noise


def _shorten(pulls: np.ndarray, weights: np.ndarray, box: Box, n_threads: int) -> np.ndarray:
    """Solve each row's least squares inside its sphere, which shortens weak columns most."""
    shifts, scratch = np.empty(box.n), np.empty((n_threads, 2 * len(weights) + 32), pulls.dtype)
    factors.place_rows(pulls, weights.astype(pulls.dtype), radii(box), shifts, scratch)
    return shifts
