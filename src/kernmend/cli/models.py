"""The commands that fit a model, and what those with `--model` share: fit and report."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import kernmend as km
from kernmend._core.archive import is_archive
from kernmend._core.wording import counted, flag
from kernmend._models.report import report_columns, structure_summary
from kernmend.cli.console import Console
from kernmend.cli.framing import Framing, find_label, framing_like, stand_in
from kernmend.cli.job import Job
from kernmend.cli.large_tables import LargeTable
from kernmend.io import Dataset
from kernmend.io.output import Part, columns_output
from kernmend.io.reading import naming_file
from kernmend.io.typed import ColumnType

_SHORTEST_CODE = 10_000


@dataclass(frozen=True)
class Input:
    """The main input as a model takes it. Of a `large` file, `table` and `frame` are a sample."""

    table: Dataset
    framing: Framing
    frame: pd.DataFrame
    large: LargeTable | None

    @classmethod
    def of(cls, job: Job, table: Dataset, framing: Framing) -> "Input":
        large = LargeTable(job.large_file, table, framing) if job.large_file else None
        return cls(table, framing, framing.frame(table, job.sampled_rows), large)


def fit(arguments: dict[str, Any], console: Console) -> None:
    """Fit a model and save it."""
    if Path(arguments.get("output", "")).suffix.lower() != ".npz":
        raise ValueError("name the model's file, which ends in .npz, as in -o model.npz")
    job = Job(arguments, console)
    model = fit_model(job, read_to_fit(job, may_sample=True))
    model.save(job.output)
    describe(model, console)
    console.say(
        f"Saved the model, which holds {counted(model._fitted.typed.table.shape[0], 'row')}"
    )


def report(arguments: dict[str, Any], console: Console) -> None:
    """Write a row for each column: how well it can be filled, and what was found."""
    if "model" in arguments and arguments["file"] is not None:
        raise ValueError("report takes a FILE or --model, not both")
    job = Job(arguments, console, reads_file="model" not in arguments)
    given = None if "model" in arguments else read_to_fit(job, may_sample=True)
    model = load_model(job) if given is None else fit_model(job, given)
    fitted = model._fitted.dense
    found, labels = report_columns(fitted), fitted.typed.labels
    if given and given.large:
        frames = (frame for _, frame in given.large.frames())
        with naming_file(job.file):
            found["holes"] = sum(frame.isna().to_numpy().sum(axis=0) for frame in frames)
    labels = range(len(found["kind"])) if labels is None else labels
    names = [str(label + 1 if isinstance(label, int) else label) for label in labels]
    parts = [pd.Series(names), *map(_as_part, found.values())]
    job.write(columns_output(["column", *found], parts))
    if job.picture:
        with job.picture.panels(2) as (left, right):
            job.picture.plot.holes(model, ax=left)
            job.picture.plot.fills(model, ax=right)
    describe(model, console)


def _as_part(cells: Any) -> Part:
    return pd.Series(cells) if isinstance(cells, list) else np.asarray(cells)[:, None]


def fit_model(job: Job, given: Input) -> km.TableModel:
    """Fit the frame of a table, or a sample of a large one."""
    options = fit_options(job, given)

    def fit(rows: pd.DataFrame) -> km.TableModel:
        return km.fit(given.framing.to_fit(rows, job.reading.check_input), **options)

    if given.large is None:
        return fit(given.frame)
    with naming_file(job.file):
        model = given.large.fit(fit, given.frame, options)
    job.console.hold(f"Fitted on a sample of {model._fitted.typed.table.shape[0]:,} rows")
    return model


def describe(model: km.TableModel, console: Console) -> None:
    """Say what the model has found, and what else has decided its answers."""
    for line in [*structure_summary(model._fitted.dense), *model.notes]:
        console.say(line)


def load_model(job: Job, allowed: Collection[str] = ()) -> km.TableModel:
    """Open the file of `--model`. The options that are left in the job are among `allowed`."""
    options, path = job.options, job.options.pop("model")
    resources = {name: options.pop(name, None) for name in ("n_threads", "memory_limit")}
    check_input = options.pop("check_input", None)
    options.pop("progress", None)
    if others := [name for name in options if name not in allowed]:
        raise ValueError(f"{flag(others[0])} does not go with --model, which is fitted already")
    job.protect(path)
    if not is_archive(path):
        raise ValueError(f"{path} is damaged, or is no model that `kernmend fit` saved")
    model: km.TableModel = km.load(path, **resources)
    model.check_input = model.check_input if check_input is None else check_input
    return model


def read_like(job: Job, model: km.TableModel, may_sample: bool = False) -> Input:
    """Read the main input as new rows of a model."""
    fitted = model._fitted.dense.typed
    table = job.read_dense_table(with_text=True, like=stand_in(fitted), may_sample=may_sample)
    with naming_file(job.file):
        framing = framing_like(fitted, table, job.types)
    return Input.of(job, table, framing)


def read_to_fit(job: Job, may_sample: bool) -> Input:
    """Read the main input, and the graphs that go with it."""
    table = job.read_dense_table(with_text=True, may_sample=may_sample)
    options, types = job.options, job.types
    job.load_graphs()
    if options.pop("full_precision", False):
        types = {j: ColumnType("real") if t.kind == "whole" else t for j, t in types.items()}
    if "column_graph" in options:  # It joins the columns of numbers, so only they take part.
        types = {j: types[j] for j in table.data_positions() if j in types}
    dates = None if "row_graph" in options else table.label_dates()
    return Input.of(job, table, Framing(types, dates))


def fit_options(job: Job, given: Input) -> dict[str, Any]:
    """Return the job's options as the library takes them for this frame."""
    job.show_progress()
    options, frame = dict(job.options), given.frame
    if "group" in options:
        keys = [_key(name, frame) for name in options["group"]]
        options["group"] = keys[0] if len(keys) == 1 else keys
    if "time" in options:
        options["time"] = _key(options["time"], frame)
    if "missing_is" in options:
        options["missing"] = options.pop("missing_is")
    for name in {"min_value", "max_value"} & set(options):
        options[name] = _bounds(options[name], frame)
    if (wanted := options.pop("discrete", [])) == ["all"]:
        options["discrete"] = True
    else:
        named = frame.columns.isin([find_label(name, frame.columns) for name in wanted])
        stated, types = given.table.hints.quantities, given.framing.types
        are_whole = [held.kind == "whole" and j not in stated for j, held in types.items()]
        if (discrete := named | _mark_codes(frame, np.array(are_whole))).any():
            options["discrete"] = discrete.tolist()
    return options


def _key(wanted: str, frame: pd.DataFrame) -> Any:
    """Find a group or a time, which may also be the row labels."""
    if wanted == frame.index.name or wanted in frame.columns:
        return wanted
    words = {"auto": "auto", "none": None}
    return words[wanted] if wanted in words else find_label(wanted, frame.columns)


def _bounds(given: list[tuple[str, float]], frame: pd.DataFrame) -> float | dict[Any, float]:
    """A bound without a name is for the numeric columns that have none of their own."""
    named = {find_label(name, frame.columns): bound for name, bound in given if name}
    if "" not in dict(given):
        return named
    numeric = frame.select_dtypes("number", exclude="timedelta").columns
    return dict.fromkeys(numeric, dict(given)[""]) | named if named else dict(given)[""]


def _mark_codes(frame: pd.DataFrame, are_whole: np.ndarray) -> np.ndarray:
    """Mark long whole numbers of one length that recur, as postcodes do under any name.

    If they are quantities after all, a fill that the column already has does little harm.
    """
    marks = np.zeros(frame.shape[1], bool)
    values = frame.iloc[:, are_whole].to_numpy(float, na_value=np.nan)
    for k, cells in zip(np.flatnonzero(are_whole), values.T, strict=True):
        seen = cells[~np.isnan(cells)]
        if 0 < len(seen) < len(cells) and seen.min() >= _SHORTEST_CODE:
            is_even = len(f"{seen.min():.0f}") == len(f"{seen.max():.0f}")
            marks[k] = is_even and 2 * len(np.unique(seen)) <= len(seen)
    return marks
