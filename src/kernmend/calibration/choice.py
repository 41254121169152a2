"""Choose among the exact methods, and how to start them, from a glance at the spectrum."""

from dataclasses import dataclass

import numpy as np

from kernmend._base.threads import outer_team
from kernmend.calibration.box import Box
from kernmend.calibration.dense.negative_side import most_negative_eigenvalues
from kernmend.calibration.factored.rank import SPARE, rounded_rank
from kernmend.calibration.factored.solver import default_rank
from kernmend.calibration.run import SMALL, Run
from kernmend.calibration.storage import SINGLE_TOL
from kernmend.matrices.base import SymmetricMatrix
from kernmend.matrices.dense import DenseMatrix
from kernmend.matrices.spectrum import spectral_density


@dataclass(frozen=True)
class Plan:
    """`rank` is the factor's first width: of the factored method, or of Newton's warm start."""

    method: str
    rank: int | None = None
    few_negative: bool = False


def choose(requested: str, matrix: SymmetricMatrix, box: Box, run: Run) -> Plan:
    n, given_rank = matrix.n, run.options.get("rank")
    if requested == "dykstra":
        return Plan(requested)
    if not isinstance(matrix, DenseMatrix) or (
        requested == "factored" and (given_rank or n <= SMALL)
    ):
        return Plan("factored", min(given_rank or default_rank(n), n))
    if n <= SMALL:
        return Plan("newton")
    n_negative, rank = _estimate_counts(matrix, box, run)
    width = min(given_rank or rounded_rank(1.1 * rank + 2 * SPARE, n), n)
    if requested == "factored":
        return Plan(requested, width)
    if n >= 500 and n_negative <= most_negative_eigenvalues(n) / 2 and rank > n / 2:
        return Plan("newton", few_negative=True)
    if not box.pinned.any() or rank > _largest_useful_rank(n, box):
        return Plan("newton")
    if requested == "auto" and run.tol >= SINGLE_TOL and not box.rows_excluding_zero.size:
        return Plan("factored", width)
    return Plan("newton", width)


def _largest_useful_rank(n: int, box: Box) -> float:
    """Above it, a few decompositions cost less than the factored method's products."""
    return 0.25 * n


def _estimate_counts(matrix: SymmetricMatrix, box: Box, run: Run) -> tuple[float, float]:
    """Return about how many eigenvalues are negative, and the rank of the projection."""
    with outer_team(run.n_threads):
        nodes, counts = spectral_density(matrix, run.generator(0))
    n_negative = float(counts[nodes < 0].sum())
    # The projection keeps the trace: lower all eigenvalues until the positive ones have it.
    shifts = np.linspace(0, max(-nodes[0], 0) * 2, 200)
    lost = np.minimum(nodes, shifts[:, None]) @ counts
    shift = 0.0 if box.trace is None else float(np.interp(0, lost, shifts))
    above = np.cumsum(counts[::-1])[::-1] - counts / 2
    return n_negative, float(np.interp(shift, nodes, above))
