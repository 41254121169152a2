"""A copy of a symmetric float32 matrix in bytes, whose products are faster but less exact."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from kernmend._core.linalg import team_matmul
from kernmend._core.matrices.base import SymmetricMatrix, bands, length, upper_grid
from kernmend._ext import rounded

# So many leading eigenvectors are kept out of the rounding, as they would swamp the others.
LEAST_LEADING = 48
_CHECKED_ROWS = 64
BYTES_PER_ROW = 1000  # for the checked columns and a rounded factor


class RoundedOperator(ABC):
    """Multiplies in low precision, and knows some rows exactly. Call it inside `outer_team`."""

    n_threads: int
    nbytes: int

    @abstractmethod
    def multiply(self, factor: np.ndarray, total: np.ndarray | None = None) -> np.ndarray:
        """Return the product, added to `total` in place if that is given."""

    def squared_errors(self, factor: np.ndarray, product: np.ndarray) -> np.ndarray:
        """Those of the `checked` rows of a product, weighted to stand for all rows."""
        exact = team_matmul(self._exact_columns.T, factor, self.n_threads)
        return self._copies[:, None] * np.square(product[self.checked] - exact, dtype=float)

    def _measure_noise(
        self,
        exact_columns: Callable[[np.ndarray], np.ndarray],
        sizes: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        n = len(sizes)
        self.checked, self._copies = draw_rows([np.ones(n), sizes], _CHECKED_ROWS, rng)
        self._exact_columns = exact_columns(self.checked)
        trial = rng.standard_normal((n, 16), np.float32) / np.float32(n**0.5)
        # The same as `squared_errors`, for any column of unit length.
        self.noise = self.squared_errors(trial, self.multiply(trial)).mean(axis=1)


class RoundedMatrix(RoundedOperator):
    """Only what `basis diag(weights) basis'` and the diagonal leave of the matrix is rounded."""

    def __init__(
        self,
        matrix: SymmetricMatrix,
        basis: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        n, self.n_threads, size = matrix.n, matrix.n_threads, matrix.product_tile
        self.nbytes = self.bytes_for(matrix)
        self._basis, self._weighted = basis, basis * weights
        self._bands, self._tiles = bands(n, size), {}
        self._diagonal, sizes = np.empty(n, np.float32), np.empty(n)
        scratch = np.empty(min(size, n) ** 2, np.float32)
        for rows, columns in upper_grid(n, size):
            rest = scratch[: length(rows) * length(columns)].reshape(length(rows), -1)
            rest[...] = matrix.tile(rows, columns)
            if rows == columns:
                sizes[rows] = abs(rest.diagonal())
            team_matmul(self._weighted[rows], basis[columns].T, self.n_threads, rest, -1.0, 1.0)
            if rows == columns:
                self._diagonal[rows] = rest.diagonal()
                np.fill_diagonal(rest, 0)
            else:
                self._tiles[rows.start, columns.start] = rounded.pack_left(rest, self.n_threads)
            self._tiles[columns.start, rows.start] = rounded.pack_left(rest.T, self.n_threads)
        self._measure_noise(matrix.columns, sizes, rng)

    @staticmethod
    def bytes_for(matrix: SymmetricMatrix) -> int:
        n, size = matrix.n, min(matrix.product_tile, matrix.n)
        depth = sum(-(-length(band) // rounded.DEPTH) * rounded.DEPTH for band in bands(n, size))
        return int(1.05 * depth * (n + 64)) + 4 * size**2 + BYTES_PER_ROW * n

    def multiply(self, factor: np.ndarray, total: np.ndarray | None = None) -> np.ndarray:
        n_threads = self.n_threads
        total = np.zeros_like(factor) if total is None else total
        inner = team_matmul(self._weighted.T, factor, n_threads)
        team_matmul(self._basis, inner, n_threads, total, beta=1.0)
        for columns in self._bands:
            total[columns] += self._diagonal[columns, None] * factor[columns]
            right = rounded.pack_right(factor[columns], n_threads)
            for rows in self._bands:
                left = self._tiles[rows.start, columns.start]
                rounded.add_product(left, right, total[rows], n_threads)
        return total


def rounded_product(matrix: SymmetricMatrix, factor: np.ndarray) -> np.ndarray:
    """Multiply once, rounding tile by tile. `factor` is overwritten by its own rounded values."""
    n_threads, product = matrix.n_threads, np.zeros_like(factor)
    cuts = bands(matrix.n, matrix.product_tile)
    rights = {cut.start: rounded.pack_right(factor[cut], n_threads, True) for cut in cuts}
    for rows, columns in upper_grid(matrix.n, matrix.product_tile):
        tile = matrix.tile(rows, columns)
        sides = [(columns, tile.T, rows), (rows, tile, columns)]
        for down, side, across in sides[: 1 + (rows != columns)]:
            left = rounded.pack_left(side, n_threads)
            rounded.add_product(left, rights[across.start], product[down], n_threads)
    return product


def rounding_step() -> float:
    """The typical error of a rounded entry, over the largest entry of its row."""
    return 1 / rounded.precision()[0] / 12**0.5


def draw_rows(
    sizes: list[np.ndarray], count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw about `count` rows, in proportion to each of `sizes` in equal parts.

    Return them, and how many rows each stands for.
    """
    chances = np.sum([size / size.sum() for size in sizes if size.any()], axis=0)
    chances = np.minimum(count * chances / chances.sum(), 1)
    # Systematic sampling: evenly along the rows, and so through any sorted classes.
    index = np.flatnonzero(np.diff(np.floor(np.cumsum(np.append(rng.random(), chances)))))
    return index, 1 / chances[index]
