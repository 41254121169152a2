"""Open the matrix that `calibrate` was given, without reading it on the client."""

import hashlib
import mmap
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from dask.array import Array as DaskArray

from kernmend._core.errors import import_optional
from kernmend._core.matrices.asymmetry import Asymmetry, source_asymmetry
from kernmend._core.matrices.files import MatrixFile
from kernmend._core.matrices.sources import ArraySource
from kernmend._repair.statement import estimate as local
from kernmend._repair.statement.estimate import (
    Estimate,
    array_digest,
    check_symmetric,
    open_npy,
)
from kernmend._tables.table import resolve_dtype
from kernmend.distributed.session import ClusterError, Session
from kernmend.distributed.shard import Shard
from kernmend.distributed.staging import is_zarr, materialise, upload, workers_can_read


def open_matrix(
    A: Any, session_for: Callable[[int], Session], symmetrize: bool, overwrite: bool
) -> tuple[Estimate, str | None]:
    """Return the matrix as the workers can read it, and the file that the result is to replace."""
    is_path = isinstance(A, str | os.PathLike)
    if is_path:
        A = _open_path(A, overwrite)
    # A map that is to be overwritten has to show the result, so it is treated like any array.
    is_file = is_path or (not overwrite and _maps_its_file(A))
    if not (is_file or _is_stored_zarr(A) or isinstance(A, DaskArray)):
        estimate = local.open_matrix(A, symmetrize=symmetrize, overwrite=overwrite)
        return replace(estimate, source=upload(estimate.source, session_for(estimate.n))), None
    _check_shape_and_type(A)
    session = session_for(A.shape[0])
    source = ArraySource(_readable(A, session), resolve_dtype(None, A.dtype))
    asymmetry = _asymmetry(source, session)
    check_symmetric(asymmetry, None, symmetrize)
    source.symmetric = not asymmetry.is_present
    estimate = Estimate(source, partial(_digest, source, session), overwrite=overwrite)
    replaces = overwrite and isinstance(source.array, MatrixFile) and A.dtype == source.dtype
    return estimate, source.array.path if replaces else None


def _open_path(path: str | os.PathLike[str], overwrite: bool) -> Any:
    if "://" in str(path) or os.path.isdir(path):
        zarr = import_optional("zarr", "dask")
        try:
            return zarr.open_array(
                str(path) if "://" in str(path) else os.path.abspath(path), mode="r"
            )
        except (ValueError, FileNotFoundError) as error:
            raise ValueError(f"{path} is not a Zarr array ({error})") from error
    return open_npy(path, "r+" if overwrite else "r")


def _maps_its_file(A: Any) -> bool:
    """Whether A is a whole, square memory map, and its file still holds what it shows."""
    if not (isinstance(A, np.memmap) and isinstance(A.base, mmap.mmap) and A.mode != "c"):
        return False
    if (
        A.shape != (len(A),) * 2
        or A.dtype.kind not in "biuf"
        or not os.path.isfile(str(A.filename))
    ):
        return False
    A.flush()
    file, rows = MatrixFile.behind(A), A if A.flags.c_contiguous else A.T
    if os.path.getsize(file.path) < A.offset + A.nbytes:
        return False
    for i in (0, len(A) // 2, len(A) - 1):
        line = slice(i, i + 1), slice(0, len(A))
        if file[line[::-1] if file.by_columns else line].tobytes() != rows[i].tobytes():
            return False
    return True


def _is_stored_zarr(A: Any) -> bool:
    return is_zarr(A) and type(A.store).__name__ not in ("MemoryStore", "KVStore")


def _check_shape_and_type(A: Any) -> None:
    if np.isnan(A.shape).any():
        raise ValueError("the shape of A is unknown; call A.compute_chunk_sizes() first")
    if len(A.shape) != 2 or A.shape[0] != A.shape[1]:
        raise ValueError(f"A must be square; got shape {A.shape}")
    if A.shape[0] == 0:
        raise ValueError("A has no rows")
    if A.dtype.kind not in "biuf":
        raise TypeError(f"A must hold real numbers; got dtype {A.dtype}")


def _readable(A: Any, session: Session) -> Any:
    if isinstance(A, DaskArray):
        return materialise(A, session)
    array = A if is_zarr(A) else MatrixFile.behind(A)
    if not workers_can_read(array, session):
        raise ClusterError(
            f"not every worker can read {A.store if is_zarr(A) else array.path}; put it on "
            "a file system that they share with the client, or load it and pass the array"
        )
    return array


def _asymmetry(source: ArraySource, session: Session) -> Asymmetry:
    roots = np.empty(source.n, source.dtype)
    for parts in session.on_all(partial(_read_diagonal, source=source)):
        for rows, diagonal in parts:
            roots[rows] = np.sqrt(np.abs(diagonal))
    compare = partial(_compare_triangles, source=source, roots=roots)
    return max(session.on_all(compare))


def _read_diagonal(shard: Shard, *, source: ArraySource) -> list[tuple[slice, np.ndarray]]:
    return [(a, source.read(a, b).diagonal().copy()) for a, b in shard.places if a == b]


def _compare_triangles(shard: Shard, *, source: ArraySource, roots: np.ndarray) -> Asymmetry:
    return source_asymmetry(source, roots, shard.places) if shard.places else Asymmetry()


def _digest(source: ArraySource, session: Session) -> str:
    parts = session.on_all(partial(_digest_tiles, source=source))
    return hashlib.sha256(repr(sorted(t for part in parts for t in part)).encode()).hexdigest()


def _digest_tiles(shard: Shard, *, source: ArraySource) -> list[tuple[int, int, str]]:
    return [
        (a.start, b.start, array_digest(source.read(*place)))
        for a, b in shard.places
        for place in ([(a, b)] if source.symmetric else [(a, b), (b, a)])
    ]
