"""A problem as a solver receives it."""

from dataclasses import dataclass

import numpy as np

from kernmend._core.matrices.base import SymmetricMatrix
from kernmend._repair.solving.backend import Backend
from kernmend._repair.solving.earlier import Earlier
from kernmend._repair.solving.repair import Anchor
from kernmend._repair.solving.run import SolverRun
from kernmend._repair.statement.problem import ScaledProblem


@dataclass(frozen=True)
class Task:
    """`matrix` is filled and normalised. `weights` are outer(w, w) if it has `row_weights` w.

    `choose` advises `first_rank`: the factor's first width, also for Newton's warm start.
    With `may_switch`, Newton takes over from a factored run that turns out to be slow.
    """

    matrix: SymmetricMatrix
    problem: ScaledProblem
    run: SolverRun
    anchor: Anchor | None = None
    weights: np.ndarray | None = None
    backend: Backend | None = None
    unknown: np.ndarray | None = None  # a mask, for the solver that completes them
    may_leave_free: bool = False  # where the largest determinant is out of reach
    first_rank: int | None = None
    binding: float = 0.0  # the share of the entries that bounds are likely to hold
    few_negative: bool = False
    may_switch: bool = False
    row_weights: np.ndarray | None = None
    earlier: Earlier | None = None
