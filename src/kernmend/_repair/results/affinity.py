"""The result of `affinity` and `calibrate`."""

import math
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse.linalg import LinearOperator

from kernmend._core.errors import import_optional
from kernmend._core.matrices import scans, spectrum
from kernmend._core.matrices.base import SymmetricMatrix, TileSource, bands
from kernmend._core.matrices.dense import DenseMatrix
from kernmend._core.matrices.survey import survey
from kernmend._core.memory import require_memory
from kernmend._core.options import check_integer
from kernmend._core.progress import Step
from kernmend._repair.results.products import (
    FactorProduct,
    SymmetricOperator,
    is_unclipped,
    leading_eigenpairs,
)
from kernmend._repair.results.saving import RECORDED, save_npy, save_npz, save_text
from kernmend._search import ranking
from kernmend._tables.containers import Labels, build_container

_QUICKLY_TESTED = 2000  # rows
# Up to this size, `repr` can afford the eigenvalues.
_ROWS_FOR_REPR = 500
_SEPARATORS = {".csv": ",", ".tsv": "\t"}


class Change(NamedTuple):
    """An entry that was moved. Rows and columns are labels where there are any."""

    row: Any
    column: Any
    before: float
    after: float


class Affinity:
    """A symmetric affinity matrix, and how it came about.

    Attributes
    ----------
    factor, extra_diagonal : ndarray or None
        Where the result has that form, `matrix = clip(factor @ factor.T + diag(extra_diagonal))`.
    labels : sequence or None
        The labels of both axes.
    method : str
        The calibration method that ran, or "pairwise" or "model". For `estimator="auto"` it names
        the parts that were chosen, such as "model+imputer".
    choice : Choice or None
        For "auto": the `shares` of those parts, and the pairs of `near_duplicates`.
    no_evidence : ndarray
        The rows about which the input says nothing. `neighbors` lists them last.
    gamma : float or None
        The rbf kernel's gamma.
    n_undefined : int
        How many pairs of the input were undefined or unknown. It is an estimate for a table of
        6,000 rows or more that is calibrated with `tol` of 0.01 or more.
    converged : bool
        Whether the solver met its tolerance.
    history : list of (iteration, seconds, residual)
    gain : float or None
        At least this much squared error was removed, against any truth that meets the constraints.
        It is negative where `tol` was too loose to rule out a loss.
    gain_certified : bool
        Whether `gain` is proved rather than estimated.
    """

    choice: Any
    no_evidence: np.ndarray

    def __init__(
        self,
        store: SymmetricMatrix,
        *,
        method: str,
        labels: Labels = None,
        container: str = "array",
        factor: np.ndarray | None = None,
        extra_diagonal: np.ndarray | None = None,
        gamma: float | None = None,
        n_undefined: int = 0,
        no_evidence: np.ndarray = ranking.NO_ROWS,
        choice: Any = None,
        converged: bool = True,
        history: list[Step] | None = None,
        gain: float | None = None,
        gain_certified: bool = False,
        is_psd: bool | None = None,
        start: TileSource | Callable[[], TileSource] | None = None,
        unit: float = 1.0,
        measure_now: bool = False,
        unclipped: bool = False,
    ) -> None:
        self.method, self.labels, self.gamma, self.n_undefined = method, labels, gamma, n_undefined
        self.factor, self.extra_diagonal = factor, extra_diagonal
        self.no_evidence, self.choice = no_evidence, choice
        self.converged, self.history = bool(converged), history or []
        self.gain, self.gain_certified = None if gain is None else float(gain), gain_certified
        self._store, self._container, self._is_psd = store, container, is_psd
        self._unit = unit
        if callable(start):
            self._make_start = start
        else:
            self._start = start
        self._is_unclipped = unclipped or is_unclipped(store)
        self._band: tuple[slice, np.ndarray] | None = None
        # The caller may change an array of theirs later, so the distance from it cannot wait.
        self._distance = self._measure() if measure_now else None

    @property
    def shape(self) -> tuple[int, int]:
        return self._store.n, self._store.n

    @property
    def dtype(self) -> np.dtype:
        return self._store.dtype

    @property
    def n_iter(self) -> int:
        return len(self.history)

    @property
    def matrix(self) -> np.ndarray:
        """The dense matrix, built on first use."""
        if not isinstance(self._store, DenseMatrix):
            self._store = DenseMatrix(self._store.to_dense(), self._store.n_threads)
        return self._store.array

    @property
    def distance(self) -> float | None:
        """The Frobenius distance from the input or pairwise estimate; None after `overwrite`."""
        if self._distance is None:
            self._distance = self._measure()
        return self._distance

    @cached_property
    def is_psd(self) -> bool:
        """Whether it is positive semi-definite to rounding; tested if nothing was promised."""
        if self._is_psd is not None:
            return self._is_psd
        corner = self.rows(0, min(self._store.n, 1024))[:, :1024]
        return spectrum.is_psd(corner) and spectrum.is_psd(self.matrix)

    @cached_property
    def min_eigenvalue(self) -> float:
        """The lowest eigenvalue, computed on first use; NaN if an entry is undefined."""
        if self._has_undefined():
            return math.nan
        return spectrum.lowest_eigenvalue(self._store)

    @cached_property
    def condition_number(self) -> float:
        """The largest eigenvalue over the lowest, computed on first use.

        Infinite unless the matrix is positive definite beyond rounding; NaN if an entry is
        undefined.
        """
        if self._has_undefined():
            return math.nan
        if self.method == "low_rank" and self.loadings.shape[1] < self._store.n:
            return math.inf
        n = self._store.n
        require_memory(24 * n * n, None, f"The spectrum of {n:,} rows", "use min_eigenvalue")
        matrix = self._store.to_dense()
        return spectrum.condition_number(matrix, spectrum.eigenvalues(matrix))

    @property
    def loadings(self) -> Any:
        """`factor`, as a frame on the labels if they came from pandas. None without a factor."""
        if self.factor is None or self._container != "pandas":
            return self.factor
        return build_container("pandas", self.factor, self.labels, None)

    def rows(self, start: int, stop: int) -> np.ndarray:
        """Return `matrix[start:stop]` without building the whole matrix."""
        store = self._store
        start, stop, _ = slice(start, stop).indices(store.n)
        out = np.empty((max(stop - start, 0), store.n), store.dtype)
        for band in bands(store.n, store.tile_size):
            first, last = max(band.start, start), min(band.stop, stop)
            if first < last:
                chosen = slice(first - band.start, last - band.start)
                out[first - start : last - start] = self._cached_band(band)[chosen]
        return out

    def neighbors(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices and values of each row's k most similar other rows, best first.

        Rows in `no_evidence` come after all others, whatever their entries. Calibration lowers the
        squared error, but it can lose true neighbours: if they are what you want, use
        `kernmend.neighbors` or `estimator="auto"`. Use "calibrated" for its guarantee.
        """
        k = check_integer("k", k, 1, self._store.n - 1)
        return ranking.largest_per_row(self._store, k, self.no_evidence)

    def operator(self) -> LinearOperator:
        """Return the matrix as an operator for SciPy's iterative solvers, without building it.

        A product takes time linear in the rows where there is a `factor`. If bounds may have
        clipped entries, one pass over all comes first. Without a factor each product reads or
        computes every entry, so multiply many vectors at once.
        """
        return self._operator()

    def eigenpairs(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the k largest eigenvalues, largest first, and their unit vectors as columns.

        It works through `operator`. Each residual `|A v - value v|` is at most 1e-10 of the
        matrix's norm, or 2e-6 in float32. A vector's first large entry is positive.
        """
        k = check_integer("k", k, 1, self._store.n)
        # Beyond a factor's rank, the vectors lie near the axes with the largest extra diagonal.
        likely_rows, factor, extra = ranking.NO_ROWS, self.factor, self.extra_diagonal
        if factor is not None and extra is not None and k > factor.shape[1]:
            likely_rows = np.argsort(-extra, kind="stable")[:k]
        return leading_eigenpairs(self._operator(), k, likely_rows)

    def distances(self) -> np.ndarray:
        """Return `sqrt(X_ii + X_jj - 2 X_ij)`, which is Euclidean if the matrix is PSD."""
        n, copies = self._store.n, 2 - isinstance(self._store, DenseMatrix)
        what, remedy = f"The {n:,} x {n:,} matrix of distances", "`neighbors` does without it"
        require_memory(copies * n * n * self.dtype.itemsize, None, what, remedy)
        halves = self.matrix.diagonal() / 2
        squares = np.add.outer(halves, halves)
        squares -= self.matrix
        np.maximum(squares, 0, out=squares)
        squares *= 2
        return np.sqrt(squares, out=squares)

    def largest_changes(self, k: int = 10) -> list[Change]:
        """Return the k pairs that differ most from the input, or from the pairwise estimate."""
        k = check_integer("k", k)
        if self._start is None:
            raise ValueError("there is no input to compare with: it was overwritten, or not saved")
        if self._distance is not None and not math.isclose(
            self._distance, self._measure() or 0.0, rel_tol=1e-5
        ):
            raise ValueError("the input or the result has been changed since the calibration")
        labels = range(self._store.n) if self.labels is None else self.labels
        return [
            Change(labels[i], labels[j], before, after)
            for i, j, before, after in scans.largest_differences(self._store, self._start, k)
        ]

    def to_frame(self) -> Any:
        """Return a labelled data frame: polars if the labels came from polars, else pandas."""
        kind = "polars" if self._container == "polars" and self.labels is not None else "pandas"
        import_optional(kind, "cli")
        return build_container(kind, self.matrix, self.labels, self.labels)

    def save(self, path: str | os.PathLike[str], *, escape_formulas: bool = True) -> None:
        """Write .npy, .csv or .tsv row by row, or a compact .npz. A failure keeps the old file.

        With `escape_formulas`, a label that starts with =, +, - or @ gets an apostrophe in front
        in .csv and .tsv, so that a spreadsheet keeps it as text. `load` takes it off again.
        """
        suffix = Path(path).suffix.lower()
        if suffix == ".npy":
            save_npy(path, self._store)
        elif suffix == ".npz":
            private = {"container": self._container, "is_psd": self._is_psd}
            record = {name: (vars(self) | private)[name] for name in RECORDED}
            record["no_evidence"] = self.no_evidence.tolist()
            save_npz(path, self._store, self.labels, self.factor, self.extra_diagonal, record)
        elif suffix in _SEPARATORS:
            save_text(path, self._store, self.labels, _SEPARATORS[suffix], escape_formulas)
        else:
            raise ValueError(f"cannot write {path}: the name must end in .npy, .npz, .csv, .tsv")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False and dtype is not None and np.dtype(dtype) != self.dtype:
            raise ValueError(f"a {self.dtype} affinity cannot become {dtype} without a copy")
        return self.matrix.astype(dtype or self.dtype, copy=bool(copy))

    def __repr__(self) -> str:
        n = self._store.n
        parts = [f"{n:,} x {n:,} {self.dtype}", f"method={self.method!r}"]
        if self.factor is not None:
            parts.append(f"rank {self.factor.shape[1]}")
        parts.append({True: "PSD", False: "not PSD", None: "need not be PSD"}[self._known_psd()])
        is_at_hand = n <= _ROWS_FOR_REPR or self.method == "low_rank"
        if (is_at_hand and self._is_psd) or "condition_number" in vars(self):
            parts.append(f"condition number {self.condition_number:.3g}")
        if self.history or not self.converged:
            state = "converged" if self.converged else "not converged"
            parts.append(f"{state} after {self.n_iter} iteration{'s' * (self.n_iter != 1)}")
        if self.gain:
            parts.append(f"gain {'>=' if self.gain_certified else 'about'} {self.gain:.4g}")
        if self.n_undefined:
            parts.append(f"{self.n_undefined:,} undefined pairs")
        return f"Affinity({', '.join(parts)})"

    @cached_property
    def _start(self) -> TileSource | None:
        """A model has no use for the pairwise estimate, so that is made only when asked for."""
        return self._make_start()

    @cached_property
    def _factor_product(self) -> FactorProduct | None:
        if self.factor is None or self.extra_diagonal is None:
            return None
        return FactorProduct.of(self._store, self.factor, self.extra_diagonal, self._is_unclipped)

    def _cached_band(self, rows: slice) -> np.ndarray:
        cached = self._band
        if cached is None or cached[0] != rows:
            cached = self._band = None  # first, so that two bands are never held
            cached = self._band = rows, self._store.band(rows)
        return cached[1]

    def _operator(self) -> SymmetricOperator:
        if self.factor is None and self._has_undefined():
            raise ValueError(
                "some pairs are undefined (NaN), so the matrix has no products or eigenvalues; "
                "compute it with estimator='auto', or repair it with `calibrate`"
            )
        return SymmetricOperator(self._store, self._factor_product)

    def _has_undefined(self) -> bool:
        if self.method == "loaded":  # its file does not say
            return survey(self._store).n_unknown > 0
        return self.method == "pairwise" and self.n_undefined > 0

    def _known_psd(self) -> bool | None:
        """Like `is_psd`, but None for a result that promised nothing and passes no quick test."""
        if "is_psd" in vars(self):
            return self.is_psd
        if self._is_psd is None and self._store.n <= _QUICKLY_TESTED:
            return spectrum.is_psd(self.rows(0, self._store.n)) or None
        return self._is_psd

    def _measure(self) -> float | None:
        return None if self._start is None else scans.distance(self._store, self._start, self._unit)
