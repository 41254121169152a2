"""Cluster complete points, and place further ones."""

from dataclasses import dataclass, replace

import numpy as np

from kernmend._clustering.centres import MOST_IN_TREE, best_centres, labels_of
from kernmend._clustering.counting import MOST_CLUSTERS, count_clusters
from kernmend._clustering.embedding import NEIGHBOURS, Axes, DiffusionMap, escape_rate, steps_to
from kernmend._core.progress import Progress
from kernmend._core.threads import blas_threads
from kernmend._search.squares import cross_squares
from kernmend._tables.holdout import at_most_rows

_MOST_FITTED, _MOST_ANCHORS = 4000, 600
_FEWEST_AXES = 10
# The walk's clusters replace the compact ones only if it escapes from them this much less often.
_CLEARLY_LESS = 0.7
# A point is isolated if its third neighbour is this many radii of the whole cloud away.
_ISOLATED = 3.0
# A row may lie in any cluster if its holes hide this share of the cloud's variance.
_VAGUE = 0.15


def cluster_bytes(n: int, width: int, n_clusters: int | None) -> int:
    """Bound the memory to cluster n points, with the points themselves."""
    per_point = (
        (3 if n_clusters else 6) * width + 4 * (n_clusters or MOST_CLUSTERS) + 10 * NEIGHBOURS
    )
    return 8 * n * per_point + 16 * min(n, MOST_IN_TREE) ** 2


def number_of_clusters(
    points: np.ndarray, deviations: np.ndarray, steps: np.ndarray, progress: Progress
) -> int:
    """Count the dense regions. Cells have `deviations` if filled, and lie on grids of `steps`.

    Vague fills pile up at their means, and counts, scores and categories at their few values. The
    gaps between such piles are no valleys, so the first are left out and the others spread out.
    """
    rng, rows = np.random.default_rng(0), at_most_rows(np.arange(len(points)), _MOST_FITTED)
    distinct = rows[np.sort(np.unique(points[rows], axis=0, return_index=True)[1])]
    # Rows on a grid outnumber its axes, and tie along them. Other equal rows are copies.
    n_untied = np.diff(np.sort(points[distinct], axis=0), axis=0).all(axis=0).sum()
    has_copies = n_untied > 1 or len(distinct) <= points.shape[1]
    if has_copies and len(distinct) > MOST_CLUSTERS:
        rows = distinct
    with blas_threads(1):
        variance = _without_isolated(points[rows], 1).var(axis=0).sum()
        errors = np.square(deviations[rows]).sum(axis=1)
        rows = rows[errors <= max(_VAGUE * variance, np.median(errors))]
        sample = points[rows]
        if not has_copies or len(distinct) > MOST_CLUSTERS:
            sample += steps[rows] * rng.uniform(-0.5, 0.5, sample.shape)
        sample = _without_isolated(sample, 1)
        return count_clusters(Axes.fit(sample, MOST_CLUSTERS, rng)(sample), progress)


@dataclass(frozen=True)
class Clusters:
    """Centres on principal axes, or in a diffusion map that is built on those."""

    axes: Axes
    diffusion: DiffusionMap | None
    centres: np.ndarray

    @classmethod
    def fit(
        cls, points: np.ndarray, n_clusters: int, rng: np.random.Generator
    ) -> tuple["Clusters", np.ndarray]:
        """Return the model and the labels, in order of appearance."""
        with blas_threads(1):
            sample = at_most_rows(points, max(_MOST_FITTED, 10 * n_clusters))
            model = cls._of_sample(_without_isolated(sample, n_clusters), n_clusters, rng)
        embedded = model.embed(points)
        labels = labels_of(embedded, model.centres)
        in_order_of_appearance = labels[np.sort(np.unique(labels, return_index=True)[1])]
        model = replace(model, centres=model.centres[in_order_of_appearance])
        return model, labels_of(embedded, model.centres)

    @classmethod
    def _of_sample(cls, sample: np.ndarray, count: int, rng: np.random.Generator) -> "Clusters":
        axes = Axes.fit(sample, max(2 * count, _FEWEST_AXES), rng)
        points = axes(sample)
        leading = np.ascontiguousarray(points[:, :count])
        compact = cls(axes.first(count), None, best_centres(leading, count, rng))
        anchors = at_most_rows(points, _MOST_ANCHORS)
        # Neighbours show no shape in clusters that are hardly larger than a neighbourhood.
        if count == 1 or len(anchors) < 2 * NEIGHBOURS * count:
            return compact
        steps, labels = steps_to(anchors, points), labels_of(leading, compact.centres)
        rate = escape_rate(steps, labels)
        if rate < 1e-9 or (diffusion := DiffusionMap.fit(anchors, steps, count)) is None:
            return compact
        centres = best_centres(embedded := diffusion(points), count, rng)
        others = labels_of(embedded, centres)
        # Cutting off a speck is easy, and says nothing of the rest.
        is_sound = 4 * _smallest(others, count) > _smallest(labels, count)
        is_better = is_sound and escape_rate(steps, others) < _CLEARLY_LESS * rate
        return cls(axes, diffusion, centres) if is_better else compact

    def embed(self, points: np.ndarray) -> np.ndarray:
        with blas_threads(1):
            return self.diffusion(self.axes(points)) if self.diffusion else self.axes(points)


def _smallest(labels: np.ndarray, count: int) -> int:
    return int(np.bincount(labels, minlength=count).min())


def _without_isolated(points: np.ndarray, fewest: int) -> np.ndarray:
    """Leave out rows far from all others, each of which would take an axis and a cluster."""
    if len(points) < NEIGHBOURS:
        return points
    radii = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    radius = np.quantile(radii, 0.95, method="lower")
    far = np.flatnonzero(radii > (_ISOLATED - 1) * radius)
    if not (radius and len(far)):
        return points
    third = np.partition(cross_squares(points[far], points, 1), 3, axis=1)[:, 3]
    kept = np.delete(points, far[third > (_ISOLATED * radius) ** 2], axis=0)
    return kept if len(np.unique(kept, axis=0)) >= fewest else points
