"""What `fit`, `impute` and the estimators share: checking a table, and handing back its fill."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from kernmend._core.errors import DataWarning, warn
from kernmend._core.memory import claim_memory
from kernmend._core.options import check_choice, check_flag, check_integer
from kernmend._core.resources import Resources
from kernmend._core.types import MemoryLimit
from kernmend._models.fills import fill
from kernmend._models.imputation.detection import follow_low_values
from kernmend._models.imputation.legal import ColumnChoice, chosen_columns
from kernmend._models.imputation.registry import IMPUTERS
from kernmend._models.options import FitOptions, Missing
from kernmend._models.panel.search import is_named
from kernmend._models.table import FittedTable
from kernmend._tables.cells import observed_counts, table_bytes
from kernmend._tables.containers import is_dask, is_pandas, is_polars
from kernmend._tables.coverage import Coverage, warn_of_gaps
from kernmend._tables.frames import for_all_columns, with_fills
from kernmend._tables.kinds import TypedTable
from kernmend._tables.times import DAY

if TYPE_CHECKING:
    from kernmend.distributed.sample import Sample


def rows_to_fit(X: Any, options: FitOptions, resources: Resources) -> tuple[Any, "Sample | None"]:
    """Return a table in memory: X itself, or a sample of a Dask table, which is also described."""
    if not is_dask(X):
        return X, None
    from kernmend.distributed.sample import draw_sample

    sample = draw_sample(X, options, resources)
    return sample.rows, sample


def fitted_table(typed: TypedTable, options: FitOptions, resources: Resources) -> FittedTable:
    """Check the options against the table, and name what is empty in it. Nothing is fitted yet."""
    method, reads = (
        options.method,
        IMPUTERS[check_choice("method", options.method, IMPUTERS)].options,
    )
    check_choice("missing", options.missing, get_args(Missing))
    check_flag("standardize", options.standardize)
    if "graphs" not in reads and any(options.graphs):
        raise ValueError(f"method={method!r} uses no row_graph or column_graph")
    if options.n_neighbors is not None:
        check_integer("n_neighbors", options.n_neighbors)
        if "n_neighbors" not in reads or all(options.graphs):
            cause = "when both graphs are given" if all(options.graphs) else f"with {method=}"
            warn(f"n_neighbors has no effect {cause}", UserWarning)
    fitted = FittedTable(typed, options, resources)
    if not typed.table.is_sparse:
        _ = fitted.legal  # refuses bounds that leave no value
    if (
        check_flag("past_only", options.past_only)
        or is_named(options.group)
        or is_named(options.time)
    ):
        if fitted.imputer.estimate or fitted.imputer.is_plain or options.missing == "low":
            cause = "missing='low'" if options.missing == "low" else f"{method=}"
            raise ValueError(f"{cause} uses no group, time or past_only")
        _ = fitted.dense.panel  # refuses keys that cannot serve
    coverage = Coverage.of(typed.table)
    if len(coverage.empty_rows) == typed.table.shape[0]:
        raise ValueError("every cell of X is missing")
    warn_of_gaps(typed.table, _without_placed_rows(coverage, fitted))
    typed.warn_of_empty()
    return fitted


def _without_placed_rows(coverage: Coverage, fitted: FittedTable) -> Coverage:
    """A gap in a series whose keys are in the index is a row with nothing in it, and no mistake."""
    if len(coverage.empty_rows) and fitted.panel is not None and fitted.panel.is_indexed:
        return replace(coverage, empty_rows=coverage.empty_rows[:0])
    return coverage


def warn_of_unplaced_rows(new: TypedTable, fitted: FittedTable) -> None:
    """A column may well be empty in a few new rows, so only rows are reported."""
    coverage = Coverage(False, np.flatnonzero(observed_counts(new.table) == 0))
    warn_of_gaps(new.table, _without_placed_rows(coverage, fitted))


def warn_of_low_holes(fitted: FittedTable) -> None:
    """The data cannot tell why a cell is missing, so this stays the user's choice."""
    typed = fitted.typed
    if fitted.options.missing == "low" or typed.table.is_sparse:
        return
    if follow_low_values(typed.table.values, typed.are("real", "integer")):
        warn(
            "The holes are mostly where values are low, as under a detection limit, so "
            "these fills are likely too high. Pass missing='low' if that is their cause",
            DataWarning,
        )


def filled_table(
    fitted: FittedTable, new: TypedTable | None, columns: ColumnChoice | None, return_std: bool
) -> Any:
    """Return the fitted or `new` rows as they came in, with the holes of `columns` filled."""
    wanted = chosen_columns("columns", fitted.typed, True if columns is None else columns)
    tables = _tables(fitted, new, wanted, check_flag("return_std", return_std))
    return tables if return_std else tables[0]


def _tables(
    fitted: FittedTable, new: TypedTable | None, wanted: np.ndarray, return_std: bool
) -> tuple[Any, ...]:
    typed = new or fitted.typed
    if new is not None:
        warn_of_unplaced_rows(new, fitted)
    values = typed.table.values
    mean, std = (
        fill(fitted, new, return_std) if typed.used_holes()[:, wanted].any() else (values, 0)
    )
    filled = with_fills(typed, np.where(wanted, mean, values))
    if not return_std:
        return (filled,)
    std = np.where(typed.used_holes(), np.where(wanted & ~np.isnan(mean), std, np.nan), 0)
    std[:, typed.are("time")] /= DAY
    return filled, for_all_columns(typed, std.astype(values.dtype, copy=False))


def lazily_filled(
    fitted: FittedTable,
    X: Any,
    columns: ColumnChoice | None,
    return_std: bool,
    check_input: bool,
    memory_limit: MemoryLimit | None,
) -> Any:
    """Like `filled_table`, for a Dask table or for the one that a `Sample` is from."""
    from kernmend.distributed.fills import lazy_fills

    wanted = chosen_columns("columns", fitted.typed, True if columns is None else columns)
    fill = partial(_tables, wanted=wanted, return_std=check_flag("return_std", return_std))
    tables = lazy_fills(X, fitted, fill, return_std, check_input, memory_limit)
    return tables if return_std else tables[0]


def detached(typed: TypedTable) -> TypedTable:
    """Return a copy that no later change to the user's table can reach. Arrow's never change."""
    claim_memory(table_bytes(typed.table), "A copy of the table", "pass fewer rows")
    frame, table = typed.frame, replace(typed.table, values=typed.table.values.copy())
    frame = frame.copy() if is_pandas(frame) else frame.clone() if is_polars(frame) else frame
    return replace(typed, table=table, frame=frame)
