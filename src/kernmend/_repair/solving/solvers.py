"""One record for each solver. Validation, `auto` and the command line's choices all read them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np

from kernmend._repair.blocks.solver import block_memory, solve_blocks
from kernmend._repair.dense.admm import admm_memory, solve_admm
from kernmend._repair.solving.exact import (
    dual_memory,
    factor_memory,
    solve_by_decomposition,
    solve_by_factor,
)
from kernmend._repair.solving.run import Solution, SolverRun
from kernmend._repair.solving.task import Task
from kernmend._repair.structured.loadings import loadings_memory, solve_factors, solve_rank
from kernmend._repair.structured.maxdet import maxdet_memory, solve_maxdet

ExactMethod = Literal["auto", "factored", "newton", "dykstra", "admm"]
Method = Literal[ExactMethod, "cyclic", "parallel"]


@dataclass(frozen=True)
class Solver:
    """`memory(n, dtype, run)` is the bytes that it needs at least.

    `takes` holds what it can do beyond bounds and a diagonal, by the names of `Constraints.needs`;
    what it cannot goes to its `substitute`. `options` are the keys of its `method_options`. A
    solver that is not exact projects blocks in place. One that `serves` a need solves another
    problem than the projection: that need alone selects it, and `method` cannot.
    """

    solve: Callable[[Task], Solution]
    memory: Callable[[int, np.dtype, SolverRun], int]
    max_iter: int
    takes: Collection[str] = ()
    options: Collection[str] = ()
    is_exact: bool = True
    reads_tiles: bool = False
    substitute: str | None = None
    serves: str | None = None

    def can_meet(self, needs: Collection[str]) -> bool:
        return self.serves in (None, *needs) and set(needs) <= {*self.takes, self.serves}


_FLOOR = ("min_eigenvalue",)
_VECTOR = ("a weight vector",)
_WEIGHTS = (*_VECTOR, "weights", "unknown='free'")
_BLOCK_OPTIONS = ("accelerate", "inner_iter", "index_sets")
# `auto` takes the first exact solver that can do the job; `choose` may then prefer Newton.
SOLVERS = {
    "factored": Solver(
        solve_by_factor, factor_memory, 5000, (*_FLOOR, "client"), ("rank",), reads_tiles=True
    ),
    "newton": Solver(solve_by_decomposition, dual_memory, 500, (*_FLOOR, *_VECTOR)),
    "dykstra": Solver(
        solve_by_decomposition,
        dual_memory,
        5000,
        (*_FLOOR, *_VECTOR),
        ("accelerate",),
        substitute="admm",
    ),
    "admm": Solver(solve_admm, admm_memory, 5000, (*_FLOOR, *_WEIGHTS)),
    "cyclic": Solver(solve_blocks, block_memory, 300, (), _BLOCK_OPTIONS, is_exact=False),
    "parallel": Solver(
        solve_blocks, block_memory, 300, ("client",), (*_BLOCK_OPTIONS, "extrapolate"), False
    ),
    "low_rank": Solver(solve_rank, loadings_memory, 20_000, _WEIGHTS, serves="rank"),
    "k_factor": Solver(
        solve_factors, loadings_memory, 20_000, (*_FLOOR, *_WEIGHTS), serves="n_factors"
    ),
    "maxdet": Solver(
        solve_maxdet, maxdet_memory, 5000, (*_FLOOR, *_VECTOR, "weights"), serves="unknown='maxdet'"
    ),
}


def method_names() -> list[str]:
    """The solvers that `method` may name."""
    return [name for name, solver in SOLVERS.items() if solver.serves is None]


def standing_for(method: str) -> list[str]:
    """The solvers that may run when `method` is asked for, in order of preference."""
    if method == "auto":
        return [name for name, solver in SOLVERS.items() if solver.is_exact]
    return [name for name in (method, SOLVERS[method].substitute) if name]


def able_solvers(method: str, needs: Collection[str]) -> list[str]:
    """Those of them that take all of `needs`. If none does, raise and name the methods that do."""

    def able(method: str) -> list[str]:
        return [name for name in standing_for(method) if SOLVERS[name].can_meet(needs)]

    if found := able(method):
        return found
    others = " or ".join(f"method={name!r}" for name in method_names() if able(name))
    others = others or ("method='auto'" if able("auto") else "")
    remedy = f"use {others}" if others else "no method takes them together"
    if others and list(needs) == ["client"]:
        remedy = f"it runs on one machine, so {remedy}"
    elif able("auto") and not SOLVERS[method].is_exact:
        remedy = f"that needs an exact method, so {remedy}"
    raise ValueError(f"method={method!r} cannot take {' with '.join(needs)}; {remedy}")
