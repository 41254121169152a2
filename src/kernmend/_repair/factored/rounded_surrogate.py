"""Products with a surrogate in bytes. It is rounded band by band, so no copy is kept."""

import numpy as np

from kernmend._core.linalg import team_matmul
from kernmend._core.matrices.base import TILE, bands
from kernmend._core.matrices.rounded import BYTES_PER_ROW, LEAST_LEADING, RoundedOperator
from kernmend._ext import rounded
from kernmend._repair.factored.surrogate import Surrogate


class RoundedSurrogate(RoundedOperator):
    """It holds until the next correction. `sizes` say which rows are most worth checking."""

    def __init__(self, surrogate: Surrogate, sizes: np.ndarray, rng: np.random.Generator) -> None:
        self.n_threads, self._surrogate = surrogate.n_threads, surrogate
        self.nbytes = BYTES_PER_ROW * surrogate.n
        self._bands = bands(surrogate.n, TILE)
        self._measure_noise(surrogate.columns, sizes, rng)

    def multiply(self, factor: np.ndarray, total: np.ndarray | None = None) -> np.ndarray:
        surrogate, n_threads = self._surrogate, self.n_threads
        total = np.zeros_like(factor) if total is None else total
        leading, rest = np.hsplit(surrogate.basis, [LEAST_LEADING])
        weights = np.vsplit(surrogate.weights[:, None], [LEAST_LEADING])
        packed = [rounded.pack_right(factor[band], n_threads) for band in self._bands]

        def coordinates(block: np.ndarray) -> np.ndarray:
            inner = np.zeros((block.shape[1], factor.shape[1]), np.float32)
            for band, right in zip(self._bands, packed, strict=True):
                left = rounded.pack_left(block[band].T, n_threads)
                rounded.add_product(left, right, inner, n_threads)
            return inner

        terms = [(rest, weights[1] * coordinates(rest))]
        for correction in surrogate.corrections:  # Its halves differ too much to share a scale.
            inner = np.vsplit(coordinates(correction), 2)
            terms += zip(np.hsplit(correction, 2), inner[::-1], strict=True)
        rights = [(block, rounded.pack_right(inner, n_threads)) for block, inner in terms]
        exact = weights[0] * team_matmul(leading.T, factor, n_threads)
        for band in self._bands:
            total[band] += surrogate.diagonal[band, None] * factor[band]
            team_matmul(leading[band], exact, n_threads, total[band], beta=1.0)
            for block, right in rights:
                left = rounded.pack_left(block[band], n_threads)
                rounded.add_product(left, right, total[band], n_threads)
        return total
