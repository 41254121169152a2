"""Linear algebra in float64 whose bits do not depend on the threads. Call it in `outer_team`."""

import numpy as np

from kernmend._core.linalg import as_rows
from kernmend._core.matrices.base import bands, mirror_upper
from kernmend._ext.conditional import invert_in_place, mirror
from kernmend._ext.fixed_tiles import factor_in_place, multiply

_GRAM_BAND = 192
# Up to this side, a matrix is in the cache as a whole.
_SMALL = 128


def product(
    a: np.ndarray,
    b: np.ndarray,
    n_threads: int,
    out: np.ndarray | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
) -> np.ndarray:
    """Return `alpha a @ b + beta out`. Unlike `team_matmul`, it cuts the work by shape alone."""
    out = np.empty((len(a), b.shape[1])) if out is None else out
    if a.size and b.size:
        multiply(*as_rows(a), *as_rows(b), alpha, beta, out, n_threads)
    else:
        out[...] = beta * out if beta else 0
    return out


def cholesky(matrix: np.ndarray, n_threads: int = 1, overwrite: bool = False) -> np.ndarray:
    """Return the factor in the lower triangle. The upper one is neither read nor defined."""
    lower = matrix if overwrite else np.array(matrix, float, order="C")
    if not (factor_in_place(lower, n_threads) and np.isfinite(lower.diagonal()).all()):
        raise np.linalg.LinAlgError("the covariance is not positive definite")
    return lower


def mirrored(lower: np.ndarray, n_threads: int = 1) -> np.ndarray:
    """Copy the lower triangle onto the upper one, in place."""
    if len(lower) <= _SMALL:
        mirror(lower)
    else:
        mirror_upper(lower.T, n_threads)
    return lower


def inverted(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the inverse and the log determinant, from the lower triangle."""
    inverse = np.array(matrix, float, order="C")
    if (log_determinant := invert_in_place(inverse)) is None:
        raise np.linalg.LinAlgError("the covariance is not positive definite")
    return inverse, log_determinant


def add_gram(lower: np.ndarray, rows: np.ndarray, n_threads: int) -> None:
    """Add `rows.T @ rows` to the lower triangle. The upper one is left undefined."""
    for band in bands(rows.shape[1], _GRAM_BAND):
        out = lower[band, : band.stop]
        product(rows[:, band].T, rows[:, : band.stop], n_threads, out, beta=1.0)
