"""Predict the missing cells of a dense table, and how far off each row's predictions are."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from kernmend._core.threads import blas_threads
from kernmend._models.latent.cells import Cells
from kernmend._models.latent.columns import Columns, describe_columns
from kernmend._models.latent.corrections import Link, fit_link, fit_variance
from kernmend._models.latent.ensemble import Ensemble
from kernmend._models.latent.factors import FactorModel, NoiseRule, Scores
from kernmend._models.latent.heldout import HeldOut
from kernmend._models.latent.selection import select_ensemble
from kernmend._tables.cells import row_chunks
from kernmend._tables.holdout import Holdout, by_owner, hide_tenth

MOST_FITTED_ROWS = 16_384
FIT_BYTES_PER_CELL = 50
_FEWEST_HELD_OUT = 8
_SHARE_WORTH_A_REFIT = 0.03
_CELLS_PER_BATCH = 2**22


class CellModel(Protocol):
    @property
    def nbytes(self) -> int: ...

    def complete(self, values: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected table, and each row's root expected squared distance from it."""


# Takes the arguments of `fit_predictor`.
FitCells = Callable[..., CellModel]


@dataclass(frozen=True)
class Predictor:
    """Column means, improved by an `ensemble` over the `modelled` columns where there is one.

    An error along a row does not turn it. If `across` is "plain" or "centred", only the error
    across the row, or across the centred row, counts as its uncertainty.
    """

    columns: Columns
    binary: bool
    modelled: np.ndarray
    across: str | None = None
    ensemble: Ensemble | None = None
    link: Link = Link()  # noqa: RUF009  (frozen)
    variance_terms: np.ndarray | None = None

    def expected(self, values: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected table, and each cell's variance, which is 0 where it is observed."""
        filled, variances = values.copy(), np.zeros(values.shape, values.dtype)
        for rows, fill, relative in self._batches(values, n_threads):
            filled[rows], variances[rows] = fill, relative * self.columns.scale**2
        return filled, variances

    def complete(self, values: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected table, and each row's root expected squared distance from it."""
        filled, spread = values.copy(), np.zeros(len(values))
        unit = self.columns.scale.max() or 1.0
        for rows, fill, relative in self._batches(values, n_threads):
            if self.across:
                relative *= counted_shares(np.isnan(values[rows]), fill, self.across)
            filled[rows] = fill
            spread[rows] = unit * np.sqrt(relative @ (self.columns.scale / unit) ** 2)
        return filled, spread

    @property
    def nbytes(self) -> int:
        return 4 * self.columns.centre.nbytes + (self.ensemble.nbytes if self.ensemble else 0)

    def _batches(
        self, values: np.ndarray, n_threads: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield incomplete rows, their fill, and its variances over those of the columns."""
        incomplete = np.flatnonzero(np.isnan(values).any(axis=1))
        moments = self.ensemble.model.scaled_moments.shape[1] if self.ensemble else 0
        cost = 4 * values.shape[1] + moments
        for batch in row_chunks(len(incomplete), cost, budget=_CELLS_PER_BATCH * 4):
            rows = incomplete[batch]
            # The kernels bring their own threads; one BLAS thread keeps the result the same on any.
            with blas_threads(1):
                fill, relative = self._fill_rows(values[rows], n_threads)
            yield rows, fill, relative

    def _fill_rows(self, values: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        missing = np.isnan(values)
        filled = np.where(missing, self.columns.centre.astype(values.dtype), values)
        relative = missing.astype(np.float32)
        if self.ensemble is None:
            return filled, relative
        columns, model = self.columns[self.modelled], self.ensemble.model
        cells = Cells.observed_in(columns.standardise(values[:, self.modelled]), n_threads)
        scores = model.infer(cells)
        fill = self.link(columns.restore(self.ensemble.predict(cells, scores)), columns)
        filled[:, self.modelled] = np.where(
            missing[:, self.modelled], fill, values[:, self.modelled]
        )
        if self.binary:
            relative[:, self.modelled] *= fill * (1 - fill) / columns.scale**2
        else:
            weights = (columns.scale / columns.scale.max()) ** 2
            level = _erratic_signs(model, cells, scores, weights) @ self.variance_terms
            share = model.unexplained_share(scores)[:, None]
            relative[:, self.modelled] *= level[:, None] * (
                model.residuals + share * _explained(model)
            )
        return filled, relative


@dataclass(frozen=True)
class HeldOutFit:
    """`blind` never saw the held-out cells, and made the `guesses`. `predictor` has seen all."""

    predictor: Predictor
    blind: Predictor
    guesses: np.ndarray


def counted_shares(missing: np.ndarray, filled: np.ndarray, across: str | None) -> np.ndarray:
    """Return the share of each cell's variance that counts, as `Predictor` explains."""
    if across is None:
        return missing
    rows = filled.astype(np.float64)
    if across == "centred":
        rows -= rows.mean(axis=1, keepdims=True)
    lengths = np.hypot.reduce(rows, axis=1, keepdims=True)
    return missing * (1 - np.minimum((rows / np.where(lengths > 0, lengths, 1)) ** 2, 1))


def fit_predictor(
    values: np.ndarray,
    binary: bool,
    seed: int,
    n_threads: int,
    *,
    across: str | None = None,
    quick: bool = False,
    owners: np.ndarray | None = None,
) -> Predictor:
    """Fit a table in which every column has an observed cell; if `quick`, the smallest model.

    Columns with the same number in `owners` are the indicators of one category.
    """
    rng, varied = np.random.default_rng(seed), np.fmin.reduce(values) < np.fmax.reduce(values)
    (split,) = by_owner(
        lambda x: [hide_tenth(x, rng, owners is not None or varied)], values, owners
    )
    return fit_held_out(split, binary, rng, n_threads, across=across, quick=quick).predictor


def fit_held_out(
    split: Holdout,
    binary: bool,
    seed: int | np.random.Generator,
    n_threads: int,
    *,
    across: str | None = None,
    quick: bool = False,
    on_progress: Callable[[float], object] = lambda share: None,
) -> HeldOutFit:
    """Fit `split.values`, making every choice by the error at its held-out cells.

    `on_progress` is told the share of the work that is done.
    """
    values, training = split.values, split.training()
    columns = describe_columns(values, binary)
    # Columns far smaller than the largest could not move the affinity, nor be weighed against it.
    modelled = columns.scale > 1e-12 * columns.scale.max()
    # Centres and ranges that knew the held-out cells would flatter the simplest model.
    emptied = np.isnan(np.fmax.reduce(training))
    training[0, emptied] = 0
    blind_columns = replace(describe_columns(training, binary), scale=columns.scale)
    training[0, emptied] = np.nan
    plain, rows, at = (
        Predictor(columns, binary, modelled, across),
        *np.divmod(split.cells, len(modelled)),
    )
    guesses, judged = blind_columns.centre[at], (modelled & ~emptied)[at]
    if len(values) < 2 or modelled.sum() < 2 or judged.sum() < _FEWEST_HELD_OUT:
        return HeldOutFit(plain, replace(plain, columns=blind_columns), guesses)
    rows, at, hidden = rows[judged], (np.cumsum(modelled) - 1)[at[judged]], split.truth[judged]
    blind = blind_columns[modelled]
    weights, at_cell = (blind.scale / blind.scale.max()) ** 2, blind[at]
    side = (hidden == at_cell.high).astype(int) - (hidden == at_cell.low)
    held = HeldOut(rows, at, at_cell.standardise(hidden), weights[at] / weights[at].sum(), side)
    cells = Cells.observed_in(blind.standardise(training[:, modelled]), n_threads)
    del training
    with blas_threads(1):
        ensemble, scores, predicted = select_ensemble(
            cells, held, _noise_rules(weights), np.random.default_rng(seed), quick
        )
        link, model = fit_link(held, predicted, at_cell, binary), ensemble.model
        guesses[judged] = link(at_cell.restore(predicted), at_cell)
        open_share = model.unexplained_share(scores)[rows]
        expected = model.residuals[at] + open_share * _explained(model)[at]
        signs = _erratic_signs(model, cells, scores, weights)[rows]
        terms = fit_variance(held, at_cell.standardise(guesses[judged]), expected, signs)
        fitted = replace(plain, ensemble=ensemble, link=link, variance_terms=terms)
        if len(rows) >= _SHARE_WORTH_A_REFIT * len(cells.values):
            cells = Cells.observed_in(columns[modelled].standardise(values[:, modelled]), n_threads)
            ensemble = ensemble.refitted(cells, scores)
    on_progress(1.0)
    return HeldOutFit(
        replace(fitted, ensemble=ensemble), replace(fitted, columns=blind_columns), guesses
    )


def sample_rows(values: np.ndarray, seed: int, most: int | None = None) -> np.ndarray:
    """Copy the rows to fit on: a draw, and one more for each column that it leaves empty."""
    if len(values) <= (most := most or MOST_FITTED_ROWS):
        return values.copy()
    rows = np.random.default_rng(seed).choice(len(values), most, replace=False)
    left_out = np.isnan(values[rows]).all(axis=0)
    return values[np.union1d(rows, np.isnan(values[:, left_out]).argmin(axis=0))]


def _noise_rules(variances: np.ndarray) -> list[NoiseRule]:
    """Columns may share one unit, like pixels, or each have their own."""
    shared = np.minimum(variances.mean() / variances, 1e4)
    own = [NoiseRule(np.ones(len(variances)))] if shared.max() > 2 * shared.min() else []
    return [NoiseRule(shared), *own]


def _explained(model: FactorModel) -> np.ndarray:
    return np.maximum(1 - model.residuals, 0)


def _erratic_signs(
    model: FactorModel, cells: Cells, scores: Scores, weights: np.ndarray
) -> np.ndarray:
    """Return 1, and each row's squared residuals and squared values, relative to the usual."""

    def relative(squares: np.ndarray, usual: np.ndarray) -> np.ndarray:
        prior = 2 * np.mean(weights * usual)
        expected = cells.sum((weights * usual)[:, None])[:, 0]
        return (cells.total(squares, weights) + prior) / (expected + prior)

    rows = np.repeat(np.arange(cells.n), cells.counts)
    errors = cells.values - (scores.means @ model.loadings.T)[rows, cells.matrix.indices]
    misfit, size = relative(errors**2, model.noise), relative(cells.values**2, np.ones(1))
    return np.column_stack([np.ones(cells.n), misfit, size])
