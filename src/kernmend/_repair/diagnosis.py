"""What is wrong with a matrix."""

from dataclasses import dataclass, field

import numpy as np

from kernmend._core.matrices.asymmetry import source_asymmetry
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.sources import ArraySource
from kernmend._core.matrices.spectrum import condition_number, eigenvalues, is_psd
from kernmend._core.memory import require_memory
from kernmend._core.options import check_flag
from kernmend._core.types import MatrixLike
from kernmend._repair.statement.estimate import open_matrix, read_square
from kernmend._repair.statement.mistakes import refuse_mistakes
from kernmend._repair.statement.problem import checked_survey


@dataclass(frozen=True)
class Diagnosis:
    """The eigenvalues are those of the symmetric part, with unknown entries at the mean.

    Attributes
    ----------
    asymmetry : float
        The largest difference between an entry and its mirror image.
    n_unknown : int
        How many entries are NaN.
    min_entry, max_entry, min_eigenvalue : float
    n_negative : int
        How many eigenvalues are negative beyond rounding.
    is_psd : bool
        Whether the matrix is known, symmetric and positive semi-definite, to rounding.
    condition_number : float
        The largest eigenvalue over the lowest: inverting can magnify errors this many times.
        Infinite for a matrix that is singular to rounding, or has a negative eigenvalue.
    """

    asymmetry: float
    n_unknown: int
    min_entry: float
    max_entry: float
    min_eigenvalue: float
    n_negative: int
    is_psd: bool
    condition_number: float = field(default=np.nan, compare=False)


def diagnose(A: MatrixLike, *, check_input: bool = True) -> Diagnosis:
    """Report how far a square matrix is from a valid affinity, without changing it.

    Parameters
    ----------
    A : square array, data frame, Affinity, or path of a .npy file
        It need not be symmetric. NaN is an unknown entry.
    check_input : bool, default True
        Refuse what is almost surely a mistake, such as distances, totals or a code like -99.

    Returns
    -------
    Diagnosis

    See Also
    --------
    calibrate, nearest_correlation, nearest_covariance : Repair it.

    Notes
    -----
    A matrix is valid if `x @ A @ x >= 0` for every x, which is to say that no eigenvalue is
    negative. The test allows for rounding. The condition number is the largest eigenvalue over the
    lowest.

    Examples
    --------
    >>> import kernmend as km
    >>> found = km.diagnose([[1, 1, 0], [1, 1, 1], [0, 1, 1]])
    >>> found.is_psd, found.n_negative, round(found.min_eigenvalue, 3)
    (False, 1, -0.414)
    """
    values = read_square(A)[0].values
    n = len(values)
    require_memory(20 * n * n, None, f"The spectrum of {n:,} rows", "diagnose a submatrix")
    estimate = open_matrix(A, symmetrize=True, overwrite=False)
    matrix = estimate.to_dense()
    found = checked_survey(DenseMatrix(matrix, 1), estimate)
    if check_flag("check_input", check_input):
        refuse_mistakes(estimate, found)
    if found.n_unknown:
        known = found.diagonal[~np.isnan(found.diagonal)]
        diagonal = np.nan_to_num(found.diagonal, nan=known.mean() if known.size else 1)
        np.nan_to_num(matrix, copy=False, nan=found.off_diagonal_mean())
        np.fill_diagonal(matrix, diagonal)
    spectrum, definite = eigenvalues(matrix), is_psd(matrix)
    rounding = 4 * np.finfo(matrix.dtype).eps * np.abs(spectrum).sum()
    asymmetry = source_asymmetry(ArraySource(values, values.dtype), np.sqrt(np.abs(found.diagonal)))
    n_unknown = int(np.isnan(values).sum())
    return Diagnosis(
        asymmetry=asymmetry.gap,
        n_unknown=n_unknown,
        min_entry=float(np.fmin.reduce(values, axis=None)),
        max_entry=float(np.fmax.reduce(values, axis=None)),
        min_eigenvalue=float(spectrum[0]),
        n_negative=0 if definite else max(int((spectrum < -rounding).sum()), 1),
        is_psd=definite and not asymmetry.is_real and not n_unknown,
        condition_number=condition_number(matrix, spectrum),
    )
