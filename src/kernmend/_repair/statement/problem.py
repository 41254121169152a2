"""A calibration problem in the solvers' form, and the way back to the user's."""

import math
from dataclasses import dataclass, replace

import numpy as np

from kernmend._core.errors import DataWarning, warn
from kernmend._core.matrices.base import SymmetricMatrix, TileSource
from kernmend._core.matrices.sources import EditedSource
from kernmend._core.matrices.survey import Survey, sampled_survey, survey
from kernmend._core.progress import Progress
from kernmend._repair.solving.run import Solution
from kernmend._repair.statement.box import Box
from kernmend._repair.statement.constraints import Constraints
from kernmend._repair.statement.edits import FillUnknown, Normalise, unit_scale
from kernmend._repair.statement.estimate import Estimate

# Two standard errors stay within half of the tolerance.
_ERRORS_PER_TOL = 4
_MOST_SAMPLED = 0.25  # of the columns: a whole survey costs as much as half of them


@dataclass
class ScaledProblem:
    """Project `scale * (A - diag(floor))` onto PSD and `box`, once `normalise` has been applied."""

    user_box: Box
    box: Box
    scale: float
    floor: np.ndarray
    fill: FillUnknown | None
    normalise: Normalise | None
    squares: float
    diagonal: np.ndarray
    diagonal_gain: float

    @classmethod
    def of(cls, found: Survey, user_box: Box, constraints: Constraints) -> "ScaledProblem":
        n, dtype = user_box.n, user_box.lower.dtype
        may_lack = found.n_unknown or not found.is_whole
        fill = FillUnknown.of(found, user_box, constraints.unknown) if may_lack else None
        own = (found.diagonal if fill is None else fill.diagonal).astype(float)
        held = np.minimum(np.maximum(own, user_box.diagonal[:, 0]), user_box.diagonal[:, 1])
        floor = np.full(n, constraints.min_eigenvalue)
        if constraints.min_eigenvalue:
            # Below this margin, rounding could still make a Cholesky factorisation fail.
            margin = np.finfo(dtype).eps * (n + 16) * np.where(held > 0, held, found.magnitude)
            floor = np.minimum(np.maximum(floor, margin), user_box.diagonal[:, 1])
        scale = unit_scale(max(found.magnitude, held.max(), floor.max()), dtype)
        box = user_box.rescaled(scale, floor)
        # A pinned entry adds only a constant to the distance, so it may as well start right.
        diagonal = np.where(box.pinned, box.diagonal[:, 0], scale * (own - floor))
        zero_rows = box.diagonal[:, 1] == 0
        changed = scale != 1 or zero_rows.any() or (diagonal != own).any()
        normalise = Normalise(scale, diagonal, zero_rows) if changed else None
        moved = np.where(box.pinned, scale * (held - own), 0.0)
        squares = found.squares + (
            2 * found.n_unknown_pairs * (scale * fill.value) ** 2 if fill else 0
        )
        squares += float(np.square(scale * own[np.isnan(found.diagonal)]).sum())
        gain = 0.0 if constraints.weights is not None or fill else float(np.square(moved).sum())
        return cls(user_box, box, scale, floor, fill, normalise, squares, diagonal, gain)

    def started(self, source: TileSource) -> TileSource:
        """The user's matrix, with unknown entries at their starting value."""
        return source if self.fill is None else EditedSource(source, self.fill)

    def filled(self, matrix: SymmetricMatrix) -> SymmetricMatrix:
        return matrix if self.fill is None else matrix.edited(self.fill)

    def normalised(self, filled: SymmetricMatrix) -> SymmetricMatrix:
        if self.normalise is None:
            return filled
        matrix = filled.edited(self.normalise)
        if matrix.survey_columns is None:
            self.squares = survey(matrix).squares
        return matrix

    def restored(self, solution: Solution) -> Solution:
        """Undo the scale and the floor, and round to the user's precision."""
        gain = (solution.gain + self.diagonal_gain) / self.scale / self.scale
        solution = replace(solution, gain=gain)
        dtype, matrix = self.user_box.lower.dtype, solution.matrix
        if solution.factor is not None and solution.extra_diagonal is not None:
            solution.factor = (solution.factor * self.scale**-0.5).astype(dtype, copy=False)
            extra = solution.extra_diagonal / self.scale + self.floor
            solution.extra_diagonal = extra.astype(dtype)
        elif isinstance(matrix, np.ndarray):
            if self.normalise is not None or matrix.dtype != dtype:
                matrix /= self.scale
                np.fill_diagonal(matrix, matrix.diagonal() + self.floor)
                solution.matrix = matrix = matrix.astype(dtype, copy=False)
                self.user_box.project(matrix)
        elif matrix is not None and self.scale != 1:
            none = np.zeros(matrix.n, bool)
            diagonal = survey(matrix).diagonal / self.scale
            solution.matrix = matrix.edited(Normalise(1 / self.scale, diagonal, none))
        return solution


def sufficient_survey(
    matrix: SymmetricMatrix,
    estimate: Estimate,
    tol: float,
    rng: np.random.Generator,
    progress: Progress,
) -> Survey:
    """Read enough of the matrix that the mean, where unknown pairs start, is good to `tol`."""
    if (index := matrix.survey_columns) is not None:
        diagonal = estimate.source.diagonal  # type: ignore[attr-defined]
        found = sampled_survey(matrix, diagonal, index)
        needed = len(index) * (_ERRORS_PER_TOL * found.relative_error / tol) ** 2
        if needed <= len(index):
            return found
        if needed <= _MOST_SAMPLED * matrix.n:
            index = np.sort(rng.choice(matrix.n, math.ceil(needed), replace=False))
            return sampled_survey(matrix, diagonal, index)
        matrix.survey_columns = None
    return checked_survey(matrix, estimate, progress)


def checked_survey(
    matrix: SymmetricMatrix, estimate: Estimate, progress: Progress | None = None
) -> Survey:
    found = survey(matrix, progress)
    if np.isinf(found.magnitude):
        i, j = min(filter(None, matrix.map_tiles(_first_infinite)))
        raise ValueError(
            f"A is infinite at entry {estimate.name_pair(i, j)}; use NaN for an unknown entry"
        )
    return found


def _first_infinite(rows: slice, columns: slice, tile: np.ndarray) -> tuple[int, int] | None:
    cells = np.argwhere(np.isinf(tile))
    return (rows.start + int(cells[0, 0]), columns.start + int(cells[0, 1])) if len(cells) else None


def warn_of_unknown(estimate: Estimate, found: Survey, outcome: str) -> None:
    """Count and name what is unknown, in one warning."""
    parts = []
    if count := found.n_unknown_pairs if estimate.origin else found.n_unknown:
        cells = [*found.examples, *((i, i) for i in np.flatnonzero(np.isnan(found.diagonal))[:3])]
        listed = ", ".join(estimate.name_pair(*cell) for cell in cells[: min(count, 3)])
        wording = (
            ("pair of the estimate is undefined", "pairs of the estimate are undefined")
            if estimate.origin
            else ("entry is unknown (NaN)", "entries are unknown (NaN, each pair once)")
        )
        more = ", ..." if count > 3 else ""
        about = "" if found.is_whole else "About "
        parts.append(f"{about}{count:,} {wording[count > 1]}: {listed}{more}; {outcome}.")
    if estimate.origin and (caveat := estimate.origin.caveat(estimate, found)):
        parts.append(caveat)
    if parts:
        warn(" ".join(parts), DataWarning)


def weights_of(
    estimate: Estimate, constraints: Constraints, found: Survey, n_threads: int
) -> np.ndarray | None:
    """Return the n x n weights, zero for free unknown entries, or None if there are none."""
    weights, n = constraints.weights, estimate.n
    if constraints.unknown == "free" and found.n_unknown:
        unknown = np.isnan(estimate.to_dense(n_threads))
        return np.where(unknown, 0.0, 1.0 if weights is None else weights)
    return None if weights is None else np.broadcast_to(weights, (n, n))
