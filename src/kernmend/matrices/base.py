"""What a symmetric matrix offers its users."""

from typing import Protocol

import numpy as np


class TileSource(Protocol):
    """Computes any tile of a symmetric n x n matrix on demand. Sources are picklable."""

    @property
    def n(self) -> int: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def nbytes(self) -> int:
        """The memory that the source itself holds."""

    def fill(self, rows: slice, columns: slice, out: np.ndarray, n_threads: int) -> None:
        """Write a tile into `out`, which has unit column stride and any row stride."""
