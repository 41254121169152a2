"""Choose the rank, the local models and their blend by the error on held-out cells."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kernmend._ext.latent import Trainer
from kernmend._models.latent.cells import Cells
from kernmend._models.latent.ensemble import Ensemble
from kernmend._models.latent.factors import (
    Factors,
    Groups,
    NoiseRule,
    Scores,
    packed_size,
    principal_scores,
)
from kernmend._models.latent.heldout import HeldOut
from kernmend._models.latent.mixture import Mixture, find_centres, fit_groups, local_scores, members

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

# For progress: the global model's usual share of the time, and the steps that usually take half.
_GLOBAL_SHARE, _HALF_THE_STEPS = 0.3, 20


@dataclass(frozen=True)
class _Trial:
    error: float
    model: Factors
    rule: NoiseRule
    means: np.ndarray


@dataclass
class Selection:
    cells: Cells
    held: HeldOut
    rng: np.random.Generator
    on_progress: Callable[[float], object]
    n_steps: int = 0

    def ensemble(self, rules: list[NoiseRule], quick: bool) -> tuple[Ensemble, Scores, np.ndarray]:
        """Return the best ensemble, its global scores and its guesses at the held-out cells."""
        best, held = self._best_global(rules, _RANKS[:1] if quick else _RANKS), self.held
        scores = best.model.infer(self.cells)
        guesses = [best.model.predict_cells(scores.means, held.rows, held.columns)]
        ensemble, mixtures = Ensemble(best.model, best.rule, np.ones(1)), []
        if not quick and self._local_rank(*_GROUPS_AND_OVERLAPS[0], best.model.rank):
            ensemble = replace(ensemble, axes=_axes(best))
            mixtures = self._mixtures(ensemble, ensemble.embed(scores), guesses)
        weights = held.blend(*guesses)[0]
        used = [each for each, weight in zip(mixtures, weights[1:], strict=True) if weight > 0]
        kept = np.concatenate([weights[:1], weights[1:][weights[1:] > 0]])
        return replace(ensemble, mixtures=used, weights=kept), scores, weights @ guesses

    def _best_global(self, rules: list[NoiseRule], ranks: tuple[int, ...]) -> _Trial:
        n, d = self.cells.values.shape
        first, *higher = sorted({min(rank, n - 1, d - 1) for rank in ranks})
        best = min((self._fit_global(first, rule) for rule in rules), key=lambda each: each.error)
        for rank in higher:
            if (n + d) * packed_size(rank + 1) > _GLOBAL_FLOATS:
                break
            trial = self._fit_global(rank, best.rule)
            # A step costs the square of the rank, so the gain asked of it grows likewise.
            go_on = trial.error < best.error * (1 - _GAIN_TO_DOUBLE * min(rank / 32, 1) ** 2)
            best = trial if trial.error < best.error else best
            if not go_on:
                break
        return best

    def _fit_global(self, rank: int, rule: NoiseRule) -> _Trial:
        """Run EM until two steps together gain too little on the held-out cells."""
        (n, d), held = self.cells.values.shape, self.held
        model, whole = Factors.blank(1, d, rank), Groups.whole(n)
        trainer = Trainer(self.cells, model, whole.starts, whole.rows, rule)
        trainer.improve(2, principal_scores(self.cells.values, rank, rule, self.rng))
        errors: list[float] = []
        while True:
            errors.append(
                held.blend(model.predict_cells(trainer.means, held.rows, held.columns))[1]
            )
            self.n_steps += 1
            self.on_progress(_GLOBAL_SHARE * self.n_steps / (self.n_steps + _HALF_THE_STEPS))
            stalled = len(errors) > 2 and errors[-1] >= errors[-3] * (1 - _WORTHWHILE_GAIN)
            if stalled or len(errors) == _MOST_EM_STEPS:
                return _Trial(errors[-1], model, rule, trainer.means)
            trainer.improve()

    def _mixtures(
        self, ensemble: Ensemble, embedding: np.ndarray, guesses: list[np.ndarray]
    ) -> list[Mixture]:
        """Fit ever finer mixtures while they help the blend, and append their `guesses`."""
        mixtures: list[Mixture] = []
        rules = [replace(ensemble.rule, pooling=0.3, discount=discount) for discount in _DISCOUNTS]
        error, n_fits = np.inf, 0
        for n_groups, overlap in _GROUPS_AND_OVERLAPS:
            if not (rank := self._local_rank(n_groups, overlap, ensemble.model.rank)):
                break
            centres = find_centres(embedding, n_groups, self.rng)
            groups = members(embedding, centres, overlap)
            start = local_scores(embedding, groups, rank)
            previous, error = error, np.inf
            for rule in rules:
                fitted = Mixture(
                    fit_groups(self.cells, groups, start, rule), centres, overlap, rule
                )
                trial = self._sharpened(fitted, embedding, guesses)
                n_fits += 1
                done = n_fits / (len(_DISCOUNTS) + len(_GROUPS_AND_OVERLAPS))
                self.on_progress(_GLOBAL_SHARE + (1 - _GLOBAL_SHARE) * done)
                if trial[0] > error:
                    break
                error, mixture, guess = trial
            rules = [mixture.rule]
            mixtures.append(mixture)
            guesses.append(guess)
            if error >= previous * (1 - _WORTHWHILE_GAIN):
                break
        return mixtures

    def _local_rank(self, n_groups: int, overlap: int, global_rank: int) -> int:
        """Return the rank that groups of this size can support; 0 if there is none."""
        n, d = self.cells.values.shape
        if n < n_groups * _FEWEST_ROWS_PER_GROUP:
            return 0
        rank = min(global_rank, _MOST_LOCAL_RANK, int(np.sqrt(n * overlap / n_groups)))
        while rank and n_groups * d * packed_size(rank + 1) > _LOCAL_FLOATS:
            rank -= 1
        return rank

    def _sharpened(
        self, mixture: Mixture, embedding: np.ndarray, others: list[np.ndarray]
    ) -> tuple[float, Mixture, np.ndarray]:
        """Return the blend's error, the mixture and its guesses, at the best sharpness."""
        placement, held = mixture.place(self.cells, embedding), self.held
        by_group = mixture.predict_by_group(placement, held.rows, held.columns)
        guesses = [
            np.einsum("gc,gc->c", by_group, placement.shares(sharpness).take(held.rows, axis=1))
            for sharpness in _SHARPNESSES
        ]
        errors = [held.blend(*others, guess)[1] for guess in guesses]
        best = errors.index(min(errors))
        return errors[best], replace(mixture, sharpness=_SHARPNESSES[best]), guesses[best]


def _axes(trial: _Trial) -> np.ndarray:
    """Return the map from scores to coordinates whose distances are those of the predictions."""
    loadings = trial.model.loadings[0, :, : trial.model.rank] / np.sqrt(trial.rule.units)[:, None]
    values, vectors = np.linalg.eigh(loadings.T @ loadings)
    return (vectors * np.sqrt(np.maximum(values, 0))).astype(np.float32)
