"""Read NumPy's .npy and .npz files. Pickled content is never loaded."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kernmend._core.memory import require_memory
from kernmend._core.wording import listing, quote
from kernmend._repair.results.loading import affinity_of
from kernmend._tables.table import check_sparse_indices
from kernmend.io.dataset import Dataset, as_labels
from kernmend.io.options import ReadOptions
from kernmend.io.source import Source, damaged_as_error, list_archive

_MAPPED_FROM = 1 << 26  # bytes
_SPARSE_KEYS = {"format", "shape", "data"}


def read_npy(source: Source) -> Dataset:
    """Return the array of an .npy file, memory-mapped if it is large."""
    with damaged_as_error("an .npy file"):
        if isinstance(source.content, Path):
            # Mapping also checks the declared shape against the size of the file.
            mapped = np.load(source.content, mmap_mode="r", allow_pickle=False)
            values = mapped if mapped.nbytes >= _MAPPED_FROM else np.array(mapped)
        else:
            values = np.load(source.open(), allow_pickle=False)
    return Dataset(_checked(values))


def read_npz(source: Source, options: ReadOptions, square: bool) -> Dataset:
    """Return one array of an .npz file, or the sparse matrix that SciPy stored in it."""
    sizes = {m.filename.removesuffix(".npy"): m.file_size for m in list_archive(source)}
    wanted = sizes.get(options.part or "", sum(sizes.values()))
    require_memory(wanted, None, "Unpacking this file", "store it as .npy, which is mapped")
    with source.open() as stream:
        if options.part is None and sizes.keys() >= _SPARSE_KEYS:
            return Dataset(_read_sparse(stream))
        with damaged_as_error("an .npz file"):
            archive = np.load(stream, allow_pickle=False)
        if options.part is None and "kernmend_affinity" in sizes:
            return _read_affinity(archive)
        key = _choose_key(archive, options)
        with damaged_as_error("an .npz file"):
            values = archive[key]
        if square and (names := _matrix_labels(archive, key, _checked(values))):
            return Dataset(values, names)
    is_assumed = options.part is None and len(sizes) > 1
    others = listing([quote(name) for name in sizes if name != key])
    notes = [f"array {quote(key)} (--key selects {others})"] if is_assumed else []
    return Dataset(_checked(values), notes=notes)


def _matrix_labels(archive: Any, key: str, values: np.ndarray) -> list[str] | None:
    """Return the labels that kernmend stores beside a matrix."""
    if key == "values" and "columns" in archive.files:
        with suppress(ValueError), damaged_as_error("an .npz file"):  # another's, and pickled
            names = archive["columns"]
            if names.dtype.kind == "U" and names.shape * 2 == values.shape:
                return names.tolist()
    return None


def _choose_key(archive: Any, options: ReadOptions) -> str:
    keys = list(archive.files)
    known = listing([quote(key) for key in keys])
    if options.part is not None:
        if options.part not in keys:
            raise ValueError(f"there is no array {quote(options.part)}; the arrays are {known}")
        return options.part
    for key in options.usual_keys:
        if key in keys:
            return key
    with damaged_as_error("an .npz file"):
        tables = keys if len(keys) == 1 else [key for key in keys if archive[key].ndim == 2]
    if len(tables) != 1:
        raise ValueError(f"pass --key to choose one of the arrays {known}")
    return str(tables[0])


def _read_affinity(archive: Any) -> Dataset:
    """Read what `Affinity.save` wrote: labels, and the matrix or its factor."""
    with damaged_as_error("a saved affinity"):
        saved = affinity_of({key: archive[key] for key in archive.files}, 1)
    if saved.labels is None:
        return Dataset(saved.matrix)
    labels = as_labels(pd.Series(saved.labels).astype(str))
    return Dataset(saved.matrix, None, [labels], labels)


def _read_sparse(stream: Any) -> sparse.csr_array:
    with damaged_as_error("a sparse .npz file"):
        stored = sparse.load_npz(stream)
        check_sparse_indices(stored, "its matrix")
    _checked(stored)
    require_memory(8 * stored.shape[0], None, "A matrix of this many rows", "check the file")
    return sparse.csr_array(stored)


def _checked(values: Any) -> Any:
    if not (isinstance(values, np.ndarray) or sparse.issparse(values)):
        raise ValueError("the file holds no NumPy array")
    if values.ndim != 2 or 0 in values.shape:
        raise ValueError(f"a 2-D array with cells is needed, but the shape is {values.shape}")
    if values.dtype.kind not in "biuf":
        raise ValueError(f"the array must hold real numbers, but its type is {values.dtype}")
    return values
