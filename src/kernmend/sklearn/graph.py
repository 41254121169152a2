"""A transformer from rows with missing cells to a graph of their nearest neighbours."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from kernmend._api.affinity import ESTIMATORS, EstimatorName
from kernmend._api.affinity.modelled import unfitted
from kernmend._api.neighbors.index import DistanceName, Index, affinity_behind
from kernmend._api.neighbors.result import as_graph, warn_of_undefined
from kernmend._core.options import RandomState, check_choice, check_flag, check_integer
from kernmend._core.progress import Progress
from kernmend._core.resources import Resources
from kernmend._core.types import Implicit
from kernmend._similarity.metrics import check_values
from kernmend._similarity.preparation import Features
from kernmend._tables.table import Table
from kernmend.sklearn.rows import ComparesRows, row_keys
from kernmend.sklearn.validation import unfitted_on_failure


class NeighborsGraph(ComparesRows):
    """The nearest training rows of rows with missing cells, as a sparse graph.

    It stands in for scikit-learn's `KNeighborsTransformer`, ahead of any step that takes
    ``metric="precomputed"``. New rows need no refit, and do not affect each other. A row that
    equals a training row, holes included, is that sample, and its own nearest neighbour.

    Parameters
    ----------
    n_neighbors : int, default 5
        With `mode="distance"` each row gets one more, as a training row counts itself.
    metric : {"euclidean", "cosine", "pearson", "spearman", "jaccard", "gower"}, default "euclidean"
        As in `kernmend.neighbors`.
    mode : {"distance", "connectivity"}, default "distance"
        Whether the graph holds distances or ones.
    estimator : {"auto", "model", "calibrated", "pairwise"}, default "auto"
        How to deal with the holes, as in `kernmend.affinity`.
    standardize : bool, default False
        Scale every column by the mean and standard deviation that it has in the training rows.
    exact : bool, default False
        Never search approximately, as in `kernmend.neighbors`. In such a search of a large batch,
        all its rows decide how thorough it is.
    implicit : {"zero", "missing"}, default "zero"
        What the absent cells of a sparse matrix are.
    check_input : bool, default True
        Refuse input that is almost surely a mistake, such as -999 for a missing cell.
    random_state : int or generator, optional
        Chooses the held-out cells. None is seed 0.
    n_threads : int, optional
        By default all that are available.

    Attributes
    ----------
    estimator_ : str
        What ran, as in `kernmend.Neighbors`.
    n_samples_fit_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str

    See Also
    --------
    kernmend.neighbors : The same as a function.
    AffinityKernel : All affinities, for kernel methods.

    Examples
    --------
    >>> import kernmend as km
    >>> from kernmend.sklearn import NeighborsGraph
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from sklearn.pipeline import make_pipeline
    >>> model = make_pipeline(NeighborsGraph(1), KNeighborsClassifier(1, metric="precomputed"))
    >>> X = [[1.0, 2.0, 3.0], [1.1, None, 3.1], [5.0, 6.0, 9.0], [5.1, 6.2, None]]
    >>> model.fit(X, ["low", "low", "high", "high"]).predict([[None, 6.1, 9.2]]).tolist()
    ['high']
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        metric: DistanceName = "euclidean",
        *,
        mode: Literal["distance", "connectivity"] = "distance",
        estimator: EstimatorName = "auto",
        standardize: bool = False,
        exact: bool = False,
        implicit: Implicit = "zero",
        check_input: bool = True,
        random_state: RandomState = None,
        n_threads: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.mode = mode
        self.estimator = estimator
        self.standardize = standardize
        self.exact = exact
        self.implicit = implicit
        self.check_input = check_input
        self.random_state = random_state
        self.n_threads = n_threads

    @unfitted_on_failure
    def fit(self, X: Any, y: Any = None) -> "NeighborsGraph":
        """Find the neighbours among the rows of X. `y` is ignored."""
        k = check_integer("n_neighbors", self.n_neighbors)
        k += check_choice("mode", self.mode, ("distance", "connectivity")) == "distance"
        check_flag("exact", self.exact)
        resources = Resources.of(self.random_state, self.n_threads)
        table = self._table(X, reset=True)
        n, self._dtype = table.shape[0], table.values.dtype
        estimator = check_choice("estimator", self.estimator, ESTIMATORS)
        # The estimate keeps the rows, and the caller may change theirs.
        typed = self._typed(replace(table, values=table.values.copy()))
        self._index = Index(
            unfitted(typed, estimator, resources), Features(), self.metric, estimator
        )
        search = self._index.among_themselves()
        self._indices, self._distances = np.arange(n)[:, None], np.zeros((n, 1), self._dtype)
        if others := min(k, n) - 1:
            indices, distances, _ = search.nearest(others, Progress(), self.exact)
            self._indices = np.hstack([self._indices, indices])
            self._distances = np.hstack([self._distances, distances])
        self._keys = list(row_keys(table))
        self.estimator_, self._n_features_out = self._index.estimator, n
        self.n_samples_fit_ = n
        return self

    def transform(self, X: Any) -> sparse.csr_matrix:
        """Return the graph from the rows of X (down) to their nearest training rows (across)."""
        check_is_fitted(self)
        table = self._table(X, reset=False)
        check_values(table, self._index.metric)  # while an error can still name the caller's row
        keys, positions = list(row_keys(table)), np.arange(self.n_samples_fit_)
        if keys != self._keys:
            first = {key: i for i, key in reversed(list(enumerate(self._keys)))}
            positions = np.array([first.get(key, -1) for key in keys])
        indices, distances = self._indices[positions], self._distances[positions]
        if len(new := np.flatnonzero(positions < 0)):
            labels = new if table.row_labels is None else np.asarray(table.row_labels)[new]
            rows = replace(table, values=table.values[new], row_labels=labels.tolist())
            search = self._index.for_new(self._typed(rows))
            k = indices.shape[1]
            indices[new], distances[new], _ = search.nearest(k, Progress(), self.exact)
        warn_of_undefined(distances, table)
        values = distances if self.mode == "distance" else 0 * distances + 1
        return as_graph(indices, values, self.n_samples_fit_)

    def _table(self, X: Any, reset: bool) -> Table:
        metric = affinity_behind(self.metric)[1]
        typed = self._read(X, metric, reset, None if reset else self._dtype)
        return self._in_units(typed, metric, self.estimator, reset)
