"""Write a result to a file without building the dense matrix."""

import json
import zipfile
from numbers import Integral
from typing import IO, Any

import numpy as np

from kernmend._core.atomic import replacing
from kernmend._core.delimited import write_delimited
from kernmend._core.matrices.base import SMALL_TILE, SymmetricMatrix, bands
from kernmend._core.matrices.computed import ComputedMatrix, compute_tile
from kernmend._core.matrices.sources import FactorSource
from kernmend._core.types import FilePath
from kernmend._tables.containers import Labels

NPZ_VERSION = 1
# The arguments of `Affinity` that a .npz file records as JSON.
RECORDED = (
    "method",
    "container",
    "gamma",
    "n_undefined",
    "converged",
    "gain",
    "gain_certified",
    "is_psd",
)


def save_npy(path: FilePath, matrix: SymmetricMatrix) -> None:
    with replacing(path) as temporary:
        with open(temporary, "wb") as file:
            _write_header(file, matrix)
        matrix.write_rows(temporary)


def _write_header(file: IO[bytes], matrix: SymmetricMatrix) -> None:
    header = {"descr": matrix.dtype.str, "fortran_order": False, "shape": (matrix.n, matrix.n)}
    np.lib.format.write_array_header_1_0(file, header)


def save_npz(
    path: FilePath,
    matrix: SymmetricMatrix,
    labels: Labels,
    factor: np.ndarray | None,
    extra_diagonal: np.ndarray | None,
    record: dict[str, Any],
) -> None:
    arrays: dict[str, Any] = {"kernmend_affinity": np.array(NPZ_VERSION)}
    if labels is not None:
        arrays["labels"] = np.array([str(label) for label in labels])
        if all(isinstance(label, Integral) and not isinstance(label, bool) for label in labels):
            record = record | {"integer_labels": True}
    arrays["record"] = np.array(json.dumps(record, default=lambda number: number.item()))
    if factor is not None and extra_diagonal is not None:
        arrays |= {"factor": factor, "extra_diagonal": extra_diagonal}
    source = getattr(matrix, "source", None)
    if factor is not None and isinstance(matrix, ComputedMatrix):
        source = _as_factor(matrix, factor)
    if compact := isinstance(source, FactorSource) and extra_diagonal is not None:
        arrays |= {"lower": source.lower, "upper": source.upper, "diagonal": source.diagonal}
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)
        if not compact:
            with archive.open("matrix.npy", "w", force_zip64=True) as file:
                _write_header(file, matrix)
                for rows in bands(matrix.n, matrix.tile_size):
                    file.write(matrix.band(rows).tobytes())


def _as_factor(matrix: ComputedMatrix, factor: np.ndarray) -> FactorSource:
    """A model's entries are products of its factor, and only rounding takes them out of range."""
    if isinstance(matrix.source, FactorSource):
        return matrix.source
    tiles = (compute_tile(matrix.source, b, b, 1) for b in bands(matrix.n, SMALL_TILE))
    diagonal = np.concatenate([tile.diagonal().copy() for tile in tiles])
    largest = np.array(diagonal.max())
    return FactorSource(factor, diagonal.astype(float), np.array(-largest), largest)


def save_text(
    path: FilePath, matrix: SymmetricMatrix, labels: Labels, separator: str, escape_formulas: bool
) -> None:
    text = [] if labels is None else [str(label) for label in labels]
    panels: Any = (
        [text[rows], matrix.band(rows)] if text else [matrix.band(rows)]
        for rows in bands(matrix.n, matrix.tile_size)
    )
    with replacing(path) as temporary, open(temporary, "wb") as file:
        write_delimited(file, ["", *text] if text else None, panels, separator, escape_formulas)
