"""The result of `neighbors`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from kernmend._core.errors import DataWarning, import_optional, warn
from kernmend._similarity.model.choice import Choice
from kernmend._tables.containers import Labels
from kernmend._tables.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class Neighbors:
    """Each row's nearest rows, as `neighbors` returns them.

    Attributes
    ----------
    indices : ndarray of shape (n, k)
        The positions of each row's neighbours, nearest first: in the reference if there is one.
    distances : ndarray of shape (n, k)
        Their distances. NaN marks a pair that `estimator="pairwise"` leaves undefined.
    labels, reference_labels : sequence or None
        The labels of the rows, and of the rows that `indices` points to.
    metric : str
    estimator : str
        What ran. For "auto" it names the parts that were chosen, such as "model+imputer".
    choice : Choice or None
        For "auto": the `shares` of those parts, and the pairs of `near_duplicates`.
    is_exact : bool
        False if the search was approximate: a few near rows may then be missing.

    See Also
    --------
    neighbors : Finds them.

    Examples
    --------
    >>> import kernmend as km
    >>> found = km.neighbors([[0, 0], [0, 1], [3, 1]], k=1)
    >>> found.graph().toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 3., 0.]])
    """

    indices: np.ndarray
    distances: np.ndarray
    labels: Labels
    reference_labels: Labels
    metric: str
    estimator: str
    choice: Choice | None = None
    is_exact: bool = True
    _n_reference: int | None = None
    _container: str = "array"

    def graph(self, include_self: bool = False) -> sparse.csr_matrix:
        """Return the distances as a sparse matrix, with each row's entries nearest first.

        Parameters
        ----------
        include_self : bool, default False
            Store a zero for each row's distance from itself. scikit-learn's `TSNE` and `Isomap`
            skip each row's first entry, so they need it.

        Returns
        -------
        scipy.sparse.csr_matrix
            For `metric="precomputed"`, or an AnnData's `obsp`. A distance of zero is stored, and
            an undefined one is not.
        """
        n, indices, distances = len(self.indices), self.indices, self.distances
        if include_self and self._n_reference is not None:
            raise ValueError("include_self does not apply: the neighbours are another table's rows")
        if include_self:
            indices = np.column_stack([np.arange(n), indices])
            distances = np.pad(distances, ((0, 0), (1, 0)))
        return as_graph(indices, distances, self._n_reference or n)

    def to_frame(self) -> Any:
        """Return an edge list with the columns source, target and distance, by label if any.

        It is a polars frame if the table was one, and otherwise a pandas frame.
        """
        library = import_optional("polars" if self._container == "polars" else "pandas", "cli")
        n, k = self.indices.shape
        ends = (
            (self.labels, np.repeat(np.arange(n), k)),
            (self.reference_labels, self.indices.ravel()),
        )
        source, target = (_named(*end) for end in ends)
        return library.DataFrame(
            {"source": source, "target": target, "distance": self.distances.ravel()}
        )

    def __repr__(self) -> str:
        n, k = self.indices.shape
        search = "" if self.is_exact else ", is_exact=False"
        how = f"metric={self.metric!r}, estimator={self.estimator!r}{search}"
        return f"Neighbors({n:,} x {k:,}, {how})"


def as_graph(indices: np.ndarray, values: np.ndarray, n_columns: int) -> sparse.csr_matrix:
    known = ~np.isnan(values)
    starts = np.append(0, known.sum(axis=1).cumsum())
    return sparse.csr_matrix((values[known], indices[known], starts), (len(indices), n_columns))


def warn_of_undefined(distances: np.ndarray, rows: Table) -> None:
    if count := np.count_nonzero(undefined := np.isnan(distances)):
        warn(
            f"{count:,} distances are undefined (NaN), first for "
            f"{rows.name_row(int(undefined.any(axis=1).argmax()))}; estimator='auto' estimates "
            "every pair",
            DataWarning,
        )


def _named(labels: Any, positions: np.ndarray) -> Any:
    if labels is None:
        return positions
    if hasattr(labels, "to_flat_index"):
        return labels.to_flat_index()[positions]
    return [labels[i] for i in positions]
