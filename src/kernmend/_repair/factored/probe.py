"""Estimate a factor's error from exact rows, which are drawn afresh each time."""

from dataclasses import dataclass

import numpy as np

from kernmend._core.linalg import eigenpairs, team_matmul
from kernmend._core.matrices.rounded import draw_rows
from kernmend._ext import factors
from kernmend._repair.factored.surrogate import Surrogate

_NOISE_VECTORS = 8
# One row's Newton step falls short of the way to go by about this much, on the benchmarks.
_ERROR_PER_STEP = 1.5


@dataclass(frozen=True)
class Probe:
    """`error` and `hidden` are relative to `norm`, the norm of V V'.

    `error` is what the surrogate's faults do to the columns that the factor has. `hidden` is for
    those that it lacks: eigenvalues of what the surrogate misses that reach above the cut.
    `distance` estimates |V V' - A|^2, and has this `standard_error`.
    """

    error: float
    hidden: float
    norm: float
    distance: float
    standard_error: float


def probe(
    surrogate: Surrogate,
    factor: np.ndarray,
    radius: np.ndarray,
    shifts: np.ndarray,
    product: np.ndarray | None,
    n_rows: int,
    rng: np.random.Generator,
) -> Probe:
    """`shifts` are the rows' multipliers. `product` is the surrogate's, if a descent used it."""
    n_threads, dtype = surrogate.n_threads, factor.dtype
    index, copies = _draw_rows(surrogate, factor, shifts, n_rows, rng)
    # Random vectors measure what the surrogate misses: among the slack rows, and among the others.
    usual = max(float(np.median(shifts)), 0.0)
    noise = rng.standard_normal((len(factor), 2 * _NOISE_VECTORS), dtype.type)
    noise[shifts < usual / 4, :_NOISE_VECTORS] = noise[shifts >= usual / 4, _NOISE_VECTORS:] = 0
    exact = np.zeros((len(index), factor.shape[1]), dtype)
    missed = -surrogate.multiply(noise, index)
    distances = np.zeros(len(index))
    for rows, chosen, panel in surrogate.exact.panels(index):
        team_matmul(panel.T, factor[rows], n_threads, exact[chosen], beta=1.0)
        team_matmul(panel.T, noise[rows], n_threads, missed[chosen], beta=1.0)
        distances[chosen] += np.einsum("ij,ij->j", panel, panel)
    gram, own = team_matmul(factor.T, factor, n_threads), factor[index]
    fitted = team_matmul(own, gram, n_threads)
    distances += np.einsum("ij,ij->i", own, fitted - 2 * exact, dtype=float)
    residual = exact - (fitted if product is None else product[index])
    damping = np.maximum(shifts[index], 0)
    moves = _newton_moves(own, radius[index], gram, damping, residual, n_threads)
    firm, slack = (np.square(half, dtype=float).mean(axis=1) for half in np.hsplit(missed, 2))
    everywhere = _above_cut(firm, np.maximum(damping, usual))
    alone = np.minimum(np.maximum(firm / (usual + 1e-30) - damping, 0) ** 2, firm / 2)
    hidden = np.maximum(everywhere, alone) + _above_cut(slack, damping)
    norm = max(float(np.linalg.norm(gram.astype(float))), 1e-30)
    distance = float(copies @ distances)
    standard_error = float(np.linalg.norm(copies * (distances - distance / copies.sum())))
    error = _ERROR_PER_STEP * float(copies @ moves) ** 0.5 / norm
    return Probe(error, float(copies @ hidden) ** 0.5 / norm, norm, distance, standard_error)


def _above_cut(squares: np.ndarray, cut: np.ndarray) -> np.ndarray:
    """Each row's share of the squared excess over `cut` in the eigenvalues of symmetric noise.

    Rows of these squared lengths give a semicircle of eigenvalues, out to twice their length.
    """
    return squares / 2 * np.maximum(1 - cut / (2 * np.sqrt(squares) + 1e-30), 0) ** 3.5


def _draw_rows(
    surrogate: Surrogate,
    factor: np.ndarray,
    shifts: np.ndarray,
    n_rows: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return rows, and how many each stands for. Those likely to be wrong are drawn more often.

    A row unlike all landmarks is not pulled against its sphere, and a pass changes it much.
    """
    n = len(factor)
    sizes = np.einsum("ij,ij->i", factor, factor).astype(float)
    slack = 1 / (np.maximum(shifts, 0) + 0.02 * np.abs(shifts).mean() + 1e-30) ** 2
    return draw_rows([np.ones(n), sizes, slack, surrogate.last_change() ** 2], n_rows, rng)


def _newton_moves(
    rows: np.ndarray,
    radius: np.ndarray,
    gram: np.ndarray,
    damping: np.ndarray,
    residual: np.ndarray,
    n_threads: int,
) -> np.ndarray:
    """The squared change of V V' if each of these rows alone took its Newton step."""
    weights, rotation = eigenpairs(gram)
    weights = np.maximum(weights, 0)
    rows, residual = (team_matmul(array, rotation, n_threads) for array in (rows, residual))
    floor = np.finfo(gram.dtype).eps * weights[-1] + 1e-30
    curvature = np.column_stack([np.ones(len(rows)), damping + floor])
    steps, scratch = np.empty_like(rows), np.empty_like(rows[:1])
    factors.precondition(
        rows, radius, weights, curvature, residual, steps, scratch, np.empty(len(rows))
    )
    return 2 * np.einsum("ij,ij,j->i", steps, steps, weights, dtype=float)
