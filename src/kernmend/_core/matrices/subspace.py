"""Eigenvalues of a large symmetric operator, by block Lanczos in Davidson's form."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernmend._core.linalg import eigenpairs, orthonormal_columns, team_matmul

Operator = Callable[[np.ndarray], np.ndarray]


class RitzPairs(NamedTuple):
    values: np.ndarray
    vectors: np.ndarray
    residuals: np.ndarray


class Subspace:
    """An orthonormal basis with its image under an operator. Use it inside `outer_team`."""

    def __init__(self, operator: Operator, start: np.ndarray, n_threads: int) -> None:
        self.operator, self.n_threads = operator, n_threads
        self.basis = self.image = np.empty((len(start), 0), start.dtype)
        self.expand(start)

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    def expand(self, block: np.ndarray) -> bool:
        """Add what is new in the columns of `block`; return False if nothing is."""
        block = np.array(block, order="C")
        for round_ in range(2):  # twice is enough to be orthogonal to rounding
            overlap = team_matmul(self.basis.T, block, self.n_threads)
            team_matmul(self.basis, overlap, self.n_threads, block, alpha=-1.0, beta=1.0)
            if round_:
                block = np.ascontiguousarray(block[:, np.square(overlap).sum(axis=0) < 0.5])
            if block.shape[1]:
                block = orthonormal_columns(block, self.n_threads)
        block = np.ascontiguousarray(block[:, : len(block) - self.size])
        if block.shape[1]:
            self.basis = np.hstack([self.basis, block])
            self.image = np.hstack([self.image, self.operator(block)])
        return block.shape[1] > 0

    def ritz(self, image: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return all Ritz values and their coordinates; `image` stands in for another operator."""
        image = self.image if image is None else image
        return eigenpairs(team_matmul(self.basis.T, image, self.n_threads))

    def pairs(
        self, values: np.ndarray, coordinates: np.ndarray, image: np.ndarray | None = None
    ) -> RitzPairs:
        vectors = team_matmul(self.basis, coordinates, self.n_threads)
        images = team_matmul(self.image if image is None else image, coordinates, self.n_threads)
        return RitzPairs(values, vectors, images - vectors * values)

    def lowest(self, count: int) -> RitzPairs:
        values, coordinates = self.ritz()
        return self.pairs(values[:count], coordinates[:, :count])

    def restrict(self, coordinates: np.ndarray) -> None:
        self.basis = team_matmul(self.basis, coordinates, self.n_threads)
        self.image = team_matmul(self.image, coordinates, self.n_threads)


def spectral_density(
    operator: Operator, noise: np.ndarray, n_steps: int, n_threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return ascending nodes and the number of eigenvalues that each stands for.

    This is stochastic quadrature from the columns of `noise`. Call it inside `outer_team`.
    """
    space = Subspace(operator, noise, n_threads)
    probes = space.size
    for _ in range(n_steps - 1):
        if not space.expand(space.image[:, -noise.shape[1] :]):
            break
    nodes, coordinates = space.ritz()
    counts = np.square(coordinates[:probes], dtype=float).mean(axis=0) * len(noise)
    return nodes.astype(float), counts
