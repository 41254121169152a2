"""What a calibration calls when it is given a client: the `Backend` protocol, on Dask."""

from typing import Any

from kernmend._core.matrices.base import SymmetricMatrix, TileSource
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.matrices.files import MatrixFile
from kernmend._core.matrices.sources import ArraySource
from kernmend._repair.results.saving import save_npy
from kernmend._repair.statement.estimate import Estimate, open_npy
from kernmend.distributed.inputs import open_matrix
from kernmend.distributed.matrix import ClusterMatrix
from kernmend.distributed.parallel import solve_parallel
from kernmend.distributed.session import Session, check_client


class DaskBackend:
    """`most_threads` caps each worker's threads."""

    solve_parallel = staticmethod(solve_parallel)

    def __init__(self, client: Any, most_threads: int | None) -> None:
        check_client(client)
        self._client, self._most_threads = client, most_threads
        self._session: Session | None = None
        self._file_to_replace: str | None = None

    def session(self, n: int) -> Session:
        self._session = self._session or Session(self._client, n, self._most_threads)
        return self._session

    def open_matrix(self, A: Any, *, symmetrize: bool, overwrite: bool) -> Estimate:
        estimate, self._file_to_replace = open_matrix(A, self.session, symmetrize, overwrite)
        return estimate

    def store(self, source: TileSource, n_threads: int) -> ClusterMatrix:
        return ClusterMatrix(self.session(source.n), source, n_threads)

    def adopt(self, result: SymmetricMatrix) -> SymmetricMatrix:
        if isinstance(result, ComputedMatrix):  # the workers drop the input's tiles
            session = self.session(result.n)
            result = ClusterMatrix(session, result.source, result.n_threads, is_cheap=True)
        if isinstance(result, ClusterMatrix):
            result.is_result = True
        if (path := self._file_to_replace) is not None:
            # The old file stays whole until the new one is, so a lost worker can still read it.
            save_npy(path, result)
            saved = MatrixFile.behind(open_npy(path, "r"))
            result.rebase(ArraySource(saved, result.dtype, symmetric=True))
        return result
