"""Anderson acceleration of a fixed-point iteration."""

import numpy as np
from scipy.linalg import blas, lapack


def padded(vector: np.ndarray, size: int) -> np.ndarray:
    """Extend a vector to entries that joined later, where it was zero."""
    return vector if len(vector) == size else np.concatenate([vector, np.zeros(size - len(vector))])


class Anderson:
    """Mixes the latest steps so that the mix of their residuals is least. Vectors may grow."""

    def __init__(self, memory: int) -> None:
        self.memory = memory
        self.reset()

    def reset(self) -> None:
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self._moves: list[np.ndarray] = []
        self._changes: list[np.ndarray] = []
        self._gram = np.empty((0, 0))

    def mix(self, image: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """Return the next point, given the map's value and its residual at the current one."""
        if self._last is not None:
            last_image, last_residual = (padded(vector, len(image)) for vector in self._last)
            self._remember(image - last_image, residual - last_residual)
        self._last = image, residual
        if not self._moves:
            return image
        system = self._gram + np.diag(
            max(1e-10, 8 * np.finfo(image.dtype).eps) * self._gram.diagonal()
        )
        _, shares, info = lapack.dposv(system, self._products(residual))
        if info:
            self.reset()
            return image
        mixed = image.copy()
        axpy = blas.get_blas_funcs("axpy", (mixed,))
        for share, move in zip(shares, self._moves, strict=True):
            axpy(move, mixed, len(move), -share)
        return mixed

    def _products(self, vector: np.ndarray) -> np.ndarray:
        dot = blas.get_blas_funcs("dot", (vector,))
        return np.array([dot(change, vector[: len(change)]) for change in self._changes])

    def _remember(self, move: np.ndarray, change: np.ndarray) -> None:
        kept = slice(int(len(self._moves) == self.memory), None)
        self._moves, self._changes = [*self._moves[kept], move], [*self._changes[kept], change]
        gram = np.empty((len(self._moves),) * 2)
        gram[:-1, :-1] = self._gram[kept, kept]
        gram[-1] = gram[:, -1] = self._products(change)
        self._gram = gram
