"""The entry point."""

from numpy.typing import ArrayLike

from kernmend._core.memory import within_memory_limit
from kernmend._core.options import RandomState
from kernmend._core.resources import Resources
from kernmend._core.types import Implicit, MemoryLimit, TableLike
from kernmend._models.covariance.estimate import Shrinkage, estimate_covariance
from kernmend._models.covariance.result import Covariance
from kernmend._tables.table import as_table


@within_memory_limit
def covariance(
    X: TableLike,
    *,
    sample_weight: ArrayLike | None = None,
    shrinkage: Shrinkage = "auto",
    implicit: Implicit = "zero",
    tol: float | None = None,
    max_iter: int = 1000,
    random_state: RandomState = None,
    n_threads: int | None = None,
    memory_limit: MemoryLimit | None = None,
    progress: bool = False,
    check_input: bool = True,
) -> Covariance:
    """Estimate the covariance of the columns of a table with holes, so that it is safe to invert.

    The result is positive definite, also with more columns than rows. By default it withstands
    typing errors, heavy tails and columns with a handful of cells.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n, p)
        Rows are observations. NaN, a mask or a null is a missing cell.
    sample_weight : array of shape (n,), optional
        How much each row counts. Only the ratios matter, and 0 leaves a row out. A pandas Series
        is aligned with a frame's index. To forget old rows, pass ``0.5 ** (age / half_life)``.
    shrinkage : "auto" or float from 0 to 1, default "auto"
        How far to pull the correlations towards zero. 0 is plain maximum likelihood, and 1 keeps
        only the variances. "auto" lets held-out rows choose the share and then each eigenvalue.
        Only "auto" is robust: a number uses every cell as it is.
    implicit : {"zero", "missing"}, default "zero"
        What an absent cell of a sparse matrix is.
    tol : float, optional
        Stop once a step changes the standardised covariance by less. By default 1e-4 for "auto",
        and 1e-7 for a number.
    max_iter : int, default 1000
        The most steps of the final fit. Reaching it gives a `ConvergenceWarning`.
    random_state : int, Generator or RandomState, optional
        Decides which rows are held out together. None is seed 0, so results repeat.
    n_threads : int, optional
        By default, all cores.
    memory_limit : int or str, optional
        Bytes, or a size such as "4GB"; by default what is available. A job that needs more is
        refused before it starts.
    progress : bool, default False
        Draw a progress bar on standard error.
    check_input : bool, default True
        Refuse what is almost surely a mistake, such as -999 for a missing cell.

    Returns
    -------
    Covariance
        With `matrix`, `correlation`, `precision` and `mean`.

    Warns
    -----
    DataWarning
        For a column that is constant or has one cell, an empty row, a pair of columns
        that is never observed together, and a `shrinkage` that leaves the result singular.

    See Also
    --------
    kernmend.sklearn.MissingCovariance : The same as a scikit-learn estimator.
    nearest_covariance : Repair a matrix whose data you do not have.

    Notes
    -----
    The mean and covariance maximise the Gaussian likelihood of the observed cells, found by
    expectation-maximisation (EM). This assumes that whether a cell is missing does not depend on
    its own value, once the observed cells are known.

    A shrinkage s adds n s / (1 - s) imagined rows whose columns are uncorrelated and have their
    observed variances. On complete data the result is (1 - s) S + s diag(S), where S is the sample
    covariance divided by n, as in ``np.cov(X.T, bias=True)``.

    With "auto", the k-th eigenvalue becomes the variance of held-out rows along the k-th
    eigenvector of a fit without them, made to rise with k by isotonic regression.

    References
    ----------
    A. Dempster, N. Laird and D. Rubin, "Maximum likelihood from incomplete data via the EM
    algorithm", 1977.

    Examples
    --------
    >>> import kernmend as km
    >>> import numpy as np
    >>> X = np.random.default_rng(0).multivariate_normal([0, 0], [[4, 1.6], [1.6, 1]], 5000)
    >>> X[X[:, 0] > 0, 1] = np.nan  # the second column is seen only where the first is low
    >>> result = km.covariance(X)
    >>> result.correlation.round(1).tolist()
    [[1.0, 0.8], [0.8, 1.0]]
    """
    resources = Resources.of(random_state, n_threads, memory_limit, progress)
    table = as_table(X, keep_sparse=True, implicit=implicit, check_input=check_input)
    return estimate_covariance(
        table,
        resources,
        sample_weight=sample_weight,
        shrinkage=shrinkage,
        tol=tol,
        max_iter=max_iter,
    )
