"""Folds of rows, and the shrinkage that the held-out ones prefer."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil

import numpy as np

from kernmend._gaussian.model import Gaussian
from kernmend._models.covariance.columns import Columns
from kernmend._models.covariance.stages import Stages

# More folds depend less on the draw. They are used up to this many rows times columns squared.
_FOLDS, _MORE_FOLDS, _CHEAP = 5, 10, 1e6
LEAST_SHRINKAGE, _MOST_SHRINKAGE = 1e-6, 0.99
# The search starts at this many imagined rows for each column, and moves by this factor.
_FIRST_PRIOR, _PRIOR_FACTOR = 2.0, 3.0
# The search uses no more folds than it takes to hold out this many cells, or fewer of a table
# so wide that each fit is dear.
_ENOUGH_CELLS, _ENOUGH_IF_WIDE, _WIDE = 50_000, 10_000, 500
_FOLD_TOL, _FOLD_STEPS = 1e-2, 100


def _deal(columns: Columns, rng: np.random.Generator) -> list[np.ndarray]:
    """Deal the rows into folds that are alike in weight, holes and size.

    Sorting also makes the folds independent of the order of the rows.
    """
    squares = np.square(columns.data)
    holes = np.isnan(squares)
    squares[holes] = 0
    # In single precision, so that a change of units does not break ties another way.
    keys = squares.sum(axis=1).astype(np.float32), holes.sum(axis=1), columns.weights.astype("f4")
    rows = columns.rows[np.lexsort([key[columns.rows] for key in keys])]
    n_folds = min(
        _MORE_FOLDS if len(rows) * len(columns.order) ** 2 <= _CHEAP else _FOLDS, len(rows)
    )
    hands = np.tile(np.arange(n_folds), (ceil(len(rows) / n_folds), 1))
    fold = rng.permuted(hands, axis=1).ravel()[: len(rows)]
    return [np.sort(rows[fold == k]) for k in range(n_folds)]


class Folds:
    """Fits that each leave out a part of the rows."""

    def __init__(
        self,
        columns: Columns,
        rng: np.random.Generator,
        n_threads: int,
        report: Callable[[float], object],
    ) -> None:
        self._columns, self._n_threads, self._report = columns, n_threads, report
        self._held_out = _deal(columns, rng)
        self.prior = 0.0
        self.models: list[Gaussian] = []

    def _stages(self, rows: np.ndarray) -> Stages:
        return Stages(self._columns.data, self._columns.weights, rows, self._n_threads)

    def _training(self, held_out: np.ndarray) -> Stages:
        return self._stages(np.setdiff1d(self._columns.rows, held_out, assume_unique=True))

    def _fit(self, training: Stages, prior: float, start: Gaussian | None) -> Gaussian:
        # The more pairs are filled in, the shorter a step is beside the way that is left.
        tol = _FOLD_TOL * (1 - training.filled_share) ** 2
        return training.fit(prior, start, tol, _FOLD_STEPS, self._report)[0]

    def choose_prior(self) -> None:
        """Walk to the number of imagined rows that held-out rows find likeliest."""
        columns = self._columns
        enough = _ENOUGH_CELLS if len(columns.order) < _WIDE else _ENOUGH_IF_WIDE
        n_folds = ceil(len(self._held_out) * enough / columns.counts[columns.order].sum())
        folds = [(self._training(rows), self._stages(rows)) for rows in self._held_out[:n_folds]]
        weight = columns.weights[columns.rows].sum()
        least, most = (weight * s / (1 - s) for s in (LEAST_SHRINKAGE, _MOST_SHRINKAGE))
        first, best = np.clip(_FIRST_PRIOR * len(columns.order), least, most), np.inf

        def improves(prior: float) -> bool:
            nonlocal best
            starts: Sequence[Gaussian | None] = self.models or [None] * len(folds)
            try:
                models = [self._fit(f[0], prior, s) for f, s in zip(folds, starts, strict=True)]
                loss = sum(f[1].deviance(model) for f, model in zip(folds, models, strict=True))
            except np.linalg.LinAlgError:  # too little shrinkage for double precision
                if not self.models:
                    raise
                return False
            if is_better := loss < best:
                best, self.prior, self.models = loss, prior, models
            return is_better

        improves(first)
        while self.prior > least and improves(max(self.prior / _PRIOR_FACTOR, least)):
            pass
        while first <= self.prior < most and improves(min(self.prior * _PRIOR_FACTOR, most)):
            pass

    def fits(self) -> Iterator[tuple[Stages, Gaussian]]:
        """Yield each fold's held-out rows and its model, which is not kept."""
        for rows in self._held_out:
            if not self.models:  # a start from another fold would have seen these rows
                self.models.append(self._fit(self._training(rows), self.prior, None))
            yield self._stages(rows), self.models.pop(0)
