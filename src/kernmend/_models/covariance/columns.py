"""A table in the form that EM works on, and the way back to the user's columns and units."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from kernmend._core.errors import DataWarning, warn
from kernmend._core.wording import listing
from kernmend._gaussian.algebra import add_gram, mirrored
from kernmend._gaussian.model import Gaussian
from kernmend._tables.cells import row_chunks
from kernmend._tables.labels import order_by_labels
from kernmend._tables.scaling import Units
from kernmend._tables.table import Table, as_table, name_label

_NAMED = 5
# With fewer effective cells, one has nine tenths of the weight.
_LOPSIDED = 1.23
# Cells that agree to this share of their size differ by rounding.
_ROUNDING = 1e-11
# A constant column gets this share of the least other variance, so that Cholesky succeeds.
_CONSTANT_VARIANCE = 1e-10
# Beyond these, a variance or its inverse leaves the range of float64.
_LEAST_DEVIATION, _MOST_DEVIATION = 1e-153, 1e153


def checked_weights(sample_weight: ArrayLike | None, table: Table) -> np.ndarray:
    """Return a weight for each row, the largest being 1. A Series is aligned by its index."""
    n = table.shape[0]
    if sample_weight is None:
        return np.ones(n)
    cells: np.ndarray = np.ma.asarray(sample_weight)
    if cells.shape != (n,):
        raise ValueError(
            f"sample_weight must have one number for each of the {n:,} rows of X; "
            f"got shape {cells.shape}"
        )
    weights = as_table(cells[:, None], dtype=float, name="sample_weight", check_input=False).values[
        :, 0
    ]
    index = sample_weight.index if hasattr(sample_weight, "iloc") else None  # type: ignore[union-attr]
    order = order_by_labels(index, table.row_labels, "the labels of sample_weight", "the rows of X")
    weights = weights if order is None else weights[order]
    if not (legal := weights >= 0).all():
        row = int(legal.argmin())
        raise ValueError(
            f"sample_weight must be 0 or more, but is {weights[row]} for {table.name_row(row)}"
        )
    if not weights.any():
        raise ValueError("sample_weight must hold at least one weight above zero")
    return weights / weights.max()


@dataclass(frozen=True)
class Columns:
    """`data` has the columns that vary, standardised and the fullest first; `order` says which.

    `rows` are those that have a weight and a cell there. Their weights sum to their effective
    number. The other fields describe all columns, in the user's order: their observed mean,
    deviation, number of cells and effective number, and the `origin` and `unit` of `data`.
    """

    data: np.ndarray
    weights: np.ndarray
    rows: np.ndarray
    order: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    counts: np.ndarray
    sizes: np.ndarray
    origin: np.ndarray
    unit: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray) -> "Columns":
        if not weights.all():
            values, weights = values[weights > 0], weights[weights > 0]
        (n, p), (counts, order) = values.shape, _fullest_first(values)
        centre, spread, sizes = np.zeros((3, p))
        data = np.empty((n, p))
        for band in row_chunks(p, n):
            own = order[band]
            data[:, band], centre[own], spread[own], sizes[own] = _standardised(
                values[:, own], weights
            )
        if not spread.all():
            data, order = data.compress(spread[order] > 0, axis=1), order[spread[order] > 0]
        rows = np.flatnonzero(~np.isnan(data).all(axis=1))
        if len(rows):
            weights = weights / weights[rows].max()
            weights *= weights[rows].sum() / np.square(weights[rows]).sum()
        return cls(
            data, weights, rows, order, centre, spread, counts, sizes, centre.copy(), spread.copy()
        )

    def rescale(self, scales: np.ndarray) -> None:
        """Divide the columns of `data` by these, in place."""
        np.divide(self.data, scales, out=self.data)
        self.unit[self.order] *= scales

    def shift(self, offsets: np.ndarray) -> None:
        """Subtract these from the columns of `data`, in place."""
        np.subtract(self.data, offsets, out=self.data)
        self.origin[self.order] += offsets * self.unit[self.order]

    def mean_squares(self) -> np.ndarray:
        seen = ~np.isnan(self.data)
        return self.weights @ np.where(seen, self.data, 0) ** 2 / (self.weights @ seen)

    def restored(self, model: Gaussian) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the means, deviations and correlations of all columns, in the user's units."""
        own, mean, deviations = (
            np.sqrt(model.covariance.diagonal()),
            self.origin.copy(),
            self.unit.copy(),
        )
        mean[self.order] += model.mean * self.unit[self.order]
        deviations[self.order] *= own
        known = deviations[self.order] if len(self.order) else np.ones(1)
        deviations[self.spread == 0] = max(_CONSTANT_VARIANCE**0.5 * known.min(), _LEAST_DEVIATION)
        deviations[self.counts < 2] = np.median(known)
        correlation = np.eye(len(mean))
        correlation[np.ix_(self.order, self.order)] = model.covariance / np.outer(own, own)
        np.fill_diagonal(correlation, 1)
        return mean, deviations, correlation

    def check(self, table: Table) -> None:
        """Refuse a table that has no covariance, or none that float64 can hold."""
        weighted = "" if len(self.weights) == table.shape[0] else " or has no weight"
        if not self.counts.any():
            raise ValueError(f"every cell of X is missing{weighted}")
        if not self.counts.all():
            raise ValueError(
                f"every cell of {_named(table.name_column, self.counts == 0)} is missing"
                f"{weighted}, so there is no variance to estimate; drop such columns"
            )
        if self.counts.max() < 2:
            raise ValueError(
                "a covariance needs at least 2 rows, but each column of X has 1 sample"
            )
        beyond = (self.spread > _MOST_DEVIATION) | (self.spread < _LEAST_DEVIATION)
        if (beyond := beyond & (self.spread > 0)).any():
            j = int(beyond.argmax())
            raise ValueError(
                f"the standard deviation of {table.name_column(j)} is {self.spread[j]:.3g}, and "
                "float64 cannot hold its square; give that column other units"
            )


def _fullest_first(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's number of cells, and an order that does not depend on the given one."""
    holes = np.isnan(values)
    counts = len(values) - holes.sum(axis=0)
    # Of two equally full columns, the later is the one whose holes are in emptier rows.
    return counts, np.lexsort([np.einsum("ij,i->j", holes, holes.sum(axis=1) ** 3), -counts])


def _standardised(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the columns with weighted mean 0 and variance 1, the units taken out of them, and the
    effective number of their cells."""
    units = Units.of(values, by_column=True)
    data = units.remove(values)
    shares = np.where(np.isnan(data), 0, weights[:, None])
    shares /= np.maximum(shares.sum(axis=0), np.finfo(float).tiny)
    centre = np.nansum(shares * data, axis=0)
    data -= centre
    spread = np.sqrt(np.nansum(shares * data**2, axis=0))
    data /= np.where(spread > 0, spread, 1)
    rounding = max(_ROUNDING, np.finfo(values.dtype).eps) * np.abs(units.centre)
    spread[units.spread * spread <= rounding] = 0
    return (
        data,
        units.restore(centre),
        units.spread * spread,
        1 / np.maximum(np.sum(shares**2, axis=0), 1e-300),
    )


def overlaps(values: np.ndarray, weights: np.ndarray, n_threads: int) -> np.ndarray:
    """Return for each pair of columns the number of rows with a weight that observe both."""
    counts = np.zeros((values.shape[1],) * 2)
    for rows in row_chunks(*values.shape, least=256):
        add_gram(counts, 1.0 * (~np.isnan(values[rows]) & (weights[rows, None] > 0)), n_threads)
    return mirrored(counts)


def _named(name: Callable[[int], str], chosen: np.ndarray) -> str:
    return listing([name(j) for j in np.flatnonzero(chosen)[:_NAMED]], total=chosen.sum())


def warn_of_guesses(
    table: Table, columns: Columns, apart: np.ndarray, constant: np.ndarray
) -> None:
    """Name, in one warning, all that the data leave open. `apart` marks pairs never both seen."""
    sentences = []
    for chosen, sentence in (
        (
            (columns.sizes < _LOPSIDED) & (columns.spread > 0),
            "One cell has nearly all the weight of {}: the variance is a guess.",
        ),
        (columns.counts == 1, "Only one cell is observed in {}: the variance is that of the rest."),
        (
            constant,
            "All cells are equal in {}, up to rounding: a constant dominates the inverse.",
        ),
    ):
        if chosen.any():
            sentences.append(sentence.format(_named(table.name_column, chosen)))
    pairs = np.triu(apart)
    if count := int(np.count_nonzero(pairs)):
        labels, first = table.column_labels, islice(zip(*np.nonzero(pairs), strict=True), _NAMED)
        names = [f"({name_label(labels, i)}, {name_label(labels, j)})" for i, j in first]
        sentences.append(
            f"{count:,} pair{' of columns is' if count == 1 else 's of columns are'} never "
            f"observed together: {listing(names, total=count)}; inferred through the other columns."
        )
    if (empty := np.isnan(table.values).all(axis=1)).any():
        sentences.append(f"Nothing is observed in {_named(table.name_row, empty)}: left out.")
    if sentences:
        warn(" ".join(sentences), DataWarning)
