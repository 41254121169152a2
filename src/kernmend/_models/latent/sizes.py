"""Model only what the metric sees.

Cosine ignores a row's size, Pearson its level too, and a distance the columns' levels. Taking
them out before the fit makes the estimate ignore them as well.
"""

from dataclasses import dataclass

import numpy as np

from kernmend._models.latent.predictor import CellModel, FitCells, fit_predictor, sample_rows
from kernmend._models.latent.rulers import (
    AnyRuler,
    ColumnRuler,
    Frame,
    LevelRuler,
    RangeRuler,
    Ruler,
    measured,
)
from kernmend._tables.holdout import hide_tenth
from kernmend._tables.scaling import observed_means

_TRIAL_CELLS = 2**19
_FEWEST_JUDGES = 8
# Steady columns may measure a row best, or all alike. The first is the plain measure.
_POOLINGS = (100.0, 0.3, 0.01)
# In a row this long, which cells are missing hardly moves the measure.
_MOST_COLUMNS_TO_REFINE = 256
_REFINEMENTS = 2


@dataclass(frozen=True)
class SizedPredictor:
    """A model of rows that a ruler has brought to one level and size."""

    inner: CellModel
    ruler: AnyRuler

    @property
    def nbytes(self) -> int:
        return self.inner.nbytes

    def complete(self, values: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        levels, sizes = self.ruler.frame(values)
        filled, spread = self.inner.complete((values - levels) / sizes, n_threads)
        return np.where(np.isnan(values), filled * sizes + levels, values), spread * sizes[:, 0]


@dataclass(frozen=True)
class FilledRuler:
    """Measures a row once a small model has filled it, so that its holes matter less."""

    guide: SizedPredictor
    ruler: AnyRuler

    def frame(self, values: np.ndarray) -> Frame:
        return self.ruler.frame(self.guide.complete(values, 1)[0])


def _small_model(values: np.ndarray, ruler: AnyRuler, seed: int, n_threads: int) -> SizedPredictor:
    return SizedPredictor(
        fit_predictor(measured(values, ruler), False, seed, n_threads, quick=True), ruler
    )


def fit_directions(
    values: np.ndarray, centred: bool, seed: int, n_threads: int, fit: FitCells
) -> SizedPredictor:
    """Fit real rows without their sizes and, if `centred`, their levels."""
    ruler: AnyRuler = RangeRuler(centred)
    rows = measured(values, ruler)
    if not np.any((rows != 0) & (np.abs(rows) <= 1) & (rows != 1)):  # binary rows in other units
        return SizedPredictor(fit(rows, True, seed, n_threads), ruler)
    kind = LevelRuler if centred else Ruler
    sample = sample_rows(rows, seed, max(_TRIAL_CELLS // rows.shape[1], 100))
    del rows
    pooling = _best_pooling(sample, kind, seed, n_threads)
    ruler = kind.fit(sample, pooling)
    for _ in range(_REFINEMENTS * (values.shape[1] <= _MOST_COLUMNS_TO_REFINE)):
        guide = _small_model(sample, ruler, seed, n_threads)
        ruler = FilledRuler(guide, kind.fit(guide.complete(sample, n_threads)[0], pooling))
    across = "centred" if centred else "plain"
    return SizedPredictor(
        fit(measured(values, ruler), False, seed, n_threads, across=across), ruler
    )


def fit_positions(values: np.ndarray, seed: int, n_threads: int, fit: FitCells) -> SizedPredictor:
    """Fit real rows without their columns' levels, which a distance ignores."""
    low, high = (extreme.reduce(values).astype(np.float64) for extreme in (np.fmin, np.fmax))
    step = (high - low).max() or 1.0
    ruler = ColumnRuler(low, np.where(high > low, high - low, step))
    is_binary = np.allclose(ruler.widths, step, 1e-6, 0) and not np.any(
        (values > low) & (values < high)
    )
    if not is_binary:
        ruler = ColumnRuler(low + observed_means(values - low), np.ones(len(low)))
    return SizedPredictor(fit(measured(values, ruler), is_binary, seed, n_threads), ruler)


def _best_pooling(
    values: np.ndarray, kind: type[Ruler] | type[LevelRuler], seed: int, n_threads: int
) -> float:
    """Try a small model with each. Errors count by their size, as a few are huge under any."""
    held = hide_tenth(values, np.random.default_rng(seed))
    if len(held.cells) < _FEWEST_JUDGES:
        return _POOLINGS[0]
    training = held.training()
    sizes = kind.fit(held.values, _POOLINGS[0]).frame(held.values)[1]
    yardstick = sizes[held.cells // training.shape[1], 0]
    # What is left of a row may show no size at all, and then says nothing about the rulers.
    extremes = [extreme.reduce(training, axis=1) for extreme in (np.fmin, np.fmax)]
    judges = (extremes[0] < extremes[1])[held.cells // training.shape[1]]

    def error(pooling: float) -> float:
        model = _small_model(training, kind.fit(training, pooling), seed, n_threads)
        guesses = held.guesses(model.complete(training, n_threads)[0])
        return float(np.sum(np.abs((guesses - held.truth) / yardstick)[judges]))

    return min(_POOLINGS, key=error)
