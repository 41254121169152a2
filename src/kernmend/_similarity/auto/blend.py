"""Blend the latent model's fill with the imputer's, by their errors on held-out cells."""

from dataclasses import dataclass, replace

import numpy as np

from kernmend._gaussian.model import MOST_COLUMNS
from kernmend._models.blending import blend_weights
from kernmend._models.imputation.fitted import FittedImputation
from kernmend._models.imputation.job import Imputation
from kernmend._models.imputation.registry import checked_settings
from kernmend._models.latent.predictor import Predictor, fit_predictor
from kernmend._tables.holdout import Holdout, at_most_rows, by_owner
from kernmend._tables.table import Table

# The imputer sees no more cells than this, and the trial that weighs it no more rows.
_MOST_IMPUTED_CELLS = 2**21
_MOST_TRIAL_ROWS = 2500
_FEWEST_JUDGES = 20
# Beyond the trial's size, the dearer imputer has to lower the squared error by this share.
_IMPUTERS = ("em", "auto")
_WORTHWHILE_GAIN = 0.02
# An error that few cells carry is mostly smaller than its mean, so it counts less: by this share
# at most, and fading over this many cells. `neighbors.Recall` in the benchmarks shows the effect.
_MOST_DISCOUNT, _CELLS_TO_FADE = 0.6, 32


@dataclass(frozen=True)
class Blend:
    """`share` is the imputer's, and `error_ratio` the blend's squared error over the model's."""

    latent: Predictor
    imputation: FittedImputation | None = None
    share: float = 0.0
    error_ratio: float = 1.0

    @property
    def nbytes(self) -> int:
        return self.latent.nbytes + (2 * self.imputation.filled.nbytes if self.imputation else 0)

    def complete(self, values: np.ndarray, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
        filled, spread = self.latent.complete(values, n_threads)
        holes, columns = np.isnan(values), self.latent.columns
        if self.imputation is not None:
            rows = np.flatnonzero(holes.any(axis=1) & ~holes.all(axis=1))
            if len(rows):
                imputed = self.imputation.fill(Table(values[rows]), n_threads)
                if self.latent.binary:
                    imputed = imputed.clip(0, 1)
                filled[rows] += self.share * (imputed - filled[rows])
        variances = (columns.scale / (columns.scale.max() or 1)) ** 2
        freedom = (holes @ variances) ** 2 / np.maximum(holes @ variances**2, np.finfo(float).tiny)
        counted = 1 - _MOST_DISCOUNT * np.exp(-freedom / _CELLS_TO_FADE)
        return filled, spread * np.sqrt(self.error_ratio * counted)


def fit_blend(
    values: np.ndarray,
    binary: bool,
    seed: int,
    n_threads: int,
    *,
    across: str | None = None,
    owners: np.ndarray | None = None,
) -> Blend:
    """Fit a table in which every column has an observed cell."""
    rng = np.random.default_rng([seed, *b"blend"])
    sample = at_most_rows(values, max(_MOST_IMPUTED_CELLS // values.shape[1], 2), rng)
    # From a part of a table that is long both ways, the imputer learns less than the model.
    is_suited = len(sample) == len(values) or min(values.shape) <= MOST_COLUMNS
    sample = sample[~np.isnan(sample).all(axis=1)]
    imputation, share, error_ratio = None, 0.0, 1.0
    if is_suited and min(sample.shape) > 1 and not np.isnan(sample).all(axis=0).any():
        part = at_most_rows(sample, _MOST_TRIAL_ROWS, rng)
        seen = ~np.isnan(part).all(axis=0)
        trial, own = Table(part[:, seen]), None if owners is None else owners[seen]
        methods = _IMPUTERS[-1:] if part is sample else _IMPUTERS
        choices = (checked_settings(method, True, None, seed, n_threads) for method in methods)
        jobs = [
            Imputation(trial, replace(settings, quiet=True), owners=own) for settings in choices
        ]
        job, share, error_ratio = _weigh(jobs, binary, rng)
        if share:
            if part is not sample:
                job = Imputation(Table(sample), job.settings, owners=owners)
            imputation = FittedImputation(Table(sample), job.settings, job=job)
    latent = fit_predictor(values, binary, seed, n_threads, across=across, owners=owners)
    return Blend(latent, imputation, share, error_ratio)


def _weigh(
    jobs: list[Imputation], binary: bool, rng: np.random.Generator
) -> tuple[Imputation, float, float]:
    """Return the imputer that is worth its time, its share, and the error that is then left."""
    values, settings, best = jobs[0].values, jobs[0].settings, (jobs[0], 0.0, 1.0)
    # The last imputer holds cells out anyway, so the others are judged on some of those.
    tested = jobs[-1].held_out_guesses()
    held = _judges(values, tested, owners := jobs[0].owners, rng)
    if len(held.cells) < _FEWEST_JUDGES:
        return best
    training, threads = held.training(), settings.n_threads
    fills = [
        *(Imputation(Table(training), job.settings, owners=owners).filled() for job in jobs[:-1]),
        tested,
    ]
    model = fit_predictor(training, binary, settings.seed, threads, owners=owners)
    latent = model.complete(training, threads)[0]
    own = held.guesses(latent).astype(float) - held.truth
    if not (unit := np.abs(own).max()):
        return best
    for job, fill in zip(jobs, fills, strict=True):
        guesses = held.guesses(fill).astype(float)
        errors = np.column_stack([own, (guesses.clip(0, 1) if binary else guesses) - held.truth])
        errors /= unit
        weights = blend_weights(errors, np.zeros(len(errors)))
        ratio = float(np.sum((errors @ weights) ** 2) / np.sum(errors[:, 0] ** 2))
        if ratio < best[2] * (1 - _WORTHWHILE_GAIN * (len(jobs) > 1)):
            best = job, float(weights[1]), ratio
    return best


def _judges(
    values: np.ndarray, tested: np.ndarray, owners: np.ndarray | None, rng: np.random.Generator
) -> Holdout:
    """Choose among the `tested` cells, but leave each column one: the model cannot do without."""
    seen = ~np.isnan(values)
    most = np.count_nonzero(seen) // 9 / values.shape[1]
    seen[seen.argmax(axis=0), np.arange(seen.shape[1])] = False

    def some(spare: np.ndarray) -> list[Holdout]:
        cells = np.flatnonzero(~np.isnan(spare))
        count = min(len(cells), max(round(most * spare.shape[1]), _FEWEST_JUDGES))
        return [Holdout(spare, np.sort(rng.choice(cells, count, replace=False)))]

    return Holdout(values, by_owner(some, np.where(seen, tested, np.nan), owners)[0].cells)
