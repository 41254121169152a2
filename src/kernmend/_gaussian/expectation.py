"""The E step: what a Gaussian expects of rows with holes. Call all of it in `outer_team`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernmend._gaussian.algebra import add_gram, cholesky, inverse_from, mirrored, product
from kernmend._gaussian.observed import SelectedBlocks
from kernmend._tables.cells import row_chunks

BATCH_CELLS = 2**20
# Rows that work on their observed cells need two products of whole matrices, at this many
# operations of a block's inverse per entry cubed.
_COST_OF_DIRECT = 1.0


@dataclass(frozen=True)
class Density:
    """A Gaussian, with what the E step needs of its covariance."""

    mean: np.ndarray
    covariance: np.ndarray
    precision: np.ndarray
    log_determinant: float

    @classmethod
    def of(cls, mean: np.ndarray, covariance: np.ndarray) -> "Density":
        factor = cholesky(covariance)
        return cls(mean, covariance, inverse_from(factor), 2 * np.log(factor.diagonal()).sum())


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


class _Batch:
    """Rows that all invert their observed block of the covariance (`direct`), or all the block
    of their holes in the precision."""

    def __init__(self, holes: np.ndarray, rows: np.ndarray, direct: bool, n_threads: int) -> None:
        self.rows, self.direct, self.n_threads = rows, direct, n_threads
        self.n_holes = np.count_nonzero(holes, axis=1)
        self.gappy = np.flatnonzero(holes.any(axis=0))
        if 2 * len(self.gappy) > holes.shape[1]:  # picking columns would cost more than it saves
            self.gappy = np.arange(holes.shape[1])
        self.blocks = SelectedBlocks(~holes if direct else holes[:, self.gappy], n_threads)

    def condition(
        self, data: np.ndarray, model: Density, weights: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows' vectors, squared distances, log determinants and summed inverses.

        A vector is the filled deviation; if `direct`, its product with the precision.
        """
        deviations = data[self.rows]
        deviations -= model.mean
        np.copyto(deviations, 0, where=np.isnan(deviations))
        if self.direct:
            solved, logs, inverses = self.blocks.sweep(model.covariance, deviations, weights)
            return solved, np.einsum("ij,ij->i", solved, deviations), logs, inverses
        columns = self.gappy if len(self.gappy) < data.shape[1] else slice(None)
        precision = model.precision[columns]
        pull = product(deviations, precision.T, self.n_threads)
        solved, logs, inverses = self.blocks.sweep(precision[:, columns], pull, weights)
        deviations[:, columns] -= solved
        return deviations, np.empty(0), logs + model.log_determinant, inverses


class IncompleteRows:
    """A table prepared for any number of E steps. The data is not copied."""

    def __init__(
        self,
        data: np.ndarray,
        n_threads: int,
        weights: np.ndarray | None = None,
        rows: np.ndarray | None = None,
    ) -> None:
        self._data, self._n_threads, width = data, n_threads, data.shape[1]
        self._weights = np.ones(len(data)) if weights is None else weights
        rows = np.arange(len(data)) if rows is None else rows
        self._batches: list[_Batch] = []
        for chunk in row_chunks(len(rows), width, budget=BATCH_CELLS, least=width):
            holes = np.isnan(data[rows[chunk]])
            n_holes = np.count_nonzero(holes, axis=1).astype(float)
            saving = n_holes**3 - (width - n_holes) ** 3
            direct = (saving > 0) & (saving[saving > 0].sum() > _COST_OF_DIRECT * width**3)
            for kind, chosen in ((False, ~direct), (True, direct)):
                if chosen.any():
                    self._batches.append(
                        _Batch(holes[chosen], rows[chunk][chosen], kind, n_threads)
                    )

    def add_moments(self, model: Density, sums: Moments) -> None:
        """Add these rows to `sums`, but only to the lower triangle of the scatter.

        The deviance still lacks the inner product of their scatter with the precision.
        """
        team = self._n_threads
        for batch in self._batches:
            weights = self._weights[batch.rows]
            vectors, _, logs, inverses = batch.condition(self._data, model, weights)
            total = np.einsum("i,ij->j", weights, vectors)
            vectors *= np.sqrt(weights)[:, None]
            if batch.direct:
                S = model.covariance
                add_gram(np.negative(inverses, out=inverses), vectors, team)
                sums.scatter += product(S, product(mirrored(inverses, team), S, team), team)
                sums.scatter += weights.sum() * S
                total = S @ total
            else:
                add_gram(sums.scatter, vectors, team)
                some = len(inverses) < len(total)
                sums.scatter[np.ix_(batch.gappy, batch.gappy) if some else ...] += inverses
            sums.weight += weights.sum()
            sums.total += total
            sums.deviance += weights @ (logs - batch.n_holes)

    def moments(self, model: Density) -> Moments:
        self.add_moments(model, sums := Moments.empty(len(model.mean)))
        sums.deviance += np.vdot(mirrored(sums.scatter, self._n_threads), model.precision)
        return sums

    def distances(self, model: Density) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield rows, and the squared Mahalanobis distance and log determinant of their cells."""
        for batch in self._batches:
            vectors, squares, logs, _ = batch.condition(self._data, model, None)
            if not batch.direct:
                pull = product(vectors, model.precision, self._n_threads)
                squares = np.einsum("ij,ij->i", pull, vectors)
            yield batch.rows, np.maximum(squares, 0), logs
