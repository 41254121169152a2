"""Find a feasible positive definite matrix, or prove that no PSD matrix meets the box.

Only entries that may not be zero matter, and a larger diagonal never hurts. So the question splits
into the connected groups of such entries, each on the correlation scale.
"""

from collections.abc import Callable
from itertools import islice

import numpy as np
from scipy.sparse import csgraph, csr_array

from kernmend._core.errors import InfeasibleError
from kernmend._core.matrices.spectrum import eigenvalues, has_cholesky
from kernmend._core.memory import hold_memory, require_memory
from kernmend._repair.dense.dual import DualProblem
from kernmend._repair.dense.newton import newton
from kernmend._repair.solving.repair import Anchor
from kernmend._repair.solving.run import DOUBLE_ROWS
from kernmend._repair.statement.box import Box

PairNamer = Callable[[int, int], str]

_MARGINS = (0.3, 0.1, 0.06, 0.02, 2e-3, 1e-4, 1e-6)
_STEPS_PER_MARGIN = 40
_SAMPLE = 600
# With this much room on the diagonal, the rounding of float32 does not matter.
_SINGLE_ROOM = 0.01
# Bytes for each pair of rows: to find the groups, to try a group's nearest point, and to search it.
_BYTES_TO_GROUP, _BYTES_TO_TRY, _BYTES_TO_SEARCH = 44, 80, 260


def find_anchor(box: Box, diagonal: np.ndarray, name: PairNamer, unit: float) -> Anchor | None:
    """Return an anchor, or None if none is needed or exists.

    `diagonal` is the input's, and `unit` is what 1 in the user's matrix has become in `box`.
    """
    rows = box.rows_excluding_zero
    if not rows.size:
        return None
    lowest, highest = box.diagonal.T
    size = np.where(np.isfinite(highest), highest, np.maximum(lowest, np.abs(diagonal)))
    stored = box.n**2 * box.lower.itemsize  # the matrix
    _require_room(len(rows), _BYTES_TO_GROUP, stored)
    part = box.principal(rows)
    block = np.clip(np.zeros((len(rows),) * 2), *part.matrices)
    np.fill_diagonal(block, 0)
    bounded = np.isfinite(highest[rows])
    margin = 1.0
    for group in _groups(block, np.flatnonzero(bounded)):
        _require_room(len(group), _BYTES_TO_TRY, stored + 3 * block.nbytes)
        found = _solve_group(part.principal(group), _renamed(name, rows[group]), unit)
        margin = min(margin, found[1])
        block[np.ix_(group, group)] = found[0]
    if margin == 0:
        return None
    if not bounded.all():
        # A free diagonal entry is made large enough to dominate its row.
        size[rows[~bounded]] = np.maximum(size[rows[~bounded]], np.abs(block[~bounded]).max(axis=1))
        root = np.sqrt(size[rows])
        scaled = np.abs(block / np.outer(root, root))[~bounded]
        size[rows[~bounded]] *= max(1.0, 4 * float(np.square(scaled).sum()) / margin**2)
        margin /= 4
    size[size == 0] = np.where(highest[size == 0] > 0, size.max(), 0)
    hold_memory(block.nbytes)
    return Anchor(rows, block, size, margin)


def check_feasible(box: Box, diagonal: np.ndarray, name: PairNamer, unit: float) -> None:
    """Raise if the box is infeasible, in block-sized memory: large groups are checked in parts."""
    rows = box.rows_excluding_zero
    if rows.size:
        for part in np.array_split(rows, -(-len(rows) // _SAMPLE)):
            find_anchor(box.principal(part), diagonal[part], _renamed(name, part), unit)


def _require_room(n: int, bytes_per_pair: int, held: int = 0) -> None:
    what = f"Checking the bounds or fixed entries that exclude zero, among {n:,} rows,"
    require_memory(held + bytes_per_pair * n * n, None, what, "let the bounds include zero")


def _renamed(name: PairNamer, rows: np.ndarray) -> PairNamer:
    return lambda i, j: name(rows[i], rows[j])


def _groups(block: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    if not rows.size:
        return []
    count, labels = csgraph.connected_components(csr_array(block[np.ix_(rows, rows)] != 0))
    return [group for c in range(count) if len(group := rows[labels == c]) > 1]


def _solve_group(box: Box, name: PairNamer, unit: float) -> tuple[np.ndarray, float]:
    """Return the off-diagonal part of a feasible matrix, and its margin (0 if none was found)."""
    root = np.sqrt(box.diagonal[:, 1])
    scale = np.outer(root, root)
    nearest = np.clip(np.zeros_like(scale), *box.matrices)
    np.fill_diagonal(nearest, 0)
    # Bounds that came from float32 data are only that precise.
    slack = 4 * float(np.finfo(box.lower.dtype).eps) + 1e-12
    if (too_large := np.abs(nearest) > scale * (1 + slack)).any():
        i, j = np.argwhere(too_large)[0]
        raise InfeasibleError(
            f"the constraints cannot be met: entry {name(i, j)} must reach "
            f"{nearest[i, j] / unit:g}, but the diagonal allows at most "
            f"{scale[i, j] / unit:g} in size"
        )
    start, identity = nearest / scale, np.eye(box.n)
    lower, upper = (bound / scale for bound in box.matrices)
    # A narrow range is likely to be safest in its middle, and a free entry near the others' mean.
    guess = np.clip(start.sum() / max(np.count_nonzero(start), 1), lower, upper)
    is_narrow = (lower > -1) & (upper < 1)
    guess[is_narrow] = (lower[is_narrow] + upper[is_narrow]) / 2
    np.fill_diagonal(guess, 0)
    for margin in _MARGINS:
        if has_cholesky(start + (1 - margin) * identity, overwrite=True):
            return nearest, margin
        if margin < 0.2 and has_cholesky(guess + (1 - margin) * identity, overwrite=True):
            return guess * scale, margin
        if margin < 0.05 and (found := _search(guess, lower, upper, 1 - 2 * margin)[0]) is not None:
            return found * scale, margin
    proof = _search(start, lower, upper, 1 + slack * box.n)[1]
    if proof is not None:
        raise InfeasibleError(_explain(proof, nearest / unit, name))
    return nearest, 0.0


def _search(
    start: np.ndarray, lower: np.ndarray, upper: np.ndarray, diagonal: float
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Look for a PSD matrix with this diagonal; return its off-diagonal part, or a disproof.

    The matrix may miss by (1 - diagonal) / 2. A disproof is a Z with min <Z, T> over the box above
    the most that <Z, T> can be for a PSD matrix of this trace.
    """
    n = len(start)
    _require_room(n, _BYTES_TO_SEARCH)
    box = Box(lower, upper, np.full((n, 2), diagonal))
    dtype = np.float32 if n > DOUBLE_ROWS and 1 - diagonal > _SINGLE_ROOM else float
    problem = DualProblem(start + diagonal * np.eye(n), box, dtype=dtype, may_widen=True)
    iterates = newton(problem, problem.evaluate(np.zeros(n)), 1e-9)
    for point, _ in islice(iterates, _STEPS_PER_MARGIN):
        if point is not problem.latest:
            continue
        if point.residual_norm <= max((1 - diagonal) / 2, 1e-13):
            found = problem.matrix.astype(float, copy=False)
            box.project(found)
            np.fill_diagonal(found, 0)
            return found, None
        proof = np.zeros((n, n))
        problem.entries.add_to(proof, point.multipliers)
        support = point.norm**2 / 2 - point.objective
        if support > n * diagonal * eigenvalues(proof)[-1] + n * point.noise:
            return None, proof
    return None, None


def _explain(proof: np.ndarray, nearest: np.ndarray, name: PairNamer) -> str:
    strength = np.abs(np.triu(proof, 1)).reshape(-1)
    count = int((strength > 0.05 * strength.max()).sum())
    cells = sorted(divmod(int(k), len(proof)) for k in np.argsort(-strength)[: min(count, 6)])
    listed = ", ".join(f"{name(i, j)} at {nearest[i, j]:g}" for i, j in cells)
    more = f" and {count - len(cells):,} more" if count > len(cells) else ""
    return (
        "the constraints cannot be met (they are infeasible): no positive semi-definite matrix "
        f"has this diagonal with the fixed or bounded entries {listed}{more}. Free or loosen them"
    )
