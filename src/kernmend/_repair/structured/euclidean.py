"""The nearest squared distances between points, by Douglas-Rachford splitting.

The unknown is the points' Gram matrix G, whose squared distances are G_ii + G_jj - 2 G_ij. One
half-step clips the eigenvalues of G. The other fits it to the distances: given the diagonal each
entry has a closed form, and that leaves one n x n linear system for the diagonal.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg
from scipy.sparse import csgraph

from kernmend._core.anderson import Anderson
from kernmend._core.linalg import Eigensolver, frobenius_dot, potrf
from kernmend._core.matrices.spectrum import has_cholesky
from kernmend._repair.structured.hollow import gram_of, newton_grams

MATRICES_NEEDED = 28
_MEMORY = 8
# The distance from the answer was at most about this many residuals, against cvxpy.
_ERROR_PER_RESIDUAL = 20


def _norm(matrix: np.ndarray) -> float:
    return frobenius_dot(matrix, matrix) ** 0.5


def squares_of(gram: np.ndarray) -> np.ndarray:
    return np.maximum(np.add.outer(gram.diagonal(), gram.diagonal()) - 2 * gram, 0)


def is_euclidean(squares: np.ndarray, rounding: float) -> bool:
    gram = gram_of(squares)
    np.fill_diagonal(gram, gram.diagonal() + rounding * (_norm(squares) or 1))
    return has_cholesky(gram, overwrite=True)


def first_guess(squares: np.ndarray) -> np.ndarray:
    """Fill each unknown distance with the shortest path over known ones, or else their mean."""
    if not (unknown := np.isnan(squares)).any():
        return squares
    lengths = np.where(unknown, 0, np.sqrt(squares) + 1e-7)  # SciPy takes about 0 for no edge
    paths = csgraph.floyd_warshall(lengths) ** 2
    count = np.count_nonzero(~unknown) - len(squares)
    paths[np.isinf(paths)] = np.nansum(squares) / max(count, 1)
    return np.where(unknown, paths, squares)


class _Splitting:
    def __init__(self, squares: np.ndarray, weights: np.ndarray) -> None:
        n, positive = len(squares), weights[weights > 0]
        typical = float(np.exp(np.log(positive).mean()))
        # The fastest within a factor of two, from 60 to 200 rows and up to 70% unknown.
        self.penalty = typical * n**0.5 * (positive.size / n / (n - 1)) ** 1.5
        self.squares, self._solver = squares, Eigensolver(n, float)
        self.pulls = 2 * weights / (self.penalty + 4 * weights)
        self.system = potrf(self.pulls + np.diag(self.pulls.sum(axis=1) + 1))[0], False

    def evaluate(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the valid Gram matrix of a point, and the step to the next point."""
        gram = point.copy()
        values = self._solver.decompose(gram)
        split = int(values.searchsorted(0, side="right"))
        self._solver.rebuild(gram[split:], values[split:], gram)
        fitted = 2 * gram - point
        sums = 2 * fitted + self.squares
        wanted = np.einsum("ij,ij->i", self.pulls, sums) + fitted.diagonal()
        diagonal = linalg.cho_solve(self.system, wanted)
        fitted += self.pulls * (np.add.outer(diagonal, diagonal) - sums)
        np.fill_diagonal(fitted, diagonal)
        fitted -= gram
        return gram, fitted


def nearest_grams(squares: np.ndarray, weights: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Yield ever better Gram matrices and their relative error. `weights` has a zero diagonal."""
    if np.count_nonzero(weights == weights.max()) == len(weights) * (len(weights) - 1):
        yield from newton_grams(squares, _norm(squares))
        return
    splitting, anderson = _Splitting(squares, weights), Anderson(_MEMORY)
    point, size, upper = gram_of(squares), _norm(squares), np.triu_indices(len(squares))
    gram, step = splitting.evaluate(point)
    while True:
        yield gram, _ERROR_PER_RESIDUAL * (length := _norm(step)) / size
        image = point + step
        point[upper] = point.T[upper] = anderson.mix(image[upper], step[upper])
        gram, step = splitting.evaluate(point)
        if not _norm(step) <= 1.5 * length:
            anderson.reset()
            gram, step = splitting.evaluate(point := image)
