"""`load`."""

from pathlib import Path
from typing import Any

from kernmend._api.model import TableModel
from kernmend._core.archive import damage_as_error, is_archive, read_archive
from kernmend._core.matrices.base import SMALL_TILE, SymmetricMatrix
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.memory import require_memory, resolve_memory_limit, within_memory_limit
from kernmend._core.threads import resolve_threads
from kernmend._core.types import FilePath, MemoryLimit
from kernmend._models.saving import FORMAT, KIND, fitted_of
from kernmend._repair.results.affinity import Affinity
from kernmend._repair.results.loading import load_npz
from kernmend._repair.statement.estimate import open_matrix

# The text, its parsed columns and the matrix are held at once.
_BYTES_PER_CHARACTER = 6


@within_memory_limit
def load(
    path: FilePath, *, n_threads: int | None = None, memory_limit: MemoryLimit | None = None
) -> Any:
    """Reopen a model or an affinity that its `save` wrote.

    Parameters
    ----------
    path : str or path
        A model's file, or an affinity's. An affinity's .npz keeps its labels, its factor, and how
        it came about. A .npy file holds only the matrix. A .csv or .tsv file holds the labels too,
        and needs the `cli` extra.
    n_threads : int, optional
        For later work on the result. By default all that are available.
    memory_limit : bytes or a size such as "4GB", optional
        By default what is available. A .npy file that exceeds half of it stays on disk, and is
        read as its rows are asked for. Other files that do not fit are refused.

    Returns
    -------
    TableModel or Affinity
        A model that another release saved is fitted again from its rows, when first used.
        An affinity's `distance` is None, and its `method` is "loaded" if the file records none.

    See Also
    --------
    TableModel.save, Affinity.save : Write the files.

    Examples
    --------
    >>> import kernmend as km
    >>> import tempfile
    >>> result = km.calibrate([[1, 1, 0], [1, 1, 1], [0, 1, 1]], rank=2)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result.save(f"{folder}/result.npz")
    ...     loaded = km.load(f"{folder}/result.npz")
    >>> loaded.method, loaded.factor.shape
    ('low_rank', (3, 2))
    """
    threads, limit = resolve_threads(n_threads), resolve_memory_limit(memory_limit)
    suffix, size = Path(path).suffix.lower(), Path(path).stat().st_size
    if is_archive(path):
        form = read_archive(path, KIND, FORMAT, limit)
        with damage_as_error(path, KIND):
            return TableModel(fitted_of(form, threads, limit), form["check_input"], memory_limit)
    if suffix == ".npz":
        return load_npz(path, threads, limit)
    given = path
    if suffix != ".npy":
        from kernmend.io import ReadOptions, read_matrix

        require_memory(_BYTES_PER_CHARACTER * size, limit, f"Loading {path}", "save it as .npy")
        with open(path, "rb") as file:  # `save` leaves the corner empty, and writes NaN as "nan"
            has_labels = file.read(1) in (b",", b"\t")
        given = read_matrix(path, ReadOptions(header=has_labels or None)).labelled()
    estimate = open_matrix(given, symmetrize=False, overwrite=False, name=str(path))
    store: SymmetricMatrix = ComputedMatrix(estimate.source, threads, tile_size=SMALL_TILE)
    if 2 * size <= limit:
        store = DenseMatrix(store.to_dense(), threads)
    return Affinity(store, method="loaded", labels=estimate.labels, container=estimate.container)
