"""The E step: what a Gaussian expects of rows with holes. Call all of it in `outer_team`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernmend._core.tasks import check_cancelled
from kernmend._ext.conditional import Patterns
from kernmend._gaussian.algebra import inverted, mirrored, product

# Rows that work on their observed cells need two products of whole matrices, at this many
# operations of a block's inverse per entry cubed, and a few more calls.
_COST_OF_DIRECT, _COST_OF_CALLS = 2.0, 1e5


@dataclass(frozen=True)
class Density:
    """A Gaussian, with what the E step needs of its covariance."""

    mean: np.ndarray
    covariance: np.ndarray
    precision: np.ndarray
    log_determinant: float

    @classmethod
    def of(cls, mean: np.ndarray, covariance: np.ndarray) -> "Density":
        return cls(mean, covariance, *inverted(covariance))

    def sweep(self, patterns: Patterns, data: np.ndarray, n_threads: int, **outputs: Any) -> None:
        """Run `Patterns.sweep`, which describes the outputs."""
        model = self.mean, self.covariance, self.precision, self.log_determinant
        if not patterns.sweep(data, *model, n_threads, check_cancelled, **outputs):
            raise np.linalg.LinAlgError("the covariance is not positive definite")


@dataclass
class Moments:
    """Weighted sums over rows: of 1, of d = row - mean, and of d d', as the model expects them.

    `deviance` is minus twice the log-likelihood of the observed cells, without its constant.
    """

    weight: float
    total: np.ndarray
    scatter: np.ndarray
    deviance: float = 0.0

    @classmethod
    def empty(cls, width: int) -> "Moments":
        return cls(0.0, np.zeros(width), np.zeros((width, width)))

    def add(self, other: "Moments") -> None:
        self.weight += other.weight
        self.total += other.total
        self.scatter += other.scatter
        self.deviance += other.deviance


class IncompleteRows:
    """Some rows of a table, prepared for any number of E steps. The data is not copied."""

    def __init__(
        self,
        data: np.ndarray,
        n_threads: int,
        weights: np.ndarray | None = None,
        rows: np.ndarray | None = None,
    ) -> None:
        self._data, self._n_threads, self._weights = data, n_threads, weights
        holes = np.isnan(data) if rows is None else np.isnan(data)[rows]
        overhead = _COST_OF_DIRECT * data.shape[1] ** 3 + _COST_OF_CALLS
        self._patterns = Patterns(holes.view(np.uint8), rows, overhead)
        if weights is None:
            self._sorted_weights, self._n_holes = np.ones(len(holes)), np.count_nonzero(holes)
        else:
            self._sorted_weights = weights[self._patterns.rows]
            self._n_holes = holes.sum(axis=1) @ (weights if rows is None else weights[rows])

    def moments(self, model: Density) -> Moments:
        """Return those of the rows. The deviance lacks the scatter's product with the precision."""
        team, p = self._n_threads, len(model.mean)
        sums, logs = np.zeros((2, p + 1, p + 1)), np.empty(len(self._sorted_weights))
        model.sweep(self._patterns, self._data, team, weights=self._weights, sums=sums, logs=logs)
        weight, total, scatter = sums[0, p, p], sums[0, p, :p], sums[0, :p, :p]
        if self._patterns.n_direct:
            S, direct = model.covariance, sums[1]
            product(S, product(mirrored(direct[:p, :p], team), S, team), team, scatter, beta=1.0)
            scatter += direct[p, p] * S
            weight, total = weight + direct[p, p], total + S @ direct[p, :p]
        deviance = self._sorted_weights @ logs - self._n_holes
        return Moments(weight, total, mirrored(scatter, team), float(deviance))


def distances(data: np.ndarray, model: Density, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's squared Mahalanobis distance, and the log determinant, over its cells."""
    data = np.ascontiguousarray(data, float)
    patterns = Patterns(np.isnan(data).view(np.uint8), None, 0)
    filled, (in_order, logs) = np.empty(data.shape), np.empty((2, len(data)))
    model.sweep(patterns, data, n_threads, logs=in_order, filled=filled)
    filled -= model.mean
    logs[patterns.rows] = in_order
    squares = np.einsum("ij,ij->i", product(filled, model.precision, n_threads), filled)
    return np.maximum(squares, 0), logs
