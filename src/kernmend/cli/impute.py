"""`kernmend impute`."""

from collections import Counter
from decimal import Decimal
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

import kernmend as km
from kernmend.cli.console import Console
from kernmend.cli.framing import find_label
from kernmend.cli.job import Job
from kernmend.cli.models import describe, fit_options, load_model, read_like, read_to_fit
from kernmend.io import Dataset
from kernmend.io.output import Output, columns_output, filled_output
from kernmend.io.wording import counted, listing, quote


def impute(arguments: dict[str, Any], console: Console) -> None:
    """Fill the holes of a table: numbers, categories, booleans and dates."""
    wants_std = arguments.pop("result", "filled") == "std"
    wanted = arguments.pop("fill", None)
    job = Job(arguments, console, fills=not wants_std)
    is_exact, is_new = job.options.get("full_precision", False), "model" in job.options
    if is_new:
        model = load_model(job, allowed=["full_precision", "implicit"])
        table, framing = read_like(job, model)
    else:
        model, (table, framing) = None, read_to_fit(job)
    job.expect_table(table)
    frame = framing.frame(table)
    asked = {"columns": _chosen(wanted, frame, model), "return_std": wants_std}
    if model is None:
        options = fit_options(job, table, framing, frame)
        if options.get("method") == "auto":
            del options["method"]
        if options.keys() <= signature(km.fit).parameters.keys():
            model = km.fit(frame, **options)
    if model is None:
        result = km.impute(frame, **asked, **options)
    else:
        result = model.impute(frame if is_new else None, **asked)
        describe(model, console)
        options = vars(model._fitted.options)
    width = len(framing.types)
    if wants_std:
        job.write(_frame_beside_labels(table, result[1].iloc[:, :width]))
        return
    decimals = None if is_exact else _decimals_of_bounds(options)
    before, after = frame.iloc[:, :width], result.iloc[:, :width]
    job.write(filled_output(table, framing.types, before, after, decimals))
    holes = dict(zip(framing.types, after.isna().to_numpy().sum(axis=0).tolist(), strict=True))
    n_filled = int(before.isna().to_numpy().sum()) - sum(holes.values())
    console.say(_summary(table, n_filled, before.size, _count_holes_left(table, holes)))


def _chosen(wanted: list[str] | None, frame: pd.DataFrame, model: km.TableModel | None) -> Any:
    """Mark the columns of `--fill`, among those of the model or else of the frame."""
    if wanted is None:
        return None
    chosen = [find_label(name, frame.columns) for name in wanted]
    if model is None:
        return frame.columns.isin(chosen).tolist()
    columns = model._fitted.dense.typed.columns
    return [(k if c.name is None else c.name) in chosen for k, c in enumerate(columns)]


def _decimals_of_bounds(options: dict[str, Any]) -> int:
    """Rounding to fewer decimals would break a bound."""
    given = options.get("min_value"), options.get("max_value")
    bounds = [x for b in given for x in (b.values() if isinstance(b, dict) else np.ravel(b))]
    fractions = [float(x) for x in bounds if isinstance(x, float) and x % 1 > 0]
    return max((-int(Decimal(repr(x)).as_tuple().exponent) for x in fractions), default=0)


def _count_holes_left(table: Dataset, in_frame: dict[int, int]) -> Counter[int]:
    """Count them by position. A row label such as NA is no hole, but an empty one is."""
    counts = dict(zip(table.data_positions(), np.isnan(table.values).sum(axis=0), strict=True))
    others = [column for column in table.text_columns if column.position not in in_frame]
    counts |= {column.position: column.text().count("") for column in others}
    return +Counter({j: int(count) for j, count in (counts | in_frame).items()})


def _summary(table: Dataset, n_filled: int, n_cells: int, left: Counter[int]) -> str:
    names = table.names()
    where = listing([quote(names[j]) if names[j] else j + 1 for j in sorted(left)])
    return (
        f"Filled {counted(n_filled, 'cell')} ({n_filled / n_cells:.1%}); "
        f"{counted(left.total(), 'hole')} left{f' in {where}' if left else ''}"
    )


def _frame_beside_labels(table: Dataset, numbers: pd.DataFrame) -> Output:
    beside = [table.id_column] if table.id_column else []
    names = [*(column.name for column in beside), *numbers.columns]
    parts = [*beside, numbers.to_numpy()]
    return columns_output(None if table.column_names is None else names, parts)
