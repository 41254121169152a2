"""The entry point: `impute`."""

from dataclasses import replace
from typing import Any

from kernmend._api.fitting import (
    filled_table,
    fitted_table,
    lazily_filled,
    rows_to_fit,
    warn_of_low_holes,
)
from kernmend._core.errors import DataWarning, warn
from kernmend._core.memory import within_memory_limit
from kernmend._core.options import RandomState
from kernmend._core.overloads import fills_container
from kernmend._core.resources import Resources
from kernmend._core.types import Implicit, MemoryLimit, TableLike
from kernmend._models.imputation.legal import Bound, ColumnChoice
from kernmend._models.imputation.registry import ImputerName
from kernmend._models.options import FitOptions, Missing
from kernmend._models.panel.search import KeyChoice
from kernmend._search.graphs import given_graphs
from kernmend._tables.kinds import as_typed_table


@fills_container
@within_memory_limit
def impute(
    X: TableLike,
    method: ImputerName = "auto",
    *,
    group: KeyChoice = "auto",
    time: KeyChoice = "auto",
    past_only: bool = False,
    columns: ColumnChoice | None = None,
    min_value: Bound | None = None,
    max_value: Bound | None = None,
    discrete: ColumnChoice | None = None,
    missing: Missing = "random",
    return_std: bool = False,
    standardize: bool = True,
    row_graph: TableLike | None = None,
    column_graph: TableLike | None = None,
    n_neighbors: int | None = None,
    implicit: Implicit = "zero",
    check_input: bool = True,
    random_state: RandomState = None,
    n_threads: int | None = None,
    memory_limit: MemoryLimit | None = None,
    progress: bool = False,
) -> Any:
    """Fill the missing cells of a table.

    A data frame may hold text, categories, booleans, integers and dates beside its real numbers.
    They inform each other, and each gets fills of its own type. Whatever a method has to choose,
    it chooses on observed cells that it holds out.

    Parameters
    ----------
    X : array, frame or sparse matrix of shape (n, p)
        NaN, None or null is a missing cell. A Dask frame or array is fitted at once, on up to
        100,000 of its rows, and filled lazily.
    method : str, default "auto"
        "auto" is the model of `fit`: a linear fill, refined by kriging, local means and trees.
        "kriging" is that without the trees. "idw" and "pyramid" smooth with multi-scale distances.
        "graph" is low-rank completion on graphs. "em" is the conditional mean of a Gaussian. "knn"
        is the median of the nearest rows. "mean", "mode" and "zero" give each column one value.
    group, time : label or None, default "auto"
        The column or index level that says whose a row is (or a list of them), and the one that
        says when. "auto" looks for them, and uses them where held-out cells gain.
    past_only : bool, default False
        Fill no cell from a later time.
    columns : list, optional
        The only columns to fill: labels, positions from 0 or a mask. The others still inform them.
    min_value, max_value : float, sequence or dict, optional
        Bounds on the fills: one number, one for each column, or some by label. Where there is
        none, a column with no negative cell gets no negative fill, and one of zeros and ones
        gets fills from 0 to 1. An infinite bound lifts that.
    discrete : bool or list, optional
        The columns to fill only with values that they already have: labels, positions from 0 or
        a mask. True is all columns.
    missing : {"random", "low"}, default "random"
        "low" says that cells are more often missing where they are small, as under a detection
        limit. A model of detection then fills them, and `method` the holes of the columns where
        they plainly fall at random.
    return_std : bool, default False
        Also return how far off each fill is likely to be.
    standardize : bool, default True
        Work on columns of mean 0 and spread 1. Turn it off if they are on one scale already.
    row_graph, column_graph : sparse matrix, array or frame, optional
        Symmetric edge weights: the graphs of "graph", or those of the multi-scale sweep.
    n_neighbors : int, optional
        The neighbours of "knn" (tuned by default), or of a node in a default graph (7).
    implicit : {"zero", "missing"}, default "zero"
        What an absent cell of a sparse matrix means.
    check_input : bool, default True
        Refuse input that is almost surely a mistake, such as -999 for a missing cell.
    random_state : int or generator, optional
        Chooses the held-out cells and the trees. None is seed 0.
    n_threads : int, optional
        By default, all that this process may use. It does not change the result.
    memory_limit : int or str, optional
        Bytes, or a size such as "4GB". By default, what is available.
    progress : bool, default False
        Draw a progress bar on standard error.

    Returns
    -------
    filled : array or frame
        A copy with the labels and column types of X. Observed cells are unchanged, and so are
        columns that are empty, or look like IDs or free text. A cell that does not apply, or a
        name whose owner is unknown, stays empty.
    std : array or frame
        Only with `return_std`. The standard deviation of each fill's error: 0 in an observed cell,
        in days for a date, and NaN for a filled category and throughout an unused column.

    Warns
    -----
    DataWarning
        If a row or column is empty, the holes plainly follow low values, or `memory_limit`
        changes the fills.

    See Also
    --------
    fit : Keep the model, to fill new rows or to save it.
    compare : Rank the methods on your own table.

    Notes
    -----
    A real number is filled with its expected value, so the fills vary less than the cells that
    they replace. A category gets its most likely level. Heavily skewed columns are modelled as
    logarithms where that predicts held-out cells better. Fills keep the sums and orders that all
    observed rows keep.

    References
    ----------
    A. Dempster, N. Laird and D. Rubin, "Maximum likelihood from incomplete data via the EM
    algorithm", 1977.

    Examples
    --------
    >>> import kernmend as km
    >>> import pandas as pd
    >>> pets = pd.DataFrame({"kind": ["cat", "dog"] * 20, "kilos": [4.0, 30.0] * 20})
    >>> pets.loc[0, "kind"] = pets.loc[1, "kilos"] = None
    >>> km.impute(pets).head(2).round()
      kind  kilos
    0  cat    4.0
    1  dog   30.0
    """
    resources = Resources.of(random_state, n_threads, memory_limit, progress)
    options = FitOptions(
        missing,
        min_value,
        max_value,
        discrete,
        method,
        standardize,
        n_neighbors,
        group=group,
        time=time,
        past_only=past_only,
    )
    X, sample = rows_to_fit(X, options, resources)
    if row_graph is not None and sample is not None and not sample.is_whole:
        raise ValueError("row_graph needs all rows in memory: pass X.compute()")
    # A graph of the columns says something even of an empty one.
    typed = as_typed_table(
        X, implicit=implicit, drop_empty=column_graph is None, check_input=check_input
    )
    options = replace(options, graphs=given_graphs(typed.table, row_graph, column_graph))
    fitted = fitted_table(typed, options, resources)
    fitted.require_room(typed.table.shape[0])
    warn_of_low_holes(fitted)
    if sample is None:
        result = filled_table(fitted, None, columns, return_std)
    else:
        result = lazily_filled(fitted, sample, columns, return_std, check_input, memory_limit)
    for note in fitted.notes:  # A table has no place for them.
        warn(note, DataWarning)
    return result
