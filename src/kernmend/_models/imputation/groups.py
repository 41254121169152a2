"""Run a method on a table of any size, by cutting it into groups of similar rows and columns.

This is the same as a kernel that is zero between the groups. The cost is then linear in the
number of cells.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kernmend._coclustering.starts import GRAPH_NEIGHBOURS, graph_bytes
from kernmend._core.errors import DataWarning, warn
from kernmend._core.memory import require_memory
from kernmend._core.progress import Progress, progress_bar
from kernmend._core.tasks import map_tasks
from kernmend._gaussian.model import MOST_COLUMNS, column_groups
from kernmend._models.imputation.em import tuned_gaussian
from kernmend._models.imputation.job import BYTES_PER_CELL, SWEEP_BYTES_PER_CELL, Imputation
from kernmend._models.imputation.problem import ImputeProblem
from kernmend._search.neighbours import similar_groups

Method = Callable[[ImputeProblem], np.ndarray]

# Beyond this many rows an exact kernel takes minutes, for a gain of a few percent.
MOST_EXACT_ROWS = 4000
GROUP_ROWS = 1500
_FEWEST_ROWS = 200


def kernel_bytes(n: int, p: int, k: int) -> int:
    """Bound the memory of one group: its kernels, its sweep, and the inverses of its rows."""
    extra_edges = max(graph_bytes(n, k) - graph_bytes(n, GRAPH_NEIGHBOURS), 0)
    return 40 * n * n + n * p * (SWEEP_BYTES_PER_CELL + 2 * p) + extra_edges


@dataclass(frozen=True)
class Grouping:
    """The most rows in a group, and how many groups run side by side."""

    rows: int
    at_once: int

    @classmethod
    def within(cls, job: Imputation, shape: tuple[int, int], dense: bool) -> "Grouping":
        limit, k = job.resources.memory_limit, job.n_neighbors or GRAPH_NEIGHBOURS
        n, p = shape[0], min(shape[1], MOST_COLUMNS)
        base = BYTES_PER_CELL * shape[0] * shape[1]
        least = kernel_bytes(min(n, _FEWEST_ROWS), p, k)
        what = f"Imputing {shape[0] * shape[1]:,} cells"
        require_memory(base + least, limit, what, "method='mean' needs far less")
        if not dense or (n <= MOST_EXACT_ROWS and base + kernel_bytes(n, p, k) <= limit):
            return cls(n, 1)
        rows = min(n, GROUP_ROWS)
        while rows > _FEWEST_ROWS and base + kernel_bytes(rows, p, k) > limit:
            rows = max(_FEWEST_ROWS, rows * 3 // 4)
        if rows < min(n, GROUP_ROWS if n > MOST_EXACT_ROWS else n):
            warn(
                f"To stay within memory_limit, the kernel joins {rows:,} rows at most", DataWarning
            )
        return cls(
            rows, max(1, min(job.resources.n_threads, (limit - base) // kernel_bytes(rows, p, k)))
        )


def _fill_part(method: Method, problem: ImputeProblem, rows: np.ndarray, out: np.ndarray) -> None:
    part = problem.part(rows, np.arange(out.shape[1]))
    out[rows] = part.data if part.observed.all() else method(part)


def _by_row_groups(
    method: Method, problem: ImputeProblem, grouping: Grouping, progress: Progress
) -> np.ndarray:
    if len(problem.data) <= grouping.rows:
        return problem.data if problem.observed.all() else method(problem)
    whole = tuned_gaussian(problem)
    estimate = whole.fill(problem.data, problem.n_threads)
    groups = similar_groups(estimate, grouping.rows, np.random.default_rng(problem.seed))
    problem = replace(problem, whole=whole, n_threads=problem.n_threads // grouping.at_once)

    def fill_group(rows: np.ndarray) -> None:
        _fill_part(method, problem, rows, estimate)
        progress.advance(1 / len(groups))

    map_tasks(fill_group, groups, grouping.at_once)
    return estimate


def in_groups(method: Method, job: Imputation, dense: bool = True) -> np.ndarray:
    """Run a method with the long axis as rows. Only a `dense` one needs groups of rows."""
    problem = job.scaled(job.is_wide)
    grouping, rows = Grouping.within(job, problem.data.shape, dense), np.arange(len(problem.data))
    groups, estimate = column_groups(problem.data), np.empty(problem.data.shape)
    with progress_bar("impute", job.resources.progress) as progress:
        for done, columns in enumerate(groups, 1):
            part, own = problem.part(rows, columns), progress.part(1 / len(groups))
            estimate[:, columns] = _by_row_groups(method, part, grouping, own)
            progress.reach(done / len(groups))
    return job.units.restore(estimate.T if job.is_wide else estimate)
