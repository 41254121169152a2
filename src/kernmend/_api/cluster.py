"""Cluster the rows or the columns of a table with missing cells."""

from typing import Any

from kernmend._api.fitting import fitted_table
from kernmend._core.memory import within_memory_limit
from kernmend._core.options import RandomState, check_choice, check_integer
from kernmend._core.overloads import labels_rows
from kernmend._core.resources import Resources
from kernmend._core.types import Between, Implicit, MemoryLimit, TableLike
from kernmend._models.clusters import Standardize, TableClusters
from kernmend._models.imputation.registry import IMPUTERS, ImputerName
from kernmend._models.options import FitOptions, Missing
from kernmend._models.table import FittedTable
from kernmend._tables.kinds import as_typed_table
from kernmend._tables.labels import label_rows


@labels_rows
@within_memory_limit
def cluster(
    X: TableLike,
    n_clusters: int | None = None,
    *,
    between: Between = "rows",
    method: ImputerName = "kriging",
    standardize: Standardize = "auto",
    missing: Missing = "random",
    implicit: Implicit = "zero",
    check_input: bool = True,
    random_state: RandomState = None,
    n_threads: int | None = None,
    memory_limit: MemoryLimit | None = None,
    progress: bool = False,
) -> Any:
    """Cluster the rows or the columns of a table with missing cells.

    The holes are filled, and k-means groups the rows along their principal axes. Where a random
    walk among near neighbours finds clearly better separated clusters, such as rings, those are
    taken instead.

    Parameters
    ----------
    X : array, frame or sparse matrix of shape (n, p)
        NaN is a missing cell. A frame may also hold text, categories, booleans and dates.
    n_clusters : int, optional
        How many clusters to find. By default, as many as there are dense regions with a valley
        between them, up to 50. A table without such a valley is one cluster.
    between : {"rows", "columns"}, default "rows"
        What to cluster. Columns can be clustered only if all hold numbers.
    method : str, default "kriging"
        How `impute` fills the holes. "idw" is the published procedure.
    standardize : bool or "auto", default "auto"
        Give every column of numbers mean 0 and standard deviation 1 first. "auto" does so if
        their sizes differ so much that they seem to have different units.
    missing : {"random", "low"}, default "random"
        "low" says that cells are more often missing where they are small.
    implicit : {"zero", "missing"}, default "zero"
        What an absent cell of a sparse matrix means.
    check_input : bool, default True
        Refuse input that is almost surely a mistake, such as -999 for a missing cell.
    random_state : int or generator, optional
        Chooses the held-out cells and the starts of k-means. None is seed 0.
    n_threads : int, optional
        By default, all that this process may use. It does not change the result.
    memory_limit : int or str, optional
        Bytes, or a size such as "4GB". By default, what is available.
    progress : bool, default False
        Draw a progress bar on standard error.

    Returns
    -------
    ndarray of int, or Series for pandas input
        Clusters from 0, numbered in order of appearance.

    See Also
    --------
    kernmend.sklearn.MultiscaleClustering : Also places new rows.
    cocluster : Cluster the rows and the columns together.

    Notes
    -----
    Distances are Euclidean. A column of categories or dates counts as much as a typical column
    of numbers, and a cell that must be an error counts as a hole.

    Examples
    --------
    >>> import kernmend as km
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = np.kron([[0, 5], [5, 0], [9, 9]], np.ones((10, 10))) + rng.normal(0, 0.3, (30, 20))
    >>> X[rng.random(X.shape) < 0.3] = np.nan
    >>> np.bincount(km.cluster(X))
    array([10, 10, 10])
    """
    resources = Resources.of(random_state, n_threads, memory_limit, progress)
    typed = as_typed_table(
        X, implicit=implicit, drop_empty=between == "rows", check_input=check_input
    )
    fitted = fitted_table(typed, FitOptions(missing), resources)
    return clusters_of(fitted, n_clusters, between, method, standardize)


def clusters_of(
    fitted: FittedTable, n_clusters: int | None, between: str, method: str, standardize: Standardize
) -> Any:
    fitted = fitted.with_method(check_choice("method", method, IMPUTERS))
    typed, table = fitted.typed, fitted.typed.table
    axis = ("rows", "columns").index(check_choice("between", between, ("rows", "columns")))
    if n_clusters is not None:
        n_clusters = check_integer("n_clusters", n_clusters, 1, table.shape[axis])
    if axis and (unlike := typed.are("category", "time")).any():
        column = table.name_column(int(unlike.argmax()))
        raise ValueError(f"between='columns' compares columns of numbers, which {column} is not")
    labels = TableClusters.fit(fitted, n_clusters, standardize, axis).labels
    return label_rows(table, labels, between)
