"""The model of a table of real numbers. Each of its parts is fitted when first needed."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from kernmend._core.memory import hold_memory, require_memory
from kernmend._core.progress import progress_bar
from kernmend._core.threads import blas_threads
from kernmend._models.imputation.job import BYTES_PER_CELL, Imputation, Imputer
from kernmend._models.imputation.registry import get_imputer
from kernmend._models.latent.predictor import FIT_BYTES_PER_CELL, MOST_FITTED_ROWS
from kernmend._models.linear import LinearFit, fit_linear
from kernmend._models.moments import Moments
from kernmend._models.predictors import FEWEST_COLUMNS, MOST_COLUMNS, Regression, fit_regressions
from kernmend._models.refinement.candidates import WAYS, Candidates
from kernmend._models.refinement.new_rows import Reference
from kernmend._models.refinement.rounds import Refined, refine
from kernmend._models.spread import Spread
from kernmend._tables.cells import row_chunks
from kernmend._tables.holdout import Holdout
from kernmend._tables.row_keys import KnownRows
from kernmend._tables.scaling import Units, observed_means

T = TypeVar("T")
Rows = slice | np.ndarray
Cells = tuple[np.ndarray, np.ndarray, np.ndarray]  # rows, columns and guesses

# Up to here, a table that is wider than long is better modelled with its columns as the samples.
_MOST_ROWS_TO_TRANSPOSE = 400
_WINDOW, _SMALLEST_WINDOW, _BYTES_PER_PAIR = 2000, 200, 16
_CELLS_FOR_SPREAD, _CELLS_PER_BATCH = 2**19, 2**20
# An extreme that this share of a column sits on is a limit.
_SHARE_AT_LIMIT = 0.05
# The part of the fit's memory that stays in use.
_KEPT_BYTES_PER_CELL = 24


class Parts(dict[str, Any]):
    """Fitted parts by name."""

    def fitted(self, name: str, fit: Callable[[], T]) -> T:
        if name not in self:
            with blas_threads(1):  # The kernels bring their own threads.
                self[name] = fit()
        return self[name]


class CellModel:
    """A linear fill from each row alone, which is then refined from similar rows.

    An imputer with an `estimate` of its own replaces both in the fitted rows.
    """

    def __init__(self, job: Imputation, method: str, parts: Parts, prefix: str = "") -> None:
        self.job, self._method, self._parts, self._prefix = job, method, parts, prefix
        self._ways = tuple(WAYS) if self.imputer.ways is None else self.imputer.ways
        self._name = "+".join(self._ways)
        self._owners = np.arange(job.values.shape[1]) if job.owners is None else job.owners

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
        mean, variance = (refined.mean[rows], None) if refined else self._conditional(data)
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
        return rows, columns, (guesses * spread + centre).clip(*self._natural[0][:, columns])

    def shares(self, is_refined: bool) -> dict[str, float]:
        """Return the weight of each source of the fill."""
        if is_refined and (across := self._across):
            return across.shares(True)
        share = refined.share if is_refined and (refined := self._refined) else 0.0
        linear = {name: (1 - share) * own for name, own in self._linear.model.shares.items()}
        return {name: own for name, own in (linear | {"imputer": share}).items() if own > 0}

    def core_share(self, is_refined: bool) -> float:
        """The share of a deviation that fits the bulk of the errors, without their tails."""
        if not self.imputer.estimate and self._natural[1]:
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
            _ = (self._across or self)._linear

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
        cells = np.concatenate([np.empty(0, np.intp), *self._linear.folds])
        rows, columns = np.divmod(cells, self.job.values.shape[1])
        return self._sampled[rows], columns, self._guesses(self._fill_name(is_refined))

    def _regressions(self, is_refined: bool) -> tuple[Regression, ...]:
        def fit() -> tuple[Regression, ...]:
            rows, columns, guesses = self._held_out(is_refined)
            sample, cells = self._sample(), (np.searchsorted(self._sampled, rows), columns)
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

    @cached_property
    def _sampled(self) -> np.ndarray:
        """The linear part's rows: a draw, and one for each column that it leaves empty."""
        values = self.job.values
        if len(values) <= MOST_FITTED_ROWS:
            return np.arange(len(values))
        rows = self.job.resources.rng("sample").choice(len(values), MOST_FITTED_ROWS, replace=False)
        left_out = np.isnan(np.fmax.reduce(values[rows]))
        return np.union1d(rows, np.isnan(values[:, left_out]).argmin(axis=0))

    def _sample(self) -> np.ndarray:
        is_whole = len(self._sampled) == len(self.job.values)
        return self.job.standardised(self.job.values[slice(None) if is_whole else self._sampled])

    @property
    def _linear(self) -> LinearFit:
        def fit() -> LinearFit:
            job, n_cells = self.job, len(self._sampled) * self.job.values.shape[1]
            needed, limit = FIT_BYTES_PER_CELL * n_cells, job.resources.memory_limit
            require_memory(needed, limit, "The model", "pass fewer rows or columns")
            hold_memory(_KEPT_BYTES_PER_CELL * n_cells)
            sizes = np.broadcast_to(job.units.spread, job.values.shape[1])
            shares_unit = self.imputer.is_plain or not job.units.spread.ndim
            with progress_bar("fit", job.resources.progress) as progress:
                return fit_linear(
                    self._sample(),
                    job.owners,
                    sizes if shares_unit else None,
                    job.resources,
                    progress,
                    self.imputer.is_plain,
                )

        return self._part("linear", fit)

    def _conditional(self, data: np.ndarray, fold: int | None = None) -> tuple[np.ndarray, ...]:
        linear = self._linear.model if fold is None else self._linear.blind[fold]
        with blas_threads(1):
            if data.size <= 4 * _CELLS_PER_BATCH:
                return linear.conditional(data, self.job.resources.n_threads)
            out = np.empty((2, *data.shape), np.float32)
            for rows in row_chunks(*data.shape, budget=_CELLS_PER_BATCH):
                out[:, rows] = linear.conditional(data[rows], self.job.resources.n_threads)
        return tuple(out)

    def _folds(self, values: np.ndarray) -> list[Holdout]:
        """The linear part's held-out cells, in a table with all rows."""
        places = (np.divmod(cells, values.shape[1]) for cells in self._linear.folds)
        return [Holdout(values, self._sampled[i] * values.shape[1] + j) for i, j in places]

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
            folds = self._folds(data := self.job.standardised(job.values))

            def linear_fill(fold: int | None) -> np.ndarray:
                return self._conditional(data if fold is None else folds[fold].training(), fold)[0]

            rng = job.resources.rng("refinement")
            with progress_bar("impute", job.resources.progress) as progress:
                return refine(folds, linear_fill, self._ways, candidates, rng, progress, job.guide)

        has_choice = self._ways and len(self.job.values) > 1 and self._linear.folds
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
        (mean, variance), name = self._conditional(data), ""
        if is_refined and (refined := self._refined):

            def fit() -> Reference:
                whole, rng = self.job.standardised(job.values), job.resources.rng("reference")
                return Reference.of(whole, refined, self._owners, self._candidates().size, rng)

            reference, name = self._part(f"{self._name} for new rows", fit), self._name
            with blas_threads(1):
                for rows in row_chunks(*data.shape, budget=_CELLS_PER_BATCH):
                    mean[rows] = reference.fill(data[rows], mean[rows], job.resources.n_threads)
        own_std = self._deviations(data, mean, name, variance) if with_std else None
        return self._finished(data, mean, own_std, is_refined)

    def _guesses(self, name: str) -> np.ndarray:
        """Return the standardised guesses at the held-out cells of the fill with this name."""
        if name != "named":
            return refined.guesses if name and (refined := self._refined) else self._linear.guesses
        estimate = self.imputer.estimate
        assert estimate is not None
        job = replace(self.job, resources=self.job.resources.quiet())

        def guess() -> np.ndarray:
            found = [np.empty(0)]
            for fold in self._folds(job.values):
                fill = self.job.standardised(estimate(replace(job, values=fold.training())))
                found.append(fold.guesses(np.broadcast_to(fill, job.values.shape)))
            return np.concatenate(found)

        return self._part("named guesses", guess)

    def _spread(self, name: str) -> Spread:
        def fit() -> Spread:
            sample, p = self._sample(), self.job.values.shape[1]
            spread = Spread.plain(np.nan_to_num([np.fmin.reduce(sample), np.fmax.reduce(sample)]))
            variances = observed_means(sample * sample)
            sample, folds = sample[: max(_CELLS_FOR_SPREAD // p, 100)], self._linear.folds
            guesses = np.split(self._guesses(name), np.cumsum(list(map(len, folds)), dtype=int))
            found = []
            for k, cells in enumerate(folds):
                is_used = cells < sample.size
                held = Holdout(sample, cells[is_used])
                training, guess = held.training(), guesses[k][is_used]
                i, j = np.divmod(held.cells, p)
                variance = held.guesses(self._conditional(training, k)[1])
                varies = spread.extremes[0] < spread.extremes[1]
                is_judged = self.job.is_measured(self._sampled[i], j) & varies[j]
                own = spread.signs(training, i, j, guess, variance), j, guess - held.truth
                found.append([x[is_judged] for x in own])
            if not sum(len(errors) for *_, errors in found):
                return spread
            signs, columns, errors = map(np.concatenate, zip(*found, strict=True))
            is_graded = ((spread.extremes[0] < sample) & (sample < spread.extremes[1])).any(axis=0)
            return spread.fitted(signs, columns, errors, is_graded, variances)

        return self._part(f"spread of {name or 'linear'}", fit)

    def _deviations(
        self, data: np.ndarray, mean: np.ndarray, name: str, variance: np.ndarray | None
    ) -> np.ndarray:
        """Those of coin tosses need no fit, as they follow from the finished mean."""
        is_coin = self._natural[1]
        return np.zeros(data.shape, "f") if is_coin else self._std(data, mean, name, variance)

    def _std(
        self, data: np.ndarray, mean: np.ndarray, name: str, variance: np.ndarray | None = None
    ) -> np.ndarray:
        if self.imputer.is_plain and variance is not None:  # it is calibrated already
            return np.sqrt(variance)
        spread, out = self._spread(name), np.empty(data.shape, np.float32)
        for rows in row_chunks(*data.shape, budget=_CELLS_PER_BATCH):
            own = self._conditional(data[rows])[1] if variance is None else variance[rows]
            out[rows] = spread.deviations(data[rows], mean[rows], own)
        return out

    @property
    def _natural(self) -> tuple[np.ndarray, bool]:
        return self._part("bounds", lambda: _natural_bounds(self.job.values[self._sampled]))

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
        units, (low, high) = self.job.units, self._natural[0]
        with np.errstate(over="ignore"):
            mean = units.restore(mean).clip(low, high)
        if std is None:
            return Moments(mean, np.zeros(()))
        if self._natural[1]:  # With two values in each column, holes are coin tosses.
            return Moments(mean, np.sqrt(mean - low) * np.sqrt(high - mean) * np.isnan(data))
        return Moments(mean, std * units.spread)


def _natural_bounds(values: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return each column's extremes where they look like limits, and whether no cell is between.

    They do if many cells sit right on one, or all on the two.
    """
    counts, ends = (
        np.sum(~np.isnan(values), axis=0),
        [np.fmin.reduce(values), np.fmax.reduce(values)],
    )
    at_ends = np.array([np.sum(values == end, axis=0) for end in ends])
    is_two_valued = (at_ends.sum(axis=0) >= counts) & (counts > 2)
    is_limit = (at_ends >= np.maximum(3, _SHARE_AT_LIMIT * counts)) | is_two_valued
    return np.where(is_limit, ends, [[-np.inf], [np.inf]]), bool(is_two_valued.all())
