"""`convex_bicluster` as an estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import BiclusterMixin, OneToOneFeatureMixin, TransformerMixin

from kernmend._coclustering.bicluster import ConvexSolver, convex_bicluster, require_complete
from kernmend._core.memory import require_memory
from kernmend._core.threads import blas_threads, resolve_threads
from kernmend._core.types import TableLike
from kernmend._search.neighbours import tiles
from kernmend._search.squares import cross_squares
from kernmend._tables.scaling import Units
from kernmend.sklearn.stored import StoredEstimator
from kernmend.sklearn.validation import checked_table, unfitted_on_failure


class ConvexBiclustering(OneToOneFeatureMixin, TransformerMixin, BiclusterMixin, StoredEstimator):
    """Smooth a complete table into a checkerboard of blocks.

    A new row takes the cluster and the smooth values of its nearest training row.

    Parameters
    ----------
    gamma_rows, gamma_columns : float, default 1.0
        The costs, in the units of X. Larger ones give fewer clusters.
    row_graph, column_graph : sparse matrix, array or frame, optional
        Symmetric edge weights. By default, connected nearest-neighbour graphs of weight 1.
    solver : {"auto", "dual", "fusion"}, default "auto"
        "auto" is "dual", which proves its accuracy, unless that does not fit in memory.
    tol : float, default 1e-6
        The relative excess of the objective over the optimum at which to stop.
    n_neighbors : int, default 7
        The neighbours per node in a default graph.
    max_iter : int, default 1000
        The most rounds of the solver.
    check_input : bool, default True
        Refuse what is almost surely a mistake, such as -99.99 for a missing cell.
    n_threads : int, optional
        By default, all that this process may use. It does not change the result.

    Attributes
    ----------
    row_labels_, column_labels_ : ndarray of int
    rows_, columns_ : ndarray of bool
        The members of each block, by row cluster and then by column cluster; built when read.
    smooth_ : ndarray of shape (n, p)
    objective_ : float
    gap_ : float or None
    converged_ : bool
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only where X has string column names.

    See Also
    --------
    kernmend.convex_bicluster : The same for one table, with the objective that is minimised.

    Examples
    --------
    >>> from kernmend.sklearn import ConvexBiclustering
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = np.kron([[0, 5], [5, 0], [9, 9]], np.ones((10, 10))) + rng.normal(0, 0.3, (30, 20))
    >>> np.bincount(ConvexBiclustering(2, 2).fit(X).row_labels_)
    array([10, 10, 10])
    """

    def __init__(
        self,
        gamma_rows: float = 1.0,
        gamma_columns: float = 1.0,
        *,
        row_graph: TableLike | None = None,
        column_graph: TableLike | None = None,
        solver: ConvexSolver = "auto",
        tol: float = 1e-6,
        n_neighbors: int = 7,
        max_iter: int = 1000,
        check_input: bool = True,
        n_threads: int | None = None,
    ) -> None:
        self.gamma_rows = gamma_rows
        self.gamma_columns = gamma_columns
        self.row_graph = row_graph
        self.column_graph = column_graph
        self.solver = solver
        self.tol = tol
        self.n_neighbors = n_neighbors
        self.max_iter = max_iter
        self.check_input = check_input
        self.n_threads = n_threads

    @unfitted_on_failure
    def fit(self, X: TableLike, y: Any = None) -> Self:
        """Solve the convex problem on X."""
        table = checked_table(self, X, reset=True)
        options = {name: getattr(self, name) for name in ConvexBiclustering._get_param_names()}
        result = convex_bicluster(table.wrap(table.values), **options)
        self.row_labels_ = np.array(result.row_labels)
        self.column_labels_ = np.array(result.column_labels)
        self.smooth_, self.objective_ = np.array(result.smooth), result.objective
        self.gap_, self.converged_, self.n_iter_ = result.gap, result.converged, result.n_iter
        units = Units.of(table.values)
        self._units, self._training_rows = (units.centre, units.spread), units.remove(table.values)
        return self

    def _members(self, axis: int) -> np.ndarray:
        labels = self.row_labels_, self.column_labels_
        shape = int(labels[0].max()) + 1, int(labels[1].max()) + 1
        needed, what = shape[0] * shape[1] * len(labels[axis]), "Listing the members of each block"
        require_memory(needed, None, what, "use row_labels_ and column_labels_")
        return np.indices(shape)[axis].reshape(-1, 1) == labels[axis]

    @property
    def rows_(self) -> np.ndarray:
        return self._members(0)

    @property
    def columns_(self) -> np.ndarray:
        return self._members(1)

    def _nearest_rows(self, X: TableLike) -> np.ndarray:
        table = checked_table(self, X, reset=False)
        require_complete(table)
        points, known = Units(*self._units).remove(table.values), self._training_rows
        n_threads = resolve_threads(self.n_threads)
        parts = (points[rows] for rows in tiles(np.arange(len(points)), len(known)))
        with blas_threads(1):
            return np.concatenate(
                [cross_squares(x, known, n_threads).argmin(axis=1) for x in parts]
            )

    def predict(self, X: TableLike) -> np.ndarray:
        """Return the row cluster of each row."""
        nearest = self._nearest_rows(X)
        return self.row_labels_[nearest]

    def transform(self, X: TableLike) -> np.ndarray:
        """Return the smooth values of each row."""
        nearest = self._nearest_rows(X)
        return self.smooth_[nearest]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags
