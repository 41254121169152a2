"""The entry points: `neighbors` and `distances`."""

from typing import Any

from kernmend._api.affinity.api import EstimatorName, refuse_second_table
from kernmend._api.neighbors.index import DistanceName
from kernmend._api.neighbors.query import DEFAULT_K, Query
from kernmend._api.neighbors.result import Neighbors
from kernmend._core.memory import within_memory_limit
from kernmend._core.options import RandomState, check_integer
from kernmend._core.overloads import keeps_container
from kernmend._core.resources import Resources
from kernmend._core.types import Between, Implicit, MemoryLimit, TableLike


@within_memory_limit
def neighbors(
    X: TableLike,
    k: int = DEFAULT_K,
    metric: DistanceName = "euclidean",
    *,
    reference: TableLike | None = None,
    estimator: EstimatorName = "auto",
    between: Between = "rows",
    standardize: bool = False,
    exact: bool = False,
    implicit: Implicit = "zero",
    check_input: bool = True,
    random_state: RandomState = None,
    n_threads: int | None = None,
    memory_limit: MemoryLimit | None = None,
    progress: bool = False,
) -> Neighbors:
    """Find each row's nearest rows in a table with missing cells.

    The estimated distances are those of `distances`, but no n x n matrix is needed.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n, p)
        Rows are samples. NaN is a missing cell.
    k : int, default 10
        How many neighbours to find. If there are fewer rows, all are listed.
    metric : {"euclidean", "cosine", "pearson", "spearman", "jaccard", "gower"}, default "euclidean"
        All but the first are 1 less the affinity of that name. "gower" takes a frame with text,
        categories and times beside the numbers.
    reference : array, sparse matrix or data frame, optional
        Another table with the same columns, among whose rows the neighbours are sought. The
        model and the columns' scales are learnt from it; or from both tables, if X is the longer.
    estimator : {"auto", "model", "calibrated", "pairwise"}, default "auto"
        How to deal with the holes, as in `affinity`. "auto" finds the most true neighbours.
    between : {"rows", "columns"}, default "rows"
        What to compare.
    standardize : bool, default False
        Give every column mean 0 and standard deviation 1 first. Set it where units differ.
    exact : bool, default False
        Never search approximately. Otherwise, with the "search" extra, a table of tens of
        thousands of rows gets a faster search that finds at least 95% of the same neighbours.
    implicit : {"zero", "missing"}, default "zero"
        What the absent cells of a sparse matrix are.
    check_input : bool, default True
        Refuse input that is almost surely a mistake, such as -999 for a missing cell.
    random_state : int or generator, optional
        Chooses the held-out cells. None is seed 0.
    n_threads : int, optional
        By default all that are available.
    memory_limit : int or str, optional
        Bytes, or a size such as "4GB". A job that needs more is refused. By default, what is free.
    progress : bool, default False
        Draw a progress bar on standard error.

    Returns
    -------
    Neighbors
        With `indices` and `distances`, nearest first. A row is not its own neighbour.

    Warns
    -----
    DataWarning
        If a row or column is empty, or a few columns' units swamp the rest.

    See Also
    --------
    distances : All the distances.
    kernmend.sklearn.NeighborsGraph : The same as a step of a pipeline.

    Notes
    -----
    With f the expected values of a row and v the variance of its missing cells, the squared
    Euclidean distance of two rows is `|f_i - f_j|^2 + v_i + v_j`. Without v, a row with many holes
    would lie near the centre and be everyone's neighbour. A row that shows nothing comes after
    all others, and its distance is then raised to that of the neighbour before it.

    Examples
    --------
    >>> import kernmend as km
    >>> X = [[1.0, 2.0, 3.0], [1.1, None, 3.1], [5.0, 6.0, 9.0], [5.1, 6.2, None]]
    >>> km.neighbors(X, k=1).indices.ravel().tolist()
    [1, 0, 3, 2]
    """
    refuse_second_table(k, "neighbors")
    check_integer("k", k)
    resources = Resources.of(random_state, n_threads, memory_limit, progress)
    reading = {"implicit": implicit, "check_input": check_input}
    query = Query.of(X, metric, reference, estimator, between, standardize, resources, **reading)
    return query.neighbors(k, exact)


@keeps_container
@within_memory_limit
def distances(
    X: TableLike,
    metric: DistanceName = "euclidean",
    *,
    reference: TableLike | None = None,
    estimator: EstimatorName = "auto",
    between: Between = "rows",
    standardize: bool = False,
    implicit: Implicit = "zero",
    check_input: bool = True,
    random_state: RandomState = None,
    n_threads: int | None = None,
    memory_limit: MemoryLimit | None = None,
    progress: bool = False,
) -> Any:
    """Return the distances between the rows of a table with missing cells.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n, p)
        Rows are samples. NaN is a missing cell.
    metric : {"euclidean", "cosine", "pearson", "spearman", "jaccard", "gower"}, default "euclidean"
        All but the first are 1 less the affinity of that name.
    reference : array, sparse matrix or data frame of shape (m, p), optional
        Another table with the same columns, to whose rows the distances are taken.
    estimator : {"auto", "model", "calibrated", "pairwise"}, default "auto"
        How to deal with the holes, as in `affinity`. "pairwise" leaves undefined pairs NaN.
    between : {"rows", "columns"}, default "rows"
        What to compare.
    standardize : bool, default False
        Give every column mean 0 and standard deviation 1 first. Set it where units differ.
    implicit : {"zero", "missing"}, default "zero"
        What the absent cells of a sparse matrix are.
    check_input : bool, default True
        Refuse input that is almost surely a mistake, such as -999 for a missing cell.
    random_state : int or generator, optional
        Chooses the held-out cells. None is seed 0.
    n_threads : int, optional
        By default all that are available.
    memory_limit : int or str, optional
        Bytes, or a size such as "4GB". A job that needs more is refused. By default, what is free.
    progress : bool, default False
        Draw a progress bar on standard error.

    Returns
    -------
    array or data frame of shape (n, n) or (n, m)
        A labelled frame if X is one. Without `reference` it is symmetric, with a zero diagonal.

    See Also
    --------
    neighbors : Only the nearest rows, without the whole matrix.
    affinity : Similarities instead of distances.

    Notes
    -----
    Except under "pairwise", the Euclidean distances are those of points in a Euclidean space, and
    so are the square roots of the others. They obey the triangle inequality, and principal
    coordinates of them have no negative eigenvalue.

    Examples
    --------
    >>> import kernmend as km
    >>> km.distances([[0, 0, 1], [3, 4, 1]])
    array([[0., 5.],
           [5., 0.]])
    """
    refuse_second_table(metric, "distances")
    resources = Resources.of(random_state, n_threads, memory_limit, progress)
    reading = {"implicit": implicit, "check_input": check_input}
    query = Query.of(X, metric, reference, estimator, between, standardize, resources, **reading)
    return query.distances()
