"""The result of `covariance`."""

import reprlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from kernmend._core.errors import import_optional
from kernmend._core.matrices.spectrum import scaled_condition_number
from kernmend._core.options import check_choice
from kernmend._gaussian.algebra import inverted
from kernmend._tables.containers import Labels, build_container

# Up to this many columns, `repr` can afford the condition number.
_QUICK = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Covariance:
    """A positive definite covariance of the columns of a table. `np.asarray` gives `matrix`.

    Attributes
    ----------
    matrix : ndarray of shape (p, p)
        The covariance, always in float64.
    correlation : ndarray of shape (p, p)
        The same with every variance scaled to 1.
    precision : ndarray of shape (p, p)
        The inverse of `matrix`.
    mean, std : ndarray of shape (p,)
        The mean and standard deviation of each column, holes included.
    labels : sequence or None
        The names of the columns, if the table had any.
    shrinkage : float
        The share of the diagonal that was mixed in, from 0 to 1.
    condition_number : float
        The largest eigenvalue of `matrix` over the smallest. It depends on the columns' units.
    n_undefined : int
        The number of pairs of columns that no row observes together.
    converged : bool
        Whether EM reached its tolerance.
    n_iter : int
        The number of EM steps of the final fit.
    outliers : ndarray of shape (k, 2)
        The row and column positions of the cells that "auto" took for errors, and left out.
    constant : tuple
        The labels, or else positions, of the columns that are constant up to rounding.
    moderated : tuple
        Likewise the short columns that "auto" moved towards their peers.
    heavy_tails : bool
        Whether "auto" found heavy tails, and so gave large rows less weight.

    See Also
    --------
    covariance : The function that returns it.

    Examples
    --------
    >>> import kernmend as km
    >>> result = km.covariance([[1, 2], [2, 1], [3, 5], [4, 4]], shrinkage=0)
    >>> result.matrix.round(2).tolist()
    [[1.25, 1.25], [1.25, 2.5]]
    >>> result
    Covariance(2 x 2, shrinkage 0, condition number 6.85, converged after 1 iteration)
    """

    mean: np.ndarray
    std: np.ndarray
    correlation: np.ndarray
    labels: Labels
    shrinkage: float
    n_undefined: int
    converged: bool
    n_iter: int
    _container: str = field(default="array")
    outliers: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.intp))
    constant: tuple[Any, ...] = ()
    moderated: tuple[Any, ...] = ()
    heavy_tails: bool = False

    @cached_property
    def matrix(self) -> np.ndarray:
        return self.correlation * np.outer(self.std, self.std)

    @cached_property
    def precision(self) -> np.ndarray:
        return inverted(self.correlation)[0] / np.outer(self.std, self.std)

    @cached_property
    def condition_number(self) -> float:
        return scaled_condition_number(self.correlation, self.std)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.correlation.shape

    def to_frame(self, which: Literal["matrix", "correlation", "precision"] = "matrix") -> Any:
        """Return one of the three matrices as a labelled frame: polars for polars, else pandas."""
        values = getattr(self, check_choice("which", which, ("matrix", "correlation", "precision")))
        kind = "polars" if self._container == "polars" else "pandas"
        import_optional(kind, "cli")
        return build_container(kind, values.copy(), self.labels, self.labels)

    def labelled(self) -> Any:
        """Return `matrix` as a frame if the columns have names, so that they can be matched."""
        return self.matrix if self.labels is None else self.to_frame()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.matrix, dtype, copy=copy)

    def __repr__(self) -> str:
        p = len(self.mean)
        parts = [f"{p:,} x {p:,}", f"shrinkage {self.shrinkage:.3g}"]
        if p <= _QUICK or "condition_number" in vars(self):
            parts.append(f"condition number {self.condition_number:.3g}")
        state = "converged" if self.converged else "not converged"
        parts.append(f"{state} after {self.n_iter} iteration{'s' * (self.n_iter != 1)}")
        if self.n_undefined:
            parts.append(f"{self.n_undefined:,} undefined pair{'s' * (self.n_undefined != 1)}")
        if count := len(self.outliers):
            parts.append(f"{count:,} outlier{'s' * (count != 1)} left out")
        if self.constant:
            parts.append(f"constant: {reprlib.repr(list(self.constant))}")
        return f"Covariance({', '.join(parts)})"
