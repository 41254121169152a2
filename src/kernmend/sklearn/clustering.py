"""`cluster` as an estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from kernmend._api.fitting import detached, fitted_table
from kernmend._clustering.centres import labels_of
from kernmend._core.memory import within_memory_limit
from kernmend._core.options import RandomState, check_integer
from kernmend._core.resources import Resources
from kernmend._core.types import Implicit, MemoryLimit, TableLike
from kernmend._models.clusters import Standardize, TableClusters
from kernmend._models.imputation.registry import ImputerName
from kernmend._models.options import FitOptions, Missing
from kernmend._tables.coverage import warn_of_empty_rows
from kernmend.sklearn.stored import StoredEstimator
from kernmend.sklearn.validation import checked_typed_table, unfitted_on_failure


class MultiscaleClustering(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, StoredEstimator
):
    """Cluster rows with missing cells, and place new rows without a refit.

    Data frames may hold text, categories, booleans and dates.

    Parameters
    ----------
    n_clusters : int or None, default 2
        How many clusters to find. None chooses the number, as `kernmend.cluster` does.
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

    Attributes
    ----------
    labels_ : ndarray of int
        The cluster of each training row, as `kernmend.cluster` gives it.
    cluster_centers_ : ndarray
        The centres, in the coordinates of `transform`.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only where X has string column names.

    See Also
    --------
    kernmend.cluster : The same clusters for one table, whose notes describe the method.

    Examples
    --------
    >>> from kernmend.sklearn import MultiscaleClustering
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = np.kron([[0, 5], [5, 0], [9, 9]], np.ones((10, 10))) + rng.normal(0, 0.3, (30, 20))
    >>> X[rng.random(X.shape) < 0.3] = np.nan
    >>> MultiscaleClustering(3).fit(X[::2]).predict(X[[1, 11, 21]])
    array([0, 1, 2])
    """

    _keeps_rows = True

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        method: ImputerName = "kriging",
        standardize: Standardize = "auto",
        missing: Missing = "random",
        implicit: Implicit = "zero",
        check_input: bool = True,
        random_state: RandomState = None,
        n_threads: int | None = None,
        memory_limit: MemoryLimit | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.method = method
        self.standardize = standardize
        self.missing = missing
        self.implicit = implicit
        self.check_input = check_input
        self.random_state = random_state
        self.n_threads = n_threads
        self.memory_limit = memory_limit

    @unfitted_on_failure
    @within_memory_limit
    def fit(self, X: TableLike, y: Any = None) -> Self:
        """Fill X, embed its rows and cluster them."""
        resources = Resources.of(self.random_state, self.n_threads, self.memory_limit)
        typed = checked_typed_table(
            self, X, reset=True, like=None, implicit=self.implicit, drop_empty=True
        )
        options = FitOptions(self.missing, method=self.method)
        fitted = fitted_table(detached(typed), options, resources)
        n, count = typed.table.shape[0], self.n_clusters
        if count is not None and (count := check_integer("n_clusters", count)) > n:
            raise ValueError(f"n_clusters={count} is more than n_samples={n}")
        self._model = TableClusters.fit(fitted, count, self.standardize)
        self.labels_, self.cluster_centers_ = self._model.labels, self._model.clusters.centres
        self._n_features_out = self.cluster_centers_.shape[1]
        return self

    @within_memory_limit
    def _embed(self, X: TableLike) -> np.ndarray:
        check_is_fitted(self)
        like = self._model.fitted.typed.columns
        typed = checked_typed_table(self, X, reset=False, implicit=self.implicit, like=like)
        warn_of_empty_rows(typed.table)
        return self._model.embed(typed)

    def transform(self, X: TableLike) -> np.ndarray:
        """Return the coordinates of the rows in which the clusters were found."""
        return self._embed(X)

    def predict(self, X: TableLike) -> np.ndarray:
        """Return the cluster of each row."""
        return labels_of(self._embed(X), self.cluster_centers_)
