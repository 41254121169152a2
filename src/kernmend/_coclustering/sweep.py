"""Algorithm 2: co-cluster at every pair of costs, from barely smoothed to fully fused."""

from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from kernmend._coclustering.blocks import Blocks
from kernmend._coclustering.fusion import Springs, descend_concave, typical_lengths
from kernmend._coclustering.penalties import Root
from kernmend._core.progress import Monitor
from kernmend._core.tasks import TaskPool, check_cancelled
from kernmend._search.graphs import Graph

# Costs are powers of two, for data with standard deviation 1.
_EXPONENTS = range(-4, 65, 2)
# An edge may merge below this share of the median length.
_SHORT = 2e-2
# Distances need the fills to about a percent, and the coarse scales weigh little.
_FINEST_TOL, _COARSEST_TOL = 3e-3, 2e-2
_MOST_ROUNDS = 30
_STEPS = 3
_FEWEST_FOR_THREADS = 30_000


@dataclass(frozen=True)
class Scale:
    """One solution of the sweep. The costs are for data with standard deviation 1."""

    gamma_rows: float
    gamma_columns: float
    n_row_clusters: int
    n_column_clusters: int
    row_labels: np.ndarray = field(repr=False, compare=False)
    column_labels: np.ndarray = field(repr=False, compare=False)
    block_values: np.ndarray = field(repr=False, compare=False)
    converged: bool = field(default=True, repr=False, compare=False)

    def __getitem__(self, name: str) -> float:
        return getattr(self, name)

    def smooth(self) -> np.ndarray:
        """Return the smooth table at this scale, in standard deviations from the mean."""
        return self.block_values[self.row_labels].take(self.column_labels, axis=1)


def _solved(blocks: Blocks, springs: Springs) -> tuple[Blocks, Scale]:
    coarseness = np.sqrt(np.prod(springs.gammas)) / 2.0 ** _EXPONENTS[0]
    tol = min(_FINEST_TOL * coarseness, _COARSEST_TOL)
    for iterate in islice(descend_concave(blocks, springs, _STEPS), _MOST_ROUNDS):
        check_cancelled()
        if iterate.residual < tol:
            break
    blocks, (rows, columns) = iterate.blocks, iterate.blocks.axes
    sizes, met = (*springs.gammas, rows.graph.n, columns.graph.n), bool(iterate.residual < tol)
    return blocks, Scale(*sizes, rows.labels, columns.labels, blocks.values, met)


def _raise_column_cost(blocks: Blocks, springs: Springs, first: Scale) -> list[Scale]:
    scales = [first]
    for exponent in _EXPONENTS[1:]:
        if not len(blocks.columns.graph.heads):
            break
        springs = replace(springs, gammas=(springs.gammas[0], 2.0**exponent))
        blocks, scale = _solved(blocks, springs)
        scales.append(scale)
    return scales


def sweep(
    data: np.ndarray, graphs: tuple[Graph, Graph], n_threads: int, progress: bool = False
) -> list[Scale]:
    """Return the scales, by row cost and then by column cost. Row costs run side by side."""
    rows, columns = (graph.with_mean_weight(1) for graph in graphs)
    blocks = Blocks.for_fusion(data, (rows, columns), 1, np.float32)
    down, across = typical_lengths(blocks)
    monitor = Monitor("multiscale", tol=1 / rows.n, progress=progress)
    with TaskPool(n_threads if data.size > _FEWEST_FOR_THREADS else 1) as pool, monitor:
        for exponent in _EXPONENTS:
            gammas = 2.0**exponent, 2.0 ** _EXPONENTS[0]
            springs = Springs(gammas, Root(), (_SHORT * down, _SHORT * across))
            blocks, scale = _solved(blocks, springs)
            pool.submit(_raise_column_cost, blocks, springs, scale)
            monitor.record(blocks.rows.graph.n / rows.n)
            if not len(blocks.rows.graph.heads):
                break
        return [scale for chain in pool.results() for scale in chain]
