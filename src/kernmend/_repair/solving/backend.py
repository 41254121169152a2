"""What a calibration asks of a cluster. The entry points supply it, for one calibration."""

from typing import Any, Protocol

from kernmend._core.matrices.base import SymmetricMatrix, TileSource
from kernmend._repair.solving.run import Solution, SolverRun
from kernmend._repair.statement.box import Box
from kernmend._repair.statement.estimate import Estimate


class Backend(Protocol):
    def open_matrix(self, A: Any, *, symmetrize: bool, overwrite: bool) -> Estimate:
        """Check a square matrix, and return it as a source that the workers can read."""

    def store(self, source: TileSource, n_threads: int) -> SymmetricMatrix:
        """Have the workers build the tiles of `source`, as they come to need them."""

    def solve_parallel(self, matrix: Any, norm: float, box: Box, run: SolverRun) -> Solution:
        """Run the parallel block method on what `store` returned."""

    def adopt(self, result: SymmetricMatrix) -> SymmetricMatrix:
        """Let the workers serve the result, and write it over the input if that was asked."""
