"""The directions in which the matrix is most negative, and so the objective far the stiffest."""

from dataclasses import dataclass

import numpy as np

from kernmend._core.linalg import team_matmul


@dataclass(frozen=True)
class Negatives:
    """Eigenvectors of the matrix, and the sizes of their negative eigenvalues."""

    vectors: np.ndarray
    sizes: np.ndarray

    def shares(self, weights: np.ndarray, damping: np.ndarray) -> np.ndarray:
        """How much of each vector to take out of each column, before and after preconditioning."""
        usual = weights + np.einsum("ij,ij,i->j", self.vectors, self.vectors, damping)[:, None]
        return (1 - np.sqrt(usual / (usual + self.sizes[:, None]))).astype(self.vectors.dtype)

    def soften(self, block: np.ndarray, shares: np.ndarray, n_threads: int) -> np.ndarray:
        """Take them out in place."""
        along = team_matmul(self.vectors.T, block, n_threads) * shares
        return team_matmul(self.vectors, along, n_threads, block, alpha=-1.0, beta=1.0)
