"""Solve the dual from the negative eigenpairs alone, when there are few.

X = A + Z + W W', where W holds those eigenpairs. They come from one growing subspace while Z
converges, and a Cholesky factorisation then shows that none was missed.
"""

import numpy as np
from scipy.linalg import blas

from kernmend._core.anderson import Anderson
from kernmend._core.linalg import team_matmul
from kernmend._core.matrices.base import mirror_upper
from kernmend._core.matrices.spectrum import has_cholesky
from kernmend._core.matrices.subspace import Subspace
from kernmend._core.threads import blas_threads, outer_team
from kernmend._repair.dense.dual import DualPoint, DualProblem
from kernmend._repair.solving.run import SolverRun

_SPARE = 6


def most_negative_eigenvalues(n: int) -> int:
    """Beyond this count, full decompositions are faster."""
    return n // 60


def solve_from_negative_side(
    problem: DualProblem, run: SolverRun
) -> tuple[np.ndarray, DualPoint | None]:
    """Return multipliers for the equalities, and their point if it could be verified."""
    margin = margin_for(problem, run.tol)
    with outer_team(run.n_threads):
        multipliers, factor = _iterate(problem, run, margin)
    return multipliers, verified(problem, multipliers, factor, margin, run)


def margin_for(problem: DualProblem, tol: float) -> float:
    """What is added to the diagonal, so that a Cholesky factorisation can show X to be PSD."""
    mean_diagonal = float(np.abs(problem.given.diagonal()).mean())
    # The distance from A changes in step with the margin, so it is kept well below `tol`.
    eps = np.finfo(np.result_type(problem.given, problem.start)).eps
    return mean_diagonal * max(0.02 * tol, float(eps) * 100)


def verified(
    problem: DualProblem,
    multipliers: np.ndarray,
    factor: np.ndarray | None,
    margin: float,
    run: SolverRun,
) -> DualPoint | None:
    """Return the point with X = A + Z + factor factor', unless that is not PSD."""
    if factor is None:
        return None
    if problem.start.itemsize < problem.given.itemsize:
        problem.widen()
    problem.spectrum, problem.latest = problem.spectrum[:0], None
    problem.eps = float(np.finfo(problem.start.dtype).eps)
    problem.shifted(multipliers, problem.matrix)
    factor = factor.astype(problem.start.dtype, copy=False)
    with outer_team(run.n_threads):
        team_matmul(factor, factor.T, run.n_threads, problem.matrix, beta=1.0)
    mirror_upper(problem.matrix, run.n_threads)
    problem.matrix.reshape(-1)[:: problem.n + 1] += margin
    problem.vectors[...] = problem.matrix
    with blas_threads(run.n_threads):
        if not has_cholesky(problem.vectors, overwrite=True):
            return None
    flat = problem.matrix.reshape(-1)
    norm = float((blas.snrm2 if flat.dtype == np.float32 else blas.dnrm2)(flat))
    return problem.describe(multipliers, norm, norm)


def _iterate(
    problem: DualProblem, run: SolverRun, margin: float
) -> tuple[np.ndarray, np.ndarray | None]:
    start, entries, n_threads = problem.given, problem.entries, run.n_threads
    equal = entries.lower == entries.upper
    gap = np.where(equal, entries.lower, 0) - equal * start[entries.rows, entries.columns]
    multipliers, anderson = gap, Anderson(3)
    guess = run.generator(2).standard_normal((problem.n, 2 * _SPARE)).astype(start.dtype)
    space = Subspace(lambda block: team_matmul(start, block, n_threads), guess, n_threads)
    noise = 4 * float(np.finfo(start.dtype).eps)
    for step in range(20 + problem.n // 40):  # these cost less than one decomposition
        image = space.image.copy()
        entries.add_product(multipliers, space.basis, image, n_threads)
        values, coordinates = space.ritz(image)
        count = int(values.searchsorted(0))
        if count > most_negative_eigenvalues(problem.n):
            break
        pairs = space.pairs(values[: count + _SPARE], coordinates[:, : count + _SPARE], image)
        factor = np.ascontiguousarray(pairs.vectors[:, :count] * np.sqrt(-values[:count]))
        wanted = gap - equal * entries.sample(factor, factor)
        misfit = np.linalg.norm(pairs.residuals, axis=0)
        limit = margin + noise * float(np.abs(values).max())
        settled = np.abs(wanted - multipliers).max() <= limit and (misfit[:count] <= limit).all()
        # The next eigenvalue must be seen to lie above zero, too.
        if (
            settled
            and step > 4
            and (misfit[count:] <= values[count : len(misfit)] + limit)[:1].all()
        ):
            return multipliers, factor
        multipliers = anderson.mix(wanted, wanted - multipliers)
        if space.size > 8 * (count + _SPARE):
            # The top of the spectrum is kept because Lanczos would spend steps finding it again.
            kept = 2 * (count + _SPARE)
            space.restrict(np.hstack([coordinates[:, :kept], coordinates[:, -kept:]]))
        space.expand(pairs.residuals)
    return multipliers, None
