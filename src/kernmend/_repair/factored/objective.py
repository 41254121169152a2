"""|V V' - A|^2 / 4 plus the bounds' penalty, over factors whose rows lie on spheres."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from kernmend._core.conjugate_gradients import dot_columns
from kernmend._core.linalg import team_gram, team_matmul
from kernmend._core.matrices.rounded import RoundedOperator
from kernmend._ext import factors
from kernmend._repair.factored.bounds import BoundPenalty
from kernmend._repair.factored.negatives import Negatives
from kernmend._repair.statement.box import Box

# The curvature that the slack adds to a row: shares of its typical size, and of the multiplier.
_SLACK_FLOOR, _MULTIPLIER_SHARE = 0.3, 0.7
_SMALLEST_SHARE = 1e-4


class Operator(Protocol):
    """What a descent needs of a `SymmetricMatrix`, and a surrogate has too."""

    n: int
    dtype: np.dtype
    n_threads: int

    @property
    def least_bytes(self) -> int: ...

    def multiply(self, factor: np.ndarray) -> np.ndarray: ...

    def columns(self, index: np.ndarray) -> np.ndarray: ...

    def reserve(self, size: int) -> None: ...


def radii(box: Box) -> np.ndarray:
    """The length that each row of a factor must have, or -1 where it is free."""
    return np.where(box.pinned, np.sqrt(box.diagonal[:, 0]), -1.0)


class Known(NamedTuple):
    """A factor with its product. `rounded` holds, for each column, the summed squared lengths of
    the changes that were multiplied in low precision."""

    factor: np.ndarray
    product: np.ndarray
    rounded: np.ndarray


@dataclass
class FactorPoint:
    """A factor V with A V, the diagonal's multipliers, and the Lagrangian's gradient.

    `damping` is the size of the dual slack as each row sees it: the least of its curvature.
    """

    factor: np.ndarray
    product: np.ndarray
    rounded: np.ndarray
    gradient: np.ndarray
    gram: np.ndarray
    row_multipliers: np.ndarray
    damping: np.ndarray
    bounded_values: np.ndarray
    norm: float
    overlap: float
    value: float

    @property
    def known(self) -> Known:
        return Known(self.factor, self.product, self.rounded)


class FactorObjective:
    """With a `rounded` copy of the matrix, only the change of a factor is multiplied, by that."""

    def __init__(self, matrix: Operator, squares: float, box: Box, n_threads: int) -> None:
        self.matrix, self.squares, self.box, self.n_threads = matrix, squares, box, n_threads
        self.radius = radii(box)
        self.has_equal_rows = bool(0 < self.radius.min() == self.radius.max())
        self.bounds = BoundPenalty(box.astype(matrix.dtype), n_threads)
        self.eps = float(np.finfo(matrix.dtype).eps)
        self.sums = np.empty(matrix.n)
        self.rounded: RoundedOperator | None = None
        self.n_blurred = 0  # the reviews that its noise has spoilt
        self.negatives: Negatives | None = None

    def dot(self, a: np.ndarray, b: np.ndarray) -> float:
        factors.row_dots(a, b, self.sums, self.n_threads)
        return float(self.sums.sum())

    def at(self, factor: np.ndarray, near: Known | None = None) -> FactorPoint:
        """Evaluate at a factor, after putting its rows on their spheres in place.

        Without a known point `near` it, the product is exact.
        """
        factors.retract(factor, self.radius, self.n_threads)
        return self.given(self._multiplied(factor, near))

    def given(self, known: Known) -> FactorPoint:
        factor, product = known.factor, known.product
        n_threads, entries = self.n_threads, self.bounds.entries
        gram = team_gram(factor, factor, n_threads)
        gradient = team_matmul(factor, gram, n_threads, product.copy(), beta=-1.0)
        values = entries.sample(factor, factor, n_threads)
        push = self.bounds.push(values)
        entries.add_product(-push, factor, gradient, n_threads)
        squared = float(np.einsum("ij,ij->", gram, gram, dtype=float))
        overlap = self.dot(factor, product)
        value = (squared - 2 * overlap + entries.dot(push, push) / self.bounds.penalty) / 4
        multipliers, damping = np.empty(len(factor)), np.empty(len(factor))
        point = FactorPoint(
            *known, gradient, gram, multipliers, damping, values, squared**0.5, overlap, value
        )
        damping[:] = self._least_damping(point)
        factors.split_gradient(
            factor,
            self.radius,
            gram.diagonal().copy(),
            _MULTIPLIER_SHARE,
            damping,
            gradient,
            multipliers,
            self.scratch(factor),
        )
        return point

    def scratch(self, factor: np.ndarray) -> np.ndarray:
        """A row for each thread, padded so that no two write to one cache line."""
        return np.empty((self.n_threads, factor.shape[1] + 32), factor.dtype)

    def squared_distance(self, point: FactorPoint) -> float:
        """|V V' - A|^2, which is good to `noise` only."""
        return self.squares - 2 * point.overlap + point.norm**2

    def noise(self, point: FactorPoint) -> float:
        return 8 * self.eps * (point.norm**2 + abs(point.overlap))

    def slack_product(
        self, point: FactorPoint, block: np.ndarray, exact: bool = False
    ) -> np.ndarray:
        """Multiply by S = V V' - A - Z. V is optimal when S V = 0 and S is PSD."""
        image = (self.matrix if exact else self.rounded or self.matrix).multiply(block)
        image += point.row_multipliers[:, None].astype(block.dtype) * block
        push = self.bounds.push(point.bounded_values)
        self.bounds.entries.add_product(push, block, image, self.n_threads)
        inner = team_matmul(point.factor.T, block, self.n_threads)
        return team_matmul(point.factor, inner, self.n_threads, image, beta=-1.0)

    def _least_damping(self, point: FactorPoint) -> np.ndarray | float:
        squared = max(self.squared_distance(point), self.noise(point), 1e-30)
        floor = _SLACK_FLOOR * (squared / len(point.factor)) ** 0.5
        if self.has_equal_rows:
            return floor
        # The slack is in proportion to a row's size.
        sizes = np.einsum("ij,ij->i", point.factor, point.factor) + np.float64(1e-300)
        return floor * np.maximum(sizes / sizes.mean(), _SMALLEST_SHARE)

    def _multiplied(self, factor: np.ndarray, near: Known | None) -> Known:
        if self.rounded is None or near is None:
            return Known(factor, self.matrix.multiply(factor), np.zeros(factor.shape[1]))
        change, product = factor - near.factor, near.product.copy()
        own, rounded = dot_columns(factor, factor), near.rounded + dot_columns(change, change)
        # A column that has shrunk would drown in its old errors, so it is multiplied anew.
        if (anew := rounded > 2 * own).any():
            tail = np.s_[:, anew.argmax() :]
            np.copyto(change[tail], factor[tail], where=anew[tail[1]])
            np.copyto(product[tail], 0, where=anew[tail[1]])
        return Known(factor, self.rounded.multiply(change, product), np.where(anew, own, rounded))
