"""Read the .npz file that `Affinity.save` wrote."""

import json
import zipfile
import zlib
from typing import Any

import numpy as np

from kernmend._core.matrices.base import SMALL_TILE, SymmetricMatrix
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.sources import FactorSource
from kernmend._core.memory import require_memory
from kernmend._core.types import FilePath
from kernmend._repair.results.affinity import Affinity
from kernmend._repair.results.saving import NPZ_VERSION, RECORDED

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError)


def load_npz(path: FilePath, n_threads: int, limit: int | None) -> Affinity:
    try:
        with zipfile.ZipFile(path) as archive:
            needed = sum(member.file_size for member in archive.infolist()) + 2**20
            require_memory(needed, limit, f"Loading {path}", "a .npy file is read as it is needed")
            if "kernmend_affinity.npy" not in archive.namelist():
                raise ValueError("numpy.load reads other .npz files")
            stored = {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
            }
        return affinity_of(stored, n_threads)
    except MemoryError:
        raise
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path} is no whole model or result that kernmend saved: {cause}"
        ) from error


def affinity_of(stored: dict[str, Any], n_threads: int) -> Affinity:
    """Build the result from the arrays of its file."""
    if int(stored["kernmend_affinity"]) != NPZ_VERSION:
        raise ValueError("another version of kernmend wrote it")
    store, record = _store(stored, n_threads), json.loads(str(stored.get("record", "{}")))
    labels = stored.get("labels")
    if labels is not None:
        labels = _shaped(stored, "labels", (store.n,)).tolist()
        labels = list(map(int, labels)) if "integer_labels" in record else labels
    facts = {name: record[name] for name in RECORDED if name in record}
    facts.setdefault("method", "loaded")
    blank = np.array(record.get("no_evidence", []), np.intp)
    facts["no_evidence"] = np.intersect1d(blank, np.arange(store.n))
    factor, extra = stored.get("factor"), stored.get("extra_diagonal")
    return Affinity(store, labels=labels, factor=factor, extra_diagonal=extra, **facts)


def _store(stored: dict[str, Any], n_threads: int) -> SymmetricMatrix:
    """Kernels trust these shapes and types."""
    main = np.ascontiguousarray(stored["matrix" if "matrix" in stored else "factor"])
    if main.ndim != 2 or not len(main) or main.dtype.str[1:] not in ("f4", "f8"):
        raise ValueError(f"it holds {main.dtype} of shape {main.shape}")
    main, n = main.astype(main.dtype.type, copy=False), len(main)
    if "matrix" in stored:
        _shaped(stored, "matrix", (n, n))
        return DenseMatrix(main, n_threads)
    lower, upper = (
        _shaped(stored, name, (), (n, n)).astype(main.dtype, copy=False)
        for name in ("lower", "upper")
    )
    _shaped(stored, "extra_diagonal", (n,))
    source = FactorSource(main, _shaped(stored, "diagonal", (n,)).astype(float), lower, upper)
    return ComputedMatrix(source, n_threads, tile_size=SMALL_TILE)


def _shaped(stored: dict[str, Any], name: str, *shapes: tuple[int, ...]) -> np.ndarray:
    if stored[name].shape not in shapes:
        raise ValueError(f"its {name} has shape {stored[name].shape}, not {shapes[-1]}")
    return stored[name]
