"""The options of `calibrate` that define the problem, checked and turned into a box."""

from dataclasses import InitVar, dataclass, fields, replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from kernmend._core.errors import InfeasibleError
from kernmend._core.memory import claim_memory
from kernmend._core.options import check_choice, check_integer, check_number
from kernmend._repair.statement.box import Box
from kernmend._repair.statement.estimate import Estimate, array_digest, read_square
from kernmend._tables.containers import is_pandas, is_polars
from kernmend._tables.labels import are_positions, order_by_labels, positions_of
from kernmend._tables.table import as_raw_table

Unknown = Literal["auto", "mean", "free", "maxdet"] | float


@dataclass
class Constraints:
    """After `bind`, the array-like fields hold arrays in the order of the matrix's rows."""

    lower: Any = None
    upper: Any = None
    diagonal: Any = "keep"
    fixed: Any = None
    weights: Any = None
    unknown: str | float = "mean"
    min_eigenvalue: float = 0.0
    rank: InitVar[int | None] = None
    n_factors: InitVar[int | None] = None

    def __post_init__(self, rank: int | None, n_factors: int | None) -> None:
        self.min_eigenvalue = check_number("min_eigenvalue", self.min_eigenvalue, 0)
        given = {"rank": rank, "n_factors": n_factors}
        self.widths = {name: check_integer(name, k) for name, k in given.items() if k is not None}
        if isinstance(self.unknown, str):
            check_choice("unknown", self.unknown, ("auto", "mean", "free", "maxdet"))
        else:
            self.unknown = check_number("unknown", self.unknown)
        if isinstance(self.diagonal, str) and self.diagonal != "keep":
            raise ValueError(
                f"diagonal must be 'keep', None, a number or a vector; got {self.diagonal!r}"
            )

    def bind(self, estimate: Estimate) -> None:
        """Check everything that does not depend on the matrix's values."""
        n = estimate.n
        self._claim_copies(estimate)
        # What holds for an entry holds for its mirror image, so each pair takes the stricter word.
        self.lower = _symmetric(_entrywise(self.lower, "lower", estimate, -np.inf), np.maximum)
        self.upper = _symmetric(_entrywise(self.upper, "upper", estimate, np.inf), np.minimum)
        crossed = (self.lower > self.upper) | (self.lower == np.inf) | (self.upper == -np.inf)
        if crossed.any():
            cell = _first(crossed)
            low, high = (bound[cell] if bound.ndim else bound for bound in (self.lower, self.upper))
            raise InfeasibleError(
                f"lower must not exceed upper, but they are {low:g} and {high:g}"
                + _place(crossed, estimate)
            )
        if self.fixed is not None:
            mask = self.fixed
            if not (type(mask) is np.ndarray and mask.dtype == bool and mask.shape == (n, n)):
                mask = _entrywise(mask, "fixed", estimate, 0)
            if (other := (mask != 0) & (mask != 1)).any() or not mask.ndim:
                raise ValueError("fixed must be a boolean n x n mask" + _place(other, estimate))
            self.fixed = (mask != 0) | (mask.T != 0)
        self.row_weights: np.ndarray | None = None
        if np.ndim(self.weights) == 1:
            if (w := _vector(self.weights, "weights", estimate)).min() < 0:
                name = estimate.name(int(w.argmin()))
                raise ValueError(f"weights must not be negative, but that of {name} is {w.min():g}")
            self.weights, self.row_weights = np.outer(w, w), w if w.all() else None
        if self.weights is not None:
            weights = _entrywise(self.weights, "weights", estimate, 1)
            if (bad := (weights < 0) | np.isinf(weights)).any():
                raise ValueError("weights must be finite and not negative" + _place(bad, estimate))
            if not weights.any():
                raise ValueError("weights must not all be zero")
            halves = np.divide(weights, 2, dtype=float)
            self.weights = halves + halves.T
        if not isinstance(self.diagonal, str | None):
            self.diagonal = _vector(self.diagonal, "diagonal", estimate)

    def _claim_copies(self, estimate: Estimate) -> None:
        """Count what `bind` and `box` will build, before the matrix takes the rest."""
        dtype, per_entry = estimate.source.dtype, 0
        for bound in (self.lower, self.upper):
            if np.ndim(bound):
                is_cast = getattr(bound, "dtype", None) != dtype
                per_entry += 2 + is_cast * 4 * dtype.itemsize
        if self.fixed is not None:
            per_entry += 5 + (2 + (estimate.array is None)) * dtype.itemsize
        per_entry += {1: 25, 2: 17}.get(np.ndim(self.weights), 0)
        what = f"Holding these constraints for {estimate.n:,} rows"
        claim_memory(per_entry * estimate.n**2, what, "use numbers in place of n x n arrays")

    def needs(self, has_unknown: bool) -> list[str]:
        """What a solver must take beyond bounds and a diagonal."""
        wanted = {
            "weights": self.weights is not None and self.row_weights is None,
            "a weight vector": self.row_weights is not None,
            "unknown='free'": self.unknown == "free" and has_unknown,
            "min_eigenvalue": self.min_eigenvalue > 0,
            "unknown='maxdet'": self.unknown == "maxdet" and has_unknown,
        }
        return [name for name, is_wanted in wanted.items() if is_wanted] + list(self.widths)

    def digest(self) -> str:
        # Checkpoints that were saved when "mean" was the default still resume.
        stated = replace(self, unknown="mean") if self.unknown == "auto" else self
        values = [getattr(stated, field.name) for field in fields(self)]
        return repr([array_digest(v) if isinstance(v, np.ndarray) else v for v in values])

    def box(self, estimate: Estimate, own_diagonal: np.ndarray, n_threads: int) -> Box:
        """`own_diagonal` is the matrix's, with NaN where it is unknown."""
        dtype = estimate.source.dtype
        lower, upper = _rounded_inwards(self.lower, self.upper, dtype)
        diagonal = np.empty((len(own_diagonal), 2))
        diagonal[:, 0] = lower.diagonal() if lower.ndim else lower
        diagonal[:, 1] = upper.diagonal() if upper.ndim else upper
        pinned = self._pinned_diagonal(own_diagonal).astype(dtype)
        if self.fixed is not None:
            values = estimate.array
            if values is None:
                values = estimate.to_dense(n_threads)
            self._check_fixed(estimate, values, pinned)
            lower, upper = np.where(self.fixed, values, lower), np.where(self.fixed, values, upper)
            pinned = np.where(self.fixed.diagonal(), own_diagonal, pinned)
        known = ~np.isnan(pinned)
        diagonal[known] = pinned[known, None]
        self._check_diagonal(estimate, diagonal)
        diagonal[:, 0] = np.maximum(diagonal[:, 0], 0)
        # The diagonal bounds every entry; saying so keeps rounding from exceeding it.
        largest = dtype.type(diagonal[:, 1].max())
        if not lower.ndim and not upper.ndim and lower <= largest and upper >= -largest:
            lower, upper = np.maximum(lower, -largest), np.minimum(upper, largest)
        return Box(np.asarray(lower), np.asarray(upper), diagonal)

    def _pinned_diagonal(self, own: np.ndarray) -> np.ndarray:
        """The diagonal that the result must have, with NaN where it is free."""
        if self.diagonal is None:
            return np.full(len(own), np.nan)
        return kept_diagonal(own) if isinstance(self.diagonal, str) else self.diagonal

    def _check_fixed(self, estimate: Estimate, values: np.ndarray, pinned: np.ndarray) -> None:
        with np.errstate(over="ignore"):
            lower, upper = self.lower.astype(values.dtype), self.upper.astype(values.dtype)
        outside = (values < lower) | (values > upper)
        np.fill_diagonal(
            outside, ~np.isnan(pinned) & ~np.isclose(pinned, values.diagonal(), 1e-6, 0)
        )
        for clash, what in (
            (np.isnan(values), "is unknown (NaN)"),
            (outside, "conflicts with lower, upper or diagonal"),
        ):
            if (clash := clash & self.fixed).any():
                raise InfeasibleError(
                    f"the fixed entry {estimate.name_pair(*_first(clash))} {what}"
                )

    def _check_diagonal(self, estimate: Estimate, diagonal: np.ndarray) -> None:
        if (short := diagonal[:, 1] < self.min_eigenvalue).any():
            i = int(short.argmax())
            limit = f"min_eigenvalue={self.min_eigenvalue:g}" if self.min_eigenvalue else "zero"
            kind = "negative, which is " if diagonal[i, 1] < 0 else ""
            raise InfeasibleError(
                f"diagonal entry {estimate.name_pair(i, i)} is held to {diagonal[i, 1]:g}: {kind}"
                f"below {limit}, so the constraints cannot be met. Give another diagonal, or "
                "diagonal=None to free it"
            )


def kept_diagonal(own: np.ndarray) -> np.ndarray:
    """Fill the gaps of a constant diagonal, as pandas leaves for a column without variance."""
    known = own[~np.isnan(own)]
    if 0 < len(known) < len(own) and np.allclose(known, known[0], rtol=1e-6, atol=0):
        return np.where(np.isnan(own), known[0], own)
    return own


def _first(mask: np.ndarray) -> tuple[int, int]:
    return divmod(int(mask.argmax()), len(mask)) if mask.ndim else (0, 0)


def _place(mask: np.ndarray, estimate: Estimate) -> str:
    return f" at entry {estimate.name_pair(*_first(mask))}" if mask.ndim and mask.any() else ""


def _symmetric(values: np.ndarray, stricter: np.ufunc) -> np.ndarray:
    if not values.ndim or np.array_equal(values, values.T):
        return values
    claim_memory(values.nbytes, "Mirroring the bounds", "pass symmetric ones")
    return stricter(values, values.T)


def _entrywise(given: Any, name: str, estimate: Estimate, default: float) -> np.ndarray:
    """Return a number as a 0-D array, or an n x n array aligned with the matrix by label."""
    n = estimate.n
    if name != "weights" and (spread := _spread(given, name, estimate, default)) is not None:
        values = spread
    elif given is None or isinstance(given, Real) or getattr(given, "shape", None) == ():
        values = np.array(default if given is None else given, float)
    else:
        if not (is_pandas(given) or is_polars(given)) and np.shape(given) != (n, n):
            raise ValueError(f"{name} must be a number or {n} x {n}; got shape {np.shape(given)}")
        table, labels = read_square(given, name)
        values = table.values
        if (order := _alignment(labels, name, estimate)) is not None:
            claim_memory(values.nbytes, f"Aligning {name}", "sort it as the matrix is sorted")
            values = values[np.ix_(order, order)]
        if values.shape != (n, n):
            raise ValueError(f"{name} must be a number or {n} x {n}; got shape {values.shape}")
    if (unknown := np.isnan(values)).any():
        if np.isfinite(default):  # a NaN bound is no bound
            raise ValueError(f"{name} is NaN" + _place(unknown, estimate))
        values = np.where(unknown, default, values)
    return values


def _spread(given: Any, name: str, estimate: Estimate, default: float) -> np.ndarray | None:
    """Place a frame that names only some of the variables, with `default` for the others."""
    n, is_frame = estimate.n, (is_pandas(given) or is_polars(given)) and len(given.shape) == 2
    if not is_frame or estimate.labels is None or given.shape == (n, n) or max(given.shape) > n:
        return None
    table, own = as_raw_table(given, name=name), [str(label) for label in estimate.labels]
    rows, columns = table.row_labels, table.column_labels
    if are_positions(rows) and not are_positions(own) and len(set(table.shape)) == 1:
        rows = columns
    places = []
    for axis in (rows, columns):
        labels = [str(label) for label in (range(len(given)) if axis is None else axis)]
        if len(set(labels)) < len(labels) or len(set(own)) < n:
            raise ValueError(f"{name} cannot be aligned with the matrix, because labels repeat")
        if (place := positions_of(labels, own)).min() < 0:
            raise ValueError(f"{name} names {labels[place.argmin()]!r}, but the matrix does not")
        places.append(place)
    values = np.full((n, n), float(default))
    values[np.ix_(*places)] = table.values
    return values


def _alignment(labels: Any, name: str, estimate: Estimate) -> np.ndarray | None:
    return order_by_labels(labels, estimate.labels, f"the labels of {name}", "those of the matrix")


def _vector(given: Any, name: str, estimate: Estimate) -> np.ndarray:
    """Return a number for each row, aligned by label."""
    n = estimate.n
    if np.ndim(given) == 0:
        return np.full(n, check_number(name, np.asarray(given).item()))
    if np.shape(given) != (n,):
        raise ValueError(f"{name} must be a number or {n} numbers; got shape {np.shape(given)}")
    values = as_raw_table([list(given)], dtype=float, name=name).values[0]
    labels = getattr(given, "index", None)
    if not callable(labels) and (order := _alignment(labels, name, estimate)) is not None:
        values = values[order]
    if not (finite := np.isfinite(values)).all():
        i = int(finite.argmin())
        raise ValueError(f"{name} must be finite, but is {values[i]} for {estimate.name(i)}")
    return values


def _rounded_inwards(
    lower: np.ndarray, upper: np.ndarray, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """Cast bounds so that whatever meets the cast ones meets the given ones."""
    if lower.dtype == upper.dtype == dtype:
        return lower, upper
    with np.errstate(over="ignore"):
        low, high = lower.astype(dtype), upper.astype(dtype)
        raised = np.where(low < lower, np.nextafter(low, dtype.type(np.inf)), low)
        lowered = np.where(high > upper, np.nextafter(high, dtype.type(-np.inf)), high)
    if (crossed := raised > lowered).any():  # no float lies between them
        return np.where(crossed, low, raised), np.where(crossed, low, lowered)
    return raised, lowered
