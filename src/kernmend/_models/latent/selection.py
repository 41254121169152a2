"""Choose the rank, the local models and their blend by the error on held-out cells."""

from dataclasses import dataclass, replace

import numpy as np

from kernmend._models.latent.cells import Cells
from kernmend._models.latent.ensemble import Ensemble
from kernmend._models.latent.factors import (
    FactorModel,
    NoiseRule,
    Scores,
    improve,
    packed_size,
    principal_scores,
)
from kernmend._models.latent.heldout import HeldOut
from kernmend._models.latent.mixture import Mixture, find_centres, fit_mixture

# The ladders below are climbed for as long as the held-out error falls.
_RANKS = (8, 16, 32, 64, 128)
_GROUPS_AND_OVERLAPS = ((12, 2), (36, 3), (108, 4), (324, 4))
_DISCOUNTS = (0.25, 0.5, 1.0)
_SHARPNESSES = (0.01, 0.03, 0.1, 0.3, 1.0)

# Limits on time and memory.
_WORTHWHILE_GAIN = 0.01
_GAIN_TO_DOUBLE = 0.2
_MOST_EM_STEPS = 40
_MOST_LOCAL_RANK = 24
_FEWEST_ROWS_PER_GROUP = 12
_GLOBAL_FLOATS = 2**27
_LOCAL_FLOATS = 2**25


@dataclass(frozen=True)
class _Trial:
    error: float
    model: FactorModel
    rule: NoiseRule


def select_ensemble(
    cells: Cells, held: HeldOut, rules: list[NoiseRule], rng: np.random.Generator, quick: bool
) -> tuple[Ensemble, Scores, np.ndarray]:
    """Return the best ensemble, its global scores and its prediction of the held-out cells."""
    best = _select_global(cells, held, rules, _RANKS[:1] if quick else _RANKS, rng)
    ensemble, scores = Ensemble(best.model, _axes(best), best.rule), best.model.infer(cells)
    predictions = [held.predict(best.model, scores.means)]
    embedding = ensemble.embed(scores)
    mixtures = [] if quick else _add_mixtures(cells, held, ensemble, embedding, predictions, rng)
    weights, predicted = held.blend(predictions)
    used = [mixture for mixture, weight in zip(mixtures, weights[1:], strict=True) if weight > 0]
    weights = np.concatenate([weights[:1], weights[1:][weights[1:] > 0]])
    return replace(ensemble, mixtures=used, weights=weights), scores, predicted


def _axes(trial: _Trial) -> np.ndarray:
    """Return the map from scores to coordinates whose distances are those of the predictions."""
    loadings = trial.model.loadings[:, :-1] / np.sqrt(trial.rule.units)[:, None]
    values, vectors = np.linalg.eigh(loadings.T @ loadings)
    return vectors * np.sqrt(np.maximum(values, 0))


def _select_global(
    cells: Cells,
    held: HeldOut,
    rules: list[NoiseRule],
    ranks: tuple[int, ...],
    rng: np.random.Generator,
) -> _Trial:
    n, d = cells.matrix.shape
    first, *higher = sorted({min(rank, n - 1, d - 1) for rank in ranks})
    trials = (_fit_global(cells, held, first, rule, rng) for rule in rules)
    best = min(trials, key=lambda trial: trial.error)
    for rank in higher:
        if (n + d) * packed_size(rank + 1) > _GLOBAL_FLOATS:
            break
        trial = _fit_global(cells, held, rank, best.rule, rng)
        # A step costs the square of the rank, so the gain asked of it grows likewise.
        go_on = trial.error < best.error * (1 - _GAIN_TO_DOUBLE * min(rank / 32, 1) ** 2)
        best = trial if trial.error < best.error else best
        if not go_on:
            break
    return best


def _fit_global(
    cells: Cells, held: HeldOut, rank: int, rule: NoiseRule, rng: np.random.Generator
) -> _Trial:
    """Run EM until two steps together gain too little on the held-out cells."""
    errors: list[float] = []
    steps = improve(cells, principal_scores(cells, rank, rule, rng), rule)
    while True:
        model, scores = next(steps)
        errors.append(held.error(held.blend([held.predict(model, scores)])[1]))
        stalled = len(errors) > 3 and errors[-1] >= errors[-3] * (1 - _WORTHWHILE_GAIN)
        if stalled or len(errors) == _MOST_EM_STEPS:
            return _Trial(errors[-1], model, rule)


def _add_mixtures(
    cells: Cells,
    held: HeldOut,
    ensemble: Ensemble,
    embedding: np.ndarray,
    predictions: list[np.ndarray],
    rng: np.random.Generator,
) -> list[Mixture]:
    """Fit ever finer mixtures while they help the blend, and append their `predictions`."""

    def error_with(prediction: np.ndarray) -> float:
        return held.error(held.blend([*predictions, prediction])[1])

    mixtures: list[Mixture] = []
    rules = [replace(ensemble.rule, pooling=0.3, discount=discount) for discount in _DISCOUNTS]
    error = held.error(held.blend(predictions)[1])
    for n_groups, overlap in _GROUPS_AND_OVERLAPS:
        rank = _local_rank(cells, n_groups, overlap, ensemble.model.rank)
        if rank == 0:
            break
        centres = find_centres(embedding, n_groups, rng)
        previous, error = error, np.inf
        for rule in rules:
            fitted = fit_mixture(cells, embedding, centres, overlap, rank, rule)
            variants = _variants(fitted, cells, embedding, held)
            errors = [error_with(predicted) for _, predicted in variants]
            if min(errors) > error:
                break
            (mixture, prediction), error = variants[np.argmin(errors)], min(errors)
        rules = [mixture.rule]
        mixtures.append(mixture)
        predictions.append(prediction)
        if len(mixtures) > 1 and error >= previous * (1 - _WORTHWHILE_GAIN):
            break
    return mixtures


def _local_rank(cells: Cells, n_groups: int, overlap: int, global_rank: int) -> int:
    """Return the rank that groups of this size can support; 0 if there is none."""
    n, d = cells.matrix.shape
    if n < n_groups * _FEWEST_ROWS_PER_GROUP:
        return 0
    rank = min(global_rank, _MOST_LOCAL_RANK, int(np.sqrt(n * overlap / n_groups)))
    while rank and n_groups * d * packed_size(rank + 1) > _LOCAL_FLOATS:
        rank -= 1
    return rank


def _variants(
    mixture: Mixture, cells: Cells, embedding: np.ndarray, held: HeldOut
) -> list[tuple[Mixture, np.ndarray]]:
    """Return the mixture at each sharpness, with its prediction of the held-out cells."""
    placement = mixture.place(cells, embedding)
    by_group = mixture.predict_by_group(placement, held.rows, held.columns)
    variants = [replace(mixture, sharpness=sharpness) for sharpness in _SHARPNESSES]
    return [(each, np.sum(by_group * each.shares(placement)[held.rows], 1)) for each in variants]
