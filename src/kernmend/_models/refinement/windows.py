"""Overlapping groups of similar rows, in which a kernel's cost stays linear in the rows."""

from typing import NamedTuple

import numpy as np

from kernmend._search.neighbours import similar_groups

# The rest of a window is its margin. Without one, rows at an edge would lose their neighbours.
_MOST_CORE_SHARE = 0.75
_NEARBY_GROUPS, _ANCHORS = 8, 100


class Window(NamedTuple):
    """`rows` inform each other, and the answers for the first `n_core` of them are used."""

    rows: np.ndarray
    n_core: int

    @property
    def core(self) -> np.ndarray:
        return self.rows[: self.n_core]


def windows(points: np.ndarray, size: int) -> list[Window]:
    """Give each complete row one window of `size` rows, among whose core it is."""
    if len(points) <= size:
        return [Window(np.arange(len(points)), len(points))]
    cores = similar_groups(points, int(_MOST_CORE_SHARE * size), np.random.default_rng(0))
    centres, found = np.array([points[core].mean(axis=0) for core in cores]), []
    for own, core in enumerate(cores):
        nearby = np.argsort(np.sum((centres - centres[own]) ** 2, axis=1), kind="stable")
        others = np.concatenate([cores[k] for k in nearby[nearby != own][:_NEARBY_GROUPS]])
        anchors = points[core[:: -(-len(core) // _ANCHORS)]] - centres[own]
        outside = points[others] - centres[own]
        gaps = np.min(np.sum(anchors**2, axis=1) - 2 * outside @ anchors.T, axis=1)
        margin = np.argsort(gaps + np.sum(outside**2, axis=1), kind="stable")[: size - len(core)]
        found.append(Window(np.append(core, others[margin]), len(core)))
    return found
