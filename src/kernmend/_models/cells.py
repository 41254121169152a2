"""The model of a table of real numbers. Each of its parts is fitted when first needed."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from kernmend._core.memory import require_memory
from kernmend._core.progress import progress_bar
from kernmend._core.threads import blas_threads
from kernmend._models.imputation.job import BYTES_PER_CELL, Imputation, Imputer
from kernmend._models.imputation.registry import get_imputer
from kernmend._models.linear_cells import CELLS_PER_BATCH, LinearCells
from kernmend._models.moments import Moments
from kernmend._models.natural_bounds import NaturalBounds
from kernmend._models.parts import Parts
from kernmend._models.predictors import FEWEST_COLUMNS, MOST_COLUMNS, Regression, fit_regressions
from kernmend._models.refinement.candidates import WAYS, Candidates
from kernmend._models.refinement.new_rows import Reference
from kernmend._models.refinement.rounds import Refined, refine
from kernmend._models.spread import Spread
from kernmend._tables.cells import row_chunks
from kernmend._tables.row_keys import KnownRows
from kernmend._tables.scaling import Units

T = TypeVar("T")
Rows = slice | np.ndarray
Cells = tuple[np.ndarray, np.ndarray, np.ndarray]  # rows, columns and guesses

# Up to here, a table that is wider than long is better modelled with its columns as the samples.
_MOST_ROWS_TO_TRANSPOSE = 400
_WINDOW, _SMALLEST_WINDOW, _BYTES_PER_PAIR = 2000, 200, 16


class CellModel:
    """A linear fill from each row alone, which is then refined from similar rows.

    An imputer with an `estimate` of its own replaces both in the fitted rows.
    """

    def __init__(self, job: Imputation, method: str, parts: Parts, prefix: str = "") -> None:
        self.job, self._method, self._parts, self._prefix = job, method, parts, prefix
        self._ways = tuple(WAYS) if self.imputer.ways is None else self.imputer.ways
        self._name = "+".join(self._ways)
        self._owners = np.arange(job.values.shape[1]) if job.owners is None else job.owners
        self._linear = LinearCells(job, parts, prefix + "linear", self.imputer.is_plain)

    @property
    def imputer(self) -> Imputer:
        return get_imputer(self._method)

    def fitted_rows(self, rows: Rows, with_std: bool, is_refined: bool = True) -> Moments:
        """Without `is_refined` only the linear part is used, whose memory follows `rows`."""
        values = self.job.values[rows]
        if self.imputer.estimate is not None:
            mean = np.broadcast_to(self._named_estimate, self.job.values.shape)[rows]
            data = self.job.standardised(values)
            std = self._std(data, self.job.standardised(mean), "named") if with_std else 0
            return Moments(mean, std * self.job.units.spread)
        data = self.job.standardised(values)
        if is_refined and (across := self._across):
            mean, std = (np.asarray(x).T for x in across.fitted_rows(slice(None), with_std))
            return self._finished(data, mean[rows], std[rows] if with_std else None, True)
        refined = self._refined if is_refined else None
        mean, variance = (refined.mean[rows], None) if refined else self._linear.conditional(data)
        name = self._fill_name(is_refined)
        own_std = self._deviations(data, mean, name, variance) if with_std else None
        return self._finished(data, mean, own_std, is_refined)

    def new_rows(self, values: np.ndarray, with_std: bool, is_refined: bool = True) -> Moments:
        """Each row is filled on its own. One that equals a fitted row gets that row's fill."""
        if not is_refined:
            return self._unseen_rows(values, with_std, False)
        positions, mean, std = self._known.positions(values), *np.zeros((2, *values.shape))
        if (is_known := positions >= 0).any():
            mean[is_known], std[is_known] = self.fitted_rows(positions[is_known], with_std)
        if not is_known.all():
            mean[~is_known], std[~is_known] = self._unseen_rows(values[~is_known], with_std, True)
        return Moments(mean, std)

    def held_out(self) -> Cells:
        """Return the rows and columns of the held-out cells, and the guesses made without them."""
        rows, columns, guesses = self._held_out(True)
        guesses = guesses.copy()
        for regression in () if self.imputer.estimate else self._regressions(True):
            at = np.flatnonzero(columns == regression.target)
            closer = regression.predict(self.job.standardised(self.job.values[rows[at]]))
            guesses[at] = np.where(np.isnan(closer), guesses[at], closer)
        shape, units = self.job.values.shape[1], self.job.units
        centre, spread = (np.broadcast_to(x, shape)[columns] for x in (units.centre, units.spread))
        return rows, columns, (guesses * spread + centre).clip(*self._natural.ends[:, columns])

    def shares(self, is_refined: bool) -> dict[str, float]:
        """Return the weight of each source of the fill."""
        if is_refined and (across := self._across):
            return across.shares(True)
        share = refined.share if is_refined and (refined := self._refined) else 0.0
        linear = {name: (1 - share) * own for name, own in self._linear.fit.model.shares.items()}
        return {name: own for name, own in (linear | {"imputer": share}).items() if own > 0}

    def core_share(self, is_refined: bool) -> float:
        """The share of a deviation that fits the bulk of the errors, without their tails."""
        if not self.imputer.estimate and self._natural.is_two_valued:
            return 1.0
        if is_refined and (across := self._across):
            return across.core_share(True)
        return self._spread(self._fill_name(is_refined)).core

    @property
    def smaller_window(self) -> int | None:
        """The rows in a kernel, if the memory limit has made them fewer."""
        model = self._across or self
        size, wanted = model._parts.get(f"{model._prefix}window"), max(self.job.values.shape)
        return size if size and size < min(wanted, _WINDOW) else None

    def fit_linear(self) -> None:
        if not self.imputer.estimate:
            _ = (self._across or self)._linear.fit

    def _fill_name(self, is_refined: bool) -> str:
        """The name under which a fill's guesses and spread are kept. The linear one has none."""
        if self.imputer.estimate:
            return "named"
        return self._name if is_refined and self._refined else ""

    def _held_out(self, is_refined: bool) -> Cells:
        """Like `held_out`, in standard units and before any column's own regression."""
        if is_refined and (across := self._across):
            columns, rows, guesses = across.held_out()
            return rows, columns, guesses
        cells = np.concatenate([np.empty(0, np.intp), *self._linear.fit.folds])
        rows, columns = np.divmod(cells, self.job.values.shape[1])
        return self._linear.rows[rows], columns, self._guesses(self._fill_name(is_refined))

    def _regressions(self, is_refined: bool) -> tuple[Regression, ...]:
        def fit() -> tuple[Regression, ...]:
            rows, columns, guesses = self._held_out(is_refined)
            sample, cells = (
                self._linear.sample(),
                (np.searchsorted(self._linear.rows, rows), columns),
            )
            is_number = np.bincount(self._owners)[self._owners] == 1
            return fit_regressions(sample, is_number, cells, guesses - sample[cells])

        if self._prefix or self.imputer.is_plain or not self._ways:
            return ()
        if not FEWEST_COLUMNS <= self.job.values.shape[1] <= MOST_COLUMNS:
            return ()
        return self._part(f"regressions beside {self._name * is_refined or 'linear'}", fit)

    def _part(self, name: str, fit: Callable[[], T]) -> T:
        return self._parts.fitted(self._prefix + name, fit)

    @cached_property
    def _across(self) -> "CellModel | None":
        job = self.job
        if not (job.is_wide and len(job.values) <= _MOST_ROWS_TO_TRANSPOSE and self._ways):
            return None
        if self.imputer.estimate:
            return None
        values = np.ascontiguousarray(self.job.standardised(job.values).T)
        units = Units(np.array(0.0), np.array(1.0))
        flipped = replace(job, values=values, units=units, graphs=job.graphs[::-1])
        flipped = replace(flipped, estimated=None if job.estimated is None else job.estimated.T)
        return CellModel(flipped, self._method, self._parts, "transposed ")

    @cached_property
    def _known(self) -> KnownRows:
        return KnownRows(self.job.values)

    def _candidates(self) -> Candidates:
        resources, n_cells = self.job.resources, self.job.values.size
        base, what = BYTES_PER_CELL * n_cells, f"Imputing {n_cells:,} cells"
        least = _BYTES_PER_PAIR * min(_SMALLEST_WINDOW, max(self.job.values.shape)) ** 2
        require_memory(base + least, resources.memory_limit, what, "method='mean' needs far less")
        pairs = (resources.memory_limit - base) // _BYTES_PER_PAIR
        size = self._part("window", lambda: int(np.clip(pairs**0.5, _SMALLEST_WINDOW, _WINDOW)))
        at_once = int(np.clip(pairs // size**2, 1, resources.n_threads))
        return Candidates(self._owners, size, at_once, resources.n_threads)

    @property
    def _refined(self) -> Refined | None:
        def fit() -> Refined | None:
            job, candidates = self.job, self._candidates()
            folds = self._linear.folds(data := self.job.standardised(job.values))

            def linear_fill(fold: int | None) -> np.ndarray:
                return self._linear.conditional(
                    data if fold is None else folds[fold].training(), fold
                )[0]

            rng = job.resources.rng("refinement")
            with progress_bar("impute", job.resources.progress) as progress:
                return refine(folds, linear_fill, self._ways, candidates, rng, progress, job.guide)

        has_choice = self._ways and len(self.job.values) > 1 and self._linear.fit.folds
        return self._part(self._name, fit) if has_choice else None

    @property
    def _named_estimate(self) -> np.ndarray:
        estimate = self.imputer.estimate
        assert estimate is not None
        return self._part("named", lambda: estimate(self.job))

    def _unseen_rows(self, values: np.ndarray, with_std: bool, is_refined: bool) -> Moments:
        job, data = self.job, self.job.standardised(values)
        if for_new_rows := self.imputer.for_new_rows:
            filler = self._part("named for new rows", lambda: for_new_rows(job))
            with blas_threads(1):
                mean = np.broadcast_to(filler.fill(values, job.resources.n_threads), values.shape)
            std = self._std(data, self.job.standardised(mean), "named") if with_std else 0
            return Moments(mean, std * job.units.spread)
        (mean, variance), name = self._linear.conditional(data), ""
        if is_refined and (refined := self._refined):

            def fit() -> Reference:
                whole, rng = self.job.standardised(job.values), job.resources.rng("reference")
                return Reference.of(whole, refined, self._owners, self._candidates().size, rng)

            reference, name = self._part(f"{self._name} for new rows", fit), self._name
            with blas_threads(1):
                for rows in row_chunks(*data.shape, budget=CELLS_PER_BATCH):
                    mean[rows] = reference.fill(data[rows], mean[rows], job.resources.n_threads)
        own_std = self._deviations(data, mean, name, variance) if with_std else None
        return self._finished(data, mean, own_std, is_refined)

    def _guesses(self, name: str) -> np.ndarray:
        """Return the standardised guesses at the held-out cells of the fill with this name."""
        if name != "named":
            return (
                refined.guesses if name and (refined := self._refined) else self._linear.fit.guesses
            )
        estimate = self.imputer.estimate
        assert estimate is not None
        job = replace(self.job, resources=self.job.resources.quiet())

        def guess() -> np.ndarray:
            found = [np.empty(0)]
            for fold in self._linear.folds(job.values):
                fill = self.job.standardised(estimate(replace(job, values=fold.training())))
                found.append(fold.guesses(np.broadcast_to(fill, job.values.shape)))
            return np.concatenate(found)

        return self._part("named guesses", guess)

    def _spread(self, name: str) -> Spread:
        return self._part(
            f"spread of {name or 'linear'}", lambda: self._linear.spread_of(self._guesses(name))
        )

    def _deviations(
        self, data: np.ndarray, mean: np.ndarray, name: str, variance: np.ndarray | None
    ) -> np.ndarray:
        """Those of coin tosses need no fit, as they follow from the finished mean."""
        is_coin = self._natural.is_two_valued
        return np.zeros(data.shape, "f") if is_coin else self._std(data, mean, name, variance)

    def _std(
        self, data: np.ndarray, mean: np.ndarray, name: str, variance: np.ndarray | None = None
    ) -> np.ndarray:
        if self.imputer.is_plain and variance is not None:  # it is calibrated already
            return np.sqrt(variance)
        spread, out = self._spread(name), np.empty(data.shape, np.float32)
        for rows in row_chunks(*data.shape, budget=CELLS_PER_BATCH):
            own = self._linear.conditional(data[rows])[1] if variance is None else variance[rows]
            out[rows] = spread.deviations(data[rows], mean[rows], own)
        return out

    @property
    def _natural(self) -> NaturalBounds:
        return self._part("bounds", lambda: NaturalBounds.of(self.job.values[self._linear.rows]))

    def _finished(
        self, data: np.ndarray, mean: np.ndarray, std: np.ndarray | None, is_refined: bool
    ) -> Moments:
        """Let the columns' own regressions fill what they can, and restore the units."""
        if regressions := self._regressions(is_refined):
            mean = mean.copy()
        for regression in regressions:
            closer, j = regression.predict(data), regression.target
            rows = np.isnan(data[:, j]) & ~np.isnan(closer)
            mean[rows, j] = closer[rows]
            if std is not None:
                std[rows, j] = regression.std
        units, (low, high) = self.job.units, self._natural.ends
        with np.errstate(over="ignore"):
            mean = units.restore(mean).clip(low, high)
        if std is None:
            return Moments(mean, np.zeros(()))
        if self._natural.is_two_valued:  # With two values in each column, holes are coin tosses.
            return Moments(mean, np.sqrt(mean - low) * np.sqrt(high - mean) * np.isnan(data))
        return Moments(mean, std * units.spread)
