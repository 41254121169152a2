"""Weights outer(w, w) need no solver of their own.

Scaling rows and columns by sqrt(w) keeps a matrix PSD, and turns the weighted distance into the
plain one.
"""

from dataclasses import replace

import numpy as np

from kernmend._core.linalg import frobenius_dot
from kernmend._core.memory import require_memory
from kernmend._repair.dense.solver import DUAL_MATRICES, solve_dual
from kernmend._repair.solving.earlier import Earlier
from kernmend._repair.solving.repair import Anchor
from kernmend._repair.solving.run import Solution, SolverRun
from kernmend._repair.statement.box import Box

# Its scale, the scaled matrix, and two of bounds.
_MATRICES = 4


def solve_congruent(
    start: np.ndarray,
    w: np.ndarray,
    box: Box,
    anchor: Anchor | None,
    run: SolverRun,
    earlier: Earlier | None,
) -> Solution:
    needed = (_MATRICES + DUAL_MATRICES) * 8 * start.size
    require_memory(needed, run.memory_limit, f"Weighting {len(w):,} rows", "raise memory_limit")
    unit = float(w.max())
    w = w / unit
    scale = np.outer(np.sqrt(w), np.sqrt(w))
    scaled, loose = start * scale, box.astype(float).loosened()
    lower, upper = (
        bound if not bound.ndim and abs(bound) in (0, np.inf) else bound * scale
        for bound in (loose.lower, loose.upper)
    )
    if anchor is not None:
        block = anchor.block * scale[np.ix_(anchor.rows, anchor.rows)]
        anchor = replace(anchor, block=block, diagonal=anchor.diagonal * w)
    # An error may lie wholly on the lightest rows.
    ratio = frobenius_dot(scaled, scaled) / max(frobenius_dot(start, start), 1e-300)
    growth = max(ratio**0.5 / w.min(), 1.0)
    limit = run.memory_limit - _MATRICES * scale.nbytes
    inner = replace(run, tol=run.tol / growth, memory_limit=limit)
    scaled_box = Box(lower, upper, box.diagonal * w[:, None])
    solution = solve_dual(
        scaled, scaled_box, anchor, inner, earlier=earlier and earlier.scaled(scale)
    )
    assert isinstance(solution.matrix, np.ndarray)
    solution.matrix /= scale
    box.astype(float).project(solution.matrix)
    return replace(solution, error=solution.error * growth, gain=solution.gain * unit * unit)
