"""From a solver's solution to the result that the user gets."""

import numpy as np

from kernmend._core.errors import ConvergenceWarning, warn
from kernmend._core.matrices.base import SMALL_TILE, SymmetricMatrix
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.matrices.dense import DenseMatrix, written_to
from kernmend._core.matrices.sources import FactorSource
from kernmend._core.matrices.spectrum import has_cholesky
from kernmend._core.matrices.survey import Survey
from kernmend._repair.results.affinity import Affinity
from kernmend._repair.results.products import is_unclipped
from kernmend._repair.solving.backend import Backend
from kernmend._repair.solving.run import Solution, SolverRun
from kernmend._repair.statement.box import Box
from kernmend._repair.statement.constraints import Constraints
from kernmend._repair.statement.estimate import Estimate
from kernmend._repair.statement.problem import ScaledProblem
from kernmend._search.ranking import blank_rows


def as_affinity(
    solution: Solution,
    estimate: Estimate,
    constraints: Constraints,
    problem: ScaledProblem,
    found: Survey,
    run: SolverRun,
    backend: Backend | None,
    *,
    is_dense: bool,
) -> Affinity:
    """Warn if the solver fell short, and write the result over the input if that was asked."""
    store = _result_matrix(solution, problem.user_box, run.n_threads)
    converged, unclipped = solution.error <= run.tol, is_unclipped(store)
    if constraints.min_eigenvalue and is_dense and not has_cholesky(store.to_dense()):
        converged, solution.is_psd = False, None
        solution.obstacle = "Cholesky fails on the result; raise min_eigenvalue or max_iter"
    if not converged and not run.monitor.stopped:
        remedy = solution.obstacle or f"raise max_iter (now {run.iteration_limit}) or tol"
        warn(
            f"{run.method} stopped after {run.n_iter} iterations at a relative error of about "
            f"{solution.error:.2g}, with tol={run.tol:g}: {remedy}",
            ConvergenceWarning,
        )
    if estimate.target is not None:
        store = written_to(estimate.target, store)
    if backend is not None:
        store = backend.adopt(store)
    is_free = constraints.unknown in ("free", "maxdet")
    start = estimate.source if is_free else problem.started(estimate.source)
    return Affinity(
        store,
        method=run.method,
        labels=estimate.labels,
        container=estimate.container,
        factor=solution.factor,
        extra_diagonal=solution.extra_diagonal,
        gamma=estimate.origin.gamma if estimate.origin else None,
        n_undefined=found.n_unknown_pairs,
        no_evidence=blank_rows(found),
        converged=converged,
        history=run.monitor.history,
        gain=None if np.isnan(solution.gain) else solution.gain,
        gain_certified=solution.gain_certified,
        is_psd=solution.is_psd,
        start=None if estimate.overwrite else start,
        unit=1 / problem.scale,
        measure_now=estimate.origin is None,
        unclipped=unclipped,
    )


def _result_matrix(solution: Solution, box: Box, n_threads: int) -> SymmetricMatrix:
    if isinstance(solution.matrix, np.ndarray):
        return DenseMatrix(solution.matrix, n_threads)
    if solution.matrix is not None:
        return solution.matrix
    assert solution.factor is not None
    squares = np.einsum("ij,ij->i", solution.factor, solution.factor, dtype=float)
    diagonal = np.clip(squares + solution.extra_diagonal, *box.diagonal.T)
    source = FactorSource(solution.factor, diagonal, box.lower, box.upper)
    return ComputedMatrix(source, n_threads, tile_size=SMALL_TILE)
