"""The saved form of a matrix, which is as compact as the matrix is held.

The form of a source is its kind and a list of plain values. Users store them: never change one.
"""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from kernmend._core.linalg import team_matmul
from kernmend._core.matrices.base import SymmetricMatrix, TileSource, diagonal_cells
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.sources import ArraySource, EditedSource, FactorSource, SingleSource
from kernmend._core.threads import outer_team, resolve_threads
from kernmend._repair.statement.edits import FillUnknown, Normalise
from kernmend._similarity.metrics import get_metric
from kernmend._similarity.model.estimate import ModelEstimate
from kernmend._similarity.model.gower import GowerEstimate
from kernmend._similarity.model.vectors import Vectors, similarities
from kernmend._similarity.pairwise import PairwiseEstimate
from kernmend._tables.table import Table

SourceForm = tuple[Any, ...]


@dataclass
class VectorSource:
    """A model's affinities, from the vectors of its rows alone."""

    metric: str
    dtype: np.dtype
    vectors: Vectors

    def __post_init__(self) -> None:
        self.n, self.nbytes = len(self.vectors.own), self.vectors.nbytes

    def fill(self, rows: slice, columns: slice, out: np.ndarray, n_threads: int) -> None:
        metric, vectors = get_metric(self.metric), self.vectors
        with outer_team(n_threads):
            tile = similarities(metric, vectors[rows], vectors[columns], n_threads)
        np.clip(tile, *metric.range, out=out)
        shared, cells = diagonal_cells(rows, columns)
        out[cells] = vectors.squares[shared] if metric.diagonal is None else metric.diagonal


@dataclass
class MixedSource:
    """A model's Gower similarities, from expected numbers and the chances of levels."""

    numbers: np.ndarray
    weights: np.ndarray
    chances: np.ndarray
    rare: sparse.csr_array
    n_categories: int

    def __post_init__(self) -> None:
        self.n, self.dtype = len(self.numbers), self.numbers.dtype
        self.nbytes = self.numbers.nbytes + self.chances.nbytes

    def fill(self, rows: slice, columns: slice, out: np.ndarray, n_threads: int) -> None:
        n_numbers = self.numbers.shape[1]
        out[...] = n_numbers
        for column in self.numbers.T[:, :, None]:
            out -= cdist(column[rows], column[columns], "cityblock").clip(max=1)
        out *= np.outer(self.weights[rows], self.weights[columns])
        with outer_team(n_threads):
            out += team_matmul(self.chances[rows], self.chances[columns].T, n_threads)
        out += (self.rare[rows] @ self.rare[columns].T).toarray()
        np.clip(out / (n_numbers + self.n_categories), 0, 1, out=out)
        out[diagonal_cells(rows, columns)[1]] = 1


def matrix_form(matrix: SymmetricMatrix) -> dict[str, Any]:
    local = copy(matrix)  # of a matrix on a cluster, this is one that does without it
    source = source_form(getattr(local, "source", None))
    held = {"source": source} if source else {"dense": local.to_dense()}
    return held | {"n_threads": local.n_threads, "tile_size": local.tile_size}


def build_matrix(form: dict[str, Any]) -> SymmetricMatrix:
    n_threads = resolve_threads(form["n_threads"])
    if "dense" in form:
        return DenseMatrix(form["dense"], n_threads)
    return ComputedMatrix(build_source(form["source"]), n_threads, tile_size=form["tile_size"])


def source_form(source: Any) -> SourceForm | None:
    """Return None for a source that has no saved form."""
    match source:
        case ArraySource():
            return "array", source.array, source.dtype, source.symmetric
        case FactorSource():
            return "factor", source.factor, source.diagonal, source.lower, source.upper
        case PairwiseEstimate():
            table, options = source.kernel.table, (source.metric, source.gamma, source.min_overlap)
            return "pairwise", table.values, table.implicit, *options
        case ModelEstimate() | VectorSource():
            held = source.vectors
            parts = held.dense, held.own, held.squares, held.stored, held.twice
            return "vectors", source.metric, source.dtype, *parts
        case GowerEstimate():
            rows = source._rows
            return "mixed", rows.numbers, rows.trust, rows.chances, rows.rare, len(source._levels)
        case MixedSource(numbers, weights, chances, rare, n_categories):
            return "mixed", numbers, weights, chances, rare, n_categories
        case SingleSource() if inner := source_form(source.source):
            return "single", inner
        case EditedSource(edit=FillUnknown() as edit) if inner := source_form(source.source):
            return "filled", inner, edit.value, edit.diagonal
        case EditedSource(edit=Normalise() as scaling) if inner := source_form(source.source):
            return "scaled", inner, scaling.scale, scaling.diagonal, scaling.zero_rows
    return None


def build_source(form: SourceForm) -> TileSource:
    match form:
        case "array", *parts:
            return ArraySource(*parts)
        case "factor", *parts:
            return FactorSource(*parts)
        case "pairwise", values, implicit, *options:
            return PairwiseEstimate(Table(values, implicit=implicit), *options)
        case "vectors", metric, dtype, *parts:
            return VectorSource(metric, dtype, Vectors(*parts))
        case "mixed", *parts:
            return MixedSource(*parts)
        case "single", inner:
            return SingleSource(build_source(inner))
        case "filled", inner, *parts:
            return EditedSource(build_source(inner), FillUnknown(*parts))
        case "scaled", inner, *parts:
            return EditedSource(build_source(inner), Normalise(*parts))
    raise ValueError(f"a newer kernmend stored this {form[0]} matrix; upgrade kernmend to open it")
