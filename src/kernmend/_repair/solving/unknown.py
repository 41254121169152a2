"""What `unknown="auto"` stands for: keep the known entries, wherever a solver can."""

import numpy as np

from kernmend._core.linalg import LARGEST_EIGENPROBLEM
from kernmend._core.matrices.base import SymmetricMatrix
from kernmend._core.matrices.spectrum import is_psd
from kernmend._core.matrices.survey import Survey
from kernmend._repair.solving.run import SolverRun
from kernmend._repair.solving.settings import SolverSettings
from kernmend._repair.solving.solvers import SOLVERS
from kernmend._repair.statement.box import Box
from kernmend._repair.statement.estimate import Estimate
from kernmend._repair.statement.problem import warn_of_unknown

# From this size, leaving unknown entries free costs seconds more than starting them at the mean.
_LARGE = 500


def automatic_unknown(
    estimate: Estimate,
    matrix: SymmetricMatrix,
    found: Survey,
    box: Box,
    settings: SolverSettings,
    run: SolverRun,
) -> str:
    """Return "maxdet", "free" or "mean". Warn if the last is all that this run can do."""
    if not found.n_unknown_pairs and box.pinned[np.isnan(found.diagonal)].all():
        return "mean"
    if run.width:
        return "free"
    if obstacle := _obstacle(matrix.n, settings, run):
        outcome = f"with {obstacle} they start at the mean, which can move the known entries"
        warn_of_unknown(estimate, found, f"{outcome}. Pass unknown='mean' to accept that")
        return "mean"
    if _few_gaps_in_large_invalid(matrix, found):
        return "mean"
    return "maxdet" if run.checkpoint is None else "free"


def _obstacle(n: int, settings: SolverSettings, run: SolverRun) -> str | None:
    """What rules out the solvers that keep the known entries."""
    if settings.uses_blocks:
        return "a block method"
    if settings.backend is not None:
        return "a client"
    needed = SOLVERS["maxdet"].memory(n, np.dtype(float), run)
    if needed > run.memory_limit or n > LARGEST_EIGENPROBLEM:
        return "a matrix too large to decompose in memory"
    return None if run.resumed_method in ("", "admm") else "this checkpoint"


def _few_gaps_in_large_invalid(matrix: SymmetricMatrix, found: Survey) -> bool:
    """Whether no completion can keep the known entries, and the unknown are too few to matter."""
    if matrix.n <= _LARGE or found.n_unknown_pairs > matrix.n / 8:
        return False
    whole = np.flatnonzero((found.unknown_per_row == 0) & ~np.isnan(found.diagonal))
    block = matrix.to_dense()[np.ix_(whole, whole)]
    # Entries that were rounded to a few digits can still be kept nearly as they are.
    np.fill_diagonal(block, block.diagonal() * 1.01)
    return bool(len(whole)) and not is_psd(block)
