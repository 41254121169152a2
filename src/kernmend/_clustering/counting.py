"""How many clusters there are: as many as valleys in the density of the points keep apart.

k-means cuts the points into ever more pieces. Neighbouring pieces belong together unless the
points thin out between them, so a cloud of any shape without a valley is one cluster. Each cut
leaves some number of groups, and the number that most cuts agree on is taken.
"""

from collections import Counter

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from scipy.special import xlogy

from kernmend._clustering.centres import WardTree, labels_of
from kernmend._core.progress import Progress
from kernmend._core.tasks import check_cancelled
from kernmend._search.kmeans import k_means

MOST_CLUSTERS = 50
# The search ends this many cuts after the one that left the most groups.
_PATIENCE = 9
_FEWEST_VOTES, _NEIGHBOURING_PIECES, _STEPS = 3, 5, 15
# A valley has at most this share of the lower peak's density.
_VALLEY = 0.6
# Few points often leave a gap by chance. They need more evidence, unless the spread of their two
# pieces is only this share of the distance.
_FEW_POINTS, _EVIDENCE_OF_FEW, _COMPACT = 75, 7.0, 0.16
# Windows in which points are counted, on a line with the two centres at 0 and 1.
_PLACES, _HALF_WIDTHS = np.linspace(0, 1, 13), np.array([[1 / 4], [1 / 8]])


def count_clusters(points: np.ndarray, progress: Progress) -> int:
    """`points` are on their principal axes, the widest first."""
    if (most := min(MOST_CLUSTERS, len(points) // 4)) < 2:
        return 1
    tree, counts = WardTree(points), {1: 1}
    for n_pieces in range(2, most + 1):
        check_cancelled()
        # Further axes add noise, along which k-means would find a gap in any few points.
        leading, start = points[:, :n_pieces], tree.centres(n_pieces)[:, :n_pieces]
        labels = labels_of(leading, k_means(leading, start, _STEPS))
        pieces = [leading[labels == k] for k in np.flatnonzero(np.bincount(labels) > 2)]
        # The more pieces, the more chances for a valley by accident.
        counts[n_pieces] = _count_groups(pieces, max(4, 2 * np.log(2 * n_pieces + 1)))
        progress.reach(n_pieces / (n_pieces + _PATIENCE))
        if n_pieces >= max(counts, key=counts.__getitem__) + _PATIENCE:
            break
    votes = Counter(count for count in counts.values() if count > 1)
    agreed = [count for count in votes if votes[count] >= _FEWEST_VOTES]
    winner = max(agreed, key=lambda count: (votes[count], count), default=1)
    if winner > 1 and winner == counts[n_pieces]:
        return winner
    # Clusters of few points show their valleys only while they are whole.
    return max(winner, *(count for n_pieces, count in counts.items() if count == n_pieces))


def _count_groups(pieces: list[np.ndarray], least_evidence: float) -> int:
    if len(pieces) < 2:
        return 1
    centres = [piece.mean(axis=0) for piece in pieces]
    nearest = np.argsort(cdist(centres, centres), axis=1)[:, 1 : _NEIGHBOURING_PIECES + 1]
    is_joined = np.zeros((len(pieces), len(pieces)), bool)
    for i, j in {(min(i, j), max(i, j)) for i, row in enumerate(nearest) for j in row}:
        places = _along_line(pieces[i], pieces[j])
        spread = np.std(places - np.repeat([0, 1], [len(pieces[i]), len(pieces[j])]))
        is_chancy = len(places) < _FEW_POINTS and spread > _COMPACT
        needed = max(least_evidence, _EVIDENCE_OF_FEW * is_chancy)
        is_joined[i, j] = (
            _valley_evidence(places) < needed
            or _valley_evidence(np.append(places, _others_between(pieces, i, j))) < needed
        )
    return int(connected_components(is_joined, directed=False)[0])


def _others_between(pieces: list[np.ndarray], i: int, j: int) -> np.ndarray:
    """Return the places of the other pieces' points that lie near the line from piece i to j.

    In many dimensions they take most of the room between two pieces, which feigns a valley.
    """
    start = pieces[i].mean(axis=0)
    line, points = pieces[j].mean(axis=0) - start, np.vstack(pieces) - start
    is_own = np.repeat(np.isin(np.arange(len(pieces)), (i, j)), list(map(len, pieces)))
    along = points @ line / (line @ line)
    across = np.einsum("ij,ij->i", points, points) - along**2 * (line @ line)
    return along[~is_own & (across <= np.median(across[is_own]))]


def _along_line(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the points' places on Fisher's discriminant, with the centres at 0 and 1."""
    centres, sizes = [one.mean(axis=0), other.mean(axis=0)], np.array([len(one), len(other)])
    line, residuals = centres[1] - centres[0], np.vstack([one - centres[0], other - centres[1]])
    (n, p), scatter = residuals.shape, residuals.T @ residuals
    ridge = np.trace(scatter) * (0.1 / p + 5 / n) + 1e-12 * line @ line
    precision = np.linalg.inv(scatter + ridge * np.eye(p))
    weighted, square = residuals @ precision, line @ precision @ line
    along = weighted @ line / square
    across = np.sum(weighted * residuals, axis=1) / square - along**2
    # A point tilts the line its own way, which feigns a valley: once through the centre of its
    # piece, and about as much again through the choice of the pieces.
    return along + np.repeat([0, 1], sizes) + 2 * across * np.repeat([1, -1] / (sizes - 1), sizes)


def _valley_evidence(places: np.ndarray) -> float:
    """Return the deviance of the counts in the clearest valley and on its lower peak."""
    ends = [_PLACES - _HALF_WIDTHS, _PLACES + _HALF_WIDTHS]
    counts = np.diff(np.searchsorted(np.sort(places), ends), axis=0)[0]
    left, right = np.maximum.accumulate(counts, 1), np.maximum.accumulate(counts[:, ::-1], 1)
    peaks = np.minimum(left, right[:, ::-1])
    mean = np.maximum(peaks + counts, 1) / 2
    deviance = 2 * (xlogy(peaks, peaks / mean) + xlogy(counts, counts / mean))
    return float(np.max(deviance * (counts <= _VALLEY * peaks)))
