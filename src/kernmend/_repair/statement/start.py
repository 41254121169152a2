"""The option `start`: an earlier answer, brought into the form of the problem at hand."""

from typing import Any

import numpy as np

from kernmend._core.memory import require_memory
from kernmend._repair.results.affinity import Affinity
from kernmend._repair.solving.earlier import Earlier
from kernmend._repair.statement.estimate import Estimate, read_square
from kernmend._repair.statement.problem import ScaledProblem
from kernmend._tables.labels import order_by_labels

# The matrix in order and rescaled, its Cholesky factor, and the fit's two of the same size.
_MATRICES = 6


def read_start(start: Any, estimate: Estimate) -> Earlier:
    """Check it, and put its rows in the order of the matrix's. A factor stays a factor."""
    if isinstance(start, Affinity) and start.factor is not None and start.factor.size:
        values, labels, is_factor = start.factor, start.labels, True
    else:
        table, labels = read_square(start, "start")
        values, is_factor = table.values, False
        labels = start.labels if isinstance(start, Affinity) else labels
    order = order_by_labels(labels, estimate.labels, "the labels of start", "those of the matrix")
    if len(values) != estimate.n:
        raise ValueError(f"start has {len(values):,} rows, but the matrix has {estimate.n:,}")
    if not np.isfinite(values).all():
        i = int(np.isfinite(values).all(axis=1).argmin())
        raise ValueError(f"start must be an earlier result, but its row {i} is not finite")
    if is_factor:
        return Earlier(factor=values if order is None else values[order])
    return Earlier(matrix=values if order is None else values[np.ix_(order, order)])


def normalised_start(earlier: Earlier, problem: ScaledProblem, limit: int) -> Earlier:
    """Give it the problem's diagonal, so that its units do not matter, and remove the floor."""
    factor, box = earlier.factor, problem.box
    if factor is None:
        require_memory(_MATRICES * 8 * box.n**2, limit, "Beginning from start", "leave it out")
    own = (
        earlier.dense().diagonal() if factor is None else np.square(factor, dtype=float).sum(axis=1)
    )
    floor = problem.scale * problem.floor * (factor is None)  # a factor never held it
    wanted = np.where(
        box.pinned, box.diagonal[:, 0] + floor, problem.scale * np.abs(own, dtype=float)
    )
    root = np.sqrt(np.divide(wanted, own, out=np.zeros(box.n), where=own > 0))
    if factor is not None:
        return Earlier(factor=(factor * root[:, None]).astype(factor.dtype))
    matrix = earlier.dense() * root
    matrix *= root[:, None]
    np.fill_diagonal(matrix, matrix.diagonal() - floor)
    return Earlier(matrix=matrix)
