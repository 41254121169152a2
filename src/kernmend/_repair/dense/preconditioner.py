"""Make conjugate gradients on Newton's system fast where fixed or bounded entries pull hard.

Such entries give A + Z a few very negative eigenvalues -l, whose vectors u lie nearly inside the
constrained rows. Multipliers u v' + v u' hardly move X, so the Jacobian has many tiny eigenvalues.
By Woodbury's identity its inverse on these is that of diag(f) + X / l, where f is the weight of u
on each row's unconstrained entries. X is taken as a diagonal plus its leading eigenpairs.
"""

import numpy as np

from kernmend._core.linalg import matmul
from kernmend._repair.dense.decomposition import Decomposition
from kernmend._repair.statement.entries import Entries

_LEADING_PAIRS = 14
# In units of the median positive eigenvalue: the lowest must be this strong for the work to pay,
# and weaker ones than this are left to the diagonal.
_STRONGEST, _WEAKEST = 3.0, 0.5
_MOST_VECTORS = 64


def count_strong(eigen: Decomposition, entries: Entries) -> int:
    """How many negative eigenvectors deserve the treatment."""
    positive = eigen.spectrum[eigen.n_nonpositive :]
    if len(positive) <= _LEADING_PAIRS or entries.copies.max() == 1:
        return 0
    median = positive[len(positive) // 2]
    if -eigen.spectrum[0] < _STRONGEST * median:
        return 0
    return min(int(eigen.spectrum.searchsorted(-_WEAKEST * median)), _MOST_VECTORS)


class StrongNegatives:
    """The part of the Jacobian's inverse that the first `count` eigenvectors account for."""

    def __init__(self, eigen: Decomposition, entries: Entries, count: int, ridge: float) -> None:
        self.entries, t = entries, _LEADING_PAIRS
        self.strong = np.ascontiguousarray(eigen.vectors[:count].T, float)
        sizes, values = -eigen.spectrum[:count], eigen.spectrum.astype(float)
        self.top = eigen.vectors[-t:].T * np.sqrt(values[-t:] - values[-t - 1])
        bulk = np.clip(eigen.spectrum, 0, eigen.spectrum[-t - 1])
        diagonal = np.einsum("a,ai,ai->i", bulk, eigen.vectors, eigen.vectors)
        free = np.maximum(1 - entries.product(np.ones(len(entries)), self.strong**2), 0)
        self.inverse = 1 / (free + diagonal[:, None] / sizes + max(ridge, eigen.eps))
        pairs = (self.top[:, :, None] * self.top[:, None]).reshape(eigen.n, -1)
        cores = matmul(self.inverse.T, pairs).reshape(count, t, t)
        self.cores = np.linalg.inv(cores + sizes[:, None, None] * np.eye(t))

    def apply(self, values: np.ndarray) -> np.ndarray:
        image = self.inverse * self.entries.product(values, self.strong)
        along = np.einsum("cab,bc->ac", self.cores, matmul(self.top.T, image))
        image -= self.inverse * matmul(self.top, along)
        return self.entries.sample_both(image, self.strong)
