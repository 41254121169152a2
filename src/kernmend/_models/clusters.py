"""The clusters of a fitted table, whose filled rows or columns are the points."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from kernmend._clustering.clusters import Clusters, cluster_bytes, number_of_clusters
from kernmend._core.errors import DataWarning, warn
from kernmend._core.memory import require_memory
from kernmend._core.options import check_flag
from kernmend._core.progress import progress_bar
from kernmend._models.coding import Coding
from kernmend._models.expectation import expected_rows
from kernmend._models.table import FittedTable
from kernmend._tables.holdout import at_most_rows
from kernmend._tables.kinds import TypedTable
from kernmend._tables.scaling import Units
from kernmend._tables.units import have_one_unit, warn_of_units

Standardize = bool | Literal["auto"]


@dataclass(frozen=True)
class Points:
    """Turns filled rows into points, in whose distances each column counts once."""

    coding: Coding
    units: Units

    @classmethod
    def of(cls, fitted: FittedTable, standardize: bool) -> "Points":
        coding = replace(fitted.coding, logs=None)
        units = coding.units(coding.encode(fitted.ordinary_values), standardize)
        return cls(coding, Units(units.centre, units.spread * fitted.is_measured[coding.owners]))

    def __call__(self, fitted: FittedTable, new: TypedTable | None = None) -> np.ndarray:
        """A level that the fit has not seen is as far from all others as their mean."""
        values = (new or fitted.typed).table.values
        fitted.require_room(len(values))
        mean, _, coded = expected_rows(fitted, new, with_std=False)
        if fitted.outliers is not None and (is_outlier := fitted.outliers.mask(values)).any():
            fills = fitted.coding.decode(coded, np.zeros(()), np.zeros(())).mean
            mean = np.where(is_outlier, fitted.without_outliers(fills), mean)
        return np.nan_to_num(self.units.standardised(self.coding.encode(mean)), copy=False)

    def blur(self, fitted: FittedTable) -> tuple[np.ndarray, np.ndarray]:
        """Return the deviations of the fitted points' cells, and the step of each axis' grid."""
        values, owners = fitted.ordinary_values, self.coding.owners
        fitted.require_room(len(values), with_std=True)
        steps = np.array([_step(x) for x in self.coding.encode(at_most_rows(values)).T])
        # Levels lie on the corners of a simplex, where cubes of one step would barely touch.
        steps[np.bincount(owners)[owners] > 1] *= 2
        unit = (self.units.spread > 0) / self.units.scale
        return np.nan_to_num(expected_rows(fitted).std)[:, owners] * unit, steps * unit


def _step(cells: np.ndarray) -> float:
    """Return the usual gap between the values of a column in which they recur, and else zero."""
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    if len(values) < 2 or counts.mean() < 2:
        return 0.0
    return float(np.quantile(np.diff(values.astype(float)), 0.5, method="lower"))


@dataclass(frozen=True)
class TableClusters:
    """`fitted` is the model that fills the rows for `points`."""

    fitted: FittedTable
    points: Points
    clusters: Clusters
    labels: np.ndarray

    @classmethod
    def fit(
        cls, fitted: FittedTable, n_clusters: int | None, standardize: Standardize, axis: int = 0
    ) -> "TableClusters":
        table, resources = fitted.typed.table, fitted.resources
        n, width = (table.shape[0], len(fitted.coding.owners))[:: -1 if axis else 1]
        job, remedy = f"Clustering {n:,} points", "raise memory_limit, or pass a smaller table"
        require_memory(cluster_bytes(n, width, n_clusters), resources.memory_limit, job, remedy)
        standardize = _should_standardize(fitted, standardize, axis)
        if not standardize and table.shape[0] < table.shape[1]:
            # A few rows tell each column's own scale badly, so the fill should keep the shared one.
            options = replace(fitted.options, standardize=False)
            fitted = FittedTable(fitted.typed, options, resources)
        points = Points.of(fitted, standardize)
        rows = points(fitted)
        if n_clusters is None:
            arrays = np.broadcast_arrays(rows, *points.blur(fitted))
            cells, deviations, steps = (x.T if axis else x for x in arrays)
            with progress_bar("cluster", resources.progress) as progress:
                n_clusters = number_of_clusters(cells, deviations, steps, progress)
        clusters, labels = Clusters.fit(
            rows.T if axis else rows, n_clusters, resources.rng("clusters")
        )
        if (found := len(clusters.centres)) < (n_clusters or 1):
            message = f"the data has only {found} distinct clusters of the {n_clusters} asked for"
            warn(message, DataWarning)
        return cls(fitted, points, clusters, labels)

    def embed(self, new: TypedTable) -> np.ndarray:
        return self.clusters.embed(self.points(self.fitted, new))


def _should_standardize(fitted: FittedTable, standardize: Standardize, axis: int) -> bool:
    are_numbers = ~fitted.typed.are("category", "time")
    if isinstance(standardize, str):
        if standardize != "auto":
            raise TypeError(f"standardize must be True, False or 'auto'; got {standardize!r}")
        return not have_one_unit(fitted.ordinary_values, are_numbers & fitted.is_measured)
    if not (check_flag("standardize", standardize) or axis):
        warn_of_units(fitted.typed.table, are_numbers)
    return bool(standardize)
