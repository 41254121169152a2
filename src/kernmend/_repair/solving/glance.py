"""What a glance at the spectrum and at some rows tells of the projection."""

from typing import NamedTuple

import numpy as np

from kernmend._core.matrices.base import SymmetricMatrix
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.subspace import spectral_density
from kernmend._core.threads import outer_team
from kernmend._repair.dense.negative_side import most_negative_eigenvalues
from kernmend._repair.solving.run import SolverRun
from kernmend._repair.statement.box import Box

_SAMPLE_ROWS, _BOUND_ROWS, _DENSITY_STEPS = 2000, 64, 12
# A rank that is these shares of a sample's rows grows with these powers of the rows.
_RANK_SHARES, _RANK_POWERS = (0, 0.35, 0.5), (0.15, 0.3, 1)
# About these shares of the entries that start at a bound, and beyond one, end there.
_STAYING_AT, _STAYING_BEYOND = 0.25, 0.5


class Glance(NamedTuple):
    """The projection's rank, and its relative distance from the matrix.

    `few_negative` says that only a few outlying eigenvalues are negative.
    """

    rank: float
    change: float
    few_negative: bool = False


def glance(matrix: SymmetricMatrix, box: Box, run: SolverRun) -> Glance:
    n, is_dense = matrix.n, isinstance(matrix, DenseMatrix)
    if is_dense and n <= 2 * _SAMPLE_ROWS:
        return _at_whole(matrix, box, run)
    sample, sample_box = sample_of(matrix, box, run)
    rank, change, _ = _at_whole(sample, sample_box, run)
    if is_dense and rank / sample.n > np.mean(_RANK_SHARES[1:]):  # then it grows at an unknown rate
        return _at_whole(matrix, box, run)
    return Glance(extrapolated_rank(rank, sample.n, n), change)


def extrapolated_rank(rank: float, n_sampled: int, n: int) -> float:
    power = float(np.interp(rank / n_sampled, _RANK_SHARES, _RANK_POWERS))
    return rank * (n / n_sampled) ** power


def sample_of(matrix: SymmetricMatrix, box: Box, run: SolverRun) -> tuple[DenseMatrix, Box]:
    size = min(matrix.n, _SAMPLE_ROWS, max(int((run.memory_limit / 64) ** 0.5), 64))
    rows = np.sort(run.generator(0).choice(matrix.n, size, replace=False))
    return DenseMatrix(matrix.principal(rows), run.n_threads), box.principal(rows)


def binding_share(matrix: np.ndarray, box: Box) -> float:
    """From some rows: the share of the entries that will end at a bound that is no equality."""
    if not box.has_inequalities:
        return 0.0
    rows = slice(0, box.n, max(box.n // _BOUND_ROWS, 1))
    values, (lower, upper) = matrix[rows], (bound[rows] for bound in box.matrices)
    largest = box.diagonal[:, 1].max()
    held = ((values <= lower) & (lower > -largest)) | ((values >= upper) & (upper < largest))
    held &= lower < upper
    is_at = (values == lower) | (values == upper)
    return float(_STAYING_AT * (held & is_at).mean() + _STAYING_BEYOND * (held & ~is_at).mean())


def _at_whole(matrix: SymmetricMatrix, box: Box, run: SolverRun) -> Glance:
    n = matrix.n
    # A wide block takes up the outlying eigenvalues, which would otherwise cost a step each.
    noise = run.generator(0).standard_normal((n, min(max(n // 100, 4), 16, n)), matrix.dtype.type)
    with outer_team(run.n_threads):
        nodes, counts = spectral_density(matrix.multiply, noise, _DENSITY_STEPS, matrix.n_threads)
    # The projection keeps the trace: lower all eigenvalues until the positive ones have it.
    shifts = max(-nodes[0], 0) * np.append(0, np.geomspace(1e-4, 2, 200))
    lost = np.minimum(nodes, shifts[:, None]) @ counts
    shift = 0.0 if box.trace is None else float(np.interp(0, lost, shifts))
    norm = float(np.sqrt(nodes**2 @ counts)) or 1.0
    change = float(np.sqrt(np.minimum(nodes, shift) ** 2 @ counts)) / norm
    negligible = 0.1 * run.tol * norm / n**0.5
    above = np.cumsum(counts[::-1])[::-1] - counts / 2
    rank = float(np.interp(shift + negligible, nodes, above))
    # Lanczos is quick to find eigenvalues only if they stand clear of the rest.
    few = counts[nodes < 0].sum() <= 1.5 * most_negative_eigenvalues(n)
    stand_clear = -nodes[0] > np.interp(-n / 2, -above, nodes)
    return Glance(rank, change, bool(few and stand_clear and rank > n / 2))
