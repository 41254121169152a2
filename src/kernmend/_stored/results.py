"""The saved form of each result. Its keys are stored by users: add to them, and rename none."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple

from kernmend._api.compare.result import Comparison, Score
from kernmend._api.model import TableModel
from kernmend._api.neighbors import Neighbors
from kernmend._coclustering.distances import Fills
from kernmend._coclustering.multiscale import Multiscale
from kernmend._coclustering.problem import Problem
from kernmend._coclustering.result import CoClustering, ObjectiveStep
from kernmend._coclustering.sweep import Scale
from kernmend._core.memory import resolve_memory_limit
from kernmend._core.progress import Step
from kernmend._core.threads import resolve_threads
from kernmend._models.covariance.result import Covariance
from kernmend._models.saving import fitted_of, saved_form
from kernmend._repair.diagnosis import Diagnosis
from kernmend._repair.results.affinity import Affinity, Change
from kernmend._search.graphs import Graph
from kernmend._similarity.model.choice import Choice
from kernmend._stored.matrices import build_matrix, build_source, matrix_form, source_form
from kernmend._tables.scaling import Units
from kernmend._tables.table import Table

Plain = dict[str, Any]
_AFFINITY_FACTS = (
    *("method", "labels", "factor", "extra_diagonal", "gamma", "n_undefined", "no_evidence"),
    *("choice", "converged", "history", "gain", "gain_certified"),
)


class Form(NamedTuple):
    cls: type
    describe: Callable[[Any], Plain]
    build: Callable[[Plain], Any]


def _fields(record: Any) -> Plain:
    return {field.name: getattr(record, field.name) for field in fields(record) if field.init}


def _by_fields(cls: type) -> Form:
    """A field that is added to such a dataclass needs a default."""
    names = {field.name for field in fields(cls)}
    return Form(cls, _fields, lambda form: cls(**{name: form[name] for name in names & set(form)}))


def _describe_affinity(result: Affinity) -> Plain:
    start = source_form(result._start)
    return {name: getattr(result, name) for name in _AFFINITY_FACTS} | {
        "matrix": matrix_form(result._store),
        "container": result._container,
        "is_psd": result._is_psd,
        "start": start,
        "unit": result._unit,
        "distance": result._distance if start else result.distance,
    }


def _build_affinity(form: Plain) -> Affinity:
    names = {*_AFFINITY_FACTS, "container", "is_psd", "unit"} & set(form)
    start = form["start"] and build_source(form["start"])
    result = Affinity(build_matrix(form["matrix"]), start=start, **{n: form[n] for n in names})
    result._distance = form["distance"]
    return result


def _describe_multiscale(result: Multiscale) -> Plain:
    fills, swept = result._rows.fills, result._swept
    form = {"data": fills.data, "scales": result.scales, "n_threads": fills.n_threads}
    form |= {"weights": [fills.weights, result._columns.fills.weights]}
    form |= {"labels": [result.row_names, result.column_names], "container": result._rows.container}
    if swept is not None:
        form |= {"values": swept.table.values, "units": [swept.units.centre, swept.units.spread]}
        form |= {"graphs": [(g.n, g.heads, g.tails, g.weights) for g in swept.graphs]}
    return form


def _build_multiscale(form: Plain) -> Multiscale:
    rows, columns = (
        Fills(form["data"], form["scales"], weights, bool(axis), resolve_threads(form["n_threads"]))
        for axis, weights in enumerate(form["weights"])
    )
    table, swept = Table(form.get("values"), *form["labels"], container=form["container"]), None  # type: ignore[misc]
    if "values" in form:
        row_graph, column_graph = (Graph.from_edges(*edges) for edges in form["graphs"])
        swept = Problem(table, Units(*form["units"]), (row_graph, column_graph))
    return Multiscale(table, swept, rows, columns)


def _build_comparison(form: Plain) -> Comparison:
    result = object.__new__(Comparison)
    vars(result).update(form)
    return result


def _describe_model(model: TableModel) -> Plain:
    limits = {"n_threads": model._fitted.resources.n_threads, "memory_limit": model.memory_limit}
    return saved_form(model._fitted, model.check_input) | limits


def _build_model(form: Plain) -> TableModel:
    limits = resolve_threads(form["n_threads"]), resolve_memory_limit(form["memory_limit"])
    return TableModel(fitted_of(form, *limits), form["check_input"], form["memory_limit"])


_DATACLASSES = {
    "Choice": Choice,
    "CoClustering": CoClustering,
    "Covariance": Covariance,
    "Diagnosis": Diagnosis,
    "Neighbors": Neighbors,
    "ObjectiveStep": ObjectiveStep,
    "Scale": Scale,
    "Score": Score,
    "Step": Step,
}
FORMS = {kind: _by_fields(cls) for kind, cls in _DATACLASSES.items()} | {
    "Affinity": Form(Affinity, _describe_affinity, _build_affinity),
    "Change": Form(Change, Change._asdict, lambda form: Change(**form)),
    "Comparison": Form(Comparison, vars, _build_comparison),
    "Multiscale": Form(Multiscale, _describe_multiscale, _build_multiscale),
    "TableModel": Form(TableModel, _describe_model, _build_model),
}
