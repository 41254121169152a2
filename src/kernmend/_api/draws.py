"""The entry point `multiple_impute`, and what a model hands back of draws and chances."""

from typing import Any

import numpy as np

from kernmend._api.fitting import fitted_table, warn_of_low_holes, warn_of_unplaced_rows
from kernmend._core.errors import import_optional
from kernmend._core.memory import within_memory_limit
from kernmend._core.options import RandomState, check_integer
from kernmend._core.resources import Resources
from kernmend._core.types import Frame, Implicit, MemoryLimit, TableLike
from kernmend._models.draws.chances import chances
from kernmend._models.draws.sampler import draw_tables
from kernmend._models.imputation.legal import Bound, ColumnChoice, chosen_columns
from kernmend._models.options import FitOptions, Missing
from kernmend._models.panel.search import KeyChoice
from kernmend._models.table import FittedTable
from kernmend._tables.containers import build_container
from kernmend._tables.frames import with_fills
from kernmend._tables.kinds import TypedTable, as_typed_table


@within_memory_limit
def multiple_impute(
    X: TableLike,
    m: int = 20,
    *,
    group: KeyChoice = "auto",
    time: KeyChoice = "auto",
    past_only: bool = False,
    columns: ColumnChoice | None = None,
    missing: Missing = "random",
    min_value: Bound | None = None,
    max_value: Bound | None = None,
    discrete: ColumnChoice | None = None,
    implicit: Implicit = "zero",
    check_input: bool = True,
    random_state: RandomState = None,
    n_threads: int | None = None,
    memory_limit: MemoryLimit | None = None,
    progress: bool = False,
) -> list[Any]:
    """Draw several completed tables, which differ as much as the missing cells are uncertain.

    Run your analysis on each, and `pool` the results. After a single fill, relations look too
    strong and intervals too short.

    Parameters
    ----------
    X : array, frame or sparse matrix of shape (n, p)
        NaN, None or null is a missing cell. Include every column of the analysis, its outcome too.
    m : int, default 20
        The number of tables. A larger number adds to the same first ones.
    group, time : label or None, default "auto"
        What says whose a row is, and when, as in `impute`.
    past_only : bool, default False
        Draw no cell from later rows of its series.
    columns : list, optional
        The only columns to fill. The others still inform them.
    missing : {"random", "low"}, default "random"
        "low" says that cells are more often missing where they are small.
    min_value, max_value : float, sequence or dict, optional
        Bounds on the draws, as in `impute`.
    discrete : bool or list, optional
        The columns to fill only with values that they already have.
    implicit : {"zero", "missing"}, default "zero"
        What an absent cell of a sparse matrix means.
    check_input : bool, default True
        Refuse input that is almost surely a mistake, such as -999 for a missing cell.
    random_state : int or generator, optional
        Decides the draws. None is seed 0.
    n_threads : int, optional
        By default, all that this process may use. It does not change the result.
    memory_limit : int or str, optional
        Bytes, or a size such as "4GB". By default, what is available.
    progress : bool, default False
        Draw a progress bar on standard error.

    Returns
    -------
    list of m arrays or frames
        Each is like the result of `impute`: the same labels, types and observed cells.

    See Also
    --------
    pool : Combine the results.
    impute : One table, with the best guess in each hole.

    References
    ----------
    D. Rubin, "Multiple Imputation for Nonresponse in Surveys", 1987.

    Examples
    --------
    >>> import kernmend as km
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data
    >>> X[::3, 0] = float("nan")
    >>> lengths = [table[:, 0] for table in km.multiple_impute(X, 5)]
    >>> pooled = km.pool([x.mean() for x in lengths], [x.var(ddof=1) / 150 for x in lengths])
    >>> round(pooled.std_error, 2)
    0.07
    """
    resources = Resources.of(random_state, n_threads, memory_limit, progress)
    typed = as_typed_table(X, implicit=implicit, drop_empty=True, check_input=check_input)
    options = FitOptions(
        missing, min_value, max_value, discrete, group=group, time=time, past_only=past_only
    )
    fitted = fitted_table(typed, options, resources)
    warn_of_low_holes(fitted)
    return drawn_tables(fitted, m, None, columns)


def drawn_tables(
    fitted: FittedTable, m: int, new: TypedTable | None, columns: ColumnChoice | None
) -> list[Any]:
    """Return copies of the fitted or `new` rows as they came in, with the holes drawn."""
    typed, m = new or fitted.typed, check_integer("m", m)
    wanted = chosen_columns("columns", fitted.typed, True if columns is None else columns)
    if new is not None:
        warn_of_unplaced_rows(new, fitted)
    draws = draw_tables(fitted, m, new)[::-1]
    return [with_fills(typed, np.where(wanted, draws.pop(), typed.table.values)) for _ in range(m)]


def level_chances(fitted: FittedTable, column: Any, new: TypedTable | None) -> Frame:
    """Return a frame of the fitted or `new` rows by the levels of one column."""
    own, table = fitted.typed, (new or fitted.typed).table
    places = np.flatnonzero(chosen_columns("column", own, [column]))
    if len(places) != 1:
        cause = "is not used, as it is empty or looks like IDs or free text"
        raise ValueError(f"column {column!r} {'is not unique' if len(places) else cause}")
    j = int(places[0])
    kind, cells = own.used[j].kind, own.table.values[:, j]
    if kind == "category":
        levels = own.used[j].levels
    elif kind != "time" and np.isin(cells[~np.isnan(cells)], (0, 1)).all():
        levels = (False, True) if kind == "boolean" else (0, 1)
    else:
        raise ValueError(
            f"{own.table.name_column(j)} is no category, nor one of zeros and ones. Make it "
            "categorical, or see impute(return_std=True) and multiple_impute for numbers"
        )
    if new is not None:
        warn_of_unplaced_rows(new, fitted)
    fitted.require_room(table.shape[0])
    found = chances(fitted, j, new)
    found = np.hstack([found, 0 * found[:, [0] * (len(levels) - found.shape[1])]])
    if table.container in ("polars", "pyarrow"):
        return build_container(table.container, found, None, list(levels))
    return import_optional("pandas", "cli").DataFrame(found, table.row_labels, list(levels))
