"""The first guess at a hole, from its own row alone: a Gaussian, latent factors, or their blend."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernmend._core.progress import Progress
from kernmend._core.resources import Resources
from kernmend._gaussian.model import RIDGE, Gaussian, fit_gaussian
from kernmend._models.blending import blended, column_weights, least_loss
from kernmend._models.latent.predictor import Predictor, fit_held_out
from kernmend._tables.holdout import Holdout, descend, hide_in_folds

# A Gaussian costs each row the cube of its holes, and a wider one has too much to learn.
_MOST_GAUSSIAN_COLUMNS = 100
# Factors add to a Gaussian only where they are fewer than the columns, or can be fitted locally.
_FEWEST_FACTOR_COLUMNS, _FEWEST_FACTOR_ROWS = 16, 200
# They must cut its squared error by this share to be kept.
_WORTHWHILE_GAIN = 0.01
_RIDGE_FACTOR, _RIDGE_STEPS = 4.0, range(-6, 5)
_EM_TOL = 2e-3


@dataclass(frozen=True)
class Factors:
    """The latent model, which sees each column as (x - low) / width."""

    predictor: Predictor
    low: np.ndarray
    width: np.ndarray

    def conditional(self, data: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self.predictor.expected((data - self.low) / self.width, n_threads)
        return mean * self.width + self.low, variance * self.width**2


@dataclass(frozen=True)
class Linear:
    """`weights` has a row for each of the `parts`, and a column for each of the table's."""

    parts: tuple[Gaussian | Factors, ...]
    weights: np.ndarray

    def conditional(self, data: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        """Return standardised rows with their holes filled, and the variances of those fills."""
        moments = zip(*(part.conditional(data, n_threads) for part in self.parts), strict=True)
        mean, variance = (
            each[0] if len(each) == 1 else blended(self.weights, each) for each in moments
        )
        return mean.astype(np.float32, copy=False), variance.astype(np.float32, copy=False)

    @property
    def shares(self) -> dict[str, float]:
        names = ("gaussian" if isinstance(part, Gaussian) else "model" for part in self.parts)
        return dict(zip(names, self.weights.mean(axis=1, dtype=float).tolist(), strict=True))


@dataclass(frozen=True)
class LinearFit:
    """`model` has seen all cells. Each `blind` one has not seen the flat positions in its fold.

    `guesses` are theirs at those cells, fold after fold.
    """

    model: Linear
    blind: tuple[Linear, ...]
    folds: tuple[np.ndarray, ...]
    guesses: np.ndarray


def fit_linear(
    data: np.ndarray,
    owners: np.ndarray | None,
    sizes: np.ndarray | None,
    resources: Resources,
    progress: Progress,
    factors_only: bool = False,
) -> LinearFit:
    """Fit standardised rows. `sizes` are their columns' scales, if those are in one unit."""
    (n, p), folds = data.shape, hide_in_folds(data, resources.rng("folds"), owners)
    folds = folds[:1] if factors_only else folds
    fits: list[tuple[Sequence[Gaussian | Factors], np.ndarray]] = []
    if has_gaussian := p <= _MOST_GAUSSIAN_COLUMNS and not factors_only:
        fits.append(fit_gaussians(data, folds, resources.n_threads))
        progress.advance(0.2)
    if not has_gaussian or (folds and (p >= _FEWEST_FACTOR_COLUMNS or n >= _FEWEST_FACTOR_ROWS)):
        fits.append(_fit_factors(data, folds, sizes, resources, progress.part(0.8)))
    cells = np.concatenate([np.empty(0, np.intp), *(fold.cells for fold in folds)])
    weights = np.ones((1, p), np.float32)
    if len(fits) > 1:
        errors = np.column_stack([guesses - data.take(cells) for _, guesses in fits])
        if least_loss(errors) < (1 - _WORTHWHILE_GAIN) * least_loss(errors[:, :1]):
            weights = column_weights(errors, cells % p, np.arange(p) if owners is None else owners)
    models, guesses = zip(*fits[: len(weights)], strict=True)
    model, *blind = (Linear(parts, weights) for parts in zip(*models, strict=True))
    held = tuple(fold.cells for fold in folds)
    return LinearFit(model, tuple(blind), held, blended(weights[:, cells % p], guesses))


def fit_gaussians(
    data: np.ndarray, folds: list[Holdout], n_threads: int
) -> tuple[list[Gaussian], np.ndarray]:
    """Choose the ridge on the folds. Return the whole's model and theirs, and their guesses."""

    def fit(table: np.ndarray, step: int, start: Gaussian | None) -> Gaussian:
        # A small ridge is for nearly exact relations, which EM has to resolve as finely.
        tol = _EM_TOL * min(1, _RIDGE_FACTOR**step) ** 0.5
        ridge = RIDGE * _RIDGE_FACTOR**step
        return fit_gaussian(table, n_threads, ridge=ridge, start=start, tol=tol)

    if not folds:
        return [fit(data, 0, None)], np.empty(0)
    tables, truth = [fold.training() for fold in folds], np.concatenate([f.truth for f in folds])
    models: dict[int, list[Gaussian]] = {}
    guesses = {}

    def loss(point: tuple[int, ...]) -> float:
        (step,) = point
        starts = models.get(step - np.sign(step), [None] * len(folds))
        models[step] = [fit(t, step, start) for t, start in zip(tables, starts, strict=True)]
        fills = (model.fill(t, n_threads) for model, t in zip(models[step], tables, strict=True))
        guesses[step] = np.concatenate(list(map(Holdout.guesses, folds, fills)))
        return float(np.sum((guesses[step] - truth) ** 2))

    (best,) = descend(loss, [_RIDGE_STEPS])
    return [fit(data, best, models[best][0]), *models[best]], guesses[best]


def _fit_factors(
    data: np.ndarray,
    folds: list[Holdout],
    sizes: np.ndarray | None,
    resources: Resources,
    progress: Progress,
) -> tuple[list[Factors], np.ndarray]:
    """Columns in their own units count by their ranges, which keeps pixels and counts alike."""
    low, high = (np.nan_to_num(extreme.reduce(data)) for extreme in (np.fmin, np.fmax))
    is_binary = not np.any((data > low) & (data < high))
    width = high - low
    if sizes is not None and sizes.any():
        spans = width * (sizes / sizes.max())
        if not (is_binary := is_binary and np.allclose(spans[spans > 0], spans.max(), 1e-5, 0)):
            width = (spans.max() * sizes.max() / np.maximum(sizes, 1e-15 * sizes.max())).astype("f")
    width = np.where(high > low, width, np.float32(1))
    scaled = (data - low) / width
    scaled[0, np.isnan(np.fmax.reduce(scaled))] = 0
    fits = [
        fit_held_out(
            Holdout(scaled, cells),
            is_binary,
            resources.seed,
            resources.n_threads,
            on_progress=progress.part(1 / max(len(folds), 1)).reach,
        )
        for cells in [fold.cells for fold in folds] or [np.empty(0, np.intp)]
    ]
    predictors = [fits[0].predictor, *(fit.blind for fit in fits[: len(folds)])]
    columns = np.concatenate([np.empty(0, np.intp), *(fold.cells for fold in folds)]) % len(low)
    guesses = np.concatenate([fit.guesses for fit in fits]) * width[columns] + low[columns]
    return [Factors(predictor, low, width) for predictor in predictors], guesses
