"""Local factor models, one for each group of similar rows."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from kernmend._ext.latent import Trainer
from kernmend._models.latent.cells import Cells
from kernmend._models.latent.factors import Factors, Groups, NoiseRule
from kernmend._search.kmeans import k_means, nearest_centres

_EM_STEPS = 3
_LLOYD_STEPS = 5
_SMALLEST_GROUP = 4
# A row also consults this many groups beyond those that it would have helped to fit.
_EXTRA_CANDIDATES = 1


@dataclass(frozen=True)
class Placement:
    """Rows in their candidate groups.

    `candidates` and `log_evidence` have a column for each row, as has `places`, which says where
    each pair is in `groups.rows` and `scores`.
    """

    groups: Groups
    scores: np.ndarray
    candidates: np.ndarray
    places: np.ndarray
    log_evidence: np.ndarray

    def shares(self, sharpness: float) -> np.ndarray:
        """Evidence is far too sure of itself, so it is raised to a power."""
        odds = np.exp(np.maximum(sharpness * self.log_evidence, -30))
        return odds / odds.sum(axis=0)


@dataclass(frozen=True)
class Mixture:
    """Groups are found by their centres in the global model's embedding, and overlap.

    A row's prediction averages its candidate groups by their evidence.
    """

    models: Factors
    centres: np.ndarray
    overlap: int
    rule: NoiseRule
    sharpness: float = 1.0

    def place(self, cells: Cells, embedding: np.ndarray) -> Placement:
        candidates = nearest_centres(embedding, self.centres, self.overlap + _EXTRA_CANDIDATES).T
        groups, order = _grouped(candidates, len(self.centres))
        scores, evidence = self.models.place(cells, groups)
        places = np.empty(candidates.shape, np.intp)
        places.ravel()[order] = np.arange(len(order))
        evidence = evidence[places]
        return Placement(groups, scores, candidates, places, evidence - evidence.max(axis=0))

    def add_prediction(self, placement: Placement, weight: float, out: np.ndarray) -> None:
        """Add `weight` times the prediction of every cell to `out`."""
        shares = np.empty(len(placement.scores), np.float32)
        shares[placement.places] = weight * placement.shares(self.sharpness)
        scores, groups = placement.scores * shares[:, None], placement.groups
        for group, (start, stop) in enumerate(pairwise(groups.starts.tolist())):
            if stop > start:
                out[groups.rows[start:stop]] += scores[start:stop] @ self.models.loadings[group].T

    def predict_by_group(
        self, placement: Placement, rows: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Return what each candidate group predicts for the given cells."""
        stacked = placement.candidates.take(rows, axis=1) * self.models.loadings.shape[1] + columns
        places = placement.places.take(rows, axis=1).ravel()
        guesses = self.models.predict_cells(placement.scores, places, stacked.ravel())
        return guesses.reshape(stacked.shape)

    def refitted(self, cells: Cells, embedding: np.ndarray) -> "Mixture":
        """Return the mixture after one more EM step, on `cells`."""
        groups = members(embedding, self.centres, self.overlap)
        return replace(self, models=self.models.refitted(cells, groups, self.rule))


def fit_groups(cells: Cells, groups: Groups, scores: np.ndarray, rule: NoiseRule) -> Factors:
    model = Factors.blank(len(groups.starts) - 1, cells.values.shape[1], scores.shape[1])
    Trainer(cells, model, groups.starts, groups.rows, rule).improve(_EM_STEPS, scores)
    return model


def local_scores(embedding: np.ndarray, groups: Groups, rank: int) -> np.ndarray:
    """Return a start for EM: the leading principal components within each group, of variance 1."""
    points, sizes = embedding[groups.rows], np.diff(groups.starts)
    points -= np.repeat(np.add.reduceat(points, groups.starts[:-1]) / sizes[:, None], sizes, axis=0)
    parts = [points[start:stop] for start, stop in pairwise(groups.starts.tolist())]
    variances, axes = np.linalg.eigh([part.T @ part / len(part) for part in parts])
    deviations = np.sqrt(np.maximum(variances[:, -rank:], 1e-6 * variances[:, -1:] + 1e-12))
    maps = axes[:, :, -rank:] / deviations[:, None]
    return np.concatenate([part @ each for part, each in zip(parts, maps, strict=True)])


def find_centres(embedding: np.ndarray, n_groups: int, rng: np.random.Generator) -> np.ndarray:
    """Run a few steps of k-means, dropping the groups that become too small to model."""
    centres = embedding[rng.choice(len(embedding), n_groups, replace=False)]
    centres = k_means(embedding, centres, _LLOYD_STEPS, drop_empty=True)
    sizes = np.bincount(nearest_centres(embedding, centres)[:, 0], minlength=len(centres))
    return centres[sizes >= _SMALLEST_GROUP]


def members(embedding: np.ndarray, centres: np.ndarray, overlap: int) -> Groups:
    return _grouped(nearest_centres(embedding, centres, overlap).T, len(centres))[0]


def _grouped(choices: np.ndarray, n_groups: int) -> tuple[Groups, np.ndarray]:
    """Sort by group the choices of rows, a column each; also return the flat order."""
    labels = choices.astype(np.int16, order="C").ravel()  # so short a type is sorted by radix
    order = labels.argsort(kind="stable")
    starts = np.searchsorted(labels[order], np.arange(n_groups + 1))
    return Groups(starts, order % choices.shape[1]), order
