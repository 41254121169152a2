"""The saved form of a matrix, which is as compact as the matrix is held.

The form of a source is its kind and a list of plain values. Users store them: never change one.
"""

from copy import copy
from typing import Any

from kernmend._core.matrices.base import SymmetricMatrix, TileSource
from kernmend._core.matrices.computed import ComputedMatrix
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.sources import ArraySource, EditedSource, FactorSource, SingleSource
from kernmend._core.threads import resolve_threads
from kernmend._repair.statement.edits import FillUnknown, Normalise
from kernmend._similarity.model.gower import MixedSource
from kernmend._similarity.model.vectors import Vectors, VectorSource
from kernmend._similarity.pairwise import PairwiseEstimate
from kernmend._tables.table import Table

SourceForm = tuple[Any, ...]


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
        case VectorSource():
            held = source.vectors
            parts = held.dense, held.own, held.squares, held.stored, held.twice
            return "vectors", source.metric, source.dtype, *parts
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
