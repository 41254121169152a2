"""Predict the missing cells of a dense table, and how far off each row's predictions are."""

from collections.abc import Callable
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

    def complete(self, values: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected table, and each row's root expected squared distance from it."""
        filled, spread = values.copy(), np.zeros(len(values))
        incomplete = np.flatnonzero(np.isnan(values).any(axis=1))
        # The kernels bring their own threads; one BLAS thread keeps the result independent of them.
        with blas_threads(1):
            cost = self._floats_per_row()
            for batch in row_chunks(len(incomplete), cost, budget=_CELLS_PER_BATCH * 4):
                rows = incomplete[batch]
                filled[rows], spread[rows] = self._complete_rows(values[rows], n_threads)
        return filled, spread

    @property
    def nbytes(self) -> int:
        return 4 * self.columns.centre.nbytes + (self.ensemble.nbytes if self.ensemble else 0)

    def _floats_per_row(self) -> int:
        moments = self.ensemble.model.scaled_moments.shape[1] if self.ensemble else 0
        return 4 * len(self.columns.centre) + moments

    def _complete_rows(self, values: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        missing, unit = np.isnan(values), self.columns.scale.max() or 1.0
        filled = np.where(missing, self.columns.centre.astype(values.dtype), values)
        weights = (self.columns.scale / unit) ** 2
        if self.ensemble is None:
            return filled, unit * np.sqrt(counted_shares(missing, filled, self.across) @ weights)
        columns, model = self.columns[self.modelled], self.ensemble.model
        open_cells = missing[:, self.modelled]
        cells = Cells.observed_in(columns.standardise(values[:, self.modelled]), n_threads)
        scores = model.infer(cells)
        linear = columns.restore(self.ensemble.predict(cells, scores))
        filled[:, self.modelled] = np.where(
            open_cells, self.link(linear, columns), values[:, self.modelled]
        )
        if self.binary:
            chances = np.where(missing, filled, 0)
            return filled, np.sqrt(np.sum(chances * (1 - chances), axis=1, dtype=np.float64))
        own, others = weights[self.modelled], ~self.modelled
        counted = counted_shares(missing, filled, self.across)
        open_cells = counted[:, self.modelled]
        variance = open_cells @ (own * model.residuals)
        variance += model.unexplained_share(scores) * (open_cells @ (own * _explained(model)))
        variance *= _erratic_signs(model, cells, scores, own) @ self.variance_terms
        return filled, unit * np.sqrt(variance + counted[:, others] @ weights[others])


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
    rng = np.random.default_rng(seed)
    columns = describe_columns(values, binary)
    # Columns far smaller than the largest could not move the affinity, nor be weighed against it.
    modelled = columns.scale > 1e-12 * columns.scale.max()
    plain = Predictor(columns, binary, modelled, across)
    if len(values) < 2 or modelled.sum() < 2:
        return plain
    (split,) = by_owner(
        lambda x: [hide_tenth(x, rng, owners is not None or modelled)], values, owners
    )
    split = Holdout(values, split.cells[modelled[split.cells % len(modelled)]])
    rows, at = np.divmod(split.cells, len(modelled))
    training, hidden, at = split.training(), split.truth, (np.cumsum(modelled) - 1)[at]
    if len(rows) < _FEWEST_HELD_OUT:
        return plain
    # Centres and ranges that knew the held-out cells would flatter the simplest model.
    blind = replace(describe_columns(training, binary), scale=columns.scale)[modelled]
    weights, at_cell = (blind.scale / blind.scale.max()) ** 2, blind[at]
    side = (hidden == at_cell.high).astype(int) - (hidden == at_cell.low)
    held = HeldOut(rows, at, at_cell.standardise(hidden), weights[at] / weights[at].sum(), side)
    cells = Cells.observed_in(blind.standardise(training[:, modelled]), n_threads)
    del training
    with blas_threads(1):
        ensemble, scores, predicted = select_ensemble(
            cells, held, _noise_rules(weights), rng, quick
        )
        link, model = fit_link(held, predicted, at_cell, binary), ensemble.model
        linked = at_cell.standardise(link(at_cell.restore(predicted), at_cell))
        open_share = model.unexplained_share(scores)[rows]
        expected = model.residuals[at] + open_share * _explained(model)[at]
        terms = fit_variance(
            held, linked, expected, _erratic_signs(model, cells, scores, weights)[rows]
        )
        if len(rows) >= _SHARE_WORTH_A_REFIT * len(cells.values):
            cells = Cells.observed_in(columns[modelled].standardise(values[:, modelled]), n_threads)
            ensemble = ensemble.refitted(cells, scores)
    return replace(plain, ensemble=ensemble, link=link, variance_terms=terms)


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
