"""Cluster the rows or the columns of a table with missing cells."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg
from scipy.cluster.vq import vq

from kernmend._api.fitting import fitted_table
from kernmend._core.errors import DataWarning, warn
from kernmend._core.memory import require_memory, within_memory_limit
from kernmend._core.options import RandomState, check_choice, check_flag, check_integer
from kernmend._core.resources import Resources
from kernmend._core.threads import blas_threads
from kernmend._core.types import Between, Implicit, MemoryLimit, TableLike
from kernmend._models.coding import Coding
from kernmend._models.imputation.problem import standardised
from kernmend._models.imputation.registry import IMPUTERS, ImputerName
from kernmend._models.table import FitOptions, FittedTable
from kernmend._search.kmeans import k_means, spread_centres
from kernmend._search.neighbours import tiles
from kernmend._search.squares import cross_squares, pairwise_squares, typical_distance
from kernmend._tables.holdout import at_most_rows
from kernmend._tables.kinds import TypedTable, as_typed_table
from kernmend._tables.labels import label_rows
from kernmend._tables.scaling import Units
from kernmend._tables.units import warn_of_units

_MOST_LANDMARKS = 2000
_FEWEST_LANDMARKS = 500
# The squared distances, and the copy and the mask from which their median is taken.
_BYTES_PER_PAIR = 18
# The walk may also jump anywhere. Otherwise each outlier takes an eigenvector for itself.
_JUMP = 0.3
_RESTARTS = 20
_MOST_STEPS = 100


@within_memory_limit
def cluster(
    X: TableLike,
    n_clusters: int,
    *,
    between: Between = "rows",
    method: ImputerName = "kriging",
    standardize: bool = False,
    implicit: Implicit = "zero",
    check_input: bool = True,
    random_state: RandomState = None,
    n_threads: int | None = None,
    memory_limit: MemoryLimit | None = None,
    progress: bool = False,
) -> Any:
    """Cluster the rows or the columns of a table with missing cells.

    The holes are filled, the rows are embedded by a diffusion map of their Gaussian affinity,
    and k-means groups the embedded rows.

    Parameters
    ----------
    X : array, frame or sparse matrix of shape (n, p)
        NaN is a missing cell. A frame may also hold text, categories, booleans and dates.
    n_clusters : int
        How many clusters to find.
    between : {"rows", "columns"}, default "rows"
        What to cluster. Columns can be clustered only if all hold numbers.
    method : str, default "kriging"
        How `impute` fills the holes. "idw" is the published procedure.
    standardize : bool, default False
        Give every column of numbers mean 0 and standard deviation 1 first. Set it where units
        differ.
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
    progress : bool, default False
        Draw a progress bar on standard error.

    Returns
    -------
    ndarray of int, or Series for pandas input
        Clusters from 0, numbered in order of appearance.

    See Also
    --------
    kernmend.sklearn.MultiscaleClustering : Also places new rows.
    cocluster : Cluster the rows and the columns together.

    Notes
    -----
    The affinity is exp(-d^2 / median d^2), for the Euclidean distance d between filled rows.
    A column of categories or dates counts in d as much as a typical column of numbers.

    Examples
    --------
    >>> import kernmend as km
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = np.kron([[0, 5], [5, 0], [9, 9]], np.ones((10, 10))) + rng.normal(0, 0.3, (30, 20))
    >>> X[rng.random(X.shape) < 0.3] = np.nan
    >>> np.bincount(km.cluster(X, 3))
    array([10, 10, 10])
    """
    resources = Resources.of(random_state, n_threads, memory_limit, progress)
    typed = as_typed_table(
        X, implicit=implicit, drop_empty=between == "rows", check_input=check_input
    )
    return clusters_of(
        fitted_table(typed, FitOptions(), resources), n_clusters, between, method, standardize
    )


def clusters_of(
    fitted: FittedTable, n_clusters: int, between: str, method: str, standardize: bool
) -> Any:
    fitted = fitted.with_method(check_choice("method", method, IMPUTERS))
    typed, table = fitted.typed, fitted.typed.table
    axis = ("rows", "columns").index(check_choice("between", between, ("rows", "columns")))
    n_clusters = check_integer("n_clusters", n_clusters, 1, table.shape[axis])
    if axis and (unlike := typed.are("category", "time")).any():
        column = table.name_column(int(unlike.argmax()))
        raise ValueError(f"between='columns' compares columns of numbers, which {column} is not")
    if not (check_flag("standardize", standardize) or axis):
        warn_of_units(table, ~typed.are("category", "time"))
    width = table.shape[0] if axis else len(fitted.coding.owners)
    n_landmarks = landmark_count(table.shape[axis], width, n_clusters, fitted.resources)
    points = Points.of(fitted, standardize)(fitted)
    _, labels = SpectralClusters.fit(
        points.T if axis else points, n_clusters, n_landmarks, fitted.resources
    )
    return label_rows(table, labels, between)


@dataclass(frozen=True)
class Points:
    """Turns filled rows into points, in whose distances each column counts once."""

    coding: Coding
    units: Units

    @classmethod
    def of(cls, fitted: FittedTable, standardize: bool) -> "Points":
        coding = replace(fitted.coding, logs=None)
        return cls(coding, coding.units(coding.encode(fitted.ordinary_values), standardize))

    def __call__(self, fitted: FittedTable, new: TypedTable | None = None) -> np.ndarray:
        """A level that the fit has not seen is as far from all others as their mean."""
        fitted.require_room((new or fitted.typed).table.shape[0])
        coded = self.coding.encode(fitted.expected(new, with_std=False).mean)
        return np.nan_to_num(standardised(coded, self.units), copy=False)


def landmark_count(n: int, width: int, n_clusters: int, resources: Resources) -> int:
    """Return how many of n points the diffusion map can be built on within the memory limit."""
    wanted, limit = min(n, _MOST_LANDMARKS), resources.memory_limit
    held = 8 * (3 * n + 2 * wanted) * (width + n_clusters + 2)
    least = min(wanted, max(_FEWEST_LANDMARKS, 2 * n_clusters))
    job, remedy = f"Clustering {n:,} points", "raise memory_limit, or pass a smaller table"
    require_memory(held + _BYTES_PER_PAIR * least**2, limit, job, remedy)
    if (count := math.isqrt((limit - held) // _BYTES_PER_PAIR)) < wanted:
        warn(
            f"to stay within memory_limit, the clusters are found from {count:,} of the points "
            f"instead of {wanted:,}",
            DataWarning,
        )
    return min(count, wanted)


@dataclass(frozen=True)
class DiffusionMap:
    """The leading non-trivial eigenvectors of a random walk on landmarks, for any row."""

    landmarks: np.ndarray
    width: float
    floor: float
    vectors: np.ndarray

    @classmethod
    def fit(
        cls, points: np.ndarray, n_vectors: int, n_landmarks: int, n_threads: int
    ) -> "DiffusionMap":
        landmarks = np.ascontiguousarray(at_most_rows(points, n_landmarks))
        squares, n = pairwise_squares(landmarks, n_threads), len(landmarks)
        width = typical_distance(squares)
        affinity = np.exp(np.divide(squares, -width, out=squares), out=squares)
        floor = _JUMP * affinity.mean()
        affinity += floor
        roots = np.sqrt(affinity.sum(axis=1))
        trivial = roots / np.linalg.norm(roots)
        affinity /= np.outer(roots, roots)
        affinity -= np.outer(trivial, trivial)
        leading = max(n - n_vectors, 0), n - 1
        vectors = linalg.eigh(affinity.T, subset_by_index=leading, overwrite_a=True)[1]
        return cls(landmarks, width, floor, vectors / roots[:, None])

    def embed(self, points: np.ndarray, n_threads: int) -> np.ndarray:
        """Take one step of the walk, which for a landmark multiplies by the eigenvalues."""
        parts = []
        with blas_threads(1):
            for rows in tiles(np.arange(len(points)), len(self.landmarks)):
                squares = cross_squares(points[rows], self.landmarks, n_threads)
                steps = np.exp(-squares / self.width) + self.floor
                parts.append(steps @ self.vectors / steps.sum(axis=1, keepdims=True))
        # Rounding puts equal rows on one point, so that no cluster can part them.
        return np.vstack(parts).round(12)


@dataclass(frozen=True)
class SpectralClusters:
    """Centres in a diffusion map."""

    diffusion: DiffusionMap
    centres: np.ndarray

    @classmethod
    def fit(
        cls, points: np.ndarray, n_clusters: int, n_landmarks: int, resources: Resources
    ) -> tuple["SpectralClusters", np.ndarray]:
        """Return the model and the labels of `points`."""
        rng = np.random.default_rng(resources.seed)
        with blas_threads(1):
            diffusion = DiffusionMap.fit(points, n_clusters, n_landmarks, resources.n_threads)
            embedded = diffusion.embed(points, resources.n_threads)
            sample = at_most_rows(embedded, max(20_000, 10 * n_clusters))
            starts = (spread_centres(sample, n_clusters, rng) for _ in range(_RESTARTS))
            runs = (k_means(sample, start, _MOST_STEPS) for start in starts)
            centres = min(runs, key=lambda centres: np.sum(vq(sample, centres)[1] ** 2))
            nearest = vq(embedded, centres)[0]
        in_order_of_appearance = nearest[np.sort(np.unique(nearest, return_index=True)[1])]
        model = cls(diffusion, centres[in_order_of_appearance])
        if len(model.centres) < n_clusters:
            warn(
                f"the data has only {len(model.centres)} distinct clusters of the {n_clusters} "
                "asked for",
                DataWarning,
            )
        return model, model.nearest(embedded)

    def nearest(self, embedded: np.ndarray) -> np.ndarray:
        return vq(embedded, self.centres)[0].astype(np.intp)
