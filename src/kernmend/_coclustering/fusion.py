"""The fusion solver: reweighted least squares on a table that shrinks as its rows merge.

Each penalty is bounded by a quadratic at the present length of its edge, so an edge acts as a
spring. A few conjugate-gradient steps lower the bound. A merge is never undone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kernmend._coclustering.blocks import Blocks, Clusters, Pair
from kernmend._coclustering.penalties import Linear, Penalty
from kernmend._ext import fusion

_SHORTEST = 1e-30
_STIFFEST = 1e20
# The floor on lengths starts at this share of the typical one, and sinks by this factor a round.
_FIRST_FLOOR, _SINKING = 0.1, 0.85
_CONVEX_STEPS = 12
# Cell updates between two returns to Python, about half a second.
_WORK_PER_CALL = 3 * 10**7


@dataclass(frozen=True)
class Iterate:
    """A solver's state. `residual` is what it compares with the tolerance.

    While edges are still about to merge, the state is not `settled`, however small its residual.
    """

    blocks: Blocks
    objective: float
    residual: float
    settled: bool = True

    def meets(self, tol: float) -> bool:
        return bool(self.settled and self.residual <= tol)


def typical_lengths(blocks: Blocks) -> tuple[float, float]:
    """Return the median positive length of the row edges and of the column edges."""
    down, across = (float(np.median(x[x > 0])) if x.any() else 1.0 for x in blocks.lengths())
    return down, across


@dataclass(frozen=True)
class Springs:
    """The edges of both graphs under one penalty. Edges below `short` may be merged."""

    gammas: tuple[float, float]
    penalty: Penalty
    short: tuple[float, float]

    def conductances(self, blocks: Blocks, lengths: Pair) -> Pair:
        down, across = (
            np.minimum(
                gamma * axis.graph.weights * self.penalty.slope(x), _STIFFEST * (x + _SHORTEST)
            )
            / (x + _SHORTEST)
            for axis, gamma, x in zip(blocks.axes, self.gammas, lengths, strict=True)
        )
        return down, across

    def collapsing(self, blocks: Blocks, lengths: Pair, conductances: Pair) -> Pair:
        """Mark the edges that are short, and stiffer than the data that hold them open."""
        down, across = (
            _collapsing(*each)
            for each in zip(blocks.axes, lengths, conductances, self.short, strict=True)
        )
        return down, across


def _collapsing(
    axis: Clusters, lengths: np.ndarray, conductances: np.ndarray, short: float
) -> np.ndarray:
    chosen = lengths < short
    if chosen.any():
        heads, tails = axis.graph.heads[chosen], axis.graph.tails[chosen]
        chosen[chosen] = conductances[chosen] * (1 / axis.sizes[heads] + 1 / axis.sizes[tails]) > 1
    return chosen


def _relaxed(blocks: Blocks, conductances: Pair, work: np.ndarray, n_steps: int) -> Blocks:
    values = blocks.values.copy()
    down, across = (
        each.astype(values.dtype)[axis.graph.edge_ids]
        for axis, each in zip(blocks.axes, conductances, strict=True)
    )
    n_steps = max(2, min(n_steps, _WORK_PER_CALL // values.size))
    fusion.relax(values, blocks, down, across, work, n_steps, blocks.n_threads)
    return replace(blocks, values=values)


def descend_concave(blocks: Blocks, springs: Springs, n_steps: int = 6) -> Iterator[Iterate]:
    """Yield ever better iterates. The residual is the relative fall of the objective."""
    lengths, work = blocks.lengths(), fusion.workspace(blocks.values)
    objective, previous = blocks.objective(springs.gammas, springs.penalty, lengths), None
    while True:
        conductances = springs.conductances(blocks, lengths)
        down, across = springs.collapsing(blocks, lengths, conductances)
        settled = not (down.any() or across.any())
        if previous is not None:
            yield Iterate(blocks, objective, abs(previous - objective) / (previous or 1), settled)
        if not settled:
            blocks = blocks.merged(down, across)
            conductances = springs.conductances(blocks, blocks.lengths())
        blocks = _relaxed(blocks, conductances, work, n_steps)
        lengths, previous = blocks.lengths(), objective
        objective = blocks.objective(springs.gammas, springs.penalty, lengths)


def descend_convex(blocks: Blocks, gammas: tuple[float, float], tol: float) -> Iterator[Iterate]:
    """Yield iterates. The residual is the relative fall of the objective over the last third.

    An edge that starts short may have to open, so at first lengths are bounded from below, by a
    floor that sinks to the length at which edges merge.
    """
    typical = np.array(typical_lengths(blocks))
    short = _FIRST_FLOOR * np.sqrt(tol) * typical
    springs, floors = Springs(gammas, Linear(), (short[0], short[1])), _FIRST_FLOOR * typical
    lengths, work, objectives = blocks.lengths(), fusion.workspace(blocks.values), []
    while True:
        floored = np.maximum(lengths[0], floors[0]), np.maximum(lengths[1], floors[1])
        blocks = _relaxed(blocks, springs.conductances(blocks, floored), work, _CONVEX_STEPS)
        lengths, settled = blocks.lengths(), False
        if floors[0] <= short[0]:
            collapsing = springs.collapsing(blocks, lengths, springs.conductances(blocks, lengths))
            fused = blocks.merged(*collapsing)
            if not (settled := fused is blocks):
                blocks, lengths = fused, fused.lengths()
        floors = np.maximum(_SINKING * floors, short)
        objectives.append(blocks.objective(gammas, springs.penalty, lengths))
        highest = max(objectives[2 * len(objectives) // 3 - 1 :])
        yield Iterate(blocks, objectives[-1], (highest - objectives[-1]) / (highest or 1), settled)
