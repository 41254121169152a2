"""`covariance` as an estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.covariance import EmpiricalCovariance

from kernmend._core.memory import within_memory_limit
from kernmend._core.options import RandomState
from kernmend._core.resources import Resources
from kernmend._core.threads import outer_team, resolve_threads
from kernmend._core.types import Implicit, MemoryLimit, TableLike
from kernmend._gaussian.expectation import Density, distances
from kernmend._models.covariance.estimate import Shrinkage, estimate_covariance
from kernmend.sklearn.stored import StoredEstimator
from kernmend.sklearn.validation import checked_table, unfitted_on_failure


class MissingCovariance(StoredEstimator, EmpiricalCovariance):
    """A covariance that is safe to invert, from rows with holes. Use it like `LedoitWolf`.

    `score` and `mahalanobis` take rows with holes too, and use the cells that each row has.

    Parameters
    ----------
    shrinkage : "auto" or float from 0 to 1, default "auto"
        How far to pull the correlations towards zero; "auto" lets held-out rows decide.
    implicit : {"zero", "missing"}, default "zero"
        What an absent cell of a sparse matrix is.
    tol : float, optional
        The change of a step at which to stop: 1e-4 for "auto", and 1e-7 for a number.
    max_iter : int, default 1000
        The most steps of the final fit.
    random_state : int, Generator or RandomState, optional
        Decides which rows are held out together. None is seed 0.
    n_threads : int, optional
        By default, all cores.
    memory_limit : int or str, optional
        Bytes, or a size such as "4GB". A fit that needs more is refused before it starts.
    check_input : bool, default True
        Refuse what is almost surely a mistake, such as -999 for a missing cell.

    Attributes
    ----------
    covariance_, correlation_, precision_ : ndarray of shape (p, p)
        The covariance, its correlations, and its inverse.
    location_ : ndarray of shape (p,)
        The mean.
    shrinkage_ : float
    converged_ : bool
    n_iter_, n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only where X has string column names.

    See Also
    --------
    kernmend.covariance : The same as a function, with the method described.

    Examples
    --------
    >>> import numpy as np
    >>> from kernmend.sklearn import MissingCovariance
    >>> X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 2000)
    >>> X[:500, 1] = np.nan
    >>> model = MissingCovariance().fit(X)
    >>> model.mahalanobis([[1, 1], [1, np.nan]]).round().tolist()
    [1.0, 1.0]
    >>> bool(model.mahalanobis([[1, -1]])[0] > 15)  # unusual only as a pair
    True
    """

    # What the methods of the base class read.
    store_precision, assume_centered = True, False

    def __init__(
        self,
        *,
        shrinkage: Shrinkage = "auto",
        implicit: Implicit = "zero",
        tol: float | None = None,
        max_iter: int = 1000,
        random_state: RandomState = None,
        n_threads: int | None = None,
        memory_limit: MemoryLimit | None = None,
        check_input: bool = True,
    ) -> None:
        self.shrinkage = shrinkage
        self.implicit = implicit
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_threads = n_threads
        self.memory_limit = memory_limit
        self.check_input = check_input

    @unfitted_on_failure
    @within_memory_limit
    def fit(self, X: TableLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the mean and covariance. Only the ratios of the weights matter."""
        resources = Resources.of(self.random_state, self.n_threads, self.memory_limit)
        table = checked_table(self, X, reset=True, implicit=self.implicit, keep_sparse=True)
        result = estimate_covariance(
            table,
            resources,
            sample_weight=sample_weight,
            shrinkage=self.shrinkage,
            tol=self.tol,
            max_iter=self.max_iter,
        )
        self.location_, self.covariance_ = result.mean, result.matrix
        self.correlation_, self.precision_ = result.correlation, result.precision
        self.shrinkage_, self.converged_ = result.shrinkage, result.converged
        self.n_iter_ = result.n_iter
        return self

    def mahalanobis(self, X: TableLike) -> np.ndarray:
        """Return each row's squared Mahalanobis distance from the mean, over its observed cells.

        For a typical row it is near the number of those cells.
        """
        return self._terms(X)[0]

    def score_samples(self, X: TableLike) -> np.ndarray:
        """Return the Gaussian log-likelihood of each row's observed cells."""
        return -self._terms(X).sum(axis=0) / 2

    def score(self, X_test: TableLike, y: Any = None) -> float:
        """Return the mean of `score_samples`. Higher is better."""
        return float(self.score_samples(X_test).mean())

    def _terms(self, X: TableLike) -> np.ndarray:
        """Return the squared distances, and the log determinants of 2 pi times the covariance."""
        values = checked_table(self, X, reset=False, implicit=self.implicit).values
        std, n_threads = np.sqrt(self.covariance_.diagonal()), resolve_threads(self.n_threads)
        with outer_team(n_threads):
            model = Density.of(np.zeros(len(std)), self.correlation_)
            squares, logs = distances((values - self.location_) / std, model, n_threads)
        return np.array([squares, logs + ~np.isnan(values) @ np.log(2 * np.pi * std**2)])
