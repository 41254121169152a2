"""`kernmend impute`."""

import re
import warnings
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

import kernmend as km
from kernmend._core.progress import progress_bar
from kernmend._core.wording import counted, flag, listing, quote
from kernmend.cli.console import Console
from kernmend.cli.draws import expect_draws, long_output
from kernmend.cli.framing import find_label
from kernmend.cli.job import Job
from kernmend.cli.large_tables import Fill, LargeTable
from kernmend.cli.models import describe, fit_model, fit_options, load_model, read_like, read_to_fit
from kernmend.io import Dataset
from kernmend.io.filling import Filling
from kernmend.io.output import Output, columns_output
from kernmend.io.reading import naming_file
from kernmend.io.writing import takes_blocks

_OF_OTHER_METHODS = ("method", "standardize", "n_neighbors", "row_graph", "column_graph")
# A table, its frame, and that with its holes filled or else their deviations
Block = tuple[Dataset, pd.DataFrame, pd.DataFrame]


def impute(arguments: dict[str, Any], console: Console) -> None:
    """Fill the holes of a table: numbers, categories, booleans and dates."""
    wants_std = arguments.pop("result", "filled") == "std"
    wanted = arguments.pop("fill", None)
    if (n_draws := arguments.pop("draws", None)) is not None:
        _check_draws(n_draws, wants_std, arguments)
    job = Job(arguments, console, fills=not wants_std)
    if n_draws:
        job.protect(job.file)
    options, is_new = job.options, "model" in job.options
    is_exact = options.get("full_precision", False)
    if options.get("method") == "auto":
        del options["method"]
    is_modelled = options.keys().isdisjoint(_OF_OTHER_METHODS)
    model = load_model(job, allowed=["full_precision", "implicit"]) if is_new else None
    may_sample = is_modelled and takes_blocks(job.format) and not n_draws
    given = read_to_fit(job, may_sample) if model is None else read_like(job, model, may_sample)
    table, framing, frame, large = given.table, given.framing, given.frame, given.large
    job.expect_table(table)
    if n_draws:
        expect_draws(job, table, n_draws)
    asked = {"columns": _chosen(wanted, frame, model), "return_std": wants_std}
    if model is None and is_modelled:
        model = fit_model(job, given)
    options = fit_options(job, given) if model is None else vars(model._fitted.options)

    decimals = None if is_exact else _decimals_of_bounds(options)
    tally, width = _Tally(list(framing.types)), len(framing.types)
    if n_draws and model:
        draws = model.multiple_impute(n_draws, frame if is_new else None, columns=asked["columns"])
        job.write(long_output(table, framing.types, frame, draws, decimals))
        describe(model, console)
        tally.counted(table, frame, draws[0].iloc[:, :width])
        console.say(f"{tally.summary(table.names())}, in each of {counted(n_draws, 'draw')}")
        return

    def fill(rows: pd.DataFrame) -> pd.DataFrame:
        if model is None:
            result = km.impute(framing.to_fit(rows, job.reading.check_input), **asked, **options)
        else:
            result = model.impute(rows if is_new or large else None, **asked)
        return (result[1] if wants_std else result).iloc[:, :width]

    blocks: Iterable[Block]
    if large and model:
        blocks = _filled_blocks(job, large, model, fill)
        console.cleanup.enter_context(closing(blocks))
    else:
        blocks = [(table, frame, fill(frame))]
    if wants_std:
        _write(job, table, (_frame_beside_labels(block, std) for block, _, std in blocks))
    else:
        filling = Filling(table, framing.types, frame.iloc[:, :width], decimals)
        _write(job, table, (filling.output(*tally.counted(*block)) for block in blocks))
    if model is not None:
        describe(model, console)
    if not wants_std:
        console.say(tally.summary(table.names()))


def _check_draws(n_draws: int, wants_std: bool, arguments: dict[str, Any]) -> None:
    if not n_draws:
        raise ValueError("--draws needs at least 1; 20 suits most analyses")
    others = [name for name in _OF_OTHER_METHODS if arguments.get(name, "auto") != "auto"]
    if others := others + ["result std"] * wants_std:
        raise ValueError(f"{flag(others[0])} does not go with --draws")


def _filled_blocks(
    job: Job, large: LargeTable, model: km.TableModel, fill: Fill
) -> Generator[Block, None, None]:
    """Fill a large file under one progress bar, and give each kind of warning once."""
    job.show_progress()
    model._fitted.resources, kinds = model._fitted.resources.quiet(), set()

    def fill_block(rows: pd.DataFrame) -> pd.DataFrame:
        with warnings.catch_warnings(record=True) as caught:
            filled = fill(rows)
        for warning in caught:
            if (kind := re.sub(r"[\d,]|s\b", "", str(warning.message))[:20]) not in kinds:
                kinds.add(kind)
                warnings.warn(f"In one block of rows: {warning.message}", warning.category, 1)
        progress.advance(len(rows) / large.file.n_rows)
        return filled

    with progress_bar("filling", job.options["progress"]) as progress, naming_file(job.file):
        yield from large.filled(model, fill_block, job.scratch_folder)


def _write(job: Job, table: Dataset, outputs: Iterator[Output]) -> None:
    first = next(outputs)
    job.write(replace(first, more=outputs, n_more=job.n_rows(table) - first.shape[0]))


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
    given: list[Any] = [options.get("min_value"), options.get("max_value")]
    bounds = [x for b in given for x in (b.values() if isinstance(b, dict) else np.ravel(b))]
    fractions = [float(x) for x in bounds if isinstance(x, float) and x % 1 > 0]
    return max((-int(Decimal(repr(x)).as_tuple().exponent) for x in fractions), default=0)


class _Tally:
    """Counts the fills, and the holes that are left in each of the file's columns."""

    def __init__(self, positions: list[int]) -> None:
        self._positions, self._n_filled, self._n_cells, self._left = positions, 0, 0, Counter[int]()

    def counted(self, table: Dataset, before: pd.DataFrame, after: pd.DataFrame) -> Block:
        """A row label such as NA is no hole, but an empty one is."""
        holes = after.isna().to_numpy().sum(axis=0).tolist()
        left = dict(
            zip(table.data_positions(), np.isnan(table.values).sum(0).tolist(), strict=True)
        )
        others = [column for column in table.text_columns if column.position not in self._positions]
        left |= {column.position: column.text().count("") for column in others}
        self._left += Counter(left | dict(zip(self._positions, holes, strict=True)))
        self._n_filled += int(before.iloc[:, : len(holes)].isna().to_numpy().sum()) - sum(holes)
        self._n_cells += after.size
        return table, before, after

    def summary(self, names: list[str]) -> str:
        where = listing([quote(names[j]) if names[j] else j + 1 for j in sorted(self._left)])
        return (
            f"Filled {counted(self._n_filled, 'cell')} ({self._n_filled / self._n_cells:.1%}); "
            f"{counted(self._left.total(), 'hole')} left{f' in {where}' if self._left else ''}"
        )


def _frame_beside_labels(table: Dataset, numbers: pd.DataFrame) -> Output:
    beside = [table.id_column] if table.id_column else []
    names = [*(column.name for column in beside), *numbers.columns]
    parts = [*beside, numbers.to_numpy()]
    return columns_output(None if table.column_names is None else names, parts)
