"""Predict the missing cells of a dense table, and their variances."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kernmend._core.threads import blas_threads
from kernmend._ext.latent_cells import fill_holes, row_misfits
from kernmend._models.latent.cells import Cells
from kernmend._models.latent.columns import Columns, describe_columns
from kernmend._models.latent.corrections import Link, fit_link, fit_variance
from kernmend._models.latent.ensemble import Ensemble
from kernmend._models.latent.factors import Factors, NoiseRule, Scores
from kernmend._models.latent.heldout import HeldOut
from kernmend._models.latent.selection import Selection
from kernmend._tables.cells import row_chunks
from kernmend._tables.holdout import Holdout, hide_tenth

MOST_FITTED_ROWS = 16_384
_FEWEST_HELD_OUT = 8
_SHARE_WORTH_A_REFIT = 0.03
_CELLS_PER_BATCH = 2**22


@dataclass(frozen=True)
class Predictor:
    """Column means, improved by an `ensemble` over the `modelled` columns where there is one."""

    columns: Columns
    modelled: np.ndarray
    ensemble: Ensemble | None = None
    link: Link | None = None
    variance_terms: np.ndarray | None = None  # None for binary cells

    def expected(self, values: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected table, and each cell's variance, which is 0 where it is observed."""
        filled, variances = values.copy(), np.empty(values.shape, values.dtype)
        for rows in row_chunks(len(values), max(values.shape[1], 64), budget=_CELLS_PER_BATCH):
            relative = self._fill(filled[rows], n_threads)
            with np.errstate(over="ignore", invalid="ignore"):
                np.multiply(
                    relative, (self.columns.scale**2).astype(values.dtype), out=variances[rows]
                )
        return filled, variances

    def _fill(self, values: np.ndarray, n_threads: int) -> np.ndarray:
        """Fill the holes in place, and return each cell's variance over that of its column."""
        missing = np.isnan(values)
        rows = np.flatnonzero(missing.any(axis=1))
        if self.ensemble and len(rows) == len(values) and self.modelled.all():
            return self._fill_modelled(self.ensemble, values, n_threads)
        relative = missing.astype(np.float32)
        if self.ensemble and len(rows):
            # Whole rows are copied far faster than single cells.
            part = rows if self.modelled.all() else np.ix_(rows, self.modelled)
            block = values[part]
            relative[part] = self._fill_modelled(self.ensemble, block, n_threads)
            values[part], missing[part] = block, False
        np.copyto(values, self.columns.centre, where=missing)
        return relative

    def _fill_modelled(self, ensemble: Ensemble, values: np.ndarray, n_threads: int) -> np.ndarray:
        columns, model = self.columns[self.modelled], ensemble.model
        cells = Cells.of(values, columns, n_threads)
        # The kernels bring their own threads; one BLAS thread keeps the result the same on any.
        with blas_threads(1):
            scores = model.infer(cells)
            relative = ensemble.predict(cells, scores)
            fill_holes(values, relative, columns, self.link, n_threads)
            if self.variance_terms is None:
                relative *= values
                relative *= 1 - values
                relative /= (columns.scale**2).astype(np.float32)
            else:
                level = self.variance_terms @ _erratic_signs(model, cells, scores, columns.weights)
                parts = np.array([level, level * scores.open_share], np.float32)
                relative *= parts.T @ [model.residuals[0], _explained(model)]
        return relative


@dataclass(frozen=True)
class HeldOutFit:
    """`blind` never saw the held-out cells, and made the `guesses`. `predictor` has seen all."""

    predictor: Predictor
    blind: Predictor
    guesses: np.ndarray


def fit_predictor(
    values: np.ndarray,
    binary: bool,
    seed: int,
    n_threads: int,
    *,
    quick: bool = False,
) -> Predictor:
    """Fit a table in which every column has an observed cell; if `quick`, the smallest model."""
    rng, varied = np.random.default_rng(seed), np.fmin.reduce(values) < np.fmax.reduce(values)
    split = hide_tenth(values, rng, varied)
    return fit_held_out(split, binary, rng, n_threads, quick=quick).predictor


def fit_held_out(
    split: Holdout,
    binary: bool,
    seed: int | np.random.Generator,
    n_threads: int,
    *,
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
        Predictor(columns, modelled),
        *np.divmod(split.cells, len(modelled)),
    )
    guesses, judged = blind_columns.centre[at], (modelled & ~emptied)[at]
    if len(values) < 2 or modelled.sum() < 2 or judged.sum() < _FEWEST_HELD_OUT:
        return HeldOutFit(plain, replace(plain, columns=blind_columns), guesses)
    rows, at, hidden = rows[judged], (np.cumsum(modelled) - 1)[at[judged]], split.truth[judged]
    blind = blind_columns[modelled]
    held, weights = HeldOut.of(rows, at, hidden, blind), blind.weights
    if not modelled.all():
        values, training = (np.compress(modelled, each, axis=1) for each in (values, training))
    cells = Cells.of(training, blind, n_threads)
    del training
    with blas_threads(1):
        selection = Selection(cells, held, np.random.default_rng(seed), on_progress)
        ensemble, scores, predicted = selection.ensemble(_noise_rules(weights), quick)
        (link, predicted), model, terms = fit_link(held, predicted, binary), ensemble.model, None
        guesses[judged] += blind.scale[at] * predicted
        if not binary:
            expected = model.residuals[0, at] + scores.open_share[rows] * _explained(model)[at]
            signs = _erratic_signs(model, cells, scores, weights).take(rows, axis=1)
            terms = fit_variance(held, predicted, expected, signs)
        fitted = replace(plain, ensemble=ensemble, link=link, variance_terms=terms)
        if len(rows) >= _SHARE_WORTH_A_REFIT * np.bitwise_count(cells.masks).sum():
            ensemble = ensemble.refitted(Cells.of(values, columns[modelled], n_threads), scores)
    on_progress(1.0)
    return HeldOutFit(
        replace(fitted, ensemble=ensemble), replace(fitted, columns=blind_columns), guesses
    )


def sample_rows(
    values: np.ndarray, seed: int | np.random.Generator, most: int | None = None
) -> np.ndarray:
    """Return the rows to fit on: a draw, and one more for each column that it leaves empty."""
    if len(values) <= (most := most or MOST_FITTED_ROWS):
        return np.arange(len(values))
    rows = np.random.default_rng(seed).choice(len(values), most, replace=False)
    left_out = np.isnan(np.fmax.reduce(values[rows]))
    return np.union1d(rows, np.isnan(values[:, left_out]).argmin(axis=0))


def _noise_rules(variances: np.ndarray) -> list[NoiseRule]:
    """Columns may share one unit, like pixels, or each have their own."""
    shared = np.minimum(variances.mean() / variances, 1e4)
    own = [NoiseRule(np.ones(len(variances)))] if shared.max() > 2 * shared.min() else []
    return [NoiseRule(shared), *own]


def _explained(model: Factors) -> np.ndarray:
    return np.maximum(1 - model.residuals[0], 0)


def _erratic_signs(model: Factors, cells: Cells, scores: Scores, weights: np.ndarray) -> np.ndarray:
    fitted, precisions = scores.means @ model.loadings[0].T, model.precisions[0]
    return row_misfits(cells.values, cells.masks, fitted, weights, precisions, cells.n_threads)
