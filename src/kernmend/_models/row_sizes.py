"""Take out of each row what a metric ignores: for cosine its size, for Pearson its level too."""

from dataclasses import dataclass

import numpy as np

from kernmend._core.resources import Resources
from kernmend._gaussian.model import Gaussian, fit_gaussian
from kernmend._models.latent.predictor import Predictor, fit_predictor, sample_rows
from kernmend._models.row_measures import Extent, LevelAndSpread, Magnitude, Sizes
from kernmend._tables.cells import row_chunks
from kernmend._tables.holdout import hide_tenth
from kernmend._tables.scaling import Units

_TRIAL_CELLS = 2**17
_FEWEST_HELD_OUT = 8
# Steady columns may measure a row best, or all alike. The first is the plain measure.
_POOLINGS, _USUAL_POOLING = (100.0, 0.3, 0.01), 0.3
# Weights that differ by less than this factor are not worth a trial.
_LEAST_CONTRAST = 2.0
# In a row this long, which cells are missing hardly moves the measure.
_MOST_COLUMNS_TO_REFINE = 256
_MOST_GAUSSIAN_COLUMNS, _GAUSSIAN_STEPS = 16, 10


@dataclass(frozen=True)
class RowSizes:
    """With a `guide`, a row is measured once that has filled it, so that its holes matter less."""

    measure: Extent | Magnitude | LevelAndSpread
    guide: "QuickFill | None" = None

    @property
    def is_binary(self) -> bool:
        return isinstance(self.measure, Extent)

    def of(self, values: np.ndarray) -> Sizes:
        return self.measure.of(values if self.guide is None else self.guide.fill(values))


@dataclass(frozen=True)
class QuickFill:
    """A small model of sized rows."""

    sizes: RowSizes
    units: Units
    model: Gaussian | Predictor

    @classmethod
    def fit(cls, values: np.ndarray, sizes: RowSizes, resources: Resources) -> "QuickFill":
        rows, n_threads = sized(values, sizes), resources.n_threads
        if rows.shape[1] > _MOST_GAUSSIAN_COLUMNS:
            rows[0, np.isnan(rows).all(axis=0)] = 0
            model = fit_predictor(rows, False, resources.seed, n_threads, quick=True)
            return cls(sizes, Units(np.array(0.0), np.array(1.0)), model)
        units = Units.of(rows, by_column=True)
        return cls(sizes, units, fit_gaussian(units.remove(rows), 1, max_iter=_GAUSSIAN_STEPS))

    def fill(self, values: np.ndarray) -> np.ndarray:
        levels, sizes = self.sizes.of(values)
        rows = self.units.remove((values - levels) / sizes)
        if isinstance(self.model, Gaussian):
            rows = self.model.fill(rows, 1)
        else:
            rows = self.model.expected(rows.astype(np.float32), 1)[0]
        return np.where(np.isnan(values), self.units.restore(rows) * sizes + levels, values)


def sized(values: np.ndarray, sizes: RowSizes) -> np.ndarray:
    out = np.empty(values.shape, np.float32)
    for rows in row_chunks(*values.shape):
        levels, scales = sizes.of(values[rows])
        out[rows] = (values[rows] - levels) / scales
    return out


def fit_row_sizes(values: np.ndarray, centred: bool, resources: Resources) -> RowSizes:
    sizes = RowSizes(Extent(centred))
    sample = values[sample_rows(values, resources.seed, max(_TRIAL_CELLS // values.shape[1], 100))]
    levels, scales = sizes.of(sample)
    sample = (sample - levels) / scales
    if not np.any((sample != 0) & (np.abs(sample) <= 1) & (sample != 1)):
        return sizes  # binary rows in other units
    kind = LevelAndSpread if centred else Magnitude
    pooling = _best_pooling(sample, kind, resources)
    sizes = RowSizes(kind.fit(sample, pooling))
    if values.shape[1] <= _MOST_COLUMNS_TO_REFINE:
        guide = QuickFill.fit(sample, sizes, resources)
        sizes = RowSizes(kind.fit(guide.fill(sample), pooling), guide)
    return sizes


def _best_pooling(
    values: np.ndarray, kind: type[Magnitude] | type[LevelAndSpread], resources: Resources
) -> float:
    """Try a small model with each. Errors count by their size, as a few are huge under any."""
    held, weights = (
        hide_tenth(values, resources.rng("sizes")),
        kind.fit(values, _USUAL_POOLING).weights,
    )
    if len(held.cells) < _FEWEST_HELD_OUT or weights.max() < _LEAST_CONTRAST * weights.min():
        return _USUAL_POOLING
    training, rows = held.training(), held.cells // values.shape[1]
    scales = kind.fit(values, _POOLINGS[0]).of(values)[1][rows, 0]
    # What is left of a row may show no size at all, and then says nothing about the measures.
    shows_size = (np.fmin.reduce(training, axis=1) < np.fmax.reduce(training, axis=1))[rows]

    def error(pooling: float) -> float:
        fill = QuickFill.fit(training, RowSizes(kind.fit(training, pooling)), resources)
        errors = (held.guesses(fill.fill(training)) - held.truth) / scales
        return float(np.sum(np.abs(errors[shows_size])))

    return min(_POOLINGS, key=error)
